//! The channels that a job has selected, by their numbers in the file.
//!
//! The calibration and all flags speak of those numbers, whatever `--select` cuts.

use std::fmt;
use std::ops::Range;

use crate::StoredAxis;
use crate::builtin::names::{SELECT, SIGNAL_AXES};
use crate::prelude::*;

/// Evenly spaced channels, rising. There is at least one.
#[derive(Clone, Copy)]
pub(super) struct Channels {
    pub first: usize,
    pub step: usize,
    pub len: usize,
}

impl Channels {
    /// The number of the channel at this place among them.
    pub(super) fn number(&self, place: usize) -> usize {
        self.first + place * self.step
    }

    pub(super) fn last(&self) -> usize {
        self.number(self.len - 1)
    }

    pub(super) fn numbers(self) -> impl Iterator<Item = usize> {
        (0..self.len).map(move |place| self.number(place))
    }

    /// How many of them have a lower number.
    pub(super) fn below(&self, number: usize) -> usize {
        number.saturating_sub(self.first).div_ceil(self.step).min(self.len)
    }

    /// The places of those that have these numbers.
    pub(super) fn places(&self, numbers: &Range<usize>) -> Range<usize> {
        self.below(numbers.start)..self.below(numbers.end)
    }
}

impl fmt::Display for Channels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.first, self.last() + 1)?;
        if self.step > 1 { write!(f, ":{}", self.step) } else { Ok(()) }
    }
}

/// The last signal axis of the input.
pub(super) struct ChannelAxis {
    pub selected: Channels,
    /// Whether the hook gets them from the highest to the lowest.
    pub is_reversed: bool,
    pub stored_len: usize,
}

impl ChannelAxis {
    /// Also returns the shape of the spectra at one position, such as one for each detector.
    pub(super) fn of<'i, T>(
        plan: &Plan<'_>,
        input: &'i Input<T, Ix2>,
    ) -> Result<(Self, &'i [usize])> {
        let axis = channel_axis(plan)?.map(|(_, axis)| axis);
        let Some(axis) = axis.filter(|axis| axis.selected().len() > 0) else {
            return Err(Error::input(format!(
                "the last signal axis must hold a spectrum's channels, but the signal's shape is {:?} \
                 (see {SIGNAL_AXES} and {SELECT})",
                input.signal_shape()
            )));
        };
        let (is_reversed, mut numbers) = (axis.step() < 0, axis.selected());
        let (step, len, shape) = (axis.step().unsigned_abs(), numbers.len(), input.signal_shape());
        let lowest = if is_reversed { numbers.next_back() } else { numbers.next() };
        let selected = Channels { first: lowest.expect("some are selected"), step, len };
        let axis = Self { selected, is_reversed, stored_len: axis.stored_len() };
        Ok((axis, &shape[..shape.len() - 1]))
    }

    /// For a job whose results depend on the channels' numbers.
    pub(super) fn note_if_moved(&self, plan: &mut Plan<'_>) {
        if self.is_reversed || self.selected.last() + 1 != self.selected.len {
            plan.depends_on("the numbering of selected channels", "that of the file");
        }
    }
}

/// The last signal axis that the hook sees, and its number in the file.
pub(super) fn channel_axis(plan: &Plan<'_>) -> Result<Option<(usize, StoredAxis)>> {
    Ok(plan.stored_signal_axes()?.into_iter().rfind(|(_, axis)| !axis.is_dropped()))
}

/// Reverses each spectrum of `channels` values.
pub(super) fn reverse_each<T>(spectra: &mut [T], channels: usize) {
    spectra.chunks_exact_mut(channels).for_each(<[T]>::reverse);
}
