//! The axes of an image. Only one whose world coordinate is a linear function of its own index
//! gets values. FITS numbers axes from 1, and the fastest first.

use std::collections::BTreeMap;

use super::header::Header;
use crate::array::LazyArray;
use crate::error::Result;
use crate::source::description::axes::{NamedAxis, Warnings};
use crate::source::{ArrayLabels, AxisValues, AxisVariable};

/// Types that say nothing of what an axis measures.
const VAGUE_TYPES: [&str; 3] = ["LINEAR", "PIXEL", "PIXELS"];
/// AIPS writes these frames of rest where the standard has the code of a non-linear algorithm.
const REST_FRAMES: [&str; 7] = ["LSR", "LSD", "HEL", "OBS", "GEO", "SOU", "GAL"];
/// With an axis's number, these give it a distortion.
const DISTORTIONS: [&str; 3] = ["CPDIS", "CQDIS", "D2IMDIS"];
/// These belong to polynomials and tables that distort the first two axes.
const PLANE_DISTORTIONS: [&str; 4] = ["A_ORDER", "B_ORDER", "AXISCORR", "PLTRAH"];

/// The entries that a header gives of `PC` or `CD`, by row and column.
type Matrix = BTreeMap<(usize, usize), f64>;

pub(super) fn labels(header: &Header, shape: &[usize], warnings: &Warnings) -> Result<ArrayLabels> {
    let matrices = [matrix(header, "PC")?, matrix(header, "CD")?];
    let describe = |(&len, number): (&usize, usize)| {
        let found = Axis { header, number }.described(len, &matrices);
        warnings.or_warn(&format!("axis NAXIS{number}"), found).unwrap_or_default()
    };
    let mut axes = Vec::from_iter(shape.iter().zip((1..=shape.len()).rev()).map(describe));
    let names = Vec::from_iter(axes.iter().map(|it| it.name.clone()));
    for (axis, number) in axes.iter_mut().rev().zip(1..) {
        if axis.name.is_some() && names.iter().filter(|&it| *it == axis.name).count() > 1 {
            axis.name = Some(by_number(number));
            axis.variables.iter_mut().for_each(|it| it.name = by_number(number));
        }
    }
    Ok(ArrayLabels { units: header.text("BUNIT").map(str::to_owned), ..ArrayLabels::of_axes(axes) })
}

fn by_number(number: usize) -> String {
    format!("axis{number}")
}

/// Keywords are spelt as `PC1_2`, and in older files as `PC01_02` or `PC001002`.
fn matrix(header: &Header, name: &str) -> Result<Matrix> {
    let place = |keyword: &str| {
        let rest = keyword.strip_prefix(name)?;
        let (row, column) = match rest.split_once('_') {
            None if rest.len() == 6 => rest.split_at_checked(3)?,
            parts => parts?,
        };
        Some((row.parse().ok()?, column.parse().ok()?))
    };
    // Where one entry has two spellings, every rank must take the same.
    let places = BTreeMap::from_iter(header.keywords().filter_map(|it| Some((it, place(it)?))));
    let entry = |(keyword, place)| Ok((place, header.float(keyword)?.unwrap_or_default()));
    places.into_iter().map(entry).collect()
}

struct Axis<'a> {
    header: &'a Header,
    number: usize,
}

impl Axis<'_> {
    fn text(&self, keyword: &str) -> Option<&str> {
        self.header.text(&format!("{keyword}{}", self.number))
    }

    fn float(&self, keyword: &str) -> Result<Option<f64>> {
        self.header.float(&format!("{keyword}{}", self.number))
    }

    fn described(&self, len: usize, matrices: &[Matrix; 2]) -> Result<NamedAxis> {
        let full_type = self.text("CTYPE").unwrap_or_default();
        let (kind, code) = match full_type.split_at_checked(4) {
            Some((kind, code)) if code.starts_with('-') => {
                (kind.trim_end_matches('-'), code.trim_matches('-'))
            }
            _ => (full_type, ""),
        };
        let is_vague = kind.is_empty() || VAGUE_TYPES.contains(&&*kind.to_ascii_uppercase());
        let step = if self.is_linear(kind, code) { self.step(matrices)? } else { None };
        let Some(step) = step else {
            // Under its plain name, a range of indices would pass for one of coordinates.
            let name = (!is_vague).then(|| format!("{kind}_pixel"));
            return Ok(NamedAxis { name, variables: Vec::new() });
        };
        let (pixel, value) =
            (self.float("CRPIX")?.unwrap_or(0.0), self.float("CRVAL")?.unwrap_or(0.0));
        let at = move |index: usize| value + step * ((index + 1) as f64 - pixel);
        let (mut axis, units) = (NamedAxis::default(), self.text("CUNIT"));
        let only_counts = step == 1.0 && [0.0, 1.0].contains(&at(0));
        if !(is_vague && only_counts && units.is_none_or(|it| it.to_lowercase().starts_with("pix")))
        {
            axis.add(AxisVariable {
                name: if is_vague { by_number(self.number) } else { kind.to_owned() },
                attributes: units.map(|it| ("units".into(), it.to_owned())).into_iter().collect(),
                values: AxisValues::Numbers(LazyArray::from_fn(len, at)),
            });
        }
        Ok(axis)
    }

    fn is_linear(&self, kind: &str, code: &str) -> bool {
        let kind = kind.to_ascii_uppercase();
        // Without a projection's code, a step in longitude may still be meant as one on the sky.
        let is_celestial = ["RA", "DEC"].contains(&&*kind)
            || kind.len() == 4 && ["LON", "LAT", "LN", "LT"].iter().any(|it| kind.ends_with(it));
        // AIPS's FELO is linear in frequency, and IRAF's spectra have dispersions of their own.
        let is_curved = ["FELO", "MULTISPE"].contains(&&*kind)
            || self.header.float("DC-FLAG").is_ok_and(|it| it.is_some_and(|it| it > 0.0))
                && self.header.integer("DISPAXIS").ok().flatten().unwrap_or(1)
                    == self.number as i64;
        let is_distorted = DISTORTIONS.iter().any(|it| self.text(it).is_some())
            || self.number <= 2
                && PLANE_DISTORTIONS.iter().any(|it| self.header.text(it).is_some());
        (code.is_empty() || REST_FRAMES.contains(&code))
            && !(is_celestial || is_curved || is_distorted)
    }

    /// From one index to the next. `None` if the header gives none, or it depends on other axes too.
    fn step(&self, [pc, cd]: &[Matrix; 2]) -> Result<Option<f64>> {
        let own = self.number;
        let mixes = |(&(row, column), &it): (&_, &f64)| row == own && column != own && it != 0.0;
        let is_turned_by = |number| {
            Axis { number, ..*self }.float("CROTA").map(|it| it.is_some_and(|it| it != 0.0))
        };
        // The rotation of a plane is given with one of its two axes, nearly always the later.
        let is_turned =
            is_turned_by(own)? || is_turned_by(own + 1)? || own == 2 && is_turned_by(1)?;
        if pc.iter().chain(cd).any(mixes) || pc.is_empty() && cd.is_empty() && is_turned {
            return Ok(None);
        }
        let (increment, factor) = (self.float("CDELT")?, pc.get(&(own, own)).copied());
        let is_stated = increment.is_some() || factor.is_some() || self.float("CRVAL")?.is_some();
        let by_pc = is_stated.then(|| increment.unwrap_or(1.0) * factor.unwrap_or(1.0));
        let by_cd = cd.get(&(own, own)).copied();
        let step = match (pc.is_empty(), cd.is_empty()) {
            (_, true) => by_pc,
            (true, false) => by_cd,
            // The standard forbids both together, and programs differ in which they take.
            (false, false) => {
                by_pc.filter(|pc| by_cd.is_none_or(|cd| (pc / cd - 1.0).abs() < 1e-9))
            }
        };
        Ok(step.filter(|it| it.is_normal()))
    }
}
