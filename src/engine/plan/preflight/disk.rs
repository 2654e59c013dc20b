//! What a pass will take of the disk, and what it may not replace there.

use super::Preflight;
use crate::array::Ranges;
use crate::engine::reslice::Reslicing;
use crate::error::{Error, Result};
use crate::option::names::{MERGE_VIRTUAL, SCRATCH};
use crate::output::placed::draft_names;
use crate::output::publish::{file_names, files_below, folder_of};
use crate::output::shard::overhead_bytes;
use crate::output::syncing::is_temporary;
use crate::output::{
    Column, Compression, Merge, OutputPaths, ResultLayout, Total, free_bytes_in, share_a_disk,
};
use crate::schedule::group_sums_bytes;
use bytesize::ByteSize;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The bytes that a run will add to the disk, before any compression.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub(in crate::engine) struct DiskNeeds {
    pub shards: u64,
    /// The part of the monolithic file that is written with the shards, as units are computed.
    pub placed: u64,
    /// The rest of that file.
    pub monolithic: u64,
    /// It is given back before the monolithic file is begun.
    pub scratch: u64,
    /// What a commit of groups' sums takes for a moment, beyond the room that their totals get later.
    pub commit: u64,
}

impl DiskNeeds {
    pub(in crate::engine) fn while_computing(self) -> u64 {
        self.shards + self.placed + self.commit
    }

    fn while_merging(self) -> u64 {
        self.shards + self.placed + self.monolithic
    }

    pub(in crate::engine) fn at_most(self) -> u64 {
        self.while_merging().max(self.while_computing() + self.scratch)
    }
}

impl Preflight<'_, '_> {
    pub(in crate::engine) fn disk(
        &self,
        layout: &ResultLayout,
        pending: &Ranges,
        needs_monolithic: bool,
        reslicing: Option<&Reslicing>,
    ) -> DiskNeeds {
        let indices = layout.grid.lengths(pending.iter()).sum();
        let columns = || layout.columns.iter();
        let bytes = |column: &Column| column.elements(pending.len(), indices) * column.dtype.size();
        let placed = self.placement.iter().flat_map(|it| &it.placement.columns);
        let placed: usize = placed.map(|it| bytes(&layout.columns[it.index])).sum();
        let results = columns().map(bytes).sum::<usize>() - placed;
        let totals: usize = layout.totals.iter().map(Total::bytes).sum();
        let whole = columns().map(|column| column.bytes(&layout.grid)).sum::<usize>() + totals;
        let books = overhead_bytes(layout, pending.len(), self.shares.len().min(pending.len()));
        let plans = layout.groups.and_then(|_| self.memory(layout).ok());
        let slots = plans.and_then(|(_, plans)| plans.iter().map(|it| it.group_slots).min());
        let room = (slots.unwrap_or(1), self.shares.len());
        let [sums, replaced] = group_sums_bytes((&self.job.declared, layout), pending, room);
        DiskNeeds {
            scratch: reslicing.map_or(0, Reslicing::disk_bytes),
            shards: if pending.is_empty() { 0 } else { (results + totals) as u64 + books + sums },
            commit: replaced.saturating_sub(totals as u64),
            placed: placed as u64,
            monolithic: if needs_monolithic && self.options.merge == Merge::Both {
                whole as u64 - self.placement.as_ref().map_or(0, |it| it.placement.bytes(layout))
            } else {
                0
            },
        }
    }

    /// How well results will compress is unknown, so then only the unsealed shards must fit.
    pub(in crate::engine) fn check_space(
        &self,
        paths: &OutputPaths,
        needs: DiskNeeds,
        reslicing: Option<&Reslicing>,
        freed: u64,
    ) -> Result<()> {
        let computing = needs.while_computing();
        if let Some(Reslicing { scratch, is_in_memory: false, .. }) = reslicing {
            scratch.check_space(paths, needs.scratch, computing as i128 - freed as i128)?;
        }
        let monolithic =
            if self.options.compression == Compression::None { needs.monolithic } else { 0 };
        // Through symbolic links the two may lie on different disks.
        let folders = [paths.folder_or_parent(), folder_of(&paths.monolithic)];
        let parts = match share_a_disk(folders[0], folders[1]) {
            true => {
                vec![(folders[0], computing.max(DiskNeeds { monolithic, ..needs }.while_merging()))]
            }
            false => vec![(folders[0], computing), (folders[1], monolithic)],
        };
        let shortfall = |(folder, needed): (&Path, u64)| {
            Some((needed, free_bytes_in(folder)? + freed)).filter(|(needed, free)| free < needed)
        };
        let Some((needed, free)) = parts.into_iter().find_map(shortfall) else { return Ok(()) };
        if is_temporary(&paths.folder) {
            let place = paths.folder.ancestors().take_while(|it| is_temporary(it)).last();
            return Err(Error::io(format!(
                "not enough disk space in {}, where a job with no output keeps its results: it needs {}, and {} is free. Give it an output, or another folder with {SCRATCH}",
                folder_of(place.unwrap_or(&paths.folder)).display(),
                ByteSize(needed),
                ByteSize(free),
            )));
        }
        let hint = if computing <= free {
            &*format!("; {MERGE_VIRTUAL} needs only the shards")
        } else {
            ""
        };
        Err(Error::io(format!(
            "not enough disk space for {}: the job needs {} ({} for shards, {} for the monolithic file), and {} is free{hint}",
            paths.monolithic.display(),
            ByteSize(needed),
            ByteSize(needs.shards),
            ByteSize(needs.placed + monolithic),
            ByteSize(free),
        )))
    }

    /// Refuses an output that would replace or delete a file that the job reads, by any name.
    pub(in crate::engine) fn check_inputs_are_safe(&self, paths: &OutputPaths) -> Result<()> {
        let ours: Vec<_> =
            existing_files(paths)?.iter().map(|found| (found.dev(), found.ino())).collect();
        if ours.is_empty() {
            return Ok(());
        }
        // An earlier output that was moved away may still have `reduced.h5` as a second name.
        let is_moved_output = |path: &Path, found: &std::fs::Metadata| {
            let reduced = paths.reduced();
            !paths.monolithic.exists()
                && reduced.metadata().is_ok_and(|it| it.ino() == found.ino())
                && reduced.canonicalize().ok() != path.canonicalize().ok()
        };
        let mut check = |_: &str, path: &Path| match path.metadata() {
            Ok(found)
                if ours.contains(&(found.dev(), found.ino())) && !is_moved_output(path, &found) =>
            {
                Err(Error::refused(format!(
                    "the output {} would replace {}, which the job reads as an input. Choose another output",
                    paths.monolithic.display(),
                    path.display()
                )))
            }
            _ => Ok(()),
        };
        let notes = &self.job.declared.reads.notes;
        notes.string_lists.iter().try_for_each(|(path, _)| check("", path.file()))?;
        self.job
            .inputs
            .signal_mask_and_flags()?
            .iter()
            .try_for_each(|path| check("", path.file()))?;
        let others = notes.sides.iter().map(|side| &side.source).chain(&notes.label_arrays);
        let mut sources = self.job.sources().chain(others.map(|source| &**source));
        sources.try_for_each(|source| source.for_each_file(&mut check))
    }
}

fn existing_files(paths: &OutputPaths) -> Result<Vec<std::fs::Metadata>> {
    let inside = file_names(&paths.folder)?.into_iter().map(|name| paths.folder.join(name));
    let found = inside.chain([paths.monolithic.clone()]).filter_map(|path| path.metadata().ok());
    Ok(found.chain(files_below(&paths.monolithic)).collect())
}

/// The space that `--overwrite` will free.
pub(in crate::engine) fn occupied_bytes(paths: &OutputPaths) -> Result<u64> {
    let mut files = existing_files(paths)?;
    files.extend(draft_names(paths)?.iter().flat_map(|it| files_below(&paths.folder.join(it))));
    Ok(files.iter().map(|found| found.blocks() * 512).sum())
}

pub(in crate::engine) fn free_bytes(paths: &OutputPaths) -> Option<u64> {
    free_bytes_in(paths.folder_or_parent())
}
