//! Typed names for what a process declared. `setup` makes them and the hooks use them.

use std::marker::PhantomData;

use ndarray::{Dimension, IxDyn};
use num_complex::Complex64;

use crate::array::{Element, shape_text};
use crate::error::{Error, Result};

/// An array that the hook reads, as elements `T` in a view with dimension `D`.
#[derive(Clone, Debug)]
pub struct Input<T, D = IxDyn> {
    pub(super) index: usize,
    pub(super) shape: Vec<usize>,
    pub(super) position_shape: Vec<usize>,
    pub(super) signal_shape: Vec<usize>,
    pub(super) types: PhantomData<fn() -> (T, D)>,
}

impl<T, D> Input<T, D> {
    /// The whole array's shape, after `--select`.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The lengths of the position axes.
    pub fn position_shape(&self) -> &[usize] {
        &self.position_shape
    }

    /// The shape of one measurement.
    pub fn signal_shape(&self) -> &[usize] {
        &self.signal_shape
    }

    /// The number of elements in one measurement.
    pub fn signal_len(&self) -> usize {
        self.signal_shape.iter().product()
    }
}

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
        let (item, wanted) = (shape_text(item), D::NDIM.unwrap_or_default().saturating_sub(1));
        Error::input(format!(
            "each position has shape {item}, but the process expects {wanted} axes there"
        ))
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
