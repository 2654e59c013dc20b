//! A lazy array of the Python package: Zarr's metadata describes it, and the interpreter reads it.
//! Where it is known to be made of stored arrays, the engine reads those itself.
//!
//! The store holds no code, so one that comes from elsewhere can make nothing run.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use serde::Deserialize;

use super::folder::Folder;
use super::metadata::attributes;
use crate::array::c_strides;
use crate::error::{Error, Result};
use crate::source::input::{FileVisitor, Reader};
use crate::source::storage::cache::Shared;
use crate::source::storage::chunked::for_each_cell;
use crate::source::storage::window::{CopyLoops, Window};
use crate::source::views::tiled::{Tile, tiled};
use crate::source::{ArrayInfo, Span};

const ATTRIBUTE: &str = "shardwise_lazy";

/// Reads the array of this name, with a start, a step and a length for each axis, and shows the
/// elements to the last argument, unless no call in this process has such an array. With the
/// flag, nothing that an earlier reading has computed is used.
pub type ReadLazily = fn(&str, &[[usize; 3]], bool, &mut dyn FnMut(&[u8])) -> Result<()>;

static READ: OnceLock<ReadLazily> = OnceLock::new();

/// Says how this process reads lazy arrays.
#[cfg(feature = "embed")]
pub fn read_lazy_arrays_with(read: ReadLazily) {
    READ.get_or_init(|| read);
}

/// As [`ReadLazily`].
pub(in crate::source) fn read(
    name: &str,
    spans: &[[usize; 3]],
    is_afresh: bool,
    take: &mut dyn FnMut(&[u8]),
) -> Result<()> {
    READ.get().ok_or_else(not_here)?(name, spans, is_afresh, take)
}

fn not_here() -> Error {
    Error::input("it stands for a lazy array, which only its own call in Python can read")
}

/// What messages call the array of this name.
pub(in crate::source) fn label(name: &str) -> String {
    format!("{} (lazy)", name.split_once("-lazy").map_or(name, |it| it.0))
}

#[derive(Clone, Deserialize)]
pub(super) struct LazyFacts {
    name: String,
    /// The largest box that is asked for at once. It is made of whole chunks.
    piece: Vec<usize>,
    /// What it takes to read one.
    working_bytes: usize,
    /// The files and folders that it is known to be read from.
    files: Vec<PathBuf>,
    /// What it is made of, if that is known.
    tiles: Option<Vec<Tile>>,
}

impl LazyFacts {
    /// `None` for an ordinary array.
    pub(super) fn of(folder: &Folder, axes: usize) -> Result<Option<Self>> {
        let facts = attributes(folder)?[ATTRIBUTE].take();
        if facts.is_null() {
            return Ok(None);
        }
        match serde_json::from_value::<Self>(facts) {
            Ok(facts) if facts.piece.len() == axes && !facts.piece.contains(&0) => Ok(Some(facts)),
            _ => Err(Error::input(format!("its {ATTRIBUTE} is damaged"))),
        }
    }

    pub(super) fn for_each_file(&self, visit: FileVisitor<'_>) -> Result<()> {
        self.files.iter().try_for_each(|path| {
            visit_all(path, &path.file_name().unwrap_or_default().to_string_lossy(), visit)
        })
    }

    pub(super) fn reader(self, info: &ArrayInfo, shared: &Arc<Shared>) -> Result<Box<dyn Reader>> {
        if let Some(tiles) = self.tiles {
            return tiled(tiles, info, self.working_bytes, shared);
        }
        shared.boxes.iter().for_each(|log| log.begin());
        let (chunk, element_size) = (info.chunk.clone().unwrap_or_default(), info.dtype.size());
        Ok(Box::new(LazyReader { facts: self, chunk, element_size, shared: shared.clone() }))
    }
}

fn visit_all(path: &Path, name: &str, visit: FileVisitor<'_>) -> Result<()> {
    if !path.is_dir() {
        return visit(name, path);
    }
    let folder = Folder::of(path, "/")?;
    let mut members = folder.sorted_names()?.into_iter();
    members.try_for_each(|it| visit_all(&folder.join(&it).path, &format!("{name}/{it}"), visit))
}

struct LazyReader {
    facts: LazyFacts,
    chunk: Vec<usize>,
    element_size: usize,
    shared: Arc<Shared>,
}

impl LazyReader {
    fn read_piece(&self, spans: &[Span], target: Window<'_>) -> Result<()> {
        let asked = Vec::from_iter(spans.iter().map(|it| [it.start, it.step, it.len]));
        let given = Vec::from_iter(spans.iter().map(|it| Span { start: 0, step: 1, ..*it }));
        let shape = Vec::from_iter(spans.iter().map(|it| it.len));
        let strides = c_strides(&shape, self.element_size);
        let walk = CopyLoops::new(&given, &strides, target.strides, self.element_size);
        let (name, mut outcome) = (&self.facts.name, Err(not_here()));
        read(name, &asked, false, &mut |values| {
            self.shared.boxes.iter().for_each(|log| log.note(name, &asked, values));
            walk.copy(values, target.bytes);
            outcome = Ok(());
        })?;
        outcome?;
        let chunks =
            spans.iter().zip(&self.chunk).map(|(it, len)| it.last() / len - it.start / len + 1);
        self.shared.count_decoded(chunks.product::<usize>() as f64);
        Ok(())
    }
}

impl Reader for LazyReader {
    fn read(&self, spans: &[Span], mut target: Window<'_>, _threads: usize) -> Result<()> {
        let reach = spans.iter().map(|span| span.last() + 1 - span.start).product::<usize>();
        if reach <= self.facts.piece.iter().product() {
            return self.read_piece(spans, target);
        }
        let strides = target.strides;
        for_each_cell(spans, &self.facts.piece, strides, |spans, offset| {
            self.read_piece(spans, target.at(offset))
        })
    }

    fn chunk(&self) -> Option<Vec<usize>> {
        Some(self.chunk.clone())
    }

    fn scratch_bytes(&self) -> usize {
        self.facts.working_bytes
    }
}
