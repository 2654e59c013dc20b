//! Whether another attempt follows one that has ended.

use crate::option::names::KEEP_GOING;
use std::fmt;

/// A kill counts against the hook only the second time, so one idle attempt proves nothing.
const MOST_FRUITLESS_HERE: usize = 3;

/// How an attempt has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// With a result or an error, which another attempt would only repeat.
    Concluded,
    /// By a signal or a time limit, with work left.
    Stopped,
    /// It crashed or was killed, or its hook exited or overran.
    Died,
}

/// What is to follow an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Nothing. The attempt's outcome is the job's.
    End,
    /// Another attempt on this machine.
    StartAgain,
    /// Another allocation.
    Requeue,
    /// Nothing, though work is left.
    GiveUp(Reason),
}

/// Why a job is given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// It died without `--keep-going`.
    DeathIsFinal,
    /// This many attempts in a row got no further.
    NoProgress(usize),
    /// It has had all the allocations that it may take.
    OutOfAttempts(u32),
    /// Somebody has told it to stop.
    Cancelled,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DeathIsFinal => write!(f, "{KEEP_GOING} gets past it"),
            Self::NoProgress(1) => write!(f, "it made no progress"),
            Self::NoProgress(attempts) => write!(f, "{attempts} attempts in a row got no further"),
            Self::OutOfAttempts(most) => write!(f, "it has had its {most} attempts"),
            Self::Cancelled => write!(f, "it was cancelled"),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Attempt {
    pub ending: Ending,
    pub keep_going: bool,
    /// How many attempts in a row, up to this one, got no further.
    pub fruitless: usize,
    pub is_cancelled: bool,
    /// `None` if the next attempt would begin at once, on this machine.
    pub allocation: Option<Allocation>,
}

#[derive(Clone, Copy)]
pub(super) struct Allocation {
    /// From 1.
    pub number: u32,
    pub most: u32,
    pub is_preempted: bool,
}

pub(super) fn decide(attempt: Attempt) -> Decision {
    use Decision::{End, GiveUp, Requeue, StartAgain};
    let Attempt { ending, keep_going, fruitless, is_cancelled, allocation } = attempt;
    match (ending, allocation) {
        (Ending::Concluded, _) | (Ending::Stopped, None) => End,
        _ if is_cancelled => GiveUp(Reason::Cancelled),
        (Ending::Died, _) if !keep_going => GiveUp(Reason::DeathIsFinal),
        (_, None) if fruitless >= MOST_FRUITLESS_HERE => GiveUp(Reason::NoProgress(fruitless)),
        (_, None) => StartAgain,
        // An allocation costs too much to try in vain twice, unless the first was cut short.
        (_, Some(it)) if fruitless > 0 && !it.is_preempted => GiveUp(Reason::NoProgress(fruitless)),
        (_, Some(it)) if it.number >= it.most => GiveUp(Reason::OutOfAttempts(it.most)),
        (_, Some(_)) => Requeue,
    }
}

#[cfg(test)]
mod tests {
    use super::Decision::*;
    use super::*;

    const DIED: Attempt = Attempt {
        ending: Ending::Died,
        keep_going: true,
        fruitless: 0,
        is_cancelled: false,
        allocation: None,
    };

    #[test]
    fn on_one_machine_only_a_death_is_followed_by_another_attempt() {
        assert_eq!(decide(Attempt { fruitless: 2, ..DIED }), StartAgain);
        assert_eq!(decide(Attempt { fruitless: 3, ..DIED }), GiveUp(Reason::NoProgress(3)));
        assert_eq!(decide(Attempt { keep_going: false, ..DIED }), GiveUp(Reason::DeathIsFinal));
        assert_eq!(decide(Attempt { is_cancelled: true, ..DIED }), GiveUp(Reason::Cancelled));
        for ending in [Ending::Stopped, Ending::Concluded] {
            assert_eq!(decide(Attempt { ending, ..DIED }), End);
        }
    }

    #[test]
    fn a_queued_job_is_requeued_while_it_gets_further() {
        let decide = |ending, fruitless, number, is_preempted| {
            let allocation = Some(Allocation { number, most: 2, is_preempted });
            decide(Attempt { ending, fruitless, allocation, ..DIED })
        };
        for ending in [Ending::Stopped, Ending::Died] {
            assert_eq!(decide(ending, 0, 1, false), Requeue);
            assert_eq!(decide(ending, 1, 1, false), GiveUp(Reason::NoProgress(1)));
            assert_eq!(decide(ending, 1, 1, true), Requeue);
            assert_eq!(decide(ending, 0, 2, true), GiveUp(Reason::OutOfAttempts(2)));
        }
        assert_eq!(decide(Ending::Concluded, 0, 1, true), End);
    }
}
