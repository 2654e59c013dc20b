//! The monolithic file of a job that has had no shards.

use crate::array::{Buffer, bytes_of};
use crate::error::{Context, Result};
use crate::output::metadata::Gathered;
use crate::output::publish::{Draft, cannot_write, folder_of, remove_drafts_of, sync_folder};
use crate::output::{Compression, Counts, Manifest, OutputPaths, Record, digest_of};

/// All that a complete job with no failures has come to.
pub(crate) struct ResultsInMemory {
    pub manifest: Manifest,
    /// The layout's columns, and then its totals.
    pub arrays: Vec<Buffer>,
    /// By unit, and then by column.
    pub checksums: Vec<u32>,
    pub counts: Counts,
    pub gathered: Gathered,
}

/// Takes no lock. `None` if another run has come to the output meanwhile.
pub(crate) fn publish_from_memory(
    paths: &OutputPaths,
    ResultsInMemory { manifest, arrays, checksums, counts, gathered }: ResultsInMemory,
    overwrite: bool,
) -> Result<Option<Record>> {
    let totals = arrays[manifest.layout.columns.len()..].iter();
    let record = Record {
        content: digest_of(&(&manifest.generation, &checksums)),
        manifest,
        mappings: None,
        compression: Compression::None,
        chunks: None,
        counts,
        failures: Vec::new(),
        shards: Vec::new(),
        total_checksums: Some(totals.map(|bytes| crc32fast::hash(bytes)).collect()),
        metadata: Some(gathered.metadata.clone()),
    };
    let (layout, target) = (&record.manifest.layout, &paths.monolithic);
    remove_drafts_of(target)?;
    let draft = Draft::new(target)?;
    draft.write_hdf5(|file| {
        record.write(file)?;
        let table = layout.checksums();
        file.write(&table.path, table.dtype, &table.shape, bytes_of(&checksums))?;
        for (array, bytes) in layout.arrays().zip(&arrays) {
            file.write(&array.path, array.dtype, &array.shape, bytes)?;
        }
        gathered.write_arrays(file)?;
        gathered.metadata.write_labels(file, &record.manifest)
    })?;
    let is_in_place = match overwrite {
        _ if paths.folder.exists() => false,
        true => draft.put_in_place().map(|_| true).with_context(|| cannot_write(target))?,
        false => draft.put_in_place_if_absent()?,
    };
    if is_in_place {
        sync_folder(folder_of(target))?;
    }
    // Another run makes the folder and then looks for this file, so one of the two sees the other.
    Ok((is_in_place && !paths.folder.exists()).then_some(record))
}
