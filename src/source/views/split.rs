//! An array whose axes are split into several each, as `--scan-shape` does to the first.

use std::ops::Range;

use super::Extended;
use crate::array::{c_strides, checked_bytes, leading_box, shape_text, unravel};
use crate::error::{Error, Result};
use crate::option::names::SCAN_SHAPE;
use crate::source::input::{OpenArray, Reader, check_shape};
use crate::source::storage::absence::Absences;
use crate::source::storage::access::ChunkAccess;
use crate::source::storage::window::Window;
use crate::source::{ArrayDescription, Span, View};

/// An array as it was before `--scan-shape`.
#[derive(Clone)]
pub(crate) struct Unsplit {
    /// That of its first axis, and the lengths that this has been split into.
    pub len: usize,
    pub scan: Vec<usize>,
    pub description: ArrayDescription,
}

pub(in crate::source) struct Split {
    inner: Box<dyn Reader>,
    shape: Vec<usize>,
    /// For each of the inner array's axes, those that it has become. One of length 1 may have become none.
    groups: Vec<Range<usize>>,
}

/// Neither shape may be empty of elements.
fn groups(inner: &[usize], outer: &[usize]) -> Option<Vec<Range<usize>>> {
    let (mut groups, mut end) = (Vec::new(), 0);
    for &len in inner {
        let (start, mut product) = (end, 1_usize);
        while product < len || outer.get(end) == Some(&1) {
            (product, end) = (product.checked_mul(*outer.get(end)?)?, end + 1);
        }
        if product != len {
            return None;
        }
        groups.push(start..end);
    }
    (end == outer.len()).then_some(groups)
}

impl Split {
    pub(in crate::source) fn can_match(inner: &[usize], outer: &[usize]) -> bool {
        groups(inner, outer).is_some()
    }

    pub(in crate::source) fn matching(
        inner: Box<dyn Reader>,
        from: &[usize],
        to: &[usize],
    ) -> Self {
        Self { inner, shape: to.to_vec(), groups: groups(from, to).expect("it was checked") }
    }

    /// Visits the fewest reads of the inner array that make up `spans`, each with its offset and
    /// strides in a target that has these `strides`.
    fn for_each_piece(
        &self,
        spans: &[Span],
        strides: &[usize],
        mut visit: impl FnMut(&[Span], usize, &[usize]) -> Result<()>,
    ) -> Result<()> {
        // Each loop has its inner axis, its step along that, its stride and its length.
        let (mut runs, mut run_strides, mut loops) = (Vec::new(), Vec::new(), Vec::new());
        for (inner_axis, group) in self.groups.iter().enumerate() {
            let weights = c_strides(&self.shape[group.clone()], 1);
            let (mut run, mut stride, mut is_open) = (Span { start: 0, step: 1, len: 1 }, 0, true);
            for (axis, weight) in group.clone().zip(weights).rev() {
                let (Span { start, step, len }, own_stride) = (spans[axis], strides[axis]);
                run.start += start * weight;
                if len == 1 {
                    continue;
                }
                is_open &= run.len == 1
                    || (run.step * run.len, stride * run.len) == (step * weight, own_stride);
                match run.len {
                    1 => (run.step, run.len, stride) = (step * weight, len, own_stride),
                    _ if is_open => run.len *= len,
                    _ => loops.push((inner_axis, step * weight, own_stride, len)),
                }
            }
            runs.push(run);
            run_strides.push(stride);
        }
        loops.reverse();
        let counts: Vec<_> = loops.iter().map(|&(.., len)| len).collect();
        (0..counts.iter().product()).try_for_each(|number| {
            let (mut runs, mut offset) = (runs.clone(), 0);
            for (&(axis, step, stride, _), turn) in loops.iter().zip(unravel(number, &counts)) {
                runs[axis].start += turn * step;
                offset += turn * stride;
            }
            visit(&runs, offset, &run_strides)
        })
    }
}

impl Reader for Split {
    fn read(&self, spans: &[Span], target: Window<'_>, threads: usize) -> Result<()> {
        self.for_each_piece(spans, target.strides, |spans, offset, strides| {
            self.inner.read(spans, Window { bytes: &mut target.bytes[offset..], strides }, threads)
        })
    }

    fn find_absent(&self, spans: &[Span], marks: Window<'_>, found: &mut Absences) -> Result<()> {
        self.for_each_piece(spans, marks.strides, |spans, offset, strides| {
            self.inner.find_absent(
                spans,
                Window { bytes: &mut marks.bytes[offset..], strides },
                found,
            )
        })
    }

    fn prefetch(&self, spans: &[Span]) {
        _ = self.for_each_piece(spans, &vec![0; spans.len()], |spans, _, _| {
            self.inner.prefetch(spans);
            Ok(())
        });
    }

    fn chunk(&self) -> Option<Vec<usize>> {
        let split = |(group, len): (&Range<usize>, usize)| {
            leading_box(self.shape[group.clone()].to_vec(), len)
        };
        Some(self.groups.iter().zip(self.inner.chunk()?).flat_map(split).collect())
    }

    fn access(&self) -> ChunkAccess {
        self.inner.access()
    }

    fn scratch_bytes(&self) -> usize {
        self.inner.scratch_bytes()
    }
}

pub(in crate::source) fn check_scan(scan: &[isize]) -> Result<()> {
    let is_open = |&&len: &&isize| len == -1;
    if scan.is_empty()
        || scan.iter().filter(is_open).count() > 1
        || scan.iter().any(|&len| len < 1 && len != -1)
    {
        return Err(Error::usage(format!(
            "{SCAN_SHAPE} takes lengths above 0, of which one may be -1"
        )));
    }
    Ok(())
}

/// Splits the first axis into `scan`, of which one length may be -1. What the scan lacks at its end is absent.
pub(in crate::source) fn split_scan(
    mut input: OpenArray,
    scan: &[isize],
    fills_absent: bool,
) -> Result<OpenArray> {
    check_scan(scan)?;
    let Some((&len, rest)) = input.info.shape.split_first() else {
        return Err(Error::input(format!("{SCAN_SHAPE}: it has no axis to split")));
    };
    let mut lengths: Vec<_> = scan.iter().map(|len| len.unsigned_abs()).collect();
    check_shape(&lengths, 1)?;
    if let Some(open) = scan.iter().position(|&len| len == -1) {
        lengths[open] = len.div_ceil(lengths.iter().product());
    }
    let shape = [&lengths, rest].concat();
    check_shape(&shape, input.info.dtype.size())?;
    let (count, scan_text) = (checked_bytes(&lengths, 1).unwrap_or(0), shape_text(&lengths));
    if count < len {
        return Err(Error::input(format!(
            "{SCAN_SHAPE} {scan_text} has {count} positions, but the first axis has {len}; to take \
             only the first ones, put [0:{count}] after the input's name"
        )));
    }
    let hole = if count > len { input.about.hole.as_ref() } else { None };
    // A gap in the numbering moves later frames even where enough are left to fill the scan.
    if let Some(hole) = input.about.gaps.as_ref().or(hole) {
        return Err(Error::input(format!(
            "it has {len} frames for the {count} positions of {scan_text}, and {hole}. Later frames \
             would lie at wrong positions, so take only the N before that, with [0:N] after the \
             input's name; or all of them, with [0:], if none is lacking between them"
        )));
    }
    if count > len {
        let cause = Error::input(format!(
            "the scan ends after {len} of the {count} positions of {scan_text}"
        ));
        let fill = fills_absent.then(|| vec![0; input.info.dtype.size()]);
        input.reader = Box::new(Extended { recorded: Some((input.reader, len)), cause, fill });
    }
    let further = (lengths.len()..shape.len()).map(|axis| axis..axis + 1);
    let groups = std::iter::once(0..lengths.len()).chain(further).collect();
    input.reader = Box::new(Split { inner: input.reader, shape: shape.clone(), groups });
    let description = input.about.description.clone();
    input.about.unsplit = Some(Unsplit { len, scan: lengths.clone(), description });
    Ok(input.seen_as(View::SplitFirst(lengths), shape))
}
