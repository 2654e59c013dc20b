//! Reading a shard, live or finished, sealed or not. Nothing is trusted without its checksum.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::coverage::Records;
use super::{Books, Coverage, Entry, Lot, Slots, dataset_name};
use crate::array::{Buffer, DType, Ranges, Region, bytes_of, copy_region};
use crate::error::{Error, Result};
use crate::h5::{self, Plain};
use crate::output::failures::REASON_BYTES;
use crate::output::format::check_file_format;
use crate::output::{Compression, Failure, Manifest};
use crate::reduce::Accumulator;

/// A shard's bookkeeping.
pub(crate) struct ShardContents {
    pub slots: Slots,
    /// By slot, the committed units.
    pub entries: Vec<Option<Entry>>,
    /// Slots that were committed, but whose status or ledger row is damaged.
    pub spoiled: Ranges,
    /// The whole accumulator records, newest first.
    pub coverages: Vec<Coverage>,
    /// How it is compressed, if it is sealed.
    pub sealed: Option<Compression>,
}

enum Storage {
    Flat { offsets: Vec<u64> },
    Sealed { compression: Compression, datasets: Vec<hdf5::Dataset>, checksums: u64 },
}

pub(crate) struct ShardReader<'m> {
    manifest: &'m Manifest,
    hdf5: hdf5::File,
    pub(super) file: File,
    slot_count: usize,
    pub(super) books: Books,
    storage: Storage,
    stored: Buffer,
    padded: Buffer,
}

/// The generation and the fingerprint's digest that a shard carries.
pub(crate) fn shard_identity(path: &Path) -> Result<(String, String)> {
    identity(&h5::open(path)?)
}

fn identity(file: &hdf5::File) -> Result<(String, String)> {
    check_file_format(file)?;
    Ok((h5::read_tag(file, "generation")?, h5::read_tag(file, "fingerprint")?))
}

fn offset_of(file: &hdf5::File, name: &str) -> Result<u64> {
    h5::offset_of(&file.dataset(name).plain()?)
}

impl<'m> ShardReader<'m> {
    pub(crate) fn open(path: &Path, manifest: &'m Manifest) -> Result<Self> {
        let (hdf5, file) = h5::open_with_descriptor(path)?;
        if identity(&hdf5)? != (manifest.generation.clone(), manifest.digest().to_owned()) {
            return Err(Error::io("it belongs to another job"));
        }
        let (layout, slot_count) = (&manifest.layout, hdf5.dataset("units").plain()?.size());
        let books = Books::locate(layout, slot_count, |name, _, _| offset_of(&hdf5, name))?;
        let sealed = hdf5.link_exists("sealed");
        let names = layout.columns.iter().map(|column| dataset_name(column, sealed));
        let storage = if sealed {
            Storage::Sealed {
                compression: h5::read_tag(&hdf5, "compression")?.parse()?,
                datasets: names.map(|name| hdf5.dataset(&name).plain()).collect::<Result<_>>()?,
                checksums: offset_of(&hdf5, "chunk_checksums")?,
            }
        } else {
            Storage::Flat {
                offsets: names.map(|name| offset_of(&hdf5, &name)).collect::<Result<_>>()?,
            }
        };
        let (stored, padded) = Default::default();
        Ok(Self { manifest, hdf5, file, slot_count, books, storage, stored, padded })
    }

    pub(crate) fn contents(&self) -> Result<ShardContents> {
        let (layout, count) = (&self.manifest.layout, self.slot_count);
        let mut units = vec![0_u64; count];
        let list = self.hdf5.dataset("units").plain()?;
        h5::read_region(
            &list,
            DType::U64,
            &Region::whole(&[count]),
            bytemuck::cast_slice_mut(&mut units),
        )?;
        let checksum: u32 =
            self.hdf5.attr("units_checksum").and_then(|found| found.read_scalar()).plain()?;
        if checksum != crc32fast::hash(bytes_of(&units)) {
            return Err(Error::io("its list of units is damaged"));
        }
        let slots = Slots::new(&layout.grid, units.into_iter().map(|unit| unit as usize).collect());

        // Status first: in a live shard, what it vouches for was written before it.
        let mut status = vec![0; count];
        self.file.read_exact_at(&mut status, self.books.status)?;
        let mut ledger = vec![0_u32; count * Entry::words(layout)];
        self.file.read_exact_at(bytemuck::cast_slice_mut(&mut ledger), self.books.ledger)?;
        let rows = slots.units().iter().zip(ledger.chunks(Entry::words(layout))).zip(&status);
        let entry = |((&unit, row), &status)| {
            let entry = Entry::from_row(&self.manifest.generation, unit, row);
            entry.filter(|entry: &Entry| entry.status() == status)
        };
        let entries: Vec<_> = rows.map(entry).collect();
        let spoiled =
            (0..count).filter(|&slot| status[slot] != 0 && entries[slot].is_none()).collect();

        let mut coverages = Vec::new();
        for lot in Lot::BOTH.into_iter().filter(|_| !layout.reductions.is_empty()) {
            for parity in 0..2 {
                coverages.extend(self.records().read(lot, parity, |_| {})?);
            }
        }
        coverages.sort_by_key(|coverage| std::cmp::Reverse(coverage.sequence));
        Ok(ShardContents { slots, entries, spoiled, coverages, sealed: self.compression() })
    }

    pub(super) fn records(&self) -> Records<'_> {
        let (layout, slots) = (&self.manifest.layout, self.slot_count);
        Records { file: &self.file, offset: self.books.accumulators, layout, slots }
    }

    /// Replaces `accumulator` by the stored one, which must still be the one that `coverage` describes.
    pub(crate) fn read_accumulator(
        &self,
        coverage: &Coverage,
        accumulator: &mut Accumulator,
    ) -> Result<()> {
        let mut filled = 0;
        let found = self.records().read(coverage.lot, coverage.sequence, |piece| {
            accumulator.bytes_mut()[filled..][..piece.len()].copy_from_slice(piece);
            filled += piece.len();
        })?;
        if found.as_ref() == Some(coverage) {
            Ok(())
        } else {
            Err(Error::io("its accumulator has changed"))
        }
    }

    pub(super) fn read_reason_bytes(&self, slot: usize, entry: &Entry) -> Result<Vec<u8>> {
        let mut bytes = vec![0; REASON_BYTES];
        self.file.read_exact_at(&mut bytes, self.books.reasons + (slot * REASON_BYTES) as u64)?;
        check(&bytes, entry.reasons_checksum).map(|()| bytes)
    }

    pub(crate) fn read_failures(&self, slot: usize, entry: &Entry) -> Result<Vec<Failure>> {
        serde_json::from_slice(&self.read_reason_bytes(slot, entry)?).map_err(Error::io)
    }

    /// How its chunks are compressed, if it is sealed.
    pub(crate) fn compression(&self) -> Option<Compression> {
        match self.storage {
            Storage::Flat { .. } => None,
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
        contents: &ShardContents,
        slot: usize,
        index: usize,
        target: &mut Buffer,
    ) -> Result<()> {
        let layout = &self.manifest.layout;
        let (column, grid) = (&layout.columns[index], &layout.grid);
        let (elements, size) = (contents.slots.elements(column, slot), column.dtype.size());
        let target = target.reuse(elements.len() * size);
        match self.storage {
            _ if target.is_empty() => {}
            Storage::Flat { ref offsets } => {
                self.file.read_exact_at(target, offsets[index] + (elements.start * size) as u64)?;
            }
            Storage::Sealed { compression, .. } => {
                let (mask, _) = self.read_stored_chunk(slot, index)?;
                compression.decode(
                    mask,
                    &self.stored,
                    self.padded.reuse(column.chunk_bytes(grid)),
                )?;
                let part = Region::whole(
                    &column.region(grid, &grid.cell_of(contents.slots.units()[slot])).shape,
                );
                copy_region(
                    &part,
                    (&self.padded, &Region::whole(&column.chunk(grid))),
                    (target, &part),
                    size,
                );
            }
        }
        check(target, contents.entries[slot].as_ref().expect("a committed slot").checksums[index])
    }
}

fn check(bytes: &[u8], checksum: u32) -> Result<()> {
    if crc32fast::hash(bytes) == checksum { Ok(()) } else { Err(Error::io("wrong checksum")) }
}
