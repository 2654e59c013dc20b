//! Writing sums from memory to a file, as stripes or, in a job with groups, as pieces.

use std::path::PathBuf;

use super::pieces::PieceWriter;
use super::{SumsFile, SumsLabel};
use crate::error::Result;
use crate::output::publish::Draft;
use crate::reduce::SumsByGroup;

pub(super) struct NextFile {
    pub path: PathBuf,
    pub label: SumsLabel,
    pub has_groups: bool,
    pub threads: usize,
}

impl NextFile {
    /// It is hollow without `sums`. Those of a job without groups must have the group 0.
    pub(super) fn draft(&self, sums: Option<&SumsByGroup>) -> Result<Draft> {
        let mut label = self.label.clone();
        label.is_hollow = sums.is_none();
        if !self.has_groups {
            let sums = sums.map(|all| &all.0[&0].sums);
            return SumsFile::write_all(&self.path, label, sums, self.threads);
        }
        PieceWriter::new(&self.path)?.finish(label, sums, self.threads)
    }
}
