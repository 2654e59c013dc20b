//! Arrays that lie in a file as they would in memory, read with `pread`.

use std::fs::File;
use std::io::{ErrorKind, IoSliceMut};
use std::num::NonZeroU64;
use std::os::unix::fs::FileExt;

use rustix::fs::{Advice, fadvise};
use rustix::io::{ReadWriteFlags, preadv2};

use crate::array::{Buffer, DType};
use crate::error::{Error, Result};
use crate::simd::widely_vectorised;
use crate::source::storage::window::{CopyLoop, CopyLoops, copy, reach};

/// The most that is read at once in order to pick short runs out of it.
pub(in crate::source) const STAGE_BYTES: usize = 256 << 10;
/// Reading this much that is not wanted costs about as much as another system call.
pub(super) const MAX_GAP: usize = 4096;
/// A shorter hint costs no more than asking whether it is needed.
const LONG_HINT_BYTES: u64 = 128 << 10;

/// What turns stored elements into native ones of the same size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::source) enum Fixup {
    None,
    /// Reverses each group of this many bytes.
    Swap(usize),
    /// Inverts the highest bit of integers of this size, once they are in this machine's order.
    Shift {
        size: usize,
        swapped: bool,
    },
    /// Any byte but 0 becomes 1, since nothing else is a valid `bool`.
    Bool,
}

impl Fixup {
    pub(in crate::source) fn new(dtype: DType, swapped: bool) -> Self {
        match dtype.part().size() {
            _ if dtype == DType::Bool => Self::Bool,
            size @ 2.. if swapped => Self::Swap(size),
            _ => Self::None,
        }
    }

    pub(in crate::source) fn apply(self, bytes: &mut [u8]) {
        let (size, swapped, shifted) = match self {
            Self::None => return,
            Self::Swap(size) => (size, true, false),
            Self::Shift { size, swapped } => (size, swapped, true),
            Self::Bool => return bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0)),
        };
        macro_rules! fix {
            ($word:ty) => {{
                let (words, highest) =
                    (bytes.as_chunks_mut().0, <$word>::from(shifted).rotate_right(1));
                for word in words {
                    let value = <$word>::from_ne_bytes(*word);
                    *word =
                        (if swapped { value.swap_bytes() } else { value } ^ highest).to_ne_bytes();
                }
            }};
        }
        widely_vectorised(
            #[inline(always)]
            || match size {
                1 => fix!(u8),
                2 => fix!(u16),
                4 => fix!(u32),
                _ => fix!(u64),
            },
        );
    }
}

/// A file, or what one unpacks to.
pub(in crate::source) trait StoredFile: FileExt {
    /// `None` unless reads give the bytes of this very file.
    fn as_stored(&self) -> Option<&File>;
}

impl StoredFile for File {
    fn as_stored(&self) -> Option<&File> {
        Some(self)
    }
}

pub(in crate::source) fn read_exactly(
    file: &impl StoredFile,
    offset: u64,
    target: &mut [u8],
) -> Result<()> {
    file.read_exact_at(target, offset).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => {
            let end = offset.saturating_add(target.len() as u64);
            Error::input(format!("the file is truncated: it ends before byte {end}"))
        }
        _ => error.downcast().unwrap_or_else(Error::from),
    })
}

/// Asks the kernel to start reading. It is only a hint, so failure does not matter.
pub(in crate::source) fn will_need(file: &impl StoredFile, offset: u64, len: u64) {
    let Some(file) = file.as_stored() else { return };
    // The hint looks up every page, which is wasted on a file that is in memory already.
    let is_cached =
        |at| preadv2(file, &mut [IoSliceMut::new(&mut [0])], at, ReadWriteFlags::NOWAIT) == Ok(1);
    if len >= LONG_HINT_BYTES && is_cached(offset.saturating_add(len - len / 8)) {
        return;
    }
    let _ = fadvise(file, offset, NonZeroU64::new(len), Advice::WillNeed);
}

/// Fills a buffer from an offset in the array's bytes.
pub(in crate::source) type ReadAt<'a> = &'a dyn Fn(usize, &mut [u8]) -> Result<()>;

/// Reads long runs straight into `target`, and short ones that lie close together through `stage`.
pub(in crate::source) fn gather(
    read: ReadAt,
    walk: &CopyLoops,
    target: &mut [u8],
    stage: &mut Buffer,
) -> Result<()> {
    gather_from(read, walk.start, &walk.axes, walk.run, target, stage)
}

fn gather_from(
    read: ReadAt,
    start: usize,
    axes: &[CopyLoop],
    run: usize,
    target: &mut [u8],
    stage: &mut Buffer,
) -> Result<()> {
    let [axis, inner @ ..] = axes else {
        return read(start, &mut target[..run]);
    };
    if run > 4 * MAX_GAP || axis.from > STAGE_BYTES || !is_dense(axes, run, MAX_GAP) {
        return (0..axis.len).try_for_each(|turn| {
            let target = &mut target[turn * axis.to..];
            gather_from(read, start + turn * axis.from, inner, run, target, stage)
        });
    }
    let (turns, mut batch) = (STAGE_BYTES / axis.from, axes.to_vec());
    for first in (0..axis.len).step_by(turns) {
        batch[0].len = turns.min(axis.len - first);
        read(start + first * axis.from, stage.reuse(reach(&batch, run)))?;
        copy(&batch, run, stage, &mut target[first * axis.to..]);
    }
    Ok(())
}

/// Whether no more than `max_gap` bytes of the source lie between one run and the next.
pub(in crate::source) fn is_dense(axes: &[CopyLoop], run: usize, max_gap: usize) -> bool {
    (0..axes.len()).all(|axis| axes[axis].from - reach(&axes[axis + 1..], run) <= max_gap)
}
