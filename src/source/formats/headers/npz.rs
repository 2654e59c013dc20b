//! One array of an `.npz` file, which is a zip archive of NPY files.

use std::path::Path;

use super::npy;
use crate::error::{Error, Result};
use crate::source::storage::input_file::InputFile;
use crate::source::storage::zip::Archive;

const MAX_TEXT_BYTES: u64 = 4 << 10;

pub(in crate::source::formats) fn member(archive: &Path, name: &str) -> Result<InputFile> {
    let (archive, name) = (Archive::open(archive)?, name.trim_start_matches('/'));
    if let Some(member) = archive.member(&format!("{name}.npy")) {
        return member.unpacked();
    }
    let others =
        Vec::from_iter(archive.names().filter_map(|it| it.strip_suffix(".npy"))).join(", ");
    Err(Error::input(match (name, &*others) {
        (_, "") => {
            "it is a zip archive, but neither a Zarr store nor an .npz; unpack it".to_owned()
        }
        ("", _) => format!("it is an .npz; add ::/NAME for one of its arrays: {others}"),
        _ => format!("it has no array '{name}', only: {others}"),
    }))
}

/// An array that is one word, as SciPy stores a matrix's format.
pub(in crate::source) fn read_word(archive: &Path, name: &str) -> Result<String> {
    let file = member(archive, name)?;
    let start = npy::header(&file)?.1;
    let len = (file.len()? - start).min(MAX_TEXT_BYTES);
    Ok(String::from_utf8_lossy(&super::bytes_at(&file, start, len as usize)?).replace('\0', ""))
}
