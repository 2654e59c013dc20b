//! The calls that a foreign `setup` can make, as they arrive in JSON.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::means::Mean;
use crate::array::DType;
use crate::reduce::Operation;
use crate::source::ArrayPath;

pub(super) type Ties = Option<Vec<Option<isize>>>;

/// Each is the method of [`Plan`](crate::Plan) of that name. Inputs and reductions are given by
/// their numbers, and an array with no `dtype` is read in its own.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Request {
    Values {
        physical: bool,
    },
    StoredType {},
    StoredAxisNamed {
        name: String,
    },
    Dims {},
    Axis {
        name: String,
    },
    /// The name, length and chunk of each axis that the selection keeps.
    SelectedAxes {},
    Positions {
        dtype: Option<DType>,
    },
    Blocks {
        dtype: Option<DType>,
        shape: Option<Vec<usize>>,
        halo: Option<Vec<usize>>,
        edge: String,
    },
    Indices {
        shape: Vec<usize>,
    },
    Aligned {
        dtype: Option<DType>,
        path: ArrayPath,
        axes: Ties,
        by: Option<ArrayPath>,
    },
    Missing {
        input: usize,
    },
    /// The type of the input that this request would declare, and whether any of it can be missing.
    OwnType(Box<Request>),
    /// Whether any can be, in the arrays that have been declared so far.
    HasMissingValues {},
    /// These four give flags in the shape of the values, or nothing if none can be missing.
    MissingInSide {
        path: ArrayPath,
        axes: Ties,
        like_signal: bool,
    },
    MissingInMeasurement {
        input: usize,
        position: Vec<usize>,
    },
    MissingBesideBox {
        input: usize,
        start: Vec<usize>,
        shape: Vec<usize>,
    },
    MissingInReference {
        dtype: DType,
    },
    /// The reduction that is true where any value has competed for this minimum or maximum.
    TrackSeen {
        reduction: usize,
    },
    /// The results depend on the hook's masks, which the fingerprint must show.
    LeavesOutMissing {},
    Side {
        dtype: Option<DType>,
        path: ArrayPath,
        axes: Ties,
        like_signal: bool,
    },
    SideStrings {
        path: ArrayPath,
    },
    ReferenceMeasurement {
        dtype: Option<DType>,
    },
    /// The position of this number among the 1st, 2nd, 4th, ... that are not masked.
    SparsePosition {
        number: usize,
    },
    /// What an input has at a position.
    Measurement {
        input: usize,
        position: Vec<usize>,
    },
    /// What an input of blocks has beside a box of the first.
    BesideBox {
        input: usize,
        start: Vec<usize>,
        shape: Vec<usize>,
    },
    /// With no `item`, it is like the input.
    Output {
        dtype: DType,
        name: String,
        item: Option<Vec<usize>>,
    },
    Reduction {
        dtype: DType,
        name: String,
        shape: Vec<usize>,
        operation: Operation,
    },
    Ragged {
        dtype: DType,
        name: String,
        row: Vec<usize>,
    },
    RaggedLimit {
        bytes: usize,
    },
    /// That of a minimum or of a maximum.
    Location {
        dtype: DType,
        name: String,
        shape: Vec<usize>,
        operation: Operation,
    },
    Summary {
        dtype: DType,
        name: String,
        shape: Vec<usize>,
    },
    /// A summary that the engine is to set, from reductions that have been declared.
    Mean(Mean),
    /// One call can add to all the groups of a unit.
    ServesGroupsAtOnce {},
    /// The user has written a `finish`.
    OwnFinish {},
    AddRows {
        reduction: usize,
        input: usize,
    },
    Hide {
        name: String,
    },
    Describe {
        name: String,
        detail: Detail,
    },
    /// A coordinate along some axes of a result's item. Its values are bytes, or else labels.
    Coordinate {
        result: String,
        name: String,
        axes: Vec<usize>,
        attributes: BTreeMap<String, String>,
        dtype: DType,
        shape: Vec<usize>,
        values: Vec<u8>,
        labels: Option<Vec<String>>,
    },
    DependsOn {
        what: String,
        value: String,
    },
    PassNumber {},
    /// The job's seed, what tells this step and pass from its others, and whether it is updated.
    Seed {},
    HandedOn {
        name: String,
    },
    UnitSize {
        positions: usize,
    },
    MemoryMultiplier {
        multiplier: f64,
    },
    ReserveMemory {
        bytes: usize,
    },
    ReserveMemoryToFinish {
        bytes: usize,
    },
    Warn {
        message: String,
    },
}

/// Each is the method of [`Description`](crate::Description) of that name.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Detail {
    Units {
        units: String,
    },
    UnitsLikeInput {},
    MarksMissing {},
    LongName {
        long_name: String,
    },
    /// The values are the bits of floats, since JSON has no NaN.
    Axis {
        axis: usize,
        name: String,
        units: Option<String>,
        values: Option<Vec<u64>>,
        labels: Option<Vec<String>>,
    },
    AxisLikeSignal {
        axis: usize,
        signal_axis: usize,
    },
    AxisLikeInput {
        axis: usize,
        input_axis: usize,
    },
    AxisLikeBinnedSignal {
        axis: usize,
        signal_axis: usize,
        factor: usize,
    },
    AxesLikeSignal {},
}
