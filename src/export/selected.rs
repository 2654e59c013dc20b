//! The part of a result that is exported.

use super::NotDone;
use super::rescale::Scale;
use super::tiff::PixelSize;
use crate::array::{
    Buffer, Chunking, DType, Region, Value, convert, elements, leading_box, permute,
};
use crate::error::{Context, Error, Result};
use crate::option::axis::GivenAxis;
use crate::option::names::{AXES, SELECT};
use crate::output::metadata::even_step;
use crate::output::position_status;
use crate::output::read::{ResultArray, ResultFiles};
use crate::source::{AxisSlice, Decoder, resolve_slice, set_mark};

/// The most that is held at once, unless a chunk is larger.
const PIECE_BYTES: usize = 16 << 20;

pub(super) struct Selected {
    path: String,
    array: ResultArray,
    decoder: Decoder,
    slices: Vec<AxisSlice>,
    /// All axes, in the order in which they are written.
    order: Vec<usize>,
    pub is_total: bool,
}

impl Selected {
    pub(super) fn new(files: &ResultFiles<'_>, path: &str, select: Option<&str>) -> Result<Self> {
        let array = files.array(path)?;
        let slices =
            resolve_slice(select.unwrap_or(""), &array.chunking().shape, &files.axes_of(path))?;
        let decoder = files.decoder(path, array.dtype())?;
        let is_total = files.column_at(path).is_none();
        let order = (0..slices.len()).collect();
        Ok(Self { path: path.to_owned(), array, decoder, slices, order, is_total })
    }

    /// Moves these axes to the end.
    pub(super) fn with_last(mut self, files: &ResultFiles<'_>, axes: &[GivenAxis]) -> Result<Self> {
        let count = self.slices.len();
        let axes = files.axes_of(&self.path).axis_numbers(axes, count).context(AXES)?;
        for (moved, &axis) in axes.iter().enumerate() {
            let axis = (if axis < 0 { count } else { 0 }).checked_add_signed(axis);
            let is_it = |&own: &usize| Some(own) == axis && !self.slices[own].dropped;
            let place = self.order[..count - moved].iter().position(is_it).ok_or_else(|| {
                Error::usage(format!(
                    "{AXES} takes different ones of its {count} axes, which {SELECT} must keep"
                ))
            })?;
            self.order[place..].rotate_left(1);
        }
        Ok(self)
    }

    pub(super) fn dtype(&self) -> DType {
        self.decoder.dtype()
    }

    pub(super) fn can_be_missing(&self) -> bool {
        self.decoder.can_be_missing()
    }

    /// The numbers of the axes that the slices keep.
    fn kept(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.order.iter().copied().filter(|&axis| !self.slices[axis].dropped)
    }

    pub(super) fn shape(&self) -> Vec<usize> {
        self.kept().map(|axis| self.slices[axis].len).collect()
    }

    /// Gives `visit` boxes of the slices, with their values in the stored order and the flags of the
    /// missing ones. The boxes come in the C order of what is written, or else as they are best read.
    /// `visit` may hold `element_size` bytes for each value.
    pub(super) fn for_each_decoded(
        &self,
        element_size: usize,
        in_order: bool,
        mut visit: impl FnMut(&Region, &mut [u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (lens, own): (Vec<_>, _) =
            (self.slices.iter().map(|it| it.len).collect(), self.dtype());
        let most = PIECE_BYTES / own.size().max(element_size);
        let chunk = self.array.chunking().chunk.into_iter().zip(&self.slices);
        let chunk = chunk.map(|(len, slice)| len.div_ceil(slice.step.unsigned_abs()));
        let as_written = |own: &[usize]| Vec::from_iter(self.order.iter().map(|&axis| own[axis]));
        let piece = match in_order {
            true => leading_box(as_written(&lens), most),
            false => as_written(&Chunking::new(&lens, chunk).grown(most).chunk),
        };
        let place = |axis| self.order.iter().position(|&own| own == axis).expect("it has them all");
        let (mut values, mut flags) = (Buffer::default(), Vec::new());
        for written in Chunking::new(&as_written(&lens), piece).regions() {
            let piece: Region = (0..lens.len()).map(|axis| written.range(place(axis))).collect();
            let spans = self.slices.iter().zip(piece.ranges()).map(|(slice, it)| slice.span(it));
            let (spans, bytes) = (Vec::from_iter(spans), values.reuse(piece.len() * own.size()));
            let read = |stored: &mut [u8]| self.array.read(&spans, stored);
            self.decoder.decode(&spans, read, bytes, &mut flags)?;
            visit(&piece, bytes, &flags)?;
        }
        Ok(())
    }

    /// Gives `visit` boxes of the selected array as `dtype`, with `mark` for what is missing: in
    /// C order, or else as it is best read.
    pub(super) fn for_each_piece(
        &self,
        (dtype, mark): (DType, Option<Value>),
        scale: Option<&Scale>,
        in_order: bool,
        mut visit: impl FnMut(&Region, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (own, [mut wide, mut converted, mut turned]) = (self.dtype(), <[Buffer; 3]>::default());
        let held = if scale.is_some() { DType::F64 } else { dtype };
        self.for_each_decoded(held.size(), in_order, |piece, bytes, flags| {
            let mut bytes = &mut *bytes;
            if let Some(scale) = scale {
                convert(own, bytes, held, wide.reuse(piece.len() * held.size()))?;
                if self.can_be_missing() {
                    set_mark(held, &mut wide, flags, Value::Float(f64::NAN));
                }
                scale.apply(elements(&wide), converted.reuse(piece.len() * dtype.size()))?;
                bytes = &mut converted;
            } else if dtype != own {
                convert(own, bytes, dtype, converted.reuse(piece.len() * dtype.size()))?;
                if infinities(dtype, &converted) > infinities(own, bytes) {
                    return Err(Error::input(format!("a value is too large for {dtype}")));
                }
                bytes = &mut converted;
            }
            if let (Some(mark), None) = (mark, scale) {
                set_mark(dtype, bytes, flags, mark);
            }
            for axis in (0..self.slices.len()).filter(|&axis| self.slices[axis].step < 0) {
                reverse(bytes, &piece.shape[axis..], dtype.size());
            }
            if !self.order.is_sorted() {
                permute(bytes, &piece.shape, &self.order, turned.reuse(bytes.len()), dtype.size());
                bytes = &mut turned;
            }
            visit(&self.kept().map(|axis| piece.range(axis)).collect(), bytes)
        })
    }

    pub(super) fn not_done(&self, files: &ResultFiles<'_>) -> Result<NotDone> {
        let layout = &files.manifest.layout;
        let (status, mut counts) = (layout.status(), NotDone::default());
        // The status tells nothing of the results of an earlier stage.
        let is_kept = files.metadata.kept(layout).any(|(array, _)| array.path == self.path);
        if is_kept || self.path == status.path || self.slices.iter().any(|slice| slice.len == 0) {
            return Ok(counts);
        }
        let mut states = Selected::new(files, &status.path, None)?;
        if let Some(column) = layout.columns.iter().find(|column| column.path == self.path) {
            let hull = self.slices.iter().map(AxisSlice::hull).collect();
            let under = layout.positions_under(column, &hull);
            for ((slice, axis), range) in
                states.slices.iter_mut().zip(&status.axes).zip(under.ranges())
            {
                let blocks = AxisSlice { first: range.start, ..AxisSlice::all(range.len()) };
                *slice = column
                    .axes
                    .iter()
                    .position(|own| own == axis)
                    .map_or(blocks, |at| self.slices[at]);
            }
        }
        states.for_each_decoded(1, false, |_, states, _| {
            for &state in &*states {
                match state {
                    position_status::DONE => {}
                    position_status::FAILED => counts.failed += 1,
                    position_status::MASKED => counts.masked += 1,
                    _ => counts.pending += 1,
                }
            }
            Ok(())
        })?;
        Ok(counts)
    }

    /// The steps of the last two axes, if they are even and in one unit.
    pub(super) fn pixel_size(&self, files: &ResultFiles<'_>) -> Result<Option<PixelSize>> {
        let Some(field) = files.recorded_field(&self.path) else { return Ok(None) };
        let step_of = |axis: usize| {
            let own = files.metadata.dimensions[field.dimensions[axis]].coordinate();
            let Some(own) = own.filter(|own| own.labels.is_none()) else { return Ok(None) };
            let values = files.axis_values(&own.name)?;
            let step =
                even_step(&values).map(|it| it * self.slices[axis].step.unsigned_abs() as f64);
            Ok::<_, Error>(
                step.map(|step| (step, own.attributes.get("units").cloned().unwrap_or_default())),
            )
        };
        let steps = self.kept().rev().take(2).map(step_of).collect::<Result<Vec<_>>>()?;
        Ok(match &steps[..] {
            [Some((x, unit)), Some((y, other))] if unit == other => {
                Some(PixelSize { steps: [*x, *y], unit: unit.clone() })
            }
            _ => None,
        })
    }
}

fn infinities(dtype: DType, bytes: &[u8]) -> usize {
    match dtype.part() {
        DType::F16 => elements::<half::f16>(bytes).iter().filter(|it| it.is_infinite()).count(),
        DType::F32 => elements::<f32>(bytes).iter().filter(|it| it.is_infinite()).count(),
        DType::F64 => elements::<f64>(bytes).iter().filter(|it| it.is_infinite()).count(),
        _ => 0,
    }
}

/// Reverses the first axis of each of the arrays of `shape` that lie end to end in `bytes`.
fn reverse(bytes: &mut [u8], shape: &[usize], element_size: usize) {
    let step = shape[1..].iter().product::<usize>() * element_size;
    for array in bytes.chunks_exact_mut(shape[0] * step) {
        let mut layers = array.chunks_exact_mut(step);
        while let (Some(front), Some(back)) = (layers.next(), layers.next_back()) {
            front.swap_with_slice(back);
        }
    }
}
