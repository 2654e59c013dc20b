//! The values along an axis, left in their file until they are copied.

use super::AxisValues;
use crate::array::{DType, LazyArray, elements_mut, shape_text};
use crate::error::{Error, Result};
use crate::source::description::{View, resized, sliced};
use crate::source::{ArrayPath, AxisSlice, Selection};

/// The most that decoding a chunk of an axis may take.
const MAX_SCRATCH_BYTES: usize = 64 << 20;

pub(in crate::source) fn open_numbers(path: &ArrayPath) -> Result<LazyArray> {
    let source = crate::source::open(path)?;
    if source.info().dtype.is_complex() {
        return Err(Error::input("it holds complex numbers"));
    }
    if source.scratch_bytes() > MAX_SCRATCH_BYTES {
        return Err(Error::input("its chunks would take more than 64 MiB to read"));
    }
    Ok(Selection::whole(source).into())
}

/// Checks that it is a list of `len` values. With `allow_edges`, a list of one more holds the edges
/// of bins, and gives their centres.
pub(in crate::source) fn along(
    list: LazyArray,
    len: usize,
    allow_edges: bool,
) -> Result<LazyArray> {
    let shape = &list.shape;
    if shape[..] == [len] {
        return Ok(list);
    }
    if !allow_edges || shape[..] != [len + 1] {
        let shape = shape_text(shape);
        return Err(Error::input(format!("it has shape {shape}, but the axis has length {len}")));
    }
    let [low, high] =
        [0, 1].map(|first| sliced(list.clone(), vec![AxisSlice { first, ..AxisSlice::all(len) }]));
    Ok(LazyArray::new(DType::F64, vec![len], move |region, target| {
        let edges = low.read_floats(region)?.into_iter().zip(high.read_floats(region)?);
        let centres = elements_mut::<f64>(target).iter_mut().zip(edges);
        centres.for_each(|(centre, (low, high))| *centre = low.midpoint(high));
        Ok(())
    }))
}

/// The first `len` values of a coordinate that grows. What it lacks as yet is NaN, or else 0.
pub(in crate::source) fn so_far(values: LazyArray, len: usize) -> LazyArray {
    let fill = values.dtype.fill_bytes().to_vec();
    resized(values, len, fill)
}

/// `first`, `first + step`, ...
pub(in crate::source) fn evenly_spaced(first: f64, step: f64, len: usize) -> AxisValues {
    AxisValues::Numbers(LazyArray::from_fn(len, move |at| first + at as f64 * step))
}

/// The floats that `change` makes of each of `stored`.
pub(in crate::source) fn mapped(
    stored: LazyArray,
    change: impl Fn(f64) -> f64 + Send + Sync + 'static,
) -> LazyArray {
    LazyArray::new(DType::F64, stored.shape.clone(), move |region, target| {
        let values = elements_mut::<f64>(target).iter_mut().zip(stored.read_floats(region)?);
        values.for_each(|(value, stored)| *value = change(stored));
        Ok(())
    })
}

/// netCDF's way to store floats as small integers.
pub(in crate::source) struct Packing {
    scale: Option<f64>,
    offset: Option<f64>,
}

impl Packing {
    pub(in crate::source) fn new(attribute: impl Fn(&str) -> Option<f64>) -> Self {
        Self { scale: attribute("scale_factor"), offset: attribute("add_offset") }
    }

    /// Whether the stored numbers are the true ones.
    fn is_plain(&self) -> bool {
        self.scale.is_none_or(|scale| scale == 1.0) && self.offset.is_none_or(|it| it == 0.0)
    }

    pub(in crate::source) fn unpack(&self, packed: LazyArray) -> LazyArray {
        if self.is_plain() {
            return packed;
        }
        let (scale, offset) = (self.scale.unwrap_or(1.0), self.offset.unwrap_or(0.0));
        mapped(packed, move |packed| packed * scale + offset)
    }
}

/// Transposes values whose axes lie along these of an array of `shape`, so that those rise.
pub(in crate::source) fn in_rising_order(
    axes: &[usize],
    values: LazyArray,
    shape: &[usize],
) -> Result<(Vec<usize>, LazyArray)> {
    let place = |axis| axes.iter().position(|&own| own == axis);
    let view = View::Rearranged((0..shape.len()).map(place).collect());
    let own = Vec::from_iter(0..axes.len());
    match view.axes(&own) {
        Some(rising) if axes.iter().map(|&axis| &shape[axis]).eq(&values.shape) => {
            Ok((rising, view.values(&own, values)))
        }
        _ => Err(Error::input(format!(
            "it has shape {}, which is not that of its axes",
            shape_text(&values.shape)
        ))),
    }
}
