//! The processes that multiply each frame by a matrix: `masks`, `com` and `radial`.

mod com;
mod frames;
mod mask_list;
mod masks;
mod matrix;
mod normaliser;
mod radial;
mod sparse_file;

pub use com::CentreOfMass;
pub use mask_list::Mask;
pub use masks::Masks;
pub use radial::Radial;
