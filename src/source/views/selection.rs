//! A source as a job sees it: sliced, and with its axes told apart as position or signal.

use std::sync::Arc;

use ndarray::{ArrayViewD, ArrayViewMutD, Axis, Slice, Zip};

use crate::array::{DType, LazyArray, Region, shape_text};
use crate::error::{Error, Result};
use crate::source::description::values::{Missing, Rules};
use crate::source::inputs::Tail;
use crate::source::views::Unpacker;
use crate::source::views::slicing::AxisSlice;
use crate::source::views::taken::Taken;
use crate::source::{ArrayDescription, DeclaredMask, Source, Span, View};

/// Apart from `slices` and `is_signal`, everything here speaks of the selected array, which
/// lacks the axes that a bare index dropped, and has one axis for all those of a take.
#[derive(Clone)]
pub(crate) struct Selection {
    pub source: Arc<dyn Source>,
    /// One per stored axis.
    pub slices: Vec<AxisSlice>,
    /// One per stored axis.
    pub is_signal: Vec<bool>,
    pub shape: Vec<usize>,
    pub position_axes: Vec<usize>,
    pub signal_axes: Vec<usize>,
    /// The stored axis behind each axis.
    pub stored_axes: Vec<usize>,
    /// Set if it has only some of the positions of its slices.
    pub taken: Option<Arc<Taken>>,
    /// For an array that a process tied to chosen axes of the input.
    pub ties: Option<Ties>,
    /// Which values may be missing. [`Selection::read`] gives those as they are.
    pub missing: Option<Arc<Missing>>,
    /// The end of a scan that stopped early, if the job leaves that out.
    pub tail: Option<Tail>,
    /// Which stored values are missing, and the type that those rules speak of.
    pub stored_rules: Option<Arc<(Rules, DType)>>,
}

/// For each axis of an array, the input's axis that it runs along, if any.
#[derive(Clone)]
pub(crate) struct Ties {
    /// With the axes of both numbered as they are stored.
    pub stored: Vec<Option<usize>>,
    /// With the axes of both numbered after `--select`.
    pub selected: Vec<Option<usize>>,
}

impl Selection {
    pub(crate) fn new(
        source: Arc<dyn Source>,
        slices: Vec<AxisSlice>,
        is_signal: Vec<bool>,
    ) -> Self {
        let stored_axes: Vec<_> = (0..slices.len()).filter(|&axis| !slices[axis].dropped).collect();
        let shape = stored_axes.iter().map(|&axis| slices[axis].len).collect();
        let (signal_axes, position_axes) =
            (0..stored_axes.len()).partition(|&axis| is_signal[stored_axes[axis]]);
        Self {
            source,
            slices,
            is_signal,
            shape,
            position_axes,
            signal_axes,
            stored_axes,
            taken: None,
            ties: None,
            missing: None,
            tail: None,
            stored_rules: None,
        }
    }

    pub(crate) fn whole(source: Arc<dyn Source>) -> Self {
        let slices: Vec<_> = source.info().shape.iter().copied().map(AxisSlice::all).collect();
        let is_signal = vec![false; slices.len()];
        Self::new(source, slices, is_signal)
    }

    /// The same values, with the position axes as the signal axes and the other way round.
    pub(crate) fn crosswise(&self) -> Self {
        Self {
            is_signal: self.is_signal.iter().map(|it| !it).collect(),
            position_axes: self.signal_axes.clone(),
            signal_axes: self.position_axes.clone(),
            ..self.clone()
        }
    }

    /// For a tied array, the box that goes with this box of the input.
    pub(crate) fn beside(&self, of_input: Region) -> Region {
        let Some(ties) = &self.ties else { return of_input };
        let axes = ties.selected.iter().zip(&self.shape);
        axes.map(|(tie, &len)| tie.map_or(0..len, |axis| of_input.range(axis))).collect()
    }

    /// That of the selected array. An axis with no name is called by its number in the file.
    pub(crate) fn description(&self) -> ArrayDescription {
        let count = self.slices.len();
        let named = self.source.description().with_labels(move |labels| {
            let mut labels = labels.clone();
            for axis in 0..count {
                labels.names.entry(axis).or_insert_with(|| format!("dim_{axis}"));
            }
            labels
        });
        let selected = named.through(View::Sliced(self.slices.clone()));
        self.taken.as_ref().map(|it| it.describe(&selected, self)).unwrap_or(selected)
    }

    /// What it has of a mask along its stored axes.
    pub(in crate::source) fn selected(&self, mask: &DeclaredMask) -> Option<DeclaredMask> {
        let mask = mask.through(&View::Sliced(self.slices.clone()))?;
        self.take_view().map_or(Some(mask.clone()), |view| mask.through(&view))
    }

    /// The axis that a stored one has become, unless it was dropped.
    pub(in crate::source) fn axis_of(&self, stored: usize) -> Option<usize> {
        match &self.taken {
            Some(taken) if taken.take.has(stored) => Some(taken.axis()),
            _ => self.stored_axes.binary_search(&stored).ok(),
        }
    }

    /// The most that one reading thread allocates besides its target.
    pub(crate) fn scratch_bytes(&self) -> usize {
        let stage = self.taken.as_ref().map(|it| it.gathering.stage_bytes(self.dtype().size()));
        self.source.scratch_bytes() + stage.unwrap_or(0)
    }

    fn taken_along(&self, axis: usize) -> Option<&Arc<Taken>> {
        self.taken.as_ref().filter(|it| it.axis() == axis)
    }

    pub(crate) fn dtype(&self) -> DType {
        self.source.info().dtype
    }

    pub(crate) fn position_shape(&self) -> Vec<usize> {
        self.position_axes.iter().map(|&axis| self.shape[axis]).collect()
    }

    pub(crate) fn signal_shape(&self) -> Vec<usize> {
        self.signal_axes.iter().map(|&axis| self.shape[axis]).collect()
    }

    /// The signal axes, numbered as they are stored.
    pub(crate) fn stored_signal_axes(&self) -> Vec<usize> {
        (0..self.slices.len()).filter(|&axis| self.is_signal[axis]).collect()
    }

    /// The position axes, numbered as they are stored.
    pub(crate) fn stored_position_axes(&self) -> Vec<usize> {
        (0..self.slices.len()).filter(|&axis| !self.is_signal[axis]).collect()
    }

    /// The position axes, then the signal axes: the order in which a hook sees them.
    pub(crate) fn hook_order(&self) -> Vec<usize> {
        [self.position_axes.as_slice(), &self.signal_axes].concat()
    }

    /// Slices the last axes of `array` as the stored signal axes are sliced.
    pub(crate) fn cut_like_signal<'a, T>(
        &self,
        mut array: ArrayViewD<'a, T>,
    ) -> Result<ArrayViewD<'a, T>> {
        let axes = self.stored_signal_axes();
        let signal_shape: Vec<_> =
            axes.iter().map(|&axis| self.source.info().shape[axis]).collect();
        if !array.shape().ends_with(&signal_shape) {
            let (shape, signal) = (shape_text(array.shape()), shape_text(&signal_shape));
            return Err(Error::input(format!(
                "the shape {shape} does not end in the signal shape, {signal}"
            )));
        }
        let leading = array.ndim() - axes.len();
        for (index, &axis) in axes.iter().enumerate().rev() {
            let (slice, axis) = (self.slices[axis], Axis(leading + index));
            let range = if slice.step > 0 {
                Slice::from(slice.first..)
            } else {
                Slice::from(..=slice.first)
            };
            array.slice_axis_inplace(axis, range.step_by(slice.step));
            array.slice_axis_inplace(axis, Slice::from(..slice.len));
            if slice.dropped {
                array = array.remove_axis(axis);
            }
        }
        Ok(array)
    }

    /// The box that holds the whole signal of a box of positions.
    pub(crate) fn around_positions(&self, positions: &Region) -> Region {
        let mut region = Region::whole(&self.shape);
        for (index, &axis) in self.position_axes.iter().enumerate() {
            (region.start[axis], region.shape[axis]) =
                (positions.start[index], positions.shape[index]);
        }
        region
    }

    /// The most of `axis` that one storage chunk holds, or `None` if there are no chunks.
    pub(crate) fn chunk_extent(&self, axis: usize) -> Option<usize> {
        let stored_axis = self.stored_axes[axis];
        let chunk = self.source.info().chunk.as_ref()?[stored_axis];
        if let Some(taken) = self.taken_along(axis) {
            return Some(taken.longest_layer());
        }
        Some(
            chunk
                .div_ceil(self.slices[stored_axis].step.unsigned_abs())
                .min(self.shape[axis])
                .max(1),
        )
    }

    /// Whether a hook sees the axes in the order in which they are stored.
    pub(crate) fn is_in_hook_order(&self) -> bool {
        self.hook_order().is_sorted()
    }

    pub(crate) fn signal_len(&self) -> usize {
        self.signal_shape().iter().product()
    }

    /// How much of `axis` falls in each run of `group` storage chunks, and in how many runs on
    /// end, or `None` if there are no chunks.
    pub(crate) fn chunk_lengths(
        &self,
        axis: usize,
        group: usize,
    ) -> Option<Box<dyn Iterator<Item = (usize, usize)>>> {
        let stored_axis = self.stored_axes[axis];
        let (slice, chunk) =
            (self.slices[stored_axis], self.source.info().chunk.as_ref()?[stored_axis] * group);
        if let Some(taken) = self.taken_along(axis) {
            return Some(Box::new(taken.clone().lengths(group)));
        }
        let mut done = 0;
        Some(Box::new(std::iter::from_fn(move || {
            let left = Some(slice.len - done).filter(|&left| left > 0)?;
            let len = slice.left_in_chunk(done, chunk);
            let is_steady = len * slice.step.unsigned_abs() == chunk;
            let repeats = if is_steady { left / len } else { 1 };
            done += len * repeats;
            Some((len, repeats))
        })))
    }

    /// How many storage chunks hold part of a box.
    pub(crate) fn chunks_touching(&self, region: &Region) -> usize {
        let Some(chunk) = &self.source.info().chunk else { return 0 };
        let count = |(span, chunk): (Span, &usize)| match span.len {
            0 => 0,
            len => len.min((span.start + (len - 1) * span.step) / chunk - span.start / chunk + 1),
        };
        let of_box = |region| self.spans(region).into_iter().zip(chunk).map(count).product();
        match self.taken.as_ref().map(|it| it.chunks_touching(region)) {
            Some((count, ref first)) => count * first.as_ref().map_or(0, of_box),
            None => of_box(region),
        }
    }

    /// All that its slices have, taken or not.
    pub(in crate::source) fn all_spans(&self) -> Vec<Span> {
        let kept = self.slices.iter().filter(|slice| !slice.dropped);
        self.spans(&kept.map(|slice| 0..slice.len).collect())
    }

    /// Visits boxes that hold all its elements, and no chunk without any.
    pub(in crate::source) fn for_each_stored_box(
        &self,
        mut visit: impl FnMut(Vec<Span>) -> Result<()>,
    ) -> Result<()> {
        let Some(taken) = &self.taken else { return visit(self.all_spans()) };
        taken.gathering.for_each_chunk(&Region::whole(&self.shape), |it| visit(self.spans(it)))
    }

    /// `region` is a box of the array before any take.
    fn spans(&self, region: &Region) -> Vec<Span> {
        let mut ranges = region.ranges();
        let span = |slice: &AxisSlice| {
            let range =
                if slice.dropped { 0..1 } else { ranges.next().expect("one range per axis") };
            let lowest = if slice.step < 0 { range.end.max(1) - 1 } else { range.start };
            Span { start: slice.stored(lowest), step: slice.step.unsigned_abs(), len: range.len() }
        };
        self.slices.iter().map(span).collect()
    }

    pub(crate) fn prefetch(&self, region: &Region) {
        let prefetch = |region: &Region| self.source.prefetch(&self.spans(region));
        match &self.taken {
            Some(taken) => taken.gathering.for_each_box(region, self.stored_size(), prefetch),
            None if region.len() > 0 => prefetch(region),
            None => {}
        }
    }

    /// Reads a box, in the stored type and C order.
    pub(crate) fn read(&self, region: &Region, target: &mut [u8], threads: usize) -> Result<()> {
        let read = |spans: &[Span], target: &mut [u8]| self.source.read(spans, target, threads);
        self.read_with(region, target, (self.dtype().size(), threads), &read)
    }

    /// As [`Selection::read`], but packed values stay so.
    pub(crate) fn read_stored(&self, region: &Region, to: &mut [u8], threads: usize) -> Result<()> {
        let read = |spans: &[Span], to: &mut [u8]| self.source.read_stored(spans, to, threads);
        self.read_with(region, to, (self.stored_size(), threads), &read)
    }

    fn read_with(
        &self,
        region: &Region,
        target: &mut [u8],
        (size, threads): (usize, usize),
        read: &impl Fn(&[Span], &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let read = |region: &Region, target: &mut [u8]| {
            read(&self.spans(region), target)?;
            self.reverse_axes(region, target, size)
        };
        match &self.taken {
            _ if region.len() == 0 => Ok(()),
            Some(taken) => taken.gathering.read(region, target, (size, threads), &read),
            None => read(region, target),
        }
    }

    /// The bytes of an element of [`Selection::read_stored`].
    pub(crate) fn stored_size(&self) -> usize {
        self.source.unpacker().map_or(self.dtype().size(), Unpacker::stored_size)
    }

    /// Fills `bytes` with the values of [`Selection::read`], from the stored ones at its end.
    pub(crate) fn unpack(&self, bytes: &mut [u8]) {
        self.source.unpacker().inspect(|unpacker| unpacker.unpack(bytes));
    }

    fn reverse_axes(&self, region: &Region, target: &mut [u8], size: usize) -> Result<()> {
        for (axis, slice) in self.slices.iter().filter(|it| !it.dropped).enumerate() {
            if slice.step < 0 {
                let shape = [&region.shape[..], &[size]].concat();
                reverse(ArrayViewMutD::from_shape(shape, target)?, Axis(axis));
            }
        }
        Ok(())
    }

    /// A box of this shape, as far as one chunk holds it, and that chunk. Without chunks, the array
    /// is one.
    pub(crate) fn in_chunk(&self, shape: &[usize]) -> [Region; 2] {
        let extent = |axis| self.chunk_extent(axis).unwrap_or(self.shape[axis]);
        let chunk: Region = (0..shape.len()).map(|axis| 0..extent(axis)).collect();
        [shape.iter().zip(&chunk.shape).map(|(len, chunk)| 0..*len.min(chunk)).collect(), chunk]
    }

    /// The bytes of a box of this shape that are stored side by side.
    pub(crate) fn run_bytes(&self, shape: &[usize]) -> usize {
        let [part, chunk] = self.in_chunk(shape);
        part.run_len(&chunk) * self.stored_size()
    }
}

impl From<Selection> for LazyArray {
    fn from(selection: Selection) -> Self {
        let (dtype, shape) = (selection.dtype(), selection.shape.clone());
        let scratch_bytes = selection.scratch_bytes();
        let mut array = Self::new(dtype, shape, move |region, to| selection.read(region, to, 1));
        array.scratch_bytes = scratch_bytes;
        array
    }
}

pub(in crate::source) fn reverse(array: ArrayViewMutD<'_, u8>, axis: Axis) {
    let len = array.len_of(axis);
    let (front, rest) = array.split_at(axis, len / 2);
    let (_middle, mut back) = rest.split_at(axis, len % 2);
    back.invert_axis(axis);
    Zip::from(front).and(back).for_each(std::mem::swap);
}
