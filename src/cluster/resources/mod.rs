//! How much memory and how many threads each rank may use.
//!
//! Every rank takes a [`Probe`] of its own machine; [`shares`] then divides what the probes found.

mod cgroup;
mod interpreter;
mod machine;
mod probe;
mod share;
mod slurm;
#[cfg(test)]
mod tests;
mod threads;
mod topology;

#[cfg(feature = "embed")]
pub(crate) use interpreter::InterpreterMemory;
pub(crate) use probe::Probe;
pub(crate) use share::{RESIDENT_STEP, Share, shares};
