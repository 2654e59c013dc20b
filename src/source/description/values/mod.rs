//! What stored values mean: how they are packed, and which are missing.

mod declared;
mod missing;
mod rules;

pub(crate) use declared::Declared;
pub(in crate::source) use declared::{CF_ATTRIBUTES, PixelMask};
pub(in crate::source) use missing::ElementMask;
pub(crate) use missing::{Missing, set_nan};
pub(in crate::source) use rules::{BLOCK, Invalid, Rules};

/// Which values a process gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum ValueKind {
    /// Unpacked, and with those missing that the file declares so
    Physical,
    /// The numbers in the file
    Stored,
}
