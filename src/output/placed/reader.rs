//! Reading placed results: from the draft, or from the output once that has been published.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::{Place, PlacedColumn, PlacedDraft, Storage, StoredChunk};
use crate::array::{Buffer, Region, copy_region};
use crate::error::{Context, Error, Result};
use crate::output::zarr::replaced_group;
use crate::output::{MergedArray, OutputPaths, ResultLayout};
use crate::source::Span;

pub(crate) struct DraftReader<'a> {
    paths: OutputPaths,
    layout: &'a ResultLayout,
    pub draft: PlacedDraft,
    /// `None` once the draft is known to be gone.
    path: Option<PathBuf>,
    /// The file that was read last.
    open: Option<(PathBuf, File)>,
    published: HashMap<usize, MergedArray>,
    /// What may be kept of chunks that the next unit needs too.
    pub cache_bytes: usize,
    /// By column: those of the chunks of the last box that were kept, and that were checked.
    decoded: HashMap<usize, HashMap<u32, Buffer>>,
    checked: HashMap<usize, Vec<StoredChunk>>,
    stored: Buffer,
    chunk: Buffer,
}

impl<'a> DraftReader<'a> {
    pub(crate) fn new(paths: OutputPaths, layout: &'a ResultLayout, draft: PlacedDraft) -> Self {
        let path = Some(draft.path(&paths));
        let (open, published, cache_bytes, decoded, checked, stored, chunk) = Default::default();
        Self {
            paths,
            layout,
            draft,
            path,
            open,
            published,
            cache_bytes,
            decoded,
            checked,
            stored,
            chunk,
        }
    }

    /// `None` if the draft is gone. A live run may publish it at any time.
    fn in_draft(&mut self, read: impl FnOnce(&mut Self) -> Result<()>) -> Option<Result<()>> {
        let path = self.path.clone()?;
        match read(self) {
            Err(_) if path.try_exists().is_ok_and(|exists| !exists) => self.path = None,
            outcome => return Some(outcome),
        }
        None
    }

    /// Reads a box of a unit that has this place in the placed column `number`.
    pub(crate) fn read(
        &mut self,
        (number, place): (usize, &Place),
        part: &Region,
        target: &mut [u8],
    ) -> Result<()> {
        let column = &self.draft.placement.columns[number].clone();
        let read = self.in_draft(|this| match (place, &column.storage) {
            (Place::Chunks(chunks), _) => this.read_chunks(column, chunks, part, target),
            (Place::Runs, &Storage::Contiguous { offset }) => {
                let (size, mut rest) =
                    (this.layout.columns[column.index].dtype.size(), &mut *target);
                let file = this.file(column, 0)?;
                part.try_for_each_run(&Region::whole(&column.chunking.shape), |run| {
                    let bytes = rest.split_off_mut(..run.len() * size).expect("runs fill the box");
                    Ok(file.read_exact_at(bytes, offset + (run.start * size) as u64)?)
                })
            }
            _ => Err(Error::io("its table of places is damaged")),
        });
        read.unwrap_or_else(|| {
            self.published(column.index)?.read_spans(&Span::all_of(part), target)
        })
    }

    /// Checks chunks as they are stored, which spares decoding them. `None` if the draft is gone.
    pub(crate) fn check(&mut self, number: usize, chunks: Vec<StoredChunk>) -> Option<Result<()>> {
        let column = &self.draft.placement.columns[number].clone();
        let known = self.checked.remove(&number).unwrap_or_default();
        let is_known = |chunk: &&StoredChunk| {
            known
                .binary_search_by_key(&chunk.number, |it| it.number)
                .is_ok_and(|at| known[at] == **chunk)
        };
        self.in_draft(|this| {
            let mut new = chunks.iter().filter(|chunk| !is_known(chunk));
            new.try_for_each(|chunk| this.read_stored(column, chunk))?;
            this.checked.insert(number, chunks);
            Ok(())
        })
    }

    fn published(&mut self, index: usize) -> Result<&MergedArray> {
        Ok(match self.published.entry(index) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let expected = self.layout.arrays().nth(index).expect("it is a column");
                let (output, replaced) =
                    (&self.paths.monolithic, replaced_group(&self.paths.monolithic));
                let file = if !output.exists() && replaced.exists() { &replaced } else { output };
                let array =
                    MergedArray::open_as(file, &expected).with_context(|| file.display())?;
                array.0.set_cache_bytes(self.cache_bytes / self.draft.placement.columns.len());
                unknown.insert(array)
            }
        })
    }

    /// The file that has this chunk.
    fn file(&mut self, column: &PlacedColumn, chunk: usize) -> Result<&File> {
        let mut path = self.path.clone().expect("the draft is there");
        if let Storage::Zarr(array) = &column.storage {
            path.extend([&array.path, &array.key(array.file_of(chunk))]);
        }
        self.open.take_if(|(open, _)| *open != path);
        Ok(match &mut self.open {
            Some((_, file)) => file,
            closed => {
                let file = File::open(&path).with_context(|| path.display())?;
                &closed.insert((path, file)).1
            }
        })
    }

    fn read_stored(&mut self, column: &PlacedColumn, chunk: &StoredChunk) -> Result<()> {
        let whole = column.chunking.chunk_len() * self.layout.columns[column.index].dtype.size();
        // A damaged length must not ask for more memory than any encoding takes.
        let len = (chunk.bytes as usize).min(whole + whole / 8 + 1024);
        let mut stored = std::mem::take(&mut self.stored);
        self.file(column, chunk.number as usize)?.read_exact_at(stored.reuse(len), chunk.offset)?;
        self.stored = stored;
        if chunk.checksum_of(column.index, &self.stored) != chunk.checksum {
            return Err(Error::io("wrong checksum"));
        }
        Ok(())
    }

    fn read_chunks(
        &mut self,
        column: &PlacedColumn,
        chunks: &[StoredChunk],
        part: &Region,
        target: &mut [u8],
    ) -> Result<()> {
        let size = self.layout.columns[column.index].dtype.size();
        let chunk_bytes = column.chunking.chunk_len() * size;
        let room = self.cache_bytes / self.draft.placement.columns.len() / chunk_bytes;
        let mut kept = self.decoded.remove(&column.index).unwrap_or_default();
        kept.retain(|number, _| chunks.binary_search_by_key(number, |it| it.number).is_ok());
        for chunk in chunks {
            let padded = column.padded_region(chunk.number as usize);
            let Some(shared) = padded.intersection(part) else { continue };
            if !kept.contains_key(&chunk.number) {
                self.read_stored(column, chunk)?;
                let (stored, values) = (&self.stored, self.chunk.reuse(chunk_bytes));
                let compression = self.draft.placement.form.compression;
                match &column.storage {
                    Storage::Zarr(array) => array.decode(stored, values)?,
                    _ => compression.decode(size, chunk.filter_mask, stored, values)?,
                }
                if shared != column.chunk_region(chunk.number as usize) && kept.len() < room {
                    kept.insert(chunk.number, std::mem::take(&mut self.chunk));
                }
            }
            let values = kept.get(&chunk.number).unwrap_or(&self.chunk);
            copy_region(&shared, (values, &padded), (target, part), size);
        }
        self.decoded.insert(column.index, kept);
        Ok(())
    }
}
