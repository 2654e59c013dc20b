//! Where a unit lies.

use ndarray::ArrayViewD;

use super::Block;
use crate::array::{Region, unravel};

pub(crate) enum Place<'u> {
    Positions {
        region: &'u Region,
        /// The shape of all positions.
        shape: &'u [usize],
        /// The places in `region` of the positions that are not masked, if any is.
        unmasked: Option<&'u [usize]>,
    },
    Block {
        block: &'u Block,
        mask: Option<ArrayViewD<'u, bool>>,
    },
}

impl Place<'_> {
    /// The same place, for a shorter while.
    pub(super) fn again(&self) -> Place<'_> {
        match *self {
            Place::Positions { region, shape, unmasked } => {
                Place::Positions { region, shape, unmasked }
            }
            Place::Block { block, ref mask } => {
                Place::Block { block, mask: mask.as_ref().map(|it| it.view()) }
            }
        }
    }

    pub(crate) fn coordinates(&self, row: usize) -> Vec<usize> {
        match *self {
            Place::Positions { region, unmasked, .. } => {
                let inside = unravel(unmasked.map_or(row, |places| places[row]), &region.shape);
                inside.iter().zip(&region.start).map(|(inside, start)| inside + start).collect()
            }
            Place::Block { block, .. } => block.index.clone(),
        }
    }
}
