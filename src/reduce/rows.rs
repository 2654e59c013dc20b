//! Reducing an input's rows straight into an accumulator, a few columns at a time.
//!
//! A contribution as large as a frame would be written, read and cleared in main memory for every
//! unit. These columns' terms stay in the first-level cache instead.

use std::ops::{Add, Range};

use bytemuck::Pod;
use num_traits::AsPrimitive;
use serde::Serialize;

use super::combine::fold_rows;
use super::{Operation, RUN, ReductionSpec};
use crate::array::DType;

/// What each value gives to the reduction.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) enum Term {
    Value,
    /// The low and the high 32 bits of an integer's square.
    LowSquare,
    HighSquare,
}

/// Some of a unit's rows of one input.
pub(crate) struct Rows<'a> {
    pub term: Term,
    pub dtype: DType,
    pub rows: Vec<&'a [u8]>,
}

type Kernel = fn(&[&[u8]], &mut [u8]);

impl Rows<'_> {
    /// Whether values of `dtype` can give this term to this reduction, with nothing lost.
    pub(crate) fn can_reduce(term: Term, dtype: DType, spec: &ReductionSpec) -> bool {
        match spec.operation {
            Operation::Sum => kernel(term, dtype, spec.dtype).is_some(),
            Operation::Min | Operation::Max => term == Term::Value && dtype == spec.dtype,
        }
    }

    /// Fills a whole contribution, with the bits that an accumulator would take from these rows.
    pub(crate) fn reduce_all(&self, spec: &ReductionSpec, contribution: &mut [u8]) {
        let size = spec.dtype.size();
        for (start, terms) in (0..).step_by(RUN).zip(contribution.chunks_mut(RUN * size)) {
            self.reduce(spec.operation, spec.dtype, start..start + terms.len() / size, terms);
        }
    }

    /// Fills `terms`, which are of type `dtype`, with what all the rows give to these columns.
    pub(super) fn reduce(
        &self,
        operation: Operation,
        dtype: DType,
        columns: Range<usize>,
        terms: &mut [u8],
    ) {
        let bytes = columns.start * self.dtype.size()..columns.end * self.dtype.size();
        let rows = Vec::from_iter(self.rows.iter().map(|row| &row[bytes.clone()]));
        if operation == Operation::Sum {
            terms.fill(0);
            let kernel = kernel(self.term, self.dtype, dtype).expect("it was checked in `setup`");
            return kernel(&rows, terms);
        }
        terms.copy_from_slice(rows[0]);
        operation.compete(dtype, terms, &rows, false);
    }
}

/// A unit has fewer than 2^31 rows, so no sum of integers of 32 bits overflows here.
fn kernel(term: Term, from: DType, to: DType) -> Option<Kernel> {
    macro_rules! kernels {
        ($($dtype:ident $rust:ty),*) => {
            match (term, from, to) {
                $((Term::Value, DType::$dtype, DType::F64) => |rows, to| sum(rows, to, <$rust as AsPrimitive<f64>>::as_),
                (Term::Value, DType::$dtype, DType::I64) => |rows, to| sum(rows, to, |it: $rust| i64::from(it)),
                (Term::LowSquare, DType::$dtype, DType::U64) => |rows, to| sum(rows, to, |it: $rust| square(it) & 0xffff_ffff),
                (Term::HighSquare, DType::$dtype, DType::U64) => |rows, to| sum(rows, to, |it: $rust| square(it) >> 32),)*
                (Term::Value, DType::Bool, _) => return kernel(term, DType::U8, to),
                (Term::Value, DType::F32, DType::F64) => |rows, to| sum(rows, to, |it: f32| f64::from(it)),
                (Term::Value, DType::F64, DType::F64) => |rows, to| sum(rows, to, |it: f64| it),
                (Term::Value, _, DType::U64) if from.is_unsigned_integer() => return kernel(term, from, DType::I64),
                _ => return None,
            }
        };
    }
    Some(kernels!(U8 u8, U16 u16, U32 u32, I8 i8, I16 i16, I32 i32))
}

#[inline(always)]
fn square(value: impl Into<i64>) -> u64 {
    let size = value.into().unsigned_abs() as u32;
    u64::from(size) * u64::from(size)
}

#[inline(always)]
fn sum<S: Pod, T: Pod + Add<Output = T>>(rows: &[&[u8]], sums: &mut [u8], term: impl Fn(S) -> T) {
    fold_rows(sums, rows, |sum: T, value| sum + term(value));
}
