//! The matches of a pattern as inputs of their own, each with a short name.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};

use super::listed;
use super::pattern::{datasets, files, files_if_any, has_wildcards};
use crate::error::{Context, Error, Result};
use crate::source::ArrayPath;
use crate::source::formats::catalog::components;
use crate::source::formats::tiff;
use crate::source::opening::{has_name, without_slice};
use crate::source::storage::compressed::unpacked_name;

pub(crate) struct Match {
    pub path: ArrayPath,
    /// The file's stem, followed by the names that the dataset's wildcards have matched.
    pub stem: String,
    /// Why the file's datasets could not be matched. It is then the file's only match.
    pub error: Option<Error>,
}

/// Changes when the matches may have, and opens no file. `None` while there is no match.
pub(crate) fn version_of_matches(path: &ArrayPath) -> Result<Option<u64>> {
    let pattern = without_slice(path).0;
    let files = files_if_any(pattern.file()).with_context(|| format!("cannot read {path}"))?;
    let stamp = |file: &PathBuf| file.metadata().ok().map(|it| (it.len(), it.modified().ok()));
    let may_gain_datasets = pattern.dataset().is_some_and(has_wildcards);
    let stamps = may_gain_datasets.then(|| Vec::from_iter(files.iter().map(stamp)));
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    Ok((!files.is_empty()).then(|| hasher.hash_one((&files, stamps))))
}

/// That of `a.mrc.gz` and of `a.zarr.zip` is `a`.
fn stem_of(file: &Path) -> String {
    let is_zipped = file.to_string_lossy().ends_with(".zarr.zip");
    let plain = if is_zipped { file.with_extension("") } else { unpacked_name(file) };
    plain.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// In natural order, or in that of a list. A slice after the pattern applies to each.
pub(crate) fn separate_matches(path: &ArrayPath) -> Result<Vec<Match>> {
    let (pattern, slice) = without_slice(path);
    if pattern.is_list() {
        let of_item = |path: ArrayPath| {
            let stem = stem_of(path.file());
            let path = slice.iter().fold(path, |path, slice| path.with_suffix(slice));
            Match { path, stem, error: None }
        };
        let items = listed::items(&pattern).with_context(|| format!("cannot read {path}"))?;
        return Ok(items.into_iter().map(of_item).collect());
    }
    let mut found = Vec::new();
    let files = files(pattern.file()).and_then(|it| tiff::without_repeats(it, pattern.dataset()));
    for file in files.with_context(|| format!("cannot read {path}"))? {
        let (names, error) = match pattern.dataset() {
            Some(name) if has_wildcards(name) && !has_name(&file, name) => {
                match datasets(&file, name) {
                    Ok(names) => (names, None),
                    Err(error) => (vec![Some(name.to_owned())], Some(error.within(file.display()))),
                }
            }
            name => (vec![name.map(str::to_owned)], None),
        };
        for name in names {
            let of_file = stem_of(&file);
            let [wanted, own] = [pattern.dataset(), name.as_deref()].map(Option::unwrap_or_default);
            let matched = components(wanted).zip(components(own));
            let matched = matched.filter_map(|(wanted, own)| has_wildcards(wanted).then_some(own));
            let stem = Vec::from_iter([&*of_file].into_iter().chain(matched)).join("_");
            let path = name.map_or_else(|| (&file).into(), |name| ArrayPath::new(&file, &name));
            let path = slice.iter().fold(path, |path, slice| path.with_suffix(slice));
            found.push(Match { path, stem, error: error.clone() });
        }
    }
    Ok(found)
}
