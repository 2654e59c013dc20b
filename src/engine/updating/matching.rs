//! Finding for each unit the stored one that was read from the same place.

use std::ops::Range;

use super::kept::Trust;
use crate::array::Grid;
use crate::identity::{AxisMap, InputMap, Piece};

/// What the files alone say of a unit's input, from the least to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Evidence {
    /// Only its values can tell.
    None,
    /// Its file has been written to since, but is one that only grows.
    Trusted,
    Unchanged,
}

pub(super) struct Matches<'g> {
    old: &'g Grid,
    new: &'g Grid,
    /// By axis and new cell, the old cell.
    cells: Vec<Vec<Option<(usize, Evidence)>>>,
    /// What holds for all units.
    whole: Evidence,
}

/// An input then and now.
struct Input<'m> {
    was: &'m InputMap,
    now: &'m InputMap,
    /// What a change to the file that is being written leaves.
    when_written: Evidence,
}

impl<'g> Matches<'g> {
    /// `halo` has a width for each axis, or none.
    pub(super) fn new(
        [old, new]: [&'g Grid; 2],
        [was, now]: [&[InputMap]; 2],
        halo: &[usize],
        trust: Trust,
    ) -> Self {
        let inputs = Vec::from_iter(was.iter().zip(now).map(|(old, new)| {
            let grows = new.len > old.len || new.len == old.len && new.lineage == now[0].lineage;
            let is_trusted = trust == Trust::GrowingFiles && old.lineage == new.lineage && grows;
            let when_written = if is_trusted { Evidence::Trusted } else { Evidence::None };
            Input { was: old, now: new, when_written }
        }));
        let whole = inputs.iter().map(|it| match trust {
            Trust::Nothing | Trust::NoStamp => Evidence::None,
            _ if it.was.version == it.now.version => Evidence::Unchanged,
            _ => it.when_written,
        });
        let of_axis = |axis: usize| {
            let (old, new, halo) = (&old.axes[axis], &new.axes[axis], halo.get(axis).unwrap_or(&0));
            let [was, now] = [was, now].map(|it| it[0].axes[axis].as_ref().expect("it has all"));
            let find = was.finder(now);
            let of_cell = |cell: usize| {
                let range = new.cell(cell);
                let start = find(range.start)?;
                let (number, ranges) = (old.cell_at(start), [start..start + range.len(), range]);
                let evidence = inputs.iter().map(|it| it.evidence(axis, &ranges, *halo)).min()?;
                (old.cell(number) == ranges[0]).then_some((number, evidence))
            };
            Vec::from_iter((0..new.cell_count()).map(of_cell))
        };
        let cells = (0..new.axes.len()).map(of_axis).collect();
        Self { old, new, cells, whole: whole.min().unwrap_or(Evidence::None) }
    }

    pub(super) fn of(&self, unit: usize) -> Option<(usize, Evidence)> {
        let (mut cell, mut evidence) = (self.new.cell_of(unit), self.whole);
        for (index, cells) in cell.iter_mut().zip(&self.cells) {
            let (old, of_axis) = cells[*index]?;
            (*index, evidence) = (old, evidence.min(of_axis));
        }
        Some((self.old.unit_at(&cell), evidence))
    }
}

impl Input<'_> {
    /// For an old range of an axis and a new one.
    fn evidence(&self, axis: usize, [old, new]: &[Range<usize>; 2], halo: usize) -> Evidence {
        let (was, now) = match (&self.was.axes[axis], &self.now.axes[axis]) {
            (Some(was), Some(now)) if old.end <= was.len() && new.end <= now.len() => (was, now),
            (None, None) => return Evidence::Unchanged,
            _ => return Evidence::None,
        };
        let pieces = |map: &AxisMap, range: &Range<usize>| {
            let widened = range.start.saturating_sub(halo)..map.len().min(range.end + halo);
            Vec::from_iter(map.pieces(widened, was.has_parts() && now.has_parts()))
        };
        let of_pair = |(old, new): (&Piece, &Piece)| match old.version == new.version {
            _ if (old.start, old.step, old.len) != (new.start, new.step, new.len) => Evidence::None,
            true => Evidence::Unchanged,
            false if old.is_in_last_part => self.when_written,
            false => Evidence::None,
        };
        let is_at_same_edge = old.start.min(halo) == new.start.min(halo);
        match (pieces(was, old), pieces(now, new)) {
            (old, new) if old.len() == new.len() && is_at_same_edge => {
                old.iter().zip(&new).map(of_pair).min().unwrap_or(Evidence::None)
            }
            _ => Evidence::None,
        }
    }
}
