//! Covering a result with few mappings: libhdf5 needs about 20 kB for each, to write or to read.

use crate::array::{Region, unravel};
use crate::h5::{Mapping, Repeat};
use crate::output::shard::dataset_name;
use crate::output::{Column, Survey};

/// Readers decode a compressed chunk once for each mapping that takes a part of it, so such chunks
/// are mapped whole unless there are more than this.
const FEW_MAPPINGS: usize = 2000;

/// The complete units of column `index`.
pub(super) fn mappings(survey: &Survey<'_>, index: usize) -> impl Iterator<Item = Mapping> {
    let column = &survey.manifest.layout.columns[index];
    let chunk = column.chunk(&survey.manifest.layout.grid);
    let pieces = pieces(survey, column);
    let are_many = pieces.len() > FEW_MAPPINGS;
    let into_pieces = move |band: Band| {
        let is_sealed = survey.shards[band.first.shard].sealed.is_some();
        band.into_pieces(are_many || !is_sealed)
    };
    bands(pieces).into_iter().flat_map(into_pieces).map(move |(piece, repeat)| {
        let shard = &survey.shards[piece.shard];
        let source_shape = match shard.sealed.is_some() {
            true => [&[shard.slot_count], &chunk[..]].concat(),
            false => vec![shard.flat_lengths[index]],
        };
        Mapping {
            file: shard.name.clone(),
            dataset: dataset_name(column, shard.sealed.is_some()),
            source_shape,
            source: piece.source,
            repeat,
            target: piece.target,
        }
    })
}

/// A box of a shard's dataset, and the box of the result that takes its elements in C order.
#[derive(Clone)]
struct MappedBox {
    shard: usize,
    source: Region,
    target: Region,
}

/// One for each unit, or for neighbours whose boxes join in C order.
fn pieces(survey: &Survey<'_>, column: &Column) -> Vec<MappedBox> {
    let grid = &survey.manifest.layout.grid;
    let mut pieces: Vec<MappedBox> = Vec::new();
    for stored in survey.results.iter() {
        let (slot, first) = (stored.slot, stored.first_element(column));
        let target = column.region(grid, &grid.cell_of(stored.unit));
        let source = match survey.shards[stored.shard].sealed.is_some() {
            true => std::iter::once(slot..slot + 1)
                .chain(target.shape.iter().map(|&len| 0..len))
                .collect(),
            false => std::iter::once(first..first + target.len()).collect(),
        };
        let mut piece = MappedBox { shard: stored.shard, source, target };
        while let Some(joined) = pieces.last().and_then(|last| last.joined(&piece)) {
            pieces.pop();
            piece = joined;
        }
        pieces.push(piece);
    }
    pieces
}

impl MappedBox {
    fn joined(&self, next: &Self) -> Option<Self> {
        if self.shard != next.shard {
            return None;
        }
        let (source, target) =
            (concatenate(&self.source, &next.source)?, concatenate(&self.target, &next.target)?);
        Some(Self { shard: self.shard, source, target })
    }

    /// The piece `steps` further on in the shard, and as far along `axis` of the result.
    fn moved(&self, axis: usize, steps: usize) -> Self {
        let mut moved = self.clone();
        moved.source.start[0] += steps * self.source.shape[0];
        moved.target.start[axis] += steps * self.target.shape[axis];
        moved
    }
}

/// The box whose C order is that of `first` and then that of `second`, if there is one.
fn concatenate(first: &Region, second: &Region) -> Option<Region> {
    let differs = |&axis: &usize| first.range(axis) != second.range(axis);
    let axis = (0..first.shape.len()).find(differs)?;
    let follows = first.range(axis).end == second.start[axis]
        && first.shape[..axis].iter().all(|&len| len == 1)
        && !(axis + 1..first.shape.len()).any(|later| differs(&later));
    follows.then(|| first.hull(second))
}

/// Pieces of one shape that follow each other in a shard and lie side by side in the result, as
/// the chunks along a row of a scan do.
struct Band {
    first: MappedBox,
    axis: usize,
    count: usize,
}

fn bands(pieces: Vec<MappedBox>) -> Vec<Band> {
    let mut bands: Vec<Band> = Vec::new();
    for piece in pieces {
        if !bands.last_mut().is_some_and(|band| band.take_in(&piece)) {
            bands.push(Band { first: piece, axis: 0, count: 1 });
        }
    }
    bands
}

impl Band {
    fn take_in(&mut self, piece: &MappedBox) -> bool {
        let first = &self.first;
        let mut axes =
            if self.count == 1 { 0..first.target.shape.len() } else { self.axis..self.axis + 1 };
        let continues = |&axis: &usize| {
            let MappedBox { shard, source, target } = first.moved(axis, self.count);
            (shard, &source, &target) == (piece.shard, &piece.source, &piece.target)
        };
        let Some(axis) = axes.find(continues) else { return false };
        (self.axis, self.count) = (axis, self.count + 1);
        true
    }

    /// Its pieces or, where those are fewer, its rows, each of which takes a part of every piece.
    fn into_pieces(self, may_split: bool) -> impl Iterator<Item = (MappedBox, Option<Repeat>)> {
        let Self { first: MappedBox { source, target, .. }, axis, count } = &self;
        let (leading, row_shape) = target.shape.split_at(*axis);
        let rows: usize = leading.iter().product();
        let rows_are_boxes = source.shape.len() == 1 || source.shape[1..].ends_with(row_shape);
        let by_rows = may_split && rows_are_boxes && rows < *count;
        (0..if by_rows { rows } else { *count }).map(move |index| match by_rows {
            true => self.row(index),
            false if index == 0 => (self.first.clone(), None),
            false => (self.first.moved(self.axis, index), None),
        })
    }

    fn row(&self, index: usize) -> (MappedBox, Option<Repeat>) {
        let MappedBox { source, target, .. } = &self.first;
        let (leading, row_shape) = target.shape.split_at(self.axis);
        let row_len: usize = row_shape.iter().product();
        let mut row = self.first.clone();
        for (axis, inside) in unravel(index, leading).into_iter().enumerate() {
            (row.target.start[axis], row.target.shape[axis]) = (target.start[axis] + inside, 1);
        }
        row.target.shape[self.axis] *= self.count;
        let inside = unravel(index * row_len, &source.shape);
        row.source.start.iter_mut().zip(inside).for_each(|(start, inside)| *start += inside);
        row.source.shape = match source.shape.len() {
            1 => vec![row_len],
            axes => [&vec![1; axes - row_shape.len()], row_shape].concat(),
        };
        (row, Some(Repeat { count: self.count, stride: source.shape[0] }))
    }
}
