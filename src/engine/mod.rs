//! Running a job on its ranks. Rank 0 decides (`coordinator`) and gives orders (`protocol`), which
//! every rank carries out in one loop (`worker`).

mod chain;
mod compute;
mod coordinator;
pub(crate) mod each;
mod fold;
mod input_copy;
mod job;
mod job_plan;
mod launch;
mod mailbox;
mod merger;
mod metadata;
mod options;
mod passes;
mod preflight;
mod prepared;
mod preparing;
mod progress;
mod protocol;
mod ranks;
mod report;
mod reslice;
mod run_plan;
mod session;
#[cfg(test)]
mod simulation;
mod steal;
mod stop;
mod verification;
mod worker;

pub(crate) use chain::Stage;
pub(crate) use compute::{Batch, StuckThreads, UnitRunner, say_nothing_of_crashes};
pub use each::{Each, EachJob};
pub use job::Job;
pub use merger::Merger;
pub(crate) use prepared::{Finished, Prepared};
pub(crate) use progress::Watcher;
pub use report::{RankReport, Report};
pub use run_plan::RunPlan;
pub use stop::Cancel;
pub(crate) use verification::verify_on;
