//! The files of a job: manifest, shards, and the virtual and monolithic files. No MPI.

mod bitshuffle;
mod boxes_read;
mod bulk_writes;
mod checked_json;
mod checks;
mod chunk_encoder;
pub(crate) mod claim;
mod compression;
mod damage;
pub(crate) mod delete;
pub(crate) mod draft_names;
mod earlier_stages;
mod failed_positions;
mod failures;
mod file_systems;
pub(crate) mod foreign_names;
mod form;
pub(crate) mod format;
pub(crate) mod input_files;
mod input_positions;
mod last_round;
pub(crate) mod launch_notes;
mod layout;
mod manifest;
mod marks;
pub(crate) mod merge;
mod merge_pool;
mod merged_array;
pub(crate) mod metadata;
mod overview;
pub(crate) mod overwriting;
pub(crate) mod passes;
mod paths;
pub(crate) mod placed;
mod provenance;
pub(crate) mod publish;
pub(crate) mod read;
mod record;
pub(crate) mod resume;
mod retries;
mod samples;
pub(crate) mod scratch;
pub(crate) mod shard;
pub(crate) mod slabs;
mod spool;
mod stacked;
mod stage_checks;
pub(crate) mod stages;
mod status;
mod stored_job;
pub(crate) mod sums;
mod survey;
mod suspects;
pub(crate) mod syncing;
pub(crate) mod table;
pub(crate) mod tasks;
mod unit_reader;
pub(crate) mod updates;
mod vacancy;
mod verify;
mod wanted;
mod zarr;

pub(crate) use boxes_read::BoxJournal;
pub(crate) use checks::{check_earlier_results, check_sums, check_units};
pub use compression::Compression;
pub(crate) use damage::{Damage, MergedFile};
pub use failed_positions::FailedPosition;
pub use failures::Failure;
pub(crate) use failures::{PositionDetails, add_failure};
pub(crate) use file_systems::{free_bytes_in, share_a_disk};
pub(crate) use form::Form;
pub(crate) use input_positions::InputPositions;
pub(crate) use layout::{
    CHECKSUMS, Column, RaggedResult, ResultLayout, Total, position_status, result_path,
};
pub(crate) use manifest::Manifest;
pub(crate) use marks::Marks;
pub use merge::Merge;
pub(crate) use merge_pool::{MergePool, StopCheck};
pub(crate) use merged_array::MergedArray;
pub(crate) use overview::{ERROR_STATUS, exit_status_of_many};
pub use overview::{JobCondition, JobSummary, Overview};
pub(crate) use paths::{OutputPaths, ShardName};
pub(crate) use provenance::{Build, OtherInput, Provenance};
pub(crate) use record::Record;
pub(crate) use samples::{CallSample, Excerpt, FinishSample, Sample};
pub(crate) use spool::Spool;
pub(crate) use stacked::StackedTotals;
pub(crate) use stage_checks::{check_stages_read, check_stored_stages};
pub use status::{JobState, ShardStatus, Status};
pub(crate) use stored_job::StoredJob;
pub(crate) use survey::{Counts, Survey, Surveying};
pub use suspects::Suspect;
pub(crate) use suspects::{NextRun, Precautions, signal_name};
pub(crate) use unit_reader::{LocatedUnits, UnitIndex, UnitReader};
pub use verify::Verification;
pub(crate) use wanted::Wanted;
pub(crate) use zarr::{Image, KnownAxis, check_fits_zarr};

pub(crate) use crate::array::ResultAxis;
pub(crate) use crate::identity::digest_of;

/// 32 random hexadecimal digits.
pub(crate) fn random_id() -> String {
    use std::hash::{BuildHasher, RandomState};
    // Seeded by the system, unlike a generator that a user's own code may have seeded.
    let [high, low] = [0, 1].map(|half| RandomState::new().hash_one(half));
    format!("{high:016x}{low:016x}")
}
