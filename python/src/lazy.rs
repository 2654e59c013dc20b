//! The engine's reads of lazy arrays, and theirs of stored arrays.

use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use shardwise::embed;

use crate::crossing::elements_of;
use crate::errors::{OrRaise, explain};

pub(crate) fn read(
    name: &str,
    spans: &[[usize; 3]],
    is_afresh: bool,
    take: &mut dyn FnMut(&[u8]),
) -> shardwise::Result<()> {
    Python::attach(|py| {
        let mut read = || {
            let values = py
                .import("shardwise._lazy_reads")?
                .call_method1("read", (name, spans.to_vec(), is_afresh))?;
            if values.is_none() {
                return Ok(());
            }
            elements_of(&PyBuffer::<u8>::get(&values)?).map(&mut *take)
        };
        read().map_err(|exception| explain(py, exception, true).0)
    })
}

#[pyclass(frozen, module = "shardwise._native")]
pub(crate) struct Tiles(embed::Tiles);

#[pymethods]
impl Tiles {
    #[new]
    fn new(json: &str, cache_bytes: usize) -> PyResult<Self> {
        embed::Tiles::from_json(json, cache_bytes).map(Self).or_raise()
    }

    fn scratch_bytes(&self, py: Python<'_>) -> PyResult<usize> {
        py.detach(|| self.0.scratch_bytes()).or_raise()
    }

    fn read<'py>(
        &self,
        py: Python<'py>,
        number: usize,
        spans: Vec<[usize; 3]>,
        bytes: usize,
    ) -> PyResult<Bound<'py, PyByteArray>> {
        PyByteArray::new_with(py, bytes, |target| {
            py.detach(|| self.0.read_box(number, &spans, target)).or_raise()
        })
    }
}
