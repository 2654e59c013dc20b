//! Slicing other arrays as the input is sliced.

use std::sync::Arc;

use crate::array::shape_text;
use crate::error::{Error, Result};
use crate::source::views::selection::Ties;
use crate::source::views::slicing::{self, AxisSlice};
use crate::source::{DeclaredMask, Selection, Source};

/// The length and slice of each position axis, as stored.
fn stored_positions(main: &Selection) -> (Vec<usize>, Vec<AxisSlice>) {
    let axes = (0..main.slices.len()).filter(|&axis| !main.is_signal[axis]);
    axes.map(|axis| (main.source.info().shape[axis], main.slices[axis])).unzip()
}

pub(super) fn align_mask(main: &Selection, mask: Arc<dyn Source>) -> Result<Selection> {
    let (shape, slices) = stored_positions(main);
    if mask.info().shape != shape {
        return Err(Error::input(format!(
            "the mask {} has shape {}, but must have the input's position shape before --select, {}",
            mask.info().path,
            shape_text(&mask.info().shape),
            shape_text(&shape)
        )));
    }
    Ok(Selection::new(mask, slices, vec![false; shape.len()]))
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
        ));
    }
    if !shape.starts_with(&position_shape) {
        return Err(Error::input(format!(
            "{} has shape {}, which does not have the input's positions, {}",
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
    ))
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
                "its axis {own} must be as long as the input's axis {index}, before --select"
            )));
        }
        if stored.contains(&Some(index)) {
            return Err(misfit(format!("the process ties two axes to the input's axis {index}")));
        }
        stored.push(Some(index));
        slices.push(main.slices[index]);
    }
    let is_signal = stored.iter().map(|tie| tie.is_none_or(|axis| main.is_signal[axis])).collect();
    let mut selection = Selection::new(other, slices, is_signal);
    let after_select = |&own: &usize| main.stored_axes.binary_search(&stored[own]?).ok();
    let selected = selection.stored_axes.iter().map(after_select).collect();
    selection.ties = Some(Ties { stored, selected });
    Ok(selection)
}
