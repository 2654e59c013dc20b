//! The command line, for the `shardwise` binary and for downstream ones.

mod completions;
mod each;
#[cfg(feature = "embed")]
pub(crate) mod embedded;
mod export;
mod help;
mod inspect;
mod keywords;
mod logger;
mod manage;
mod manual;
mod parse;
mod preview;
mod run;
mod specs;
mod spelling;
mod status;
mod steps;
mod store;
mod submit;
mod summary;
mod supervise;

use std::ffi::OsString;
use std::io::Write;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{ArgMatches, Args, Command, FromArgMatches, Subcommand};

use self::spelling::Taken;
use crate::cluster::{self, World};
use crate::error::{Error, ErrorKind, Result};
use crate::option::Spelling;
use crate::option::axis::{GivenAxes, GivenAxis};
use crate::process::{AnyProcess, Process};
use crate::spec::Goal;
use crate::supervise::child;

/// The exit statuses, besides those of a job's state.
mod exit {
    pub(super) const SUCCESS: u8 = 0;
    pub(super) const ERROR: u8 = 1;
    pub(super) const USAGE: u8 = 2;
}

const EXAMPLES: &str = "\
To begin:
  shardwise inspect scan.h5
  shardwise run sum scan.h5 -o sum.h5
  shardwise preview sum.h5 -o sum.png";

/// The whole `main` of a program with one process: all of shardwise's commands, with the
/// process's fields as further flags. See [`Program`] for several.
pub fn main<P: Process + Args + 'static>() -> ExitCode {
    Program::new().process::<P>().main()
}

/// A command-line program that offers several processes.
///
/// ```no_run
/// use shardwise::builtin::{Stats, Sum};
///
/// fn main() -> std::process::ExitCode {
///     shardwise::Program::new().process::<Sum>().process::<Stats>().main()
/// }
/// ```
#[derive(Default)]
#[must_use]
pub struct Program {
    processes: Vec<Offered>,
    named: Option<(String, String)>,
}

struct Offered {
    name: String,
    signal_axes: GivenAxes,
    add_flags: Box<AddFlags>,
    make: Box<MakeProcess>,
}

impl Offered {
    fn own_flags(&self) -> Command {
        (self.add_flags)(Command::new("run"))
    }

    fn taken(&self) -> Taken {
        Taken::by(&self.own_flags())
    }
}

// The bounds keep `Program`'s own auto traits.
type AddFlags = dyn Fn(Command) -> Command + Send + Sync + UnwindSafe + RefUnwindSafe;
type MakeProcess = dyn Fn(&ArgMatches) -> Result<Box<dyn AnyProcess>, clap::Error>
    + Send
    + Sync
    + UnwindSafe
    + RefUnwindSafe;

/// Options of every command.
#[derive(Args, Clone, Copy)]
#[group(skip)]
struct Global {
    /// Print one JSON object on standard output
    #[arg(id = "global-json", long = "json", global = true, help_heading = "Reporting")]
    json: bool,
    /// Also show each rank's memory, batch sizes and times
    #[arg(
        id = "global-verbose",
        short = 'v',
        long = "verbose",
        global = true,
        help_heading = "Reporting"
    )]
    verbose: bool,
    /// Show only warnings and errors
    #[arg(
        id = "global-quiet",
        short = 'q',
        long = "quiet",
        global = true,
        conflicts_with = "global-verbose",
        help_heading = "Reporting"
    )]
    quiet: bool,
}

/// The commands that need no process.
#[derive(Subcommand)]
enum Tool {
    /// List a file's arrays, with their shapes, types, chunks and filters
    #[command(after_help = inspect::FORMATS)]
    Inspect(inspect::InspectArgs),
    /// Show how far a job has got, also while it runs, or a table of many jobs
    Status(status::StatusArgs),
    /// List every failed position, in the input's coordinates, with its reason
    Failures(manage::Target),
    /// Check a job's shards and merged files against their checksums
    Verify(manage::Target),
    /// Make the merged files of a job that has run
    Merge(manage::MergeArgs),
    /// Draw a result or the status map as a PNG, also while the job runs
    Preview(preview::PreviewArgs),
    /// Write a result as a TIFF stack, a TIFF for each image, or an NPY file
    Export(export::ExportArgs),
    /// Create, survey or merge a store of parts that independent programs fill
    #[command(subcommand)]
    Store(store::StoreCommand),
    /// Queue a run or any command on Slurm; it requeues itself until it is done
    #[command(after_help = submit::EXAMPLE)]
    Submit(Box<submit::SubmitArgs>),
    /// Print a script that completes this program's commands and flags in a shell
    Completions(completions::CompletionsArgs),
    /// Print this program's manual page, for `man -l -` or a man1 folder
    Man,
}

impl Program {
    /// A program with no processes yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the program's own name and version, for `--version` and the provenance of its results:
    /// `.named(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"))`.
    pub fn named(mut self, name: impl Into<String>, version: impl Into<String>) -> Self {
        self.named = Some((name.into(), version.into()));
        self
    }

    /// Offers `P` under its name. Its doc comment is its help.
    pub fn process<P: Process + Args + 'static>(mut self) -> Self {
        let make = |matches: &ArgMatches| Ok(Box::new(P::from_arg_matches(matches)?) as _);
        self.processes.push(Offered {
            name: P::NAME.into(),
            signal_axes: GivenAxis::numbers(P::SIGNAL_AXES),
            add_flags: Box::new(P::augment_args),
            make: Box::new(make),
        });
        self
    }

    /// The `shardwise` command itself. Its processes grow in number, so it is no public API.
    #[doc(hidden)]
    pub fn of_builtins() -> Self {
        use crate::builtin::{
            Bin, CentreOfMass, CopyArray, FlatField, Histogram, Masks, Pca, Quantile, Radial, Snip,
            Stats, Sum, XrfFit, XrfRoi,
        };
        Self::new()
            .named(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"))
            .process::<CopyArray>()
            .with_example("'proj_*.tif' --compression zstd -o scan.zarr")
            .process::<Sum>()
            .with_example("scan.h5 --signal-axes 2,3 -o sum.h5")
            .process::<Stats>()
            .with_example("'sst_*.nc::/sst' --signal-axes lat,lon --by time.month -o months.h5")
            .process::<Histogram>()
            .with_example("scan.h5 --bins 256 -o histogram.h5")
            .process::<Quantile>()
            .with_example("'exposure_*.fits' --signal-axes 1,2 --q 0.5 -o median.h5")
            .process::<Pca>()
            .with_example("eels.dm4 --components 8 -o pca.h5")
            .process::<Masks>()
            .with_example("scan.h5 --disc 64,64,10 --ring 64,64,20,50 -o images.h5")
            .process::<CentreOfMass>()
            .with_example("scan.mib -o com.h5")
            .process::<Radial>()
            .with_example("scan.h5 --centre 64,64 -o rings.h5")
            .process::<FlatField>()
            .with_example("tomo.nxs --minus-log -o corrected.h5")
            .process::<Bin>()
            .with_example("scan.h5 --factor 2 -o binned.h5")
            .process::<Snip>()
            .with_example("map.nxs --e-linear 0.01 -o background.h5")
            .process::<XrfRoi>()
            .with_example("map.nxs --roi Fe=6.2:6.6 --e-linear 0.01 -o iron.h5")
            .process::<XrfFit>()
            .with_example("map.nxs --elements Fe_K,Cu_K --incident-energy 12 -o fit.h5")
    }

    /// Ends the help of the last process with a command, of which `words` follow its name.
    fn with_example(mut self, words: &str) -> Self {
        let last = self.processes.pop().expect("an example follows its process");
        let (example, add_flags) =
            (format!("Example:\n  shardwise run {} {words}", last.name), last.add_flags);
        let add_flags = Box::new(move |command| add_flags(command).after_help(&example));
        self.processes.push(Offered { add_flags, ..last });
        self
    }

    /// Parses the program's arguments, does what they say, and returns the exit status.
    ///
    /// A run with `--keep-going` and no launcher starts the program anew as a child, and again
    /// after each crash. Then this returns in the last child, and the first process exits with
    /// that one's status. So code before this call runs in every process.
    pub fn main(&self) -> ExitCode {
        self.exit_status(true).into()
    }

    /// An interpreter has workers of its own, so there `may_supervise` is `false`.
    fn exit_status(&self, may_supervise: bool) -> u8 {
        crate::array::reuse_freed_blocks();
        Spelling::Flag.adopt();
        let status = self
            .dispatch(cluster::own_command::words(), may_supervise)
            .unwrap_or_else(|error| report_error(&error));
        child::conclude();
        cluster::finalize();
        status
    }

    fn command(&self) -> Command {
        let for_jobs = ["run", "plan"].map(|name| parse::command_for_jobs(name, &self.processes));
        Tool::augment_subcommands(self.root_command(for_jobs))
            .about("Runs a computation over an array too large for memory")
            .long_about(None)
    }

    fn root_command(&self, subcommands: impl IntoIterator<Item = Command>) -> Command {
        let command = match &self.named {
            Some((name, own)) if name != "shardwise" => Command::new("shardwise")
                .display_name(name)
                .version(format!("{own}, on shardwise {}", version())),
            Some(_) => Command::new("shardwise")
                .version(version())
                .after_help(EXAMPLES)
                .help_template(help::EXAMPLES_FIRST),
            None => Command::new("shardwise").version(version()),
        };
        let command =
            command.subcommand_required(true).arg_required_else_help(true).subcommands(subcommands);
        Taken::default().give_way_in(Global::augment_args(command))
    }

    fn dispatch(&self, arguments: Vec<OsString>, may_supervise: bool) -> Result<u8> {
        parse::check_names(&self.processes)?;
        if arguments.get(1).is_some_and(|word| word == "supervise") {
            return self.answer_script(&arguments[1..]);
        }
        let matches = match self.parse(arguments) {
            Ok(matches) => matches,
            Err(error) => return Ok(report_usage(&error)),
        };
        let global = Global::from_arg_matches(&matches).map_err(Error::usage)?;
        logger::install(global);
        if let Some((command @ ("run" | "plan"), matches)) = matches.subcommand() {
            let (spec, job) = match self.read_job(command, matches) {
                // The launcher would end rank 0 before it has said what is wrong.
                Err(error) if error.kind() == ErrorKind::Usage && is_left_to_rank_0() => {
                    return Ok(exit::SUCCESS);
                }
                read => read?,
            };
            if may_supervise && spec.goal == Goal::Run {
                self.hand_to_children(&spec);
            }
            let job = child::adopt(job);
            return match (spec.goal, spec.each) {
                (Goal::Run, false) => Ok(run::run(job, global, &self.resume_command())),
                (Goal::Run, true) => Ok(each::run(job, global, &self.resume_command())),
                (Goal::Plan(ranks), false) => run::show_plan(&job.plan_for(ranks)?, global),
                (Goal::Plan(ranks), true) => each::show_plan(&job.plan_each_for(ranks)?, global),
            };
        }
        let tool = Tool::from_arg_matches(&matches).map_err(Error::usage)?;
        let (is_launched, is_further_task) = (cluster::launcher_rank().is_some(), !speaks());
        let are_alike = is_launched && cluster::all_tasks_have_this_command();
        // Where MPI cannot join the tasks, rank 0 does these alone, as it does all others.
        let joins = are_alike && matches!(tool, Tool::Merge(_) | Tool::Verify(_));
        let world = match joins.then(World::from_launcher) {
            Some(Ok(world)) => world,
            _ if is_left_to_rank_0() => return Ok(exit::SUCCESS),
            _ => World::solo(),
        };
        match tool {
            Tool::Submit(_) if is_further_task => Err(Error::usage(
                "under a launcher only the first task submits, or the job might be queued once for \
                 each. If the tasks are meant to be independent programs, set SHARDWISE_ALONE=1",
            )),
            Tool::Inspect(arguments) => inspect::inspect(&arguments, global),
            Tool::Submit(arguments) => self.submit(&arguments, global),
            Tool::Status(arguments) => status::status(&arguments, global),
            Tool::Failures(target) => manage::failures(&target, global),
            Tool::Verify(target) => manage::verify(&target, &world, global),
            Tool::Merge(arguments) => {
                manage::merge(&arguments, &world, is_launched && !are_alike, global)
            }
            Tool::Preview(arguments) => preview::run(arguments, global),
            Tool::Export(arguments) => export::run(&arguments, global),
            Tool::Store(command) => store::run(command, global.json).map(|()| exit::SUCCESS),
            Tool::Completions(arguments) => self.completions(&arguments),
            Tool::Man => self.manual(),
        }
    }
}

fn version() -> String {
    let (major, minor, patch) = hdf5::library_version();
    // Every command asks, and an interpreter takes long to find its MPI.
    let of_host = cluster::host_mpi::installed().map(|mpi| format!("MPI through {}", mpi.name()));
    let mpi = of_host.or_else(cluster::mpi_version).unwrap_or("no MPI".into());
    format!("{} (HDF5 {major}.{minor}.{patch}, {mpi})", env!("CARGO_PKG_VERSION"))
}

/// Whether this process is the one that reports for all that were launched with it.
fn speaks() -> bool {
    cluster::launcher_rank().is_none_or(|rank| rank == 0)
}

/// Rank 0 does a command that all tasks have. Any other task goes on as a program of its own.
fn is_left_to_rank_0() -> bool {
    if !speaks() && !cluster::all_tasks_have_this_command() {
        cluster::work_alone();
    }
    !speaks()
}

fn report_error(error: &Error) -> u8 {
    if speaks() {
        log_line("error: ", error);
    } else if cluster::launch_was_refused() {
        // As in `report_usage`.
        return exit::SUCCESS;
    }
    if error.kind() == ErrorKind::Usage { exit::USAGE } else { exit::ERROR }
}

/// The other ranks leave with success, or the launcher might kill rank 0 before it has spoken.
fn report_usage(error: &clap::Error) -> u8 {
    if is_left_to_rank_0() {
        return exit::SUCCESS;
    }
    _ = error.print();
    if let Some(ContextValue::String(word)) = error.get(ContextKind::InvalidArg)
        && error.kind() == clap::error::ErrorKind::UnknownArgument
        && crate::ArrayPath::from(word).file().exists()
    {
        log_line("", "if the shell has expanded a pattern, put it in quotes, as in 'proj_*.tif'");
    }
    if error.use_stderr() { exit::USAGE } else { exit::SUCCESS }
}

/// One write, so that lines of different ranks do not mix. A closed stream is no reason to fail.
fn log_line(prefix: &str, text: impl std::fmt::Display) {
    _ = std::io::stderr().write_all(format!("shardwise: {prefix}{text}\n").as_bytes());
}

/// Writes to standard output. A reader that has gone away, such as `head`, is no error.
fn print(text: impl std::fmt::Display) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match write!(stdout, "{text}").and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Error::io(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(serde_json::to_string(value).map_err(Error::io)? + "\n")
}
