//! Following a path through soft and external links.
//!
//! The library could do it, but would not say which files it read or which link is broken, and
//! in place of a missing file it would take one of the same name from the working directory.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use hdf5::{Dataset, Group, Location, LocationType};

use super::file::{self, OnWriter};
use crate::error::{Context, Error, Result};
use crate::h5::{self, Link, Plain};
use crate::source::formats::catalog::components;
use crate::source::storage::absence::is_absent;

const MAX_LINKS: usize = 64;

#[derive(Clone)]
pub(super) struct FoundGroup {
    pub file: PathBuf,
    pub group: Group,
    /// It is known to be its file's root, which an absolute path then need not open again.
    is_root: bool,
}

impl FoundGroup {
    pub(super) fn root(file: &Path, group: Group) -> Self {
        Self { file: file.to_owned(), group, is_root: true }
    }

    /// For a member that is a hard link. It is quicker than [`Resolver::find`] where groups are the rule.
    pub(super) fn subgroup(&self, name: &str) -> Option<Self> {
        let group = h5::member_group(&self.group, name).ok()?;
        Some(Self { file: self.file.clone(), group, is_root: false })
    }
}

pub(super) struct FoundDataset {
    pub file: PathBuf,
    pub dataset: Dataset,
    /// What was left of the path: the names that lead to one field of a compound type.
    pub field: Vec<String>,
    /// The files of a virtual dataset's sources that must stay open while it is asked for its shape.
    pub live_sources: OnceLock<Vec<hdf5::File>>,
}

impl FoundDataset {
    pub(super) fn new(file: PathBuf, dataset: Dataset) -> Self {
        Self { file, dataset, field: Vec::new(), live_sources: OnceLock::new() }
    }
}

pub(super) enum Node {
    Group(FoundGroup),
    Dataset(FoundDataset),
}

/// The same for every name of one object.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ObjectId {
    device: u64,
    inode: u64,
    address: u64,
}

impl ObjectId {
    pub(super) fn of(file: &Path, object: &Location) -> Result<Self> {
        let file = file.metadata()?;
        Ok(Self { device: file.dev(), inode: file.ino(), address: h5::object_address(object)? })
    }
}

pub(super) struct Resolver {
    /// Every file opened so far.
    pub files: Vec<PathBuf>,
    pub on_writer: OnWriter,
    metadata_cache_bytes: usize,
    links_left: usize,
}

impl Resolver {
    /// Its cache is enough for the names of a group with a million members.
    pub(super) fn for_browsing() -> Self {
        Self::new(32 << 20)
    }

    pub(super) fn new(metadata_cache_bytes: usize) -> Self {
        Self { files: Vec::new(), on_writer: OnWriter::Refuse, metadata_cache_bytes, links_left: 0 }
    }

    pub(super) fn root(&mut self, file: &Path) -> Result<FoundGroup> {
        let group =
            file::open(file, self.metadata_cache_bytes, self.on_writer)?.group("/").plain()?;
        self.files.push(file.to_owned());
        Ok(FoundGroup::root(file, group))
    }

    /// `None` if there is no such name. A broken link on the way is an error.
    pub(super) fn find(&mut self, from: &FoundGroup, path: &str) -> Result<Option<Node>> {
        self.links_left = MAX_LINKS;
        self.walk(from, path)
    }

    fn walk(&mut self, from: &FoundGroup, path: &str) -> Result<Option<Node>> {
        let mut start = from.clone();
        if path.starts_with('/') && !start.is_root {
            (start.group, start.is_root) = (start.group.group("/").plain()?, true);
        }
        let mut node = Node::Group(start);
        for name in components(path) {
            match &mut node {
                Node::Dataset(dataset) => dataset.field.push(name.to_owned()),
                Node::Group(group) => match self.member(group, name)? {
                    Some(member) => node = member,
                    None => return Ok(None),
                },
            }
        }
        Ok(Some(node))
    }

    fn member(&mut self, parent: &FoundGroup, name: &str) -> Result<Option<Node>> {
        let (target, found) = match h5::link(&parent.group, name)? {
            None => return Ok(None),
            Some(Link::Hard) => return open_member(parent, name),
            Some(_) if self.links_left == 0 => return Err(Error::input("the links form a loop")),
            Some(Link::Soft(path)) => {
                self.links_left -= 1;
                let found = self.walk(parent, &path);
                (path, found)
            }
            Some(Link::External { file, path }) => {
                self.links_left -= 1;
                let found = locate(&file, &parent.file, "HDF5_EXT_PREFIX")
                    .and_then(|file| self.root(&file))
                    .and_then(|root| self.walk(&root, &path));
                (format!("{}::{path}", file.display()), found)
            }
        };
        let found = found.and_then(|node| node.ok_or_else(|| Error::input("it does not exist")));
        match found {
            Err(error) if self.links_left == 0 => Err(error),
            found => found.map(Some).with_context(|| format!("'{name}' is a link to {target}")),
        }
    }
}

fn open_member(FoundGroup { file, group, .. }: &FoundGroup, name: &str) -> Result<Option<Node>> {
    // Asking for an object's type first would make the library read its whole chunk index.
    let file = file.clone();
    let error = match h5::member_dataset(group, name) {
        Ok(dataset) => {
            return Ok(Some(Node::Dataset(FoundDataset::new(file, dataset))));
        }
        Err(error) => error,
    };
    match h5::member_group(group, name) {
        Ok(group) => Ok(Some(Node::Group(FoundGroup { file, group, is_root: false }))),
        Err(_) if matches!(group.loc_type_by_name(name), Ok(LocationType::NamedDatatype)) => {
            Ok(None)
        }
        Err(_) => Err(Error::input(format!(
            "'{name}' is damaged, or was written by a newer HDF5 than the one here ({error}){}",
            h5::newer_library_hint(&error)
        ))),
    }
}

/// Where to look for a file that `referrer` names: at its absolute path, in the folders that the
/// environment variable `prefixes` lists, and beside `referrer`.
pub(super) fn places(name: &Path, referrer: &Path, prefixes: &str) -> Vec<PathBuf> {
    let behind_symlink = referrer.canonicalize().map(|real| folder(&real).join(moved(name)));
    usual_places(name, referrer, prefixes).into_iter().chain(behind_symlink).collect()
}

/// Those of the [`places`] that are known without asking the system.
fn usual_places(name: &Path, referrer: &Path, prefixes: &str) -> Vec<PathBuf> {
    let origin = folder(referrer);
    let listed = std::env::var(prefixes).unwrap_or_default();
    let listed = listed.split(':').filter(|prefix| !prefix.is_empty()).map(|prefix| {
        let relative = prefix.strip_prefix("${ORIGIN}");
        relative.map_or(prefix.into(), |rest| origin.join(rest.trim_start_matches('/')))
    });
    let folders = listed.chain([origin.clone()]);
    let absolute = name.is_absolute().then(|| name.to_owned());
    absolute.into_iter().chain(folders.map(|folder| folder.join(moved(name)))).collect()
}

/// Whether it is certain that none of the [`places`] has the file.
pub(super) fn is_missing(name: &Path, referrer: &Path, prefixes: &str) -> bool {
    places(name, referrer, prefixes).iter().all(|place| is_absent(place))
}

/// The first of the [`places`] that has the file.
pub(super) fn locate(name: &Path, referrer: &Path, prefixes: &str) -> Result<PathBuf> {
    if let Some(place) = usual_places(name, referrer, prefixes).into_iter().find(|it| it.is_file())
    {
        return Ok(place);
    }
    let places = places(name, referrer, prefixes);
    if let Some(place) = places.iter().find(|place| place.is_file()) {
        return Ok(place.clone());
    }
    let mut problem = "that file is missing".to_owned();
    if let Some(place) = places.iter().find(|place| !is_absent(place))
        && let Err(error) = place.metadata()
    {
        problem += &format!(", or out of reach ({}: {error})", place.display());
    }
    let beside = folder(referrer).join(moved(name));
    Err(Error::input(format!(
        "{problem}; put it at {}, or set {prefixes} to its folder",
        beside.display()
    )))
}

fn folder(file: &Path) -> PathBuf {
    file.parent().unwrap_or(Path::new("")).to_owned()
}

/// What a file is called in a folder other than the one that its name gives.
fn moved(name: &Path) -> &Path {
    match name.file_name() {
        Some(last) if name.is_absolute() => Path::new(last),
        _ => name,
    }
}
