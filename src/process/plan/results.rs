//! Declaring the results.

use std::collections::btree_map::Entry;
use std::marker::PhantomData;

use ndarray::Dimension;

use super::{Plan, check_size};
use crate::array::{Element, shape_text};
use crate::error::{Context, Error, Result};
use crate::process::declaration::{OutputSpec, RowSource, SummarySpec};
use crate::process::handles::{rows_dim, whole_dim};
use crate::process::{
    Describable, Description, Domain, Input, Output, OutputForm, Reduction, Summable, Summary,
};
use crate::reduce::{Operation, ReductionSpec, Rows, Term};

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

    /// Has the engine add every row of `input` to a reduction of the signal's size, unless the hook
    /// fails that row. The hook then adds nothing to it. For large frames this is several times as
    /// fast as a contribution, and takes less memory.
    ///
    /// A minimum or maximum must have the input's type. A sum of `f64` takes `f32`, `f64` and
    /// integers of up to 32 bits, and a sum of integers takes such integers.
    pub fn add_rows<T: Element, S: Element, D, E>(
        &mut self,
        reduction: &Reduction<T, D>,
        input: &Input<S, E>,
    ) -> Result<()> {
        self.add_terms(reduction, input, Term::Value)
    }

    pub(crate) fn add_terms<T: Element, S: Element, D, E>(
        &mut self,
        reduction: &Reduction<T, D>,
        input: &Input<S, E>,
        term: Term,
    ) -> Result<()> {
        let (spec, name) = (&self.declared.reductions[reduction.index], &reduction.name);
        let dtype = self.declared.inputs[input.index].dtype;
        let (row, row_len) = (input.signal_shape(), input.signal_len());
        let obstacle = if self.declared.has_blocks() {
            "blocks have no rows".to_owned()
        } else if spec.len() != row_len {
            format!("it has {} elements, and a row has {row_len}", spec.len())
        } else if spec.shape.len() == row.len() && spec.shape != row {
            format!("it has shape {}, and a row has {}", shape_text(&spec.shape), shape_text(row))
        } else if !Rows::can_reduce(term, dtype, spec) {
            format!("it is of {}, and the rows are of {dtype}", spec.dtype)
        } else if let Entry::Vacant(place) = self.declared.row_sources.entry(reduction.index) {
            place.insert(RowSource { input: input.index, term });
            return Ok(());
        } else {
            "it has an input's rows already".to_owned()
        };
        Err(Error::new(format!("cannot add rows to '{name}': {obstacle}")))
    }

    /// Keeps a reduction out of the results, where only `finish` needs it.
    pub fn hide<T, D>(&mut self, reduction: &Reduction<T, D>) {
        self.declared.hidden.push(reduction.name.clone());
    }

    /// A result that [`Process::finish`](crate::Process::finish) derives, such as a mean.
    pub fn summary<T: Element, D: Dimension>(
        &mut self,
        name: &str,
        shape: impl AsRef<[usize]>,
    ) -> Result<Summary<T, D>> {
        let (name, shape) = (self.new_name(name)?, shape.as_ref().to_vec());
        check_size(&name, &shape, T::DTYPE)?;
        let dim = whole_dim(&shape).with_context(|| format!("summary '{name}'"))?;
        self.declared.summaries.push(SummarySpec { name: name.clone(), dtype: T::DTYPE, shape });
        Ok(Summary { index: self.declared.summaries.len() - 1, name, dim, types: PhantomData })
    }

    /// Gives a result units, a long name and axes, which the merged files then carry.
    pub fn describe(&mut self, result: &impl Describable) -> Description<'_> {
        let name = result.result_name().to_owned();
        let main = self.declared.main();
        let (input_shape, signal_axes) =
            main.map(|main| (main.shape.clone(), main.signal_axes.clone())).unwrap_or_default();
        let shape = self.declared.item_shape(&name).unwrap_or_default();
        let described = self.declared.descriptions.entry(name.clone()).or_default();
        Description { name, shape, input_shape, signal_axes, described }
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
        dim.with_context(|| format!("output '{name}'"))?;
        self.declared.outputs.push(OutputSpec { name: name.clone(), dtype: T::DTYPE, form });
        Ok(Output { index: self.declared.outputs.len() - 1, name, item, types: PhantomData })
    }

    pub(in crate::process) fn add_reduction<T: Element, D: Dimension>(
        &mut self,
        name: &str,
        operation: Operation,
        shape: &[usize],
    ) -> Result<Reduction<T, D>> {
        let name = self.new_name(name)?;
        check_size(&name, shape, T::DTYPE)?;
        let dim = whole_dim(shape).with_context(|| format!("reduction '{name}'"))?;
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
