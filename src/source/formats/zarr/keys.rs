//! Comparing how an array's chunk files are named with what its metadata says.
//!
//! Where the two disagree, no chunk would be found, and the whole array would read as fill values.

use super::folder::Folder;
use super::metadata::ZarrMetadata;
use crate::error::{Error, Result};

/// A way to name the chunks of an array.
#[derive(Clone, Copy, PartialEq)]
struct KeyForm {
    /// Whether keys start with `c`, as is the default in version 3.
    has_prefix: bool,
    separator: &'static str,
}

impl KeyForm {
    /// The form of the keys that start with a member of the array's folder, if it is a chunk's.
    fn of(name: &str, is_folder: impl Fn() -> bool, axes: usize) -> Option<Self> {
        let indices = name.strip_prefix("c.").unwrap_or(name);
        let count = indices.split('.').try_fold(0, |n, it| it.parse::<u64>().ok().map(|_| n + 1));
        if count == Some(axes) {
            Some(Self { has_prefix: indices != name, separator: "." })
        } else if (name == "c" || count == Some(1) && indices == name) && is_folder() {
            Some(Self { has_prefix: name == "c", separator: "/" })
        } else {
            None
        }
    }

    fn first_key(self, axes: usize) -> String {
        let mut parts = vec!["0"; axes];
        if self.has_prefix {
            parts.insert(0, "c");
        }
        parts.join(self.separator)
    }
}

/// Takes the separator from the files where the metadata has none, as in zarr-python's old nested
/// stores. Refuses files that disagree with the metadata.
pub(super) fn settle(folder: &Folder, metadata: &mut ZarrMetadata) -> Result<()> {
    let axes = metadata.shape.len();
    if axes == 0 {
        return Ok(());
    }
    // Metadata that is not valid is refused later, for its first fault.
    let Ok(array) = metadata.interpret() else { return Ok(()) };
    let declared = array.chunk_key(&vec![0; axes]).as_str().to_owned();
    let (mut has_declared, mut other) = (false, None);
    for name in folder.names()? {
        let name = name?;
        match KeyForm::of(&name, || !folder.has_file(&name), axes) {
            Some(form) if form.first_key(axes) != declared => other = Some(form),
            Some(_) if metadata.states_separator => return Ok(()),
            Some(_) => has_declared = true,
            None => {}
        }
    }
    let Some(other) = other else { return Ok(()) };
    let (found, description) = (other.first_key(axes), metadata.file_name());
    if !metadata.states_separator && !other.has_prefix {
        if has_declared {
            return Err(Error::input(format!(
                "it has chunks named like {declared} and others like {found}; say which are its \
                 own with \"dimension_separator\" in its {description}"
            )));
        }
        metadata.set_separator(other.separator);
    } else if !has_declared {
        return Err(Error::input(format!(
            "its chunks are named like {found}, but its {description} says that they are named \
             like {declared}; correct the separator or the key encoding there"
        )));
    }
    Ok(())
}
