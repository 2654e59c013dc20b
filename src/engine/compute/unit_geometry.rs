//! Where a unit lies, and which of its positions are wanted.

use ndarray::ArrayViewD;

use super::batch::Batch;
use crate::array::{Grid, Region};
use crate::engine::Prepared;
use crate::process::{Block, Place};

pub(super) struct UnitGeometry {
    pub region: Region,
    grid_shape: Vec<usize>,
    pub block: Option<Block>,
    /// Over the unit's positions, or a block's position axes.
    mask: Option<Vec<bool>>,
    /// For a box of positions of which some are masked, the places of the others.
    pub unmasked: Option<Vec<usize>>,
    pub positions: usize,
    pub rows: usize,
    /// Its results are only for a sample.
    pub is_repeat: bool,
}

impl UnitGeometry {
    pub(super) fn of(job: &Prepared<'_>, grid: &Grid, batch: &Batch, unit: usize) -> Self {
        Self::of_part(job, grid, batch, (unit, grid.region(unit)))
    }

    /// For a box of a unit's positions, or all of its block.
    pub(super) fn of_part(
        job: &Prepared<'_>,
        grid: &Grid,
        batch: &Batch,
        (unit, region): (usize, Region),
    ) -> Self {
        let declared = &job.declared;
        let block = declared.has_blocks().then(|| Block {
            index: grid.cell_of(unit),
            offset: region.start.clone(),
            shape: region.shape.clone(),
            halo: declared.halo(),
            array_shape: grid.shape(),
        });
        let mask = batch.mask.as_ref().map(|(held, flags)| {
            let mut mask = Vec::new();
            let Ok(()) = job.positions_of(&region).try_for_each_run(held, |run| {
                mask.extend_from_slice(&flags[run]);
                Ok::<_, std::convert::Infallible>(())
            });
            mask
        });
        let positions = if block.is_some() { 1 } else { region.len() };
        let unmasked: Option<Vec<_>> = match &mask {
            Some(mask) if block.is_some() => (!mask.contains(&true)).then(Vec::new),
            Some(mask) if mask.contains(&false) => {
                Some((0..mask.len()).filter(|&place| mask[place]).collect())
            }
            _ => None,
        };
        let rows = unmasked.as_ref().map_or(positions, Vec::len);
        Self {
            region,
            grid_shape: grid.shape(),
            block,
            mask,
            unmasked,
            positions,
            rows,
            is_repeat: false,
        }
    }

    /// As the hook sees it.
    pub(super) fn place(&self, job: &Prepared<'_>) -> Place<'_> {
        match &self.block {
            Some(block) => Place::Block { block, mask: self.block_mask(job) },
            None => Place::Positions {
                region: &self.region,
                shape: &self.grid_shape,
                unmasked: self.unmasked.as_deref(),
            },
        }
    }

    pub(super) fn place_of(&self, row: usize) -> usize {
        self.unmasked.as_ref().map_or(row, |places| places[row])
    }

    /// The places of the rows.
    pub(super) fn places(&self) -> impl Iterator<Item = usize> {
        (0..self.rows).map(|row| self.place_of(row))
    }

    /// Leaves out the rows at places that `is_wanted` refuses, as the mask does.
    pub(super) fn narrow(&mut self, is_wanted: impl Fn(usize) -> bool) {
        let places: Vec<_> = self.places().filter(|&place| is_wanted(place)).collect();
        if places.len() < self.rows {
            (self.rows, self.unmasked) = (places.len(), Some(places));
        }
    }

    pub(super) fn is_partly_masked_block(&self) -> bool {
        self.block.is_some() && self.mask.as_ref().is_some_and(|mask| mask.contains(&false))
    }

    pub(super) fn block_mask(&self, job: &Prepared<'_>) -> Option<ArrayViewD<'_, bool>> {
        let mut shape = self.block.as_ref()?.shape.clone();
        job.declared.main()?.signal_axes.iter().for_each(|&axis| shape[axis] = 1);
        ArrayViewD::from_shape(shape, self.mask.as_ref()?).ok()
    }
}
