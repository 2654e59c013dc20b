//! What a job has stored.

use std::path::PathBuf;

use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use shardwise::{FailedPosition, Overview, Status, embed};

use crate::crossing::{elements_of_own, from_json, to_json};
use crate::errors::OrRaise;

#[pyclass(frozen, module = "shardwise._native")]
pub(crate) struct Results(embed::Results);

#[pymethods]
impl Results {
    #[new]
    #[pyo3(signature = (output, is_merged = false))]
    fn new(py: Python<'_>, output: PathBuf, is_merged: bool) -> PyResult<Self> {
        py.detach(|| embed::Results::open(&output, is_merged)).map(Self).or_raise()
    }

    #[staticmethod]
    fn described(output: PathBuf, description: &str) -> PyResult<Self> {
        embed::Results::described(&output, from_json(description)?).map(Self).or_raise()
    }

    fn chunks(&self, py: Python<'_>) -> PyResult<String> {
        to_json(&py.detach(|| self.0.chunks()).or_raise()?)
    }

    fn description(&self) -> String {
        self.0.description().to_string()
    }

    fn read(
        &self,
        py: Python<'_>,
        path: &str,
        slice: Vec<(usize, usize, usize)>,
        mut target: PyBuffer<u8>,
        mut missing: PyBuffer<u8>,
        as_stored: bool,
    ) -> PyResult<()> {
        let (target, missing) = (elements_of_own(&mut target)?, elements_of_own(&mut missing)?);
        py.detach(|| self.0.read(path, &slice, target, missing, as_stored)).or_raise()
    }

    fn rows_at(&self, py: Python<'_>, index: usize, position: Vec<usize>) -> PyResult<Vec<u8>> {
        py.detach(|| self.0.rows_at(index, &position)).or_raise()
    }

    fn check_is_current(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.check_is_current()).or_raise()
    }

    fn export(
        &self,
        py: Python<'_>,
        path: &str,
        file: PathBuf,
        part: (Option<String>, Option<Vec<String>>),
        written: (Option<String>, Option<String>),
        overwrite: bool,
    ) -> PyResult<String> {
        let dtype = written.0.as_deref().map(str::parse).transpose().or_raise()?;
        let written = (dtype, written.1.as_deref());
        let part = (part.0.as_deref(), part.1.as_deref());
        to_json(&py.detach(|| self.0.export((path, &file), part, written, overwrite)).or_raise()?)
    }

    fn picture(&self, py: Python<'_>, path: Option<&str>) -> PyResult<Vec<u8>> {
        py.detach(|| self.0.picture(path)).or_raise()
    }
}

#[pyfunction]
pub(crate) fn status(py: Python<'_>, output: PathBuf) -> PyResult<String> {
    to_json(&py.detach(|| Status::of(output)).or_raise()?)
}

/// As JSON, and as a table.
#[pyfunction]
pub(crate) fn overview(py: Python<'_>, outputs: Vec<PathBuf>) -> PyResult<(String, String)> {
    let overview = py.detach(|| Overview::of(outputs)).or_raise()?;
    Ok((to_json(&overview)?, overview.to_string()))
}

#[pyfunction]
pub(crate) fn failures(py: Python<'_>, output: PathBuf) -> PyResult<String> {
    to_json(&py.detach(|| FailedPosition::list(output)).or_raise()?)
}

#[pyfunction]
pub(crate) fn common_name_of_each(template: PathBuf) -> PyResult<PathBuf> {
    embed::common_name_of_each(&template).or_raise()
}
