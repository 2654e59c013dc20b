//! A large array in many HDF5 files, which independent programs fill. No MPI.
//!
//! Each program writes one [`Part`]: its `data`, and a flag that says how far it got. An index
//! shows the parts as one array, the [`Store`], and a [`Merger`] makes one ordinary file of them.
//! Python programs can take any of these roles through h5py or skerch.
//!
//! ```
//! use shardwise::store::{Merger, NewStore};
//! use shardwise::{DType, ndarray::Array1};
//!
//! # let folder = tempfile::tempdir()?;
//! # let pattern = folder.path().join("sketch_{}.h5");
//! let store = NewStore::along_last_axis(pattern, &[100], 3, DType::F32).create()?;
//! for number in 0..store.part_count() {
//!     store.part(number)?.write(&Array1::from_elem(100, number as f32), "done")?;
//! }
//! assert!(store.status(Some("done"))?.is_complete());
//!
//! let merged = Merger::new(store.path()).check_flag("done").run()?;
//! let corner = merged.read::<f32>(&[0..2, 1..3])?;
//! assert_eq!(corner.as_slice().unwrap(), [1.0, 2.0, 1.0, 2.0]);
//! # Ok::<(), shardwise::Error>(())
//! ```

mod chunk;
mod contents;
mod create;
mod geometry;
mod index;
mod leftovers;
mod merge;
mod naming;
mod part;
mod reader;
mod slices;
mod status;
#[cfg(test)]
mod tests;
mod tiles;
mod values;
mod whole;

pub use create::NewStore;
pub use merge::{Deletion, Merger};
pub use part::Part;
pub use status::Status;
pub use whole::Store;

/// The flag of a part that nobody has written yet.
pub const INITIAL_FLAG: &str = "initialized";

const DATA: &str = "data";
const FLAGS: &str = "flags";
