//! The groups of `--by`: which label each position has.

mod arrays;
mod coordinates;
mod numbering;
mod rows;

use std::sync::Arc;

use log::Level;
use ndarray::{ArcArray, ArrayD, Axis, IxDyn};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use self::numbering::Numbered;
use super::Inputs;
use super::reads::Notes;
use super::take::taken_on_the_way;
use crate::array::{DType, LazyArray, Region, bytes_of, elements_mut};
use crate::error::{Error, Result};
use crate::option::names::SIGNAL_AXES;
use crate::source::description::axes::{Attributes, as_in_results};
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
    /// The axes, in the order of its own.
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
}

/// What labels mean to one step.
#[derive(Clone)]
pub(crate) enum Placed {
    Over(Arc<Groups>),
    /// They are not over its positions, for this reason.
    Elsewhere(Error),
}

/// The labels of `--by` as a job's identity has them. They may come from any file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LabelsRead {
    /// That of their axis.
    pub name: String,
    pub count: usize,
    /// Of the labels, and of which index has which.
    digest: String,
}

/// Labels that have been read for a step.
struct Found {
    read: LabelsRead,
    /// It is an error if the step lacks one of their axes.
    lying: Result<Labelling>,
}

impl Inputs {
    /// Reads the labels of `--by`, and lays them over the positions of `main`.
    pub(super) fn place_labels(
        &self,
        name: &ArrayPath,
        main: &Selection,
        notes: &mut Notes,
    ) -> Result<Placed> {
        let Found { read, lying } = self.labelling(name, main, notes)?;
        notes.labels = Some(read);
        let placed =
            lying.map_or_else(|it| Ok(Placed::Elsewhere(it)), |it| Groups::over(it, main))?;
        match &placed {
            Placed::Over(groups) => notes.remarks.push((Level::Info, groups.summary())),
            Placed::Elsewhere(why) => notes.why_not_grouped = Some(why.clone()),
        }
        Ok(placed)
    }

    /// Labels belong to the job's first input. A later step has them along the axes that it still
    /// has, but its times are its own, since a step before it may have binned those.
    fn labelling(&self, name: &ArrayPath, main: &Selection, notes: &mut Notes) -> Result<Found> {
        let found = |own: Labelling| Found { read: own.as_read(), lying: Ok(own) };
        let Some(options) = &self.options.first_options else {
            return Ok(found(match self.labels_of_coordinate(name, main)? {
                Some(labelling) => labelling,
                None => self.labels_of_array(name, main, notes)?,
            }));
        };
        if let Some(labelling) = self.labels_of_time(name, main.description().labels())? {
            return Ok(found(labelling));
        }
        let (axes, opener) = (&self.first_signal_axes, self.opener.clone());
        let first = Self::open(options, axes, opener, Default::default())?;
        let first = Self { budget: self.budget.clone(), ..first };
        let stored = first.stored.as_ref().ok_or_else(|| Error::usage("labels need an input"))?;
        let take = first.take_of(stored, taken_on_the_way(stored, main)?.as_deref(), notes)?;
        let input = &stored.clone().taking(take);
        let Found { read, lying } = first.labelling(name, input, notes)?;
        Ok(Found { read, lying: lying?.moved(input, main) })
    }
}

impl Labelling {
    fn as_read(&self) -> LabelsRead {
        let (Numbered { labels, numbers }, mut hasher) = (&self.found, Xxh3::new());
        hasher.update(format!("{labels:?} {:?} {:?}", self.axes, self.attributes).as_bytes());
        hasher.update(bytes_of(numbers));
        let digest = format!("{:032x}", hasher.digest128());
        LabelsRead { name: self.name.clone(), count: labels.len(), digest }
    }

    /// From the axes of one array to those of another that have their names and lengths.
    fn moved(self, from: &Selection, to: &Selection) -> Result<Self> {
        let descriptions = [from, to].map(Selection::description);
        let [old, new] = descriptions.each_ref().map(|it| it.labels());
        let namesake = |&axis: &usize| {
            let (name, len) = (as_in_results(&old.axis_name(axis)), from.shape[axis]);
            let fits =
                |it: &usize| as_in_results(&new.axis_name(*it)) == name && to.shape[*it] == len;
            (0..to.shape.len()).find(fits).ok_or_else(|| {
                let path = &to.source.info().path;
                Error::input(format!("the labels lie along the axis '{name}', which {path} lacks"))
            })
        };
        let axes = self.axes.iter().map(namesake).collect::<Result<Vec<_>>>()?;
        Self { axes, ..self }.in_order_of(to)
    }

    /// With its axes rising. That of a take may come later in labels that lack a part of it.
    fn in_order_of(mut self, to: &Selection) -> Result<Self> {
        let axes = self.axes.clone();
        let mut order = Vec::from_iter(0..axes.len());
        order.sort_by_key(|&own| axes[own]);
        self.axes = order.iter().map(|&own| axes[own]).collect();
        if !order.is_sorted() {
            let shape = Vec::from_iter(axes.iter().map(|&axis| to.shape[axis]));
            let numbers = ArrayD::from_shape_vec(shape, self.found.numbers)?.permuted_axes(order);
            self.found.numbers = numbers.iter().copied().collect();
        }
        Ok(self)
    }
}

impl Groups {
    fn over(labelling: Labelling, main: &Selection) -> Result<Placed> {
        let Labelling { name, attributes, axes, found: Numbered { labels, numbers } } =
            labelling.in_order_of(main)?;
        if let Some(&axis) = axes.iter().find(|it| !main.position_axes.contains(it)) {
            let axis = main.description().labels().axis_name(axis);
            return Ok(Placed::Elsewhere(Error::input(format!(
                "the labels lie along the axis '{axis}', which is a signal axis. Only positions \
                 are grouped, so name the other axes with {SIGNAL_AXES}"
            ))));
        }
        let has_gaps = numbers.contains(&NO_GROUP);
        let numbers = ArcArray::from_shape_vec(shape_over_positions(&axes, main), numbers)?;
        let unlabelled = has_gaps.then(|| unlabelled(&numbers));
        Ok(Placed::Over(Arc::new(Self { name, attributes, labels, numbers, unlabelled })))
    }

    fn summary(&self) -> String {
        let (count, last) = (self.count(), self.label_text(self.count() - 1));
        match count {
            1 => format!("1 group: {last}"),
            _ => format!("{count} groups, from {} to {last}", self.label_text(0)),
        }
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

    /// How many positions each group has, of so many in all.
    pub(crate) fn sizes(&self, positions: usize) -> Vec<usize> {
        let (mut sizes, repeats) = (vec![0; self.count()], positions / self.numbers.len().max(1));
        let labelled = self.numbers.iter().filter(|&&group| group != NO_GROUP);
        labelled.for_each(|&group| sizes[group as usize] += repeats);
        sizes
    }

    /// For messages, such as `month 3` or `state 'on'`.
    pub(crate) fn label_text(&self, group: usize) -> String {
        self.labels.text(&self.name, group)
    }

    /// It is the same for one label in any job. [`NO_GROUP`] has one too.
    pub(crate) fn label_digest(&self, group: u32) -> u64 {
        let key = (group != NO_GROUP).then(|| self.labels.key(group as usize));
        key.map_or(0, |key| xxhash_rust::xxh3::xxh3_64(key.as_bytes()))
    }

    /// That of the axis along which the groups are stacked.
    pub(crate) fn name(&self) -> &str {
        &self.name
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
    /// Equal for equal labels. A bool is 0 or 1, as some files store it.
    fn key(&self, group: usize) -> String {
        match self {
            Self::Numbers(all) => all[group].to_string(),
            Self::Bools(all) => u8::from(all[group]).to_string(),
            Self::Texts(all) => all[group].clone(),
        }
    }

    fn text(&self, name: &str, group: usize) -> String {
        match self {
            Self::Numbers(all) => format!("{name} {}", all[group]),
            Self::Bools(all) => format!("{name} {}", all[group]),
            Self::Texts(all) => format!("{name} '{}'", all[group]),
        }
    }

    fn len(&self) -> usize {
        match self {
            Self::Numbers(all) => all.len(),
            Self::Bools(all) => all.len(),
            Self::Texts(all) => all.len(),
        }
    }
}

/// The position shape, with a length of 1 where labels along `axes` are broadcast.
fn shape_over_positions(axes: &[usize], main: &Selection) -> Vec<usize> {
    let len = |axis: &usize| if axes.contains(axis) { main.shape[*axis] } else { 1 };
    main.position_axes.iter().map(len).collect()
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
