//! What a picture takes from a job's results.

use num_complex::Complex64;

use super::shown_array::{Axis, ShownArray};
use super::{Choice, labels};
use crate::array::{Buffer, DType, Element, Region, convert, elements_mut};
use crate::error::{Error, Result};
use crate::output::read::{ResultFiles, StoredBox};
use crate::output::{Column, Counts, ResultAxis, Total, result_path};
use crate::source::{AxisSlice, Decoder, Span};

/// A box of the shown.
pub(super) struct ValueBox<'a> {
    pub region: &'a Region,
    /// In C order. Complex values come as their magnitudes, and missing ones as NaN.
    pub values: &'a [f64],
    pub status: &'a [u8],
    /// How far a step along each axis of the box moves in `status`.
    pub status_steps: &'a [usize],
}

pub(super) fn progress(files: &ResultFiles<'_>) -> String {
    let (positions, Counts { done, failed, masked }) =
        (files.manifest.layout.positions(), files.counts);
    let others =
        [(failed, "failed"), (masked, "masked"), (positions - files.counts.all(), "pending")];
    let mut text = format!("{done} of {positions} positions done");
    let others = others.iter().filter(|(count, _)| *count > 0);
    text.extend(others.map(|(count, what)| format!(", {count} {what}")));
    if files.manifest.is_live() {
        text += ", of a scan that goes on";
    }
    text
}

/// Of the results that are not ragged.
pub(super) fn names(files: &ResultFiles<'_>) -> Vec<String> {
    let arrays = files.results().filter(|(_, counts)| counts.is_none());
    arrays.filter_map(|(it, _)| it.path.strip_prefix(&result_path("")).map(String::from)).collect()
}

pub(super) fn choose(files: &ResultFiles<'_>, choice: &Choice) -> Result<ShownArray> {
    let status = || shown(files, &files.manifest.layout.status().path);
    match choice {
        Choice::Status => status(),
        Choice::Result(name) => {
            let name = name.trim_start_matches('/').trim_start_matches(&result_path(""));
            shown(files, &result_path(name))
        }
        Choice::Evident => {
            let first = names(files).iter().find_map(|it| shown(files, &result_path(it)).ok());
            first.map_or_else(status, Ok)
        }
    }
}

fn shown(files: &ResultFiles<'_>, path: &str) -> Result<ShownArray> {
    let layout = &files.manifest.layout;
    let name = path.strip_prefix(&result_path("")).unwrap_or(path).to_owned();
    let column = files.column_at(path).map(|index| &layout.columns[index]);
    let Total { dtype, shape, .. } = match files.results().find(|(array, _)| array.path == path) {
        Some((array, None)) if column.is_some() || files.has_totals() => array,
        Some((_, None)) => {
            return Err(Error::input(format!(
                "'{name}' exists only once the job has finished; --status shows how far it is"
            )));
        }
        Some(_) => {
            return Err(Error::usage(format!("'{name}' is ragged; draw '{name}_count' instead")));
        }
        None => {
            let names = names(files).join(", ");
            return Err(Error::usage(format!("there is no result '{name}', only: {names}")));
        }
    };
    if shape.contains(&0) {
        return Err(Error::input(format!("'{name}' is empty, so there is nothing to draw")));
    }
    let axis = |(index, &len): (usize, &usize)| Axis {
        len,
        is_position: column.is_some_and(|it| !matches!(it.axes[index], ResultAxis::Whole(_))),
        name: format!("axis {index}"),
        ..Axis::default()
    };
    let mut shown = ShownArray {
        name,
        long_name: None,
        units: None,
        axes: shape.iter().enumerate().map(axis).collect(),
        slices: shape.iter().copied().map(AxisSlice::all).collect(),
        selected: None,
        dtype,
        is_status: path == layout.status().path,
        path: path.into(),
    };
    labels::add(&mut shown, files).map(|()| shown)
}

/// Visits all that is committed, and for the status what is pending too.
pub(super) fn read(
    files: &ResultFiles<'_>,
    shown: &ShownArray,
    mut visit: impl FnMut(ValueBox<'_>),
) -> Result<()> {
    let (layout, mut wide) = (&files.manifest.layout, Buffer::default());
    let column = files.column_at(&shown.path).map(|index| &layout.columns[index]);
    let decoder = files.decoder_without_status(&shown.path, shown.dtype)?;
    files.for_each_box(&shown.path, &shown.hull(), |stored| {
        let StoredBox { region, bytes, positions, states } = stored;
        let status_steps = &match column.zip(positions) {
            Some((column, positions)) => status_steps(column, layout.status(), positions),
            None => vec![0; shown.axes.len()],
        };
        let values = widen(&decoder, region, bytes, &mut wide)?;
        visit(ValueBox { region, values, status: states, status_steps });
        Ok(())
    })
}

/// The status has no item axes, and for a block one value in all.
fn status_steps(column: &Column, status: &Column, positions: &Region) -> Vec<usize> {
    let step = |axis| {
        let shared = status.axes.iter().position(|own| own == axis);
        shared.map_or(0, |at| positions.shape[at + 1..].iter().product())
    };
    column.axes.iter().map(step).collect()
}

fn widen<'w>(
    decoder: &Decoder,
    region: &Region,
    bytes: &[u8],
    wide: &'w mut Buffer,
) -> Result<&'w mut [f64]> {
    let (dtype, count) = (decoder.dtype(), region.len());
    let to = if dtype.is_complex() { <Complex64 as Element>::DTYPE } else { DType::F64 };
    let target = wide.reuse(count * to.size());
    if decoder.is_plain() {
        convert(dtype, bytes, to, target)?;
    } else {
        let read = |stored: &mut [u8]| {
            stored.copy_from_slice(bytes);
            Ok(())
        };
        decoder.decode_as(&Span::all_of(region), read, (to, target), &mut Vec::new())?;
    }
    if dtype.is_complex() {
        let parts: &mut [f64] = bytemuck::cast_slice_mut(target);
        (0..count).for_each(|at| parts[at] = parts[2 * at].hypot(parts[2 * at + 1]));
    }
    Ok(&mut elements_mut(target)[..count])
}
