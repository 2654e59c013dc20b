//! Making each result's description, from the input's and from what the process has said.

use std::collections::BTreeMap;

use crate::array::{DType, LazyArray};
use crate::error::Result;
use crate::process::description::{Described, DescribedAxis, Ticks, Units};
use crate::process::{Coordinate, Declaration, OutputForm};
use crate::source::{
    ArrayDescription, ArrayLabels, AxisValues, AxisVariable, Declared, DeclaredMask, View,
};

/// For each axis of a result, what it is.
type Axes = Vec<Option<DescribedAxis>>;

impl Declaration {
    /// Describes the status and every result.
    pub(super) fn describe(&mut self, mut said: BTreeMap<String, Described>) -> Result<()> {
        let input = self.main().map(|main| main.description()).unwrap_or_default();
        let status = Described::default();
        self.status = labelled(&input, self.leading_axes(), &status, false);
        let mut results = BTreeMap::new();
        for (name, dtype) in self.result_types() {
            let mut said = said.remove(name).unwrap_or_default();
            let output = self.outputs.iter().find(|output| output.name == *name);
            let is_like_input = output.is_some_and(|it| matches!(it.form, OutputForm::LikeInput));
            let mut values = said.values.clone().unwrap_or_else(|| self.usual_values(dtype));
            if is_like_input && self.has_blocks() {
                values = values.with_stand_in(self.mask_within_blocks()?);
            }
            let mut axes = self.axes_of(name, &said, output.map(|it| &it.form));
            let is_total = output.is_none() && self.ragged.iter().all(|it| it.name != *name);
            let is_of_series =
                output.is_some_and(|it| matches!(it.form, OutputForm::OfSeries { .. }));
            let groups = match &self.series {
                Some(series) => series.groups.clone().filter(|_| is_of_series),
                None => self.groups.clone().filter(|_| is_total),
            };
            if groups.is_some() {
                axes.insert(0, None);
            }
            let leading = match is_of_series {
                true => usize::from(groups.is_some()),
                false => axes.len() - self.item_shape(name).unwrap_or_default().len(),
            };
            said.coordinates.iter_mut().flat_map(|it| &mut it.0).for_each(|axis| *axis += leading);
            let mut description = labelled(&input, axes, &said, is_like_input);
            if let Some(groups) = groups {
                description = description.with_labels(move |labels| {
                    let mut labels = labels.clone();
                    labels.names.insert(0, groups.name().to_owned());
                    labels.coordinates.insert(0, (vec![0], groups.coordinate()));
                    labels
                });
            }
            results.insert(name.clone(), description.with_values(values));
        }
        self.results = results;
        Ok(())
    }

    /// A missing value reaches a hook as NaN, and so becomes a NaN in its results.
    fn usual_values(&self, dtype: DType) -> Declared {
        match dtype.part().is_float() && self.reads.notes.has_missing_values {
            true => Declared::marking_missing(dtype),
            false => Declared::default(),
        }
    }

    /// The status has one entry for a block, and so cannot tell which of its positions are masked.
    fn mask_within_blocks(&self) -> Result<Option<DeclaredMask>> {
        let (Some(main), Some(mask)) = (self.main(), &self.mask) else { return Ok(None) };
        let zeros = DeclaredMask::zeros_of("the job's mask", mask.clone())?.of_positions();
        Ok(zeros.moved(main.shape.len(), |axis| main.position_axes.binary_search(&axis).ok()))
    }

    /// Those of the status.
    fn leading_axes(&self) -> Axes {
        match (&self.domain, self.main()) {
            (super::Domain::Indices(shape), _) => vec![None; shape.len()],
            (_, Some(main)) if self.has_blocks() => vec![None; main.shape.len()],
            (_, main) => {
                let axes = main.iter().flat_map(|main| &main.position_axes);
                axes.map(|&axis| Some(DescribedAxis::Input(axis))).collect()
            }
        }
    }

    /// A result in the signal's shape has the signal's axes, unless the process has named any.
    fn axes_of(&self, name: &str, said: &Described, form: Option<&OutputForm>) -> Axes {
        let (item, is_ragged) = (
            self.item_shape(name).unwrap_or_default(),
            self.ragged.iter().any(|it| it.name == name),
        );
        let like_signal = self
            .main()
            .filter(|main| said.axes.is_empty() && !is_ragged && main.signal_shape() == item);
        let of_item = |index: usize| {
            let of_signal = like_signal.map(|main| DescribedAxis::Input(main.signal_axes[index]));
            said.axes.get(&index).cloned().or(of_signal)
        };
        let leading = match (form, self.main()) {
            (Some(OutputForm::LikeInput), Some(main)) => {
                let of_axis = |axis| {
                    let own = main.signal_axes.binary_search(&axis).ok().and_then(of_item);
                    own.or(Some(DescribedAxis::Input(axis)))
                };
                return (0..main.shape.len()).map(of_axis).collect();
            }
            (Some(OutputForm::OfSeries { .. }), _) => {
                let own = (0..item.len()).map(|index| said.axes.get(&index).cloned());
                return own.chain(self.leading_axes()).collect();
            }
            (Some(_), _) => self.leading_axes(),
            (None, _) => vec![None; usize::from(is_ragged)],
        };
        leading.into_iter().chain((0..item.len()).map(of_item)).collect()
    }
}

/// A description that declares nothing of the values.
fn labelled(
    input: &ArrayDescription,
    axes: Axes,
    said: &Described,
    is_like_input: bool,
) -> ArrayDescription {
    // The units of packed values are those of the unpacked ones.
    let has_units =
        !input.values.is_packed() || said.values.as_ref().is_some_and(Declared::is_packed);
    let (units, long_name) = (said.units.clone(), said.long_name.clone());
    let coordinates = said.coordinates.clone();
    input.with_values(Declared::default()).with_labels(move |input| {
        let (units, inherited_name) = match units {
            Some(Units::Own(units)) => (Some(units), None),
            Some(Units::Input) if has_units => (input.units.clone(), input.long_name.clone()),
            Some(Units::Input) => (None, input.long_name.clone()),
            None => (None, None),
        };
        let long_name = if is_like_input { long_name.or(inherited_name) } else { long_name };
        let mut labels = ArrayLabels { units, long_name, ..along(input, &axes) };
        labels.coordinates.extend(coordinates);
        labels
    })
}

/// The names and the coordinates of these axes.
fn along(input: &ArrayLabels, axes: &Axes) -> ArrayLabels {
    let origins = Vec::from_iter(axes.iter().map(|axis| match *axis {
        Some(DescribedAxis::Input(origin) | DescribedAxis::Binned(origin, _)) => Some(origin),
        _ => None,
    }));
    // One axis of the input may serve twice, as in a covariance, and a view takes each only once.
    let is_again =
        |axis: usize| origins[axis].is_some() && origins[..axis].contains(&origins[axis]);
    let only = |is_wanted: &dyn Fn(usize) -> bool| {
        let origins =
            (0..axes.len()).map(|axis| if is_wanted(axis) { origins[axis] } else { None });
        input.through(&View::Rearranged(origins.collect()))
    };
    let mut labels = only(&|axis| !is_again(axis));
    for again in (0..axes.len()).filter(|&axis| is_again(axis)).map(|it| only(&|axis| axis == it)) {
        labels.names.extend(again.names);
        labels.coordinates.extend(again.coordinates);
    }
    for (axis, described) in axes.iter().enumerate() {
        match described {
            &Some(DescribedAxis::Binned(_, factor)) => {
                labels = labels.through(&View::Binned { axis, factor });
            }
            Some(DescribedAxis::Own(own)) => {
                labels.names.insert(axis, own.name.clone());
                labels.coordinates.extend(variable_of(own).map(|it| (vec![axis], it)));
            }
            _ => {}
        }
    }
    labels
}

fn variable_of(Coordinate { name, units, ticks }: &Coordinate) -> Option<AxisVariable> {
    let values = match ticks.clone()? {
        Ticks::Labels(labels) => AxisValues::Labels(labels),
        Ticks::Values(values) => {
            AxisValues::Numbers(LazyArray::from_fn(values.len(), move |index| values[index]))
        }
    };
    let attributes = units.iter().map(|units| ("units".to_owned(), units.clone())).collect();
    Some(AxisVariable { name: name.clone(), attributes, values })
}
