//! Where each part lies in the whole array.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::array::{DType, MAX_AXES, Region, checked_bytes, shape_text};
use crate::error::{Error, Result};

/// How the parts are put together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Arrangement {
    /// Stacked along a new last axis, with one flag each.
    LastAxis,
    /// Stacked along a new first axis, with one flag each.
    FirstAxis,
    /// This many rows each, the last part perhaps fewer, with one flag per row.
    Rows(usize),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Geometry {
    /// Of the whole, with at least one axis.
    pub shape: Vec<usize>,
    pub dtype: DType,
    pub arrangement: Arrangement,
}

impl Geometry {
    /// The axis that the parts divide, and that the flags run along.
    pub(super) fn axis(&self) -> usize {
        match self.arrangement {
            Arrangement::LastAxis => self.shape.len() - 1,
            _ => 0,
        }
    }

    fn step(&self) -> usize {
        match self.arrangement {
            Arrangement::Rows(rows) => rows.max(1),
            _ => 1,
        }
    }

    pub(super) fn flag_count(&self) -> usize {
        self.shape[self.axis()]
    }

    pub(super) fn part_count(&self) -> usize {
        self.flag_count().div_ceil(self.step())
    }

    pub(super) fn flags_of(&self, part: usize) -> Range<usize> {
        part * self.step()..self.flag_count().min((part + 1) * self.step())
    }

    pub(super) fn region(&self, part: usize) -> Region {
        let (mut region, flags) = (Region::whole(&self.shape), self.flags_of(part));
        (region.start[self.axis()], region.shape[self.axis()]) = (flags.start, flags.len());
        region
    }

    /// A box inside a part, in the coordinates of the part's own file.
    pub(super) fn within_part(&self, part: usize, region: &Region) -> Region {
        let mut local = region.clone();
        local.start[self.axis()] -= self.flags_of(part).start;
        if !matches!(self.arrangement, Arrangement::Rows(_)) {
            local.start.remove(self.axis());
            local.shape.remove(self.axis());
        }
        local
    }

    pub(super) fn part_shape(&self, part: usize) -> Vec<usize> {
        self.within_part(part, &self.region(part)).shape
    }

    /// The parts that share elements with a box, each with what it shares.
    pub(super) fn split(&self, region: &Region) -> impl Iterator<Item = (usize, Region)> {
        let range = region.range(self.axis());
        (range.start / self.step()..range.end.div_ceil(self.step()))
            .filter_map(|part| Some((part, self.region(part).intersection(region)?)))
    }

    /// The bytes of the largest part, which is one chunk of a merged file.
    pub(super) fn chunk_bytes(&self) -> usize {
        self.region(0).len() * self.dtype.size()
    }

    /// Refuses what HDF5 cannot store with one chunk to a part.
    pub(super) fn check(&self) -> Result<()> {
        let shape = shape_text(&self.shape);
        if self.shape.is_empty() || self.shape.len() > MAX_AXES || self.shape.contains(&0) {
            return Err(Error::usage(format!(
                "a store needs 1 to {MAX_AXES} axes, none of them empty, and {shape} has not"
            )));
        }
        if checked_bytes(&self.shape, self.dtype.size()).is_none() {
            return Err(Error::usage(format!("an array of shape {shape} is too large to index")));
        }
        if u32::try_from(self.chunk_bytes()).is_err() {
            return Err(Error::usage(format!(
                "a part would have {} bytes, and an HDF5 chunk holds less than 4 GiB; \
                 use more and smaller parts",
                self.chunk_bytes()
            )));
        }
        Ok(())
    }
}
