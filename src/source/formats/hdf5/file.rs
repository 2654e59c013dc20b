//! Opening an input's file, and saying why it does not open.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex};

use hdf5::file::FileAccess;

use crate::array::lock;
use crate::error::{Error, Result};
use crate::h5::{self, Plain, WriterMark};
use crate::option::names::FOLLOW;

/// The superblock's note of its driver lies within this many bytes of the start.
const START_BYTES: u64 = 4096;

/// What to do about a file that another program has open for writing.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnWriter {
    Refuse,
    /// For a listing, which reads no values.
    Warn,
    /// For a look at its names before it is opened in earnest.
    Ignore,
}

/// Opens a file, read-only and with small caches.
pub(super) fn open(
    path: &Path,
    metadata_cache_bytes: usize,
    on_writer: OnWriter,
) -> Result<hdf5::File> {
    // This comes first, since the library keeps what it reads while a writer is still at work.
    // The lock is tested only after a writer has left its mark, so that no writer meets the test.
    let mark = h5::writer_mark(path);
    let writer = if mark == WriterMark::Plain { h5::check_no_writer(path) } else { Ok(()) };
    let options = options(metadata_cache_bytes)?;
    let opened = match mark {
        // This program may have opened it before its writer did.
        WriterMark::Swmr => h5::open_beside_writer(path, &options)
            .or_else(|error| h5::open_with(path, &options).map_err(|_| error)),
        _ => h5::open_with(path, &options),
    };
    let opened = match opened {
        // The calling program has it open already, and the library wants the same options.
        Err(error) if error.to_string().contains("locking") => hdf5::File::open(path).plain(),
        opened => opened,
    };
    match (opened, writer) {
        // The writer is the calling program, whose changes are flushed before they are read.
        (Ok(file), _) if !file.is_read_only() => Ok(file),
        (Ok(file), Ok(())) => Ok(file),
        (Ok(file), Err(_)) if on_writer == OnWriter::Ignore => Ok(file),
        (Ok(file), Err(_)) if on_writer == OnWriter::Warn => {
            log::warn!("{} is open for writing in another program", path.display());
            Ok(file)
        }
        (_, Err(writer)) => Err(writer),
        (Err(error), Ok(())) => Err(explain(path, &error)),
    }
}

/// They are kept for each of the few sizes of cache, since making them takes a third as long as opening a file.
fn options(metadata_cache_bytes: usize) -> Result<Arc<FileAccess>> {
    static MADE: Mutex<BTreeMap<usize, Arc<FileAccess>>> = Mutex::new(BTreeMap::new());
    if let Some(made) = lock(&MADE).get(&metadata_cache_bytes) {
        return Ok(made.clone());
    }
    let mut options = h5::file_options();
    h5::set_metadata_cache(options.fapl(), metadata_cache_bytes).chunk_cache(1, 0, 1.0);
    let made = Arc::new(options.fapl().finish().plain()?);
    Ok(lock(&MADE).entry(metadata_cache_bytes).or_insert(made.clone()).clone())
}

fn explain(path: &Path, error: &Error) -> Error {
    let (reason, mut start) = (error.to_string(), Vec::new());
    let _ = std::fs::File::open(path).and_then(|it| it.take(START_BYTES).read_to_end(&mut start));
    let names_driver = |name: &[u8]| start.windows(name.len()).any(|bytes| bytes == name);
    if reason.contains("signature not found") {
        Error::input("it is not an HDF5 file")
    } else if reason.contains("already open for write") {
        Error::input(format!(
            "it is still being written, and not in SWMR mode; {FOLLOW} waits for it. If its writer \
             has crashed, make a copy and run `h5clear -s` on the copy"
        ))
    } else if names_driver(b"NCSAfami") {
        Error::input(
            "it is the first of a numbered set of files, from HDF5's family driver; join them \
             with `h5repack 'NAME%d.h5' JOINED.h5`, where %d stands for the number",
        )
    } else if names_driver(b"NCSAmult") {
        Error::input(
            "it is one of a set of files, from HDF5's split or multi driver; open the set with \
             that driver, as h5py can, and copy the data to an ordinary file",
        )
    } else if reason.contains("truncated file") {
        Error::input(format!("it is incomplete ({reason})"))
    } else {
        Error::input(reason)
    }
}
