//! Copying the units and sums that an update keeps to the files of its new generation.

use std::path::Path;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use super::context::TaskContext;
use crate::array::{Buffer, Ranges, lock};
use crate::error::{Context, Result};
use crate::output::publish::{cannot_write, sync_folder};
use crate::output::shard::{LedgerRow, Reasons, ShardWriter, StoredUnit, UnitClass};
use crate::output::sums::{SumsFile, SumsLabel};
use crate::output::updates::InputNote;
use crate::output::{LocatedUnits, Manifest, ShardName, UnitIndex, UnitReader};

/// One worker's part. What turns out to be damaged is left behind, and so is computed again.
#[derive(Serialize, Deserialize)]
pub(crate) struct Carry {
    pub worker: usize,
    pub from: Manifest,
    pub stored: LocatedUnits,
    /// By rising new number.
    pub units: Vec<CarriedUnit>,
    /// Files of clean sums, each with the new numbers of its units.
    pub sums: Vec<(String, Ranges)>,
    /// By old group, its new number.
    pub groups: Vec<Option<usize>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct CarriedUnit {
    pub new: usize,
    pub old: usize,
    pub note: InputNote,
}

/// A unit's box of each column, and its rows of each ragged result.
type UnitResults = (Vec<Buffer>, Vec<Vec<u8>>);

impl Carry {
    /// Returns `false` if it was stopped.
    pub(super) fn run(&self, context: &TaskContext<'_>) -> Result<bool> {
        let (manifest, folder) = (context.manifest, &context.paths.folder);
        let shard = &folder.join(ShardName::unique(&manifest.generation, 1, self.worker, 0));
        let copy = |(): &mut (), at: usize| self.copy_sums(context, shard, &self.sums[at]);
        if !context.pool.for_each(self.sums.len(), || Ok(()), copy)? {
            return Ok(false);
        }
        if self.units.is_empty() {
            return sync_folder(folder).map(|()| true);
        }
        let units = Ranges::from_iter(self.units.iter().map(|it| it.new));
        let writer = ShardWriter::create(shard, manifest, (0, None), &units, 1)?;
        let stored = |unit: &CarriedUnit| self.stored.unit(unit.old).expect("it is located");
        let (mut order, rows) = (self.units.clone(), Mutex::new(Vec::new()));
        order.sort_by_key(|unit| stored(unit).shard);
        let start = || {
            let mut reader = UnitReader::new(context.paths, &self.from, &self.stored);
            reader.cache_bytes = context.pool.bytes_per_thread() / 4;
            Ok((reader, UnitResults::default()))
        };
        let is_whole = context.pool.for_each(order.len(), start, |(reader, results), at| {
            let (CarriedUnit { new, note, .. }, stored) = (order[at], stored(&order[at]));
            if let Err(error) = self.read(reader, stored, results) {
                return reader.check_is_damage(stored, &error);
            }
            let columns = Vec::from_iter(results.0.iter().map(|bytes| &**bytes));
            let LedgerRow { masked, contributed, .. } = stored.entry;
            let row =
                writer.store(new, &columns, &results.1, masked as usize, Reasons::default())?;
            writer.note_input(new, note)?;
            lock(&rows).push((new, LedgerRow { contributed, ..row }));
            Ok(())
        })?;
        sync_folder(folder)?;
        writer.commit(&lock(&rows)).map(|()| is_whole)
    }

    fn read(
        &self,
        reader: &mut UnitReader<'_>,
        stored: StoredUnit<'_>,
        (columns, ragged): &mut UnitResults,
    ) -> Result<()> {
        let (shard, layout) = (reader.shard(stored.shard)?, &self.from.layout);
        columns.resize_with(layout.columns.len(), Buffer::default);
        ragged.resize(layout.ragged.len(), Vec::new());
        (0..).zip(columns).try_for_each(|(index, column)| shard.read(stored, index, column))?;
        (0..).zip(ragged).try_for_each(|(index, rows)| shard.read_rows(stored, index, rows))
    }

    fn copy_sums(
        &self,
        context: &TaskContext<'_>,
        shard: &Path,
        (name, units): &(String, Ranges),
    ) -> Result<()> {
        let opened = SumsFile::open(&context.paths.folder.join(name));
        let file = match opened.and_then(|file| file.check(1).map(|()| file)) {
            Err(error) if error.is_of_the_system() => {
                return Err(context.paths.cannot_read(name, &error));
            }
            Err(_) => return Ok(()),
            Ok(file) => file,
        };
        let mut label = SumsLabel::new(context.manifest, 0, UnitClass::Clean);
        label.units.clone_from(units);
        let path = &ShardName::new_sums(shard);
        let draft = file.copy(path, label, &self.groups)?;
        draft.put_in_place().map(drop).with_context(|| cannot_write(path))
    }
}
