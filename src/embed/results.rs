//! A job's results, for a program that keeps them open and reads slices.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use super::ragged::{MergedRows, rows_in_shards};
use crate::array::{Buffer, DType, Numbers, convert};
use crate::error::{Error, Result};
use crate::export::{self, Export};
use crate::output::metadata::Field;
use crate::output::{MergedArray, ResultArray, ResultFiles};
use crate::preview::{self, Choice, Request};
use crate::source::Span;

/// Tells one Zarr group from the next of its name. An HDF5 file needs none, since it stays open.
type Stamp = Option<(u64, i64, i64)>;

/// The results of one job. It opens its files only once they are read.
pub struct Results {
    output: PathBuf,
    generation: String,
    description: Value,
    opened: Mutex<Opened>,
}

/// The arrays of merged files that have been read.
#[derive(Default)]
struct Opened {
    stamp: Stamp,
    arrays: HashMap<String, MergedArray>,
    ragged: HashMap<usize, Arc<MergedRows>>,
}

impl Results {
    /// Opens the job whose output is `output`, finished or not.
    pub fn open(output: &Path) -> Result<Self> {
        let (generation, description) = ResultFiles::with(output, |files| {
            Ok((files.manifest.generation.clone(), describe(files)))
        })?;
        Ok(Self {
            output: std::path::absolute(output)?,
            generation,
            description,
            opened: Mutex::default(),
        })
    }

    /// Its provenance, its arrays by their paths, and their axes.
    pub fn description(&self) -> &Value {
        &self.description
    }

    fn with_own_files<T>(&self, visit: impl FnOnce(ResultFiles<'_>) -> Result<T>) -> Result<T> {
        ResultFiles::with(&self.output, |files| {
            match files.manifest.generation == self.generation {
                true => visit(files),
                false => Err(Error::refused(format!(
                    "{} has been overwritten since it was opened",
                    self.output.display()
                ))),
            }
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
        let read = |array: &ResultArray<'_>, target: &mut [u8]| {
            in_numpy_type(array.dtype(), target, |stored| array.read(&spans, stored))
        };
        let known = self.opened().arrays.get(path).cloned();
        if let Some(array) = known {
            let outcome = read(&ResultArray::Merged(array), target);
            if self.opened().arrays.contains_key(path) {
                return outcome;
            }
        }
        self.with_own_files(|files| {
            let array = files.array(path)?;
            // A retry of failed positions changes the length of a ragged result.
            if self.description["arrays"][path][1] != json!(array.chunking().shape) {
                return Err(Error::refused(format!("/{path} has changed since it was opened")));
            }
            read(&array, target)?;
            if let ResultArray::Merged(array) = array {
                self.opened.lock().expect("never poisoned").arrays.insert(path.to_owned(), array);
            }
            Ok(())
        })
    }

    /// The rows that ragged result `index` has at a position within the results, in its NumPy type.
    pub fn rows_at(&self, index: usize, position: &[usize]) -> Result<Vec<u8>> {
        let known = self.opened().ragged.get(&index).cloned();
        if let Some(outcome) = known.map(|rows| rows.at(position))
            && self.opened().ragged.contains_key(&index)
        {
            return outcome;
        }
        self.with_own_files(|ResultFiles { manifest, merged, survey }| {
            if let Some(survey) = survey {
                return rows_in_shards(survey, index, position);
            }
            let (file, _) = merged.expect("a job without shards has a monolithic file");
            let rows = Arc::new(MergedRows::open(&file, &manifest.layout, index)?);
            self.opened.lock().expect("never poisoned").ragged.insert(index, rows.clone());
            rows.at(position)
        })
    }

    /// It forgets the arrays of a Zarr group that has been replaced, whose chunks are now others'.
    fn opened(&self) -> MutexGuard<'_, Opened> {
        let group = self.output.metadata().ok().filter(|found| found.is_dir());
        let stamp = group.map(|it| (it.ino(), it.ctime(), it.ctime_nsec()));
        let mut opened = self.opened.lock().expect("never poisoned");
        if opened.stamp != stamp {
            *opened = Opened { stamp, ..Opened::default() };
        }
        opened
    }

    /// As the command `export`. It returns what that prints as JSON.
    pub fn export(
        &self,
        (path, file): (&str, &Path),
        (select, axes): (Option<&str>, Option<&[isize]>),
        dtype: Option<DType>,
        overwrite: bool,
    ) -> Result<Value> {
        self.check_is_current()?;
        let request = Export { result: Some(path), file, select, axes, dtype, overwrite };
        Ok(json!(export::run(&self.output, &request)?))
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
        let (request, file) = (
            Request { choice, axes: Vec::new(), select: None, logarithmic: false },
            folder.path().join("png"),
        );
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

fn describe(files: ResultFiles<'_>) -> Value {
    let (layout, provenance) = (&files.manifest.layout, &files.manifest.provenance);
    let metadata = files.metadata();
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
