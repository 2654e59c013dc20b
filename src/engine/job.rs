//! The builder for a job.

use std::path::PathBuf;
use std::time::Duration;

use super::controls::Controls;
use super::each::{self, Planning};
use super::launch::{Launch, OwnJob};
use super::stop::GiveUp;
use super::{Cancel, Each, Report, RunPlan, StuckThreads, Watcher};
use crate::cluster::World;
use crate::error::Result;
use crate::option::axis::GivenAxis;
use crate::output::draft_names::DraftListings;
use crate::output::{Compression, Merge};
use crate::process::{AnyProcess, Link, Process, Step};
use crate::source::{Absent, ArrayPath, Join, ValueKind};
use crate::spec::{ImaginedRanks, JobOptions};

/// A process, its input and its output: what `shardwise run` does, from Rust.
///
/// Under `mpirun` or `srun`, every rank builds the same job and runs it. With no launcher it is
/// one rank on all cores, and MPI is never started. Notes and warnings go to the `log` crate.
///
/// MPI ties a job to one thread, so build it on the thread that runs it, and stop it from others
/// with a [`Cancel`].
///
/// ```no_run
/// use shardwise::{Job, JobState, builtin::Sum};
///
/// let report = Job::new(Sum::default())
///     .input("scan.h5::/entry/data/data")
///     .signal_axes([2, 3])
///     .output("sum.h5")
///     .max_memory(4 << 30)
///     .run()?;
/// assert_eq!(report.status.state, JobState::Complete);
/// # Ok::<(), shardwise::Error>(())
/// ```
#[must_use]
pub struct Job<'p> {
    /// Each with how it is joined to the one before.
    steps: Vec<(Option<Link>, Box<dyn AnyProcess + 'p>)>,
    options: JobOptions,
    controls: Controls,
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
        Self::of(Box::new(process))
    }

    pub(crate) fn of(program: Box<dyn AnyProcess + 'p>) -> Self {
        let (options, controls) = Default::default();
        Self { steps: vec![(None, program)], options, controls, world: None }
    }

    pub(crate) fn with_options(self, options: JobOptions) -> Self {
        Self { options, ..self }
    }

    /// What has been built, with each process's parameters as it serialises them.
    #[cfg(test)]
    pub(crate) fn spec(&self) -> Result<crate::spec::JobSpec> {
        let mut spec = crate::spec::JobSpec { options: self.options.clone(), ..Default::default() };
        for (link, step) in &self.steps {
            let (process, parameters) = (step.name().into(), Vec::from_iter(step.parameters()?));
            spec.steps.push(crate::spec::StepSpec { link: link.clone(), process, parameters });
        }
        Ok(spec)
    }

    setters! {
        /// The array to read, such as `"scan.h5::/entry/data"`. It is only ever opened read-only.
        input(path: impl Into<ArrayPath>) => input.input = Some(path.into());
        /// The monolithic file: Zarr if its name ends in `.zarr`, an OME-Zarr image if in `.ome.zarr`,
        /// and otherwise HDF5. The shards go to a folder beside it, with `.shards` added to its name.
        output(path: impl Into<PathBuf>) => output = Some(path.into());
        /// The axes of one measurement, numbered before `select`. Negative numbers count from the end.
        signal_axes(axes: impl AsRef<[isize]>) => input.signal_axes = Some(GivenAxis::numbers(axes.as_ref()));
        /// The same by the axes' names, such as `["lat", "lon"]`. Numbers, such as `"-1"`, may be among them.
        signal_axes_named(axes: impl IntoIterator<Item: AsRef<str>>) => input.signal_axes = Some(GivenAxis::texts(axes));
        /// A NumPy-style slice of the input, such as `"0:10,:,100:900"`, or labels by axis, such as `"time=2012:2013,lat=-30:30"`.
        select(slice: impl Into<String>) => input.select = Some(slice.into());
        /// An array with the position shape before `select`. Positions where it is 0 are skipped.
        mask(path: impl Into<ArrayPath>) => input.mask = Some(path.into());
        /// Keeps every reduction and summary for each label, along a new first axis. The labels are an
        /// array over the positions, a coordinate's name, or a part of a time, such as `"time.month"`.
        by(labels: impl Into<ArrayPath>) => input.by = Some(labels.into());
        /// An array with the position shape before `select`, or along one position axis. Only the
        /// positions where it is not 0 are kept, along one axis and in C order.
        take(path: impl Into<ArrayPath>) => input.take = Some(path.into());
        /// How the matches of a pattern make one array. The default stacks single images, and
        /// concatenates all else.
        join(join: Join) => input.join = Some(join);
        /// Splits the input's first axis into these, of which one may be -1.
        scan_shape(shape: impl AsRef<[isize]>) => input.scan_shape = Some(shape.as_ref().to_vec());
        /// What to do about values that were never written. By default a missing source is an
        /// error, as is a hole, and the unwritten end of a scan is left out.
        absent(absent: Absent) => input.absent = Some(absent);
        /// Overrides the process's [own choice](crate::Plan::physical_values).
        values(kind: ValueKind) => input.values = Some(kind);
        /// An array with the signal shape before `select`. Elements where it is 0 are missing.
        signal_mask(path: impl Into<ArrayPath>) => input.signal_mask = Some(path.into());
        /// An array with the input's shape, or the signal's. Elements where it is not 0 are missing.
        flags(path: impl Into<ArrayPath>) => input.flags = Some(path.into());
        /// A dataset, or a group of them, that is not 0 where a position has been written.
        ready(path: impl Into<ArrayPath>) => input.ready = Some(path.into());
        /// The most positions in a unit.
        unit_size(positions: usize) => unit_size = Some(positions);
        /// Threads per rank. The default is the rank's fair share of the cores that it may use.
        threads(threads: usize) => threads = Some(threads);
        /// The most memory for all the ranks of a node together, in bytes.
        max_memory(bytes: u64) => max_memory = Some(bytes);
        /// Overrides the process's [own](crate::Plan::memory_multiplier). At least 1.
        memory_multiplier(multiplier: f64) => memory_multiplier = Some(multiplier);
        /// The longest time between commits. Zero commits every unit. The default is 10 seconds, or
        /// twenty times what a commit takes if that is more.
        checkpoint_interval(interval: Duration) => checkpoint_interval = Some(interval);
        /// The folder in which to keep a re-sliced input and the earlier stages of a chain. All ranks
        /// must share it. The default is the folder of the shards.
        scratch(folder: impl Into<PathBuf>) => scratch = Some(folder.into());
        /// With `false`, chunks are decoded as often as it takes, and no scratch space is used.
        reslice(allowed: bool) => no_reslicing = !allowed;
        /// Which merged files to make.
        merge(merge: Merge) => merge = merge;
        /// How to compress the results.
        compression(compression: Compression) => compression = compression;
        /// The chunk shape of each result that has this many axes; -1 is a whole axis.
        chunks(shape: impl AsRef<[isize]>) => chunks = Some(shape.as_ref().to_vec());
        /// Lets only rank 0 write the monolithic file, for a file system on which nodes cannot share one.
        single_writer(single: bool) => single_writer = single;
        /// Deletes the shards once the monolithic file is verified and durable, unless positions failed.
        delete_shards(delete: bool) => delete_shards = delete;
        /// Discards earlier results at the output, and starts afresh.
        overwrite(overwrite: bool) => overwrite = overwrite;
        /// Makes the output match the job: it keeps all that is still right, and computes the rest.
        update(update: bool) => update = update;
        /// Follows a scan while it is written: it waits for the input, and updates the output as
        /// more becomes whole, until the scan ends.
        follow(follow: bool) => follow = follow;
        /// How long a followed scan may show nothing new before it is taken to have ended. The
        /// default is 10 minutes.
        idle(limit: Duration) => idle = Some(limit);
        /// Commits and stops after this long.
        time_limit(limit: Duration) => time_limit = Some(limit);
        /// The longest that the hook may take for one unit. A hook cannot be interrupted, and it
        /// borrows from the caller, so if it does not return within two more seconds the job commits
        /// and **ends the program**, with status 75 under `keep_going` and otherwise 1.
        unit_time_limit(limit: Duration) => unit_time_limit = Some(limit);
        /// Records a unit whose hook or input fails as failed, and goes on.
        keep_going(keep_going: bool) => keep_going = keep_going;
        /// Computes again the units that hold failed positions. If the process has other parameters
        /// than the job had, only the failed positions are computed.
        retry_failed(retry: bool) => retry_failed = retry;
    }

    /// Shows progress on rank 0's standard error.
    pub fn show_progress(mut self, show: bool) -> Self {
        self.controls.show_progress = show;
        self
    }

    /// Commits and stops on SIGUSR1, SIGTERM and SIGINT. The program's own handlers are put back after.
    pub fn stop_on_signals(mut self, stop: bool) -> Self {
        self.controls.stop_on_signals = stop;
        self
    }

    /// Commits and stops when `token` is cancelled.
    pub fn cancel_with(mut self, token: &Cancel) -> Self {
        self.controls.cancel = Some(token.clone());
        self
    }

    /// Makes the input's elements of this stored value missing: a number, `"max"` or `"nan"`. Each
    /// call adds one.
    pub fn invalid(mut self, value: impl std::fmt::Display) -> Self {
        self.options.input.invalid.push(value.to_string());
        self
    }

    /// Names the program in the provenance. The default is its file's name, with no version.
    pub fn named(mut self, name: impl Into<String>, version: impl Into<String>) -> Self {
        self.controls.program = Some((name.into(), version.into()));
        self
    }

    pub(crate) fn with_step(mut self, link: Link, process: Box<dyn AnyProcess + 'p>) -> Self {
        self.steps.push((Some(link), process));
        self
    }

    #[cfg_attr(not(feature = "embed"), allow(dead_code))]
    pub(crate) fn watched_by(mut self, watcher: Watcher) -> Self {
        self.controls.watcher = Some(watcher);
        self.show_progress(true)
    }

    pub(crate) fn retried_after(mut self, time: Option<std::time::SystemTime>) -> Self {
        self.controls.retried_after = time;
        self
    }

    pub(crate) fn follows_an_exit(mut self, has_exited: bool) -> Self {
        self.controls.follows_an_exit = has_exited;
        self
    }

    pub(crate) fn give_up_with(mut self, give_up: GiveUp) -> Self {
        self.controls.give_up = Some(give_up);
        self
    }

    /// Runs on the ranks of `communicator`, each of which must call this, and not on all that were
    /// launched. MPI must allow other threads to exist (`Threading::Funneled`).
    #[cfg(feature = "mpi")]
    pub fn communicator(self, communicator: &impl mpi::topology::Communicator) -> Self {
        self.on(World::on(communicator))
    }

    /// Runs on this process alone, even under a launcher.
    pub fn alone(self) -> Self {
        self.on(World::solo())
    }

    /// For a plan that is only to refuse mistakes, on a machine that is not meant for the work.
    pub(crate) fn only_checked(mut self) -> Self {
        self.controls.only_checks = true;
        self.alone()
    }

    pub(crate) fn on(mut self, world: World) -> Self {
        self.world = Some(world);
        self
    }

    /// Runs or resumes the job. All ranks get the same state, or the same error.
    ///
    /// A job that is stopped early or has failed positions returns `Ok`: look at its
    /// [state](crate::Status::state). When it returns, no file of the input or output is open.
    pub fn run(&self) -> Result<Report> {
        self.run_then(|report, stuck_threads| {
            if stuck_threads == StuckThreads::Overran {
                let (text, status) = match &report {
                    Ok(_) => ("the hook has overrun its time limit; run the job again".into(), 75),
                    Err(error) => (error.to_string(), 1),
                };
                eprintln!("shardwise: {text}");
                std::process::exit(status);
            }
            report
        })
    }

    /// Works out what [`Job::run`] would do, and writes nothing. The output is optional.
    pub fn plan(&self) -> Result<RunPlan> {
        self.launch(|launch| launch.plan(None))
    }

    /// As [`Job::plan`], for `ranks` ranks spread evenly over `nodes` nodes like this machine. It
    /// needs no launcher, so it can size a job from a login node.
    pub fn plan_on(&self, ranks: usize, nodes: usize) -> Result<RunPlan> {
        self.launch(|launch| launch.plan(Some((ranks, nodes))))
    }

    /// Runs or resumes one job for every file or dataset that the input's pattern matches. In the
    /// output, `{}` stands for the match's stem.
    ///
    /// Ranks take small jobs whole, and work together on large ones. A job that fails does not stop
    /// the others, and is no error here: look at the [exit status](Each::exit_status).
    ///
    /// ```no_run
    /// use shardwise::{Job, builtin::Sum};
    ///
    /// let each = Job::new(Sum::default()).input("scan_*.h5").output("out/{}.h5").run_each()?;
    /// assert_eq!(each.exit_status(), 0);
    /// # Ok::<(), shardwise::Error>(())
    /// ```
    pub fn run_each(&self) -> Result<Each<Report>> {
        self.run_each_then(|each, stuck_threads| {
            if stuck_threads == StuckThreads::Overran {
                let errors = each.iter().flat_map(Each::errors).chain(each.as_ref().err());
                errors.for_each(|error| eprintln!("shardwise: {error}"));
                eprintln!(
                    "shardwise: the hook has overrun its time limit, which ends all the jobs"
                );
                std::process::exit(each.map_or(1, |each| each.exit_status().into()));
            }
            each
        })
    }

    /// Works out what [`Job::run_each`] would do, and writes nothing. The output is optional.
    pub fn plan_each(&self) -> Result<Each<RunPlan>> {
        self.plan_each_as(Planning::All(None))
    }

    pub(crate) fn plan_for(&self, ranks: ImaginedRanks) -> Result<RunPlan> {
        self.launch(|launch| launch.plan(ranks.and_nodes()))
    }

    pub(crate) fn plan_each_for(&self, ranks: ImaginedRanks) -> Result<Each<RunPlan>> {
        self.plan_each_as(Planning::All(ranks.and_nodes()))
    }

    pub(crate) fn plan_each_as(&self, planning: Planning) -> Result<Each<RunPlan>> {
        self.launch(|launch| each::plan(launch, planning))
    }

    /// As [`Job::run_then`].
    pub(crate) fn run_each_then<T>(
        &self,
        then: impl FnOnce(Result<Each<Report>>, StuckThreads) -> T,
    ) -> T {
        self.launch(|launch| each::run(launch, then))
    }

    /// Gives the outcome to `then` without waiting for threads that are stuck in the hook, and says
    /// which there are. A program can then exit, where a library has to wait.
    pub(crate) fn run_then<T>(&self, then: impl FnOnce(Result<Report>, StuckThreads) -> T) -> T {
        self.launch(|launch| launch.run(then))
    }

    fn launch<T>(&self, with: impl FnOnce(Launch<'_>) -> T) -> T {
        let _listings = DraftListings::start();
        let steps = self.steps.iter();
        let steps = steps.map(|(link, process)| Step { link: link.as_ref(), process: &**process });
        let (steps, options, controls) = (&Vec::from_iter(steps), &self.options, &self.controls);
        with(Launch { job: OwnJob { steps, options, controls }, world: self.world.as_ref() })
    }
}
