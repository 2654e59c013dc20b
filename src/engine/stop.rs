//! The ways in which a job is told to stop early.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crate::cluster::SignalTrap;

/// Stops a running [`Job`](super::Job) from another thread. The job commits what is finished and
/// returns with [`State::Partial`](crate::State::Partial). Cancelling one rank stops them all.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    /// A token that is not cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks every job that holds this token, or a clone of it, to stop.
    pub fn cancel(&self) {
        self.0.store(true, SeqCst);
    }
}

/// Whether this rank is stopping, and why.
#[derive(Default)]
pub(super) struct Stop {
    flag: AtomicBool,
    reason: OnceLock<String>,
}

impl Stop {
    /// The first reason stands.
    pub(super) fn set(&self, reason: impl Into<String>) {
        self.reason.get_or_init(|| reason.into());
        self.flag.store(true, SeqCst);
    }

    pub(super) fn is_set(&self) -> bool {
        self.flag.load(SeqCst)
    }

    pub(super) fn reason(&self) -> Option<&str> {
        self.reason.get().map(String::as_str)
    }

    pub(super) fn flag(&self) -> &AtomicBool {
        &self.flag
    }
}

/// What a rank watches for.
pub(super) struct Triggers {
    pub signals: Option<SignalTrap>,
    pub cancel: Option<Cancel>,
    pub deadlines: Vec<(Instant, &'static str)>,
}

impl Triggers {
    pub(super) fn fired(&self) -> Option<&'static str> {
        let cancelled = || {
            self.cancel.as_ref().filter(|cancel| cancel.0.load(SeqCst)).map(|_| "a cancellation")
        };
        let late = || {
            self.deadlines
                .iter()
                .find(|(deadline, _)| Instant::now() >= *deadline)
                .map(|&(_, name)| name)
        };
        self.signals.as_ref().and_then(SignalTrap::caught).or_else(cancelled).or_else(late)
    }
}
