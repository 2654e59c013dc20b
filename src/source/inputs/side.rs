//! Side inputs: arrays that every rank holds whole.

use std::any::Any;
use std::sync::Arc;

use bytesize::ByteSize;
use ndarray::{ArcArray, IxDyn};

use super::reading::{read_converted, working_bytes};
use super::{Inputs, Request, alignment};
use crate::array::{Element, Region, bytes_of, check_conversion};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::source::description::values::Invalid;
use crate::source::{ArrayPath, Selection, Source, Wish};

const MAX_BYTES: usize = 2 << 30;

/// A side input, read once and shared by all threads.
pub(crate) struct Side {
    pub(super) asked: Request,
    pub source: Arc<dyn Source>,
    pub digest: u128,
    /// If it is tied to the input, the input's stored axis for each of its own.
    pub ties: Option<Vec<Option<usize>>>,
    pub(super) values: Box<dyn Any + Send + Sync>,
}

impl Inputs {
    /// With `axes`, it is tied to those of the input, and only what is selected is read.
    pub(crate) fn side<T: Element>(
        &self,
        path: &ArrayPath,
        axes: Option<&[Option<isize>]>,
    ) -> Result<ArcArray<T, IxDyn>> {
        let asked = Request::new(path, axes);
        let mut sides = self.sides.lock().expect("never poisoned");
        let mut known = sides.iter().filter(|side| side.asked == asked);
        if let Some(values) =
            known.find_map(|side| side.values.downcast_ref::<ArcArray<T, IxDyn>>())
        {
            return Ok(values.clone());
        }
        let open = |physical: Option<&[_]>| self.open_side(path, axes, physical);
        let selection = match axes {
            Some(axes) => alignment::tie(self.main()?, open(None)?, axes)?,
            None => Selection::whole(open(None)?),
        };
        let selection = self.with_values(selection, false, open)?;
        let values =
            self.read_whole::<T>(&selection).with_context(|| format!("side input {path}"))?;
        self.check_presence(&selection, false)?
            .into_iter()
            .for_each(|(level, it)| self.remark(level, it));
        let ties = selection.ties.clone().map(|ties| ties.stored);
        // A source that has been read keeps its last decoded chunk, so a new one takes its place.
        drop(selection);
        sides.push(Arc::new(Side {
            asked,
            source: open(None)?,
            digest: xxhash_rust::xxh3::xxh3_128(bytes_of(values.as_slice().expect("C order"))),
            ties,
            values: Box::new(values.clone()),
        }));
        Ok(values)
    }

    pub(super) fn open_side(
        &self,
        path: &ArrayPath,
        axes: Option<&[Option<isize>]>,
        physical: Option<&[Invalid]>,
    ) -> Result<Arc<dyn Source>> {
        match (axes, Wish { physical, ..Wish::default() }) {
            (Some(axes), wish) => self.open_beside(self.main()?, path, (Some(axes.len()), wish)),
            (None, wish) => self.open_noting(path, wish),
        }
    }

    /// Opens a side input with the type that the job would see, and reads nothing.
    pub(crate) fn side_source(
        &self,
        path: &ArrayPath,
        axes: Option<&[Option<isize>]>,
    ) -> Result<Arc<dyn Source>> {
        self.open_side(path, axes, self.is_physical().then_some(&[]))
    }

    pub(crate) fn sides(&self) -> Vec<Arc<Side>> {
        let own = self.sides.lock().expect("never poisoned").clone();
        self.with_steps(own, Self::sides)
    }

    pub(in crate::source) fn read_whole<T: Element>(
        &self,
        selection: &Selection,
    ) -> Result<ArcArray<T, IxDyn>> {
        check_conversion(selection.dtype(), T::DTYPE)?;
        let region = Region::whole(&selection.shape);
        let bytes = region.len().saturating_mul(size_of::<T>());
        if bytes > MAX_BYTES {
            let (bytes, limit) = (ByteSize(bytes as u64), ByteSize(MAX_BYTES as u64));
            let message = format!("reading it whole needs {bytes}, and the limit is {limit}");
            return Err(Error::of_kind(ErrorKind::Memory, message));
        }
        self.budget.check("reading it whole", bytes, working_bytes::<T>(selection, &region))?;
        let values = read_converted(selection, &region)?;
        self.budget.keep(bytes);
        Ok(ArcArray::from_shape_vec(region.shape, values)?)
    }
}
