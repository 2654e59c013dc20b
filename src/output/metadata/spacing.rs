//! The size of a pixel, from the values and the units of an axis.

/// Steps that differ by less than this part of themselves are even. Motors are no more exact.
const EVEN_WITHIN: f64 = 1e-2;
/// Each in metres, with its spellings. The first is OME's.
const LENGTHS: [(f64, &[&str]); 8] = [
    (1e3, &["kilometer", "kilometre", "km"]),
    (1.0, &["meter", "metre", "m"]),
    (1e-2, &["centimeter", "centimetre", "cm"]),
    (1e-3, &["millimeter", "millimetre", "mm"]),
    (1e-6, &["micrometer", "micrometre", "micron", "um", "\u{b5}m", "\u{3bc}m"]),
    (1e-9, &["nanometer", "nanometre", "nm"]),
    (1e-10, &["angstrom", "Angstrom", "\u{c5}", "\u{212b}"]),
    (1e-12, &["picometer", "picometre", "pm"]),
];

#[derive(Clone, Copy)]
pub(crate) struct LengthUnit {
    pub name: &'static str,
    pub metres: f64,
}

impl LengthUnit {
    pub(crate) fn of(units: &str) -> Option<Self> {
        let units = units.trim();
        // Only a word has a plural: `ms` is no length.
        let units = units.strip_suffix('s').filter(|it| it.len() > 3).unwrap_or(units);
        let (metres, spellings) = LENGTHS.iter().find(|it| it.1.contains(&units))?;
        Some(Self { name: spellings[0], metres: *metres })
    }
}

/// The distance between neighbours, if it is the same all along.
pub(crate) fn even_step(values: &[f64]) -> Option<f64> {
    let step = (values.last()? - values[0]) / (values.len() - 1) as f64;
    let is_even =
        values.windows(2).all(|it| (it[1] - it[0] - step).abs() < EVEN_WITHIN * step.abs());
    (is_even && step.is_normal()).then_some(step.abs())
}
