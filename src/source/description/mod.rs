//! What an array means.

pub(super) mod axes;
pub(super) mod values;
