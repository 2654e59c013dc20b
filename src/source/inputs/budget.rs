//! The memory that a rank may take before its job is planned.

use std::fmt::Display;
use std::sync::Mutex;

use bytesize::ByteSize;

use crate::error::{Error, ErrorKind, Result};
use crate::option::names::{SELECT, SIGNAL_AXES};
use crate::option::use_fewer_ranks;

/// The part of a rank's margin that buffers may use for a moment.
const FREE_WORKING_BYTES: usize = 4 << 20;

/// What a scan of the mask may hold where there is no budget.
const LEAST_SCAN_BYTES: usize = 1 << 20;

/// Counts what `setup` keeps, so that it can refuse before it allocates.
#[derive(Default)]
pub(crate) struct SetupBudget(Mutex<BudgetState>);

#[derive(Default)]
struct BudgetState {
    /// The bytes, and a sentence on where that figure comes from.
    limit: Option<(u64, String)>,
    /// What has been read, and stays in memory.
    kept: usize,
    /// The least that the job will need besides, by what it has declared so far.
    reserved: usize,
    /// What a scan of the mask may hold besides a piece, also once the limit is lifted.
    scan_bytes: Option<usize>,
}

impl SetupBudget {
    pub(crate) fn set_limit(&self, limit: Option<(u64, String)>) {
        let mut state = self.0.lock().expect("never poisoned");
        state.scan_bytes = limit.as_ref().map(|it| it.0 as usize / 8).or(state.scan_bytes);
        state.limit = limit;
    }

    pub(super) fn scan_bytes(&self) -> usize {
        self.0.lock().expect("never poisoned").scan_bytes.unwrap_or(LEAST_SCAN_BYTES)
    }

    pub(crate) fn limit(&self) -> Option<u64> {
        self.0.lock().expect("never poisoned").limit.as_ref().map(|(bytes, _)| *bytes)
    }

    /// Refuses a job that needs `bytes` besides what is kept. It replaces an earlier figure.
    pub(crate) fn reserve(&self, what: impl Display, bytes: usize) -> Result<()> {
        self.0.lock().expect("never poisoned").reserved = bytes;
        self.check(what, 0, 0)
    }

    /// Refuses to read `bytes`, with `working` more for a moment, unless they fit.
    pub(super) fn check(&self, what: impl Display, bytes: usize, working: usize) -> Result<()> {
        let BudgetState { limit, kept, reserved, .. } = &*self.0.lock().expect("never poisoned");
        // Most of what is reserved is allocated only after `setup`.
        let more = working.saturating_sub(FREE_WORKING_BYTES).max(*reserved);
        let needed = bytes.saturating_add(more) as u64;
        let Some((limit, origin)) = limit else { return Ok(()) };
        let left = limit.saturating_sub(*kept as u64);
        if needed <= left {
            return Ok(());
        }
        let besides = match kept {
            0 => String::new(),
            _ => format!(" beside the {} that setup has read", ByteSize(*kept as u64)),
        };
        let advice = if working > bytes.max(*reserved) {
            "store it in smaller chunks"
        } else {
            &*format!("read less, as with {SELECT} or {SIGNAL_AXES}")
        };
        Err(Error::of_kind(
            ErrorKind::Memory,
            format!(
                "not enough memory: {what} needs at least {}, and {} are available{besides}. \
                 {origin} Allow more memory, {}, or {advice}",
                ByteSize(needed),
                ByteSize(left),
                use_fewer_ranks(),
            ),
        ))
    }

    pub(super) fn keep(&self, bytes: usize) {
        self.0.lock().expect("never poisoned").kept += bytes;
    }
}
