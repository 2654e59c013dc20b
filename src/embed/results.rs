//! A job's results, for a program that keeps them open and reads slices.

use std::collections::{HashMap, VecDeque};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use rustix::process::{Resource, getrlimit};
use serde_json::{Value, json};

use crate::array::{Buffer, DType, convert};
use crate::error::{Error, Result};
use crate::export::{self, Export};
use crate::option::axis::GivenAxis;
use crate::output::metadata::Field;
use crate::output::read::{MergedRows, RaggedRows, ResultArray, ResultFiles};
use crate::output::syncing::is_temporary;
use crate::output::{Counts, Manifest, Total};
use crate::preview::{self, Choice, Request};
use crate::source::{Declared, Decoder, Span};

/// Tells one Zarr group from the next of its name. An HDF5 file needs none: while it is open it is
/// the same, and opening it again checks the generation.
type Stamp = Option<(u64, i64, i64)>;

/// The results of one job. It opens its files only once they are read.
pub struct Results {
    output: PathBuf,
    description: Value,
    opened: Arc<Mutex<Opened>>,
}

/// The arrays that have been read, of merged files or of a job with no output. Those cannot change.
#[derive(Default)]
struct Opened {
    stamp: Stamp,
    arrays: HashMap<String, (ResultArray, Arc<Decoder>)>,
    ragged: HashMap<usize, Arc<MergedRows>>,
}

/// The owner of each array that is kept open, the oldest first. A program may hold the results of
/// more jobs than it can have open files.
static OWNERS: Mutex<VecDeque<Weak<Mutex<Opened>>>> = Mutex::new(VecDeque::new());

/// An array may hold a few files, and most of the limit is the program's own.
fn most_open_arrays() -> usize {
    getrlimit(Resource::Nofile).current.map_or(u64::MAX, |limit| limit / 16).clamp(4, 256) as usize
}

impl Results {
    /// Opens the job whose output is `output`, finished or not. `is_merged` says that a status has
    /// just found its monolithic file current.
    pub fn open(output: &Path, is_merged: bool) -> Result<Self> {
        let open = |files: &ResultFiles<'_>| {
            let results = Self::described(output, describe(files))?;
            if files.is_of_round() {
                results.keep_round(files);
            } else if is_temporary(output) {
                results.keep(files, files.manifest.layout.columns.iter().map(|it| &it.path));
            }
            Ok(results)
        };
        if is_merged {
            ResultFiles::with_monolithic(output, |_| true, open)
        } else {
            ResultFiles::with(output, open)
        }
    }

    /// Spares the first read of each another survey.
    fn keep<'p>(&self, files: &ResultFiles<'_>, paths: impl Iterator<Item = &'p String>) {
        for path in paths {
            if let Ok(array) = files.array(path)
                && let Ok(decoder) = files.decoder(path, array.dtype())
            {
                self.keep_open(|own| _ = own.arrays.insert(path.clone(), (array, decoder.into())));
            }
        }
    }

    /// A follower's next round replaces the file that these are read from.
    fn keep_round(&self, files: &ResultFiles<'_>) {
        self.keep(files, self.paths());
        for index in 0..files.results().filter(|(_, counts)| counts.is_some()).count() {
            if let Ok(RaggedRows::Merged(rows)) = files.ragged(index) {
                self.keep_open(|own| _ = own.ragged.insert(index, rows));
            }
        }
    }

    fn paths(&self) -> impl Iterator<Item = &String> {
        self.description["arrays"].as_object().into_iter().flat_map(|it| it.keys())
    }

    /// Whether it was opened while its job followed a scan.
    fn is_live(&self) -> bool {
        !self.description["origin"].is_null()
    }

    /// Of a follower's results, those for each position stay the same while the scan grows.
    fn is_still_in(&self, files: &ResultFiles<'_>, path: &str, shape: &[usize]) -> bool {
        let described = &self.description["arrays"][path]["shape"];
        if !self.is_live() || self.description["revision"] == json!(files.manifest.revision()) {
            return *described == json!(shape);
        }
        let was: Vec<usize> = serde_json::from_value(described.clone()).unwrap_or_default();
        files.column_at(path).is_some()
            && was.len() == shape.len()
            && was.iter().zip(shape).all(|(was, is)| was <= is)
    }

    /// The results that had this description, in any process. Reading them tells if they still do.
    pub fn described(output: &Path, description: Value) -> Result<Self> {
        Ok(Self { output: std::path::absolute(output)?, description, opened: Arc::default() })
    }

    /// Its provenance, its arrays by their paths, and their axes.
    pub fn description(&self) -> &Value {
        &self.description
    }

    fn with_own_files<T>(&self, visit: impl FnOnce(&ResultFiles<'_>) -> Result<T>) -> Result<T> {
        if self.description["is_merged"] == true {
            let visit = |files: &ResultFiles<'_>| self.check(files).and_then(|()| visit(files));
            return ResultFiles::with_monolithic(&self.output, |it| self.is_own(it), visit);
        }
        ResultFiles::with(&self.output, |files| self.check(files).and_then(|()| visit(files)))
    }

    fn is_own(&self, manifest: &Manifest) -> bool {
        self.description["generation"] == version_of(manifest)
            || self.is_live() && self.description["origin"] == json!(manifest.origin())
    }

    fn check(&self, files: &ResultFiles<'_>) -> Result<()> {
        if self.is_own(files.manifest) {
            return Ok(());
        }
        let output = self.output.display();
        Err(Error::refused(format!("{output} has been overwritten or updated since it was opened")))
    }

    /// Refuses a job that has been overwritten or updated since it was opened.
    pub fn check_is_current(&self) -> Result<()> {
        ResultFiles::with(&self.output, |files| self.check(files))
    }

    /// By path, the shape of the pieces that each array is stored in, if it has any.
    pub fn chunks(&self) -> Result<Value> {
        self.with_own_files(|files| {
            // An array that cannot be opened is an error only once it is read.
            let chunks = self.paths().filter_map(|path| match files.array(path).ok()? {
                ResultArray::Merged(array) => Some((path, array.0.info().chunk.clone()?)),
                in_shards => Some((path, in_shards.chunking().chunk)),
            });
            Ok(json!(chunks.collect::<HashMap<_, _>>()))
        })
    }

    /// Fills `target`, which has the array's NumPy type, with a slice: a start, a step and a length
    /// for each axis, within the array and not empty. The values are unpacked, and the missing ones
    /// are NaN, or else 0. `missing` has a byte for each, which becomes 1 for those; it may be empty.
    /// With `as_stored` they are the numbers in the file, and none is missing.
    pub fn read(
        &self,
        path: &str,
        slice: &[(usize, usize, usize)],
        target: &mut [u8],
        missing: &mut [u8],
        as_stored: bool,
    ) -> Result<()> {
        let spans: Vec<_> =
            slice.iter().map(|&(start, step, len)| Span { start, step, len }).collect();
        let changed = || Error::refused(format!("/{path} has changed since it was opened"));
        let described = &self.description["arrays"][path];
        let mut read = |array: &ResultArray, decoder: &Decoder| {
            let plain;
            let (decoder, type_key) = if as_stored {
                plain = Decoder::new(&Declared::default(), array.dtype())?;
                (&plain, "stored_dtype")
            } else {
                (decoder, "dtype")
            };
            let (dtype, mut flags) = (decoder.dtype().in_numpy(), Vec::new());
            if described[type_key] != json!(dtype) {
                return Err(changed());
            }
            let stored = |stored: &mut [u8]| array.read(&spans, stored);
            decoder.decode_as(&spans, stored, (dtype, target), &mut flags)?;
            if described["can_be_missing"] == false && flags.contains(&1) {
                return Err(changed());
            }
            missing.fill(0);
            missing.iter_mut().zip(flags).for_each(|(missing, flag)| *missing = flag);
            Ok(())
        };
        let known = self.opened().arrays.get(path).cloned();
        if let Some((array, decoder)) = known {
            let outcome = read(&array, &decoder);
            // A follower may have copied its shards since, and removed these.
            if self.opened().arrays.contains_key(path) && (outcome.is_ok() || !self.is_live()) {
                return outcome;
            }
        }
        self.with_own_files(|files| {
            let array = files.array(path)?;
            // A retry of failed positions changes the length of a ragged result.
            if !self.is_still_in(files, path, &array.chunking().shape) {
                return Err(changed());
            }
            let decoder = files.decoder(path, array.dtype())?;
            read(&array, &decoder)?;
            if matches!(array, ResultArray::Merged(_)) || is_temporary(&self.output) {
                let opened = (array, Arc::new(decoder));
                self.keep_open(|own| _ = own.arrays.insert(path.to_owned(), opened));
            }
            Ok(())
        })
    }

    /// The rows that ragged result `index` has at a position within the results, in its NumPy type.
    pub fn rows_at(&self, index: usize, position: &[usize]) -> Result<Vec<u8>> {
        let known = self.opened().ragged.get(&index).cloned();
        if let Some(outcome) = known.map(|rows| RaggedRows::Merged(rows).at(position))
            && self.opened().ragged.contains_key(&index)
        {
            return in_numpy_type(outcome?);
        }
        self.with_own_files(|files| {
            let rows = files.ragged(index)?;
            if let RaggedRows::Merged(rows) = &rows {
                self.keep_open(|own| _ = own.ragged.insert(index, rows.clone()));
            }
            in_numpy_type(rows.at(position)?)
        })
    }

    /// Makes room for one more array, by closing those of the jobs that were opened longest ago.
    fn keep_open(&self, insert: impl FnOnce(&mut Opened)) {
        let (mut owners, own) =
            (OWNERS.lock().expect("never poisoned"), Arc::downgrade(&self.opened));
        owners.retain(|owner| owner.strong_count() > 0);
        while owners.len() >= most_open_arrays()
            && let Some(oldest) = owners.iter().find(|owner| !owner.ptr_eq(&own)).cloned()
        {
            owners.retain(|owner| !owner.ptr_eq(&oldest));
            if let Some(opened) = oldest.upgrade() {
                let mut opened = opened.lock().expect("never poisoned");
                *opened = Opened { stamp: opened.stamp, ..Opened::default() };
            }
        }
        owners.push_back(own);
        insert(&mut self.opened.lock().expect("never poisoned"));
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
        (select, axes): (Option<&str>, Option<&[String]>),
        (dtype, rescale): (Option<DType>, Option<&str>),
        overwrite: bool,
    ) -> Result<Value> {
        self.check_is_current()?;
        let axes = axes.map(GivenAxis::texts);
        let (axes, rescale) = (axes.as_deref(), rescale.map(str::parse).transpose()?);
        let request = Export { result: Some(path), file, select, axes, dtype, rescale, overwrite };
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

/// An update may keep a job's generation.
fn version_of(manifest: &Manifest) -> String {
    format!("{}{}", manifest.generation, manifest.revision().unwrap_or_default())
}

fn in_numpy_type((dtype, stored): (DType, Buffer)) -> Result<Vec<u8>> {
    if dtype == dtype.in_numpy() || stored.is_empty() {
        return Ok(stored.to_vec());
    }
    let mut converted = Buffer::zeroed(stored.len() / dtype.size() * dtype.in_numpy().size());
    convert(dtype, &stored, dtype.in_numpy(), &mut converted).map(|()| converted.to_vec())
}

/// What these files say otherwise than a status of their job may, which is of the round under way.
fn status_of_round(files: &ResultFiles<'_>) -> Value {
    let (Counts { done, failed, masked }, positions) =
        (files.counts, files.manifest.layout.positions());
    if !files.is_of_round() {
        return json!({});
    }
    json!({
        "following": true,
        "positions": positions,
        "done": done,
        "failed": failed,
        "masked": masked,
        "pending": 0,
    })
}

fn describe(files: &ResultFiles<'_>) -> Value {
    let (layout, provenance) = (&files.manifest.layout, &files.manifest.provenance);
    let metadata = &files.metadata;
    let others = metadata.arrays.iter().chain(&metadata.further).map(|it| it.array.clone());
    let arrays = layout.arrays().chain(others).map(|Total { path, dtype: stored, shape }| {
        // An array that cannot be decoded is an error only once it is read.
        let decoder = files.decoder(&path, stored).ok();
        let dtype = decoder.as_ref().map_or(stored, Decoder::dtype).in_numpy();
        let can_be_missing = decoder.is_some_and(|it| it.can_be_missing());
        let facts = json!({
            "dtype": dtype,
            "stored_dtype": stored.in_numpy(),
            "shape": shape,
            "can_be_missing": can_be_missing,
        });
        (path, facts)
    });
    let ragged = files.results().filter_map(|(rows, counts)| Some((rows, counts?)));
    let ragged = ragged.enumerate().map(|(index, (rows, counts))| {
        let (field, own) = (files.recorded_field(&rows.path), files.manifest.input_positions());
        let kept = field.and_then(|it| Some((it.firsts_and_steps.clone()?, it.take.clone())));
        let places = kept.unwrap_or_else(|| (own.firsts_and_steps(), own.take()));
        (rows.path, json!([index, rows.dtype.in_numpy(), rows.shape[1..], counts, places]))
    });
    let field = |field: &Field| {
        // What tells of the stored numbers does not hold of those that are read.
        let mut attributes = field.attributes.clone();
        let is_unsigned = attributes.remove("_Unsigned").is_some();
        json!({
            "path": field.path,
            "attributes": attributes,
            "dimensions": field.dimensions,
            "stacked_axes": field.stacked_axes,
            "numbers": field.numbers,
            "is_unsigned": is_unsigned,
        })
    };
    json!({
        "generation": version_of(files.manifest),
        "origin": files.manifest.origin().filter(|_| files.manifest.is_live()),
        "revision": files.manifest.revision(),
        "status_of_round": status_of_round(files),
        "is_merged": files.unmerged().is_none(),
        "has_totals": files.has_totals(),
        "provenance": provenance,
        "arrays": arrays.collect::<serde_json::Map<_, _>>(),
        "fields": metadata.fields.iter().map(field).collect::<Vec<_>>(),
        "dimensions": metadata.dimensions,
        "columns": Vec::from_iter(layout.columns.iter().map(|it| &it.path)),
        "spanning": Vec::from_iter(metadata.spanning.iter().filter(|it| it.is_coordinate)),
        "ragged": ragged.collect::<serde_json::Map<_, _>>(),
    })
}
