//! Refusing jobs that would write over each other's outputs or inputs.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use super::{EachJob, Template};
use crate::error::{Error, Result};
use crate::output::publish::folder_of;
use crate::output::{OutputPaths, StoredJob};
use crate::source::is_match;

const ADVICE: &str = "Put the outputs in another folder, or narrow the pattern";

pub(super) fn check<T>(jobs: &[EachJob<T>], pattern: &Path, template: &Template) -> Result<()> {
    let outputs = || jobs.iter().filter_map(|job| Some((&job.input, job.output.as_deref()?)));
    // Each place that is written, with the input whose results go there.
    let (mut places, mut files) = (HashMap::new(), HashMap::new());
    for (input, output) in outputs() {
        let paths = OutputPaths::new(output)?;
        paths.check_name()?;
        files.extend(identity(output).map(|file| (file, input)));
        for place in [&paths.monolithic, &paths.folder] {
            if let Some(other) = places.insert(resolved(place), input) {
                return Err(Error::refused(format!(
                    "{other} and {input} would share the output {}. Run them apart, with different outputs",
                    output.display()
                )));
            }
        }
    }
    for file in jobs.iter().map(|job| job.input.file()) {
        let by_place = resolved(file).ancestors().find_map(|place| places.get(place));
        if let Some(input) = by_place.or_else(|| files.get(&identity(file)?)) {
            return Err(Error::refused(format!(
                "the pattern matches {}, which is where the results of {input} go. {ADVICE}",
                file.display()
            )));
        }
        if is_earlier_output(file, template) {
            return Err(Error::refused(format!(
                "the pattern matches {}, which is an output of an earlier run. {ADVICE}",
                file.display()
            )));
        }
    }
    if let Some((_, output)) = outputs().find(|(_, output)| will_match(pattern, output)) {
        log::warn!(
            "the pattern will match outputs such as {}, so a rerun will be refused. {ADVICE}",
            output.display()
        );
    }
    Ok(())
}

/// A launch that takes files as they land would take its own outputs for scans.
pub(super) fn check_outputs_stay_apart(pattern: &Path, template: &Template) -> Result<()> {
    let output = template.output(&pattern.file_stem().unwrap_or_default().to_string_lossy());
    OutputPaths::new(&output)?.check_name()?;
    if will_match(pattern, &output) {
        let output = output.display();
        return Err(Error::refused(format!(
            "the pattern would match the outputs, {output}. {ADVICE}"
        )));
    }
    Ok(())
}

fn identity(file: &Path) -> Option<(u64, u64)> {
    file.metadata().ok().map(|found| (found.dev(), found.ino()))
}

/// Without links and dots, though the end of the path may not exist yet.
fn resolved(path: &Path) -> PathBuf {
    let path = &Path::new(".").join(path);
    let real = path.ancestors().find_map(|start| Some((start, start.canonicalize().ok()?)));
    let Some((start, mut real)) = real else { return path.clone() };
    for name in path.components().skip(start.components().count()) {
        match name {
            Component::ParentDir => _ = real.pop(),
            name => real.push(name),
        }
    }
    real
}

/// Its own input may be gone, or no longer match.
fn is_earlier_output(file: &Path, template: &Template) -> bool {
    will_match(&template.output("*"), file)
        && OutputPaths::new(file).is_ok_and(|paths| StoredJob::open(&paths).is_ok())
}

fn will_match(pattern: &Path, file: &Path) -> bool {
    let [pattern, file] = [pattern, file]
        .map(|path| resolved(folder_of(path)).join(path.file_name().unwrap_or_default()));
    is_match(&pattern, &file)
}
