//! Putting the values of chunks together from the units that hold them.

use super::context::TaskContext;
use crate::array::{Buffer, Chunking, Region, copy_region};
use crate::error::Result;
use crate::output::{LocatedUnits, UnitReader};

/// Chunks that cut units are assembled in groups of up to this size, so that each read is long.
const GROUP_BYTES: usize = 16 << 20;

pub(super) struct ChunkValues<'a> {
    context: &'a TaskContext<'a>,
    pub reader: UnitReader<'a>,
    group: Buffer,
    chunk: Buffer,
}

/// How many chunks of a column to assemble at once.
pub(super) fn group_len(context: &TaskContext<'_>, column: usize, chunking: &Chunking) -> usize {
    let layout = &context.manifest.layout;
    let column = &layout.columns[column];
    let room = GROUP_BYTES.min(context.pool.bytes_per_thread() / 4);
    match column.is_cut_by(chunking, &layout.grid) {
        true => (room / (chunking.chunk_len() * column.dtype.size())).max(1),
        false => 1,
    }
}

impl<'a> ChunkValues<'a> {
    pub(super) fn new(context: &'a TaskContext<'a>, units: &'a LocatedUnits) -> Self {
        let (group, chunk) = Default::default();
        Self { context, reader: context.reader(units), group, chunk }
    }

    /// Gives `visit` the cell and the values of each chunk in a box of chunks, in C order. On
    /// damage it fails the task, and returns `false`.
    ///
    /// Where the chunks cut units, only parts of those are read, so they must have been checked.
    pub(super) fn for_each(
        &mut self,
        (index, chunking): (usize, &Chunking),
        cells: &Region,
        mut visit: impl FnMut(&Region, &[u8]) -> Result<()>,
    ) -> Result<bool> {
        let layout = &self.context.manifest.layout;
        let (column, held) = (&layout.columns[index], chunking.region(cells));
        let (size, in_parts) = (column.dtype.size(), column.is_cut_by(chunking, &layout.grid));
        let values = self.group.reuse(held.len() * size);
        if let Err((stored, error)) = self.reader.assemble_from(index, &held, values, in_parts) {
            self.reader.check_is_damage(stored, &error)?;
            self.context.fail(error);
            return Ok(false);
        }
        if cells.len() == 1 {
            return visit(cells, values).map(|()| true);
        }
        for cell in cells.pieces(1) {
            let region = chunking.region(&cell);
            let chunk = self.chunk.reuse(region.len() * size);
            copy_region(&region, (values, &held), (chunk, &region), size);
            visit(&cell, chunk)?;
        }
        Ok(true)
    }
}
