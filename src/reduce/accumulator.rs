//! The running state of all of a job's reductions.

use bytemuck::{cast_slice, cast_slice_mut};

use super::binned::BinnedSum;
use super::extreme::{self, Key};
use super::{Operation, ReductionSpec};
use crate::array::{
    Buffer, DType, Element, ElementVisitor, elements, elements_mut, shape_text, unravel,
};
use crate::error::{Error, Result};

/// An `i128` as its bytes, which need no more alignment than a [`Buffer`] has.
type WideInteger = [u8; 16];

/// What each element of a reduction keeps. For every kind, zeros are the empty state.
#[derive(Clone, Copy)]
enum State {
    Binned,
    Wide,
    Extreme,
}

impl ReductionSpec {
    fn state(&self) -> State {
        match self.operation {
            Operation::Sum if self.dtype.part().is_float() => State::Binned,
            Operation::Sum => State::Wide,
            Operation::Min | Operation::Max => State::Extreme,
        }
    }

    fn state_bytes(&self) -> usize {
        self.len()
            * match self.state() {
                State::Binned => size_of::<BinnedSum>() * (self.dtype.size() / size_of::<f64>()),
                State::Wide => size_of::<WideInteger>(),
                State::Extreme => size_of::<Key>(),
            }
    }
}

/// The states of some reductions, end to end. Its bytes are what a shard stores.
pub(crate) struct Accumulator {
    specs: Vec<ReductionSpec>,
    state: Buffer,
}

impl Accumulator {
    pub(crate) fn new(specs: &[ReductionSpec]) -> Self {
        Self { specs: specs.to_vec(), state: Buffer::zeroed(Self::bytes_for(specs)) }
    }

    pub(crate) fn bytes_for(specs: &[ReductionSpec]) -> usize {
        specs.iter().map(ReductionSpec::state_bytes).sum()
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.state
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.state
    }

    fn place(&self, index: usize) -> std::ops::Range<usize> {
        let start = Self::bytes_for(&self.specs[..index]);
        start..start + self.specs[index].state_bytes()
    }

    /// Adds one unit's contribution to reduction `index`.
    pub(crate) fn add(&mut self, index: usize, contribution: &[u8]) {
        let place = self.place(index);
        let (spec, state) = (&self.specs[index], &mut self.state[place]);
        match spec.state() {
            _ if state.is_empty() => {}
            State::Binned => {
                let sums = cast_slice_mut::<_, BinnedSum>(state).iter_mut();
                sums.zip(elements::<f64>(contribution)).for_each(|(sum, &term)| sum.add(term));
            }
            State::Wide if spec.dtype == DType::I64 => {
                add_wide(state, elements::<i64>(contribution).iter().map(|&term| term.into()));
            }
            State::Wide => {
                add_wide(state, elements::<u64>(contribution).iter().map(|&term| term.into()))
            }
            State::Extreme => {
                spec.dtype.dispatch(Challenge(spec.operation, cast_slice_mut(state), contribution))
            }
        }
    }

    /// Adds everything in `other`, and leaves that empty.
    pub(crate) fn absorb(&mut self, other: &mut Self) {
        for index in 0..self.specs.len() {
            let place = self.place(index);
            let (ours, theirs) = (&mut self.state[place.clone()], &other.state[place]);
            match self.specs[index].state() {
                _ if ours.is_empty() => {}
                State::Binned => {
                    let sums = cast_slice_mut::<_, BinnedSum>(ours).iter_mut();
                    sums.zip(cast_slice(theirs)).for_each(|(sum, &more)| sum.merge(more));
                }
                State::Wide => {
                    add_wide(ours, cast_slice(theirs).iter().map(|&wide| i128::from_ne_bytes(wide)))
                }
                State::Extreme => {
                    let keys = cast_slice_mut::<_, Key>(ours).iter_mut();
                    for (key, &rival) in keys.zip(cast_slice::<_, Key>(theirs)) {
                        if extreme::beats(self.specs[index].dtype, rival, *key) {
                            *key = rival;
                        }
                    }
                }
            }
        }
        other.state.fill(0);
    }

    /// Whether reduction `index` is a minimum or maximum to which nothing was added. An unsigned
    /// maximum of 0 has the empty state too, so for such types the answer is no.
    pub(crate) fn is_surely_empty(&self, index: usize) -> bool {
        let (spec, state) = (&self.specs[index], &self.state[self.place(index)]);
        spec.operation != Operation::Sum
            && !state.is_empty()
            && state.iter().all(|&byte| byte == 0)
            && spec.dtype.dispatch(WeakestKey(spec.operation)) != Key::default()
    }

    /// The value of reduction `index`, in its own type.
    pub(crate) fn result(&self, index: usize) -> Result<Buffer> {
        let (spec, state) = (&self.specs[index], &self.state[self.place(index)]);
        let mut result = Buffer::zeroed(spec.bytes());
        match spec.state() {
            _ if state.is_empty() => {}
            State::Binned => {
                let sums = cast_slice::<_, BinnedSum>(state).iter().map(BinnedSum::value);
                elements_mut(&mut result).iter_mut().zip(sums).for_each(|(slot, sum)| *slot = sum);
            }
            State::Wide if spec.dtype == DType::I64 => narrow::<i64>(spec, state, &mut result)?,
            State::Wide => narrow::<u64>(spec, state, &mut result)?,
            State::Extreme => {
                spec.dtype.dispatch(Winners(spec.operation, cast_slice(state), &mut result))
            }
        }
        Ok(result)
    }
}

fn add_wide(state: &mut [u8], terms: impl Iterator<Item = i128>) {
    for (sum, term) in cast_slice_mut::<_, WideInteger>(state).iter_mut().zip(terms) {
        *sum = (i128::from_ne_bytes(*sum) + term).to_ne_bytes();
    }
}

fn narrow<T: Element + TryFrom<i128>>(
    spec: &ReductionSpec,
    state: &[u8],
    result: &mut [u8],
) -> Result<()> {
    let sums = cast_slice(state).iter().map(|&wide| i128::from_ne_bytes(wide));
    for (at, (slot, sum)) in elements_mut::<T>(result).iter_mut().zip(sums).enumerate() {
        *slot = T::try_from(sum).map_err(|_| {
            let (name, at) = (&spec.name, shape_text(&unravel(at, &spec.shape)));
            Error::new(format!(
                "the sum '{name}' is {sum} at {at}, which does not fit in {}",
                spec.dtype
            ))
        })?;
    }
    Ok(())
}

struct Challenge<'a>(Operation, &'a mut [Key], &'a [u8]);

impl ElementVisitor for Challenge<'_> {
    type Output = ();
    fn visit<T: Element>(self) {
        for (key, &value) in self.1.iter_mut().zip(elements::<T>(self.2)) {
            let rival = extreme::key(self.0, value);
            if extreme::beats(T::DTYPE, rival, *key) {
                *key = rival;
            }
        }
    }
}

struct WeakestKey(Operation);

impl ElementVisitor for WeakestKey {
    type Output = Key;
    fn visit<T: Element>(self) -> Key {
        extreme::key(self.0, self.0.identity::<T>())
    }
}

struct Winners<'a>(Operation, &'a [Key], &'a mut [u8]);

impl ElementVisitor for Winners<'_> {
    type Output = ();
    fn visit<T: Element>(self) {
        for (slot, &key) in elements_mut::<T>(self.2).iter_mut().zip(self.1) {
            *slot = extreme::value(self.0, key);
        }
    }
}

#[cfg(test)]
mod tests {
    use num_complex::Complex32;

    use super::*;
    use crate::array::bytes_of;

    /// Gives each value to an accumulator of its own, and joins them.
    fn reduce<T: Element>(operation: Operation, values: &[T]) -> Result<T> {
        let specs = [ReductionSpec { name: "r".into(), operation, dtype: T::DTYPE, shape: vec![] }];
        let (mut total, mut part) = (Accumulator::new(&specs), Accumulator::new(&specs));
        for value in values {
            part.add(0, bytes_of(&[*value]));
            total.absorb(&mut part);
        }
        Ok(elements(&total.result(0)?)[0])
    }

    #[test]
    fn integer_sums_are_exact_or_an_error() {
        assert_eq!(reduce(Operation::Sum, &[i64::MAX, 5, -7]), Ok(i64::MAX - 2));
        let error = reduce(Operation::Sum, &[u64::MAX, 1]).unwrap_err();
        assert!(error.to_string().contains("18446744073709551616"));
    }

    #[test]
    fn extremes_follow_numpy() {
        assert_eq!(reduce(Operation::Min, &[3_i8, -128, 7]), Ok(-128));
        assert_eq!(reduce(Operation::Max, &[i64::MIN]), Ok(i64::MIN));
        assert_eq!(reduce(Operation::Min, &[u64::MAX]), Ok(u64::MAX));
        assert_eq!(reduce(Operation::Max, &[-2.5_f32, -1.5]), Ok(-1.5));
        assert!(reduce(Operation::Min, &[1.0, f64::NAN, 0.0]).unwrap().is_nan());
        assert!(reduce::<f64>(Operation::Max, &[]).unwrap().is_nan());
        assert!(reduce(Operation::Min, &[0.0_f64, -0.0, 0.0]).unwrap().is_sign_negative());
        let values =
            [Complex32::new(1.0, 9.0), Complex32::new(2.0, -1.0), Complex32::new(2.0, 0.5)];
        assert_eq!(reduce(Operation::Max, &values), Ok(values[2]));
        assert_eq!(reduce(Operation::Min, &values), Ok(values[0]));
    }

    #[test]
    fn the_sign_of_a_zero_real_part_does_not_outweigh_the_imaginary_part() {
        let (low, high) = (Complex32::new(0.0, 1.0), Complex32::new(-0.0, 5.0));
        for [a, b] in [[low, high], [high, low]] {
            assert_eq!(reduce(Operation::Min, &[a, b]), Ok(low));
            assert_eq!(reduce(Operation::Max, &[a, b]), Ok(high));
            assert_eq!(Operation::Min.combine(a, b), Some(low));
        }
    }
}
