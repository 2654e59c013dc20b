//! Putting the results' descriptions together, as the merged files store them.

mod image;
mod kept_results;
mod usid;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

pub(super) use self::image::image_of;
use self::kept_results::KeptResult;
pub(super) use self::kept_results::KeptStage;
use crate::array::{Buffer, DType, LazyArray, bytes_of, nonzero};
use crate::error::Result;
use crate::output::metadata::{Dimension, Field, Gathered, Names, Spanning, Variable};
use crate::output::{Marks, ResultAxis, ResultLayout, Total, digest_of, result_path};
use crate::process::{Declaration, OutputForm};
use crate::source::{
    ArrayDescription, ArrayLabels, AxisValues, AxisVariable, Declared, DeclaredMask,
};

/// What the job has come to, besides its declaration.
pub(super) struct Outcome<'a> {
    /// Some position is failed or masked.
    pub lacks_positions: bool,
    /// By name, for the whole-job results in which `finish` has found values missing.
    pub values: BTreeMap<String, Declared>,
    /// By group, the positions that are done.
    pub done: Vec<u64>,
    pub ragged: Vec<Total>,
    pub kept: &'a [KeptStage],
}

struct Gatherer<'a> {
    layout: &'a ResultLayout,
    names: Names,
    /// By dimension, a digest of its name, length and values. Results share those that are equal.
    dimensions: Vec<String>,
    /// The same, by spanning variable.
    spanning: Vec<String>,
    warnings: Vec<String>,
    gathered: Gathered,
}

/// An axis that cannot be read is left out, with a warning.
pub(super) fn gather(
    process: &str,
    declared: &Declaration,
    layout: &ResultLayout,
    outcome: Outcome<'_>,
) -> Result<Gathered> {
    let input = declared.main().map(|main| main.description()).unwrap_or_default();
    let own = layout.arrays().chain(outcome.ragged.iter().cloned());
    let kept = kept_results::open_all(outcome.kept, own.map(|array| array.path).collect())?;
    let mut names = Names::at_root(layout);
    kept.iter().for_each(|result| names.reserve(result.field.name()));
    let mut gatherer = Gatherer {
        layout,
        names,
        dimensions: Vec::new(),
        spanning: Vec::new(),
        warnings: input.labels().warnings.clone(),
        gathered: Gathered::default(),
    };
    gatherer.name_groups(declared, input.labels())?;
    let whole = |rows: &Total| rows.shape.iter().copied().map(ResultAxis::Whole).collect();
    let ragged = outcome.ragged.iter().map(|rows| (&rows.path[..], whole(rows)));
    let types = layout.arrays().chain(outcome.ragged.iter().cloned()).map(|array| array.dtype);
    for (index, ((path, axes), dtype)) in layout.fields().chain(ragged).zip(types).enumerate() {
        let name = path.strip_prefix(&result_path(""));
        let description = name.and_then(|it| declared.results.get(it)).unwrap_or(&declared.status);
        let found = name.and_then(|it| outcome.values.get(it));
        let description = description.with_values(found.unwrap_or(&description.values).clone());
        // A job that began before format 3 goes on with 0 where nothing was computed.
        let stand_in = match layout.columns.get(index) {
            _ if description.values.has_stand_in => Marks::stand_in(dtype),
            Some(column) if outcome.lacks_positions => column.marks.fill.clone(),
            _ => None,
        };
        let mut field = gatherer.field(path, &axes, &description)?;
        field.declare(&Marks::of_attributes(&description.values), stand_in);
        field.stacked_axes = stacked_axes(declared, layout, path);
        gatherer.gathered.metadata.fields.push(field);
    }
    // The groups of an earlier stage share their axis with those of the last, whose counts differ.
    if declared.next_stage.is_none() {
        let mut outputs = declared.outputs.iter();
        let output = outputs.find(|it| matches!(it.form, OutputForm::OfSeries { .. }));
        let series = declared.series.as_ref().filter(|it| it.groups.is_some());
        if let Some((series, output)) = series.zip(output) {
            gatherer.add_counts(&result_path(&output.name), series.counts.clone())?;
        } else if let Some((total, _)) = layout.totals.first().zip(layout.groups) {
            gatherer.add_counts(&total.path, outcome.done)?;
        }
    }
    gatherer.gathered.ragged = outcome.ragged;
    kept.into_iter().try_for_each(|result| gatherer.add_kept(result))?;
    // A selection's labels have only the coordinates that lie along its axes.
    let whole = declared.main().map(|main| main.source.description().labels());
    for (_, variable) in whole.iter().flat_map(|it| &it.coordinates).filter(|it| it.0.is_empty()) {
        gatherer.add_coordinate(variable, Vec::new())?;
    }
    if let Some(usid) = &input.labels().usid {
        match gatherer.usid_group(process, input.labels(), usid) {
            Ok(group) => gatherer.gathered.metadata.usid = Some(group),
            Err(error) => gatherer.warn(format!("the results get no USID group: {error}")),
        }
    }
    gatherer.warnings.iter().for_each(|warning| log::warn!("{warning}"));
    Ok(gatherer.gathered)
}

/// The axes of a whole-job result that come before the signal's shape, or else that of the groups.
fn stacked_axes(declared: &Declaration, layout: &ResultLayout, path: &str) -> Option<NonZeroUsize> {
    let total = layout.totals.iter().find(|total| total.path == path)?;
    let of_groups = usize::from(layout.groups.is_some());
    let signal = declared.main().map(|main| main.signal_shape()).filter(|it| !it.is_empty());
    let before = signal.and_then(|signal| total.shape.strip_suffix(&signal[..]).map(<[_]>::len));
    NonZeroUsize::new(before.unwrap_or(0).max(of_groups))
}

impl Gatherer<'_> {
    fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    fn field(
        &mut self,
        path: &str,
        axes: &[ResultAxis],
        description: &ArrayDescription,
    ) -> Result<Field> {
        let (labels, mut field) = (description.labels(), Field::new(path));
        for (index, &axis) in axes.iter().enumerate() {
            let (plain, len) = self.layout.plain_axis(field.name(), index, axis);
            let name = labels.names.get(&index).unwrap_or(&plain);
            let dimension = self.dimension((name, len), labels, index, &field.dimensions)?;
            field.dimensions.push(dimension);
        }
        for (name, text) in [("units", &labels.units), ("long_name", &labels.long_name)] {
            field.attributes.extend(text.clone().map(|text| (name.to_owned(), text)));
        }
        for (axes, variable) in labels.coordinates.iter().filter(|(axes, _)| axes.len() > 1) {
            let dimensions = Vec::from_iter(axes.iter().map(|&axis| field.dimensions[axis]));
            self.add_coordinate(variable, dimensions)?;
        }
        description.values.masks.iter().try_for_each(|mask| self.add_mask(&mut field, mask))?;
        Ok(field)
    }

    fn add_coordinate(&mut self, variable: &AxisVariable, dimensions: Vec<usize>) -> Result<()> {
        let digest = self.digest(variable).map(|it| digest_of(&(it, &dimensions)));
        if let Some(digest) = digest.filter(|it| !self.spanning.contains(it)) {
            let name = self.names.unique(&variable.name);
            let variable = self.variable(name, variable)?;
            self.add_spanning(digest, Spanning { variable, dimensions, is_coordinate: true });
        }
        Ok(())
    }

    /// Gives the groups their name before the coordinate that they come from can take it. An axis
    /// of the input keeps its own.
    fn name_groups(&mut self, declared: &Declaration, input: &ArrayLabels) -> Result<()> {
        let groups = match &declared.series {
            Some(series) => series.groups.as_ref(),
            None => declared.groups.as_ref().filter(|_| self.layout.groups.is_some()),
        };
        if let Some(groups) = groups
            && input.names.values().all(|name| name != groups.name())
        {
            let labels = ArrayLabels {
                names: [(0, groups.name().to_owned())].into(),
                coordinates: vec![(vec![0], groups.coordinate())],
                ..ArrayLabels::default()
            };
            self.dimension((groups.name(), groups.count()), &labels, 0, &[])?;
        }
        Ok(())
    }

    /// A coordinate along the groups, which are the first axis of the result at `path`.
    fn add_counts(&mut self, path: &str, done: Vec<u64>) -> Result<()> {
        let mut fields = self.gathered.metadata.fields.iter();
        let groups = fields.find(|it| it.path == path).expect("it was added").dimensions[0];
        let values = LazyArray::of_values(ndarray::Array1::from(done).into_dyn());
        let attributes = [("long_name".to_owned(), "the positions that were computed".to_owned())];
        let (name, values) = ("positions_done".to_owned(), AxisValues::Numbers(values));
        let counts = AxisVariable { name, attributes: attributes.into(), values };
        self.add_coordinate(&counts, vec![groups])
    }

    fn add_kept(&mut self, KeptResult { field, values, description }: KeptResult) -> Result<()> {
        let (path, dtype, shape) = (field.path.clone(), values.dtype, values.shape.clone());
        let axes = Vec::from_iter(shape.iter().copied().map(ResultAxis::Whole));
        let Field { dimensions, masks, .. } = self.field(&path, &axes, &description)?;
        self.gathered.metadata.fields.push(Field { dimensions, masks, ..field });
        self.gathered.kept.push((Total { path, dtype, shape }, values));
        Ok(())
    }

    fn add_spanning(&mut self, digest: String, spanning: Spanning) {
        self.spanning.push(digest);
        self.gathered.metadata.spanning.push(spanning);
    }

    fn add_mask(&mut self, field: &mut Field, mask: &DeclaredMask) -> Result<()> {
        let name = self.names.unique(&format!("{}_missing", field.name()));
        let values = AxisValues::Numbers(as_zeros_and_ones(mask.open()?));
        let attributes = [("long_name".to_owned(), format!("1 where {} is missing", field.name()))];
        let found = AxisVariable { name: name.clone(), attributes: attributes.into(), values };
        let variable = self.variable(name.clone(), &found)?;
        let dimensions = mask.axes.iter().map(|&axis| field.dimensions[axis]).collect();
        self.add_spanning(String::new(), Spanning { variable, dimensions, is_coordinate: false });
        field.masks.push((name, mask.axes.clone(), mask.is_of_positions));
        Ok(())
    }

    /// Those that can be read, and a digest of all that makes the dimension what it is.
    fn variables_along<'l>(
        &mut self,
        (name, len): (&str, usize),
        labels: &'l ArrayLabels,
        axis: usize,
    ) -> (Vec<&'l AxisVariable>, String) {
        let along = labels.coordinates.iter().filter(|(axes, _)| *axes == [axis]);
        let (variables, digests): (Vec<_>, Vec<_>) =
            along.filter_map(|(_, it)| Some((it, self.digest(it)?))).unzip();
        (variables, digest_of(&(name, len, digests)))
    }

    /// xarray cannot work with one dimension twice in a result, so a second use makes a second.
    fn dimension(
        &mut self,
        (wanted, len): (&str, usize),
        labels: &ArrayLabels,
        axis: usize,
        taken: &[usize],
    ) -> Result<usize> {
        let (found, digest) = self.variables_along((wanted, len), labels, axis);
        let fits = |index: &usize| self.dimensions[*index] == digest && !taken.contains(index);
        if let Some(index) = (0..self.dimensions.len()).find(fits) {
            return Ok(index);
        }
        let (name, mut variables) = (self.names.unique(wanted), Vec::new());
        for variable in found {
            let is_own = labels.coordinate(axis).is_some_and(|own| std::ptr::eq(own, variable));
            let name = if is_own { name.clone() } else { self.names.unique(&variable.name) };
            variables.push(self.variable(name, variable)?);
        }
        self.gathered.metadata.dimensions.push(Dimension { name, len, variables });
        self.dimensions.push(digest);
        Ok(self.dimensions.len() - 1)
    }

    /// `None`, with a warning, if its values cannot be read.
    fn digest(
        &mut self,
        AxisVariable { name, attributes, values }: &AxisVariable,
    ) -> Option<String> {
        let values = match values {
            AxisValues::Labels(labels) => digest_of(labels),
            AxisValues::Numbers(numbers) => {
                let warn =
                    |error: &_| self.warn(format!("ignoring the values of axis '{name}': {error}"));
                digest_of(&(numbers.dtype, numbers.checksum().inspect_err(warn).ok()?))
            }
        };
        Some(digest_of(&(name, attributes, values)))
    }

    fn variable(&mut self, name: String, found: &AxisVariable) -> Result<Variable> {
        let labels = match &found.values {
            AxisValues::Labels(labels) => Some(labels.clone()),
            AxisValues::Numbers(numbers) => {
                let stored = self.gathered.store(name.clone(), numbers)?;
                self.gathered.metadata.arrays.push(stored);
                None
            }
        };
        Ok(Variable { name, attributes: found.attributes.clone(), labels })
    }
}

fn as_zeros_and_ones(mask: LazyArray) -> LazyArray {
    mask.clone().derive(Some(DType::U8), mask.shape, |mask, region, target| {
        let (mut stored, mut flags) = (Buffer::default(), Vec::new());
        mask.read(region, stored.reuse(region.len() * mask.dtype.size()))?;
        nonzero(mask.dtype, &stored, &mut flags);
        target.copy_from_slice(bytes_of(&flags));
        Ok(())
    })
}
