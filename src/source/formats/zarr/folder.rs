//! A folder of a Zarr store, on a file system or in a zip archive.

use std::ffi::OsStr;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::{Context, Error, Result};
use crate::h5::{escape_name, unescape_name};
use crate::source::ArrayPath;
use crate::source::formats::catalog::{child, components, only};
use crate::source::storage::absence::is_absent;
use crate::source::storage::flat::{read_exactly, will_need};
use crate::source::storage::input_file::InputFile;
use crate::source::storage::zip::{Archive, Member};

/// One of these makes a folder an array or a group.
const NODE_FILES: [&str; 3] = ["zarr.json", ".zarray", ".zgroup"];

#[derive(Clone)]
pub(super) struct Folder {
    /// In a zip archive, as if that were the store's folder.
    pub path: PathBuf,
    zip: Option<Arc<ZippedStore>>,
}

struct ZippedStore {
    archive: Arc<Archive>,
    file: PathBuf,
    /// The folder in the archive that is the store.
    root: String,
}

/// A file in a folder, with its length.
pub(super) enum StoreFile {
    Whole(InputFile, u64),
    Member(Member),
}

pub(in crate::source) fn is_zipped_store(archive: &Archive) -> bool {
    archive.names().any(|name| name.rsplit('/').next().is_some_and(|it| NODE_FILES.contains(&it)))
}

impl Folder {
    /// The folder `name` of a store, whether it exists or not.
    pub(super) fn of(store: &Path, name: &str) -> Result<Self> {
        let path = store.to_owned();
        if !store.is_file() {
            return Ok(Self { path, zip: None }.join(name));
        }
        let archive = Archive::open(store)?;
        let root = root_of(&archive);
        // The name may also be as the archive lists it.
        let rest = Path::new(name.trim_start_matches('/')).strip_prefix(&root).ok();
        let top =
            Self { path, zip: Some(Arc::new(ZippedStore { archive, file: store.into(), root })) };
        Ok(match rest {
            Some(rest) if !top.join(name).exists() => top.join(&rest.to_string_lossy()),
            _ => top.join(name),
        })
    }

    /// For a folder that is read later, perhaps from another working directory.
    pub(super) fn absolute(path: &ArrayPath) -> Result<Self> {
        Self::of(&std::path::absolute(path.file())?, path.dataset().unwrap_or("/"))
    }

    pub(super) fn join(&self, name: &str) -> Self {
        let path = components(name).fold(self.path.clone(), |folder, name| {
            let plain = folder.join(name);
            match self.zip.is_some() || !name.contains('\\') || plain.exists() {
                true => plain,
                false => folder.join(OsStr::from_bytes(&unescape_name(name))),
            }
        });
        Self { path, zip: self.zip.clone() }
    }

    /// The folders above it, the nearest first. They end at the top of a zipped store.
    pub(super) fn above(&self) -> impl Iterator<Item = Self> {
        let is_inside =
            |path: &&Path| self.zip.as_ref().is_none_or(|it| path.starts_with(&it.file));
        let paths = self.path.ancestors().skip(1).take_while(is_inside);
        paths.map(|path| Self { path: path.to_owned(), zip: self.zip.clone() })
    }

    /// The name that opens the array `name` in this folder.
    pub(super) fn array(&self, name: &str) -> ArrayPath {
        match &self.zip {
            Some(zip) => ArrayPath::new(&zip.file, &child(&zip.inside(&self.path), name)),
            None => ArrayPath::new(&self.path, name),
        }
    }

    /// The archive that it is in, and its file.
    pub(super) fn archive(&self) -> Option<(&Archive, &Path)> {
        self.zip.as_ref().map(|zip| (&*zip.archive, &*zip.file))
    }

    /// The same for all of its names.
    pub(super) fn identity(&self) -> Result<PathBuf> {
        Ok(if self.zip.is_some() { self.path.clone() } else { self.path.canonicalize()? })
    }

    pub(super) fn exists(&self) -> bool {
        match &self.zip {
            Some(zip) => zip.archive.names_in(&zip.key(&self.path)).next().is_some(),
            None => self.path.is_dir(),
        }
    }

    pub(super) fn has_file(&self, name: &str) -> bool {
        let path = self.path.join(name);
        self.zip.as_ref().map_or_else(|| path.is_file(), |zip| zip.member(&path).is_some())
    }

    /// Whether it is an array or a group.
    pub(super) fn is_node(&self) -> bool {
        NODE_FILES.iter().any(|name| self.has_file(name))
    }

    /// Those of its files and folders, in any order.
    pub(super) fn names(&self) -> Result<Box<dyn Iterator<Item = Result<String>> + '_>> {
        if let Some(zip) = &self.zip {
            return Ok(Box::new(
                zip.archive.names_in(&zip.key(&self.path)).map(|it| Ok(it.into())),
            ));
        }
        let entries = self.path.read_dir().with_context(|| self.path.display())?;
        Ok(Box::new(entries.map(|entry| {
            Ok(escape_name(entry.with_context(|| self.path.display())?.file_name().as_bytes()))
        })))
    }

    pub(super) fn sorted_names(&self) -> Result<Vec<String>> {
        let mut names = self.names()?.collect::<Result<Vec<_>>>()?;
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }

    /// `None` if it is certain that there is no such file.
    pub(super) fn open(&self, key: &str) -> Result<Option<StoreFile>> {
        let path = self.path.join(key);
        if let Some(zip) = &self.zip {
            return Ok(zip.member(&path).map(StoreFile::Member));
        }
        match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound && is_absent(&path) => Ok(None),
            file => StoreFile::whole(file?.into()).map(Some),
        }
    }

    /// All of a file of at most `most` bytes, or `None` if there is none.
    pub(super) fn read(&self, name: &str, most: u64) -> Result<Option<Vec<u8>>> {
        let path = self.path.join(name);
        let unfit =
            || Error::input(format!("its {name} is not a file of at most {} MiB", most >> 20));
        // Opening a pipe would wait for ever.
        match self.zip.is_none().then(|| path.metadata()) {
            Some(Err(error))
                if [ErrorKind::NotFound, ErrorKind::NotADirectory].contains(&error.kind()) =>
            {
                return Ok(None);
            }
            Some(Ok(found)) if !found.is_file() => return Err(unfit()),
            _ => {}
        }
        let Some(file) = self.open(name).with_context(|| path.display())? else { return Ok(None) };
        if file.len() > most {
            return Err(unfit());
        }
        let mut bytes = vec![0; file.len() as usize];
        file.read(0, &mut bytes).with_context(|| path.display())?;
        Ok(Some(bytes))
    }
}

/// A store is often zipped with its own folder, and a Mac adds one of its own.
fn root_of(archive: &Arc<Archive>) -> String {
    let inside = |folder: &str, name: &str| child(folder, name).trim_start_matches('/').to_owned();
    let mut root = String::new();
    while !NODE_FILES.iter().any(|name| archive.member(&inside(&root, name)).is_some()) {
        let paths =
            archive.names_in(&root).filter(|&it| it != "__MACOSX").map(|it| inside(&root, it));
        match only(paths.filter(|path| archive.member(path).is_none())) {
            Some(folder) => root = folder,
            None => break,
        }
    }
    root
}

impl ZippedStore {
    fn inside(&self, path: &Path) -> String {
        path.strip_prefix(&self.file).expect("it is in the store").to_string_lossy().into_owned()
    }

    /// The name of a file or folder in the archive.
    fn key(&self, path: &Path) -> String {
        child(&self.root, &self.inside(path)).trim_matches('/').to_owned()
    }

    fn member(&self, path: &Path) -> Option<Member> {
        self.archive.member(&self.key(path))
    }
}

impl StoreFile {
    pub(super) fn whole(file: InputFile) -> Result<Self> {
        file.len().map(|len| Self::Whole(file, len))
    }

    pub(super) fn len(&self) -> u64 {
        match self {
            Self::Whole(_, len) => *len,
            Self::Member(member) => member.len(),
        }
    }

    pub(super) fn read(&self, offset: u64, target: &mut [u8]) -> Result<()> {
        match self {
            Self::Whole(file, _) => read_exactly(file, offset, target),
            Self::Member(member) => member.read(offset, target),
        }
    }

    pub(super) fn will_need(&self, offset: u64, len: u64) {
        match self {
            Self::Whole(file, _) => will_need(file, offset, len),
            Self::Member(member) => member.will_need(offset, len),
        }
    }
}
