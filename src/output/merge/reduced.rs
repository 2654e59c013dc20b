//! `reduced.h5`: the reductions, what `finish` made of them, the rows of the ragged results, the
//! results of a chain's earlier stages, and the results' metadata.
//!
//! Where the totals are nearly all of a job's results, it gets the rest too, and the monolithic
//! file is a second name for it.

use std::cell::LazyCell;

use super::ragged::gather_rows;
use super::{discard_unfinished, write_bookkeeping};
use crate::array::{Buffer, DType, LazyArray, Region};
use crate::error::{Context, Error, Result};
use crate::h5::{self, Layout, NewFile, Plain};
use crate::output::Record;
use crate::output::metadata::{Gathered, Metadata, StoredArray};
use crate::output::publish::{Draft, remove_if_present, sync_folder};
use crate::output::syncing::start_write_back;
use crate::output::vacancy::note_merged;
use crate::output::{Column, Damage, MergedFile, StackedTotals, StopCheck, Survey, Total};

/// The most of a total that is held at once while it is copied or checked.
const PIECE_BYTES: usize = 4 << 20;
/// Columns up to this size are always in the shards, and are read at once for a file of two names.
const SMALL_COLUMN_BYTES: u64 = 256 << 10;

pub(crate) enum TotalValues<'v> {
    /// One array for each of the layout's totals.
    InMemory(&'v [Buffer]),
    /// They lie in the file's draft already.
    Stacked(StackedTotals),
}

/// Returns `false` if it was stopped.
/// `wants_plain_file` is for a job whose monolithic file is to be HDF5, with no form of its own.
pub(crate) fn publish_reduced(
    survey: &Survey<'_>,
    values: TotalValues<'_>,
    gathered: Option<&Gathered>,
    wants_plain_file: bool,
    is_stopped: StopCheck<'_>,
) -> Result<bool> {
    let total_checksums = Some(match &values {
        TotalValues::InMemory(values) => {
            values.iter().map(|bytes| crc32fast::hash(bytes)).collect()
        }
        TotalValues::Stacked(stacked) => stacked.checksums(),
    });
    let metadata = gathered.map(|gathered| gathered.metadata.clone());
    let mut record = Record { total_checksums, metadata, ..Record::of(survey) };
    survey.check_is_not_overwritten()?;
    let has_no_more = gathered.is_some_and(|it| it.ragged.is_empty() && it.kept.is_empty());
    let columns = if wants_plain_file && has_no_more { small_columns(survey) } else { None };
    let (draft, values, placed) = match values {
        TotalValues::InMemory(values) => (Draft::new(&survey.paths.reduced())?, values, None),
        TotalValues::Stacked(stacked) => {
            let (draft, offsets, part) = stacked.into_draft();
            (draft, &[][..], Some((offsets, part)))
        }
    };
    let is_whole = draft.write_hdf5(|file| {
        if let Some((offsets, part)) = placed {
            file.leave_out(part);
            for (total, offset) in survey.manifest.layout.totals.iter().zip(offsets) {
                file.dataset(&total.path, total.dtype, &total.shape, Layout::At(offset))?;
            }
        }
        // The rows come before the record, which has their checksums.
        for (index, array) in gathered.iter().flat_map(|it| &it.ragged).enumerate() {
            let dataset =
                file.dataset(&array.path, array.dtype, &array.shape, Layout::Preallocated)?;
            let target = (draft.file(), h5::offset_of(&dataset)?);
            let Some(checksum) = gather_rows(survey, index, target, is_stopped)? else {
                return Ok(false);
            };
            let metadata = record.metadata.as_mut().expect("it was gathered");
            metadata.further.push(StoredArray { array: array.clone(), checksum });
        }
        for (array, values) in gathered.iter().flat_map(|it| &it.kept) {
            let Some(checksum) = copy_array(file, array, values, is_stopped)? else {
                return Ok(false);
            };
            let metadata = record.metadata.as_mut().expect("it was gathered");
            metadata.further.push(StoredArray { array: array.clone(), checksum });
        }
        record.write(file)?;
        gathered.map_or(Ok(()), |gathered| gathered.write_arrays(file))?;
        let mut totals = survey.manifest.layout.totals.iter().zip(values);
        totals.try_for_each(|(total, bytes)| {
            let (dtype, mut rest) = (total.dtype, &bytes[..]);
            let dataset = file.dataset(&total.path, dtype, &total.shape, Layout::Preallocated)?;
            pieces(total).try_for_each(|piece| {
                let bytes = rest.split_off(..piece.len() * dtype.size()).expect("it is the total");
                write_piece(&dataset, dtype, &piece, bytes)
            })
        })?;
        if let Some((columns, metadata)) = columns.as_ref().zip(record.metadata.as_ref()) {
            write_bookkeeping(survey, file)?;
            for (column, bytes) in survey.manifest.layout.arrays().zip(columns) {
                file.write(&column.path, column.dtype, &column.shape, bytes)?;
            }
            metadata.write(file, survey)?;
        }
        Ok(true)
    })?;
    if !is_whole {
        return Ok(false);
    }
    let would_mix = !survey.manifest.layout.ragged.is_empty() || survey.manifest.updates.is_some();
    if would_mix && survey.paths.virtual_file().exists() {
        // It would show the new rows and totals beside the old results of the positions.
        survey.check_is_not_overwritten()?;
        remove_if_present(&survey.paths.virtual_file())?;
        sync_folder(&survey.paths.folder)?;
    }
    survey.records.note(&draft.publish()?, record);
    Damage::update(survey.paths, |damage| _ = damage.files.remove(&MergedFile::Reduced))?;
    if columns.is_some() {
        name_as_monolithic(survey)?;
    }
    Ok(true)
}

/// All the columns' values, if they are small beside the totals. Whatever is out of the ordinary,
/// damage included, is left to the merge.
fn small_columns(survey: &Survey<'_>) -> Option<Vec<Buffer>> {
    let (layout, mut reader) = (&survey.manifest.layout, survey.reader());
    let is_suited = layout.has_large_totals()
        && layout.column_bytes() <= SMALL_COLUMN_BYTES
        && survey.counts().failed == 0
        && survey.parameter_set == 0;
    let read = |(index, column): (usize, &Column)| {
        let mut bytes = Buffer::zeroed(column.bytes(&layout.grid));
        let whole = Region::whole(&column.shape(&layout.grid));
        reader.assemble(index, &whole, &mut bytes).ok().map(|()| bytes)
    };
    if is_suited { layout.columns.iter().enumerate().map(read).collect() } else { None }
}

/// Where the file system has no such links, the merge makes a copy.
fn name_as_monolithic(survey: &Survey<'_>) -> Result<()> {
    let paths = survey.paths;
    discard_unfinished(paths, None)?;
    let Some(draft) = Draft::linked(&paths.reduced(), &paths.monolithic)? else { return Ok(()) };
    survey.check_is_not_overwritten()?;
    draft.publish()?;
    Damage::update(paths, |damage| _ = damage.files.remove(&MergedFile::Monolithic))?;
    note_merged(survey)
}

/// Returns its CRC-32, unless it was stopped.
fn copy_array(
    file: &mut NewFile,
    array: &Total,
    values: &LazyArray,
    is_stopped: StopCheck<'_>,
) -> Result<Option<u32>> {
    let dataset = file.dataset(&array.path, array.dtype, &array.shape, Layout::Preallocated)?;
    let (mut hasher, mut buffer) = (crc32fast::Hasher::new(), Buffer::default());
    for piece in pieces(array) {
        if is_stopped() {
            return Ok(None);
        }
        let bytes = buffer.reuse(piece.len() * array.dtype.size());
        values.read(&piece, bytes)?;
        hasher.update(bytes);
        write_piece(&dataset, array.dtype, &piece, bytes)?;
    }
    Ok(Some(hasher.finalize()))
}

fn pieces(total: &Total) -> impl Iterator<Item = Region> {
    Region::whole(&total.shape).pieces(PIECE_BYTES / total.dtype.size())
}

/// The disk takes a large piece while the next is being written.
pub(super) fn write_piece(
    dataset: &h5::NewObject,
    dtype: DType,
    piece: &Region,
    bytes: &[u8],
) -> Result<()> {
    h5::write_region(dataset, dtype, piece, bytes)?;
    if bytes.len() > PIECE_BYTES / 2 {
        let start = piece.offset_in(&Region::whole(&dataset.shape())) * dtype.size();
        start_write_back(dataset.file(), h5::offset_of(dataset)? + start as u64, bytes.len());
    }
    Ok(())
}

/// Gives `visit` a total piece by piece, in C order. Damage is the inner error.
pub(super) fn read_total(
    file: &hdf5::File,
    total: &Total,
    checksum: u32,
    mut visit: impl FnMut(&Region, &[u8]) -> Result<()>,
) -> Result<Result<()>> {
    let (mut hasher, mut buffer) = (crc32fast::Hasher::new(), Buffer::default());
    for piece in pieces(total) {
        let bytes = buffer.reuse(piece.len() * total.dtype.size());
        let read = file
            .dataset(&total.path)
            .plain()
            .and_then(|found| h5::read_region(&found, total.dtype, &piece, bytes));
        match read.with_context(|| format!("/{}", total.path)) {
            Err(error) if error.is_of_the_system() => return Err(error),
            Err(damage) => return Ok(Err(damage)),
            Ok(()) => {}
        }
        hasher.update(bytes);
        visit(&piece, bytes)?;
    }
    let is_sound = hasher.finalize() == checksum;
    Ok(if is_sound {
        Ok(())
    } else {
        Err(Error::io(format!("/{} fails its checksum", total.path)))
    })
}

/// Copies the arrays of the record's metadata from `reduced.h5`, and describes the results.
pub(super) fn write_metadata(
    survey: &Survey<'_>,
    record: &Record,
    file: &mut NewFile,
) -> Result<()> {
    let Some(metadata) = &record.metadata else {
        return Metadata::plain(&survey.manifest.layout).write(file, survey);
    };
    let source = LazyCell::new(|| h5::open(&survey.paths.reduced()));
    for StoredArray { array, checksum } in metadata.all_arrays() {
        let source = source.as_ref().map_err(Error::clone)?;
        let dataset = file.dataset(&array.path, array.dtype, &array.shape, Layout::Preallocated)?;
        let write = |piece: &_, bytes: &_| h5::write_region(&dataset, array.dtype, piece, bytes);
        read_total(source, array, *checksum, write)??;
    }
    metadata.write(file, survey)
}

/// Checks the arrays of a merged file's metadata against the file's record.
pub(super) fn check_metadata(file: &hdf5::File, record: &Record) -> Result<()> {
    let mut arrays = record.metadata.iter().flat_map(Metadata::all_arrays);
    arrays.try_for_each(|stored| read_total(file, &stored.array, stored.checksum, |_, _| Ok(()))?)
}

/// Checks every total and axis of a merged file against the file's record.
pub(crate) fn check_totals(file: &hdf5::File, record: &Record) -> Result<()> {
    check_metadata(file, record)?;
    record
        .totals()
        .try_for_each(|(total, checksum)| read_total(file, total, checksum, |_, _| Ok(()))?)
}
