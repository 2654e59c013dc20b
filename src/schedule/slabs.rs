//! Re-slicing: when a job needs it, and the slabs of whole chunks in which the input is then decoded.

use super::MemoryPlan;
use super::batches::{Backlog, input_region};
use crate::array::{AxisCuts, Grid, Ranges, Region};
use crate::process::Declaration;
use crate::source::Parts;

/// Listing a chunk's blocks takes about this share of the time for decoding them.
const LISTING: f64 = 0.25;
/// The share of its time that the pass takes without a disk.
const IN_MEMORY: f64 = 0.6;
/// Less needless decoding than this is over before the pass would be.
const LEAST_WASTED_BYTES: usize = 16 << 20;
/// Slabs are as small as sharing them out requires, but not smaller than the first of these.
const SLAB_BYTES: std::ops::RangeInclusive<usize> = 4 << 20..=256 << 20;
const SLABS_PER_THREAD: usize = 4;
/// What a batch should take from each slab, to be worth opening it.
const READ_BYTES: usize = 128 << 10;
const MOST_UNEVEN_SLABS: usize = 1 << 16;

/// The boxes of the input that a slice reads, with batches of at most `limit` indices of the grid.
fn reads<'a>(
    declared: &'a Declaration,
    grid: &Grid,
    (units, limit): (&Ranges, usize),
) -> impl Iterator<Item = Region> + use<'a> {
    let (main, mut backlog) = (&declared.inputs[0].selection, Backlog::new(grid, units, limit));
    let boxes = std::iter::from_fn(move || Some(backlog.pop()?.1));
    boxes.map(|region| if declared.has_blocks() { region } else { main.around_positions(&region) })
}

/// How many chunks these slices decode, each by its plan. It leaves out halos, and the cache that
/// serves them.
pub(crate) fn chunk_decodes(
    declared: &Declaration,
    grid: &Grid,
    work: &[(&Ranges, &MemoryPlan)],
) -> f64 {
    let main = &declared.inputs[0].selection;
    let of_slice = |&(units, plan): &(&Ranges, &MemoryPlan)| {
        let slice = (units, plan.batch_indices);
        let (Parts::Blocks(block), Some(list_bytes)) =
            (main.source.access().parts, plan.block_list_bytes)
        else {
            return whole_decodes(declared, grid, slice) as f64;
        };
        let of_read = |region: Region| {
            let [part, chunk] = main.in_chunk(&region.shape);
            let [len, run, all] =
                [part.len(), part.run_len(&chunk), chunk.len()].map(|it| it * main.stored_size());
            // Unless a run is whole blocks, it shares one with its neighbour.
            let decoded = if run % block == 0 { len } else { all.min(len + len / run * block) };
            let listing = if list_bytes == 0 { LISTING } else { 0.0 };
            main.chunks_touching(&region) as f64 * (decoded as f64 / all as f64 + listing)
        };
        let listed = if list_bytes == 0 { 0 } else { least_decodes(declared, grid, units) };
        reads(declared, grid, slice).map(of_read).sum::<f64>() + LISTING * listed as f64
    };
    work.iter().map(of_slice).sum()
}

/// How many chunks one rank with any amount of memory would decode.
pub(crate) fn least_decodes(declared: &Declaration, grid: &Grid, units: &Ranges) -> usize {
    whole_decodes(declared, grid, (units, usize::MAX))
}

fn whole_decodes(declared: &Declaration, grid: &Grid, slice: (&Ranges, usize)) -> usize {
    let (main, mut decodes) = (&declared.inputs[0].selection, 0);
    let mut last: Option<Region> = None;
    for region in reads(declared, grid, slice) {
        // A thread keeps the chunk that it has decoded last.
        if last.is_none_or(|last| main.chunks_touching(&last.hull(&region)) > 1) {
            decodes += main.chunks_touching(&region);
        }
        last = Some(region);
    }
    decodes
}

#[derive(Clone, Copy)]
pub(crate) enum SlabStorage {
    Memory,
    Disk,
}

/// The slowest place for slabs at which the pass saves time, beside these slices of the `pending` units.
pub(crate) fn slowest_worthwhile_storage(
    declared: &Declaration,
    grid: &Grid,
    pending: &Ranges,
    work: &[(&Ranges, &MemoryPlan)],
) -> Option<SlabStorage> {
    let main = declared.main().filter(|main| main.source.has_encoded_chunks())?;
    let tile: usize = grid.axes.iter().map(AxisCuts::longest_tile).product();
    let indices: usize = grid.lengths(pending.iter()).sum();
    // Then only the ends of slices cut through tiles.
    if work.iter().all(|(_, plan)| plan.batch_indices >= tile)
        && indices / tile.max(1) >= work.len()
    {
        return None;
    }
    let planned = chunk_decodes(declared, grid, work);
    let least = least_decodes(declared, grid, pending) as f64;
    let chunk_len: usize = main.source.info().chunk.iter().flatten().product();
    let wasted = planned - least;
    let pass = (main.source.access().decodes_per_pass - 1.0) * least;
    match wasted * (chunk_len * main.stored_size()) as f64 >= LEAST_WASTED_BYTES as f64 {
        true if wasted > pass => Some(SlabStorage::Disk),
        true if wasted > pass * IN_MEMORY => Some(SlabStorage::Memory),
        _ => None,
    }
}

/// Cuts the selected input into boxes of whole chunks, each a tile of one cell. They are for so many
/// threads in all, each with `room` bytes. `None` if a chunk does not fit in that.
pub(crate) fn cut_into_slabs(
    declared: &Declaration,
    grid: &Grid,
    threads: usize,
    room: usize,
) -> Option<Grid> {
    let (main, size) = (declared.main()?, declared.main()?.stored_size());
    let axes = 0..main.shape.len();
    let chunk: Vec<_> = axes.clone().map(|axis| main.chunk_extent(axis)).collect::<Option<_>>()?;
    let even_share = Region::whole(&main.shape).len() * size / (SLABS_PER_THREAD * threads);
    let chunk_bytes = chunk.iter().product::<usize>() * size;
    let wanted = even_share.clamp(*SLAB_BYTES.start(), *SLAB_BYTES.end()).max(chunk_bytes);
    let most = Some(wanted.min(room) / chunk_bytes).filter(|&chunks| chunks > 0)?;
    // A slab first grows along a unit, which makes the pieces that units take from it large.
    let unit = input_region(declared, main, &Region::whole(&grid.unit_shape())).shape;
    let mut groups = vec![1; chunk.len()];
    for extent in [&unit, &main.shape] {
        for axis in axes.clone().rev() {
            let others = groups.iter().product::<usize>() / groups[axis];
            groups[axis] = extent[axis].div_ceil(chunk[axis]).min(most / others).max(groups[axis]);
        }
    }
    let cuts = axes.map(|axis| {
        let lengths = main.chunk_lengths(axis, groups[axis])?;
        AxisCuts::of_repeats(lengths, main.shape[axis], MOST_UNEVEN_SLABS)
    });
    let cuts = Grid { axes: cuts.collect::<Option<_>>()? };
    (cuts.unit_shape().iter().product::<usize>() * size <= room).then_some(cuts)
}

/// The slabs that `cuts` makes, beside the units that `grid` makes.
#[derive(Clone, Copy)]
pub(crate) struct Slabs<'a> {
    pub declared: &'a Declaration,
    pub grid: &'a Grid,
    pub cuts: &'a Grid,
}

impl<'a> Slabs<'a> {
    pub(crate) fn region(&self, slab: usize) -> Region {
        self.cuts.region(slab)
    }

    /// The slabs that hold part of a box of the input.
    pub(crate) fn touching(&self, region: &Region) -> impl Iterator<Item = usize> + use<'a> {
        let cuts = self.cuts;
        cuts.cells_touching(region).pieces(1).map(|cell| cuts.unit_at(&cell.start))
    }

    pub(crate) fn needed_for(&self, units: &Ranges) -> Ranges {
        let Self { declared, grid, .. } = *self;
        let (main, mut backlog) =
            (&declared.inputs[0].selection, Backlog::new(grid, units, usize::MAX));
        let mut is_needed = vec![false; self.cuts.unit_count()];
        while let Some((_, region)) = backlog.pop() {
            self.touching(&input_region(declared, main, &region))
                .for_each(|it| is_needed[it] = true);
        }
        (0..is_needed.len()).filter(|&slab| is_needed[slab]).collect()
    }

    /// The cells of the job's grid whose units take a piece of this slab.
    pub(crate) fn takers(&self, slab: usize) -> Region {
        let Self { declared, grid, .. } = *self;
        let (main, region) = (&declared.inputs[0].selection, self.region(slab));
        grid.cells_touching(&match declared.has_blocks() {
            true => input_region(declared, main, &region),
            false => main.position_axes.iter().map(|&axis| region.range(axis)).collect(),
        })
    }

    /// About how much scratch space these slabs take. Halos are stored with every unit that has them.
    pub(crate) fn bytes(&self, slabs: &[usize]) -> u64 {
        let Self { declared, grid, .. } = *self;
        let widened = grid.unit_shape().into_iter().zip(declared.halo());
        let halo: f64 = widened.map(|(len, halo)| 1.0 + (2 * halo) as f64 / len as f64).product();
        let bytes = |slab| {
            let values = self.region(slab).len() * declared.inputs[0].selection.stored_size();
            (values as f64 * halo) as u64 + 16 * self.takers(slab).len() as u64
        };
        slabs.iter().copied().map(bytes).sum()
    }

    /// How many units a batch should have.
    pub(crate) fn units_per_batch(&self, unit: &Region) -> usize {
        let piece_bytes = unit.len() * self.declared.inputs[0].selection.stored_size()
            / self.cuts.cells_touching(unit).len();
        READ_BYTES.div_ceil(piece_bytes.max(1))
    }
}
