//! The tiles of a compressed image, as the chunks of an array. A tile is usually one short row, so a
//! chunk is many that follow each other in the table, and takes two reads.

use std::mem;
use std::ops::Range;

use super::decoding::{StoredTile, TileBuffers, TileDecoder};
use super::hdu::Hdu;
use super::header::damaged;
use super::table::{Storage, TileTable, tile_shape};
use super::values::Pixels;
use crate::array::{Buffer, Chunking, Region, c_strides};
use crate::error::{Context, Error, Result};
use crate::source::codecs::{Codec, Workspace};
use crate::source::input::{check_chunk, check_shape};
use crate::source::storage::chunked::{ChunkStore, number_of, region_of};
use crate::source::storage::flat::{Fixup, read_exactly, will_need};
use crate::source::storage::input_file::InputFile;
use crate::source::storage::window::Window;

/// Tiles are put together up to this size, which stays in a core's cache.
const CHUNK_BYTES: usize = 256 << 10;
const MAX_TILES_IN_CHUNK: usize = 2048;
/// No stored byte makes more values than this: Rice's largest block takes three bits.
const MAX_VALUES_PER_BYTE: u64 = 4096;
/// Only HCOMPRESS stores a flat tile of any size in a few bytes, so this much is always allowed.
const MAX_FLAT_TILE_BYTES: usize = 64 << 20;
/// Reading this much of the heap between two tiles costs less than another read.
const MAX_GAP: u64 = 4096;
/// What a tile may take beyond twice the size of its values, as for gzip's header.
const SLACK_BYTES: usize = 64 << 10;

pub(super) struct Tiles {
    file: InputFile,
    table: TileTable,
    decoder: TileDecoder,
    pixels: Pixels,
    shape: Vec<usize>,
    tile: Vec<usize>,
    pub chunk: Vec<usize>,
    /// If each tile is one run of its chunk, the only axis along which tiles may be cut short.
    run_axis: Option<usize>,
}

/// How a tile is stored, and where in the file.
type Place = (Storage, Range<u64>);

impl Tiles {
    pub(super) fn new(file: InputFile, hdu: &Hdu) -> Result<Self> {
        let (shape, size) = (hdu.shape.clone(), hdu.stored.size());
        check_shape(&shape, size)?;
        let (table, tile) = (TileTable::of(hdu)?, tile_shape(hdu)?);
        let (decoder, tile_bytes) = (TileDecoder::new(hdu, &table)?, check_chunk(&tile, size)?);
        let grid = Chunking::new(&shape, tile.iter().copied());
        let (count, heap_bytes) = (grid.count(), table.heap.end - table.heap.start);
        if table.rows != count {
            return Err(damaged(format!("it has {count} tiles, and {} rows for them", table.rows)));
        }
        if tile_bytes > MAX_FLAT_TILE_BYTES
            && (tile_bytes / size) as u64 / MAX_VALUES_PER_BYTE > heap_bytes
        {
            return Err(damaged(format!("{heap_bytes} bytes cannot hold a tile of {tile_bytes}")));
        }
        let room = (CHUNK_BYTES / tile_bytes.max(table.row_bytes)).min(MAX_TILES_IN_CHUNK);
        let chunk = grid.grown(room * grid.chunk_len()).chunk;
        let first_long = tile.iter().position(|&len| len > 1).unwrap_or(tile.len() - 1);
        let run_axis = (tile[first_long + 1..] == shape[first_long + 1..]).then_some(first_long);
        Ok(Self { file, table, decoder, pixels: Pixels::of(hdu), shape, tile, chunk, run_axis })
    }

    fn tile_len(&self) -> usize {
        self.tile.iter().product()
    }

    /// The elements of a chunk, the number of its first tile, and the rows of all its tiles.
    fn rows(&self, cell: &[usize]) -> Result<(Region, usize, Vec<u8>)> {
        let region = region_of(cell, &self.chunk, &self.shape);
        let first = Vec::from_iter(region.start.iter().zip(&self.tile).map(|(at, len)| at / len));
        let first = number_of(&first, &self.tile, &self.shape);
        let counts = region.shape.iter().zip(&self.tile).map(|(len, &tile)| len.div_ceil(tile));
        let mut rows = vec![0; counts.product::<usize>() * self.table.row_bytes];
        let offset = self.table.start + (first * self.table.row_bytes) as u64;
        read_exactly(&self.file, offset, &mut rows).map(|()| (region, first, rows))
    }

    fn places(&self, first: usize, rows: &[u8]) -> Result<Vec<Place>> {
        let most = (2 * self.tile_len() * self.decoder.widest() + SLACK_BYTES) as u64;
        let place = |row| match self.table.locate(row)? {
            (_, range) if range.end - range.start > most => Err(Error::input(format!(
                "it is damaged (it cannot have been stored in {} bytes)",
                range.end - range.start
            ))),
            place => Ok(place),
        };
        let rows = rows.chunks_exact(self.table.row_bytes).zip(first..);
        rows.map(|(row, number)| place(row).with_context(|| tile_name(number))).collect()
    }

    fn decode(
        &self,
        cell: &[usize],
        target: &mut [u8],
        stored: &mut Buffer,
        work: &mut Workspace,
    ) -> Result<()> {
        let ((region, first, rows), size) = (self.rows(cell)?, self.pixels.stored.size());
        let (places, strides) = (self.places(first, &rows)?, c_strides(&self.chunk, size));
        let (mut buffers, mut whole_tile) = (TileBuffers::default(), Buffer::default());
        let mut boxes = Region::whole(&region.shape).tiles(self.tile.clone());
        let (mut held, mut filled, mut along) = (0..0, 0, 0);
        for (at, row) in rows.chunks_exact(self.table.row_bytes).enumerate() {
            let (storage, range) = places[at].clone();
            if range.start < held.start || range.end > held.end {
                held = run_of(&places[at..]);
                read_exactly(
                    &self.file,
                    held.start,
                    stored.reuse((held.end - held.start) as usize),
                )?;
            }
            let (bytes, len) =
                (&stored[(range.start - held.start) as usize..], range.end - range.start);
            let tile = StoredTile { number: first + at, row, storage, bytes, len: len as usize };
            let mut decode = |target: &mut [u8]| {
                let decoded = self.decoder.decode(&tile, target, &mut buffers, work);
                decoded.with_context(|| tile_name(tile.number))
            };
            if let Some(axis) = self.run_axis {
                let len = self.tile[axis].min(region.shape[axis] - along);
                decode(&mut target[filled..][..len * strides[axis]])?;
                filled += len * strides[axis];
                along = if along + len < region.shape[axis] { along + len } else { 0 };
            } else {
                let own = boxes.next().expect("each tile has a box");
                let start: usize = own.start.iter().zip(&strides).map(|(at, by)| at * by).sum();
                decode(whole_tile.reuse(own.len() * size))?;
                let window = Window { bytes: &mut target[start..], strides: &strides };
                window.copy_from(&own.shape, &whole_tile, size);
            }
        }
        if self.pixels.is_shifted() {
            Fixup::Shift { size, swapped: false }.apply(target);
        }
        Ok(())
    }
}

/// Tiles are counted from 1, as the rows of a table are.
fn tile_name(number: usize) -> String {
    format!("its tile {}", number + 1)
}

/// The bytes of the first tile, and of those that follow it closely enough to be read with it.
fn run_of(places: &[Place]) -> Range<u64> {
    let mut run = places[0].1.clone();
    for (_, next) in &places[1..] {
        let is_near = (run.start..=run.end + MAX_GAP).contains(&next.start);
        if !is_near || next.end - run.start > CHUNK_BYTES as u64 {
            break;
        }
        run.end = run.end.max(next.end);
    }
    run
}

impl ChunkStore for Tiles {
    fn load(&self, cell: &[usize], target: &mut [u8], work: &mut Workspace) -> Result<bool> {
        let mut stored = mem::take(&mut work.decoded);
        let decoded = self.decode(cell, target, &mut stored, work);
        work.decoded = stored;
        decoded.map(|()| true)
    }

    fn prefetch(&self, cell: &[usize]) {
        // It is only a hint, and reading will meet any error again.
        let Ok((_, _, rows)) = self.rows(cell) else { return };
        let ends = [0, rows.len() - self.table.row_bytes].map(|at| self.table.locate(&rows[at..]));
        if let [Ok((_, first)), Ok((_, last))] = ends
            && first.start < last.end
        {
            let most = CHUNK_BYTES.max(self.tile_len() * self.decoder.widest()) as u64;
            will_need(&self.file, first.start, most.min(last.end - first.start));
        }
    }

    fn scratch_bytes(&self) -> usize {
        let (len, size) = (self.tile_len(), self.pixels.stored.size());
        let tiles: usize = self.chunk.iter().zip(&self.tile).map(|(a, &b)| a.div_ceil(b)).product();
        // As elsewhere, it is for data that compression did not grow.
        let stored = CHUNK_BYTES.max(len * size + len * size / 16);
        let of_tile =
            self.decoder.scratch_per_value() + if self.run_axis.is_some() { 0 } else { size };
        let lists = tiles * (self.table.row_bytes + 2 * size_of::<Place>());
        stored + len * of_tile + lists + Codec::Gzip.working_bytes(len * size)
    }
}
