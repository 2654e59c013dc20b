//! Frames that are read and decoded whole, as the chunks of an array.

use std::ops::Range;

use super::mib::RawFrame;
use crate::error::{Error, Result};
use crate::source::ChunkAccess;
use crate::source::codecs::{Codec, Workspace};
use crate::source::storage::chunked::ChunkStore;
use crate::source::storage::flat::{Fixup, read_exactly, will_need};
use crate::source::storage::input_file::InputFile;

/// How a frame is stored.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Coding {
    Plain,
    Zlib,
    Gzip,
    /// Of elements with this many bytes.
    ByteOffset(usize),
    MerlinRaw(RawFrame),
}

/// Where the frames lie in their file.
pub(super) enum Places {
    /// That of the first, and the distance from each to the next.
    Even(Range<u64>, u64),
    Listed(Vec<Range<u64>>),
}

pub(in crate::source) struct Encoding {
    pub(super) coding: Coding,
    pub(super) places: Places,
    /// It has all the array's axes, and at most the first is shorter.
    pub(super) chunk: Vec<usize>,
}

pub(super) struct EncodedFrames {
    pub file: InputFile,
    pub encoding: Encoding,
    pub fixup: Fixup,
}

impl Coding {
    fn codec(self) -> Option<Codec> {
        match self {
            Self::Zlib => Some(Codec::Zlib),
            Self::Gzip => Some(Codec::Gzip),
            Self::ByteOffset(size) => Some(Codec::ByteOffset(size)),
            Self::Plain | Self::MerlinRaw(_) => None,
        }
    }

    /// The fewest bytes that can hold `len`. So a damaged shape is noticed before it takes memory.
    pub(super) fn least_bytes(self, len: usize) -> usize {
        const MOST_DEFLATION: usize = 1032;
        match self {
            Self::Plain => len,
            Self::Zlib | Self::Gzip => len / MOST_DEFLATION,
            Self::ByteOffset(size) => len / size,
            Self::MerlinRaw(frame) => frame.stored_bytes(),
        }
    }
}

impl Places {
    fn of(&self, frame: usize) -> Range<u64> {
        match self {
            Self::Even(first, step) => {
                first.start + frame as u64 * step..first.end + frame as u64 * step
            }
            Self::Listed(all) => all[frame].clone(),
        }
    }

    fn longest(&self) -> usize {
        let all = match self {
            Self::Even(first, _) => std::slice::from_ref(first),
            Self::Listed(all) => all,
        };
        all.iter().map(|it| (it.end - it.start) as usize).max().unwrap_or(0)
    }
}

impl ChunkStore for EncodedFrames {
    fn load(&self, cell: &[usize], target: &mut [u8], work: &mut Workspace) -> Result<bool> {
        let (Range { start, end }, coding) =
            (self.encoding.places.of(cell[0]), self.encoding.coding);
        let read = |stored: &mut [u8]| read_exactly(&self.file, start, stored);
        if let Some(codec) = coding.codec() {
            let (found, wanted) =
                (codec.decode_stored(end - start, read, target, work)?, target.len());
            if found != wanted {
                return Err(Error::input(format!(
                    "it is damaged: it gives {found} of {wanted} bytes"
                )));
            }
        } else if let Coding::MerlinRaw(frame) = coding {
            let stored = work.stored.reuse(frame.stored_bytes());
            read(stored)?;
            frame.decode(stored, target);
        } else {
            read(target)?;
        }
        self.fixup.apply(target);
        Ok(true)
    }

    fn access(&self) -> ChunkAccess {
        let codec = self.encoding.coding.codec().unwrap_or(Codec::Identity);
        ChunkAccess { decodes_per_pass: codec.decodes_per_pass(), ..ChunkAccess::WHOLE }
    }

    fn prefetch(&self, cell: &[usize]) {
        let Range { start, end } = self.encoding.places.of(cell[0]);
        will_need(&self.file, start, end - start);
    }

    fn scratch_bytes(&self) -> usize {
        let (coding, stored) = (self.encoding.coding, self.encoding.places.longest());
        if coding == Coding::Plain {
            0
        } else {
            stored + coding.codec().map_or(0, |it| it.working_bytes(0))
        }
    }
}
