//! Declaring what is read besides the input.

use ndarray::{ArcArray, Array, Dimension};

use super::{Plan, check_size};
use crate::array::{DType, Element, check_conversion, constant_bytes, shape_text};
use crate::error::{Context, Error, Result};
use crate::process::declaration::InputSpec;
use crate::process::handles::{rows_dim, whole_dim};
use crate::process::{Domain, Edge, Input};
use crate::source::{ArrayPath, Selection};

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

    /// A small array, read whole and once, and shared by the threads. Its contents go into the
    /// fingerprint.
    pub fn side<T: Element, D: Dimension>(&mut self, path: &ArrayPath) -> Result<ArcArray<T, D>> {
        let values = self.inputs.side::<T>(path)?;
        let dim: D = whole_dim(values.shape()).with_context(|| format!("side input {path}"))?;
        Ok(values.into_shape_with_order(dim)?)
    }

    /// A list of strings, such as labels for [`Coordinate`](crate::Coordinate): an HDF5 dataset,
    /// or an attribute in HDF5 or Zarr, which is named as `FILE::/path/to/object@attribute`.
    pub fn side_strings(&mut self, path: &ArrayPath) -> Result<Vec<String>> {
        self.inputs.side_strings(path)
    }

    /// As [`Plan::side`], for an array whose last axes are the input's signal axes, such as darks
    /// and flats. It is cut as `--select` cuts those, so it matches what the hook sees.
    pub fn side_like_signal<T: Element, D: Dimension>(
        &mut self,
        path: &ArrayPath,
    ) -> Result<ArcArray<T, D>> {
        let whole = self.inputs.side::<T>(path)?;
        let place = || format!("side input {path}");
        let cut = self.inputs.main()?.cut_like_signal(whole.view()).with_context(place)?;
        let dim: D = whole_dim(cut.shape()).with_context(place)?;
        if cut.shape() == whole.shape() && cut.is_standard_layout() {
            return Ok(whole.into_shape_with_order(dim)?);
        }
        self.reserve_memory(cut.len() * size_of::<T>());
        Ok(ArcArray::from_shape_vec(dim, cut.iter().copied().collect())?)
    }

    /// The measurement at the first position that is not masked, if there is one. It is the same
    /// on every rank, so it can serve as a reference to subtract. `Ix1` flattens it.
    pub fn first_measurement<T: Element, D: Dimension>(&self) -> Result<Option<Array<T, D>>> {
        let dim: D = whole_dim(&self.inputs.main()?.signal_shape())?;
        let values = self.inputs.first_measurement()?;
        Ok(values.map(|values| Array::from_shape_vec(dim, values)).transpose()?)
    }

    pub(super) fn add_input<T: Element, D: Dimension>(
        &mut self,
        selection: Selection,
    ) -> Result<Input<T, D>> {
        let path = || &selection.source.info().path;
        check_conversion(selection.dtype(), T::DTYPE).with_context(path)?;
        check_size("the input", &selection.shape, T::DTYPE)?;
        if let Some(Edge::Constant(value)) = self.declared.edge() {
            let unfit =
                |_| Error::usage(format!("the halo's constant, {value}, is no {}", T::DTYPE));
            constant_bytes(value, T::DTYPE).map_err(unfit)?;
        }
        let signal_shape = selection.signal_shape();
        match self.declared.domain {
            Domain::Blocks(_) => whole_dim::<D>(&selection.shape).with_context(path)?,
            _ => rows_dim(0, &signal_shape)
                .with_context(|| format!("{} (see --signal-axes)", path()))?,
        };
        let input = Input::new(self.declared.inputs.len(), &selection);
        self.declared.inputs.push(InputSpec { selection, dtype: T::DTYPE });
        Ok(input)
    }
}
