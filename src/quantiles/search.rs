//! The quantiles of series of any length. Each pass counts some further bits of the keys that begin
//! as the wanted ones do.

use ndarray::{ArcArray, Ix2};

use super::keys::{bits_of, key_of};
use super::{Place, check};
use crate::array::{DType, Element, is_nan};
use crate::error::{Error, Result};

/// The bits that one pass settles.
const DIGIT_BITS: std::ops::RangeInclusive<u32> = 2..=16;
/// The columns of the state. The beginnings of the wanted keys follow in rising order, and then
/// the rank of each among the keys that begin alike.
const KNOWN_BITS: usize = 0;
const VALUES: usize = 1;
const NANS: usize = 2;
const PREFIXES: usize = 3;

/// Finds quantiles of several series at once, in passes over their values. The counts of a pass can
/// be taken in parts and in any order, and added up. The number of passes does not depend on the values.
///
/// ```
/// # use shardwise::{DType, quantiles::Search};
/// let mut search = Search::new(&[0.5], DType::F32, 1, 1 << 17)?;
/// while !search.is_done() {
///     let mut counts = vec![0; search.counts_len()];
///     for part in [[7.0_f32, 1.0], [4.0, 2.0]] {
///         search.count(&part, None, &mut counts);
///     }
///     search.narrow(&counts)?;
/// }
/// assert_eq!(search.quantiles(0), Some(vec![3.0]));
/// # Ok::<(), shardwise::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Search {
    q: Vec<f64>,
    dtype: DType,
    series: usize,
    most_counts: usize,
    /// A row for each series, once a pass is over.
    state: Option<ArcArray<u64, Ix2>>,
}

impl Search {
    /// For so many `series` of real numbers. A pass has about `most_counts` counts or fewer, but at
    /// least 8 for each quantile of each series. With more counts it takes fewer passes.
    pub fn new(q: &[f64], dtype: DType, series: usize, most_counts: usize) -> Result<Self> {
        check(q)?;
        if dtype.is_complex() {
            return Err(Error::input(format!("{dtype} has no order, and so no quantiles")));
        }
        Ok(Self { q: q.to_vec(), dtype, series, most_counts, state: None })
    }

    /// What the passes so far have found, to [hand on](crate::NextPass::hand_on).
    pub fn state(&self) -> Option<&ArcArray<u64, Ix2>> {
        self.state.as_ref()
    }

    /// Goes on from the [state](Search::state) of a search that was made alike.
    pub fn resume(&mut self, state: ArcArray<u64, Ix2>) -> Result<()> {
        if state.dim() != (self.series, self.row_len()) || !state.is_standard_layout() {
            return Err(Error::new("the state is that of another search"));
        }
        self.state = Some(state);
        Ok(())
    }

    /// Whether the [quantiles](Search::quantiles) are known.
    pub fn is_done(&self) -> bool {
        self.known_bits() == bits_of(self.dtype)
    }

    /// The number of counts in the pass at hand.
    pub fn counts_len(&self) -> usize {
        self.series * self.counts_per_series()
    }

    /// Adds to `counts` the `values` that are not `missing`. They are rows of one value for each series.
    ///
    /// # Panics
    /// If they are of another type than the search, or `missing` or `counts` is too short.
    pub fn count<T: Element>(&self, values: &[T], missing: Option<&[bool]>, counts: &mut [u64]) {
        assert_eq!(T::DTYPE, self.dtype, "the search is for another type");
        let (bits, each, wanted) = (self.digit_bits(), self.counts_per_series(), self.wanted());
        let shift = bits_of(self.dtype) - self.known_bits() - bits;
        let Some(state) = self.state.as_ref().and_then(|it| it.as_slice()) else {
            return self.for_each_valid(
                values,
                missing,
                #[inline(always)]
                |series, value| {
                    let bin =
                        if is_nan(value) { each - 1 } else { (key_of(value) >> shift) as usize };
                    counts[series * each + bin] += 1;
                },
            );
        };
        let row_len = self.row_len();
        // Where series are few, this turns most values away by a branch that is easy to foresee.
        const SIEVE: usize = 4096;
        let mut is_sought = [self.series * wanted > SIEVE; SIEVE];
        for row in state.chunks(row_len).take(SIEVE) {
            row[PREFIXES..][..wanted].iter().for_each(|&it| is_sought[it as usize % SIEVE] = true);
        }
        self.for_each_valid(
            values,
            missing,
            #[inline(always)]
            |series, value| {
                let known = key_of(value) >> shift;
                let (prefix, digit) = (known >> bits, known as usize & ((1 << bits) - 1));
                if is_sought[prefix as usize % SIEVE] {
                    let prefixes = &state[series * row_len + PREFIXES..][..wanted];
                    // Of equal beginnings, only the first is counted.
                    let slot = prefixes.partition_point(|&it| it < prefix);
                    if prefixes.get(slot) == Some(&prefix) && !is_nan(value) {
                        counts[series * each + (slot << bits) + digit] += 1;
                    }
                }
            },
        );
    }

    /// Ends a pass, with the counts of all values. It is an error if those cannot be the values of
    /// the pass before.
    pub fn narrow(&mut self, counts: &[u64]) -> Result<()> {
        let (bits, each, wanted) = (self.digit_bits(), self.counts_per_series(), self.wanted());
        let (known, is_first) = (self.known_bits() + bits, self.state.is_none());
        let blank = || ArcArray::zeros((self.series, self.row_len()));
        let mut state = self.state.clone().unwrap_or_else(blank);
        for (mut row, counts) in state.rows_mut().into_iter().zip(counts.chunks(each)) {
            let row = row.as_slice_mut().expect("it is in C order");
            let (head, (prefixes, ranks)) = {
                let (head, rest) = row.split_at_mut(PREFIXES);
                (head, rest.split_at_mut(wanted))
            };
            head[KNOWN_BITS] = known.into();
            if is_first {
                (head[VALUES], head[NANS]) = (counts[..each - 1].iter().sum(), counts[each - 1]);
            }
            if head[VALUES] == 0 {
                continue;
            }
            if is_first {
                ranks.copy_from_slice(&self.sorted_ranks(head[VALUES]));
            }
            // From the end, so that each finds the first of its equals as that was counted.
            for at in (0..wanted).rev() {
                let slot = prefixes[..at].partition_point(|&it| it < prefixes[at]);
                let digit = counts[slot << bits..][..1 << bits].iter().position(|&count| {
                    ranks[at].checked_sub(count).map(|left| ranks[at] = left).is_none()
                });
                let changed = || Error::input("the values have changed between two passes");
                prefixes[at] = prefixes[at] << bits | digit.ok_or_else(changed)? as u64;
            }
        }
        self.state = Some(state);
        Ok(())
    }

    /// Those of one series, or `None` if it has no values.
    ///
    /// # Panics
    /// Unless the search [is done](Search::is_done), and has that series.
    pub fn quantiles(&self, series: usize) -> Option<Vec<f64>> {
        let row = self.state.as_ref().filter(|_| self.is_done()).expect("it is done").row(series);
        if row[NANS] > 0 {
            return Some(vec![f64::NAN; self.q.len()]);
        }
        let count = Some(row[VALUES]).filter(|&count| count > 0)?;
        let ranks = self.sorted_ranks(count);
        let key = |rank| row[PREFIXES + ranks.partition_point(|&it| it < rank)];
        let places = self.q.iter().map(|&q| Place::of(q, count));
        Some(places.map(|place| place.between(place.ranks.map(key), self.dtype)).collect())
    }

    #[inline(always)]
    fn for_each_valid<T: Element>(
        &self,
        values: &[T],
        missing: Option<&[bool]>,
        mut visit: impl FnMut(usize, T),
    ) {
        /// So many series at a time have their counts in the cache.
        const STRIP: usize = 64;
        let is_valid = |at: usize| missing.is_none_or(|missing| !missing[at]);
        if self.series == 1 {
            return (0..values.len())
                .filter(|&at| is_valid(at))
                .for_each(|at| visit(0, values[at]));
        }
        for first in (0..self.series).step_by(STRIP) {
            for row in (0..values.len()).step_by(self.series) {
                for series in first..self.series.min(first + STRIP) {
                    if is_valid(row + series) {
                        visit(series, values[row + series]);
                    }
                }
            }
        }
    }

    fn sorted_ranks(&self, count: u64) -> Vec<u64> {
        let mut ranks = Vec::from_iter(self.q.iter().flat_map(|&q| Place::of(q, count).ranks));
        ranks.sort_unstable();
        ranks
    }

    /// The number of keys that are sought in each series.
    fn wanted(&self) -> usize {
        2 * self.q.len()
    }

    fn row_len(&self) -> usize {
        PREFIXES + 2 * self.wanted()
    }

    fn known_bits(&self) -> u32 {
        let first = |state: &ArcArray<u64, Ix2>| state.get((0, KNOWN_BITS)).map(|&it| it as u32);
        self.state.as_ref().map_or(0, |state| first(state).unwrap_or(bits_of(self.dtype)))
    }

    /// In the first pass all keys begin alike, so one histogram serves them.
    fn histograms(&self) -> usize {
        if self.state.is_none() { 1 } else { self.wanted() }
    }

    /// As few as lead to no further pass.
    fn digit_bits(&self) -> u32 {
        let bins = self.most_counts / (self.series * self.histograms()).max(1);
        let most = bins.max(1).ilog2().clamp(*DIGIT_BITS.start(), *DIGIT_BITS.end());
        let left = bits_of(self.dtype) - self.known_bits();
        match self.state {
            None => left.min(most),
            Some(_) => left.div_ceil(left.div_ceil(most).max(1)),
        }
    }

    /// The last is for NaN.
    fn counts_per_series(&self) -> usize {
        (self.histograms() << self.digit_bits()) + 1
    }
}
