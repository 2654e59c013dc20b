//! Running a job: its builder, rank 0's part, every rank's part, and the threads.

mod batch;
mod course;
mod crashes;
mod earlier;
mod halo;
mod input_copy;
mod job;
mod leader;
mod merger;
mod messenger;
mod metadata;
mod options;
mod preflight;
mod prepared;
mod progress;
mod queue;
mod rank;
mod report;
mod run_plan;
mod site;
mod staging;
mod stint;
mod stop;
mod workbench;

pub(crate) use batch::Batch;
pub use job::Job;
pub use merger::Merger;
pub(crate) use prepared::Prepared;
pub use report::{RankReport, Report};
pub use run_plan::RunPlan;
pub(crate) use stint::Stragglers;
pub use stop::Cancel;
pub(crate) use workbench::Workbench;
