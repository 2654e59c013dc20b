//! The course of a run on every rank: prepare, agree, and then lead or follow.

use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Instant;

use super::input_copy::InputCopy;
use super::leader::Leader;
use super::messenger::{Hello, Message, Messenger, Verdict};
use super::options::{check_merge, check_multiplier};
use super::preflight::Preflight;
use super::rank::{Rank, Rounds};
use super::stint::Tally;
use super::stop::Stop;
use super::{Job, Prepared, Report, RunPlan, Stragglers};
use crate::cluster::{Probe, Share, SignalTrap, World, launcher_rank, shares};
use crate::error::{Error, ErrorKind, Result};
use crate::output::{Build, OutputPaths, Status, digest_of};
use crate::process::catch_panic;
use crate::source::{self, Inputs};

impl Job<'_> {
    /// Gives the outcome to `then` without waiting for threads that are stuck in the hook, and says
    /// which there are. A program can then exit, where a library has to wait.
    pub(crate) fn run_then<T>(&self, then: impl FnOnce(Result<Report>, Stragglers) -> T) -> T {
        self.execute(Goal::Run, |verdict, stragglers| {
            let report = verdict.and_then(|verdict| match verdict {
                Verdict::Ran(report) => Ok(*report),
                Verdict::Planned(_) => Err(ranks_disagree()),
            });
            then(report, stragglers)
        })
    }

    /// `imagined` is a number of ranks and one of nodes, to plan for in place of the real ones.
    pub(super) fn plan_for(&self, imagined: Option<(usize, usize)>) -> Result<RunPlan> {
        self.execute(Goal::Plan(imagined), |verdict, _| match verdict? {
            Verdict::Planned(plan) => Ok(*plan),
            Verdict::Ran(_) => Err(ranks_disagree()),
        })
    }

    fn execute<T>(&self, goal: Goal, then: impl FnOnce(Result<Verdict>, Stragglers) -> T) -> T {
        let (started, options) = (Instant::now(), &self.options);
        let signals = (options.stop_on_signals && goal == Goal::Run).then(SignalTrap::set);
        let deadline = options.time_limit.and_then(|limit| started.checked_add(limit));
        let stop = Stop::new(signals, options.cancel.clone(), deadline, options.give_up);
        // All jobs on the launcher's ranks share one MPI, which serves one thread at a time.
        static LAUNCHED: Mutex<()> = Mutex::new(());
        let _turn = (self.world.is_none() && launcher_rank().is_some())
            .then(|| LAUNCHED.lock().unwrap_or_else(PoisonError::into_inner));
        let joining = stop.impatient();
        let launched;
        let world = match &self.world {
            Some(world) => world,
            None => match World::from_launcher() {
                Ok(world) => {
                    launched = world;
                    &launched
                }
                Err(error) => return then(Err(error), Stragglers::None),
            },
        };
        drop(joining);
        let starting = stop.impatient();
        let (prepared, tally, rounds) = (OnceLock::new(), Tally::default(), Rounds::default());
        std::thread::scope(|scope| {
            let _guard = AbortOnPanic(world);
            let mut messenger = Messenger::new(world, &stop, starting, &tally, self.early.take());
            let share = share_for_setup(&mut messenger, options.max_memory);
            let prepared = prepared.get_or_init(|| catch_panic(|| self.prepare(goal, &share)));
            let hello =
                prepared.as_ref().map_err(Error::clone).and_then(|job| self.hello(job, goal));
            let mut rank =
                Rank { messenger, options, scope, rounds: &rounds, stragglers: Stragglers::None };
            let verdict = if world.rank() == 0 {
                lead(&mut rank, prepared.as_ref().ok(), hello, goal, started)
            } else {
                world.send(0, &Message::Hello(Box::new(hello)));
                rank.follow(prepared.as_ref().ok())
            };
            rank.messenger.starting = None;
            self.early.replace(std::mem::take(&mut rank.messenger.early));
            then(verdict, rank.stragglers)
        })
    }

    fn prepare(&self, goal: Goal, share: &Share) -> Result<Prepared<'_>> {
        let options = &self.options;
        options.memory_multiplier.map_or(Ok(()), check_multiplier)?;
        check_merge(options.merge, options.compression, options.delete_shards)?;
        if options.unit_time_limit.is_some_and(|limit| limit.is_zero()) {
            return Err(Error::usage("the time limit for a unit must be more than 0"));
        }
        if options.threads == Some(0) {
            return Err(Error::usage("the number of threads must be at least 1"));
        }
        if options.output.as_deref().map(OutputPaths::new).transpose()?.is_none()
            && goal == Goal::Run
        {
            return Err(Error::usage("the job needs an output"));
        }
        let inputs = Inputs::open(
            &options.input,
            self.program.signal_axes(),
            options.max_memory,
            Box::new(source::open),
        )?;
        Prepared::within(&*self.program, inputs, share)
    }

    fn hello(&self, job: &Prepared<'_>, goal: Goal) -> Result<Hello> {
        let inputs: Vec<_> = job
            .sources()
            .map(|source| (&source.info().path, &source.info().shape, source.info().dtype))
            .collect();
        let mut sides: Vec<_> = job.inputs.sides().iter().map(|side| side.digest).collect();
        sides.extend(job.inputs.string_lists().iter().map(|(_, digest)| digest));
        let (process, select) = (
            (job.program.name(), job.program.version(), job.program.parameters()?),
            &self.options.input.select,
        );
        let digest = digest_of(&(
            process,
            job.declared.digest(),
            inputs,
            sides,
            select,
            &self.options.output,
            goal == Goal::Run,
        ));
        let copies = job.sources().map(|source| InputCopy::at(source.info().path.file()));
        let (probe, build) = (Probe::of_this_rank(), Build::this(self.options.program.as_ref()));
        Ok(Hello { probe, digest, copies: copies.collect::<Result<_>>()?, build })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Goal {
    Plan(Option<(usize, usize)>),
    Run,
}

/// Ranks on one node must know of each other before any of them reads a side input.
fn share_for_setup(messenger: &mut Messenger<'_, '_>, max_memory: Option<u64>) -> Share {
    let (world, own) = (messenger.world, Probe::of_this_rank());
    if world.rank() > 0 {
        world.send(0, &Message::Probe(Box::new(own)));
        let share = |message| if let Message::Share(it) = message { Ok(*it) } else { Err(message) };
        return messenger.expect(share).1;
    }
    let probe = |message| if let Message::Probe(it) = message { Ok(*it) } else { Err(message) };
    let mut shares = shares(&[vec![own], messenger.gather(probe)].concat(), max_memory).into_iter();
    let own = shares.next().expect("there is a rank 0");
    (1..).zip(shares).for_each(|(rank, share)| world.send(rank, &Message::Share(Box::new(share))));
    own
}

/// Rank 0 hears from every rank, leads the job, and tells them all how it ended.
fn lead<'a, 'p>(
    rank: &mut Rank<'_, 'a, 'p>,
    job: Option<&'a Prepared<'p>>,
    own: Result<Hello>,
    goal: Goal,
    started: Instant,
) -> Result<Verdict> {
    let others = rank.messenger.gather(|message| match message {
        Message::Hello(hello) => Ok(*hello),
        other => Err(other),
    });
    let verdict = agree(own, others).and_then(|(probes, builds)| {
        let probes = match goal {
            Goal::Plan(Some((ranks, nodes))) => probes[0].on_many(ranks, nodes)?,
            _ => probes,
        };
        let job = job.expect("its hello was no error");
        job.show_warnings();
        let preflight = Preflight::new(job, rank.options, &probes, builds)?;
        match goal {
            Goal::Plan(_) => RunPlan::new(&preflight).map(Box::new).map(Verdict::Planned),
            Goal::Run => Leader::run(rank, preflight, started).map(Box::new).map(Verdict::Ran),
        }
    });
    let end = Message::End(verdict.clone().map(|verdict| match verdict {
        Verdict::Planned(plan) => Verdict::Planned(Box::new(plan.without_slices())),
        Verdict::Ran(report) => Verdict::Ran(Box::new(Report {
            ranks: Vec::new(),
            status: Status { shards: Vec::new(), ..report.status },
            ..*report
        })),
    }));
    rank.messenger.fall_silent();
    (1..rank.messenger.world.size()).for_each(|other| rank.messenger.world.send(other, &end));
    rank.messenger
        .gather(|message| if matches!(message, Message::Bye) { Ok(()) } else { Err(message) });
    verdict
}

/// The ranks' probes and their distinct builds, if all are ready for the same job.
fn agree(own: Result<Hello>, others: Vec<Result<Hello>>) -> Result<(Vec<Probe>, Vec<Build>)> {
    let own = own?;
    let mut builds = vec![own.build.clone()];
    let others = (1..).zip(others).map(|(rank, hello)| {
        let same = hello.and_then(|hello| {
            if hello.digest != own.digest {
                return Err(ranks_disagree());
            }
            let mut pairs = hello.copies.iter().zip(&own.copies);
            pairs.try_for_each(|(copy, own)| copy.check_against(own))?;
            if !builds.contains(&hello.build) {
                builds.push(hello.build);
            }
            Ok(hello.probe)
        });
        same.map_err(|error| error.within(format!("rank {rank}")))
    });
    let probes = [Ok(own.probe.clone())].into_iter().chain(others).collect::<Result<_>>()?;
    Ok((probes, builds))
}

fn ranks_disagree() -> Error {
    Error::of_kind(
        ErrorKind::Cluster,
        "all ranks must be given the same process, parameters, input and output, and be able to read the same of that input",
    )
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
