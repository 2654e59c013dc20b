//! A selection that has only some of its positions, along one axis, as `--take` makes it.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::gathering::Gathering;
use crate::array::{DType, LazyArray, Picks, Region, elements_mut};
use crate::source::{ArrayDescription, AxisValues, AxisVariable, Selection, View};

/// The name of the axis that several become.
const MERGED_AXIS: &str = "position";

/// The name of the coordinate that has the taken positions' indices along this axis of the file.
pub(in crate::source) fn indices_name(axis: &str) -> String {
    format!("{axis}_in_input")
}

/// Which positions are taken, among the selected ones.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Take {
    pub picks: Picks,
    /// For each axis of those, the array's own, unless it lacks that one.
    pub axes: Vec<Option<usize>>,
}

impl Take {
    /// Which axis of the picks an array's axis is.
    pub(crate) fn place_of(&self, axis: usize) -> Option<usize> {
        self.axes.iter().position(|&own| own == Some(axis))
    }

    pub(crate) fn has(&self, axis: usize) -> bool {
        self.place_of(axis).is_some()
    }

    /// The axis that stays, and stands for all of them.
    pub(crate) fn first_axis(&self) -> usize {
        *self.axes.iter().flatten().min().expect("it has an axis")
    }

    /// The same for an array whose axes are numbered otherwise, unless it has none of these.
    pub(crate) fn renumbered(&self, new: impl Fn(usize) -> Option<usize>) -> Option<Self> {
        let axes = Vec::from_iter(self.axes.iter().map(|axis| axis.and_then(&new)));
        axes.iter().any(Option::is_some).then(|| Self { picks: self.picks.clone(), axes })
    }

    /// The index before the take, along each of these rising `axes`, of `index` after it.
    pub(crate) fn spread(&self, axes: impl Iterator<Item = usize>, index: &[usize]) -> Vec<usize> {
        let (mut index, mut origin) = (index.iter().copied(), None);
        let mut next = || index.next().unwrap_or(0);
        let before = |axis| match self.place_of(axis) {
            Some(place) => origin.get_or_insert_with(|| self.picks.index(next()))[place],
            None => next(),
        };
        axes.map(before).collect()
    }

    /// What the copies in a rank's manifests and messages take, as text and as bits.
    pub(crate) fn copied_bytes(&self) -> usize {
        12 * Picks::bytes_for(self.picks.shape().iter().product())
    }
}

pub(crate) struct Taken {
    /// Along the stored axes.
    pub take: Take,
    pub(super) gathering: Gathering,
    longest_layer: OnceLock<usize>,
}

impl Taken {
    /// The axis of the selection that the positions lie along.
    pub(crate) fn axis(&self) -> usize {
        self.gathering.axis
    }

    /// The most taken positions in one layer of chunks. That serves as the length of a chunk.
    pub(super) fn longest_layer(&self) -> usize {
        *self.longest_layer.get_or_init(|| {
            let (mut start, mut longest) = (0, 1);
            while start < self.take.picks.count() && !self.gathering.has_thin_chunks() {
                let end = self.gathering.layer_end(start);
                (start, longest) = (end, longest.max(end - start));
            }
            longest
        })
    }

    /// As [`Selection::chunk_lengths`]. Each part has as many layers as fit in `group` of the longest.
    pub(super) fn lengths(self: Arc<Self>, group: usize) -> impl Iterator<Item = (usize, usize)> {
        let (count, most) = (self.take.picks.count(), group * self.longest_layer());
        let mut start = 0;
        std::iter::from_fn(move || {
            let left = Some(count - start).filter(|&left| left > 0)?;
            let (mut len, mut repeats) = (most.min(left), 1);
            if self.longest_layer() == 1 {
                repeats = left / len;
            } else if len < left {
                let ends = std::iter::successors(Some(start), |&it| {
                    Some(self.gathering.layer_end(it)).filter(|end| end - start <= most)
                });
                len = ends.last().expect("it has a start") - start;
            }
            start += len * repeats;
            Some((len, repeats))
        })
    }

    /// How many chunks the positions of `region` lie in, as far as their own axes go, and an inner
    /// box that has one of those chunks.
    pub(super) fn chunks_touching(&self, region: &Region) -> (usize, Option<Region>) {
        let (mut count, mut first, mut region) = (0, None, region.clone());
        let mut each = 1;
        if self.gathering.has_thin_chunks() && region.len() > 0 {
            each = std::mem::replace(&mut region.shape[self.axis()], 1);
        }
        _ = self.gathering.for_each_chunk(&region, |inner| {
            first.get_or_insert_with(|| inner.clone());
            count += each;
            Ok(())
        });
        (count, first)
    }

    /// `selected` describes `array` before the take. Each axis that the positions lay along gives
    /// them a coordinate with their indices in the file.
    pub(super) fn describe(
        &self,
        selected: &ArrayDescription,
        array: &Selection,
    ) -> ArrayDescription {
        let (take, axis) = (self.gathering.take.clone(), self.axis());
        let axes = take.axes.iter().zip(&self.take.axes);
        let axes = axes.filter_map(|(&own, &stored)| Some((own?, array.slices[stored?])));
        let axes = Vec::from_iter(axes);
        let is_merged = axes.len() > 1;
        let with_indices = selected.with_labels(move |labels| {
            let mut labels = labels.clone();
            for (axis, slice) in axes {
                let indices = LazyArray::new(DType::I64, vec![slice.len], move |region, target| {
                    let slots = elements_mut::<i64>(target).iter_mut().zip(region.range(0));
                    slots.for_each(|(slot, index)| *slot = slice.stored(index) as i64);
                    Ok(())
                });
                let name = indices_name(&labels.names[&axis]);
                let (attributes, values) = (Default::default(), AxisValues::Numbers(indices));
                labels.coordinates.push((vec![axis], AxisVariable { name, attributes, values }));
            }
            labels
        });
        with_indices.through(View::Taken(take)).with_labels(move |labels| {
            let mut labels = labels.clone();
            if is_merged {
                labels.names.insert(axis, MERGED_AXIS.to_owned());
            }
            labels
        })
    }
}

impl Selection {
    /// `take` lies along stored position axes that no bare index has dropped.
    pub(in crate::source) fn taking(mut self, take: Option<Take>) -> Self {
        let Some(take) = take else { return self };
        assert!(self.taken.is_none() && self.missing.is_none(), "a take comes first, and once");
        let own = take.renumbered(|axis| self.axis_of(axis)).expect("its axes are selected");
        let chunks = self.source.info().chunk.as_ref().map(|chunk| {
            Vec::from_iter(self.stored_axes.iter().map(|&axis| (self.slices[axis], chunk[axis])))
        });
        let (axis, is_encoded) = (own.first_axis(), self.source.has_encoded_chunks());
        let gathering = Gathering::new((own, axis), self.shape.clone(), chunks, is_encoded);
        self.shape = gathering.taken_shape();
        self.stored_axes.retain(|&axis| !take.has(axis) || axis == take.first_axis());
        (self.signal_axes, self.position_axes) =
            (0..self.shape.len()).partition(|&axis| self.is_signal[self.stored_axes[axis]]);
        Self {
            taken: Some(Arc::new(Taken { take, gathering, longest_layer: OnceLock::new() })),
            ..self
        }
    }

    /// Takes what `main` takes, of an array whose stored position axes are those of `main`.
    pub(in crate::source) fn taken_like(self, main: &Self) -> Self {
        let [own, others] = [&self, main].map(Self::stored_position_axes);
        let renumbered = |axis| Some(own[others.binary_search(&axis).ok()?]);
        let take = main.take().and_then(|take| take.renumbered(renumbered));
        self.taking(take)
    }

    /// Along the stored axes.
    pub(crate) fn take(&self) -> Option<&Take> {
        self.taken.as_ref().map(|it| &it.take)
    }

    /// What makes it of the array before the take.
    pub(in crate::source) fn take_view(&self) -> Option<View> {
        self.taken.as_ref().map(|it| View::Taken(it.gathering.take.clone()))
    }
}
