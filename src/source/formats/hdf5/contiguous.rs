//! Datasets stored in one piece, in their own file or in raw external ones.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::chunks::converting;
use super::facts::DatasetFacts;
use super::resolve::locate;
use crate::array::Region;
use crate::error::{Context, Error, Result};
use crate::h5::{self, Plain};
use crate::source::Span;
use crate::source::codecs::Workspace;
use crate::source::input::Reader;
use crate::source::storage::absence::Absences;
use crate::source::storage::chunked::{ChunkStore, region_of};
use crate::source::storage::flat::read_exactly;
use crate::source::storage::strided::{InFile, StoredBytes};
use crate::source::storage::window::Window;

/// There may be thousands, so each is open only while it is read.
struct External(Vec<Segment>);

struct Segment {
    path: PathBuf,
    offset: u64,
    /// Which of the dataset's bytes it holds.
    bytes: Range<usize>,
}

/// `None` if the dataset was never written.
pub(super) fn stored_bytes(
    facts: &DatasetFacts,
    file: &Path,
    bytes: usize,
    files: &mut Vec<PathBuf>,
) -> Result<Option<Box<dyn StoredBytes>>> {
    let (dataset, external) = (&facts.dataset, facts.properties.get_external().plain()?);
    if external.is_empty() {
        let stored = dataset.storage_size();
        if stored == 0 {
            return Ok(None);
        }
        let Some(offset) = dataset.offset() else {
            return Ok(None);
        };
        if stored < bytes as u64 {
            return Err(Error::input(format!("it is damaged: {stored} bytes hold {bytes}")));
        }
        let file = h5::duplicate_descriptor(&dataset.file().plain()?)?;
        return Ok(Some(Box::new(InFile { file: file.into(), offset })));
    }
    let (mut segments, mut start) = (Vec::new(), 0);
    for part in external {
        // A size of 0 stands for the rest of the file.
        let len = if part.size == 0 { bytes - start } else { part.size.min(bytes - start) };
        if len > 0 {
            let path = find_raw_file(Path::new(&part.name), file, part.offset.saturating_add(len))
                .with_context(|| format!("its values are in {}", part.name))?;
            files.push(path.clone());
            segments.push(Segment { path, offset: part.offset as u64, bytes: start..start + len });
            start += len;
        }
    }
    if start < bytes {
        return Err(Error::input(format!("its external files hold {start} of {bytes} bytes")));
    }
    Ok(Some(Box::new(External(segments))))
}

impl StoredBytes for External {
    fn read(&self, mut start: usize, mut target: &mut [u8]) -> Result<()> {
        let Self(segments) = self;
        while !target.is_empty() {
            let Segment { path, offset, bytes } =
                &segments[segments.partition_point(|segment| segment.bytes.end <= start)];
            let (head, tail) = target.split_at_mut(target.len().min(bytes.end - start));
            let file = File::open(path).with_context(|| path.display())?;
            read_exactly(&file, offset + (start - bytes.start) as u64, head)
                .with_context(|| path.display())?;
            (start, target) = (start + head.len(), tail);
        }
        Ok(())
    }
}

fn find_raw_file(name: &Path, referrer: &Path, needed: usize) -> Result<PathBuf> {
    // Unlike other names in a file, these are by default relative to the working directory.
    let path = match locate(name, referrer, "HDF5_EXTFILE_PREFIX") {
        Err(_) if name.is_file() => std::path::absolute(name)?,
        located => std::path::absolute(located?)?,
    };
    match path.metadata()?.len() {
        len if len < needed as u64 => {
            Err(Error::input(format!("that file is truncated: it has {len} of {needed} bytes")))
        }
        _ => Ok(path),
    }
}

/// Elements that the library must convert, in pieces that are each one run of the stored bytes.
pub(super) struct ConvertedRows {
    pub extents: Box<dyn StoredBytes>,
    pub facts: DatasetFacts,
    pub stored_size: usize,
    pub piece: Vec<usize>,
}

impl ChunkStore for ConvertedRows {
    fn load(&self, cell: &[usize], target: &mut [u8], work: &mut Workspace) -> Result<bool> {
        let DatasetFacts { element, shape, .. } = &self.facts;
        let region = region_of(cell, &self.piece, shape);
        let start = region.offset_in(&Region::whole(shape)) * self.stored_size;
        // The last piece of a row is short, and what it has is a leading part of the full shape.
        let len = target.len() / self.piece.iter().product::<usize>() * region.len();
        converting(
            element,
            region.len(),
            self.stored_size,
            &mut target[..len],
            work,
            |stored, _| self.extents.read(start, stored).map(|()| true),
        )
    }

    fn scratch_bytes(&self) -> usize {
        self.piece.iter().product::<usize>() * self.facts.element.conversion_size()
    }
}

/// A dataset with no storage, which reads as its fill value.
pub(super) struct Unwritten(pub Vec<u8>);

impl Reader for Unwritten {
    fn read(&self, spans: &[Span], mut target: Window<'_>, _threads: usize) -> Result<()> {
        target.fill(spans, &self.0);
        Ok(())
    }

    fn find_absent(
        &self,
        spans: &[Span],
        mut marks: Window<'_>,
        found: &mut Absences,
    ) -> Result<()> {
        found.add_chunks(1, &self.0);
        found.chunks_seen += 1;
        marks.mark(spans);
        Ok(())
    }

    fn scratch_bytes(&self) -> usize {
        0
    }
}
