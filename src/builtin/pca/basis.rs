//! Orthonormal vectors of the signal's length, in blocks that are handed on one by one.

use ndarray::linalg::general_mat_mul;

use crate::NextPass;
use crate::prelude::*;

pub(super) type Block = ArcArray<f64, Ix2>;

/// Each vector is a row. A block is stored only when it is new, under the number of its slot.
#[derive(Clone, Default)]
pub(super) struct Basis {
    blocks: Vec<(Option<usize>, Block)>,
}

fn slot_name(slot: usize) -> String {
    format!("basis {slot}")
}

impl Basis {
    pub(super) fn load(plan: &mut Plan<'_>, slots: &[usize]) -> Result<Self> {
        let blocks = slots.iter().map(|&slot| {
            let block = plan.handed_on(&slot_name(slot))?;
            Ok((Some(slot), block.ok_or_else(|| Error::new("a part of the basis is missing"))?))
        });
        Ok(Self { blocks: blocks.collect::<Result<_>>()? })
    }

    /// Gives the slots to load it from.
    pub(super) fn hand_on(self, next: &mut NextPass) -> Vec<usize> {
        let taken = Vec::from_iter(self.blocks.iter().filter_map(|it| it.0));
        let mut free = (0..).filter(|slot| !taken.contains(slot));
        let mut store = |block: Block| {
            let slot = free.next().expect("there is no end of them");
            next.hand_on(&slot_name(slot), block.view());
            slot
        };
        self.blocks.into_iter().map(|(slot, block)| slot.unwrap_or_else(|| store(block))).collect()
    }

    pub(super) fn blocks(&self) -> impl Iterator<Item = &Block> + Clone {
        self.blocks.iter().map(|it| &it.1)
    }

    pub(super) fn count(&self) -> usize {
        self.blocks().map(Block::nrows).sum()
    }

    pub(super) fn push(&mut self, block: Array2<f64>) {
        self.blocks.push((None, block.into_shared()));
    }

    /// Adds the blocks of `other`, but for its first `skipped`.
    pub(super) fn append(&mut self, other: Self, skipped: usize) {
        self.blocks.extend(other.blocks.into_iter().skip(skipped));
    }

    /// Adds as many vectors as there are in `vectors`, so that it spans those too, apart from what
    /// lies along the rows of `apart`.
    pub(super) fn extend_to(&mut self, mut vectors: Array2<f64>, apart: &Block, seed: usize) {
        orthonormalise(&mut vectors, self.blocks().chain([apart]), seed);
        self.push(vectors);
    }

    /// A row for each of `vectors`.
    pub(super) fn coordinates(&self, vectors: ArrayView2<'_, f64>) -> Array2<f64> {
        let (mut all, mut start) = (Array2::zeros((vectors.nrows(), self.count())), 0);
        for block in self.blocks() {
            let mut part = all.slice_mut(s![.., start..start + block.nrows()]);
            general_mat_mul(1.0, &vectors, &block.t(), 0.0, &mut part);
            start += block.nrows();
        }
        all
    }

    /// Adds the vectors that have these coordinates to `vectors`.
    pub(super) fn add_combined(
        &self,
        coordinates: ArrayView2<'_, f64>,
        mut vectors: ArrayViewMut2<'_, f64>,
    ) {
        let mut start = 0;
        for block in self.blocks() {
            let part = coordinates.slice(s![.., start..start + block.nrows()]);
            general_mat_mul(1.0, &part, block, 1.0, &mut vectors);
            start += block.nrows();
        }
    }

    /// The basis that has these coordinates, in blocks of `block_len` vectors.
    pub(super) fn combined(&self, coordinates: ArrayView2<'_, f64>, block_len: usize) -> Self {
        let (mut new, len) = (Self::default(), self.blocks[0].1.ncols());
        for part in coordinates.axis_chunks_iter(Axis(0), block_len) {
            let mut block = Array2::zeros((part.nrows(), len));
            self.add_combined(part, block.view_mut());
            new.push(block);
        }
        new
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
) {
    for mut row in vectors.rows_mut() {
        if !normalise(&mut row).is_normal() {
            row.fill(0.0);
        }
    }
    // Rounding spoils a row that loses most of its length, so the sweeps go on until none does.
    for sweep in 0.. {
        for other in others.clone() {
            let along = vectors.dot(&other.t());
            general_mat_mul(-1.0, &along, other, 1.0, vectors);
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
}

/// Gives the length that it had.
fn normalise(row: &mut ArrayViewMut1<'_, f64>) -> f64 {
    let length = row.dot(row).sqrt();
    *row *= 1.0 / length;
    length
}
