//! Reading any slice of one result, as it is stored.

use std::sync::Arc;

use ndarray::{ArrayView, ArrayViewMut, Slice};

use crate::array::{Chunking, DType, Region, copy_region, fill_with};
use crate::error::{Context, Result};
use crate::output::{
    LocatedUnits, Manifest, MergedArray, OutputPaths, Survey, UnitIndex, UnitReader,
};
use crate::source::Span;

/// Where a survey has found each unit that is done.
pub(crate) struct UnitsInShards {
    paths: OutputPaths,
    pub(super) manifest: Manifest,
    pub(super) units: LocatedUnits,
}

impl UnitsInShards {
    pub(super) fn of(survey: &Survey<'_>) -> Self {
        let all = (0..survey.manifest.layout.grid.unit_count()).into();
        let units = survey.locate(std::iter::once(all));
        Self { paths: survey.paths.clone(), manifest: survey.manifest.clone(), units }
    }

    pub(super) fn reader(&self) -> UnitReader<'_> {
        UnitReader::new(&self.paths, &self.manifest, &self.units)
    }
}

#[derive(Clone)]
pub(crate) enum ResultArray {
    /// The column of this number.
    InShards(Arc<UnitsInShards>, usize),
    Merged(MergedArray),
}

impl ResultArray {
    pub(crate) fn dtype(&self) -> DType {
        match self {
            Self::InShards(shards, index) => shards.manifest.layout.columns[*index].dtype,
            Self::Merged(array) => array.0.info().dtype,
        }
    }

    /// The boxes in which it is best read.
    pub(crate) fn chunking(&self) -> Chunking {
        match self {
            Self::InShards(shards, index) => {
                let layout = &shards.manifest.layout;
                layout.columns[*index].unit_chunking(&layout.grid)
            }
            Self::Merged(array) => array.chunking(),
        }
    }

    /// `spans` are within the array, and not empty. It gives the stored values, and the fill
    /// for what is pending.
    pub(crate) fn read(&self, spans: &[Span], target: &mut [u8]) -> Result<()> {
        match self {
            Self::InShards(shards, index) => read_shards(shards, *index, spans, target),
            Self::Merged(array) => array.read_spans(spans, target),
        }
    }
}

/// Holds one unit at a time besides `target`, however far apart the slice's elements lie.
fn read_shards(
    shards: &UnitsInShards,
    index: usize,
    spans: &[Span],
    target: &mut [u8],
) -> Result<()> {
    let (column, grid) = (&shards.manifest.layout.columns[index], &shards.manifest.layout.grid);
    fill_with(target, &column.fill_bytes());
    let with_bytes = |shape: &[usize]| [shape, &[column.dtype.size()]].concat();
    let lens: Vec<_> = spans.iter().map(|span| span.len).collect();
    let hull: Region =
        spans.iter().map(|it| it.start..it.start + (it.len - 1) * it.step + 1).collect();
    let mut reader = shards.reader();
    for cell in column.cells_touching(grid, &hull).pieces(1) {
        let held = column.region(grid, &cell.start);
        // Which of the slice's indices lie in the unit.
        let before = |span: &Span, end: usize| {
            end.saturating_sub(span.start).div_ceil(span.step).min(span.len)
        };
        let taken: Region = spans
            .iter()
            .zip(held.ranges())
            .map(|(span, it)| before(span, it.start)..before(span, it.end))
            .collect();
        let (Some(stored), 1..) = (shards.units.unit(grid.unit_at(&cell.start)), taken.len())
        else {
            continue;
        };
        let cannot_read = || format!("cannot read {}", shards.units.shard_name(stored.shard));
        let values = reader.read(stored, index).with_context(cannot_read)?;
        if hull.shape == lens
            && let Some(part) = held.intersection(&hull)
        {
            copy_region(&part, (values, &held), (target, &hull), column.dtype.size());
            continue;
        }
        let values = ArrayView::from_shape(with_bytes(&held.shape), values)?;
        let in_unit = |axis: usize| match spans.get(axis) {
            Some(&Span { start, step, .. }) => {
                let first = start + taken.start[axis] * step - held.start[axis];
                Slice::from(first..=first + (taken.shape[axis] - 1) * step).step_by(step as isize)
            }
            None => Slice::from(..),
        };
        let in_target = |axis: usize| {
            if axis < spans.len() { taken.range(axis).into() } else { Slice::from(..) }
        };
        ArrayViewMut::from_shape(with_bytes(&lens), &mut *target)?
            .slice_each_axis_mut(|it| in_target(it.axis.index()))
            .assign(&values.slice_each_axis(|it| in_unit(it.axis.index())));
    }
    Ok(())
}
