//! Telling a file's format by what it holds.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use crate::error::{Context, Error, Result};
use crate::source::formats::headers::{self, Header};
use crate::source::formats::zarr;
use crate::source::storage::compressed::unpacked_name;
use crate::source::storage::input_file::{InputFile, start_of};
use crate::source::storage::zip::Archive;

const HDF5_SIGNATURE: [u8; 8] = *b"\x89HDF\r\n\x1a\n";
const START_BYTES: usize = 1024;
/// So much is unpacked for the sake of a format that is known only by its length.
const MAX_UNPACKED_TO_TELL: u64 = 64 << 20;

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

/// While this lives, what it took to tell the format is not done again.
pub(in crate::source) struct Detected {
    pub format: Format,
    /// What holds the array, except in Zarr.
    pub file: Option<InputFile>,
    _archive: Option<Arc<Archive>>,
}

impl Detected {
    /// `name` is what follows `::`, which for raw binary describes the file.
    pub(in crate::source) fn of(path: &Path, name: Option<&str>) -> Result<Self> {
        let found = path.metadata().map_err(|error| not_found(path, &error))?;
        if found.is_dir() {
            return Ok(Self { format: Format::Zarr, file: None, _archive: None });
        }
        if !found.is_file() {
            return Err(Error::input("it is neither an ordinary file nor a folder"));
        }
        // Raw binary may start with anything, so there the file's name must say that it is compressed.
        let is_raw = name.is_some_and(headers::describes_raw) || Header::is_named_raw(path);
        let file = match is_raw && unpacked_name(path) == path {
            true => File::open(path)?.into(),
            false => InputFile::open(path)?,
        };
        let (start, is_packed) = (start_of(&file, START_BYTES)?, file.unpacking_bytes().is_some());
        let has_signature = |at: u64| {
            let mut bytes = [0; 8];
            file.read_exact_at(&mut bytes, at).is_ok() && bytes == HDF5_SIGNATURE
        };
        // An HDF5 file may start with a block of anything, whose length is a power of two.
        // Each look is a seek, which the frames of CBF and EDF, that come by the thousand, are spared.
        let is_frame = Header::of(path, &start, found.len()).is_some_and(Header::has_blocks);
        let reach = if is_packed || is_frame { START_BYTES as u64 } else { found.len() };
        let mut places = (9..63).map(|power| 1 << power).take_while(|&at| at < reach);
        let format = match &start[..] {
            _ if start.starts_with(&HDF5_SIGNATURE) || places.any(has_signature) => Format::Hdf5,
            _ if name.is_some_and(headers::describes_raw) => Format::Flat(Header::Raw),
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => match is_packed {
                true => return Err(packed_twice("a zip archive", "")),
                false => return Self::of_zip(path, name),
            },
            _ if is_packed => Format::of_packed(path, &start, &file)?,
            _ => Format::of_start(path, &start, found.len())?,
        };
        if format == Format::Hdf5 && is_packed {
            let in_python =
                ", or in Python pass h5py.File(gzip.open(FILE))[NAME], or the same with bz2";
            return Err(packed_twice("an HDF5 file", in_python));
        }
        Ok(Self { format, file: Some(file), _archive: None })
    }

    fn of_zip(path: &Path, name: Option<&str>) -> Result<Self> {
        let archive = Archive::open(path)?;
        let (format, file) = match zarr::is_zipped_store(&archive) {
            true => (Format::Zarr, None),
            false => {
                let member = headers::npz_member(path, name.unwrap_or_default())?;
                (Format::Flat(Header::Npz), Some(member))
            }
        };
        Ok(Self { format, file, _archive: Some(archive) })
    }
}

impl Format {
    pub(in crate::source) fn of(path: &Path, name: Option<&str>) -> Result<Self> {
        Detected::of(path, name).map(|it| it.format)
    }

    /// For a file of `len` bytes.
    fn of_start(path: &Path, start: &[u8], len: u64) -> Result<Self> {
        Ok(match start {
            [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..] => Self::Tiff,
            _ if start.starts_with(super::fits::MAGIC) => Self::Fits,
            _ if super::dm::is_dm(start) => Self::Dm,
            _ if super::netcdf::is_netcdf(start) => Self::Netcdf,
            _ => Self::Flat(Header::of(path, start, len).ok_or_else(|| refusal(start))?),
        })
    }

    fn of_packed(path: &Path, start: &[u8], file: &InputFile) -> Result<Self> {
        Self::of_start(path, start, file.with_guessed_len().len()?).or_else(|error| {
            let len = file.len_if_within(MAX_UNPACKED_TO_TELL)?;
            let found = len.map_or(Err(error), |len| Self::of_start(path, start, len));
            found.context("after unpacking")
        })
    }
}

fn packed_twice(what: &str, other_way: &str) -> Error {
    Error::input(format!(
        "it is {what} that is compressed as a whole, which shardwise does not read; unpack it \
         with gunzip or bunzip2{other_way}"
    ))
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
        [0x1f, 0x8b, ..] | [b'B', b'Z', b'h', ..] => is("compressed as a whole", "unpack it"),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => is("compressed with xz", "unpack it"),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => is("compressed with zstd", "unpack it"),
        [0x1f, 0x9d, ..] => is("compressed with Unix's compress", "unpack it"),
        _ if start.get(257..262) == Some(b"ustar") => is("a tar archive", "unpack it"),
        _ => is(
            "not an HDF5 file or a Zarr store, nor netCDF, TIFF, NPY, MRC, MIB, DM3, DM4, FITS, \
             CBF or EDF",
            "if it is raw binary, describe it as in FILE::type=uint16,shape=-1x256x256",
        ),
    }
}
