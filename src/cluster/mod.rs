//! The machines that a job runs on: ranks, launchers, resources and Slurm.

mod backoff;
pub(crate) mod host_mpi;
mod launcher;
#[cfg(feature = "mpi")]
mod mpi_session;
pub(crate) mod own_command;
mod resources;
mod same_command;
mod signals;
pub(crate) mod slurm;
pub(crate) mod transport;
mod world;

pub(crate) use backoff::Backoff;
pub(crate) use launcher::{launch_was_refused, launcher_rank, work_alone};
#[cfg(feature = "embed")]
pub(crate) use resources::InterpreterMemory;
pub(crate) use resources::{Probe, RESIDENT_STEP, Share, shares};
pub(crate) use same_command::all_tasks_have_this_command;
pub(crate) use signals::SignalTrap;
pub(crate) use transport::Event;
pub(crate) use world::{World, decode, encode, finalize, leave, mpi_version, ready_to_leave};
