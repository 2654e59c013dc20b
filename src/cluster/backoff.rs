//! Waiting without spinning.

use std::time::{Duration, Instant};

/// Sleeps between polls for a share of the time waited so far, so that a short wait ends promptly
/// and a long one costs next to nothing.
pub(crate) struct Backoff {
    since: Instant,
    shortest: Duration,
    longest: Duration,
}

impl Backoff {
    pub(crate) fn new(shortest: Duration, longest: Duration) -> Self {
        Self { since: Instant::now(), shortest, longest }
    }

    /// For a message from another rank.
    pub(crate) fn for_messages() -> Self {
        Self::new(Duration::from_micros(20), Duration::from_millis(2))
    }

    pub(crate) fn waited(&self) -> Duration {
        self.since.elapsed()
    }

    pub(crate) fn pause(&self) -> Duration {
        (self.waited() / 8).clamp(self.shortest, self.longest)
    }

    pub(crate) fn sleep(&self) {
        std::thread::sleep(self.pause());
    }
}
