//! What an output of shardwise's own says of a result, beyond its attributes.
//!
//! A `_FillValue` is all that other programs can be told. But a valid integer may have that value
//! too, and outputs before format 3 have none. So the job's record and its `/status` decide here.

use serde::Deserialize;

use crate::array::{AxisCuts, Buffer, DType, Grid, LazyArray, Region, ResultAxis, ravel, unravel};
use crate::error::{Error, Result};
use crate::source::{ArrayPath, Declared, DeclaredMask, Selection};

pub(crate) const FORMAT_ATTRIBUTE: &str = "shardwise_format";
pub(crate) const RECORD: &str = "shardwise/record";
const MAX_RECORD_BYTES: usize = 256 << 20;
const DONE: u8 = 1;

/// The parts of the record that every format version has alike; see `output::Record`.
#[derive(Deserialize)]
struct Record {
    manifest: Manifest,
    counts: Counts,
    metadata: Option<Metadata>,
}

#[derive(Deserialize)]
struct Counts {
    done: usize,
}

#[derive(Deserialize)]
struct Manifest {
    geometry: Layout,
}

#[derive(Deserialize)]
struct Layout {
    grid: Grid,
    /// The last is the status.
    columns: Vec<Column>,
    #[serde(default)]
    ragged: Vec<Ragged>,
}

#[derive(Deserialize)]
struct Ragged {
    path: String,
    /// The number of the column of its counts.
    counts: usize,
}

#[derive(Deserialize)]
struct Column {
    path: String,
    #[serde(default)]
    axes: Vec<ResultAxis>,
    #[serde(default)]
    marks: Marks,
}

#[derive(Default, Deserialize)]
struct Marks {
    #[serde(default)]
    attributes: serde_json::Map<String, serde_json::Value>,
}

#[derive(Deserialize)]
struct Metadata {
    fields: Vec<Field>,
    usid: Option<UsidGroup>,
}

#[derive(Deserialize)]
struct UsidGroup {
    mains: Vec<MainDataset>,
}

/// A view of a column, with all of its axes but the first made one.
#[derive(Deserialize)]
struct MainDataset {
    path: String,
    column: usize,
}

#[derive(Deserialize)]
struct Field {
    path: String,
    #[serde(default)]
    fill_is_inexact: bool,
    /// The path and the axes of each, and whether it is of positions.
    #[serde(default)]
    masks: Vec<(String, Vec<usize>, bool)>,
    /// The path of its counts, if it is a ragged result of an earlier stage.
    counts: Option<String>,
}

/// Adds to what the attributes of the result at `path` declare. `locate` names the output's arrays.
pub(super) fn declare(declared: &mut Declared, path: &str, locate: impl Fn(&str) -> ArrayPath) {
    if let Err(error) = try_to_declare(declared, path, locate) {
        declared.problem = Some(error.within("the record of the job that wrote it cannot be read"));
    }
}

fn try_to_declare(
    declared: &mut Declared,
    path: &str,
    locate: impl Fn(&str) -> ArrayPath,
) -> Result<()> {
    let Record { manifest: Manifest { geometry: layout }, counts, metadata } =
        read(&locate(RECORD))?;
    let mut mains = metadata.iter().flat_map(|it| &it.usid).flat_map(|usid| &usid.mains);
    let viewed = mains.find(|it| it.path == path).and_then(|it| layout.columns.get(it.column));
    let path = viewed.map_or(path, |column| &column.path);
    declared.is_ragged = layout.ragged.iter().any(|result| result.path == path);
    let mut counts_of_rows = layout.ragged.iter().filter_map(|it| layout.columns.get(it.counts));
    declared.counts_rows = counts_of_rows.any(|column| column.path == path);
    let status = layout.columns.last().ok_or_else(|| Error::input("it has no status"))?;
    let column = layout.columns.iter().find(|column| column.path == path);
    let has_blocks = matches!(status.axes[..], [ResultAxis::Cell(_), ..]);
    let along = |cuts: &AxisCuts| if has_blocks { cuts.cell_count() } else { cuts.len() };
    let positions: usize = layout.grid.axes.iter().map(along).product();
    if let (Some(column), true) = (column, counts.done < positions) {
        declared.masks.push(not_done_in_file(&layout.grid, column, status, locate(&status.path))?);
    }
    let fields = metadata.map(|metadata| metadata.fields);
    let field = fields.iter().flatten().find(|field| field.path == path);
    declared.is_ragged |= field.is_some_and(|field| field.counts.is_some());
    declared.counts_rows |= fields.iter().flatten().any(|it| it.counts.as_deref() == Some(path));
    for (mask, axes, is_of_positions) in field.iter().flat_map(|field| &field.masks) {
        if viewed.is_some_and(|it| it.axes.len() > 2) && axes.iter().any(|&axis| axis > 0) {
            let problem = format!("its mask lies along axes that it has made one; name /{path}");
            declared.problem = Some(Error::input(problem));
            continue;
        }
        let mask = DeclaredMask::in_file(format!("the mask /{mask}"), axes.clone(), &locate(mask));
        declared.masks.push(if *is_of_positions { mask.of_positions() } else { mask });
    }
    // A job that is not finished has no fields yet.
    let of_column = column.is_some_and(|it| !it.marks.attributes.contains_key("_FillValue"));
    if field.map_or(of_column, |field| field.fill_is_inexact) {
        declared.attributes.remove("_FillValue");
    }
    Ok(())
}

fn read(path: &ArrayPath) -> Result<Record> {
    let stored = LazyArray::from(Selection::whole(crate::source::open(path)?));
    let whole = Region::whole(&stored.shape);
    if stored.dtype != DType::U8 || whole.len() > MAX_RECORD_BYTES {
        return Err(Error::input("it is no text of at most 256 MiB"));
    }
    let mut bytes = vec![0; whole.len()];
    stored.read(&whole, &mut bytes)?;
    serde_json::from_slice(&bytes).map_err(Error::input)
}

fn not_done_in_file(
    grid: &Grid,
    column: &Column,
    status: &Column,
    path: ArrayPath,
) -> Result<DeclaredMask> {
    if along_grid(&column.axes).len() != grid.axes.len() {
        return Err(Error::input("its result does not lie along its grid"));
    }
    let path = path.absolute();
    let states = move || Ok(Selection::whole(crate::source::open(&path)?).into());
    Ok(not_done(grid, &column.axes, &status.axes, states))
}

fn along_grid(axes: &[ResultAxis]) -> Vec<usize> {
    (0..axes.len()).filter(|&axis| !matches!(axes[axis], ResultAxis::Whole(_))).collect()
}

/// The elements of a result whose position or block is pending, failed or masked. `states` opens
/// the status.
pub(crate) fn not_done(
    grid: &Grid,
    result_axes: &[ResultAxis],
    status_axes: &[ResultAxis],
    states: impl Fn() -> Result<LazyArray> + Send + Sync + 'static,
) -> DeclaredMask {
    let (grid, axes) = (grid.clone(), along_grid(result_axes));
    // Otherwise it has all the elements of each block, and the status has one.
    let is_alike = axes.iter().map(|&axis| &result_axes[axis]).eq(status_axes);
    let open = move || {
        let states = states()?;
        let shape = if is_alike { states.shape.clone() } else { grid.shape() };
        if states.dtype != DType::U8 || states.shape.len() != grid.axes.len() {
            return Err(Error::input("the /status of its job has been changed"));
        }
        let grid = grid.clone();
        Ok(states.derive(Some(DType::Bool), shape, move |states, region, marks| {
            if is_alike {
                states.read(region, marks)
            } else {
                of_blocks(&grid, states, region, marks)
            }?;
            marks.iter_mut().for_each(|mark| *mark = u8::from(*mark != DONE));
            Ok(())
        }))
    };
    DeclaredMask::new("its /status".into(), axes, open).of_positions()
}

/// Gives each element of a box the state of its block.
fn of_blocks(
    grid: &Grid,
    states: &LazyArray,
    region: &Region,
    mut target: &mut [u8],
) -> Result<()> {
    let (cells, mut held) = (grid.cells_touching(region), Buffer::default());
    states.read(&cells, held.reuse(cells.len()))?;
    let cells_along = |axis: usize| {
        let lengths = cells.range(axis).map(|cell| {
            let (own, wanted) = (grid.axes[axis].cell(cell), region.range(axis));
            own.end.min(wanted.end) - own.start.max(wanted.start)
        });
        Vec::from_iter(lengths.enumerate().flat_map(|(cell, len)| std::iter::repeat_n(cell, len)))
    };
    let along = Vec::from_iter((0..region.shape.len()).map(cells_along));
    let (last, outer) = along.split_last().expect("a result for each block would be alike");
    let lines = &region.shape[..outer.len()];
    for line in 0..lines.iter().product() {
        let cell = unravel(line, lines).into_iter().zip(outer).map(|(at, cells)| cells[at]);
        let first = ravel(cell.chain([0]).zip(cells.shape.iter().copied()));
        let line = target.split_off_mut(..last.len()).expect("the lines fill it");
        line.iter_mut().zip(last).for_each(|(state, cell)| *state = held[first + cell]);
    }
    Ok(())
}
