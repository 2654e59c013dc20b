//! Dividing the sums of `masks` by the weight of each frame's valid pixels.

use super::frames::Frames;
use super::matrix::Matrix;
use crate::builtin::names::RESPONSE;
use crate::builtin::values::shape_text;
use crate::prelude::*;

pub(super) struct Normaliser {
    /// What each pixel gives for a signal of 1, unless that is 1 for all.
    response: Option<ArcArray<f64, IxDyn>>,
    /// The gaps of the last frame, and the divisor of each mask there. Most frames have the same.
    gaps: Vec<bool>,
    divisors: Vec<f64>,
}

impl Normaliser {
    pub(super) fn new(
        plan: &mut Plan<'_>,
        frames: &Frames,
        matrix: &Matrix,
        response: Option<&ArrayPath>,
    ) -> Result<Self> {
        let read = |path| match plan.side_like_signal::<f64, IxDyn>(path)? {
            values if values.shape() == frames.shape => Ok(values),
            _ => Err(Error::input(format!(
                "{RESPONSE} {path} is a stack, and must be one frame of shape {}",
                shape_text(&frames.shape)
            ))),
        };
        let response = response.map(read).transpose()?;
        plan.reserve_memory((frames.len + matrix.rows()) * size_of::<f64>() + frames.len);
        let (gaps, divisors) = (vec![false; frames.len], vec![0.0; matrix.rows()]);
        let mut normaliser = Self { response, gaps, divisors };
        normaliser.find_divisors(matrix);
        Ok(normaliser)
    }

    /// Adds up the valid pixels. Taking the others from the whole would not leave exactly 0.
    fn find_divisors(&mut self, matrix: &Matrix) {
        let mut valid = match &self.response {
            Some(response) => response.iter().copied().collect(),
            None => vec![1.0; self.gaps.len()],
        };
        valid.iter_mut().zip(&self.gaps).filter(|(_, gap)| **gap).for_each(|(it, _)| *it = 0.0);
        matrix.multiply(&valid, &mut self.divisors);
    }

    /// `sums` and `gaps` are those of several frames.
    pub(super) fn divide(&mut self, sums: &mut [f64], gaps: Option<&[bool]>, matrix: &Matrix) {
        for (frame, sums) in sums.chunks_mut(matrix.rows()).enumerate() {
            let own = gaps.map(|all| &all[frame * self.gaps.len()..][..self.gaps.len()]);
            if let Some(own) = own.filter(|&own| own != self.gaps) {
                self.gaps.copy_from_slice(own);
                self.find_divisors(matrix);
            }
            for (sum, &divisor) in sums.iter_mut().zip(&self.divisors) {
                *sum = if divisor == 0.0 { f64::NAN } else { *sum / divisor };
            }
        }
    }
}
