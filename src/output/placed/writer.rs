//! Writing boxes and chunks into the draft, from any number of threads, and syncing them.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, ErrorKind, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::{PlacedColumn, Placing, Storage, StoredChunk};
use crate::array::{Buffer, Region, copy_region, in_parallel, lock};
use crate::error::{Context, Error, Result};
use crate::output::bulk_writes::BulkWrites;
use crate::output::publish::{cannot_write, sync_folder};
use crate::output::syncing::{start_write_back, sync_data};
use crate::output::zarr::ZarrArray;
use crate::output::{OutputPaths, ResultLayout};

/// A growing file is handed to the disk in steps of this size.
const WRITE_BACK_STEP: u64 = 2 << 20;
/// So many written files are worth syncing before the commit, and no more than the second stay open.
const FILES_TO_SYNC_EARLY: usize = 48;
const MOST_OPEN_FILES: usize = 160;
/// Syncs that wait together share the disk's flushes.
const FILES_PER_SYNCING_THREAD: usize = 12;

/// A column's index in the layout, and the number of one of its files.
type FileKey = (usize, usize);

#[derive(Default)]
struct ZarrFiles {
    /// Where each of this writer's files ends, and `None` for another writer's.
    ends: HashMap<FileKey, Option<u64>>,
    unsynced: Vec<(FileKey, Arc<File>)>,
    folders_with_new_names: BTreeSet<PathBuf>,
}

pub(crate) struct DraftWriter<'a> {
    paths: OutputPaths,
    pub(super) layout: &'a ResultLayout,
    pub(super) placing: &'a Placing,
    path: PathBuf,
    /// For writing at offsets, and for appending.
    hdf5: Option<(File, BulkWrites, Mutex<File>)>,
    zarr: Mutex<ZarrFiles>,
    /// A lock of its own, since creating a file may take long.
    creating: Mutex<()>,
    /// Held during a sync. One that has failed is never tried again.
    sync_error: Mutex<Option<Error>>,
    /// Each for a chunk's values and for its encoding.
    buffers: Mutex<Vec<[Buffer; 2]>>,
}

impl<'a> DraftWriter<'a> {
    pub(crate) fn new(
        paths: OutputPaths,
        layout: &'a ResultLayout,
        placing: &'a Placing,
    ) -> Result<Self> {
        placing.check_is_held(&paths)?;
        let (path, mut hdf5) = (placing.draft.path(&paths), None);
        if !placing.draft.placement.form.is_zarr {
            let open = |appends| {
                let opened = File::options().write(true).append(appends).open(&path);
                opened.with_context(|| cannot_write(&paths.monolithic))
            };
            let (file, appending) = (open(false)?, Mutex::new(open(true)?));
            let writes = BulkWrites::for_file(&file);
            hdf5 = Some((file, writes, appending));
        }
        let (zarr, creating, sync_error, buffers) = Default::default();
        Ok(Self { paths, layout, placing, path, hdf5, zarr, creating, sync_error, buffers })
    }

    pub(crate) fn check_is_held(&self) -> Result<()> {
        self.placing.check_is_held(&self.paths)
    }

    fn checked<T>(&self, result: io::Result<T>) -> Result<T> {
        result.with_context(|| cannot_write(&self.paths.monolithic))
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        let (file, writes, _) = self.hdf5.as_ref().expect("only HDF5 has fixed places");
        self.checked(writes.write(file, bytes, offset))
    }

    /// Writes a box of a contiguous column that starts at `offset`.
    pub(super) fn write_runs(
        &self,
        (column, offset): (&PlacedColumn, u64),
        region: &Region,
        mut values: &[u8],
    ) -> Result<()> {
        let size = self.layout.columns[column.index].dtype.size();
        region.try_for_each_run(&Region::whole(&column.chunking.shape), |run| {
            let bytes = values.split_off(..run.len() * size).expect("runs fill the box");
            self.write_at(bytes, offset + (run.start * size) as u64)
        })
    }

    /// Whether this writer may write these chunks. It creates the Zarr files that nobody has yet.
    pub(super) fn claim(&self, column: &PlacedColumn, chunks: &[usize]) -> Result<bool> {
        let Storage::Zarr(array) = &column.storage else { return Ok(true) };
        for key in chunks.iter().map(|&chunk| (column.index, array.file_of(chunk))) {
            let is_own = || lock(&self.zarr).ends.get(&key).map(Option::is_some);
            let create = || {
                let _one_at_a_time = lock(&self.creating);
                is_own().map_or_else(|| self.create_file(array, key), Ok)
            };
            if !is_own().map_or_else(create, Ok)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// `false` if another writer has.
    fn create_file(&self, array: &ZarrArray, key: FileKey) -> Result<bool> {
        let end = match File::create_new(self.file_path(array, key.1)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => None,
            created => self.checked(created).map(|_| Some(0))?,
        };
        let mut files = lock(&self.zarr);
        files.ends.insert(key, end);
        files.folders_with_new_names.insert(self.path.join(&array.path));
        Ok(end.is_some())
    }

    fn file_path(&self, array: &ZarrArray, file: usize) -> PathBuf {
        self.path.join(&array.path).join(array.key(file))
    }

    /// Writes a chunk whose values lie in `parts`, each with its box.
    pub(crate) fn write_chunk(
        &self,
        column: &PlacedColumn,
        number: usize,
        parts: &[(&[u8], &Region)],
    ) -> Result<StoredChunk> {
        let (size, padded) =
            (self.layout.columns[column.index].dtype.size(), column.padded_region(number));
        let mut buffers = lock(&self.buffers).pop().unwrap_or_default();
        let [whole, encoded] = &mut buffers;
        let values = match parts {
            [(values, region)] if **region == padded => *values,
            _ => {
                let whole = whole.reuse(padded.len() * size);
                if column.chunk_region(number) != padded {
                    whole.fill(0);
                }
                for &(values, region) in parts {
                    let part = region.intersection(&padded).expect("it touches the chunk");
                    copy_region(&part, (values, region), (whole, &padded), size);
                }
                whole
            }
        };
        let (filter_mask, bytes) = match &column.storage {
            Storage::Zarr(array) => (0, array.encode(values, encoded)),
            _ => self.placing.draft.placement.form.compression.encode(size, values, encoded),
        };
        let offset = match column.storage {
            Storage::Zarr(ref array) => {
                self.add_to_file((column.index, array), array.file_of(number), bytes, false)?
            }
            Storage::Slots { offset, stride } => {
                let offset = offset + stride * number as u64;
                self.write_at(bytes, offset).map(|()| offset)?
            }
            Storage::Appended => self.checked(self.append(bytes))?,
            Storage::Contiguous { .. } => unreachable!("it has no chunks"),
        };
        let (len, number) = (bytes.len() as u32, number as u32);
        let mut stored = StoredChunk { offset, bytes: len, filter_mask, number, checksum: 0 };
        stored.checksum = stored.checksum_of(column.index, bytes);
        lock(&self.buffers).push(buffers);
        Ok(stored)
    }

    /// Other ranks append too, so what is cut short is written again whole.
    fn append(&self, bytes: &[u8]) -> io::Result<u64> {
        let (file, _, appending) = self.hdf5.as_ref().expect("only HDF5 is appended to");
        let mut appending = lock(appending);
        while appending.write(bytes)? < bytes.len() {}
        let offset = appending.stream_position()? - bytes.len() as u64;
        drop(appending);
        write_back_whole_steps(file, offset, bytes.len());
        Ok(offset)
    }

    /// Goes on with a Zarr file that another writer may have begun, from `end` on.
    pub(crate) fn take_file(&self, column: &PlacedColumn, file: usize, end: u64) {
        lock(&self.zarr).ends.insert((column.index, file), Some(end));
    }

    /// Ends a Zarr file that has these chunks, in C order.
    pub(crate) fn end_file(
        &self,
        column: &PlacedColumn,
        file: usize,
        chunks: &[StoredChunk],
    ) -> Result<()> {
        let Storage::Zarr(array) = &column.storage else { return Ok(()) };
        let index = array.index(file, chunks.iter().map(|it| [it.offset, it.bytes.into()]));
        self.add_to_file((column.index, array), file, &index, true).map(drop)
    }

    fn add_to_file(
        &self,
        (index, array): (usize, &ZarrArray),
        number: usize,
        bytes: &[u8],
        is_last: bool,
    ) -> Result<u64> {
        let (key, mut files) = ((index, number), lock(&self.zarr));
        let end = files.ends.get_mut(&key).and_then(Option::as_mut).expect("the file is claimed");
        let offset = std::mem::replace(end, *end + bytes.len() as u64);
        let open = files.unsynced.iter().rfind(|it| it.0 == key).map(|it| it.1.clone());
        drop(files);
        let mut options = File::options();
        let options = options.write(true).create(true).truncate(false);
        let opened =
            open.map_or_else(|| options.open(self.file_path(array, number)).map(Arc::new), Ok);
        let file = self.checked(opened)?;
        self.checked(file.write_all_at(bytes, offset))?;
        if is_last {
            self.checked(file.set_len(offset + bytes.len() as u64))?;
        }
        match is_last || !array.is_sharded() {
            true => start_write_back(&file, 0, 0),
            false => write_back_whole_steps(&file, offset, bytes.len()),
        }
        // It is listed after the write, since a sync may have taken it off the list meanwhile.
        let mut files = lock(&self.zarr);
        if !files.unsynced.iter().rev().any(|it| Arc::ptr_eq(&it.1, &file)) {
            files.unsynced.push((key, file));
        }
        drop(files);
        self.sync_files_from(MOST_OPEN_FILES).map(|()| offset)
    }

    /// For a thread with time to spare: it syncs files while others compute, if many are waiting.
    pub(crate) fn sync_early(&self) -> Result<()> {
        self.sync_files_from(FILES_TO_SYNC_EARLY)
    }

    fn sync_files_from(&self, least: usize) -> Result<()> {
        let is_due = || lock(&self.zarr).unsynced.len() >= least;
        if !is_due() {
            return Ok(());
        }
        self.syncing(|| if is_due() { self.sync_files() } else { Ok(()) })
    }

    fn sync_files(&self) -> Result<()> {
        let files = std::mem::take(&mut lock(&self.zarr).unsynced);
        let threads = files.len() / FILES_PER_SYNCING_THREAD;
        self.checked(in_parallel(threads, files.into_iter(), |(): &mut (), it| sync_data(&it.1)))
    }

    fn syncing(&self, sync: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut error = lock(&self.sync_error);
        error.clone().map_or_else(sync, Err).inspect_err(|failed| *error = Some(failed.clone()))
    }

    /// Makes all that has been written durable.
    pub(crate) fn sync(&self) -> Result<()> {
        self.syncing(|| {
            self.hdf5.iter().try_for_each(|(file, ..)| self.checked(sync_data(file)))?;
            self.sync_files()?;
            let folders = std::mem::take(&mut lock(&self.zarr).folders_with_new_names);
            folders.iter().try_for_each(|folder| sync_folder(folder))
        })
    }
}

/// Hands the disk each step that these bytes have completed.
fn write_back_whole_steps(file: &File, offset: u64, len: usize) {
    let [start, end] = [offset, offset + len as u64].map(|at| at - at % WRITE_BACK_STEP);
    if start < end {
        start_write_back(file, start, (end - start) as usize);
    }
}
