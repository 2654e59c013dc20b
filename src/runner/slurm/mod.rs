//! Workers in Slurm jobs, reached through files in a scratch folder.

mod jobs;
mod mailbox;
mod scratch;
mod worker;

pub(super) use jobs::Jobs;
pub(super) use worker::{serve_if, serve_if_worker};
