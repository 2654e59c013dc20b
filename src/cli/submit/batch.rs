//! The batch script of a submitted run: Slurm's options, this job's facts, then `attempt.sh`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::SubmitArgs;
use crate::cluster::slurm::{self, Script, quote, quote_all};

#[derive(clap::Args)]
#[command(next_help_heading = "Slurm")]
pub(super) struct SlurmArgs {
    /// How many nodes
    #[arg(short = 'N', long, value_name = "N")]
    nodes: Option<String>,
    /// How many ranks
    #[arg(short = 'n', long, value_name = "N")]
    ntasks: Option<String>,
    /// How many ranks on each node
    #[arg(long, value_name = "N")]
    ntasks_per_node: Option<String>,
    /// Cores for each rank, which runs as many threads
    #[arg(short = 'c', long, value_name = "N")]
    cpus_per_task: Option<String>,
    /// Memory on each node, such as 16G
    #[arg(long, value_name = "SIZE")]
    mem: Option<String>,
    /// Memory for each core
    #[arg(long, value_name = "SIZE", conflicts_with = "mem")]
    mem_per_cpu: Option<String>,
    /// The wall time of each attempt: minutes, H:M:S or D-H:M:S
    #[arg(short = 't', long)]
    time: Option<String>,
    /// The queue
    #[arg(short = 'p', long, value_name = "NAME")]
    partition: Option<String>,
    /// The account to charge
    #[arg(short = 'A', long, value_name = "NAME")]
    account: Option<String>,
    /// The job's name in the queue
    #[arg(short = 'J', long, value_name = "NAME", default_value = "shardwise")]
    job_name: String,
    /// How srun connects the ranks: pmix for Open MPI, pmi2 for MPICH [default: the site's]
    #[arg(long, value_name = "TYPE")]
    mpi: Option<String>,
    /// A further option of sbatch, such as --qos=long; repeatable
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    directive: Vec<String>,
}

pub(super) struct Run<'a> {
    pub program: PathBuf,
    pub folder: PathBuf,
    pub output: &'a Path,
    pub log: &'a Path,
    /// The arguments of every attempt but the first.
    pub resumed: Vec<OsString>,
}

pub(super) fn script(arguments: &SubmitArgs, run: &Run<'_>) -> Result<Script, String> {
    let mut script = Script::default();
    arguments.slurm.request(&mut script)?;
    script.log_to(run.log)?;
    // The warning of the time limit must not kill a script that is still setting up.
    script.command("trap : USR1");
    // Slurm 22.05's default barrier can let a rank out early, which crashes another's MPI_Init.
    script.command("export SLURM_PMIX_FENCE=${SLURM_PMIX_FENCE:-ring}");
    script.set_up(&run.folder, &arguments.setup);

    // Ranks exit together, with 3 or 75 too; only a crash leaves some waiting.
    let srun = ["srun", "--export=ALL", "--kill-on-bad-exit=0", "--wait=60"].map(String::from);
    let mpi = arguments.slurm.mpi.as_deref().or_else(|| arguments.slurm.missing_mpi_default());
    let launcher = srun.into_iter().chain(mpi.map(|mpi| format!("--mpi={mpi}")));
    script.command("\nattempt=$((${SLURM_RESTART_COUNT:-0} + 1))");
    script.command(format!("most_attempts={}", arguments.max_attempts));
    script.command(format!("launcher=({})", quote_all(launcher)));
    script.command(format!("program={}", quote(&run.program)));
    script.command(format!("output={}", quote(run.output)));
    script.command(format!("arguments=({})", quote_all(&run.resumed)));
    if run.resumed != arguments.run {
        script.command(format!("((attempt > 1)) || arguments=({})", quote_all(&arguments.run)));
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
            match directive.split(['=', ' ']).find(|word| word.starts_with('-')) {
                Some("-o" | "--output" | "-e" | "--error") => {
                    return Err(format!("name the job's log with --log, not with {directive}"));
                }
                Some("-a" | "--array") => {
                    return Err(format!("with {directive}, several jobs would write one output"));
                }
                _ => script.directive(directive)?,
            }
        }
        Ok(())
    }

    /// What this program's MPI needs, where several ranks are wanted and the site has no default.
    fn missing_mpi_default(&self) -> Option<&'static str> {
        let counts = [&self.nodes, &self.ntasks, &self.ntasks_per_node];
        let several = counts.into_iter().flatten().any(|count| count != "1");
        let library = crate::cluster::mpi_version()?;
        (several && slurm::lacks_mpi_default())
            .then(|| if library.starts_with("Open MPI") { "pmix" } else { "pmi2" })
    }
}
