//! What the earlier passes of a process have handed on to the one at hand.

use std::collections::BTreeMap;
use std::sync::Arc;

use ndarray::{ArcArray, IxDyn};
use serde::{Deserialize, Serialize};

use super::Inputs;
use crate::array::{Buffer, DType, Element, elements};
use crate::error::{Error, Result};

/// An array that a pass has handed on. Its values are stored under their digest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct HandedArray {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub digest: String,
}

impl HandedArray {
    pub(crate) fn new(dtype: DType, shape: &[usize], values: &[u8]) -> Self {
        let digest = format!("{:032x}", xxhash_rust::xxh3::xxh3_128(values));
        Self { dtype, shape: shape.to_vec(), digest }
    }
}

/// How far one step of a job has got.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StepPasses {
    /// The number of passes that it has finished.
    pub finished: usize,
    pub arrays: BTreeMap<String, HandedArray>,
}

type ReadValues = Arc<dyn Fn(&HandedArray, &mut [u8]) -> Result<()> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct EarlierPasses {
    /// By step. It is empty in the first pass.
    pub steps: Vec<StepPasses>,
    pub read: ReadValues,
}

impl Inputs {
    fn own_passes(&self) -> Option<(&StepPasses, &ReadValues)> {
        let earlier = self.earlier_passes.as_ref()?;
        Some((earlier.steps.get(self.step)?, &earlier.read))
    }

    pub(crate) fn finished_passes(&self) -> usize {
        self.own_passes().map_or(0, |(own, _)| own.finished)
    }

    pub(crate) fn handed_array(&self, name: &str) -> Option<&HandedArray> {
        self.own_passes()?.0.arrays.get(name)
    }

    /// It is read once, and shared by all threads.
    pub(crate) fn handed_on<T: Element>(&self, name: &str) -> Result<Option<ArcArray<T, IxDyn>>> {
        let (Some(array), Some((_, read))) = (self.handed_array(name), self.own_passes()) else {
            return Ok(None);
        };
        if array.dtype != T::DTYPE {
            let (dtype, asked) = (array.dtype, T::DTYPE);
            return Err(Error::new(format!("'{name}' was handed on as {dtype}, not as {asked}")));
        }
        self.cache.once(&format!("handed on {name}"), || {
            let (len, size) = (array.shape.iter().product::<usize>(), size_of::<T>());
            let (what, bytes) = (format!("'{name}' from the pass before"), len * size);
            self.budget.check(what, 2 * bytes, 0)?;
            let mut values = Buffer::zeroed(bytes);
            read(array, &mut values)?;
            self.budget.keep(bytes);
            let values = elements(&values).to_vec();
            Ok(Some(ArcArray::from_shape_vec(array.shape.clone(), values)?))
        })
    }
}
