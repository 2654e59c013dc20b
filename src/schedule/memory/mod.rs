//! What a job needs, and how a rank spends its budget on that.

mod needs;
mod plan;

pub(crate) use needs::MemoryNeeds;
pub(crate) use plan::MemoryPlan;
