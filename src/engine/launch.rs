//! Starting a job or its plan: each rank prepares, and rank 0 checks that they agree.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::chain;
use super::compute::StuckThreads;
use super::coordinator::Coordinator;
use super::input_copy::InputCopy;
use super::options::{Options, check_merge, check_multiplier};
use super::preflight::Preflight;
use super::protocol::{Order, Readiness, Reply, ranks_disagree};
use super::ranks::Ranks;
use super::session::{Conclusion, Session};
use super::worker::OwnJob;
use super::{Prepared, Report, RunPlan};
use crate::cluster::{Probe, Share, World, shares};
use crate::error::{Error, Result};
use crate::output::resume::stored_reductions;
use crate::output::{Build, OutputPaths, Status, digest_of};
use crate::process::AnyProcess;
use crate::source::{Absent, Inputs, Opening, OutputFacts, Surveys};

pub(super) struct Launch<'j, 'p> {
    pub program: &'j (dyn AnyProcess + 'p),
    pub options: &'j Options,
    pub world: Option<&'j World>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Goal {
    /// With a number of ranks and one of nodes, to plan for in place of the real ones.
    Plan(Option<(usize, usize)>),
    Run,
}

/// A job that all ranks have prepared, as rank 0 has it.
pub(super) struct Ready<'a, 'p> {
    pub job: &'a Prepared<'p>,
    pub options: &'a Options,
    pub probes: Vec<Probe>,
    pub builds: Vec<Build>,
}

impl<'a, 'p> Ready<'a, 'p> {
    pub(super) fn preflight(self) -> Result<Preflight<'a, 'p>> {
        self.job.show_warnings();
        Preflight::new(self.job, self.options, &self.probes, self.builds)
    }
}

impl Conclusion for Report {
    fn abridged(self) -> Self {
        Self { ranks: Vec::new(), status: self.status.abridged(), ..self }
    }

    fn on_rank(self, rank: usize) -> Self {
        Self { rank, ..self }
    }
}

impl Conclusion for Status {
    fn abridged(self) -> Self {
        Self { shards: Vec::new(), ..self }
    }
}

impl Conclusion for RunPlan {
    fn abridged(self) -> Self {
        self.without_slices()
    }
}

impl<'j> Launch<'j, '_> {
    pub(super) fn run<T>(&self, then: impl FnOnce(Result<Report>, StuckThreads) -> T) -> T {
        match self.program.split_last() {
            Some(_) => chain::run(self, then),
            None => self.run_whole(then),
        }
    }

    /// For a job that has no further stages.
    pub(super) fn run_whole<T>(&self, then: impl FnOnce(Result<Report>, StuckThreads) -> T) -> T {
        let started = Instant::now();
        self.execute(
            Goal::Run,
            |ranks, ready| Coordinator::run(ranks, ready.preflight()?, started),
            then,
        )
    }

    pub(super) fn plan(&self, imagined: Option<(usize, usize)>) -> Result<RunPlan> {
        match self.program.split_last() {
            Some(_) => chain::plan(self, imagined),
            None => self.plan_whole(imagined),
        }
    }

    pub(super) fn plan_whole(&self, imagined: Option<(usize, usize)>) -> Result<RunPlan> {
        let goal = Goal::Plan(imagined);
        self.execute(goal, |_, ready| RunPlan::new(&ready.preflight()?), |plan, _| plan)
    }

    pub(super) fn execute<C: Conclusion, T>(
        &self,
        goal: Goal,
        coordinate: impl FnOnce(&mut Ranks<'_, '_, '_, 'j>, Ready<'_, 'j>) -> Result<C>,
        then: impl FnOnce(Result<C>, StuckThreads) -> T,
    ) -> T {
        let options = self.options;
        let stop = &options.new_stop(goal == Goal::Run);
        let (prepared, prepare) = (&OnceLock::new(), &|share: &Share, stored, surveys: &Arc<_>| {
            self.prepare(goal, share, stored, surveys)
        });
        let command = if goal == Goal::Run { "run" } else { "plan" };
        let job = Some(OwnJob { options, prepare, prepared });
        let coordinate = |ranks: &mut Ranks<'_, '_, '_, 'j>, probes: Vec<Probe>| {
            // Ranks on one node must know of each other before any of them reads a side input.
            let shares = &shares(&self.as_allotted(probes), options.max_memory)[..ranks.count()];
            let (probes, builds) = agree(prepare_all(ranks, shares, &self.stored_reductions())?)?;
            let mut probes = self.as_allotted(probes);
            if let Goal::Plan(Some((ranks, nodes))) = goal {
                probes = probes[0].on_many(ranks, nodes)?;
            }
            let job: &Prepared<'_> = prepared.get().expect("rank 0 has replied");
            coordinate(ranks, Ready { job, options, probes, builds })
        };
        Session { world: self.world, stop, command, job }.run(coordinate, then)
    }

    fn as_allotted(&self, probes: Vec<Probe>) -> Vec<Probe> {
        match &self.options.allotted[..] {
            [] => probes,
            allotted => allotted.iter().map(|share| probes[0].held_to(share)).collect(),
        }
    }

    fn stored_reductions(&self) -> Vec<String> {
        let output = self.options.output.as_deref().filter(|_| !self.options.overwrite);
        let paths = output.and_then(|output| OutputPaths::new(output).ok());
        paths.as_ref().map(stored_reductions).unwrap_or_default()
    }

    fn prepare(
        &self,
        goal: Goal,
        share: &Share,
        stored_reductions: Vec<String>,
        surveys: &Arc<Surveys>,
    ) -> Result<(Prepared<'j>, Readiness)> {
        let options = self.options;
        options.memory_multiplier.map_or(Ok(()), check_multiplier)?;
        check_merge(options.merge, options.compression, options.delete_shards)?;
        if options.unit_time_limit.is_some_and(|limit| limit.is_zero()) {
            return Err(Error::usage("the time limit for a unit must be more than 0"));
        }
        if options.threads == Some(0) {
            return Err(Error::usage("the number of threads must be at least 1"));
        }
        match options.output.as_deref().map(OutputPaths::new).transpose()? {
            Some(paths) if options.input.stem.is_none() => paths.check_has_no_placeholder()?,
            None if goal == Goal::Run => return Err(Error::usage("the job needs an output")),
            _ => {}
        }
        let opening = Opening {
            join: options.input.join,
            fills_absent: options.input.absent == Some(Absent::Fill),
            surveys: surveys.clone(),
        };
        let (axes, open) = (self.program.signal_axes(), opening.into());
        let output =
            OutputFacts { is_of_one_step: true, chunks: options.chunks.clone(), stored_reductions };
        let inputs = Inputs::open(&options.input, axes, open, output)?;
        let job = Prepared::within(self.program, inputs, share)?;
        self.readiness(&job).map(|readiness| (job, readiness))
    }

    fn readiness(&self, job: &Prepared<'_>) -> Result<Readiness> {
        let Options { job: crate::spec::JobOptions { input, output, .. }, program, .. } =
            self.options;
        let inputs: Vec<_> = job
            .sources()
            .map(|source| (&source.info().path, &source.info().shape, source.info().dtype))
            .collect();
        let notes = &job.declared.reads.notes;
        let mut sides: Vec<_> = notes.sides.iter().map(|side| side.digest).collect();
        sides.extend(notes.string_lists.iter().map(|(_, digest)| digest));
        let process = (job.program.name(), job.program.version(), job.program.parameters()?);
        let sides = (sides, &notes.applied, input.absent.map(|it| it as u8));
        let digest =
            digest_of(&(process, job.declared.digest(), inputs, sides, &input.select, output));
        let copies = job.sources().map(|source| InputCopy::at(source.first_file()));
        let (probe, build) = (Probe::of_this_rank(), Build::this(program.as_ref()));
        Ok(Readiness {
            probe,
            digest,
            copies: copies.collect::<Result<_>>()?,
            build,
            surveys: Default::default(),
        })
    }
}

/// Ranks that meet a joined array prepare again, with what rank 0 has found of its parts.
fn prepare_all(
    ranks: &mut Ranks<'_, '_, '_, '_>,
    shares: &[Share],
    stored_reductions: &[String],
) -> Result<Vec<Reply>> {
    let order = |rank: usize, surveys| Order::Prepare {
        share: Box::new(shares[rank].clone()),
        stored_reductions: stored_reductions.to_vec(),
        surveys,
    };
    let mut replies = ranks.ask((0..shares.len()).map(|rank| order(rank, None)))?;
    let Reply::Prepared(own) = &replies[0] else { unreachable!("rank 0 waits for nobody") };
    for rank in (0..shares.len()).filter(|&rank| matches!(replies[rank], Reply::NeedsSurveys)) {
        ranks.order(rank, order(rank, Some(own.surveys.clone())));
    }
    ranks.replies()?.into_iter().for_each(|(rank, reply)| replies[rank] = reply);
    Ok(replies)
}

/// The ranks' probes and their distinct builds, if all are ready for the same job.
fn agree(replies: Vec<Reply>) -> Result<(Vec<Probe>, Vec<Build>)> {
    let mut ranks = replies.into_iter().map(|reply| match reply {
        Reply::Prepared(readiness) => *readiness,
        _ => unreachable!("the order was to prepare"),
    });
    let own = ranks.next().expect("there is a rank 0");
    let (mut probes, mut builds) = (vec![own.probe], vec![own.build]);
    for (rank, other) in (1..).zip(ranks) {
        let mut pairs = other.copies.iter().zip(&own.copies);
        let same = match other.digest == own.digest {
            true => pairs.try_for_each(|(copy, own)| copy.check_against(own)),
            false => Err(ranks_disagree()),
        };
        same.map_err(|error| error.within(format!("rank {rank}")))?;
        if !builds.contains(&other.build) {
            builds.push(other.build);
        }
        probes.push(other.probe);
    }
    Ok((probes, builds))
}
