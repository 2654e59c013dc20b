//! Arrays made of others: joined from parts, sliced, split along an axis, or longer than what was recorded.

mod calendar;
mod coordinates;
mod extended;
mod joined;

mod pattern;
mod plain;
mod separate;
mod sliced;
mod split;
mod survey;

pub(super) use extended::Extended;
pub(super) use joined::join;
pub(crate) use pattern::files as matching_files;
pub(super) use pattern::{has_wildcards, matches};
pub(crate) use separate::{Match, separate_matches};
pub(super) use sliced::slice;
pub(super) use split::{Split, split_scan};
pub use survey::Join;
pub(crate) use survey::Surveys;
pub(super) use survey::{Named, PartTable};
