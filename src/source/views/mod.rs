//! Arrays made of others: joined from parts, sliced, turned to fit another, split along an axis, or longer than what was recorded.

pub(super) mod between;
mod calendar;
mod clock;
mod coordinates;
mod extended;
mod gapped;
mod joined;
mod joined_description;
mod meeting;
mod numbering;
mod part_masks;
mod pattern;
mod plain;
pub(super) mod selection;
mod separate;
mod sliced;
pub(super) mod slicing;
mod split;
mod survey;
mod ticks;
mod turned;
mod unpacked;

pub(in crate::source) use extended::Extended;
pub(in crate::source) use gapped::{Gap, with_gaps};
pub(in crate::source) use joined::join;
pub(in crate::source) use meeting::Meeting;
pub(crate) use pattern::files as matching_files;
pub(in crate::source) use pattern::has_wildcards;
pub(crate) use separate::{Match, separate_matches};
pub(in crate::source) use sliced::slice;
pub(in crate::source) use split::{Split, Unsplit, split_scan};
pub use survey::Join;
pub(crate) use survey::Surveys;
pub(in crate::source) use survey::{Named, PartTable};
pub(in crate::source) use turned::{Turn, turn};
pub(in crate::source) use unpacked::{Unpacker, as_physical, unpack};
