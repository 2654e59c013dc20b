//! Orthonormal vectors of the signal's length, in blocks that are handed on one by one.

use std::ops::Range;

use ndarray::CowArray;
use ndarray::linalg::general_mat_mul;

use super::block::{Block, BlockSpace, panels};
use crate::NextPass;
use crate::prelude::*;

/// A block is stored only when it is new, under the number of its slot.
#[derive(Clone)]
pub(super) struct Basis {
    pub space: BlockSpace,
    blocks: Vec<(Option<usize>, Block)>,
}

fn slot_name(slot: usize) -> String {
    format!("basis {slot}")
}

impl Basis {
    pub(super) fn empty(space: &BlockSpace) -> Self {
        Self { space: space.clone(), blocks: Vec::new() }
    }

    pub(super) fn load(plan: &mut Plan<'_>, space: &BlockSpace, slots: &[usize]) -> Result<Self> {
        let blocks = slots.iter().map(|&slot| {
            let block = space.handed_on(plan, &slot_name(slot))?;
            Ok((Some(slot), block.ok_or_else(|| Error::new("a part of the basis is missing"))?))
        });
        Ok(Self { space: space.clone(), blocks: blocks.collect::<Result<_>>()? })
    }

    /// Gives the slots to load it from.
    pub(super) fn hand_on(self, next: &mut NextPass) -> Result<Vec<usize>> {
        let taken = Vec::from_iter(self.blocks.iter().filter_map(|it| it.0));
        let mut free = (0..).filter(|slot| !taken.contains(slot));
        let mut store = |block: Block| {
            let slot = free.next().expect("there is no end of them");
            block.hand_on(next, &slot_name(slot)).map(|()| slot)
        };
        self.blocks.into_iter().map(|(slot, block)| slot.map_or_else(|| store(block), Ok)).collect()
    }

    pub(super) fn blocks(&self) -> impl Iterator<Item = &Block> + Clone {
        self.blocks.iter().map(|it| &it.1)
    }

    pub(super) fn count(&self) -> usize {
        self.blocks().map(Block::count).sum()
    }

    pub(super) fn clear(&mut self) {
        self.blocks.clear();
    }

    pub(super) fn push(&mut self, vectors: Array2<f64>) -> Result<()> {
        self.blocks.push((None, self.space.keep(vectors)?));
        Ok(())
    }

    /// Adds the blocks of `other`, but for its first `skipped`.
    pub(super) fn append(&mut self, other: Self, skipped: usize) {
        self.blocks.extend(other.blocks.into_iter().skip(skipped));
    }

    /// Adds as many vectors as there are in `vectors`, so that it spans those too, apart from what
    /// lies along those of `apart`.
    pub(super) fn extend_to(
        &mut self,
        mut vectors: Array2<f64>,
        apart: &Block,
        seed: usize,
    ) -> Result<()> {
        orthonormalise(&mut vectors, self.blocks().chain([apart]), seed)?;
        self.push(vectors)
    }

    /// A row for each of `count` vectors, of which `part` gives a panel at a time.
    pub(super) fn coordinates<'v>(
        &self,
        count: usize,
        part: impl Fn(Range<usize>) -> Result<CowArray<'v, f64, Ix2>>,
    ) -> Result<Array2<f64>> {
        let mut all = Array2::zeros((count, self.count()));
        for columns in panels(self.space.len) {
            let (vectors, mut start) = (part(columns.clone())?, 0);
            for block in self.blocks() {
                let mut own = all.slice_mut(s![.., start..start + block.count()]);
                general_mat_mul(1.0, &vectors, &block.part(columns.clone())?.t(), 1.0, &mut own);
                start += block.count();
            }
        }
        Ok(all)
    }

    /// Some columns of the vectors that have these coordinates.
    pub(super) fn combined_part(
        &self,
        coordinates: ArrayView2<'_, f64>,
        columns: Range<usize>,
    ) -> Result<Array2<f64>> {
        let (mut vectors, mut start) = (Array2::zeros((coordinates.nrows(), columns.len())), 0);
        for block in self.blocks() {
            let own = coordinates.slice(s![.., start..start + block.count()]);
            general_mat_mul(1.0, &own, &block.part(columns.clone())?, 1.0, &mut vectors);
            start += block.count();
        }
        Ok(vectors)
    }

    /// The basis that has these coordinates, in blocks of `block_len` vectors.
    pub(super) fn combined(
        &self,
        coordinates: ArrayView2<'_, f64>,
        block_len: usize,
    ) -> Result<Self> {
        let mut new = Self::empty(&self.space);
        for own in coordinates.axis_chunks_iter(Axis(0), block_len) {
            new.blocks.push((None, self.space.zeros(own.nrows())?));
        }
        for columns in panels(self.space.len) {
            let all = self.combined_part(coordinates, columns.clone())?;
            for ((_, block), own) in
                new.blocks.iter_mut().zip(all.axis_chunks_iter(Axis(0), block_len))
            {
                block.set_part(columns.clone(), own)?;
            }
        }
        Ok(new)
    }
}

/// Fills it with numbers from -1 to 1 that depend only on the seed.
pub(super) fn scramble<D: Dimension>(mut values: ArrayViewMut<'_, f64, D>, seed: [usize; 3]) {
    let seed = xxhash_rust::xxh3::xxh3_64(format!("{seed:?}").as_bytes());
    for (index, value) in (0_u64..).zip(&mut values) {
        let bits = xxhash_rust::xxh3::xxh3_64_with_seed(&index.to_le_bytes(), seed);
        *value = bits as i64 as f64 / i64::MAX as f64;
    }
}

/// Makes the rows orthonormal, and orthogonal to those of `others`. A row that has nothing of its
/// own becomes a random one.
pub(super) fn orthonormalise<'o>(
    vectors: &mut Array2<f64>,
    others: impl Iterator<Item = &'o Block> + Clone,
    seed: usize,
) -> Result<()> {
    for mut row in vectors.rows_mut() {
        if !normalise(&mut row).is_normal() {
            row.fill(0.0);
        }
    }
    // Rounding spoils a row that loses most of its length, so the sweeps go on until none does.
    for sweep in 0.. {
        for other in others.clone() {
            remove_along(vectors, other)?;
        }
        let mut is_settled = true;
        for at in 0..vectors.nrows() {
            let (before, mut rest) = vectors.view_mut().split_at(Axis(0), at);
            let mut row = rest.row_mut(0);
            for earlier in before.rows() {
                let along = row.dot(&earlier);
                row.scaled_add(-along, &earlier);
            }
            let length = normalise(&mut row);
            is_settled &= length > 0.5;
            // What is left of a row for a second time is only rounding.
            if length < if sweep == 0 { f64::EPSILON } else { 1e-6 } {
                scramble(row.view_mut(), [seed, sweep, at]);
                normalise(&mut row);
            }
        }
        if is_settled {
            break;
        }
    }
    Ok(())
}

fn remove_along(vectors: &mut Array2<f64>, other: &Block) -> Result<()> {
    let mut along = Array2::zeros((vectors.nrows(), other.count()));
    for columns in panels(vectors.ncols()) {
        let own = vectors.slice(s![.., columns.clone()]);
        general_mat_mul(1.0, &own, &other.part(columns)?.t(), 1.0, &mut along);
    }
    for columns in panels(vectors.ncols()) {
        let mut own = vectors.slice_mut(s![.., columns.clone()]);
        general_mat_mul(-1.0, &along, &other.part(columns)?, 1.0, &mut own);
    }
    Ok(())
}

/// Gives the length that it had.
fn normalise(row: &mut ArrayViewMut1<'_, f64>) -> f64 {
    let length = row.dot(row).sqrt();
    *row *= 1.0 / length;
    length
}
