//! How a launch is run, apart from what it computes.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::stop::{GiveUp, Stop};
use super::{Cancel, Watcher};
use crate::cluster::{Probe, Share, SignalTrap};

/// What belongs to the calling program, and never leaves it.
#[derive(Clone, Debug, Default)]
pub(super) struct Controls {
    /// Among many jobs, those that were finished after this have had their retry.
    pub retried_after: Option<SystemTime>,
    /// Whether a supervisor has seen the attempt before this one exit in the middle of the job.
    pub follows_an_exit: bool,
    /// A plan is made only to find mistakes, so it need not read what an update would keep.
    pub only_checks: bool,
    pub show_progress: bool,
    pub watcher: Option<Watcher>,
    pub stop_on_signals: bool,
    pub cancel: Option<Cancel>,
    /// The name and version that the program gives itself.
    pub program: Option<(String, String)>,
    /// Ends the program, for this reason, when a stop comes in a step that cannot be interrupted.
    pub give_up: Option<GiveUp>,
    /// The stop of a launch with many jobs, of which this is one.
    pub outer_stop: Option<Arc<Stop>>,
    /// What such a launch has given to each rank of this job, if that does not have them all.
    pub allotted: Vec<Share>,
}

impl Controls {
    /// For one of a launch's many jobs, which has only these shares.
    pub(super) fn within(&self, launch_stop: &Arc<Stop>, allotted: Vec<Share>) -> Self {
        Self {
            outer_stop: Some(launch_stop.clone()),
            allotted,
            show_progress: false,
            ..self.clone()
        }
    }

    /// A job that has been given its shares need not look at the machine's limits.
    pub(super) fn probe(&self) -> Probe {
        if self.allotted.is_empty() { Probe::of_this_rank() } else { Probe::of_own_process() }
    }

    /// The time limit counts from now.
    pub(super) fn new_stop(&self, time_limit: Option<Duration>, is_run: bool) -> Arc<Stop> {
        if let Some(outer) = &self.outer_stop {
            return outer.inner();
        }
        let signals = (self.stop_on_signals && is_run).then(SignalTrap::set);
        let deadline = time_limit.and_then(|limit| Instant::now().checked_add(limit));
        Stop::new(signals, self.cancel.clone(), deadline, self.give_up)
    }
}
