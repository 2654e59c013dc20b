//! The runner.

use std::path::PathBuf;
use std::time::Duration;

use shardwise::runner::{Backend, Config, Promise, Runner, RunnerError, Task, TaskError, Tasks};
use shardwise::{Error, Result};

#[derive(serde::Serialize, serde::Deserialize)]
struct Square(u32);

impl Task for Square {
    type Output = u32;

    fn run(self) -> Result<u32> {
        self.0.checked_mul(self.0).ok_or(Error::new("too large"))
    }
}

pub fn config() -> Result<Config, RunnerError> {
    let mut config = match Config::from_file("runner.yaml") {
        Err(RunnerError::ConfigNotFound(_) | RunnerError::SbatchNotFound) => Config::local(2),
        Err(RunnerError::UnknownBackend(_) | RunnerError::InvalidConfig(_)) => Config::default(),
        Err(RunnerError::Rejected(_) | RunnerError::Launcher(_) | RunnerError::Io(_)) => {
            Config::slurm(2)
        }
        other => other?,
    };
    config.set("memory", "4G")?;
    config.backend =
        if config.backend == Backend::Slurm { Backend::Local } else { "slurm".parse()? };
    (config.workers, config.workers_per_job, config.cores, config.retries) = (4, 2, 1, 3);
    (config.queue, config.account) = (Some("long".to_owned()), None);
    (config.directives, config.setup) = (vec!["--qos=long".to_owned()], Vec::new());
    (config.memory, config.scratch) = (Some(1 << 30), PathBuf::from("."));
    (config.walltime, config.driver_timeout) = (Duration::from_secs(60), Duration::from_secs(9));
    Ok(config)
}

pub fn squares(config: &Config) -> Result<u64> {
    let mut runner = Runner::start(Tasks::new().with::<Square>(), config)?;
    let promise = |number| runner.make_promise(Square(number as u32)).map(u64::from);
    let promises: Vec<Promise<u64>> = (0..runner.workers()).map(promise).collect();
    let or_zero = |outcome| match outcome {
        Err(TaskError::Failed(_) | TaskError::Panicked(_) | TaskError::Lost(_)) => Ok(0),
        Err(TaskError::Unregistered(text) | TaskError::Encoding(text)) => Err(Error::new(text)),
        other => Ok(other?),
    };
    let sum = runner.execute_promises(promises).into_iter().map(or_zero).sum();
    runner.close()?;
    sum
}
