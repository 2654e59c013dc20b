//! Typed names for what a process declared. `setup` makes them and the hooks use them.

use std::marker::PhantomData;

use ndarray::{Dimension, IxDyn};
use num_complex::Complex64;

use crate::array::{Element, shape_text};
use crate::error::{Error, Result};

/// A result that each unit writes its own part of.
#[derive(Clone, Debug)]
pub struct Output<T, D = IxDyn> {
    pub(super) index: usize,
    pub(super) name: String,
    /// The shape for one position; `None` for a result shaped like the block.
    pub(super) item: Option<Vec<usize>>,
    pub(super) types: PhantomData<fn() -> (T, D)>,
}

/// A sum, minimum or maximum that every unit contributes to.
#[derive(Clone, Debug)]
pub struct Reduction<T, D = IxDyn> {
    pub(super) index: usize,
    pub(super) name: String,
    pub(super) operation: crate::reduce::Operation,
    pub(super) dim: D,
    pub(super) types: PhantomData<fn() -> T>,
}

/// A result that [`Process::finish`](super::Process::finish) writes.
#[derive(Clone, Debug)]
pub struct Summary<T, D = IxDyn> {
    pub(super) index: usize,
    pub(super) name: String,
    pub(super) dim: D,
    pub(super) types: PhantomData<fn() -> T>,
}

/// A type wide enough to sum in: `i64`, `u64`, `f64` or `Complex64`.
#[diagnostic::on_unimplemented(
    message = "sums are kept in `i64`, `u64`, `f64` or `Complex64`, not `{Self}`"
)]
pub trait Summable: Element {}

impl Summable for i64 {}
impl Summable for u64 {}
impl Summable for f64 {}
impl Summable for Complex64 {}

/// The dimension of a view of an array of `shape`. `Ix1` flattens any shape.
pub(super) fn whole_dim<D: Dimension>(shape: &[usize]) -> Result<D> {
    let flat = || D::from_dimension(&IxDyn(&[shape.iter().product()]));
    D::from_dimension(&IxDyn(shape)).or_else(flat).ok_or_else(|| {
        let (shape, wanted) = (shape_text(shape), D::NDIM.unwrap_or_default());
        Error::input(format!("its shape is {shape}, but the process expects {wanted} axes"))
    })
}

/// The dimension of a view of `count` items. `Ix2` flattens each, and `Ix1` takes single values.
pub(super) fn rows_dim<D: Dimension>(count: usize, item: &[usize]) -> Result<D> {
    let item_len = item.iter().product();
    let shape = match D::NDIM {
        Some(1) if item_len == 1 => vec![count],
        Some(2) => vec![count, item_len],
        _ => [&[count], item].concat(),
    };
    D::from_dimension(&IxDyn(&shape)).ok_or_else(|| {
        let (shape, fitting) = (shape_text(item), item.len() + 1);
        Error::input(match D::NDIM {
            Some(axes @ 1..) => format!(
                "each position has shape {shape}, but the process expects {} axes there (its \
                 handle has Ix{axes}, where Ix{fitting} would fit)",
                axes - 1
            ),
            _ => format!("a view has an axis of rows, so use Ix{fitting} and not Ix0"),
        })
    })
}

/// Refuses a value of another shape than its result's. Broadcasting would hide mistakes.
pub(super) fn check_shape(name: &str, given: &[usize], expected: &[usize]) -> Result<()> {
    if given == expected {
        return Ok(());
    }
    let (given, expected) = (shape_text(given), shape_text(expected));
    Err(Error::new(format!("'{name}' takes an array of shape {expected}, not {given}")))
}
