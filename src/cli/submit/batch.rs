//! The batch script of a submitted job: Slurm's options, this job's facts, then `attempt.sh`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::SubmitArgs;
use crate::cluster::slurm::{self, Script, options_in, quote, quote_all};

#[derive(clap::Args)]
#[command(next_help_heading = "Slurm")]
pub(super) struct SlurmArgs {
    /// How many ranks
    #[arg(short = 'n', long, value_name = "N")]
    ntasks: Option<String>,
    /// How many nodes
    #[arg(short = 'N', long, value_name = "N")]
    nodes: Option<String>,
    /// Cores for each rank, which runs as many threads
    #[arg(short = 'c', long, value_name = "N")]
    cpus_per_task: Option<String>,
    /// Memory on each node, such as 16G
    #[arg(long, value_name = "SIZE")]
    mem: Option<String>,
    /// The wall time of each attempt: minutes, H:M:S or D-H:M:S
    #[arg(short = 't', long)]
    time: Option<String>,
    /// The queue
    #[arg(short = 'p', long, value_name = "NAME")]
    partition: Option<String>,
    /// The account to charge
    #[arg(short = 'A', long, value_name = "NAME")]
    account: Option<String>,
    /// How many ranks on each node
    #[arg(long, value_name = "N")]
    ntasks_per_node: Option<String>,
    /// Memory for each core
    #[arg(long, value_name = "SIZE", conflicts_with = "mem")]
    mem_per_cpu: Option<String>,
    /// The job's name in the queue
    #[arg(short = 'J', long, value_name = "NAME", default_value = "shardwise")]
    pub job_name: String,
    /// How srun connects the ranks: pmix for Open MPI, pmi2 for MPICH [default: the site's]
    #[arg(long, value_name = "TYPE")]
    mpi: Option<String>,
    /// A further option of sbatch, such as --qos=long; repeatable
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    directive: Vec<String>,
}

/// What a job is given to do.
pub(super) struct Work {
    /// `None` for a command of the user's.
    pub run: Option<QueuedRun>,
    /// The default log is named after this.
    pub name: PathBuf,
}

pub(super) struct QueuedRun {
    pub output: PathBuf,
    pub keep_going: bool,
    /// The arguments without `--overwrite`.
    pub resumed: Vec<OsString>,
}

/// `program` starts this program again, and `folder` is where the job works.
pub(super) fn script(
    arguments: &SubmitArgs,
    work: &Work,
    program: &[OsString],
    folder: &Path,
    log: &Path,
) -> Result<Script, String> {
    let mut script = Script::default();
    arguments.slurm.request(&mut script)?;
    script.log_to(log)?;
    // The warning of the time limit must not kill a script that is still setting up.
    script.command("trap : USR1");
    // Slurm 22.05's default barrier can let a rank out early, which crashes another's MPI_Init.
    script.command("export SLURM_PMIX_FENCE=${SLURM_PMIX_FENCE:-ring}");
    script.set_up(folder, &arguments.setup);

    // Ranks exit together, with 3 or 75 too. Only a crash leaves some waiting, since PMIx does not
    // always end them, and under --keep-going crashes are expected.
    let keep_going = work.run.as_ref().is_some_and(|run| run.keep_going);
    let wait = if keep_going { "--wait=15" } else { "--wait=60" };
    let srun = ["srun", "--export=ALL", "--kill-on-bad-exit=0", wait].map(String::from);
    let mpi = arguments.slurm.mpi.as_deref();
    let launcher = srun.into_iter().chain(mpi.map(|mpi| format!("--mpi={mpi}")));
    let mpi_if_no_default = match (mpi, crate::cluster::mpi_version()) {
        (None, Some(library)) if library.starts_with("Open MPI") => "pmix",
        (None, Some(_)) => "pmi2",
        _ => "",
    };
    script.command("\nattempt=$((${SLURM_RESTART_COUNT:-0} + 1))");
    script.command(format!("most_attempts={}", arguments.max_attempts));
    script.command(format!("launcher=({})", quote_all(launcher)));
    script.command(format!("mpi_if_no_default={mpi_if_no_default}"));
    script.command(format!("program=({})", quote_all(program)));
    script.command("overwrite_notes=");
    match &work.run {
        None => script.command(format!("run=()\ncommand=({})", quote_all(&arguments.run))),
        Some(QueuedRun { resumed, .. }) => {
            script.command(format!("run=({})", quote_all(resumed)));
            script.command(r#"command=("${program[@]}" "${run[@]}")"#);
            if *resumed != arguments.run {
                let notes = work.name.with_added_extension("slurm.overwrite");
                let words = quote_all(program.iter().chain(&arguments.run));
                script.command(format!("overwrite_notes={}", quote(notes)));
                script.command(format!("command_to_overwrite=({words})"));
            }
        }
    }
    script.command("");
    include_str!("attempt.sh").lines().skip(1).for_each(|line| script.command(line));
    Ok(script)
}

impl SlurmArgs {
    fn request(&self, script: &mut Script) -> Result<(), String> {
        script.option("job-name", &self.job_name)?;
        for (name, value) in [
            ("nodes", &self.nodes),
            ("ntasks", &self.ntasks),
            ("ntasks-per-node", &self.ntasks_per_node),
            ("cpus-per-task", &self.cpus_per_task),
            ("mem", &self.mem),
            ("mem-per-cpu", &self.mem_per_cpu),
            ("time", &self.time),
            ("partition", &self.partition),
            ("account", &self.account),
        ] {
            value.iter().try_for_each(|value| script.option(name, value))?;
        }
        // The ranks also watch the clock themselves, which covers a limit that the site sets.
        let limit = self.time.as_deref().and_then(slurm::parse_time).unwrap_or_default();
        script.option("signal", format!("B:USR1@{}", slurm::margin(limit).as_secs()))?;
        script.directive("--requeue")?;
        for directive in &self.directive {
            if options_in(directive).iter().any(|name| name == "output" || name == "error") {
                return Err(format!("name the job's log with --log, not with {directive}"));
            }
            script.directive(directive)?;
        }
        Ok(())
    }

    pub(super) fn waits_for_other_jobs(&self) -> bool {
        self.directive.iter().flat_map(|line| options_in(line)).any(|name| name == "dependency")
    }
}
