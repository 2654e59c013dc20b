//! One of a Dectris's data files, `NAME_data_000001.h5`, which `NAME_master.h5` describes.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::{DetectorFrames, ReachedGroup, fields};
use crate::array::{DType, lock};
use crate::error::{Error, Result};
use crate::source::description::values::Declared;
use crate::source::formats::hdf5::master::part_number;
use crate::source::formats::hdf5::resolve::Resolver;
use crate::source::storage::absence::is_absent;

/// A master as it is now, and the frames that it was asked about.
#[derive(PartialEq)]
struct MasterQuery {
    master: PathBuf,
    stamp: [i64; 4],
    shape: Vec<usize>,
    dtype: DType,
}

/// `name` is the frames' path in their own file. Also returns the master, if there is one.
pub(super) fn declared(
    name: &str,
    frames: &DetectorFrames<'_>,
    attributes: &[String],
) -> (Declared, Option<PathBuf>) {
    if name != "/entry/data/data" || frames.shape.len() < 3 {
        return (Declared::default(), None);
    }
    let file = &frames.found.file;
    let beside = master_of(file);
    let is_dectris = beside.is_some() || attributes.iter().any(|it| it == "image_nr_low");
    let behind_symlink = || master_of(&std::fs::read_link(file).and(file.canonicalize()).ok()?);
    let is_there = |master: &PathBuf| !is_absent(master);
    match beside.filter(is_there).or_else(|| behind_symlink().filter(is_there)) {
        Some(master) => {
            let declared = of_master(&master, frames).unwrap_or_else(|error| Declared {
                problem: Some(error.within(format!("its master {}", master.display()))),
                ..Declared::default()
            });
            (declared, Some(master))
        }
        None if is_dectris => (fields::of_unknown_dectris(frames.dtype), None),
        None => (Declared::default(), None),
    }
}

fn master_of(file: &Path) -> Option<PathBuf> {
    let stem = file.file_stem()?.to_str()?;
    let (series, part) = stem.split_at(stem.rfind("data_")?);
    if !series.ends_with('_') || part_number(part).is_none() {
        return None;
    }
    Some(file.with_file_name(format!("{series}master.{}", file.extension()?.to_str()?)))
}

/// The last answer is kept, since a series may have thousands of files. They so share one mask,
/// which need not be compared with itself.
fn of_master(master: &Path, frames: &DetectorFrames<'_>) -> Result<Declared> {
    static LAST: Mutex<Option<(MasterQuery, Declared)>> = Mutex::new(None);
    let file = master.metadata()?;
    let question = MasterQuery {
        master: std::path::absolute(master)?,
        stamp: [
            file.ino().cast_signed(),
            file.size().cast_signed(),
            file.ctime(),
            file.ctime_nsec(),
        ],
        shape: frames.shape.to_vec(),
        dtype: frames.dtype,
    };
    if let Some((_, declared)) = lock(&LAST).as_ref().filter(|it| it.0 == question) {
        return Ok(declared.clone());
    }
    let root = ReachedGroup::root(&Resolver::for_browsing().root(master)?);
    let entry = root.group("entry").ok_or_else(|| Error::input("it has no /entry"))?;
    let declared = match entry.group("instrument/detector") {
        Some(detector) => {
            let holder = entry.group("data").unwrap_or(entry.clone());
            fields::declared(&detector, Some(&entry), &holder, frames, true)
        }
        None => fields::of_unknown_dectris(frames.dtype),
    };
    *lock(&LAST) = Some((question, declared.clone()));
    Ok(declared)
}
