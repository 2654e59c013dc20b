//! The model that elements give: their lines and the scattered beam, with PyXRF's shapes.
//!
//! The functions are those of the `libm` crate, so that all nodes build the same matrix.

use std::f64::consts::{SQRT_2, TAU};

use libm::{cos, erfc, exp};

use super::elements::{Elements, PlacedElements};
use crate::prelude::*;

/// The names of the columns after the elements'.
pub(super) const SCATTER: [&str; 2] = ["compton", "elastic"];

const ELECTRON_KEV: f64 = 511.0;
/// PyXRF's default Compton peak: the sizes of its step and its tail beside that of the Gaussian,
/// and the tail's length in standard deviations.
const STEP: f64 = 0.008426;
const TAIL: f64 = 2.5;
const TAIL_LENGTH: f64 = 4.162;
/// An elastic peak this many standard deviations outside the channels has no part in them.
const REACH: f64 = 4.0;

/// What differs between instruments in the Compton peak.
pub(super) struct Compton {
    /// In degrees.
    pub angle: f64,
    /// As a multiple of a line's.
    pub width: f64,
}

/// Channels × columns. Each column sums to 1, so that its weight is a number of counts, or to 0.
pub(super) fn matrix(
    elements: &Elements,
    placed: &PlacedElements,
    compton: &Compton,
) -> Array2<f64> {
    let PlacedElements { incident, ref energies, ref families } = *placed;
    let mut matrix = Array2::zeros((energies.len(), families.len() + SCATTER.len()));
    let mut add = |column: usize, shape: &dyn Fn(f64) -> f64| {
        Zip::from(matrix.column_mut(column)).and(energies).for_each(|it, &at| *it += shape(at));
    };
    for (column, family) in families.iter().enumerate() {
        for line in &family.lines {
            let sigma = elements.sigma(line.energy);
            add(column, &|energy| line.strength * gaussian(energy - line.energy, sigma));
        }
    }

    let loss = incident / ELECTRON_KEV * (1.0 - cos(compton.angle.to_radians()));
    let centre = incident / (1.0 + loss);
    add(families.len(), &|energy| compton.shape(energy, centre, elements.sigma(centre)));

    // Scaled to 1, the far end of its flank would be a spike that fits the last channel's noise.
    let sigma = elements.sigma(incident);
    if incident - REACH * sigma < energies[energies.len() - 1] {
        add(families.len() + 1, &|energy| gaussian(energy - incident, sigma));
    }

    for mut column in matrix.columns_mut() {
        let sum = column.sum();
        if sum > 0.0 {
            column /= sum;
        }
    }
    matrix
}

fn gaussian(distance: f64, sigma: f64) -> f64 {
    exp(-distance * distance / (2.0 * sigma * sigma)) / (sigma * TAU.sqrt())
}

impl Compton {
    fn shape(&self, energy: f64, centre: f64, sigma: f64) -> f64 {
        let sigmas = (energy - centre) / sigma;
        let step = erfc(sigmas / SQRT_2) / (2.0 * centre);
        let decay = exp(sigmas.min(0.0) / TAIL_LENGTH + 0.5 / (TAIL_LENGTH * TAIL_LENGTH));
        let onset = erfc((sigmas + 1.0 / TAIL_LENGTH) / SQRT_2);
        let tail = decay * onset / (2.0 * TAIL_LENGTH * sigma);
        gaussian(energy - centre, self.width * sigma) + STEP * step + TAIL * tail
    }
}
