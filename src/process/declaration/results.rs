//! The kinds of result that a process can declare.

use serde::Serialize;

use crate::array::DType;
use crate::reduce::{Operation, Term};

#[derive(Clone, Debug, Serialize)]
pub(crate) enum OutputForm {
    /// An array of this shape for each position, block or index.
    Item(Vec<usize>),
    /// The input's shape and axis order.
    LikeInput,
    /// An array for each series, whose axes come before those of the grid.
    OfSeries { groups: Option<usize>, item: Vec<usize> },
}

impl OutputForm {
    /// Of the axes that come before those of the grid.
    pub(crate) fn leading_shape(&self) -> Vec<usize> {
        match self {
            Self::OfSeries { groups, item } => groups.iter().chain(item).copied().collect(),
            _ => Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct OutputSpec {
    pub name: String,
    pub dtype: DType,
    pub form: OutputForm,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct RaggedSpec {
    pub name: String,
    pub dtype: DType,
    pub row_shape: Vec<usize>,
    /// The output that has the number of rows at each position.
    pub counts: usize,
}

/// What a reduction of candidates stands for.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct LocationSpec {
    pub operation: Operation,
    /// Of the values that compete.
    pub dtype: DType,
    /// The shape in which the positions are numbered.
    pub position_shape: Vec<usize>,
    /// A NaN is a missing value, and does not compete.
    pub skips_nan: bool,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct SummarySpec {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// Its values stay on disk.
    #[serde(skip)]
    pub is_large: bool,
}

/// How the engine itself fills a reduction from an input's rows.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct RowSource {
    pub input: usize,
    pub term: Term,
}
