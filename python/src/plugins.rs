//! HDF5's filters from an installed `hdf5plugin`.

use std::path::PathBuf;

use pyo3::prelude::*;

/// The package is not imported, since that would bring in h5py and load every filter.
pub(crate) fn folder() -> Option<PathBuf> {
    Python::attach(|py| {
        let spec = py.import("importlib.util").ok()?.call_method1("find_spec", ("hdf5plugin",));
        let origin: PathBuf = spec.ok()?.getattr("origin").ok()?.extract().ok()?;
        Some(origin.with_file_name("plugins")).filter(|it| it.is_dir())
    })
}
