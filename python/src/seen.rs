//! What a hook has learned of the input besides its units.

use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use shardwise::embed::ForeignSeen;

use crate::crossing::elements_of;

#[pyclass(frozen, module = "shardwise._native")]
pub(crate) struct Seen(pub ForeignSeen);

#[pymethods]
impl Seen {
    fn note_place(&self) {
        self.0.note_place();
    }

    fn note_extent(&self) {
        self.0.note_extent();
    }

    fn note_values(&self, what: &str, values: PyBuffer<u8>) -> PyResult<()> {
        self.0.note_values(what, elements_of(&values)?);
        Ok(())
    }

    fn glance<'py>(&self, look: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        self.0.glance(|| look.call0())
    }
}
