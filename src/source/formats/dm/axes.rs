//! What an image's axes are, and which of them make one spectrum or diffraction pattern.

use std::ops::Range;

use super::tags::Tag;
use crate::source::description::axes::{
    ArrayLabels, AxisValues, AxisVariable, NamedAxis, evenly_spaced,
};
use crate::source::formats::catalog::only;

const ENERGIES: [&str; 3] = ["eV", "keV", "meV"];
const LENGTHS: [&str; 8] = ["pm", "Å", "\u{212b}", "nm", "µm", "\u{3bc}m", "um", "mm"];

/// A stored number, or an index, stands for (itself - `origin`) × `scale`.
#[derive(Clone, PartialEq)]
pub(super) struct Calibration {
    origin: f64,
    scale: f64,
    units: String,
}

impl Calibration {
    const NONE: Self = Self { origin: 0.0, scale: 1.0, units: String::new() };

    pub(super) fn of(tag: Option<&Tag>) -> Self {
        let stated = tag.map(|tag| Self {
            origin: tag.number("Origin").map_or(0.0, as_typed),
            scale: tag.number("Scale").map_or(1.0, as_typed),
            units: tag.text("Units"),
        });
        stated.filter(|it| it.origin.is_finite() && it.scale.is_normal()).unwrap_or(Self::NONE)
    }

    /// The units of the stored numbers themselves, such as `0.125 e-`. With an origin they have none.
    pub(super) fn of_stored_numbers(&self) -> Option<String> {
        match self {
            Self { origin, units, .. } if *origin != 0.0 || units.is_empty() => None,
            Self { scale: 1.0, units, .. } => Some(units.clone()),
            Self { scale, units, .. } => Some(format!("{} {units}", *scale as f32)),
        }
    }

    fn is_energy(&self) -> bool {
        ENERGIES.contains(&&*self.units)
    }

    fn is_length(&self) -> bool {
        LENGTHS.contains(&&*self.units)
    }

    fn is_reciprocal(&self) -> bool {
        let per = self.units.strip_prefix("1/").or(self.units.strip_suffix("-1"));
        self.units == "mrad" || per.is_some_and(|it| LENGTHS.contains(&it.trim_end_matches('^')))
    }
}

/// The shortest decimal of a single-precision number, so that five steps of 0.2 make 1.
fn as_typed(number: f64) -> f64 {
    let single = number as f32;
    if f64::from(single) == number { single.to_string().parse().unwrap_or(number) } else { number }
}

/// All are in the stored order, the slowest first.
pub(super) struct ImageAxes {
    calibrations: Vec<Calibration>,
    /// One for a spectrum and two for a diffraction pattern. A plain image or stack has none.
    pub signal: Range<usize>,
    /// It holds the light that a sample gives off.
    is_of_light: bool,
}

impl ImageAxes {
    pub(super) fn of(image: &Tag, count: usize) -> Self {
        // A stack may lack the calibration of its slowest axis.
        let stated = Vec::from_iter(image.list("ImageData:Calibrations:Dimension"));
        let calibration = |axis| Calibration::of(stated.get(axis).copied());
        let calibrations = Vec::from_iter((0..count).rev().map(calibration));
        let is_of_light = image.text("ImageTags:Meta Data:Signal") == "CL";
        Self { signal: signal_axes(image, &calibrations), calibrations, is_of_light }
    }

    pub(super) fn drop_first(&mut self) {
        self.calibrations.remove(0);
        self.signal = self.signal.start.saturating_sub(1)..self.signal.end.saturating_sub(1);
    }

    /// `colours` are the letters along a further, last axis.
    pub(super) fn labels(&self, shape: &[usize], colours: &str) -> ArrayLabels {
        let named = |((name, own), &len): ((Option<&str>, &Calibration), &usize)| {
            let mut axis = NamedAxis { name: name.map(str::to_owned), ..NamedAxis::default() };
            if let Some(name) = name.filter(|_| *own != Calibration::NONE) {
                let units = (!own.units.is_empty()).then(|| ("units".into(), own.units.clone()));
                let values = evenly_spaced(-own.origin * own.scale, own.scale, len);
                axis.add(AxisVariable {
                    name: name.into(),
                    attributes: units.into_iter().collect(),
                    values,
                });
            }
            axis
        };
        let mut axes =
            Vec::from_iter(self.names().into_iter().zip(&self.calibrations).zip(shape).map(named));
        if !colours.is_empty() {
            let values = AxisValues::Labels(colours.chars().map(String::from).collect());
            let mut axis = NamedAxis::default();
            axis.add(AxisVariable {
                name: "colour".into(),
                attributes: Default::default(),
                values,
            });
            axes.push(axis);
        }
        ArrayLabels::of_axes(axes)
    }

    /// An image that says nothing, such as a dark frame, gets none. It may then meet any axes.
    fn names(&self) -> Vec<Option<&'static str>> {
        let all = &self.calibrations;
        if self.signal.is_empty() && all.iter().all(|it| *it == Calibration::NONE) {
            return vec![None; all.len()];
        }
        let of_signal: &[_] = match &all[self.signal.clone()] {
            [only] if only.is_energy() => &["energy"],
            [only] if only.is_length() || self.is_of_light => &["wavelength"],
            [_] => &["channel"],
            _ => &["ky", "kx"],
        };
        let mut others = ["x", "y", "z", "w"].into_iter();
        let name = |axis: usize| match self.signal.contains(&axis) {
            true => Some(of_signal[axis - self.signal.start]),
            false => others.next(),
        };
        let mut names = Vec::from_iter((0..all.len()).rev().map(name));
        names.reverse();
        names
    }
}

/// Units count before tags, since scripts transpose an image and copy its tags as they were.
fn signal_axes(image: &Tag, all: &[Calibration]) -> Range<usize> {
    let (count, format) = (all.len(), image.text("ImageTags:Meta Data:Format").to_lowercase());
    let swapped = "ImageTags:Meta Data:Data Order Swapped";
    let is_swapped = image.number(swapped).is_some_and(|it| it != 0.0)
        || ["1", "true"].contains(&&*image.text(swapped).to_lowercase());
    let pair_of = |is: fn(&Calibration) -> bool| {
        only((1..count).filter(|&it| is(&all[it - 1]) && is(&all[it]))).map(|it| it - 1..it + 1)
    };
    let is_of_patterns = format == "diffraction image";
    let energy = only((0..count).filter(|&it| all[it].is_energy()));
    if let Some(pair) = pair_of(Calibration::is_reciprocal).filter(|_| energy.is_none()) {
        return pair;
    }
    if let Some(axis) = energy.filter(|_| !is_of_patterns) {
        return axis..axis + 1;
    }
    let is_of_spectra = format == "spectrum image" || image.get("ImageTags:spim").is_some();
    match count {
        // A map is stored as one image for each channel, and a line scan as a row of spectra.
        3.. if is_of_spectra && !is_swapped => count - 3..count - 2,
        _ if is_of_spectra || format == "spectrum" => count - 1..count,
        4 => match pair_of(Calibration::is_length) {
            Some(Range { start: 0, .. }) => 2..4,
            Some(Range { start: 2, .. }) => 0..2,
            _ if is_swapped => 2..4,
            _ => 0..2,
        },
        3.. if is_of_patterns => count - 2..count,
        _ => 0..0,
    }
}
