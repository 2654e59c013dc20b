//! The name of the outputs, in which `{}` stands for a stem.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::option::names::EACH;
use crate::output::OutputPaths;
use crate::source::{STEM, matching_files};

pub(crate) struct Template(String);

impl Template {
    pub(crate) fn new(output: &Path) -> Result<Self> {
        OutputPaths::new(output)?;
        let text = output.to_string_lossy();
        if !text.contains(STEM) {
            return Err(Error::usage(format!(
                "with {EACH} the output needs {{}} for each input's stem, as in 'out/{{}}.h5', and '{text}' has none"
            )));
        }
        Ok(Self(text.trim_end_matches('/').to_owned()))
    }

    pub(super) fn output(&self, stem: &str) -> PathBuf {
        self.0.replace(STEM, stem).into()
    }

    /// All that exist, finished or not.
    pub(crate) fn outputs(&self) -> BTreeSet<PathBuf> {
        let pattern = self.output("*");
        let begun = matching_files(&pattern.with_added_extension("shards")).unwrap_or_default();
        let begun = begun.into_iter().map(|folder| folder.with_extension(""));
        begun.chain(matching_files(&pattern).unwrap_or_default()).collect()
    }

    /// The deepest folder that holds all the outputs. It may not exist yet.
    pub(super) fn base(&self) -> &Path {
        let is_of_all = |folder: &&Path| !folder.to_string_lossy().contains(STEM);
        Path::new(&self.0).ancestors().find(is_of_all).unwrap_or(Path::new(""))
    }

    /// A name in a folder that exists, for files that belong to all the jobs.
    pub(crate) fn common_name(&self) -> PathBuf {
        let is_usable =
            |folder: &&Path| folder.is_dir() && !folder.to_string_lossy().contains(STEM);
        let whole = Path::new(&self.0);
        let folder = whole.ancestors().find(is_usable).unwrap_or(Path::new(""));
        let rest = whole.strip_prefix(folder).unwrap_or(whole).to_string_lossy();
        folder.join(rest.replace(STEM, "each").replace('/', "_"))
    }
}
