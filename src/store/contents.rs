//! Reading the `data` and `flags` of one file: a part or a merged file.

use std::ops::Range;
use std::path::Path;

use hdf5::Dataset;
use hdf5::filters::Filter;

use super::chunk::EncodedChunk;
use super::{DATA, FLAGS};
use crate::array::{Buffer, DType, Region, checked_bytes, copy_region, shape_text};
use crate::error::{Context, Error, Result};
use crate::h5::{self, Plain};
use crate::output::Compression;

const MAX_UNSTORED_FLAGS: usize = 1 << 20;
/// Deflate shrinks nothing by more.
const MAX_COMPRESSION: usize = 1032;

/// An open file of a store. It closes with the last clone.
#[derive(Clone)]
pub(super) struct StoreFile {
    pub data: Dataset,
    flags: Dataset,
    pub shape: Vec<usize>,
    pub dtype: DType,
    pub flag_count: usize,
    pub chunk: Option<Vec<usize>>,
    pub is_virtual: bool,
    filters: Vec<Filter>,
    is_native: bool,
}

/// Opens an HDF5 file, with plain words for one that is not there.
pub(super) fn open_file(path: &Path) -> Result<hdf5::File> {
    if !path.try_exists()? {
        return Err(Error::input("the file is missing"));
    }
    h5::open(path).map_err(|error| Error::input(format!("the file is unreadable: {error}")))
}

impl StoreFile {
    pub(super) fn open(path: &Path) -> Result<Self> {
        Self::of(&open_file(path)?)
    }

    pub(super) fn of(file: &hdf5::File) -> Result<Self> {
        let open = |name| {
            let missing = |error| {
                Error::input(format!(
                    "cannot open the dataset '{name}': {error}{}",
                    h5::newer_library_hint(&error)
                ))
            };
            file.dataset(name).plain().map_err(missing)
        };
        let (data, flags) = (open(DATA)?, open(FLAGS)?);
        let (stored, options) = (data.dtype().plain()?, data.dcpl().plain()?);
        let (shape, dtype) = (data.space().plain()?.shape(), dtype_of(&stored)?);
        if checked_bytes(&shape, dtype.size()).is_none() {
            return Err(Error::input(format!("the shape {} is too large", shape_text(&shape))));
        }
        let is_virtual = options.layout() == hdf5::dataset::Layout::Virtual;
        let flag_shape = flags.space().plain()?.shape();
        // Flags that were written take room, so many more than the file has bytes are only a claim.
        let flag_limit =
            if is_virtual { usize::MAX } else { MAX_UNSTORED_FLAGS.max(file.size() as usize) };
        if checked_bytes(&flag_shape, 1).is_none_or(|count| count > flag_limit) {
            let shape = shape_text(&flag_shape);
            return Err(Error::input(format!(
                "'{FLAGS}' has shape {shape}, more than the file can hold"
            )));
        }
        Ok(Self {
            flag_count: flags.space().plain()?.size(),
            chunk: options.chunk(),
            is_virtual,
            filters: options.get_filters().plain()?,
            is_native: stored == h5::datatype(dtype)?,
            data,
            flags,
            shape,
            dtype,
        })
    }

    /// The file's compression, or the nearest that this crate writes.
    pub(super) fn compression(&self) -> Compression {
        let alone = |filter| Compression::from_filters(std::slice::from_ref(filter));
        self.filters.iter().find_map(alone).unwrap_or_default()
    }

    pub(super) fn flags(&self, range: Range<usize>) -> Result<Vec<String>> {
        h5::read_strings(&self.flags, range).context("cannot read the flags")
    }

    /// The stored chunk that starts with the elements of `region`, in native byte order. `None`
    /// if there is no such chunk, or if it takes libhdf5 to read it or to say why it cannot.
    pub(super) fn chunk_holding(&self, region: &Region) -> Option<EncodedChunk> {
        let chunk = self.chunk.as_deref().filter(|chunk| !chunk.is_empty() && self.is_native)?;
        let compression = Compression::from_filters(&self.filters)?;
        let is_aligned = region.start.iter().zip(chunk).all(|(at, &len)| at.is_multiple_of(len));
        if !is_aligned || chunk[0] < region.shape[0] || chunk[1..] != region.shape[1..] {
            return None;
        }
        let decoded_len = u32::try_from(checked_bytes(chunk, self.dtype.size())?).ok()? as usize;
        // Deflate may grow what it cannot shrink.
        let max_bytes = decoded_len + decoded_len / 8 + 1024;
        let mut bytes = Buffer::default();
        let filter_mask = h5::read_chunk(&self.data, &region.start, max_bytes, &mut bytes).ok()?;
        Some(EncodedChunk { compression, filter_mask, bytes, decoded_len })
    }

    /// Reads `region`, which lies in the part that occupies `part`.
    pub(super) fn read(&self, part: &Region, region: &Region) -> Result<Buffer> {
        let size = self.dtype.size();
        // A file that holds so much may be read, but memory is not spent on a mere claim.
        let bytes = region.len() * size;
        if u32::try_from(bytes).is_err()
            && self.data.storage_size() < (bytes / MAX_COMPRESSION) as u64
        {
            let shape = shape_text(&part.shape);
            return Err(Error::input(format!(
                "its shape, {shape}, is past a part's limit of 4 GiB"
            )));
        }
        // libhdf5 does not notice a chunk that decodes to too few bytes.
        let chunk = if self.filters.is_empty() { None } else { self.chunk_holding(part) };
        let plain = chunk.map(|chunk| chunk.decode()).transpose()?;
        let mut values = Buffer::zeroed(region.len() * size);
        match plain {
            Some(plain) => copy_region(region, (&plain, part), (&mut values, region), size),
            None => h5::read_region(&self.data, self.dtype, region, &mut values)
                .context("cannot read the data")?,
        }
        Ok(values)
    }
}

/// Descriptors leave out the byte order, which libhdf5 converts.
fn dtype_of(stored: &hdf5::Datatype) -> Result<DType> {
    let unknown = || Error::input(format!("the type of '{DATA}' is not a numeric one"));
    let descriptor = stored.to_descriptor().map_err(|_| unknown())?;
    let matches = |dtype: &DType| {
        dtype.size() == stored.size()
            && h5::datatype(*dtype).is_ok_and(|t| t.to_descriptor().is_ok_and(|d| d == descriptor))
    };
    DType::ALL.iter().copied().find(matches).ok_or_else(unknown)
}
