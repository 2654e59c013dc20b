//! What units held before a retry with other parameters, which keeps their sound positions.

use std::path::Path;

use ndarray::ArrayViewD;

use crate::array::Buffer;
use crate::error::{Context, Result};
use crate::output::shard::ShardReader;
use crate::output::{LocatedUnits, Manifest, ResultAxis, ResultLayout, UnitIndex, position_status};

/// One thread's reader of earlier results, and those of its current unit.
#[derive(Default)]
pub(super) struct Earlier<'m> {
    open: Option<(usize, ShardReader<'m>)>,
    columns: Vec<Buffer>,
    /// Of each ragged result.
    pub rows: Vec<Vec<u8>>,
    /// By place, the set of parameters that gave the position.
    pub parameter_sets: Vec<u8>,
}

impl<'m> Earlier<'m> {
    /// `None` for a unit that has no earlier results.
    pub(super) fn read(
        &mut self,
        all: &LocatedUnits,
        unit: usize,
        folder: &Path,
        manifest: &'m Manifest,
    ) -> Result<Option<&Self>> {
        let Some(stored) = all.unit(unit) else { return Ok(None) };
        let shard = &stored.shard;
        let path = folder.join(all.shard_name(*shard));
        let cannot_read = || format!("cannot read {}", path.display());
        self.open.take_if(|(open, _)| open != shard);
        let reader = match &mut self.open {
            Some((_, reader)) => reader,
            closed => {
                let reader = ShardReader::open(&path, manifest).with_context(cannot_read)?;
                &mut closed.insert((*shard, reader)).1
            }
        };
        self.columns.resize_with(manifest.layout.columns.len(), Buffer::default);
        for (index, column) in self.columns.iter_mut().enumerate() {
            reader.read(stored, index, column).with_context(cannot_read)?;
        }
        self.rows.resize(manifest.layout.ragged.len(), Vec::new());
        for (index, rows) in self.rows.iter_mut().enumerate() {
            reader.read_rows(stored, index, rows).with_context(cannot_read)?;
        }
        self.parameter_sets = vec![0; stored.positions as usize];
        let details = reader.read_reasons(stored).with_context(cannot_read)?.details;
        for (place, &set) in details.unwrap_or_default().parameter_sets.iter() {
            self.parameter_sets[place] = set;
        }
        Ok(Some(self))
    }

    pub(super) fn is_done(&self, place: usize) -> bool {
        self.columns.last().is_some_and(|status| status[place] == position_status::DONE)
    }

    /// Puts the positions that were done into a unit's box of column `index`.
    pub(super) fn copy_done(
        &self,
        layout: &ResultLayout,
        unit: usize,
        index: usize,
        to: &mut [u8],
    ) {
        let (column, grid) = (&layout.columns[index], &layout.grid);
        let is_position = |axis: &ResultAxis| !matches!(axis, ResultAxis::Whole(_));
        // Past the last position axis, a position's elements lie side by side.
        let leading = column.axes.iter().rposition(is_position).map_or(0, |last| last + 1);
        let shape = &column.region(grid, &grid.cell_of(unit)).shape[..leading];
        let of_status = |(axis, &len)| if is_position(axis) { len } else { 1 };
        let status_shape: Vec<_> = column.axes.iter().zip(shape).map(of_status).collect();
        let status = self.columns.last().expect("the status is a column");
        let status = ArrayViewD::from_shape(status_shape, status).expect("one for each position");
        let status = status.broadcast(shape).expect("the other axes have length 1");
        let Some(run @ 1..) = to.len().checked_div(status.len()) else { return };
        for ((to, from), &status) in
            to.chunks_mut(run).zip(self.columns[index].chunks(run)).zip(status)
        {
            if status == position_status::DONE {
                to.copy_from_slice(from);
            }
        }
    }
}
