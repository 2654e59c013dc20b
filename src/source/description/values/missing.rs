//! Blanking the missing elements of a box that has been read.

use std::ops::Range;

use super::rules::BLOCK;
use super::{Declared, DeclaredMask, Invalid, Rules};
use crate::array::{
    Buffer, DType, Element, ElementVisitor, LazyArray, Region, Value, c_strides, elements_mut,
    nan_or_zero, nonzero,
};
use crate::error::Result;
use crate::simd::widely_vectorised;
use crate::source::Selection;

/// What is missing in a selected array.
pub(crate) struct Missing {
    pub rules: Rules,
    /// Each as it is declared of the selected array, and as it has been read.
    pub(in crate::source) masks: Vec<(DeclaredMask, ElementMask)>,
    /// Those of `--flags`, which the engine reads unit by unit.
    pub(in crate::source) flags: Option<DeclaredMask>,
}

/// Elements that are missing wherever they lie along the other axes.
pub(in crate::source) struct ElementMask {
    /// The array's axes that it has, rising, and its own strides along them.
    axes: Vec<(usize, usize)>,
    /// In its own C order. A detector's gaps are few and long.
    runs: Vec<Range<usize>>,
}

impl ElementMask {
    pub(in crate::source) fn declared(mask: &DeclaredMask) -> Result<Self> {
        Self::read(&mask.axes, &mask.open()?)
    }

    /// `mask` lies along these axes of the array, and is not 0 at the missing elements.
    pub(in crate::source) fn read(axes: &[usize], mask: &LazyArray) -> Result<Self> {
        let (mut runs, mut flags, mut at) = (Vec::<Range<usize>>::new(), Vec::new(), 0);
        mask.for_each_piece(|_, stored| {
            nonzero(mask.dtype, stored, &mut flags);
            for run in flags.chunk_by(|a, b| a == b) {
                match runs.last_mut() {
                    _ if !run[0] => {}
                    Some(last) if last.end == at => last.end += run.len(),
                    _ => runs.push(at..at + run.len()),
                }
                at += run.len();
            }
            Ok(())
        })?;
        Ok(Self { axes: axes.iter().copied().zip(c_strides(&mask.shape, 1)).collect(), runs })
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

impl Rules {
    /// Whether the bytes of one element of `dtype` are a missing value.
    pub(in crate::source) fn leave_out(&self, dtype: DType, element: &[u8]) -> bool {
        let (mut value, mut flag) = (Buffer::zeroed(dtype.size()), [0]);
        if element.len() == value.len() {
            value.copy_from_slice(element);
            let missing = Missing { rules: self.clone(), masks: Vec::new(), flags: None };
            missing.blank(&Region::whole(&[1]), (dtype, &mut value), false, Some(&mut flag));
        }
        flag == [1]
    }
}

impl Missing {
    /// Where a mask has no value: its NaNs, and what it declares.
    pub(in crate::source) fn of_mask(mask: &Selection) -> Result<Option<Self>> {
        let dtype = mask.dtype();
        let nan = dtype.is_float().then_some(Invalid::Number(Value::Float(f64::NAN)));
        let declared = Declared {
            is_unsigned: false,
            has_gap_value: false,
            detector_limits: [None; 2],
            problem: None,
            ..mask.description().values
        };
        let rules = Rules::new(&declared, dtype, nan.as_slice())?;
        let read = |mask: DeclaredMask| ElementMask::declared(&mask).map(|read| (mask, read));
        let masks: Vec<_> = declared.masks.into_iter().map(read).collect::<Result<_>>()?;
        Ok((!rules.is_empty() || !masks.is_empty()).then_some(Self { rules, masks, flags: None }))
    }

    /// NaN and the values that attributes declare missing, in an array that is stored as `stored`.
    /// Also returns the type to see it in, and a value that the attributes mark as missing, if any.
    pub(crate) fn by_value(
        declared: &Declared,
        stored: DType,
    ) -> Result<(Self, DType, Option<Value>)> {
        let dtype = declared.true_type(stored);
        let nan = dtype.is_float().then_some(Invalid::Number(Value::Float(f64::NAN)));
        let rules = Rules::new(declared, stored, nan.as_slice())?;
        let mark = if dtype.is_float() { declared.fill(dtype) } else { rules.free_value(dtype) };
        Ok((Self { rules, masks: Vec::new(), flags: None }, dtype, mark))
    }

    /// What is missing whatever it holds.
    pub(crate) fn by_place(&self) -> Vec<DeclaredMask> {
        self.masks.iter().map(|(mask, _)| mask).chain(&self.flags).cloned().collect()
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
pub(super) fn replace<T: Copy>(values: &mut [T], flags: &[u8], blank: T) {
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
        let Self { missing: Missing { rules, masks, .. }, held, values, as_nan, mut flags } = self;
        let (values, blank) =
            (elements_mut::<T>(values), if as_nan { nan_or_zero() } else { T::default() });
        for (_, mask) in masks {
            match &mut flags {
                Some(flags) => mask.for_each_run(held, |run| flags[run].fill(1)),
                None => mask.for_each_run(held, |run| values[run].fill(blank)),
            }
        }
        widely_vectorised(
            #[inline(always)]
            || {
                for (start, values) in (0..).step_by(BLOCK).zip(values.chunks_mut(BLOCK)) {
                    let flags = flags.as_mut().map(|flags| &mut flags[start..][..values.len()]);
                    if let Some(flags) = &flags
                        && flags.iter().fold(0, |any, flag| any | flag) != 0
                    {
                        replace(values, flags, blank);
                    }
                    rules.blank(values, flags, blank);
                }
            },
        );
    }
}
