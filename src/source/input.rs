//! What all stored formats share: the limits, and the step from a [`Reader`] to a [`Source`].

use std::path::Path;
use std::sync::Arc;

use bytesize::ByteSize;

use super::file_versions::PartVersions;
use super::formats::catalog::normalised;
use super::storage::absence::Absences;
use super::storage::cache::Shared;
use super::storage::window::Window;
use super::views::{Unpacker, Unsplit};
use super::{ArrayDescription, ArrayInfo, ArrayPath, AxisSlice, ChunkAccess, Source, Span, View};
use crate::array::{DType, MAX_AXES, Region, c_strides, checked_bytes, shape_text};
use crate::error::{Context, Error, Result};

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

    /// See [`Source::find_absent`].
    fn find_absent(&self, _spans: &[Span], _marks: Window<'_>, found: &mut Absences) -> Result<()> {
        found.has_written = true;
        Ok(())
    }

    fn prefetch(&self, _spans: &[Span]) {}

    fn chunk(&self) -> Option<Vec<usize>> {
        None
    }

    /// Where the array starts, if it lies in one file just as it would in memory.
    fn plain_offset(&self, _shape: &[usize]) -> Option<u64> {
        None
    }

    fn access(&self) -> ChunkAccess {
        if self.chunk().is_some() { ChunkAccess::WHOLE } else { ChunkAccess::PLAIN }
    }

    /// The reader of the stored values, if this one does nothing but unpack those.
    fn packed(&self) -> Option<(&dyn Reader, &Unpacker)> {
        None
    }

    fn scratch_bytes(&self) -> usize;
}

pub(super) type FileVisitor<'a> = &'a mut dyn FnMut(&str, &Path) -> Result<()>;
pub(super) type FileWalk = Box<dyn Fn(FileVisitor<'_>) -> Result<()> + Send + Sync>;

pub(super) type NameTest = Box<dyn Fn(&str) -> bool + Send + Sync>;

/// An open array of any format.
pub(super) struct OpenArray {
    pub info: ArrayInfo,
    pub reader: Box<dyn Reader>,
    pub shared: Arc<Shared>,
    pub files: FileWalk,
    pub is_named: NameTest,
    pub about: SourceMetadata,
}

/// What opening an array has found, besides its shape and type.
#[derive(Clone, Default)]
pub(crate) struct SourceMetadata {
    /// The name of its format.
    pub layout: &'static str,
    /// It is a single picture, so several like it make a stack.
    pub is_image: bool,
    pub warnings: Vec<String>,
    /// The warning, among those, that it is shorter than it declares.
    pub shortfall: Option<String>,
    /// Where frames seem to be lacking before its end, so that the later ones have moved up.
    pub hole: Option<String>,
    /// The same, where the numbers of its files show it.
    pub gaps: Option<String>,
    /// How its values are placed, where 0.2.0 may have read others in the same shape and type.
    pub rearranged: Option<String>,
    /// The numbers that a detector gave to its first frame and its last.
    pub frame_numbers: Option<[usize; 2]>,
    pub description: ArrayDescription,
    pub growth: super::live::Growth,
    /// How many it is joined from, or 0.
    pub parts: usize,
    /// Lists those, if its first axis is made of them as they are. They may reach past its end.
    pub part_versions: Option<PartVersions>,
    /// The slice after its name, with each axis spelt out.
    pub slice: Option<String>,
    /// Its name ends in `[...]`, so it meets other arrays index by index.
    pub is_by_index: bool,
    /// If its file is compressed as a whole, what a thread needs to unpack such a one.
    pub unpacking_bytes: Option<usize>,
    pub(super) unsplit: Option<Unsplit>,
    /// The stored array that it is made from, or the first such, unless it is simply that.
    pub first_part: Option<ArrayPath>,
}

impl OpenArray {
    /// For a file that is one array.
    pub(super) fn of_file(
        path: &ArrayPath,
        (shape, dtype): (Vec<usize>, DType),
        reader: Box<dyn Reader>,
        about: SourceMetadata,
        shared: &Arc<Shared>,
    ) -> Result<Self> {
        let (file, name) = (std::path::absolute(path.file())?, normalised(path.dataset()));
        let path = if name == "/" { path.file().into() } else { path.clone() };
        Ok(Self {
            info: ArrayInfo { path, shape, dtype, chunk: reader.chunk() },
            reader,
            shared: shared.clone(),
            files: Box::new(move |visit| {
                visit(&file.file_name().unwrap_or_default().to_string_lossy(), &file)
            }),
            is_named: Box::new(move |other| normalised(Some(other)) == name),
            about,
        })
    }

    /// For an array whose reader has been replaced by one that gives this view of it.
    pub(super) fn seen_as(mut self, view: View, shape: Vec<usize>) -> Self {
        self.about.first_part.get_or_insert_with(|| self.info.path.clone());
        let is_start = |it: &AxisSlice| (it.first, it.step, it.dropped) == (0, 1, false);
        let keeps_parts = matches!(&view, View::Sliced(slices) if slices.iter().all(is_start));
        self.about.part_versions.take_if(|_| !keeps_parts);
        self.about.description = self.about.description.through(view);
        (self.info.shape, self.info.chunk) = (shape, self.reader.chunk());
        self
    }

    /// `size` is that of the reader's elements.
    fn read_with(
        &self,
        (reader, size): (&dyn Reader, usize),
        spans: &[Span],
        target: &mut [u8],
        threads: usize,
    ) -> Result<()> {
        let shape = &self.info.shape;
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
        reader.read(spans, window, threads).with_context(|| format!("reading {}", self.info.path))
    }
}

impl Source for OpenArray {
    fn info(&self) -> &ArrayInfo {
        &self.info
    }

    fn read(&self, spans: &[Span], target: &mut [u8], threads: usize) -> Result<()> {
        self.read_with((&*self.reader, self.info.dtype.size()), spans, target, threads)
    }

    fn unpacker(&self) -> Option<&Unpacker> {
        self.reader.packed().map(|(_, unpacker)| unpacker)
    }

    fn read_stored(&self, spans: &[Span], target: &mut [u8], threads: usize) -> Result<()> {
        match self.reader.packed() {
            Some((reader, it)) => {
                self.read_with((reader, it.stored_size()), spans, target, threads)
            }
            None => self.read(spans, target, threads),
        }
    }

    fn prefetch(&self, spans: &[Span]) {
        if spans.iter().all(|span| span.len > 0) {
            self.reader.prefetch(spans);
        }
    }

    fn scratch_bytes(&self) -> usize {
        self.reader.scratch_bytes()
    }

    fn access(&self) -> ChunkAccess {
        self.reader.access()
    }

    fn read_in_blocks(&self, list_bytes: Option<usize>) {
        self.shared.read_in_blocks(list_bytes);
    }

    fn set_cache_bytes(&self, bytes: usize) {
        self.shared.cache.set_capacity(bytes);
    }

    fn chunks_decoded(&self) -> u64 {
        self.shared.chunks_decoded()
    }

    fn about(&self) -> &SourceMetadata {
        &self.about
    }

    fn find_absent(&self, spans: &[Span], marks: Window<'_>, found: &mut Absences) -> Result<()> {
        if spans.iter().any(|span| span.len == 0) {
            return Ok(());
        }
        self.reader
            .find_absent(spans, marks, found)
            .with_context(|| format!("reading {}", self.info.path))
    }

    fn is_named(&self, dataset: &str) -> bool {
        (self.is_named)(dataset)
    }

    fn for_each_file(&self, visit: FileVisitor<'_>) -> Result<()> {
        (self.files)(visit)
    }
}

impl Span {
    pub(crate) fn all_of(region: &Region) -> Vec<Self> {
        region
            .ranges()
            .map(|range| Self { start: range.start, step: 1, len: range.len() })
            .collect()
    }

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
