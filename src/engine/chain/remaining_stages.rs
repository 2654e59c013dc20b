//! Taking a chain through its stages.
//!
//! Only `setup` can tell where a stage ends. So the ranks first prepare all that is left as one
//! job, which runs if it is one stage. Otherwise they begin again with the steps before the cut.

use std::ops::ControlFlow;
use std::time::Instant;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::stage::Stage;
use super::stage_forecast::StageForecast;
use crate::cluster::{SignalTrap, World};
use crate::engine::coordinator::Coordinator;
use crate::engine::launch::{Goal, Launch, Ready};
use crate::engine::metadata::KeptStage;
use crate::engine::options::Options;
use crate::engine::preflight::{free_bytes, occupied_bytes};
use crate::engine::progress::StageNumber;
use crate::engine::ranks::Ranks;
use crate::engine::session::Conclusion;
use crate::engine::{Merger, Report, RunPlan, StuckThreads};
use crate::error::{Error, Result};
use crate::output::{Compression, JobState, OutputPaths, Status, result_path, stages};
use crate::process::{AnyProcess, NextStage};
use crate::source::ArrayPath;

/// How an attempt on all remaining steps has ended.
#[derive(Clone, Serialize, Deserialize)]
enum Attempt<C> {
    Concluded(C),
    /// With whether the stage at hand is complete already.
    Cut(StageForecast, bool),
}

impl<C: Conclusion> Conclusion for Attempt<C> {
    fn abridged(self) -> Self {
        match self {
            Self::Concluded(it) => Self::Concluded(it.abridged()),
            cut => cut,
        }
    }

    fn on_rank(self, rank: usize) -> Self {
        match self {
            Self::Concluded(it) => Self::Concluded(it.on_rank(rank)),
            cut => cut,
        }
    }
}

/// What is left of a chain.
struct RemainingStages<'c> {
    rest: Stage<'c>,
    /// As the last stage has them.
    options: Options,
    world: Option<&'c World>,
    started: Instant,
}

impl<'c> RemainingStages<'c> {
    fn of(launch: &Launch<'c, '_>) -> Self {
        let (rest, options) = (Stage::of(launch.program), launch.options.clone());
        Self { rest, options, world: launch.world, started: Instant::now() }
    }

    /// Of the stage at hand, from 1.
    fn number(&self) -> usize {
        self.options.stage.earlier + 1
    }

    fn paths(&self) -> Result<Option<OutputPaths>> {
        self.options.output.as_deref().map(OutputPaths::new).transpose()
    }

    /// Runs `with` on these steps. The time limit is for all stages together.
    fn launch<T>(
        &self,
        program: &Stage<'_>,
        options: &Options,
        with: impl FnOnce(Launch<'_, '_>) -> T,
    ) -> T {
        let time_limit = options.time_limit.map(|it| it.saturating_sub(self.started.elapsed()));
        with(Launch {
            program,
            options: &options.with(|it| it.time_limit = time_limit),
            world: self.world,
        })
    }

    /// The options of the stage at hand, which is not the last.
    fn stage_options(&self) -> Result<Options> {
        let output = self.paths()?.map(|paths| paths.stage(self.number()));
        Ok(self.options.for_stage().with(|it| it.output = output))
    }

    fn go_on_to(
        &mut self,
        NextStage { step, result, signal_axes, kept }: &NextStage,
    ) -> Result<()> {
        let stage = self.stage_options()?.job.output.expect("a stage is stored");
        let stored = ArrayPath::new(
            OutputPaths::new(&stage)?.virtual_file(),
            &format!("/{}", result_path(result)),
        );
        self.options.input = self.options.input.for_result(stored, signal_axes);
        self.options.kept.push(KeptStage { output: stage.clone(), steps: kept.clone() });
        (self.options.earlier_stage, self.options.overwrite) = (Some(stage), false);
        self.options.stage = StageNumber { earlier: self.number(), later: 0 };
        self.rest = self.rest.starting_at(*step);
        Ok(())
    }

    /// Refuses what cannot work, and says whether the output holds this very chain, complete.
    fn look_ahead(&self, ready: &Ready<'_, '_>) -> Result<(StageForecast, bool)> {
        let (forecast, identities) = StageForecast::of(&self.rest, ready)?;
        let Some(paths) = self.paths()?.filter(|_| self.number() == 1) else {
            return Ok((forecast, false));
        };
        paths.check_usable()?;
        let crate::spec::JobOptions { overwrite, retry_failed, .. } = self.options.job;
        let name = self.rest.name();
        Ok((forecast, !overwrite && stages::is_complete(&paths, name, &identities, retry_failed)?))
    }

    /// Rank 0's part of an attempt to run all that is left.
    fn attempt<'p>(
        &self,
        ranks: &mut Ranks<'_, '_, '_, 'p>,
        ready: Ready<'_, 'p>,
    ) -> Result<Attempt<Report>> {
        if ready.job.declared.next_stage.is_none() {
            if self.number() > 1 {
                log::info!("stage {}: {}", self.number(), self.rest.own_name());
            }
            return self.without_stages(Coordinator::run(ranks, ready.preflight()?, self.started)?);
        }
        let (forecast, is_complete) = self.look_ahead(&ready)?;
        let paths = self.paths()?.expect("a run has an output");
        if is_complete {
            return self.without_stages(self.conclude_complete(ranks, &ready, &paths)?);
        }
        if self.number() == 1 {
            self.make_room(&paths, &forecast)?;
        }
        let name = self.rest.ending_before(forecast.next.step).own_name();
        log::info!("stage {}: {name}", self.number());
        Ok(Attempt::Cut(forecast, false))
    }

    fn make_room(&self, paths: &OutputPaths, forecast: &StageForecast) -> Result<()> {
        let is_fresh = self.options.overwrite || paths.latest_stage().is_none();
        let freed = if self.options.overwrite { occupied_bytes(paths)? } else { 0 };
        let needed = forecast.own_bytes + forecast.later_bytes;
        // Each stage checks its own needs too, which must do where the results are compressed.
        if let Some(free) = free_bytes(paths).map(|free| free + freed).filter(|&it| it < needed)
            && is_fresh
            && self.options.compression == Compression::None
        {
            return Err(Error::io(format!(
                "not enough disk space for {}: its stages need {} together, and {} is free",
                paths.monolithic.display(),
                ByteSize(needed),
                ByteSize(free)
            )));
        }
        stages::make_folder(paths, self.options.overwrite)
    }

    /// The earlier stages are gone, and what is left to do needs no process.
    fn conclude_complete(
        &self,
        ranks: &mut Ranks<'_, '_, '_, '_>,
        ready: &Ready<'_, '_>,
        paths: &OutputPaths,
    ) -> Result<Report> {
        let crate::spec::JobOptions {
            merge,
            compression,
            ref chunks,
            delete_shards,
            single_writer,
            ..
        } = self.options.job;
        let mut merger =
            Merger::new().merge(merge).delete_shards(delete_shards).single_writer(single_writer);
        if !paths.monolithic.exists() {
            merger = chunks.iter().fold(merger.compression(compression), Merger::chunks);
        }
        ranks.allow(&crate::cluster::shares(&ready.probes, self.options.max_memory));
        let status =
            merger.coordinate(ranks, self.options.output.as_deref().expect("a run has one"))?;
        Ok(Report {
            rank: 0,
            computed: 0,
            reused: status.done,
            chunks_decoded: 0,
            seconds: self.started.elapsed().as_secs_f64(),
            stopped_by: None,
            ranks: Vec::new(),
            status,
        })
    }

    /// What the whole chain reports where a stage before the last has not completed.
    fn stopped_in_stage(&self, report: Report) -> Report {
        let seconds = self.started.elapsed().as_secs_f64();
        Report { status: report.status.of_stage(self.number()), seconds, ..report }
    }

    fn without_stages(&self, report: Report) -> Result<Attempt<Report>> {
        if let (JobState::Complete, Some(paths)) = (report.status.state, self.paths()?) {
            stages::remove(&paths)?;
        }
        Ok(Attempt::Concluded(report))
    }
}

pub(in crate::engine) fn run<T>(
    launch: &Launch<'_, '_>,
    then: impl FnOnce(Result<Report>, StuckThreads) -> T,
) -> T {
    // A signal between two stages must stop the second.
    let _signals = launch.options.stop_on_signals.then(SignalTrap::set);
    let (mut remaining, mut then, mut decoded) = (RemainingStages::of(launch), Some(then), 0);
    // A launch does not return while a thread is stuck in the hook, so that ends the chain inside it.
    let mut end =
        |report, stuck_threads| then.take().expect("a chain ends once")(report, stuck_threads);
    let outcome = loop {
        let attempt = remaining.launch(&remaining.rest, &remaining.options, |launch| {
            launch.execute(
                Goal::Run,
                |ranks, ready| remaining.attempt(ranks, ready),
                |attempt, stuck_threads| match (attempt, stuck_threads) {
                    (attempt, StuckThreads::None) => ControlFlow::Continue(attempt),
                    (Ok(Attempt::Concluded(report)), _) => {
                        ControlFlow::Break(end(Ok(report), stuck_threads))
                    }
                    (attempt, _) => ControlFlow::Break(end(
                        attempt.map(|_| unreachable!("no hook ran")),
                        stuck_threads,
                    )),
                },
            )
        });
        let next = match attempt {
            ControlFlow::Break(ended) => return ended,
            ControlFlow::Continue(Err(error)) => break Err(error),
            ControlFlow::Continue(Ok(Attempt::Cut(forecast, _))) => {
                remaining.options.stage.later = forecast.later.len();
                forecast.next
            }
            ControlFlow::Continue(Ok(Attempt::Concluded(report))) => {
                break Ok(Report { chunks_decoded: decoded + report.chunks_decoded, ..report });
            }
        };
        let options = match remaining.stage_options() {
            Ok(options) => options,
            Err(error) => break Err(error),
        };
        let ran = remaining.launch(&remaining.rest.ending_before(next.step), &options, |launch| {
            launch.run_whole(|report, stuck_threads| match report {
                Ok(report) if report.status.state != JobState::Partial => {
                    ControlFlow::Continue(report)
                }
                report => ControlFlow::Break(end(
                    report.map(|it| remaining.stopped_in_stage(it)),
                    stuck_threads,
                )),
            })
        });
        match ran {
            ControlFlow::Break(ended) => return ended,
            ControlFlow::Continue(report) => decoded += report.chunks_decoded,
        }
        if let Err(error) = remaining.go_on_to(&next) {
            break Err(error);
        }
    };
    end(outcome, StuckThreads::None)
}

/// The plan of the first stage that is not complete, with a line on each later one.
pub(in crate::engine) fn plan(
    launch: &Launch<'_, '_>,
    imagined: Option<(usize, usize)>,
) -> Result<RunPlan> {
    let mut remaining = RemainingStages::of(launch);
    loop {
        let (paths, mut options) = (remaining.paths()?, remaining.stage_options()?);
        let stage = options.output.take().filter(|_| !remaining.options.overwrite);
        options.output = stage.filter(|it| it.parent().is_some_and(|folder| folder.is_dir()));
        let attempt = |_: &mut Ranks<'_, '_, '_, '_>, ready: Ready<'_, '_>| {
            if ready.job.declared.next_stage.is_none() {
                return RunPlan::new(&ready.preflight()?).map(Attempt::Concluded);
            }
            let (forecast, is_complete) = remaining.look_ahead(&ready)?;
            if is_complete {
                let unstored = options.with(|it| it.output = None);
                let plan = RunPlan::new(&Ready { options: &unstored, ..ready }.preflight()?)?;
                return Ok(Attempt::Concluded(plan.of_complete_chain(forecast.later)));
            }
            let status = options.output.as_deref().and_then(|it| Status::without_input(it).ok());
            let is_done = |status: Status| {
                status.state != JobState::Partial && !(options.retry_failed && status.failed > 0)
            };
            Ok(Attempt::Cut(forecast, status.is_some_and(is_done)))
        };
        let attempt = remaining.launch(&remaining.rest, &remaining.options, |launch| {
            launch.execute(Goal::Plan(imagined), attempt, |attempt, _| attempt)
        });
        let (forecast, is_complete) = match attempt? {
            Attempt::Concluded(plan) => return Ok(plan),
            Attempt::Cut(forecast, is_complete) => (forecast, is_complete),
        };
        let stage = remaining.rest.ending_before(forecast.next.step);
        let plan = remaining.launch(&stage, &options, |launch| launch.plan_whole(imagined))?;
        if !is_complete {
            let free = paths.as_ref().and_then(free_bytes);
            return Ok(plan.with_later_stages(forecast.later, forecast.later_bytes, free));
        }
        remaining.go_on_to(&forecast.next)?;
    }
}
