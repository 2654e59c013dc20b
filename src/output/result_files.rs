//! Reading any slice of a job's results: from the monolithic file if that is current, and otherwise
//! from the shards. A result's [`Decoder`] unpacks it, and tells which of its elements are missing.

use std::path::{Path, PathBuf};

use ndarray::{ArrayView, ArrayViewMut, Slice};

use super::metadata::Metadata;
use super::{
    Column, Manifest, MergedArray, MergedFile, OutputPaths, Record, ResultAxis, StoredJob, Survey,
    UnitIndex, UnitReader, result_path,
};
use crate::array::{Chunking, DType, LazyArray, Region, copy_region, fill_with};
use crate::error::{Context, Error, Result};
use crate::source::{DeclaredMask, Decoder, Selection, Span, not_done};

/// A job's files as they are now.
pub(crate) struct ResultFiles<'a> {
    pub manifest: &'a Manifest,
    /// The monolithic file or, with a survey, the file of the totals.
    pub merged: Option<(PathBuf, Record)>,
    pub survey: Option<&'a Survey<'a>>,
}

pub(crate) enum ResultArray<'a> {
    /// The column of this number.
    InShards(&'a Survey<'a>, usize),
    Merged(MergedArray),
}

impl<'a> ResultFiles<'a> {
    pub(crate) fn with<T>(
        output: &Path,
        visit: impl FnOnce(ResultFiles<'_>) -> Result<T>,
    ) -> Result<T> {
        let paths = OutputPaths::of_existing(output)?;
        paths.check_results_are_current()?;
        let job = StoredJob::open(&paths)?;
        let manifest = job.manifest();
        let monolithic = |record| ResultFiles {
            manifest,
            merged: Some((paths.monolithic.clone(), record)),
            survey: None,
        };
        if let StoredJob::Monolithic(record) = &job {
            return visit(monolithic(Record::clone(record)));
        }
        let survey = Survey::take(&paths, manifest, false)?;
        if let Some(record) = Record::if_current(&survey, MergedFile::Monolithic) {
            return visit(monolithic(record));
        }
        let merged =
            Record::if_current(&survey, MergedFile::Reduced).map(|it| (paths.reduced(), it));
        visit(ResultFiles { manifest, merged, survey: Some(&survey) })
    }

    pub(crate) fn metadata(&self) -> Metadata {
        let stored = self.merged.as_ref().and_then(|(_, record)| record.metadata.clone());
        stored.unwrap_or_else(|| Metadata::plain(&self.manifest.layout))
    }

    /// A result, the status or an axis, by its path in the merged files.
    pub(crate) fn array(&self, path: &str) -> Result<ResultArray<'a>> {
        let column = self.manifest.layout.columns.iter().position(|it| it.path == path);
        match (self.survey.zip(column), &self.merged) {
            (Some((survey, index)), _) => Ok(ResultArray::InShards(survey, index)),
            (_, Some((file, _))) => MergedArray::open(file, path).map(ResultArray::Merged),
            _ => {
                let name = path.strip_prefix(&result_path("")).unwrap_or(path);
                Err(Error::input(format!("'{name}' exists only once the job has finished")))
            }
        }
    }

    /// For the array at `path`, which is stored as `dtype`. `metadata` is that of these files.
    pub(crate) fn decoder(&self, metadata: &Metadata, path: &str, dtype: DType) -> Result<Decoder> {
        let (layout, file) = (&self.manifest.layout, self.merged.as_ref().map(|it| &*it.0));
        let mut declared = metadata.declared(path, file);
        let column = layout.columns.iter().find(|column| column.path == path);
        if let Some(column) = column
            && column != layout.status()
            && !layout.counts_rows(path)
            && self.done() < layout.positions()
        {
            declared.masks.push(self.not_done(column));
        }
        Decoder::new(&declared, dtype)
    }

    fn done(&self) -> usize {
        match self.survey {
            Some(survey) => survey.counts().done,
            None => self.monolithic().1.counts.done,
        }
    }

    fn monolithic(&self) -> &(PathBuf, Record) {
        self.merged.as_ref().expect("a job without shards has a monolithic file")
    }

    fn not_done(&self, column: &Column) -> DeclaredMask {
        let (grid, status) = (&self.manifest.layout.grid, self.manifest.layout.status());
        let is_of_grid = |&axis: &usize| !matches!(column.axes[axis], ResultAxis::Whole(_));
        let axes = Vec::from_iter((0..column.axes.len()).filter(is_of_grid));
        let is_alike = axes.iter().map(|&axis| &column.axes[axis]).eq(&status.axes);
        if let Some(states) = self.survey.map(states_in_shards) {
            return not_done(grid, axes, is_alike, move || Ok(states.clone()));
        }
        let (file, path) = (self.monolithic().0.clone(), status.path.clone());
        let states = move || Ok(Selection::whole(MergedArray::open(&file, &path)?.0).into());
        not_done(grid, axes, is_alike, states)
    }
}

/// The status, as the survey has found it.
fn states_in_shards(survey: &Survey<'_>) -> LazyArray {
    let (paths, manifest) = (survey.paths.clone(), survey.manifest.clone());
    let grid = &manifest.layout.grid;
    let units = survey.locate(std::iter::once((0..grid.unit_count()).into()));
    LazyArray::new(DType::U8, manifest.layout.status().shape(grid), move |region, target| {
        let status = manifest.layout.columns.len() - 1;
        let read = UnitReader::new(&paths, &manifest, &units).assemble(status, region, target);
        read.map_err(|(unit, error)| {
            error.within(format!("cannot read {}", units.shard_name(unit.shard)))
        })
    })
}

impl ResultArray<'_> {
    pub(crate) fn dtype(&self) -> DType {
        match self {
            Self::InShards(survey, index) => survey.manifest.layout.columns[*index].dtype,
            Self::Merged(array) => array.0.info().dtype,
        }
    }

    /// The boxes in which it is best read.
    pub(crate) fn chunking(&self) -> Chunking {
        match self {
            Self::InShards(survey, index) => {
                let layout = &survey.manifest.layout;
                layout.columns[*index].unit_chunking(&layout.grid)
            }
            Self::Merged(array) => array.chunking(),
        }
    }

    /// `spans` are within the array, and not empty. It gives the stored values, and the fill
    /// for what is pending.
    pub(crate) fn read(&self, spans: &[Span], target: &mut [u8]) -> Result<()> {
        match self {
            Self::InShards(survey, index) => read_shards(survey, *index, spans, target),
            Self::Merged(array) => array.read_spans(spans, target),
        }
    }
}

/// Holds one unit at a time besides `target`, however far apart the slice's elements lie.
fn read_shards(survey: &Survey<'_>, index: usize, spans: &[Span], target: &mut [u8]) -> Result<()> {
    let (column, grid) = (&survey.manifest.layout.columns[index], &survey.manifest.layout.grid);
    fill_with(target, &column.fill_bytes());
    let with_bytes = |shape: &[usize]| [shape, &[column.dtype.size()]].concat();
    let lens: Vec<_> = spans.iter().map(|span| span.len).collect();
    let hull: Region =
        spans.iter().map(|it| it.start..it.start + (it.len - 1) * it.step + 1).collect();
    let mut reader = survey.reader();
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
        let (Some(stored), 1..) = (survey.unit(grid.unit_at(&cell.start)), taken.len()) else {
            continue;
        };
        let cannot_read = || format!("cannot read {}", survey.shard_name(stored.shard));
        let values = reader.read(stored, index).with_context(cannot_read)?;
        if let Some(part) = held.intersection(&hull).filter(|_| hull.shape == lens) {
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
