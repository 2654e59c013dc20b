//! USID: a Main dataset of positions × spectroscopic steps, with four ancillary datasets.

use std::collections::HashMap;

use super::{Subject, path_of};
use crate::array::{DType, LazyArray, Region, elements_mut, shape_text};
use crate::error::{Context, Error, Result};
use crate::h5;
use crate::source::description::axes::{
    Ancillaries, AxisValues, AxisVariable, InputAxis, UsidInput, open_numbers, sliced,
};
use crate::source::views::slicing::AxisSlice;

/// By the Main dataset's axis: how the ancillaries' names start, and what to call the axis.
const KINDS: [(&str, &str); 2] = [("Position", "position"), ("Spectroscopic", "step")];
const MAX_DIMENSIONS: usize = 64;
/// With more distinct indices than this, they keep the input's numbers.
const MAX_RENUMBERED: usize = 1 << 18;
const PIECE_LEN: usize = 1 << 17;

/// `None` if the input is no Main dataset.
pub(super) fn read(subject: &Subject<'_>) -> Result<Option<(UsidInput, Vec<InputAxis>)>> {
    if subject.found.dataset.attr("Position_Indices").is_err() {
        return Ok(None);
    }
    if subject.shape.len() != 2 {
        return Err(Error::input("a Main dataset must have two axes"));
    }
    let ((positions, first), (spectroscopic, second)) = (pair(subject, 0)?, pair(subject, 1)?);
    let usid = UsidInput { name: subject.name.to_owned(), positions, spectroscopic };
    Ok(Some((usid, vec![first, second])))
}

fn pair(subject: &Subject<'_>, axis: usize) -> Result<(Ancillaries, InputAxis)> {
    let ((kind, axis_name), len) = (KINDS[axis], subject.shape[axis]);
    let open = |part| {
        let name = format!("{kind}_{part}");
        let dataset = h5::read_reference(&subject.found.dataset, &name).with_context(|| &name)?;
        let source = open_numbers(&path_of(&subject.in_same_file(dataset.clone()))?)?;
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
        || [&indices, &values].iter().any(|source| source.info().shape != shape)
    {
        let shape = shape_text(&shape);
        return Err(Error::input(format!("{kind}_Indices and _Values are not of shape {shape}")));
    }

    let along = AxisSlice { dropped: false, ..subject.input.slices[axis] };
    let slices = |across| if axis == 0 { [along, across] } else { [across, along] };
    let variable = |(index, name): (usize, &String)| {
        let one = AxisSlice { first: index, step: 1, len: 1, dropped: true };
        AxisVariable {
            name: name.clone(),
            attributes: [("units".to_owned(), units[index].clone())].into(),
            values: AxisValues::Numbers(sliced(&values, &slices(one))),
        }
    };
    let name = (count > 1).then(|| axis_name.to_owned());
    let mut input_axis = InputAxis { name, ..InputAxis::default() };
    labels.iter().enumerate().map(variable).for_each(|variable| input_axis.add(variable));

    let [mut indices, values] =
        [&indices, &values].map(|source| sliced(source, &slices(AxisSlice::all(count))));
    if along != AxisSlice::all(len) {
        indices = renumbered(indices, 1 - axis)?;
    }
    let incomplete = list("incomplete_dimensions").unwrap_or_default();
    Ok((Ancillaries { indices, values, labels, units, incomplete }, input_axis))
}

/// Counts each dimension's indices from 0 again, in the order in which they now appear.
fn renumbered(indices: LazyArray, across: usize) -> Result<LazyArray> {
    let keys = move |indices: &LazyArray, piece: &Region| {
        let (first, width) = (piece.start[across], piece.shape[1]);
        let dimension = move |at: usize| first + if across == 0 { at / width } else { at % width };
        let old = indices.read_floats(piece)?.into_iter().enumerate();
        Ok::<_, Error>(old.map(move |(at, old)| (dimension(at), old.to_bits())))
    };
    let (mut numbers, mut counts) = (HashMap::new(), vec![0_u32; indices.shape[across]]);
    for piece in Region::whole(&indices.shape).pieces(PIECE_LEN) {
        for key in keys(&indices, &piece)? {
            numbers.entry(key).or_insert_with(|| {
                counts[key.0] += 1;
                counts[key.0] - 1
            });
        }
        if numbers.len() > MAX_RENUMBERED {
            return Ok(indices);
        }
    }
    Ok(LazyArray::new(DType::U32, indices.shape.clone(), move |piece, target| {
        for (new, key) in elements_mut(target).iter_mut().zip(keys(&indices, piece)?) {
            *new = *numbers.get(&key).ok_or_else(|| Error::input("the indices have changed"))?;
        }
        Ok(())
    }))
}
