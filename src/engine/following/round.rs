//! One update of the output, among the many of a job that follows a scan.

use serde::{Deserialize, Serialize};

use crate::output::Merge;
use crate::source::live::SoFar;
use crate::spec::JobOptions;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(in crate::engine) struct Round {
    pub so_far: SoFar,
    /// No round of this launch has got as far as the output yet.
    pub is_first: bool,
}

impl Round {
    pub(in crate::engine) fn options(self, of_job: &JobOptions) -> JobOptions {
        let mut options = of_job.clone();
        (options.update, options.input.so_far) = (true, Some(self.so_far));
        options.overwrite &= self.is_first;
        options.retry_failed &= self.is_first;
        if !self.so_far.is_last {
            (options.is_interim, options.merge, options.delete_shards) = (true, Merge::None, false);
        }
        options
    }
}
