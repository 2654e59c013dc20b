//! An aligned input that has a row for each label, such as a climatology.

use std::collections::HashMap;
use std::sync::Arc;

use ndarray::{ArrayD, ArrayViewD, Dimension};

use super::numbering::{Numbered, Stored, whole_number};
use super::{Groups, Labelling, Labels, NO_GROUP, Placed, shape_over_positions};
use crate::array::{checked_bytes, shape_text};
use crate::error::{Context, Error, Result};
use crate::source::description::axes::as_in_results;
use crate::source::inputs::alignment::{ExpectedAxes, tie};
use crate::source::inputs::beside::Beside;
use crate::source::inputs::reads::Notes;
use crate::source::inputs::values::Role;
use crate::source::inputs::{Holes, Inputs, Reading};
use crate::source::views::{LookUp, Meeting, TimePart};
use crate::source::{ArrayPath, AxisValues, Selection, Source};

impl Reading<'_> {
    /// An array that has at each index of the input the row of `path` for its label.
    pub(crate) fn aligned_by(&self, path: &ArrayPath, by: &ArrayPath) -> Result<Selection> {
        let main = self.main()?;
        // A block's hook sees its masked positions too, so those need their rows.
        let mask = if self.has_blocks() { None } else { self.mask()? };
        self.once(format!("aligned {path:?} by {by:?}"), |notes| {
            let place = || format!("{path} by {by}");
            let labelling = self.inputs.labelling(by, main, notes).and_then(|it| it.lying);
            let labelling = labelling.and_then(|it| it.in_order_of(main)).with_context(place)?;
            let mut beside = Beside::new(self.inputs, path)?;
            let ties = self
                .inputs
                .look_up(&mut beside, &labelling, (main, mask.as_ref()), notes)
                .with_context(place)?;
            if labelling.found.numbers.contains(&NO_GROUP) {
                match Groups::over(labelling, main)? {
                    Placed::Over(groups) => notes.skipped.extend(groups.unlabelled.clone()),
                    Placed::Elsewhere(_) => {
                        let problem = "labels along a signal axis cannot be missing";
                        return Err(Error::input(problem).within(place()));
                    }
                }
            }
            let selection = tie(main, beside.open(None, notes)?, &ties)?;
            let open = |physical: Option<&[_]>, notes: &mut _| beside.open(physical, notes);
            self.with_values(selection, Role::Aligned(main), open, notes)
        })
    }
}

impl Inputs {
    /// Makes `beside` open as such an array. Returns the input's stored axis for each of its own.
    fn look_up(
        &self,
        beside: &mut Beside<'_>,
        labelling: &Labelling,
        (main, mask): (&Selection, Option<&Selection>),
        notes: &mut Notes,
    ) -> Result<Vec<Option<isize>>> {
        let is_labelled =
            |&axis: &usize| main.axis_of(axis).is_some_and(|it| labelling.axes.contains(&it));
        let along = Vec::from_iter((0..main.slices.len()).filter(is_labelled));
        let stored = beside.open(None, notes)?;
        let axis = axis_of_rows(&*stored, &labelling.name)?;
        let mut ties = other_ties(&*stored, axis, &along, main);
        let table = beside.meet(main, ExpectedAxes::Tied(&ties), notes)?;
        let whole = Selection::whole(table.clone());
        notes.remarks.extend(self.check_presence(&whole.with_stored_rules(), Holes::Refused)?);

        let rows = self.rows_of_labels(&*table, axis, labelling)?;
        check_rows_are_of_labels(&*table, axis, &labelling.name, rows.iter().flatten().count())?;
        if let Some(group) = self.needed_but_lacking(&rows, labelling, main, mask)? {
            let label = labelling.found.labels.text(&labelling.name, group);
            return Err(Error::input(format!("it has no row for {label}")));
        }
        let shape = Vec::from_iter(along.iter().map(|&axis| main.source.info().shape[axis]));
        let bytes = checked_bytes(&shape, size_of::<u32>()).unwrap_or(usize::MAX);
        self.budget.check("the row of each label", bytes, 0)?;
        self.budget.keep(bytes);
        // What is not selected, is masked or has no label is not used, so any row will do for it.
        let mut all = ArrayD::zeros(shape);
        let selected = Vec::from_iter(labelling.axes.iter().map(|&axis| main.shape[axis]));
        for (index, &number) in ndarray::indices(selected).into_iter().zip(&labelling.found.numbers)
        {
            let before_take = main.take().map(|it| it.spread(along.iter().copied(), index.slice()));
            let mut index = before_take.unwrap_or_else(|| index.slice().to_vec());
            let indices = index.iter_mut().zip(&along);
            indices.for_each(|(index, &axis)| *index = main.slices[axis].stored(*index));
            all[&index[..]] = rows.get(number as usize).copied().flatten().unwrap_or(0);
        }

        ties.splice(axis..=axis, along.iter().map(|&axis| Some(axis as isize)));
        let order = order_of(&ties, main);
        let ties = order.iter().map(|&axis| ties[axis]).collect();
        beside.look_up = Some(LookUp { axis, rows: Arc::new(all), order });
        Ok(ties)
    }

    /// The first label that has no row, of those at positions that are not masked.
    fn needed_but_lacking(
        &self,
        rows: &[Option<u32>],
        labelling: &Labelling,
        main: &Selection,
        mask: Option<&Selection>,
    ) -> Result<Option<usize>> {
        let Some(first) = rows.iter().position(Option::is_none) else { return Ok(None) };
        let Labelling { axes, found, .. } = labelling;
        let is_of_positions = axes.iter().all(|axis| main.position_axes.contains(axis));
        // Positions without a row read the first one, so there must be one.
        let has_rows = rows.iter().any(Option::is_some);
        let (Some(mask), true) = (mask, is_of_positions && has_rows) else {
            return Ok(Some(first));
        };
        let numbers = ArrayViewD::from_shape(shape_over_positions(axes, main), &found.numbers)?;
        let numbers =
            numbers.broadcast(main.position_shape()).expect("its lengths are those, or 1");
        let (mut numbers, mut lacking) = (numbers.iter().map(|&it| it as usize), None);
        self.budget.scan_mask(mask, |flags| {
            let mut pairs = flags.iter().zip(&mut numbers);
            let found =
                pairs.find(|&(&is_wanted, group)| is_wanted && rows.get(group) == Some(&None));
            lacking = found.map(|(_, group)| group);
            lacking.is_none()
        })?;
        Ok(lacking)
    }

    /// By label. Without a coordinate, the rows are those of the labels that occur, in their order.
    fn rows_of_labels(
        &self,
        table: &dyn Source,
        axis: usize,
        of: &Labelling,
    ) -> Result<Vec<Option<u32>>> {
        let (len, labels) = (table.info().shape[axis], &of.found.labels);
        let own = match table.description().labels().placing_coordinate(axis).map(|it| &it.values) {
            None if len == labels.len() => return Ok((0..len as u32).map(Some).collect()),
            None => {
                return Err(Error::input(format!(
                    "it has shape {}, and there are {} labels. Give it a row for each, or a \
                     coordinate that says whose each row is",
                    shape_text(&table.info().shape),
                    labels.len()
                )));
            }
            Some(AxisValues::Labels(texts)) => Labels::Texts(texts.clone()),
            Some(AxisValues::Numbers(values)) => {
                let found = Stored::of(values).number(&self.budget, whole_number)?;
                let Numbered { labels, numbers } = Numbered::of_numbers(found, values.dtype);
                let text =
                    |&number: &u32| (number != NO_GROUP).then(|| labels.key(number as usize));
                Labels::Texts(numbers.iter().map(|it| text(it).unwrap_or_default()).collect())
            }
        };
        let mut rows = HashMap::new();
        for (row, key) in (0..len).map(|row| (row, own.key(row))) {
            if !key.is_empty() && rows.insert(key.clone(), row as u32).is_some() {
                return Err(Error::input(format!("it has several rows for the label {key}")));
            }
        }
        Ok((0..labels.len()).map(|group| rows.get(&labels.key(group)).copied()).collect())
    }
}

/// The tied axes take the input's order, and the array's own keep their places among the signal's.
fn order_of(ties: &[Option<isize>], main: &Selection) -> Vec<usize> {
    let of_signal = |ties: &[Option<isize>]| {
        Vec::from_iter(ties.iter().flatten().copied().filter(|&it| main.is_signal[it as usize]))
    };
    let mut signal = of_signal(ties);
    signal.sort_unstable();
    let mut order = Vec::from_iter(0..ties.len());
    order.sort_by_key(|&axis| {
        let next = || signal.get(of_signal(&ties[..axis]).len()).copied().unwrap_or(isize::MAX);
        (ties[axis].unwrap_or_else(next), ties[axis].is_some())
    });
    order
}

/// The axis that is named as the labels are, or else the first.
fn axis_of_rows(table: &dyn Source, name: &str) -> Result<usize> {
    if table.info().shape.is_empty() {
        return Err(Error::input("it is a single value, and needs a row for each label"));
    }
    let names = &table.description().labels().names;
    if let Some((&axis, _)) = names.iter().find(|it| as_in_results(it.1) == as_in_results(name)) {
        return Ok(axis);
    }
    // The numbers of months are those of days and hours too, so no row would be found lacking.
    match names.values().find(|own| TimePart::named(own).and(TimePart::named(name)).is_some()) {
        Some(own) => Err(Error::input(format!("it has a row for each {own}, not for each {name}"))),
        None => Ok(0),
    }
}

/// Where only one of the two is named as a part of a time, rows that no label takes are the only
/// sign that they are of different parts.
fn check_rows_are_of_labels(
    table: &dyn Source,
    axis: usize,
    name: &str,
    used: usize,
) -> Result<()> {
    let (own, len) = (table.description().labels().axis_name(axis), table.info().shape[axis]);
    if used == len || TimePart::named(&own).is_some() == TimePart::named(name).is_some() {
        return Ok(());
    }
    Err(Error::input(format!(
        "it has {len} rows along '{own}', and the labels '{name}' take only {used}, so it may be a \
         table of something else. If it is not, give its axis and the labels the same name"
    )))
}

/// For each axis of the table, the one of the input's that it runs along. That is its namesake of
/// the same length. If there are none, its other axes may be all the input's others, or the signal's.
fn other_ties(
    table: &dyn Source,
    of_rows: usize,
    along: &[usize],
    main: &Selection,
) -> Vec<Option<isize>> {
    let (shape, whole) = (&table.info().shape, &main.source.info().shape);
    let free = Vec::from_iter((0..whole.len()).filter(|axis| !along.contains(axis)));
    let own = Vec::from_iter((0..shape.len()).filter(|&axis| axis != of_rows));
    let meeting = Meeting::new(table, &*main.source, String::new());
    let namesake = |&axis: &usize| meeting.as_ref()?.namesake(axis, free.iter().copied());
    let mut tied = Vec::from_iter(own.iter().map(namesake));
    if tied.iter().all(Option::is_none) {
        let signal = Vec::from_iter(free.iter().copied().filter(|&axis| main.is_signal[axis]));
        let fits = |axes: &&Vec<usize>| {
            axes.iter().map(|&axis| whole[axis]).eq(own.iter().map(|&axis| shape[axis]))
        };
        if let Some(axes) = [&free, &signal].into_iter().find(fits) {
            tied = axes.iter().copied().map(Some).collect();
        }
    }
    let mut ties = vec![None; shape.len()];
    for (axis, tie) in own.into_iter().zip(tied) {
        ties[axis] = tie.filter(|&it| whole[it] == shape[axis]).map(|it| it as isize);
    }
    ties
}
