//! The policy for an attempt in a Slurm allocation, which is known only by its exit status.

use super::policy::{Allocation, Attempt, decide};
use super::{Decision, Ending, Progress, Reason, SupervisedJob};
use crate::output::JobState;

const STOPPED: u8 = JobState::Partial.exit_status();
/// The warning of the time limit has come while the program had no handler for it.
const ENDED_BY_WARNING: u8 = 128 + libc::SIGUSR1 as u8;

/// What the batch script has seen.
pub(crate) struct QueuedAttempt {
    pub exit_status: u8,
    /// From 1.
    pub number: u32,
    pub most: u32,
    pub is_timed_out: bool,
    pub is_preempted: bool,
    pub is_cancelled: bool,
}

/// What the batch script is to do.
pub(crate) enum Verdict {
    Requeue,
    /// With an exit status, and advice if work is left.
    End(u8, Option<String>),
}

impl QueuedAttempt {
    /// `run` is the job with its progress before the attempt. A command of the user's has neither,
    /// and is taken to have got further.
    pub(crate) fn verdict(&self, run: Option<(&SupervisedJob, &Progress)>) -> Verdict {
        let Self { exit_status, number, most, is_timed_out, is_preempted, is_cancelled } = *self;
        let is_finished = [JobState::Complete, JobState::CompleteWithFailures]
            .iter()
            .any(|state| state.exit_status() == exit_status);
        let keep_going = run.is_some_and(|(job, _)| job.keep_going);
        let (got_further, has_died) = match run {
            Some((job, before)) if keep_going || !is_finished => {
                let now = job.progress();
                (now.is_beyond(before), keep_going && now.has_deaths_since(before))
            }
            _ => (true, false),
        };
        let ending = match exit_status {
            // A launcher may give any status after a rank's death, so the files come first.
            _ if has_died => Ending::Died,
            STOPPED | ENDED_BY_WARNING => Ending::Stopped,
            _ if !is_finished && (is_timed_out || is_preempted) => Ending::Stopped,
            _ => Ending::Concluded,
        };
        let allocation = Some(Allocation { number, most, is_preempted });
        // A follower may have had nothing to do but wait.
        let has_waited = ending == Ending::Stopped && run.is_some_and(|(job, _)| job.follows);
        let fruitless = usize::from(!got_further && !has_waited);
        match decide(Attempt { ending, keep_going, fruitless, is_cancelled, allocation }) {
            Decision::End => Verdict::End(exit_status, None),
            Decision::Requeue | Decision::StartAgain => Verdict::Requeue,
            Decision::GiveUp(reason) => Verdict::End(STOPPED, Some(self.advice(reason))),
        }
    }

    fn advice(&self, reason: Reason) -> String {
        match reason {
            Reason::NoProgress(_) => format!("is not requeued, since {reason}; give it more time"),
            Reason::Cancelled if self.is_preempted => {
                "was preempted and not requeued; submit it again to resume".into()
            }
            _ => format!("is not requeued, since {reason}; submit it again to resume"),
        }
    }
}
