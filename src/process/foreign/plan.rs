//! Carrying out a foreign `setup`'s requests.

use std::marker::PhantomData;

use ndarray::{ArcArray, Array, IxDyn};
use serde_json::{Value, json};

use super::ForeignSeen;
use super::means::Mean;
use super::requests::{Detail, Request};
use crate::array::{Buffer, DType, Element, ElementVisitor, LazyArray, Region, bytes_of, elements};
use crate::error::{Error, Result};
use crate::process::{Blocks, Coordinate, Input, Plan, Reduction, Summary, catch_panic};
use crate::source::{AxisValues, AxisVariable, Selection};

/// The counterpart of [`Plan`].
pub struct ForeignPlan<'a, 'p> {
    plan: &'a mut Plan<'p>,
    inputs: Vec<Input<u8>>,
    means: Vec<Mean>,
}

/// The answer to a request.
#[derive(Default)]
pub struct Answer {
    /// For an array, its `shape` and `dtype`.
    pub facts: Value,
    /// The array's bytes.
    pub array: Option<Box<dyn AsRef<[u8]>>>,
}

struct Bytes<T>(ArcArray<T, IxDyn>);

impl<T: Element> AsRef<[u8]> for Bytes<T> {
    fn as_ref(&self) -> &[u8] {
        bytes_of(self.0.as_slice().expect("C order"))
    }
}

impl Answer {
    fn of(facts: impl Into<Value>) -> Self {
        Self { facts: facts.into(), array: None }
    }

    fn of_array<T: Element>(values: ArcArray<T, IxDyn>) -> Self {
        let facts = json!({"shape": values.shape(), "dtype": T::DTYPE});
        Self { facts, array: Some(Box::new(Bytes(values))) }
    }
}

impl<'a, 'p> ForeignPlan<'a, 'p> {
    pub(super) fn new(plan: &'a mut Plan<'p>) -> Self {
        Self { plan, inputs: Vec::new(), means: Vec::new() }
    }

    pub(super) fn into_parts(self) -> (Vec<Input<u8>>, Vec<Mean>) {
        (self.inputs, self.means)
    }

    /// Where to note what the user's code learns from the answers' facts.
    pub fn seen(&self) -> ForeignSeen {
        ForeignSeen(self.plan.seen().clone())
    }

    /// Carries out a request, which is JSON such as `{"indices": {"shape": [9]}}`.
    pub fn request(&mut self, request: &str) -> Result<Answer> {
        let request = serde_json::from_str(request).map_err(Error::usage)?;
        catch_panic(|| match self.type_for(&request)? {
            Some(dtype) => dtype.dispatch(Typed(self, request)),
            None => self.untyped(request),
        })
    }

    /// `None` for a request that involves no elements.
    fn type_for(&self, request: &Request) -> Result<Option<DType>> {
        use Request::*;
        let inputs = &self.plan.reading;
        Ok(Some(match request {
            Positions { dtype: Some(dtype) }
            | Blocks { dtype: Some(dtype), .. }
            | Aligned { dtype: Some(dtype), .. }
            | Side { dtype: Some(dtype), .. }
            | ReferenceMeasurement { dtype: Some(dtype) }
            | Output { dtype, .. }
            | Reduction { dtype, .. }
            | Ragged { dtype, .. }
            | Location { dtype, .. }
            | Coordinate { dtype, .. }
            | Summary { dtype, .. } => *dtype,
            Positions { .. } | Blocks { .. } | ReferenceMeasurement { .. } => {
                inputs.main()?.dtype().in_numpy()
            }
            Aligned { path, by: Some(by), .. } => inputs.aligned_by(path, by)?.dtype().in_numpy(),
            Aligned { path, axes, .. } => inputs.aligned(path, axes.as_deref())?.dtype().in_numpy(),
            Side { path, .. } => inputs.side_source(path)?.info().dtype.in_numpy(),
            MissingInReference { dtype } => *dtype,
            HandedOn { name } => return Ok(inputs.inputs.handed_array(name).map(|it| it.dtype)),
            Measurement { input, .. } | BesideBox { input, .. } => {
                self.plan.declared.inputs[self.inputs[*input].index].dtype
            }
            _ => return Ok(None),
        }))
    }

    /// The array that a request is going to read.
    fn array_of(&mut self, request: &Request) -> Result<Selection> {
        let reading = &mut self.plan.reading;
        match request {
            Request::Aligned { path, by: Some(by), .. } => return reading.aligned_by(path, by),
            Request::Aligned { path, axes, .. } => return reading.aligned(path, axes.as_deref()),
            Request::Blocks { .. } => reading.use_blocks(),
            _ => {}
        }
        reading.main().cloned()
    }

    /// Takes the input of this number among all that the engine reads.
    fn handle(&mut self, index: usize) -> Answer {
        let spec = &self.plan.declared.inputs[index];
        let (selection, input) = (&spec.selection, self.plan.handle(index));
        let slices = selection.slices.iter().map(|it| json!([it.first, it.step, it.dropped]));
        let facts = json!({
            "number": self.inputs.len(),
            "dtype": spec.dtype,
            "can_be_missing": spec.flags_of().is_none() && selection.missing.is_some(),
            "shape": selection.shape,
            "signal_axes": selection.signal_axes,
            "is_of_blocks": self.plan.declared.has_blocks(),
            "stored_axes": selection.stored_axes,
            "stored_shape": selection.source.info().shape,
            "is_signal": selection.is_signal,
            "ties": selection.ties.as_ref().map(|ties| &ties.selected),
            "take": selection.take(),
            "slices": slices.collect::<Vec<_>>(),
        });
        self.inputs.push(input);
        Answer::of(facts)
    }

    fn untyped(&mut self, request: Request) -> Result<Answer> {
        let plan = &mut *self.plan;
        match request {
            Request::Values { physical: true } => plan.physical_values()?,
            Request::Values { physical: false } => plan.stored_values()?,
            Request::StoredType {} => {
                return Ok(Answer::of(plan.stored_type()?.in_numpy().to_string()));
            }
            Request::StoredAxisNamed { name } => {
                return plan.stored_axis_named(&name).map(Answer::of);
            }
            Request::Dims {} => return plan.dims().map(Answer::of),
            Request::Axis { name } => return plan.axis(&name).map(Answer::of),
            Request::SelectedAxes {} => {
                let input = plan.reading.selected()?;
                let labels = input.source.description().labels();
                let axes = input.stored_axes.iter().enumerate().map(|(axis, &it)| {
                    json!([labels.axis_name(it), input.shape[axis], input.chunk_extent(axis)])
                });
                return Ok(Answer::of(Vec::from_iter(axes)));
            }
            Request::Indices { shape } => plan.indices(shape)?,
            Request::Missing { input } => {
                let flags = plan.missing(&self.inputs[input]);
                return Ok(flags.map(|flags| self.handle(flags.index)).unwrap_or_default());
            }
            Request::OwnType(request) => {
                let array = self.array_of(&request)?;
                return Ok(Answer::of(json!([array.dtype().in_numpy(), array.missing.is_some()])));
            }
            Request::HasMissingValues {} => {
                return Ok(Answer::of(plan.reading.has_missing_values()));
            }
            Request::MissingInSide { path, axes, like_signal } => {
                let Some(mut flags) =
                    plan.reading.missing_in_side(&path, axes.as_deref(), like_signal)?
                else {
                    return Ok(Answer::default());
                };
                if like_signal {
                    let cut = plan.reading.main()?.cut_like_signal(flags.view())?;
                    flags = cut.as_standard_layout().into_owned().into();
                }
                plan.reserve_memory(flags.len());
                return Ok(Answer::of_array(flags));
            }
            Request::MissingInMeasurement { input, position } => {
                let array = &plan.declared.inputs[self.inputs[input].index].selection;
                return missing_at(plan, array, &position);
            }
            Request::MissingBesideBox { input, start, shape } => {
                let array = &plan.declared.inputs[self.inputs[input].index].selection;
                let flags = plan.reading.missing_beside_box(array, Region { start, shape })?;
                if let Some((shape, flags)) = flags {
                    return Ok(Answer::of_array(Array::from_shape_vec(shape, flags)?.into()));
                }
            }
            Request::TrackSeen { reduction } => {
                let known = plan.declared.extremes.get(&reduction).copied().flatten();
                return known.map_or_else(|| plan.track_seen(reduction), Ok).map(Answer::of);
            }
            Request::LeavesOutMissing {} => {
                plan.reading
                    .note_applied("missing values kept out of the hook's results".to_owned());
            }
            Request::SideStrings { path } => return plan.side_strings(&path).map(Answer::of),
            Request::SparsePosition { number } => {
                return plan.reading.sparse_position(number).map(Answer::of);
            }
            Request::AddRows { reduction: index, input } => {
                let spec = &plan.declared.reductions[index];
                let (name, operation) = (spec.name.clone(), spec.operation);
                let reduction =
                    Reduction::<u8> { index, name, operation, dim: IxDyn(&[]), types: PhantomData };
                plan.add_rows(&reduction, &self.inputs[input])?;
            }
            Request::Seed {} => {
                let ((seed, hook), output) = (plan.seed(), &plan.reading.inputs.output);
                return Ok(Answer::of(json!([seed, hook, output.is_updated])));
            }
            Request::PassNumber {} => return Ok(Answer::of(plan.pass_number())),
            // Nothing has that name, but the process has shown that it takes passes.
            Request::HandedOn { .. } => _ = plan.pass_number(),
            Request::DependsOn { what, value } => plan.depends_on(&what, value),
            Request::Mean(mean) => self.means.push(mean),
            Request::ServesGroupsAtOnce {} => plan.declared.serves_groups_at_once = true,
            Request::OwnFinish {} => plan.declared.has_own_finish = true,
            Request::Hide { name } => plan.declared.hidden.push(name),
            Request::Describe { name, detail } => describe(plan, name, detail)?,
            Request::RaggedLimit { bytes } => plan.ragged_limit(bytes),
            Request::UnitSize { positions } => plan.unit_size(positions),
            Request::MemoryMultiplier { multiplier } => plan.memory_multiplier(multiplier),
            Request::ReserveMemory { bytes } => plan.reserve_memory(bytes),
            Request::ReserveMemoryToFinish { bytes } => plan.reserve_memory_to_finish(bytes),
            Request::Warn { message } => plan.warn(message),
            _ => unreachable!("it has a type"),
        }
        Ok(Answer::default())
    }
}

struct Typed<'t, 'a, 'p>(&'t mut ForeignPlan<'a, 'p>, Request);

impl ElementVisitor for Typed<'_, '_, '_> {
    type Output = Result<Answer>;

    fn visit<T: Element>(self) -> Result<Answer> {
        let Self(foreign, request) = self;
        let plan = &mut *foreign.plan;
        // The interpreter keeps a copy of its own.
        let copied = |plan: &mut Plan<'_>, values: ArcArray<T, IxDyn>| {
            plan.reserve_memory(values.len() * size_of::<T>());
            Answer::of_array(values)
        };
        let input: Input<T> = match request {
            Request::Positions { .. } => plan.positions()?,
            Request::Blocks { shape, halo, edge, .. } => {
                let edge = edge.parse().map_err(|error: Error| error.within("the edge"))?;
                plan.blocks(Blocks { shape, halo: halo.map(|widths| (widths, edge)) })?
            }
            Request::Aligned { path, by: Some(by), .. } => plan.aligned_by(&path, &by)?,
            Request::Aligned { path, axes: None, .. } => plan.aligned(&path)?,
            Request::Aligned { path, axes: Some(axes), .. } => plan.aligned_along(&path, axes)?,
            Request::Side { path, axes, like_signal, .. } => {
                let values = match axes {
                    Some(axes) => plan.side_along(&path, axes)?,
                    None if like_signal => plan.side_like_signal(&path)?,
                    None => plan.side(&path)?,
                };
                return Ok(copied(plan, values));
            }
            Request::ReferenceMeasurement { .. } => {
                let values = plan.reference_measurement()?;
                return Ok(values.map(|values| copied(plan, values)).unwrap_or_default());
            }
            Request::HandedOn { name } => {
                let values = plan.handed_on(&name)?;
                return Ok(values.map(|values| copied(plan, values)).unwrap_or_default());
            }
            Request::MissingInReference { .. } => {
                let reference = plan.reading.reference::<T>()?;
                return match (reference.found, reference.filled_from) {
                    (Some((position, _)), None) => {
                        missing_at(plan, plan.reading.main()?, &position)
                    }
                    _ => Ok(Answer::default()),
                };
            }
            Request::Measurement { input, position } => {
                plan.check_memory()?;
                let spec = &plan.declared.inputs[foreign.inputs[input].index];
                let values = plan.reading.measurement::<T>(&spec.selection, &position)?;
                return Ok(Answer::of_array(
                    Array::from_shape_vec(spec.selection.signal_shape(), values)?.into(),
                ));
            }
            Request::BesideBox { input, start, shape } => {
                plan.check_memory_for_block(T::DTYPE)?;
                let array = &plan.declared.inputs[foreign.inputs[input].index].selection;
                let (shape, values) =
                    plan.reading.beside_box::<T>(array, Region { start, shape })?;
                return Ok(Answer::of_array(Array::from_shape_vec(shape, values)?.into()));
            }
            Request::Coordinate {
                result, name, axes, attributes, shape, values, labels, ..
            } => {
                let values = match labels {
                    Some(labels) => AxisValues::Labels(labels),
                    None => {
                        let mut aligned = Buffer::zeroed(values.len());
                        aligned.copy_from_slice(&values);
                        let numbers = Array::from_shape_vec(shape, elements::<T>(&aligned).into())?;
                        AxisValues::Numbers(LazyArray::of_values(numbers))
                    }
                };
                let variable = AxisVariable { name, attributes, values };
                plan.said.entry(result).or_default().coordinates.push((axes, variable));
                return Ok(Answer::default());
            }
            Request::Output { name, item, .. } => {
                let output = match item {
                    Some(item) => plan.output::<T, IxDyn>(&name, item)?,
                    None => plan.output_like_input(&name)?,
                };
                return Ok(Answer::of(json!({"number": output.index, "item": output.item})));
            }
            Request::Reduction { name, shape, operation, .. } => {
                return Ok(Answer::of(
                    plan.add_reduction::<T, IxDyn>(&name, operation, &shape)?.index,
                ));
            }
            Request::Ragged { name, row, .. } => {
                return Ok(Answer::of(plan.ragged::<T, IxDyn>(&name, row)?.index));
            }
            Request::Location { name, shape, operation, .. } => {
                let location = plan.add_location::<T, IxDyn>(&name, operation, &shape)?;
                return Ok(Answer::of([location.index, location.position_axes]));
            }
            Request::Summary { name, shape, .. } => {
                return Ok(Answer::of(plan.summary::<T, IxDyn>(&name, shape)?.index));
            }
            _ => unreachable!("it has no type"),
        };
        Ok(foreign.handle(input.index))
    }
}

fn missing_at(plan: &Plan<'_>, array: &Selection, position: &[usize]) -> Result<Answer> {
    let Some(flags) = plan.reading.missing_in_measurement(array, position)? else {
        return Ok(Answer::default());
    };
    Ok(Answer::of_array(Array::from_shape_vec(array.signal_shape(), flags)?.into()))
}

fn describe(plan: &mut Plan<'_>, name: String, detail: Detail) -> Result<()> {
    // Only a handle's name counts here.
    let result =
        plan.describe(&Summary::<u8> { index: 0, name, dim: IxDyn(&[]), types: PhantomData });
    let described = match detail {
        Detail::Units { units } => Ok(result.units(units)),
        Detail::UnitsLikeInput {} => Ok(result.units_like_input()),
        Detail::MarksMissing {} => Ok(result.marks_missing()),
        Detail::LongName { long_name } => Ok(result.long_name(long_name)),
        Detail::Axis { axis, name, units, values, labels } => {
            let coordinate = Coordinate { name, units, ticks: None };
            let coordinate = match (values, labels) {
                (Some(bits), _) => coordinate.values(bits.into_iter().map(f64::from_bits)),
                (_, Some(labels)) => coordinate.labels(labels),
                _ => coordinate,
            };
            result.axis(axis, coordinate)
        }
        Detail::AxisLikeSignal { axis, signal_axis } => result.axis_like_signal(axis, signal_axis),
        Detail::AxisLikeInput { axis, input_axis } => result.axis_like_input(axis, input_axis),
        Detail::AxisLikeBinnedSignal { axis, signal_axis, factor } => {
            result.axis_like_binned_signal(axis, signal_axis, factor)
        }
        Detail::AxesLikeSignal {} => result.axes_like_signal(),
    };
    described.map(drop)
}
