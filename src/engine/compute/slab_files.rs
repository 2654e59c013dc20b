//! The re-sliced input: a file for each slab, with the piece that each unit takes from it.
//!
//! A file starts with two `u64` for each of those units, in the C order of their cells: where its
//! piece starts, and the piece's CRC-32. The pieces follow in that order, so a batch reads a run of them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Once;

use serde::{Deserialize, Serialize};

use super::MemoryFile;
use crate::array::{Buffer, Grid, Region, bytes_of, copy_region};
use crate::error::{Context, Error, Result};
use crate::output::publish::{Draft, cannot_write};
use crate::output::slabs::{self, SlabScratch};
use crate::process::Declaration;
use crate::schedule::{Slabs, input_region};
use crate::source::Selection;

const ENTRY_BYTES: usize = 16;
pub(in crate::engine) const BUFFER_BYTES: usize = 128 << 10;

/// Where a job's slabs are.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::engine) struct SlabPlaces {
    pub scratch: SlabScratch,
    /// Those that ranks hold in memory. The others are in scratch space.
    pub in_memory: BTreeMap<usize, PathBuf>,
}

pub(in crate::engine) struct SlabFiles<'a> {
    declared: &'a Declaration,
    grid: &'a Grid,
    places: &'a SlabPlaces,
    pub folder: PathBuf,
}

impl<'a> SlabFiles<'a> {
    pub(in crate::engine) fn new(
        declared: &'a Declaration,
        grid: &'a Grid,
        places: &'a SlabPlaces,
        shards: &Path,
    ) -> Self {
        Self { declared, grid, places, folder: places.scratch.folder(shards) }
    }

    fn input(&self) -> &Selection {
        &self.declared.inputs[0].selection
    }

    fn slabs(&self) -> Slabs<'_> {
        Slabs {
            declared: self.declared,
            grid: self.grid,
            cuts: &self.places.scratch.contents.slabs,
        }
    }

    /// What the unit of a cell takes from a slab.
    fn piece(&self, cell: &Region, slab: &Region) -> Region {
        let unit =
            self.grid.axes.iter().zip(&cell.start).map(|(axis, &at)| axis.cell(at)).collect();
        let wanted = input_region(self.declared, self.input(), &unit);
        wanted.intersection(slab).expect("it is one of the slab's takers")
    }

    /// It also stands for the piece's place, so that no other piece passes for it.
    fn checksum(&self, piece: &Region, values: &[u8]) -> u64 {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.places.scratch.id);
        piece.start.iter().for_each(|at| hasher.update(&at.to_le_bytes()));
        hasher.update(values);
        hasher.finalize().into()
    }

    /// Decodes a slab into the draft of its file.
    pub(in crate::engine) fn draft(&self, slab: usize, buffers: &mut [Buffer; 2]) -> Result<Draft> {
        let draft = Draft::new(&slabs::path(&self.folder, slab))?;
        self.write(slab, draft.file(), buffers).with_context(|| cannot_write(draft.target()))?;
        Ok(draft)
    }

    /// Decodes a slab into a file in memory.
    pub(in crate::engine) fn hold(
        &self,
        slab: usize,
        buffers: &mut [Buffer; 2],
    ) -> Result<MemoryFile> {
        let held = MemoryFile::new()?;
        self.write(slab, &held.file, buffers).context("cannot re-slice the input in memory")?;
        Ok(held)
    }

    /// If the input cannot be read there, the file stays empty, and each unit that needs the slab
    /// meets the error for itself.
    fn write(
        &self,
        slab: usize,
        file: &File,
        [values, piece_values]: &mut [Buffer; 2],
    ) -> std::io::Result<()> {
        let (region, size) = (self.slabs().region(slab), self.input().stored_size());
        if self.input().read_stored(&region, values.reuse(region.len() * size), 1).is_err() {
            return Ok(());
        }
        let (takers, mut table) = (self.slabs().takers(slab), Vec::new());
        let mut writer = BufWriter::with_capacity(BUFFER_BYTES, file);
        let mut offset = writer.seek(SeekFrom::Start((takers.len() * ENTRY_BYTES) as u64))?;
        for piece in takers.pieces(1).map(|cell| self.piece(&cell, &region)) {
            let bytes = piece_values.reuse(piece.len() * size);
            copy_region(&piece, (values, &region), (bytes, &piece), size);
            table.extend([offset, self.checksum(&piece, bytes)]);
            writer.write_all(bytes)?;
            offset += bytes.len() as u64;
        }
        writer.flush()?;
        file.write_all_at(bytes_of(&table), 0)
    }

    /// Fills `target` with `held`, the input of a box of whole units. What the files cannot give
    /// is decoded from the input again.
    pub(super) fn read(
        &self,
        units: &Region,
        (target, held): (&mut [u8], &Region),
        spare: &mut Buffer,
    ) -> Result<()> {
        for slab in self.slabs().touching(held) {
            let in_memory = self.places.in_memory.get(&slab).cloned();
            let path = in_memory.unwrap_or_else(|| slabs::path(&self.folder, slab));
            let Err(error) = self.read_pieces(&path, slab, units, (target, held), spare) else {
                continue;
            };
            if !path.metadata().is_ok_and(|file| file.len() == 0) {
                static WARNED: Once = Once::new();
                WARNED.call_once(|| {
                    log::warn!(
                        "cannot read {} ({error}), so the input is decoded again",
                        path.display()
                    )
                });
            }
            let region = self.slabs().region(slab);
            let cells = self.grid.cells_touching(units).intersection(&self.slabs().takers(slab));
            for piece in cells.iter().flat_map(|it| it.pieces(1)).map(|it| self.piece(&it, &region))
            {
                let size = self.input().stored_size();
                self.input().read_stored(&piece, spare.reuse(piece.len() * size), 1)?;
                copy_region(&piece, (spare, &piece), (target, held), size);
            }
        }
        Ok(())
    }

    fn read_pieces(
        &self,
        path: &Path,
        slab: usize,
        units: &Region,
        (target, held): (&mut [u8], &Region),
        spare: &mut Buffer,
    ) -> Result<()> {
        let (region, takers) = (self.slabs().region(slab), self.slabs().takers(slab));
        let Some(cells) = self.grid.cells_touching(units).intersection(&takers) else {
            return Ok(());
        };
        let (file, size) = (File::open(path)?, self.input().stored_size());
        let mut pieces = cells.pieces(1).map(|cell| self.piece(&cell, &region));
        cells.try_for_each_run(&takers, |run| {
            let mut table = vec![[0_u64; 2]; run.len()];
            file.read_exact_at(
                bytemuck::cast_slice_mut(&mut table),
                (run.start * ENTRY_BYTES) as u64,
            )?;
            // The buffer is for small pieces, and must not reach far past the last one.
            let span = table[run.len() - 1][0].saturating_sub(table[0][0]);
            let mut values = BufReader::with_capacity(BUFFER_BYTES.min(span as usize), &file);
            values.seek(SeekFrom::Start(table[0][0]))?;
            for ([_, checksum], piece) in table.into_iter().zip(&mut pieces) {
                values.read_exact(spare.reuse(piece.len() * size))?;
                if self.checksum(&piece, spare) != checksum {
                    return Err(Error::io("wrong checksum"));
                }
                copy_region(&piece, (spare, &piece), (target, held), size);
            }
            Ok(())
        })
    }
}
