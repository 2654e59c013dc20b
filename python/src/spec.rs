//! A job's description.

use pyo3::prelude::*;
use shardwise::embed::{self, JobSpec, Keyword};

use crate::crossing::to_json;
use crate::errors::OrRaise;

#[pyclass(frozen, module = "shardwise._native")]
pub(crate) struct Spec(pub JobSpec);

#[pymethods]
impl Spec {
    #[new]
    fn new(json: &str) -> PyResult<Self> {
        JobSpec::from_json(json).map(Self).or_raise()
    }

    fn memory_limit(&self) -> u64 {
        embed::memory_limit(&self.0)
    }

    /// Every option is there, in one form: sizes in bytes and durations in seconds.
    fn json(&self) -> PyResult<String> {
        to_json(&self.0)
    }
}

#[pyfunction]
pub(crate) fn keywords(command: &str) -> Vec<Keyword> {
    embed::keywords_of_command(command)
}
