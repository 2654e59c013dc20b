//! Asking an input's format what it says about its axes.

use super::description::axes::or_warn;
use super::input::Origin;
use super::{
    AxisSlice, AxisValues, InputAxis, InputMetadata, Selection, formats::hdf5, formats::zarr,
};
use crate::array::LazyArray;
use crate::error::{Error, Result};

/// The work of a job bounds the length of its axes, unless its input is empty.
const MAX_AXIS_OF_EMPTY_INPUT: usize = 1 << 24;

impl InputMetadata {
    /// Packed values have no units, unless the result `keeps_packing`.
    pub(crate) fn read(input: &Selection, keeps_packing: bool) -> Self {
        let path = &input.source.info().path;
        let longest = input.shape.iter().copied().max().unwrap_or(0);
        let found = if input.shape.contains(&0) && longest > MAX_AXIS_OF_EMPTY_INPUT {
            Err(Error::input(format!("it is empty, and yet has an axis of length {longest}")))
        } else {
            input
                .source
                .about()
                .origin
                .as_ref()
                .map_or_else(|| of_stored(input), |it| of_origin(input, it))
        };
        let mut found = or_warn(path, "metadata", found).unwrap_or_default();
        found.axes.resize(input.slices.len(), InputAxis::default());
        let about = input.source.about();
        if about.declared.is_packed() && !about.is_unpacked && !keeps_packing {
            found.units = None;
        }
        found
    }
}

fn of_stored(input: &Selection) -> Result<InputMetadata> {
    match input.source.about().layout {
        "zarr" => zarr::axes(input),
        "hdf5" => hdf5::axes(input),
        _ => Ok(InputMetadata::default()),
    }
}

/// An axis that was split, or joined without values, is left plain. So USID's description no longer fits.
fn of_origin(input: &Selection, origin: &Origin) -> Result<InputMetadata> {
    let mut stored = Selection::whole(super::open(&origin.path)?);
    for (own, slice) in origin.axes.iter().zip(&input.slices) {
        if let Some((axis, taken)) = own {
            stored.slices[*axis] = taken.then(slice);
        }
    }
    let joined = origin.joined_values.clone().map(|values| {
        let in_first = AxisSlice::all(stored.shape[0]);
        (values, std::mem::replace(&mut stored.slices[0], in_first))
    });
    let mut found = of_stored(&Selection::new(stored.source, stored.slices, stored.is_signal))?;
    if let (Some((values, slice)), Some(axis)) = (joined, found.axes.first_mut()) {
        let all = LazyArray::from_fn(slice.len, move |at| values[slice.stored(at)]);
        axis.coordinate.iter_mut().for_each(|it| it.values = AxisValues::Numbers(all.clone()));
        axis.extras.clear();
    }
    let axis = |own: &Option<(usize, _)>| found.axes.get(own.as_ref()?.0).cloned();
    found.axes = origin.axes.iter().map(|own| axis(own).unwrap_or_default()).collect();
    Ok(InputMetadata { usid: None, ..found })
}
