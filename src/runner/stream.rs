//! A runner that takes tasks while others run, for an interpreter's futures.

use std::ffi::OsString;
use std::marker::PhantomData;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::dispatch::{Dispatcher, Pool, Round};
use super::processes::{self, Processes};
use super::task::decode;
use super::{Backend, Config, RunnerError, Task, TaskError, Tasks, slurm};

/// Tasks of one type, on local processes or in Slurm jobs.
pub struct TaskStream<T> {
    tasks: Tasks,
    dispatcher: Dispatcher,
    round: Round,
    task: PhantomData<T>,
}

impl<T: Task> TaskStream<T> {
    /// Starts workers with `command`, to which it adds the arguments of [`TaskStream::serve`].
    pub fn start(config: &Config, mut command: Vec<OsString>) -> Result<Self, RunnerError> {
        config.check()?;
        let pool: Box<dyn Pool> = match config.backend {
            Backend::Local => {
                let limit = config.task_timeout.map_or(0, |limit| limit.as_millis());
                command.push(limit.to_string().into());
                Box::new(Processes::start(config, command)?)
            }
            Backend::Slurm => Box::new(slurm::Jobs::submit(config, Some(command))?),
        };
        let dispatcher = Dispatcher::new(pool, config.retries);
        Ok(Self {
            tasks: Tasks::new().with::<T>(),
            dispatcher,
            round: Round::default(),
            task: PhantomData,
        })
    }

    /// A worker's whole life. A local one has its socket, and the added argument: the limit of a
    /// task in milliseconds, or 0 for none.
    pub fn serve(local: Option<(UnixStream, u64)>) {
        let tasks = Tasks::new().with::<T>();
        match local {
            Some((stream, limit)) => {
                processes::serve(stream, &tasks, (limit > 0).then(|| Duration::from_millis(limit)))
            }
            None => slurm::serve_if(&tasks, |_| true),
        }
    }

    /// How many tasks are worth adding now. Those that are held back can still be cancelled.
    pub fn room(&self) -> usize {
        self.dispatcher.room(&self.round)
    }

    /// Returns the task's number.
    pub fn add(&mut self, task: &T) -> Result<usize, TaskError> {
        Ok(self.dispatcher.add(&mut self.round, self.tasks.promise(task).call?))
    }

    /// Hands out tasks, waits up to about `patience`, and returns those that have ended.
    pub fn advance(&mut self, patience: Duration) -> Vec<(usize, Result<T::Output, TaskError>)> {
        let settled = self.dispatcher.advance(&mut self.round, patience).into_iter();
        settled.map(|(number, outcome)| (number, outcome.and_then(|it| decode(&it)))).collect()
    }

    /// As [`Runner::close`](super::Runner::close).
    pub fn close(mut self) -> Result<(), RunnerError> {
        self.dispatcher.close()
    }
}
