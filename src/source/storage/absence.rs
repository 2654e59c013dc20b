//! Values that were never written, and telling a file that does not exist from one that cannot be reached.

use std::io::ErrorKind;
use std::path::Path;

use crate::error::Error;
use crate::option::names::{ABSENT_FILL, ABSENT_SKIP};

/// Whether it is certain that nothing has this name. It is not after any other error, nor behind
/// a link to nowhere, which stands for data that is elsewhere.
pub(in crate::source) fn is_absent(path: &Path) -> bool {
    for ancestor in path.ancestors() {
        match ancestor.symlink_metadata() {
            Ok(_) => return ancestor != path && ancestor.is_dir(),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(_) => return false,
        }
    }
    true
}

/// What a job does about values that were never written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Absent {
    /// They read as the fill value
    Fill,
    /// Their positions are masked
    Skip,
    /// The job is refused
    Error,
}

/// What a look through part of an array has found absent.
#[derive(Default)]
pub(crate) struct Absences {
    /// How many more chunks may be looked for one by one, if there is a limit. It counts only once
    /// the look has found something that a job must not take for data.
    pub(in crate::source) patience: Option<usize>,
    /// Chunks that were never written, and all that were looked at in arrays that have such.
    pub(in crate::source) chunks: usize,
    pub(in crate::source) chunks_seen: usize,
    /// The format leaves out chunks of fill as a matter of course.
    pub(in crate::source) is_usual: bool,
    /// Such chunks are not looked for.
    pub(in crate::source) passes_over_usual: bool,
    /// The stored values that those chunks read as.
    pub(in crate::source) fills: Vec<Vec<u8>>,
    /// Something that was looked at is there.
    pub(in crate::source) has_written: bool,
    /// How many sources or ends of scans are missing, and the first.
    missing: Option<(usize, Error)>,
    last_missing: String,
}

impl Absences {
    pub(crate) fn thorough() -> Self {
        Self::default()
    }

    /// For a look at what a scan never wrote. A chunk of fill that its format leaves out is written.
    pub(in crate::source) fn unwritten() -> Self {
        Self { passes_over_usual: true, ..Self::default() }
    }

    /// For a look that tells whether anything is absent, and roughly how much.
    pub(in crate::source) fn brief() -> Self {
        Self { patience: Some(1 << 16), ..Self::default() }
    }

    /// Counts chunks that were never written, and so read as `fill`.
    pub(in crate::source) fn add_chunks(&mut self, count: usize, fill: &[u8]) {
        self.chunks += count;
        if !self.fills.iter().any(|known| known == fill) {
            self.fills.push(fill.to_vec());
        }
    }

    pub(in crate::source) fn is_empty(&self) -> bool {
        self.chunks == 0 && self.missing.is_none()
    }

    pub(in crate::source) fn add_missing(&mut self, cause: &Error) {
        let is_new =
            std::mem::replace(&mut self.last_missing, cause.to_string()) != self.last_missing;
        self.missing.get_or_insert_with(|| (0, cause.clone())).0 += usize::from(is_new);
    }

    pub(in crate::source) fn refusal(cause: impl std::fmt::Display) -> Error {
        Error::input(format!(
            "{cause}. To go on without it, select what is there, or pass {ABSENT_SKIP} or {ABSENT_FILL}"
        ))
    }

    /// Says which sources are missing, if any is.
    pub(crate) fn missing_text(&self) -> Option<String> {
        self.missing.as_ref().map(|(count, first)| match count - 1 {
            0 => first.to_string(),
            more => format!("{first}; and {more} more are missing"),
        })
    }

    /// Says how many chunks were never written, if any was not.
    pub(crate) fn chunks_text(&self) -> Option<String> {
        let among = if self.patience == Some(0) { "the first " } else { "" };
        let verb = if self.is_usual { "are not stored" } else { "were never written" };
        (self.chunks > 0)
            .then(|| format!("{} of {among}{} chunks {verb}", self.chunks, self.chunks_seen))
    }
}
