//! Finding an axis by its name.

use super::{ArrayLabels, AxisVariable};
use crate::error::{Error, Result};
use crate::option::axis::GivenAxis;
use crate::source::ArrayDescription;

impl ArrayDescription {
    /// The numbers of some of the array's `count` axes. Only a name has its labels read.
    pub(crate) fn axis_numbers(&self, axes: &[GivenAxis], count: usize) -> Result<Vec<isize>> {
        axes.iter().map(|axis| self.axis_number(axis, count)).collect()
    }

    pub(crate) fn axis_number(&self, axis: &GivenAxis, count: usize) -> Result<isize> {
        match axis {
            GivenAxis::Number(number) => Ok(*number),
            GivenAxis::Name(name) => Ok(self.labels().axis_named(name, count)?.0 as isize),
        }
    }
}

impl ArrayLabels {
    /// An axis with no name is called as it is in results.
    pub(crate) fn axis_name(&self, axis: usize) -> String {
        self.names.get(&axis).cloned().unwrap_or_else(|| format!("dim_{axis}"))
    }

    /// The one of `count` axes that has this name, or a coordinate of this name, and that coordinate.
    pub(in crate::source) fn axis_named(
        &self,
        name: &str,
        count: usize,
    ) -> Result<(usize, Option<&AxisVariable>)> {
        let axes = (0..count).map(|axis| (self.axis_name(axis), axis, self.coordinate(axis)));
        let axes = Vec::from_iter(axes);
        let coordinates = self.coordinates.iter().filter(|(along, _)| along.len() == 1);
        let coordinates = coordinates.map(|(along, it)| (it.name.clone(), along[0], Some(it)));
        let coordinates = Vec::from_iter(coordinates);
        for spell in [str::to_owned, as_in_results] {
            for known in [&axes, &coordinates] {
                match Vec::from_iter(known.iter().filter(|it| spell(&it.0) == spell(name)))[..] {
                    [] => {}
                    [&(_, axis, coordinate)] => return Ok((axis, coordinate)),
                    [first, second, ..] => {
                        return Err(Error::input(format!(
                            "axes {} and {} are both named '{name}', so give a number",
                            first.1, second.1
                        )));
                    }
                }
            }
        }
        let names = Vec::from_iter(axes.into_iter().map(|it| it.0)).join(", ");
        let known = match (count, self.names.is_empty()) {
            (0, _) => "it has no axes".to_owned(),
            (_, true) => format!("the axes have no names but {names}"),
            _ => format!("the axes are {names}"),
        };
        let left_out = self.warnings.first().map(|it| format!(" ({it})")).unwrap_or_default();
        Err(Error::input(format!("no axis is named '{name}'; {known}{left_out}")))
    }
}

/// An output has `Energy_loss` for `Energy loss`, and either spelling finds both.
pub(in crate::source) fn as_in_results(name: &str) -> String {
    name.replace(|it: char| it.is_whitespace() || "/:,".contains(it), "_")
}
