//! Everything that a probe reads, in one value that a test can make up.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use super::interpreter::InterpreterMemory;

pub(super) struct Machine {
    pub host: String,
    /// The folder that holds `proc` and `sys`.
    pub root: PathBuf,
    pub environment: HashMap<String, String>,
    /// The memory that the whole node can give without swapping, where it can be read.
    pub available_bytes: Option<u64>,
    pub interpreter: InterpreterMemory,
}

impl Machine {
    pub fn real() -> Self {
        Self { available_bytes: available_bytes(), ..Self::for_cores() }
    }

    /// Without the node's memory.
    pub fn for_cores() -> Self {
        Self {
            environment: std::env::vars_os()
                .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
                .collect(),
            ..Self::for_own_process()
        }
    }

    /// Without what only the machine's limits need.
    pub fn for_own_process() -> Self {
        Self {
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            root: "/".into(),
            environment: HashMap::new(),
            available_bytes: None,
            interpreter: InterpreterMemory::now(),
        }
    }

    pub fn path(&self, absolute: &str) -> PathBuf {
        self.root.join(absolute.trim_start_matches('/'))
    }

    pub fn text(&self, absolute: &str) -> String {
        text_of(&self.path(absolute))
    }
}

/// Asks for the memory alone, since a survey of CPUs or processes would slow every start.
fn available_bytes() -> Option<u64> {
    thread_local! {
        /// Making one reads the statistics of every CPU and interrupt.
        static SYSTEM: RefCell<Option<System>> =
            System::new_with_specifics(RefreshKind::nothing()).ok().into();
    }
    SYSTEM.with_borrow_mut(|system| {
        let system = system.as_mut()?;
        system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        // What sysinfo cannot read, it gives as 0.
        (system.total_memory() > 0).then(|| system.available_memory())
    })
}

/// A file that cannot be read counts as empty: kernels and containers differ in what they show.
pub(super) fn text_of(path: &Path) -> String {
    // The kernel's files claim to be empty, so without room they would be read in tiny pieces.
    let mut bytes = Vec::with_capacity(8 << 10);
    let read = File::open(path).and_then(|file| file.take(u64::MAX).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes[..read.unwrap_or(0)]).into_owned()
}

/// The number that a file holds, if that is all it holds.
pub(super) fn number_in(path: &Path) -> Option<u64> {
    text_of(path).trim().parse().ok()
}

/// The word after `key` on the first line that has it, as in `meminfo` and `memory.stat`.
pub(super) fn word_after<'t>(table: &'t str, key: &str) -> Option<&'t str> {
    table.lines().find_map(|line| line.split_whitespace().skip_while(|word| *word != key).nth(1))
}

pub(super) fn number_after(table: &str, key: &str) -> Option<u64> {
    word_after(table, key)?.parse().ok()
}

/// The sum of the entries that the table has among `keys`.
pub(super) fn sum_of(table: &str, keys: &[&str]) -> u64 {
    keys.iter().filter_map(|key| number_after(table, key)).sum()
}
