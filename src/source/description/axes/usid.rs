//! The ancillary datasets of a USID Main dataset, which its results need too.

use std::collections::HashMap;

use crate::array::{DType, LazyArray, Region, elements_mut};
use crate::error::{Error, Result};
use crate::source::AxisSlice;
use crate::source::description::{View, sliced};

/// With more distinct indices than this, they keep the input's numbers.
const MAX_RENUMBERED: usize = 1 << 18;
const PIECE_LEN: usize = 1 << 17;

/// A pair of USID's ancillary datasets. Those for positions have a column for each label, and
/// the spectroscopic ones a row.
#[derive(Clone)]
pub(crate) struct Ancillaries {
    pub indices: LazyArray,
    pub values: LazyArray,
    pub labels: Vec<String>,
    pub units: Vec<String>,
    /// The labels of the dimensions that were sampled sparsely.
    pub incomplete: Vec<String>,
}

#[derive(Clone)]
pub(crate) struct UsidInput {
    /// The Main dataset's own name.
    pub name: String,
    pub positions: Ancillaries,
    pub spectroscopic: Ancillaries,
    /// The array's axes that are the Main dataset's rows and its columns, unless they are gone.
    pub axes: [Option<usize>; 2],
}

impl UsidInput {
    /// Only a slice of a Main dataset is still one.
    pub(super) fn through(&self, view: &View) -> Option<Self> {
        let View::Sliced(slices) = view else { return None };
        let cut = |own: usize, pair: &Ancillaries| {
            let Some(slice) = self.axes[own].map(|axis| slices[axis]) else {
                return Some(pair.clone());
            };
            let mut both = [AxisSlice::all(pair.labels.len()); 2];
            both[own] = AxisSlice { dropped: false, ..slice };
            let [mut indices, values] =
                [&pair.indices, &pair.values].map(|it| sliced(it.clone(), both.to_vec()));
            if both[own] != AxisSlice::all(pair.indices.shape[own]) {
                indices = renumbered(indices, 1 - own).ok()?;
            }
            Some(Ancillaries { indices, values, ..pair.clone() })
        };
        Some(Self {
            name: self.name.clone(),
            positions: cut(0, &self.positions)?,
            spectroscopic: cut(1, &self.spectroscopic)?,
            axes: self.axes.map(|axis| view.axis(axis?)),
        })
    }
}

/// Counts each dimension's indices from 0 again, in the order in which they now appear.
fn renumbered(indices: LazyArray, across: usize) -> Result<LazyArray> {
    let keys = move |indices: &LazyArray, piece: &Region| {
        let (first, width) = (piece.start[across], piece.shape[1]);
        let dimension = move |at: usize| first + if across == 0 { at / width } else { at % width };
        let old = indices.read_floats(piece)?.into_iter().enumerate();
        Ok::<_, Error>(old.map(move |(at, old)| (dimension(at), old.to_bits())))
    };
    let (mut numbers, mut counts) = (HashMap::new(), vec![0_u32; indices.shape[across]]);
    for piece in Region::whole(&indices.shape).pieces(PIECE_LEN) {
        for key in keys(&indices, &piece)? {
            numbers.entry(key).or_insert_with(|| {
                counts[key.0] += 1;
                counts[key.0] - 1
            });
        }
        if numbers.len() > MAX_RENUMBERED {
            return Ok(indices);
        }
    }
    Ok(LazyArray::new(DType::U32, indices.shape.clone(), move |piece, target| {
        for (new, key) in elements_mut(target).iter_mut().zip(keys(&indices, piece)?) {
            *new = *numbers.get(&key).ok_or_else(|| Error::input("the indices have changed"))?;
        }
        Ok(())
    }))
}
