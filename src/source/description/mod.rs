//! What an array means: how its values are packed, which of them are valid, and what its axes are.
//!
//! Every source gives a description, every step of a job makes those of its results from that of
//! its input, and the output stores them. None is ever changed: a [`View`] makes another.

pub(super) mod axes;
pub(super) mod values;
mod view;

use std::sync::{Arc, LazyLock};

use self::axes::{ArrayLabels, Warnings};
use self::values::Declared;
pub(crate) use self::view::View;
pub(super) use self::view::{resized, sliced};
use super::ArrayPath;
use crate::error::Result;

type LazyLabels = LazyLock<ArrayLabels, Box<dyn FnOnce() -> ArrayLabels + Send>>;

#[derive(Clone)]
pub(crate) struct ArrayDescription {
    pub values: Declared,
    /// The axes of one measurement, rising. Empty unless its file says which they are.
    pub signal_axes: Vec<usize>,
    /// They take several more reads of a file, which most ranks of a job never need.
    labels: Arc<LazyLabels>,
}

impl ArrayDescription {
    /// `labels` is called when they are first asked for.
    pub(crate) fn new(
        values: Declared,
        labels: impl FnOnce() -> ArrayLabels + Send + 'static,
    ) -> Self {
        Self { values, signal_axes: Vec::new(), labels: Arc::new(LazyLock::new(Box::new(labels))) }
    }

    /// For the stored array at `path`, whose labels `read` finds.
    pub(super) fn of_file(
        values: Declared,
        path: &ArrayPath,
        shape: &[usize],
        read: fn(&ArrayPath, &[usize], &Warnings) -> Result<ArrayLabels>,
    ) -> Self {
        // They are read later, perhaps from another working directory.
        let (path, absolute, shape) = (path.clone(), path.absolute(), shape.to_vec());
        Self::new(values, move || {
            ArrayLabels::of_file(&path, &shape, |it| read(&absolute, &shape, it))
        })
    }

    pub(crate) fn labels(&self) -> &ArrayLabels {
        &self.labels
    }

    /// The same axes, for other values.
    pub(crate) fn with_values(&self, values: Declared) -> Self {
        Self { values, signal_axes: self.signal_axes.clone(), labels: self.labels.clone() }
    }

    pub(super) fn with_signal_axes(self, signal_axes: Vec<usize>) -> Self {
        Self { signal_axes, ..self }
    }

    pub(crate) fn with_labels(
        &self,
        change: impl FnOnce(&ArrayLabels) -> ArrayLabels + Send + 'static,
    ) -> Self {
        let labels = self.labels.clone();
        Self::new(self.values.clone(), move || change(&labels))
            .with_signal_axes(self.signal_axes.clone())
    }

    /// That of the array which `view` makes of this one.
    pub(crate) fn through(&self, view: View) -> Self {
        let masks = self.values.masks.iter().filter_map(|mask| mask.through(&view)).collect();
        let values = Declared { masks, ..self.values.clone() };
        let signal_axes = view.axes(&self.signal_axes).unwrap_or_default();
        self.with_values(values)
            .with_signal_axes(signal_axes)
            .with_labels(move |labels| labels.through(&view))
    }
}

/// For an array whose axes have no names.
impl From<Declared> for ArrayDescription {
    fn from(values: Declared) -> Self {
        Self::new(values, ArrayLabels::default)
    }
}

impl Default for ArrayDescription {
    fn default() -> Self {
        Declared::default().into()
    }
}
