//! The draft that units are placed in, and the right to write to it.
//!
//! It lies among the shards, so that it is moved, copied and deleted with them. The output gets its
//! files by hard links, since a power cut may tear a rename from one folder to another.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Placement, PlacementPlan, Storage};
use crate::error::{Context, Error, Result};
use crate::output::publish::{
    DRAFT_PREFIX, DRAFT_SUFFIX, Draft, cannot_write, file_names, remove_if_present, sync_folder,
};
use crate::output::syncing::sync_all;
use crate::output::zarr::{remove_by_way_of, replaced_group};
use crate::output::{Damage, MergedFile, OutputPaths, random_id};

const SUFFIX: &str = ".results";
const TAG_LEN: usize = 12;

/// What a shard says of the draft that has its results.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PlacedDraft {
    /// The start of the generation, and random digits.
    id: String,
    pub placement: Placement,
}

impl PlacedDraft {
    /// It is durable before any shard names it.
    pub(super) fn create(
        paths: &OutputPaths,
        generation: &str,
        placement: Placement,
    ) -> Result<Self> {
        let id = format!("{}-{}", &generation[..TAG_LEN], &random_id()[..TAG_LEN]);
        let draft = Self { id, placement };
        let (path, failed) = (draft.path(paths), || cannot_write(&paths.monolithic));
        let mut folders = Vec::new();
        for column in &draft.placement.columns {
            if let Storage::Zarr(array) = &column.storage {
                fs::create_dir_all(path.join(&array.path)).with_context(failed)?;
                folders.extend(Path::new(&array.path).ancestors().skip(1));
            }
        }
        if folders.is_empty() {
            let file = File::create_new(&path).with_context(failed)?;
            let sized = file.set_len(draft.placement.fixed_end);
            sized.and_then(|()| sync_all(&file)).with_context(failed)?;
        }
        folders.sort_unstable();
        folders.dedup();
        folders.iter().try_for_each(|folder| sync_folder(&path.join(folder)))?;
        sync_folder(&paths.folder).map(|()| draft)
    }

    pub(super) fn name(&self) -> String {
        name_of(&self.id)
    }

    pub(crate) fn path(&self, paths: &OutputPaths) -> PathBuf {
        paths.folder.join(self.name())
    }

    /// What damage to a placed unit implies. Computing it again would not mend a published output.
    pub(crate) fn implied_damage(paths: &OutputPaths) -> Damage {
        let output = paths.monolithic.exists().then_some(MergedFile::Monolithic);
        Damage { files: output.into_iter().collect(), ..Damage::default() }
    }

    /// Whether neither it nor an output that was made from it is left.
    pub(crate) fn is_lost(&self, paths: &OutputPaths) -> bool {
        // In the order in which a live run moves the results on.
        let output = &paths.monolithic;
        let places = [&self.path(paths), output, &replaced_group(output), output];
        places.iter().all(|path| path.try_exists().is_ok_and(|exists| !exists))
    }
}

/// One run's right to write to a draft.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Placing {
    pub draft: PlacedDraft,
    /// An empty file among the shards, which the next run to take the draft over removes. So a run
    /// that still lives where locks do not work writes no more.
    token: String,
    /// As in [`PlacementPlan`]. Only computing needs it.
    pub(super) gathering_bytes: Vec<usize>,
}

impl Placing {
    pub(crate) fn take_over(
        paths: &OutputPaths,
        draft: PlacedDraft,
        plan: Option<&PlacementPlan>,
    ) -> Result<Self> {
        let prefix = format!("{DRAFT_PREFIX}writer-");
        for name in file_names(&paths.folder)?.iter().filter(|name| name.starts_with(&prefix)) {
            remove_if_present(&paths.folder.join(name))?;
        }
        // It has the name of a draft, so that it goes when those do.
        let token = format!("{prefix}{}{DRAFT_SUFFIX}", &random_id()[..TAG_LEN]);
        File::create_new(paths.folder.join(&token)).with_context(|| cannot_write(&paths.folder))?;
        let gathering_bytes = plan.map(|it| it.gathering_bytes.clone()).unwrap_or_default();
        Ok(Self { draft, token, gathering_bytes })
    }

    pub(crate) fn give_up(&self, paths: &OutputPaths) -> Result<()> {
        remove_if_present(&paths.folder.join(&self.token))?;
        sync_folder(&paths.folder)
    }

    pub(crate) fn check_is_held(&self, paths: &OutputPaths) -> Result<()> {
        if paths.folder.join(&self.token).try_exists()? {
            return Ok(());
        }
        let output = paths.monolithic.display();
        Err(Error::refused(format!("another run has taken {output} over meanwhile")))
    }
}

fn name_of(id: &str) -> String {
    format!("draft-{id}{SUFFIX}")
}

/// Links a file of the shards' folder to a name beside the output. `None` if that cannot be done.
pub(crate) fn trial_link(paths: &OutputPaths) -> Result<Option<Draft>> {
    Draft::linked(&paths.manifest(), &paths.monolithic)
}

/// Those of every generation.
pub(crate) fn draft_names(paths: &OutputPaths) -> Result<Vec<String>> {
    let mut names = file_names(&paths.folder)?;
    names.retain(|name| name.starts_with("draft-") && name.ends_with(SUFFIX));
    Ok(names)
}

/// Removes every such draft but those of the generation `kept`.
pub(crate) fn discard_drafts(paths: &OutputPaths, kept: Option<&str>) -> Result<()> {
    let tag = kept.map(|generation| format!("-{}-", &generation[..TAG_LEN]));
    discard_unless(paths, |name| tag.as_ref().is_some_and(|tag| name.contains(tag)))
}

pub(super) fn discard_unless(paths: &OutputPaths, is_kept: impl Fn(&str) -> bool) -> Result<()> {
    for name in draft_names(paths)?.iter().filter(|name| !is_kept(name)) {
        let path = paths.folder.join(name);
        match path.is_dir() {
            true => remove_by_way_of(&path, &paths.folder.join(name_of(&random_id())))?,
            false => remove_if_present(&path).and_then(|()| sync_folder(&paths.folder))?,
        }
    }
    Ok(())
}
