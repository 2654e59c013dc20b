//! Arrays made of others: joined from parts, sliced, split along an axis, or longer than what was recorded.

pub(super) mod between;
mod calendar;
mod coordinates;
mod extended;
mod gapped;
mod joined;
mod pattern;
mod plain;
pub(super) mod selection;
mod separate;
mod sliced;
pub(super) mod slicing;
mod split;
mod survey;
mod unpacked;

pub(in crate::source) use extended::Extended;
pub(in crate::source) use gapped::{Gap, with_gaps};
pub(in crate::source) use joined::join;
pub(crate) use pattern::files as matching_files;
pub(in crate::source) use pattern::{has_wildcards, matches};
pub(crate) use separate::{Match, separate_matches};
pub(in crate::source) use sliced::slice;
pub(in crate::source) use split::{Split, split_scan};
pub use survey::Join;
pub(crate) use survey::Surveys;
pub(in crate::source) use survey::{Named, PartTable};
pub(in crate::source) use unpacked::{Unpacker, as_physical, unpack};
