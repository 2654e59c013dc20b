//! Finding the drafts beside a file, in a folder that may hold the outputs of thousands of jobs.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use super::publish::{draft_names_in, draft_prefix, folder_of};
use crate::array::lock;
use crate::error::Result;

/// While one lives, this process lists each folder once. A listing for each of a launch's jobs
/// would take quadratic time. What another process leaves meanwhile is found by the next launch.
#[derive(Default)]
pub(crate) struct DraftListings(Mutex<HashMap<PathBuf, BTreeSet<String>>>);

static CURRENT: Mutex<Weak<DraftListings>> = Mutex::new(Weak::new());

impl DraftListings {
    pub(crate) fn start() -> Arc<Self> {
        let listings = Arc::default();
        *lock(&CURRENT) = Arc::downgrade(&listings);
        listings
    }

    fn current() -> Option<Arc<Self>> {
        lock(&CURRENT).upgrade()
    }
}

/// The names of the drafts of `target` that end in `suffix`, sorted.
pub(super) fn drafts_of(target: &Path, suffix: &str) -> Result<Vec<String>> {
    let (folder, prefix) = (folder_of(target), draft_prefix(target));
    let listings = DraftListings::current().unwrap_or_default();
    let mut folders = lock(&listings.0);
    if !folders.contains_key(folder) {
        folders.insert(folder.to_owned(), BTreeSet::from_iter(draft_names_in(folder)?));
    }
    let own = folders[folder].range(prefix.clone()..).take_while(|name| name.starts_with(&prefix));
    let exists = |name: &&String| folder.join(name).symlink_metadata().is_ok();
    Ok(own.filter(|name| name.ends_with(suffix)).filter(exists).cloned().collect())
}

/// Call it for every draft that this process may leave at `path`, so that [`drafts_of`] finds it.
pub(super) fn note_draft(path: &Path) {
    if let Some(listings) = DraftListings::current()
        && let Some(names) = lock(&listings.0).get_mut(folder_of(path))
    {
        names.extend(path.file_name().map(|name| name.display().to_string()));
    }
}
