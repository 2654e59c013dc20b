//! One array of an `.npz` file, which is a zip archive of NPY files.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rawzip::{CompressionMethod, ZipArchive};

use super::npy;
use crate::error::{Context, Error, Result};

/// Each rank unpacks the array for itself, which suits only side inputs.
const MAX_BYTES: u64 = 2 << 30;
const MAX_TEXT_BYTES: u64 = 4 << 10;

/// Unpacks the array into a temporary file that has no name.
pub(super) fn unpack(archive: &Path, name: &str) -> Result<File> {
    let mut buffer = vec![0; rawzip::RECOMMENDED_BUFFER_SIZE];
    let archive = ZipArchive::from_file(File::open(archive)?, &mut buffer).map_err(Error::input)?;
    let (name, mut others) = (name.trim_start_matches('/'), Vec::new());
    let mut entries = archive.entries(&mut buffer);
    while let Some(entry) = entries.next_entry().map_err(Error::input)? {
        let path = String::from_utf8_lossy(entry.file_path().as_ref()).into_owned();
        let own = path.strip_suffix(".npy");
        if own != Some(name) {
            others.extend(own.map(str::to_owned));
            continue;
        }
        if entry.uncompressed_size_hint() > MAX_BYTES {
            return Err(Error::input(
                "it is past the limit of 2 GiB in an .npz; unpack that first",
            ));
        }
        let member = archive.get_entry(entry.wayfinder()).map_err(Error::input)?;
        let plain: Box<dyn Read> = match entry.compression_method() {
            CompressionMethod::STORE => Box::new(member.reader()),
            _ => Box::new(flate2::read::DeflateDecoder::new(member.reader())),
        };
        let mut file = tempfile::tempfile().context("cannot make a temporary file")?;
        io::copy(&mut member.verifying_reader(plain).take(MAX_BYTES), &mut file)
            .context("cannot unpack it")?;
        return Ok(file);
    }
    Err(Error::input(match others.is_empty() {
        true => "it is a zip archive; if it is a Zarr store, unpack it".to_owned(),
        false => format!("it has no array '{name}', only: {}", others.join(", ")),
    }))
}

/// An array that is one word, as SciPy stores a matrix's format.
pub(in crate::source) fn read_word(archive: &Path, name: &str) -> Result<String> {
    let file = unpack(archive, name)?;
    let start = npy::header(&file)?.1;
    let len = (file.metadata()?.len() - start).min(MAX_TEXT_BYTES);
    Ok(String::from_utf8_lossy(&super::bytes_at(&file, start, len as usize)?).replace('\0', ""))
}
