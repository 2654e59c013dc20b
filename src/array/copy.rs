//! Copies between boxes of an array, and transposition.

use std::convert::Infallible;

use super::region::walk;
use super::transpose::transpose;
use super::{Region, c_strides};
use crate::simd::{LINE_BYTES, fetch_ahead};

/// The processor foresees reads only within a page, so short runs further apart are asked for early.
const PAGE_BYTES: usize = 4096;
const RUNS_AHEAD: usize = 4;
const BYTES_AHEAD: usize = 2048;

/// Copies `part` between two buffers, each holding a box of the same array that contains `part`.
pub(crate) fn copy_region(
    part: &Region,
    (source, source_box): (&[u8], &Region),
    (target, target_box): (&mut [u8], &Region),
    element_size: usize,
) {
    let axis = part.run_axis(source_box).max(part.run_axis(target_box));
    let run = part.shape[axis..].iter().product::<usize>() * element_size;
    if part.shape.contains(&0) {
        return;
    }
    let strides = [c_strides(&source_box.shape, 1), c_strides(&target_box.shape, 1)];
    let first = [part.offset_in(source_box), part.offset_in(target_box)];
    let inner = axis.saturating_sub(1);
    let count = if axis == 0 { 1 } else { part.shape[inner] };
    let steps = strides.each_ref().map(|it| it.get(inner).map_or(0, |step| step * element_size));
    let copy = match run {
        2 => copy_runs::<2>,
        4 => copy_runs::<4>,
        8 => copy_runs::<8>,
        16 => copy_runs::<16>,
        32 => copy_runs::<32>,
        64 => copy_runs::<64>,
        _ => copy_runs::<0>,
    };
    let Ok(()) = walk(&part.shape[..inner], [&strides[0], &strides[1]], first, |[from, to]| {
        copy(&source[from * element_size..], &mut target[to * element_size..], steps, (count, run));
        Ok::<_, Infallible>(())
    });
}

/// `RUN` is the length of a run, or 0 for any. Without a call for each, many are fetched at once.
fn copy_runs<const RUN: usize>(
    source: &[u8],
    target: &mut [u8],
    [source_step, target_step]: [usize; 2],
    (count, run): (usize, usize),
) {
    let run = if RUN == 0 { run } else { RUN };
    let is_scattered = run <= PAGE_BYTES && source_step >= PAGE_BYTES;
    let ahead = RUNS_AHEAD.max(BYTES_AHEAD / run.max(LINE_BYTES));
    for at in 0..count {
        if is_scattered && at + ahead < count {
            fetch_ahead(&source[(at + ahead) * source_step..][..run]);
        }
        target[at * target_step..][..run].copy_from_slice(&source[at * source_step..][..run]);
    }
}

/// Transposes: axis `k` of `target` is axis `order[k]` of `source`, whose shape is `shape`.
pub(crate) fn permute(
    source: &[u8],
    shape: &[usize],
    order: &[usize],
    target: &mut [u8],
    element_size: usize,
) {
    let whole = Region::whole(shape);
    permute_region(&whole, (source, &whole), order, target, element_size);
}

/// As [`permute`], for a `part` of the box that `source` holds.
pub(crate) fn permute_region(
    part: &Region,
    (source, source_box): (&[u8], &Region),
    order: &[usize],
    target: &mut [u8],
    element_size: usize,
) {
    if part.len() == 0 {
        return;
    }
    let source = &source[part.offset_in(source_box) * element_size..];
    let (strides, mut axes) = (c_strides(&source_box.shape, 1), Vec::<(usize, usize)>::new());
    for &axis in order.iter().filter(|&&axis| part.shape[axis] != 1) {
        let (len, step) = (part.shape[axis], strides[axis]);
        match axes.last_mut() {
            Some(outer) if outer.1 == len * step => *outer = (outer.0 * len, step),
            _ => axes.push((len, step)),
        }
    }
    match element_size {
        1 => permute_elements::<1>(source, axes, target),
        2 => permute_elements::<2>(source, axes, target),
        4 => permute_elements::<4>(source, axes, target),
        8 => permute_elements::<8>(source, axes, target),
        16 => permute_elements::<16>(source, axes, target),
        other => unreachable!("no element has {other} bytes"),
    }
}

/// `axes` are the target's, each with its length and its step in the source.
fn permute_elements<const SIZE: usize>(
    source: &[u8],
    axes: Vec<(usize, usize)>,
    target: &mut [u8],
) {
    let (source, target) = (source.as_chunks::<SIZE>().0, target.as_chunks_mut::<SIZE>().0);
    let (mut lengths, mut steps): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
    let (row_len, step) = (lengths.pop().unwrap_or(1), steps.pop().unwrap_or(1));
    if let Some(axis) = steps.iter().position(|&step| step == 1) {
        let mut target_steps = c_strides(&lengths, row_len);
        let (columns, _, target_step) =
            (lengths.remove(axis), steps.remove(axis), target_steps.remove(axis));
        let Ok(()) = walk(&lengths, [&steps, &target_steps], [0, 0], |[from, to]| {
            transpose(
                (&source[from..], step),
                (&mut target[to..], target_step),
                [row_len, columns],
            );
            Ok::<_, Infallible>(())
        });
        return;
    }
    let Ok(()) = walk(&lengths, [&steps, &c_strides(&lengths, 1)], [0, 0], |[from, row]| {
        let (from, row) = (&source[from..], &mut target[row * row_len..][..row_len]);
        match step {
            1 => row.copy_from_slice(&from[..row_len]),
            _ => row.iter_mut().zip(from.iter().step_by(step)).for_each(|(to, from)| *to = *from),
        }
        Ok::<_, Infallible>(())
    });
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use ndarray::{ArrayD, Slice};

    use super::*;
    use crate::array::bytes_of;

    fn random_box(rng: &mut fastrand::Rng, outer: &Region) -> Region {
        let pick = |range: Range<usize>| {
            let start = if rng.bool() { range.start } else { rng.usize(range.clone()) };
            start..if rng.bool() { range.end } else { rng.usize(start..range.end) + 1 }
        };
        outer.ranges().map(pick).collect()
    }

    fn random_array(rng: &mut fastrand::Rng) -> ArrayD<u16> {
        let shape: Vec<_> = (0..rng.usize(0..5)).map(|_| rng.usize(1..6)).collect();
        ArrayD::from_shape_simple_fn(shape, || rng.u16(1..))
    }

    fn cut(array: &ArrayD<u16>, region: &Region) -> Vec<u16> {
        let view = array.slice_each_axis(|axis| Slice::from(region.range(axis.axis.index())));
        view.iter().copied().collect()
    }

    #[test]
    fn copies_and_runs_agree_with_ndarray() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let array = random_array(rng);
            let whole = Region::whole(array.shape());
            let held = random_box(rng, &whole);
            let part = random_box(rng, &held);
            let mut target = vec![0_u16; array.len()];
            let source = cut(&array, &held);
            let target_bytes = bytemuck::cast_slice_mut(&mut target);
            copy_region(&part, (bytes_of(&source), &held), (target_bytes, &whole), 2);

            let mut in_runs = Vec::new();
            let Ok(()) = part.try_for_each_run(&whole, |run| {
                in_runs.extend_from_slice(&target[run]);
                Ok::<_, Infallible>(())
            });
            assert_eq!(in_runs, cut(&array, &part));
            assert_eq!(target.iter().filter(|&&value| value != 0).count(), part.len());
        }
    }

    #[test]
    fn large_matrices_of_every_element_size_are_transposed() {
        let rng = &mut fastrand::Rng::with_seed(3);
        for (size, _) in
            [1, 2, 4, 8, 16].into_iter().flat_map(|size| (0..4).map(move |it| (size, it)))
        {
            let shape = [2, rng.usize(16..150), rng.usize(16..300), size];
            let array = ArrayD::from_shape_simple_fn(&shape[..], || rng.u8(..));
            let mut target = vec![0; array.len()];
            permute(array.as_slice().unwrap(), &shape[..3], &[2, 0, 1], &mut target, size);
            assert!(array.permuted_axes(&[2, 0, 1, 3][..]).iter().eq(&target));
        }
    }

    #[test]
    fn permute_agrees_with_ndarray() {
        let rng = &mut fastrand::Rng::with_seed(2);
        for _ in 0..500 {
            let array = random_array(rng);
            let mut order: Vec<_> = (0..array.ndim()).collect();
            rng.shuffle(&mut order);
            let whole = Region::whole(array.shape());
            let part = random_box(rng, &whole);
            let mut target = vec![0_u16; part.len()];
            let source = (bytes_of(array.as_slice().unwrap()), &whole);
            permute_region(&part, source, &order, bytemuck::cast_slice_mut(&mut target), 2);
            let expected = ArrayD::from_shape_vec(&part.shape[..], cut(&array, &part)).unwrap();
            assert!(expected.permuted_axes(order).iter().eq(&target));
        }
    }
}
