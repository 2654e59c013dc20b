//! A file in memory that the other ranks of a node can open. It ends with its owner, even at a kill.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};
use crate::output::random_id;

pub(in crate::engine) struct MemoryFile {
    pub file: File,
    pub link: MemoryLink,
}

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::engine) struct MemoryLink {
    pub path: PathBuf,
    name: String,
}

impl MemoryFile {
    pub(in crate::engine) fn new() -> Result<Self> {
        let name = format!("shardwise-{}", random_id());
        let made = memfd_create(&name, MemfdFlags::CLOEXEC).map_err(std::io::Error::from);
        let file = File::from(made.context("cannot make a file in memory")?);
        let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into();
        Ok(Self { file, link: MemoryLink { path, name } })
    }
}

impl MemoryLink {
    /// It fails for ranks in containers of their own, where the path may even lead to another file.
    pub(in crate::engine) fn check_is_in_reach(&self) -> Result<()> {
        if self.path.read_link()?.to_string_lossy().contains(&self.name) {
            return Ok(());
        }
        Err(Error::io(format!("{} is another file here", self.path.display())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_leads_only_to_its_own_file_while_that_lives() {
        let (first, second) = (MemoryFile::new().unwrap(), MemoryFile::new().unwrap());
        let link = first.link.clone();
        assert!(link.check_is_in_reach().is_ok());
        assert!(MemoryLink { path: second.link.path, ..link.clone() }.check_is_in_reach().is_err());
        drop(first);
        assert!(link.check_is_in_reach().is_err());
    }
}
