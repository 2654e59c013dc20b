//! One array under two names is one input.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::{file_prefix, input_name};
use crate::output::Fingerprint;
use crate::process::Declaration;
use crate::source::{self, ArrayPath, Source};

/// Where `stored` has another name for a dataset or file that `now` reads, `now` takes that name.
pub(crate) fn adopt_names(declared: &Declaration, now: &mut Fingerprint, stored: &Fingerprint) {
    for (index, input) in declared.read_inputs().enumerate() {
        let (name, source) = (input_name(index), &*input.selection.source);
        let entry = format!("{name}'s dataset");
        if let Some(dataset) = stored.0.get(&entry)
            && now.0.get(&entry) != Some(dataset)
            && source.is_named(dataset)
        {
            now.0.insert(entry, dataset.clone());
        }
        adopt_file_name(&file_prefix(&name), source.info().path.file(), now, stored);
    }
    let sides = &declared.reads.notes.sides;
    let aligned = declared.read_inputs().skip(1).map(|input| &*input.selection.source);
    let others: Vec<_> = aligned.chain(sides.iter().map(|side| &*side.source)).collect();
    for (name, value) in now.0.iter_mut().filter(|(name, _)| name.starts_with("parameter '")) {
        if let Some(was) = stored.0.get(name).filter(|was| *was != value)
            && others.iter().any(|&other| is_name_of(other, was) && is_name_of(other, value))
        {
            value.clone_from(was);
        }
    }
}

fn adopt_file_name(prefix: &str, file: &Path, now: &mut Fingerprint, stored: &Fingerprint) {
    let own = format!("{prefix}{}'", file.file_name().unwrap_or_default().display());
    if stored.0.contains_key(&own) {
        return;
    }
    let is_alias = |entry: &&String| {
        let name = entry.strip_prefix(prefix).and_then(|rest| rest.strip_suffix('\''));
        !now.0.contains_key(*entry) && name.is_some_and(|name| is_also_called(file, name))
    };
    if let Some(entry) = stored.0.keys().find(is_alias)
        && let Some(stamp) = now.0.remove(&own)
    {
        now.0.insert(entry.clone(), stamp);
    }
}

/// Whether `name` leads to `file`, from its folder or from that of the file that it links to.
fn is_also_called(file: &Path, name: &str) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    let mut places = [Some(file.to_owned()), file.canonicalize().ok()].into_iter().flatten();
    identity(file).is_some()
        && places.any(|it| identity(&it.with_file_name(name)) == identity(file))
}

/// Whether a parameter's JSON is a path, without its folder, that names `array`.
fn is_name_of(array: &dyn Source, parameter: &str) -> bool {
    let Ok(text) = serde_json::from_str::<String>(parameter) else { return false };
    let own = &array.info().path;
    let (file, dataset) = text.split_once("::").unwrap_or((&text, ""));
    let evident = || source::open(&ArrayPath::from(own.file())).ok();
    is_also_called(own.file(), file)
        && match dataset {
            "" => {
                evident().is_some_and(|it| array.is_named(it.info().path.dataset().unwrap_or("/")))
            }
            dataset => array.is_named(dataset),
        }
}
