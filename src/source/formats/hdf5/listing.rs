//! The datasets of an HDF5 file, and the one that its conventions single out.

use std::collections::{HashMap, HashSet, VecDeque};

use hdf5::Location;
use hdf5::dataset::Layout;

use super::resolve::{FoundDataset, FoundGroup, Node, ObjectId, Resolver};
use super::velox::VeloxSignal;
use super::{filters, virtual_extent};
use crate::error::Result;
use crate::h5::{self, ElementType, Plain};
use crate::source::formats::catalog::{
    DescribingArrays, Description, ListedArray, Listing, child, is_hyperspy_signal, only,
    only_signal,
};

const MAX_DEFAULT_STEPS: usize = 16;
/// The type of a group that is an array, before EMD 1.0 and since.
const EMD_ARRAYS: [&str; 2] = ["1", "array"];
const USID_MAIN_ATTRIBUTES: [&str; 4] =
    ["Position_Indices", "Position_Values", "Spectroscopic_Indices", "Spectroscopic_Values"];

/// An array's path, and its identity unless it is a broken link.
type Candidate = (Option<ObjectId>, String);

/// The arrays that each convention points to.
#[derive(Default)]
struct Candidates {
    nexus: Vec<Candidate>,
    usid: Vec<Candidate>,
    arrays: Vec<Candidate>,
    describing: DescribingArrays,
    /// The groups that are arrays of EMD, and whether each has a `data`.
    emd_groups: HashMap<String, bool>,
    /// Velox has a signal here that is not decoded, and it may be the one that matters.
    has_encoded: bool,
    /// Something could not be opened, and it may be the array that matters.
    incomplete: bool,
}

pub(super) fn of_dataset(dataset: &FoundDataset, path: String) -> Listing {
    Listing { entries: vec![ListedArray { path, array: describe(dataset) }], default: None }
}

pub(super) fn of_group(resolver: &mut Resolver, top: &FoundGroup, name: &str) -> Result<Listing> {
    let (mut entries, mut candidates) = (Vec::new(), Candidates::default());
    // A group is listed once, under its own name if it has one here, so links wait their turn.
    let (mut waiting, mut seen) = (VecDeque::from([".".to_owned()]), HashSet::new());
    while let Some(relative) = waiting.pop_front() {
        let path = relative.strip_prefix("./").map_or(name.to_owned(), |rest| child(name, rest));
        let visited = resolver.find(top, &relative).and_then(|node| match node {
            Some(Node::Dataset(dataset)) => {
                let mut array = describe(&dataset)?;
                if VeloxSignal::at(&path, array.shape.len()) == Some(VeloxSignal::Other) {
                    array.title = Some("encoded".into());
                    candidates.has_encoded = true;
                } else {
                    array.is_signal = candidates.is_signal(&array, &path);
                }
                candidates.consider(&dataset, &array, &path)?;
                entries.push(ListedArray { path: path.clone(), array: Ok(array) });
                Ok(())
            }
            Some(Node::Group(found)) if seen.insert(ObjectId::of(&found.file, &found.group)?) => {
                candidates.consider_signal(resolver, &found, &path)?;
                for member in h5::members(&found.group)?.into_iter().rev() {
                    if member.is_hard_link {
                        waiting.push_front(child(&relative, &member.name));
                    } else {
                        waiting.push_back(child(&relative, &member.name));
                    }
                }
                Ok(())
            }
            _ => Ok(()),
        });
        match visited {
            Err(error) if relative == "." => return Err(error),
            Err(error) => {
                candidates.incomplete = true;
                entries.push(ListedArray { path, array: Err(error) });
            }
            Ok(()) => {}
        }
    }
    entries.sort_by(|a, b| a.path.cmp(&b.path));
    let default = declared_default(resolver, top, name).or_else(|| candidates.evident(&entries));
    Ok(Listing { entries, default })
}

impl Candidates {
    fn consider(&mut self, found: &FoundDataset, array: &Description, path: &str) -> Result<()> {
        let dataset = &found.dataset;
        let candidate = (Some(ObjectId::of(&found.file, dataset)?), path.to_owned());
        if text_attribute(dataset, "signal").is_some_and(|signal| signal == "1") {
            self.nexus.push(candidate.clone());
        }
        if USID_MAIN_ATTRIBUTES.iter().all(|name| dataset.attr(name).is_ok()) {
            self.usid.push(candidate.clone());
        }
        self.describing.note(path, |name| name_attribute(dataset, name));
        // The axes of netCDF and the innards of MATLAB's cells only serve other arrays.
        let serves = text_attribute(dataset, "CLASS")
            .is_some_and(|class| class == "DIMENSION_SCALE")
            || path.starts_with("/#refs#/");
        if array.numeric && !array.shape.is_empty() && !serves {
            self.arrays.push(candidate);
        }
        Ok(())
    }

    fn consider_signal(
        &mut self,
        resolver: &mut Resolver,
        found: &FoundGroup,
        path: &str,
    ) -> Result<()> {
        if text_attribute(&found.group, "emd_group_type")
            .is_some_and(|it| EMD_ARRAYS.contains(&&*it))
        {
            self.emd_groups.insert(child(path, ""), found.group.link_exists("data"));
        }
        let is_data = is_of_class(found, "NXdata");
        if let Some(signal) = name_attribute(&found.group, "signal")
            && is_data
        {
            let path = child(path, &signal);
            match resolver.find(found, &signal) {
                Ok(Some(Node::Dataset(to))) => {
                    self.nexus.push((Some(ObjectId::of(&to.file, &to.dataset)?), path))
                }
                Ok(_) => {}
                Err(_) => self.nexus.push((None, path)),
            }
        }
        Ok(())
    }

    /// By the conventions of electron microscopy: HyperSpy's, Berkeley's and Velox's.
    fn is_signal(&self, array: &Description, path: &str) -> bool {
        let (group, name) = path.split_at(path.rfind('/').map_or(0, |at| at + 1));
        let is_axis = name.strip_prefix("dim").is_some_and(|it| it.parse::<u32>().is_ok());
        let is_of_emd = match self.emd_groups.get(group) {
            Some(true) => name == "data",
            // py4DSTEM has named it after its kind, such as `datacube`.
            Some(false) => !is_axis && array.numeric && !array.shape.is_empty(),
            None => false,
        };
        is_of_emd || is_hyperspy_signal(path) || VeloxSignal::at(path, array.shape.len()).is_some()
    }

    fn evident(self, entries: &[ListedArray]) -> Option<String> {
        let only_one = |mut named: Vec<Candidate>| {
            let mut seen = HashSet::new();
            named.retain(|(identity, _)| identity.is_none() || seen.insert(*identity));
            only(named).map(|(_, path)| path)
        };
        if let Some(named) = [self.nexus, self.usid].into_iter().find(|list| !list.is_empty()) {
            return only_one(named);
        }
        if self.incomplete {
            return None;
        }
        let mut arrays = self.arrays;
        arrays.retain(|(_, path)| !self.describing.has(path));
        only_one(arrays).or_else(|| only_signal(entries).filter(|_| !self.has_encoded))
    }
}

/// Follows NeXus's `default` attributes down to a group with a `signal`.
fn declared_default(resolver: &mut Resolver, top: &FoundGroup, name: &str) -> Option<String> {
    let (mut found, mut path) = (top.clone(), name.to_owned());
    for _ in 0..MAX_DEFAULT_STEPS {
        let next = name_attribute(&found.group, "signal")
            .or_else(|| name_attribute(&found.group, "default"))
            .or_else(|| only_entry(resolver, &found))?;
        path = if next.starts_with('/') { next.clone() } else { child(&path, &next) };
        match resolver.find(&found, &next) {
            Ok(Some(Node::Group(group))) => found = group,
            Ok(None) => return None,
            // A broken link is still what the file means, and opening it gives the reason.
            Ok(Some(Node::Dataset(_))) | Err(_) => return Some(path),
        }
    }
    None
}

/// A file with one NeXus entry need not name it as its default.
fn only_entry(resolver: &mut Resolver, parent: &FoundGroup) -> Option<String> {
    only(h5::members(&parent.group).ok()?.into_iter().map(|member| member.name).filter(|name| {
        let member = resolver.find(parent, name);
        matches!(member, Ok(Some(Node::Group(member))) if is_of_class(&member, "NXentry"))
    }))
}

fn is_of_class(found: &FoundGroup, class: &str) -> bool {
    text_attribute(&found.group, "NX_class").is_some_and(|own| own == class)
}

/// A short string or an integer, however it was saved.
pub(super) fn text_attribute(object: &Location, name: &str) -> Option<String> {
    single_attribute(object, name, h5::read_strings_attribute)
}

/// The same, where the string names another object.
pub(super) fn name_attribute(object: &Location, name: &str) -> Option<String> {
    single_attribute(object, name, h5::read_names_attribute)
}

fn single_attribute(
    object: &Location,
    name: &str,
    read: fn(&Location, &str) -> Result<Vec<String>>,
) -> Option<String> {
    let attribute = h5::attribute(object, name).ok().filter(|attribute| attribute.size() == 1)?;
    match read(object, name) {
        Ok(mut texts) => Some(texts.pop()?.trim().to_owned()),
        Err(_) => Some(attribute.read_raw::<i64>().ok()?.pop()?.to_string()),
    }
}

fn describe(found: &FoundDataset) -> Result<Description> {
    let FoundDataset { dataset, field, .. } = found;
    let (stored, properties) = (dataset.dtype().plain()?, dataset.dcpl().plain()?);
    virtual_extent::check(found, &properties)?;
    let space = dataset.space().plain()?;
    let (dtype, axes, numeric) = match ElementType::new(&stored, field, None) {
        Ok(element) => (element.dtype.to_string(), element.axes, !space.is_null()),
        Err(error) if !field.is_empty() => return Err(error),
        Err(_) => (h5::type_text(&stored), Vec::new(), false),
    };
    let layout = match properties.get_layout().plain()? {
        Layout::Compact => "compact",
        Layout::Contiguous if properties.external().is_empty() => "contiguous",
        Layout::Contiguous => "external",
        Layout::Chunked => "chunked",
        Layout::Virtual => "virtual",
    };
    Ok(Description {
        shape: [space.shape(), axes.clone()].concat(),
        dtype,
        numeric,
        layout,
        chunks: properties.chunk().map(|chunk| [chunk, axes].concat()),
        shards: None,
        filters: h5::filters(&properties)?.iter().map(filters::name).collect(),
        title: None,
        is_signal: false,
    })
}
