//! Whether new workers take over from those that have ended.

use pyo3::prelude::*;
use shardwise::embed::{self, Decision, Ending, Reason};

use crate::crossing::to_json;
use crate::spec::Spec;

#[pyclass(module = "shardwise._native")]
pub(crate) struct Supervisor(embed::Supervisor);

#[pymethods]
impl Supervisor {
    #[new]
    fn new(py: Python<'_>, spec: &Spec) -> Self {
        Self(py.detach(|| embed::supervisor_of(&spec.0)))
    }

    fn earlier_attempts(&self) -> PyResult<String> {
        to_json(&self.0.earlier_attempts())
    }

    /// Whether to start again, and if the job is given up with an error, why.
    fn after(
        &mut self,
        py: Python<'_>,
        has_died: bool,
        is_cancelled: bool,
        has_learned: bool,
    ) -> (bool, Option<String>) {
        let ending = if has_died { Ending::Died } else { Ending::Concluded };
        match py.detach(|| self.0.after(ending, is_cancelled, has_learned)) {
            Decision::StartAgain | Decision::Requeue => (true, None),
            Decision::End | Decision::GiveUp(Reason::Cancelled) => (false, None),
            Decision::GiveUp(reason) => (false, Some(reason.to_string())),
        }
    }

    fn note_exit(&mut self, has_exited: bool) {
        self.0.note_exit(has_exited);
    }

    fn place_of_death(&self, py: Python<'_>) -> Option<String> {
        py.detach(|| self.0.place_of_death())
    }
}
