//! Reducing an input's rows straight into an accumulator, a few columns at a time.
//!
//! A contribution as large as a frame would be written, read and cleared in main memory for every
//! unit. These columns' terms stay in the first-level cache instead.

use std::ops::{Add, Range};

use bytemuck::Pod;
use num_traits::AsPrimitive;
use serde::Serialize;

use super::{Operation, RUN, ReductionSpec};
use crate::array::DType;
use crate::simd::widely_vectorised;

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

type Kernel = fn(&[&[u8]], Range<usize>, &mut [u8]);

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
        if operation == Operation::Sum {
            terms.fill(0);
            let kernel = kernel(self.term, self.dtype, dtype).expect("it was checked in `setup`");
            return kernel(&self.rows, columns, terms);
        }
        let bytes = columns.start * dtype.size()..columns.end * dtype.size();
        terms.copy_from_slice(&self.rows[0][bytes.clone()]);
        for row in &self.rows[1..] {
            operation.combine_all(dtype, terms, &row[bytes.clone()]);
        }
    }
}

/// A unit has fewer than 2^31 rows, so no sum of integers of 32 bits overflows here.
fn kernel(term: Term, from: DType, to: DType) -> Option<Kernel> {
    macro_rules! kernels {
        ($($dtype:ident $rust:ty),*) => {
            match (term, from, to) {
                $((Term::Value, DType::$dtype, DType::F64) => |rows, at, to| sum(rows, at, to, <$rust as AsPrimitive<f64>>::as_),
                (Term::Value, DType::$dtype, DType::I64) => |rows, at, to| sum(rows, at, to, |it: $rust| i64::from(it)),
                (Term::LowSquare, DType::$dtype, DType::U64) => |rows, at, to| sum(rows, at, to, |it: $rust| square(it) & 0xffff_ffff),
                (Term::HighSquare, DType::$dtype, DType::U64) => |rows, at, to| sum(rows, at, to, |it: $rust| square(it) >> 32),)*
                (Term::Value, DType::Bool, _) => return kernel(term, DType::U8, to),
                (Term::Value, DType::F32, DType::F64) => |rows, at, to| sum(rows, at, to, |it: f32| f64::from(it)),
                (Term::Value, DType::F64, DType::F64) => |rows, at, to| sum(rows, at, to, |it: f64| it),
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

/// Adds in the order of the rows.
#[inline(always)]
fn sum<S: Pod, T: Pod + Add<Output = T>>(
    rows: &[&[u8]],
    columns: Range<usize>,
    sums: &mut [u8],
    term: impl Fn(S) -> T,
) {
    let sums = bytemuck::cast_slice_mut::<_, T>(sums);
    let values = |row| &bytemuck::cast_slice::<u8, S>(row)[columns.clone()];
    widely_vectorised(
        #[inline(always)]
        || {
            let (groups, rest) = rows.as_chunks();
            for &[a, b, c, d] in groups {
                let all =
                    sums.iter_mut().zip(values(a)).zip(values(b)).zip(values(c)).zip(values(d));
                for ((((sum, &a), &b), &c), &d) in all {
                    *sum = *sum + term(a) + term(b) + term(c) + term(d);
                }
            }
            for &row in rest {
                sums.iter_mut()
                    .zip(values(row))
                    .for_each(|(sum, &value)| *sum = *sum + term(value));
            }
        },
    );
}
