//! `virtual.h5`: the results as virtual datasets over the shards.

use super::mappings::mappings;
use super::reduced::{check_metadata, write_metadata};
use crate::array::Region;
use crate::error::{Context, Result};
use crate::h5::{Layout, Mapping, Plain};
use crate::output::Record;
use crate::output::metadata::Metadata;
use crate::output::paths::REDUCED;
use crate::output::publish::Draft;
use crate::output::retries::write_parameter_sets;
use crate::output::{Damage, MergedFile, Survey, digest_of};

/// The usual soft limit on open files, less a few for the reader's own.
const USUAL_OPEN_FILES: usize = 1000;
/// As that, on macOS.
const LOW_OPEN_FILES: usize = 240;

fn record_for(survey: &Survey<'_>) -> Record {
    let reduced =
        if survey.is_complete() { Record::if_current(survey, MergedFile::Reduced) } else { None };
    let (total_checksums, metadata) =
        reduced.map(|record| (record.total_checksums, record.metadata)).unwrap_or_default();
    let metadata = metadata.map(|metadata| Metadata { usid: None, ..metadata });
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    for stored in survey.results.iter() {
        let shard = &survey.shards[stored.shard];
        hasher.update(shard.name.as_bytes());
        hasher.update(&[shard.sealed.is_some().into()]);
    }
    let mappings = Some(digest_of(&(hasher.digest128(), &total_checksums, &metadata)));
    Record { mappings, total_checksums, metadata, ..Record::of(survey) }
}

/// Whether the virtual file maps exactly what the shards hold now.
pub(crate) fn virtual_is_current(survey: &Survey<'_>) -> bool {
    Record::if_current(survey, MergedFile::Virtual)
        .is_some_and(|record| record.mappings == record_for(survey).mappings)
}

/// Maps the complete units. The rest read as missing.
pub(crate) fn publish_virtual(survey: &Survey<'_>) -> Result<()> {
    let (record, layout) = (record_for(survey), &survey.manifest.layout);
    survey.check_is_not_overwritten()?;
    let draft = Draft::new(&survey.paths.virtual_file())?;
    draft.write_hdf5(|file| {
        record.write(file)?;
        for (index, column) in layout.columns.iter().enumerate() {
            let mut mappings = mappings(survey, index);
            let (shape, fill) = (column.shape(&layout.grid), column.fill_bytes());
            let layout = Layout::Virtual(&mut mappings);
            file.dataset_as(&column.path, column.dtype, &shape, layout, Some(&fill))?;
        }
        // Until the rows are gathered they have no dataset, since an empty one would pass for none.
        let further = record.metadata.iter().flat_map(|metadata| &metadata.further);
        for total in layout.totals.iter().chain(further.map(|stored| &stored.array)) {
            let whole = Region::whole(&total.shape);
            let mut mapping = record.total_checksums.iter().map(|_| Mapping {
                file: REDUCED.to_owned(),
                dataset: total.path.clone(),
                source_shape: total.shape.clone(),
                source: whole.clone(),
                repeat: None,
                target: whole.clone(),
            });
            file.dataset(&total.path, total.dtype, &total.shape, Layout::Virtual(&mut mapping))?;
        }
        write_parameter_sets(survey, file)?;
        write_metadata(survey, &record, file)
    })?;
    let sources = record.shards.len();
    survey.records.note(&draft.publish()?, record);
    if sources > LOW_OPEN_FILES {
        let usual = if sources > USUAL_OPEN_FILES { "1024" } else { "256 on macOS" };
        log::warn!(
            "{} refers to {sources} shards. A reader whose open-file limit is lower (it is often {usual}) silently \
             gets fill values: raise it with `ulimit -n`, or read the monolithic file",
            survey.paths.virtual_file().display()
        );
    }
    Damage::update(survey.paths, |damage| _ = damage.files.remove(&MergedFile::Virtual))
}

/// HDF5 checks the checksum of a dataset's mappings when it opens it.
pub(crate) fn check_virtual(path: &std::path::Path, record: &Record) -> Result<()> {
    let (file, layout) = (crate::h5::open(path)?, &record.manifest.layout);
    check_metadata(&file, record)?;
    let mut paths = layout
        .columns
        .iter()
        .map(|column| &column.path)
        .chain(layout.totals.iter().map(|total| &total.path))
        .chain(record.totals().skip(layout.totals.len()).map(|(rows, _)| &rows.path));
    paths.try_for_each(|path| {
        file.dataset(path).plain().with_context(|| format!("/{path}")).map(drop)
    })
}
