//! What an interpreter that runs a rank knows of its memory, and the system does not show.

use std::sync::Mutex;

use super::machine::{sum_of, text_of};

static OF_THIS_PROCESS: Mutex<InterpreterMemory> = Mutex::new(InterpreterMemory {
    shared_input_bytes: 0,
    mapped_bytes: 0,
    callers_resident_bytes: 0,
    callers_private_bytes: 0,
});

/// All zero in any other program.
#[derive(Clone, Copy, Default)]
pub(crate) struct InterpreterMemory {
    /// The job's inputs that lie in shared memory.
    pub(super) shared_input_bytes: u64,
    /// The hook's arrays that this process has mapped from shared memory.
    pub(super) mapped_bytes: u64,
    /// What the process held before the job, if it is the user's own.
    pub(super) callers_resident_bytes: u64,
    pub(super) callers_private_bytes: u64,
}

impl InterpreterMemory {
    pub(super) fn now() -> Self {
        *OF_THIS_PROCESS.lock().expect("never poisoned")
    }

    /// A worker's memory is all the job's, whereas the caller's was there before.
    #[cfg_attr(not(feature = "embed"), allow(dead_code))]
    pub(crate) fn begin_job(shared_input_bytes: u64, is_in_caller: bool) {
        let status =
            if is_in_caller { text_of("/proc/self/status".as_ref()) } else { String::new() };
        let mut own = OF_THIS_PROCESS.lock().expect("never poisoned");
        own.shared_input_bytes = shared_input_bytes;
        own.callers_resident_bytes = 1024 * sum_of(&status, &["VmRSS:"]);
        own.callers_private_bytes = 1024 * sum_of(&status, &["RssAnon:"]);
    }

    /// `bytes` is negative for a mapping that has ended.
    #[cfg_attr(not(feature = "embed"), allow(dead_code))]
    pub(crate) fn count_mapped(bytes: i64) {
        let mut own = OF_THIS_PROCESS.lock().expect("never poisoned");
        own.mapped_bytes = own.mapped_bytes.saturating_add_signed(bytes);
    }
}
