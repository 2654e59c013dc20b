//! What the Python package is built on. It may change in any release.

mod execution;
mod results;

pub use execution::{Execution, Ranks, common_name_of_each, supervisor_of};
pub use results::Results;

use crate::array::Element;
pub use crate::cli::embedded::{Commands, Keyword, Offer, Outcome, keywords_of_command};
pub use crate::cluster::host_mpi::{HostMpi, Messenger, use_host_mpi};
use crate::cluster::{InterpreterMemory, Probe, World, shares};
use crate::error::{Error, ErrorKind, Result};
pub use crate::h5::find_plugins_with;
pub use crate::option::Spelling;
pub use crate::process::foreign::{
    Answer, ForeignPlan, ForeignProcess, ForeignSeen, ForeignState, ForeignTotals, ForeignUnit,
    note_drawn, note_opened,
};
pub use crate::runner::stream::TaskStream;
pub use crate::source::{ReadLazily, Tiles, read_lazy_arrays_with};
pub use crate::spec::JobSpec;
pub use crate::supervise::{Decision, EarlierAttempts, Ending, Reason, Supervisor};

/// This process's rank among several of a launcher, known without starting MPI.
pub fn launcher_rank() -> Option<usize> {
    crate::cluster::launcher_rank()
}

/// Refuses a launch whose tasks cannot be connected. Every task must call it.
pub fn check_launch() -> Result<()> {
    World::from_launcher().map(drop)
}

/// Under `--each`, the match whose job this thread runs. A job's first `setup` is called there.
pub fn current_input() -> Option<String> {
    crate::engine::each::current_input()
}

/// What to show of one of the engine's notes, if anything.
pub fn text_of_note(record: &log::Record<'_>) -> Option<String> {
    crate::engine::each::text_of_note(record, false)
}

/// The cores that this process may use.
pub fn cores() -> usize {
    Probe::cores()
}

/// The most memory that a job of this process could have now.
pub fn memory_limit(spec: &JobSpec) -> u64 {
    InterpreterMemory::begin_job(0, true);
    let share = &shares(&[Probe::of_this_rank()], spec.options.max_memory)[0];
    share.limits.iter().map(|limit| limit.bytes).min().unwrap_or(0)
}

/// Counts a hook's arrays that this process has mapped from shared memory, or no longer has.
pub fn count_mapped(bytes: i64) {
    InterpreterMemory::count_mapped(bytes);
}

/// An error that has been through the interpreter.
pub fn error_of_kind(kind: ErrorKind, message: &str) -> Error {
    Error::of_kind(kind, message)
}

/// The bytes of elements.
pub fn bytes_of_elements<T: Element>(values: &[T]) -> &[u8] {
    crate::array::bytes_of(values)
}

/// The elements in bytes that are aligned for them.
pub fn elements_of_bytes<T: Element>(bytes: &[u8]) -> &[T] {
    crate::array::elements(bytes)
}

/// Works on `items` with up to `threads` threads. After an error no further item is begun.
pub fn in_parallel<T, E: Send>(
    threads: usize,
    items: impl ExactSizeIterator<Item = T> + Send,
    work: impl Fn(T) -> Result<(), E> + Sync,
) -> Result<(), E> {
    crate::array::in_parallel(threads, items, |(), item| work(item))
}

/// 32 hexadecimal digits that stand for `bytes`.
pub fn digest(bytes: &[u8]) -> String {
    format!("{:032x}", xxhash_rust::xxh3::xxh3_128(bytes))
}
