//! Telling a file's format by what it holds.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::error::{Error, Result};
use crate::source::formats::headers::{self, Header};

const HDF5_SIGNATURE: [u8; 8] = *b"\x89HDF\r\n\x1a\n";
const START_BYTES: u64 = 1024;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::source) enum Format {
    Hdf5,
    Zarr,
    Tiff,
    Fits,
    Dm,
    Netcdf,
    Flat(Header),
}

impl Format {
    /// `name` is what follows `::`, which for raw binary describes the file.
    pub(in crate::source) fn of(path: &Path, name: Option<&str>) -> Result<Self> {
        let found = path.metadata().map_err(|error| not_found(path, &error))?;
        if found.is_dir() {
            return Ok(Self::Zarr);
        }
        if !found.is_file() {
            return Err(Error::input("it is neither an ordinary file nor a folder"));
        }
        let (file, len) = (File::open(path)?, found.len());
        // With room for all of it, this is a single read.
        let mut start = Vec::with_capacity(START_BYTES as usize);
        (&file).take(START_BYTES).read_to_end(&mut start)?;
        let has_signature = |at: u64| {
            let mut bytes = [0; 8];
            file.read_exact_at(&mut bytes, at).is_ok() && bytes == HDF5_SIGNATURE
        };
        // An HDF5 file may start with a block of anything, whose length is a power of two.
        let mut places = (9..63).map(|power| 1 << power).take_while(|&at| at < len);
        Ok(match &start[..] {
            _ if start.starts_with(&HDF5_SIGNATURE) || places.any(has_signature) => Self::Hdf5,
            _ if name.is_some_and(headers::describes_raw) => Self::Flat(Header::Raw),
            [b'P', b'K', ..] if name.is_some() => Self::Flat(Header::Npz),
            [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..] => Self::Tiff,
            _ if start.starts_with(super::fits::MAGIC) => Self::Fits,
            _ if super::dm::is_dm(&start) => Self::Dm,
            _ if super::netcdf::is_netcdf(&start) => Self::Netcdf,
            _ => Self::Flat(Header::of(path, &start, len).ok_or_else(|| refusal(&start))?),
        })
    }
}

fn not_found(path: &Path, error: &std::io::Error) -> Error {
    if error.kind() == ErrorKind::NotFound && path.with_added_extension("shards").is_dir() {
        return Error::input(format!(
            "it is the output of a job that is unfinished or not merged, and has only shards. Run \
             that job again to finish it; `status {}` says how far it has got",
            path.display()
        ));
    }
    if error.kind() == ErrorKind::NotFound && path.to_string_lossy().contains(['[', '{']) {
        return Error::input(format!(
            "{error}. The only wildcards of a pattern are * and ?; to take some of its matches, \
             add a slice, as in 'p_*.tif[0:4]'"
        ));
    }
    let has_single_colon = path.to_string_lossy().replace("://", "").contains(":/");
    let is_bare_dataset = path.is_absolute() && path.extension().is_none();
    if error.kind() == ErrorKind::NotADirectory
        || error.kind() == ErrorKind::NotFound && (has_single_colon || is_bare_dataset)
    {
        return Error::input(format!("{error}. A dataset is named with its file: FILE::/path"));
    }
    Error::input(error)
}

fn refusal(start: &[u8]) -> Error {
    let is = |what: &str, advice: &str| Error::input(format!("it is {what}; {advice}"));
    match start {
        [] => Error::input("it is empty"),
        _ if start.starts_with(b"MATLAB") => is("an older MATLAB file", "save it with -v7.3"),
        [b'P', b'K', ..] => is(
            "a zip archive",
            "if it is a Zarr store, unpack it, and if it is an .npz, add ::/NAME",
        ),
        [0x1f, 0x8b, ..] | [b'B', b'Z', b'h', ..] => is("compressed as a whole", "unpack it"),
        _ => is(
            "not an HDF5 file or a Zarr folder, nor TIFF, NPY, MRC or MIB",
            "if it is raw binary, describe it as in FILE::type=uint16,shape=-1x256x256",
        ),
    }
}
