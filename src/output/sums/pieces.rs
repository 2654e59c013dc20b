//! A file of sums in a job with groups. It is written while the job runs, a *piece* at a time, and
//! any number of pieces may be of one group.
//!
//! A piece is a number of positions as `u64`, and then stripes, each after its number and length as
//! `u32`. *Pages* list the pieces by rising group, and the file's index lists the pages. So neither
//! the writer nor a reader holds a list of all pieces.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Mutex;

use bytemuck::{Pod, Zeroable, cast_slice, pod_read_unaligned};
use serde::{Deserialize, Serialize};

use super::file::{SumsLabel, read_checked, write_index};
use crate::array::{in_parallel, lock};
use crate::error::{Context, Error, Result};
use crate::output::bulk_writes::BulkWrites;
use crate::output::publish::{Draft, cannot_write};
use crate::reduce::{GroupSums, SumsByGroup};

/// A piece ends with the stripe that takes it past this.
const PIECE_BYTES: usize = 1 << 20;
const PIECES_IN_A_PAGE: usize = 256;
/// So many are sorted into pages at a time.
const MOST_UNLISTED: usize = 32 * PIECES_IN_A_PAGE;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Piece {
    group: u32,
    checksum: u32,
    offset: u64,
    len: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Page {
    /// From the group of its first piece to that of its last.
    groups: Range<usize>,
    /// Its offset, length and CRC-32.
    place: (u64, usize, u32),
}

/// Any number of threads may write groups to it at once.
pub(super) struct PieceWriter {
    draft: Draft,
    writes: BulkWrites,
    written: Mutex<Written>,
}

#[derive(Default)]
struct Written {
    end: u64,
    unlisted: Vec<Piece>,
    pages: Vec<Page>,
}

impl Written {
    fn reserve(&mut self, len: usize) -> u64 {
        self.end += len as u64;
        self.end - len as u64
    }
}

impl PieceWriter {
    pub(super) fn new(path: &Path) -> Result<Self> {
        let draft = Draft::new(path)?;
        Ok(Self { writes: BulkWrites::for_file(draft.file()), draft, written: Mutex::default() })
    }

    pub(super) fn add(&self, group: usize, sums: &GroupSums, piece: &mut Vec<u8>) -> Result<()> {
        let (mut stripes, mut done) = (0..sums.sums.stripe_count(), sums.done() as u64);
        loop {
            piece.clear();
            piece.extend(std::mem::take(&mut done).to_le_bytes());
            while piece.len() < PIECE_BYTES
                && let Some(stripe) = stripes.next()
            {
                piece.extend([stripe as u32, 0].map(u32::to_le_bytes).as_flattened());
                let start = piece.len();
                sums.sums.append_packed(stripe, piece);
                let len = (piece.len() - start) as u32;
                piece[start - 4..start].copy_from_slice(&len.to_le_bytes());
            }
            self.add_piece(group, piece)?;
            if stripes.is_empty() {
                return Ok(());
            }
        }
    }

    pub(super) fn add_piece(&self, group: usize, bytes: &[u8]) -> Result<()> {
        let (checksum, mut written) = (crc32fast::hash(bytes), lock(&self.written));
        let offset = written.reserve(bytes.len());
        let piece = Piece { group: group as u32, checksum, offset, len: bytes.len() as u64 };
        written.unlisted.push(piece);
        if written.unlisted.len() >= MOST_UNLISTED {
            self.list(&mut written)?;
        }
        drop(written);
        self.write(bytes, offset)
    }

    fn list(&self, written: &mut Written) -> Result<()> {
        let mut pieces = std::mem::take(&mut written.unlisted);
        pieces.sort_unstable_by_key(|piece| piece.group);
        for page in pieces.chunks(PIECES_IN_A_PAGE) {
            let bytes = cast_slice(page);
            let place = (written.reserve(bytes.len()), bytes.len(), crc32fast::hash(bytes));
            let groups = page[0].group as usize..page[page.len() - 1].group as usize + 1;
            written.pages.push(Page { groups, place });
            self.write(bytes, place.0)?;
        }
        Ok(())
    }

    fn write(&self, bytes: &[u8], offset: u64) -> Result<()> {
        let written = self.writes.write(self.draft.file(), bytes, offset);
        written.with_context(|| cannot_write(self.draft.target()))
    }

    /// Adds the `last` groups. The draft is then ready to publish.
    pub(super) fn finish(
        self,
        label: SumsLabel,
        last: Option<&SumsByGroup>,
        threads: usize,
    ) -> Result<Draft> {
        let last = last.map(|all| all.0.iter()).unwrap_or_default();
        in_parallel(threads, last, |piece, (&group, sums)| self.add(group, sums, piece))?;
        let mut written = std::mem::take(&mut *lock(&self.written));
        self.list(&mut written)?;
        write_index(&self.draft, written.end, (label, Vec::new(), written.pages))?;
        Ok(self.draft)
    }
}

impl Page {
    pub(super) fn may_have(&self, groups: &Range<usize>) -> bool {
        self.groups.start < groups.end && groups.start < self.groups.end
    }

    /// Gives `visit` its pieces of these groups, each checked, and each with its group.
    pub(super) fn read(
        &self,
        file: &File,
        groups: &Range<usize>,
        (threads, bytes): (usize, &mut Vec<u8>),
        visit: impl Fn(usize, &[u8]) -> Result<()> + Sync,
    ) -> Result<()> {
        read_checked(file, self.place, bytes)?;
        let pieces = bytes.chunks_exact(size_of::<Piece>()).map(pod_read_unaligned::<Piece>);
        let pieces = Vec::from_iter(pieces.filter(|it| groups.contains(&(it.group as usize))));
        let read = |bytes: &mut Vec<u8>, piece: &Piece| {
            read_checked(file, (piece.offset, piece.len as usize, piece.checksum), bytes)?;
            visit(piece.group as usize, bytes)
        };
        match threads {
            1 => pieces.iter().try_for_each(|piece| read(bytes, piece)),
            _ => in_parallel(threads, pieces.iter(), read),
        }
    }
}

pub(super) fn add_piece_to(sums: &GroupSums, mut piece: &[u8]) -> Result<()> {
    let misfit = || Error::io("it does not fit the job");
    let done = piece.split_off(..8).ok_or_else(misfit)?;
    sums.count(pod_read_unaligned::<u64>(done) as usize);
    while !piece.is_empty() {
        let head: [u32; 2] = pod_read_unaligned(piece.split_off(..8).ok_or_else(misfit)?);
        let [stripe, len] = head.map(|it| it as usize);
        match piece.split_off(..len) {
            Some(packed) if stripe < sums.sums.stripe_count() => {
                sums.sums.add_packed(stripe, packed)?
            }
            _ => return Err(misfit()),
        }
    }
    Ok(())
}
