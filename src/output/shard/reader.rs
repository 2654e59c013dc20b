//! Reading a shard, live or finished, sealed or not. Nothing is trusted without its checksum.

use std::fs::File;
use std::num::NonZeroU64;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{Advice, fadvise};

use super::check;
use super::old_sums::{self, OldRecords};
use super::ragged::RaggedTable;
use super::{
    ACTIVITY, Call, LedgerRow, OldRecord, OpenCall, Reasons, StoredUnit, TableOffsets, UnitList,
    activity, dataset_name, places, reasons,
};
use crate::array::{Buffer, DType, Ranges, Region, bytes_of, copy_region};
use crate::error::{Error, Result};
use crate::h5::{self, Plain};
use crate::output::format::{FORMAT_OF_SUMS_IN_FILES, check_file_format};
use crate::output::placed::{DraftReader, Place, PlacedDraft};
use crate::output::updates::InputNote;
use crate::output::{Compression, Manifest, OutputPaths, checked_json};
use crate::reduce::Accumulator;

/// A shard's bookkeeping.
pub(crate) struct ShardContents {
    /// By slot, rising.
    pub units: Vec<usize>,
    /// In the order of the slots.
    pub committed: UnitList,
    /// Units that were committed, but whose status or ledger row is damaged.
    pub spoiled: Ranges,
    pub open_calls: Vec<OpenCall>,
}

impl ShardContents {
    pub(crate) fn unit_runs(&self) -> Ranges {
        Ranges::of_rising(&self.units)
    }
}

enum Storage {
    /// Each column's offset and length.
    Flat(Vec<(u64, usize)>),
    Sealed {
        compression: Compression,
        datasets: Vec<hdf5::Dataset>,
        checksums: u64,
    },
}

/// Where one unit's box of one column lies.
enum BoxLocation {
    /// At this offset of the shard.
    Flat(u64),
    Sealed(Compression),
    /// With the number of the placed column.
    Placed(usize, Place),
}

pub(crate) struct ShardReader<'m> {
    manifest: &'m Manifest,
    pub parameter_set: usize,
    pub build: Option<String>,
    hdf5: hdf5::File,
    file: File,
    slot_count: usize,
    format: u64,
    tables: TableOffsets,
    storage: Storage,
    /// With the offset of the table of places.
    placed: Option<(Box<DraftReader<'m>>, u64)>,
    stored: Buffer,
    padded: Buffer,
}

/// What a shard says of the job that it belongs to.
pub(crate) struct ShardIdentity {
    pub format: u64,
    pub generation: String,
    pub digest: String,
    pub build: Option<String>,
}

pub(crate) fn shard_identity(path: &Path) -> Result<ShardIdentity> {
    identity(&h5::open(path)?)
}

fn identity(file: &hdf5::File) -> Result<ShardIdentity> {
    Ok(ShardIdentity {
        format: check_file_format(file)?,
        generation: h5::read_tag(file, "generation")?,
        digest: h5::read_tag(file, "fingerprint")?,
        build: h5::read_tag(file, "build").ok(),
    })
}

/// A contiguous dataset's offset and length.
fn extent_of(file: &hdf5::File, name: &str) -> Result<(u64, usize)> {
    let dataset = file.dataset(name).plain()?;
    Ok((h5::stored_offset_of(&dataset)?, dataset.size()))
}

impl<'m> ShardReader<'m> {
    pub(crate) fn open(path: &Path, manifest: &'m Manifest) -> Result<Self> {
        let (hdf5, file) = h5::open_with_descriptor(path)?;
        let ShardIdentity { format, generation, digest, build } = identity(&hdf5)?;
        let parameter_set = manifest.set_with(&generation, &digest)?;
        let (layout, slot_count) = (&manifest.layout, hdf5.dataset("units").plain()?.size());
        let tables =
            TableOffsets::locate(manifest, slot_count, |name, _, _| Ok(extent_of(&hdf5, name)?.0))?;
        let sealed = hdf5.link_exists("sealed");
        let names = layout.columns.iter().map(|column| dataset_name(column, sealed));
        let storage = if sealed {
            Storage::Sealed {
                compression: h5::read_tag(&hdf5, "compression")?.parse()?,
                datasets: names.map(|name| hdf5.dataset(&name).plain()).collect::<Result<_>>()?,
                checksums: extent_of(&hdf5, "chunk_checksums")?.0,
            }
        } else {
            Storage::Flat(names.map(|name| extent_of(&hdf5, &name)).collect::<Result<_>>()?)
        };
        let mut placed = None;
        if hdf5.link_exists(places::DRAFT) {
            let (offset, len) = extent_of(&hdf5, places::DRAFT)?;
            let mut bytes = vec![0; len];
            file.read_exact_at(&mut bytes, offset)?;
            let draft = checked_json::decode(&bytes)?;
            let reader = DraftReader::new(OutputPaths::of_shard(path), layout, draft);
            placed = Some((Box::new(reader), extent_of(&hdf5, places::TABLE)?.0));
        }
        let (stored, padded) = Default::default();
        Ok(Self {
            manifest,
            parameter_set,
            build,
            hdf5,
            file,
            slot_count,
            format,
            tables,
            storage,
            placed,
            stored,
            padded,
        })
    }

    /// It may keep so much of placed chunks that several units share.
    pub(crate) fn with_cache(mut self, bytes: usize) -> Self {
        self.placed.iter_mut().for_each(|(reader, _)| reader.cache_bytes = bytes);
        self
    }

    pub(crate) fn draft(&self) -> Option<&PlacedDraft> {
        self.placed.as_ref().map(|(reader, _)| &reader.draft)
    }

    /// Where a committed unit's box of the placed column `number` lies.
    pub(crate) fn place(&self, stored: StoredUnit<'_>, number: usize) -> Result<Place> {
        let (reader, table) = self.placed.as_ref().expect("it has placed columns");
        let (layout, columns) = (&self.manifest.layout, &reader.draft.placement.columns);
        let cell = layout.grid.cell_of(stored.unit);
        let region = layout.columns[columns[number].index].region(&layout.grid, &cell);
        let entry = table + 8 * (stored.slot * columns.len() + number) as u64;
        places::read(&self.file, entry, &columns[number], &region)
    }

    fn locate(&self, stored: StoredUnit<'_>, index: usize) -> Result<BoxLocation> {
        let column = &self.manifest.layout.columns[index];
        Ok(match (self.draft().and_then(|it| it.placement.number_of(index)), &self.storage) {
            (Some(number), _) => match self.place(stored, number)? {
                Place::Shard(offset) => BoxLocation::Flat(offset),
                place => BoxLocation::Placed(number, place),
            },
            (None, Storage::Flat(extents)) => {
                let before = stored.first_element(column) * column.dtype.size();
                BoxLocation::Flat(extents[index].0 + before as u64)
            }
            (None, &Storage::Sealed { compression, .. }) => BoxLocation::Sealed(compression),
        })
    }

    /// Tells the system that a unit's box of column `index`, of so many bytes, will not be read soon.
    pub(crate) fn drop_from_cache(&self, stored: StoredUnit<'_>, index: usize, bytes: usize) {
        if let Ok(BoxLocation::Flat(offset)) = self.locate(stored, index) {
            _ = fadvise(&self.file, offset, NonZeroU64::new(bytes as u64), Advice::DontNeed);
        }
    }

    fn draft_reader(&mut self) -> &mut DraftReader<'m> {
        &mut self.placed.as_mut().expect("it has placed columns").0
    }

    /// Whether a unit's box of column `index` lies outside the shard.
    pub(crate) fn is_placed(&self, stored: StoredUnit<'_>, index: usize) -> Result<bool> {
        Ok(matches!(self.locate(stored, index)?, BoxLocation::Placed(..)))
    }

    /// Checks a unit's box of column `index` without decoding it. `false` if that cannot be done.
    pub(crate) fn check_as_stored(&mut self, stored: StoredUnit<'_>, index: usize) -> Result<bool> {
        let BoxLocation::Placed(number, Place::Chunks(chunks)) = self.locate(stored, index)? else {
            return Ok(false);
        };
        Ok(self.draft_reader().check(number, chunks).transpose()?.is_some())
    }

    pub(crate) fn contents(&self) -> Result<ShardContents> {
        let (layout, units) = (&self.manifest.layout, self.units()?);
        self.manifest.check_has_unit(units.last().copied())?;
        // Status first: in a live shard, what it vouches for was written before it.
        let mut status = vec![0; units.len()];
        self.file.read_exact_at(&mut status, self.tables.status)?;
        // Most of a stopped run's slots are unused, and they should cost a resume nothing.
        let unused = status.rchunks(64).take_while(|part| **part == [0; 64][..part.len()]);
        status.truncate(units.len() - unused.map(<[u8]>::len).sum::<usize>());
        let mut ledger = vec![0_u32; status.len() * LedgerRow::words(layout)];
        self.file.read_exact_at(bytemuck::cast_slice_mut(&mut ledger), self.tables.ledger)?;

        let (mut spoiled, mut indices_before) = (Ranges::default(), 0);
        let mut committed =
            UnitList::with_capacity(layout, status.iter().filter(|&&status| status != 0).count());
        let rows = ledger.chunks(LedgerRow::words(layout));
        for (slot, (row, indices)) in
            rows.zip(layout.grid.lengths(units.iter().copied())).enumerate()
        {
            let unit = units[slot];
            match LedgerRow::from_row(self.manifest, unit, row) {
                Some(entry) if entry.status() == status[slot] => {
                    let positions = layout.status().elements(1, indices) as u32;
                    committed.push(StoredUnit {
                        unit,
                        shard: 0,
                        slot,
                        positions,
                        indices_before,
                        entry,
                    });
                }
                _ if status[slot] != 0 => spoiled.push(unit..unit + 1),
                _ => {}
            }
            indices_before += indices;
        }

        let open_calls = self.open_calls(&units)?;
        Ok(ShardContents { units, committed, spoiled, open_calls })
    }

    /// By slot, if the job keeps any.
    pub(crate) fn input_notes(&self) -> Result<Vec<InputNote>> {
        let Some(offset) = self.tables.inputs else { return Ok(Vec::new()) };
        let mut notes = vec![InputNote::default(); self.slot_count];
        self.file.read_exact_at(bytemuck::cast_slice_mut(&mut notes), offset)?;
        Ok(notes)
    }

    fn units(&self) -> Result<Vec<usize>> {
        let mut units = vec![0_u64; self.slot_count];
        let (list, whole) = (self.hdf5.dataset("units").plain()?, Region::whole(&[units.len()]));
        h5::read_region(&list, DType::U64, &whole, bytemuck::cast_slice_mut(&mut units))?;
        let checksum: u32 =
            self.hdf5.attr("units_checksum").and_then(|found| found.read_scalar()).plain()?;
        if checksum != crc32fast::hash(bytes_of(&units)) {
            return Err(Error::io("its list of units is damaged"));
        }
        Ok(bytemuck::allocation::try_cast_vec(units)
            .unwrap_or_else(|(_, units)| units.into_iter().map(|unit| unit as usize).collect()))
    }

    /// The table has no checksum, so only calls that can have been made are believed.
    fn open_calls(&self, units: &[usize]) -> Result<Vec<OpenCall>> {
        if !self.hdf5.link_exists(ACTIVITY) {
            return Ok(Vec::new());
        }
        let (offset, len) = extent_of(&self.hdf5, ACTIVITY)?;
        let mut calls = activity::open_calls(&self.file, offset, len)?;
        calls.retain(|open| {
            let positions = || self.manifest.layout.positions_in(open.unit);
            units.binary_search(&open.unit).is_ok()
                && !matches!(open.call, Call::Alone(place) if place >= positions())
        });
        Ok(calls)
    }

    fn old_records(&self) -> Result<Option<OldRecords<'_>>> {
        if self.format >= FORMAT_OF_SUMS_IN_FILES {
            return Ok(None);
        }
        let (offset, len) = extent_of(&self.hdf5, old_sums::DATASET)?;
        let (reductions, slots) = (&self.manifest.layout.reductions, self.slot_count);
        Ok((len > 0).then_some(OldRecords { file: &self.file, offset, reductions, slots }))
    }

    /// The sums that an earlier release has stored in it, each with the units that it covers.
    pub(crate) fn old_sums(&self, contents: &ShardContents) -> Result<Vec<(OldRecord, Ranges)>> {
        self.old_records()?.map_or(Ok(Vec::new()), |records| records.list(&contents.units))
    }

    pub(crate) fn add_old_sums(&self, record: OldRecord, sums: &Accumulator) -> Result<()> {
        self.old_records()?.ok_or_else(|| Error::io("it has no accumulator"))?.add(record, sums)
    }

    pub(crate) fn read_reasons(&self, stored: StoredUnit<'_>) -> Result<Reasons> {
        reasons::read(&self.file, self.tables.reasons, stored)
    }

    pub(super) fn ragged_table(&self) -> RaggedTable<'_> {
        self.tables.ragged_table(&self.file, &self.manifest.layout)
    }

    /// Gives `visit` a committed unit's rows of ragged result `index`, piece by piece, each with its
    /// offset among them. They are known to be sound only at the end. The outer error is `visit`'s.
    pub(crate) fn visit_rows(
        &self,
        stored: StoredUnit<'_>,
        index: usize,
        visit: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<Result<()>> {
        self.ragged_table().read(stored, index, visit)
    }

    /// Replaces `target` by all those rows.
    pub(crate) fn read_rows(
        &self,
        stored: StoredUnit<'_>,
        index: usize,
        target: &mut Vec<u8>,
    ) -> Result<()> {
        *target = Vec::new();
        self.visit_rows(stored, index, |_, piece| {
            target.extend_from_slice(piece);
            Ok(())
        })?
    }

    /// Checks a committed unit's rows of every ragged result.
    pub(crate) fn check_rows(&self, stored: StoredUnit<'_>) -> Result<()> {
        let mut results = 0..self.manifest.layout.ragged.len();
        results.try_for_each(|index| self.visit_rows(stored, index, |_, _| Ok(()))?)
    }

    /// The length of each column's dataset, unless it is sealed.
    pub(crate) fn flat_lengths(&self) -> Vec<usize> {
        match &self.storage {
            Storage::Flat(extents) => extents.iter().map(|&(_, len)| len).collect(),
            Storage::Sealed { .. } => Vec::new(),
        }
    }

    /// How its chunks are compressed, if it is sealed.
    pub(crate) fn compression(&self) -> Option<Compression> {
        match self.storage {
            Storage::Flat(_) => None,
            Storage::Sealed { compression, .. } => Some(compression),
        }
    }

    /// A sealed shard's chunk as it is stored, with its filter mask.
    pub(crate) fn read_stored_chunk(&mut self, slot: usize, index: usize) -> Result<(u32, &[u8])> {
        let Storage::Sealed { datasets, checksums, .. } = &self.storage else {
            return Err(Error::io("it is not sealed"));
        };
        let layout = &self.manifest.layout;
        let column = &layout.columns[index];
        let mut start = vec![0; 1 + column.axes.len()];
        start[0] = slot;
        let mask = h5::read_chunk(
            &datasets[index],
            &start,
            column.chunk_bytes(&layout.grid),
            &mut self.stored,
        )?;
        let mut checksum = [0; 4];
        self.file.read_exact_at(
            &mut checksum,
            checksums + 4 * (slot * layout.columns.len() + index) as u64,
        )?;
        // The mask lies in the chunk index, which HDF5 does not checksum.
        check(&self.stored, u32::from_ne_bytes(checksum) ^ mask).map(|()| (mask, &*self.stored))
    }

    /// Reads a committed unit's box of column `index`.
    pub(crate) fn read(
        &mut self,
        stored: StoredUnit<'_>,
        index: usize,
        target: &mut Buffer,
    ) -> Result<()> {
        let layout = &self.manifest.layout;
        let (column, grid) = (&layout.columns[index], &layout.grid);
        let region = column.region(grid, &grid.cell_of(stored.unit));
        let (part, size) = (Region::whole(&region.shape), column.dtype.size());
        let target = target.reuse(part.len() * size);
        match self.locate(stored, index)? {
            _ if target.is_empty() => {}
            BoxLocation::Flat(offset) => self.file.read_exact_at(target, offset)?,
            BoxLocation::Placed(number, place) => {
                self.draft_reader().read((number, &place), &region, target)?
            }
            BoxLocation::Sealed(compression) => {
                let (mask, _) = self.read_stored_chunk(stored.slot, index)?;
                compression.decode(
                    size,
                    mask,
                    &self.stored,
                    self.padded.reuse(column.chunk_bytes(grid)),
                )?;
                copy_region(
                    &part,
                    (&self.padded, &Region::whole(&column.chunk(grid))),
                    (target, &part),
                    size,
                );
            }
        }
        check(target, stored.entry.checksums[index])
    }

    /// Reads a box of a unit that holds `part`, and returns it. Only a whole unit is checked.
    pub(crate) fn read_around(
        &mut self,
        stored: StoredUnit<'_>,
        index: usize,
        part: &Region,
        target: &mut Buffer,
    ) -> Result<Region> {
        /// Skipping less than this costs more than reading it.
        const SHORT_BYTES: usize = 8 << 10;
        let (column, grid) = (&self.manifest.layout.columns[index], &self.manifest.layout.grid);
        let (unit, size) = (column.region(grid, &grid.cell_of(stored.unit)), column.dtype.size());
        let is_short = |axis| unit.shape[axis..].iter().product::<usize>() * size <= SHORT_BYTES;
        let wide = |axis| if is_short(axis) { unit.range(axis) } else { part.range(axis) };
        let wide: Region = (0..unit.shape.len()).map(wide).collect();
        let first = match self.locate(stored, index)? {
            BoxLocation::Flat(offset) if wide != unit => offset,
            BoxLocation::Placed(number, place) if wide != unit => {
                let target = target.reuse(wide.len() * size);
                return self.draft_reader().read((number, &place), &wide, target).map(|()| wide);
            }
            _ => return self.read(stored, index, target).map(|()| unit),
        };
        let mut rest = target.reuse(wide.len() * size);
        wide.try_for_each_run(&unit, |run| {
            let bytes = rest.split_off_mut(..run.len() * size).expect("runs fill the box");
            self.file.read_exact_at(bytes, first + (run.start * size) as u64)
        })?;
        Ok(wide)
    }
}
