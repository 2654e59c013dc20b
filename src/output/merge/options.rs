//! What a merge is asked for, and how it ends.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result};
use crate::output::{Damage, Form};

/// Which merged files a job makes. It prints and parses as `both`, `virtual` or `none`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Merge {
    /// The virtual file and the monolithic file.
    #[default]
    Both,
    /// Only the virtual file, which copies no data.
    Virtual,
    /// Neither. The shards can be merged later.
    None,
}

impl fmt::Display for Merge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Both => "both",
            Self::Virtual => "virtual",
            Self::None => "none",
        })
    }
}

impl FromStr for Merge {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let known = [Self::Both, Self::Virtual, Self::None]
            .into_iter()
            .find(|merge| merge.to_string() == text);
        known.ok_or_else(|| Error::usage("expected both, virtual or none"))
    }
}

pub(crate) struct MergeOptions {
    pub merge: Merge,
    pub form: Form,
    /// Only the caller writes to the monolithic file.
    pub single_writer: bool,
}

pub(crate) enum Merged {
    Done,
    Stopped,
    /// Nothing damaged was published. The caller notes it, and recomputes if it can.
    Damaged(Damage),
}
