//! The name of a stored array.

use std::convert::Infallible;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

/// How the name of a folder begins whose members lead to shared memory.
const IN_MEMORY_PREFIX: &[u8] = b"shardwise-in-memory-";
/// That of a file in which the Python package has listed the parts of an array.
const LIST_EXTENSION: &str = "shardwise-list";

/// Names a stored array: `FILE::/path/to/dataset`, `STORE.zarr::/path`, or a bare file or store
/// in which one array is the evident choice.
///
/// With `*` or `?` it names all its matches, joined, and a slice such as `[0:100]` may follow.
///
/// For anything that a job reads beside its input, `::/path` is in the input's own file, and with
/// [`Job::run_each`](crate::Job::run_each), `{}` stands for the stem of each match.
///
/// As a process's parameter it serialises without its folder, so a job can be moved and resumed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ArrayPath {
    file: PathBuf,
    dataset: Option<String>,
}

impl ArrayPath {
    /// The array at `dataset` in an HDF5 file or Zarr store. The leading slash is optional.
    pub fn new(file: impl Into<PathBuf>, dataset: &str) -> Self {
        Self { file: file.into(), dataset: Some(format!("/{}", dataset.trim_start_matches('/'))) }
    }

    /// The file or store.
    pub fn file(&self) -> &Path {
        &self.file
    }

    /// The path inside it, with a leading slash, if one was given.
    pub fn dataset(&self) -> Option<&str> {
        self.dataset.as_deref()
    }

    pub(crate) fn of_parts(file: impl Into<PathBuf>, dataset: Option<&str>) -> Self {
        match dataset {
            Some(dataset) => Self::new(file, dataset),
            None => file.into().into(),
        }
    }

    pub(crate) fn of_text(text: &OsStr) -> Self {
        let text = text.as_bytes();
        let file = |cut: usize| Path::new(OsStr::from_bytes(&text[..cut]));
        // A file's own name may hold `::`, so the split that names an existing file wins.
        let cuts = || (0..text.len()).filter(|&cut| text[cut..].starts_with(b"::"));
        let existing = cuts().chain([text.len()]).find(|&cut| file(cut).exists());
        let slice = suffix_start(text).unwrap_or(text.len());
        match existing.or(cuts().next().filter(|&cut| cut < slice)) {
            Some(cut) if cut + 2 < text.len() => {
                Self::new(file(cut), &String::from_utf8_lossy(&text[cut + 2..]))
            }
            cut => file(cut.unwrap_or(text.len())).into(),
        }
    }

    /// Whether it is `::/path`.
    pub(crate) fn is_in_own_file(&self) -> bool {
        self.file.as_os_str().is_empty() && self.dataset.is_some()
    }

    pub(super) fn is_list(&self) -> bool {
        self.file.extension().is_some_and(|it| it == LIST_EXTENSION)
    }

    pub(crate) fn absolute(&self) -> Self {
        let file = std::path::absolute(&self.file).unwrap_or(self.file.clone());
        Self { file, dataset: self.dataset.clone() }
    }

    pub(crate) fn within(self, folder: &Path) -> Self {
        Self { file: folder.join(self.file), ..self }
    }

    /// The name before a final `[...]`, and that.
    pub(super) fn split_suffix(&self) -> Option<(Self, String)> {
        let last = self.dataset.as_ref().map_or(self.file.as_os_str().as_bytes(), String::as_bytes);
        let (name, suffix) = last.split_at(suffix_start(last)?);
        let name = match self.dataset {
            Some(_) => Self::new(&self.file, str::from_utf8(name).ok()?),
            None => Path::new(OsStr::from_bytes(name)).into(),
        };
        Some((name, String::from_utf8_lossy(suffix).into_owned()))
    }

    pub(super) fn with_suffix(&self, suffix: &str) -> Self {
        let (mut path, suffix) = (self.clone(), suffix.replace(' ', ""));
        match &mut path.dataset {
            Some(name) => *name += &suffix,
            None => path.file.as_mut_os_string().push(suffix),
        }
        path
    }

    pub(crate) fn without_folder(&self) -> Self {
        let name = self.file.file_name().map_or(self.file.as_path(), Path::new);
        Self { file: name.to_owned(), dataset: self.dataset.clone() }
    }
}

fn suffix_start(name: &[u8]) -> Option<usize> {
    name.strip_suffix(b"]")?.iter().rposition(|&byte| byte == b'[')
}

impl From<&str> for ArrayPath {
    fn from(text: &str) -> Self {
        Self::of_text(text.as_ref())
    }
}

impl From<String> for ArrayPath {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

/// The evident array of a file or store.
impl From<&Path> for ArrayPath {
    fn from(file: &Path) -> Self {
        Self { file: file.to_owned(), dataset: None }
    }
}

impl From<&String> for ArrayPath {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<PathBuf> for ArrayPath {
    fn from(file: PathBuf) -> Self {
        Self { file, dataset: None }
    }
}

impl From<&PathBuf> for ArrayPath {
    fn from(file: &PathBuf) -> Self {
        file.clone().into()
    }
}

impl From<&ArrayPath> for ArrayPath {
    fn from(path: &ArrayPath) -> Self {
        path.clone()
    }
}

impl FromStr for ArrayPath {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(text.into())
    }
}

impl fmt::Display for ArrayPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Where the Python package has put such an array would tell the user nothing.
        let folder = self.file.parent().and_then(Path::file_name).unwrap_or_default();
        if folder.as_bytes().starts_with(IN_MEMORY_PREFIX) {
            if let Some(name) = self.dataset().and_then(|it| it.strip_suffix("-lazy")) {
                return write!(f, "{} (lazy)", name.trim_start_matches('/'));
            }
            let name = self.file.file_stem().unwrap_or_default();
            return write!(f, "{} (in memory)", name.display());
        }
        // A list has a folder of its own.
        let outer = self.file.iter().nth_back(2).unwrap_or_default();
        match outer.as_bytes().starts_with(IN_MEMORY_PREFIX) && self.is_list() {
            true => write!(f, "{}", self.file.file_stem().unwrap_or_default().display())?,
            false => write!(f, "{}", self.file.display())?,
        }
        self.dataset.iter().try_for_each(|dataset| write!(f, "::{dataset}"))
    }
}

/// From the text that the command line takes, as in a file of settings.
impl<'de> serde::Deserialize<'de> for ArrayPath {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from)
    }
}

thread_local! {
    /// The paths that have been serialised, while [`ArrayPath::all_in`] runs.
    static SERIALISED: std::cell::RefCell<Option<Vec<ArrayPath>>> = const { std::cell::RefCell::new(None) };
}

impl ArrayPath {
    /// The paths anywhere in `value`, with the folders that serialising leaves out.
    pub(crate) fn all_in(value: &impl serde::Serialize) -> Vec<Self> {
        SERIALISED.set(Some(Vec::new()));
        _ = ciborium::Value::serialized(value);
        SERIALISED.take().unwrap_or_default()
    }
}

impl serde::Serialize for ArrayPath {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        SERIALISED.with_borrow_mut(|all| all.iter_mut().for_each(|all| all.push(self.clone())));
        serializer.collect_str(&self.without_folder())
    }
}
