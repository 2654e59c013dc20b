//! The state of a run of one reduction's elements: what is locked, stored and sent in one piece.

use std::io::{self, Read};
use std::ops::Range;

use super::binned::BinnedSum;
use super::extreme::{self, Key};
use super::floats::FloatSums;
use super::integers::IntegerSums;
use super::{Addend, Operation, RUN, ReductionSpec};
use crate::array::{Buffer, DType, Element, ElementVisitor, elements, elements_mut, fill_with};

/// In elements, so that the stripes of several reductions of one frame go together. Integer sums
/// then fill one huge page. These lengths are part of the stored format.
const STRIPE_LEN: usize = 1 << 18;
const FLOAT_STRIPE_LEN: usize = 1 << 16;
/// Elements for which the stripes of all reductions are locked together. Every stripe starts one.
pub(super) const SPAN: usize = FLOAT_STRIPE_LEN / 2;
/// Elements that are added at a time.
pub(super) const STEP: usize = 2048;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Integers,
    Floats,
    Extremes,
}

impl ReductionSpec {
    fn kind(&self) -> Kind {
        match self.operation {
            Operation::Sum if self.dtype.part().is_float() => Kind::Floats,
            Operation::Sum => Kind::Integers,
            Operation::Min | Operation::Max => Kind::Extremes,
        }
    }

    /// The most that its state takes in memory.
    pub(super) fn state_bytes(&self) -> usize {
        match self.kind() {
            Kind::Floats => self.bytes() / 8 * FloatSums::BYTES_PER_SUM,
            Kind::Integers if self.dtype == DType::I64 => self.len() * 12,
            Kind::Integers | Kind::Extremes => self.bytes(),
        }
    }

    /// A sum of floats has about three digits in use, of six bytes each.
    pub(super) fn usual_packed_bytes(&self) -> usize {
        if self.kind() == Kind::Floats { self.bytes() / 8 * 20 } else { self.bytes() }
    }

    /// What its state takes in the plain form.
    pub(super) fn plain_bytes(&self) -> usize {
        match self.kind() {
            Kind::Floats => self.bytes() / 8 * size_of::<BinnedSum>(),
            Kind::Integers | Kind::Extremes => self.len() * 16,
        }
    }

    /// Each stripe's bytes of the result.
    pub(super) fn stripes(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let step = match self.kind() {
            Kind::Floats => 8 * FLOAT_STRIPE_LEN,
            Kind::Integers | Kind::Extremes => self.dtype.size() * STRIPE_LEN,
        };
        let end = self.bytes();
        (0..end).step_by(step).map(move |start| start..end.min(start + step))
    }
}

enum State {
    Integers(IntegerSums),
    Floats(FloatSums),
    /// The winners so far.
    Extremes(Buffer),
}

pub(super) struct Stripe {
    operation: Operation,
    dtype: DType,
    kind: Kind,
    /// Its bytes of the result, and of a contribution.
    pub bytes: Range<usize>,
    /// `None` while nothing has been added.
    state: Option<State>,
}

impl Stripe {
    pub(super) fn new(spec: &ReductionSpec, bytes: Range<usize>) -> Self {
        Self { operation: spec.operation, dtype: spec.dtype, kind: spec.kind(), bytes, state: None }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.state.is_none()
    }

    /// Moves the state to a stripe of its own.
    pub(super) fn take(&mut self) -> Self {
        Self { state: self.state.take(), bytes: self.bytes.clone(), ..*self }
    }

    fn new_state(&self) -> State {
        let len = self.bytes.len();
        match self.kind {
            Kind::Integers => State::Integers(IntegerSums::new(len / 8, self.dtype == DType::I64)),
            Kind::Floats => State::Floats(FloatSums::new(len / 8)),
            Kind::Extremes => State::Extremes(Buffer::zeroed(len)),
        }
    }

    pub(super) fn elements(&self) -> Range<usize> {
        self.bytes.start / self.dtype.size()..self.bytes.end / self.dtype.size()
    }

    /// Adds the step of its elements that begins at `start` in the reduction.
    /// A contribution is left blank there.
    pub(super) fn add_step(&mut self, start: usize, addend: &mut Addend<'_>, scratch: &mut Buffer) {
        let (size, columns) = (self.dtype.size(), start..self.elements().end.min(start + STEP));
        let bytes = columns.start * size..columns.end * size;
        let terms = match addend {
            _ if columns.is_empty() => return,
            Addend::Nothing => return,
            Addend::FromHook(contribution) => &contribution.bytes[bytes.clone()],
            Addend::FromInput(rows) => {
                rows.reduce(self.operation, self.dtype, columns, scratch.reuse(bytes.len()));
                scratch
            }
        };
        if self.is_empty() {
            let mut state = self.new_state();
            if let State::Extremes(best) = &mut state {
                fill_with(best, &self.operation.identity_bytes(self.dtype));
            }
            self.state = Some(state);
        }
        let offset = bytes.start - self.bytes.start;
        match self.state.as_mut().expect("it has just been made") {
            State::Integers(sums) => sums.add(offset / 8, elements(terms)),
            State::Floats(sums) => sums.add(offset / 8, elements(terms)),
            State::Extremes(best) => {
                self.operation.combine_all(self.dtype, &mut best[offset..][..terms.len()], terms);
            }
        }
        if let Addend::FromHook(contribution) = addend {
            contribution.clear(bytes);
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        if let Some(state) = other.state {
            self.merge_state(state);
        }
    }

    fn merge_state(&mut self, other: State) {
        match (&mut self.state, other) {
            (Some(State::Integers(sums)), State::Integers(more)) => sums.merge(&more),
            (Some(State::Floats(sums)), State::Floats(more)) => sums.merge(more),
            (Some(State::Extremes(best)), State::Extremes(rivals)) => {
                self.operation.combine_all(self.dtype, best, &rivals);
            }
            (empty, other) => *empty = Some(other),
        }
    }

    /// Fills its bytes of the result. An integer sum that does not fit is returned, with its number
    /// in the reduction.
    pub(super) fn finish(&self, result: &mut [u8]) -> Result<(), (usize, i128)> {
        match &self.state {
            Some(State::Integers(sums)) => result.copy_from_slice(
                sums.values().map_err(|(at, sum)| (self.bytes.start / 8 + at, sum))?,
            ),
            Some(State::Floats(sums)) => sums.values(elements_mut(result)),
            Some(State::Extremes(best)) => {
                result.copy_from_slice(best);
                if self.dtype.part().is_float() {
                    self.dtype.dispatch(Keys(self.operation, KeyConversion::Settle(result)));
                }
            }
            None if self.kind == Kind::Extremes => {
                self.dtype.dispatch(Keys(self.operation, KeyConversion::Decode(&[], result)));
            }
            None => result.fill(0),
        }
        Ok(())
    }

    /// An empty stripe gives no bytes.
    pub(super) fn pack(&self, packed: &mut Vec<u8>) {
        match &self.state {
            Some(State::Integers(sums)) => sums.pack(packed),
            Some(State::Floats(sums)) => sums.pack(packed),
            Some(State::Extremes(best)) => packed.extend_from_slice(best),
            None => {}
        }
    }

    /// `None` if those are not this stripe's bytes.
    pub(super) fn add_packed(&mut self, packed: &[u8]) -> Option<()> {
        if packed.is_empty() {
            return Some(());
        }
        if let Some(State::Integers(sums)) = &mut self.state {
            return sums.add_packed(packed);
        }
        let mut state = self.new_state();
        match &mut state {
            State::Integers(sums) => sums.add_packed(packed)?,
            State::Floats(sums) => sums.unpack(packed)?,
            State::Extremes(best) if best.len() == packed.len() => best.copy_from_slice(packed),
            State::Extremes(_) => return None,
        }
        self.merge_state(state);
        Some(())
    }

    pub(super) fn add_plain(&mut self, plain: &mut impl Read) -> io::Result<()> {
        let mut state = self.new_state();
        match &mut state {
            State::Integers(sums) => sums.read_plain(plain)?,
            State::Floats(sums) => sums.read_plain(plain)?,
            State::Extremes(best) => {
                let (mut keys, mut is_empty) = ([Key::default(); RUN], true);
                for run in best.chunks_mut(RUN * self.dtype.size()) {
                    let keys = &mut keys[..run.len() / self.dtype.size()];
                    plain.read_exact(bytemuck::cast_slice_mut(keys))?;
                    is_empty &= keys.iter().all(|&key| key == Key::default());
                    self.dtype.dispatch(Keys(self.operation, KeyConversion::Decode(keys, run)));
                }
                if is_empty {
                    return Ok(());
                }
            }
        }
        self.merge_state(state);
        Ok(())
    }
}

/// Between winners and their keys.
struct Keys<'a>(Operation, KeyConversion<'a>);

enum KeyConversion<'a> {
    /// Past the end of the keys, each value is that of no contribution at all.
    Decode(&'a [Key], &'a mut [u8]),
    /// Makes every NaN the same one, since which has won depends on the order.
    Settle(&'a mut [u8]),
}

impl ElementVisitor for Keys<'_> {
    type Output = ();
    fn visit<T: Element>(self) {
        let Self(operation, task) = self;
        match task {
            KeyConversion::Decode(keys, values) => {
                let keys = keys.iter().copied().chain(std::iter::repeat(Key::default()));
                for (value, key) in elements_mut::<T>(values).iter_mut().zip(keys) {
                    *value = extreme::value(operation, key);
                }
            }
            KeyConversion::Settle(values) => {
                #[expect(clippy::eq_op, reason = "only a NaN differs from itself")]
                for value in elements_mut::<T>(values).iter_mut().filter(|value| **value != **value)
                {
                    *value = extreme::value(operation, extreme::key(operation, *value));
                }
            }
        }
    }
}
