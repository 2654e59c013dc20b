//! The builder for a job, and the course of a run on every rank.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::leader::Leader;
use super::messenger::{Hello, Message, Messenger, Verdict};
use super::preflight::Preflight;
use super::rank::{Rank, Rounds};
use super::stint::Tally;
use super::stop::Stop;
use super::{Cancel, Prepared, Report, RunPlan};
use crate::cluster::{Probe, SignalTrap, World};
use crate::error::{Error, ErrorKind, Result};
use crate::output::{Compression, Merge, OutputPaths, Status, digest_of};
use crate::process::{Process, Program, catch_panic};
use crate::source::{self, ArrayPath, InputOptions, Inputs};

#[derive(Clone, Debug, Default)]
pub(super) struct Options {
    pub input: InputOptions,
    pub output: Option<PathBuf>,
    pub unit_size: Option<usize>,
    pub threads: Option<usize>,
    pub max_memory: Option<u64>,
    pub memory_multiplier: Option<f64>,
    pub checkpoint_interval: Duration,
    pub merge: Merge,
    pub compression: Compression,
    pub delete_shards: bool,
    pub overwrite: bool,
    pub time_limit: Option<Duration>,
    pub keep_going: bool,
    pub retry_failed: bool,
    pub show_progress: bool,
    pub stop_on_signals: bool,
    pub cancel: Option<Cancel>,
}

/// A process, its input and its output: what `shardwise run` does, from Rust.
///
/// Under `mpirun` or `srun`, every rank builds the same job and runs it. With no launcher it is
/// one rank on all cores, and MPI is never started. Notes and warnings go to the `log` crate.
///
/// ```no_run
/// use shardwise::{Job, State, builtin::Sum};
///
/// let report = Job::new(Sum::default())
///     .input("scan.h5::/entry/data/data")
///     .signal_axes([2, 3])
///     .output("sum.h5")
///     .max_memory(4 << 30)
///     .run()?;
/// assert_eq!(report.status.state, State::Complete);
/// # Ok::<(), shardwise::Error>(())
/// ```
#[must_use]
pub struct Job<'p> {
    program: Box<dyn Program + 'p>,
    options: Options,
    world: Option<World>,
}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident($value:ident: $type:ty) => $($field:ident).+ = $stored:expr;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $value: $type) -> Self {
            self.options.$($field).+ = $stored;
            self
        }
    )*};
}

impl<'p> Job<'p> {
    /// A job with the command line's defaults, except that it shows no progress and leaves signals alone.
    pub fn new(process: impl Process + 'p) -> Self {
        let options =
            Options { checkpoint_interval: Duration::from_secs(10), ..Options::default() };
        Self { program: Box::new(process), options, world: None }
    }

    setters! {
        /// The array to read, such as `"scan.h5::/entry/data"`. It is only ever opened read-only.
        input(path: impl Into<ArrayPath>) => input.input = Some(path.into());
        /// The monolithic file. The shards go to a folder beside it, with `.shards` added to its name.
        output(path: impl Into<PathBuf>) => output = Some(path.into());
        /// The axes of one measurement, numbered before `select`. Negative numbers count from the end.
        signal_axes(axes: impl AsRef<[isize]>) => input.signal_axes = Some(axes.as_ref().to_vec());
        /// A NumPy-style slice of the input, such as `"0:10,:,100:900"`.
        select(slice: impl Into<String>) => input.select = Some(slice.into());
        /// An array with the position shape before `select`. Positions where it is 0 are skipped.
        mask(path: impl Into<ArrayPath>) => input.mask = Some(path.into());
        /// The most positions in a unit.
        unit_size(positions: usize) => unit_size = Some(positions);
        /// Threads per rank. The default is the rank's fair share of the cores that it may use.
        threads(threads: usize) => threads = Some(threads);
        /// The most memory for all the ranks of a node together, in bytes.
        max_memory(bytes: u64) => max_memory = Some(bytes);
        /// Overrides the process's [own](crate::Plan::memory_multiplier). At least 1.
        memory_multiplier(multiplier: f64) => memory_multiplier = Some(multiplier);
        /// The longest time between commits. The default is 10 seconds, and zero commits every unit.
        checkpoint_interval(interval: Duration) => checkpoint_interval = interval;
        /// Which merged files to make.
        merge(merge: Merge) => merge = merge;
        /// How to compress the results.
        compression(compression: Compression) => compression = compression;
        /// Deletes the shards once the monolithic file is verified and durable, unless positions failed.
        delete_shards(delete: bool) => delete_shards = delete;
        /// Discards earlier results at the output, and starts afresh.
        overwrite(overwrite: bool) => overwrite = overwrite;
        /// Commits and stops after this long.
        time_limit(limit: Duration) => time_limit = Some(limit);
        /// Records a unit whose hook or input fails as failed, and goes on.
        keep_going(keep_going: bool) => keep_going = keep_going;
        /// Computes again the units that hold failed positions.
        retry_failed(retry: bool) => retry_failed = retry;
        /// Shows progress on rank 0's standard error.
        show_progress(show: bool) => show_progress = show;
        /// Commits and stops on SIGUSR1, SIGTERM and SIGINT. The program's own handlers are put back after.
        stop_on_signals(stop: bool) => stop_on_signals = stop;
        /// Commits and stops when `token` is cancelled.
        cancel_with(token: &Cancel) => cancel = Some(token.clone());
    }

    /// Runs on the ranks of `communicator`, each of which must call this, and not on all that were
    /// launched. MPI must allow other threads to exist (`Threading::Funneled`).
    #[cfg(feature = "mpi")]
    pub fn communicator(mut self, communicator: &impl mpi::topology::Communicator) -> Self {
        self.world = Some(World::on(communicator));
        self
    }

    /// Runs on this process alone, even under a launcher.
    pub fn alone(mut self) -> Self {
        self.world = Some(World::solo());
        self
    }

    /// Runs or resumes the job. All ranks get the same state, or the same error.
    ///
    /// A job that is stopped early or has failed positions returns `Ok`: look at its
    /// [state](Status::state). When it returns, no file of the input or output is open.
    pub fn run(&self) -> Result<Report> {
        self.run_then(|report, _| report)
    }

    /// Works out what [`Job::run`] would do, and writes nothing. The output is optional.
    pub fn plan(&self) -> Result<RunPlan> {
        self.execute(Goal::Plan, |verdict, _| match verdict? {
            Verdict::Planned(plan) => Ok(*plan),
            Verdict::Ran(_) => Err(ranks_disagree()),
        })
    }

    /// Gives the outcome to `then` without waiting for threads that are stuck in the hook, and says
    /// whether there are any. A program can then exit, where a library has to wait.
    pub(crate) fn run_then<T>(&self, then: impl FnOnce(Result<Report>, bool) -> T) -> T {
        self.execute(Goal::Run, |verdict, has_stragglers| {
            let report = verdict.and_then(|verdict| match verdict {
                Verdict::Ran(report) => Ok(*report),
                Verdict::Planned(_) => Err(ranks_disagree()),
            });
            then(report, has_stragglers)
        })
    }

    fn execute<T>(&self, goal: Goal, then: impl FnOnce(Result<Verdict>, bool) -> T) -> T {
        let (started, options) = (Instant::now(), &self.options);
        let signals = (options.stop_on_signals && goal == Goal::Run).then(SignalTrap::set);
        let stop = Stop::new(signals, options.cancel.clone());
        let deadline = options.time_limit.and_then(|limit| started.checked_add(limit));
        let deadlines = Vec::from_iter(deadline.map(|time| (time, "the time limit")));
        let launched;
        let world = match &self.world {
            Some(world) => world,
            None => match World::from_launcher() {
                Ok(world) => {
                    launched = world;
                    &launched
                }
                Err(error) => return then(Err(error), false),
            },
        };
        let prepared = catch_panic(|| self.prepare(goal));
        let hello = prepared.as_ref().map_err(Error::clone).and_then(|job| self.hello(job, goal));
        let (tally, rounds) = (Tally::default(), Rounds::default());
        std::thread::scope(|scope| {
            let _guard = AbortOnPanic(world);
            let messenger = Messenger::new(world, &stop, &tally, deadlines);
            let mut rank =
                Rank { messenger, options, scope, rounds: &rounds, has_stragglers: false };
            let verdict = if world.rank() == 0 {
                lead(&mut rank, prepared.as_ref().ok(), hello, goal, started)
            } else {
                world.send(0, &Message::Hello(Box::new(hello)));
                rank.follow(prepared.as_ref().ok())
            };
            then(verdict, rank.has_stragglers)
        })
    }

    fn prepare(&self, goal: Goal) -> Result<Prepared<'_>> {
        let options = &self.options;
        options.memory_multiplier.map_or(Ok(()), check_multiplier)?;
        check_merge(options.merge, options.compression, options.delete_shards)?;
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
        Prepared::new(&*self.program, inputs)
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
        Ok(Hello { probe: Probe::of_this_rank(), digest })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Goal {
    Plan,
    Run,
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
    let verdict = agree(own, others).and_then(|probes| {
        let preflight =
            Preflight::new(job.expect("its hello was no error"), rank.options, &probes)?;
        match goal {
            Goal::Plan => RunPlan::new(&preflight).map(Box::new).map(Verdict::Planned),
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

/// The ranks' probes, if all are ready for the same job.
fn agree(own: Result<Hello>, others: Vec<Result<Hello>>) -> Result<Vec<Probe>> {
    let own = own?;
    let others = (1..).zip(others).map(|(rank, hello)| {
        let same = hello.and_then(|hello| {
            if hello.digest == own.digest { Ok(hello.probe) } else { Err(ranks_disagree()) }
        });
        same.map_err(|error| error.within(format!("rank {rank}")))
    });
    [Ok(own.probe.clone())].into_iter().chain(others).collect()
}

fn ranks_disagree() -> Error {
    Error::of_kind(
        ErrorKind::Cluster,
        "all ranks must be given the same process, parameters, input and output",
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

pub(super) fn check_multiplier(multiplier: f64) -> Result<()> {
    if multiplier >= 1.0 && multiplier.is_finite() {
        return Ok(());
    }
    Err(Error::usage(format!(
        "the memory multiplier must be a number of at least 1, not {multiplier}"
    )))
}

pub(super) fn check_merge(
    merge: Merge,
    compression: Compression,
    delete_shards: bool,
) -> Result<()> {
    if delete_shards && merge != Merge::Both {
        return Err(Error::usage(
            "--delete-shards needs --merge both, or no results would be left",
        ));
    }
    compression.check().map(drop)
}
