//! An array whose boxes are slices of stored arrays, as the Python package finds a lazy one to be.
//!
//! Nothing that the files declare counts. Each tile says how xarray decodes it.

use std::ops::{Add, Mul};
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;

use super::assembled::{Assembled, MAX_OPEN_PARTS, PartByPart, PartCosts};
use super::sliced::with_slices;
use super::{Turn, turn};
use crate::array::{
    Buffer, DType, Element, ElementVisitor, Region, c_strides, elements, elements_mut, leading_box,
};
use crate::error::{Context, Error, Result};
use crate::simd::widely_vectorised;
use crate::source::description::values::BLOCK;
use crate::source::formats::detect::Format;
use crate::source::formats::netcdf;
use crate::source::formats::{hdf5, zarr};
use crate::source::input::{OpenArray, Reader};
use crate::source::storage::cache::{Recent, Shared};
use crate::source::storage::chunked::for_each_cell;
use crate::source::storage::input_file::InputFile;
use crate::source::storage::window::{CopyLoops, Window};
use crate::source::{ArrayInfo, ArrayPath, AxisSlice, Span};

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

/// Tiles, of which a few are open at once.
pub struct Tiles {
    all: Vec<Tile>,
    open: Recent<usize, OpenArray>,
    shared: Arc<Shared>,
}

impl Tiles {
    fn new(all: Vec<Tile>, shared: Arc<Shared>) -> Self {
        Self { all, open: Recent::new(MAX_OPEN_PARTS), shared }
    }

    fn input(&self, number: usize) -> Result<Arc<OpenArray>> {
        self.open.get(number, || self.all[number].open(&self.shared).map(Arc::new))
    }

    /// `spans` are along the tile's own axes, and `target` has those too.
    fn read(
        &self,
        number: usize,
        spans: &[Span],
        target: Window<'_>,
        threads: usize,
    ) -> Result<()> {
        let tile = &self.all[number];
        let stored = || (0..spans.len()).filter(|&axis| tile.axes[axis].is_some());
        let (own, strides): (Vec<_>, Vec<_>) =
            stored().map(|axis| (spans[axis], target.strides[axis])).unzip();
        let window = Window { bytes: target.bytes, strides: &strides };
        self.input(number)
            .and_then(|input| tile.read(&input, &own, window, threads))
            .with_context(|| format!("its part {}::{}", tile.file.display(), tile.dataset))
    }
}

#[cfg(feature = "embed")]
impl Tiles {
    /// They may keep so many bytes of chunks that a read has used only in part.
    pub fn from_json(text: &str, cache_bytes: usize) -> Result<Self> {
        let tiles = Self::new(serde_json::from_str(text).map_err(Error::input)?, Arc::default());
        tiles.shared.cache.set_capacity(cache_bytes);
        Ok(tiles)
    }

    /// What a thread needs to read them. It is an error unless each is stored as it says, in a way
    /// that leaves no doubt about its values.
    pub fn scratch_bytes(&self) -> Result<usize> {
        let is_scattered = self.all.iter().any(|it| it.corner.iter().skip(1).any(|&at| at > 0));
        self.all.iter().try_fold(0, |most, tile| {
            let (input, mut files) = (tile.open(&self.shared)?, 0);
            if input.about.layout == "hdf5" {
                (input.files)(&mut |_, _| {
                    files += 1;
                    Ok(())
                })?;
            }
            if files > 1 {
                return Err(Error::input("its values are in other files"));
            }
            let piece = piece_of(&input.info).iter().product::<usize>() * size_of::<f64>();
            Ok(most.max(input.reader.scratch_bytes() + if is_scattered { piece } else { 0 }))
        })
    }

    /// Fills `target` from one tile. Each axis has a start, a step and a length, inside the tile.
    pub fn read_box(&self, number: usize, spans: &[[usize; 3]], target: &mut [u8]) -> Result<()> {
        let spans =
            Vec::from_iter(spans.iter().map(|&[start, step, len]| Span { start, step, len }));
        let lens = Vec::from_iter(spans.iter().map(|span| span.len));
        let strides = &c_strides(&lens, self.all[number].element_size());
        self.read(number, &spans, Window { bytes: target, strides }, 1)
    }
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

    fn element_size(&self) -> usize {
        self.decoding.as_ref().map_or(self.stored_type, |it| it.to).size()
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
            Format::Hdf5 => hdf5::open(&path, shared, (true, Default::default()))?,
            Format::Zarr => zarr::open_stored(&path, shared)?,
            Format::Netcdf => netcdf::open(&path, InputFile::open(&self.file)?, shared)?,
            _ => return Err(Error::input("it is neither HDF5, netCDF nor Zarr")),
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
    tiles: Tiles,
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
        it.is_sound()
            && [it.axes.len(), it.corner.len()] == [axes; 2]
            && it.element_size() == info.dtype.size()
    };
    let volume = |it: &Tile| (0..axes).map(|axis| it.len(axis)).fold(1, usize::saturating_mul);
    let total = || tiles.iter().map(volume).fold(0, usize::saturating_add);
    if tiles.is_empty()
        || !tiles.iter().all(fits)
        || total() != info.shape.iter().product::<usize>()
    {
        return Err(Error::input("its tiles are damaged"));
    }
    let (count, tiles) = (tiles.len(), Tiles::new(tiles, shared.clone()));
    // The tiles at the ends of a slice may be too short to show how the others are stored.
    let (number, model) =
        tiles.all.iter().enumerate().max_by_key(|it| volume(it.1)).expect("has some");
    let input = tiles.input(number).with_context(|| model.file.display())?;
    let chunk = input.reader.chunk().map(|chunk| {
        let mut stored = chunk.into_iter();
        Vec::from_iter(model.axes.iter().map(|it| it.and_then(|_| stored.next()).unwrap_or(1)))
    });
    let costs = PartCosts { chunk, access: input.reader.access(), scratch_bytes };
    let costs = costs.with_opening(count, model.len(0), input.about.layout, false);
    Ok(Box::new(Assembled(TiledReader { tiles }, costs)))
}

impl TiledReader {
    /// Each tile that holds some of `spans`, with its own spans and the first of those indices.
    fn cuts<'a>(
        &'a self,
        spans: &'a [Span],
    ) -> impl Iterator<Item = (usize, (Vec<Span>, Vec<usize>))> + 'a {
        let within = |tile: &Tile, axis: usize| {
            spans[axis].within(tile.corner[axis]..tile.corner[axis] + tile.len(axis))
        };
        let is_met = move |tile: &Tile| (0..spans.len()).all(|axis| !within(tile, axis).is_empty());
        let met = self.tiles.all.iter().enumerate().filter(move |it| is_met(it.1));
        met.map(move |(number, tile)| {
            let own = |axis: usize| {
                let (Span { start, step, .. }, kept) = (spans[axis], within(tile, axis));
                let start = start + kept.start * step - tile.corner[axis];
                (Span { start, step, len: kept.len() }, kept.start)
            };
            (number, (0..spans.len()).map(own).unzip())
        })
    }
}

impl PartByPart for TiledReader {
    fn read(&self, spans: &[Span], mut target: Window<'_>, threads: usize) -> Result<()> {
        self.cuts(spans).try_for_each(|(number, (own, skipped))| {
            let offset = skipped.iter().zip(target.strides).map(|(a, b)| a * b).sum();
            self.tiles.read(number, &own, target.at(offset), threads)
        })
    }

    fn prefetch(&self, spans: &[Span]) {
        if let Some((number, (own, _))) = self.cuts(spans).next()
            && let Ok(input) = self.tiles.input(number)
        {
            let stored = own.iter().zip(&self.tiles.all[number].axes).filter(|it| it.1.is_some());
            input.reader.prefetch(&Vec::from_iter(stored.map(|it| *it.0)));
        }
    }
}
