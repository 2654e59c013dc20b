//! Everything that a job reads: its input, the mask, aligned inputs and side inputs.

use std::any::Any;
use std::sync::{Arc, Mutex};

use bytesize::ByteSize;
use ndarray::{ArcArray, IxDyn};

use super::selection::Selection;
use super::slicing::{self, AxisSlice};
use super::{ArrayPath, Source, texts};
use crate::array::{
    Buffer, Element, Region, bytes_of, check_conversion, convert, elements, nonzero, shape_text,
    unravel,
};
use crate::error::{Context, Error, ErrorKind, Result};

/// Every rank holds a side input whole, before it knows its budget.
const SIDE_INPUT_LIMIT: u64 = 2 << 30;
const MASK_PIECE_BYTES: usize = 2 << 20;

pub(crate) type Opener = Box<dyn Fn(&ArrayPath) -> Result<Arc<dyn Source>> + Send + Sync>;

type StringReader = Box<dyn Fn(&ArrayPath) -> Result<Vec<String>> + Send + Sync>;

/// What the user asked to read.
#[derive(Clone, Debug, Default)]
pub(crate) struct InputOptions {
    pub input: Option<ArrayPath>,
    pub signal_axes: Option<Vec<isize>>,
    pub select: Option<String>,
    pub mask: Option<ArrayPath>,
}

/// A side input, read once and shared by all threads.
pub(crate) struct Side {
    asked: ArrayPath,
    pub source: Arc<dyn Source>,
    pub digest: u128,
    values: Box<dyn Any + Send + Sync>,
}

pub(crate) struct Inputs {
    open: Opener,
    side_limit: u64,
    pub main: Option<Selection>,
    /// All of its axes are position axes.
    pub mask: Option<Selection>,
    aligned: Mutex<Vec<(ArrayPath, Selection)>>,
    sides: Mutex<Vec<Arc<Side>>>,
    strings: Mutex<Vec<(ArrayPath, Vec<String>)>>,
    pub read_strings: StringReader,
}

impl Inputs {
    pub(crate) fn open(
        options: &InputOptions,
        default_signal_axes: &[isize],
        max_memory: Option<u64>,
        open: Opener,
    ) -> Result<Self> {
        let (mut main, mut mask) = (None, None);
        if let Some(path) = &options.input {
            let source = open(path)?;
            let info = source.info().clone();
            let described = || format!("{}, of shape {}", info.path, shape_text(&info.shape));
            // A scalar has no last axis for the default to name.
            let default = if info.shape.is_empty() { &[] } else { default_signal_axes };
            let signal_axes = options.signal_axes.as_deref().unwrap_or(default);
            let is_signal = signal_flags(signal_axes, info.shape.len()).with_context(described)?;
            let slices = slicing::resolve(options.select.as_deref().unwrap_or(""), &info.shape);
            let selection = Selection::new(source, slices.with_context(described)?, is_signal);
            mask = options
                .mask
                .as_ref()
                .map(|path| align_mask(&selection, open(path)?))
                .transpose()?;
            main = Some(selection);
        } else if options.signal_axes.is_some()
            || options.select.is_some()
            || options.mask.is_some()
        {
            return Err(Error::usage("--signal-axes, --select and --mask need an input"));
        }
        let side_limit = max_memory.unwrap_or(u64::MAX).min(SIDE_INPUT_LIMIT);
        Ok(Self {
            open,
            side_limit,
            main,
            mask,
            aligned: Mutex::default(),
            sides: Mutex::default(),
            strings: Mutex::default(),
            read_strings: Box::new(texts::read),
        })
    }

    pub(crate) fn main(&self) -> Result<&Selection> {
        self.main
            .as_ref()
            .ok_or_else(|| Error::usage("this process needs an input: FILE::/path/to/dataset"))
    }

    /// Another array with the input's positions, sliced as the input is.
    pub(crate) fn aligned(&self, path: &ArrayPath) -> Result<Selection> {
        let mut opened = self.aligned.lock().expect("never poisoned");
        if let Some((_, selection)) = opened.iter().find(|(known, _)| known == path) {
            return Ok(selection.clone());
        }
        let selection = align(self.main()?, (self.open)(path)?)?;
        opened.push((path.clone(), selection.clone()));
        Ok(selection)
    }

    pub(crate) fn side<T: Element>(&self, path: &ArrayPath) -> Result<ArcArray<T, IxDyn>> {
        let mut sides = self.sides.lock().expect("never poisoned");
        let known = sides.iter().filter(|side| side.asked == *path);
        if let Some(values) =
            known.into_iter().find_map(|side| side.values.downcast_ref::<ArcArray<T, IxDyn>>())
        {
            return Ok(values.clone());
        }
        let source = (self.open)(path)?;
        let values = self.read_whole::<T>(&source).with_context(|| format!("side input {path}"))?;
        let digest = xxhash_rust::xxh3::xxh3_128(bytes_of(values.as_slice().expect("C order")));
        sides.push(Arc::new(Side {
            asked: path.clone(),
            source,
            digest,
            values: Box::new(values.clone()),
        }));
        Ok(values)
    }

    pub(crate) fn sides(&self) -> Vec<Arc<Side>> {
        self.sides.lock().expect("never poisoned").clone()
    }

    pub(crate) fn side_strings(&self, path: &ArrayPath) -> Result<Vec<String>> {
        let mut lists = self.strings.lock().expect("never poisoned");
        if let Some((_, list)) = lists.iter().find(|(known, _)| known == path) {
            return Ok(list.clone());
        }
        let list = (self.read_strings)(path)?;
        lists.push((path.clone(), list.clone()));
        Ok(list)
    }

    /// The place and the hash of each list of strings that was read.
    pub(crate) fn string_lists(&self) -> Vec<(ArrayPath, u128)> {
        let digest = |list| xxhash_rust::xxh3::xxh3_128(&serde_json::to_vec(list).expect("text"));
        let lists = self.strings.lock().expect("never poisoned");
        lists.iter().map(|(path, list)| (path.clone(), digest(list))).collect()
    }

    /// The signal of the first position that is not masked.
    pub(crate) fn first_measurement<T: Element>(&self) -> Result<Option<Vec<T>>> {
        let main = self.main()?;
        let shape = main.position_shape();
        let mut first = (self.mask.is_none() && !shape.contains(&0)).then_some(0);
        let mut passed = 0;
        self.scan_mask(|flags| {
            first = flags.iter().position(|&wanted| wanted).map(|index| passed + index);
            passed += flags.len();
            first.is_none()
        })?;
        let Some(first) = first else { return Ok(None) };
        let position = Region { start: unravel(first, &shape), shape: vec![1; shape.len()] };
        read_converted(main, &main.around_positions(&position)).map(Some)
    }

    /// Gives `visit` the mask in C order, a piece at a time, for as long as it returns `true`.
    pub(crate) fn scan_mask(&self, mut visit: impl FnMut(&[bool]) -> bool) -> Result<()> {
        let Some(mask) = &self.mask else { return Ok(()) };
        let (mut stored, mut flags) = (Buffer::default(), Vec::new());
        for piece in Region::whole(&mask.shape).pieces(MASK_PIECE_BYTES / mask.dtype().size()) {
            mask.read(&piece, stored.reuse(piece.len() * mask.dtype().size()), 1)?;
            nonzero(mask.dtype(), &stored, &mut flags);
            if !visit(&flags) {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn read_whole<T: Element>(
        &self,
        source: &Arc<dyn Source>,
    ) -> Result<ArcArray<T, IxDyn>> {
        let (shape, stored) = (&source.info().shape, source.info().dtype);
        check_conversion(stored, T::DTYPE)?;
        let region = Region::whole(shape);
        let needed =
            region.len().saturating_mul(stored.size().max(size_of::<T>()) + size_of::<T>());
        if needed as u64 > self.side_limit {
            let (needed, limit) = (ByteSize(needed as u64), ByteSize(self.side_limit));
            let message = format!("reading it whole needs {needed}, and the limit is {limit}");
            return Err(Error::of_kind(ErrorKind::Memory, message));
        }
        let slices = shape.iter().copied().map(AxisSlice::all).collect();
        let whole = Selection::new(source.clone(), slices, vec![false; shape.len()]);
        Ok(ArcArray::from_shape_vec(shape.as_slice(), read_converted(&whole, &region)?)?)
    }
}

fn read_converted<T: Element>(selection: &Selection, region: &Region) -> Result<Vec<T>> {
    let mut stored = Buffer::zeroed(region.len() * selection.dtype().size());
    selection.read(region, &mut stored, 1)?;
    let mut converted = Buffer::zeroed(region.len() * size_of::<T>());
    convert(selection.dtype(), &stored, T::DTYPE, &mut converted)?;
    drop(stored);
    Ok(elements(&converted).to_vec())
}

fn signal_flags(axes: &[isize], ndim: usize) -> Result<Vec<bool>> {
    let mut flags = vec![false; ndim];
    for &axis in axes {
        let Some(index) = slicing::wrap_index(axis, ndim) else {
            return Err(Error::input(format!(
                "--signal-axes: axis {axis} is out of range for {ndim} axes"
            )));
        };
        if std::mem::replace(&mut flags[index], true) {
            return Err(Error::usage(format!("--signal-axes names axis {index} twice")));
        }
    }
    Ok(flags)
}

/// The length and slice of each position axis, as stored.
fn stored_positions(main: &Selection) -> (Vec<usize>, Vec<AxisSlice>) {
    let axes = (0..main.slices.len()).filter(|&axis| !main.is_signal[axis]);
    axes.map(|axis| (main.source.info().shape[axis], main.slices[axis])).unzip()
}

fn align_mask(main: &Selection, mask: Arc<dyn Source>) -> Result<Selection> {
    let (shape, slices) = stored_positions(main);
    if mask.info().shape != shape {
        return Err(Error::input(format!(
            "the mask {} has shape {}, but must have the input's position shape before --select, {}",
            mask.info().path,
            shape_text(&mask.info().shape),
            shape_text(&shape)
        )));
    }
    Ok(Selection::new(mask, slices, vec![false; shape.len()]))
}

/// The positions lie on the same axes as the input's, or else on the first ones.
fn align(main: &Selection, other: Arc<dyn Source>) -> Result<Selection> {
    let (main_shape, shape) = (&main.source.info().shape, other.info().shape.clone());
    let (position_shape, mut slices) = stored_positions(main);
    let agrees = |axis: usize| shape[axis] == main_shape[axis];
    if shape.len() == main_shape.len()
        && (0..shape.len()).all(|axis| main.is_signal[axis] || agrees(axis))
    {
        let slice =
            |axis| if agrees(axis) { main.slices[axis] } else { AxisSlice::all(shape[axis]) };
        return Ok(Selection::new(
            other,
            (0..shape.len()).map(slice).collect(),
            main.is_signal.clone(),
        ));
    }
    if !shape.starts_with(&position_shape) {
        return Err(Error::input(format!(
            "{} has shape {}, which does not have the input's positions, {}",
            other.info().path,
            shape_text(&shape),
            shape_text(&position_shape)
        )));
    }
    slices.extend(shape[position_shape.len()..].iter().copied().map(AxisSlice::all));
    Ok(Selection::new(
        other,
        slices,
        (0..shape.len()).map(|axis| axis >= position_shape.len()).collect(),
    ))
}
