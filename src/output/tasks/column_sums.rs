//! Checking a monolithic file whose chunks are not its units, with each chunk decoded once.
//!
//! A CRC-32 is linear: that of some bytes is the XOR of those of their runs, each advanced over the
//! bytes that follow it. So the units' checksums give one for each column, which can also be made up
//! from the file's values in any order, by any number of workers.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crc32fast::Hasher;

use super::context::TaskContext;
use super::even_parts;
use crate::array::{Buffer, Grid, Region, copy_region, elements, unravel};
use crate::error::Result;
use crate::output::{Column, MergedArray, OutputPaths, ResultLayout};

const GROUP_BYTES: usize = 16 << 20;

fn advanced(checksum: u32, bytes: u64) -> u32 {
    let mut hasher = Hasher::new_with_initial(checksum);
    hasher.combine(&Hasher::new_with_initial_len(0, bytes));
    hasher.finalize()
}

/// What a checksum within a unit adds to that of its column.
fn share_of_unit(checksum: u32, unit: usize, column: &Column, grid: &Grid) -> u32 {
    advanced(checksum, (unit * column.chunk_bytes(grid)) as u64)
}

/// Each column's checksum, from the file's table of those of the units.
pub(crate) fn expected_sums(paths: &OutputPaths, layout: &ResultLayout) -> Result<Vec<u32>> {
    let (mut sums, mut place) = (vec![0; layout.columns.len()], 0);
    MergedArray::open_as(&paths.monolithic, &layout.checksums())?.for_each_piece(|bytes| {
        for &checksum in elements::<u32>(bytes) {
            let (unit, index) = (place / sums.len(), place % sums.len());
            sums[index] ^= share_of_unit(checksum, unit, &layout.columns[index], &layout.grid);
            place += 1;
        }
        Ok(())
    })?;
    Ok(sums)
}

/// What one of `parts` parts of the file adds to the checksum of each column that is among
/// `columns`. `None` if it was stopped.
pub(super) fn of_part(
    context: &TaskContext<'_>,
    (part, parts): (usize, usize),
    columns: &[usize],
) -> Result<Option<Vec<u32>>> {
    let layout = &context.manifest.layout;
    let mut sums = vec![0; layout.columns.len()];
    for (index, expected) in layout.arrays().enumerate().filter(|it| columns.contains(&it.0)) {
        let column = &layout.columns[index];
        let array = MergedArray::open_as(&context.paths.monolithic, &expected)?;
        let (chunking, size) = (array.chunking(), column.dtype.size());
        let context = context.for_chunks_of(chunking.chunk_len() * size);
        let own = even_parts(0..chunking.count(), parts).nth(part).unwrap_or_default();
        let most =
            GROUP_BYTES.min(context.pool.bytes_per_thread() / 4) / size / chunking.chunk_len();
        let groups = Region::of_run(&chunking.counts(), own).into_iter();
        let groups: Vec<_> = groups.flat_map(|cells| cells.pieces(most)).collect();
        let (sum, start) = (AtomicU32::new(0), || Ok(<[Buffer; 2]>::default()));
        let is_finished = context.pool.for_each(groups.len(), start, |[values, scratch], at| {
            let region = chunking.region(&groups[at]);
            let values = array.read(&region, values)?;
            sum.fetch_xor(share_of_box((values, &region), column, &layout.grid, scratch), Relaxed);
            Ok(())
        })?;
        if !is_finished {
            return Ok(None);
        }
        sums[index] = sum.into_inner();
    }
    Ok(Some(sums))
}

fn share_of_box(
    (values, region): (&[u8], &Region),
    column: &Column,
    grid: &Grid,
    scratch: &mut Buffer,
) -> u32 {
    let (cells, size, mut sum) = (column.cells_touching(grid, region), column.dtype.size(), 0);
    for place in 0..cells.len() {
        let inside = unravel(place, &cells.shape);
        let cell: Vec<_> = cells.start.iter().zip(inside).map(|(start, at)| start + at).collect();
        let unit = column.region(grid, &cell);
        let part = unit.intersection(region).expect("the cell touches the region");
        let (bytes, mut of_unit) = (scratch.reuse(part.len() * size), 0);
        copy_region(&part, (values, region), (bytes, &part), size);
        let mut bytes = &*bytes;
        let Ok(()) = part.try_for_each_run(&unit, |run| {
            let own = bytes.split_off(..run.len() * size).expect("runs fill the box");
            of_unit ^= advanced(crc32fast::hash(own), ((unit.len() - run.end) * size) as u64);
            Ok::<_, std::convert::Infallible>(())
        });
        sum ^= share_of_unit(of_unit, grid.unit_at(&cell), column, grid);
    }
    sum
}
