//! Merging on a disk too small for two copies.
//!
//! HDF5's metadata cannot be changed safely in place, so it is all written first: the merged file
//! is published under another name, complete but for a hole where each chunk belongs. Plain writes
//! then fill the holes, and each part goes once its chunk is durable. At last the file is renamed.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::delete::{Originals, make_durable};
use super::write::Transfer;
use crate::error::{Context, Error, Result};
use crate::h5;
use crate::option::names::OVERWRITE;
use crate::output::publish::{Draft, cannot_write, folder_of, remove_if_present, sync_folder};
use crate::store::Store;
use crate::store::chunk::EncodedChunk;
use crate::store::contents::open_file;
use crate::store::reader::StoreReader;
use crate::store::whole::unfinished_path;

const HOLES_ATTRIBUTE: &str = "shardwise_chunks";
/// A hole smaller than a disk block would save nothing.
const MIN_HOLE_BYTES: usize = 4096;
/// The parts go in at most this many steps, each with a sync, so a step's size is the room needed.
const STEPS: usize = 100;

/// Where a chunk belongs, and what it must be.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Hole {
    offset: u64,
    len: usize,
    checksum: u64,
}

impl Hole {
    fn is_for(&self, bytes: &[u8]) -> bool {
        (bytes.len(), xxh3_64(bytes)) == (self.len, self.checksum)
    }
}

/// Reads and checks every part, and publishes the file with its holes.
pub(super) fn begin(copy: &Transfer<'_>, target: &Path) -> Result<()> {
    let path = unfinished_path(target);
    let draft = Draft::new(&path)?;
    draft.write_hdf5(|file| {
        let mut holes = Vec::new();
        copy.write(file, |chunk, offset| {
            holes.push(take_back(draft.file(), &chunk.bytes, offset)?);
            Ok(())
        })?;
        let json = serde_json::to_string(&holes).map_err(Error::io)?;
        h5::write_text_attribute(file.root(), HOLES_ATTRIBUTE, &json)
    })?;
    // Another merge's file may by now hold the only copy of some parts.
    if draft.put_in_place_if_absent()? {
        return sync_folder(folder_of(&path));
    }
    Err(Error::refused(format!("another merge is writing {}", path.display())))
}

/// Turns a chunk that has just been appended to `file` into a hole, which takes no space.
fn take_back(file: &File, chunk: &[u8], offset: u64) -> Result<Option<Hole>> {
    if chunk.len() < MIN_HOLE_BYTES {
        return Ok(None);
    }
    file.set_len(offset)?;
    file.set_len(offset + chunk.len() as u64)?;
    Ok(Some(Hole { offset, len: chunk.len(), checksum: xxh3_64(chunk) }))
}

fn is_filled(file: &File, hole: &Hole) -> Result<bool> {
    let mut bytes = vec![0; hole.len];
    file.read_exact_at(&mut bytes, hole.offset)?;
    Ok(hole.is_for(&bytes))
}

/// One entry per part.
fn read_holes(unfinished: &Store) -> Result<Vec<Option<Hole>>> {
    let read = || {
        let json = h5::read_text_attribute(&*open_file(&unfinished.path)?, HOLES_ATTRIBUTE)?;
        let holes: Vec<_> = serde_json::from_str(&json).map_err(Error::input)?;
        let count = unfinished.part_count();
        let is_whole = holes.len() == count && unfinished.names.part_count() == count;
        if is_whole { Ok(holes) } else { Err(Error::input("its list of chunks is damaged")) }
    };
    read().with_context(|| format!("cannot resume from {}", unfinished.path.display()))
}

/// Fails unless the unfinished file holds every part that is gone.
pub(super) fn check_deleted(unfinished: &Store, originals: &Originals) -> Result<()> {
    let path = unfinished.path.display();
    let file = File::open(&unfinished.path).with_context(|| &path)?;
    for (number, hole) in read_holes(unfinished)?.into_iter().enumerate() {
        if let Some(hole) = hole
            && !originals.exists(number)
            && !is_filled(&file, &hole).with_context(|| &path)?
        {
            let what = format!("is missing, and {path} has no sound copy of it; restore the part");
            return Err(originals.error(number, what));
        }
    }
    Ok(())
}

/// Fails if a part that remains is no longer what the unfinished file has room for.
pub(super) fn check_remaining(unfinished: &Store, originals: &Originals) -> Result<()> {
    let holes = read_holes(unfinished)?;
    let (parts, copies) = (StoreReader::new(&originals.parts)?, StoreReader::new(unfinished)?);
    for number in originals.remaining() {
        let is_same = parts.with_part(number, |part| {
            copies.with_part(number, |copy| match holes[number] {
                Some(hole) => Ok(part.flags()? == copy.flags()?
                    && hole.is_for(&part.chunk(copy.compression())?.bytes)),
                None => part.equals(copy),
            })
        })?;
        if !is_same {
            return Err(originals.error(number, changed()));
        }
    }
    Ok(())
}

fn changed() -> String {
    format!("has changed since the merge began; merge with {OVERWRITE} to take it in")
}

/// Fills the holes of the parts that remain, and gives the file its final name.
pub(super) fn finish(
    unfinished: &Store,
    originals: &Originals,
    target: &Path,
    deletes: bool,
) -> Result<()> {
    let path = &unfinished.path;
    let (holes, parts) = (read_holes(unfinished)?, StoreReader::new(&originals.parts)?);
    let compression = unfinished.merged_contents()?.compression();
    let file = File::options().write(true).open(path).with_context(|| cannot_write(path))?;
    make_durable(path)?;
    if deletes {
        originals.delete_index(target)?;
    }
    let remaining: Vec<_> = originals.remaining().collect();
    for step in remaining.chunks(holes.len().div_ceil(STEPS)) {
        // Each is written even if it reads as filled: after a failed sync that proves nothing.
        for (number, hole) in step.iter().filter_map(|&number| Some((number, holes[number]?))) {
            let EncodedChunk { bytes, .. } =
                parts.with_part(number, |part| part.chunk(compression))?;
            if !hole.is_for(&bytes) {
                return Err(originals.error(number, changed()));
            }
            file.write_all_at(&bytes, hole.offset).with_context(|| cannot_write(path))?;
        }
        file.sync_all().with_context(|| cannot_write(path))?;
        let verified = originals.verify(unfinished, step.iter().copied())?;
        if deletes {
            originals.delete(verified)?;
        }
    }
    // A part that something else removed meanwhile has left its hole.
    check_deleted(unfinished, originals)?;
    fs::rename(path, target).with_context(|| cannot_write(target))?;
    sync_folder(folder_of(target))
}

/// Removes the unfinished file of `target`.
pub(super) fn discard(target: &Path) -> Result<()> {
    let path = unfinished_path(target);
    if path.exists() {
        remove_if_present(&path)?;
        sync_folder(folder_of(target))?;
    }
    Ok(())
}
