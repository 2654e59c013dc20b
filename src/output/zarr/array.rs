//! One array of the group: how it is cut into chunks and files, and writing those.

use std::io::{BufWriter, Write};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{ZarrDraft, codecs};
use crate::array::{Buffer, Chunking, DType, Region, leading_box, unravel};
use crate::error::{Context, Result};
use crate::output::chunk_encoder::padded;
use crate::output::publish::Draft;
use crate::output::syncing::start_write_back;
use crate::output::{Compression, Total};

/// Units are joined into chunks of about the first size, and one of over the second is cut.
const USUAL_CHUNK_BYTES: usize = 1 << 20;
const LARGE_CHUNK_BYTES: usize = 64 << 20;
/// A viewer fetches whole chunks, and a pyramid holds up to eight at once.
const LARGE_IMAGE_CHUNK_BYTES: usize = 2 << 20;
/// An array of more chunks than this is stored in Zarr's shards.
const MOST_PLAIN_CHUNKS: usize = 1000;
/// Shards have about this size, unless that gives too few for the ranks, or too many.
const SHARD_BYTES: usize = 64 << 20;
const FEWEST_SHARDS: usize = 32;
const MOST_SHARDS: usize = 10_000;
/// A reader fetches a shard's whole index, of 16 bytes for each chunk.
const MOST_CHUNKS_IN_SHARD: usize = 1 << 14;
const WRITE_BACK_BYTES: u64 = 2 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ZarrArray {
    pub path: String,
    dtype: DType,
    pub chunking: Chunking,
    /// The grid of chunks, cut into files.
    pub files: Chunking,
    compression: Compression,
}

/// For an array that was computed in boxes of shape `unit`.
pub(crate) fn usual_chunking(
    shape: &[usize],
    unit: Vec<usize>,
    dtype: DType,
    is_image: bool,
) -> Chunking {
    let most = if is_image { LARGE_IMAGE_CHUNK_BYTES } else { LARGE_CHUNK_BYTES };
    let unit = leading_box(unit, most / dtype.size());
    Chunking::new(shape, unit).grown(USUAL_CHUNK_BYTES / dtype.size())
}

impl ZarrArray {
    pub(crate) fn new(array: &Total, chunking: Chunking, compression: Compression) -> Self {
        let size = array.dtype.size();
        let (counts, count) = (chunking.counts(), chunking.count());
        let in_file = match count {
            ..=MOST_PLAIN_CHUNKS => 1,
            _ => (SHARD_BYTES / (chunking.chunk_len() * size))
                .clamp(count.div_ceil(MOST_SHARDS), count / FEWEST_SHARDS)
                .min(MOST_CHUNKS_IN_SHARD),
        };
        let files = Chunking::new(&counts, leading_box(counts.iter().copied(), in_file));
        Self { path: array.path.clone(), dtype: array.dtype, chunking, files, compression }
    }

    pub(crate) fn is_sharded(&self) -> bool {
        self.files.chunk_len() > 1
    }

    /// The name of the file that has this number in C order.
    pub(crate) fn key(&self, file: usize) -> String {
        let index = unravel(file, &self.files.counts());
        index.iter().fold("c".to_owned(), |key, index| format!("{key}.{index}"))
    }

    /// The chunks of a file.
    pub(crate) fn cells_of(&self, file: usize) -> Region {
        self.files.region(&self.files.cell(file))
    }

    /// The number of the file that has the chunk of this number.
    pub(crate) fn file_of(&self, chunk: usize) -> usize {
        let file = self.files.cells_touching(&self.chunking.cell(chunk));
        file.offset_in(&Region::whole(&self.files.counts()))
    }

    /// `values` are those of a whole chunk.
    pub(crate) fn encode<'a>(&self, values: &'a [u8], scratch: &'a mut Buffer) -> &'a [u8] {
        codecs::encode(self.compression, self.dtype.size(), values, scratch)
    }

    pub(crate) fn decode(&self, stored: &[u8], values: &mut [u8]) -> Result<()> {
        codecs::decode(self.compression, stored, values)
    }

    /// What follows the chunks of a file, which have these offsets and lengths in C order.
    pub(crate) fn index(&self, file: usize, chunks: impl Iterator<Item = [u64; 2]>) -> Vec<u8> {
        if !self.is_sharded() {
            return Vec::new();
        }
        // It also lists the chunks past the array's edge.
        let cells = self.cells_of(file);
        let listed = Region { shape: self.files.chunk.clone(), ..cells.clone() };
        let mut index = vec![[u64::MAX; 2]; listed.len()];
        cells.pieces(1).zip(chunks).for_each(|(cell, at)| index[cell.offset_in(&listed)] = at);
        let mut bytes = Vec::from_iter(index.as_flattened().iter().flat_map(|it| it.to_le_bytes()));
        bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
        bytes
    }

    pub(crate) fn document(&self, dimension_names: &[&str], attributes: Value) -> Value {
        let (mut codecs, chunk) =
            (codecs::describe(self.compression, self.dtype.size()), &self.chunking.chunk);
        if self.is_sharded() {
            codecs = json!([{"name": "sharding_indexed", "configuration": {
                "chunk_shape": chunk,
                "codecs": codecs,
                "index_codecs": [codecs::little_endian(), {"name": "crc32c"}],
                "index_location": "end",
            }}]);
        }
        let fill = match self.dtype {
            DType::Bool => json!(false),
            dtype if dtype.is_complex() => json!(["NaN", "NaN"]),
            dtype if dtype.is_float() => json!("NaN"),
            _ => json!(0),
        };
        let file: Vec<_> = chunk.iter().zip(&self.files.chunk).map(|(a, b)| a * b).collect();
        let stored = (&*self.dtype.to_string(), fill, codecs);
        document((&self.chunking.shape, &file), stored, dimension_names, attributes)
    }

    /// Writes every file, with the values that `read` gives for each chunk.
    pub(crate) fn write(
        &self,
        draft: &ZarrDraft,
        mut read: impl FnMut(&Region, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut values, mut scratch) = (Buffer::default(), Default::default());
        for number in 0..self.files.count() {
            let mut file = ChunkFile::new(draft, self, number)?;
            for cell in self.cells_of(number).pieces(1) {
                let region = self.chunking.region(&cell);
                read(&region, values.reuse(region.len() * self.dtype.size()))?;
                file.add(&cell, &values, &mut scratch)?;
            }
            file.finish()?;
        }
        Ok(())
    }
}

fn document(
    (shape, file): (&[usize], &[usize]),
    (data_type, fill, codecs): (&str, Value, Value),
    dimension_names: &[&str],
    attributes: Value,
) -> Value {
    json!({
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": data_type,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": file}},
        // With dots, no folders need to be made and synced for the chunks.
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": fill,
        "codecs": codecs,
        "dimension_names": dimension_names,
        "attributes": attributes,
    })
}

/// Writes an array of strings along `dimension` as one chunk, and returns its document.
pub(crate) fn write_labels(
    draft: &ZarrDraft,
    (path, dimensions): (&str, &[&str]),
    labels: &[String],
    attributes: Value,
) -> Result<Value> {
    let mut bytes = (labels.len() as u32).to_le_bytes().to_vec();
    for label in labels {
        bytes.extend((label.len() as u32).to_le_bytes().into_iter().chain(label.bytes()));
    }
    if !labels.is_empty() {
        draft.write(path, if dimensions.is_empty() { "c" } else { "c.0" }, &bytes)?;
    }
    let stored = ("string", json!(""), json!([{"name": "vlen-utf8", "configuration": {}}]));
    let [shape, chunk] = [labels.len(), labels.len().max(1)].map(|it| vec![it; dimensions.len()]);
    Ok(document((&shape, &chunk), stored, dimensions, attributes))
}

/// One chunk, or one shard of chunks, being written. It has its name only once it is durable.
pub(crate) struct ChunkFile<'a> {
    array: &'a ZarrArray,
    group: &'a ZarrDraft,
    writer: BufWriter<Draft>,
    number: usize,
    /// The offset and the length of each chunk so far, in C order.
    index: Vec<[u64; 2]>,
    written: u64,
    written_back: u64,
}

impl<'a> ChunkFile<'a> {
    pub(crate) fn new(group: &'a ZarrDraft, array: &'a ZarrArray, number: usize) -> Result<Self> {
        let writer = BufWriter::new(group.new_file(&array.path, &array.key(number))?);
        Ok(Self { array, group, writer, number, index: Vec::new(), written: 0, written_back: 0 })
    }

    /// `values` are those of the chunk at `cell`, which may be cut short by the array's edge.
    pub(crate) fn add(
        &mut self,
        cell: &Region,
        values: &[u8],
        [whole, encoded]: &mut [Buffer; 2],
    ) -> Result<()> {
        let ZarrArray { chunking, dtype, .. } = self.array;
        let values = padded(values, &chunking.region(cell).shape, &chunking.chunk, *dtype, whole);
        let bytes = self.array.encode(values, encoded);
        self.writer.write_all(bytes).with_context(|| self.group.cannot_write())?;
        self.index.push([self.written, bytes.len() as u64]);
        self.written += bytes.len() as u64;
        let waiting = self.written - self.written_back;
        if waiting >= WRITE_BACK_BYTES {
            start_write_back(self.writer.get_ref().file(), self.written_back, waiting as usize);
            self.written_back = self.written;
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        let index = self.array.index(self.number, self.index.into_iter());
        let written = self.writer.write_all(&index).and_then(|()| self.writer.flush());
        written.with_context(|| self.group.cannot_write())?;
        self.group.add(self.writer.into_parts().0, self.written)
    }
}
