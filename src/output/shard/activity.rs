//! Where each thread's hook is, kept in a mapped page of the shard.
//!
//! A store to memory costs nothing that can be measured, is allowed in a signal handler, and
//! outlives the process however that ends.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use memmap2::{MmapMut, MmapOptions, MmapRaw};
use serde::{Deserialize, Serialize};

/// The table starts on a page of its own, so that no ordinary write shares one with it.
const PAGE: u64 = 4096;
const WORDS: usize = 8;
const ROW_BYTES: usize = WORDS * 8;
/// The high bits of a row's state, which a stray flipped bit cannot make.
const IN_HOOK: u64 = 0x5357_484f_4f4b << 16;

/// Which call of the hook a thread is making for a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Call {
    Whole,
    /// Only the position at this place in the unit, to see whether the program survives it.
    Alone(usize),
    /// The unit again, after each of its positions has been tried alone.
    AfterTrials,
}

/// What is known to have happened during a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Event {
    /// The call goes on, or the program was killed.
    None,
    /// The job was told to stop.
    Stop,
    Overrun,
    Exit,
    Signal(u8),
}

/// A call that had not returned when the table was read.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct OpenCall {
    pub unit: usize,
    pub call: Call,
    pub event: Event,
    pub elapsed: Duration,
}

impl Call {
    fn encode(self) -> u64 {
        match self {
            Self::Whole => 0,
            Self::AfterTrials => 1,
            Self::Alone(place) => 2 + place as u64,
        }
    }

    fn decode(word: u64) -> Self {
        match word {
            0 => Self::Whole,
            1 => Self::AfterTrials,
            _ => Self::Alone(word as usize - 2),
        }
    }
}

impl Event {
    fn encode(self) -> u64 {
        IN_HOOK
            | match self {
                Self::None => 0,
                Self::Stop => 1,
                Self::Overrun => 2,
                Self::Exit => 3,
                Self::Signal(signal) => 256 + u64::from(signal),
            }
    }

    fn decode(word: u64) -> Option<Self> {
        match word ^ IN_HOOK {
            0 => Some(Self::None),
            1 => Some(Self::Stop),
            2 => Some(Self::Overrun),
            3 => Some(Self::Exit),
            code => u8::try_from(code.checked_sub(256)?).ok().map(Self::Signal),
        }
    }
}

/// One thread's row of the table. Zeros mean that it is outside the hook.
#[repr(C)]
pub(crate) struct ThreadActivity {
    state: AtomicU64,
    unit: AtomicU64,
    call: AtomicU64,
    elapsed_ms: AtomicU64,
    started_ms: AtomicU64,
    /// Gives each thread a cache line of its own.
    _padding: [u64; WORDS - 5],
}

impl ThreadActivity {
    /// Records `event` if the thread is in the hook, and says whether it is. Safe in a signal handler.
    pub(crate) fn note(&self, event: Event) -> bool {
        self.state
            .fetch_update(SeqCst, SeqCst, |state| (state != 0).then(|| event.encode()))
            .is_ok()
    }

    fn note_first(&self, event: Event) -> bool {
        self.state.compare_exchange(Event::None.encode(), event.encode(), SeqCst, SeqCst).is_ok()
    }
}

/// The table of a shard that is being written.
pub(crate) struct Activity {
    table: MmapRaw,
    threads: usize,
    began: Instant,
}

impl Activity {
    /// The length of the dataset that holds the table, wherever that starts.
    pub(super) fn dataset_bytes(threads: usize) -> usize {
        PAGE as usize + (threads * ROW_BYTES).next_multiple_of(PAGE as usize)
    }

    pub(super) fn map(file: &File, dataset_offset: u64, threads: usize) -> io::Result<Self> {
        let (offset, len) = (dataset_offset.next_multiple_of(PAGE), threads * ROW_BYTES);
        // On a full disk this write fails, where a store to a hole would raise SIGBUS.
        file.write_all_at(&vec![0; len], offset)?;
        let table = match MmapOptions::new().offset(offset).len(len).map_raw(file) {
            Ok(table) => table,
            // Some file systems map no files. The time limit of a unit still works there.
            Err(_) => MmapMut::map_anon(len)?.into(),
        };
        Ok(Self { table, threads, began: Instant::now() })
    }

    pub(crate) fn rows(&self) -> &[ThreadActivity] {
        // SAFETY: the mapping is aligned to 4,096 bytes, holds this many rows and lives as long as
        // `self`. Any bytes are a valid row, and rows change only through their atomics.
        unsafe { std::slice::from_raw_parts(self.table.as_ptr().cast(), self.threads) }
    }

    fn now_ms(&self) -> u64 {
        self.began.elapsed().as_millis() as u64
    }

    /// Runs a call of the hook on `thread`. `None` if it overran, in which case its row stays.
    pub(crate) fn during<T>(
        &self,
        thread: usize,
        unit: usize,
        call: Call,
        hook: impl FnOnce() -> T,
    ) -> Option<T> {
        let row = &self.rows()[thread];
        row.unit.store(unit as u64, SeqCst);
        row.call.store(call.encode(), SeqCst);
        row.elapsed_ms.store(0, SeqCst);
        row.started_ms.store(self.now_ms(), SeqCst);
        row.state.store(Event::None.encode(), SeqCst);
        let value = hook();
        let leave = |state| (state != Event::Overrun.encode()).then_some(0);
        row.state.fetch_update(SeqCst, SeqCst, leave).ok().map(|_| value)
    }

    /// Brings the open calls' times up to date. Returns a call that has just passed `limit`.
    pub(crate) fn watch(&self, is_stopping: bool, limit: Option<Duration>) -> Option<OpenCall> {
        let mut overrun = None;
        for row in self.rows() {
            if !matches!(Event::decode(row.state.load(SeqCst)), Some(Event::None | Event::Stop)) {
                continue;
            }
            let elapsed_ms = self.now_ms().saturating_sub(row.started_ms.load(SeqCst));
            let elapsed = Duration::from_millis(elapsed_ms);
            row.elapsed_ms.store(elapsed_ms, SeqCst);
            if is_stopping {
                row.note_first(Event::Stop);
            } else if limit.is_some_and(|limit| elapsed > limit) && row.note_first(Event::Overrun) {
                let (unit, call) = (row.unit.load(SeqCst) as usize, row.call.load(SeqCst));
                let (call, event) = (Call::decode(call), Event::Overrun);
                overrun = Some(OpenCall { unit, call, event, elapsed });
            }
        }
        overrun
    }
}

/// A shard that was ended in order holds the zeros that it was made with.
impl Drop for Activity {
    fn drop(&mut self) {
        for row in self.rows().iter().filter(|row| row.state.load(SeqCst) == 0) {
            for word in [&row.unit, &row.call, &row.elapsed_ms, &row.started_ms] {
                word.store(0, SeqCst);
            }
        }
    }
}

/// Reads the table in the dataset of `len` bytes at `dataset_offset`.
pub(super) fn open_calls(
    file: &File,
    dataset_offset: u64,
    len: usize,
) -> io::Result<Vec<OpenCall>> {
    let mut rows = vec![[0_u64; WORDS]; len.saturating_sub(PAGE as usize) / ROW_BYTES];
    file.read_exact_at(bytemuck::cast_slice_mut(&mut rows), dataset_offset.next_multiple_of(PAGE))?;
    let open_call = |&[state, unit, call, elapsed_ms, ..]: &[u64; WORDS]| {
        let (unit, elapsed) = (unit as usize, Duration::from_millis(elapsed_ms));
        Some(OpenCall { unit, call: Call::decode(call), event: Event::decode(state)?, elapsed })
    };
    Ok(rows.iter().filter_map(open_call).collect())
}
