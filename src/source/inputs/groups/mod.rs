//! The groups of `--by`: which label each position has.

mod arrays;
mod coordinates;
mod numbering;

use std::sync::Arc;

use ndarray::{ArcArray, ArrayD, Axis, IxDyn};
use xxhash_rust::xxh3::Xxh3;

use self::numbering::Numbered;
use super::Inputs;
use super::reads::Notes;
use crate::array::{DType, LazyArray, Region, bytes_of, elements_mut};
use crate::error::{Error, Result};
use crate::option::names::SIGNAL_AXES;
use crate::source::description::axes::Attributes;
use crate::source::{ArrayPath, AxisValues, AxisVariable, DeclaredMask, Selection};

/// The group of a position that has no label.
pub(crate) const NO_GROUP: u32 = u32::MAX;

/// The labels that occur, sorted.
#[derive(Clone, Debug, PartialEq)]
enum Labels {
    Numbers(Vec<i128>),
    Bools(Vec<bool>),
    Texts(Vec<String>),
}

/// Labels along some axes of an array.
struct Labelling {
    /// What the axis of the groups is called.
    name: String,
    attributes: Attributes,
    /// The axes, rising.
    axes: Vec<usize>,
    found: Numbered,
}

pub(crate) struct Groups {
    name: String,
    attributes: Attributes,
    labels: Labels,
    /// It has the position axes, with a length of 1 where it is broadcast.
    numbers: ArcArray<u32, IxDyn>,
    /// The positions that have no label, if there are any.
    unlabelled: Option<DeclaredMask>,
    digest: u128,
}

/// What labels mean to one step.
#[derive(Clone)]
pub(crate) enum Placed {
    Over(Arc<Groups>),
    /// They are not over its positions, for this reason.
    Elsewhere(Error),
}

impl Inputs {
    /// Reads the labels of this name, and lays them over the positions of `main`.
    pub(super) fn place_labels(
        &self,
        name: &ArrayPath,
        main: &Selection,
        notes: &mut Notes,
    ) -> Result<Placed> {
        let labelling = match self.labels_of_coordinate(name, main)? {
            Some(labelling) => labelling,
            None => self.labels_of_array(name, main, notes)?,
        };
        if let Some(&axis) = labelling.axes.iter().find(|it| !main.position_axes.contains(it)) {
            let axis = main.description().labels().axis_name(axis);
            return Ok(Placed::Elsewhere(Error::input(format!(
                "the labels lie along the axis '{axis}', which is a signal axis. Only positions \
                 are grouped, so name the other axes with {SIGNAL_AXES}"
            ))));
        }
        Ok(Placed::Over(Arc::new(Groups::new(labelling, main)?)))
    }
}

impl Groups {
    fn new(labelling: Labelling, main: &Selection) -> Result<Self> {
        let Labelling { name, attributes, axes, found: Numbered { labels, numbers } } = labelling;
        let len = |axis: &usize| if axes.contains(axis) { main.shape[*axis] } else { 1 };
        let shape = Vec::from_iter(main.position_axes.iter().map(len));
        let mut hasher = Xxh3::new();
        hasher.update(format!("{labels:?} {shape:?}").as_bytes());
        hasher.update(bytes_of(&numbers));
        let has_gaps = numbers.contains(&NO_GROUP);
        let numbers = ArcArray::from_shape_vec(shape, numbers)?;
        let unlabelled = has_gaps.then(|| unlabelled(&numbers));
        Ok(Self { name, attributes, labels, numbers, unlabelled, digest: hasher.digest128() })
    }

    /// At least 1.
    pub(crate) fn count(&self) -> usize {
        self.labels.len()
    }

    /// The group of each position of a box of positions, in C order. A position with no label has
    /// [`NO_GROUP`], and is in the job's mask.
    pub(crate) fn of_positions(&self, positions: &Region) -> Vec<u32> {
        if positions.len() == 0 {
            return Vec::new();
        }
        let part = self.numbers.slice_each_axis(|axis| match axis.len {
            1 => (..).into(),
            _ => positions.range(axis.axis.index()).into(),
        });
        let part = part.broadcast(&positions.shape[..]).expect("its lengths are those, or 1");
        part.to_slice().map_or_else(|| part.iter().copied().collect(), <[u32]>::to_vec)
    }

    /// For messages, such as `month 3` or `state 'on'`.
    pub(crate) fn label_text(&self, group: usize) -> String {
        match &self.labels {
            Labels::Numbers(all) => format!("{} {}", self.name, all[group]),
            Labels::Bools(all) => format!("{} {}", self.name, all[group]),
            Labels::Texts(all) => format!("{} '{}'", self.name, all[group]),
        }
    }

    /// That of the axis along which the groups are stacked.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Of the labels, and of which position has which.
    pub(crate) fn digest(&self) -> u128 {
        self.digest
    }

    pub(super) fn unlabelled(&self) -> Option<&DeclaredMask> {
        self.unlabelled.as_ref()
    }

    /// The labels, as the coordinate of that axis.
    pub(crate) fn coordinate(&self) -> AxisVariable {
        fn listed<T: crate::Element>(values: impl Iterator<Item = T>) -> AxisValues {
            let values: ArrayD<T> = ndarray::Array1::from_iter(values).into_dyn();
            AxisValues::Numbers(LazyArray::of_values(values))
        }
        let values = match &self.labels {
            Labels::Numbers(all) if all.iter().all(|&it| i64::try_from(it).is_ok()) => {
                listed(all.iter().map(|&it| it as i64))
            }
            Labels::Numbers(all) => listed(all.iter().map(|&it| it as u64)),
            Labels::Bools(all) => listed(all.iter().copied()),
            Labels::Texts(all) => AxisValues::Labels(all.clone()),
        };
        AxisVariable { name: self.name.clone(), attributes: self.attributes.clone(), values }
    }
}

impl Labels {
    fn len(&self) -> usize {
        match self {
            Self::Numbers(all) => all.len(),
            Self::Bools(all) => all.len(),
            Self::Texts(all) => all.len(),
        }
    }
}

/// A mask of the positions that have no label, along the axes that are not broadcast.
fn unlabelled(numbers: &ArcArray<u32, IxDyn>) -> DeclaredMask {
    let axes = Vec::from_iter((0..numbers.ndim()).filter(|&axis| numbers.len_of(Axis(axis)) != 1));
    let shape = Vec::from_iter(axes.iter().map(|&axis| numbers.len_of(Axis(axis))));
    let numbers = numbers.clone().into_shape_with_order(shape.clone()).expect("as many");
    let flags = LazyArray::new(DType::Bool, shape, move |region, target| {
        let part = numbers.slice_each_axis(|it| region.range(it.axis.index()).into());
        let flags = elements_mut::<u8>(target).iter_mut().zip(part);
        flags.for_each(|(flag, &number)| *flag = u8::from(number == NO_GROUP));
        Ok(())
    });
    DeclaredMask::new("the missing labels".into(), axes, move || Ok(flags.clone())).of_positions()
}
