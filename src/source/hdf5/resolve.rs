//! Following a path through soft and external links.
//!
//! The library could do it, but would not say which files it read or which link is broken, and
//! in place of a missing file it would take one of the same name from the working directory.

use std::io::Read;
use std::path::{Path, PathBuf};

use hdf5::file::MetadataCacheConfig;
use hdf5::{Dataset, Group, LocationType};

use crate::error::{Context, Error, Result};
use crate::h5::{self, Link, Plain};
use crate::source::catalog::components;

const MAX_LINKS: usize = 64;

#[derive(Clone)]
pub(super) struct FoundGroup {
    pub file: PathBuf,
    pub group: Group,
}

pub(super) struct FoundDataset {
    pub file: PathBuf,
    pub dataset: Dataset,
    /// What was left of the path: the names that lead to one field of a compound type.
    pub field: Vec<String>,
}

pub(super) enum Node {
    Group(FoundGroup),
    Dataset(FoundDataset),
}

pub(super) struct Resolver {
    /// Every file opened so far.
    pub files: Vec<PathBuf>,
    metadata_cache_bytes: usize,
    links_left: usize,
}

impl Resolver {
    pub(super) fn new(metadata_cache_bytes: usize) -> Self {
        Self { files: Vec::new(), metadata_cache_bytes, links_left: 0 }
    }

    /// Opens a file, read-only and with small caches, which the library would let grow to 32 MB.
    pub(super) fn root(&mut self, file: &Path) -> Result<FoundGroup> {
        let size = self.metadata_cache_bytes;
        let cache = MetadataCacheConfig {
            initial_size: size,
            min_size: size,
            max_size: size,
            ..MetadataCacheConfig::default()
        };
        let mut options = h5::file_options();
        options.fapl().mdc_config(&cache).chunk_cache(1, 0, 1.0);
        let opened = match options.open(file).plain() {
            // The calling program has it open already, and the library wants the same options.
            Err(error) if error.to_string().contains("locking") => hdf5::File::open(file).plain(),
            opened => opened,
        };
        let group = opened.map_err(|error| explain(file, &error))?.group("/").plain()?;
        self.files.push(file.to_owned());
        Ok(FoundGroup { file: file.to_owned(), group })
    }

    /// `None` if there is no such name. A broken link on the way is an error.
    pub(super) fn find(&mut self, from: &FoundGroup, path: &str) -> Result<Option<Node>> {
        self.links_left = MAX_LINKS;
        self.walk(from, path)
    }

    fn walk(&mut self, from: &FoundGroup, path: &str) -> Result<Option<Node>> {
        let mut start = from.clone();
        if path.starts_with('/') {
            start.group = start.group.group("/").plain()?;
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

fn open_member(FoundGroup { file, group }: &FoundGroup, name: &str) -> Result<Option<Node>> {
    // Asking for an object's type first would make the library read its whole chunk index.
    let file = file.clone();
    let error = match group.dataset(name).plain() {
        Ok(dataset) => {
            return Ok(Some(Node::Dataset(FoundDataset { file, dataset, field: Vec::new() })));
        }
        Err(error) => error,
    };
    match group.group(name) {
        Ok(group) => Ok(Some(Node::Group(FoundGroup { file, group }))),
        Err(_) if matches!(group.loc_type_by_name(name), Ok(LocationType::NamedDatatype)) => {
            Ok(None)
        }
        Err(_) => Err(Error::input(format!(
            "'{name}' is damaged, or was written by a newer HDF5 than the one here ({error})"
        ))),
    }
}

/// Finds a file that `referrer` names: by its absolute path, in the folders that the environment
/// variable `prefixes` lists, or beside `referrer`.
pub(super) fn locate(name: &Path, referrer: &Path, prefixes: &str) -> Result<PathBuf> {
    let folder = |file: &Path| file.parent().unwrap_or(Path::new("")).to_owned();
    let origin = folder(referrer);
    let listed = std::env::var(prefixes).unwrap_or_default();
    let listed = listed.split(':').filter(|prefix| !prefix.is_empty()).map(|prefix| {
        let relative = prefix.strip_prefix("${ORIGIN}");
        relative.map_or(prefix.into(), |rest| origin.join(rest.trim_start_matches('/')))
    });
    let behind_symlink = referrer.canonicalize().map(|real| folder(&real));
    let moved = name.file_name().filter(|_| name.is_absolute()).map_or(name, Path::new);
    let folders = listed.chain([origin.clone()]).chain(behind_symlink);
    let absolute = name.is_absolute().then(|| name.to_owned());
    let mut places = absolute.into_iter().chain(folders.map(|folder| folder.join(moved)));
    places.find(|place| place.is_file()).ok_or_else(|| {
        Error::input(format!(
            "that file is missing; put it at {}, or set {prefixes} to its folder",
            origin.join(moved).display()
        ))
    })
}

fn explain(file: &Path, error: &Error) -> Error {
    let reason = error.to_string();
    if reason.contains("signature not found") {
        let mut start = [0; 6];
        let _ = std::fs::File::open(file).and_then(|mut file| file.read_exact(&mut start));
        let hint = match &start {
            [b'C', b'D', b'F', ..] => "; convert classic netCDF with `nccopy -k nc4`",
            b"MATLAB" => "; save it from MATLAB with -v7.3",
            [b'P', b'K', ..] => "; if it is a zipped Zarr store, unpack it",
            _ => "",
        };
        Error::input(format!("it is not an HDF5 file or a Zarr folder{hint}"))
    } else if reason.contains("already open for write") {
        Error::input(
            "it is still being written, or its writer crashed; if so, run `h5clear -s` on it",
        )
    } else if reason.contains("truncated file") {
        Error::input(format!("it is incomplete ({reason})"))
    } else {
        Error::input(reason)
    }
}
