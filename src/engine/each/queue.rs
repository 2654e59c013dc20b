//! Rank 0 takes the ranks through a launch's jobs.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Instant;

use super::background::without_shards;
use super::division::JobDivision;
use super::slots::{RankSlots, SMALL_JOB_BYTES};
use super::{AssignedJob, Each, EachJob, OVERRUN, Template, listing, shift};
use crate::cluster::{Probe, Share, shares};
use crate::engine::launch::OwnJob;
use crate::engine::progress::Meter;
use crate::engine::protocol::{Message, Order, Reply, rank_is_lost};
use crate::engine::ranks::Ranks;
use crate::engine::{Report, following};
use crate::error::{Context, ErrorKind, Result};
use crate::output::launch_notes::LaunchNotes;
use crate::output::publish::folder_of;
use crate::output::table::printable;
use crate::output::{ERROR_STATUS, overwriting};

pub(super) fn run(
    ranks: &mut Ranks<'_, '_>,
    probes: &[Probe],
    started: Instant,
) -> Result<Each<Report>> {
    let OwnJob { options, .. } = ranks.own.own_job();
    let notes = LaunchNotes::new(Template::new(options.output_of_run()?)?.base());
    let mut queue = JobQueue { ranks, jobs: Vec::new(), notes };
    queue.ranks.heed_slurm();
    let ended =
        if options.follow { shift::run(&mut queue, probes) } else { queue.run_matches(probes) };

    let JobQueue { ranks, jobs, notes } = queue;
    let reason = ranks.own.mailbox.launch_stop.reason();
    let mut each = Each::of_runs(jobs, reason, options.follow, started.elapsed().as_secs_f64());
    // Without `keep_going`, another run would only hang in the same place.
    if reason == Some(OVERRUN) && !options.keep_going {
        each.exit_status = ERROR_STATUS;
    }
    let mistake = each.shared_usage_error();
    if mistake.is_none() {
        notes.take_over(each.jobs.iter().filter_map(|job| job.output.as_deref()));
    }
    notes.end(each.jobs.iter().filter(|_| mistake.is_none()).filter_map(EachJob::note));
    ended?;
    let lost = ranks.own.mailbox.lost.first().map(|&rank| rank_is_lost(rank));
    lost.or(mistake).map_or(Ok(each), Err)
}

pub(super) struct JobQueue<'r, 'scope, 'a> {
    pub ranks: &'r mut Ranks<'scope, 'a>,
    pub jobs: Vec<EachJob<Report>>,
    notes: LaunchNotes,
}

impl JobQueue<'_, '_, '_> {
    fn run_matches(&mut self, probes: &[Probe]) -> Result<()> {
        let numbers = self.add(listing::list(self.ranks.own.own_job().options)?)?;
        let sound = Vec::from_iter(numbers.filter(|&number| self.jobs[number].error.is_none()));
        self.run_all(sound.into_iter(), probes)
    }

    /// Makes jobs known, and returns their numbers.
    pub(super) fn add(&mut self, jobs: Vec<EachJob<Report>>) -> Result<Range<usize>> {
        if self.ranks.own.own_job().options.overwrite {
            let sound = jobs.iter().filter(|job| job.error.is_none());
            sound.filter_map(|job| job.output.as_deref()).try_for_each(overwriting::note)?;
        }
        self.notes.add(jobs.iter().filter_map(EachJob::note));
        let first = self.jobs.len();
        self.jobs.extend(jobs);
        Ok(first..self.jobs.len())
    }

    /// Only the loss of a rank is an error.
    pub(super) fn run_all(
        &mut self,
        numbers: impl Iterator<Item = usize>,
        probes: &[Probe],
    ) -> Result<()> {
        let options = self.ranks.own.own_job().options;
        let jobs = Vec::from_iter(numbers.map(|number| (number, &self.jobs[number])));
        let JobDivision { together, apart } = JobDivision::of(&jobs, options, probes.len());
        together.into_iter().try_for_each(|number| self.run_together(number))?;
        self.hand_out(apart, &shares(probes, options.max_memory))
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.ranks.own.mailbox.launch_stop.is_set()
    }

    /// `None` if the launch is stopping, or the job has failed already.
    pub(super) fn assign(&mut self, number: usize) -> Option<AssignedJob> {
        if self.is_stopping() {
            return None;
        }
        let assigned = AssignedJob::new(&self.jobs[number], self.ranks.own.own_job());
        let folder = folder_of(assigned.output.as_deref().expect("a run has one"));
        let made = std::fs::create_dir_all(folder)
            .with_context(|| format!("cannot make the folder {}", folder.display()));
        made.map_err(|error| self.record(number, Err(error))).ok().map(|()| assigned)
    }

    pub(super) fn record(&mut self, number: usize, outcome: Result<Report>) {
        let job = &mut self.jobs[number];
        job.output.iter().for_each(|output| overwriting::forget_if_done(output));
        // In a shift, a scan that changes is run again.
        let earlier = job.result.as_ref().map_or(0, |report| report.computed);
        job.end(outcome.map(|it| Report { computed: earlier + it.computed, ..without_shards(it) }));
        if let Some(note) = job.note() {
            self.notes.add([note]);
        }
    }

    /// Returns the ranks' probes.
    pub(super) fn begin(&mut self, assigned: Option<&AssignedJob>) -> Result<Vec<Probe>> {
        let orders = (0..self.ranks.count()).map(|_| Order::Begin(assigned.cloned().map(Box::new)));
        let probe = |reply| match reply {
            Reply::Begun(probe) => *probe,
            _ => unreachable!("the order was to begin"),
        };
        Ok(self.ranks.ask(orders)?.into_iter().map(probe).collect())
    }

    /// Only the loss of a rank is an error.
    fn run_together(&mut self, number: usize) -> Result<()> {
        let Some(assigned) = self.assign(number) else { return Ok(()) };
        let probes = self.begin(Some(&assigned))?;
        if self.is_stopping() {
            return Ok(());
        }
        let note = format!("{} (input {} of {})", assigned.input(), number + 1, self.jobs.len());
        let options = assigned.options(self.ranks.own.own_job().options);
        // A shift has no last input, and tells of each when it ends.
        if !options.follow {
            super::CurrentInput::apart(|| log::info!("{}", printable(&note)));
        }
        let outcome = following::run(self.ranks, &options, probes);
        self.record(number, outcome);
        Ok(())
    }

    /// Gives the next job to whichever rank has room, until none is left or the launch stops.
    fn hand_out(&mut self, jobs: Vec<(usize, u64)>, shares: &[Share]) -> Result<()> {
        self.begin(None)?;
        let (all, own) = (self.jobs.len(), self.ranks.own.own_job());
        if own.controls.show_progress && !jobs.is_empty() {
            let (counts, watcher) = ((all - jobs.len(), all), own.controls.watcher.clone());
            self.ranks.own.mailbox.meter =
                Some(Meter::new("inputs", Default::default(), counts, watcher));
        }
        let waiting = jobs.into_iter().map(|(number, bytes)| (number, bytes <= SMALL_JOB_BYTES));
        let mut waiting = VecDeque::from_iter(waiting);
        let small_each = waiting.iter().filter(|(_, is_small)| *is_small).count() / shares.len();
        let mut slots = Vec::from_iter(shares.iter().map(|it| RankSlots::new(it, small_each, own)));
        // By job, its rank and how many slots it has there.
        let mut busy = BTreeMap::new();
        loop {
            while let Some(&(number, is_small)) = waiting.front()
                && let Some((rank, room)) = (slots.iter_mut().enumerate())
                    .filter(|(_, it)| it.free >= it.needed(is_small))
                    .max_by_key(|(_, it)| it.free)
            {
                waiting.pop_front();
                let Some(assigned) = self.assign(number) else { continue };
                let taken = room.needed(is_small);
                room.free -= taken;
                busy.insert(number, (rank, taken));
                let order = Order::RunAlone(Box::new((number, assigned, room.share_for(taken))));
                self.ranks.own.mailbox.send(rank, Message::Order(order));
            }
            if busy.is_empty() {
                self.ranks.own.mailbox.meter = None;
                return Ok(());
            }
            let lost = self.ranks.own.mailbox.lost.len();
            self.ranks
                .own
                .work_until(|it| !it.mailbox.ran.is_empty() || it.mailbox.lost.len() > lost);
            for (number, outcome) in std::mem::take(&mut self.ranks.own.mailbox.ran) {
                let Some((rank, taken)) = busy.remove(&number) else { continue };
                slots[rank].free += taken;
                if slots[rank].is_part(taken)
                    && outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Memory)
                {
                    waiting.push_back((number, false));
                    continue;
                }
                self.ranks.own.mailbox.meter.iter_mut().for_each(|meter| meter.advance(1));
                self.record(number, outcome);
            }
            busy.retain(|_, (rank, _)| !self.ranks.own.mailbox.lost.contains(rank));
        }
    }
}
