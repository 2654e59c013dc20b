//! Cutting a job into units. It never depends on memory, ranks or threads.

use super::groups::{modest_groups, most_groups_in_a_unit};
use crate::array::{AxisCuts, DType, Grid, leading_box, shape_text};
use crate::error::{Error, ErrorKind, Result};
use crate::option::names::{SELECT, UNIT_SIZE};
use crate::output::{Column, Marks, RaggedResult, ResultAxis, ResultLayout, Total, result_path};
use crate::process::{Declaration, Domain, OutputForm};
use crate::reduce::{Accumulator, ReductionSpec};
use crate::source::Selection;

/// Small enough to stay in cache, large enough that a unit's bookkeeping costs nothing.
const UNIT_BYTES: usize = 1 << 20;
/// A small input is cut finer, so that it still spreads over many ranks.
const MIN_UNITS: usize = 256;
/// A quick hook does less than this sooner than a unit is stored.
const QUICK_UNIT_BYTES: usize = 128 << 10;
/// Such a hook asks for fewer units. So does a reduction far larger than a position, since every
/// unit adds to all of it.
const FEW_UNITS: usize = 16;
/// Adding a unit to a sum of floats costs as much as so many rows. It gets them, if that leaves as many units.
const FLOAT_SUM_ROWS: usize = 8;
/// The most that such a unit should take, less half its contributions, and how many times the size
/// of an accumulator is enough.
const LARGE_UNIT_BYTES: usize = 320 << 20;
const LARGE_UNIT_WEIGHT: usize = 8;
/// A chain does not take over a step's units if the other steps would make them larger than this.
const MAX_CHAIN_UNIT_BYTES: usize = 256 << 20;
/// Units read together where each one alone would be thousands of short runs of a file.
const UNITS_PER_SCATTERED_READ: usize = 32;
/// Rank 0 keeps a few hundred bytes for each unit.
const MAX_UNITS: usize = 50_000_000;
/// A unit's part of a result is one HDF5 chunk.
const MAX_UNIT_BYTES: usize = u32::MAX as usize;
/// Tiles of changing lengths are listed one by one, in the grid and in the manifest.
const BYTES_PER_UNEVEN_TILE: u64 = 128;
/// So few cost nothing, and leave it to the memory plan to refuse a budget of almost nothing.
const FREE_UNEVEN_TILES: usize = 1 << 12;

/// Tile lengths, each with how often it repeats.
type Tiles<'a> = Box<dyn Iterator<Item = (usize, usize)> + 'a>;

/// `unit_size` is the user's, and overrides the process's.
pub(crate) fn result_layout(
    declared: &Declaration,
    unit_size: Option<usize>,
) -> Result<ResultLayout> {
    let grid = match grid_of_summing_step(declared, unit_size)? {
        Some(grid) => grid,
        None => own_grid(declared, unit_size)?,
    };
    let ragged = declared.ragged.iter().map(|spec| RaggedResult {
        path: result_path(&spec.name),
        dtype: spec.dtype,
        row_shape: spec.row_shape.clone(),
        counts: spec.counts,
    });
    let columns = columns(declared, grid.axes.len());
    let layout = ResultLayout {
        grid,
        columns,
        reductions: declared.reductions.clone(),
        totals: totals(declared),
        ragged: ragged.collect(),
        groups: declared.group_count(),
    };
    if layout.largest_chunk_bytes() > MAX_UNIT_BYTES {
        return Err(Error::input(
            "one unit's part of a result would pass the limit of 4 GiB; use smaller units",
        ));
    }
    Ok(layout)
}

fn own_grid(declared: &Declaration, unit_size: Option<usize>) -> Result<Grid> {
    let unit_size = unit_size.or(declared.unit_size);
    if unit_size == Some(0) {
        return Err(Error::usage("the unit size must be at least 1"));
    }
    match (&declared.domain, declared.main()) {
        (Domain::Blocks(_), _) if unit_size.is_some() => Err(Error::usage(format!(
            "{UNIT_SIZE} does not apply to a process whose units are blocks"
        ))),
        (Domain::Blocks(blocks), Some(main)) => block_grid(declared, main, blocks.shape.as_deref()),
        (Domain::Indices(shape), _) => {
            let axes = shape.iter().map(|&len| GridAxis { len, chunk: 1, stored: None }).collect();
            cut(declared, axes, unit_size.unwrap_or(default_unit_size(declared, shape)))
        }
        (_, main) => {
            let main = main.expect("positions need an input");
            unit_size.map_or_else(
                || default_grid(declared, main),
                |it| position_grid(declared, main, it),
            )
        }
    }
}

/// The units that a chain's step would have alone, so that its sums get the same bits. They are
/// grouped into tiles that follow the chunks of the chain's input.
fn grid_of_summing_step(declared: &Declaration, unit_size: Option<usize>) -> Result<Option<Grid>> {
    let Some(step) = &declared.units_like else { return Ok(None) };
    let mut grid = own_grid(step, unit_size)?;
    let (positions, shape) = (grid.unit_shape().iter().product::<usize>(), grid.shape());
    if unit_size.is_none() && positions * position_bytes(declared, &shape) > MAX_CHAIN_UNIT_BYTES {
        return Ok(None);
    }
    let follows_chunks = step.main().is_some_and(|it| it.source.info().chunk.is_some());
    if follows_chunks {
        return Ok(Some(grid));
    }
    let Some(main) = declared.main() else { return Ok(Some(grid)) };
    for (cuts, &axis) in grid.axes.iter_mut().zip(&main.position_axes) {
        let (cell, len) = (cuts.longest_cell().max(1), cuts.len());
        if let (Some(chunk), true) = (main.chunk_extent(axis), cuts.is_regular()) {
            let least = chunk.next_multiple_of(cell);
            let tile = (least..=4 * least).step_by(cell).find(|tile| tile % chunk == 0);
            *cuts = axis_cuts(declared, parts(len, tile.unwrap_or(4 * least)), cell)?;
        }
    }
    Ok(Some(grid))
}

fn totals(declared: &Declaration) -> Vec<Total> {
    let reductions = declared.reductions.iter().enumerate();
    let published = reductions.filter(|(_, spec)| !declared.hidden.contains(&spec.name));
    published
        .map(|(index, spec)| match declared.locations.get(&index) {
            Some(it) => {
                (&spec.name, DType::I64, [&spec.shape[..], &[it.position_shape.len()]].concat())
            }
            None => (&spec.name, spec.dtype, spec.shape.clone()),
        })
        .chain(declared.summaries.iter().map(|spec| (&spec.name, spec.dtype, spec.shape.clone())))
        .map(|(name, dtype, shape)| {
            let shape = declared.group_count().into_iter().chain(shape).collect();
            Total { path: result_path(name), dtype, shape }
        })
        .collect()
}

fn columns(declared: &Declaration, grid_axes: usize) -> Vec<Column> {
    let leading =
        (0..grid_axes).map(if declared.has_blocks() { ResultAxis::Cell } else { ResultAxis::Span });
    let axes = |form: &OutputForm| match (form, declared.main()) {
        (OutputForm::Item(item), _) => {
            leading.clone().chain(item.iter().copied().map(ResultAxis::Whole)).collect()
        }
        (OutputForm::OfSeries { .. }, _) => {
            form.leading_shape().into_iter().map(ResultAxis::Whole).chain(leading.clone()).collect()
        }
        (OutputForm::LikeInput, Some(main)) if !declared.has_blocks() => {
            let of_input = |axis| {
                main.position_axes
                    .binary_search(&axis)
                    .map_or(ResultAxis::Whole(main.shape[axis]), ResultAxis::Span)
            };
            (0..main.shape.len()).map(of_input).collect()
        }
        (OutputForm::LikeInput, _) => (0..grid_axes).map(ResultAxis::Span).collect(),
    };
    let outputs = declared.outputs.iter().enumerate().map(|(index, output)| Column {
        path: result_path(&output.name),
        dtype: output.dtype,
        axes: axes(&output.form),
        // A position that was not computed has no rows, and the counts must add up to all rows.
        marks: match declared.ragged.iter().any(|ragged| ragged.counts == index) {
            true => Marks::default(),
            false => Marks::of(&declared.results[&output.name].values, output.dtype),
        },
    });
    outputs
        .chain([Column {
            path: "status".into(),
            dtype: DType::U8,
            axes: leading.clone().collect(),
            marks: Marks::default(),
        }])
        .collect()
}

/// The most of what is read, held between steps, and written for one position.
fn position_bytes(declared: &Declaration, position_shape: &[usize]) -> usize {
    let read =
        declared.inputs.iter().map(|input| input.selection.signal_len() * input.widest_element());
    let written = columns(declared, position_shape.len())
        .into_iter()
        .map(|column| column.elements(1, 1) * column.dtype.size());
    // The status byte is left out, or a round size would round down to half.
    read.sum::<usize>().max(declared.between_bytes).max(written.sum::<usize>() - 1).max(1)
}

/// Usually a power of two, which suits vector instructions and most chunk shapes.
fn default_unit_size(declared: &Declaration, position_shape: &[usize]) -> usize {
    let bytes = position_bytes(declared, position_shape);
    let positions: usize = position_shape.iter().product();
    let contributed: usize = declared.reductions.iter().map(ReductionSpec::bytes).sum();
    // Without an input, a position's bytes say nothing of its cost.
    let worth_adding = if declared.inputs.is_empty() { 0 } else { contributed / (8 * bytes) };
    let worth_storing = if declared.is_quick { QUICK_UNIT_BYTES / bytes } else { 0 };
    let small =
        (positions / MIN_UNITS).max(worth_adding.max(worth_storing).min(positions / FEW_UNITS));
    let usual = 1 << (UNIT_BYTES / bytes).min(small).max(1).ilog2();
    if !Accumulator::is_large(&declared.reductions) {
        return usual;
    }
    let adds_slowly = declared.depends_on_units() && !declared.is_interpreted;
    let least = if adds_slowly { FLOAT_SUM_ROWS.min(positions / FLOAT_SUM_ROWS) } else { 1 };
    let most = least.max(positions / FEW_UNITS);
    usual.max(size_for_large_sums(declared, bytes).min(most))
}

/// Every unit makes a pass over all the reductions, which enough positions of `bytes` each outweigh.
/// They get only the memory that format 1 spent on accumulators, so a job that fitted then still does.
fn size_for_large_sums(declared: &Declaration, bytes: usize) -> usize {
    let Some(main) = declared.inputs.first() else { return 1 };
    let specs = &declared.reductions;
    let contributed = declared.contribution_bytes();
    let (state, plain) = (Accumulator::memory_bytes(specs), Accumulator::plain_bytes(specs));
    let converted = main.selection.signal_len() * main.selection.dtype().size();
    let (held, spared) = match declared.is_read_in_place(main) {
        true => (bytes, 2 * bytes),
        false => (2 * bytes + converted, 2 * bytes + converted),
    };
    let held = (held as f64 * declared.memory_multiplier) as usize;
    let room = (2 * plain - state + spared).min(LARGE_UNIT_BYTES.saturating_sub(contributed / 2));
    (room / held).min(LARGE_UNIT_WEIGHT * state / bytes).max(1)
}

/// One axis of the grid to be.
struct GridAxis<'a> {
    len: usize,
    /// The most of it that is read in one piece.
    chunk: usize,
    /// The input's axis, where its chunks set the tiles. Otherwise tiles start at 0.
    stored: Option<(&'a Selection, usize)>,
}

impl<'a> GridAxis<'a> {
    fn of(main: &'a Selection, axis: usize) -> Self {
        let (len, chunk) = (main.shape[axis], main.chunk_extent(axis).unwrap_or(1));
        Self { len, chunk, stored: (chunk > 1).then_some((main, axis)) }
    }

    fn tiles(&self, chunks: usize) -> Tiles<'a> {
        let stored = match self.stored {
            Some((main, axis)) if chunks == 1 || chunks * self.chunk < self.len => {
                main.chunk_lengths(axis, chunks)
            }
            _ => None,
        };
        match stored {
            Some(lengths) => Box::new(lengths),
            None => parts(self.len, chunks * self.chunk),
        }
    }
}

fn parts(len: usize, part: usize) -> Tiles<'static> {
    Box::new([(part, len / part), (len % part, 1)].into_iter())
}

fn axis_cuts(declared: &Declaration, tiles: Tiles<'_>, cell: usize) -> Result<AxisCuts> {
    let room = declared.budget_bytes.unwrap_or(u64::MAX) / BYTES_PER_UNEVEN_TILE;
    let most = FREE_UNEVEN_TILES.max(room as usize);
    AxisCuts::of_repeats(tiles, cell, most).ok_or_else(|| {
        let problem = format!(
            "not enough memory: the input's chunks cut an axis into over {most} uneven parts, too \
             many to list within the budget. Allow more memory, or use larger units or {SELECT}"
        );
        Error::of_kind(ErrorKind::Memory, problem)
    })
}

/// Units get smaller until none holds too many groups.
fn default_grid(declared: &Declaration, main: &Selection) -> Result<Grid> {
    let mut size = default_unit_size(declared, &main.position_shape());
    loop {
        let grid = position_grid(declared, main, size)?;
        let (most, modest) = (most_groups_in_a_unit(declared, &grid), modest_groups(declared));
        if most <= modest {
            return Ok(grid);
        }
        size = (size.min(grid.unit_shape().iter().product()) * modest / most).max(1);
    }
}

fn position_grid(declared: &Declaration, main: &Selection, unit_size: usize) -> Result<Grid> {
    let shape = main.position_shape();
    let mut axes: Vec<_> =
        main.position_axes.iter().map(|&axis| GridAxis::of(main, axis)).collect();
    if main.source.info().chunk.is_none() && !main.is_in_hook_order() {
        let tile =
            leading_box(shape.iter().copied(), unit_size.saturating_mul(UNITS_PER_SCATTERED_READ));
        axes.iter_mut().zip(tile).for_each(|(axis, len)| axis.chunk = len);
    }
    cut(declared, axes, unit_size)
}

/// A unit is a part of one chunk, or some whole chunks.
fn cut(declared: &Declaration, axes: Vec<GridAxis<'_>>, unit_size: usize) -> Result<Grid> {
    let chunk_len: usize = axes.iter().map(|axis| axis.chunk).product();
    let groups = leading_box(
        axes.iter().map(|axis| axis.len.div_ceil(axis.chunk)),
        (unit_size / chunk_len).max(1),
    );
    let cells = leading_box(axes.iter().map(|axis| axis.chunk), unit_size);
    let cell_len = |((axis, &group), cell): ((&GridAxis<'_>, &usize), usize)| match cell {
        _ if chunk_len <= unit_size => group * axis.chunk,
        // Units of one size are the chunks of the results, which a merge then copies as they are.
        _ if axis.chunk < axis.len => {
            (cell.div_ceil(4)..=cell).rfind(|len| axis.chunk % len == 0).unwrap_or(cell)
        }
        _ => cell,
    };
    let cells: Vec<_> = axes.iter().zip(&groups).zip(cells).map(cell_len).collect();
    check_unit_count(&axes, &cells)?;
    let cuts = axes.iter().zip(groups).zip(cells);
    let cuts = cuts.map(|((axis, group), cell)| axis_cuts(declared, axis.tiles(group), cell));
    Ok(Grid { axes: cuts.collect::<Result<_>>()? })
}

fn block_grid(declared: &Declaration, main: &Selection, block: Option<&[usize]>) -> Result<Grid> {
    let axes: Vec<_> = (0..main.shape.len()).map(|axis| GridAxis::of(main, axis)).collect();
    let Some(block) = block else {
        let chunk_len = axes.iter().map(|axis| axis.chunk).product();
        let is_chunked = main.source.info().chunk.is_some();
        return cut(
            declared,
            axes,
            if is_chunked { chunk_len } else { UNIT_BYTES / main.dtype().size() },
        );
    };
    check_unit_count(&axes, block)?;
    // A tile holds the blocks that start in one chunk.
    let cuts = axes.iter().zip(block).map(|(axis, &block)| {
        if axis.chunk <= block {
            return axis_cuts(declared, parts(axis.len, block), block);
        }
        let (mut chunk_end, mut tile_end) = (0, 0);
        let chunks = axis.tiles(1).flat_map(|(len, count)| std::iter::repeat_n(len, count));
        let tiles = chunks.map(|len| {
            chunk_end += len;
            let end = chunk_end.next_multiple_of(block).min(axis.len);
            (end - std::mem::replace(&mut tile_end, end), 1)
        });
        axis_cuts(declared, Box::new(tiles), block)
    });
    Ok(Grid { axes: cuts.collect::<Result<_>>()? })
}

fn check_unit_count(axes: &[GridAxis<'_>], cell: &[usize]) -> Result<()> {
    let counts = axes.iter().zip(cell).map(|(axis, &cell)| axis.len.div_ceil(cell).max(1));
    match counts.fold(1, usize::saturating_mul) {
        ..=MAX_UNITS => Ok(()),
        units => Err(Error::input(format!(
            "that makes {units} units of shape {}, and the limit is {MAX_UNITS}; use larger units, or {SELECT}",
            shape_text(cell)
        ))),
    }
}
