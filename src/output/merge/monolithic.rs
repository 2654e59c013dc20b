//! `OUT.h5`: one self-contained file, copied straight from the shards.

use std::os::unix::fs::FileExt;

use super::reduced::{read_total, write_metadata};
use super::{Merged, Record};
use crate::array::{Buffer, DType, Grid, Region, bytes_of};
use crate::error::{Error, Result};
use crate::h5::{self, Layout, NewFile, Plain};
use crate::output::chunk_encoder::ChunkEncoder;
use crate::output::publish::{Draft, remove_if_present, start_write_back};
use crate::output::retries::write_parameter_sets;
use crate::output::shard::StoredUnit;
use crate::output::unit_reader::Findings;
use crate::output::{
    Column, Compression, Crew, Damage, MergedFile, Survey, UnitReader, failed_positions,
};

const CHECKSUMS: &str = "shardwise/checksums";
/// Runs this long are worth a write each.
const LONG_RUN_BYTES: usize = 4 << 10;
/// A result this small is contiguous however short its runs.
const SMALL_RESULT_BYTES: usize = 256 << 10;
const WRITE_BACK_BYTES: usize = 128 << 10;

/// How a column gets into the file.
enum Target {
    Empty,
    Contiguous {
        offset: u64,
        whole: Region,
    },
    ChunkPerUnit {
        dataset: hdf5::Dataset,
        chunk: Vec<usize>,
    },
    /// The units are of unequal size, so each chunk is put together from several.
    Assembled(hdf5::Dataset),
}

fn create_target(
    file: &mut NewFile,
    column: &Column,
    grid: &Grid,
    compression: Compression,
) -> Result<Target> {
    let (whole, chunk) = (Region::whole(&column.shape(grid)), column.chunk(grid));
    let unit = Region::whole(&chunk);
    let run = unit.run_len(&whole);
    let writes_well = run == unit.len()
        || run * column.dtype.size() >= LONG_RUN_BYTES
        || column.bytes(grid) <= SMALL_RESULT_BYTES;
    if whole.len() == 0 || chunk.is_empty() || (compression == Compression::None && writes_well) {
        let offset = h5::offset_of(&file.dataset(
            &column.path,
            column.dtype,
            &whole.shape,
            Layout::Preallocated,
        )?)?;
        return Ok(if whole.len() == 0 {
            Target::Empty
        } else {
            Target::Contiguous { offset, whole }
        });
    }
    let chunked = Layout::Chunked { chunk: &chunk, filters: &compression.filters() };
    let dataset = file.dataset(&column.path, column.dtype, &whole.shape, chunked)?;
    Ok(if column.units_are_chunks(grid) {
        Target::ChunkPerUnit { dataset, chunk }
    } else {
        Target::Assembled(dataset)
    })
}

/// Publishes the file if every unit passes its checksum. `reduced` is the current record of `reduced.h5`.
pub(crate) fn publish_monolithic(
    survey: &Survey<'_>,
    reduced: &Record,
    compression: Compression,
    crew: Crew<'_>,
) -> Result<Merged> {
    let layout = &survey.manifest.layout;
    let draft = Draft::new(&survey.paths.monolithic)?;
    let copier = Copier { survey, draft: &draft, compression, findings: Findings::new(survey) };
    let (totals_are_sound, finished) = draft.write_hdf5(|file| {
        Record {
            compression,
            total_checksums: reduced.total_checksums.clone(),
            metadata: reduced.metadata.clone(),
            ..Record::of(survey)
        }
        .write(file)?;
        let checksums: Vec<u32> =
            survey.results.iter().flat_map(|stored| stored.entry.checksums).copied().collect();
        file.write(
            CHECKSUMS,
            DType::U32,
            &[layout.grid.unit_count(), layout.columns.len()],
            bytes_of(&checksums),
        )?;
        let targets = layout
            .columns
            .iter()
            .map(|column| create_target(file, column, &layout.grid, compression));
        let targets = targets.collect::<Result<Vec<_>>>()?;
        let copied = (copy_totals(survey, reduced, file)?, copier.copy_columns(&targets, crew)?);
        if copied == (true, true) && copier.findings.is_empty() {
            failed_positions::write_list(survey, file)?;
            write_parameter_sets(survey, file)?;
            write_metadata(survey, reduced, file)?;
        }
        Ok(copied)
    })?;
    survey.check_is_not_overwritten()?;
    let mut damage = copier.findings.into_damage();
    damage.files.extend((!totals_are_sound).then_some(MergedFile::Reduced));
    if !damage.is_empty() {
        // It would hand out the damaged values with no error.
        remove_if_present(&survey.paths.virtual_file())?;
        return Ok(Merged::Damaged(damage));
    }
    if !finished {
        return Ok(Merged::Stopped);
    }
    draft.publish()?;
    Damage::update(survey.paths, |damage| _ = damage.files.remove(&MergedFile::Monolithic))?;
    Ok(Merged::Done)
}

fn copy_totals(survey: &Survey<'_>, reduced: &Record, file: &mut NewFile) -> Result<bool> {
    let Ok(source) = h5::open(&survey.paths.reduced()) else { return Ok(false) };
    for (total, &checksum) in
        survey.manifest.layout.totals.iter().zip(reduced.total_checksums.iter().flatten())
    {
        let dataset = file.dataset(&total.path, total.dtype, &total.shape, Layout::Preallocated)?;
        if read_total(&source, total, checksum, |piece, bytes| {
            h5::write_region(&dataset, total.dtype, piece, bytes)
        })?
        .is_err()
        {
            return Ok(false);
        }
    }
    Ok(true)
}

struct Copier<'a> {
    survey: &'a Survey<'a>,
    draft: &'a Draft,
    compression: Compression,
    findings: Findings<'a>,
}

impl<'a> Copier<'a> {
    /// Goes on past a damaged unit, so that one pass finds them all.
    fn copy_columns(&self, targets: &[Target], crew: Crew<'_>) -> Result<bool> {
        let (layout, units) =
            (&self.survey.manifest.layout, self.survey.results.by_shard(|_| true));
        let start = || {
            Ok((
                UnitReader::new(self.survey),
                ChunkEncoder::new(self.compression),
                Buffer::default(),
            ))
        };
        let mut finished = crew.for_each(units.len(), start, |(reader, encoder, _), number| {
            let stored = self.survey.results.get(units[number] as usize).expect("it was listed");
            let cell = layout.grid.cell_of(stored.unit);
            targets.iter().enumerate().try_for_each(|(index, target)| {
                let region = layout.columns[index].region(&layout.grid, &cell);
                let copied = self.copy_unit(reader, encoder, (stored, index), &region, target)?;
                copied.or_else(|error| self.findings.add(stored, error))
            })
        })?;
        for (index, (column, target)) in layout.columns.iter().zip(targets).enumerate() {
            let Target::Assembled(dataset) = target else { continue };
            let chunk = column.chunk(&layout.grid);
            let regions: Vec<_> =
                Region::whole(&column.shape(&layout.grid)).tiles(chunk.clone()).collect();
            finished &=
                crew.for_each(regions.len(), start, |(reader, encoder, values), number| {
                    let region = &regions[number];
                    if let Err((stored, error)) = reader.assemble(
                        index,
                        region,
                        values.reuse(region.len() * column.dtype.size()),
                    ) {
                        self.findings.add(stored, error)?;
                    }
                    let (mask, bytes) = encoder.encode(values, &region.shape, &chunk, column.dtype);
                    h5::write_chunk(dataset, &region.start, mask, bytes)
                })?;
        }
        Ok(finished)
    }

    /// The inner error is one of reading the unit.
    fn copy_unit(
        &self,
        reader: &mut UnitReader<'a>,
        encoder: &mut ChunkEncoder,
        (stored, index): (StoredUnit<'_>, usize),
        region: &Region,
        target: &Target,
    ) -> Result<Result<()>> {
        let dtype = self.survey.manifest.layout.columns[index].dtype;
        match target {
            Target::Empty => {}
            // Read here too, since assembling stops at a chunk's first damaged unit.
            Target::Assembled(_) => return Ok(reader.read(stored, index).map(drop)),
            Target::Contiguous { offset, whole } => {
                let mut values = match reader.read(stored, index) {
                    Ok(values) => values,
                    Err(error) => return Ok(Err(error)),
                };
                region.try_for_each_run(whole, |run| {
                    let (bytes, at) =
                        (run.len() * dtype.size(), offset + (run.start * dtype.size()) as u64);
                    self.draft
                        .file()
                        .write_all_at(values.split_off(..bytes).expect("runs fill the box"), at)?;
                    if bytes >= WRITE_BACK_BYTES {
                        start_write_back(self.draft.file(), at, bytes);
                    }
                    Ok::<_, Error>(())
                })?;
            }
            Target::ChunkPerUnit { dataset, chunk } => {
                let encoded = match reader.shard(stored.shard) {
                    Ok(shard) if shard.compression() == Some(self.compression) => {
                        shard.read_stored_chunk(stored.slot, index)
                    }
                    _ => reader
                        .read(stored, index)
                        .map(|values| encoder.encode(values, &region.shape, chunk, dtype)),
                };
                let (mask, bytes) = match encoded {
                    Ok(encoded) => encoded,
                    Err(error) => return Ok(Err(error)),
                };
                h5::write_chunk(dataset, &region.start, mask, bytes)?;
            }
        }
        Ok(Ok(()))
    }
}

/// Reads a monolithic file as any other program would, and checks it against its own checksums.
/// Returns `false` if the crew was stopped first.
pub(crate) fn check_monolithic(
    path: &std::path::Path,
    record: &Record,
    crew: Crew<'_>,
) -> Result<bool> {
    let (file, layout) = (h5::open(path)?, &record.manifest.layout);
    let table = Region::whole(&[layout.grid.unit_count(), layout.columns.len()]);
    let mut checksums = vec![0_u32; table.len()];
    h5::read_region(
        &file.dataset(CHECKSUMS).plain()?,
        DType::U32,
        &table,
        bytemuck::cast_slice_mut(&mut checksums),
    )?;
    let datasets = layout.columns.iter().map(|column| file.dataset(&column.path).plain());
    let datasets = datasets.collect::<Result<Vec<_>>>()?;
    super::check_totals(&file, record)?;
    crew.for_each(
        table.shape[0],
        || Ok(Buffer::default()),
        |values, unit| {
            let cell = layout.grid.cell_of(unit);
            for (index, column) in layout.columns.iter().enumerate() {
                let region = column.region(&layout.grid, &cell);
                let read = h5::read_region(
                    &datasets[index],
                    column.dtype,
                    &region,
                    values.reuse(region.len() * column.dtype.size()),
                );
                if read.as_ref().is_err_and(Error::is_of_the_system) {
                    return read;
                }
                if read.is_err()
                    || crc32fast::hash(values) != checksums[unit * datasets.len() + index]
                {
                    return Err(Error::io(format!("/{}{region} fails its checksum", column.path)));
                }
            }
            Ok(())
        },
    )
}
