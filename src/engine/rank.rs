//! What every rank does: its own slice, and then what it can take over from busier ranks.

use std::sync::{Arc, OnceLock, mpsc};
use std::thread::Scope;
use std::time::Duration;

use super::messenger::{Assignment, Message, Messenger, Offer, Verdict};
use super::options::Options;
use super::stint::{Shift, Slice, Stint, Stragglers};
use super::{Prepared, RankReport, Report};
use crate::cluster::peak_resident_bytes;
use crate::error::{Error, Result};
use crate::output::{OutputPaths, ShardName};

/// A first round, and further ones for what a merge finds damaged.
pub(super) const MAX_ROUNDS: usize = 4;

/// The assignments outlive their rounds, since a straggler may still be using one.
pub(super) type Rounds = [OnceLock<Assignment>; MAX_ROUNDS];

pub(super) struct Rank<'scope, 'a, 'p> {
    pub messenger: Messenger<'a, 'p>,
    pub options: &'a Options,
    pub scope: &'scope Scope<'scope, 'a>,
    pub rounds: &'a Rounds,
    pub stragglers: Stragglers,
}

impl<'a, 'p> Rank<'_, 'a, 'p> {
    /// The part of every rank but 0: works when told to, until the job ends.
    pub(super) fn follow(&mut self, job: Option<&'a Prepared<'p>>) -> Result<Verdict> {
        loop {
            let (_, order) = self.messenger.expect(|message| match message {
                Message::Start(_) | Message::End(_) => Ok(message),
                other => Err(other),
            });
            let world = self.messenger.world;
            match (order, job) {
                (Message::Start(assignment), Some(job)) => {
                    world.send(0, &Message::Finished(Box::new(self.work(job, *assignment))));
                }
                (Message::End(verdict), _) => {
                    world.send(0, &Message::Bye);
                    return verdict.map(|verdict| match verdict {
                        Verdict::Ran(report) => {
                            Verdict::Ran(Box::new(Report { rank: world.rank(), ..*report }))
                        }
                        planned => planned,
                    });
                }
                _ => unreachable!("no work starts unless every rank is prepared"),
            }
        }
    }

    /// One round. The report covers all rounds so far.
    pub(super) fn work(
        &mut self,
        job: &'a Prepared<'p>,
        assignment: Assignment,
    ) -> (RankReport, Option<Error>) {
        let unused =
            self.rounds.iter().find(|round| round.get().is_none()).expect("rounds are counted");
        let assignment = unused.get_or_init(|| assignment);
        let (stop, tally, rank) =
            (self.messenger.stop, self.messenger.tally, self.messenger.world.rank());
        let Assignment {
            manifest,
            attempt,
            parameter_set,
            precautions,
            memory,
            budget_bytes,
            slice,
        } = assignment;
        self.messenger.starting = None;
        let shift = Shift {
            job,
            options: self.options,
            manifest,
            parameter_set: *parameter_set,
            precautions,
            memory,
            budget_bytes: *budget_bytes,
            stop,
            tally,
        };
        let chunks_decoded = || job.sources().next().map_or(0, |input| input.chunks_decoded());
        let (decoded_before, mut error) = (chunks_decoded(), None);
        // A job that is past its time limit already makes no shard.
        self.messenger.pump();
        self.messenger.attempt = *attempt;

        let mut next = Some(slice.clone())
            .filter(|slice| !slice.units.is_empty())
            .or_else(|| self.take_over());
        for part in 0.. {
            let Some(slice) = next.filter(|_| !stop.is_set()) else { break };
            error = self.run_stint(
                shift,
                slice,
                &ShardName::unique(&manifest.generation, *attempt, rank, part),
            );
            next = self.take_over();
        }
        let mut report = tally.report();
        report.chunks_decoded += chunks_decoded() - decoded_before;
        (report.threads, report.memory_budget_bytes) = (memory.threads, *budget_bytes);
        report.peak_memory_bytes = peak_resident_bytes();
        (report.clone(), error.map(|error| error.within(format!("rank {rank}"))))
    }

    fn run_stint(&mut self, shift: Shift<'a, 'p>, slice: Slice, name: &str) -> Option<Error> {
        let paths = self.options.output.as_deref().map(OutputPaths::new).and_then(Result::ok);
        let shard = paths.expect("checked before the start").folder.join(name);
        shift.job.set_cache_bytes(shift.memory.cache_bytes);
        let stint = self.messenger.stint.insert(Arc::new(Stint::new(shift, slice))).clone();
        let (sender, ended) = mpsc::channel();
        self.scope.spawn(move || stint.run(shard, |end| _ = sender.send(end)));
        let end = self.messenger.wait_for(&ended).expect("a stint always says how it ended");
        self.messenger.stint = None;
        self.messenger.pump();
        self.stragglers = self.stragglers.max(end.stragglers);
        end.error
    }

    fn take_over(&mut self) -> Option<Slice> {
        self.messenger.hops_to_work = Some(1);
        let slice = self.ask_around();
        self.messenger.hops_to_work = None;
        slice
    }

    /// Asks the ranks 1, 2, 4, ... places on, so that work spreads in few messages on any number.
    /// Any rank is within log2(ranks) such hops, so word of work further off is only an echo.
    fn ask_around(&mut self) -> Option<Slice> {
        let (world, attempt) = (self.messenger.world, self.messenger.attempt);
        let distances = std::iter::successors(Some(1), |distance| Some(2 * distance))
            .take_while(|&distance| distance < world.size());
        let peers: Vec<_> =
            distances.map(|distance| (world.rank() + distance) % world.size()).collect();
        let mut pause = Duration::from_millis(2);
        loop {
            let mut nearest = u32::MAX;
            for &peer in &peers {
                if self.messenger.stop.is_set() {
                    return None;
                }
                world.send(peer, &Message::Ask { attempt });
                let (_, offer) = self.messenger.expect(|message| match message {
                    Message::Offer(offer) => Ok(offer),
                    other => Err(other),
                });
                match offer {
                    Offer::Take(slice) => return Some(slice),
                    Offer::AskLater { hops } => nearest = nearest.min(hops),
                    Offer::Nothing => {}
                }
            }
            if nearest >= world.size().ilog2() {
                return None;
            }
            self.messenger.hops_to_work = Some(nearest + 1);
            std::thread::sleep(pause);
            pause = (2 * pause).min(Duration::from_millis(16));
        }
    }
}
