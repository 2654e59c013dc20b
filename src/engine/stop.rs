//! The ways in which a job is told to stop early.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use crate::cluster::SignalTrap;

/// Stops a running [`Job`](super::Job) from another thread. The job commits what is finished and
/// returns with [`JobState::Partial`](crate::JobState::Partial). Cancelling one rank stops them all.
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
pub(super) struct Stop {
    signals: Option<SignalTrap>,
    cancel: Option<Cancel>,
    flag: AtomicBool,
    reason: OnceLock<String>,
}

impl Stop {
    pub(super) fn new(signals: Option<SignalTrap>, cancel: Option<Cancel>) -> Self {
        Self { signals, cancel, flag: AtomicBool::new(false), reason: OnceLock::new() }
    }

    /// The first reason stands.
    pub(super) fn set(&self, reason: impl Into<String>) {
        self.reason.get_or_init(|| reason.into());
        self.flag.store(true, SeqCst);
    }

    pub(super) fn is_set(&self) -> bool {
        self.reason().is_some()
    }

    /// Every thread looks for itself, so that no unit starts after a signal or a cancellation.
    pub(super) fn reason(&self) -> Option<&str> {
        if let Some(signal) = self.signals.as_ref().and_then(SignalTrap::caught) {
            self.set(signal);
        } else if self.cancel.as_ref().is_some_and(|cancel| cancel.0.load(SeqCst)) {
            self.set("a cancellation");
        }
        self.reason.get().map(String::as_str)
    }

    /// Follows [`Stop::reason`], which the messenger keeps calling.
    pub(super) fn flag(&self) -> &AtomicBool {
        &self.flag
    }
}
