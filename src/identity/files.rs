//! Knowing an input's files again: by name, size and time, and by content.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::digest_of;
use crate::error::{Context, Result};
use crate::source::{ArrayPath, OpenOptions, Opening, Source};

/// An input of more files than this is recorded in groups, so that the manifest stays small.
pub(super) const MAX_NAMED_FILES: usize = 16;
const MAX_GROUPS: usize = 32;
const SAMPLES: usize = 32;
const SAMPLE_BYTES: u64 = 4 << 10;
/// Of two inputs that are larger, evenly spread pieces of this many bytes in all are compared.
const MOST_COMPARED: u64 = 1 << 30;
const PIECE_BYTES: u64 = 1 << 20;

/// What a move or a faithful copy keeps of a file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub(super) bytes: u64,
    pub(super) modified: String,
}

impl Stamp {
    pub(crate) fn of(file: &Metadata) -> Self {
        const YEAR_9999: i64 = 253_402_300_799;
        let modified = match (file.mtime(), file.mtime_nsec()) {
            (seconds @ 0..YEAR_9999, nanoseconds) => {
                let since_epoch = Duration::new(seconds as u64, nanoseconds as u32);
                humantime::format_rfc3339_nanos(UNIX_EPOCH + since_epoch).to_string()
            }
            (seconds, nanoseconds) => format!("at {seconds}.{nanoseconds:09} s"),
        };
        Self { bytes: file.len(), modified }
    }
}

/// Stored digests are taken of this text.
impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes modified {}", self.bytes, self.modified)
    }
}

/// The version of each file of an array, or of each run of files.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Files {
    /// Files in different folders may share a name.
    Named(BTreeMap<String, Vec<Stamp>>),
    /// Formats 1 and 2 have no groups.
    Many { count: usize, digest: u64, groups: Vec<Group> },
}

/// Consecutive files, a power of two of them in all groups but the last.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Group {
    first: String,
    count: usize,
    /// The sum of the files' own, so that groups can be joined when the input has grown.
    digest: u64,
}

impl Default for Files {
    fn default() -> Self {
        Self::Named(BTreeMap::new())
    }
}

impl Files {
    pub(crate) fn of(source: &dyn Source) -> Result<Self> {
        Self::first_of(source, usize::MAX)
    }

    pub(super) fn first_of(source: &dyn Source, most: usize) -> Result<Self> {
        Self::list(source, most, |_, _| ())
    }

    /// `visit` gets each file with its number.
    fn list(source: &dyn Source, most: usize, mut visit: impl FnMut(usize, &Path)) -> Result<Self> {
        let (mut named, mut groups) = (BTreeMap::<_, Vec<_>>::new(), Vec::<Group>::new());
        let (mut all, mut count, mut group_size) = (Xxh3::new(), 0, 1);
        source.for_each_file(&mut |name, path| {
            if count == most {
                return Ok(());
            }
            let stamp = Stamp::of(&path.metadata().with_context(|| path.display())?);
            let text = format!("{name}\0{stamp}\0");
            all.update(text.as_bytes());
            if count == group_size * MAX_GROUPS {
                let joined = |pair: &[Group]| Group {
                    first: pair[0].first.clone(),
                    count: 2 * group_size,
                    digest: pair[0].digest.wrapping_add(pair[1].digest),
                };
                groups = groups.chunks(2).map(joined).collect();
                group_size *= 2;
            }
            if count % group_size == 0 {
                groups.push(Group { first: name.to_owned(), count: 0, digest: 0 });
            }
            let group = groups.last_mut().expect("one was just begun");
            group.digest = group.digest.wrapping_add(xxh3_64(text.as_bytes()));
            group.count += 1;
            if count < MAX_NAMED_FILES {
                named.entry(name.to_owned()).or_default().push(stamp);
            }
            visit(count, path);
            count += 1;
            Ok(())
        })?;
        Ok(match count > MAX_NAMED_FILES {
            true => Self::Many { count, digest: all.digest(), groups },
            false => Self::Named(named),
        })
    }

    pub(crate) fn digest(&self) -> String {
        digest_of(self)
    }

    /// Whether a job of any format has stored `digest` for these files.
    pub(crate) fn has_digest(&self, digest: &str) -> bool {
        self.digest() == digest || self.old_digest() == digest
    }

    pub(crate) fn holds(&self, stamp: &Stamp) -> bool {
        matches!(self, Self::Named(files) if files.values().flatten().any(|it| it == stamp))
    }

    fn count(&self) -> usize {
        match self {
            Self::Named(files) => files.values().map(Vec::len).sum(),
            Self::Many { count, .. } => *count,
        }
    }

    /// What `now` has otherwise and how, such as `file 'a.h5'` and `is gone`.
    pub(crate) fn first_change(&self, now: &Self) -> Option<(String, String)> {
        let how = match (self, now) {
            (Self::Named(was), Self::Named(now)) => return first_named_change(was, now),
            _ if self.count() != now.count() => {
                format!("had {} files and now has {}", self.count(), now.count())
            }
            (
                Self::Many { digest, groups, .. },
                Self::Many { digest: new_digest, groups: new_groups, .. },
            ) if digest != new_digest => {
                match groups.iter().zip(new_groups).find(|(was, now)| was != now) {
                    Some((Group { first, count: 1, .. }, _)) => format!("has changed at '{first}'"),
                    Some((Group { first, count, .. }, _)) => {
                        format!("has changed among the {count} from '{first}' on")
                    }
                    None => "has changed".to_owned(),
                }
            }
            _ => return None,
        };
        Some(("set of files".to_owned(), how))
    }
}

fn first_named_change(
    was: &BTreeMap<String, Vec<Stamp>>,
    now: &BTreeMap<String, Vec<Stamp>>,
) -> Option<(String, String)> {
    let only = |own: &BTreeMap<String, _>, other: &BTreeMap<String, _>| {
        own.keys().find(|name| !other.contains_key(*name)).cloned()
    };
    let (name, how) = match (only(was, now), only(now, was)) {
        (Some(gone), Some(new)) => (gone, format!("has given way to '{new}'")),
        (Some(gone), None) => (gone, "is gone".to_owned()),
        (None, Some(new)) => (new, "is new".to_owned()),
        (None, None) => {
            let name = was.keys().find(|&name| was[name] != now[name])?;
            let [was, now] = [was, now]
                .map(|it| Vec::from_iter(it[name].iter().map(Stamp::to_string)).join(" and "));
            (name.clone(), format!("was {was} and is now {now}"))
        }
    };
    Some((format!("file '{name}'"), how))
}

/// Where an input lay, and enough of its content to know it again. Different files from an archive
/// or a coarse clock may share name, size and time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// The array's path, with its symbolic links resolved.
    place: String,
    /// The digest of pieces spread over its files, unless they could not be read.
    samples: Option<u64>,
    /// By other place, whether the files there differ. A run asks several times.
    #[serde(skip)]
    compared: Arc<Mutex<BTreeMap<String, bool>>>,
}

impl Origin {
    pub(super) fn unsampled(place: &str) -> Self {
        Self { place: place.to_owned(), samples: None, compared: Arc::default() }
    }

    /// The digest of its contents, if it is the Python package's copy of an array.
    pub(super) fn copied_array(&self) -> Option<&str> {
        let digest = self.place.rsplit('/').next()?.strip_prefix("array-")?.get(..32)?;
        digest.bytes().all(|it| it.is_ascii_hexdigit()).then_some(digest)
    }

    /// Such a copy has no values, and its digest stands only for how the array is built.
    pub(super) fn is_lazy(&self) -> bool {
        self.place.rsplit('/').next().is_some_and(|name| name.contains("-lazy"))
    }

    pub(super) fn with_files_of(source: &dyn Source) -> Result<(Files, Self)> {
        let (mut chosen, mut stride) = (Vec::<PathBuf>::new(), 1);
        let files = Files::list(source, usize::MAX, |number, path| {
            if number == stride * SAMPLES {
                (chosen, stride) = (chosen.iter().step_by(2).cloned().collect(), 2 * stride);
            }
            if number % stride == 0 {
                chosen.push(path.to_owned());
            }
        })?;
        // A link such as `latest` may lead to another scan tomorrow.
        let place = resolved(source.info().path.absolute());
        Ok((files, Self { samples: sample(&chosen), ..Self::unsampled(&place.to_string()) }))
    }

    /// Says how this input is known to be another than the one that `was` read, though their files
    /// have the same names, sizes and times.
    pub(super) fn other_than(&self, was: &Self) -> Option<String> {
        let has_other_samples = self.samples.zip(was.samples).is_some_and(|(now, was)| now != was);
        if self.place == was.place {
            return has_other_samples
                .then(|| "has other contents, with the same size and time".into());
        }
        let mut compared = self.compared.lock().expect("never poisoned");
        let is_other = *compared.entry(was.place.clone()).or_insert_with(|| {
            has_other_samples || differs_from_original(&self.place, &was.place).unwrap_or(false)
        });
        is_other.then(|| {
            format!("was {} and is now {}, whose contents are different", was.place, self.place)
        })
    }
}

fn resolved(path: ArrayPath) -> ArrayPath {
    match (path.file().canonicalize(), path.dataset()) {
        (Ok(file), Some(dataset)) => ArrayPath::new(file, dataset),
        (Ok(file), None) => ArrayPath::from(file.as_path()),
        // A pattern is no file.
        (Err(_), _) => match path.file().parent().and_then(|folder| folder.canonicalize().ok()) {
            Some(folder) => path.without_folder().within(&folder),
            None => path,
        },
    }
}

fn sample(files: &[PathBuf]) -> Option<u64> {
    let (mut hasher, mut piece) = (Xxh3::new(), [0; SAMPLE_BYTES as usize]);
    for path in files {
        let file = File::open(path).ok()?;
        let len = file.metadata().ok()?.len();
        let count = ((SAMPLES / files.len()) as u64).min(len.div_ceil(SAMPLE_BYTES));
        for number in 0..count {
            // The middle of each stretch, since a file's ends are often headers.
            let (start, stretch) = (len / count * number, len / count);
            let piece = &mut piece[..stretch.min(SAMPLE_BYTES) as usize];
            file.read_exact_at(piece, start + (stretch - piece.len() as u64) / 2).ok()?;
            hasher.update(piece);
        }
    }
    Some(hasher.digest())
}

/// Compares the bytes of two inputs. `None` if the original is no longer as it was, or is gone.
fn differs_from_original(place: &str, original: &str) -> Option<bool> {
    let opening = Opening { fills_absent: true, ..Opening::default() };
    let paths_of = |place: &str| {
        let (path, mut paths) = (ArrayPath::from(place), Vec::new());
        let source = opening.open(&path, OpenOptions::default()).ok()?;
        let found =
            Files::list(&*source, usize::MAX, |_, path| paths.push(path.to_owned())).ok()?;
        Some((found, paths))
    };
    let ((old_files, original), (files, own)) = (paths_of(original)?, paths_of(place)?);
    if old_files.first_change(&files).is_some() {
        return None;
    }
    let (mut pairs, mut seen) = (Vec::new(), BTreeSet::new());
    for pair in original.iter().zip(&own) {
        let [was, now] = [pair.0.metadata().ok()?, pair.1.metadata().ok()?];
        let [old_file, new_file] = [&was, &now].map(|it| (it.dev(), it.ino()));
        if old_file != new_file && seen.insert(new_file) {
            pairs.push((pair, now.len()));
        }
    }
    let stride = pairs.iter().map(|(_, len)| len).sum::<u64>().div_ceil(MOST_COMPARED);
    let (mut pieces, mut number) = ([0, 1].map(|_| vec![0; PIECE_BYTES as usize]), 0);
    for ((was, now), len) in pairs {
        for start in (0..len).step_by(PIECE_BYTES as usize) {
            number += 1;
            if number % stride != 0 {
                continue;
            }
            let bytes = (len - start).min(PIECE_BYTES) as usize;
            for (path, piece) in [was, now].into_iter().zip(&mut pieces) {
                File::open(path).ok()?.read_exact_at(&mut piece[..bytes], start).ok()?;
            }
            if pieces[0][..bytes] != pieces[1][..bytes] {
                return Some(true);
            }
        }
    }
    Some(false)
}
