//! The declarations that `setup` can make.

use std::marker::PhantomData;

use ndarray::{ArcArray, Array, ArrayViewD, Axis, Dimension, Slice};

use super::declaration::{Declaration, Domain, InputSpec, OutputForm, OutputSpec, SummarySpec};
use super::handles::{rows_dim, whole_dim};
use super::{Blocks, Describable, Description, Edge, Input, Output, Reduction, Summable, Summary};
use crate::array::{DType, Element, check_conversion, checked_bytes, constant_bytes, shape_text};
use crate::error::{Context, Error, Result};
use crate::reduce::{Operation, ReductionSpec};
use crate::source::{ArrayPath, Inputs, Selection};

/// HDF5 allows 32 axes, and a compressed shard needs one of them.
const MAX_AXES: usize = 31;
/// Far above any real result, and low enough that sums of sizes cannot overflow.
const MAX_RESULT_BYTES: usize = 1 << 56;

/// Where [`Process::setup`](super::Process::setup) declares what it reads and writes.
///
/// First say what the units are, with one of [`positions`](Plan::positions),
/// [`blocks`](Plan::blocks) and [`indices`](Plan::indices); then declare the results.
pub struct Plan<'p> {
    inputs: &'p Inputs,
    has_domain: bool,
    declared: Declaration,
}

/// The units.
impl Plan<'_> {
    /// Each unit is a box of positions. The hook's view has one row per position, followed by the
    /// signal axes, which `Ix2` flattens.
    ///
    /// The values are converted to `T`. Dropping imaginary parts or fractions is refused, and an
    /// integer out of `T`'s range is an error.
    pub fn positions<T: Element, D: Dimension>(&mut self) -> Result<Input<T, D>> {
        self.set_domain(Domain::Positions)?;
        self.add_input(self.inputs.main()?.clone())
    }

    /// Each unit is one N-d block. The hook's view is the block with its halo.
    pub fn blocks<T: Element, D: Dimension>(&mut self, blocks: Blocks) -> Result<Input<T, D>> {
        let main = self.inputs.main()?;
        let halo = blocks.halo.as_ref().map(|(widths, _)| widths);
        for (what, lengths) in [("block shape", blocks.shape.as_ref()), ("halo", halo)] {
            if let Some(lengths) = lengths.filter(|lengths| lengths.len() != main.shape.len()) {
                let (lengths, shape) = (shape_text(lengths), shape_text(&main.shape));
                return Err(Error::input(format!(
                    "the {what} {lengths} does not fit an input of shape {shape}"
                )));
            }
        }
        if blocks.shape.as_ref().is_some_and(|shape| shape.contains(&0)) {
            return Err(Error::usage("a block cannot have an axis of length 0"));
        }
        if let Some(widths) = halo {
            let padded = main
                .shape
                .iter()
                .zip(widths)
                .map(|(len, width)| width.saturating_mul(2).saturating_add(*len));
            check_size("the halo", &padded.collect::<Vec<_>>(), T::DTYPE)?;
        }
        self.set_domain(Domain::Blocks(blocks))?;
        self.add_input(main.clone())
    }

    /// The job has no input, and its positions are the indices of an array of `shape`.
    pub fn indices(&mut self, shape: impl AsRef<[usize]>) -> Result<()> {
        if let Some(main) = &self.inputs.main {
            let path = &main.source.info().path;
            return Err(Error::usage(format!("this process takes no input, but was given {path}")));
        }
        check_size("the index range", shape.as_ref(), DType::U8)?;
        self.set_domain(Domain::Indices(shape.as_ref().to_vec()))
    }

    /// Asks for units of up to `positions`: fewer where each is costly. `--unit-size` overrides it.
    pub fn unit_size(&mut self, positions: usize) {
        self.declared.unit_size = Some(positions);
    }

    /// Says that the hook needs `multiplier` times the memory of its inputs and outputs, for
    /// temporaries. At least 1, the default. `--memory-multiplier` overrides it.
    pub fn memory_multiplier(&mut self, multiplier: f64) {
        self.declared.memory_multiplier = multiplier;
    }

    /// Counts `bytes` of scratch space in each thread's state against the memory budget.
    pub fn reserve_memory(&mut self, bytes: usize) {
        self.declared.state_bytes =
            self.declared.state_bytes.saturating_add(bytes).min(MAX_RESULT_BYTES);
    }
}

/// Further inputs.
impl Plan<'_> {
    /// The type that the input is stored in; see [`DType::dispatch`].
    pub fn stored_type(&self) -> Result<DType> {
        Ok(self.inputs.main()?.dtype())
    }

    /// A second array, read unit by unit beside the input and sliced as it is.
    ///
    /// It has the input's positions, on the same axes or on its first ones, and any signal shape.
    /// For blocks it has the input's shape.
    pub fn aligned<T: Element, D: Dimension>(&mut self, path: &ArrayPath) -> Result<Input<T, D>> {
        let selection = self.inputs.aligned(path)?;
        let shapes = [&selection, self.inputs.main()?].map(|input| &input.source.info().shape);
        if matches!(self.domain()?, Domain::Blocks(_)) && shapes[0] != shapes[1] {
            let [shape, main] = shapes.map(|shape| shape_text(shape));
            return Err(Error::input(format!(
                "{path} has shape {shape}, but the input has {main}"
            )));
        }
        self.add_input(selection)
    }

    /// A small array, read whole and once, and shared by the threads.
    pub fn side<T: Element, D: Dimension>(&mut self, path: &ArrayPath) -> Result<ArcArray<T, D>> {
        let values = self.inputs.side::<T>(path)?;
        let dim: D = whole_dim(values.shape()).context(|| format!("side input {path}"))?;
        Ok(values.into_shape_with_order(dim)?)
    }

    /// A list of strings, such as labels for [`Coordinate`](super::Coordinate): an HDF5 dataset,
    /// or an attribute in HDF5 or Zarr, which is named as `FILE::/path/to/object@attribute`.
    pub fn side_strings(&mut self, path: &ArrayPath) -> Result<Vec<String>> {
        self.inputs.side_strings(path)
    }

    /// Cuts the last axes of a side input as `--select` cuts the signal axes, so that darks and
    /// flats match the frames that the hook sees.
    pub fn select_signal<'a, T>(&self, mut side: ArrayViewD<'a, T>) -> Result<ArrayViewD<'a, T>> {
        let main = self.inputs.main()?;
        let axes: Vec<_> = (0..main.slices.len()).filter(|&axis| main.is_signal[axis]).collect();
        let signal_shape: Vec<_> =
            axes.iter().map(|&axis| main.source.info().shape[axis]).collect();
        if !side.shape().ends_with(&signal_shape) {
            let (shape, signal) = (shape_text(side.shape()), shape_text(&signal_shape));
            return Err(Error::input(format!(
                "the shape {shape} does not end in the signal shape, {signal}"
            )));
        }
        let leading = side.ndim() - axes.len();
        for (index, &axis) in axes.iter().enumerate().rev() {
            let (slice, axis) = (main.slices[axis], Axis(leading + index));
            let range = if slice.step > 0 {
                Slice::from(slice.first..)
            } else {
                Slice::from(..=slice.first)
            };
            side.slice_axis_inplace(axis, range.step_by(slice.step));
            side.slice_axis_inplace(axis, Slice::from(..slice.len));
            if slice.dropped {
                side = side.remove_axis(axis);
            }
        }
        Ok(side)
    }

    /// The measurement at the first position that is not masked, if there is one. It is the same
    /// on every rank, so it can serve as a reference to subtract. `Ix1` flattens it.
    pub fn first_measurement<T: Element, D: Dimension>(&self) -> Result<Option<Array<T, D>>> {
        let dim: D = whole_dim(&self.inputs.main()?.signal_shape())?;
        let values = self.inputs.first_measurement()?;
        Ok(values.map(|values| Array::from_shape_vec(dim, values)).transpose()?)
    }
}

/// The results. Each is stored as `/results/NAME`.
impl Plan<'_> {
    /// A result with an array of shape `item` for each position, block or index; `[]` is one value.
    ///
    /// The hook's view has one row per position (for a block, one row), followed by the item's
    /// axes, which `Ix2` flattens. `Ix1` suits single values.
    pub fn output<T: Element, D: Dimension>(
        &mut self,
        name: &str,
        item: impl AsRef<[usize]>,
    ) -> Result<Output<T, D>> {
        let item = item.as_ref().to_vec();
        self.add_output(name, OutputForm::Item(item.clone()), Some(item))
    }

    /// A result with the input's shape and axis order. The hook's view is shaped as that of the
    /// input, without any halo.
    pub fn output_like_input<T: Element, D: Dimension>(
        &mut self,
        name: &str,
    ) -> Result<Output<T, D>> {
        let signal_shape = self.inputs.main()?.signal_shape();
        let item = matches!(self.domain()?, Domain::Positions).then_some(signal_shape);
        self.add_output(name, OutputForm::LikeInput, item)
    }

    /// The sum of all units' contributions. Integers add exactly, and overflow is an error.
    /// For this and the other whole-job results, `Ix1` flattens the view.
    pub fn sum<T: Summable, D: Dimension>(
        &mut self,
        name: &str,
        shape: impl AsRef<[usize]>,
    ) -> Result<Reduction<T, D>> {
        self.add_reduction(name, Operation::Sum, shape.as_ref())
    }

    /// The least of all units' contributions. As in NumPy, a NaN wins, and complex numbers
    /// compare by real part first.
    pub fn min<T: Element, D: Dimension>(
        &mut self,
        name: &str,
        shape: impl AsRef<[usize]>,
    ) -> Result<Reduction<T, D>> {
        self.add_reduction(name, Operation::Min, shape.as_ref())
    }

    /// The greatest of all units' contributions; see [`Plan::min`].
    pub fn max<T: Element, D: Dimension>(
        &mut self,
        name: &str,
        shape: impl AsRef<[usize]>,
    ) -> Result<Reduction<T, D>> {
        self.add_reduction(name, Operation::Max, shape.as_ref())
    }

    /// Keeps a reduction out of the results, where only `finish` needs it.
    pub fn hide<T, D>(&mut self, reduction: &Reduction<T, D>) {
        self.declared.hidden.push(reduction.name.clone());
    }

    /// A result that [`Process::finish`](super::Process::finish) derives, such as a mean.
    pub fn summary<T: Element, D: Dimension>(
        &mut self,
        name: &str,
        shape: impl AsRef<[usize]>,
    ) -> Result<Summary<T, D>> {
        let (name, shape) = (self.new_name(name)?, shape.as_ref().to_vec());
        check_size(&name, &shape, T::DTYPE)?;
        let dim = whole_dim(&shape).context(|| format!("summary '{name}'"))?;
        self.declared.summaries.push(SummarySpec { name: name.clone(), dtype: T::DTYPE, shape });
        Ok(Summary { index: self.declared.summaries.len() - 1, name, dim, types: PhantomData })
    }

    /// Gives a result units, a long name and axes, which the merged files then carry.
    pub fn describe(&mut self, result: &impl Describable) -> Description<'_> {
        let name = result.result_name().to_owned();
        let signal_axes = (self.declared.main().iter())
            .flat_map(|main| main.signal_axes.iter().map(|&axis| (axis, main.shape[axis])))
            .collect();
        let shape = self.declared.item_shape(&name).unwrap_or_default();
        let described = self.declared.descriptions.entry(name.clone()).or_default();
        Description { name, shape, signal_axes, described }
    }
}

impl<'p> Plan<'p> {
    pub(super) fn new(inputs: &'p Inputs) -> Self {
        Self { inputs, has_domain: false, declared: Declaration::default() }
    }

    pub(super) fn into_declaration(self) -> Result<Declaration> {
        self.domain()?;
        Ok(self.declared)
    }

    fn domain(&self) -> Result<&Domain> {
        let unset =
            || Error::new("setup must first call one of Plan::positions, blocks and indices");
        self.has_domain.then_some(&self.declared.domain).ok_or_else(unset)
    }

    fn set_domain(&mut self, domain: Domain) -> Result<()> {
        if std::mem::replace(&mut self.has_domain, true) {
            return Err(Error::new(
                "setup may call only one of Plan::positions, blocks and indices, once",
            ));
        }
        self.declared.domain = domain;
        Ok(())
    }

    fn add_input<T: Element, D: Dimension>(&mut self, selection: Selection) -> Result<Input<T, D>> {
        let path = || &selection.source.info().path;
        check_conversion(selection.dtype(), T::DTYPE).context(path)?;
        check_size("the input", &selection.shape, T::DTYPE)?;
        if let Some(Edge::Constant(value)) = self.declared.edge() {
            let unfit =
                |_| Error::usage(format!("the halo's constant, {value}, is no {}", T::DTYPE));
            constant_bytes(value, T::DTYPE).map_err(unfit)?;
        }
        let signal_shape = selection.signal_shape();
        match self.declared.domain {
            Domain::Blocks(_) => whole_dim::<D>(&selection.shape).context(path)?,
            _ => {
                rows_dim(0, &signal_shape).context(|| format!("{} (see --signal-axes)", path()))?
            }
        };
        let (shape, position_shape) = (selection.shape.clone(), selection.position_shape());
        self.declared.inputs.push(InputSpec { selection, dtype: T::DTYPE });
        Ok(Input {
            index: self.declared.inputs.len() - 1,
            shape,
            position_shape,
            signal_shape,
            types: PhantomData,
        })
    }

    fn add_output<T: Element, D: Dimension>(
        &mut self,
        name: &str,
        form: OutputForm,
        item: Option<Vec<usize>>,
    ) -> Result<Output<T, D>> {
        let name = self.new_name(name)?;
        let leading = match self.domain()? {
            Domain::Positions => self.inputs.main()?.position_shape(),
            Domain::Blocks(_) => self.inputs.main()?.shape.clone(),
            Domain::Indices(shape) => shape.clone(),
        };
        check_size(&name, &[&leading, item.as_deref().unwrap_or_default()].concat(), T::DTYPE)?;
        let dim: Result<D> =
            item.as_ref().map_or_else(|| whole_dim(&leading), |item| rows_dim(0, item));
        dim.context(|| format!("output '{name}'"))?;
        self.declared.outputs.push(OutputSpec { name: name.clone(), dtype: T::DTYPE, form });
        Ok(Output { index: self.declared.outputs.len() - 1, name, item, types: PhantomData })
    }

    fn add_reduction<T: Element, D: Dimension>(
        &mut self,
        name: &str,
        operation: Operation,
        shape: &[usize],
    ) -> Result<Reduction<T, D>> {
        let name = self.new_name(name)?;
        check_size(&name, shape, T::DTYPE)?;
        let dim = whole_dim(shape).context(|| format!("reduction '{name}'"))?;
        let spec =
            ReductionSpec { name: name.clone(), operation, dtype: T::DTYPE, shape: shape.to_vec() };
        self.declared.reductions.push(spec);
        Ok(Reduction {
            index: self.declared.reductions.len() - 1,
            name,
            operation,
            dim,
            types: PhantomData,
        })
    }

    fn new_name(&self, name: &str) -> Result<String> {
        if matches!(name, "" | "." | "..") || name.contains(['/', '\0']) {
            return Err(Error::new(format!("{name:?} cannot name a result")));
        }
        if self.declared.result_names().any(|taken| taken == name) {
            return Err(Error::new(format!("two results are named '{name}'")));
        }
        Ok(name.to_owned())
    }
}

fn check_size(name: &str, shape: &[usize], dtype: DType) -> Result<()> {
    if shape.len() > MAX_AXES {
        return Err(Error::input(format!(
            "{name} has {} axes, and the limit is {MAX_AXES}",
            shape.len()
        )));
    }
    if checked_bytes(shape, dtype.size()).is_none_or(|bytes| bytes > MAX_RESULT_BYTES) {
        return Err(Error::input(format!(
            "{name} has shape {}, past the limit of 64 PiB",
            shape_text(shape)
        )));
    }
    Ok(())
}
