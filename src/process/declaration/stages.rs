//! What a stage of a chain says of its steps, and of the stage after it.

use serde::{Deserialize, Serialize};

use crate::array::DType;
use crate::option::axis::GivenAxes;

/// The types of a step of a chain, which the results of the whole may not show.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StepTypes {
    pub process: String,
    /// Those in which its hook gets its input and its aligned inputs.
    pub reads: Vec<DType>,
    /// Those of its outputs.
    pub gives: Vec<DType>,
}

/// Where a chain goes on that has to store a result first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct NextStage {
    /// The number of its first step.
    pub step: usize,
    /// The result that it reads, which a pass before the last may lack.
    pub result: Option<String>,
    /// Its signal axes in that.
    pub signal_axes: GivenAxes,
    /// The other results of the stage before it.
    pub kept: Vec<StepResults>,
}

/// The results that one step of a chain gives to the output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StepResults {
    pub process: String,
    /// As the process calls them.
    pub names: Vec<String>,
    /// What its own stage puts before those.
    pub prefix: String,
    /// They are named as if it ran alone.
    pub is_plain: bool,
}

impl StepResults {
    /// A process that comes again gets a number, as in `masks2_intensity`.
    pub(crate) fn free_prefix(&self, is_taken: impl Fn(&str) -> bool) -> String {
        let process = self.process.replace('/', "_");
        let is_free =
            |prefix: &String| !self.names.iter().any(|name| is_taken(&format!("{prefix}{name}")));
        let numbered = (2..).map(|count| format!("{process}{count}_"));
        let usual = self.is_plain.then(String::new).into_iter().chain([format!("{process}_")]);
        usual.chain(numbered).find(is_free).expect("the numbers never end")
    }
}
