//! A further folder of filter plug-ins, which the program that hosts the engine may know of.

use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::{Once, OnceLock};

use hdf5_sys::h5pl::H5PLprepend;

static FIND: OnceLock<fn() -> Option<PathBuf>> = OnceLock::new();

/// Says how to find the plug-ins of Python's `hdf5plugin`. That is done only for a filter that
/// HDF5 does not find by itself.
#[cfg(feature = "embed")]
pub fn find_plugins_with(find: fn() -> Option<PathBuf>) {
    FIND.get_or_init(|| find);
}

pub(crate) fn can_find_plugins() -> bool {
    FIND.get().is_some()
}

/// Returns whether there is such a folder.
pub(super) fn add_plugin_folder() -> bool {
    static ADDED: Once = Once::new();
    let folder = FIND.get().and_then(|find| CString::new(find()?.into_os_string().into_vec()).ok());
    let Some(folder) = folder else { return false };
    // It goes first, since the library gives up its search at a folder that does not exist.
    // SAFETY: the call copies the C string.
    ADDED.call_once(|| _ = unsafe { checked!(H5PLprepend(folder.as_ptr())) });
    true
}
