//! Reading the `data` and `flags` of one file: a part or a merged file.

use std::ops::Range;
use std::path::Path;

use hdf5::Dataset;
use hdf5::filters::Filter;

use super::{DATA, FLAGS};
use crate::array::{Buffer, DType, Region, checked_bytes, copy_region, shape_text};
use crate::error::{Context, Error, Result};
use crate::h5::{self, Plain};
use crate::output::Compression;

/// An open file of a store. It closes with the last clone.
#[derive(Clone)]
pub(super) struct Contents {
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

/// A chunk as it is stored.
pub(super) struct Chunk {
    pub compression: Compression,
    pub filter_mask: u32,
    pub bytes: Buffer,
    pub decoded_len: usize,
}

impl Chunk {
    pub(super) fn encode(plain: Buffer, compression: Compression) -> Self {
        let (decoded_len, mut scratch) = (plain.len(), Buffer::default());
        let (filter_mask, encoded) = compression.encode(&plain, &mut scratch);
        let len = encoded.len();
        let mut bytes = if encoded.as_ptr() == plain.as_ptr() { plain } else { scratch };
        // Shortening keeps the contents.
        bytes.reuse(len);
        Self { compression, filter_mask, bytes, decoded_len }
    }

    pub(super) fn decode(&self) -> Result<Buffer> {
        let mut plain = Buffer::zeroed(self.decoded_len);
        self.compression.decode(self.filter_mask, &self.bytes, &mut plain).map(|()| plain)
    }

    /// Fails if the chunk would not decode.
    pub(super) fn check(&self) -> Result<()> {
        let len = match (self.compression, self.filter_mask) {
            (Compression::None, _) => Some(self.bytes.len()),
            (Compression::Lzf, 0) => lzf_decoded_len(&self.bytes),
            _ => None,
        };
        if len == Some(self.decoded_len) { Ok(()) } else { self.decode().map(drop) }
    }
}

/// The length of a sound LZF stream once decoded. The format has no checksum, so this walk over
/// its tokens finds all the damage that decoding would, and moves no bytes.
fn lzf_decoded_len(stream: &[u8]) -> Option<usize> {
    let (mut at, mut len) = (0, 0);
    while at < stream.len() {
        let token = stream[at] as usize;
        if token < 32 {
            at += token + 2;
            len += token + 1;
        } else {
            let is_long = token >= 7 << 5;
            let last = at + 1 + is_long as usize;
            if last >= stream.len() || ((token & 31) << 8 | stream[last] as usize) >= len {
                return None;
            }
            len += (token >> 5) + 2 + is_long as usize * stream[at + 1] as usize;
            at = last + 1;
        }
    }
    (at == stream.len()).then_some(len)
}

/// Opens an HDF5 file, with plain words for one that is not there.
pub(super) fn open_file(path: &Path) -> Result<hdf5::File> {
    if !path.try_exists()? {
        return Err(Error::input("the file is missing"));
    }
    h5::open(path).map_err(|error| Error::input(format!("the file is unreadable: {error}")))
}

impl Contents {
    pub(super) fn open(path: &Path) -> Result<Self> {
        Self::of(&open_file(path)?)
    }

    pub(super) fn of(file: &hdf5::File) -> Result<Self> {
        let open = |name| {
            let missing =
                |error| Error::input(format!("cannot open the dataset '{name}': {error}"));
            file.dataset(name).plain().map_err(missing)
        };
        let (data, flags) = (open(DATA)?, open(FLAGS)?);
        let (stored, options) = (data.dtype().plain()?, data.dcpl().plain()?);
        let (shape, dtype) = (data.space().plain()?.shape(), dtype_of(&stored)?);
        if checked_bytes(&shape, dtype.size()).is_none() {
            return Err(Error::input(format!("the shape {} is too large", shape_text(&shape))));
        }
        Ok(Self {
            flag_count: flags.space().plain()?.size(),
            chunk: options.chunk(),
            is_virtual: options.layout() == hdf5::dataset::Layout::Virtual,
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
        h5::read_strings(&self.flags, range).context(|| "cannot read the flags")
    }

    /// The stored chunk that starts with the elements of `region`, in native byte order. `None`
    /// if there is no such chunk, or if it takes libhdf5 to read it or to say why it cannot.
    pub(super) fn chunk_holding(&self, region: &Region) -> Option<Chunk> {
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
        Some(Chunk { compression, filter_mask, bytes, decoded_len })
    }

    /// Reads `region`, which lies in the part that occupies `part`.
    pub(super) fn read(&self, part: &Region, region: &Region) -> Result<Buffer> {
        let size = self.dtype.size();
        // libhdf5 does not notice a chunk that decodes to too few bytes.
        let chunk = if self.filters.is_empty() { None } else { self.chunk_holding(part) };
        let plain = chunk.map(|chunk| chunk.decode()).transpose()?;
        let mut values = Buffer::zeroed(region.len() * size);
        match plain {
            Some(plain) => copy_region(region, (&plain, part), (&mut values, region), size),
            None => h5::read_region(&self.data, self.dtype, region, &mut values)
                .context(|| "cannot read the data")?,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lzf_walk_accepts_exactly_what_decodes() {
        let mut random = fastrand::Rng::with_seed(6);
        let mut verdicts = [0, 0];
        for _ in 0..2000 {
            let mut plain = Buffer::zeroed(random.usize(300..900));
            let rarity = random.u8(2..100);
            plain.fill_with(|| if random.u8(..rarity) == 0 { random.u8(..) } else { 0 });
            let mut chunk = Chunk::encode(plain, Compression::Lzf);
            if chunk.filter_mask != 0 {
                continue;
            }
            assert_eq!(lzf_decoded_len(&chunk.bytes), Some(chunk.decoded_len));
            let at = random.usize(..chunk.bytes.len());
            if random.bool() {
                chunk.bytes[at] = random.u8(..);
            } else {
                chunk.bytes.reuse(at);
            }
            let decodes = chunk.decode().is_ok();
            assert_eq!(lzf_decoded_len(&chunk.bytes) == Some(chunk.decoded_len), decodes);
            verdicts[usize::from(decodes)] += 1;
        }
        assert!(verdicts.iter().all(|&count| count > 100), "{verdicts:?}");
    }
}
