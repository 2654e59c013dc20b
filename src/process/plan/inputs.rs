//! Declaring what is read besides the input.

use ndarray::{ArcArray, Array, Dimension, IxDyn};
use xxhash_rust::xxh3::xxh3_64;

use super::{Plan, check_size};
use crate::array::{
    DType, Element, Region, bytes_of, check_conversion, constant_bytes, shape_text,
};
use crate::error::{Context, Error, Result};
use crate::option::names::{SELECT, SIGNAL_AXES, TAKE};
use crate::process::declaration::{InputRole, InputSpec};
use crate::process::handles::{rows_dim, whole_dim};
use crate::process::{Domain, Edge, Input};
use crate::source::{ArrayPath, Reading, Selection, Sight};

/// Further inputs.
impl Plan<'_> {
    /// The type that the input is stored in; see [`DType::dispatch`].
    pub fn stored_type(&self) -> Result<DType> {
        Ok(self.reading.main()?.dtype())
    }

    /// A second array, read unit by unit beside the input and sliced as it is.
    ///
    /// It has the input's positions, on the same axes or on its first ones, and any signal shape.
    /// For blocks it has the input's shape. For any other array, use [`Plan::aligned_along`].
    pub fn aligned<T: Element, D: Dimension>(&mut self, path: &ArrayPath) -> Result<Input<T, D>> {
        let selection = self.reading.aligned(path, None)?;
        let shapes = [&selection, self.reading.main()?].map(|input| &input.source.info().shape);
        if matches!(self.domain()?, Domain::Blocks(_)) && shapes[0] != shapes[1] {
            let [shape, main] = shapes.map(|shape| shape_text(shape));
            return Err(Error::input(format!(
                "{path} has shape {shape}, but the input has {main}"
            )));
        }
        self.add_input(selection)
    }

    /// As [`Plan::aligned`], for an array that shares only some of the input's axes, in any order.
    /// `axes` is as for [`Plan::side_along`].
    ///
    /// Beside a block, the hook's view has the array's own axes: the tied ones cover the block and
    /// its halo, and the others are whole. Beside positions it has a row for each, followed by the
    /// axes that are not tied to a position axis; rows repeat along a position axis that it lacks.
    ///
    /// ```
    /// # use shardwise::prelude::*;
    /// # fn setup(plan: &mut Plan<'_>, path: &ArrayPath) -> Result<()> {
    /// let visibilities: Input<Complex32, Ix3> = plan.blocks(Blocks::stored())?; // (rows, channels, 4)
    /// let uvw: Input<f64, Ix2> = plan.aligned_along(path, [Some(0), None])?; // (rows, 3)
    /// # Ok(())
    /// # }
    /// ```
    pub fn aligned_along<T: Element, D: Dimension>(
        &mut self,
        path: &ArrayPath,
        axes: impl AsRef<[Option<isize>]>,
    ) -> Result<Input<T, D>> {
        self.domain()?;
        self.add_input(self.reading.aligned(path, Some(axes.as_ref()))?)
    }

    /// A small array, read whole and once, and shared by the threads. Its contents go into the
    /// fingerprint. Axes that have the name and the length of the input's are transposed or reversed
    /// to fit those. `--select` does not cut it; see [`Plan::side_along`].
    pub fn side<T: Element, D: Dimension>(&mut self, path: &ArrayPath) -> Result<ArcArray<T, D>> {
        let values = self.reading.side::<T>(path, None)?;
        self.uncut_sides.push((path.clone(), values.shape().to_vec()));
        with_dimension(values, path)
    }

    /// As [`Plan::side`], for an array that runs along some of the input's axes. It is cut as
    /// `--select` and `--take` cut those, so the hook's own indices fit it, such as a block's offset.
    ///
    /// `axes` has an entry for each of the array's axes: the input's axis that it is tied to, or
    /// `None` to keep it whole. The input's axes are numbered as in the file, and negative numbers
    /// count from the end; see [`Input::stored_axis`]. A bare index removes the axis from both.
    ///
    /// ```
    /// # use shardwise::prelude::*;
    /// # fn setup(plan: &mut Plan<'_>, path: &ArrayPath) -> Result<()> {
    /// let spectra: Input<f32, Ix3> = plan.positions()?; // (times, 32, 2)
    /// let frequencies: ArcArray<f64, Ix1> = plan.side_along(path, [Some(-2)])?; // (32,)
    /// # Ok(())
    /// # }
    /// ```
    pub fn side_along<T: Element, D: Dimension>(
        &mut self,
        path: &ArrayPath,
        axes: impl AsRef<[Option<isize>]>,
    ) -> Result<ArcArray<T, D>> {
        with_dimension(self.reading.side::<T>(path, Some(axes.as_ref()))?, path)
    }

    /// A list of strings, such as labels for [`Coordinate`](crate::Coordinate): an HDF5 dataset,
    /// or an attribute in HDF5 or Zarr, which is named as `FILE::/path/to/object@attribute`.
    pub fn side_strings(&mut self, path: &ArrayPath) -> Result<Vec<String>> {
        self.reading.side_strings(path)
    }

    /// As [`Plan::side`], for an array whose last axes are the input's signal axes, such as darks
    /// and flats. It is transposed or reversed if its axes' names and coordinates say so, and cut as
    /// `--select` cuts the input, so it matches what the hook sees.
    pub fn side_like_signal<T: Element, D: Dimension>(
        &mut self,
        path: &ArrayPath,
    ) -> Result<ArcArray<T, D>> {
        let whole = self.reading.side_like_signal::<T>(path)?;
        self.note_signal(self.reading.main()?);
        let place = || format!("side input {path}");
        let cut = self.reading.main()?.cut_like_signal(whole.view()).with_context(place)?;
        let dim: D = whole_dim(cut.shape()).with_context(place)?;
        if cut.shape() == whole.shape() && cut.is_standard_layout() {
            return Ok(whole.into_shape_with_order(dim)?);
        }
        self.reserve_memory(cut.len() * size_of::<T>());
        let mut values = Vec::with_capacity(cut.len());
        values.extend(cut.iter().copied());
        Ok(ArcArray::from_shape_vec(dim, values)?)
    }

    /// As [`Plan::side_like_signal`], but gives the mean of the array's frames. They are read one
    /// at a time, so the stack may be larger than memory. NaN and missing values are left out.
    pub fn side_mean<D: Dimension>(&mut self, path: &ArrayPath) -> Result<Array<f64, D>> {
        self.mean_of_frames(Some(path), None)
    }

    /// As [`Plan::side_mean`], for some of the input's own frames, such as the darks within a scan.
    /// `wanted` has a flag for each position in the file, selected or not. The signal axes must
    /// be the last ones.
    pub fn input_mean<D: Dimension>(&mut self, wanted: &[bool]) -> Result<Array<f64, D>> {
        self.mean_of_frames(None, Some(wanted))
    }

    fn mean_of_frames<D: Dimension>(
        &mut self,
        path: Option<&ArrayPath>,
        wanted: Option<&[bool]>,
    ) -> Result<Array<f64, D>> {
        let main = self.reading.main()?;
        let (whole, axes) = (&main.source.info().shape, main.stored_signal_axes());
        if path.is_none() && !main.is_signal.is_sorted() {
            return Err(Error::input(
                "a mean of the input's frames needs its signal axes to be the last ones",
            ));
        }
        let shape = Vec::from_iter(axes.iter().map(|&axis| whole[axis]));
        let mean = self.reading.mean_of_frames(path, &shape, wanted)?;
        self.note_signal(main);
        let cut = main.cut_like_signal(mean.view())?;
        self.reserve_memory(cut.len() * size_of::<f64>());
        Ok(Array::from_shape_vec(whole_dim::<D>(cut.shape())?, cut.iter().copied().collect())?)
    }

    /// As [`Plan::side`], but the array stays out of the fingerprint. Use it only to decide whether
    /// the job needs that array, and if so, read it again with `side`.
    pub fn peek<T: Element, D: Dimension>(&self, path: &ArrayPath) -> Result<ArcArray<T, D>> {
        let apart = Reading::new(self.reading.inputs);
        apart.prefer(self.reading.values())?;
        let values = apart.side::<T>(path, None)?;
        let what = format!("a peek at {}", shape_text(values.shape()));
        self.seen().note_values(&what, bytes_of(values.as_slice().expect("C order")));
        with_dimension(values, path)
    }

    /// How many positions are not masked, or `enough` if there are more. It reads only so much of
    /// the mask. Call it after declaring the inputs, which may leave positions out.
    pub fn count_unmasked(&self, enough: usize) -> Result<usize> {
        let count = self.reading.count_unmasked(enough)?;
        self.seen().note(Sight::Extent);
        self.seen().note_values(&format!("the unmasked of {enough}"), &count.to_le_bytes());
        Ok(count)
    }

    /// The measurement at the first position that is not masked, if there is one. It is the same
    /// on every rank. `Ix1` flattens it. It is an error if it cannot be read; see
    /// [`Plan::reference_measurement`].
    pub fn first_measurement<T: Element, D: Dimension>(&self) -> Result<Option<Array<T, D>>> {
        let dim: D = whole_dim(&self.reading.main()?.signal_shape())?;
        self.check_memory()?;
        let values = self.reading.first_measurement()?;
        self.seen().note_values("the first", bytes_of(values.as_deref().unwrap_or_default()));
        Ok(values.map(|values| Array::from_shape_vec(dim, values)).transpose()?)
    }

    /// A typical measurement, to subtract from all before summing them. The threads share it.
    ///
    /// It is the [first](Plan::first_measurement). If that cannot be read it is a later one, or
    /// `None`, so that `--keep-going` can get past the damage. If all of it is missing, it holds a
    /// valid value from elsewhere throughout. Such a choice is part of the fingerprint, so ranks or
    /// attempts that made different ones are refused.
    pub fn reference_measurement<T: Element, D: Dimension>(
        &mut self,
    ) -> Result<Option<ArcArray<T, D>>> {
        let dim: D = whole_dim(&self.reading.main()?.signal_shape())?;
        self.check_memory()?;
        let reference = self.reading.reference::<T>()?;
        if let Some(error) = &reference.first_error {
            let choice = match &reference.found {
                Some((position, _)) => format!("the one at position {}", shape_text(position)),
                None => "none".to_owned(),
            };
            self.warn(format!(
                "the first measurement cannot be read, so {choice} serves as the reference: {error}"
            ));
            self.declared.other_reference = Some(choice);
        }
        if let Some(region) = &reference.filled_from {
            let choice = self.declared.other_reference.get_or_insert_with(|| "the first".into());
            choice.push_str(&format!(", filled from {region}"));
        }
        let values = reference.found.as_ref().and_then(|(_, values)| values.as_slice());
        let digest = || Ok(xxh3_64(bytes_of(values.unwrap_or_default())));
        let digest =
            self.reading.inputs.cache.once(&format!("reference as {}", T::DTYPE), digest)?;
        self.seen().note_values("the reference", &digest.to_le_bytes());
        Ok(reference.found.map(|(_, values)| values.into_shape_with_order(dim)).transpose()?)
    }

    /// A block's offset counts from the start of the selection, and a whole side input does not.
    pub(super) fn check_uncut_sides(&self) -> Result<()> {
        let (true, Some(main)) = (self.declared.has_blocks(), &self.reading.inputs.stored) else {
            return Ok(());
        };
        let take = self.declared.main().and_then(Selection::take);
        let is_taken = |axis| take.is_some_and(|it| it.has(axis));
        for (path, shape) in &self.uncut_sides {
            let mut axes = main.slices.iter().zip(&main.source.info().shape).enumerate();
            let moved = axes.position(|(axis, (slice, len))| {
                ((slice.first, slice.step) != (0, 1) || is_taken(axis)) && shape.contains(len)
            });
            if let Some(axis) = moved {
                let option = if is_taken(axis) { TAKE } else { SELECT };
                return Err(Error::input(format!(
                    "{option} moves the input's axis {axis}, and the side input {path} has an axis as \
                     long, which a block's offset may index. Read it with Plan::side_along, which \
                     says whether it is cut alike"
                )));
            }
        }
        Ok(())
    }

    pub(super) fn add_input<T: Element, D: Dimension>(
        &mut self,
        selection: Selection,
    ) -> Result<Input<T, D>> {
        let path = || &selection.source.info().path;
        if self.declared.series.is_some() {
            return Err(Error::new(format!("{} cannot be aligned with whole series", path())));
        }
        check_conversion(selection.dtype(), T::DTYPE).with_context(path)?;
        check_size("the input", &selection.shape, T::DTYPE)?;
        if let Some(Edge::Constant(value)) = self.declared.edge() {
            let unfit =
                |_| Error::usage(format!("the halo's constant, {value}, is no {}", T::DTYPE));
            constant_bytes(value, T::DTYPE).map_err(unfit)?;
        }
        if let (Some(_), Some(main)) = (&selection.ties, self.declared.main()) {
            // The hook's view may repeat it along the input's axes, or add a halo to them.
            let halo = self.declared.halo();
            let padded = main.shape.iter().zip(halo).map(|(len, halo)| len + 2 * halo);
            let seen = match self.declared.has_blocks() {
                true => selection.beside(Region::whole(&padded.collect::<Vec<_>>())).shape,
                false => [main.position_shape(), selection.signal_shape()].concat(),
            };
            check_size(&path().to_string(), &seen, T::DTYPE)?;
        }
        let signal_shape = selection.signal_shape();
        match self.declared.domain {
            Domain::Blocks(_) => whole_dim::<D>(&selection.shape).with_context(path)?,
            _ => rows_dim(0, &signal_shape)
                .with_context(|| format!("{} (see {SIGNAL_AXES})", path()))?,
        };
        self.reading.note_type(&selection, T::DTYPE);
        // Any change of the signal axes touches every position anyway.
        if !self.declared.has_blocks() {
            self.note_signal(&selection);
        }
        let (index, role) = (self.declared.inputs.len(), InputRole::Values(self.blank));
        self.declared.inputs.push(InputSpec { selection, dtype: T::DTYPE, role });
        self.prepare_blanking(index).map(|()| self.handle(index))
    }
}

fn with_dimension<T: Element, D: Dimension>(
    values: ArcArray<T, IxDyn>,
    path: &ArrayPath,
) -> Result<ArcArray<T, D>> {
    let dim: D = whole_dim(values.shape()).with_context(|| format!("side input {path}"))?;
    Ok(values.into_shape_with_order(dim)?)
}
