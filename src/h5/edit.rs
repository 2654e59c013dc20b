//! Changing a dataset of an existing file so that no failure goes unnoticed.

use std::path::Path;

use hdf5::Dataset;

use super::Plain;
use super::descriptor::abandon;
use crate::error::Result;

/// Opens `path` for writing and lets `change` write to one dataset. It does not sync.
///
/// An interruption can ruin the file, so this is for drafts.
pub(crate) fn edit_dataset(
    path: &Path,
    name: &str,
    change: impl FnOnce(&Dataset) -> Result<()>,
) -> Result<()> {
    let file = super::file_options().open_rw(path).plain()?;
    let dataset = file.dataset(name).plain().inspect_err(|_| abandon(&file))?;
    // The flush leaves nothing for the dataset's unchecked close to write.
    let changed = change(&dataset).and_then(|()| file.flush().plain());
    changed.inspect_err(|_| abandon(&file))?;
    drop(dataset);
    file.close().plain()
}
