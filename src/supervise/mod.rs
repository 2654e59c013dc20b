//! Starting a job again after it has died or was stopped.
//!
//! `policy` decides, from how an attempt ended and from the `progress` in the job's files. On one
//! machine a [`Supervisor`] asks it, for the command (`child`) and for Python's workers. A batch
//! script asks it through `queue`.

pub(crate) mod child;
mod policy;
mod progress;
pub(crate) mod queue;
mod supervisor;

pub use policy::{Decision, Ending, Reason};
pub(crate) use progress::{Progress, SupervisedJob};
pub use supervisor::{EarlierAttempts, Supervisor};
