//! The quantiles of a series that is in memory.

use num_traits::{AsPrimitive, PrimInt, WrappingAdd};

use super::keys::{key_of, value_of};
use super::{Place, check};
use crate::array::{Buffer, Element, elements_mut};
use crate::error::Result;
use crate::simd::widely_vectorised;

/// Keys are padded to a multiple of this, so that no loop has a remainder.
const LANES: usize = 32;
/// Sorting is faster for fewer values than this, or for more quantiles.
const FEW_VALUES: usize = 12;
const MANY_QUANTILES: usize = 12;
/// After so many halvings the bounds are moved to actual keys, which ends a search among equal ones.
const HALVINGS: usize = 6;

/// Finds quantiles of one series after another. It keeps a copy of the longest, as scratch space.
pub struct Selector {
    q: Vec<f64>,
    keys: Buffer,
    found: Vec<f64>,
}

impl Selector {
    /// It is an error unless all of `q` lie from 0 to 1.
    pub fn new(q: &[f64]) -> Result<Self> {
        check(q)?;
        Ok(Self { q: q.to_vec(), keys: Buffer::default(), found: vec![0.0; q.len()] })
    }

    /// The quantiles of the `values` that are not `missing`, or only of those at the indices
    /// `among`. `None` if that leaves no value.
    ///
    /// # Panics
    /// If the values are complex, `missing` is shorter, or an index lies past their end.
    pub fn quantiles<T: Element>(
        &mut self,
        values: &[T],
        missing: Option<&[bool]>,
        among: Option<&[u32]>,
    ) -> Option<&[f64]> {
        assert!(!T::DTYPE.is_complex(), "complex numbers have no order");
        let has_any = widely_vectorised(
            #[inline(always)]
            || {
                if const { size_of::<T>() <= 2 } {
                    self.select::<T, u16>(values, missing, among)
                } else if const { size_of::<T>() == 4 } {
                    self.select::<T, u32>(values, missing, among)
                } else {
                    self.select::<T, u64>(values, missing, among)
                }
            },
        );
        has_any.then_some(&self.found)
    }

    #[inline(always)]
    fn select<T: Element, K: Key>(
        &mut self,
        values: &[T],
        missing: Option<&[bool]>,
        among: Option<&[u32]>,
    ) -> bool {
        let room = among.map_or(values.len(), <[_]>::len).next_multiple_of(LANES);
        let keys = elements_mut::<K>(self.keys.reuse(room * size_of::<K>()));
        let count = gather(values, missing, among, keys);
        if count == 0 {
            return false;
        }
        let keys = &mut keys[..count.next_multiple_of(LANES)];
        let first = keys[0];
        keys[count..].fill(first);
        let ends = ends_within(keys, [K::zero(), K::max_value()]);
        if T::DTYPE.is_float()
            && ends.iter().any(|it| value_of(it.as_(), T::DTYPE).float().is_nan())
        {
            self.found.fill(f64::NAN);
            return true;
        }
        // The greatest key changes no rank.
        keys[count..].fill(ends[1]);
        let is_sorted = count < FEW_VALUES || self.q.len() > MANY_QUANTILES;
        if is_sorted {
            keys[..count].sort_unstable();
        }
        for (found, &q) in self.found.iter_mut().zip(&self.q) {
            let place = Place::of(q, count as u64);
            let [below, above] = match place.ranks {
                [below, above] if is_sorted => [keys[below as usize], keys[above as usize]],
                [below, above] if below == above => [ends[1]; 2],
                [below, _] => neighbours(keys, ends, below as usize + 1),
            };
            *found = place.between([below.as_(), above.as_()], T::DTYPE);
        }
        true
    }
}

trait Key: Element + PrimInt + WrappingAdd + AsPrimitive<u64> {
    fn cut(key: u64) -> Self;
}

macro_rules! keys {
    ($($key:ty),*) => {$(
        impl Key for $key {
            #[inline(always)]
            fn cut(key: u64) -> Self {
                key as Self
            }
        }
    )*};
}
keys!(u16, u32, u64);

/// Returns the number of keys.
#[inline(always)]
fn gather<T: Element, K: Key>(
    values: &[T],
    missing: Option<&[bool]>,
    among: Option<&[u32]>,
    keys: &mut [K],
) -> usize {
    let mut count = 0;
    match (missing, among) {
        (None, None) => {
            for (key, &value) in keys.iter_mut().zip(values) {
                *key = K::cut(key_of(value));
            }
            count = values.len();
        }
        (None, Some(among)) => {
            // Indices mostly come in runs, which vector instructions can take whole.
            let (runs, rest) = among.as_chunks::<8>();
            for (keys, run) in keys.as_chunks_mut::<8>().0.iter_mut().zip(runs) {
                let is_run =
                    (0..8).fold(true, |is, at| is & (run[at] == run[0].wrapping_add(at as u32)));
                match is_run {
                    true => {
                        let values = &values[run[0] as usize..][..8];
                        (0..8).for_each(|at| keys[at] = K::cut(key_of(values[at])));
                    }
                    false => {
                        (0..8).for_each(|at| keys[at] = K::cut(key_of(values[run[at] as usize])))
                    }
                }
            }
            for (key, &at) in keys[8 * runs.len()..].iter_mut().zip(rest) {
                *key = K::cut(key_of(values[at as usize]));
            }
            count = among.len();
        }
        (Some(missing), _) => {
            for nth in 0..among.map_or(values.len(), <[_]>::len) {
                let at = among.map_or(nth, |among| among[nth] as usize);
                keys[count] = K::cut(key_of(values[at]));
                count += usize::from(!missing[at]);
            }
        }
    }
    count
}

/// The keys on either side of the cut that leaves the `wanted` least below it. It halves the range
/// of keys and counts, which unlike partitioning needs no branch and no store.
#[inline(always)]
fn neighbours<K: Key>(keys: &[K], [mut low, mut high]: [K; 2], wanted: usize) -> [K; 2] {
    // Both keys always lie from `low` to `high`.
    while low < high {
        for _ in 0..HALVINGS {
            let middle = low + ((high - low) >> 1);
            let count = count_up_to(keys, middle);
            if count == wanted {
                let [above, below] = ends_within(keys, [middle + K::one(), middle]);
                return [below, above];
            }
            high = std::hint::select_unpredictable(count > wanted, middle, high);
            low = std::hint::select_unpredictable(
                count > wanted,
                low,
                middle.wrapping_add(&K::one()),
            );
        }
        [low, high] = ends_within(keys, [low, high]);
    }
    [low; 2]
}

#[inline(always)]
fn count_up_to<K: Key>(keys: &[K], limit: K) -> usize {
    let mut total = 0;
    // So many cannot overflow a count that is as narrow as a key.
    for keys in keys.chunks(1 << 15) {
        let mut count = K::zero();
        for &key in &keys[..keys.len() / LANES * LANES] {
            count = count.wrapping_add(&K::cut(u64::from(key <= limit)));
        }
        total += count.as_() as usize;
    }
    total
}

/// The least key from `low` on, and the greatest up to `high`.
#[inline(always)]
fn ends_within<K: Key>(keys: &[K], [low, high]: [K; 2]) -> [K; 2] {
    let [mut least, mut greatest] = [K::max_value(), K::zero()];
    for &key in &keys[..keys.len() / LANES * LANES] {
        least = least.min(if key >= low { key } else { K::max_value() });
        greatest = greatest.max(if key <= high { key } else { K::zero() });
    }
    [least, greatest]
}
