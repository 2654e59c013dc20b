//! Coordinates that count from 0 in steps of a pixel's size.
//!
//! They say how large a pixel is, and not where it lies. A flat field or a mask fits pixel by pixel
//! whatever size its writer has noted, so these coordinates and their names never decide how arrays meet.

use super::{ArrayLabels, AxisValues, AxisVariable, evenly_spaced};
use crate::array::Region;
use crate::source::{ArrayDescription, Declared};

/// The attribute that marks such a coordinate, also in an output.
pub(super) const DERIVED_FROM: &str = "derived_from";
const PIXEL_SIZE: &str = "pixel size";
const MICROMETRES: [&str; 5] = ["\u{b5}m", "\u{3bc}m", "\\u00B5m", "micron", "microns"];
/// Sizes that differ by less than this share are one size, rounded in two ways.
const ROUNDING: f64 = 1e-4;

/// The distance between neighbours along an axis.
#[derive(Clone, PartialEq)]
pub(in crate::source) struct Spacing {
    pub name: char,
    step: f64,
    units: String,
}

impl Spacing {
    /// Writers put 0 for a size that they do not know.
    pub(in crate::source) fn new(name: char, step: f64, units: &str) -> Option<Self> {
        let units = if MICROMETRES.contains(&units) { "um" } else { units }.to_owned();
        (step.is_finite() && step > 0.0).then_some(Self { name, step, units })
    }

    /// Of an image's rows and columns.
    pub(in crate::source) fn of_image([y, x]: [f64; 2], units: &str) -> Vec<Option<Self>> {
        vec![Self::new('y', y, units), Self::new('x', x, units)]
    }
}

impl ArrayDescription {
    /// For an array of `shape` whose last axes have these spacings.
    pub(in crate::source) fn with_spacings(
        values: Declared,
        shape: &[usize],
        spacings: Vec<Option<Spacing>>,
    ) -> Self {
        let shape = if shape.contains(&0) { Vec::new() } else { shape.to_vec() };
        Self::new(values, move || {
            let mut labels = ArrayLabels::default();
            for (axis, spacing) in (0..shape.len()).rev().zip(spacings.into_iter().rev()) {
                let Some(Spacing { name, step, units }) = spacing else { continue };
                let attributes =
                    [("units".into(), units), (DERIVED_FROM.into(), PIXEL_SIZE.into())];
                let (name, values) = (name.to_string(), evenly_spaced(0.0, step, shape[axis]));
                labels.names.insert(axis, name.clone());
                let variable = AxisVariable { name, attributes: attributes.into(), values };
                labels.coordinates.insert(0, (vec![axis], variable));
            }
            labels
        })
    }
}

impl AxisVariable {
    pub(in crate::source) fn is_from_pixel_size(&self) -> bool {
        self.attributes.get(DERIVED_FROM).is_some_and(|it| it == PIXEL_SIZE)
    }

    /// For two such coordinates of one length. They rise evenly, so their last values tell.
    pub(in crate::source) fn is_spaced_like(&self, other: &Self) -> bool {
        let last = |variable: &Self| {
            let AxisValues::Numbers(numbers) = &variable.values else { return None };
            let last = numbers.shape.iter().map(|&len| len.saturating_sub(1)..len);
            numbers.read_floats(&Region::from_iter(last)).ok()?.pop()
        };
        let ends = last(self).zip(last(other));
        self.attributes == other.attributes
            && ends.is_some_and(|(own, other)| (own - other).abs() <= ROUNDING * own.abs())
    }
}

impl ArrayLabels {
    /// An axis's own values, if they say where its indices lie.
    pub(in crate::source) fn placing_coordinate(&self, axis: usize) -> Option<&AxisVariable> {
        self.coordinate(axis).filter(|it| !it.is_from_pixel_size())
    }

    /// An axis's name, unless that has only come with a pixel's size.
    pub(in crate::source) fn placing_name(&self, axis: usize) -> Option<&String> {
        let is_of_pixels = self.coordinate(axis).is_some_and(AxisVariable::is_from_pixel_size);
        if is_of_pixels { None } else { self.names.get(&axis) }
    }

    /// Leaves out a coordinate, and the name of the axis that is called after it.
    pub(in crate::source) fn remove(&mut self, name: &str) {
        self.coordinates.retain(|(_, it)| it.name != name);
        self.names.retain(|_, it| it != name);
    }
}
