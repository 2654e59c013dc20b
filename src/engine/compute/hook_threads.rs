//! Threads that run the process's own code.

use std::thread::Scope;

use crate::error::{Context, Result};

/// Only the pages that a hook touches take memory, and C and Fortran keep large arrays on the stack.
const STACK_BYTES: usize = 64 << 20;

/// Starts a thread that may run the process's own code.
pub(in crate::engine) fn spawn_for_hooks<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<()> {
    // The variable is how Rust programs are given other stacks.
    let asked = std::env::var("RUST_MIN_STACK").ok().and_then(|bytes| bytes.parse().ok());
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES.max(asked.unwrap_or(0)));
    thread.spawn_scoped(scope, work).map(drop).context("cannot start a thread")
}

/// Whether threads are still inside the hook when a job ends, and may be for long.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum StuckThreads {
    #[default]
    None,
    Slow,
    /// One has passed the time limit for a unit.
    Overran,
}
