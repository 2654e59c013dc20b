//! The inputs of the steps of a chain. Each step chooses its own values and side inputs, and all
//! share the job's mask and memory budget.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{InputOptions, Inputs, Opener};
use crate::error::Result;
use crate::source::storage::cache::lock;
use crate::source::{Absent, Between, Selection, Source};

/// A step's number, its inputs, and the result that it takes, unless it reads the job's input.
pub(super) type OfStep = (usize, Arc<Inputs>, Option<Arc<Between>>);

impl Inputs {
    /// Every thread gets what the first has made, so that a side input is read once.
    pub(crate) fn of_step(
        &self,
        number: usize,
        takes: Option<Between>,
    ) -> Result<(Arc<Self>, Option<Arc<Between>>)> {
        let mut steps = lock(&self.steps);
        if let Some((_, inputs, takes)) = steps.iter().find(|step| step.0 == number) {
            return Ok((inputs.clone(), takes.clone()));
        }
        let takes = takes.map(Arc::new);
        let own = match &takes {
            Some(between) => self.after(between, &between.signal_axes())?,
            None => Self {
                stored: self.stored.clone(),
                presence: self.presence.clone(),
                needs_format_2: self.needs_format_2.load(Relaxed).into(),
                ..Self::unopened(&self.options, self.max_memory, Opener(self.open.clone()))
            },
        };
        let own = Arc::new(Self {
            follows_a_cut: takes.is_some() && self.stored.as_ref().is_some_and(has_moved_signal),
            budget: self.budget.clone(),
            mask: self.mask.clone(),
            mask_scan_bytes: self.mask_scan_bytes,
            read_strings: self.read_strings.clone(),
            ..own
        });
        steps.push((number, own.clone(), takes.clone()));
        Ok((own, takes))
    }

    /// The inputs of a job on a result of this one.
    pub(crate) fn after(&self, between: &Arc<Between>, signal_axes: &[isize]) -> Result<Self> {
        let options = self.options.for_result(between.info().path.clone(), signal_axes);
        let (between, others) = (between.clone(), self.open.clone());
        let open = Opener(Arc::new(move |path, wish| match *path == between.info().path {
            true => Ok(between.clone()),
            false => others(path, wish),
        }));
        Self::open(&options, &[], self.max_memory, open)
    }

    /// Forgets the steps from this one on, which belong to a later stage.
    pub(crate) fn drop_steps_from(&self, number: usize) {
        lock(&self.steps).retain(|step| step.0 < number);
    }

    /// Adds to `own` what `list` gives for each step.
    pub(super) fn with_steps<T>(&self, mut own: Vec<T>, list: impl Fn(&Self) -> Vec<T>) -> Vec<T> {
        let steps = lock(&self.steps).clone();
        own.extend(steps.iter().flat_map(|(_, inputs, _)| list(inputs)));
        own
    }
}

fn has_moved_signal(input: &Selection) -> bool {
    let mut slices = input.slices.iter().zip(&input.is_signal);
    slices.any(|(it, &is_signal)| is_signal && !it.dropped && (it.first, it.step) != (0, 1))
}

impl InputOptions {
    /// Keeps only what also holds for aligned and side inputs.
    pub(crate) fn for_result(&self, path: crate::ArrayPath, signal_axes: &[isize]) -> Self {
        Self {
            input: Some(path),
            signal_axes: Some(signal_axes.to_vec()),
            absent: self.absent.filter(|&absent| absent != Absent::Skip),
            join: self.join,
            values: self.values,
            ..Self::default()
        }
    }
}
