//! The results of a chain's earlier stages that no step takes. They join the whole-job results.

use std::path::PathBuf;

use crate::array::LazyArray;
use crate::error::{Context, Error, Result};
use crate::output::metadata::Field;
use crate::output::{OutputPaths, Record, result_path};
use crate::process::StepResults;
use crate::source::{self, ArrayDescription, ArrayPath, Selection};

/// The steps of a stored stage, each with the results that the chain's output is to have.
#[derive(Clone, Debug)]
pub(in crate::engine) struct KeptStage {
    pub output: PathBuf,
    pub steps: Vec<StepResults>,
}

impl KeptStage {
    pub(in crate::engine) fn has_results(&self) -> bool {
        self.steps.iter().any(|step| !step.names.is_empty())
    }
}

pub(in crate::engine) struct KeptResult {
    /// As the stage stores it, but with the paths that it and its counts have in the output.
    pub field: Field,
    pub values: LazyArray,
    pub description: ArrayDescription,
}

/// `taken` has the paths of the last stage's results, which keep their names.
pub(super) fn open_all(stages: &[KeptStage], mut taken: Vec<String>) -> Result<Vec<KeptResult>> {
    let mut all = Vec::new();
    for stage in stages.iter().filter(|it| it.has_results()) {
        let file = OutputPaths::new(&stage.output)?.virtual_file();
        let record = Record::read(&file).with_context(|| file.display())?;
        let layout = &record.manifest.layout;
        let lacks = |path: &str| Error::io(format!("{} lacks /{path}", file.display()));
        let metadata = record.metadata.as_ref().ok_or_else(|| lacks("results"))?;
        for step in &stage.steps {
            let prefix = step.free_prefix(|name| taken.contains(&result_path(name)));
            let stored_as = result_path(&step.prefix);
            let renamed = |stored: &str| result_path(&prefix) + &stored[stored_as.len()..];
            for stored in step.names.iter().map(|name| format!("{stored_as}{name}")) {
                let field = metadata.fields.iter().find(|field| field.path == stored);
                let field = field.ok_or_else(|| lacks(&stored))?;
                let array = source::open(&ArrayPath::new(&file, &format!("/{stored}")))?;
                let array = Selection::whole(array);
                let ragged = layout.ragged.iter().find(|result| result.path == stored);
                let counts = ragged.map(|result| renamed(&layout.columns[result.counts].path));
                let firsts_and_steps =
                    ragged.map(|_| record.manifest.input_positions().firsts_and_steps());
                let take = ragged.and_then(|_| record.manifest.input_positions().take());
                let own = Field {
                    path: renamed(&stored),
                    counts,
                    firsts_and_steps,
                    take,
                    ..field.clone()
                };
                // An axis that is named after the result follows it to its new name.
                let names = metadata.names_of(&field.dimensions).into_iter().enumerate();
                let names =
                    names.filter(|(axis, it)| *it != format!("{}_dim_{axis}", field.name()));
                let names = Vec::from_iter(names.map(|(axis, name)| (axis, name.to_owned())));
                let description = array.description().with_labels(move |labels| {
                    let mut labels = labels.clone();
                    labels.names = names.iter().cloned().collect();
                    labels
                });
                taken.push(own.path.clone());
                all.push(KeptResult { field: own, values: array.into(), description });
            }
        }
    }
    Ok(all)
}
