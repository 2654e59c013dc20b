//! Where a unit lies, and which of its positions are wanted.

use ndarray::ArrayViewD;

use super::batch::Batch;
use crate::array::{Grid, Region};
use crate::engine::Prepared;
use crate::process::{Block, Place};

#[derive(Clone)]
pub(super) struct UnitGeometry {
    pub region: Region,
    grid_shape: Vec<usize>,
    pub block: Option<Block>,
    /// Over the unit's positions, or a block's position axes.
    pub mask: Option<Vec<bool>>,
    /// For a box of positions of which some are masked, the places of the others.
    pub unmasked: Option<Vec<usize>>,
    pub positions: usize,
    pub rows: usize,
    /// Its results are only for a sample.
    pub is_repeat: bool,
    /// It is a block whose mask leaves out the other groups.
    pub is_of_one_group: bool,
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
            seen: job.inputs.seen.clone(),
        });
        let mask = batch.mask.as_ref().map(|(held, flags)| {
            let mut mask = Vec::new();
            let Ok(()) = declared.positions_of(&region).try_for_each_run(held, |run| {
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
            is_of_one_group: false,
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
            self.keep_only(places);
        }
    }

    /// `places` rise.
    pub(super) fn keep_only(&mut self, places: Vec<usize>) {
        self.rows = places.len();
        self.unmasked = (self.rows < self.positions).then_some(places);
    }

    /// `values` are for a block's positions.
    pub(super) fn mask_out<T: Copy>(&self, values: &mut [T], blank: T) {
        let masked = values.iter_mut().zip(self.mask.iter().flatten()).filter(|it| !*it.1);
        masked.for_each(|(value, _)| *value = blank);
    }

    /// `wanted` is for a block's positions.
    pub(super) fn mask_to_group(&mut self, wanted: impl Iterator<Item = bool>) {
        (self.mask, self.is_of_one_group) = (Some(wanted.collect()), true);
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
