//! The pass that decodes each chunk once, for a job whose units cut across the chunks.

use std::sync::Mutex;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::compute::{MemoryFile, SLAB_BUFFER_BYTES, SlabFiles, SlabPlaces};
use super::protocol::{Order, Reply};
use super::ranks::Ranks;
use super::stop::Stop;
use crate::array::{Grid, Ranges, Region, in_parallel};
use crate::cluster::Share;
use crate::error::{ErrorKind, Result};
use crate::option::names::SCRATCH;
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
        let room = |(share, plan): (&Share, &MemoryPlan)| {
            let each = needs.without_bookkeeping(share.budget_bytes, grid.unit_count()) as usize
                / plan.threads;
            each.saturating_sub(main.source.scratch_bytes() + piece_bytes)
        };
        let room = shares.iter().zip(memory).map(room).min()?;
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
                && (slab_bytes <= room || missing(scratch, stored).is_empty())
        };
        let starts_again = begun.as_ref().is_some_and(|it| !can_go_on(it));
        let may_be_in_memory = begun.is_none()
            && parent.is_none()
            && shares.iter().all(|share| share.host == shares[0].host);
        let (scratch, stored) = if starts_again { None } else { begun }.or_else(|| {
            let cuts =
                cut_into_slabs(declared, grid, memory.iter().map(|plan| plan.threads).sum(), room)?;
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
        let fits = |(share, plan): (&Share, &MemoryPlan)| {
            let each = (slab_bytes + main.source.scratch_bytes() + piece_bytes) as u64;
            held + each * plan.threads as u64
                <= needs.without_bookkeeping(share.budget_bytes, grid.unit_count())
        };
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
        Some(Self { scratch, missing, missing_bytes, is_in_memory, memory, starts_again })
    }

    /// The scratch space that the pass will take.
    pub(super) fn disk_bytes(&self) -> u64 {
        if self.is_in_memory { 0 } else { self.missing_bytes }
    }

    /// Divides the missing slabs among ranks that have the threads of `direct`, and waits for them.
    pub(super) fn run(
        &self,
        ranks: &mut Ranks<'_, '_>,
        paths: &OutputPaths,
        grid: &Grid,
        direct: &[MemoryPlan],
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
        let parts = even_parts(0..self.missing.len(), direct.len()).zip(direct);
        let order = |(part, plan): (std::ops::Range<usize>, &MemoryPlan)| SlabsToWrite {
            places: places.clone(),
            is_in_memory,
            paths: paths.clone(),
            grid: grid.clone(),
            slabs: self.missing[part].to_vec(),
            threads: plan.threads,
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
    pub(super) fn run(
        &self,
        declared: &Declaration,
        stop: &Stop,
    ) -> Result<Vec<(usize, MemoryFile)>> {
        let files = SlabFiles::new(declared, &self.grid, &self.places, &self.paths.folder);
        if !self.is_in_memory {
            check_is_shared(&files.folder)?;
        }
        let held = Mutex::new(Vec::new());
        in_parallel(self.threads, self.slabs.iter(), |buffers, &slab| match self.is_in_memory {
            _ if stop.is_set() => Ok(()),
            true => files
                .hold(slab, buffers)
                .map(|it| held.lock().expect("never poisoned").push((slab, it))),
            false => files.publish(slab, buffers),
        })?;
        Ok(held.into_inner().expect("never poisoned"))
    }
}
