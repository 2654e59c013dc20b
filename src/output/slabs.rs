//! A job's re-sliced input, as an intermediate: a file for each slab.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::OutputPaths;
use super::publish::file_names;
use super::scratch::{Intermediate, Scratch};
use crate::array::{Grid, Ranges};
use crate::error::Result;
use crate::option::names::NO_RESLICE;

const SLAB_PREFIX: &str = "slab-";

pub(crate) type SlabScratch = Scratch<ReslicedInput>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ReslicedInput {
    pub generation: String,
    /// How the input is cut into slabs.
    pub slabs: Grid,
    /// The values are still to be unpacked. Formats 1 and 2 did that first.
    #[serde(default)]
    pub is_packed: bool,
}

impl Intermediate for ReslicedInput {
    const NOTE: &str = "scratch.json";
    const FIXED_NAME: Option<&str> = None;
    const PURPOSE: &str = "re-slice the input";

    fn advice() -> String {
        format!(", allow more memory, or pass {NO_RESLICE} to decode each chunk many times")
    }
}

impl SlabScratch {
    /// The slabs that are there, each whole.
    pub(crate) fn stored(&self, paths: &OutputPaths) -> Result<Ranges> {
        let number = |name: String| name.strip_prefix(SLAB_PREFIX)?.parse::<u32>().ok();
        let numbers = file_names(&self.folder(&paths.folder))?.into_iter().filter_map(number);
        Ok(Ranges::union(numbers.map(|slab| slab as usize..slab as usize + 1)))
    }
}

pub(crate) fn path(folder: &Path, slab: usize) -> PathBuf {
    folder.join(format!("{SLAB_PREFIX}{slab}"))
}

/// What an earlier run of this generation has re-sliced, if anything. `parent` is `--scratch`.
pub(crate) fn begun(
    paths: &OutputPaths,
    generation: &str,
    parent: Option<&Path>,
) -> Option<(SlabScratch, Ranges)> {
    let scratch = SlabScratch::find(paths, parent)?;
    let stored = scratch.stored(paths).ok()?;
    (scratch.contents.generation == generation && !stored.is_empty()).then_some((scratch, stored))
}

/// Removes a job's slabs, unless they belong to the generation `kept`.
pub(crate) fn discard(paths: &OutputPaths, kept: Option<&str>) -> Result<()> {
    let is_kept = |noted: SlabScratch| Some(&*noted.contents.generation) == kept;
    if SlabScratch::load(paths).is_some_and(is_kept) {
        return Ok(());
    }
    SlabScratch::remove(paths).map(drop)
}
