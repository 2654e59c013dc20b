//! `reduced.h5`: the reductions, what `finish` made of them, and the results' metadata.

use crate::array::{Buffer, DType, Region};
use crate::error::{Context, Error, Result};
use crate::h5::{self, Layout, NewFile, Plain};
use crate::output::Record;
use crate::output::metadata::{Gathered, Metadata, StoredArray};
use crate::output::publish::{publish_hdf5, start_write_back};
use crate::output::{Damage, MergedFile, Survey, Total};

/// The most of a total that is held at once while it is copied or checked.
const PIECE_BYTES: usize = 4 << 20;

/// `values` holds one array for each of the layout's totals.
pub(crate) fn publish_reduced(
    survey: &Survey<'_>,
    values: &[Buffer],
    gathered: Option<&Gathered>,
) -> Result<()> {
    let total_checksums = Some(values.iter().map(|bytes| crc32fast::hash(bytes)).collect());
    let metadata = gathered.map(|gathered| gathered.metadata.clone());
    let record = Record { total_checksums, metadata, ..Record::of(survey) };
    survey.check_is_not_overwritten()?;
    publish_hdf5(&survey.paths.reduced(), |file| {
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
        })
    })?;
    Damage::update(survey.paths, |damage| _ = damage.files.remove(&MergedFile::Reduced))
}

fn pieces(total: &Total) -> impl Iterator<Item = Region> {
    Region::whole(&total.shape).pieces(PIECE_BYTES / total.dtype.size())
}

/// The disk takes a large piece while the next is being written.
pub(super) fn write_piece(
    dataset: &hdf5::Dataset,
    dtype: DType,
    piece: &Region,
    bytes: &[u8],
) -> Result<()> {
    h5::write_region(dataset, dtype, piece, bytes)?;
    if bytes.len() > PIECE_BYTES / 2 {
        let (file, offset) = (dataset.file().plain()?, h5::offset_of(dataset)?);
        let start = piece.offset_in(&Region::whole(&dataset.shape())) * dtype.size();
        start_write_back(&h5::duplicate_descriptor(&file)?, offset + start as u64, bytes.len());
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
    let source = h5::open(&survey.paths.reduced())?;
    for StoredArray { array, checksum } in metadata.all_arrays() {
        let dataset = file.dataset(&array.path, array.dtype, &array.shape, Layout::Preallocated)?;
        let write = |piece: &_, bytes: &_| h5::write_region(&dataset, array.dtype, piece, bytes);
        read_total(&source, array, *checksum, write)??;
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
    let mut totals =
        record.manifest.layout.totals.iter().zip(record.total_checksums.iter().flatten());
    totals.try_for_each(|(total, &checksum)| read_total(file, total, checksum, |_, _| Ok(()))?)
}
