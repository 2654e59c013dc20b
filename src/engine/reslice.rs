//! The pass that decodes each chunk once into scratch space, for a job whose units cut across the chunks.

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::compute::{SLAB_BUFFER_BYTES, SlabFiles};
use super::stop::Stop;
use crate::array::{Grid, Ranges, Region, in_parallel};
use crate::cluster::Share;
use crate::error::Result;
use crate::option::names::SCRATCH;
use crate::output::scratch::check_is_shared;
use crate::output::slabs::{ReslicedInput, SlabScratch};
use crate::output::tasks::even_parts;
use crate::output::{Manifest, OutputPaths};
use crate::process::Declaration;
use crate::schedule::{
    MemoryNeeds, MemoryPlan, Slabs, cut_into_slabs, input_region, needs_reslicing, slices,
};

/// Rank 0's plan for the pass, and for the computing that follows it.
pub(super) struct Reslicing {
    pub scratch: SlabScratch,
    /// The slabs that pending units need, and that are not yet stored.
    pub missing: Vec<usize>,
    pub missing_bytes: u64,
    /// By rank.
    pub memory: Vec<MemoryPlan>,
    starts_again: bool,
}

/// One rank's part of the pass.
#[derive(Serialize, Deserialize)]
pub(super) struct SlabsToWrite {
    scratch: SlabScratch,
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
        let is_needed = || {
            let slices = slices(grid, pending, shares.len());
            let limits = memory.iter().map(|plan| plan.batch_indices);
            needs_reslicing(declared, grid, pending, &Vec::from_iter(slices.iter().zip(limits)))
        };
        if pending.is_empty() || begun.is_none() && !is_needed() {
            return None;
        }
        let unit = input_region(declared, main, &Region::whole(&grid.unit_shape()));
        let widened: usize =
            unit.shape.iter().zip(declared.halo()).map(|(len, halo)| len + halo).product();
        let piece_bytes = widened * main.dtype().size() + SLAB_BUFFER_BYTES;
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
        let can_go_on = |(scratch, stored): &(SlabScratch, Ranges)| {
            let slab_bytes =
                scratch.contents.slabs.unit_shape().iter().product::<usize>() * main.dtype().size();
            (parent.is_none() || parent == scratch.parent)
                && (slab_bytes <= room || missing(scratch, stored).is_empty())
        };
        let starts_again = begun.as_ref().is_some_and(|it| !can_go_on(it));
        let (scratch, stored) = if starts_again { None } else { begun }.or_else(|| {
            let cuts =
                cut_into_slabs(declared, grid, memory.iter().map(|plan| plan.threads).sum(), room)?;
            let contents = ReslicedInput { generation: manifest.generation.clone(), slabs: cuts };
            Some((SlabScratch::new(contents, parent.clone()), Ranges::default()))
        })?;
        let (slabs, missing) =
            (Slabs { declared, grid, cuts: &scratch.contents.slabs }, missing(&scratch, &stored));
        let needs = needs.after_reslicing(slabs.units_per_batch(&unit), piece_bytes);
        let plans =
            shares.iter().map(|it| needs.plan(it.budget_bytes, it.threads, grid.unit_count()).ok());
        let (memory, missing_bytes) = (plans.collect::<Option<_>>()?, slabs.bytes(&missing));
        Some(Self { scratch, missing, missing_bytes, memory, starts_again })
    }

    /// Makes the folder, and divides the missing slabs among ranks that have these threads.
    pub(super) fn begin(
        &self,
        paths: &OutputPaths,
        grid: &Grid,
        direct: &[MemoryPlan],
    ) -> Result<Vec<SlabsToWrite>> {
        if self.starts_again {
            log::warn!(
                "the re-slicing began with more memory or another {SCRATCH}, so it starts again"
            );
        }
        self.scratch.begin(paths)?;
        if !self.missing.is_empty() {
            let (bytes, folder) =
                (ByteSize(self.missing_bytes), self.scratch.folder(&paths.folder));
            log::info!(
                "the units cut across the input's chunks, so {bytes} of it is first re-sliced into {}",
                folder.display()
            );
        }
        let parts = even_parts(0..self.missing.len(), direct.len()).zip(direct);
        let order = |(part, plan): (std::ops::Range<usize>, &MemoryPlan)| SlabsToWrite {
            scratch: self.scratch.clone(),
            paths: paths.clone(),
            grid: grid.clone(),
            slabs: self.missing[part].to_vec(),
            threads: plan.threads,
        };
        Ok(parts.map(order).collect())
    }
}

impl SlabsToWrite {
    pub(super) fn run(&self, declared: &Declaration, stop: &Stop) -> Result<()> {
        let files = SlabFiles::new(declared, &self.grid, &self.scratch, &self.paths.folder);
        check_is_shared(&files.folder)?;
        in_parallel(self.threads, self.slabs.iter(), |buffers, &slab| match stop.is_set() {
            true => Ok(()),
            false => files.write(slab, buffers),
        })
    }
}
