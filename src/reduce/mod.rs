//! Reductions whose bits do not depend on the order in which units arrive.

mod accumulator;
mod binned;
mod combine;
mod contribution;
mod extreme;
mod floats;
mod groups;
mod integers;
mod kept;
mod location;
mod packing;
mod rows;
mod stripe;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub(crate) use accumulator::Accumulator;
pub(crate) use contribution::{Addend, Contribution};
pub(crate) use groups::{GroupAddends, GroupSums, SumsByGroup};
pub(crate) use location::{Candidate, coordinates_of, keep_better, offered_values};
pub(crate) use rows::{Rows, Term};

use crate::array::{DType, Element, ElementVisitor, Value, bytes_of};

/// Words that are worked on while they are in the first-level cache. It is part of the packed form.
const RUN: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Operation {
    Sum,
    Min,
    Max,
}

impl Operation {
    /// The value that changes nothing when combined with another.
    pub(crate) fn identity<T: Element>(self) -> T {
        if self == Self::Sum { T::default() } else { extreme::identity(self) }
    }

    fn identity_bytes(self, dtype: DType) -> Vec<u8> {
        struct Identity(Operation);
        impl ElementVisitor for Identity {
            type Output = Vec<u8>;
            fn visit<T: Element>(self) -> Vec<u8> {
                bytes_of(&[self.0.identity::<T>()]).to_vec()
            }
        }
        dtype.dispatch(Identity(self))
    }

    /// `None` if an integer sum overflows.
    #[inline]
    pub(crate) fn combine<T: Element>(self, a: T, b: T) -> Option<T> {
        if self != Self::Sum {
            let is_beaten = extreme::beats(T::DTYPE, extreme::key(self, b), extreme::key(self, a));
            return Some(if is_beaten { b } else { a });
        }
        let add = |a, b| match (a, b) {
            (Value::Float(a), Value::Float(b)) => Some(Value::Float(a + b)),
            (Value::Signed(a), Value::Signed(b)) => a.checked_add(b).map(Value::Signed),
            (Value::Unsigned(a), Value::Unsigned(b)) => a.checked_add(b).map(Value::Unsigned),
            _ => None,
        };
        let (a, b) = (a.to_parts(), b.to_parts());
        T::from_parts((add(a.0, b.0)?, add(a.1, b.1)?))
    }
}

/// One reduction of a job. A sum's type is a 64-bit integer or float, or a complex of such floats.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ReductionSpec {
    pub name: String,
    pub operation: Operation,
    pub dtype: DType,
    pub shape: Vec<usize>,
}

impl ReductionSpec {
    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The bytes of its result, and of one unit's contribution.
    pub(crate) fn bytes(&self) -> usize {
        self.len() * self.dtype.size()
    }
}
