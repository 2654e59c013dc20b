//! One rank's messages: it sorts those that arrive, and passes on stops and progress by itself.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use serde_bytes::ByteBuf;

use super::Report;
use super::compute::{RankTotals, spawn_for_hooks};
use super::following::GivenWarnings;
use super::progress::Meter;
use super::protocol::{Message, Offer, Order, Reply, Stopping, rank_is_lost};
use super::stop::Stop;
use crate::cluster::{Event, World, decode};
use crate::error::Result;
use crate::process::catch_panic;

/// How long a rank that waits for a message may take to notice a signal.
pub(super) const IDLE: Duration = Duration::from_millis(20);
/// How long a rank that waits for a scan may take to notice a message or a signal.
const RESTING: Duration = Duration::from_millis(50);
/// How long a rank that waits for its own threads may take to answer a message.
const BUSY: Duration = Duration::from_millis(3);

pub(super) struct Mailbox<'a> {
    pub world: &'a World,
    pub launch_stop: &'a Arc<Stop>,
    /// That of the job at hand, which is the launch's unless that has many.
    pub stop: Arc<Stop>,
    /// How many of those have begun.
    job: usize,
    pub totals: Arc<RankTotals>,
    pub meter: Option<Meter>,
    /// It is set only between the first order and the last.
    pub passes_on_stop: bool,
    /// The last stop that needs no more passing on.
    known_stop: Option<Stopping>,
    /// When progress was last reported, and how many positions that made.
    reported: (Instant, usize),
    pub lost: BTreeSet<usize>,
    pub orders: VecDeque<Order>,
    /// On rank 0: the ranks that owe a reply, and the replies so far.
    pub awaited: BTreeSet<usize>,
    pub replies: BTreeMap<usize, Result<Reply>>,
    /// On rank 0: the jobs that ranks have run alone, each with its number.
    pub ran: Vec<(usize, Result<Report>)>,
    /// Each rank that asks for units, with its attempt.
    pub asks: Vec<(usize, usize)>,
    pub offer: Option<Offer>,
    pub sums: BTreeMap<usize, Option<ByteBuf>>,
    pub wants_more_sums: bool,
}

impl<'a> Mailbox<'a> {
    pub(super) fn new(world: &'a World, launch_stop: &'a Arc<Stop>) -> Self {
        Self {
            world,
            launch_stop,
            stop: launch_stop.clone(),
            job: 0,
            totals: Arc::default(),
            known_stop: None,
            meter: None,
            passes_on_stop: false,
            reported: (Instant::now(), 0),
            lost: BTreeSet::new(),
            orders: VecDeque::new(),
            awaited: BTreeSet::new(),
            replies: BTreeMap::new(),
            ran: Vec::new(),
            asks: Vec::new(),
            offer: None,
            sums: BTreeMap::new(),
            wants_more_sums: false,
        }
    }

    /// For one of a launch's many jobs, which can stop without the others.
    pub(super) fn begin_job(&mut self) {
        (self.stop, self.job) = (self.launch_stop.inner(), self.job + 1);
    }

    pub(super) fn begin_counting(&mut self) {
        (self.totals, self.reported.1) = (Arc::default(), 0);
    }

    pub(super) fn send(&mut self, to: usize, message: Message) {
        if to == self.world.rank() { self.sort(to, message) } else { self.world.send(to, &message) }
    }

    /// Takes in all that has arrived, waiting up to `patience` if nothing has.
    pub(super) fn receive(&mut self, mut patience: Duration) {
        while let Some(event) = self.world.receive(std::mem::take(&mut patience)) {
            match event {
                Event::Message(from, bytes) => self.sort(from, decode(from, &bytes)),
                Event::Lost(rank) => self.lose(rank),
            }
        }
        self.pass_on_stop();
        self.report_progress();
    }

    /// For a long wait, in which MPI's quick polling would be all that the rank does.
    pub(super) fn rest(&mut self) {
        std::thread::sleep(RESTING);
        self.receive(Duration::ZERO);
    }

    fn sort(&mut self, from: usize, message: Message) {
        match message {
            Message::Order(order) => self.orders.push_back(order),
            Message::Reply(reply) => {
                self.awaited.remove(&from);
                self.replies.insert(from, reply);
            }
            Message::Ran(number, outcome) => self.ran.push((number, *outcome)),
            Message::Progress(positions) => self.show_progress(positions),
            Message::Stop(Stopping::Job(job), _) if job != self.job => {}
            Message::Stop(stopping, reason) => {
                match stopping {
                    Stopping::Launch => self.launch_stop.set(reason),
                    Stopping::Job(_) => self.stop.set(reason),
                }
                if self.world.rank() > 0 && self.known_stop != Some(Stopping::Launch) {
                    self.known_stop = Some(stopping);
                }
            }
            Message::Ask { attempt } => self.asks.push((from, attempt)),
            Message::Offer(offer) => self.offer = Some(offer),
            Message::Sums(piece) => _ = self.sums.insert(from, piece),
            Message::MoreSums => self.wants_more_sums = true,
        }
    }

    /// Other ranks may only have left before this one, so it is for rank 0 to stop the job.
    fn lose(&mut self, rank: usize) {
        self.lost.insert(rank);
        if rank == 0 || self.world.rank() == 0 {
            self.launch_stop.set("a lost rank");
        }
        if self.awaited.contains(&rank) {
            self.sort(rank, Message::Reply(Err(rank_is_lost(rank))));
        }
    }

    fn pass_on_stop(&mut self) {
        let Some(reason) = self.stop.reason() else { return };
        let (stopping, reason) = match self.launch_stop.reason() {
            Some(reason) => (Stopping::Launch, reason),
            None => (Stopping::Job(self.job), reason),
        };
        if self.passes_on_stop && self.known_stop.replace(stopping) != Some(stopping) {
            let told = if self.world.rank() == 0 { 1..self.world.size() } else { 0..1 };
            told.for_each(|rank| self.world.send(rank, &Message::Stop(stopping, reason.into())));
        }
    }

    fn report_progress(&mut self) {
        // Rank 0 hears from a few thousand ranks a second at most.
        let interval = Duration::from_micros(200 * self.world.size().max(1000) as u64);
        let (stored, (time, before)) = (self.totals.positions.load(Relaxed), self.reported);
        if self.world.rank() == 0 || stored > before && time.elapsed() >= interval {
            self.reported = (Instant::now(), stored);
            self.send(0, Message::Progress(stored - before));
        }
    }

    fn show_progress(&mut self, positions: usize) {
        if let Some(meter) = &mut self.meter {
            meter.advance(positions);
        }
    }

    /// Waits until `take` finds what `peer` was to send. `None` if the peer or rank 0 is lost first.
    pub(super) fn wait_for_peer<T>(
        &mut self,
        peer: usize,
        mut take: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<T> {
        loop {
            let found = take(self);
            if found.is_some() || self.lost.contains(&peer) || self.lost.contains(&0) {
                return found;
            }
            self.receive(IDLE);
        }
    }

    /// Waits for another thread's result, and calls `attend` whenever messages may have come.
    pub(super) fn wait_for_thread<T>(
        &mut self,
        result: &Receiver<T>,
        mut attend: impl FnMut(&mut Self),
    ) -> T {
        loop {
            self.receive(Duration::ZERO);
            attend(self);
            match result.recv_timeout(if self.world.size() == 1 { IDLE } else { BUSY }) {
                Err(RecvTimeoutError::Timeout) => {}
                received => return received.expect("the thread catches its panics"),
            }
        }
    }

    /// As [`Mailbox::meanwhile`], for work that runs none of the user's code. A rank that is
    /// alone has no messages to wait for, and needs no other thread.
    pub(super) fn attending<T: Send>(
        &mut self,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        if self.world.size() == 1 { catch_panic(work) } else { self.meanwhile(work) }
    }

    /// Runs slow work on another thread, so that a stop can come and go meanwhile.
    pub(super) fn meanwhile<T: Send>(
        &mut self,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        let (sender, result) = std::sync::mpsc::channel();
        let work = GivenWarnings::handed_on(work);
        std::thread::scope(|scope| {
            spawn_for_hooks(scope, move || sender.send(catch_panic(work)))?;
            self.wait_for_thread(&result, |_| {})
        })
    }
}
