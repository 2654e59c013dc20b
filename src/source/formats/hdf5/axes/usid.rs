//! USID: a Main dataset of positions × spectroscopic steps, with four ancillary datasets.

use super::{DatasetInGroup, path_of};
use crate::array::shape_text;
use crate::error::{Context, Error, Result};
use crate::h5;
use crate::source::AxisSlice;
use crate::source::description::axes::{
    Ancillaries, AxisValues, AxisVariable, NamedAxis, UsidInput, open_numbers,
};
use crate::source::description::sliced;

/// By the Main dataset's axis: how the ancillaries' names start, and what to call the axis.
const KINDS: [(&str, &str); 2] = [("Position", "position"), ("Spectroscopic", "step")];
const MAX_DIMENSIONS: usize = 64;

/// `None` if the input is no Main dataset.
pub(super) fn read(input: &DatasetInGroup<'_>) -> Result<Option<(UsidInput, Vec<NamedAxis>)>> {
    if input.found.dataset.attr("Position_Indices").is_err() {
        return Ok(None);
    }
    if input.shape.len() != 2 {
        return Err(Error::input("a Main dataset must have two axes"));
    }
    let ((positions, first), (spectroscopic, second)) = (pair(input, 0)?, pair(input, 1)?);
    let (name, axes) = (input.name.to_owned(), [Some(0), Some(1)]);
    let usid = UsidInput { name, positions, spectroscopic, axes };
    Ok(Some((usid, vec![first, second])))
}

fn pair(input: &DatasetInGroup<'_>, axis: usize) -> Result<(Ancillaries, NamedAxis)> {
    let ((kind, axis_name), len) = (KINDS[axis], input.shape[axis]);
    let open = |part| {
        let name = format!("{kind}_{part}");
        let dataset = h5::read_reference(&input.found.dataset, &name).with_context(|| &name)?;
        let source = open_numbers(&path_of(&input.in_same_file(dataset.clone()))?)?;
        Ok::<_, Error>((dataset, source))
    };
    let ((described, indices), (_, values)) = (open("Indices")?, open("Values")?);
    let list = |name| h5::read_strings_attribute(&described, name);
    let labels = list("labels").with_context(|| format!("{kind}_Indices"))?;
    let count = labels.len();
    let units = list("units").ok().filter(|units| units.len() == count);
    let units = units.unwrap_or(vec![String::new(); count]);
    let shape = if axis == 0 { [len, count] } else { [count, len] };
    if !(1..=MAX_DIMENSIONS).contains(&count)
        || [&indices, &values].iter().any(|source| source.shape != shape)
    {
        let shape = shape_text(&shape);
        return Err(Error::input(format!("{kind}_Indices and _Values are not of shape {shape}")));
    }

    let along = AxisSlice::all(len);
    let slices = |across| if axis == 0 { vec![along, across] } else { vec![across, along] };
    let variable = |(index, name): (usize, &String)| {
        let one = AxisSlice { first: index, step: 1, len: 1, dropped: true };
        AxisVariable {
            name: name.clone(),
            attributes: [("units".to_owned(), units[index].clone())].into(),
            values: AxisValues::Numbers(sliced(values.clone(), slices(one))),
        }
    };
    let name = (count > 1).then(|| axis_name.to_owned());
    let mut input_axis = NamedAxis { name, ..NamedAxis::default() };
    labels.iter().enumerate().map(variable).for_each(|variable| input_axis.add(variable));

    let incomplete = list("incomplete_dimensions").unwrap_or_default();
    Ok((Ancillaries { indices, values, labels, units, incomplete }, input_axis))
}
