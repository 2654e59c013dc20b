//! Telling a file that does not exist from one that cannot be reached.

use std::io::ErrorKind;
use std::path::Path;

/// Whether it is certain that nothing has this name. It is not after any other error, nor behind
/// a link to nowhere, which stands for data that is elsewhere.
pub(super) fn is_absent(path: &Path) -> bool {
    for ancestor in path.ancestors() {
        match ancestor.symlink_metadata() {
            Ok(_) => return ancestor != path && ancestor.is_dir(),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(_) => return false,
        }
    }
    true
}
