//! The frame of every command that ranks do together: they join, rank 0 coordinates, and all get
//! the outcome.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::compute::StuckThreads;
use super::launch::OwnJob;
use super::mailbox::Mailbox;
use super::protocol::{Order, Reply, rank_is_lost, ranks_disagree};
use super::ranks::Ranks;
use super::stop::Stop;
use super::worker::{Worker, WorkerState};
use crate::cluster::{Probe, World, decode, encode, launcher_rank};
use crate::error::Result;

/// What a command returns on every rank.
pub(super) trait Conclusion: Serialize + DeserializeOwned + Clone {
    /// What the other ranks get, which must not grow with their number.
    fn abridged(self) -> Self {
        self
    }

    fn on_rank(self, _rank: usize) -> Self {
        self
    }
}

pub(super) struct Session<'a> {
    /// `None` for all that the launcher has started.
    pub world: Option<&'a World>,
    pub stop: &'a Arc<Stop>,
    /// Must be the same on all ranks.
    pub command: &'a str,
    pub job: Option<OwnJob<'a>>,
}

impl Session<'_> {
    /// Runs `coordinate` on rank 0, with each rank's probe. Every rank gives the outcome to `then`
    /// without waiting for threads that are stuck in the hook.
    pub(super) fn run<C: Conclusion, T>(
        self,
        coordinate: impl FnOnce(&mut Ranks<'_, '_>, Vec<Probe>) -> Result<C>,
        then: impl FnOnce(Result<C>, StuckThreads) -> T,
    ) -> T {
        let Self { world, stop, command, job } = self;
        let _turn = take_turn(world);
        let starting = stop.watchdog();
        let launched = match world.is_none().then(World::from_launcher).transpose() {
            Ok(launched) => launched,
            Err(error) => return then(Err(error), StuckThreads::None),
        };
        let world = world.or(launched.as_ref()).expect("one of them is there");
        std::thread::scope(|scope| {
            let _guard = AbortOnPanic(world);
            let (mailbox, state) = (Mailbox::new(world, stop), WorkerState::default());
            let mut ranks = Ranks::new(Worker { mailbox, command, job, scope, starting, state });
            let outcome = match world.rank() {
                0 => lead(&mut ranks, coordinate),
                _ => follow(&mut ranks.own),
            };
            ranks.own.starting = None;
            then(outcome, ranks.own.state.stuck_threads)
        })
    }
}

/// All jobs on the launcher's ranks share one MPI, which serves one thread at a time.
fn take_turn(world: Option<&World>) -> Option<MutexGuard<'static, ()>> {
    static LAUNCHED: Mutex<()> = Mutex::new(());
    (world.is_none() && launcher_rank().is_some())
        .then(|| LAUNCHED.lock().unwrap_or_else(PoisonError::into_inner))
}

fn lead<'s, 'a, C: Conclusion>(
    ranks: &mut Ranks<'s, 'a>,
    coordinate: impl FnOnce(&mut Ranks<'s, 'a>, Vec<Probe>) -> Result<C>,
) -> Result<C> {
    let outcome = join(ranks).and_then(|probes| coordinate(ranks, probes));
    ranks.own.mailbox.passes_on_stop = false;
    let ending = outcome.clone().map(|conclusion| encode(&conclusion.abridged()).into());
    // A rank that is lost now changes nothing of what was done.
    _ = ranks.ask((0..ranks.count()).map(|_| Order::End(ending.clone())));
    outcome
}

fn join(ranks: &mut Ranks<'_, '_>) -> Result<Vec<Probe>> {
    let replies = ranks.ask((0..ranks.count()).map(|_| Order::Join))?;
    let probe = |(rank, reply)| match reply {
        Reply::Joined { command, probe } if command == ranks.own.command => Ok(*probe),
        _ => Err(ranks_disagree().within(format!("rank {rank}"))),
    };
    replies.into_iter().enumerate().map(probe).collect()
}

fn follow<C: Conclusion>(worker: &mut Worker<'_, '_>) -> Result<C> {
    worker.work_until(|own| {
        let is_idle = own.mailbox.orders.is_empty() && own.state.alone.is_empty();
        own.state.ending.is_some() || is_idle && own.mailbox.lost.contains(&0)
    });
    let bytes = worker.state.ending.take().unwrap_or_else(|| Err(rank_is_lost(0)))?;
    Ok(decode::<C>(0, &bytes).on_rank(worker.mailbox.world.rank()))
}

/// A rank that unwinds would leave the others waiting for ever.
struct AbortOnPanic<'w>(&'w World);

impl Drop for AbortOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() && self.0.size() > 1 {
            self.0.abort(1);
        }
    }
}
