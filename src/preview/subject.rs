//! The array that a picture shows.

use crate::array::DType;

pub(super) struct Subject {
    pub name: String,
    pub long_name: Option<String>,
    pub units: Option<String>,
    pub axes: Vec<Axis>,
    pub dtype: DType,
    pub is_status: bool,
    pub path: String,
}

#[derive(Clone, Default)]
pub(super) struct Axis {
    pub len: usize,
    pub is_position: bool,
    pub name: String,
    pub units: Option<String>,
    /// One for each index, or none.
    pub values: Vec<f64>,
    /// One for each index, or none.
    pub labels: Vec<String>,
}
