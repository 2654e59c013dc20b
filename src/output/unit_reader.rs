//! Reading results from whichever shards hold them, with one shard open at a time.

use std::sync::Mutex;

use super::shard::{Reasons, ShardReader};
use super::survey::{Origin, Shard};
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

    pub(crate) fn shard(&mut self, origin: Origin) -> Result<&mut ShardReader<'a>> {
        self.open.take_if(|(shard, _)| *shard != origin.shard);
        match &mut self.open {
            Some((_, reader)) => Ok(reader),
            closed => Ok(&mut closed.insert((origin.shard, self.survey.open(origin.shard)?)).1),
        }
    }

    pub(crate) fn reasons(&mut self, origin: Origin) -> Result<Reasons> {
        let stored = self.survey.stored(origin);
        self.shard(origin)?.read_reasons(stored)
    }

    /// One unit's box of a column, checked against its checksum.
    pub(crate) fn read(&mut self, origin: Origin, column: usize) -> Result<&[u8]> {
        let (stored, mut unit) = (self.survey.stored(origin), std::mem::take(&mut self.unit));
        let read = self.shard(origin).and_then(|shard| shard.read(stored, column, &mut unit));
        self.unit = unit;
        read.map(|()| &*self.unit)
    }

    /// Any box of a column. Pending units read as the fill; the error is the first damaged one.
    pub(crate) fn assemble(
        &mut self,
        index: usize,
        region: &Region,
        target: &mut [u8],
    ) -> Result<(), (Origin, Error)> {
        let layout = &self.survey.manifest.layout;
        let (column, grid) = (&layout.columns[index], &layout.grid);
        fill_with(target, &column.dtype.fill_bytes());
        if target.is_empty() {
            return Ok(());
        }
        for cell in column.cells_touching(grid, region).pieces(1) {
            let Some(origin) = self.survey.origin(grid.unit_at(&cell.start)) else { continue };
            let held = column.region(grid, &cell.start);
            let part = held.intersection(region).expect("the cell touches the region");
            let values = self.read(origin, index).map_err(|error| (origin, error))?;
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
    pub(crate) fn add(&self, origin: Origin, error: Error) -> Result<()> {
        let name = &self.survey.shards[origin.shard].name;
        if error.is_of_the_system() {
            return Err(self.survey.cannot_read(name, &error));
        }
        let mut damage = self.damage.lock().expect("never poisoned");
        damage.units.entry(name.clone()).or_default().insert(origin.unit);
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
    let mut origins: Vec<_> = survey.complete().map(|(_, origin)| origin).collect();
    origins.retain(|origin| wanted(&survey.shards[origin.shard]));
    check(survey, crew, origins)
}

/// Reads the results that a retry with other parameters will copy from.
pub(crate) fn check_earlier_results(survey: &Survey<'_>, crew: Crew<'_>) -> Result<Option<Damage>> {
    let origins = survey.earlier.iter().map(|(&unit, &(shard, _))| Origin { shard, unit });
    check(survey, crew, origins.collect())
}

fn check(survey: &Survey<'_>, crew: Crew<'_>, mut origins: Vec<Origin>) -> Result<Option<Damage>> {
    origins.sort_unstable();
    let (findings, columns) = (Findings::new(survey), survey.manifest.layout.columns.len());
    let start = || Ok(UnitReader::new(survey));
    let finished = crew.for_each(origins.len(), start, |reader, number| {
        let origin = origins[number];
        let read = reader.reasons(origin).and_then(|_| {
            (0..columns).try_for_each(|column| reader.read(origin, column).map(drop))
        });
        read.or_else(|error| findings.add(origin, error))
    })?;
    Ok(finished.then(|| findings.into_damage()))
}
