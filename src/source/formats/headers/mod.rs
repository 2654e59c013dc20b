//! Formats that are a header and then the elements, or a header for each frame.

mod blocks;
mod cbf;
mod edf;
mod encoded;
mod mib;
mod mrc;
mod nibbles;
mod npy;
mod npz;
mod raw;

use std::path::Path;
use std::sync::Arc;

use blocks::Blocks;
use encoded::{EncodedFrames, Encoding};
pub(in crate::source) use mib::Hdr;
pub(crate) use mib::StatedScan;
use nibbles::Nibbles;
pub(super) use npz::member as npz_member;
pub(in crate::source) use npz::read_word;
pub(in crate::source) use raw::describes_raw;

use crate::array::{c_strides, leading_box};
use crate::error::Result;
use crate::source::codecs::NumberType;
use crate::source::formats::catalog::Listing;
use crate::source::formats::text_arrays::TextArray;
use crate::source::input::{OpenArray, Reader, SourceMetadata, check_chunk, check_shape};
use crate::source::live::{Live, Phase};
use crate::source::storage::cache::Shared;
use crate::source::storage::chunked::Chunked;
use crate::source::storage::flat::{Fixup, read_exactly};
use crate::source::storage::input_file::InputFile;
use crate::source::storage::strided::{FortranRuns, InFile, StoredBytes, Strided};
use crate::source::views::{Gap, with_gaps};
use crate::source::{ArrayPath, Selection};

const FORTRAN_RUN_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::source) enum Header {
    Npy,
    Npz,
    Mrc,
    Mib,
    Cbf,
    Edf,
    Raw,
}

/// Where a file's elements are.
pub(in crate::source) struct Flat {
    pub number: NumberType,
    pub shape: Vec<usize>,
    /// Of the first element.
    pub offset: u64,
    /// The bytes between one frame and the next. A frame is the last two of three or more axes, or
    /// else the last.
    pub gap: usize,
    pub is_fortran: bool,
    /// Each byte holds two elements.
    pub has_nibbles: bool,
    /// Set if frames are decoded whole. It then says where they are.
    pub encoding: Option<Encoding>,
    /// Frames that are not in the file, and so not in `shape`.
    pub lost: Vec<Gap>,
    pub about: SourceMetadata,
}

impl Header {
    pub(in crate::source) fn of(path: &Path, start: &[u8], len: u64) -> Option<Self> {
        match start {
            _ if start.starts_with(npy::MAGIC) => Some(Self::Npy),
            _ if start.starts_with(mib::MAGIC) => Some(Self::Mib),
            _ if cbf::is_cbf(start) => Some(Self::Cbf),
            _ if mrc::is_mrc(start, len) => Some(Self::Mrc),
            _ if edf::is_edf(start) => Some(Self::Edf),
            _ => raw::empad_scan(path).map(|_| Self::Raw),
        }
    }

    pub(in crate::source) fn is_named_raw(path: &Path) -> bool {
        raw::empad_scan(path).is_some()
    }

    pub(in crate::source) fn open(
        self,
        path: &ArrayPath,
        file: InputFile,
        shared: &Arc<Shared>,
        (fills_absent, live): (bool, Live),
    ) -> Result<OpenArray> {
        let is_followed = live.phase != Phase::Unfollowed;
        let len = file.len()?;
        let flat = match self {
            Self::Npy | Self::Npz => npy::read(&file),
            Self::Mrc => mrc::read(&file, len),
            Self::Mib => mib::read(path.file(), &file, len, is_followed),
            Self::Cbf | Self::Edf => self.blocks(&file)?.array(path.dataset()),
            Self::Raw => raw::read(path, len, is_followed),
        };
        flat?.open(path, file, shared, fills_absent)
    }

    /// Whether the file's images can be named by their numbers.
    pub(in crate::source) fn has_blocks(self) -> bool {
        matches!(self, Self::Cbf | Self::Edf)
    }

    fn blocks(self, file: &InputFile) -> Result<Blocks> {
        let read = if self == Self::Cbf { cbf::read } else { edf::read };
        read(file, file.len()?)
    }

    pub(in crate::source) fn list_blocks(self, path: &ArrayPath) -> Result<Listing> {
        Ok(self.blocks(&InputFile::open(path.file())?)?.listing())
    }

    /// `None` if the bare name gives all that the file holds.
    pub(in crate::source) fn list_if_several(self, path: &ArrayPath) -> Result<Option<Listing>> {
        if !self.has_blocks() || path.dataset().is_some() {
            return Ok(None);
        }
        Ok(self.blocks(&InputFile::open(path.file())?)?.listing_if_several())
    }
}

/// For NPY and NPZ. `None` unless the array holds strings.
pub(super) fn open_texts(
    path: &ArrayPath,
    file: InputFile,
    shared: &Arc<Shared>,
) -> Result<Option<TextArray>> {
    let Some((flat, text, shape)) = npy::read_texts(&file)? else { return Ok(None) };
    let bytes = Selection::whole(Arc::new(flat.open(path, file, shared, false)?));
    let (read, file) = (text.in_bytes(bytes.into())?, std::path::absolute(path.file())?);
    Ok(Some(TextArray { shape, read, description: Default::default(), file }))
}

fn bytes_at(file: &InputFile, offset: u64, len: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    read_exactly(file, offset, &mut bytes).map(|()| bytes)
}

impl Flat {
    pub(in crate::source) fn new(
        layout: &'static str,
        number: NumberType,
        shape: Vec<usize>,
        offset: u64,
    ) -> Self {
        let about =
            SourceMetadata { layout, is_image: shape.len() == 2, ..SourceMetadata::default() };
        Self {
            number,
            shape,
            offset,
            gap: 0,
            is_fortran: false,
            has_nibbles: false,
            encoding: None,
            lost: Vec::new(),
            about,
        }
    }

    /// The first axis of a frame.
    fn frame_axis(&self) -> usize {
        self.shape.len().saturating_sub(if self.shape.len() > 2 { 2 } else { 1 })
    }

    /// The bytes from the first element to the end of the last.
    fn reach(&self) -> Result<u64> {
        let size = self.number.dtype.size();
        check_shape(&self.shape, size)?;
        if let (true, Some((columns, rows))) = (self.has_nibbles, self.shape.split_last()) {
            return Ok((rows.iter().product::<usize>() * columns.div_ceil(2)) as u64);
        }
        let (frames, frame) = self.shape.split_at(self.frame_axis());
        let (count, bytes) = (frames.iter().product(), frame.iter().product::<usize>() * size);
        check_shape(&[count], bytes.saturating_add(self.gap))?;
        Ok(if bytes == 0 {
            0
        } else {
            (count * (bytes + self.gap)).saturating_sub(self.gap) as u64
        })
    }

    pub(in crate::source) fn open(
        mut self,
        path: &ArrayPath,
        file: InputFile,
        shared: &Arc<Shared>,
        fills_absent: bool,
    ) -> Result<OpenArray> {
        let NumberType { dtype, big_endian } = self.number;
        let fixup = Fixup::new(dtype, big_endian);
        let reader = match self.encoding.take() {
            Some(encoding) => {
                check_chunk(&encoding.chunk, dtype.size())?;
                let shapes = (self.shape.clone(), encoding.chunk.clone());
                let frames = EncodedFrames { file, encoding, fixup };
                Box::new(Chunked::of_file(path, frames, shapes, dtype, shared))
            }
            None => self.plain_reader(path, file, fixup, shared)?,
        };
        let Self { mut shape, lost, about, .. } = self;
        lost.iter().for_each(|gap| shape[0] += gap.indices.len());
        check_shape(&shape, dtype.size())?;
        let reader = with_gaps(reader, lost, fills_absent.then(|| vec![0; dtype.size()]));
        OpenArray::of_file(path, (shape, dtype), reader, about, shared)
    }

    fn plain_reader(
        &self,
        path: &ArrayPath,
        file: InputFile,
        fixup: Fixup,
        shared: &Arc<Shared>,
    ) -> Result<Box<dyn Reader>> {
        file.check_holds(self.reach()?.saturating_add(self.offset))?;
        let (frame_axis, dtype, shape) = (self.frame_axis(), self.number.dtype, &self.shape);
        let (element_size, mut stored) = (dtype.size(), shape.clone());
        if self.is_fortran {
            stored.reverse();
        }
        let mut strides = c_strides(&stored, element_size);
        if let Some(last) = frame_axis.checked_sub(1) {
            let between_frames = c_strides(&stored[..frame_axis], strides[last] + self.gap);
            strides[..frame_axis].copy_from_slice(&between_frames);
        }
        let packed = InFile { file, offset: self.offset };
        let bytes: Box<dyn StoredBytes> = match shape.last() {
            Some(&columns) if self.has_nibbles => Box::new(Nibbles { packed, columns }),
            _ => Box::new(packed),
        };
        let strided = Strided { bytes, strides, element_size, fixup, shared: shared.clone() };
        if !self.is_fortran || shape.len() <= 1 {
            return Ok(Box::new(strided));
        }
        let mut chunk = leading_box(stored, FORTRAN_RUN_BYTES / element_size);
        chunk.reverse();
        let runs = FortranRuns { reversed: strided, shape: shape.clone(), chunk: chunk.clone() };
        Ok(Box::new(Chunked::of_file(path, runs, (shape.clone(), chunk), dtype, shared)))
    }
}
