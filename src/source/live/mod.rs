//! Scans that are still being written: how much of one is whole, and opening just that.

mod ending;
mod keys;
mod looking;
mod progress;
mod series;
mod single;
mod written;

use serde::{Deserialize, Serialize};

pub(super) use self::ending::says_it_has_ended;
pub(super) use self::keys::Keys;
pub(crate) use self::looking::{Look, cpu_time, look};
pub(super) use self::written::{Doubt, doubted, whole_len};
use super::input::OpenArray;
use super::{AxisSlice, views};
use crate::error::{Error, Result};

/// What an error says before and after the number that [`whole_in`] finds.
const BEHIND: [&str; 2] = ["only its first ", " indices can be computed so far"];

/// The part of a scan that one round of a follower reads. The growing axis is the input's first.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SoFar {
    /// The input is cut to so many indices of that axis, and so is all that lies along it.
    pub whole: Option<usize>,
    /// Nothing more will come, so what is unwritten is masked.
    pub is_last: bool,
}

impl SoFar {
    pub(crate) const LAST: Self = Self { whole: None, is_last: true };

    pub(crate) fn up_to(whole: usize) -> Self {
        Self { whole: Some(whole), is_last: false }
    }

    pub(crate) fn cut_to(self, whole: usize) -> Self {
        Self { whole: Some(whole), ..self }
    }
}

/// What an array is opened for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Phase {
    /// A job that does not follow its input.
    #[default]
    Unfollowed,
    /// A look at it. All that may not be written yet is absent.
    Looking,
    /// A round on a part that is known to be whole, while more is written.
    Running,
    /// The last round.
    Ended,
}

impl Phase {
    pub(super) fn of(so_far: Option<SoFar>) -> Self {
        so_far.map_or(Self::Unfollowed, |it| if it.is_last { Self::Ended } else { Self::Running })
    }

    /// Whether the files may grow, and those of a series may be lacking for now.
    pub(super) fn is_under_way(self) -> bool {
        matches!(self, Self::Looking | Self::Running)
    }

    /// Whether a part that has been opened again still has all that it had.
    pub(super) fn still_fits(self, now: &[usize], was: &[usize]) -> bool {
        now == was || self.is_under_way() && now.get(1..) == was.get(1..) && now > was
    }
}

/// How to open an array that may be unfinished.
#[derive(Clone, Copy, Default)]
pub(crate) struct Live {
    pub phase: Phase,
    /// How many of its last axes make a measurement, if its unwritten end is to be masked.
    pub item_axes: Option<usize>,
    pub cut: Option<Cut>,
}

/// The first indices along one axis.
#[derive(Clone, Copy)]
pub(crate) struct Cut {
    pub axis: usize,
    pub len: usize,
    /// So many of them make one index of the growing axis.
    pub per_index: usize,
}

/// What a file shows of its growth.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Growth {
    /// It has a SWMR writer, which may have died, or it ends in the middle of a frame.
    pub is_being_written: bool,
    /// Its first axis may get longer.
    pub can_grow: bool,
    /// The length that its first axis is to have in the end.
    pub planned: Option<usize>,
}

/// The error of a round that must be cut to `whole` indices.
pub(super) fn behind(whole: usize) -> Error {
    Error::input(format!("{}{whole}{}", BEHIND[0], BEHIND[1]))
}

/// The error of a round that can compute nothing until `cause` has passed.
pub(super) fn not_yet(cause: &Error) -> Error {
    if whole_in(cause).is_some() { cause.clone() } else { behind(0).within(cause) }
}

/// If a round has failed only because fewer indices can be computed yet, how many. Only the text
/// of an error gets through a hook in another language.
pub(crate) fn whole_in(error: &Error) -> Option<usize> {
    let text = error.to_string();
    text.rsplit_once(BEHIND[1])?.0.rsplit_once(BEHIND[0])?.1.parse().ok()
}

/// Whether a file has failed to open as one does that is being made or copied.
pub(super) fn may_pass(error: &Error) -> bool {
    let text = error.to_string();
    let signs = ["open for writing", "being written", "incomplete", "truncated", "it is empty"];
    signs.iter().any(|sign| text.contains(sign))
}

impl Cut {
    pub(super) fn apply(self, mut input: OpenArray) -> Result<OpenArray> {
        let mut slices = Vec::from_iter(input.info.shape.iter().copied().map(AxisSlice::all));
        match slices.get_mut(self.axis) {
            Some(slice) if slice.len >= self.len => slice.len = self.len,
            slice => return Err(behind(slice.map_or(0, |it| it.len / self.per_index))),
        }
        // What is lacking lies after the cut.
        (input.about.shortfall, input.about.hole) = (None, None);
        Ok(views::with_slices(input, slices))
    }
}
