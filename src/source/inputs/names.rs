//! Names that depend on the job's input: `::/path` in its own file, and `{}` for its stem.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::InputOptions;
use crate::error::{Error, Result};
use crate::source::ArrayPath;
use crate::source::opening::{is_pattern, without_slice};
use crate::source::views::has_wildcards;

/// Stands for the stem of a match of `--each`.
pub(crate) const STEM: &str = "{}";

impl InputOptions {
    /// The array that `name` means beside this job's input.
    pub(in crate::source) fn resolve(&self, name: &ArrayPath) -> Result<ArrayPath> {
        let file = match name.is_in_own_file() {
            true => self.own_file(name)?,
            false => name.file().to_owned(),
        };
        let written = ArrayPath::of_parts(file, name.dataset());
        let Some(stem) = &self.stem else { return Ok(written) };
        // As with wildcards, a file that really has such a name is meant.
        let file = match name.is_in_own_file() || name.file().exists() {
            true => written.file().to_owned(),
            false => with_stem(name.file(), stem),
        };
        let dataset = name.dataset().map(|it| it.replace(STEM, stem));
        let filled = ArrayPath::of_parts(file, dataset.as_deref());
        if filled != written {
            check_stem_is_text(stem, &written, &filled)?;
        }
        Ok(filled)
    }

    /// For a joined input, this is the pattern of its files.
    fn own_file(&self, name: &ArrayPath) -> Result<PathBuf> {
        match self.first_input.as_ref().or(self.input.as_ref()) {
            Some(input) if input.dataset().is_some() => Ok(input.file().to_owned()),
            Some(input) => Ok(without_slice(input).0.file().to_owned()),
            None => Err(Error::usage(format!(
                "{name} means an array in the input's own file, and this job has no input"
            ))),
        }
    }
}

fn with_stem(file: &Path, stem: &str) -> PathBuf {
    let mut filled = Vec::new();
    for chunk in file.as_os_str().as_bytes().utf8_chunks() {
        filled.extend(chunk.valid().replace(STEM, stem).bytes());
        filled.extend(chunk.invalid());
    }
    OsStr::from_bytes(&filled).into()
}

/// A name that exists is taken as it is. In any other, the stem's own `*`, `?` or `[...]` would
/// lead to the arrays of other scans.
fn check_stem_is_text(stem: &str, written: &ArrayPath, filled: &ArrayPath) -> Result<()> {
    if !stem.contains(['*', '?', '[', ']']) {
        return Ok(());
    }
    let (name, slice) = without_slice(filled);
    let brackets = |slice: Option<String>| slice.unwrap_or_default().matches('[').count();
    let is_cut = brackets(slice) > brackets(without_slice(written).1);
    if is_cut || has_wildcards(stem) && is_pattern(&name) {
        return Err(Error::input(format!(
            "cannot read {filled}: nothing has this very name, and the stem '{stem}' cannot be part \
             of a pattern or a slice. If it is to be in a pattern, rename the input"
        )));
    }
    Ok(())
}
