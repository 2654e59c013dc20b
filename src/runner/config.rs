//! Where a runner's workers run, and what they get.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use super::RunnerError;
use crate::cluster::slurm::parse_time;

const MOST_WORKERS: usize = 10_000;

/// Where workers run, unless the program has ranks of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// Threads of this process.
    #[default]
    Local,
    /// Slurm jobs, reached through a shared file system.
    Slurm,
}

impl FromStr for Backend {
    type Err = RunnerError;

    fn from_str(name: &str) -> Result<Self, RunnerError> {
        match name.to_ascii_lowercase().as_str() {
            "local" => Ok(Self::Local),
            "slurm" => Ok(Self::Slurm),
            _ => Err(RunnerError::UnknownBackend(name.to_owned())),
        }
    }
}

/// A runner's settings. The default is one local worker, which heeds only `workers` and
/// `task_timeout`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// Where the workers run.
    pub backend: Backend,
    /// How many tasks run at once, up to 10,000.
    pub workers: usize,
    /// How many workers share one job, on one node. Default 1.
    pub workers_per_job: usize,
    /// Slurm's partition.
    pub queue: Option<String>,
    /// The account to charge.
    pub account: Option<String>,
    /// Cores for each worker. Default 1.
    pub cores: usize,
    /// Bytes of memory for each worker. By default, what the site gives.
    pub memory: Option<u64>,
    /// The time limit of each job. Default 30 minutes.
    pub walltime: Duration,
    /// Further options for `sbatch`, such as `--qos=long`.
    pub directives: Vec<String>,
    /// Lines of bash that run before the workers, such as `module load hdf5`.
    pub setup: Vec<String>,
    /// Where to make the scratch folder, which every node must see. Default: the working directory.
    pub scratch: PathBuf,
    /// How often a task is tried again after its worker died, and a job after it achieved nothing.
    /// Default 3.
    pub retries: usize,
    /// How long workers outlive a driver that has gone silent. Default 30 seconds.
    pub driver_timeout: Duration,
    /// How long a task may run before it is given up. By default, for as long as its worker lives.
    pub task_timeout: Option<Duration>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            backend: Backend::Local,
            workers: 1,
            workers_per_job: 1,
            queue: None,
            account: None,
            cores: 1,
            memory: None,
            walltime: Duration::from_secs(30 * 60),
            directives: Vec::new(),
            setup: Vec::new(),
            scratch: PathBuf::from("."),
            retries: 3,
            driver_timeout: Duration::from_secs(30),
            task_timeout: None,
        }
    }
}

impl Config {
    /// That many threads.
    pub fn local(workers: usize) -> Self {
        Self { workers, ..Self::default() }
    }

    /// That many Slurm jobs.
    pub fn slurm(workers: usize) -> Self {
        Self { backend: Backend::Slurm, workers, ..Self::default() }
    }

    /// Sets a field from text, as a file would. For `directives` and `setup`, adds a line.
    ///
    /// ```
    /// let mut config = shardwise::runner::Config::default();
    /// config.set("backend", "slurm")?;
    /// config.set("memory", "4G")?;
    /// config.set("walltime", "2:00:00")?;
    /// assert_eq!((config.memory, config.walltime.as_secs()), (Some(4 << 30), 7200));
    /// # Ok::<(), shardwise::runner::RunnerError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If there is no such setting, or the value does not suit it.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), RunnerError> {
        let not = |what| RunnerError::InvalidConfig(format!("{name}: {value:?} is not {what}"));
        let count = || value.parse().map_err(|_| not("a whole number"));
        let with_unit = || humantime::parse_duration(value).ok();
        let timeout = || {
            let time = value.parse().ok().map(Duration::from_secs).or_else(with_unit);
            time.ok_or_else(|| not("a time such as 30s"))
        };
        match name.replace('-', "_").as_str() {
            "backend" => self.backend = value.parse()?,
            "workers" => self.workers = count()?,
            "workers_per_job" => self.workers_per_job = count()?,
            "queue" | "partition" => self.queue = Some(value.to_owned()),
            "account" => self.account = Some(value.to_owned()),
            "cores" => self.cores = count()?,
            "memory" => {
                // As in Slurm: powers of 1024, and megabytes where no unit is given.
                let unit = if value.ends_with(|c: char| c.is_ascii_digit()) { "M" } else { "" };
                let bytes =
                    parse_size::Config::new().with_binary().parse_size([value, unit].concat());
                self.memory = Some(bytes.map_err(|_| not("a size such as 4G"))?);
            }
            "walltime" => {
                let time = parse_time(value).or_else(with_unit);
                self.walltime = time.ok_or_else(|| not("a time such as 01:30:00 or 90min"))?;
            }
            "directives" => self.directives.push(value.to_owned()),
            "setup" => self.setup.push(value.to_owned()),
            "scratch" => self.scratch = expand_home(value),
            "retries" => self.retries = count()?,
            "driver_timeout" => self.driver_timeout = timeout()?,
            "task_timeout" => self.task_timeout = Some(timeout()?),
            _ => {
                return Err(RunnerError::InvalidConfig(format!(
                    "there is no setting {name:?}; there are backend, workers, workers_per_job, \
                     queue, account, cores, memory, walltime, directives, setup, scratch, retries, \
                     driver_timeout and task_timeout"
                )));
            }
        }
        Ok(())
    }

    pub(super) fn check(&self) -> Result<(), RunnerError> {
        let second = Duration::from_secs(1);
        let rules = [
            ((1..=MOST_WORKERS).contains(&self.workers), "workers must be from 1 to 10000"),
            (self.workers_per_job > 0, "workers_per_job must be at least 1"),
            (self.cores > 0, "cores must be at least 1"),
            // Slurm takes a wall time of zero for no limit.
            (self.walltime >= second, "walltime must be at least a second"),
            (self.driver_timeout >= second, "driver_timeout must be at least a second"),
            (
                self.task_timeout.is_none_or(|limit| limit >= second),
                "task_timeout must be at least a second",
            ),
        ];
        match rules.into_iter().find(|(holds, _)| !holds) {
            Some((_, rule)) => Err(RunnerError::InvalidConfig(rule.to_owned())),
            None => Ok(()),
        }
    }
}

pub(super) fn expand_home(path: &str) -> PathBuf {
    match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}
