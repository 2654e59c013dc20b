//! The large sums of a job that one rank has computed whole before its first commit was due.
//!
//! They stay in memory until `reduced.h5` has their results. A hollow file stands in for them, and
//! counts only beside `reduced.h5`, so a kill before that loses no work that was called done.

use std::path::PathBuf;

use super::pieces::PieceWriter;
use super::{SumsFile, SumsLabel};
use crate::error::Result;
use crate::output::publish::Draft;
use crate::reduce::SumsByGroup;

pub(crate) struct HeldSums {
    pub sums: SumsByGroup,
    pub(super) has_groups: bool,
    /// Of the hollow file.
    pub(super) path: PathBuf,
    pub(super) label: SumsLabel,
    pub(super) threads: usize,
}

impl HeldSums {
    pub(super) fn draft(&self, is_hollow: bool) -> Result<Draft> {
        let mut label = self.label.clone();
        label.is_hollow = is_hollow;
        if !self.has_groups {
            return SumsFile::write_all(&self.path, label, &self.sums.0[&0].sums, self.threads);
        }
        let writer = PieceWriter::new(&self.path)?;
        if !is_hollow {
            let all = Vec::from_iter(self.sums.0.iter().map(|(&group, sums)| (group, sums)));
            writer.add_all(&all, self.threads)?;
        }
        writer.finish(label)
    }

    /// Fills the hollow file after all, unless the run's results have been discarded.
    pub(crate) fn store(self) -> Result<()> {
        if self.path.exists() { self.draft(false)?.publish().map(drop) } else { Ok(()) }
    }
}
