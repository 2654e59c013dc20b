//! Which axes of the input make one measurement.

use log::Level;

use super::reads::Notes;
use crate::error::{Context, Error, Result};
use crate::option::axis::{GivenAxes, GivenAxis};
use crate::option::names::SIGNAL_AXES;
use crate::source::views::slicing;
use crate::source::{ArrayDescription, Source};

/// For a user who has named none. A process that asks for the last axes means the measurement, so
/// it gets the one that the file names, unless that has too few axes.
pub(super) fn by_default(
    of_process: &[GivenAxis],
    input: &dyn Source,
    notes: &mut Notes,
) -> GivenAxes {
    let (count, of_file) = (input.info().shape.len(), &input.description().signal_axes);
    if count == 0 {
        return GivenAxes::new();
    }
    let last = |len: usize| GivenAxis::numbers(&Vec::from_iter(-(len as isize)..0));
    let wanted = Vec::from_iter(of_file.iter().map(|&axis| axis as isize - count as isize));
    let wanted = GivenAxis::numbers(&wanted);
    if wanted == of_process || !(1..=of_file.len()).any(|len| last(len) == of_process) {
        return of_process.to_vec();
    }
    let names = of_file.iter().map(|&axis| input.description().labels().axis_name(axis));
    let (path, names) = (&input.info().path, Vec::from_iter(names).join(","));
    let remark = format!("{path}: its signal lies along {names}; {SIGNAL_AXES} chooses other axes");
    notes.remarks.push((Level::Info, remark));
    wanted
}

pub(crate) fn signal_flags(
    axes: &[GivenAxis],
    description: &ArrayDescription,
    ndim: usize,
) -> Result<Vec<bool>> {
    let mut flags = vec![false; ndim];
    for axis in description.axis_numbers(axes, ndim).map_err(Error::usage).context(SIGNAL_AXES)? {
        let Some(index) = slicing::wrap_index(axis, ndim) else {
            return Err(Error::input(format!(
                "{SIGNAL_AXES}: axis {axis} is out of range for {ndim} axes"
            )));
        };
        if std::mem::replace(&mut flags[index], true) {
            return Err(Error::usage(format!("{SIGNAL_AXES} names axis {index} twice")));
        }
    }
    Ok(flags)
}
