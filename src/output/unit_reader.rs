//! Reading results from whichever shards hold them, with one shard open at a time.

use std::sync::Mutex;

use super::shard::{Reasons, ShardReader, StoredUnit, UnitTable};
use super::survey::Shard;
use super::{Crew, Damage, Survey};
use crate::array::{Buffer, Region, copy_region, fill_with};
use crate::error::{Error, Result};

pub(crate) struct UnitReader<'a> {
    survey: &'a Survey<'a>,
    open: Option<(usize, ShardReader<'a>)>,
    unit: Buffer,
}

impl<'a> UnitReader<'a> {
    pub(crate) fn new(survey: &'a Survey<'a>) -> Self {
        Self { survey, open: None, unit: Buffer::default() }
    }

    pub(crate) fn shard(&mut self, number: usize) -> Result<&mut ShardReader<'a>> {
        self.open.take_if(|(shard, _)| *shard != number);
        match &mut self.open {
            Some((_, reader)) => Ok(reader),
            closed => Ok(&mut closed.insert((number, self.survey.open(number)?)).1),
        }
    }

    pub(crate) fn reasons(&mut self, stored: StoredUnit<'_>) -> Result<Reasons> {
        self.shard(stored.shard)?.read_reasons(stored)
    }

    /// One unit's box of a column, checked against its checksum.
    pub(crate) fn read(&mut self, stored: StoredUnit<'_>, column: usize) -> Result<&[u8]> {
        let mut unit = std::mem::take(&mut self.unit);
        let read = self.shard(stored.shard).and_then(|shard| shard.read(stored, column, &mut unit));
        self.unit = unit;
        read.map(|()| &*self.unit)
    }

    /// Any box of a column. Pending units read as the fill; the error is the first damaged one.
    pub(crate) fn assemble(
        &mut self,
        index: usize,
        region: &Region,
        target: &mut [u8],
    ) -> Result<(), (StoredUnit<'a>, Error)> {
        let layout = &self.survey.manifest.layout;
        let (column, grid) = (&layout.columns[index], &layout.grid);
        fill_with(target, &column.dtype.fill_bytes());
        if target.is_empty() {
            return Ok(());
        }
        for cell in column.cells_touching(grid, region).pieces(1) {
            let Some(stored) = self.survey.results.get(grid.unit_at(&cell.start)) else { continue };
            let held = column.region(grid, &cell.start);
            let part = held.intersection(region).expect("the cell touches the region");
            let values = self.read(stored, index).map_err(|error| (stored, error))?;
            copy_region(&part, (values, &held), (target, region), column.dtype.size());
        }
        Ok(())
    }
}

/// Damage that threads find while they read.
pub(crate) struct Findings<'a> {
    survey: &'a Survey<'a>,
    damage: Mutex<Damage>,
}

impl<'a> Findings<'a> {
    pub(crate) fn new(survey: &'a Survey<'a>) -> Self {
        Self { survey, damage: Mutex::default() }
    }

    /// An error of the system says nothing of the data, so it is passed on.
    pub(crate) fn add(&self, stored: StoredUnit<'_>, error: Error) -> Result<()> {
        let name = &self.survey.shards[stored.shard].name;
        if error.is_of_the_system() {
            return Err(self.survey.cannot_read(name, &error));
        }
        let mut damage = self.damage.lock().expect("never poisoned");
        damage.units.entry(name.clone()).or_default().insert(stored.unit);
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.damage.lock().expect("never poisoned").is_empty()
    }

    pub(crate) fn into_damage(self) -> Damage {
        self.damage.into_inner().expect("never poisoned")
    }
}

/// Reads the complete units of the shards that `wanted` picks. `None` if the crew was stopped.
pub(crate) fn check_units(
    survey: &Survey<'_>,
    crew: Crew<'_>,
    wanted: impl Fn(&Shard) -> bool,
) -> Result<Option<Damage>> {
    check(survey, crew, &survey.results, |stored| wanted(&survey.shards[stored.shard]))
}

/// Reads the results that a retry with other parameters will copy from.
pub(crate) fn check_earlier_results(survey: &Survey<'_>, crew: Crew<'_>) -> Result<Option<Damage>> {
    check(survey, crew, &survey.earlier, |_| true)
}

fn check(
    survey: &Survey<'_>,
    crew: Crew<'_>,
    table: &UnitTable,
    wanted: impl Fn(&StoredUnit<'_>) -> bool,
) -> Result<Option<Damage>> {
    let units = table.by_shard(wanted);
    let (findings, columns) = (Findings::new(survey), survey.manifest.layout.columns.len());
    let start = || Ok(UnitReader::new(survey));
    let finished = crew.for_each(units.len(), start, |reader, number| {
        let stored = table.get(units[number] as usize).expect("it was listed");
        let read = reader.reasons(stored).and_then(|_| {
            (0..columns).try_for_each(|column| reader.read(stored, column).map(drop))
        });
        read.or_else(|error| findings.add(stored, error))
    })?;
    Ok(finished.then(|| findings.into_damage()))
}
