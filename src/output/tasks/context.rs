//! What a task works with.

use std::sync::{Arc, OnceLock};

use crate::error::Error;
use crate::output::{LocatedUnits, Manifest, MergePool, OutputPaths, UnitReader};

pub(super) struct TaskContext<'a> {
    pub paths: &'a OutputPaths,
    pub manifest: &'a Manifest,
    pub pool: MergePool<'a>,
    failure: Arc<OnceLock<Error>>,
}

impl<'a> TaskContext<'a> {
    pub(super) fn new(paths: &'a OutputPaths, manifest: &'a Manifest, pool: MergePool<'a>) -> Self {
        Self { paths, manifest, pool, failure: Arc::default() }
    }

    /// The same task, with as many threads as chunks of this size allow.
    pub(super) fn for_chunks_of(&self, bytes: usize) -> Self {
        Self { pool: self.pool.for_chunks_of(bytes), failure: self.failure.clone(), ..*self }
    }

    pub(super) fn reader(&self, units: &'a LocatedUnits) -> UnitReader<'a> {
        let mut reader = UnitReader::new(self.paths, self.manifest, units);
        reader.cache_bytes = self.pool.bytes_per_thread() / 4;
        reader
    }

    /// Notes a failure that the coordinator can deal with, unlike an error. The first one stands.
    pub(super) fn fail(&self, error: Error) {
        _ = self.failure.set(error);
    }

    pub(super) fn into_failure(self) -> Option<Error> {
        self.failure.get().cloned()
    }
}
