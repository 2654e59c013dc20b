//! The large sums of a job that one rank has computed whole before its first commit was due.
//!
//! They stay in memory until `reduced.h5` has their results. A hollow file stands in for them, and
//! counts only beside `reduced.h5`, so a kill before that loses no work that was called done.

use super::next_file::NextFile;
use crate::error::Result;
use crate::reduce::SumsByGroup;

pub(crate) struct HeldSums {
    pub sums: SumsByGroup,
    pub(super) hollow: NextFile,
}

impl HeldSums {
    /// Fills the hollow file after all, unless the run's results have been discarded.
    pub(crate) fn store(self) -> Result<()> {
        match self.hollow.path.exists() {
            true => self.hollow.draft(Some(&self.sums))?.publish().map(drop),
            false => Ok(()),
        }
    }
}
