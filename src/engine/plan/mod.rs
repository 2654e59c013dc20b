//! What is worked out and checked before anything is written: a job's `stages`, and for each pass
//! its memory, disk and re-slicing (`preflight`). `run_plan` shows that to the user.

mod preflight;
mod run_plan;
mod stages;

pub(super) use self::preflight::{Preflight, free_bytes, occupied_bytes};
pub use self::run_plan::RunPlan;
pub(super) use self::run_plan::shapes_text;
pub(super) use self::stages::{JobPlan, StageSpec};
