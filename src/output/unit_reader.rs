//! Reading results from whichever shards hold them, with one shard open at a time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::shard::{Reasons, ShardReader, StoredUnit, UnitList};
use super::{Manifest, OutputPaths};
use crate::array::{Buffer, Ranges, Region, copy_region, fill_with};
use crate::error::{Error, Result};

const USUAL_CACHE_BYTES: usize = 128 << 20;

/// Knows where the results of some units lie.
pub(crate) trait UnitIndex: Sync {
    fn unit(&self, unit: usize) -> Option<StoredUnit<'_>>;
    fn shard_name(&self, shard: usize) -> &str;
}

/// The part of an index that another rank needs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LocatedUnits {
    shard_names: BTreeMap<usize, String>,
    /// In rising order.
    units: UnitList,
}

impl LocatedUnits {
    /// `units` are in rising order, and in shards that `index` knows.
    pub(crate) fn new<'a>(
        index: &impl UnitIndex,
        units: impl IntoIterator<Item = StoredUnit<'a>>,
    ) -> Self {
        let (units, mut shard_names) = (UnitList::from_iter(units), BTreeMap::new());
        for shard in units.iter().map(|stored| stored.shard) {
            shard_names.entry(shard).or_insert_with(|| index.shard_name(shard).to_owned());
        }
        Self { shard_names, units }
    }

    pub(crate) fn only(&self, units: &Ranges) -> Self {
        Self::new(self, self.units.iter().filter(|stored| units.contains(stored.unit)))
    }

    pub(super) fn list(&self) -> &UnitList {
        &self.units
    }

    /// Places in the list, shard by shard, so that a reader opens each shard once.
    pub(super) fn by_shard(&self) -> Vec<u32> {
        let mut places: Vec<_> = (0..self.units.len() as u32).collect();
        places.sort_by_key(|&place| self.units.at(place as usize).shard);
        places
    }
}

impl UnitIndex for LocatedUnits {
    fn unit(&self, unit: usize) -> Option<StoredUnit<'_>> {
        self.units.find(unit)
    }

    fn shard_name(&self, shard: usize) -> &str {
        &self.shard_names[&shard]
    }
}

pub(crate) struct UnitReader<'a> {
    paths: &'a OutputPaths,
    manifest: &'a Manifest,
    index: &'a dyn UnitIndex,
    open: Option<(usize, ShardReader<'a>)>,
    unit: Buffer,
    /// What may be kept of placed chunks that several units share.
    pub cache_bytes: usize,
}

impl<'a> UnitReader<'a> {
    pub(crate) fn new(
        paths: &'a OutputPaths,
        manifest: &'a Manifest,
        index: &'a dyn UnitIndex,
    ) -> Self {
        Self {
            paths,
            manifest,
            index,
            open: None,
            unit: Buffer::default(),
            cache_bytes: USUAL_CACHE_BYTES,
        }
    }

    pub(crate) fn shard(&mut self, number: usize) -> Result<&mut ShardReader<'a>> {
        self.open.take_if(|(shard, _)| *shard != number);
        match &mut self.open {
            Some((_, reader)) => Ok(reader),
            closed => {
                let path = self.paths.folder.join(self.index.shard_name(number));
                let reader = ShardReader::open(&path, self.manifest)?.with_cache(self.cache_bytes);
                Ok(&mut closed.insert((number, reader)).1)
            }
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

    /// As [`UnitReader::read`], where the values are not needed.
    pub(crate) fn check(
        &mut self,
        stored: StoredUnit<'_>,
        column: usize,
        skips_placed: bool,
    ) -> Result<()> {
        let shard = self.shard(stored.shard)?;
        if skips_placed && shard.is_placed(stored, column)?
            || shard.check_as_stored(stored, column)?
        {
            return Ok(());
        }
        self.read(stored, column).map(drop)
    }

    /// Any box of a column. Pending units read as the fill; the error is the first damaged one.
    pub(crate) fn assemble(
        &mut self,
        index: usize,
        region: &Region,
        target: &mut [u8],
    ) -> Result<(), (StoredUnit<'a>, Error)> {
        self.assemble_from(index, region, target, false)
    }

    /// With `in_parts` it reads only what it needs of each unit, and so checks no checksum.
    pub(crate) fn assemble_from(
        &mut self,
        index: usize,
        region: &Region,
        target: &mut [u8],
        in_parts: bool,
    ) -> Result<(), (StoredUnit<'a>, Error)> {
        let layout = &self.manifest.layout;
        let (column, grid) = (&layout.columns[index], &layout.grid);
        if target.is_empty() {
            return Ok(());
        }
        for cell in column.cells_touching(grid, region).pieces(1) {
            let held = column.region(grid, &cell.start);
            let part = held.intersection(region).expect("the cell touches the region");
            let mut unit = std::mem::take(&mut self.unit);
            let read = match self.index.unit(grid.unit_at(&cell.start)) {
                None => {
                    let values = unit.reuse(part.len() * column.dtype.size());
                    fill_with(values, &column.fill_bytes());
                    part.clone()
                }
                Some(stored) => {
                    let wanted = if in_parts { &part } else { &held };
                    let shard = self.shard(stored.shard);
                    let read =
                        shard.and_then(|it| it.read_around(stored, index, wanted, &mut unit));
                    read.map_err(|error| (stored, error))?
                }
            };
            copy_region(&part, (&unit, &read), (target, region), column.dtype.size());
            self.unit = unit;
        }
        Ok(())
    }

    /// Lets a failed read count as damage, unless the system has failed, which says nothing of the data.
    pub(super) fn check_is_damage(&self, stored: StoredUnit<'_>, error: &Error) -> Result<()> {
        match error.is_of_the_system() {
            true => Err(self.paths.cannot_read(self.index.shard_name(stored.shard), error)),
            false => Ok(()),
        }
    }
}
