//! Floats that were rounded to integers, with a scale and a zero for each tile.

use std::sync::LazyLock;

use num_traits::AsPrimitive;

use super::header::{Header, damaged};
use super::table::{Parameter, TileTable};
use crate::array::{DType, elements_mut};
use crate::error::Result;
use crate::simd::vectorised;

const NOISE_LEN: usize = 10_000;
/// Under the second method of dithering, this stands for an exact 0.
const EXACT_ZERO: i32 = i32::MIN + 2;

/// The standard's random numbers, from the generator of Park and Miller.
static NOISE: LazyLock<Vec<f32>> = LazyLock::new(|| {
    const MODULUS: u64 = (1 << 31) - 1;
    let states = std::iter::successors(Some(1), |state| Some(state * 16_807 % MODULUS));
    states.skip(1).take(NOISE_LEN).map(|it| (it as f64 / MODULUS as f64) as f32).collect()
});

pub(super) struct Quantisation {
    scale: Parameter,
    zero: Parameter,
    blank: Option<Parameter>,
    /// If it is dithered, the random number that chooses where the first tile's noise starts.
    first_seed: Option<usize>,
    keeps_zeros: bool,
}

impl Quantisation {
    /// `None` if the floats are stored as they were.
    pub(super) fn of(header: &Header, table: &TileTable) -> Result<Option<Self>> {
        let Some(scale) = table.scale else { return Ok(None) };
        let (is_dithered, keeps_zeros) = match header.text("ZQUANTIZ") {
            None | Some("NO_DITHER") => (false, false),
            Some("SUBTRACTIVE_DITHER_1") => (true, false),
            Some("SUBTRACTIVE_DITHER_2") => (true, true),
            Some(other) => {
                return Err(damaged(format!("it has ZSCALE, and ZQUANTIZ is {other:?}")));
            }
        };
        let seed = header.integer("ZDITHER0")?.unwrap_or(1).wrapping_sub(1);
        Ok(Some(Self {
            scale,
            zero: table.zero.unwrap_or(Parameter::Keyword(0.0)),
            blank: table.blank.or(header.float("BLANK").ok().flatten().map(Parameter::Keyword)),
            first_seed: is_dithered.then_some(seed.rem_euclid(NOISE_LEN as i64) as usize),
            keeps_zeros,
        }))
    }

    /// For the tile of this number and row.
    pub(super) fn restore(&self, tile: (usize, &[u8]), levels: &[i32], target: (DType, &mut [u8])) {
        vectorised(
            #[inline(always)]
            || match target {
                (DType::F32, target) => self.restore_as::<f32>(tile, levels, elements_mut(target)),
                (_, target) => self.restore_as::<f64>(tile, levels, elements_mut(target)),
            },
        );
    }

    /// The order of the operations is cfitsio's, and so the bits are.
    #[inline(always)]
    fn restore_as<T: Copy + 'static>(
        &self,
        (number, row): (usize, &[u8]),
        mut levels: &[i32],
        mut target: &mut [T],
    ) where
        f64: AsPrimitive<T>,
    {
        let [scale, zero] = [self.scale, self.zero].map(|it| it.of_row(row));
        // NaN equals no level.
        let blank = self.blank.map_or(f64::NAN, |it| it.of_row(row));
        let exact_zero = if self.keeps_zeros { EXACT_ZERO.into() } else { f64::NAN };
        let Some(first_seed) = self.first_seed else {
            for (value, &level) in target.iter_mut().zip(levels) {
                let level = f64::from(level);
                *value = if level == blank { f64::NAN } else { level * scale + zero }.as_();
            }
            return;
        };
        let (all_noise, mut seed) = (&NOISE[..], first_seed + number);
        while !levels.is_empty() {
            let noise = &all_noise[(all_noise[seed % NOISE_LEN] * 500.0) as usize..];
            let len = noise.len().min(levels.len());
            for ((value, &level), &noise) in target.iter_mut().zip(levels).zip(noise) {
                let level = f64::from(level);
                let found = (level - f64::from(noise) + 0.5) * scale + zero;
                let found = if level == exact_zero { 0.0 } else { found };
                *value = if level == blank { f64::NAN } else { found }.as_();
            }
            (levels, target, seed) = (&levels[len..], &mut target[len..], seed + 1);
        }
    }
}
