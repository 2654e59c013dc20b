//! Exact quantiles of real numbers, with the bits of NumPy's `linear` method.
//!
//! [`Selector`] takes a series that is in memory, and [`Search`] goes over longer ones in passes.
//! A NaN makes all quantiles of its series NaN.
//!
//! ```
//! let mut selector = shardwise::quantiles::Selector::new(&[0.5, 1.0])?;
//! assert_eq!(selector.quantiles(&[7_u16, 1, 4, 2], None, None), Some(&[3.0, 7.0][..]));
//! # Ok::<(), shardwise::Error>(())
//! ```

mod keys;
mod search;
mod selector;

pub use search::Search;
pub use selector::Selector;

use self::keys::value_of;
use crate::array::{DType, Value};
use crate::error::{Error, Result};

fn check(q: &[f64]) -> Result<()> {
    match q.iter().find(|it| !(0.0..=1.0).contains(*it)) {
        Some(bad) => Err(Error::usage(format!("a quantile lies from 0 to 1, and {bad} does not"))),
        None if q.is_empty() => Err(Error::usage("no quantile is given")),
        None => Ok(()),
    }
}

/// Where a quantile lies among the sorted values.
#[derive(Clone, Copy)]
struct Place {
    /// Of the values on either side, from 0.
    ranks: [u64; 2],
    fraction: f64,
}

impl Place {
    /// `count` is not 0.
    #[inline]
    fn of(q: f64, count: u64) -> Self {
        let (last, at) = (count - 1, (count - 1) as f64 * q);
        let below = (at as u64).min(last);
        Self { ranks: [below, last.min(below + 1)], fraction: at - below as f64 }
    }

    /// The quantile, from the keys of the values on either side.
    #[inline]
    fn between(self, keys: [u64; 2], dtype: DType) -> f64 {
        let (low, high) = (value_of(keys[0], dtype), value_of(keys[1], dtype));
        // NumPy takes the difference in the values' own type. Where that overflows, this does not.
        let step = match (low, high) {
            (Value::Float(low), Value::Float(high)) => {
                let own = match dtype {
                    DType::F16 => half::f16::from_f32(high as f32 - low as f32).to_f64(),
                    DType::F32 => f64::from(high as f32 - low as f32),
                    _ => high - low,
                };
                if own.is_finite() { own } else { high - low }
            }
            _ => (keys[1] - keys[0]) as f64,
        };
        match self.fraction < 0.5 {
            true => low.float() + step * self.fraction,
            false => high.float() - step * (1.0 - self.fraction),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::array::Element;

    fn check_both<T: Element + PartialOrd + Into<f64>>(mut make: impl FnMut() -> T) {
        let rng = &mut fastrand::Rng::with_seed(5);
        for len in [1, 2, 17, 40, 333] {
            let values = Vec::from_iter((0..len).map(|_| make()));
            let missing = Vec::from_iter((0..len).map(|at| at > 0 && rng.u8(..5) == 0));
            let mut sorted =
                Vec::from_iter(values.iter().zip(&missing).filter(|it| !it.1).map(|it| *it.0));
            sorted.sort_by(|a, b| a.partial_cmp(b).unwrap());
            for q in [vec![rng.f64(), 0.0, 1.0], Vec::from_iter((0..20).map(|_| rng.f64()))] {
                let expected = Vec::from_iter(q.iter().map(|&q| {
                    let place = Place::of(q, sorted.len() as u64);
                    place.between(place.ranks.map(|it| keys::key_of(sorted[it as usize])), T::DTYPE)
                }));
                let mut selector = Selector::new(&q).unwrap();
                assert_eq!(selector.quantiles(&values, Some(&missing), None).unwrap(), expected);
                let mut search = Search::new(&q, T::DTYPE, 1, 300).unwrap();
                while !search.is_done() {
                    let mut counts = vec![0; search.counts_len()];
                    search.count(&values, Some(&missing), &mut counts);
                    search.narrow(&counts).unwrap();
                }
                assert_eq!(search.quantiles(0).unwrap(), expected);
            }
        }
    }

    #[test]
    fn both_ways_find_what_sorting_does() {
        let rng = &mut fastrand::Rng::with_seed(4);
        check_both(|| rng.i8(..));
        check_both(|| rng.u16(65533..));
        check_both(|| rng.i32(..));
        check_both(|| rng.f32() - 0.5);
        check_both(|| f64::from(rng.i8(-3..3)) * 0.1);
    }
}
