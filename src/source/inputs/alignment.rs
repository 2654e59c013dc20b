//! Fitting other arrays to the input, and slicing them as it is sliced.

use std::sync::Arc;

use crate::array::shape_text;
use crate::error::{Error, Result};
use crate::option::names::{SELECT, SIGNAL_AXES, SIGNAL_MASK};
use crate::source::views::selection::Ties;
use crate::source::views::slicing::{self, AxisSlice};
use crate::source::views::{Meeting, Turn};
use crate::source::{DeclaredMask, Selection, Source};

/// Which of the input's axes an array should have.
#[derive(Clone, Copy, Debug)]
pub(super) enum ExpectedAxes<'a> {
    Positions,
    /// The signal axes, after any of its own.
    Signal,
    Whole,
    /// As [`align`] takes it.
    Aligned,
    /// As [`tie`] takes it.
    Tied(&'a [Option<isize>]),
    /// Any axes. One with the name and length of an axis of the input is tied to that axis.
    Named,
}

impl ExpectedAxes<'_> {
    /// What `--scan-shape` splits an array of `shape` into, if that has the positions along one axis.
    pub(super) fn scan_shape(self, main: &Selection, shape: &[usize]) -> Option<Vec<isize>> {
        let unsplit = main.source.about().unsplit.as_ref()?;
        let lengths = [unsplit.len, unsplit.scan.iter().product()];
        let is_flat = match self {
            Self::Signal | Self::Named => false,
            Self::Tied(axes) if axes.len() == shape.len() => false,
            _ => lengths.contains(shape.first()?) && !shape.starts_with(&unsplit.scan),
        };
        is_flat.then(|| unsplit.scan.iter().map(|&len| len as isize).collect())
    }
}

/// What makes `other` fit the input, unless it does as it is. A wrong shape is reported later.
pub(super) fn fit(
    main: &Selection,
    other: &dyn Source,
    layout: ExpectedAxes<'_>,
) -> Result<Option<Turn>> {
    let Some(meeting) = Meeting::new(other, &*main.source, "the input's".into()) else {
        return Ok(None);
    };
    let (count, axes) = (other.info().shape.len(), 0..main.slices.len());
    let positions = axes.clone().filter(|&axis| !main.is_signal[axis]).map(Some);
    let ties: Vec<_> = match layout {
        ExpectedAxes::Positions => positions.collect(),
        ExpectedAxes::Signal => {
            let signal = main.stored_signal_axes();
            let own = std::iter::repeat_n(None, count.saturating_sub(signal.len()));
            own.chain(signal.into_iter().map(Some)).collect()
        }
        ExpectedAxes::Whole => axes.map(Some).collect(),
        ExpectedAxes::Aligned => return fit_aligned(main, other, &meeting),
        ExpectedAxes::Named => return fit_named(main, other, &meeting),
        ExpectedAxes::Tied(ties) => {
            ties.iter().map(|&tie| slicing::wrap_index(tie?, axes.len())).collect()
        }
    };
    let is_tied_twice = |at: usize| ties[at].is_some() && ties[..at].contains(&ties[at]);
    if ties.len() != count || (0..count).any(is_tied_twice) {
        return Ok(None);
    }
    meeting.turn(meeting.order(&ties)?, &ties)
}

/// The axes that it shares with the input take the input's order, and its own keep their places.
fn fit_named(main: &Selection, other: &dyn Source, meeting: &Meeting<'_>) -> Result<Option<Turn>> {
    let (main_shape, shape) = (&main.source.info().shape, &other.info().shape);
    let namesake = |axis: usize| {
        meeting.namesake(axis, 0..main_shape.len()).filter(|&it| main_shape[it] == shape[axis])
    };
    let places = Vec::from_iter((0..shape.len()).filter(|&axis| namesake(axis).is_some()));
    let mut shared = places.clone();
    shared.sort_by_key(|&axis| namesake(axis));
    let mut order = Vec::from_iter(0..shape.len());
    places.into_iter().zip(shared).for_each(|(place, axis)| order[place] = axis);
    let ties = Vec::from_iter(order.iter().map(|&axis| namesake(axis)));
    meeting.turn(order, &ties)
}

fn fit_aligned(
    main: &Selection,
    other: &dyn Source,
    meeting: &Meeting<'_>,
) -> Result<Option<Turn>> {
    let (main_shape, shape) = (&main.source.info().shape, &other.info().shape);
    let positions = Vec::from_iter((0..main_shape.len()).filter(|&axis| !main.is_signal[axis]));
    if shape.len() == main_shape.len() {
        let ties = Vec::from_iter((0..shape.len()).map(Some));
        let order = meeting.order(&ties)?;
        if positions.iter().all(|&axis| shape[order[axis]] == main_shape[axis]) {
            return meeting.turn(order, &ties);
        }
    }
    if shape.len() < positions.len() {
        return Ok(None);
    }
    let mut ties = Vec::from_iter((0..shape.len()).map(|place| positions.get(place).copied()));
    let mut order = meeting.order(&ties)?;
    // Its further axes are tied only if they have the names of the input's signal axes.
    let namesake = |axis: usize| meeting.namesake(axis, main.stored_signal_axes());
    let places =
        Vec::from_iter((positions.len()..shape.len()).filter(|&it| namesake(order[it]).is_some()));
    let mut named =
        Vec::from_iter(places.iter().map(|&place| (namesake(order[place]), order[place])));
    named.sort_unstable();
    places.into_iter().zip(named).for_each(|(place, it)| (ties[place], order[place]) = it);
    meeting.turn(order, &ties)
}

/// The length and slice of each position axis, as stored.
fn stored_positions(main: &Selection) -> (Vec<usize>, Vec<AxisSlice>) {
    let axes = (0..main.slices.len()).filter(|&axis| !main.is_signal[axis]);
    axes.map(|axis| (main.source.info().shape[axis], main.slices[axis])).unzip()
}

pub(super) fn align_mask(main: &Selection, mask: Arc<dyn Source>) -> Result<Selection> {
    let (shape, slices) = stored_positions(main);
    if mask.info().shape != shape {
        let (own, whole) = (&mask.info().shape, &main.source.info().shape);
        let advice = if own.len() < whole.len() && whole.starts_with(own) {
            &*format!(". If its axes are the positions, name the others with {SIGNAL_AXES}")
        } else if own.len() < whole.len() && whole.ends_with(own) {
            &*format!(". For a mask of each measurement's elements, use {SIGNAL_MASK}")
        } else {
            ""
        };
        return Err(Error::input(format!(
            "the mask {} has shape {}, but must have the input's position shape before {SELECT}, {}{advice}",
            mask.info().path,
            shape_text(&mask.info().shape),
            shape_text(&shape)
        )));
    }
    Ok(Selection::new(mask, slices, vec![false; shape.len()]).taken_like(main))
}

/// A mask of the selected `array` along the position axes of `main`, if it lies along only those.
pub(super) fn position_of(
    mask: &DeclaredMask,
    array: &Selection,
    main: &Selection,
) -> Option<DeclaredMask> {
    mask.moved(main.position_axes.len(), |index| match &array.ties {
        Some(ties) => ties.selected.iter().position(|&tie| tie == Some(main.position_axes[index])),
        None => array.position_axes.get(index).copied(),
    })
}

/// The positions lie on the same axes as the input's, or else on the first ones.
pub(super) fn align(main: &Selection, other: Arc<dyn Source>) -> Result<Selection> {
    let (main_shape, shape) = (&main.source.info().shape, other.info().shape.clone());
    let (position_shape, mut slices) = stored_positions(main);
    let agrees = |axis: usize| shape[axis] == main_shape[axis];
    if shape.len() == main_shape.len()
        && (0..shape.len()).all(|axis| main.is_signal[axis] || agrees(axis))
    {
        let slice =
            |axis| if agrees(axis) { main.slices[axis] } else { AxisSlice::all(shape[axis]) };
        return Ok(Selection::new(
            other,
            (0..shape.len()).map(slice).collect(),
            main.is_signal.clone(),
        )
        .taken_like(main));
    }
    if !shape.starts_with(&position_shape) {
        return Err(Error::input(format!(
            "{} has shape {}, which does not have the input's positions, {}. If it lies along only \
             some of the input's axes, say which",
            other.info().path,
            shape_text(&shape),
            shape_text(&position_shape)
        )));
    }
    slices.extend(shape[position_shape.len()..].iter().copied().map(AxisSlice::all));
    Ok(Selection::new(
        other,
        slices,
        (0..shape.len()).map(|axis| axis >= position_shape.len()).collect(),
    )
    .taken_like(main))
}

/// `axes` has, for each axis of `other`, the stored axis of the input that it runs along, if any.
pub(super) fn tie(
    main: &Selection,
    other: Arc<dyn Source>,
    axes: &[Option<isize>],
) -> Result<Selection> {
    let (info, main_shape) = (other.info(), &main.source.info().shape);
    let misfit = |problem: String| {
        let (shape, main_shape) = (shape_text(&info.shape), shape_text(main_shape));
        let path = &info.path;
        Error::input(format!("{path} has shape {shape} and the input {main_shape}, but {problem}"))
    };
    if axes.len() != info.shape.len() {
        return Err(misfit(format!("the process expects {} axes in it", axes.len())));
    }
    let (mut stored, mut slices) = (Vec::new(), Vec::new());
    for (own, (&axis, &len)) in axes.iter().zip(&info.shape).enumerate() {
        let Some(axis) = axis else {
            stored.push(None);
            slices.push(AxisSlice::all(len));
            continue;
        };
        let index = slicing::wrap_index(axis, main_shape.len())
            .ok_or_else(|| misfit(format!("the process ties it to the input's axis {axis}")))?;
        if len != main_shape[index] {
            return Err(misfit(format!(
                "its axis {own} must be as long as the input's axis {index}, before {SELECT}"
            )));
        }
        if stored.contains(&Some(index)) {
            return Err(misfit(format!("the process ties two axes to the input's axis {index}")));
        }
        stored.push(Some(index));
        slices.push(main.slices[index]);
    }
    let is_signal = stored.iter().map(|tie| tie.is_none_or(|axis| main.is_signal[axis])).collect();
    let own_axis = |axis| stored.iter().position(|&tie| tie == Some(axis));
    let take = main.take().and_then(|take| take.renumbered(own_axis));
    let mut selection = Selection::new(other, slices, is_signal).taking(take);
    let after_select = |&own: &usize| main.axis_of(stored[own]?);
    let selected = selection.stored_axes.iter().map(after_select).collect();
    selection.ties = Some(Ties { stored, selected });
    Ok(selection)
}
