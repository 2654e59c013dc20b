//! What the earlier passes of a process have handed on to the one at hand.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;
use std::sync::Arc;

use ndarray::{ArcArray, IxDyn};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::group_passes::{GroupPasses, of_current_group};
use super::{Inputs, LargeBytes};
use crate::array::{Buffer, DType, Element, elements, nan_or_zero, plain_bytes_mut};
use crate::error::{Error, Result};

/// An array that a pass has handed on. Its values are stored under their digest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct HandedArray {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub digest: String,
    /// It is meant to stay on disk, and so counts against no memory.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_large: bool,
}

impl HandedArray {
    pub(crate) fn new(dtype: DType, shape: &[usize], values: &[u8]) -> Self {
        let digest = Self::digest_of(values).expect("memory can be read");
        Self { dtype, shape: shape.to_vec(), digest, is_large: false }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.size()
    }

    /// It holds only a piece of the values at a time.
    pub(crate) fn digest_of(values: impl Read) -> io::Result<String> {
        let (mut values, mut hasher) = (BufReader::with_capacity(1 << 20, values), Xxh3::new());
        while let piece @ [_, ..] = values.fill_buf()? {
            hasher.update(piece);
            let len = piece.len();
            values.consume(len);
        }
        Ok(digest_text(&hasher))
    }
}

pub(super) fn digest_text(hasher: &Xxh3) -> String {
    format!("{:032x}", hasher.digest128())
}

/// How far one step of a job has got.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StepPasses {
    /// The number of passes that it has finished.
    pub finished: usize,
    pub arrays: BTreeMap<String, HandedArray>,
    /// In a job with groups, the first step has this in place of all steps' arrays.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub groups: Option<GroupPasses>,
}

/// Reads an array from a byte on.
type ReadValues = Arc<dyn Fn(&HandedArray, usize, &mut [u8]) -> Result<()> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct EarlierPasses {
    /// By step. It is empty in the first pass.
    pub steps: Vec<StepPasses>,
    pub read: ReadValues,
    /// Where `finish` may make large arrays. Without one they lie in memory.
    pub folder: Option<PathBuf>,
}

impl EarlierPasses {
    /// Reads an array against its digest.
    fn read_whole(&self, array: &HandedArray, values: &mut [u8]) -> Result<()> {
        (self.read)(array, 0, values)?;
        let is_sound = HandedArray::new(array.dtype, &array.shape, values).digest == array.digest;
        if is_sound { Ok(()) } else { Err(damaged()) }
    }
}

pub(super) fn damaged() -> Error {
    Error::io("what an earlier pass has handed on is damaged. Run the job again")
}

impl Inputs {
    /// Those of the job, or of the group that is being set up.
    fn passes(&self) -> Option<EarlierPasses> {
        of_current_group().or_else(|| self.earlier_passes.clone())
    }

    pub(crate) fn finished_passes(&self) -> usize {
        self.passes().and_then(|it| Some(it.steps.get(self.step)?.finished)).unwrap_or(0)
    }

    /// Whether this step is being set up on what one group has handed on.
    pub(crate) fn has_passes_of_one_group(&self) -> bool {
        of_current_group().is_some() && self.finished_passes() > 0
    }

    pub(crate) fn handed_array(&self, name: &str) -> Option<HandedArray> {
        self.passes()?.steps.get(self.step)?.arrays.get(name).cloned()
    }

    fn handed_as(&self, name: &str, asked: DType) -> Result<Option<(HandedArray, EarlierPasses)>> {
        match self.handed_array(name) {
            Some(HandedArray { dtype, .. }) if dtype != asked => {
                Err(Error::new(format!("'{name}' was handed on as {dtype}, not as {asked}")))
            }
            array => Ok(array.zip(self.passes())),
        }
    }

    /// All threads get the same, so that it is checked once, unless it is one group's.
    pub(crate) fn handed_on_disk(&self, name: &str, dtype: DType) -> Result<Option<LargeBytes>> {
        let Some((array, passes)) = self.handed_as(name, dtype)? else { return Ok(None) };
        let open = || Ok(Some(LargeBytes::handed_on(passes, array)));
        match of_current_group() {
            Some(_) => open(),
            None => self.cache.once(&format!("handed on {name}"), open),
        }
    }

    /// It is read once and shared by all threads, unless it is one group's.
    pub(crate) fn handed_on<T: Element>(&self, name: &str) -> Result<Option<ArcArray<T, IxDyn>>> {
        let Some((array, passes)) = &self.handed_as(name, T::DTYPE)? else { return Ok(None) };
        let read = || {
            let (len, size) = (array.shape.iter().product::<usize>(), size_of::<T>());
            let (what, bytes) = (format!("'{name}' from the pass before"), len * size);
            self.budget.check(what, bytes, 0)?;
            let mut values = vec![nan_or_zero::<T>(); len];
            match plain_bytes_mut(&mut values) {
                Some(own) => passes.read_whole(array, own)?,
                // Bytes are bools only once their digest has been checked.
                None => {
                    let mut checked = Buffer::zeroed(bytes);
                    passes.read_whole(array, &mut checked)?;
                    values.copy_from_slice(elements(&checked));
                }
            }
            self.budget.keep(bytes);
            Ok(Some(ArcArray::from_shape_vec(array.shape.clone(), values)?))
        };
        match of_current_group() {
            Some(_) => read(),
            None => self.cache.once(&format!("handed on {name}"), read),
        }
    }
}
