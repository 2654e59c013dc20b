//! A shift: a launch that takes scans as they land, and follows those that are being written.
//!
//! Scans that have ended go through the queue as any jobs do. The others take turns on all the
//! ranks, a round at a time, so one that is silent holds up none.

use std::collections::VecDeque;
use std::fmt::Display;
use std::time::{Duration, Instant};

use super::arrivals::Arrivals;
use super::queue::JobQueue;
use super::{AssignedJob, CurrentInput};
use crate::cluster::Probe;
use crate::engine::Report;
use crate::engine::following::{BETWEEN_LOOKS, Follower, USUAL_IDLE};
use crate::error::Result;
use crate::option::names::IDLE;
use crate::output::table::printable;
use crate::source::InputOptions;
use crate::source::live::{self, Look, cpu_time};

/// A scan that another has overtaken counts as ended after so long a silence. Should it go on after
/// all, it is taken up again.
const OVERTAKEN_IDLE: Duration = Duration::from_secs(60);
/// The same, for one of which nothing can be read.
const OVERTAKEN_UNREADABLE: Duration = Duration::from_secs(5);
/// Each holds a lock open. Further ones wait for their end, or for room.
const MOST_FOLLOWED: usize = 32;
/// So many ended scans go to each rank between two looks at the others: if none is followed, and if one is.
const TURN_PER_RANK: [usize; 2] = [64, 4];
/// A search that finds nothing is followed by a rest of so many times its cost, within these bounds.
const REST: u32 = 200;
const LONGEST_REST: Duration = Duration::from_secs(10);

struct Scan {
    input: InputOptions,
    look: Look,
    step: Step,
    /// A round has failed, and the next would most likely do the same. So it waits for its end.
    has_failed_live: bool,
    /// The positions that had been computed when its last line was shown.
    told: usize,
}

enum Step {
    /// It has landed or changed, and nothing is at work on it.
    Watched,
    Followed(Box<Follower>),
    /// Its job is due or has run, on files with these stamps.
    Taken(u64),
    /// Its output would be in another's way.
    Refused,
}

struct Shift<'q, 'r, 'scope, 'a> {
    queue: &'q mut JobQueue<'r, 'scope, 'a>,
    probes: &'q [Probe],
    idle: Duration,
    /// By the numbers of their jobs.
    scans: Vec<Scan>,
    ended: VecDeque<usize>,
    /// When any scan last changed, which may be before the launch.
    last_change: Option<Instant>,
    /// When the launch last learned of something new.
    last_news: Instant,
    ranks_are_resting: bool,
}

/// Returns once nothing new has come for the idle time, or the launch is stopped.
pub(super) fn run(queue: &mut JobQueue<'_, '_, '_>, probes: &[Probe]) -> Result<()> {
    let options = queue.ranks.own.own_job().options;
    options.check()?;
    let pattern = super::listing::pattern_of(options)?;
    let mut arrivals = Arrivals::new(pattern, options.output_of_run()?)?;
    let mut shift = Shift {
        queue,
        probes,
        idle: options.idle.unwrap_or(USUAL_IDLE),
        scans: Vec::new(),
        ended: VecDeque::new(),
        last_change: None,
        last_news: Instant::now(),
        ranks_are_resting: false,
    };
    shift.add(&mut arrivals, true)?;
    let idle = humantime::format_duration(shift.idle);
    log::info!("taking the matches of {pattern} until nothing new has come for {idle} ({IDLE})");
    let outcome = shift.work(&mut arrivals);
    shift.leave_followers();
    if !queue.is_stopping() {
        queue.add(arrivals.into_unlisted())?;
        if queue.jobs.is_empty() {
            log::warn!("no file has matched {pattern}");
        }
    }
    outcome
}

/// When to search again, after a search that has found nothing at this cost.
fn after_rest(cost: Duration) -> Instant {
    Instant::now() + (cost * REST).clamp(BETWEEN_LOOKS, LONGEST_REST)
}

/// For how long a scan may be silent before it counts as ended.
fn patience(idle: Duration, look: &Look, is_overtaken: bool) -> Duration {
    match is_overtaken {
        true if look.whole == 0 && look.obstacle.is_some() => idle.min(OVERTAKEN_UNREADABLE),
        true => idle.min(OVERTAKEN_IDLE),
        false => idle,
    }
}

impl Shift<'_, '_, '_, '_> {
    fn work(&mut self, arrivals: &mut Arrivals<'_>) -> Result<()> {
        let (mut next_search, mut trouble) = (Instant::now(), None);
        while !self.queue.is_stopping() {
            let is_over = !self.has_open_scans() && self.last_news.elapsed() >= self.idle;
            if is_over || Instant::now() >= next_search {
                let began = cpu_time();
                let error = self.add(arrivals, false).err();
                // A file system that is away for a moment does not end a shift.
                if let Some(error) = error.as_ref().filter(|_| error != trouble) {
                    CurrentInput::apart(|| log::warn!("{error}"));
                }
                trouble = error;
                self.take_up_changed();
                let cost = cpu_time().saturating_sub(began);
                next_search = after_rest(cost);
                if is_over && !self.has_open_scans() && self.last_news.elapsed() >= self.idle {
                    return trouble.map_or(Ok(()), Err);
                }
            }
            let next_look = after_rest(self.attend_to_open_scans()?);
            if self.ended.is_empty() {
                self.rest_until(next_look)?;
            } else {
                self.run_ended()?;
            }
        }
        Ok(())
    }

    fn has_open_scans(&self) -> bool {
        let is_open = |scan: &Scan| matches!(scan.step, Step::Watched | Step::Followed(_));
        !self.ended.is_empty() || self.scans.iter().any(is_open)
    }

    fn followed(&self) -> usize {
        self.scans.iter().filter(|scan| matches!(scan.step, Step::Followed(_))).count()
    }

    fn add(&mut self, arrivals: &mut Arrivals<'_>, are_first: bool) -> Result<()> {
        let jobs = arrivals.take(are_first)?;
        if jobs.is_empty() && !are_first {
            return Ok(());
        }
        let own = self.queue.ranks.own.own_job();
        for number in self.queue.add(jobs)? {
            let job = &self.queue.jobs[number];
            let input = AssignedJob::new(job, own).options(own.options).input;
            let step = if job.error.is_some() { Step::Refused } else { Step::Watched };
            self.scans.push(Scan {
                input,
                look: Look::default(),
                step,
                has_failed_live: false,
                told: 0,
            });
            self.tell_of(number);
        }
        self.last_news = Instant::now();
        Ok(())
    }

    /// Only stamps are compared, since most scans are finished for good.
    fn take_up_changed(&mut self) {
        for (number, scan) in self.scans.iter_mut().enumerate() {
            let Step::Taken(stamps) = &mut scan.step else { continue };
            let (now, is_mended) = (scan.look.stamps(), scan.look.has_changed_earlier_files());
            if now == *stamps && !is_mended || self.ended.contains(&number) {
                continue;
            }
            *stamps = now;
            match live::look(&scan.input, &scan.look) {
                Ok(look) if !look.has_moved && !is_mended => {}
                // What a look remembers, such as a writer that has closed, may be of another file.
                _ => (scan.look, scan.step) = (Look::default(), Step::Watched),
            }
        }
    }

    /// Returns the cost of the looks that have found nothing.
    fn attend_to_open_scans(&mut self) -> Result<Duration> {
        let mut wasted = Duration::ZERO;
        for number in 0..self.scans.len() {
            let (scan, began) = (&mut self.scans[number], cpu_time());
            let look = match &mut scan.step {
                _ if self.queue.is_stopping() => break,
                Step::Watched => live::look(&scan.input, &scan.look),
                Step::Followed(follower) => follower.look().cloned(),
                Step::Taken(_) | Step::Refused => continue,
            };
            match look {
                Ok(look) => scan.look = look,
                Err(error) => {
                    scan.look = Look::of_file(&scan.input);
                    scan.step = Step::Taken(scan.look.stamps());
                    self.record(number, Err(error));
                    continue;
                }
            }
            if scan.look.has_moved {
                self.last_news = Instant::now();
                self.last_change = self.last_change.max(Some(scan.look.changed_at()));
            } else {
                wasted += cpu_time().saturating_sub(began);
            }
            self.attend_to(number)?;
        }
        Ok(wasted)
    }

    fn attend_to(&mut self, number: usize) -> Result<()> {
        let Scan { look, step, has_failed_live, .. } = &self.scans[number];
        let patience = patience(self.idle, look, self.last_change > Some(look.changed_at()));
        let stamps = look.stamps();
        if let Step::Watched = step {
            if look.has_ended || look.changed_at().elapsed() >= patience {
                match &look.obstacle {
                    Some(obstacle) if look.whole == 0 => self.record(number, Err(obstacle.clone())),
                    _ => self.ended.push_back(number),
                }
                self.scans[number].step = Step::Taken(stamps);
                return Ok(());
            }
            if look.whole == 0 || *has_failed_live || self.followed() >= MOST_FOLLOWED {
                return Ok(());
            }
            let Some(assigned) = self.queue.assign(number) else {
                self.scans[number].step = Step::Taken(stamps);
                return Ok(());
            };
            let options = assigned.options(self.queue.ranks.own.own_job().options);
            match Follower::new(options, look.clone()) {
                Ok(follower) => self.scans[number].step = Step::Followed(Box::new(follower)),
                Err(error) => {
                    self.end_following(number, stamps, Err(error));
                    return Ok(());
                }
            }
            let input = printable(&assigned.input().to_string());
            CurrentInput::apart(|| log::info!("following {input}"));
        }
        self.run_round(number, patience, stamps)
    }

    /// If one is due. Only the loss of a rank is an error.
    fn run_round(&mut self, number: usize, patience: Duration, stamps: u64) -> Result<()> {
        let Step::Followed(follower) = &mut self.scans[number].step else { return Ok(()) };
        let assigned = AssignedJob::new(&self.queue.jobs[number], self.queue.ranks.own.own_job());
        let current = CurrentInput::new(&assigned.input());
        let due = follower.due(self.queue.ranks, patience);
        drop(current);
        let is_over = match due {
            Ok(None) => return Ok(()),
            Ok(Some(so_far)) => {
                self.ranks_are_resting = false;
                let probes = self.queue.begin(Some(&assigned))?;
                follower.run(self.queue.ranks, &probes, so_far)
            }
            Err(error) => Err(error),
        };
        let outcome = match is_over {
            Ok(false) => return Ok(()),
            Ok(true) => Ok(follower.report(self.queue.ranks)),
            Err(error) => Err(error),
        };
        self.end_following(number, stamps, outcome);
        Ok(())
    }

    fn end_following(&mut self, number: usize, stamps: u64, outcome: Result<Report>) {
        let scan = &mut self.scans[number];
        (scan.step, scan.has_failed_live) = (Step::Taken(stamps), outcome.is_err());
        self.queue.ranks.own.mailbox.meter = None;
        self.record(number, outcome);
    }

    fn leave_followers(&mut self) {
        for (number, scan) in self.scans.iter_mut().enumerate() {
            if let Step::Followed(mut follower) = std::mem::replace(&mut scan.step, Step::Refused) {
                let report = follower.report(self.queue.ranks);
                self.queue.record(number, Ok(report));
            }
        }
        self.queue.ranks.own.mailbox.meter = None;
    }

    fn run_ended(&mut self) -> Result<()> {
        let most = TURN_PER_RANK[usize::from(self.followed() > 0)] * self.probes.len();
        let turn = Vec::from_iter(self.ended.drain(..most.min(self.ended.len())));
        self.ranks_are_resting = false;
        self.queue.run_all(turn.iter().copied(), self.probes)?;
        turn.into_iter().for_each(|number| self.tell_of(number));
        Ok(())
    }

    fn record(&mut self, number: usize, outcome: Result<Report>) {
        self.queue.record(number, outcome);
        self.tell_of(number);
    }

    /// The table may be hours away.
    fn tell_of(&mut self, number: usize) {
        let job = &self.queue.jobs[number];
        let computed = job.result.as_ref().map_or(0, |report| report.computed);
        let told = std::mem::replace(&mut self.scans[number].told, computed);
        let line = |what: &dyn Display| printable(&format!("{}: {what}", job.input));
        CurrentInput::apart(|| match (&job.result, &job.error) {
            (_, Some(error)) => log::warn!("{}", line(error)),
            (Some(report), _) if computed > told => log::info!("{}", line(&report.status)),
            _ => {}
        });
    }

    fn rest_until(&mut self, time: Instant) -> Result<()> {
        if !std::mem::replace(&mut self.ranks_are_resting, true) {
            self.queue.begin(None)?;
            self.queue.ranks.rest()?;
        }
        while Instant::now() < time && !self.queue.is_stopping() {
            self.queue.ranks.own.mailbox.rest();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_scan_is_given_up_sooner_once_another_has_overtaken_it() {
        let (hour, second) = (Duration::from_secs(3600), Duration::from_secs(1));
        let mut look = Look::default();
        look.obstacle = Some(crate::Error::input("it is empty"));
        assert_eq!(patience(hour, &look, false), hour);
        assert_eq!(patience(hour, &look, true), OVERTAKEN_UNREADABLE);
        look.whole = 1;
        assert_eq!(patience(hour, &look, true), OVERTAKEN_IDLE);
        assert_eq!(patience(second, &look, true), second);
    }
}
