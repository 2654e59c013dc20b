//! How one array meets another: by the names of their axes and by their coordinates, where both
//! have them, and otherwise index by index.

use super::numbering::{self, FILE_NUMBER};
use super::ticks::{self, Ticks};
use super::turned::Turn;
use crate::array::{Value, shape_text};
use crate::error::{Error, Result};
use crate::source::formats::catalog::only;
use crate::source::{ArrayLabels, AxisVariable, Source};

/// For each axis that an array should have, the axis of the other that it lies along, if any.
pub(in crate::source) type Ties = [Option<usize>];

/// An array, and the one that it must fit.
pub(in crate::source) struct Meeting<'a> {
    own: &'a dyn Source,
    other: &'a dyn Source,
    /// What messages call the other.
    whose: String,
}

impl<'a> Meeting<'a> {
    /// `None` if they meet index by index. The other's labels are read only if `own` has any.
    pub(in crate::source) fn new(
        own: &'a dyn Source,
        other: &'a dyn Source,
        whose: String,
    ) -> Option<Self> {
        let is_by_index = own.about().is_by_index || other.about().is_by_index;
        (!is_by_index && says_anything(own) && says_anything(other)).then_some(Self {
            own,
            other,
            whose,
        })
    }

    fn labels(&self) -> [&'a ArrayLabels; 2] {
        [self.own, self.other].map(|it| it.description().labels())
    }

    /// The other array's axis that has the name of this one's `axis`, if just one has.
    pub(in crate::source) fn namesake(
        &self,
        axis: usize,
        among: impl IntoIterator<Item = usize>,
    ) -> Option<usize> {
        let [own, other] = self.labels();
        let name = real_name(own, axis)?;
        let only_named = |labels, axes: Vec<usize>| {
            only(axes.into_iter().filter(|&it| real_name(labels, it).as_ref() == Some(&name)))
        };
        only_named(own, own.names.keys().copied().collect())?;
        only_named(other, among.into_iter().collect())
    }

    /// For each of `ties`, the axis that takes its place. Those that no name places keep their order.
    pub(in crate::source) fn order(&self, ties: &Ties) -> Result<Vec<usize>> {
        let (axes, [_, other]) = (0..ties.len(), self.labels());
        let tied = || ties.iter().flatten().copied();
        let namesakes = Vec::from_iter(axes.clone().map(|axis| self.namesake(axis, tied())));
        let named =
            |tie: Option<usize>| axes.clone().find(|&it| tie.is_some() && namesakes[it] == tie);
        let mut rest = axes.clone().filter(|&axis| namesakes[axis].is_none());
        let mut place = |&tie: &Option<usize>| {
            if let Some(axis) = named(tie) {
                return Ok(axis);
            }
            let axis = rest.next().expect("one is left for each");
            let elsewhere = self.namesake(axis, other.names.keys().copied());
            match (elsewhere, tie.and_then(|tie| real_name(other, tie))) {
                (Some(namesake), Some(wanted)) => Err(Error::input(format!(
                    "its axis '{}' would lie along {} axis '{wanted}'",
                    other.names[&namesake], self.whose
                ))),
                _ => Ok(axis),
            }
        };
        ties.iter().map(&mut place).collect()
    }

    /// What makes it fit once its axes are in `order`, unless it fits as it is. Axes of different
    /// lengths are left for the caller to judge.
    pub(in crate::source) fn turn(&self, order: Vec<usize>, ties: &Ties) -> Result<Option<Turn>> {
        let (shapes, mut reversed) =
            ([self.own, self.other].map(|it| &it.info().shape), Vec::new());
        for (place, (&axis, &tie)) in order.iter().zip(ties).enumerate() {
            if let Some(tie) = tie
                && shapes[0][axis] == shapes[1][tie]
                && self.is_reversed(self.labels(), [axis, tie], shapes[0][axis])?
            {
                reversed.push(place);
            }
        }
        // Under `--scan-shape`, what is known of the frames is known of the axis before the split.
        if let [Some(own), Some(other)] =
            [self.own, self.other].map(|it| it.about().unsplit.as_ref())
            && own.len == other.len
            && own.scan.len() > 1
            && self.is_reversed([own, other].map(|it| it.description.labels()), [0, 0], own.len)?
        {
            if own.len < own.scan.iter().product() {
                let scan = shape_text(&own.scan);
                return Err(Error::input(format!(
                    "its frames run the other way, and do not fill {scan}"
                )));
            }
            reversed.extend((0..order.len()).filter(|&place| order[place] < own.scan.len()));
        }
        Ok((!order.is_sorted() || !reversed.is_empty()).then_some(Turn { order, reversed }))
    }

    fn is_reversed(&self, labels: [&ArrayLabels; 2], axes: [usize; 2], len: usize) -> Result<bool> {
        let coordinate = |side: usize| {
            labels[side].placing_coordinate(axes[side]).filter(|it| !is_file_number(it))
        };
        let (Some(own), Some(other)) = (coordinate(0), coordinate(1)) else {
            return self.has_reversed_files(labels, axes, len);
        };
        let Some(difference) = ticks::difference([own, other], len, false)? else {
            // A coordinate that starts anew in each file does not show which files there are.
            return self.has_reversed_files(labels, axes, len);
        };
        if ticks::difference([own, other], len, true)?.is_none() {
            return Ok(true);
        }
        let [name, other_name] = [0, 1].map(|side| real_name(labels[side], axes[side]));
        if name.is_none()
            || name != other_name
            || is_uncalibrated(own, other, len)?
            || is_uncalibrated(other, own, len)?
        {
            return Ok(false);
        }
        Err(Error::input(format!(
            "its axis '{}' has other values than {}: {difference}",
            own.name, self.whose
        )))
    }

    /// Compares the numbers in the names of two series of files.
    fn has_reversed_files(
        &self,
        labels: [&ArrayLabels; 2],
        axes: [usize; 2],
        len: usize,
    ) -> Result<bool> {
        let numbers = |side: usize| {
            let along = labels[side].coordinates.iter().filter(move |it| it.0 == [axes[side]]);
            along.map(|(_, it)| it).filter(|it| is_file_number(it))
        };
        if len > super::coordinates::MOST_JOINED || numbers(0).count() != numbers(1).count() {
            return Ok(false);
        }
        let is_mirrored =
            |(own, other)| ticks::difference([own, other], len, true).is_ok_and(|it| it.is_none());
        for (own, other) in numbers(0).zip(numbers(1)) {
            let Some(difference) = ticks::difference([own, other], len, false)? else { continue };
            if numbers(0).zip(numbers(1)).all(is_mirrored) {
                return Ok(true);
            }
            let is_cut = [self.own, self.other].iter().any(|it| it.about().slice.is_some());
            let both = [Ticks::read(&own.values, 0..len)?, Ticks::read(&other.values, 0..len)?];
            if numbering::have_other_gaps(&both) || !is_cut && numbering::are_shifted(&both) {
                return Err(Error::input(format!(
                    "along its axis {}, its files have other numbers than {}: {difference}",
                    axes[0], self.whose
                )));
            }
        }
        Ok(false)
    }
}

pub(super) fn says_anything(array: &dyn Source) -> bool {
    let labels = array.description().labels();
    labels.coordinates.iter().any(|(axes, it)| !axes.is_empty() && !it.is_from_pixel_size())
        || labels.names.keys().any(|&axis| real_name(labels, axis).is_some())
}

pub(super) fn is_file_number(coordinate: &AxisVariable) -> bool {
    coordinate.name.starts_with(FILE_NUMBER)
}

/// As an output would spell it. A name such as `dim_0` or `total_dim_1` tells only a place.
fn real_name(labels: &ArrayLabels, axis: usize) -> Option<String> {
    let name = labels.placing_name(axis)?;
    let stem = name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '_');
    let is_positional = stem != name && (stem == "dim" || stem.ends_with("_dim"));
    (!is_positional && !name.starts_with(FILE_NUMBER))
        .then(|| name.replace(|it: char| it.is_whitespace() || "/:,".contains(it), "_"))
}

/// Whether `own` only counts pixels, beside a coordinate that has units.
fn is_uncalibrated(own: &AxisVariable, other: &AxisVariable, len: usize) -> Result<bool> {
    let has_units = |it: &AxisVariable| {
        it.attributes.get("units").is_some_and(|it| !["", "px", "pixel", "pixels"].contains(&&**it))
    };
    if has_units(own) || !has_units(other) {
        return Ok(false);
    }
    for range in ticks::pieces(len) {
        let found = Ticks::read(&own.values, range.clone())?;
        if !found.numbers().map(Value::float).eq(range.map(|at| at as f64)) {
            return Ok(false);
        }
    }
    Ok(true)
}
