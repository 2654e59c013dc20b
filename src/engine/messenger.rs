//! What ranks say to each other. The calling thread does nothing else, so a rank always answers.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::input_copy::InputCopy;
use super::progress::Meter;
use super::stint::{Slice, Stint, Tally, spawn_for_hooks};
use super::stop::{Impatience, Stop};
use super::{RankReport, Report, RunPlan};
use crate::cluster::{Backoff, Probe, Share, World};
use crate::error::{Error, Result};
use crate::output::{Build, Manifest, Precautions};
use crate::schedule::MemoryPlan;

/// Taking over less than this would cost more, in a new shard and its syncs, than it saves.
const WORTH_SHARING: Duration = Duration::from_millis(250);

#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    pub probe: Probe,
    /// Stands for the job as this rank understands it.
    pub digest: String,
    pub copies: Vec<InputCopy>,
    pub build: Build,
}

/// One rank's part in a round of work.
#[derive(Serialize, Deserialize)]
pub(super) struct Assignment {
    pub manifest: Manifest,
    pub attempt: usize,
    pub parameter_set: usize,
    /// For all units that need any, since a rank may take over others'.
    pub precautions: BTreeMap<usize, Precautions>,
    pub memory: MemoryPlan,
    pub budget_bytes: u64,
    pub slice: Slice,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Offer {
    Take(Slice),
    /// There is work this many ranks further on: 0 for the rank that answers.
    AskLater {
        hops: u32,
    },
    Nothing,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Verdict {
    Ran(Box<Report>),
    Planned(Box<RunPlan>),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    /// To rank 0, first of all: the memory and cores that the rank sees.
    Probe(Box<Probe>),
    /// From rank 0: what `setup` may use.
    Share(Box<Share>),
    /// To rank 0, once the process is set up.
    Hello(Box<Result<Hello>>),
    /// From rank 0.
    Start(Box<Assignment>),
    /// To rank 0: more positions are stored.
    Progress(usize),
    /// To rank 0, and from it to all.
    Stop(String),
    /// From a rank that has run out of units in this attempt, to any other.
    Ask {
        attempt: usize,
    },
    Offer(Offer),
    /// To rank 0, once all that the rank will commit in this round is committed.
    Finished(Box<(RankReport, Option<Error>)>),
    /// From rank 0.
    End(Result<Verdict>),
    /// To rank 0, last of all, so that no message is left on its way.
    Bye,
}

pub(super) struct Messenger<'a, 'p> {
    pub world: &'a World,
    pub stop: &'a Arc<Stop>,
    /// Set until the first work is given out.
    pub starting: Option<Impatience>,
    pub tally: &'a Tally,
    /// When to stop for Slurm's time limit.
    pub deadline: Option<Instant>,
    /// The last attempt that this rank has started on, and its stint while there is one.
    pub attempt: usize,
    pub stint: Option<Arc<Stint<'a, 'p>>>,
    /// While this rank looks for units to take over, how far off the nearest are.
    pub hops_to_work: Option<u32>,
    pub meter: Option<Meter>,
    stop_is_known: bool,
    reported: (Instant, usize),
    /// Messages that someone is, or will be, waiting for.
    mailbox: VecDeque<(usize, Message)>,
    /// The ranks that have left this call. What they send now belongs to the next.
    gone: BTreeSet<usize>,
    pub early: Vec<(usize, Message)>,
}

impl<'a> Messenger<'a, '_> {
    pub(super) fn new(
        world: &'a World,
        stop: &'a Arc<Stop>,
        starting: Option<Impatience>,
        tally: &'a Tally,
        early: Vec<(usize, Message)>,
    ) -> Self {
        let (reported, mailbox) = ((Instant::now(), 0), VecDeque::new());
        Self {
            world,
            stop,
            tally,
            starting,
            deadline: None,
            attempt: 0,
            stint: None,
            hops_to_work: None,
            meter: None,
            stop_is_known: false,
            reported,
            mailbox,
            gone: BTreeSet::new(),
            early,
        }
    }

    /// Deals with routine messages, and tells the others what they need to know.
    pub(super) fn pump(&mut self) {
        let is_leader = self.world.rank() == 0;
        let mut progress = 0;
        let early = if self.gone.is_empty() { std::mem::take(&mut self.early) } else { Vec::new() };
        for (from, message) in
            early.into_iter().chain(std::iter::from_fn(|| self.world.try_receive()))
        {
            match message {
                _ if self.gone.contains(&from) => self.early.push((from, message)),
                Message::Bye => {
                    self.gone.insert(from);
                    self.mailbox.push_back((from, message));
                }
                Message::Progress(positions) => progress += positions,
                Message::Ask { attempt } => {
                    self.world.send(from, &Message::Offer(self.offer(attempt)))
                }
                Message::Stop(reason) => {
                    self.stop.set(reason);
                    self.stop_is_known |= !is_leader;
                }
                awaited => self.mailbox.push_back((from, awaited)),
            }
        }
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            self.stop.set("Slurm's time limit");
        }
        if let Some(reason) = self.stop.reason().filter(|_| !self.stop_is_known) {
            self.stop_is_known = true;
            let told = if is_leader { 1..self.world.size() } else { 0..1 };
            told.for_each(|rank| self.world.send(rank, &Message::Stop(reason.to_owned())));
        }
        // Rank 0 hears from a few thousand ranks a second at most.
        let interval =
            Duration::from_micros(200 * self.world.size() as u64).max(Duration::from_millis(200));
        let stored = self.tally.positions.load(Relaxed);
        if stored > self.reported.1 && (is_leader || self.reported.0.elapsed() >= interval) {
            let (_, before) = std::mem::replace(&mut self.reported, (Instant::now(), stored));
            if is_leader {
                progress += stored - before
            } else {
                self.world.send(0, &Message::Progress(stored - before))
            }
        }
        self.meter.iter_mut().for_each(|meter| meter.advance(progress));
    }

    /// After the end, a stop is no longer passed on.
    pub(super) fn fall_silent(&mut self) {
        self.stop_is_known = true;
    }

    fn offer(&self, attempt: usize) -> Offer {
        match &self.stint {
            _ if self.stop.is_set() => Offer::Nothing,
            _ if attempt > self.attempt => Offer::AskLater { hops: 0 },
            Some(stint) => match stint.time_in_backlog() {
                Some(time) if time < WORTH_SHARING => Offer::AskLater { hops: 0 },
                Some(_) => Some(stint.give_away())
                    .filter(|slice| !slice.units.is_empty())
                    .map_or(Offer::Nothing, Offer::Take),
                None => Offer::Nothing,
            },
            None => self.hops_to_work.map_or(Offer::Nothing, |hops| Offer::AskLater { hops }),
        }
    }

    /// Waits for a message that `pick` takes. Others are kept.
    pub(super) fn expect<T>(&mut self, pick: impl Fn(Message) -> Result<T, Message>) -> (usize, T) {
        let backoff = Backoff::for_messages();
        let mut seen = 0;
        loop {
            while let Some((from, message)) = self.mailbox.remove(seen) {
                match pick(message) {
                    Ok(picked) => return (from, picked),
                    Err(other) => self.mailbox.insert(seen, (from, other)),
                }
                seen += 1;
            }
            self.pump();
            if self.mailbox.len() == seen {
                backoff.sleep();
            }
        }
    }

    /// One such message from each rank but 0, in the order of the ranks.
    pub(super) fn gather<T>(&mut self, pick: impl Fn(Message) -> Result<T, Message>) -> Vec<T> {
        let mut gathered: Vec<_> = (1..self.world.size()).map(|_| self.expect(&pick)).collect();
        gathered.sort_by_key(|&(from, _)| from);
        gathered.into_iter().map(|(_, picked)| picked).collect()
    }

    /// Waits for another thread's result. `None` if that thread died.
    pub(super) fn wait_for<T>(&mut self, result: &Receiver<T>) -> Option<T> {
        let tick = Duration::from_millis(if self.world.size() == 1 { 20 } else { 3 });
        loop {
            self.pump();
            match result.recv_timeout(tick) {
                Err(RecvTimeoutError::Timeout) => {}
                received => return received.ok(),
            }
        }
    }

    /// Runs slow work on another thread, and listens meanwhile.
    pub(super) fn meanwhile<T: Send>(
        &mut self,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        let (sender, result) = std::sync::mpsc::channel();
        self.pump();
        std::thread::scope(|scope| {
            spawn_for_hooks(scope, move || sender.send(crate::process::catch_panic(work)))?;
            self.wait_for(&result).expect("panics are caught")
        })
    }
}
