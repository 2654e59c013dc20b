//! Talks to Slurm through its commands.

mod command;
mod queue;
mod script;
mod time;

pub(crate) use command::Failure;
pub(crate) use queue::{JobId, PollTimer, QueueState, cancel, lacks_mpi_default, states, submit};
pub(crate) use script::{Script, quote, quote_all};
pub(crate) use time::{margin, parse_time, stop_time};
