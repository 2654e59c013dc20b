//! Inputs: HDF5, Zarr, TIFF, flat files and memory, alone or joined. No MPI.

mod array_path;
mod box_checksums;
mod codecs;
mod decoder;
mod description;
mod file_versions;
mod formats;
mod input;
mod inputs;
pub(crate) mod live;
mod opening;
mod storage;
mod views;
mod whole;

use std::path::Path;
use std::sync::Arc;

pub use array_path::ArrayPath;
pub(crate) use box_checksums::{BoxChecksums, BoxLog};
pub(crate) use codecs::{decode_bitshuffle, decode_blosc, transpose_bits};
pub(crate) use decoder::Decoder;
pub(crate) use description::axes::{Ancillaries, ArrayLabels, AxisValues, AxisVariable, UsidInput};
pub use description::values::ValueKind;
pub(crate) use description::values::{
    Declared, DeclaredMask, MarkSearch, Missing, mark_as, mark_missing, set_mark, set_nan,
};
pub(crate) use description::{ArrayDescription, View};
pub(crate) use file_versions::{PartVersion, lineage_of, version_of_files};
pub(crate) use formats::catalog::{Description, ListedArray, Listing};
pub(crate) use formats::headers::StatedScan;
pub(crate) use formats::own_output::{FORMAT_ATTRIBUTE, RECORD, not_done};
#[cfg(feature = "embed")]
pub use formats::zarr::lazy::{ReadLazily, read_lazy_arrays_with};
use input::SourceMetadata;
pub(crate) use inputs::{
    Applied, EarlierPasses, GroupPasses, GroupRecord, Groups, HandedArray, Holes, InputOptions,
    Inputs, LabelsRead, LargeBytes, NO_GROUP, Narrowing, Opener, OutputFacts, Preference, Reading,
    Reads, STEM, Seen, Sight, StepPasses, signal_flags,
};
pub(crate) use opening::{OpenOptions, Opening, listed_items};
use storage::absence::Absences;
pub use storage::absence::Absent;
pub(crate) use storage::access::{ChunkAccess, Parts};
pub(crate) use storage::memory::MemorySource;
use storage::window::Window;
pub use views::Join;
use views::Unpacker;
pub(crate) use views::between::IntermediateResult;
pub(crate) use views::clock::time_unit;
pub(crate) use views::selection::Selection;
pub(crate) use views::slicing::{AxisSlice, resolve as resolve_slice};
pub(crate) use views::taken::Take;
#[cfg(feature = "embed")]
pub use views::tiled::Tiles;
pub(crate) use views::{
    Match, Surveys, files_if_any, has_wildcards, is_match, matching_files, natural_order,
    separate_matches, version_of_matches,
};
pub use whole::read_array;

use crate::array::DType;
use crate::error::Result;

/// What is known of an array without reading its values.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ArrayInfo {
    /// With the dataset filled in, also where a bare file was given.
    pub path: ArrayPath,
    pub shape: Vec<usize>,
    pub dtype: DType,
    /// The shape that is read or decoded in one piece, or `None` if any box costs only its size.
    pub chunk: Option<Vec<usize>>,
}

/// The indices `start`, `start + step`, ... of one axis: `len` of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub start: usize,
    pub step: usize,
    pub len: usize,
}

/// A stored array that many threads read at once. Dropping it closes its files.
pub(crate) trait Source: Send + Sync {
    fn info(&self) -> &ArrayInfo;

    /// Fills `target` with the elements that `spans` select: C order, native byte order, bools
    /// as 0 or 1. Up to `threads` threads may decode. `target` is aligned for the element type.
    fn read(&self, spans: &[Span], target: &mut [u8], threads: usize) -> Result<()>;

    /// What makes its values from narrower ones, if those can be read as they are stored.
    fn unpacker(&self) -> Option<&Unpacker> {
        None
    }

    /// As [`Source::read`], without the [`Source::unpacker`].
    fn read_stored(&self, spans: &[Span], target: &mut [u8], threads: usize) -> Result<()> {
        self.read(spans, target, threads)
    }

    /// A hint that `spans` will be read soon. It does not wait.
    fn prefetch(&self, _spans: &[Span]) {}

    /// The most that one reading thread allocates besides `target`.
    fn scratch_bytes(&self) -> usize {
        0
    }

    fn access(&self) -> ChunkAccess {
        ChunkAccess::PLAIN
    }

    fn has_encoded_chunks(&self) -> bool {
        self.access().parts != Parts::Elements
    }

    /// Makes a read decode only the [blocks](Parts::Blocks) that it needs. The source may keep this
    /// many bytes of lists of where they lie.
    fn read_in_blocks(&self, _list_bytes: Option<usize>) {}

    /// Lets the source keep this many bytes of chunks that a read used only in part. At first, none.
    fn set_cache_bytes(&self, _bytes: usize) {}

    /// How many chunks have been decoded so far. A part that is read alone counts as its share.
    fn chunks_decoded(&self) -> u64 {
        0
    }

    /// Whether the path `dataset`, in the same file or store, leads to this very array: through
    /// links of any kind, or as another spelling.
    fn is_named(&self, dataset: &str) -> bool {
        formats::catalog::normalised(Some(dataset))
            == formats::catalog::normalised(self.info().path.dataset())
    }

    fn about(&self) -> &SourceMetadata;

    fn description(&self) -> &ArrayDescription {
        &self.about().description
    }

    /// Sets to 1 the marks of what was never written in `spans`. An axis whose stride is 0 has one
    /// mark for all its indices.
    fn find_absent(&self, _spans: &[Span], _marks: Window<'_>, found: &mut Absences) -> Result<()> {
        found.has_written = true;
        Ok(())
    }

    fn count_absent(&self, spans: &[Span], found: &mut Absences) -> Result<()> {
        self.find_absent(spans, Window { bytes: &mut [0], strides: &vec![0; spans.len()] }, found)
    }

    /// The file that names it, or for a joined array, that of its first part.
    fn first_file(&self) -> &Path {
        self.about().first_part.as_ref().unwrap_or(&self.info().path).file()
    }

    /// Visits every file that the array's values or description come from, in a fixed order,
    /// with a name that does not depend on where the input lies.
    fn for_each_file(&self, visit: &mut dyn FnMut(&str, &Path) -> Result<()>) -> Result<()>;
}

/// Opens an array with its stored values, outside any job.
pub(crate) fn open(path: &ArrayPath) -> Result<Arc<dyn Source>> {
    Opening::default().open(path, OpenOptions::default())
}
