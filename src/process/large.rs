//! Arrays that stay on disk: from one pass to the next, and as summaries.

use std::marker::PhantomData;
use std::path::PathBuf;

use ndarray::Dimension;

use super::{NextPass, Plan, Summary, Totals};
use crate::array::{Buffer, Element, bytes_of, plain_bytes_mut};
use crate::error::{Error, Result};
use crate::source::{HandedArray, LargeBytes};

/// So many elements of a large summary tell whether a rebuilt `finish` still gives the same.
const SAMPLED_LEN: usize = 1024;

/// A flat array of numbers on disk, which is read and written a run at a time. It counts against
/// no memory bound. Clones share the values.
///
/// ```
/// use shardwise::prelude::*;
/// use shardwise::{LargeArray, ScratchSpace};
///
/// #[derive(serde::Serialize)]
/// struct Ramp;
///
/// impl Process for Ramp {
///     const NAME: &'static str = "ramp";
///     type State = (ScratchSpace, Option<LargeArray<f64>>, Summary<f64>);
///
///     fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
///         plan.indices([1])?;
///         let earlier = plan.large_handed_on("ramp")?;
///         Ok((plan.scratch_space(), earlier, plan.large_summary("ramp", [2, 2])?))
///     }
///
///     fn unit_computation(&self, _: &mut Self::State, _: &mut Unit<'_>) -> Result<()> {
///         Ok(())
///     }
///
///     fn finish(&self, (scratch, earlier, ramp): &mut Self::State, totals: &mut Totals<'_>) -> Result<()> {
///         if let Some(earlier) = earlier {
///             return totals.put_large(ramp, earlier);
///         }
///         let values = scratch.zeros(4)?;
///         values.write(1, &[1.0, 2.0, 3.0])?;
///         totals.another_pass()?.hand_on_large("ramp", &values)
///     }
/// }
///
/// let results = shardwise::testing::Harness::new(Ramp).run()?;
/// assert_eq!(results.get::<f64, Ix2>("ramp")?, array![[0.0, 1.0], [2.0, 3.0]]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct LargeArray<T> {
    bytes: LargeBytes,
    element: PhantomData<fn() -> T>,
}

impl<T: Element> LargeArray<T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.bytes.len() / size_of::<T>()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Fills `values` with the elements from `start` on.
    pub fn read(&self, start: usize, values: &mut [T]) -> Result<()> {
        let offset = self.offset_of_run(start, values.len())?;
        self.bytes.read(offset, plain_bytes_mut(values).expect("it holds numbers"))
    }

    /// Sets the elements from `start` on. An array from an earlier pass cannot be written to.
    pub fn write(&self, start: usize, values: &[T]) -> Result<()> {
        self.bytes.write(self.offset_of_run(start, values.len())?, bytes_of(values))
    }

    fn offset_of_run(&self, start: usize, len: usize) -> Result<usize> {
        if start.saturating_add(len) > self.len() {
            let all = self.len();
            return Err(Error::new(format!(
                "{len} elements from {start} on pass the end of a large array of {all}"
            )));
        }
        Ok(start * size_of::<T>())
    }

    fn new(bytes: LargeBytes) -> Result<Self> {
        match plain_bytes_mut::<T>(&mut []) {
            Some(_) => Ok(Self { bytes, element: PhantomData }),
            None => Err(Error::new(format!("a large array cannot hold {}", T::DTYPE))),
        }
    }
}

/// Where `finish` makes [large arrays](LargeArray): among the output's shards.
#[derive(Clone, Debug)]
pub struct ScratchSpace(Option<PathBuf>);

impl ScratchSpace {
    /// A new array, which is gone once it is dropped.
    pub fn zeros<T: Element>(&self, len: usize) -> Result<LargeArray<T>> {
        LargeArray::new(LargeBytes::zeroed(len.saturating_mul(size_of::<T>()), self.0.as_deref())?)
    }
}

/// Large arrays.
impl Plan<'_> {
    /// For a process with [passes](Plan::pass_number) whose arrays may not fit in memory.
    pub fn scratch_space(&mut self) -> ScratchSpace {
        self.pass_number();
        ScratchSpace(self.reading.inputs.earlier_passes.as_ref().and_then(|it| it.folder.clone()))
    }

    /// As [`Plan::handed_on`], but the values stay on disk, in C order.
    pub fn large_handed_on<T: Element>(&mut self, name: &str) -> Result<Option<LargeArray<T>>> {
        self.pass_number();
        self.reading.inputs.handed_on_disk(name, T::DTYPE)?.map(LargeArray::new).transpose()
    }

    /// As [`Plan::summary`], for one that [`Totals::put_large`] sets. It takes no memory.
    pub fn large_summary<T: Element, D: Dimension>(
        &mut self,
        name: &str,
        shape: impl AsRef<[usize]>,
    ) -> Result<Summary<T, D>> {
        let summary = self.summary(name, shape)?;
        self.declared.summaries[summary.index].is_large = true;
        Ok(summary)
    }
}

impl NextPass {
    /// As [`NextPass::hand_on`], with no copy in memory. The array must not be written to afterwards.
    pub fn hand_on_large<T: Element>(&mut self, name: &str, values: &LargeArray<T>) -> Result<()> {
        let (shape, digest) = (vec![values.len()], values.bytes.digest()?);
        let array = HandedArray { dtype: T::DTYPE, shape, digest, is_large: true };
        self.arrays.insert(name.to_owned(), (array, values.bytes.clone()));
        Ok(())
    }
}

impl Totals<'_> {
    /// Sets a summary to the elements of `values`, in C order. None of it can be
    /// [marked](Totals::mark_missing) as missing.
    pub fn put_large<T: Element, D: Dimension>(
        &mut self,
        summary: &Summary<T, D>,
        values: &LargeArray<T>,
    ) -> Result<()> {
        let (name, wanted, len, size) =
            (&summary.name, summary.dim.size(), values.len(), size_of::<T>());
        if len != wanted {
            return Err(Error::new(format!("'{name}' has {wanted} elements, and was given {len}")));
        }
        let places = (0..len).step_by(len.div_ceil(SAMPLED_LEN).max(1));
        let mut sample = Buffer::zeroed(places.len() * size);
        for (at, element) in places.zip(sample.chunks_mut(size)) {
            values.bytes.read(at * size, element)?;
        }
        self.summaries[summary.index] = Some(sample);
        self.large[summary.index] = Some(values.bytes.clone());
        Ok(())
    }
}
