//! One array under two names is one input.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde_json::Value;

use super::{Files, Identity};
use crate::process::Declaration;
use crate::source::{self, ArrayPath, Source};

impl Identity {
    /// Where `stored` has another name for a dataset or file that `declared` reads, this identity
    /// of `declared` takes that name.
    pub(crate) fn adopt_names(&mut self, declared: &Declaration, stored: &Self) {
        let (Some(now), Some(was)) = (self.stages.last_mut(), stored.stages.last()) else { return };
        for (index, input) in declared.read_inputs().enumerate() {
            let Some((reading, version)) = was.input(index) else { break };
            let (source, dataset) =
                (&*input.selection.source, &mut now.computation.inputs[index].dataset);
            if *dataset != reading.dataset && source.is_named(&reading.dataset) {
                dataset.clone_from(&reading.dataset);
            }
            let files = &mut now.versions.inputs[index].files;
            adopt_file_name(source.info().path.file(), files, &version.files);
        }
        let sides = &declared.reads.notes.sides;
        let aligned = declared.read_inputs().skip(1).map(|input| &*input.selection.source);
        let others: Vec<_> = aligned.chain(sides.iter().map(|side| &*side.source)).collect();
        for (now, was) in self.steps.iter_mut().zip(&stored.steps) {
            for (name, value) in &mut now.parameters {
                if let Some(was) = was.parameters.get(name).filter(|was| *was != value)
                    && others.iter().any(|&it| is_name_of(it, was) && is_name_of(it, value))
                {
                    value.clone_from(was);
                }
            }
        }
    }
}

fn adopt_file_name(file: &Path, now: &mut Files, stored: &Files) {
    let (Files::Named(now), Files::Named(stored)) = (now, stored) else { return };
    let own = file.file_name().unwrap_or_default().display().to_string();
    if !stored.contains_key(&own)
        && let Some(name) =
            stored.keys().find(|it| !now.contains_key(*it) && is_also_called(file, it))
        && let Some(stamps) = now.remove(&own)
    {
        now.insert(name.clone(), stamps);
    }
}

/// Whether `name` leads to `file`, from its folder or from that of the file that it links to.
fn is_also_called(file: &Path, name: &str) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    let mut places = [Some(file.to_owned()), file.canonicalize().ok()].into_iter().flatten();
    identity(file).is_some()
        && places.any(|it| identity(&it.with_file_name(name)) == identity(file))
}

/// Whether a parameter is a path, without its folder, that names `array`.
fn is_name_of(array: &dyn Source, parameter: &Value) -> bool {
    let Some(text) = parameter.as_str() else { return false };
    let own = &array.info().path;
    let (file, dataset) = text.split_once("::").unwrap_or((text, ""));
    let evident = || source::open(&ArrayPath::from(own.file())).ok();
    is_also_called(own.file(), file)
        && match dataset {
            "" => {
                evident().is_some_and(|it| array.is_named(it.info().path.dataset().unwrap_or("/")))
            }
            dataset => array.is_named(dataset),
        }
}
