//! What the readers of one input keep between reads: decoded chunks and scratch space.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use crate::array::{Buffer, lock};
use crate::error::Result;
use crate::source::BoxLog;
use crate::source::codecs::Workspace;

/// The bookkeeping of one cached chunk, which matters when chunks are tiny.
pub(super) const ENTRY_BYTES: usize = 256;
/// What a chunk adds to the count of those decoded, so that a part can add less.
const WHOLE_CHUNK: u64 = 1 << 24;

/// A stored array, of which a virtual dataset has many, and the number of one of its chunks.
pub(in crate::source) type ChunkKey = (u64, usize);

/// One thread's buffers.
#[derive(Default)]
pub(in crate::source) struct ThreadBuffers {
    pub chunk: Buffer,
    /// Which chunk `chunk` still holds.
    pub holds: Option<ChunkKey>,
    pub work: Workspace,
}

#[derive(Default)]
pub(in crate::source) struct Shared {
    pub cache: ChunkCache,
    /// Where the blocks of each chunk lie.
    pub block_lists: ChunkCache,
    pub boxes: Option<Arc<BoxLog>>,
    reads_in_blocks: AtomicBool,
    idle: Mutex<Vec<ThreadBuffers>>,
    decoded: AtomicU64,
}

impl Shared {
    pub(in crate::source) fn new(boxes: Option<Arc<BoxLog>>) -> Self {
        Self { boxes, ..Self::default() }
    }

    /// Tells an array's chunks from those of the others that it is joined with.
    pub(in crate::source) fn id_of(name: impl std::fmt::Debug) -> u64 {
        xxhash_rust::xxh3::xxh3_64(format!("{name:?}").as_bytes())
    }

    pub(in crate::source) fn with_scratch<T>(
        &self,
        work: impl FnOnce(&mut ThreadBuffers) -> T,
    ) -> T {
        let mut scratch = lock(&self.idle).pop().unwrap_or_default();
        let result = work(&mut scratch);
        lock(&self.idle).push(scratch);
        result
    }

    pub(in crate::source) fn read_in_blocks(&self, list_bytes: Option<usize>) {
        self.reads_in_blocks.store(list_bytes.is_some(), Ordering::Relaxed);
        self.block_lists.set_capacity(list_bytes.unwrap_or(0));
    }

    pub(in crate::source) fn reads_in_blocks(&self) -> bool {
        self.reads_in_blocks.load(Ordering::Relaxed)
    }

    pub(in crate::source) fn count_decoded(&self, share: f64) {
        self.decoded.fetch_add((share * WHOLE_CHUNK as f64) as u64, Ordering::Relaxed);
    }

    pub(in crate::source) fn chunks_decoded(&self) -> u64 {
        self.decoded.load(Ordering::Relaxed).div_ceil(WHOLE_CHUNK)
    }
}

/// Filled by the first thread that wants the chunk, while others wait. `None`: never written.
pub(in crate::source) type Slot = Arc<OnceLock<Result<Option<Buffer>>>>;

/// Decoded chunks; the least recently used go first.
#[derive(Default)]
pub(in crate::source) struct ChunkCache(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    capacity: usize,
    bytes: usize,
    clock: u64,
    slots: HashMap<ChunkKey, CachedChunk>,
    by_age: BTreeMap<u64, ChunkKey>,
}

struct CachedChunk {
    slot: Slot,
    bytes: usize,
    used: u64,
}

impl ChunkCache {
    pub(in crate::source) fn set_capacity(&self, bytes: usize) {
        let mut entries = lock(&self.0);
        entries.capacity = bytes;
        entries.make_room(0);
    }

    /// The place for a chunk of `bytes` bytes, or `None` if the cache is too small for one.
    pub(in crate::source) fn slot(&self, key: ChunkKey, bytes: usize) -> Option<Slot> {
        let entries = &mut *lock(&self.0);
        // A caller that asks for room for N large chunks gets N, bookkeeping aside.
        let bytes = if bytes < 64 * ENTRY_BYTES { bytes + ENTRY_BYTES } else { bytes };
        if bytes > entries.capacity {
            return None;
        }
        if !entries.slots.contains_key(&key) {
            entries.make_room(bytes);
            entries.bytes += bytes;
        }
        entries.clock += 1;
        let entry = entries.slots.entry(key);
        let entry = entry.or_insert_with(|| CachedChunk { slot: Slot::default(), bytes, used: 0 });
        entries.by_age.remove(&entry.used);
        entry.used = entries.clock;
        entries.by_age.insert(entry.used, key);
        Some(entry.slot.clone())
    }
}

impl Entries {
    fn make_room(&mut self, bytes: usize) {
        while self.bytes + bytes > self.capacity
            && let Some((_, oldest)) = self.by_age.pop_first()
        {
            self.bytes -= self.slots.remove(&oldest).map_or(0, |entry| entry.bytes);
        }
    }
}

/// The few values used last, such as open files.
pub(in crate::source) struct Recent<K, V: ?Sized> {
    capacity: usize,
    values: Mutex<VecDeque<(K, Arc<V>)>>,
}

impl<K: PartialEq, V: ?Sized> Recent<K, V> {
    pub(in crate::source) fn new(capacity: usize) -> Self {
        Self { capacity, values: Mutex::default() }
    }

    pub(in crate::source) fn get(
        &self,
        key: K,
        make: impl FnOnce() -> Result<Arc<V>>,
    ) -> Result<Arc<V>> {
        let mut values = lock(&self.values);
        let place = values.iter().position(|(held, _)| *held == key);
        let value = match place.and_then(|place| values.remove(place)) {
            Some((_, value)) => value,
            None => {
                values.truncate(self.capacity - 1);
                make()?
            }
        };
        values.push_front((key, value.clone()));
        Ok(value)
    }
}

/// Values that are costly to make, for as long as anybody holds them.
pub(super) struct InUse<K, V>(Mutex<Vec<(K, Weak<V>)>>);

impl<K: PartialEq, V> InUse<K, V> {
    pub(super) const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub(super) fn get(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
        let find = |values: &[(K, Weak<V>)]| {
            values.iter().filter(|(own, _)| *own == key).find_map(|(_, value)| value.upgrade())
        };
        if let Some(value) = find(&lock(&self.0)) {
            return Ok(value);
        }
        // Other threads need not wait for it, and one of them may make the same meanwhile.
        let made = Arc::new(make()?);
        let mut values = lock(&self.0);
        if let Some(value) = find(&values) {
            return Ok(value);
        }
        values.retain(|(_, value)| value.strong_count() > 0);
        values.push((key, Arc::downgrade(&made)));
        Ok(made)
    }
}
