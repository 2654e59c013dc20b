//! Finding the files and datasets that a pattern names.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::numbering::{Numbering, natural_order};
use crate::error::{Context, Error, Result};
use crate::source::formats::catalog::components;
use crate::source::formats::tiff;
use crate::source::{ArrayPath, opening};

const MAX_PARTS: usize = 1_000_000;

/// As an [`ArrayPath`], with its folder when it is serialised.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::source) struct PartName {
    pub file: OsString,
    pub dataset: Option<String>,
}

impl PartName {
    pub(in crate::source) fn path(&self) -> ArrayPath {
        self.dataset
            .as_ref()
            .map_or_else(|| Path::new(&self.file).into(), |it| ArrayPath::new(&self.file, it))
    }
}

pub(crate) fn has_wildcards(name: impl AsRef<OsStr>) -> bool {
    name.as_ref().as_bytes().iter().any(|byte| b"*?".contains(byte))
}

/// In the order of the numbers in their names.
pub(super) fn matches(path: &ArrayPath) -> Result<(Vec<PartName>, Numbering)> {
    let mut parts = Vec::new();
    for file in tiff::without_repeats(files(path.file())?, path.dataset())? {
        let names = match path.dataset() {
            Some(name) if has_wildcards(name) && !opening::has_name(&file, name) => {
                datasets(&file, name).with_context(|| file.display())?
            }
            name => vec![name.map(str::to_owned)],
        };
        parts.extend(
            names.into_iter().map(|dataset| PartName { file: file.clone().into(), dataset }),
        );
        check_count(parts.len())?;
    }
    let numbering = Numbering::of(&Vec::from_iter(parts.iter().map(|it| it.path().to_string())));
    Ok((numbering.order.iter().map(|&at| parts[at].clone()).collect(), numbering))
}

/// The matches in order, and whether their numbers show that some are lacking.
pub(in crate::source) fn series_of(path: &ArrayPath) -> Result<(Vec<PartName>, bool)> {
    matches(path).map(|(names, numbering)| (names, numbering.gaps.is_some()))
}

pub(super) fn check_count(count: usize) -> Result<()> {
    if count > MAX_PARTS {
        return Err(Error::input(format!("it matches more than the limit of {MAX_PARTS} parts")));
    }
    Ok(())
}

/// In natural order.
pub(crate) fn files(pattern: &Path) -> Result<Vec<PathBuf>> {
    let found = files_if_any(pattern)?;
    if found.is_empty() { Err(Error::input("no file matches")) } else { Ok(found) }
}

/// Whether a file of this name would be among the matches.
pub(crate) fn is_match(pattern: &Path, file: &Path) -> bool {
    pattern.iter().count() == file.iter().count()
        && pattern.iter().zip(file).all(|(wanted, name)| {
            WildMatch::new(&wanted.to_string_lossy()).matches(&name.to_string_lossy())
        })
}

/// As [`files`], where no match is no error.
pub(crate) fn files_if_any(pattern: &Path) -> Result<Vec<PathBuf>> {
    let mut found = vec![PathBuf::new()];
    for name in pattern.iter() {
        let mut deeper = Vec::new();
        for folder in found {
            if has_wildcards(name) && !folder.join(name).exists() {
                add_members(&folder, &name.to_string_lossy(), &mut deeper)?;
            } else {
                deeper.push(folder.join(name));
            }
        }
        found = deeper;
    }
    // As in a shell, a folder that lacks the rest of the path is no match. A broken link is one.
    let is_lacking = |path: &PathBuf| {
        let lacks = [ErrorKind::NotFound, ErrorKind::NotADirectory];
        path.symlink_metadata().is_err_and(|error| lacks.contains(&error.kind()))
    };
    found.retain(|path| !is_lacking(path));
    Ok(found)
}

fn add_members(folder: &Path, pattern: &str, found: &mut Vec<PathBuf>) -> Result<()> {
    let (place, start) = (Path::new(".").join(folder), found.len());
    if !place.is_dir() {
        return Ok(());
    }
    let wanted = WildMatch::new(pattern);
    for entry in place.read_dir().with_context(|| place.display())? {
        let name = entry.with_context(|| place.display())?.file_name();
        let text = name.to_string_lossy();
        if wanted.matches(&text) && (pattern.starts_with('.') || !text.starts_with('.')) {
            found.push(folder.join(&name));
            check_count(found.len())?;
        }
    }
    found[start..]
        .sort_by(|a, b| natural_order(a.as_os_str().as_bytes(), b.as_os_str().as_bytes()));
    Ok(())
}

/// A match may be a group, which stands for its evident array.
pub(super) fn datasets(file: &Path, pattern: &str) -> Result<Vec<Option<String>>> {
    let wanted: Vec<_> = components(pattern).collect();
    let fixed: Vec<_> = wanted.iter().copied().take_while(|name| !has_wildcards(name)).collect();
    let (listing, mut names) =
        (opening::list_file(&ArrayPath::new(file, &fixed.join("/")))?, Vec::new());
    let wanted: Vec<_> = wanted.into_iter().map(WildMatch::new).collect();
    for entry in listing.entries {
        let start: Vec<_> = components(&entry.path).take(wanted.len()).collect();
        if start.len() == wanted.len()
            && wanted.iter().zip(&start).all(|(it, name)| it.matches(name))
        {
            names.push(format!("/{}", start.join("/")));
        }
    }
    names.sort_by(|a, b| natural_order(a.as_bytes(), b.as_bytes()));
    names.dedup();
    if names.is_empty() {
        return Err(Error::input("no dataset matches"));
    }
    Ok(names.into_iter().map(Some).collect())
}
