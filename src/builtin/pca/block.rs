//! Some vectors of the signal's length, in memory or on disk, and worked on a panel at a time.

use std::ops::Range;

use ndarray::CowArray;

use super::sizes::{PANEL_COLUMNS, Sizes};
use crate::prelude::*;
use crate::{LargeArray, NextPass, ScratchSpace};

/// Each vector is a row.
#[derive(Clone)]
pub(super) enum Block {
    Held(ArcArray<f64, Ix2>),
    /// With the length of a vector.
    Stored(LargeArray<f64>, usize),
}

/// The runs of columns in which blocks are read and written.
pub(super) fn panels(len: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(PANEL_COLUMNS).map(move |start| start..len.min(start + PANEL_COLUMNS))
}

/// Zeros whose memory goes back to the system when they are dropped. glibc would keep a smaller
/// block for reuse, where it counts against the next pass. Room that is never touched costs nothing.
pub(super) fn returnable_zeros((count, len): (usize, usize)) -> Array2<f64> {
    const SMALL_LEN: usize = 1 << 17;
    const NEVER_KEPT_LEN: usize = 5 << 20;
    let mut values = Vec::with_capacity(if count * len > SMALL_LEN { NEVER_KEPT_LEN } else { 0 });
    values.resize(count * len, 0.0);
    Array2::from_shape_vec((count, len), values).expect("it has that size")
}

pub(super) fn returnable_copy(vectors: ArrayView2<'_, f64>) -> Array2<f64> {
    let mut copy = returnable_zeros(vectors.dim());
    copy.assign(&vectors);
    copy
}

impl Block {
    pub(super) fn empty(len: usize) -> Self {
        Self::Held(ArcArray::zeros((0, len)))
    }

    pub(super) fn count(&self) -> usize {
        match self {
            Self::Held(vectors) => vectors.nrows(),
            Self::Stored(values, len) => values.len() / len,
        }
    }

    pub(super) fn part(&self, columns: Range<usize>) -> Result<CowArray<'_, f64, Ix2>> {
        match self {
            Self::Held(vectors) => Ok(vectors.slice(s![.., columns]).into()),
            Self::Stored(values, len) => {
                let mut part = match columns.len() > PANEL_COLUMNS {
                    true => returnable_zeros((self.count(), columns.len())),
                    false => Array2::zeros((self.count(), columns.len())),
                };
                for (at, row) in part.rows_mut().into_iter().enumerate() {
                    values.read(at * len + columns.start, row.into_slice().expect("C order"))?;
                }
                Ok(part.into())
            }
        }
    }

    pub(super) fn set_part(
        &mut self,
        columns: Range<usize>,
        part: ArrayView2<'_, f64>,
    ) -> Result<()> {
        match self {
            Self::Held(vectors) => vectors.slice_mut(s![.., columns]).assign(&part),
            Self::Stored(values, len) => {
                for (at, row) in part.rows().into_iter().enumerate() {
                    values.write(at * *len + columns.start, row.to_slice().expect("C order"))?;
                }
            }
        }
        Ok(())
    }

    /// The same in memory.
    pub(super) fn held(&self) -> Result<Self> {
        match self {
            Self::Held(_) => Ok(self.clone()),
            Self::Stored(_, len) => Ok(Self::Held(self.part(0..*len)?.into_owned().into_shared())),
        }
    }

    pub(super) fn hand_on(&self, next: &mut NextPass, name: &str) -> Result<()> {
        match self {
            Self::Held(vectors) => _ = next.hand_on(name, vectors.view()),
            Self::Stored(values, _) => next.hand_on_large(name, values)?,
        }
        Ok(())
    }
}

/// Where a job's blocks lie.
#[derive(Clone)]
pub(super) struct BlockSpace {
    pub len: usize,
    /// `None` for memory.
    disk: Option<ScratchSpace>,
}

impl BlockSpace {
    pub(super) fn new(plan: &mut Plan<'_>, sizes: Sizes) -> Self {
        Self { len: sizes.len, disk: sizes.is_on_disk().then(|| plan.scratch_space()) }
    }

    pub(super) fn zeros(&self, count: usize) -> Result<Block> {
        Ok(match &self.disk {
            Some(disk) => Block::Stored(disk.zeros(count * self.len)?, self.len),
            None => Block::Held(ArcArray::zeros((count, self.len))),
        })
    }

    pub(super) fn keep(&self, vectors: Array2<f64>) -> Result<Block> {
        if self.disk.is_none() {
            return Ok(Block::Held(vectors.into_shared()));
        }
        let mut block = self.zeros(vectors.nrows())?;
        block.set_part(0..self.len, vectors.view()).map(|()| block)
    }

    pub(super) fn handed_on(&self, plan: &mut Plan<'_>, name: &str) -> Result<Option<Block>> {
        Ok(match self.disk {
            Some(_) => plan.large_handed_on(name)?.map(|it| Block::Stored(it, self.len)),
            None => plan.handed_on(name)?.map(Block::Held),
        })
    }
}
