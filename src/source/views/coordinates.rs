//! The coordinates of a joined array's parts. Those along the joined axis are put end to end, and
//! the others must agree.

use crate::array::Region;
use crate::source::input::Input;
use crate::source::{AxisValues, Source};

/// Every rank gets the joined values, so their number has a limit.
const MOST_JOINED: usize = 1 << 20;
/// Larger integers would be rounded.
const EXACT_BELOW: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

/// One axis's name, units and values.
#[derive(PartialEq)]
struct Coordinate(String, Option<String>, Vec<f64>);

pub(super) struct Coordinates {
    /// The first part's, on the axes that are not joined.
    others: Vec<Option<Coordinate>>,
    /// `None` once a part has none that fit.
    joined: Option<Coordinate>,
    pub warning: Option<String>,
}

/// Those along the joined axis, and those along the others.
fn read(part: &Input, is_stacked: bool) -> (Option<Coordinate>, Vec<Option<Coordinate>>) {
    let of_axis = |axis: usize| {
        let own = part.description().labels().coordinate(axis)?;
        let AxisValues::Numbers(numbers) = &own.values else { return None };
        let all = Some(Region::whole(&numbers.shape)).filter(|it| it.len() <= MOST_JOINED)?;
        let (units, values) =
            (own.attributes.get("units").cloned(), numbers.read_floats(&all).ok()?);
        Some(Coordinate(own.name.clone(), units, values))
    };
    let mut all = (0..part.info.shape.len()).map(of_axis);
    (if is_stacked { None } else { all.next().flatten() }, all.collect())
}

impl Coordinates {
    pub(super) fn of_first(part: &Input, is_stacked: bool) -> Self {
        let (joined, others) = read(part, is_stacked);
        Self { others, joined, warning: None }
    }

    /// It reads the labels of the part only where the first has anything to compare.
    pub(super) fn add(&mut self, part: &Input, is_stacked: bool) {
        let compares = self.warning.is_none() && self.others.iter().any(Option::is_some);
        if !compares && self.joined.is_none() {
            return;
        }
        let (joined, others) = read(part, is_stacked);
        self.joined = self.joined.take().zip(joined).and_then(|(mut all, own)| {
            all.2.extend(own.2);
            ((&all.0, &all.1) == (&own.0, &own.1) && all.2.len() <= MOST_JOINED).then_some(all)
        });
        let are_alike = |first: &Coordinate, own: &Coordinate| {
            let mut pairs = first.2.iter().zip(&own.2);
            // One part may have them in single precision.
            pairs.all(|(a, b)| (*a as f32).to_bits() == (*b as f32).to_bits() || a == b)
        };
        let mut pairs =
            self.others.iter().zip(&others).filter_map(|(a, b)| a.as_ref().zip(b.as_ref()));
        if let Some((first, _)) = pairs.find(|(first, own)| compares && !are_alike(first, own)) {
            self.warning = Some(format!(
                "its part {} has other values of '{}' than the first, but the parts are joined index by index",
                part.info.path, first.0
            ));
        }
    }

    /// The values along the joined axis, if all of its `len` indices have one.
    pub(super) fn into_joined(self, len: usize) -> Option<Vec<f64>> {
        let is_whole = |values: &Vec<f64>| {
            values.len() == len && values.iter().all(|it| it.abs() < EXACT_BELOW)
        };
        self.joined.map(|it| it.2).filter(is_whole)
    }
}
