//! What stored values mean: how they are packed, and which are missing.

mod declared;
mod marks;
mod mask;
mod missing;
mod rules;

pub(in crate::source) use declared::CF_ATTRIBUTES;
pub(crate) use declared::Declared;
pub(crate) use marks::{MarkSearch, mark_as, mark_missing, set_mark, set_nan};
pub(crate) use mask::DeclaredMask;
pub(in crate::source) use missing::ElementMask;
pub(crate) use missing::Missing;
pub(in crate::source) use rules::{BLOCK, Invalid, Rules, limits};

/// Which values a process gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum ValueKind {
    /// Unpacked, and with those missing that the file declares so
    Physical,
    /// The numbers in the file
    Stored,
}
