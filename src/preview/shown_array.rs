//! The array that a picture shows.

use crate::array::{DType, Region};
use crate::error::{Context, Error, Result};
use crate::source::{ArrayDescription, AxisSlice, resolve_slice};

/// A longer axis is shown by its indices, so that memory stays bounded.
pub(super) const MAX_AXIS_VALUES: usize = 1 << 20;

pub(super) struct ShownArray {
    pub name: String,
    pub long_name: Option<String>,
    pub units: Option<String>,
    /// As they are after the slices, none of which removes its axis.
    pub axes: Vec<Axis>,
    pub slices: Vec<AxisSlice>,
    /// The slices as the user wrote them.
    pub selected: Option<String>,
    pub dtype: DType,
    pub is_status: bool,
    pub path: String,
}

#[derive(Clone, Default)]
pub(super) struct Axis {
    pub len: usize,
    pub is_position: bool,
    pub name: String,
    pub units: Option<String>,
    /// One for each index, or none.
    pub values: Vec<f64>,
    /// One for each index, or none.
    pub labels: Vec<String>,
}

impl ShownArray {
    pub(super) fn select(&mut self, text: &str, described: &ArrayDescription) -> Result<()> {
        let shape: Vec<_> = self.axes.iter().map(|axis| axis.len).collect();
        self.slices =
            resolve_slice(text, &shape, described).with_context(|| format!("'{}'", self.name))?;
        self.selected = Some(text.trim().trim_matches(['[', ']']).to_owned());
        for (axis, slice) in self.axes.iter_mut().zip(&self.slices) {
            if slice.len == 0 {
                return Err(Error::usage(format!("--select takes nothing of {}", axis.name)));
            }
            let stored = || (0..slice.len).map(|index| slice.stored(index));
            axis.labels = stored().map_while(|at| axis.labels.get(at).cloned()).collect();
            axis.values = match axis.values.is_empty() {
                // The ticks keep the indices of the whole result.
                true if slice.len <= MAX_AXIS_VALUES => stored().map(|at| at as f64).collect(),
                _ => stored().map_while(|at| axis.values.get(at).copied()).collect(),
            };
            axis.len = slice.len;
        }
        Ok(())
    }

    /// The least box of the stored array that holds all that is drawn.
    pub(super) fn hull(&self) -> Region {
        self.slices.iter().map(AxisSlice::hull).collect()
    }
}
