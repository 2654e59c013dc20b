//! The values of a coordinate along one axis, and whether two coordinates have the same.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::clock::Clock;
use crate::array::{Buffer, DType, LazyArray, Region, Value, convert, elements, elements_mut};
use crate::error::Result;
use crate::source::{AxisValues, AxisVariable};

/// So many values of an axis are held at once.
const PIECE_LEN: usize = 1 << 15;
/// Floats that differ by less than this share of a step are the same.
pub(super) const SHARE_OF_STEP: f64 = 1e-3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::source) enum Ticks {
    Whole(Vec<i64>),
    Real(Vec<f64>),
    Texts(Vec<String>),
}

impl Ticks {
    /// `values` may be a single one, which lies along no axis.
    pub(super) fn read(values: &AxisValues, range: Range<usize>) -> Result<Self> {
        let numbers = match values {
            AxisValues::Labels(labels) => return Ok(Self::Texts(labels[range].to_vec())),
            AxisValues::Numbers(numbers) => numbers,
        };
        let region: Region = std::iter::repeat_n(range, numbers.shape.len()).collect();
        if !numbers.dtype.is_float() {
            let mut stored = Buffer::zeroed(region.len() * numbers.dtype.size());
            let mut whole = Buffer::zeroed(region.len() * size_of::<i64>());
            numbers.read(&region, &mut stored)?;
            if convert(numbers.dtype, &stored, DType::I64, &mut whole).is_ok() {
                return Ok(Self::Whole(elements(&whole).to_vec()));
            }
        }
        numbers.read_floats(&region).map(Self::Real)
    }

    pub(super) fn len(&self) -> usize {
        match self {
            Self::Whole(all) => all.len(),
            Self::Real(all) => all.len(),
            Self::Texts(all) => all.len(),
        }
    }

    /// Texts have none.
    pub(super) fn numbers(&self) -> impl DoubleEndedIterator<Item = Value> {
        let (whole, real): (&[i64], &[f64]) = match self {
            Self::Whole(all) => (all, &[]),
            Self::Real(all) => (&[], all),
            Self::Texts(_) => (&[], &[]),
        };
        whole.iter().copied().map(Value::Signed).chain(real.iter().copied().map(Value::Float))
    }

    /// `None` if one has texts and the other numbers.
    pub(super) fn followed_by(self, other: &Self) -> Option<Self> {
        fn extended<T>(mut all: Vec<T>, more: impl IntoIterator<Item = T>) -> Vec<T> {
            all.extend(more);
            all
        }
        Some(match (self, other) {
            (all, _) if all.len() == 0 => other.clone(),
            (all, _) if other.len() == 0 => all,
            (Self::Texts(all), Self::Texts(more)) => Self::Texts(extended(all, more.clone())),
            (Self::Texts(_), _) | (_, Self::Texts(_)) => return None,
            (Self::Whole(all), Self::Whole(more)) => Self::Whole(extended(all, more.clone())),
            (Self::Real(all), _) => Self::Real(extended(all, other.numbers().map(Value::float))),
            (all, _) => {
                Self::Real(all.numbers().chain(other.numbers()).map(Value::float).collect())
            }
        })
    }

    pub(super) fn picked(&self, indices: impl Iterator<Item = usize>) -> Self {
        match self {
            Self::Whole(all) => Self::Whole(indices.map(|at| all[at]).collect()),
            Self::Real(all) => Self::Real(indices.map(|at| all[at]).collect()),
            Self::Texts(all) => Self::Texts(indices.map(|at| all[at].clone()).collect()),
        }
    }
}

impl From<Ticks> for AxisValues {
    fn from(ticks: Ticks) -> Self {
        match ticks {
            Ticks::Texts(all) => Self::Labels(all),
            Ticks::Real(all) => Self::Numbers(LazyArray::from_fn(all.len(), move |at| all[at])),
            Ticks::Whole(all) => {
                Self::Numbers(LazyArray::new(DType::I64, vec![all.len()], move |region, to| {
                    elements_mut(to).copy_from_slice(&all[region.range(0)]);
                    Ok(())
                }))
            }
        }
    }
}

pub(super) fn pieces(len: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(PIECE_LEN).map(move |start| start..len.min(start + PIECE_LEN))
}

/// The relative error that storing may have given a value.
pub(super) fn rounding(values: &AxisValues) -> f64 {
    match values {
        AxisValues::Numbers(numbers) if numbers.dtype == DType::F64 => 2.0 * f64::EPSILON,
        AxisValues::Numbers(numbers) if numbers.dtype.is_float() => f64::from(f32::EPSILON) / 2.0,
        _ => 0.0,
    }
}

/// Where two coordinates of `len` values first differ, in words, if they do. With `reversed`, the
/// first is read from its end.
pub(super) fn difference(
    both: [&AxisVariable; 2],
    len: usize,
    reversed: bool,
) -> Result<Option<String>> {
    let mut clocks = both.map(|it| Clock::of(&it.attributes));
    if clocks[0].scale != clocks[1].scale {
        if clocks.iter().all(Clock::is_dated) {
            return Ok(Some("their calendars differ".into()));
        }
        clocks = [Clock::PLAIN; 2];
    }
    let (shares, mut step) = (both.map(|it| rounding(&it.values)), f64::INFINITY);
    for range in pieces(len) {
        let mirrored = if reversed { len - range.end..len - range.start } else { range.clone() };
        let mut own = Ticks::read(&both[0].values, mirrored)?;
        if reversed {
            own = own.picked((0..range.len()).rev());
        }
        let ticks = [own, Ticks::read(&both[1].values, range.clone())?];
        let found = match &ticks {
            [Ticks::Texts(a), Ticks::Texts(b)] => (0..a.len())
                .find(|&at| a[at] != b[at])
                .map(|at| (at, [&a[at], &b[at]].map(|it| format!("'{it}'")))),
            // Numbers cannot be compared with texts.
            [Ticks::Texts(_), _] | [_, Ticks::Texts(_)] => return Ok(None),
            [a, b] => {
                let values = [a, b].map(|it| Vec::from_iter(it.numbers()));
                let shown = |at: usize| [0, 1].map(|side| with_units(values[side][at], both[side]));
                first_unlike(&values, clocks, shares, &mut step).map(|at| (at, shown(at)))
            }
        };
        if let Some((at, [own, other])) = found {
            return Ok(Some(format!("{own} against {other} at index {}", range.start + at)));
        }
    }
    Ok(None)
}

fn with_units(value: Value, coordinate: &AxisVariable) -> String {
    coordinate.attributes.get("units").map_or(value.to_string(), |units| format!("{value} {units}"))
}

/// `step` is the least distance between neighbours so far.
fn first_unlike(
    values: &[Vec<Value>; 2],
    clocks: [Clock; 2],
    shares: [f64; 2],
    step: &mut f64,
) -> Option<usize> {
    let points =
        |side: usize| Vec::from_iter(values[side].iter().map(|&it| clocks[side].point(it)));
    let [a, b] = [0, 1].map(points);
    let steps = b.windows(2).filter_map(|it| Some((it[1]? - it[0]?).abs()));
    *step = steps.filter(|&it| it > 0.0).fold(*step, f64::min);
    let size = |side: usize, at: usize| values[side][at].float().abs() * clocks[side].unit as f64;
    let mut slack = 0.0;
    if shares != [0.0; 2] && step.is_finite() {
        slack = SHARE_OF_STEP * *step;
    }
    if shares != [0.0; 2] && !clocks[0].is_dated() {
        // A float64 may have been converted from a float32, and then has its rounding.
        let largest =
            (0..b.len()).filter(|&at| b[at].is_some()).map(|at| size(1, at)).fold(0.0, f64::max);
        slack = slack.max((4.0 * f64::from(f32::EPSILON) * largest).min(*step / 4.0));
    }
    (0..a.len()).find(|&at| {
        let slack = slack.max(shares[0] * size(0, at)).max(shares[1] * size(1, at));
        match (a[at], b[at]) {
            (Some(a), Some(b)) => (a - b).abs() > slack,
            (a, b) => a != b,
        }
    })
}
