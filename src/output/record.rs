//! What each merged file says of itself, which is enough to rerun, report on and verify the job.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Mutex;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::checked_json;
use super::format::{check_file_format, write_format};
use super::metadata::Metadata;
use super::{
    Compression, Counts, Damage, Failure, Manifest, MergedArray, MergedFile, Survey, Total, zarr,
};
use crate::array::{DType, Region};
use crate::error::Result;
use crate::h5::{self, NewFile, Plain, write_attribute, write_text_attribute};
pub(super) use crate::source::RECORD;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub manifest: Manifest,
    /// Stands for the results that the file was made from.
    pub content: String,
    /// Stands for the mappings, in the virtual file.
    pub mappings: Option<String>,
    /// Of the results, in the monolithic file.
    pub compression: Compression,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chunks: Option<Vec<isize>>,
    pub counts: Counts,
    pub failures: Vec<Failure>,
    pub shards: Vec<String>,
    /// The CRC-32 of each of the layout's totals, once they are known.
    pub total_checksums: Option<Vec<u32>>,
    /// Known once a run has seen the job complete.
    pub metadata: Option<Metadata>,
}

impl Record {
    pub(crate) fn metadata_or_plain(&self) -> Metadata {
        self.metadata.clone().unwrap_or_else(|| Metadata::plain(&self.manifest.layout))
    }

    pub(crate) fn of(survey: &Survey<'_>) -> Self {
        let samples = survey.manifest.samples_with_those_in(&survey.paths.folder);
        // Without them a rerun is refused, but the results are still worth having.
        let boxes_read = survey.manifest.boxes_with_those_in(&survey.paths.folder).ok().flatten();
        Self {
            manifest: Manifest { samples, boxes_read, ..survey.manifest.clone() },
            content: survey.content_digest().to_owned(),
            mappings: None,
            compression: Compression::None,
            chunks: None,
            counts: survey.counts(),
            failures: survey.failures().to_vec(),
            shards: survey.shards_in_use(),
            total_checksums: None,
            metadata: None,
        }
    }

    /// The results that come from `reduced.h5`, each with its CRC-32, once they are known: the
    /// layout's totals, and then the further results.
    pub(crate) fn totals(&self) -> impl Iterator<Item = (&Total, u32)> {
        let checksums = self.total_checksums.iter().flatten().copied();
        let further = self.metadata.iter().flat_map(|metadata| &metadata.further);
        let totals = self.manifest.layout.totals.iter().zip(checksums);
        totals.chain(further.map(|stored| (&stored.array, stored.checksum)))
    }

    /// Call it on a new monolithic file before all else: one too damaged to open is still known by
    /// the generation near its start.
    pub(super) fn write(&self, file: &mut NewFile) -> Result<()> {
        let (root, provenance) = (file.root(), &self.manifest.provenance);
        h5::write_tag(root, "generation", &self.manifest.generation)?;
        write_format(file, self.manifest.format)?;
        write_attribute(root, "process_version", &provenance.process_version)?;
        for (name, text) in self.attributes() {
            write_text_attribute(root, name, &text)?;
        }
        root.group("results")?;
        let bytes = checked_json::encode(self, self.manifest.format);
        file.write(RECORD, DType::U8, &[bytes.len()], &bytes).map(drop)
    }

    /// The root's attributes that are text.
    pub(super) fn attributes(&self) -> Vec<(&'static str, String)> {
        let provenance = self.manifest.provenance.clone();
        let builds = serde_json::to_string(&provenance.all_builds()).expect("plain data");
        let stopped_early = provenance.stopped_early.join("; ");
        let all = [
            ("process", provenance.process),
            ("parameters", provenance.parameters),
            ("input", provenance.input.unwrap_or_default()),
            ("time", provenance.time),
            ("machine", provenance.machine),
            ("shardwise_version", provenance.shardwise_version),
            ("builds", builds),
        ];
        let stopped_early = (!stopped_early.is_empty()).then_some(("stopped_early", stopped_early));
        all.into_iter().chain(stopped_early).collect()
    }

    /// A newer format is an error of kind `Refused`.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        if path.is_dir() {
            zarr::check_group_format(path)?;
            let mut bytes = Vec::new();
            MergedArray::open(path, RECORD)?.for_each_piece(|piece| {
                bytes.extend(piece);
                Ok(())
            })?;
            return checked_json::decode(&bytes);
        }
        let file = h5::open(path)?;
        check_file_format(&file)?;
        let dataset = file.dataset(RECORD).plain()?;
        let mut bytes = vec![0; dataset.size()];
        h5::read_region(&dataset, DType::U8, &Region::whole(&[bytes.len()]), &mut bytes)?;
        checked_json::decode(&bytes)
    }

    /// The record of `file`, if that was made from the results that the shards hold now.
    pub(crate) fn if_current(survey: &Survey<'_>, file: MergedFile) -> Option<Self> {
        let record = survey.records.read(&file.path(survey.paths))?;
        // Not the survey's copy of the note, since the file may have been made again since.
        let is_damaged = Damage::load(survey.paths).files.contains(&file);
        (!is_damaged && record.content == survey.content_digest()).then_some(record)
    }
}

/// The records that have been read, by their file's inode and time. A run asks for each many
/// times, and a merged file is only ever replaced whole.
#[derive(Default)]
pub(super) struct KnownRecords(Mutex<Vec<((u64, SystemTime), Record)>>);

impl KnownRecords {
    /// Spares reading a file that has just been published.
    pub(super) fn note(&self, file: &std::fs::File, record: Record) {
        if let Ok(stamp) = file.metadata().and_then(|it| Ok((it.ino(), it.modified()?))) {
            self.0.lock().expect("never poisoned").push((stamp, record));
        }
    }

    fn read(&self, path: &Path) -> Option<Record> {
        let (found, mut known) = (path.metadata().ok()?, self.0.lock().expect("never poisoned"));
        let stamp = (found.ino(), found.modified().ok()?);
        if !known.iter().any(|(own, _)| *own == stamp) {
            known.push((stamp, Record::read(path).ok()?));
        }
        known.iter().rfind(|(own, _)| *own == stamp).map(|(_, record)| record.clone())
    }
}
