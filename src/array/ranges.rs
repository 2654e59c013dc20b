//! Sets of unit numbers, held as runs so that their size does not grow with the job.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A set of numbers: sorted ranges that neither touch nor overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ranges(Vec<Range<usize>>);

impl Ranges {
    /// Adds a range that starts at or after the end of the set.
    pub(crate) fn push(&mut self, range: Range<usize>) {
        match self.0.last_mut() {
            _ if range.is_empty() => {}
            Some(last) if last.end == range.start => last.end = range.end,
            last => {
                assert!(last.is_none_or(|last| last.end < range.start), "ranges out of order");
                self.0.push(range);
            }
        }
    }

    /// From ranges in any order, which may overlap.
    pub(crate) fn union(ranges: impl IntoIterator<Item = Range<usize>>) -> Self {
        let (mut ranges, mut set, mut end) = (Vec::from_iter(ranges), Self::default(), 0);
        ranges.sort_unstable_by_key(|range| range.start);
        for range in ranges {
            set.push(range.start.max(end)..range.end);
            end = end.max(range.end);
        }
        set
    }

    /// From numbers in any order.
    pub(crate) fn of_any(numbers: &[usize]) -> Self {
        Self::union(numbers.iter().map(|&number| number..number + 1))
    }

    /// From distinct rising numbers, in a time that grows with their runs and hardly with their count.
    pub(crate) fn of_rising(mut numbers: &[usize]) -> Self {
        let mut set = Self::default();
        while let Some(&first) = numbers.first() {
            let mut len = 1;
            let mut step = 1;
            while step > 0 {
                if numbers.get(len + step - 1) == Some(&(first + len + step - 1)) {
                    len += step;
                    step *= 2;
                } else {
                    step /= 2;
                }
            }
            set.push(first..first + len);
            numbers = &numbers[len..];
        }
        set
    }

    pub(crate) fn runs(&self) -> &[Range<usize>] {
        &self.0
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.0.iter().cloned().flatten()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.iter().map(Range::len).sum()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn contains(&self, number: usize) -> bool {
        let index = self.0.partition_point(|run| run.end <= number);
        self.0.get(index).is_some_and(|run| run.contains(&number))
    }
}

impl From<Range<usize>> for Ranges {
    fn from(range: Range<usize>) -> Self {
        Self::union([range])
    }
}

/// From numbers in rising order.
impl FromIterator<usize> for Ranges {
    fn from_iter<I: IntoIterator<Item = usize>>(numbers: I) -> Self {
        let mut set = Self::default();
        numbers.into_iter().for_each(|number| set.push(number..number + 1));
        set
    }
}
