//! What the hook calls that never returned say about which positions end the program.
//!
//! A death only makes its unit a suspect, since another thread may have caused it. The next run
//! tries that unit's positions one at a time, with the rank's other threads held back, and a
//! position is at fault only if the program dies then too.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::shard::{Call, Event, OpenCall};
use super::{Record, Survey};

/// A kill may come from outside, so it counts only when it comes this often in the same call.
const KILLS_THAT_COUNT: usize = 2;
const MOST_REPORTED: usize = 100;

/// Positions at which the hook was when a run died, or for which it has long been running.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Suspect {
    /// Such as `positions [3, 0:16]`, in the input's own coordinates.
    pub place: String,
    /// The input's coordinates of the first of them.
    pub first: Vec<usize>,
    /// How many they are.
    pub positions: usize,
    /// Such as `the hook crashed with SIGSEGV`.
    pub reason: String,
}

/// How a run has to treat a unit in which an earlier run died.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Precautions {
    /// The positions from this place on have yet to be tried alone.
    pub untried: usize,
    /// The places at fault, with the reasons. The hook does not get them.
    pub at_fault: BTreeMap<usize, String>,
    /// Why the unit fails as a whole, though each of its other positions passed alone.
    pub whole_fails: Option<String>,
}

/// The run that asks for precautions. What another build or a shorter limit did says nothing of it.
pub(crate) struct NextRun<'a> {
    pub builds: &'a [&'a str],
    pub unit_time_limit: Option<Duration>,
    pub keep_going: bool,
    /// Whether the run before it is known to have exited. `_exit` leaves no more trace than a kill.
    pub follows_an_exit: bool,
}

impl Event {
    fn is_death(self) -> bool {
        matches!(self, Self::Overrun | Self::Exit | Self::Signal(_))
    }
}

impl OpenCall {
    pub(crate) fn reason(&self) -> String {
        let seconds = self.elapsed.as_secs_f64();
        match self.event {
            Event::Signal(signal) => format!("the hook crashed with {}", signal_name(signal)),
            Event::Exit => "the hook made the program exit".into(),
            Event::Overrun => "the hook ran for longer than --unit-time-limit".into(),
            Event::Stop => format!("the hook had run for {seconds:.1} s when the job was stopped"),
            Event::None => format!("the hook had run for {seconds:.1} s when it was last seen"),
        }
    }

    pub(crate) fn place(&self) -> Option<usize> {
        if let Call::Alone(place) = self.call { Some(place) } else { None }
    }
}

pub(crate) fn signal_name(signal: u8) -> String {
    match i32::from(signal) {
        libc::SIGSEGV => "SIGSEGV".into(),
        libc::SIGABRT => "SIGABRT".into(),
        libc::SIGBUS => "SIGBUS".into(),
        libc::SIGFPE => "SIGFPE".into(),
        libc::SIGILL => "SIGILL".into(),
        libc::SIGTRAP => "SIGTRAP".into(),
        other => format!("signal {other}"),
    }
}

impl Survey<'_> {
    /// How often the hook has crashed or overrun in this job.
    pub(crate) fn deaths(&self) -> usize {
        let died = |calls: &[OpenCall]| calls.iter().any(|open| open.event.is_death());
        self.shards.iter().filter(|shard| died(&shard.open_calls)).count()
    }

    /// The open calls since the job was last finished, oldest first, each with its shard. Older
    /// ones are left out so that `--retry-failed` gives every position a new chance.
    fn open_calls(&self) -> Vec<(usize, OpenCall)> {
        let mut calls = Vec::new();
        for (index, shard) in self.shards.iter().enumerate() {
            if shard.parameter_set == self.parameter_set {
                calls.extend(shard.open_calls.iter().map(|&open| (index, open)));
            }
        }
        if !calls.is_empty()
            && let Ok(record) = Record::read(&self.paths.reduced())
            && let Some(last) = self.shards.iter().rfind(|it| record.shards.contains(&it.name))
        {
            calls.retain(|&(shard, _)| self.shards[shard].attempt > last.attempt);
        }
        // Shards of one attempt run side by side, so when one has died the others' ends say nothing.
        let deaths = calls.iter().filter(|(_, open)| open.event.is_death());
        let fatal: BTreeSet<_> = deaths.map(|&(shard, _)| self.shards[shard].attempt).collect();
        calls.retain(|&(shard, open)| {
            open.event.is_death() || !fatal.contains(&self.shards[shard].attempt)
        });
        calls
    }

    /// Deaths first, and then the last attempt's calls that took at least `shortest`.
    pub(crate) fn suspects(&self, shortest: Duration) -> Vec<Suspect> {
        let last_attempt = self.next_attempt() - 1;
        // By unit and place, so that what is known of a position replaces what is of its unit.
        let mut latest = BTreeMap::new();
        for (shard, open) in self.open_calls() {
            let attempt = self.shards[shard].attempt;
            let is_settled = self
                .results
                .get(open.unit)
                .is_some_and(|it| self.shards[it.shard].attempt >= attempt);
            let is_news = attempt == last_attempt && open.elapsed >= shortest;
            if !is_settled && (open.event.is_death() || is_news) {
                latest.remove(&(open.unit, None));
                latest.insert((open.unit, open.place()), open);
            }
        }
        let mut calls: Vec<_> = latest.into_values().collect();
        calls.sort_by_key(|open| (!open.event.is_death(), std::cmp::Reverse(open.elapsed)));
        let (layout, positions) = (&self.manifest.layout, self.manifest.input_positions());
        let suspect = |open: &OpenCall| Suspect {
            place: positions.name(open.unit, open.place()),
            first: positions.of(&layout.index_of(open.unit, open.place().unwrap_or(0))),
            positions: if open.place().is_some() { 1 } else { layout.positions_in(open.unit) },
            reason: open.reason(),
        };
        calls.iter().take(MOST_REPORTED).map(suspect).collect()
    }

    /// By unit, for the pending ones that need any.
    pub(crate) fn precautions(&self, run: &NextRun<'_>) -> BTreeMap<usize, Precautions> {
        let mut all = BTreeMap::<usize, Precautions>::new();
        let mut kills = BTreeMap::<usize, (Call, usize)>::new();
        for (shard, open) in self.open_calls() {
            let build = self.shards[shard].build.as_deref().unwrap_or_default();
            let has_more_time = open.event == Event::Overrun
                && run.unit_time_limit.is_some_and(|limit| limit > open.elapsed);
            if self.results.has(open.unit) || !run.builds.contains(&build) || has_more_time {
                continue;
            }
            let reason = match open.event {
                Event::Stop => continue,
                Event::None => {
                    let (call, count) = kills.entry(open.unit).or_insert((open.call, 0));
                    (*count, *call) = (if *call == open.call { *count + 1 } else { 1 }, open.call);
                    if !run.keep_going || *count < KILLS_THAT_COUNT {
                        continue;
                    }
                    if run.follows_an_exit {
                        OpenCall { event: Event::Exit, ..open }.reason()
                    } else {
                        "the program was killed here again and again, perhaps for want of memory"
                            .into()
                    }
                }
                _ => open.reason(),
            };
            let unit = all.entry(open.unit).or_default();
            match open.call {
                Call::Whole => {}
                // Without --keep-going nothing is left out, so the run ends at this position again.
                Call::Alone(place) if !run.keep_going => unit.untried = place,
                Call::Alone(place) => {
                    unit.at_fault.insert(place, reason);
                    unit.untried = unit.untried.max(place + 1);
                }
                Call::AfterTrials => {
                    unit.untried = usize::MAX;
                    unit.whole_fails = run.keep_going.then(|| {
                        format!("{reason} on this position's unit, though not on it alone")
                    });
                }
            }
        }
        all
    }
}
