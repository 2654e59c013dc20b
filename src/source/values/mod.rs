//! What stored values mean: how they are packed, and which are missing.

mod declared;
mod missing;
mod rules;
mod unpacked;

pub(crate) use declared::Declared;
pub(super) use declared::{CF_ATTRIBUTES, PixelMask};
pub(super) use missing::ElementMask;
pub(crate) use missing::{Missing, set_nan};
pub(super) use rules::{Invalid, Rules};
pub(super) use unpacked::{as_physical, unpack};

/// Which values a process gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum ValueKind {
    /// Unpacked, and with those missing that the file declares so
    Physical,
    /// The numbers in the file
    Stored,
}
