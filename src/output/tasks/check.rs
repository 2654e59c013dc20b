//! Reading units only to check them against their checksums.

use std::ops::Range;
use std::sync::Mutex;

use super::context::TaskContext;
use crate::array::{Buffer, DType, Region};
use crate::error::{Error, Result};
use crate::h5::{self, Plain};
use crate::output::{CHECKSUMS, Damage, LocatedUnits, UnitIndex, UnitReader};

const MOST_UNITS_IN_A_ROW: usize = 64;

/// Goes on past a damaged unit, so that one pass finds them all. `None` if it was stopped.
pub(super) fn in_shards(
    context: &TaskContext<'_>,
    units: &LocatedUnits,
    skips_placed: bool,
) -> Result<Option<Damage>> {
    let (places, damage) = (units.by_shard(), Mutex::new(Damage::default()));
    let start = || Ok(context.reader(units));
    let check = |reader: &mut UnitReader<'_>, place: u32| {
        let stored = units.list().at(place as usize);
        let mut columns = 0..context.manifest.layout.columns.len();
        let read = reader
            .reasons(stored)
            .and_then(|_| columns.try_for_each(|column| reader.check(stored, column, skips_placed)))
            .and_then(|()| reader.shard(stored.shard)?.check_rows(stored));
        if let Err(error) = read {
            reader.check_is_damage(stored, &error)?;
            let name = units.shard_name(stored.shard).to_owned();
            damage
                .lock()
                .expect("never poisoned")
                .units
                .entry(name)
                .or_default()
                .insert(stored.unit);
        }
        Ok(())
    };
    // Neighbours may share chunks, which a reader then checks once.
    let len = (places.len() / (4 * context.pool.threads())).clamp(1, MOST_UNITS_IN_A_ROW);
    let is_finished =
        context.pool.for_each(places.len().div_ceil(len), start, |reader, number| {
            places[number * len..].iter().take(len).try_for_each(|&place| check(reader, place))
        })?;
    Ok(is_finished.then(|| damage.into_inner().expect("never poisoned")))
}

/// Returns `false` if it was stopped or has failed.
pub(super) fn in_monolithic(
    context: &TaskContext<'_>,
    units: Range<usize>,
    columns: &[usize],
) -> bool {
    read_back(context, units, columns).unwrap_or_else(|error| {
        context.fail(error);
        false
    })
}

/// Reads the file as any other program would, and checks it against its own checksums.
fn read_back(context: &TaskContext<'_>, units: Range<usize>, columns: &[usize]) -> Result<bool> {
    let (file, layout) = (h5::open(&context.paths.monolithic)?, &context.manifest.layout);
    let rows: Region = [units.clone(), 0..layout.columns.len()].into_iter().collect();
    let (table, mut checksums) = (file.dataset(CHECKSUMS).plain()?, vec![0_u32; rows.len()]);
    h5::read_region(&table, DType::U32, &rows, bytemuck::cast_slice_mut(&mut checksums))?;
    let datasets = layout.columns.iter().map(|column| file.dataset(&column.path).plain());
    let datasets = datasets.collect::<Result<Vec<_>>>()?;
    let start = || Ok(Buffer::default());
    context.pool.for_each(units.len(), start, |values, row| {
        let cell = layout.grid.cell_of(units.start + row);
        for &index in columns {
            let column = &layout.columns[index];
            let region = column.region(&layout.grid, &cell);
            let values = values.reuse(region.len() * column.dtype.size());
            let read = h5::read_region(&datasets[index], column.dtype, &region, values);
            if read.as_ref().is_err_and(Error::is_of_the_system) {
                return read;
            }
            if read.is_err() || crc32fast::hash(values) != checksums[row * datasets.len() + index] {
                return Err(Error::io(format!("/{}{region} fails its checksum", column.path)));
            }
        }
        Ok(())
    })
}
