//! What a TIFF's axes are, the size of its pixels, and the distance between its planes.

use super::contents::TiffContents;
use super::description::ImageJ;
use super::directory::Directory;
use super::page::{PageKind, tag};
use super::series::Series;
use crate::source::description::axes::Spacing;
use crate::source::{ArrayDescription, Declared};

const INCH: usize = 2;
const CENTIMETRE: usize = 3;
/// Of the units of resolution from [`INCH`] on. The last two are tifffile's.
const MICROMETRES: [f64; 4] = [25_400.0, 10_000.0, 1000.0, 1.0];
/// A whole number of dots to the inch, up to this, is that of a screen or a printer.
const MOST_FOR_PRINT: f64 = 2400.0;
/// The usual ones, which some writers convert to centimetres.
const USUAL_PER_INCH: [f64; 19] = [
    1.0, 25.4, 72.0, 75.0, 90.0, 96.0, 100.0, 120.0, 144.0, 150.0, 180.0, 200.0, 240.0, 300.0,
    350.0, 360.0, 400.0, 600.0, 1200.0,
];
/// The same, where a writer has rounded them to centimetres, or has not converted them at all.
const USUAL_IN_ANY_UNIT: [f64; 7] = [1.0, 28.0, 37.0, 38.0, 72.0, 96.0, 118.0];

/// What a description says of a stack.
#[derive(Clone, Default, PartialEq)]
pub(super) struct StackAxes {
    /// The letter and length of each axis above a page, slowest first.
    pub above: Vec<(char, usize)>,
    pub spacings: Vec<Spacing>,
}

/// Of `series`, which is made of those with these `numbers`. `page` is its first.
pub(super) fn description(
    values: Declared,
    contents: &TiffContents,
    (numbers, series): (&[usize], &Series),
    page: &Directory<'_>,
) -> ArrayDescription {
    let (letters, known) = last_axes(contents, (numbers, series), page);
    let spacing = |&letter: &char| known.iter().find(|it| it.name == letter).cloned();
    let spacings = letters.iter().map(spacing).collect();
    // ImageJ calls the pages of any plain stack slices, so `z` alone tells nothing.
    let is_hyperstack = letters.iter().any(|it| "ct".contains(*it));
    let name = |(axis, letter): (usize, &char)| match letter {
        'c' | 't' | 'z' if is_hyperstack => Some((axis, letter.to_string())),
        's' => Some((axis, "band".to_owned())),
        _ => None,
    };
    let names =
        Vec::from_iter((0..series.shape.len()).rev().zip(letters.iter().rev()).filter_map(name));
    ArrayDescription::with_spacings(values, &series.shape, spacings).with_labels(move |labels| {
        let mut labels = labels.clone();
        labels.names.extend(names);
        labels
    })
}

/// Their letters, and the spacings that are stated.
fn last_axes(
    contents: &TiffContents,
    (numbers, series): (&[usize], &Series),
    page: &Directory<'_>,
) -> (Vec<char>, Vec<Spacing>) {
    let kind = &series.kind;
    let Some(outer) = series.shape.strip_suffix(&kind.axes()[..]) else {
        return Default::default();
    };
    let of_series = |&number: &usize| match contents.ome.images.get(number) {
        Some(image) => Some(image.axes(kind)),
        None => ImageJ::among(&contents.texts).map(|it| of_imagej(&it, kind, page)),
    };
    let stack = of_series(&numbers[0]);
    if numbers[1..].iter().any(|it| of_series(it) != stack) {
        return Default::default();
    }
    let StackAxes { mut above, spacings } = stack.unwrap_or_else(|| {
        let spacings = of_export(&contents.texts).or_else(|| of_fei(page));
        let spacings = spacings.unwrap_or_else(|| of_resolution(page));
        StackAxes { above: Vec::new(), spacings }
    });
    above.retain(|&(_, len)| len != 1);
    if !outer.ends_with(&Vec::from_iter(above.iter().map(|it| it.1))) {
        above.clear();
    }
    let samples = |axis: usize| (kind.shape[axis] > 1).then_some('s');
    let letters = above.iter().map(|it| it.0).chain(samples(0)).chain(['y', 'x']).chain(samples(3));
    (letters.collect(), spacings)
}

/// The pixels in one unit, down and across.
fn resolution(page: &Directory<'_>) -> Option<[f64; 2]> {
    Some([page.fraction(tag::Y_RESOLUTION)?, page.fraction(tag::X_RESOLUTION)?])
}

fn of_resolution(page: &Directory<'_>) -> Vec<Spacing> {
    page.number(tag::RESOLUTION_UNIT, INCH).map_or(Vec::new(), |unit| in_unit(page, unit))
}

fn in_unit(page: &Directory<'_>, unit: usize) -> Vec<Spacing> {
    let micrometres = unit.checked_sub(INCH).and_then(|it| MICROMETRES.get(it));
    let (Some(micrometres), Some(counts)) = (micrometres, resolution(page)) else {
        return Vec::new();
    };
    let is_usual = |count: f64| {
        let per_inch = count * MICROMETRES[0] / micrometres;
        let is_for_print = unit == INCH && count.fract() == 0.0 && count <= MOST_FOR_PRINT;
        unit <= CENTIMETRE
            && (is_for_print
                || USUAL_IN_ANY_UNIT.contains(&count)
                || USUAL_PER_INCH.iter().any(|it| (it - per_inch).abs() < 0.1))
    };
    if counts.into_iter().any(is_usual) {
        return Vec::new();
    }
    Spacing::of_image(counts.map(|it| micrometres / it), "um").into_iter().flatten().collect()
}

/// The command `export` also notes the size in its own unit, which need be no length.
fn of_export(texts: &[String]) -> Option<Vec<Spacing>> {
    let text = texts.iter().find(|it| it.starts_with('{') && it.contains("\"pixel_size\""))?;
    let fields: serde_json::Value = serde_json::from_str(text).ok()?;
    let sizes = serde_json::from_value(fields["pixel_size"].clone()).ok()?;
    let unit = fields["unit"].as_str().filter(|it| !it.is_empty())?;
    Some(Spacing::of_image(sizes, unit).into_iter().flatten().collect())
}

/// The microscopes of FEI and Thermo Fisher keep their settings as lines of text, in metres.
fn of_fei(page: &Directory<'_>) -> Option<Vec<Spacing>> {
    let settings = tag::FEI_SETTINGS.iter().find_map(|&it| page.texts(it).ok()?.pop())?;
    let number = |key| settings.lines().find_map(|it| it.strip_prefix(key)?.trim().parse().ok());
    let sizes = [number("PixelHeight=")?, number("PixelWidth=")?];
    Some(Spacing::of_image(sizes, "m").into_iter().flatten().collect())
}

/// ImageJ has the size across and down in the resolution tags, and their unit in its description.
fn of_imagej(imagej: &ImageJ<'_>, kind: &PageKind, page: &Directory<'_>) -> StackAxes {
    let unit_of = |key| {
        let unit = imagej.get(key).or(imagej.get("unit"))?;
        (!["", "pixel", "pixels"].contains(&unit)).then_some(unit)
    };
    let number = |key| imagej.get(key)?.parse().ok();
    let mut spacings = match (imagej.get("unit"), resolution(page)) {
        (None, _) => of_resolution(page),
        // It keeps these from any picture that it has opened.
        (Some("inch"), _) => in_unit(page, INCH),
        (Some("cm"), _) => in_unit(page, CENTIMETRE),
        (_, Some([down, across])) => [('y', down, "yunit"), ('x', across, "unit")]
            .into_iter()
            .filter_map(|(name, count, key)| Spacing::new(name, 1.0 / count, unit_of(key)?))
            .collect(),
        (_, None) => Vec::new(),
    };
    let depth = number("spacing").zip(unit_of("zunit"));
    spacings.extend(depth.and_then(|(step, unit)| Spacing::new('z', f64::abs(step), unit)));
    let time_unit = imagej.get("tunit").filter(|&it| it != "sec").unwrap_or("s");
    spacings.extend(number("finterval").and_then(|step| Spacing::new('t', step, time_unit)));
    StackAxes { above: imagej.axes(kind).map_or(Vec::new(), Vec::from), spacings }
}
