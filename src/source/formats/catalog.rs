//! What a file holds, and the choice of an array where the user named none or a wrong one.

use std::collections::HashSet;

use crate::array::shape_text;
use crate::error::{Error, Result};

const MAX_CANDIDATES: usize = 20;
const MAX_BROKEN: usize = 3;
const MAX_SUGGESTIONS: usize = 5;

/// An array as `inspect` shows it, numeric or not.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub(crate) struct Description {
    pub shape: Vec<usize>,
    pub dtype: String,
    /// Whether it can be an input as it is.
    pub numeric: bool,
    pub layout: &'static str,
    pub chunks: Option<Vec<usize>>,
    pub shards: Option<Vec<usize>>,
    pub filters: Vec<String>,
    /// What an array is, where its path does not tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// The file's convention makes it a measurement, and not a part of the metadata.
    #[serde(skip)]
    pub is_signal: bool,
}

/// An array, or a name that leads nowhere, such as a dangling link.
pub(crate) struct ListedArray {
    pub path: String,
    pub array: Result<Description>,
}

pub(crate) struct Listing {
    /// Sorted by path.
    pub entries: Vec<ListedArray>,
    /// The array that is read when none is named.
    pub default: Option<String>,
}

/// The path of a group's member.
pub(in crate::source) fn child(group: &str, name: &str) -> String {
    format!("{}/{name}", group.trim_end_matches('/'))
}

/// A path with one leading slash, and no empty or `.` parts.
pub(in crate::source) fn normalised(path: Option<&str>) -> String {
    format!("/{}", components(path.unwrap_or_default()).collect::<Vec<_>>().join("/"))
}

pub(in crate::source) fn components(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|name| !["", "."].contains(name))
}

pub(in crate::source) fn only<T>(items: impl IntoIterator<Item = T>) -> Option<T> {
    let mut items = items.into_iter();
    let first = items.next()?;
    items.next().is_none().then_some(first)
}

/// The arrays that only describe others, since CF's attributes of those name them.
#[derive(Default)]
pub(in crate::source) struct DescribingArrays(HashSet<String>);

impl DescribingArrays {
    /// Notes those of the array at `path`, whose attributes `text` gives.
    pub(in crate::source) fn note(&mut self, path: &str, text: impl Fn(&str) -> Option<String>) {
        let group = path.rsplit_once('/').map_or("", |(group, _)| group);
        let (bounds, coordinates) = (text("bounds"), text("coordinates").unwrap_or_default());
        let paths = coordinates.split_whitespace().chain(bounds.as_deref());
        self.0.extend(paths.map(|name| child(group, name)).filter(|other| other != path));
    }

    pub(in crate::source) fn has(&self, path: &str) -> bool {
        self.0.contains(path)
    }
}

/// Whether this is where an `.hspy` or `.zspy` file has a signal.
pub(in crate::source) fn is_hyperspy_signal(path: &str) -> bool {
    matches!(Vec::from_iter(components(path))[..], ["Experiments", _, "data"])
}

pub(in crate::source) fn only_signal(entries: &[ListedArray]) -> Option<String> {
    only(entries.iter().filter(|entry| entry.is_signal())).map(|entry| entry.path.clone())
}

impl ListedArray {
    fn is_signal(&self) -> bool {
        self.array.as_ref().is_ok_and(|array| array.is_signal)
    }
}

impl Listing {
    /// The evident array, or an error that lists the candidates: signals first, and then the largest.
    pub(in crate::source) fn choice(self) -> Result<String> {
        if let Some(path) = self.default {
            return Ok(path);
        }
        if self.entries.is_empty() {
            return Err(Error::input("it holds no arrays"));
        }
        let (mut arrays, broken): (Vec<_>, Vec<_>) =
            self.entries.iter().partition(|entry| entry.array.is_ok());
        let is_numeric =
            |entry: &&ListedArray| entry.array.as_ref().is_ok_and(|array| array.numeric);
        let mut message = if arrays.iter().any(is_numeric) {
            arrays.retain(is_numeric);
            "no array in it is the evident choice; name one of these as FILE::/path:".to_owned()
        } else {
            "it holds no readable array of plain numbers:".to_owned()
        };
        arrays.sort_by_cached_key(|entry| {
            let size = |array: &Description| {
                array.shape.iter().fold(1_usize, |size, &len| size.saturating_mul(len))
            };
            std::cmp::Reverse((entry.is_signal(), entry.array.as_ref().map_or(0, size)))
        });
        // A broken link may well be the array that was meant, so some are always shown.
        message += &(lines(&arrays, MAX_CANDIDATES) + &lines(&broken, MAX_BROKEN));
        let shown = arrays.len().min(MAX_CANDIDATES) + broken.len().min(MAX_BROKEN);
        if let more @ 1.. = arrays.len() + broken.len() - shown {
            message += &format!("\n  and {more} more, which the inspect command lists");
        }
        Err(Error::input(message))
    }

    /// For a file with no groups: all its arrays, or the one that is named.
    pub(in crate::source) fn narrowed(mut self, name: Option<&str>) -> Result<Self> {
        let name = normalised(name);
        match self.entries.iter().position(|entry| entry.path == name) {
            _ if name == "/" => Ok(self),
            Some(at) => Ok(Self { entries: vec![self.entries.swap_remove(at)], default: None }),
            None => Err(self.not_found(&name)),
        }
    }

    /// The error for a path that does not exist.
    pub(in crate::source) fn not_found(&self, path: &str) -> Error {
        let path = path.to_lowercase();
        let mut nearest: Vec<_> = self.entries.iter().collect();
        nearest.sort_by_cached_key(|entry| {
            // The right name in another group is as likely as a slip of the fingers.
            let other = entry.path.to_lowercase();
            let distance = strsim::damerau_levenshtein(&other, &path);
            if other.ends_with(&path) { distance.min(2) } else { distance }
        });
        if nearest.is_empty() {
            return Error::input("there is no such dataset; it holds no arrays at all");
        }
        let nearest = lines(&nearest, MAX_SUGGESTIONS);
        Error::input(format!("there is no such dataset; the nearest are:{nearest}"))
    }
}

fn lines(entries: &[&ListedArray], limit: usize) -> String {
    let line = |ListedArray { path, array }: &&ListedArray| match array {
        Ok(array) => {
            let title = array.title.as_ref().map_or(String::new(), |it| format!("  {it:?}"));
            format!("\n  {path}  {} {}{title}", shape_text(&array.shape), array.dtype)
        }
        Err(problem) => format!("\n  {path}  ({problem})"),
    };
    entries.iter().take(limit).map(line).collect()
}
