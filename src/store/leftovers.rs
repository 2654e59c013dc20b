//! The drafts that killed writers leave behind.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use crate::error::Result;
use crate::output::publish::{draft_names_in, draft_prefix, folder_of, remove_if_present};

/// The drafts of one folder. It is listed once and the list shared between clones, since a
/// listing for each part would take quadratic time.
#[derive(Clone, Debug, Default)]
pub(super) struct Leftovers(Arc<OnceLock<Result<Vec<String>>>>);

impl Leftovers {
    /// Removes the drafts of `target` alone: those of other files may have live writers.
    pub(super) fn remove_for(&self, target: &Path) -> Result<()> {
        let (folder, prefix) = (folder_of(target), draft_prefix(target));
        let names = self.0.get_or_init(|| draft_names_in(folder));
        let names = names.as_ref().map_err(Clone::clone)?;
        let first = names.partition_point(|name| *name < prefix);
        let mut drafts = names[first..].iter().take_while(|name| name.starts_with(&prefix));
        drafts.try_for_each(|name| remove_if_present(&folder.join(name)))
    }
}
