//! Noting what a foreign hook learns from the facts that its language keeps for it.

use std::sync::Arc;

use crate::source::{Seen, Sight};

/// It may outlive `setup`, and any thread may use it.
pub struct ForeignSeen(pub(super) Arc<Seen>);

impl ForeignSeen {
    /// The hook has learned where a unit lies.
    pub fn note_place(&self) {
        self.0.note(Sight::Place);
    }

    /// It has learned the shape of the scan, or what is selected of that.
    pub fn note_extent(&self) {
        self.0.note(Sight::Extent);
    }

    /// It has been given something of the input other than its unit.
    pub fn note_values(&self, what: &str, values: &[u8]) {
        self.0.note_values(what, values);
    }

    /// As [`Plan::glance`](crate::Plan::glance).
    pub fn glance<T>(&self, look: impl FnOnce() -> T) -> T {
        Seen::glancing(look)
    }
}
