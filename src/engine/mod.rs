//! Running a job on its ranks. Rank 0 makes a `plan`, takes the job through its `passes`, and
//! decides in each (`coordinator`). Every rank carries its orders (`protocol`) out in one loop
//! (`worker`).

mod at_once;
mod chain;
mod compute;
mod controls;
mod coordinator;
pub(crate) mod each;
mod finishing;
mod fold;
mod following;
mod input_copy;
mod job;
mod launch;
mod mailbox;
mod merger;
mod metadata;
mod passes;
mod plan;
mod prepared;
mod preparing;
mod progress;
mod protocol;
mod ranks;
mod report;
mod rereading;
mod reslice;
mod samples;
mod session;
#[cfg(test)]
mod simulation;
mod steal;
mod stop;
mod updating;
mod verification;
mod worker;

pub(crate) use chain::Stage;
pub(crate) use compute::{Batch, StuckThreads, UnitRunner, say_nothing_of_crashes};
pub use each::{Each, EachJob};
pub(crate) use finishing::Finished;
pub use job::Job;
pub use merger::Merger;
pub use plan::RunPlan;
pub(crate) use prepared::Prepared;
pub(crate) use progress::Watcher;
pub use report::{RankReport, Report};
pub use stop::Cancel;
pub(crate) use verification::verify_on;
