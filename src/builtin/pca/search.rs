//! The search for the covariance's leading eigenvectors, between two passes.
//!
//! It is a block Lanczos iteration with thick restarts. A pass multiplies one block of the basis by
//! the covariance, and the product gives a further block. The basis of a narrow signal is complete
//! from the start, so one pass is exact.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::basis::Basis;
use super::block::{Block, BlockSpace, panels, returnable_copy, returnable_zeros};
use super::channels::Channels;
use super::ritz::Ritz;
use super::sizes::Sizes;
use crate::builtin::names::COMPONENTS;
use crate::prelude::*;

/// The greatest residual of a component, as a share of its eigenvalue.
const TOLERANCE: f64 = 1e-6;
/// The same in the noise floor, where eigenvalues lie too close for any search to part them soon.
const FLOOR_TOLERANCE: f64 = 1e-3;
/// The floor reaches so far above the last spare eigenvalue: a tenth, in singular values.
const FLOOR_HEIGHT: f64 = 1.21;
/// A covariance holds squares, so eigenvalues below this share of the greatest lack digits. The
/// strong ones are then locked, and the search begins again in the space that they leave.
const WEAK: f64 = 1e-6;
/// A residual that is mere rounding, as a share of the greatest eigenvalue.
const ROUNDING: f64 = 1e-13;
/// A component that fills gaps gains variance from them, and so noise can lift itself above the
/// floor and drift there. After so many rounds, it must stand higher than that could bring it.
const LENIENT_ROUNDS: usize = 30;
const MAX_ROUNDS: usize = 1000;

/// What a pass hands on, besides its arrays.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    /// The positions that have any value.
    pub rows: usize,
    /// A power of two in all scales, which keeps squares within the range of a float.
    pub unit: f64,
    /// Whether any channel is missing at only some of those positions.
    pub has_gaps: bool,
    /// The share of their values that is there, in the channels that have any.
    present: f64,
    pub is_done: bool,
    /// The eigenvalue of each row of the model.
    pub values: Vec<f64>,
    /// The mean of all other eigenvalues, if there are gaps.
    pub noise: f64,
    /// How many components fill the gaps. Those in the noise floor would never let them settle.
    pub filling: usize,
    slots: Vec<usize>,
    /// The coordinates of the covariance times each vector of the basis that has been multiplied.
    images: Vec<Vec<f64>>,
    rounds: usize,
    /// The residuals that are good enough to fill the gaps anew, as a multiple of the tolerance.
    goal: Option<f64>,
}

impl Progress {
    pub(super) fn new(rows: usize, unit: f64, present: f64) -> Self {
        Self { rows, unit, has_gaps: present < 1.0, present, ..Default::default() }
    }
}

/// What a pass has summed over the scaled rows.
pub(super) struct Sums<'t> {
    /// The covariance times each vector of the pending block.
    pub products: ArrayView2<'t, f64>,
    /// These two are summed only if there are gaps, and the first only if the rows are centred.
    pub channels: Option<ArrayView1<'t, f64>>,
    pub squares: f64,
}

#[derive(Clone)]
pub(super) struct Search {
    sizes: Sizes,
    pub progress: Progress,
    pub channels: Channels,
    /// The components of the scaled rows. Until the end, they are those that fill the gaps, or
    /// without gaps those that are locked.
    pub model: Block,
    /// It is empty where it would be the identity.
    basis: Basis,
    has_new_channels: bool,
    has_new_model: bool,
}

impl Search {
    /// The search begins with `guess`, a block that need not be orthonormal, or at random.
    pub(super) fn new(
        (sizes, space): (Sizes, &BlockSpace),
        progress: Progress,
        channels: Channels,
        mut guess: Option<Array2<f64>>,
    ) -> Result<Self> {
        let (mut basis, model) = (Basis::empty(space), Block::empty(sizes.len));
        while !sizes.is_narrow() && basis.count() < sizes.width {
            let block =
                guess.take().unwrap_or_else(|| returnable_zeros((sizes.at_once, sizes.len)));
            basis.extend_to(block, &model, basis.count())?;
        }
        let (has_new_channels, has_new_model) = (true, false);
        Ok(Self { sizes, progress, channels, model, basis, has_new_channels, has_new_model })
    }

    /// One that is over, since no position has a value.
    pub(super) fn of_nothing(sizes: Sizes, space: &BlockSpace) -> Result<Self> {
        Ok(Self {
            sizes,
            progress: Progress { is_done: true, ..Progress::new(0, 1.0, 1.0) },
            channels: Channels { table: ArcArray::zeros((3, sizes.len)) },
            model: space.zeros(sizes.components)?,
            basis: Basis::empty(space),
            has_new_channels: true,
            has_new_model: true,
        })
    }

    /// `None` in the first pass.
    pub(super) fn load(
        plan: &mut Plan<'_>,
        sizes: Sizes,
        space: &BlockSpace,
    ) -> Result<Option<Self>> {
        let (Some(bytes), Some(table)) =
            (plan.handed_on::<u8, Ix1>("progress")?, plan.handed_on("channels")?)
        else {
            return Ok(None);
        };
        let progress: Progress = rmp_serde::from_slice(bytes.as_slice().expect("C order"))
            .context("reading the state of the search")?;
        Ok(Some(Self {
            sizes,
            channels: Channels { table },
            model: space.handed_on(plan, "model")?.unwrap_or_else(|| Block::empty(sizes.len)),
            basis: Basis::load(plan, space, &progress.slots)?,
            progress,
            has_new_channels: false,
            has_new_model: false,
        }))
    }

    pub(super) fn hand_on(self, totals: &mut Totals<'_>) -> Result<()> {
        let Self { mut progress, channels, model, basis, has_new_channels, has_new_model, .. } =
            self;
        let next = totals.another_pass()?;
        progress.slots = basis.hand_on(next)?;
        if has_new_channels {
            next.hand_on("channels", channels.table.view());
        }
        if has_new_model {
            model.hand_on(next, "model")?;
        }
        let bytes = rmp_serde::to_vec(&progress).context("storing the state of the search")?;
        next.hand_on("progress", aview1(&bytes));
        Ok(())
    }

    /// What a pass holds of it in memory.
    pub(super) fn bytes(&self) -> usize {
        let vectors = match self.sizes.is_on_disk() {
            true => self.pending().map_or(0, Block::count),
            false => self.basis.count() + self.model.count(),
        };
        (vectors + self.channels.table.nrows()) * self.sizes.len * size_of::<f64>()
    }

    /// The block that the pass multiplies. `None` stands for the identity.
    pub(super) fn pending(&self) -> Option<&Block> {
        self.basis.blocks().nth(self.progress.images.len() / self.sizes.at_once)
    }

    pub(super) fn advance(&mut self, sums: &Sums<'_>) -> Result<()> {
        let Sizes { len, width, at_once, kept, most, .. } = self.sizes;
        if self.pending().is_none() {
            self.basis.push(Array2::eye(len))?;
        }
        let products = sums.products.slice(s![..self.pending().map_or(0, Block::count), ..]);
        if !self.sizes.is_narrow() {
            let none = Block::empty(len);
            let locked = if self.progress.has_gaps { &none } else { &self.model };
            let seed = self.progress.rounds * most + self.basis.count();
            self.basis.extend_to(returnable_copy(products), locked, seed)?;
        }
        let part = |columns: Range<usize>| Ok(products.slice(s![.., columns]).into());
        let images = self.basis.coordinates(products.nrows(), part)?;
        self.progress.images.extend(images.rows().into_iter().map(|image| image.to_vec()));
        let known = self.progress.images.len();
        if !self.sizes.is_narrow() && !known.is_multiple_of(width) {
            return Ok(());
        }

        self.progress.rounds += 1;
        let ritz = Ritz::new(&self.progress.images, self.basis.count())?;
        match self.progress.has_gaps {
            true => self.refill_if_due(&ritz, sums)?,
            false => self.lock_if_due(&ritz)?,
        }
        if self.progress.is_done {
            self.basis.clear();
            self.fix_signs()?;
        } else if self.progress.rounds >= MAX_ROUNDS {
            return Err(Error::input(format!(
                "the components have not settled in {MAX_ROUNDS} rounds. Ask for fewer with \
                 {COMPONENTS}, or mask the positions and channels that are mostly missing"
            )));
        } else if !self.progress.images.is_empty() && self.basis.count() >= most {
            let (best, images) = ritz.best(kept);
            let shorter = self.basis.combined(best.view(), at_once)?;
            let longer = std::mem::replace(&mut self.basis, shorter);
            self.basis.append(longer, known / at_once);
            self.progress.images = images;
        }
        Ok(())
    }

    /// The eigenvalue up to which the noise floor reaches.
    fn floor(&self, ritz: &Ritz) -> f64 {
        FLOOR_HEIGHT * ritz.values.get(self.sizes.width - 1).copied().unwrap_or(0.0)
    }

    /// The greatest residual that a component with this eigenvalue may have.
    fn allowed(&self, ritz: &Ritz, value: f64) -> f64 {
        let share = if value <= self.floor(ritz) { FLOOR_TOLERANCE } else { TOLERANCE };
        (share * value).max(ROUNDING * ritz.values[0]).max(f64::MIN_POSITIVE)
    }

    /// The worst residual of the first `count` vectors, as a multiple of what is allowed.
    fn excess(&self, ritz: &Ritz, count: usize) -> f64 {
        let excess = |at| ritz.residual(at) / self.allowed(ritz, ritz.values[at]);
        (0..count).map(excess).fold(0.0, f64::max)
    }

    fn lock_if_due(&mut self, ritz: &Ritz) -> Result<()> {
        let (locked, values) = (self.model.count(), &ritz.values);
        let wanted = self.sizes.components - locked;
        let strong = values[..wanted].partition_point(|&value| value >= WEAK * values[0]);
        let greatest = self.progress.values.first().unwrap_or(&values[0]);
        let is_rounding = values[0] <= ROUNDING * ROUNDING * greatest;
        if is_rounding || strong == wanted && self.excess(ritz, wanted) <= 1.0 {
            self.progress.is_done = true;
            self.take(ritz, locked, wanted)?;
        } else if strong < wanted {
            // Above the widest gap the vectors are soonest exact, as they must be to leave no trace.
            let step = |at: &usize| values[*at] / values[at - 1];
            let count = (1..=strong).min_by(|a, b| step(a).total_cmp(&step(b))).unwrap_or(1);
            if (0..count).all(|at| ritz.residual(at) <= 10.0 * ROUNDING * values[0]) {
                self.take(ritz, locked, count)?;
                self.begin_again(ritz, count)?;
            }
        }
        Ok(())
    }

    /// New values in the gaps make a new covariance. The search is over once the model that has
    /// filled them is that covariance's own.
    fn refill_if_due(&mut self, ritz: &Ritz, sums: &Sums<'_>) -> Result<()> {
        let count = self.sizes.components;
        let moved = sums.channels.map(|sums| self.channels.moved(sums, self.progress.rows));
        let excess = self.excess(ritz, count);
        let Progress { rounds, present, .. } = self.progress;
        let least =
            self.floor(ritz) / if rounds > LENIENT_ROUNDS { present * present } else { 1.0 };
        let filling = ritz.values[..count].partition_point(|&value| value > least);
        if self.progress.goal.is_none()
            && self.model.count() > 0
            && filling == self.progress.filling
        {
            let model = self.basis.coordinates(count, |columns| self.model.part(columns))?;
            let values = &self.progress.values;
            let holds =
                |(vector, &value)| ritz.residual_of(vector, value) <= self.allowed(ritz, value);
            let mean_holds = |it: &(_, f64)| it.1 <= TOLERANCE * TOLERANCE * ritz.values[0];
            self.progress.is_done =
                model.rows().into_iter().zip(values).all(holds) && moved.iter().all(mean_holds);
        }
        // To be exact about a covariance that will change is a waste of passes.
        let goal = *self.progress.goal.get_or_insert((excess / 10.0).max(0.3));
        if excess > goal && !self.progress.is_done {
            return Ok(());
        }
        self.take(ritz, 0, count)?;
        self.progress.filling = filling;
        let rest = sums.squares - self.progress.values.iter().sum::<f64>();
        let others = self.channels.known().min(self.progress.rows).saturating_sub(count);
        self.progress.noise = (rest / others.max(1) as f64).max(ROUNDING * ritz.values[0]);
        if let Some((channels, _)) = moved {
            (self.channels, self.has_new_channels) = (channels, true);
        }
        if self.progress.is_done { Ok(()) } else { self.begin_again(ritz, 0) }
    }

    /// The model keeps its first `kept` rows, and gains the `count` best vectors.
    fn take(&mut self, ritz: &Ritz, kept: usize, count: usize) -> Result<()> {
        let (mut model, best) = (self.basis.space.zeros(kept + count)?, ritz.improved(count));
        for columns in panels(self.sizes.len) {
            let mut part = Array2::zeros((0, columns.len()));
            if kept > 0 {
                part.append(Axis(0), self.model.part(columns.clone())?.slice(s![..kept, ..]))?;
            }
            part.append(Axis(0), self.basis.combined_part(best.view(), columns.clone())?.view())?;
            model.set_part(columns, part.as_standard_layout().view())?;
        }
        (self.model, self.has_new_model) = (model, true);
        self.progress.values.truncate(kept);
        self.progress.values.extend(&ritz.values[..count]);
        Ok(())
    }

    /// Forgets all products, and starts from the best vectors after the first `skipped`.
    fn begin_again(&mut self, ritz: &Ritz, skipped: usize) -> Result<()> {
        let is_narrow = self.sizes.is_narrow();
        if is_narrow && skipped == 0 {
            self.basis.clear();
        } else {
            let end = if is_narrow { self.basis.count() } else { skipped + self.sizes.width };
            let best = ritz.improved(end);
            self.basis = self.basis.combined(best.slice(s![skipped.., ..]), self.sizes.at_once)?;
        }
        (self.progress.images, self.progress.goal) = (Vec::new(), None);
        Ok(())
    }

    /// The element of each component that is farthest from 0 becomes positive. Rounding should not
    /// choose among equals, so the first that is nearly as far counts.
    fn fix_signs(&mut self) -> Result<()> {
        let mut most = vec![0.0_f64; self.model.count()];
        self.for_each_element(|row, value| most[row] = most[row].max(value.abs()))?;
        let mut signs = Array2::zeros((most.len(), 1));
        self.for_each_element(|row, value| {
            if signs[[row, 0]] == 0.0 && value.abs() >= most[row] * (1.0 - 1e-9) {
                signs[[row, 0]] = if value < 0.0 { -1.0 } else { 1.0 };
            }
        })?;
        for columns in panels(self.sizes.len) {
            let mut part = self.model.part(columns.clone())?.into_owned();
            part *= &signs;
            self.model.set_part(columns, part.view())?;
        }
        Ok(())
    }

    /// Gives `visit` the elements of each component in order, scaled back.
    fn for_each_element(&self, mut visit: impl FnMut(usize, f64)) -> Result<()> {
        for columns in panels(self.sizes.len) {
            let scales = &self.channels.scales()[columns.clone()];
            for (row, vector) in self.model.part(columns)?.rows().into_iter().enumerate() {
                for (value, &scale) in vector.iter().zip(scales) {
                    visit(row, if scale > 0.0 { value / scale } else { 0.0 });
                }
            }
        }
        Ok(())
    }
}
