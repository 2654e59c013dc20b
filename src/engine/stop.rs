//! The ways in which a job is told to stop early.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crate::cluster::SignalTrap;

/// How long a step that cannot be interrupted may go on after a stop.
const PATIENCE: Duration = Duration::from_secs(4);

pub(super) const TIME_LIMIT: &str = "the time limit";

/// Ends the program at once, saying what has stopped it.
pub(crate) type GiveUp = fn(&str) -> !;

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
    /// That of a launch with many jobs, of which this is one.
    outer: Option<Arc<Stop>>,
    signals: Option<SignalTrap>,
    cancel: Option<Cancel>,
    reason: OnceLock<String>,
    time_limit: Option<Instant>,
    /// When to stop for Slurm's time limit, once that has been looked up.
    wall_time: OnceLock<Option<Instant>>,
    give_up: Option<GiveUp>,
}

impl std::fmt::Debug for Stop {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Stop").field(&self.reason).finish()
    }
}

/// See [`Stop::watchdog`].
pub(super) struct StopWatchdog {
    _ends_the_watch: mpsc::Sender<()>,
}

impl Stop {
    pub(super) fn new(
        signals: Option<SignalTrap>,
        cancel: Option<Cancel>,
        time_limit: Option<Instant>,
        give_up: Option<GiveUp>,
    ) -> Arc<Self> {
        let (reason, wall_time) = Default::default();
        Arc::new(Self { outer: None, signals, cancel, reason, time_limit, wall_time, give_up })
    }

    /// For one job among many, which stops with them, and may stop without them.
    pub(super) fn inner(self: &Arc<Self>) -> Arc<Self> {
        let (signals, cancel, reason, time_limit) = Default::default();
        // The launch watches Slurm's clock, so that Slurm is not asked once for each job.
        let (outer, wall_time, give_up) = (Some(self.clone()), None.into(), self.give_up);
        Arc::new(Self { outer, signals, cancel, reason, time_limit, wall_time, give_up })
    }

    /// For steps that never look for a stop, such as a call into libhdf5, and during which no rank
    /// has anything uncommitted. Until the value is dropped, a stop soon ends the program, where
    /// that is allowed. The files survive this as they do a kill.
    pub(super) fn watchdog(self: &Arc<Self>) -> Option<StopWatchdog> {
        let (stop, give_up) = (self.clone(), self.give_up?);
        let (sender, ended) = mpsc::channel();
        let has_lasted = move |time| ended.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
        std::thread::spawn(move || {
            while has_lasted(Duration::from_millis(100)) {
                if let Some(reason) = stop.reason()
                    && has_lasted(PATIENCE)
                {
                    give_up(reason);
                }
            }
        });
        Some(StopWatchdog { _ends_the_watch: sender })
    }

    /// The first reason stands.
    pub(super) fn set(&self, reason: impl Into<String>) {
        self.reason.get_or_init(|| reason.into());
    }

    pub(super) fn set_wall_time(&self, look_up: impl FnOnce() -> Option<Instant>) {
        self.wall_time.get_or_init(look_up);
    }

    pub(super) fn is_set(&self) -> bool {
        self.reason().is_some()
    }

    /// Every thread looks for itself, so that no unit starts after a signal or a cancellation.
    pub(super) fn reason(&self) -> Option<&str> {
        if let Some(reason) = self.outer.as_ref().and_then(|outer| outer.reason()) {
            self.set(reason);
        } else if let Some(signal) = self.signals.as_ref().and_then(SignalTrap::caught) {
            self.set(signal);
        } else if self.cancel.as_ref().is_some_and(|cancel| cancel.0.load(SeqCst)) {
            self.set("a cancellation");
        } else if self.time_limit.is_some_and(|limit| Instant::now() >= limit) {
            self.set(TIME_LIMIT);
        } else if self.wall_time.get().copied().flatten().is_some_and(|end| Instant::now() >= end) {
            self.set("Slurm's time limit");
        }
        self.reason.get().map(String::as_str)
    }
}
