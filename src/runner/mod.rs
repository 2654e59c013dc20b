//! Runs independent tasks on threads, on MPI ranks or in Slurm jobs.
//!
//! ```
//! use shardwise::runner::{Config, Runner, Task, Tasks};
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Square(f64);
//!
//! impl Task for Square {
//!     type Output = f64;
//!
//!     fn run(self) -> shardwise::Result<f64> {
//!         Ok(self.0 * self.0)
//!     }
//! }
//!
//! let mut runner = Runner::start(Tasks::new().with::<Square>(), &Config::local(2))?;
//! let promises = [1.0, 2.0, 3.0].map(|x| runner.make_promise(Square(x)));
//! assert_eq!(runner.execute_promises(promises), [Ok(1.0), Ok(4.0), Ok(9.0)]);
//! # Ok::<(), shardwise::runner::RunnerError>(())
//! ```

mod config;
mod config_file;
mod dispatch;
mod error;
mod nested_option;
mod processes;
mod ranks;
mod slurm;
#[cfg_attr(not(feature = "embed"), allow(dead_code))]
pub(crate) mod stream;
mod task;
#[cfg(test)]
mod tests;
mod threads;
mod worker;

pub use config::{Backend, Config};
pub use error::{RunnerError, TaskError};
pub use task::{Promise, Task, Tasks};

use self::dispatch::{Dispatcher, Pool};
use crate::cluster::{self, World};

/// Hands tasks to workers, which stay up until it is closed or dropped.
pub struct Runner {
    tasks: Tasks,
    dispatcher: Dispatcher,
}

impl Runner {
    /// Starts the workers, without waiting for Slurm to schedule them.
    ///
    /// Call it early in `main`. A worker under Slurm or MPI is this same program with the same
    /// arguments: it runs as far as its first call of this function, serves `tasks`, and exits.
    /// Only the driver returns.
    ///
    /// Under `mpirun` or `srun` with several ranks, those are the workers, whatever `config` says.
    ///
    /// # Errors
    ///
    /// If `config` makes no sense, MPI cannot connect the ranks, or the jobs cannot be submitted.
    pub fn start(tasks: Tasks, config: &Config) -> Result<Self, RunnerError> {
        slurm::serve_if_worker(&tasks);
        config.check()?;
        let world = World::from_launcher().map_err(|e| RunnerError::Launcher(e.to_string()))?;
        let pool: Box<dyn Pool> = if world.size() > 1 {
            cluster::work_alone();
            if world.rank() > 0 {
                ranks::serve(world, &tasks, config.task_timeout);
            }
            Box::new(ranks::Ranks::new(world, &tasks, config.task_timeout)?)
        } else {
            match config.backend {
                Backend::Local => {
                    Box::new(threads::Threads::new(config.workers, &tasks, config.task_timeout)?)
                }
                Backend::Slurm => Box::new(slurm::Jobs::submit(config, None)?),
            }
        };
        Ok(Self { tasks, dispatcher: Dispatcher::new(pool, config.retries) })
    }

    /// How many tasks can run at once.
    pub fn workers(&self) -> usize {
        self.dispatcher.workers()
    }

    /// Wraps a task. Nothing runs until the promise is executed.
    pub fn make_promise<T: Task>(&self, task: T) -> Promise<T::Output> {
        self.tasks.promise(&task)
    }

    /// Runs the tasks, each on the next free worker, and returns their results in order.
    ///
    /// Tasks of any types with the same output can share a list; [`Promise::map`] joins the rest.
    pub fn execute_promises<O>(
        &mut self,
        promises: impl IntoIterator<Item = Promise<O>>,
    ) -> Vec<Result<O, TaskError>> {
        let (calls, decoders): (Vec<_>, Vec<_>) =
            promises.into_iter().map(|promise| (promise.call, promise.decode)).unzip();
        let outcomes = self.dispatcher.execute(calls);
        outcomes.into_iter().zip(decoders).map(|(outcome, decode)| decode(&outcome?)).collect()
    }

    /// Stops the workers, cancels their jobs and removes the scratch files, as dropping does.
    ///
    /// # Errors
    ///
    /// If a job could not be cancelled or a file removed, which dropping only logs.
    pub fn close(mut self) -> Result<(), RunnerError> {
        self.dispatcher.close()
    }
}

impl std::fmt::Debug for Runner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Runner").field("workers", &self.workers()).finish_non_exhaustive()
    }
}
