//! What each pass of `pca` computes. The first finds the means, those after it multiply vectors by
//! the covariance, and the last gives the scores.
//!
//! All declare the same sums and summaries. So the first is refused if a later one would not fit,
//! and groups that take different numbers of passes can share them.

use std::ops::Range;
use std::sync::Arc;

use super::Pca;
use super::basis::scramble;
use super::block::{Block, BlockSpace, returnable_copy, returnable_zeros};
use super::channels::Channels;
use super::gaps::{MATRICES_LEN, expect_total};
use super::results::PcaResults;
use super::rows::{
    Rows, TILE_COLUMNS, TILE_ROWS, Value, add_rows, total_and_range, weighted_squares,
};
use super::search::{Progress, Search, Sums};
use super::sizes::{PANEL_COLUMNS, Sizes};
use crate::builtin::names::{COMPONENTS, INVALID, POISSON};
use crate::builtin::typed::{Hooks, State};
use crate::prelude::*;

/// Every unit adds to all the products, which enough rows outweigh.
const UNIT_LEN: usize = 1 << 20;
const LEAST_UNIT_ROWS: usize = 8;
/// The widest measurements come in fewer rows, as many as have this length.
const LONGEST_UNIT_LEN: usize = 4 << 20;
const FEW_UNITS: usize = 16;
/// What a matrix product takes to rearrange its factors.
const PACKING_BYTES: usize = 1 << 20;

struct Passes<T> {
    pca: Pca,
    sizes: Sizes,
    space: BlockSpace,
    has_groups: bool,
    input: Input<T, Ix2>,
    /// Which values are missing, and how many of each channel.
    missing: Option<(Input<bool, Ix2>, Reduction<u64, Ix1>)>,
    /// `None` in the first pass.
    search: Option<Search>,
    /// What the pass multiplies, in memory. `None` stands for the identity. The first pass may have
    /// random vectors, to give the search a good start.
    pending: Arc<Option<Block>>,
    products: Reduction<f64, Ix2>,
    /// `None` where only the first pass needs them, and has no products. They then take the first
    /// row of those.
    channel_sums: Option<Reduction<f64, Ix1>>,
    /// The positions that have any value, and the sum of the squares of their scaled values.
    rows_and_squares: Reduction<f64, Ix1>,
    largest: Reduction<f64, Ix1>,
    results: PcaResults,
    tile: Vec<f64>,
}

pub(super) fn declare<T: Value>(pca: &Pca, plan: &mut Plan<'_>) -> Result<State> {
    let input: Input<T, Ix2> = plan.positions()?;
    let (positions, len) = (input.position_shape().iter().product(), input.signal_len());
    pca.check_count(positions, "positions")?;
    pca.check_count(len, "channels")?;
    let sizes = Sizes::new(pca.components, len);
    let rows = (UNIT_LEN / len).max(LEAST_UNIT_ROWS).min(LONGEST_UNIT_LEN / len);
    plan.unit_size(1 << rows.min(positions / FEW_UNITS).max(1).ilog2());

    let space = BlockSpace::new(plan, sizes);
    let (search, has_groups) = (Search::load(plan, sizes, &space)?, plan.groups()?.is_some());
    // The mask of a step's result cannot be read while a chain is planned. Any other that cannot
    // be read ends the job by itself.
    if search.is_none()
        && !has_groups
        && let Ok(unmasked @ 1..) = plan.count_unmasked(pca.components)
    {
        pca.check_count(unmasked, "positions that are not masked")?;
    }
    let has_scores = has_groups || search.as_ref().is_some_and(|it| it.progress.is_done);
    let results = PcaResults::declare(plan, (sizes, &space), input.signal_shape(), has_scores)?;
    let (flags, has_probes) =
        (plan.missing(&input), !sizes.is_narrow() && sizes.at_once == sizes.width);
    let products = plan.sum("products", [sizes.at_once, len])?;
    let is_apart = sizes.is_narrow() || has_probes || flags.is_some();
    let channel_sums = is_apart.then(|| plan.sum("channel sums", [len])).transpose()?;
    let (rows_and_squares, largest) =
        (plan.sum("rows and squares", [2])?, plan.max("largest", [1])?);
    plan.hide(&products);
    channel_sums.iter().chain([&rows_and_squares, &largest]).for_each(|it| plan.hide(it));
    let mut missing = None;
    if let Some(flags) = flags {
        let missed = plan.sum("missed", input.signal_shape())?;
        plan.add_rows(&missed, &flags)?;
        plan.hide(&missed);
        missing = Some((flags, missed));
    }

    let block_bytes = sizes.at_once * len * size_of::<f64>();
    let probe_bytes = if has_probes { block_bytes } else { 0 };
    let held = search.as_ref().map_or(probe_bytes, Search::bytes);
    plan.reserve_memory_to_finish(sizes.peak_bytes(missing.is_some()).saturating_sub(held));
    plan.reserve_memory(scratch_bytes(sizes));
    if search.is_none() && sizes.is_on_disk() {
        plan.reserve_memory(sizes.pass_bytes() - held);
    }
    let pending = plan.shared("pca pending", |plan| match &search {
        Some(search) => {
            plan.reserve_memory(if sizes.is_on_disk() { block_bytes } else { 0 });
            search.pending().map(Block::held).transpose()
        }
        None => {
            let mut probes = returnable_zeros((if has_probes { sizes.width } else { 0 }, len));
            scramble(probes.view_mut(), [usize::MAX; 3]);
            Ok(Some(Block::Held(probes.into_shared())))
        }
    })?;
    Ok(State::new(Passes {
        pca: pca.clone(),
        sizes,
        space,
        has_groups,
        input,
        missing,
        search,
        pending,
        products,
        channel_sums,
        rows_and_squares,
        largest,
        results,
        tile: vec![0.0; TILE_ROWS * TILE_COLUMNS],
    }))
}

/// What a thread takes for tiles, for the matrices that fill gaps, and for two panels of the model.
fn scratch_bytes(sizes: Sizes) -> usize {
    let Sizes { at_once, components, .. } = sizes;
    let tiles = (TILE_ROWS + at_once) * TILE_COLUMNS + 3 * TILE_ROWS * at_once;
    let matrices =
        (TILE_ROWS * components * components).min(MATRICES_LEN).max(components * components);
    let panels = if sizes.is_on_disk() { 2 * components * PANEL_COLUMNS } else { 0 };
    (tiles + matrices + panels) * size_of::<f64>() + PACKING_BYTES
}

impl<T: Value> Passes<T> {
    /// As `weigh` for each row. Where all weigh the same, one look at them all is usually enough.
    fn weigh_all(
        &self,
        unit: &mut Unit<'_>,
        rows: Range<usize>,
    ) -> Result<Vec<Option<(f64, f64)>>> {
        if !self.pca.poisson && self.missing.is_none() {
            let span = rows.start * self.sizes.len..rows.end * self.sizes.len;
            let (total, low, high) = total_and_range(&unit.get_slice(&self.input)[span]);
            if total.is_finite() {
                return Ok(vec![Some((1.0, high.max(-low))); rows.len()]);
            }
        }
        rows.map(|row| self.weigh(unit, row)).collect()
    }

    /// A row's weight in the covariance and its largest magnitude, unless it is left out.
    fn weigh(&self, unit: &mut Unit<'_>, row: usize) -> Result<Option<(f64, f64)>> {
        let span = row * self.sizes.len..(row + 1) * self.sizes.len;
        let flags = self.missing.as_ref().map(|it| &unit.get_slice(&it.0)[span.clone()]);
        if flags.is_some_and(|flags| !flags.contains(&false)) {
            return Ok(None);
        }
        let (mut total, low, high) = total_and_range(&unit.get_slice(&self.input)[span]);
        if !total.is_finite() {
            unit.fail(
                row,
                format!("a value is NaN or infinite; {INVALID} can make it a missing one"),
            );
            return Ok(None);
        }
        if !self.pca.poisson {
            return Ok(Some((1.0, high.max(-low))));
        }
        if low < 0.0 {
            return Err(Error::input(format!(
                "{POISSON} needs counts, and position {:?} has a value of {low}. Leave the \
                 option out, or first clip the values at 0",
                unit.coordinates(row)
            )));
        }
        if let (Some(search), Some(flags)) = (&self.search, flags)
            && search.progress.has_gaps
        {
            total = expect_total(search, flags, total);
        }
        Ok(Some((if total > 0.0 { 1.0 / total } else { 0.0 }, high)))
    }

    /// What follows from the first pass.
    fn begin_search(&self, totals: &Totals<'_>) -> Result<Search> {
        let rows = totals.get(&self.rows_and_squares)[0] as usize;
        if rows == 0 {
            return Search::of_nothing(self.sizes, &self.space);
        }
        let missed = self.missing.as_ref().map(|it| totals.get(&it.1));
        let counts = |at: usize| missed.map_or(rows, |missed| totals.done() - missed[at] as usize);
        let exponent = libm::ilogb(totals.get(&self.largest)[0]).clamp(-1000, 1000);
        let unit = if self.pca.poisson { 1.0 } else { libm::scalbn(1.0, -exponent) };
        let scale = |mean: f64| match self.pca.poisson {
            true if mean > 0.0 => 1.0 / (mean * rows as f64).sqrt(),
            true => 0.0,
            false => unit,
        };
        let products = totals.get(&self.products);
        let sums = self.channel_sums.as_ref().map(|it| totals.get(it));
        let sums = finite(sums.unwrap_or(products.index_axis_move(Axis(0), 0)))?;
        let channels = Channels::new(sums, counts, !self.pca.no_centre, scale);
        // One small group should not end the job for all.
        if !self.has_groups {
            self.pca.check_count(rows, "positions with values")?;
            self.pca.check_count(channels.known(), "channels with values")?;
        }
        let values: usize = (0..self.sizes.len).map(counts).sum();
        let present = values as f64 / (rows * channels.known()) as f64;
        let has_probes = (*self.pending).as_ref().is_some_and(|it| it.count() > 0);
        let guess = has_probes.then(|| returnable_copy(products) * aview1(channels.scales()));
        Search::new((self.sizes, &self.space), Progress::new(rows, unit, present), channels, guess)
    }
}

fn finite<D: Dimension>(sums: ArrayView<'_, f64, D>) -> Result<ArrayView<'_, f64, D>> {
    match sums.iter().all(|sum| sum.is_finite()) {
        true => Ok(sums),
        false => Err(Error::input("the values are too large: their sums overflow float64")),
    }
}

impl Pca {
    fn check_count(&self, count: usize, what: &str) -> Result<()> {
        if self.components <= count {
            return Ok(());
        }
        let asked = self.components;
        Err(Error::usage(format!("{COMPONENTS} is {asked}, but the data has only {count} {what}")))
    }
}

impl<T: Value> Hooks for Passes<T> {
    fn compute(&mut self, unit: &mut Unit<'_>) -> Result<()> {
        let (len, search) = (self.sizes.len, self.search.as_ref());
        let is_last = search.is_some_and(|it| it.progress.is_done);
        let has_gaps = search.is_some_and(|it| it.progress.has_gaps);
        let vectors = match search {
            Some(search) if is_last => Some(&search.model),
            _ => (*self.pending).as_ref(),
        };
        let mut products = match is_last || vectors.is_some_and(|it| it.count() == 0) {
            true => None,
            false => Some(unit.contribution(&self.products)?),
        };
        let mut channel_sums = match &self.channel_sums {
            _ if search.is_some() && !has_gaps => None,
            Some(sums) => Some(unit.contribution_slice(sums)?),
            None => Some(&mut unit.contribution_slice(&self.products)?[..len]),
        };
        let mut all_scores =
            self.results.scores.as_ref().map(|it| unit.blank_output(it)).transpose()?;
        let (mut used, mut squares, mut largest) = (0.0, 0.0, 0.0_f64);

        for first in (0..unit.len()).step_by(TILE_ROWS) {
            let weighed = self.weigh_all(unit, first..unit.len().min(first + TILE_ROWS))?;
            let is_used = Vec::from_iter(weighed.iter().map(Option::is_some));
            let weights = Vec::from_iter(weighed.iter().map(|it| it.unwrap_or_default().0));
            for &(_, most) in weighed.iter().flatten() {
                (used, largest) = (used + 1.0, largest.max(most));
            }
            let span = first * len..(first + weights.len()) * len;
            let flags = match &self.missing {
                Some((flags, _)) if has_gaps => &unit.get_slice(flags)[span.clone()],
                _ => &[],
            };
            let (values, tile) = (&unit.get_slice(&self.input)[span], &mut self.tile[..]);
            let mut rows = Rows { values, flags, is_used: &is_used, search, filling: None, tile };
            rows.fill_gaps()?;
            let mut scores = rows.project(vectors, |columns, tile| {
                if let Some(sums) = &mut channel_sums {
                    add_rows(tile, &mut sums[columns]);
                }
                if is_last || has_gaps {
                    squares += weighted_squares(tile, &weights);
                }
            })?;
            if let Some(products) = &mut products {
                if self.pca.poisson {
                    scores *= &aview1(&weights).insert_axis(Axis(1));
                }
                rows.add_products(scores.view(), products)?;
            } else if let (Some(search), Some(all), true) = (search, &mut all_scores, is_last) {
                scores /= search.progress.unit;
                for row in (0..is_used.len()).filter(|&row| !is_used[row]) {
                    scores.row_mut(row).fill(f64::NAN);
                }
                all.slice_mut(s![first..first + is_used.len(), ..]).assign(&scores);
            }
        }
        unit.add(&self.rows_and_squares, aview1(&[used, squares]))?;
        unit.add(&self.largest, aview1(&[largest]))
    }

    fn finish(&mut self, totals: &mut Totals<'_>) -> Result<()> {
        let Some(mut search) = self.search.clone() else {
            return self.begin_search(totals)?.hand_on(totals);
        };
        let squares = finite(totals.get(&self.rows_and_squares))?[1];
        if search.progress.rows == 0 {
            return self.results.put_nothing(totals, self.sizes);
        } else if search.progress.is_done {
            return self.results.put(totals, &search, squares);
        }
        let channels = self.channel_sums.as_ref().map(|it| totals.get(it));
        let channels = if self.pca.no_centre { None } else { channels };
        search.advance(&Sums {
            products: finite(totals.get(&self.products))?,
            channels,
            squares,
        })?;
        search.hand_on(totals)
    }
}
