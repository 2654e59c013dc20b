//! Declaring the results.

use std::marker::PhantomData;

use ndarray::{Dimension, Ix1, IxDyn};

use super::{MAX_RESULT_BYTES, Plan, check_size};
use crate::array::{DType, Element, shape_text};
use crate::error::{Context, Error, Result};
use crate::process::declaration::{LocationSpec, OutputSpec, RaggedSpec, RowSource, SummarySpec};
use crate::process::extremes::ExtremeOfRows;
use crate::process::handles::{rows_dim, whole_dim};
use crate::process::{
    Describable, Description, Domain, Input, Location, Output, OutputForm, RaggedOutput, Reduction,
    Summable, Summary,
};
use crate::reduce::{Candidate, Operation, ReductionSpec, Rows, Term};
use crate::source::Sight;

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
        let signal_shape = self.declared.main().unwrap_or(self.reading.main()?).signal_shape();
        let item = matches!(self.domain()?, Domain::Positions).then_some(signal_shape);
        self.add_output(name, OutputForm::LikeInput, item)
    }

    /// A result with any number of rows of shape `row` at each position, block or index; `[]` makes
    /// each row one value. The hook gives them to [`Unit::append`](crate::Unit::append), with the
    /// row's axes after the first, which `Ix2` flattens. `Ix1` suits single values.
    ///
    /// `/results/NAME` has all rows, in the C order of their positions, and `/results/NAME_count`
    /// their number at each position. A failed or masked position has none.
    pub fn ragged<T: Element, D: Dimension>(
        &mut self,
        name: &str,
        row: impl AsRef<[usize]>,
    ) -> Result<RaggedOutput<T, D>> {
        let (name, row_shape) = (self.new_name(name)?, row.as_ref().to_vec());
        check_size(&name, &[&[1], &row_shape[..]].concat(), T::DTYPE)?;
        if row_shape.contains(&0) {
            let shape = shape_text(&row_shape);
            return Err(Error::new(format!("a row of '{name}' has shape {shape}, which is empty")));
        }
        rows_dim::<D>(0, &row_shape).with_context(|| format!("ragged result '{name}'"))?;
        let counts = self.output::<i64, Ix1>(&format!("{name}_count"), [])?.index;
        self.declared.ragged.push(RaggedSpec {
            name: name.clone(),
            dtype: T::DTYPE,
            row_shape: row_shape.clone(),
            counts,
        });
        Ok(RaggedOutput {
            index: self.declared.ragged.len() - 1,
            name,
            row_shape,
            types: PhantomData,
        })
    }

    /// Lets one unit have up to `bytes` of rows, in all ragged results together. The default is
    /// 16 MiB, and the memory budget counts three times the limit for each thread.
    /// A job may be resumed with another limit.
    pub fn ragged_limit(&mut self, bytes: usize) {
        self.declared.ragged_limit = bytes.min(MAX_RESULT_BYTES);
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

    /// The least of all units' contributions. As in NumPy, complex numbers compare by real part
    /// first, and a NaN wins. But where an input can have missing values, a NaN is one, and loses.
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

    /// For each element of `shape`, the position at which it is least; see [`Plan::argmax`].
    pub fn argmin<T: Element, D: Dimension>(
        &mut self,
        name: &str,
        shape: impl AsRef<[usize]>,
    ) -> Result<Location<T, D>> {
        self.add_location(name, Operation::Min, shape.as_ref())
    }

    /// For each element of `shape`, the position at which it is greatest, among the values that
    /// the hook [offers](crate::Unit::offer). A NaN counts as for [`Plan::min`], and of equal
    /// values the first in C order wins. `T` cannot be complex.
    ///
    /// The result is of `i64`, and has one more axis, for the position's
    /// [coordinates](crate::Unit::coordinates). They are -1 if nothing was offered.
    pub fn argmax<T: Element, D: Dimension>(
        &mut self,
        name: &str,
        shape: impl AsRef<[usize]>,
    ) -> Result<Location<T, D>> {
        self.add_location(name, Operation::Max, shape.as_ref())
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

    /// As [`Plan::add_rows`], for the exact squares of integers of up to 32 bits. The low 32 bits of
    /// each square go to the sum `low`, and the high ones to `high`, so the whole is
    /// `low + (high << 32)`. Integers of up to 16 bits need no `high`.
    pub fn add_squared_rows<S: Element, D, E>(
        &mut self,
        low: &Reduction<u64, D>,
        high: Option<&Reduction<u64, D>>,
        input: &Input<S, E>,
    ) -> Result<()> {
        self.add_terms(low, input, Term::LowSquare)?;
        match high {
            Some(high) => self.add_terms(high, input, Term::HighSquare),
            None if size_of::<S>() <= 2 => Ok(()),
            None => Err(Error::new(format!(
                "cannot add rows to '{}': squares of {} need a sum for their high bits too",
                low.name,
                S::DTYPE
            ))),
        }
    }

    fn add_terms<T: Element, S: Element, D, E>(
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
        } else if self.declared.row_sources.contains_key(&reduction.index)
            || self.extremes_of_rows.iter().any(|it| it.reduction == reduction.index)
        {
            "it has an input's rows already".to_owned()
        } else {
            return self.add_row_source(reduction.index, RowSource { input: input.index, term });
        };
        Err(Error::new(format!("cannot add rows to '{name}': {obstacle}")))
    }

    fn add_row_source(&mut self, reduction: usize, source: RowSource) -> Result<()> {
        let spec = self.declared.reductions[reduction].clone();
        match (spec.operation != Operation::Sum).then(|| self.flags_of(source.input)).flatten() {
            Some(flags) => {
                let (seen, input) = (self.track_seen(reduction)?, source.input);
                self.extremes_of_rows.push(ExtremeOfRows { reduction, spec, seen, input, flags });
            }
            None => _ = self.declared.row_sources.insert(reduction, source),
        }
        Ok(())
    }

    /// Declares a reduction that is to be true where any value has competed for this minimum or
    /// maximum, which is missing elsewhere.
    pub(in crate::process) fn track_seen(&mut self, extreme: usize) -> Result<usize> {
        let ReductionSpec { name, shape, .. } = self.declared.reductions[extreme].clone();
        let seen =
            self.add_reduction::<bool, IxDyn>(&format!("{name} seen"), Operation::Max, &shape)?;
        self.hide(&seen);
        self.declared.extremes.insert(extreme, Some(seen.index));
        Ok(seen.index)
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
        self.declared.summaries.push(SummarySpec {
            name: name.clone(),
            dtype: T::DTYPE,
            shape,
            is_large: false,
        });
        Ok(Summary { index: self.declared.summaries.len() - 1, name, dim, types: PhantomData })
    }

    /// Gives a result units, a long name and axes, which the merged files then carry.
    pub fn describe(&mut self, result: &impl Describable) -> Description<'_> {
        let name = result.result_name().to_owned();
        let main = self.declared.main();
        let (input_shape, signal_axes) =
            main.map(|main| (main.shape.clone(), main.signal_axes.clone())).unwrap_or_default();
        let shape = self.declared.item_shape(&name).unwrap_or_default();
        let dtype =
            self.declared.result_types().find(|it| *it.0 == name).map_or(DType::F64, |it| it.1);
        let described = self.said.entry(name.clone()).or_default();
        Description { name, dtype, shape, input_shape, signal_axes, described }
    }

    pub(super) fn add_output<T: Element, D: Dimension>(
        &mut self,
        name: &str,
        form: OutputForm,
        item: Option<Vec<usize>>,
    ) -> Result<Output<T, D>> {
        let name = self.new_name(name)?;
        let leading = self.grid_shape()?;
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

    pub(in crate::process) fn add_location<T: Element, D: Dimension>(
        &mut self,
        name: &str,
        operation: Operation,
        shape: &[usize],
    ) -> Result<Location<T, D>> {
        if T::DTYPE.part() != T::DTYPE {
            return Err(Error::new(format!(
                "'{name}' cannot locate an extreme of {}; offer the magnitudes or the real parts",
                T::DTYPE
            )));
        }
        self.seen().note(Sight::Place);
        let position_shape = self.grid_shape()?;
        let position_axes = position_shape.len();
        check_size(name, &[shape, &[position_axes]].concat(), DType::I64)?;
        let Reduction { index, name, dim, .. } =
            self.add_reduction::<Candidate, D>(name, Operation::Max, shape)?;
        let spec = LocationSpec { operation, dtype: T::DTYPE, position_shape, skips_nan: false };
        self.declared.locations.insert(index, spec);
        Ok(Location { index, name, operation, dim, position_axes, types: PhantomData })
    }

    /// The shape that is cut into units.
    fn grid_shape(&self) -> Result<Vec<usize>> {
        Ok(match self.domain()? {
            Domain::Positions => self.declared.inputs[0].selection.position_shape(),
            Domain::Blocks(_) => self.reading.main()?.shape.clone(),
            Domain::Indices(shape) => shape.clone(),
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
