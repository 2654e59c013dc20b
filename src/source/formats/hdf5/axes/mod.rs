//! The conventions by which an HDF5 dataset names its axes.

mod coordinates;
mod emd;
mod hyperspy;
mod nexus;
mod usid;
mod velox;

use std::cell::RefCell;

use hdf5::{Dataset, Location};

use super::listing::{name_attribute, text_attribute};
use super::resolve::{FoundDataset, FoundGroup, Node, Resolver};
use super::texts::list_of;
use crate::array::LazyArray;
use crate::error::{Error, Result};
use crate::h5::{self, ElementType, Plain};
use crate::source::ArrayPath;
use crate::source::description::axes::{
    AXIS_ATTRIBUTES, ArrayLabels, Attributes, AxisValues, AxisVariable, MAX_LABELS, NamedAxis,
    Packing, Warnings, along, open_numbers, so_far,
};
use crate::source::formats::catalog::components;

/// The input, and the group that it was named in.
struct DatasetInGroup<'a> {
    warnings: &'a Warnings,
    found: FoundDataset,
    name: &'a str,
    /// With its groups, and without a field.
    path: String,
    /// Without the axes that a field of a compound type may add.
    shape: Vec<usize>,
    parent: FoundGroup,
    /// Its coordinates may be ahead of it along its first axis, or behind.
    is_growing: bool,
    /// Those that have been read.
    growing: RefCell<Vec<ArrayPath>>,
}

pub(super) fn labels(
    path: &ArrayPath,
    shape: &[usize],
    warnings: &Warnings,
) -> Result<ArrayLabels> {
    labels_of(DatasetInGroup::open(path, shape, warnings, false)?)
}

/// The same, for a scan that is unfinished.
pub(super) fn labels_so_far(
    path: &ArrayPath,
    shape: &[usize],
    warnings: &Warnings,
) -> Result<ArrayLabels> {
    labels_of(DatasetInGroup::open(path, shape, warnings, true)?)
}

/// Each axis is taken from the first convention that names it.
fn labels_of(input: DatasetInGroup<'_>) -> Result<ArrayLabels> {
    let usid = input.or_warn("USID ancillaries", usid::read(&input)).flatten();
    let (usid, mut axes) = usid.map_or((None, input.no_axes()), |(it, axes)| (Some(it), axes));
    let conventions =
        [velox::axes, nexus::axes, dimension_scales, emd::axes, hyperspy::axes, dimension_labels];
    for convention in conventions {
        if axes.iter().any(|axis| axis.name.is_none()) {
            let pairs = axes.iter_mut().zip(convention(&input));
            pairs.filter(|(axis, _)| axis.name.is_none()).for_each(|(axis, new)| *axis = new);
        }
    }
    let FoundDataset { dataset, field, .. } = &input.found;
    let own = |name| if field.is_empty() { text_attribute(dataset, name) } else { None };
    let mut labels = ArrayLabels {
        units: own("units"),
        long_name: own("long_name").or_else(|| own("quantity")),
        usid,
        ..ArrayLabels::of_axes(axes)
    };
    coordinates::add_further(&input, &mut labels);
    Ok(ArrayLabels { growing: input.growing.take(), ..labels })
}

fn dimension_scales(input: &DatasetInGroup<'_>) -> Vec<NamedAxis> {
    let mut axes = input.no_axes();
    for (index, axis) in axes.iter_mut().enumerate() {
        let scales = h5::read_scales(&input.found.dataset, index);
        for scale in input.or_warn("dimension scales", scales).unwrap_or_default() {
            let path = h5::object_path(&scale).unwrap_or_default();
            let name = path.rsplit('/').next().unwrap_or_default().to_owned();
            let title = text_attribute(&scale, "NAME").unwrap_or_default();
            if title.starts_with(h5::SCALE_WITHOUT_VALUES) {
                axis.name.get_or_insert(name);
            } else if let Some(variable) = input.or_warn(
                &format!("dimension scale '{name}'"),
                input.variable(&input.in_same_file(scale), &name, index, false).and_then(|raw| {
                    if nexus::is_data_group(input) {
                        nexus::corrected(input, &name, raw)
                    } else {
                        Ok(raw)
                    }
                }),
            ) {
                axis.add(variable);
            }
        }
    }
    axes
}

fn dimension_labels(input: &DatasetInGroup<'_>) -> Vec<NamedAxis> {
    let labels = h5::read_strings_attribute(&input.found.dataset, "DIMENSION_LABELS").ok();
    let labels = labels.filter(|labels| labels.len() == input.shape.len()).unwrap_or_default();
    let named = |label: String| Some(label).filter(|label| !label.is_empty());
    labels.into_iter().map(|it| NamedAxis { name: named(it), ..NamedAxis::default() }).collect()
}

fn packing(object: &Location) -> Packing {
    Packing::new(|name| number_attribute(object, name))
}

fn number_attribute(object: &Location, name: &str) -> Option<f64> {
    object.attr(name).ok()?.read_raw().ok()?.pop()
}

fn path_of(found: &FoundDataset) -> Result<ArrayPath> {
    match h5::object_path(&found.dataset)?.as_str() {
        "" => Err(Error::input("it has no name in its file")),
        name => Ok(ArrayPath::new(&found.file, name)),
    }
}

impl<'a> DatasetInGroup<'a> {
    fn open(
        path: &'a ArrayPath,
        whole_shape: &[usize],
        warnings: &'a Warnings,
        is_growing: bool,
    ) -> Result<Self> {
        let gone = || Error::input("it is gone");
        let (whole, mut resolver) = (path.dataset().unwrap_or("/"), Resolver::for_browsing());
        let root = resolver.root(path.file())?;
        let Some(Node::Dataset(found)) = resolver.find(&root, whole)? else { return Err(gone()) };
        let mut names: Vec<_> = components(whole).collect();
        names.truncate(names.len().saturating_sub(found.field.len()));
        let path = names.join("/");
        let name = names.pop().ok_or_else(gone)?;
        let Some(Node::Group(parent)) = resolver.find(&root, &names.join("/"))? else {
            return Err(gone());
        };
        if is_growing {
            super::virtual_extent::check(&found, &found.dataset.dcpl().plain()?)?;
        }
        let mut shape = found.dataset.shape();
        if is_growing && let Some((own, &len)) = shape.first_mut().zip(whole_shape.first()) {
            *own = len;
        }
        if !whole_shape.starts_with(&shape) {
            return Err(Error::input("its shape has changed"));
        }
        Ok(Self {
            warnings,
            found,
            name,
            path,
            shape,
            parent,
            is_growing,
            growing: RefCell::default(),
        })
    }

    /// The numbers of a dataset that lies along these axes.
    fn numbers(
        &self,
        found: &FoundDataset,
        axes: &[usize],
        allow_edges: bool,
    ) -> Result<LazyArray> {
        let numbers = open_numbers(&path_of(found)?)?;
        if !self.is_growing || axes.first() != Some(&0) {
            return Ok(numbers);
        }
        self.growing.borrow_mut().push(path_of(found)?);
        // Only a list of fixed size can be told to have the edges of bins.
        let are_edges = allow_edges
            && numbers.shape == [self.shape[0] + 1]
            && !found.dataset.is_resizable()
            && !self.found.dataset.is_resizable();
        Ok(if are_edges { numbers } else { so_far(numbers, self.shape[0]) })
    }

    fn no_axes(&self) -> Vec<NamedAxis> {
        vec![NamedAxis::default(); self.shape.len()]
    }

    fn or_warn<T>(&self, what: &str, found: Result<T>) -> Option<T> {
        self.warnings.or_warn(what, found)
    }

    fn in_same_file(&self, dataset: Dataset) -> FoundDataset {
        FoundDataset::new(self.found.file.clone(), dataset)
    }

    fn has_sibling(&self, name: &str) -> Result<bool> {
        Ok(Resolver::for_browsing().find(&self.parent, name)?.is_some())
    }

    fn sibling(&self, name: &str) -> Result<FoundDataset> {
        match Resolver::for_browsing().find(&self.parent, name)? {
            Some(Node::Dataset(found)) if found.field.is_empty() => Ok(found),
            _ => Err(Error::input("there is no such dataset")),
        }
    }

    /// A dataset of numbers or text that lies along `axis`.
    fn variable(
        &self,
        found: &FoundDataset,
        name: &str,
        axis: usize,
        allow_edges: bool,
    ) -> Result<AxisVariable> {
        let (dataset, len) = (&found.dataset, self.shape[axis]);
        let values = if ElementType::new(&dataset.dtype().plain()?, &[], None).is_ok() {
            let numbers = along(self.numbers(found, &[axis], allow_edges)?, len, allow_edges)?;
            AxisValues::Numbers(packing(dataset).unpack(numbers))
        } else if dataset.shape() == [len] && len <= MAX_LABELS {
            AxisValues::Labels(list_of(dataset)?)
        } else {
            return Err(Error::input(format!(
                "it is neither numbers nor a list of {len} labels, of which the limit is {MAX_LABELS}"
            )));
        };
        Ok(AxisVariable { name: name.to_owned(), attributes: attributes(dataset), values })
    }
}

fn attributes(dataset: &Dataset) -> Attributes {
    let kept = |&key: &&str| Some((key.to_owned(), text_attribute(dataset, key)?));
    AXIS_ATTRIBUTES.iter().filter_map(kept).collect()
}
