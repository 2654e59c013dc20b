//! Talks to Slurm through its commands.

mod command;
mod time;

pub(crate) use time::stop_time;
