//! An array whose boxes are slices of stored arrays, as the Python package finds a lazy one to be.
//!
//! Nothing that the files declare counts. Each tile says how xarray decodes it.

use std::ops::{Add, Mul};
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;

use super::joined::{MAX_OPEN_PARTS, OPEN_HDF5_BYTES};
use super::sliced::with_slices;
use super::{PlainPart, Turn, turn};
use crate::array::{
    Buffer, DType, Element, ElementVisitor, Region, c_strides, elements, elements_mut, leading_box,
};
use crate::error::{Context, Error, Result};
use crate::simd::widely_vectorised;
use crate::source::description::values::BLOCK;
use crate::source::formats::detect::Format;
use crate::source::formats::{hdf5, zarr};
use crate::source::input::{OpenArray, Reader};
use crate::source::storage::access::ChunkAccess;
use crate::source::storage::cache::{Recent, Shared};
use crate::source::storage::chunked::for_each_cell;
use crate::source::storage::window::{CopyLoops, Window};
use crate::source::{ArrayInfo, ArrayPath, AxisSlice, Source, Span};

/// So much is decoded at once where a tile's values do not lie together, or else one chunk.
const PIECE_BYTES: usize = 1 << 20;

#[derive(Clone, Deserialize)]
pub(in crate::source) struct Tile {
    file: PathBuf,
    dataset: String,
    stored_shape: Vec<usize>,
    stored_type: DType,
    /// For each stored axis, a first index, a step and a length.
    slices: Vec<(usize, isize, usize)>,
    /// For each axis of the tile, the stored one that it is. Any other has the length 1.
    axes: Vec<Option<usize>>,
    /// Where it starts in the whole.
    corner: Vec<usize>,
    /// Without it, the stored bytes are those of the values.
    decoding: Option<Decoding>,
}

/// Each step is rounded to the type of the values.
#[derive(Clone, Deserialize)]
struct Decoding {
    /// What the stored bytes are taken for.
    from: DType,
    to: DType,
    /// These become NaN, once they have the type of the values.
    fills: Vec<f64>,
    factor: f64,
    offset: f64,
}

/// What a thread needs to read the tiles in this JSON. It is an error unless each is stored as it
/// says, in a way that leaves no doubt about its values.
#[cfg(feature = "embed")]
pub fn scratch_bytes_of_tiles(tiles: &str) -> Result<usize> {
    let tiles: Vec<Tile> = serde_json::from_str(tiles).map_err(Error::input)?;
    let is_scattered = tiles.iter().any(|tile| tile.corner.iter().skip(1).any(|&it| it > 0));
    tiles.iter().try_fold(0, |most, tile| {
        let input = tile.open(&Arc::default())?;
        if input.about.layout == "hdf5" {
            let mut files = 0;
            input.for_each_file(&mut |_, _| {
                files += 1;
                Ok(())
            })?;
            if files > 1 {
                return Err(Error::input("its values are in other files"));
            }
        }
        let piece = piece_of(&input.info).iter().product::<usize>() * size_of::<f64>();
        Ok(most.max(input.reader.scratch_bytes() + if is_scattered { piece } else { 0 }))
    })
}

/// A box of whole chunks.
fn piece_of(info: &ArrayInfo) -> Vec<usize> {
    let chunk = info.chunk.clone().unwrap_or(vec![1; info.shape.len()]);
    let counts = Vec::from_iter(info.shape.iter().zip(&chunk).map(|(len, it)| len.div_ceil(*it)));
    let fitting = PIECE_BYTES / size_of::<f64>() / chunk.iter().product::<usize>();
    leading_box(counts, fitting).iter().zip(&chunk).map(|(count, len)| count * len).collect()
}

impl Tile {
    fn len(&self, axis: usize) -> usize {
        self.axes[axis].map_or(1, |stored| self.slices[stored].2)
    }

    fn is_sound(&self) -> bool {
        let is_inside = |(&(first, step, len), &end): (&(usize, isize, usize), &usize)| {
            let last = first as i128 + (len as i128 - 1) * step as i128;
            len > 0 && step != 0 && first < end && (0..end as i128).contains(&last)
        };
        let is_once = |axis| self.axes.iter().filter(|it| **it == Some(axis)).count() == 1;
        let can_decode = |it: &Decoding| {
            matches!(it.to, DType::F32 | DType::F64)
                && it.from.size() == self.stored_type.size()
                && it.from.size() <= it.to.size()
        };
        self.slices.len() == self.stored_shape.len()
            && self.slices.iter().zip(&self.stored_shape).all(is_inside)
            && self.axes.iter().flatten().all(|&axis| axis < self.slices.len() && is_once(axis))
            && self.decoding.as_ref().is_none_or(can_decode)
    }

    /// Its stored values, without the axes that no stored one stands for.
    fn open(&self, shared: &Arc<Shared>) -> Result<OpenArray> {
        let path = ArrayPath::new(&self.file, &self.dataset);
        let input = match Format::of(&self.file, None)? {
            Format::Hdf5 => hdf5::open(&path, shared, true)?,
            Format::Zarr => zarr::open_stored(&path, shared)?,
            _ => return Err(Error::input("it is neither HDF5 nor Zarr")),
        };
        let ArrayInfo { path: found, shape, dtype, .. } = &input.info;
        if (found, shape, *dtype) != (&path, &self.stored_shape, self.stored_type) {
            return Err(Error::input("it changed while it was being read"));
        }
        if !self.is_sound() {
            return Err(Error::input("the description of its slice is damaged"));
        }
        let slices = self.slices.iter().enumerate().map(|(axis, &(first, step, len))| AxisSlice {
            first,
            step,
            len,
            dropped: !self.axes.contains(&Some(axis)),
        });
        let kept = || self.axes.iter().flatten();
        let order = kept().map(|axis| kept().filter(|other| *other < axis).count()).collect();
        Ok(turn(with_slices(input, slices.collect()), Some(&Turn { order, reversed: Vec::new() })))
    }

    fn read(
        &self,
        input: &OpenArray,
        spans: &[Span],
        target: Window<'_>,
        threads: usize,
    ) -> Result<()> {
        let Some(decoding) = &self.decoding else {
            return input.reader.read(spans, target, threads);
        };
        let size = decoding.to.size();
        let lens_of = |spans: &[Span]| Vec::from_iter(spans.iter().map(|span| span.len));
        let read_dense = |spans: &[Span], lens: &[usize], bytes: &mut [u8]| {
            let start = bytes.len() / size * (size - decoding.from.size());
            let strides = &c_strides(lens, decoding.from.size());
            input.reader.read(spans, Window { bytes: &mut bytes[start..], strides }, threads)?;
            decoding.from.dispatch(InPlace(decoding, bytes));
            Ok(())
        };
        let (lens, Window { bytes, strides }) = (lens_of(spans), target);
        let mut axes = lens.iter().zip(c_strides(&lens, size)).zip(strides);
        if axes.all(|((&len, dense), &own)| len == 1 || dense == own) {
            return read_dense(spans, &lens, &mut bytes[..size * lens.iter().product::<usize>()]);
        }
        let mut buffer = Buffer::default();
        for_each_cell(spans, &piece_of(&input.info), strides, |spans, offset| {
            let lens = lens_of(spans);
            let values = buffer.reuse(size * lens.iter().product::<usize>());
            read_dense(spans, &lens, values)?;
            let all = Span::all_of(&Region::whole(&lens));
            CopyLoops::new(&all, &c_strides(&lens, size), strides, size)
                .copy(values, &mut bytes[offset..]);
            Ok(())
        })
    }
}

/// Fills the bytes with the values, from the stored ones at their end.
struct InPlace<'a>(&'a Decoding, &'a mut [u8]);

impl ElementVisitor for InPlace<'_> {
    type Output = ();

    fn visit<T: Element>(self) {
        match self.0.to {
            DType::F32 => self.decode::<T, f32>(|it| it as f32),
            _ => self.decode::<T, f64>(|it| it),
        }
    }
}

impl InPlace<'_> {
    fn decode<T: Element, F>(self, round: impl Fn(f64) -> F)
    where
        F: Element + Mul<Output = F> + Add<Output = F>,
    {
        let Self(Decoding { fills, factor, offset, .. }, bytes) = self;
        let [factor, offset, nan] = [*factor, *offset, f64::NAN].map(&round);
        let (count, mut stored) = (bytes.len() / size_of::<F>(), [T::default(); BLOCK]);
        for start in (0..count).step_by(BLOCK) {
            let stored = &mut stored[..BLOCK.min(count - start)];
            let from = &bytes[bytes.len() - size_of::<T>() * (count - start)..];
            stored.copy_from_slice(elements(&from[..size_of_val(stored)]));
            let values = &mut elements_mut::<F>(bytes)[start..][..stored.len()];
            widely_vectorised(
                #[inline(always)]
                || {
                    for (value, stored) in values.iter_mut().zip(&*stored) {
                        *value = round(stored.to_parts().0.float());
                    }
                    for fill in fills.iter().map(|&it| round(it)) {
                        values.iter_mut().for_each(|it| *it = if *it == fill { nan } else { *it });
                    }
                    values.iter_mut().for_each(|it| *it = *it * factor + offset);
                },
            );
        }
    }
}

struct TiledReader {
    tiles: Vec<Tile>,
    open: Recent<usize, OpenArray>,
    shared: Arc<Shared>,
    chunk: Option<Vec<usize>>,
    access: ChunkAccess,
    scratch_bytes: usize,
}

/// `scratch_bytes` is the most that a tile needs.
pub(in crate::source) fn tiled(
    tiles: Vec<Tile>,
    info: &ArrayInfo,
    scratch_bytes: usize,
    shared: &Arc<Shared>,
) -> Result<Box<dyn Reader>> {
    let axes = info.shape.len();
    let fits = |it: &Tile| {
        let size = it.decoding.as_ref().map_or(it.stored_type, |it| it.to).size();
        it.is_sound() && [it.axes.len(), it.corner.len()] == [axes; 2] && size == info.dtype.size()
    };
    let volume = |it: &Tile| (0..axes).map(|axis| it.len(axis)).fold(1, usize::saturating_mul);
    let total = || tiles.iter().map(volume).fold(0, usize::saturating_add);
    if tiles.is_empty()
        || !tiles.iter().all(fits)
        || total() != info.shape.iter().product::<usize>()
    {
        return Err(Error::input("its tiles are damaged"));
    }
    // The tiles at the ends of a slice may be too short to show how the others are stored.
    let (number, model) = tiles.iter().enumerate().max_by_key(|it| volume(it.1)).expect("has some");
    let open = Recent::new(MAX_OPEN_PARTS);
    let input = open.get(number, || model.open(shared).map(Arc::new));
    let input = input.with_context(|| model.file.display())?;
    let chunk = input.reader.chunk().map(|chunk| {
        let mut stored = chunk.into_iter();
        Vec::from_iter(model.axes.iter().map(|it| it.and_then(|_| stored.next()).unwrap_or(1)))
    });
    let mut access = input.reader.access();
    if tiles.len() > MAX_OPEN_PARTS {
        let runs = model.len(0) / chunk.as_ref().map_or(1, |chunk| chunk[0]);
        access = access.reopening(runs, PlainPart::opening_bytes(false));
    }
    let open_bytes = if input.about.layout == "hdf5" { OPEN_HDF5_BYTES } else { 0 };
    let scratch_bytes = scratch_bytes + tiles.len().min(MAX_OPEN_PARTS) * open_bytes;
    Ok(Box::new(TiledReader { tiles, open, shared: shared.clone(), chunk, access, scratch_bytes }))
}

impl TiledReader {
    /// Each tile that holds some of `spans`, with its own spans and the first of those indices.
    fn cuts<'a>(
        &'a self,
        spans: &'a [Span],
    ) -> impl Iterator<Item = (usize, Vec<Span>, Vec<usize>)> + 'a {
        let within = |tile: &Tile, axis: usize| {
            spans[axis].within(tile.corner[axis]..tile.corner[axis] + tile.len(axis))
        };
        let is_met = move |tile: &Tile| (0..spans.len()).all(|axis| !within(tile, axis).is_empty());
        self.tiles.iter().enumerate().filter(move |it| is_met(it.1)).map(move |(number, tile)| {
            let own = |axis: usize| {
                let (Span { start, step, .. }, kept) = (spans[axis], within(tile, axis));
                Span { start: start + kept.start * step - tile.corner[axis], step, len: kept.len() }
            };
            let stored = (0..spans.len()).filter(|&axis| tile.axes[axis].is_some());
            let skipped = (0..spans.len()).map(|axis| within(tile, axis).start);
            (number, stored.map(own).collect(), skipped.collect())
        })
    }

    fn input(&self, number: usize) -> Result<Arc<OpenArray>> {
        self.open.get(number, || self.tiles[number].open(&self.shared).map(Arc::new))
    }
}

impl Reader for TiledReader {
    fn read(&self, spans: &[Span], target: Window<'_>, threads: usize) -> Result<()> {
        self.cuts(spans).try_for_each(|(number, own, skipped)| {
            let tile = &self.tiles[number];
            let offset: usize = skipped.iter().zip(target.strides).map(|(a, b)| a * b).sum();
            let stored = target.strides.iter().zip(&tile.axes).filter(|it| it.1.is_some());
            let strides = &Vec::from_iter(stored.map(|it| *it.0));
            let window = Window { bytes: &mut target.bytes[offset..], strides };
            self.input(number)
                .and_then(|input| tile.read(&input, &own, window, threads))
                .with_context(|| format!("its part {}::{}", tile.file.display(), tile.dataset))
        })
    }

    /// Prefetches only in the first tile, since opening more would close those that are being read.
    fn prefetch(&self, spans: &[Span]) {
        if let Some((number, own, _)) = self.cuts(spans).next()
            && let Ok(input) = self.input(number)
        {
            input.reader.prefetch(&own);
        }
    }

    fn chunk(&self) -> Option<Vec<usize>> {
        self.chunk.clone()
    }

    fn access(&self) -> ChunkAccess {
        self.access
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }
}
