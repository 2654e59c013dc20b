//! The folder that a driver shares with its workers, and the pulse that shows it is alive.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use crate::cluster::Backoff;

pub(super) const PREFIX: &str = ".shardwise-runner-";
const PULSE: &str = "pulse";
const BEATS_PER_TIMEOUT: u32 = 10;

pub(super) struct ScratchFolder {
    folder: PathBuf,
    /// What starts a worker, if not a copy of this program.
    command: Option<Vec<OsString>>,
    /// Dropping it stops the pulse.
    _alive: Sender<()>,
}

impl ScratchFolder {
    pub(super) fn new(
        parent: &Path,
        timeout: Duration,
        command: Option<Vec<OsString>>,
    ) -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent.canonicalize()?)?;
        let pulse = folder.path().join(PULSE);
        let (alive, dropped) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            let mut beat = 0_u64;
            while dropped.recv_timeout(timeout / BEATS_PER_TIMEOUT)
                == Err(RecvTimeoutError::Timeout)
            {
                beat += 1;
                // If this keeps failing, the workers leave and the driver hears of that.
                let file = File::options().write(true).open(&pulse);
                let _ = file.and_then(|file| file.write_all_at(&beat.to_le_bytes(), 0));
            }
        })?;
        // `prepare` makes it again, for this user alone.
        Ok(Self { folder: folder.path().to_owned(), command, _alive: alive })
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    /// The workers' own copy of this program, which a rebuild cannot change under them.
    fn program(&self) -> PathBuf {
        self.folder.join("worker")
    }

    pub(super) fn worker_command(&self) -> Vec<OsString> {
        let copy =
            || [self.program().into()].into_iter().chain(std::env::args_os().skip(1)).collect();
        self.command.clone().unwrap_or_else(copy)
    }

    /// Makes the folder: at first, and again if workers took a suspended driver for dead.
    pub(super) fn prepare(&self) -> io::Result<()> {
        if !self.folder.join(PULSE).exists() {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            if self.command.is_none() {
                fs::copy("/proc/self/exe", self.program())?;
            }
            fs::write(self.folder.join(PULSE), 0_u64.to_le_bytes())?;
        }
        Ok(())
    }
}

/// Tries for a while, since dying workers may still make files or hold them open.
pub(super) fn remove(folder: &Path) -> io::Result<()> {
    let backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(500));
    loop {
        match fs::remove_dir_all(folder) {
            Err(_) if !folder.exists() => return Ok(()),
            Err(_) if backoff.waited() < Duration::from_secs(5) => backoff.sleep(),
            outcome => return outcome,
        }
    }
}

/// Returns when the pulse has stopped for `timeout`, or is gone. Compares no two machines' clocks.
pub(super) fn wait_for_silence(folder: &Path, timeout: Duration) {
    let (mut last, mut changed) = (Vec::new(), Instant::now());
    loop {
        match fs::read(folder.join(PULSE)) {
            Ok(beat) if beat != last => (last, changed) = (beat, Instant::now()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return,
            _ if changed.elapsed() > timeout => return,
            _ => {}
        }
        thread::sleep(timeout / BEATS_PER_TIMEOUT);
    }
}
