//! Formats that are a header and then plain elements.

mod mib;
mod mrc;
mod nibbles;
mod npy;
mod npz;
mod raw;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use nibbles::Nibbles;
pub(in crate::source) use npz::read_word;
pub(in crate::source) use raw::describes_raw;

use crate::array::{c_strides, leading_box};
use crate::error::{Error, Result};
use crate::source::codecs::NumberType;
use crate::source::formats::text_arrays::TextArray;
use crate::source::input::{OpenArray, Reader, SourceMetadata, check_shape};
use crate::source::live::{Live, Phase};
use crate::source::storage::cache::Shared;
use crate::source::storage::chunked::Chunked;
use crate::source::storage::flat::{Fixup, read_exactly};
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
    /// Frames that are not in the file, and so not in `shape`.
    pub lost: Vec<Gap>,
    pub about: SourceMetadata,
}

impl Header {
    pub(in crate::source) fn of(path: &Path, start: &[u8], len: u64) -> Option<Self> {
        match start {
            _ if start.starts_with(npy::MAGIC) => Some(Self::Npy),
            _ if start.starts_with(mib::MAGIC) => Some(Self::Mib),
            _ if mrc::is_mrc(start, len) => Some(Self::Mrc),
            _ => raw::empad_scan(path).map(|_| Self::Raw),
        }
    }

    pub(in crate::source) fn open(
        self,
        path: &ArrayPath,
        shared: &Arc<Shared>,
        (fills_absent, live): (bool, Live),
    ) -> Result<OpenArray> {
        let file = self.file(path)?;
        let is_followed = live.phase != Phase::Unfollowed;
        let len = file.metadata()?.len();
        let flat = match self {
            Self::Npy | Self::Npz => npy::read(&file),
            Self::Mrc => mrc::read(&file, len),
            Self::Mib => mib::read(&file, len, is_followed),
            Self::Raw => raw::read(path, len, is_followed),
        };
        flat?.open(path, file, shared, fills_absent)
    }

    fn file(self, path: &ArrayPath) -> Result<File> {
        match self {
            Self::Npz => npz::unpack(path.file(), path.dataset().unwrap_or_default()),
            _ => Ok(File::open(path.file())?),
        }
    }
}

/// For NPY and NPZ. `None` unless the array holds strings.
pub(super) fn open_texts(
    header: Header,
    path: &ArrayPath,
    shared: &Arc<Shared>,
) -> Result<Option<TextArray>> {
    let file = header.file(path)?;
    let Some((flat, text, shape)) = npy::read_texts(&file)? else { return Ok(None) };
    let bytes = Selection::whole(Arc::new(flat.open(path, file, shared, false)?));
    let (read, file) = (text.in_bytes(bytes.into())?, std::path::absolute(path.file())?);
    Ok(Some(TextArray { shape, read, description: Default::default(), file }))
}

fn bytes_at(file: &File, offset: u64, len: usize) -> Result<Vec<u8>> {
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
        self,
        path: &ArrayPath,
        file: File,
        shared: &Arc<Shared>,
        fills_absent: bool,
    ) -> Result<OpenArray> {
        let (needed, len) = (self.reach()?.saturating_add(self.offset), file.metadata()?.len());
        if len < needed {
            return Err(Error::input(format!("it is truncated: it has {len} of {needed} bytes")));
        }
        let frame_axis = self.frame_axis();
        let Self {
            number: NumberType { dtype, big_endian },
            mut shape,
            offset,
            gap,
            is_fortran,
            has_nibbles,
            lost,
            about,
        } = self;
        let (element_size, mut stored) = (dtype.size(), shape.clone());
        if is_fortran {
            stored.reverse();
        }
        let mut strides = c_strides(&stored, element_size);
        if let Some(last) = frame_axis.checked_sub(1) {
            let between_frames = c_strides(&stored[..frame_axis], strides[last] + gap);
            strides[..frame_axis].copy_from_slice(&between_frames);
        }
        let (packed, fixup) = (InFile { file, offset }, Fixup::new(dtype, big_endian));
        let bytes: Box<dyn StoredBytes> = match shape.last() {
            Some(&columns) if has_nibbles => Box::new(Nibbles { packed, columns }),
            _ => Box::new(packed),
        };
        let strided = Strided { bytes, strides, element_size, fixup, shared: shared.clone() };
        let reader: Box<dyn Reader> = if is_fortran && shape.len() > 1 {
            let mut chunk = leading_box(stored, FORTRAN_RUN_BYTES / element_size);
            chunk.reverse();
            let runs =
                FortranRuns { reversed: strided, shape: shape.clone(), chunk: chunk.clone() };
            Box::new(Chunked::of_file(path, runs, (shape.clone(), chunk), dtype, shared))
        } else {
            Box::new(strided)
        };
        lost.iter().for_each(|gap| shape[0] += gap.indices.len());
        check_shape(&shape, element_size)?;
        let reader = with_gaps(reader, lost, fills_absent.then(|| vec![0; element_size]));
        OpenArray::of_file(path, (shape, dtype), reader, about, shared)
    }
}
