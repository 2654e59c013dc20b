//! Tidying up after a job, and saying how it stands.

use super::Coordinator;
use crate::error::Result;
use crate::output::Compression;
use crate::output::claim::{remove_drafts, remove_replaced_generation};
use crate::output::delete::{delete_shards, remove_replaced_sums, retire_damaged};
use crate::output::placed;
use crate::output::{JobState, MergedFile, Record, Status, Survey};
use crate::spec::JobOptions;

impl Coordinator<'_, '_, '_> {
    pub(super) fn conclude(&mut self, survey: &Survey<'_>) -> Result<Status> {
        if let Some(kept) = Record::if_current(survey, MergedFile::Monolithic) {
            self.warn_of_kept_form(&kept, "merge");
        }
        // The last stage speaks for all, since only its files are the user's.
        if self.number.later == 0 {
            survey.manifest.warn_of_mixed_results();
        }
        remove_replaced_sums(survey)?;
        retire_damaged(survey)?;
        // Readers may still be at a follower's round before, so its shards stay until the next begins.
        if survey.manifest.updates.is_some() && !survey.manifest.is_live() {
            remove_replaced_generation(&self.paths, survey.manifest)?;
        }
        remove_drafts(&self.paths)?;
        placed::discard_unused(survey)?;
        let mut status = Status::of_survey(survey);
        status.shards.retain(|shard| shard.error.is_none());
        match status.state {
            JobState::Complete if self.preflight.options.delete_shards => {
                self.delete(status, survey.read_back.get().map_or(&[], Vec::as_slice))
            }
            JobState::CompleteWithFailures if self.preflight.options.delete_shards => {
                log::warn!("the shards are kept, since positions failed");
                Ok(status)
            }
            _ => Ok(status),
        }
    }

    pub(super) fn conclude_finished(&mut self, record: &Record) -> Result<Status> {
        self.ranks.own.starting = None;
        self.reused = record.counts.done + record.counts.failed;
        self.warn_of_other_builds(&record.manifest, false);
        record.manifest.warn_of_mixed_results();
        self.warn_of_kept_form(record, "run copy");
        let status = Status::of_record(&self.paths, record);
        if self.paths.folder.exists() { self.delete(status, &[]) } else { Ok(status) }
    }

    /// `command` is the one that can give a file another form.
    fn warn_of_kept_form(&self, kept: &Record, command: &str) {
        let JobOptions { compression, chunks, .. } = self.preflight.options;
        if ![Compression::None, kept.compression].contains(compression) {
            let kept = kept.compression;
            log::warn!(
                "the finished file keeps its compression, {kept}; `{command} --compression` changes that"
            );
        }
        if chunks.is_some() && *chunks != kept.chunks {
            log::warn!("the finished file keeps its chunks; `{command} --chunks` changes them");
        }
    }

    fn delete(&mut self, status: Status, read_back: &[usize]) -> Result<Status> {
        Ok(match delete_shards(&self.paths, read_back, self.ranks)? {
            true => Status { shards: Vec::new(), virtual_file: None, ..status },
            false => Status { state: JobState::Partial, ..status },
        })
    }
}
