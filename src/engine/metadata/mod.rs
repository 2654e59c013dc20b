//! Joining what the input and the process say about the results.

mod usid;

use crate::array::{LazyArray, Region};
use crate::output::metadata::{Dimension, Field, Gathered, Names, Variable};
use crate::output::{ResultAxis, ResultLayout, Total, result_path};
use crate::process::{Coordinate, Declaration, DescribedAxis, OutputForm, Ticks, Units};
use crate::source::{AxisValues, AxisVariable, Declared, InputAxis, InputMetadata};

/// Where a dimension comes from. Results share the dimensions of equal origin and length.
#[derive(Clone, PartialEq)]
enum Origin<'a> {
    /// A stored axis.
    Input(usize),
    /// The same, with this many elements to each index.
    Binned(usize, usize),
    Process(&'a Coordinate),
    Plain(String),
}

struct Gatherer<'a> {
    declared: &'a Declaration,
    layout: &'a ResultLayout,
    input: InputMetadata,
    names: Names,
    /// By dimension.
    origins: Vec<Origin<'a>>,
    gathered: Gathered,
}

/// It cannot fail: what cannot be read is left out, with a warning.
pub(super) fn gather(
    process: &str,
    declared: &Declaration,
    layout: &ResultLayout,
    ragged: Vec<Total>,
) -> Gathered {
    let mut gatherer = Gatherer {
        declared,
        layout,
        input: declared
            .main()
            .map(|it| InputMetadata::read(it, declared.keeps_packing.is_some()))
            .unwrap_or_default(),
        names: Names::at_root(layout),
        origins: Vec::new(),
        gathered: Gathered::default(),
    };
    layout.fields().for_each(|(path, axes)| gatherer.add_field(path, &axes));
    for rows in &ragged {
        let axes: Vec<_> = rows.shape.iter().copied().map(ResultAxis::Whole).collect();
        gatherer.add_field(&rows.path, &axes);
    }
    gatherer.gathered.ragged = ragged;
    if let Some(input) = gatherer.input.usid.take() {
        match gatherer.usid_group(process, &input) {
            Ok(group) => gatherer.gathered.metadata.usid = Some(group),
            Err(error) => log::warn!("the results get no USID group: {error}"),
        }
    }
    gatherer.gathered
}

impl<'a> Gatherer<'a> {
    fn add_field(&mut self, path: &str, axes: &[ResultAxis]) {
        let (declared, main) = (self.declared, self.declared.main());
        let mut field = Field {
            path: path.to_owned(),
            attributes: [].into(),
            numbers: [].into(),
            dimensions: Vec::new(),
        };
        let described = declared.descriptions.get(field.name());
        let described = described.filter(|_| path == result_path(field.name()));
        let is_like_input = declared.outputs.iter().any(|output| {
            result_path(&output.name) == path && matches!(output.form, OutputForm::LikeInput)
        });
        let leading = match self.layout.ragged.iter().any(|result| result.path == path) {
            true => 1,
            false => axes.iter().filter(|axis| !matches!(axis, ResultAxis::Whole(_))).count(),
        };

        for (index, &axis) in axes.iter().enumerate() {
            // Its place among the axes that the process describes, and among the input's.
            let (item_axis, input_axis) = match (main, axis) {
                (Some(main), _) if is_like_input => {
                    (main.signal_axes.iter().position(|&signal| signal == index), Some(index))
                }
                (Some(main), ResultAxis::Span(axis)) => (None, Some(main.position_axes[axis])),
                _ => (index.checked_sub(leading), None),
            };
            let (plain, len) = self.layout.plain_axis(field.name(), index, axis);
            let of_input = |axis: usize| Some(Origin::Input(main?.stored_axes[axis]));
            let origin = match item_axis.and_then(|axis| described?.axes.get(&axis)) {
                Some(DescribedAxis::Own(coordinate)) => Some(Origin::Process(coordinate)),
                Some(DescribedAxis::Input(axis)) => of_input(*axis),
                Some(&DescribedAxis::Binned(axis, factor)) => {
                    main.map(|main| Origin::Binned(main.stored_axes[axis], factor))
                }
                None => input_axis.and_then(of_input),
            };
            let dimension = self.dimension(origin.unwrap_or(Origin::Plain(plain)), len, &field);
            field.dimensions.push(dimension);
        }

        let (units, inherited_name) = match described.and_then(|it| it.units.as_ref()) {
            Some(Units::Own(units)) => (Some(units), None),
            Some(Units::Input) => {
                (self.input.units.as_ref(), self.input.long_name.as_ref().filter(|_| is_like_input))
            }
            None => (None, None),
        };
        let long_name = described.and_then(|it| it.long_name.as_ref()).or(inherited_name);
        for (name, text) in [("units", units), ("long_name", long_name)] {
            field.attributes.extend(text.map(|text| (name.to_owned(), text.clone())));
        }
        if let Some(main) =
            main.filter(|_| declared.keeps_packing.iter().any(|it| result_path(it) == path))
        {
            let of_values = &main.source.about().declared;
            field.numbers = of_values.attributes_for(main.dtype());
            field
                .attributes
                .extend(of_values.is_unsigned.then(|| ("_Unsigned".into(), "true".into())));
        }
        if described.is_some_and(|it| it.marks_missing)
            && let Some(column) = self.layout.columns.iter().find(|column| column.path == path)
        {
            field.numbers = Declared::marking_missing(column.dtype).attributes;
        }
        self.gathered.metadata.fields.push(field);
    }

    /// xarray cannot work with one dimension twice in a result, so a second use makes a second.
    fn dimension(&mut self, origin: Origin<'a>, len: usize, field: &Field) -> usize {
        let dimensions = &self.gathered.metadata.dimensions;
        let fits = |&index: &usize| {
            self.origins[index] == origin
                && dimensions[index].len == len
                && !field.dimensions.contains(&index)
        };
        if let Some(index) = (0..dimensions.len()).find(fits) {
            return index;
        }
        let (InputAxis { name, coordinate, extras }, plain) = match &origin {
            Origin::Input(axis) => (self.input.axes[*axis].clone(), format!("dim_{axis}")),
            &Origin::Binned(axis, factor) => {
                (binned(&self.input.axes[axis], factor), format!("dim_{axis}"))
            }
            Origin::Process(coordinate) => (axis_of(coordinate), coordinate.name.clone()),
            Origin::Plain(name) => (InputAxis::default(), name.clone()),
        };
        let name = self.names.unique(&name.unwrap_or(plain));
        let mut variables =
            Vec::from_iter(coordinate.and_then(|it| self.variable(name.clone(), it)));
        for extra in extras {
            let name = self.names.unique(&extra.name);
            variables.extend(self.variable(name, extra));
        }
        self.gathered.metadata.dimensions.push(Dimension { name, len, variables });
        self.origins.push(origin);
        self.origins.len() - 1
    }

    fn variable(&mut self, name: String, found: AxisVariable) -> Option<Variable> {
        let labels = match found.values {
            AxisValues::Labels(labels) => Some(labels),
            AxisValues::Numbers(numbers) => {
                let stored = self.gathered.store(name.clone(), &numbers);
                let warn = |error: &_| log::warn!("ignoring the values of axis '{name}': {error}");
                self.gathered.metadata.arrays.push(stored.inspect_err(warn).ok()?);
                None
            }
        };
        Some(Variable { name, attributes: found.attributes, labels })
    }
}

/// Each value is the mean of those in its bin. Labels have none.
fn binned(axis: &InputAxis, factor: usize) -> InputAxis {
    let of_variable = |variable: &AxisVariable| {
        let AxisValues::Numbers(numbers) = &variable.values else { return None };
        let warn =
            |error: &_| log::warn!("ignoring the values of axis '{}': {error}", variable.name);
        let values = numbers.read_floats(&Region::whole(&numbers.shape)).inspect_err(warn).ok()?;
        let count = values.len() / factor;
        let mean =
            move |bin: usize| values[bin * factor..][..factor].iter().sum::<f64>() / factor as f64;
        Some(AxisVariable {
            values: AxisValues::Numbers(LazyArray::from_fn(count, mean)),
            ..variable.clone()
        })
    };
    let extras = axis.extras.iter().filter_map(of_variable).collect();
    InputAxis {
        name: axis.name.clone(),
        coordinate: axis.coordinate.as_ref().and_then(of_variable),
        extras,
    }
}

fn axis_of(Coordinate { name, units, ticks }: &Coordinate) -> InputAxis {
    let values = ticks.clone().map(|ticks| match ticks {
        Ticks::Labels(labels) => AxisValues::Labels(labels),
        Ticks::Values(values) => {
            AxisValues::Numbers(LazyArray::from_fn(values.len(), move |index| values[index]))
        }
    });
    let attributes = units.iter().map(|units| ("units".to_owned(), units.clone())).collect();
    let coordinate = values.map(|values| AxisVariable { name: name.clone(), attributes, values });
    InputAxis { coordinate, ..InputAxis::default() }
}
