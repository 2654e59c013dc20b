//! Talks to Slurm through its commands.

mod command;
mod environment;
mod queue;
mod reason;
mod script;
mod step;
mod time;

pub(crate) use command::Failure;
pub(crate) use queue::{JobId, PollTimer, QueueState, cancel, states, submit};
pub(crate) use reason::Delay;
pub(crate) use script::{Script, options_in, quote, quote_all};
pub(crate) use step::{parent_of, step_name, step_runs_something_else};
pub(crate) use time::{margin, parse_time, stop_time};
