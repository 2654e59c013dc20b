//! Reading results from whichever shards hold them, with one shard open at a time.

use std::sync::Mutex;

use super::shard::ShardReader;
use super::survey::Origin;
use super::{Crew, Damage, Survey};
use crate::array::{Buffer, Region, copy_region, fill_with};
use crate::error::Result;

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

    /// One unit's box of a column, checked against its checksum.
    pub(crate) fn read(&mut self, origin: Origin, column: usize) -> Result<&[u8]> {
        let (contents, mut unit) =
            (&self.survey.shards[origin.shard].contents, std::mem::take(&mut self.unit));
        let read = self
            .shard(origin)
            .and_then(|shard| shard.read(contents, origin.slot, column, &mut unit));
        self.unit = unit;
        read.map(|()| &*self.unit)
    }

    /// Any box of a column. Pending units read as the fill; the error is the first damaged one.
    pub(crate) fn assemble(
        &mut self,
        index: usize,
        region: &Region,
        target: &mut [u8],
    ) -> Result<(), Origin> {
        let layout = &self.survey.manifest.layout;
        let (column, grid) = (&layout.columns[index], &layout.grid);
        fill_with(target, &column.dtype.fill_bytes());
        if target.is_empty() {
            return Ok(());
        }
        for cell in column.cells_touching(grid, region).pieces(1) {
            let Some(origin) = self.survey.origins[grid.unit_at(&cell.start)] else { continue };
            let held = column.region(grid, &cell.start);
            let part = held.intersection(region).expect("the cell touches the region");
            let values = self.read(origin, index).map_err(|_| origin)?;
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

    pub(crate) fn add(&self, origin: Origin) {
        let shard = &self.survey.shards[origin.shard];
        let mut damage = self.damage.lock().expect("never poisoned");
        damage
            .units
            .entry(shard.name.clone())
            .or_default()
            .insert(shard.contents.slots.units()[origin.slot]);
    }

    pub(crate) fn into_damage(self) -> Damage {
        self.damage.into_inner().expect("never poisoned")
    }
}

/// Reads the complete units of the shards that `wanted` picks. `None` if the crew was stopped.
pub(crate) fn check_units(
    survey: &Survey<'_>,
    crew: Crew<'_>,
    wanted: impl Fn(&str) -> bool,
) -> Result<Option<Damage>> {
    let mut units = survey.by_shard();
    units.retain(|(origin, _)| wanted(&survey.shards[origin.shard].name));
    let (findings, columns) = (Findings::new(survey), survey.manifest.layout.columns.len());
    let finished = crew.for_each(
        units.len(),
        || Ok(UnitReader::new(survey)),
        |reader, number| {
            let (origin, _) = units[number];
            let entry = survey.entry(origin);
            let reasons_are_sound = entry.failed == 0
                || reader
                    .shard(origin)
                    .and_then(|shard| shard.read_failures(origin.slot, entry))
                    .is_ok();
            if !reasons_are_sound || (0..columns).any(|column| reader.read(origin, column).is_err())
            {
                findings.add(origin);
            }
            Ok(())
        },
    )?;
    Ok(finished.then(|| findings.into_damage()))
}
