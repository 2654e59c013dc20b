//! Giving each unit its place, where chunks may need several units.
//!
//! Such units are held until their chunks are whole. One that cannot wait, since it is to be
//! committed or memory is short, goes to the shard as it is.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use super::{DraftWriter, Place, PlacedColumn, Storage, StoredChunk};
use crate::array::{Buffer, Region, lock};
use crate::error::Result;

/// Writes a unit's box to the shard, and returns its offset there.
pub(crate) type ToShard<'a> = &'a dyn Fn(&[u8]) -> Result<u64>;

struct HeldUnit {
    values: Arc<(Buffer, Region)>,
    /// Those of its chunks that are written, and how many it touches.
    written: Vec<StoredChunk>,
    chunk_count: usize,
    is_in_shard: bool,
}

#[derive(Default)]
struct Gathering {
    held: BTreeMap<usize, HeldUnit>,
    /// Buffers that no held unit uses, and how many have been made.
    spare: Vec<Buffer>,
    buffers: usize,
    /// By chunk, how many of its units have yet to come.
    awaited: HashMap<usize, usize>,
    /// Chunks whose units are all held, and how many more are being written.
    whole: Vec<usize>,
    writing: usize,
    /// By unit, until it is committed.
    places: HashMap<usize, Place>,
}

impl Gathering {
    fn put_in_shard(&mut self, unit: usize, to_shard: ToShard<'_>) -> Result<()> {
        if let Some(held) = self.held.get_mut(&unit).filter(|held| !held.is_in_shard) {
            self.places.insert(unit, Place::Shard(to_shard(&held.values.0)?));
            held.is_in_shard = true;
        }
        Ok(())
    }

    fn awaits_only_writes(&self, unit: usize, column: &PlacedColumn) -> bool {
        self.held.get(&unit).is_some_and(|held| {
            let chunks = column.chunks_touching(&held.values.1);
            !chunks.iter().any(|chunk| self.awaited.contains_key(chunk))
        })
    }

    fn release(&mut self, unit: usize) {
        let HeldUnit { values, mut written, is_in_shard, .. } =
            self.held.remove(&unit).expect("it is held");
        if !is_in_shard {
            written.sort_unstable_by_key(|chunk| chunk.number);
            self.places.insert(unit, Place::Chunks(written));
        }
        self.spare.push(Arc::into_inner(values).expect("no chunk of it is being written").0);
    }
}

pub(crate) struct UnitPlacer<'a> {
    pub draft: DraftWriter<'a>,
    /// By placed column.
    columns: Vec<Mutex<Gathering>>,
    has_written: Condvar,
}

impl<'a> UnitPlacer<'a> {
    pub(crate) fn new(draft: DraftWriter<'a>) -> Self {
        let columns = draft.placing.gathering_bytes.iter().map(|_| Mutex::default()).collect();
        Self { draft, columns, has_written: Condvar::new() }
    }

    fn column(&self, number: usize) -> &'a PlacedColumn {
        &self.draft.placing.draft.placement.columns[number]
    }

    /// Takes a unit's box of the placed column `number`.
    pub(crate) fn store(
        &self,
        (unit, number): (usize, usize),
        values: &[u8],
        to_shard: ToShard<'_>,
    ) -> Result<()> {
        self.draft.check_is_held()?;
        let (column, grid) = (self.column(number), &self.draft.layout.grid);
        let region = self.draft.layout.columns[column.index].region(grid, &grid.cell_of(unit));
        let place = if let Storage::Contiguous { offset } = column.storage {
            self.draft.write_runs((column, offset), &region, values).map(|()| Place::Runs)?
        } else {
            let chunks = column.chunks_touching(&region);
            if !self.draft.claim(column, &chunks)? {
                Place::Shard(to_shard(values)?)
            } else if column.chunking.region(&column.chunking.cells_touching(&region)) == region {
                let write = |&chunk| self.draft.write_chunk(column, chunk, &[(values, &region)]);
                Place::Chunks(chunks.iter().map(write).collect::<Result<_>>()?)
            } else {
                return self.gather((unit, number), (values, region), &chunks, to_shard);
            }
        };
        lock(&self.columns[number]).places.insert(unit, place);
        Ok(())
    }

    fn gather(
        &self,
        (unit, number): (usize, usize),
        (values, region): (&[u8], Region),
        chunks: &[usize],
        to_shard: ToShard<'_>,
    ) -> Result<()> {
        let Some(mut buffer) = self.free_buffer(number, to_shard)? else {
            let place = Place::Shard(to_shard(values)?);
            lock(&self.columns[number]).places.insert(unit, place);
            return Ok(());
        };
        buffer.reuse(values.len()).copy_from_slice(values);
        let (values, written) = (Arc::new((buffer, region)), Vec::new());
        let mut state = lock(&self.columns[number]);
        let held = HeldUnit { values, written, chunk_count: chunks.len(), is_in_shard: false };
        state.held.insert(unit, held);
        for &chunk in chunks.iter().rev() {
            let all = || self.column(number).units_of(self.draft.layout, chunk).len();
            let awaited = state.awaited.entry(chunk).or_insert_with(all);
            *awaited -= 1;
            if *awaited == 0 {
                state.awaited.remove(&chunk);
                state.whole.push(chunk);
            }
        }
        self.write_whole_chunks(number, state).map(drop)
    }

    /// `None` if other threads are filling all that there is room for.
    fn free_buffer(&self, number: usize, to_shard: ToShard<'_>) -> Result<Option<Buffer>> {
        let (layout, room) = (self.draft.layout, self.draft.placing.gathering_bytes[number]);
        let unit_bytes = layout.columns[self.column(number).index].chunk_bytes(&layout.grid);
        let mut state = lock(&self.columns[number]);
        loop {
            state = self.write_whole_chunks(number, state)?;
            if let Some(buffer) = state.spare.pop() {
                return Ok(Some(buffer));
            } else if (state.buffers + 1) * unit_bytes <= room {
                state.buffers += 1;
                return Ok(Some(Buffer::default()));
            } else if state.writing > 0 {
                state = self.has_written.wait(state).expect("never poisoned");
            } else if let Some((&first, held)) = state.held.first_key_value() {
                // Its chunks wait for all their units anew, and so are left to the merge.
                for chunk in self.column(number).chunks_touching(&held.values.1) {
                    state.awaited.remove(&chunk);
                }
                state.put_in_shard(first, to_shard)?;
                state.release(first);
            } else {
                return Ok(None);
            }
        }
    }

    /// Every thread that comes by helps, since one unit may complete many chunks.
    fn write_whole_chunks<'s>(
        &'s self,
        number: usize,
        mut state: MutexGuard<'s, Gathering>,
    ) -> Result<MutexGuard<'s, Gathering>> {
        let column = self.column(number);
        while let Some(chunk) = state.whole.pop() {
            let units: Vec<_> = column.units_of(self.draft.layout, chunk).collect();
            let values: Vec<_> = units.iter().map(|unit| state.held[unit].values.clone()).collect();
            state.writing += 1;
            drop(state);
            let parts: Vec<_> = values.iter().map(|it| (&*it.0, &it.1)).collect();
            let written = self.draft.write_chunk(column, chunk, &parts);
            drop(values);
            state = lock(&self.columns[number]);
            state.writing -= 1;
            self.has_written.notify_all();
            let written = written?;
            for unit in units {
                let held =
                    state.held.get_mut(&unit).expect("it is held until its chunks are written");
                held.written.push(written);
                if held.written.len() == held.chunk_count {
                    state.release(unit);
                }
            }
        }
        Ok(state)
    }

    /// The places of a stored unit, by placed column. They are durable after the draft's next sync.
    pub(crate) fn take_places(&self, unit: usize, to_shard: ToShard<'_>) -> Result<Vec<Place>> {
        let take = |(number, column)| {
            let mut state: MutexGuard<'_, Gathering> = lock(column);
            // In the shard, it would leave the chunks that another thread is writing unused.
            while state.writing > 0 && state.awaits_only_writes(unit, self.column(number)) {
                state = self.has_written.wait(state).expect("never poisoned");
            }
            state.put_in_shard(unit, to_shard)?;
            Ok(state.places.remove(&unit).expect("the unit is stored"))
        };
        self.columns.iter().enumerate().map(take).collect()
    }
}
