//! Side inputs: arrays that every rank holds whole.

use std::sync::Arc;

use bytesize::ByteSize;
use ndarray::{ArcArray, IxDyn};

use super::absent::Holes;
use super::alignment::{ExpectedAxes, tie};
use super::beside::Beside;
use super::converting::{ON_ONE_THREAD, read_converted, read_missing, working_bytes};
use super::reads::{Applied, Notes};
use super::values::Role;
use super::{Preference, Reading};
use crate::array::{Element, Region, bytes_of, check_conversion};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::source::{ArrayPath, Selection, Source};

const MAX_BYTES: usize = 2 << 30;

/// A side input, read once and shared by all threads.
pub(crate) struct Side {
    pub source: Arc<dyn Source>,
    pub digest: u128,
    /// If it is tied to the input, the input's stored axis for each of its own.
    pub ties: Option<Vec<Option<usize>>>,
}

impl Reading<'_> {
    /// With `axes`, it is tied to those of the input, and only what is selected is read.
    pub(crate) fn side<T: Element>(
        &self,
        path: &ArrayPath,
        axes: Option<&[Option<isize>]>,
    ) -> Result<ArcArray<T, IxDyn>> {
        self.read_side(path, axes.map(ExpectedAxes::Tied))
    }

    /// Its last axes meet the input's signal axes. It is read whole, whatever is selected.
    pub(crate) fn side_like_signal<T: Element>(
        &self,
        path: &ArrayPath,
    ) -> Result<ArcArray<T, IxDyn>> {
        self.read_side(path, Some(ExpectedAxes::Signal))
    }

    fn read_side<T: Element>(
        &self,
        path: &ArrayPath,
        layout: Option<ExpectedAxes<'_>>,
    ) -> Result<ArcArray<T, IxDyn>> {
        self.once(format!("side {path:?} along {layout:?} as {}", T::DTYPE), |notes| {
            let mut beside = Beside::new(self.inputs, path)?;
            let selection = self.select_side(&mut beside, layout, notes)?;
            let values =
                self.read_whole::<T>(&selection).with_context(|| format!("side input {path}"))?;
            notes.remarks.extend(self.inputs.check_presence(&selection, Holes::Refused)?);
            notes.note_type(&selection, T::DTYPE);
            let ties = selection.ties.clone().map(|ties| ties.stored);
            // A source that has been read keeps its last decoded chunk, so a new one takes its place.
            drop(selection);
            let digest = xxhash_rust::xxh3::xxh3_128(bytes_of(values.as_slice().expect("C order")));
            let source = beside.open(None, notes)?;
            notes.sides.push(Arc::new(Side { source, digest, ties }));
            Ok(values)
        })
    }

    /// Which elements of a side input are missing, unless none can be. Read the input first.
    #[cfg_attr(not(feature = "embed"), allow(dead_code))]
    pub(crate) fn missing_in_side(
        &self,
        path: &ArrayPath,
        axes: Option<&[Option<isize>]>,
        is_like_signal: bool,
    ) -> Result<Option<ArcArray<bool, IxDyn>>> {
        let layout =
            axes.map(ExpectedAxes::Tied).or(is_like_signal.then_some(ExpectedAxes::Signal));
        self.once(format!("missing in side {path:?} along {layout:?}"), |notes| {
            let mut beside = Beside::new(self.inputs, path)?;
            // Reading its values has already noted everything that opening it finds.
            let selection = self.select_side(&mut beside, layout, &mut Notes::default())?;
            if selection.missing.is_none() {
                return Ok(None);
            }
            let (region, budget) = (Region::whole(&selection.shape), &self.inputs.budget);
            budget.check(format_args!("the mask of side input {path}"), region.len(), 0)?;
            let flags =
                read_missing(&selection, &region, ON_ONE_THREAD)?.expect("some can be missing");
            budget.keep(flags.len());
            // The hash of its values does not tell a missing integer from 0.
            let digest = xxhash_rust::xxh3::xxh3_64(bytes_of(&flags));
            notes
                .applied
                .push(Applied { rules: vec!["a side input's mask".into()], masks: vec![digest] });
            Ok(Some(ArcArray::from_shape_vec(region.shape, flags)?))
        })
    }

    fn select_side(
        &self,
        beside: &mut Beside<'_>,
        layout: Option<ExpectedAxes<'_>>,
        notes: &mut Notes,
    ) -> Result<Selection> {
        let source = match (layout, &self.inputs.stored) {
            (Some(layout), _) => beside.meet(self.main()?, layout, notes)?,
            (None, Some(main)) => beside.meet(main, ExpectedAxes::Named, notes)?,
            (None, None) => beside.open(None, notes)?,
        };
        let selection = match layout {
            Some(ExpectedAxes::Tied(axes)) => tie(self.main()?, source, axes)?,
            _ => Selection::whole(source),
        };
        let open = |physical: Option<&[_]>, notes: &mut _| beside.open(physical, notes);
        self.with_values(selection, Role::Side, open, notes)
    }

    pub(crate) fn side_strings(&self, path: &ArrayPath) -> Result<Vec<String>> {
        self.once(format!("strings {path:?}"), |notes| {
            let path = self.inputs.options.resolve(path)?;
            let list = (self.inputs.opener.strings)(&path)?;
            let digest = xxhash_rust::xxh3::xxh3_128(&serde_json::to_vec(&list).expect("text"));
            notes.string_lists.push((path, digest));
            Ok(list)
        })
    }

    /// Opens a side input with the type that the job would see, and reads nothing.
    #[cfg_attr(not(feature = "embed"), allow(dead_code))]
    pub(crate) fn side_source(&self, path: &ArrayPath) -> Result<Arc<dyn Source>> {
        let physical = (self.values() == Preference::Physical).then_some(&[][..]);
        Beside::new(self.inputs, path)?.open(physical, &mut Notes::default())
    }

    pub(in crate::source) fn read_whole<T: Element>(
        &self,
        selection: &Selection,
    ) -> Result<ArcArray<T, IxDyn>> {
        check_conversion(selection.dtype(), T::DTYPE)?;
        let region = Region::whole(&selection.shape);
        let bytes = check_whole_size(region.len(), size_of::<T>())?;
        self.inputs.budget.check(
            "reading it whole",
            bytes,
            working_bytes::<T>(selection, &region),
        )?;
        let values = read_converted(selection, &region, ON_ONE_THREAD)?;
        self.inputs.budget.keep(bytes);
        Ok(ArcArray::from_shape_vec(region.shape, values)?)
    }
}

/// The bytes of so many elements, unless they are too many to be read whole.
pub(in crate::source) fn check_whole_size(len: usize, element_size: usize) -> Result<usize> {
    let bytes = len.saturating_mul(element_size);
    if bytes > MAX_BYTES {
        let (bytes, limit) = (ByteSize(bytes as u64), ByteSize(MAX_BYTES as u64));
        let message = format!("reading it whole needs {bytes}, and the limit is {limit}");
        return Err(Error::of_kind(ErrorKind::Memory, message));
    }
    Ok(bytes)
}
