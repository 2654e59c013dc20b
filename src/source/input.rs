//! What all stored formats share: the limits, and the step from a [`Reader`] to a [`Source`].

use std::path::Path;
use std::sync::Arc;

use bytesize::ByteSize;

use super::cache::Shared;
use super::window::Window;
use super::{ArrayInfo, Source, Span};
use crate::array::{c_strides, checked_bytes, shape_text};
use crate::error::{Context, Error, Result};

const MAX_AXES: usize = 32;
const MAX_CHUNK_BYTES: usize = 4 << 30;

/// Refuses a shape past the limits.
pub(super) fn check_shape(shape: &[usize], element_size: usize) -> Result<()> {
    if shape.len() > MAX_AXES {
        return Err(Error::input(format!("it has {} axes; the limit is {MAX_AXES}", shape.len())));
    }
    checked_bytes(shape, element_size).map(drop).ok_or_else(|| {
        Error::input(format!("its shape {} is past the limit of 8 EiB", shape_text(shape)))
    })
}

/// The bytes of a decoded chunk, unless that is past the limit.
pub(super) fn check_chunk(chunk: &[usize], element_size: usize) -> Result<usize> {
    match checked_bytes(chunk, element_size) {
        Some(bytes @ 1..=MAX_CHUNK_BYTES) => Ok(bytes),
        Some(0) => Err(Error::input(format!("its chunks, {}, are empty", shape_text(chunk)))),
        _ => Err(Error::input(format!(
            "its chunks, {}, are past the limit of {} each; store it in smaller chunks",
            shape_text(chunk),
            ByteSize(MAX_CHUNK_BYTES as u64)
        ))),
    }
}

/// One way of storing an array's elements. Spans are inside the array, and none is empty.
pub(super) trait Reader: Send + Sync {
    fn read(&self, spans: &[Span], target: Window<'_>, threads: usize) -> Result<()>;

    fn prefetch(&self, _spans: &[Span]) {}

    fn chunk(&self) -> Option<Vec<usize>> {
        None
    }

    /// Whether it can fetch a part of a chunk without the rest.
    fn has_parts(&self) -> bool {
        false
    }

    fn scratch_bytes(&self) -> usize;
}

pub(super) type FileVisitor<'a> = &'a mut dyn FnMut(&str, &Path) -> Result<()>;
pub(super) type FileWalk = Box<dyn Fn(FileVisitor<'_>) -> Result<()> + Send + Sync>;

pub(super) type NameTest = Box<dyn Fn(&str) -> bool + Send + Sync>;

/// An open array of any format.
pub(super) struct Input {
    pub info: ArrayInfo,
    pub reader: Box<dyn Reader>,
    pub shared: Arc<Shared>,
    pub files: FileWalk,
    pub is_named: NameTest,
}

impl Source for Input {
    fn info(&self) -> &ArrayInfo {
        &self.info
    }

    fn read(&self, spans: &[Span], target: &mut [u8], threads: usize) -> Result<()> {
        let (shape, size) = (&self.info.shape, self.info.dtype.size());
        let lens: Vec<_> = spans.iter().map(|span| span.len).collect();
        assert_eq!(
            target.len(),
            lens.iter().product::<usize>() * size,
            "a buffer of the wrong size"
        );
        if target.is_empty() {
            return Ok(());
        }
        let inside = spans.iter().zip(shape).all(|(span, &len)| span.last() < len);
        assert!(inside && spans.len() == shape.len(), "{spans:?} lie outside {shape:?}");
        let window = Window { bytes: target, strides: &c_strides(&lens, size) };
        self.reader
            .read(spans, window, threads)
            .with_context(|| format!("reading {}", self.info.path))
    }

    fn prefetch(&self, spans: &[Span]) {
        if spans.iter().all(|span| span.len > 0) {
            self.reader.prefetch(spans);
        }
    }

    fn scratch_bytes(&self) -> usize {
        self.reader.scratch_bytes()
    }

    fn decodes_whole_chunks(&self) -> bool {
        self.info.chunk.is_some() && !self.reader.has_parts()
    }

    fn set_cache_bytes(&self, bytes: usize) {
        self.shared.cache.set_capacity(bytes);
    }

    fn chunks_decoded(&self) -> u64 {
        self.shared.chunks_decoded()
    }

    fn is_named(&self, dataset: &str) -> bool {
        (self.is_named)(dataset)
    }

    fn for_each_file(&self, visit: FileVisitor<'_>) -> Result<()> {
        (self.files)(visit)
    }
}

impl Span {
    /// The last index of a span that is not empty.
    pub(super) fn last(&self) -> usize {
        self.start + (self.len - 1) * self.step
    }

    /// Which of this span's indices, counted from 0, lie in `range`.
    pub(super) fn within(&self, range: std::ops::Range<usize>) -> std::ops::Range<usize> {
        let before = |end: usize| end.saturating_sub(self.start).div_ceil(self.step).min(self.len);
        before(range.start)..before(range.end)
    }
}
