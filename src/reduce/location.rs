//! Where a minimum or maximum lies, found as an ordinary maximum of pairs.
//!
//! Complex numbers compare by real part first. So the real part ranks the value, and the imaginary
//! part falls as the position rises, which lets the first position win a tie.

use num_complex::Complex;

use super::{Operation, extreme};
use crate::array::{Buffer, DType, Element, Value, elements, elements_mut};

pub(crate) type Candidate = Complex<i64>;

/// `T` is not complex. As in NumPy, a NaN wins, and zeros of either sign tie.
#[inline]
pub(crate) fn keep_better<T: Element>(
    best: &mut Candidate,
    operation: Operation,
    value: T,
    position: usize,
) {
    let is_zero = matches!(value.to_parts().0, Value::Float(x) if x == 0.0);
    let [key, _] = extreme::key(operation, if is_zero { T::default() } else { value });
    let rival = Candidate::new((key ^ 1 << 63) as i64, !(position as i64));
    if (rival.re, rival.im) > (best.re, best.im) {
        *best = rival;
    }
}

/// The values with which the candidates compete, as floats.
pub(crate) fn offered_values(
    candidates: &[u8],
    operation: Operation,
    dtype: DType,
) -> impl ExactSizeIterator<Item = f64> {
    elements::<Candidate>(candidates).iter().map(move |candidate| {
        let key = candidate.re as u64 ^ 1 << 63;
        match Value::from_sort_key(extreme::oriented(operation, key), dtype) {
            Value::Float(value) => value,
            Value::Signed(value) => value as f64,
            Value::Unsigned(value) => value as f64,
        }
    })
}

/// Each winner's index in `shape`, as `i64`. All are -1 where no position has competed.
pub(crate) fn coordinates_of(winners: &[u8], shape: &[usize]) -> Buffer {
    let winners = elements::<Candidate>(winners);
    let mut all = Buffer::zeroed(winners.len() * shape.len() * size_of::<i64>());
    let nobody: Candidate = Operation::Max.identity();
    for (index, winner) in elements_mut::<i64>(&mut all).chunks_mut(shape.len().max(1)).zip(winners)
    {
        if *winner == nobody {
            index.fill(-1);
            continue;
        }
        let mut position = !winner.im;
        for (coordinate, &len) in index.iter_mut().zip(shape).rev() {
            *coordinate = position % len as i64;
            position /= len as i64;
        }
    }
    all
}
