//! In a follower's round, making the arrays beside the input end where that does.

use std::sync::Arc;

use super::Inputs;
use super::alignment::ExpectedAxes;
use crate::error::Result;
use crate::source::live::{self, Cut, Phase};
use crate::source::views::{Meeting, slicing};
use crate::source::{Selection, Source};

impl Inputs {
    /// How to cut `array`, so that it ends where `main` does in this round. `look` opens it for a
    /// look. If it `may_lack` values, the job masks those positions.
    pub(super) fn cut_beside(
        &self,
        (array, layout): (&dyn Source, ExpectedAxes<'_>),
        main: &Selection,
        may_lack: bool,
        look: impl FnOnce() -> Result<Arc<dyn Source>>,
    ) -> Result<Option<Cut>> {
        let Some(axis) = growing_axis(array, layout, main) else { return Ok(None) };
        let (shape, about) = (&array.info().shape, array.about());
        let (input, of_input) = (&main.source.info().shape, main.source.about());
        let unsplit = of_input.unsplit.as_ref().filter(|it| {
            let is_like_frames =
                shape[1..] == input[it.scan.len()..] && !matches!(layout, ExpectedAxes::Positions);
            let has_rows = shape[1..].starts_with(&it.scan[1..]) && !is_like_frames;
            axis == 0 && !has_rows
        });
        let per_index = unsplit.map_or(1, |it| it.scan[1..].iter().product());
        let (len, wanted) = (shape[axis], input[0] * per_index);
        let is_zarr = about.layout == "zarr";
        // Zarr leaves out chunks of zeros, and shows no writer, so only the input tells of one.
        let is_live = about.growth.is_being_written || is_zarr && of_input.layout == "zarr";
        let may_grow = is_live || about.growth.can_grow || about.parts > 0;
        let cut = |len| Ok(Some(Cut { axis, len, per_index }));
        let whole = match self.phase() {
            Phase::Running if is_live => live::whole_len(&*look()?, axis, 0)?,
            // Labels cannot be masked, so the scan ends with them.
            Phase::Ended
                if may_grow
                    && !may_lack
                    && !is_zarr
                    && !matches!(layout, ExpectedAxes::Positions) =>
            {
                live::whole_len(array, axis, 0)?
            }
            _ => len,
        };
        let frames = unsplit.map_or(wanted, |it| it.len);
        let stored_len = of_input.unsplit.as_ref().map_or(input[0], |it| it.len);
        // Only a scan whose rows have a stated length can be cut, and only to less than it is.
        let options = self.options.first_options.as_deref().unwrap_or(&self.options);
        let can_end_sooner = options.scan_shape.iter().flatten().skip(1).all(|&len| len > 0)
            && options.so_far.and_then(|it| it.whole).is_none_or(|it| whole / per_index < it);
        match self.phase() {
            Phase::Ended if whole > wanted && of_input.growth.planned == Some(stored_len) => {
                Ok(None)
            }
            _ if whole >= wanted => cut(wanted),
            _ if whole >= frames && may_lack => cut(frames),
            _ if can_end_sooner && (may_grow || whole >= frames) => {
                Err(live::behind(whole / per_index).within(&array.info().path))
            }
            _ => Ok(None),
        }
    }
}

/// The axis of `array` that lies along the input's first.
fn growing_axis(array: &dyn Source, layout: ExpectedAxes<'_>, main: &Selection) -> Option<usize> {
    let (shape, input) = (&array.info().shape, &main.source.info().shape);
    let is_position = !*main.is_signal.first()?;
    let meeting = Meeting::new(array, &*main.source, String::new());
    let namesake = |axis| meeting.as_ref()?.namesake(axis, 0..input.len());
    let named = (0..shape.len()).find(|&axis| namesake(axis) == Some(0));
    let axis = match layout {
        ExpectedAxes::Signal | ExpectedAxes::Named => return None,
        ExpectedAxes::Tied(ties) => {
            let is_first = |tie: &Option<isize>| {
                tie.is_some_and(|it| slicing::wrap_index(it, input.len()) == Some(0))
            };
            Some(named.unwrap_or(ties.iter().position(is_first)?))
        }
        _ if named.is_some() => named,
        _ if namesake(0).is_some() => None,
        ExpectedAxes::Whole => Some(0),
        _ => (is_position || shape.len() == input.len()).then_some(0),
    };
    axis.filter(|&it| it < shape.len())
}

/// Whether an array that may lie along any of the input's axes lies along the first, going by lengths.
pub(super) fn may_lie_along_first(shape: &[usize], main: &Selection) -> bool {
    let input = &main.source.info().shape;
    let mut later = input.iter().skip(1);
    let has_all_positions = shape.len() == main.stored_position_axes().len();
    let fits_later = shape.iter().all(|len| later.any(|it| it == len));
    !shape.is_empty() && (has_all_positions || !fits_later)
}
