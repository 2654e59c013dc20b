//! Copying the parts' chunks into a new file.

use std::path::Path;
use std::sync::mpsc::sync_channel;
use std::thread;

use super::checked_flags;
use crate::error::{Error, Result};
use crate::h5::{self, Layout, NewFile};
use crate::output::Compression;
use crate::output::publish::Draft;
use crate::output::syncing::start_write_back;
use crate::store::DATA;
use crate::store::chunk::EncodedChunk;
use crate::store::part::create_flags;
use crate::store::reader::StoreReader;

/// Several parts are read at once only while they fit in this together.
const READ_AHEAD_BYTES: usize = 32 << 20;
const MAX_READERS: usize = 4;
const WRITE_BACK_BYTES: usize = 4 << 20;

pub(super) struct Transfer<'a> {
    pub reader: &'a StoreReader<'a>,
    pub compression: Compression,
    pub flag: Option<&'a str>,
}

impl Transfer<'_> {
    pub(super) fn publish(&self, target: &Path) -> Result<()> {
        let draft = Draft::new(target)?;
        let mut waiting = 0;
        draft.write_hdf5(|file| {
            self.write(file, |chunk, _| {
                waiting += chunk.bytes.len();
                if waiting >= WRITE_BACK_BYTES {
                    // A length of 0 stands for the whole file.
                    start_write_back(draft.file(), 0, 0);
                    waiting = 0;
                }
                Ok(())
            })
        })?;
        draft.publish().map(drop)
    }

    /// Fills `file`, and calls `written` with each part's chunk and its address, once that is the
    /// end of the file.
    pub(super) fn write(
        &self,
        file: &mut NewFile,
        mut written: impl FnMut(&EncodedChunk, u64) -> Result<()>,
    ) -> Result<()> {
        let (store, filters) =
            (self.reader.store, self.compression.filters(crate::store::chunk::ANY_SIZE));
        let geometry = &store.geometry;
        let layout = Layout::Chunked { chunk: &geometry.region(0).shape, filters: &filters };
        let data = file.dataset(DATA, geometry.dtype, &geometry.shape, layout)?;
        let all_flags = create_flags(file, geometry.flag_count())?;
        store.names.listed().write(file)?;
        self.for_each_part(|number, chunk, flags| {
            all_flags.write_texts(geometry.flags_of(number).start, &flags)?;
            let address = h5::write_chunk(
                &data,
                &geometry.region(number).start,
                chunk.filter_mask,
                &chunk.bytes,
            )?;
            written(&chunk, address)
        })
    }

    /// Visits the parts in order, while other threads read, check and encode the next few.
    fn for_each_part(
        &self,
        mut visit: impl FnMut(usize, EncodedChunk, Vec<String>) -> Result<()>,
    ) -> Result<()> {
        let geometry = &self.reader.store.geometry;
        let count = geometry.part_count();
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let threads = (READ_AHEAD_BYTES / geometry.chunk_bytes()).min(cores).clamp(1, MAX_READERS);
        // The flags are checked again, since a part may have been replaced meanwhile.
        let load = |number| {
            self.reader.with_part(number, |piece| {
                Ok((piece.chunk(self.compression)?, checked_flags(piece, self.flag)?))
            })
        };
        thread::scope(|scope| {
            let start_reader = |first| {
                let (sender, receiver) = sync_channel(usize::from(threads > 1));
                let mut numbers = (first..count).step_by(threads);
                scope.spawn(move || numbers.try_for_each(|n| sender.send(load(n))).is_ok());
                receiver
            };
            let readers: Vec<_> = (0..threads).map(start_reader).collect();
            (0..count).try_for_each(|number| {
                let (chunk, flags) = readers[number % threads].recv().map_err(Error::io)??;
                visit(number, chunk, flags)
            })
        })
    }
}
