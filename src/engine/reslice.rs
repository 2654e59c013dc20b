//! The pass that decodes each chunk once, for a job whose units cut across the chunks.

use std::panic::resume_unwind;
use std::sync::Mutex;
use std::sync::mpsc::sync_channel;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::Prepared;
use super::compute::{MemoryFile, SLAB_BUFFER_BYTES, SlabFiles, SlabPlaces};
use super::protocol::{Order, Reply};
use super::ranks::Ranks;
use super::stop::Stop;
use crate::array::{Grid, Ranges, Region, in_parallel, lock};
use crate::cluster::{RESIDENT_STEP, Share};
use crate::error::{Error, ErrorKind, Result};
use crate::option::names::SCRATCH;
use crate::output::publish::Draft;
use crate::output::scratch::check_is_shared;
use crate::output::slabs::{ReslicedInput, SlabScratch};
use crate::output::tasks::even_parts;
use crate::output::{Manifest, OutputPaths};
use crate::process::Declaration;
use crate::schedule::{
    MemoryNeeds, MemoryPlan, SlabStorage, Slabs, cut_into_slabs, input_region, slices,
    slowest_worthwhile_storage,
};

/// Each slab that a rank holds in memory is an open file.
const MOST_SLABS_IN_MEMORY: usize = 128;
/// Smaller slabs would cost more than starting again does.
const LEAST_SLAB_ROOM: usize = 1 << 20;

/// Rank 0's plan for the pass, and for the computing that follows it.
pub(super) struct Reslicing {
    pub scratch: SlabScratch,
    /// The slabs that pending units need, and that are not yet stored.
    pub missing: Vec<usize>,
    pub missing_bytes: u64,
    /// The ranks hold the slabs in their node's memory, and need no scratch space.
    pub is_in_memory: bool,
    /// By rank.
    pub memory: Vec<MemoryPlan>,
    /// By rank, those that decode slabs.
    threads: Vec<usize>,
    starts_again: bool,
}

/// One rank's part of the pass.
#[derive(Serialize, Deserialize)]
pub(super) struct SlabsToWrite {
    places: SlabPlaces,
    is_in_memory: bool,
    paths: OutputPaths,
    grid: Grid,
    slabs: Vec<usize>,
    threads: usize,
}

/// A job's pending units, and how its ranks would go about them without the pass.
pub(super) struct DirectWork<'a> {
    pub declared: &'a Declaration,
    pub manifest: &'a Manifest,
    pub pending: &'a Ranges,
    pub shares: &'a [Share],
    pub needs: &'a MemoryNeeds,
    pub memory: &'a [MemoryPlan],
}

impl Reslicing {
    /// `None` if the pass is not needed, or does not fit in memory. It goes on with `begun` if it
    /// can, and takes its place otherwise.
    pub(super) fn plan(
        work: &DirectWork<'_>,
        parent: Option<std::path::PathBuf>,
        begun: Option<(SlabScratch, Ranges)>,
    ) -> Option<Self> {
        let DirectWork { declared, manifest, pending, shares, needs, memory } = *work;
        let (grid, main) = (&manifest.layout.grid, declared.main()?);
        if pending.is_empty() {
            return None;
        }
        let slices = slices(grid, pending, shares.len());
        let work = Vec::from_iter(slices.iter().zip(memory));
        let worthwhile = match begun {
            Some(_) => SlabStorage::Disk,
            None => slowest_worthwhile_storage(declared, grid, pending, &work)?,
        };
        let unit = input_region(declared, main, &Region::whole(&grid.unit_shape()));
        let widened: usize =
            unit.shape.iter().zip(declared.halo()).map(|(len, halo)| len + halo).product();
        let piece_bytes = widened * main.stored_size() + SLAB_BUFFER_BYTES;
        let beside_slab = main.scratch_bytes() + piece_bytes;
        let free = |it: &Share| needs.without_bookkeeping(it.budget_bytes, grid.unit_count());
        let room = |share: &Share, threads: usize| {
            (free(share) as usize / threads).saturating_sub(beside_slab)
        };
        let room_for_one = shares.iter().map(|share| room(share, 1)).min()?;
        let room =
            shares.iter().zip(memory).map(|(share, plan)| room(share, plan.threads)).min()?;
        let missing = |scratch: &SlabScratch, stored: &Ranges| {
            let needed =
                Slabs { declared, grid, cuts: &scratch.contents.slabs }.needed_for(pending);
            Vec::from_iter(needed.iter().filter(|&slab| !stored.contains(slab)))
        };
        let is_packed = main.source.unpacker().is_some();
        let can_go_on = |(scratch, stored): &(SlabScratch, Ranges)| {
            let slab_bytes =
                scratch.contents.slabs.unit_shape().iter().product::<usize>() * main.stored_size();
            scratch.contents.is_packed == is_packed
                && (parent.is_none() || parent == scratch.parent)
                && (slab_bytes <= room_for_one || missing(scratch, stored).is_empty())
        };
        let starts_again = begun.as_ref().is_some_and(|it| !can_go_on(it));
        let may_be_in_memory = begun.is_none()
            && parent.is_none()
            && shares.iter().all(|share| share.host == shares[0].host);
        let (scratch, stored) = if starts_again { None } else { begun }.or_else(|| {
            let threads = memory.iter().map(|plan| plan.threads).sum();
            // Under the same limit a resume may get a step less, and must still hold one slab.
            let lasting = room_for_one.saturating_sub(RESIDENT_STEP as usize).max(LEAST_SLAB_ROOM);
            let cut = |room| cut_into_slabs(declared, grid, threads, room);
            let cuts = cut(room.min(lasting)).or_else(|| cut(room))?;
            let contents =
                ReslicedInput { generation: manifest.generation.clone(), slabs: cuts, is_packed };
            Some((SlabScratch::new(contents, parent.clone()), Ranges::default()))
        })?;
        let (slabs, missing) =
            (Slabs { declared, grid, cuts: &scratch.contents.slabs }, missing(&scratch, &stored));
        let needs = needs.after_reslicing(slabs.units_per_batch(&unit), piece_bytes);
        let plans = |held: u64| -> Option<Vec<_>> {
            let plan = |it: &Share| {
                needs.plan(it.budget_bytes.checked_sub(held)?, it.threads, grid.unit_count()).ok()
            };
            shares.iter().map(plan).collect()
        };
        let parts = || even_parts(0..missing.len(), shares.len());
        let held = parts().map(|part| slabs.bytes(&missing[part])).max().unwrap_or(0);
        let slab_bytes =
            scratch.contents.slabs.unit_shape().iter().product::<usize>() * main.stored_size();
        let each = (slab_bytes + beside_slab) as u64;
        let fits =
            |(share, plan): (&Share, &MemoryPlan)| held + each * plan.threads as u64 <= free(share);
        let threads = shares.iter().zip(memory);
        let threads =
            threads.map(|(it, plan)| plan.threads.min((free(it) / each) as usize).max(1)).collect();
        let in_memory = if may_be_in_memory
            && parts().all(|part| part.len() <= MOST_SLABS_IN_MEMORY)
            && shares.iter().zip(memory).all(fits)
        {
            // It must not cost any threads.
            plans(held)
                .filter(|plans| plans.iter().zip(memory).all(|(a, b)| a.threads >= b.threads))
        } else {
            None
        };
        let (is_in_memory, missing_bytes) = (in_memory.is_some(), slabs.bytes(&missing));
        let memory = match worthwhile {
            SlabStorage::Memory => in_memory?,
            SlabStorage::Disk => in_memory.or_else(|| plans(0))?,
        };
        Some(Self { scratch, missing, missing_bytes, is_in_memory, memory, threads, starts_again })
    }

    /// The scratch space that the pass will take.
    pub(super) fn disk_bytes(&self) -> u64 {
        if self.is_in_memory { 0 } else { self.missing_bytes }
    }

    /// Divides the missing slabs among the ranks, and waits for them.
    pub(super) fn run(
        &self,
        ranks: &mut Ranks<'_, '_>,
        paths: &OutputPaths,
        grid: &Grid,
    ) -> Result<SlabPlaces> {
        if self.starts_again {
            log::warn!(
                "the re-slicing began with more memory or another {SCRATCH}, so it starts again"
            );
        }
        let is_in_memory = self.is_in_memory && can_share_memory(ranks)?;
        let mut place = "in memory".to_owned();
        if !is_in_memory {
            self.scratch.begin(paths)?;
            place = format!("into {}", self.scratch.folder(&paths.folder).display());
        }
        if !self.missing.is_empty() {
            let bytes = ByteSize(self.missing_bytes);
            log::info!(
                "the units cut across the input's chunks, so {bytes} of it is first re-sliced {place}"
            );
        }
        let mut places =
            SlabPlaces { scratch: self.scratch.clone(), in_memory: Default::default() };
        let parts = even_parts(0..self.missing.len(), self.threads.len()).zip(&self.threads);
        let order = |(part, &threads): (std::ops::Range<usize>, &usize)| SlabsToWrite {
            places: places.clone(),
            is_in_memory,
            paths: paths.clone(),
            grid: grid.clone(),
            slabs: self.missing[part].to_vec(),
            threads,
        };
        for reply in ranks.ask(parts.map(order).map(Box::new).map(Order::Reslice))? {
            let Reply::Resliced(held) = reply else { unreachable!("the order was to re-slice") };
            places.in_memory.extend(held);
        }
        Ok(places)
    }
}

/// Whether all ranks can open a file in the memory of this one. A rank that is lost is an error.
fn can_share_memory(ranks: &mut Ranks<'_, '_>) -> Result<bool> {
    let Ok(file) = MemoryFile::new() else { return Ok(false) };
    match ranks.ask((0..ranks.count()).map(|_| Order::Reach(file.link.clone()))) {
        Err(error) if error.kind() == ErrorKind::Cluster => Err(error),
        replies => Ok(replies.is_ok()),
    }
}

impl SlabsToWrite {
    /// Returns the slabs that are to stay in memory.
    pub(super) fn run(&self, job: &Prepared<'_>, stop: &Stop) -> Result<Vec<(usize, MemoryFile)>> {
        let files = SlabFiles::new(&job.declared, &self.grid, &self.places, &self.paths.folder);
        if !self.is_in_memory {
            check_is_shared(&files.folder)?;
        }
        let (held, generation) = (Mutex::new(Vec::new()), &self.places.scratch.contents.generation);
        let store_boxes = || job.boxes.store(&self.paths.folder, generation);
        // Another thread waits for the disk, while these decode their next slabs.
        let (drafts, written) = sync_channel::<Draft>(self.threads);
        let publish = move || {
            written
                .into_iter()
                .try_for_each(|draft| store_boxes().and_then(|()| draft.publish()).map(drop))
        };
        std::thread::scope(|scope| {
            let publisher = scope.spawn(publish);
            let decoded = in_parallel(self.threads, self.slabs.iter(), |buffers, &slab| match self
                .is_in_memory
            {
                _ if stop.is_set() => Ok(()),
                true => files.hold(slab, buffers).map(|it| lock(&held).push((slab, it))),
                false => drafts
                    .send(files.draft(slab, buffers)?)
                    .map_err(|_| Error::io("no slab is stored any more")),
            });
            drop(drafts);
            publisher.join().unwrap_or_else(|panic| resume_unwind(panic)).and(decoded)
        })?;
        // Other ranks will commit what they compute from the slabs in memory.
        store_boxes()?;
        Ok(held.into_inner().expect("never poisoned"))
    }
}
