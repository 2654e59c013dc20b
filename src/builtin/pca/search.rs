//! The search for the covariance's leading eigenvectors, between two passes.
//!
//! It is a block Lanczos iteration with thick restarts. A pass multiplies one block of the basis by
//! the covariance, and the product gives a further block. The basis of a narrow signal is complete
//! from the start, so one pass is exact.

use serde::{Deserialize, Serialize};

use super::basis::{Basis, Block};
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
        sizes: Sizes,
        progress: Progress,
        channels: Channels,
        mut guess: Option<Array2<f64>>,
    ) -> Self {
        let (mut basis, model) = (Basis::default(), Block::zeros((0, sizes.len)));
        while !sizes.is_narrow() && basis.count() < sizes.width {
            let block = guess.take().unwrap_or_else(|| Array2::zeros((sizes.at_once, sizes.len)));
            basis.extend_to(block, &model, basis.count());
        }
        let (has_new_channels, has_new_model) = (true, false);
        Self { sizes, progress, channels, model, basis, has_new_channels, has_new_model }
    }

    /// One that is over, since no position has a value.
    pub(super) fn of_nothing(sizes: Sizes) -> Self {
        Self {
            sizes,
            progress: Progress { is_done: true, ..Progress::new(0, 1.0, 1.0) },
            channels: Channels { table: Block::zeros((3, sizes.len)) },
            model: Block::zeros((sizes.components, sizes.len)),
            basis: Basis::default(),
            has_new_channels: true,
            has_new_model: true,
        }
    }

    /// `None` in the first pass.
    pub(super) fn load(plan: &mut Plan<'_>, sizes: Sizes) -> Result<Option<Self>> {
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
            model: plan.handed_on("model")?.unwrap_or_else(|| Block::zeros((0, sizes.len))),
            basis: Basis::load(plan, &progress.slots)?,
            progress,
            has_new_channels: false,
            has_new_model: false,
        }))
    }

    pub(super) fn hand_on(self, totals: &mut Totals<'_>) -> Result<()> {
        let Self { mut progress, channels, model, basis, has_new_channels, has_new_model, .. } =
            self;
        let next = totals.another_pass()?;
        progress.slots = basis.hand_on(next);
        if has_new_channels {
            next.hand_on("channels", channels.table.view());
        }
        if has_new_model {
            next.hand_on("model", model.view());
        }
        let bytes = rmp_serde::to_vec(&progress).context("storing the state of the search")?;
        next.hand_on("progress", aview1(&bytes));
        Ok(())
    }

    pub(super) fn bytes(&self) -> usize {
        let vectors = self.basis.count() + self.model.nrows() + self.channels.table.nrows();
        vectors * self.sizes.len * size_of::<f64>()
    }

    /// The block that the pass multiplies. `None` stands for the identity.
    pub(super) fn pending(&self) -> Option<&Block> {
        self.basis.blocks().nth(self.progress.images.len() / self.sizes.at_once)
    }

    pub(super) fn advance(&mut self, sums: &Sums<'_>) -> Result<()> {
        let Sizes { len, width, at_once, kept, most, .. } = self.sizes;
        if self.pending().is_none() {
            self.basis.push(Array2::eye(len));
        }
        let products = sums.products.slice(s![..self.pending().map_or(0, Block::nrows), ..]);
        if !self.sizes.is_narrow() {
            let none = Block::zeros((0, len));
            let locked = if self.progress.has_gaps { &none } else { &self.model };
            let seed = self.progress.rounds * most + self.basis.count();
            self.basis.extend_to(products.to_owned(), locked, seed);
        }
        let images = self.basis.coordinates(products);
        self.progress.images.extend(images.rows().into_iter().map(|image| image.to_vec()));
        let known = self.progress.images.len();
        if !self.sizes.is_narrow() && !known.is_multiple_of(width) {
            return Ok(());
        }

        self.progress.rounds += 1;
        let ritz = Ritz::new(&self.progress.images, self.basis.count())?;
        match self.progress.has_gaps {
            true => self.refill_if_due(&ritz, sums),
            false => self.lock_if_due(&ritz),
        }
        if self.progress.is_done {
            self.basis = Basis::default();
            self.fix_signs();
        } else if self.progress.rounds >= MAX_ROUNDS {
            return Err(Error::input(format!(
                "the components have not settled in {MAX_ROUNDS} rounds. Ask for fewer with \
                 {COMPONENTS}, or mask the positions and channels that are mostly missing"
            )));
        } else if !self.progress.images.is_empty() && self.basis.count() >= most {
            let (best, images) = ritz.best(kept);
            let shorter = self.basis.combined(best.view(), at_once);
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

    fn lock_if_due(&mut self, ritz: &Ritz) {
        let (locked, values) = (self.model.nrows(), &ritz.values);
        let wanted = self.sizes.components - locked;
        let strong = values[..wanted].partition_point(|&value| value >= WEAK * values[0]);
        let greatest = self.progress.values.first().unwrap_or(&values[0]);
        let is_rounding = values[0] <= ROUNDING * ROUNDING * greatest;
        if is_rounding || strong == wanted && self.excess(ritz, wanted) <= 1.0 {
            self.progress.is_done = true;
            self.take(ritz, locked, wanted);
        } else if strong < wanted {
            // Above the widest gap the vectors are soonest exact, as they must be to leave no trace.
            let step = |at: &usize| values[*at] / values[at - 1];
            let count = (1..=strong).min_by(|a, b| step(a).total_cmp(&step(b))).unwrap_or(1);
            if (0..count).all(|at| ritz.residual(at) <= 10.0 * ROUNDING * values[0]) {
                self.take(ritz, locked, count);
                self.begin_again(ritz, count);
            }
        }
    }

    /// New values in the gaps make a new covariance. The search is over once the model that has
    /// filled them is that covariance's own.
    fn refill_if_due(&mut self, ritz: &Ritz, sums: &Sums<'_>) {
        let count = self.sizes.components;
        let moved = sums.channels.map(|sums| self.channels.moved(sums, self.progress.rows));
        let excess = self.excess(ritz, count);
        let Progress { rounds, present, .. } = self.progress;
        let least =
            self.floor(ritz) / if rounds > LENIENT_ROUNDS { present * present } else { 1.0 };
        let filling = ritz.values[..count].partition_point(|&value| value > least);
        if self.progress.goal.is_none()
            && self.model.nrows() > 0
            && filling == self.progress.filling
        {
            let (model, values) =
                (self.basis.coordinates(self.model.view()), &self.progress.values);
            let holds =
                |(vector, &value)| ritz.residual_of(vector, value) <= self.allowed(ritz, value);
            let mean_holds = |it: &(_, f64)| it.1 <= TOLERANCE * TOLERANCE * ritz.values[0];
            self.progress.is_done =
                model.rows().into_iter().zip(values).all(holds) && moved.iter().all(mean_holds);
        }
        // To be exact about a covariance that will change is a waste of passes.
        let goal = *self.progress.goal.get_or_insert((excess / 10.0).max(0.3));
        if excess > goal && !self.progress.is_done {
            return;
        }
        self.take(ritz, 0, count);
        self.progress.filling = filling;
        let rest = sums.squares - self.progress.values.iter().sum::<f64>();
        let others = self.channels.known().min(self.progress.rows).saturating_sub(count);
        self.progress.noise = (rest / others.max(1) as f64).max(ROUNDING * ritz.values[0]);
        if let Some((channels, _)) = moved {
            (self.channels, self.has_new_channels) = (channels, true);
        }
        if !self.progress.is_done {
            self.begin_again(ritz, 0);
        }
    }

    /// The model keeps its first `kept` rows, and gains the `count` best vectors.
    fn take(&mut self, ritz: &Ritz, kept: usize, count: usize) {
        let mut model = Array2::zeros((kept + count, self.sizes.len));
        let (mut old, new) = model.view_mut().split_at(Axis(0), kept);
        old.assign(&self.model.slice(s![..kept, ..]));
        self.basis.add_combined(ritz.improved(count).view(), new);
        (self.model, self.has_new_model) = (model.into_shared(), true);
        self.progress.values.truncate(kept);
        self.progress.values.extend(&ritz.values[..count]);
    }

    /// Forgets all products, and starts from the best vectors after the first `skipped`.
    fn begin_again(&mut self, ritz: &Ritz, skipped: usize) {
        let is_narrow = self.sizes.is_narrow();
        let end = if is_narrow { self.basis.count() } else { skipped + self.sizes.width };
        self.basis = match is_narrow && skipped == 0 {
            true => Basis::default(),
            false => {
                let best = ritz.improved(end);
                self.basis.combined(best.slice(s![skipped.., ..]), self.sizes.at_once)
            }
        };
        (self.progress.images, self.progress.goal) = (Vec::new(), None);
    }

    /// The element of each component that is farthest from 0 becomes positive. Rounding should not
    /// choose among equals, so the first that is nearly as far counts.
    fn fix_signs(&mut self) {
        for mut vector in self.model.rows_mut() {
            let sizes = || {
                let size =
                    |(value, &scale): (&f64, _)| if scale > 0.0 { value / scale } else { 0.0 };
                vector.iter().zip(self.channels.scales()).map(size)
            };
            let most = sizes().fold(0.0, |most, size| size.abs().max(most));
            if sizes().find(|size| size.abs() >= most * (1.0 - 1e-9)).is_some_and(|it| it < 0.0) {
                vector *= -1.0;
            }
        }
    }
}
