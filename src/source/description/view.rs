//! What becomes of the arrays that lie along another's axes, its coordinates and its masks, when
//! that is cut or rearranged.

use std::collections::BTreeSet;

use ndarray::{ArrayViewD, ArrayViewMutD, Slice};

use crate::array::{
    Buffer, DType, LazyArray, Region, elements_mut, leading_box, permute, ravel, unravel,
};
use crate::source::description::axes::MAX_LABELS;
use crate::source::views::Gathering;
use crate::source::{AxisSlice, Take};

/// The most elements that are read at once in order to pick some of them.
const PIECE_LEN: usize = 1 << 18;

#[derive(Clone)]
pub(crate) enum View {
    /// One slice for each axis.
    Sliced(Vec<AxisSlice>),
    /// For each new axis, the old one that it is, if any. What needs another old one is left out.
    Rearranged(Vec<Option<usize>>),
    /// The first axis becomes axes of these lengths. They may hold more than it does.
    SplitFirst(Vec<usize>),
    /// Each index of an axis stands for so many old ones.
    Binned { axis: usize, factor: usize },
    /// Some axes become one, which has only the taken positions.
    Taken(Take),
}

impl View {
    /// The one new axis that an old one becomes.
    pub(super) fn axis(&self, old: usize) -> Option<usize> {
        self.axes(&[old]).filter(|new| new.len() == 1).map(|new| new[0])
    }

    /// The new axes, rising, of an array along the `old` ones, unless it is left out.
    pub(super) fn axes(&self, old: &[usize]) -> Option<Vec<usize>> {
        Some(match self {
            Self::Sliced(slices) => {
                let kept = old.iter().filter(|&&axis| !slices[axis].dropped);
                kept.map(|&axis| slices[..axis].iter().filter(|it| !it.dropped).count()).collect()
            }
            Self::Rearranged(origins) => {
                let is_wanted = |&new: &usize| origins[new].is_some_and(|it| old.contains(&it));
                let new = Vec::from_iter((0..origins.len()).filter(is_wanted));
                (new.len() == old.len()).then_some(new)?
            }
            Self::SplitFirst(lengths) => {
                let first = |axis: usize| if axis == 0 { 0 } else { axis + lengths.len() - 1 };
                old.iter().flat_map(|&axis| first(axis)..first(axis + 1)).collect()
            }
            Self::Binned { .. } => old.to_vec(),
            Self::Taken(take) => {
                let first = take.first_axis();
                let new = old.iter().map(|&axis| match take.has(axis) {
                    true => first,
                    false => (0..axis).filter(|&it| it == first || !take.has(it)).count(),
                });
                BTreeSet::from_iter(new).into_iter().collect()
            }
        })
    }

    /// The values of such an array. A bin has the mean of its own.
    pub(super) fn values(&self, old: &[usize], values: LazyArray) -> LazyArray {
        match self {
            Self::Sliced(slices) => sliced(values, old.iter().map(|&axis| slices[axis]).collect()),
            Self::Rearranged(origins) => {
                let place = |axis: &usize| old.iter().position(|own| own == axis);
                transposed(values, origins.iter().flatten().filter_map(place).collect())
            }
            Self::SplitFirst(lengths) if old.first() == Some(&0) => split(values, lengths),
            Self::SplitFirst(_) => values,
            Self::Binned { axis, factor } => match old.iter().position(|own| own == axis) {
                Some(own) => binned(values, own, *factor),
                None => values,
            },
            Self::Taken(take) => {
                match take.renumbered(|it| old.iter().position(|&own| own == it)) {
                    Some(own) => {
                        taken(values, own, old.partition_point(|&it| it < take.first_axis()))
                    }
                    None => values,
                }
            }
        }
    }

    /// The labels along the old `axis`, unless they cannot follow it.
    pub(super) fn labels(&self, axis: usize, labels: &[String]) -> Option<Vec<String>> {
        match self {
            Self::Sliced(slices) => Some(
                (0..slices[axis].len).map(|at| labels[slices[axis].stored(at)].clone()).collect(),
            ),
            Self::Binned { axis: own, .. } if *own == axis => None,
            Self::Taken(take) if let Some(place) = take.place_of(axis) => {
                let count = take.picks.count();
                let label = |number| labels[take.picks.index(number)[place]].clone();
                (count <= MAX_LABELS).then(|| (0..count).map(label).collect())
            }
            _ => self.axis(axis).map(|_| labels.to_vec()),
        }
    }
}

pub(in crate::source) fn sliced(whole: LazyArray, slices: Vec<AxisSlice>) -> LazyArray {
    if slices.iter().zip(&whole.shape).all(|(slice, &len)| *slice == AxisSlice::all(len)) {
        return whole;
    }
    let shape = slices.iter().filter(|it| !it.dropped).map(|it| it.len).collect();
    let size = whole.dtype.size();
    whole.derive(None, shape, move |whole, region, target| {
        let mut ranges = region.ranges();
        let range = |slice: &AxisSlice| if slice.dropped { Some(0..1) } else { ranges.next() };
        let wanted: Region = slices.iter().filter_map(range).collect();
        let steps = || slices.iter().map(|slice| slice.step.unsigned_abs());
        let hull = wanted.shape.iter().zip(steps()).map(|(len, step)| len.saturating_mul(step));
        let piece = leading_box(hull, PIECE_LEN).into_iter().zip(steps());
        let with_bytes = |shape: &[usize]| [shape, &[size]].concat();
        let mut target = ArrayViewMutD::from_shape(with_bytes(&wanted.shape), target)?;
        let mut buffer = Buffer::default();
        for piece in wanted.tiles(piece.map(|(len, step)| len.div_ceil(step)).collect()) {
            let hull = slices.iter().zip(piece.ranges()).map(|(slice, range)| {
                AxisSlice { first: slice.stored(range.start), len: range.len(), ..*slice }.hull()
            });
            let hull: Region = hull.collect();
            let bytes = buffer.reuse(hull.len() * size);
            whole.read(&hull, bytes)?;
            let held = ArrayViewD::from_shape(with_bytes(&hull.shape), &*bytes)?;
            let step = |axis: usize| slices.get(axis).map_or(1, |slice| slice.step);
            let place = |axis: usize| match wanted.start.get(axis) {
                Some(start) => {
                    Slice::from(piece.range(axis).start - start..piece.range(axis).end - start)
                }
                None => Slice::from(..),
            };
            target
                .slice_each_axis_mut(|it| place(it.axis.index()))
                .assign(&held.slice_each_axis(|it| Slice::from(..).step_by(step(it.axis.index()))));
        }
        Ok(())
    })
}

/// Cuts the first axis to `len`, or lengthens it with `fill`.
pub(in crate::source) fn resized(old: LazyArray, len: usize, fill: Vec<u8>) -> LazyArray {
    if old.shape.first().is_none_or(|&own| own == len) {
        return old;
    }
    let shape = [&[len], &old.shape[1..]].concat();
    old.derive(None, shape, move |old, region, target| {
        let mut there = region.clone();
        there.shape[0] = region.shape[0].min(old.shape[0].saturating_sub(region.start[0]));
        let (own, rest) = target.split_at_mut(there.len() * old.dtype.size());
        crate::array::fill_with(rest, &fill);
        if own.is_empty() { Ok(()) } else { old.read(&there, own) }
    })
}

/// Its axis `k` is the old axis `order[k]`.
fn transposed(old: LazyArray, order: Vec<usize>) -> LazyArray {
    if order.is_sorted() {
        return old;
    }
    let shape = order.iter().map(|&axis| old.shape[axis]).collect();
    old.derive(None, shape, move |old, region, target| {
        let mut stored = region.clone();
        for (new, &axis) in order.iter().enumerate() {
            (stored.start[axis], stored.shape[axis]) = (region.start[new], region.shape[new]);
        }
        let mut bytes = Buffer::zeroed(target.len());
        old.read(&stored, &mut bytes)?;
        permute(&bytes, &stored.shape, &order, target, old.dtype.size());
        Ok(())
    })
}

/// What lies past the end of the old first axis is NaN, or else 0.
fn split(old: LazyArray, lengths: &[usize]) -> LazyArray {
    let (count, scan) = (lengths.len(), Region::whole(lengths));
    let shape = [lengths, &old.shape[1..]].concat();
    old.derive(None, shape, move |old, region, mut target| {
        crate::array::fill_with(target, &old.dtype.fill_bytes());
        let item_bytes = region.shape[count..].iter().product::<usize>() * old.dtype.size();
        region.ranges().take(count).collect::<Region>().try_for_each_run(&scan, |run| {
            let bytes = target.split_off_mut(..run.len() * item_bytes).expect("runs fill it");
            let there = run.start.min(old.shape[0])..run.end.min(old.shape[0]);
            let bytes = &mut bytes[..there.len() * item_bytes];
            old.read(&std::iter::once(there).chain(region.ranges().skip(count)).collect(), bytes)
        })
    })
}

/// The taken positions lie along the new `axis`.
fn taken(old: LazyArray, take: Take, axis: usize) -> LazyArray {
    let gathering = Gathering::new((take, axis), old.shape.clone(), None, false);
    old.derive(None, gathering.taken_shape(), move |old, region, target| {
        gathering.read(region, target, (old.dtype.size(), 1), &|part, to| old.read(part, to))
    })
}

fn binned(old: LazyArray, axis: usize, factor: usize) -> LazyArray {
    let mut shape = old.shape.clone();
    shape[axis] /= factor;
    old.derive(Some(DType::F64), shape, move |old, region, target| {
        let mut stored = region.clone();
        (stored.start[axis], stored.shape[axis]) =
            (region.start[axis] * factor, region.shape[axis] * factor);
        let means = elements_mut::<f64>(target);
        means.fill(0.0);
        for (at, value) in old.read_floats(&stored)?.into_iter().enumerate() {
            let mut index = unravel(at, &stored.shape);
            index[axis] /= factor;
            means[ravel(index.into_iter().zip(region.shape.iter().copied()))] += value;
        }
        means.iter_mut().for_each(|sum| *sum /= factor as f64);
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use ndarray::{Array, ArrayD, Axis, s};

    use super::*;
    use crate::source::resolve_slice;

    fn numbered(shape: &[usize]) -> (ArrayD<f64>, LazyArray) {
        let values = Array::range(0.0, shape.iter().product::<usize>() as f64, 1.0);
        let values = values.into_shape_with_order(shape).unwrap();
        (values.clone(), LazyArray::of_values(values))
    }

    /// It is read whole, and again in small boxes.
    fn assert_gives(view: &View, old: &[usize], lazy: &LazyArray, wanted: ArrayViewD<'_, f64>) {
        let seen = view.values(old, lazy.clone());
        assert_eq!(seen.shape, wanted.shape());
        let whole = Region::whole(&seen.shape);
        for part in whole.tiles(vec![2; seen.shape.len()]).take(50).chain([whole.clone()]) {
            let wanted = wanted.slice_each_axis(|it| part.range(it.axis.index()).into());
            assert!(seen.read_floats(&part).unwrap().iter().eq(&wanted), "{part:?}");
        }
    }

    #[test]
    fn coordinates_follow_a_slice() {
        let (values, lazy) = numbered(&[700, 500]);
        let view = View::Sliced(
            resolve_slice("::-3,2,5:400:7", &[700, 4, 500], &Default::default()).unwrap(),
        );
        assert_eq!(view.axes(&[0, 2]), Some(vec![0, 1]));
        assert_gives(&view, &[0, 2], &lazy, values.slice(s![..;-3, 5..400;7]).into_dyn());
        let view = View::Sliced(resolve_slice("9,::-1", &[700, 500], &Default::default()).unwrap());
        assert_gives(&view, &[0, 1], &lazy, values.slice(s![9, ..;-1]).into_dyn());
    }

    #[test]
    fn coordinates_follow_their_axes_or_are_left_out() {
        let (values, lazy) = numbered(&[3, 5]);
        let view = View::Rearranged(vec![Some(2), None, Some(0)]);
        assert_eq!([view.axes(&[0, 2]), view.axes(&[0, 1])], [Some(vec![0, 2]), None]);
        assert_gives(&view, &[0, 2], &lazy, values.t());
    }

    #[test]
    fn coordinates_are_split_and_binned() {
        let (values, lazy) = numbered(&[6, 5]);
        let view = View::SplitFirst(vec![2, 3]);
        assert_eq!(view.axes(&[0, 2]), Some(vec![0, 1, 3]));
        assert_gives(&view, &[0, 2], &lazy, values.to_shape(vec![2, 3, 5]).unwrap().view());
        let bins = values.slice(s![.., ..4]);
        let means = bins.to_shape(vec![6, 2, 2]).unwrap().mean_axis(Axis(2)).unwrap();
        assert_gives(&View::Binned { axis: 2, factor: 2 }, &[0, 2], &lazy, means.view());
    }
}
