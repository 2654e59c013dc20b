//! Units that are N-d blocks of the array.

use std::str::FromStr;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::source::{Seen, Sight};

/// How [`Plan::blocks`](super::Plan::blocks) cuts the array.
///
/// ```
/// # use shardwise::{Blocks, Edge};
/// let tiles = Blocks::of_shape([256, 256]).halo([2, 2], Edge::Reflect);
/// ```
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Blocks {
    pub(crate) shape: Option<Vec<usize>>,
    pub(crate) halo: Option<(Vec<usize>, Edge)>,
}

impl Blocks {
    /// One block per storage chunk. An array without chunks is cut into blocks of about 1 MiB.
    pub fn stored() -> Self {
        Self::default()
    }

    /// Blocks of this shape, smaller at the array's far edges.
    pub fn of_shape(shape: impl AsRef<[usize]>) -> Self {
        Self { shape: Some(shape.as_ref().to_vec()), halo: None }
    }

    /// Widens the hook's view by `widths[axis]` elements on both sides of each axis.
    ///
    /// As with a NumPy slice, the edges of a `--select` are the array's edges.
    #[must_use]
    pub fn halo(mut self, widths: impl AsRef<[usize]>, edge: Edge) -> Self {
        self.halo = Some((widths.as_ref().to_vec(), edge));
        self
    }
}

/// What a halo holds beyond the array's edge. The names are those of `scipy.ndimage`.
/// It parses from `nearest`, `reflect` or a number, so it can be a flag.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub enum Edge {
    /// `a a | a b c d | d d`
    Nearest,
    /// `b a | a b c d | d c`
    Reflect,
    /// `k k | a b c d | k k`
    Constant(f64),
}

impl FromStr for Edge {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match (text, text.parse()) {
            ("nearest", _) => Ok(Self::Nearest),
            ("reflect", _) => Ok(Self::Reflect),
            (_, Ok(value)) => Ok(Self::Constant(value)),
            _ => Err(Error::usage("expected nearest, reflect or a number")),
        }
    }
}

/// Where a block lies. With `--select`, all of it refers to the selected array.
#[derive(Clone, Debug)]
pub struct Block {
    pub(crate) index: Vec<usize>,
    pub(crate) offset: Vec<usize>,
    pub(crate) shape: Vec<usize>,
    pub(crate) halo: Vec<usize>,
    pub(crate) array_shape: Vec<usize>,
    pub(crate) seen: Arc<Seen>,
}

impl Block {
    /// Its index in the grid of blocks: for stored blocks, the chunk index.
    pub fn index(&self) -> &[usize] {
        self.seen.note(Sight::Place);
        &self.index
    }

    /// The index in the array of its first element, the halo aside.
    ///
    /// It counts from the start of `--select`, so it indexes an array from
    /// [`Plan::side_along`](super::Plan::side_along), and not one from `Plan::side`.
    pub fn offset(&self) -> &[usize] {
        self.seen.note(Sight::Place);
        &self.offset
    }

    /// Its shape, the halo aside.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The halo's width on each axis.
    pub fn halo(&self) -> &[usize] {
        &self.halo
    }

    /// The shape of the whole array.
    pub fn array_shape(&self) -> &[usize] {
        self.seen.note(Sight::Extent);
        &self.array_shape
    }

    /// The part that goes with this block, of an array of `shape` that is tied to the input.
    pub(crate) fn beside(&self, ties: &[Option<usize>], shape: &[usize]) -> Self {
        let pick = |own: &[usize], untied: &[usize]| {
            let axes = ties.iter().zip(untied);
            axes.map(|(tie, &untied)| tie.map_or(untied, |axis| own[axis])).collect()
        };
        let zeros = vec![0; shape.len()];
        Self {
            index: pick(&self.index, &zeros),
            offset: pick(&self.offset, &zeros),
            shape: pick(&self.shape, shape),
            halo: pick(&self.halo, &zeros),
            array_shape: shape.to_vec(),
            seen: self.seen.clone(),
        }
    }

    pub(crate) fn shape_with_halo(&self) -> Vec<usize> {
        self.shape.iter().zip(&self.halo).map(|(len, halo)| len + 2 * halo).collect()
    }
}
