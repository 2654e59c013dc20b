//! The handle of an array that the hook reads.

use std::marker::PhantomData;
use std::sync::Arc;

use ndarray::IxDyn;

use super::Block;
use crate::source::{AxisSlice, Seen, Selection, Sight, Take};

/// An array that the hook reads, as elements `T` in a view with dimension `D`.
#[derive(Clone, Debug)]
pub struct Input<T, D = IxDyn> {
    pub(super) index: usize,
    shape: Vec<usize>,
    position_shape: Vec<usize>,
    signal_shape: Vec<usize>,
    signal_axes: Vec<usize>,
    stored_axes: Vec<usize>,
    /// By stored axis.
    slices: Vec<AxisSlice>,
    /// Along the stored axes.
    take: Option<Take>,
    /// Each stored position axis, and its length.
    stored_positions: Vec<(usize, usize)>,
    /// If it is tied to the input, the input's axis for each of its own.
    ties: Option<Vec<Option<usize>>>,
    seen: Arc<Seen>,
    /// Blocks may outlast a change of the signal axes, so for those it counts who asks.
    signal_of_blocks: Option<String>,
    types: PhantomData<fn() -> (T, D)>,
}

impl<T, D> Input<T, D> {
    pub(super) fn new(
        index: usize,
        selection: &Selection,
        seen: &Arc<Seen>,
        has_blocks: bool,
    ) -> Self {
        let stored = selection.source.info().shape.iter().copied().enumerate();
        Self {
            index,
            shape: selection.shape.clone(),
            position_shape: selection.position_shape(),
            signal_shape: selection.signal_shape(),
            signal_axes: selection.signal_axes.clone(),
            stored_axes: selection.stored_axes.clone(),
            slices: selection.slices.clone(),
            take: selection.take().cloned(),
            stored_positions: stored.filter(|&(axis, _)| !selection.is_signal[axis]).collect(),
            ties: selection.ties.as_ref().map(|ties| ties.selected.clone()),
            seen: seen.clone(),
            signal_of_blocks: has_blocks.then(|| signal_text(selection)),
            types: PhantomData,
        }
    }

    #[inline]
    fn note_signal(&self) {
        if let Some(signal) = &self.signal_of_blocks {
            self.seen.note_values("the signal axes", signal.as_bytes());
        }
    }

    /// The shape of the hook's view of a block.
    pub(super) fn shape_in(&self, block: &Block) -> Vec<usize> {
        match &self.ties {
            Some(ties) => block.beside(ties, &self.shape).shape_with_halo(),
            None => block.shape_with_halo(),
        }
    }

    /// The whole array's shape, after `--select` and `--take`.
    pub fn shape(&self) -> &[usize] {
        self.seen.note(Sight::Extent);
        &self.shape
    }

    /// The lengths of the position axes.
    pub fn position_shape(&self) -> &[usize] {
        self.seen.note(Sight::Extent);
        &self.position_shape
    }

    /// The shape of one measurement.
    pub fn signal_shape(&self) -> &[usize] {
        self.note_signal();
        &self.signal_shape
    }

    /// The number of elements in one measurement.
    pub fn signal_len(&self) -> usize {
        self.signal_shape().iter().product()
    }

    /// Which axes of [`Input::shape`] are the signal axes, in rising order.
    pub fn signal_axes(&self) -> &[usize] {
        &self.signal_axes
    }

    /// The number in the file of `axis` of [`Input::shape`], as
    /// [`Plan::side_along`](super::Plan::side_along) takes it. The two differ where a bare index
    /// in `--select` has removed an earlier axis. Where `--take` has made one axis of several, it
    /// is the first of those.
    ///
    /// # Panics
    /// If there is no such axis.
    pub fn stored_axis(&self, axis: usize) -> isize {
        self.stored_axes[axis] as isize
    }

    /// The index in the file of each element along `axis` of [`Input::shape`], so that a centre
    /// or a calibration can refer to the detector whatever `--select` cuts. For the axis of `--take`,
    /// they are along its [stored axis](Input::stored_axis).
    ///
    /// # Panics
    /// If there is no such axis.
    pub fn stored_indices(&self, axis: usize) -> impl ExactSizeIterator<Item = usize> + use<T, D> {
        match self.signal_axes.contains(&axis) {
            true => self.note_signal(),
            false => self.seen.note(Sight::Extent),
        }
        let (slice, stored) = (self.slices[self.stored_axes[axis]], self.stored_axes[axis]);
        let taken =
            self.take.as_ref().and_then(|it| Some((it.picks.clone(), it.place_of(stored)?)));
        (0..self.shape[axis]).map(move |index| {
            slice.stored(taken.as_ref().map_or(index, |(picks, place)| picks.index(index)[*place]))
        })
    }

    /// The number, in C order among all the file's positions, of the one at these
    /// [coordinates](super::Unit::coordinates). As a seed, it gives a selection the random
    /// numbers of the whole job.
    ///
    /// # Panics
    /// Unless there is one coordinate for each position axis.
    pub fn stored_position(&self, coordinates: &[usize]) -> usize {
        assert_eq!(coordinates.len(), self.position_shape.len(), "one for each position axis");
        self.seen.note(Sight::Place);
        let axes =
            self.stored_positions.iter().map(|it| it.0).filter(|&it| !self.slices[it].dropped);
        let before_take = self.take.as_ref().map(|take| take.spread(axes, coordinates));
        let mut coordinates = before_take.as_deref().unwrap_or(coordinates).iter();
        self.stored_positions.iter().fold(0, |flat, &(axis, len)| {
            let slice = self.slices[axis];
            let index = if slice.dropped { None } else { coordinates.next() };
            flat * len + slice.stored(index.copied().unwrap_or(0))
        })
    }
}

/// The length of each signal axis in the file, and what is selected of it.
pub(super) fn signal_text(selection: &Selection) -> String {
    let (lengths, axes) = (&selection.source.info().shape, selection.stored_signal_axes());
    format!("{:?}", Vec::from_iter(axes.iter().map(|&it| (lengths[it], selection.slices[it]))))
}
