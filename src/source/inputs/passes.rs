//! What the earlier passes of a process have handed on to the one at hand.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use ndarray::{ArcArray, IxDyn};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::Inputs;
use crate::array::{Buffer, DType, Element, elements, nan_or_zero, plain_bytes_mut};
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
        let digest = Self::digest_of(values).expect("memory can be read");
        Self { dtype, shape: shape.to_vec(), digest }
    }

    /// It holds only a piece of the values at a time.
    pub(crate) fn digest_of(values: impl Read) -> io::Result<String> {
        let (mut values, mut hasher) = (BufReader::with_capacity(1 << 20, values), Xxh3::new());
        while let piece @ [_, ..] = values.fill_buf()? {
            hasher.update(piece);
            let len = piece.len();
            values.consume(len);
        }
        Ok(format!("{:032x}", hasher.digest128()))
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
            self.budget.check(what, bytes, 0)?;
            let mut values = vec![nan_or_zero::<T>(); len];
            match plain_bytes_mut(&mut values) {
                Some(own) => read(array, own)?,
                // Bytes are bools only once their digest has been checked.
                None => {
                    let mut checked = Buffer::zeroed(bytes);
                    read(array, &mut checked)?;
                    values.copy_from_slice(elements(&checked));
                }
            }
            self.budget.keep(bytes);
            Ok(Some(ArcArray::from_shape_vec(array.shape.clone(), values)?))
        })
    }
}
