//! The engine's reads of lazy arrays.

use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;

use crate::crossing::elements_of;
use crate::errors::explain;

pub(crate) fn read(
    name: &str,
    spans: &[[usize; 3]],
    take: &mut dyn FnMut(&[u8]),
) -> shardwise::Result<()> {
    Python::attach(|py| {
        let mut read = || {
            let values =
                py.import("shardwise._lazy_reads")?.call_method1("read", (name, spans.to_vec()))?;
            elements_of(&PyBuffer::<u8>::get(&values)?).map(&mut *take)
        };
        read().map_err(|exception| explain(py, exception, true).0)
    })
}
