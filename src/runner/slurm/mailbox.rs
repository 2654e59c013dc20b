//! The two files through which the driver and one worker talk.
//!
//! The driver writes each batch over the last, and the worker its reports on that batch over those
//! on the last, so the files do not grow with the rounds. They exist before the job does and are
//! opened anew for each look: NFS can hide a new name for a minute, but shows a closed file's bytes
//! to whoever opens it next.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::cluster::Backoff;
use crate::runner::worker::{Batch, WorkerReport, pack, unpack};

/// The number of the batch, the length of the message and its checksum.
type Header = [u64; 3];
const HEADER_BYTES: u64 = size_of::<Header>() as u64;

pub(super) fn backoff() -> Backoff {
    Backoff::new(Duration::from_micros(200), Duration::from_millis(250))
}

/// Either side's place in the conversation.
pub(super) struct FileMailbox {
    batches: PathBuf,
    reports: PathBuf,
    /// The latest batch. The worker's greeting is a report on batch 0.
    batch: u64,
    next_report: u64,
}

impl FileMailbox {
    pub(super) fn open(stem: &Path) -> Self {
        let (batches, reports) = (stem.with_extension("batch"), stem.with_extension("reports"));
        Self { batches, reports, batch: 0, next_report: 0 }
    }

    pub(super) fn create(stem: &Path) -> io::Result<Self> {
        let mailbox = Self::open(stem);
        File::create(&mailbox.batches)?;
        File::create(&mailbox.reports)?;
        Ok(mailbox)
    }

    pub(super) fn send_batch(&mut self, batch: &Batch) -> io::Result<()> {
        (self.batch, self.next_report) = (self.batch + 1, 0);
        write(&self.batches, 0, self.batch, &pack(batch))
    }

    pub(super) fn take_batch(&mut self) -> Option<Batch> {
        let (number, bytes) = read(&self.batches, 0, |number| number > self.batch)?;
        (self.batch, self.next_report) = (number, 0);
        Some(unpack(&bytes))
    }

    pub(super) fn send_report(&mut self, report: &WorkerReport) -> io::Result<()> {
        let bytes = pack(report);
        write(&self.reports, self.next_report, self.batch, &bytes)?;
        self.next_report += HEADER_BYTES + bytes.len() as u64;
        Ok(())
    }

    pub(super) fn take_report(&mut self) -> Option<WorkerReport> {
        let (_, bytes) = read(&self.reports, self.next_report, |number| number == self.batch)?;
        self.next_report += HEADER_BYTES + bytes.len() as u64;
        Some(unpack(&bytes))
    }
}

fn write(path: &Path, offset: u64, batch: u64, message: &[u8]) -> io::Result<()> {
    let header: Header = [batch, message.len() as u64, xxh3_64_with_seed(message, batch)];
    let file = File::options().write(true).open(path)?;
    file.write_all_at(message, offset + HEADER_BYTES)?;
    file.write_all_at(bytemuck::bytes_of(&header), offset)?;
    // NFS reports a full disk only on a sync or on closing, where dropping would hide it.
    if is_nfs(&file) { file.sync_data() } else { Ok(()) }
}

fn is_nfs(file: &File) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|system| system.f_type == rustix::fs::NFS_SUPER_MAGIC)
}

/// `None` until the whole message can be seen.
fn read(path: &Path, offset: u64, wanted: impl Fn(u64) -> bool) -> Option<(u64, Vec<u8>)> {
    let file = File::open(path).ok()?;
    let mut header = Header::default();
    file.read_exact_at(bytemuck::bytes_of_mut(&mut header), offset).ok()?;
    let [batch, length, checksum] = header;
    if !wanted(batch) || length > file.metadata().ok()?.len() {
        return None;
    }
    let mut message = vec![0; length as usize];
    file.read_exact_at(&mut message, offset + HEADER_BYTES).ok()?;
    (xxh3_64_with_seed(&message, batch) == checksum).then_some((batch, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_seen_once_and_only_when_whole() {
        let folder = tempfile::tempdir().unwrap();
        let stem = folder.path().join("0");
        let (mut driver, mut worker) =
            (FileMailbox::create(&stem).unwrap(), FileMailbox::open(&stem));
        worker.send_report(&WorkerReport::Restarted("an earlier, longer message".into())).unwrap();
        driver.send_batch(&Batch::new()).unwrap();
        assert!(driver.take_report().is_none());
        assert!(worker.take_batch().is_some() && worker.take_batch().is_none());

        worker.send_report(&WorkerReport::Restarted("now".into())).unwrap();
        let whole = std::fs::read(&worker.reports).unwrap();
        for late in 0..worker.next_report as usize {
            let mut torn = whole.clone();
            torn[late] ^= 0x40;
            std::fs::write(&worker.reports, torn).unwrap();
            assert!(driver.take_report().is_none(), "byte {late}");
        }
        std::fs::write(&worker.reports, whole).unwrap();
        assert!(matches!(driver.take_report(), Some(WorkerReport::Restarted(how)) if how == "now"));
        assert!(driver.take_report().is_none());
    }
}
