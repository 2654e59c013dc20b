//! Labels that are one of the input's coordinates, or a part of its times.

use std::collections::BTreeSet;

use super::Labelling;
use super::numbering::{Numbered, Stored, whole_number};
use crate::array::{LazyArray, Value};
use crate::error::{Error, Result};
use crate::source::description::axes::{Attributes, as_in_results};
use crate::source::inputs::Inputs;
use crate::source::opening::{is_pattern, without_slice};
use crate::source::views::{SEASONS, TimePart};
use crate::source::{ArrayLabels, ArrayPath, AxisValues, AxisVariable, Selection};

impl Inputs {
    /// `None` if the name is an array's. A coordinate comes before a file of the same name.
    pub(super) fn labels_of_coordinate(
        &self,
        name: &ArrayPath,
        main: &Selection,
    ) -> Result<Option<Labelling>> {
        let Some(text) = bare_text(name) else { return Ok(None) };
        let description = main.description();
        let labels = description.labels();
        if let Some((axes, coordinate)) = named(labels, text) {
            return self.of_values(axes, coordinate).map(Some);
        }
        if let Some(labelling) = self.labels_of_time(name, labels)? {
            return Ok(Some(labelling));
        }
        let file = without_slice(&self.options.resolve(name)?).0;
        if file.file().exists() || is_pattern(&file) {
            return Ok(None);
        }
        let (owner, part) = owner_and_part(text);
        match (named(labels, owner), TimePart::named(part)) {
            (Some(_), _) => Err(Error::input(format!(
                "there is no such file, and the parts of a time are {}",
                TimePart::names()
            ))),
            (None, Some(_)) => Err(Error::input(format!(
                "the input has no time axis '{owner}': {}",
                known_coordinates(labels)
            ))),
            (None, None) if part.is_empty() && !text.contains('/') => Err(Error::input(format!(
                "there is no such file, and the input has no such coordinate: {}",
                known_coordinates(labels)
            ))),
            (None, None) => Ok(None),
        }
    }

    /// `None` unless the name is that of a part of one of its times.
    pub(super) fn labels_of_time(
        &self,
        name: &ArrayPath,
        labels: &ArrayLabels,
    ) -> Result<Option<Labelling>> {
        let Some((owner, part)) = bare_text(name).map(owner_and_part) else { return Ok(None) };
        let found = named(labels, owner).zip(TimePart::named(part));
        found.map(|((axes, times), part)| self.of_times(axes, times, part)).transpose()
    }

    fn of_values(&self, axes: &[usize], coordinate: &AxisVariable) -> Result<Labelling> {
        let found = match &coordinate.values {
            AxisValues::Numbers(values) => Numbered::of_numbers(
                Stored::of(values).number(&self.budget, whole_number)?,
                values.dtype,
            ),
            AxisValues::Labels(texts) => {
                let known = Vec::from_iter(BTreeSet::from_iter(texts));
                let label = |index: Value| {
                    let text = &texts[index.float() as usize];
                    let place = known.binary_search(&text).ok().filter(|_| !text.is_empty());
                    Ok(place.map(|place| place as i128))
                };
                let indices = LazyArray::from_fn(texts.len(), |index| index as f64);
                let found = Stored::of(&indices).number(&self.budget, label)?;
                Numbered::of_texts(found, |place| Some(known[place as usize].clone()))?
            }
        };
        let AxisVariable { name, attributes, .. } = coordinate.clone();
        Ok(Labelling { name, attributes, axes: axes.to_vec(), found })
    }

    fn of_times(&self, axes: &[usize], times: &AxisVariable, part: TimePart) -> Result<Labelling> {
        let (values, of_time) = part.of(times)?;
        let found = Stored::of(values).number(&self.budget, |time| Ok(of_time(time)))?;
        let found = match part {
            TimePart::Season => Numbered::of_texts(found, |it| Some(SEASONS[it as usize].into()))?,
            _ => Numbered::of_numbers(found, crate::DType::I64),
        };
        let (name, attributes) = (part.name().to_owned(), Attributes::new());
        Ok(Labelling { name, attributes, axes: axes.to_vec(), found })
    }
}

/// A name with `::` in it is an array's.
fn bare_text(name: &ArrayPath) -> Option<&str> {
    if name.dataset().is_some() { None } else { name.file().to_str() }
}

/// Of `time.month`, or of `time.dt.month` as xarray also has it.
fn owner_and_part(text: &str) -> (&str, &str) {
    let (owner, part) = text.rsplit_once('.').unwrap_or((text, ""));
    (owner.strip_suffix(".dt").unwrap_or(owner), part)
}

/// The coordinate of this name, with its axes.
fn named<'l>(labels: &'l ArrayLabels, name: &str) -> Option<(&'l [usize], &'l AxisVariable)> {
    let spelled = |spell: fn(&str) -> String| {
        labels.coordinates.iter().find(|(_, it)| spell(&it.name) == spell(name))
    };
    spelled(str::to_owned).or_else(|| spelled(as_in_results)).map(|(axes, it)| (&axes[..], it))
}

fn known_coordinates(labels: &ArrayLabels) -> String {
    let names = Vec::from_iter(labels.coordinates.iter().map(|(_, it)| &*it.name)).join(", ");
    let left_out = labels.warnings.first().map(|it| format!(" ({it})")).unwrap_or_default();
    match names.is_empty() {
        true => format!("what is selected of it has no coordinates{left_out}"),
        false => format!("its coordinates are {names}{left_out}"),
    }
}
