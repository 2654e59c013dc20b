//! Blanking the missing elements of a box that has been read.

use std::ops::Range;

use super::rules::BLOCK;
use super::{Declared, Invalid, Rules};
use crate::array::{
    Buffer, DType, Element, ElementVisitor, Region, Value, c_strides, elements_mut, nan_or_zero,
    nonzero, vectorised,
};
use crate::error::Result;
use crate::source::{Selection, Source};

const PIECE_BYTES: usize = 2 << 20;

/// What is missing in a selected array.
pub(crate) struct Missing {
    pub(in crate::source) rules: Rules,
    pub(in crate::source) masks: Vec<ElementMask>,
}

/// Elements that are missing wherever they lie along the other axes.
pub(in crate::source) struct ElementMask {
    /// The array's axes that it has, rising, and its own strides along them.
    axes: Vec<(usize, usize)>,
    /// In its own C order. A detector's gaps are few and long.
    runs: Vec<Range<usize>>,
}

impl ElementMask {
    /// `mask` is tied to the array. Its zeros are the missing elements, or else all but those.
    /// Where it is missing itself, it counts as 0.
    pub(in crate::source) fn read(mask: &Selection, zeros_are_missing: bool) -> Result<Self> {
        let (size, mut runs) = (mask.dtype().size(), Vec::<Range<usize>>::new());
        let (mut stored, mut flags, mut at) = (Buffer::default(), Vec::new(), 0);
        for piece in Region::whole(&mask.shape).pieces(PIECE_BYTES / size) {
            mask.read(&piece, stored.reuse(piece.len() * size), 1)?;
            if let Some(missing) = &mask.missing {
                missing.blank(&piece, (mask.dtype(), &mut stored), false, None);
            }
            nonzero(mask.dtype(), &stored, &mut flags);
            for run in flags.chunk_by(|a, b| a == b) {
                match runs.last_mut() {
                    _ if run[0] == zeros_are_missing => {}
                    Some(last) if last.end == at => last.end += run.len(),
                    _ => runs.push(at..at + run.len()),
                }
                at += run.len();
            }
        }
        let ties = mask.ties.iter().flat_map(|ties| ties.selected.iter().flatten().copied());
        Ok(Self { axes: ties.zip(c_strides(&mask.shape, 1)).collect(), runs })
    }

    pub(in crate::source) fn count(&self) -> usize {
        self.runs.iter().map(Range::len).sum()
    }

    pub(in crate::source) fn bytes(&self) -> usize {
        size_of_val(&self.runs[..])
    }

    pub(in crate::source) fn digest(&self) -> u64 {
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        self.runs.iter().for_each(|run| hasher.update(bytemuck::bytes_of(&[run.start, run.end])));
        hasher.digest()
    }

    /// Visits the missing runs of a box, counted in the box's C order.
    #[inline(always)]
    fn for_each_run(&self, held: &Region, mut visit: impl FnMut(Range<usize>)) {
        let stride = |axis| self.axes.iter().find(|it| it.0 == axis).map_or(0, |it| it.1);
        let strides: Vec<_> = (0..held.shape.len()).map(stride).collect();
        // A line is the last axes that are one run of the mask, or that it lacks altogether.
        let (is_along, mut line, mut outer) = (strides.last() != Some(&0), 1, strides.len());
        while outer > 0 && strides[outer - 1] == if is_along { line } else { 0 } {
            (line, outer) = (line * held.shape[outer - 1], outer - 1);
        }
        let first: usize = held.start.iter().zip(&strides).map(|(at, stride)| at * stride).sum();
        for number in 0..held.len() / line.max(1) {
            let (mut start, mut rest, base) = (first, number, number * line);
            for axis in (0..outer).rev() {
                (start, rest) =
                    (start + rest % held.shape[axis] * strides[axis], rest / held.shape[axis]);
            }
            let end = start + if is_along { line } else { 1 };
            let runs = &self.runs[self.runs.partition_point(|run| run.end <= start)..];
            for run in runs.iter().take_while(|run| run.start < end) {
                let within = run.start.max(start) - start..run.end.min(end) - start;
                visit(if is_along {
                    base + within.start..base + within.end
                } else {
                    base..base + line
                });
            }
        }
    }
}

impl Missing {
    /// Where a mask has no value: its NaNs, and what it declares.
    pub(in crate::source) fn of_mask(mask: &dyn Source) -> Option<Self> {
        let dtype = mask.info().dtype;
        let nan = dtype.is_float().then_some(Invalid::Number(Value::Float(f64::NAN)));
        let declared =
            Declared { is_unsigned: false, has_gap_value: false, ..mask.about().declared.clone() };
        let rules = Rules::new(&declared, dtype, nan.as_slice()).ok()?;
        (!rules.is_empty()).then_some(Self { rules, masks: Vec::new() })
    }

    /// Sets the missing values of a box to NaN if `as_nan` and the type allows, and otherwise to 0.
    /// `flags` has a byte for each: those that are 1 are missing already, and the others become so.
    pub(crate) fn blank(
        &self,
        held: &Region,
        values: (DType, &mut [u8]),
        as_nan: bool,
        flags: Option<&mut [u8]>,
    ) {
        values.0.dispatch(Blanking { missing: self, held, values: values.1, as_nan, flags });
    }
}

#[inline(always)]
fn replace<T: Copy>(values: &mut [T], flags: &[u8], blank: T) {
    values.iter_mut().zip(flags).for_each(|(it, &flag)| *it = if flag == 0 { *it } else { blank });
}

struct Blanking<'a> {
    missing: &'a Missing,
    held: &'a Region,
    values: &'a mut [u8],
    as_nan: bool,
    flags: Option<&'a mut [u8]>,
}

impl ElementVisitor for Blanking<'_> {
    type Output = ();

    fn visit<T: Element>(self) {
        let Self { missing: Missing { rules, masks }, held, values, as_nan, mut flags } = self;
        let (values, blank) =
            (elements_mut::<T>(values), if as_nan { nan_or_zero() } else { T::default() });
        for mask in masks {
            match &mut flags {
                Some(flags) => mask.for_each_run(held, |run| flags[run].fill(1)),
                None => mask.for_each_run(held, |run| values[run].fill(blank)),
            }
        }
        let (has_flags, mut own) = (flags.is_some(), [0; BLOCK]);
        vectorised(
            #[inline(always)]
            || {
                for (start, values) in (0..).step_by(BLOCK).zip(values.chunks_mut(BLOCK)) {
                    let flags = flags.as_mut().map_or(&mut own[..], |flags| &mut flags[start..]);
                    if rules.flag(values, flags) || has_flags {
                        replace(values, flags, blank);
                        own.fill(0);
                    }
                }
            },
        );
    }
}

/// For integers that have become floats since they were blanked.
pub(crate) fn set_nan(dtype: DType, values: &mut [u8], flags: &[u8]) {
    struct SetNan<'a>(&'a mut [u8], &'a [u8]);
    impl ElementVisitor for SetNan<'_> {
        type Output = ();
        fn visit<T: Element>(self) {
            replace(elements_mut::<T>(self.0), self.1, nan_or_zero());
        }
    }
    dtype.dispatch(SetNan(values, flags));
}
