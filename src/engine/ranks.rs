//! Rank 0's hold on all the ranks: it gives orders, and works with the others until they are done.

use std::time::{Duration, Instant};

use super::following::Round;
use super::progress::{Meter, PassNumber};
use super::protocol::{Fold, Message, Order, Reply, rank_is_lost};
use super::worker::Worker;
use crate::cluster::{Share, slurm};
use crate::error::Result;
use crate::output::merge::Merged;
use crate::output::tasks::{Capacity, FileTask, Outcome, TaskRunner, Workers, even_parts};
use crate::output::{Damage, Manifest, OutputPaths, Survey};
use crate::reduce::Accumulator;

pub(super) struct Ranks<'scope, 'a> {
    pub own: Worker<'scope, 'a>,
    capacities: Vec<Capacity>,
    /// The job that tasks are about, and by rank, whether it has been told.
    open: Option<(OutputPaths, Manifest, Vec<bool>)>,
    /// The one at hand, if the job follows a scan.
    pub round: Option<Round>,
    /// How long the ranks have computed in it.
    pub computing: Duration,
}

impl<'scope, 'a> Ranks<'scope, 'a> {
    pub(super) fn new(own: Worker<'scope, 'a>) -> Self {
        Self { own, capacities: Vec::new(), open: None, round: None, computing: Duration::ZERO }
    }

    pub(super) fn count(&self) -> usize {
        self.own.mailbox.world.size()
    }

    /// Sets what each rank may use for tasks.
    pub(super) fn allow(&mut self, shares: &[Share]) {
        let capacity = |Share { host, threads, budget_bytes, .. }: &Share| Capacity {
            host: host.clone(),
            threads: *threads,
            budget_bytes: *budget_bytes,
        };
        self.capacities = shares.iter().map(capacity).collect();
    }

    /// Makes the job stop in time to requeue. Call it before long work, since it may ask Slurm.
    pub(super) fn heed_slurm(&self) {
        self.own.mailbox.stop.set_wall_time(slurm::stop_time);
    }

    /// Sends one order, whose reply [`Ranks::replies`] will wait for.
    pub(super) fn order(&mut self, rank: usize, order: Order) {
        let mailbox = &mut self.own.mailbox;
        if let (Order::Task(_) | Order::Fold(_), Some((paths, manifest, told))) =
            (&order, &mut self.open)
            && !std::mem::replace(&mut told[rank], true)
        {
            let tasks = TaskRunner::new(paths, manifest, &self.capacities[rank]);
            mailbox.send(rank, Message::Order(Order::Open(Box::new(tasks))));
        }
        if !mailbox.lost.contains(&rank) {
            mailbox.awaited.insert(rank);
            mailbox.send(rank, Message::Order(order));
        }
    }

    /// Works until every order is answered. Returns the replies by rank, or the first error.
    pub(super) fn replies(&mut self) -> Result<Vec<(usize, Reply)>> {
        self.own.work_until(|own| own.mailbox.awaited.is_empty());
        let replies = std::mem::take(&mut self.own.mailbox.replies);
        if let Some(&rank) = self.own.mailbox.lost.first() {
            return Err(rank_is_lost(rank));
        }
        let name_rank = |(rank, reply): (usize, Result<Reply>)| match reply {
            Err(error) if rank > 0 => Err(error.within(format!("rank {rank}"))),
            reply => reply.map(|reply| (rank, reply)),
        };
        replies.into_iter().map(name_rank).collect()
    }

    /// The replies to orders to compute. It shows the progress, from the positions done and all.
    pub(super) fn replies_with_progress(
        &mut self,
        number: PassNumber,
        counts: (usize, usize),
    ) -> Result<Vec<(usize, Reply)>> {
        let began = Instant::now();
        self.show_progress(number, counts);
        let replies = self.replies();
        self.own.mailbox.meter.take_if(|meter| !meter.is_following());
        self.computing += began.elapsed();
        replies
    }

    /// The rounds before a scan's last share one line.
    fn show_progress(&mut self, number: PassNumber, counts: (usize, usize)) {
        let (controls, meter) = (self.own.own_job().controls, &mut self.own.mailbox.meter);
        let watcher = || controls.watcher.clone();
        match self.round {
            _ if !controls.show_progress => {}
            Some(round) if !round.so_far.is_last => {
                meter.get_or_insert_with(|| Meter::following(watcher())).go_on(number, counts)
            }
            _ => *meter = Some(Meter::new("positions", number, counts, watcher())),
        }
    }

    /// After a round that has left so many positions.
    pub(super) fn show_waiting(&mut self, positions: usize) {
        self.show_progress(PassNumber::default(), (positions, positions));
        self.own.mailbox.meter.iter_mut().for_each(Meter::wait);
    }

    /// Makes all ranks close the input, and poll seldom until their next order.
    pub(super) fn rest(&mut self) -> Result<()> {
        self.ask((0..self.count()).map(|_| Order::Rest)).map(drop)
    }

    /// Gives the ranks from 0 on an order each, and returns their replies.
    pub(super) fn ask(&mut self, orders: impl IntoIterator<Item = Order>) -> Result<Vec<Reply>> {
        orders.into_iter().enumerate().for_each(|(rank, order)| self.order(rank, order));
        Ok(self.replies()?.into_iter().map(|(_, reply)| reply).collect())
    }

    /// Joins the accumulators of a survey that these ranks have taken, or says what kept them from it.
    pub(super) fn fold(&mut self, survey: &Survey<'_>) -> Result<Result<Accumulator, Merged>> {
        let all = survey.chosen_sums();
        let nothing = Accumulator::new(&survey.manifest.layout.reductions);
        if all.is_empty() || nothing.stripe_count() == 0 {
            return Ok(Ok(nothing));
        }
        let (ranks, mut damage) = (self.count().min(all.len()), Damage::default());
        let parts = even_parts(0..all.len(), ranks);
        let orders =
            parts.map(|part| Order::Fold(Fold { ranks, accumulators: all[part].to_vec() }));
        for reply in self.ask(orders)? {
            let Reply::Folded(found) = reply else { unreachable!("the order was to fold") };
            damage.add(found);
        }
        let hindrance = if self.is_stopped() { Merged::Stopped } else { Merged::Damaged(damage) };
        Ok(self.own.state.folded.take().ok_or(hindrance))
    }
}

impl Workers for Ranks<'_, '_> {
    fn capacities(&self) -> &[Capacity] {
        &self.capacities
    }

    fn are_launched(&self) -> bool {
        self.count() > 1 && !self.own.mailbox.world.is_one_program()
    }

    fn open(&mut self, paths: &OutputPaths, manifest: &Manifest) {
        self.open = Some((paths.clone(), manifest.clone(), vec![false; self.count()]));
    }

    fn run(&mut self, tasks: Vec<(usize, FileTask)>) -> Result<Vec<Outcome>> {
        tasks.into_iter().for_each(|(rank, task)| self.order(rank, Order::Task(task)));
        let outcome = |(_, reply)| match reply {
            Reply::Task(outcome) => outcome,
            _ => unreachable!("the order was a task"),
        };
        Ok(self.replies()?.into_iter().map(outcome).collect())
    }

    fn is_stopped(&mut self) -> bool {
        self.own.mailbox.receive(Duration::ZERO);
        self.own.mailbox.stop.is_set()
    }
}
