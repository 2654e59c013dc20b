//! Reading any slice of a job's results: from the monolithic file if that is current, and otherwise
//! from the shards.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ndarray::{ArrayView, ArrayViewMut, Slice};
use serde_json::{Value, json};

use super::ragged::{MergedRows, rows_in_shards};
use crate::array::{Buffer, DType, Numbers, Region, convert, fill_with};
use crate::error::{Context, Error, Result};
use crate::output::metadata::{Field, Metadata};
use crate::output::{Manifest, MergedFile, OutputPaths, Record, StoredJob, Survey, UnitIndex};
use crate::preview::{self, Choice, Request};
use crate::source::{self, ArrayPath, Source, Span};

/// The results of one job. It opens its files only once they are read.
pub struct Results {
    output: PathBuf,
    generation: String,
    description: Value,
    /// The arrays of merged files that have been read, by their paths.
    arrays: Mutex<HashMap<String, Arc<dyn Source>>>,
    /// Likewise the ragged results, by their numbers.
    ragged: Mutex<HashMap<usize, MergedRows>>,
}

/// A job's files as they are now.
struct Files<'a> {
    manifest: &'a Manifest,
    /// The monolithic file or, with a survey, the file of the totals.
    merged: Option<(PathBuf, Record)>,
    survey: Option<&'a Survey<'a>>,
}

fn with_files<T>(output: &Path, visit: impl FnOnce(Files<'_>) -> Result<T>) -> Result<T> {
    let paths = OutputPaths::of_existing(output)?;
    let job = StoredJob::open(&paths)?;
    let (manifest, monolithic) =
        (job.manifest(), |record| Some((paths.monolithic.clone(), record)));
    if let StoredJob::Monolithic(record) = &job {
        return visit(Files { manifest, merged: monolithic(Record::clone(record)), survey: None });
    }
    let survey = Survey::take(&paths, manifest, false)?;
    if let Some(record) = Record::if_current(&survey, MergedFile::Monolithic) {
        return visit(Files { manifest, merged: monolithic(record), survey: None });
    }
    let merged = Record::if_current(&survey, MergedFile::Reduced).map(|it| (paths.reduced(), it));
    visit(Files { manifest, merged, survey: Some(&survey) })
}

impl Results {
    /// Opens the job whose output is `output`, finished or not.
    pub fn open(output: &Path) -> Result<Self> {
        let (generation, description) =
            with_files(output, |files| Ok((files.manifest.generation.clone(), describe(files))))?;
        Ok(Self {
            output: std::path::absolute(output)?,
            generation,
            description,
            arrays: Mutex::default(),
            ragged: Mutex::default(),
        })
    }

    /// Its provenance, its arrays by their paths, and their axes.
    pub fn description(&self) -> &Value {
        &self.description
    }

    fn with_own_files<T>(&self, visit: impl FnOnce(Files<'_>) -> Result<T>) -> Result<T> {
        with_files(&self.output, |files| match files.manifest.generation == self.generation {
            true => visit(files),
            false => Err(Error::refused(format!(
                "{} has been overwritten since it was opened",
                self.output.display()
            ))),
        })
    }

    /// Refuses a job that has been overwritten since it was opened.
    pub fn check_is_current(&self) -> Result<()> {
        self.with_own_files(|_| Ok(()))
    }

    /// Fills `target`, which has the array's NumPy type, with a slice: a start, a step and a length
    /// for each axis, within the array and not empty.
    pub fn read(
        &self,
        path: &str,
        slice: &[(usize, usize, usize)],
        target: &mut [u8],
    ) -> Result<()> {
        let spans: Vec<_> =
            slice.iter().map(|&(start, step, len)| Span { start, step, len }).collect();
        let of_source = |source: &dyn Source, target: &mut [u8]| {
            in_numpy_type(source.info().dtype, target, |stored| source.read(&spans, stored, 1))
        };
        let known = self.arrays.lock().expect("never poisoned").get(path).cloned();
        if let Some(source) = known {
            return of_source(&*source, target);
        }
        self.with_own_files(|Files { manifest, merged, survey }| {
            let columns = &manifest.layout.columns;
            if let Some((survey, index)) = survey.zip(columns.iter().position(|it| it.path == path))
            {
                return in_numpy_type(columns[index].dtype, target, |stored| {
                    read_shards(survey, index, &spans, stored)
                });
            }
            let unfinished =
                || Error::input(format!("/{path} exists only once the job has finished"));
            let source = source::open(&ArrayPath::new(merged.ok_or_else(unfinished)?.0, path))?;
            // A retry of failed positions changes the length of a ragged result.
            if self.description["arrays"][path][1] != json!(source.info().shape) {
                return Err(Error::refused(format!("/{path} has changed since it was opened")));
            }
            self.arrays.lock().expect("never poisoned").insert(path.to_owned(), source.clone());
            of_source(&*source, target)
        })
    }

    /// The rows that ragged result `index` has at a position within the results, in its NumPy type.
    pub fn rows_at(&self, index: usize, position: &[usize]) -> Result<Vec<u8>> {
        let mut known = self.ragged.lock().expect("never poisoned");
        if let Some(rows) = known.get(&index) {
            return rows.at(position);
        }
        self.with_own_files(|Files { manifest, merged, survey }| {
            if let Some(survey) = survey {
                return rows_in_shards(survey, index, position);
            }
            let (file, _) = merged.expect("a job without shards has a monolithic file");
            let rows = MergedRows::open(&file, &manifest.layout, index)?;
            known.entry(index).or_insert(rows).at(position)
        })
    }

    /// A PNG of the array at `path`, or of the first result that can be drawn.
    pub fn picture(&self, path: Option<&str>) -> Result<Vec<u8>> {
        let choice = match path {
            Some("status") => Choice::Status,
            Some(path) => Choice::Result(path.to_owned()),
            None => Choice::Evident,
        };
        self.check_is_current()?;
        let folder = tempfile::tempdir()?;
        let (request, file) =
            (Request { choice, axes: Vec::new(), logarithmic: false }, folder.path().join("png"));
        preview::draw(&self.output, &request, &file)?;
        Ok(std::fs::read(file)?)
    }
}

fn in_numpy_type(
    dtype: DType,
    target: &mut [u8],
    read: impl FnOnce(&mut [u8]) -> Result<()>,
) -> Result<()> {
    if dtype == dtype.in_numpy() {
        return read(target);
    }
    let mut stored = Buffer::zeroed(target.len() / dtype.in_numpy().size() * dtype.size());
    read(&mut stored).and_then(|()| convert(dtype, &stored, dtype.in_numpy(), target))
}

/// Holds one unit at a time besides `target`, however far apart the slice's elements lie.
fn read_shards(survey: &Survey<'_>, index: usize, spans: &[Span], target: &mut [u8]) -> Result<()> {
    let (column, grid) = (&survey.manifest.layout.columns[index], &survey.manifest.layout.grid);
    fill_with(target, &column.dtype.fill_bytes());
    let with_bytes = |shape: &[usize]| [shape, &[column.dtype.size()]].concat();
    let lens: Vec<_> = spans.iter().map(|span| span.len).collect();
    let mut target = ArrayViewMut::from_shape(with_bytes(&lens), target)?;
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
        let values = ArrayView::from_shape(
            with_bytes(&held.shape),
            reader.read(stored, index).with_context(cannot_read)?,
        )?;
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
        target
            .slice_each_axis_mut(|it| in_target(it.axis.index()))
            .assign(&values.slice_each_axis(|it| in_unit(it.axis.index())));
    }
    Ok(())
}

fn describe(Files { manifest, merged, .. }: Files<'_>) -> Value {
    let (layout, provenance) = (&manifest.layout, &manifest.provenance);
    let metadata =
        merged.and_then(|(_, record)| record.metadata).unwrap_or_else(|| Metadata::plain(layout));
    let columns = layout.columns.iter().map(|it| (&it.path, it.dtype, it.shape(&layout.grid)));
    let totals = layout.totals.iter().chain(metadata.arrays.iter().map(|stored| &stored.array));
    let totals = totals.chain(metadata.ragged.iter().map(|stored| &stored.array));
    let arrays = columns.chain(totals.map(|it| (&it.path, it.dtype, it.shape.clone())));
    let arrays =
        arrays.map(|(path, dtype, shape)| (path.clone(), json!([dtype.in_numpy(), shape])));
    let field = |field: &Field| {
        let texts = |it: &Numbers| it.values().iter().map(ToString::to_string).collect::<Vec<_>>();
        let numbers =
            field.numbers.iter().map(|(name, it)| (name.clone(), json!([it.dtype, texts(it)])));
        json!({
            "path": field.path,
            "attributes": field.attributes,
            "numbers": numbers.collect::<serde_json::Map<_, _>>(),
            "dimensions": field.dimensions,
        })
    };
    json!({
        "provenance": provenance,
        "arrays": arrays.collect::<serde_json::Map<_, _>>(),
        "fields": metadata.fields.iter().map(field).collect::<Vec<_>>(),
        "dimensions": metadata.dimensions,
        "ragged": super::ragged::describe(layout),
    })
}
