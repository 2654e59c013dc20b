//! Counting and marking the elements that a virtual dataset's mappings cover.
//!
//! The work grows with the number of mappings, and not with the size of the array.

use std::collections::BTreeSet;
use std::ops::Range;

use super::mapping::Indices;
use crate::array::{Region, c_strides};

/// Every combination of these indices, axis by axis. It is not empty.
pub(super) type Patch = Vec<Indices>;

/// Counts elements, and gives up after so many steps.
pub(super) struct ElementCounter {
    pub steps_left: usize,
}

impl ElementCounter {
    /// How many elements any of the patches covers, once they are projected on `axes`.
    pub(super) fn count(&mut self, patches: &[&Patch], axes: &[usize]) -> Option<usize> {
        self.spend(patches.len())?;
        let (&axis, rest) = match (patches, axes.split_first()) {
            ([], _) => return Some(0),
            ([only], _) => return Some(axes.iter().map(|&axis| only[axis].len()).product()),
            (_, None) => return Some(1),
            (_, Some(split)) => split,
        };
        let stretches = patches.iter().flat_map(|&patch| {
            patch[axis].periodic_stretches().into_iter().map(move |stretch| (stretch, patch))
        });
        self.sweep(stretches.collect(), |counter, range, patches| {
            let strides = patches.iter().map(|patch| patch[axis].period());
            let period = strides.fold(1, |a, b| (a / gcd(a, b)).saturating_mul(b).min(range.len()));
            let mut first = |len: usize| {
                let mut runs = Vec::new();
                for &patch in patches {
                    for run in patch[axis].runs(range.start..range.start + len) {
                        counter.spend(1)?;
                        runs.push((run, patch));
                    }
                }
                counter.sweep(runs, |counter, run, patches| {
                    Some(run.len() * counter.count(patches, rest)?)
                })
            };
            Some(range.len() / period * first(period)? + first(range.len() % period)?)
        })
    }

    /// Adds up `count` over the ranges in each of which the same patches, and some, are present.
    fn sweep<'p>(
        &mut self,
        ranges: Vec<(Range<usize>, &'p Patch)>,
        mut count: impl FnMut(&mut Self, Range<usize>, &[&'p Patch]) -> Option<usize>,
    ) -> Option<usize> {
        self.spend(ranges.len())?;
        let ends = ranges.iter().zip(0..).flat_map(|((it, _), at)| [(it.start, at), (it.end, at)]);
        let mut ends: Vec<(usize, usize)> = ends.collect();
        ends.sort_unstable();
        let (mut present, mut start, mut sum) = (BTreeSet::<usize>::new(), 0, 0);
        for (end, number) in ends {
            if end > start && !present.is_empty() {
                let patches = Vec::from_iter(present.iter().map(|&number| ranges[number].1));
                sum += count(self, start..end, &patches)?;
            }
            if !present.remove(&number) {
                present.insert(number);
            }
            start = end;
        }
        Some(sum)
    }

    fn spend(&mut self, steps: usize) -> Option<()> {
        self.steps_left = self.steps_left.checked_sub(steps)?;
        Some(())
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// For each element of a box along `axes`, whether any of the patches, projected on the `tested`
/// ones of those, covers it.
pub(super) fn covered(
    patches: &[Patch],
    (axes, region): (&[usize], &Region),
    tested: &[usize],
) -> Vec<bool> {
    let (mut marks, strides) = (vec![false; region.len()], c_strides(&region.shape, 1));
    let mut painted = BTreeSet::new();
    for patch in patches {
        let runs = |(axis, range): (&usize, Range<usize>)| {
            let runs = if tested.contains(axis) {
                let from_start =
                    |run: Range<usize>| [run.start, run.end].map(|it| it - range.start);
                patch[*axis].runs(range.clone()).map(from_start).collect()
            } else {
                vec![[0, range.len()]]
            };
            (!runs.is_empty()).then_some(runs)
        };
        // A module has the same place in each of its thousands of files.
        if let Some(runs) = axes.iter().zip(region.ranges()).map(runs).collect::<Option<Vec<_>>>()
            && !painted.contains(&runs)
        {
            paint(&mut marks, &runs, &strides);
            painted.insert(runs);
        }
    }
    marks
}

fn paint(marks: &mut [bool], runs: &[Vec<[usize; 2]>], strides: &[usize]) {
    match runs {
        [] => marks[0] = true,
        [last] => last.iter().for_each(|&[start, end]| marks[start..end].fill(true)),
        [first, rest @ ..] => {
            for index in first.iter().flat_map(|&[start, end]| start..end) {
                paint(&mut marks[index * strides[0]..], rest, &strides[1..]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::h5::Blocks;

    #[test]
    fn counts_agree_with_marks() {
        let mut state = 1_usize;
        let mut below = |limit: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 33) % limit
        };
        for _ in 0..2000 {
            let count = 1 + below(5);
            let mut indices = || {
                let (start, len) = (below(9), 1 + below(3));
                let blocks = Blocks { start, len, stride: len + 1 + below(3), count: 2 + below(7) };
                match below(4) {
                    0 => Indices::range(start..start + 1 + below(40)),
                    1 => Indices::union(vec![start..start + len, 20..21 + below(9)]),
                    2 => Indices::Regular(blocks, blocks.count * len - below(len)),
                    _ => Indices::regular(blocks),
                }
            };
            let patches = Vec::from_iter((0..count).map(|_| vec![indices(), indices()]));
            let mut wanted = vec![false; 60 * 60];
            for patch in &patches {
                for row in (0..patch[0].len()).map(|it| patch[0].nth(it)) {
                    (0..patch[1].len()).for_each(|it| wanted[row * 60 + patch[1].nth(it)] = true);
                }
            }
            assert_eq!(covered(&patches, (&[0, 1], &Region::whole(&[60, 60])), &[0, 1]), wanted);
            let count =
                ElementCounter { steps_left: 1 << 20 }.count(&Vec::from_iter(&patches), &[0, 1]);
            assert_eq!(count, Some(wanted.iter().filter(|&&it| it).count()));
        }
    }
}
