//! `submit --wait`: shows a job's log and progress until it ends.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::path::Path;
use std::time::Duration;

use crate::cli::exit;
use crate::cluster::Backoff;
use crate::cluster::slurm::{self, Delay, JobId, PollTimer, QueueState};
use crate::output::Status;

/// How long a shared file system may take to show the last line of a log.
const LOG_DELAY: Duration = Duration::from_secs(3);

/// The job's exit status. Its lines in `log` begin at `offset`.
pub(super) fn until_it_ends(
    job: &JobId,
    output: Option<&Path>,
    log: &Path,
    offset: u64,
    quiet: bool,
) -> u8 {
    let mut log = Log { path: log, offset, job, quiet, status: None };
    let (mut timer, mut shown) = (PollTimer::new(), String::new());
    let state = loop {
        std::thread::sleep(Duration::from_millis(250));
        if log.read_on() {
            timer = PollTimer::new();
        }
        if !timer.is_due() {
            continue;
        }
        let news = match slurm::states(&[job]).map(|mut states| states.remove(0)) {
            Ok(QueueState::Ended { state }) => break state,
            Ok(QueueState::Pending { reason, .. }) if reason == "None" => "is queued".to_owned(),
            Ok(QueueState::Pending { reason, delay: Delay::Endless }) => {
                if shown != reason {
                    log::warn!("job {job} cannot start as it is ({reason}); change or cancel it");
                    shown = reason;
                }
                continue;
            }
            Ok(QueueState::Pending { reason, .. }) => format!("is queued ({reason})"),
            Ok(QueueState::Completing) => continue,
            Ok(QueueState::Active) => match output.map(Status::without_input) {
                Some(Ok(Status { positions, pending, .. })) => {
                    format!(
                        "is running: {} of {positions} positions committed",
                        positions - pending
                    )
                }
                _ => "is running".to_owned(),
            },
            // The job runs on while the controller is away.
            Err(failure) => format!("cannot be seen for now: {failure}"),
        };
        if news != shown {
            log::info!("job {job} {news}");
            shown = news;
        }
    };

    let backoff = Backoff::new(Duration::from_millis(50), Duration::from_millis(500));
    log.read_on();
    while log.status.is_none() && backoff.waited() < LOG_DELAY {
        backoff.sleep();
        log.read_on();
    }
    let status = log.status.unwrap_or(match state.as_str() {
        "COMPLETED" => exit::SUCCESS,
        "CANCELLED" | "TIMEOUT" | "PREEMPTED" | "NODE_FAIL" => {
            crate::JobState::Partial.exit_status()
        }
        _ => exit::ERROR,
    });
    if status != exit::SUCCESS {
        log::warn!("job {job} has ended ({state}); see {}", log.path.display());
    }
    status
}

/// The script logs its exit status, since Slurm forgets a job soon after it ends.
struct Log<'a> {
    path: &'a Path,
    offset: u64,
    job: &'a JobId,
    quiet: bool,
    status: Option<u8>,
}

impl Log<'_> {
    /// Shows the new lines. Returns whether one says that an attempt began or ended.
    fn read_on(&mut self) -> bool {
        // Opened anew, which makes NFS look again.
        let from_offset = |mut file: File| file.seek(SeekFrom::Start(self.offset)).map(|_| file);
        let Ok(file) = File::open(self.path).and_then(from_offset) else { return false };
        let mut file = BufReader::new(file);
        let (own_line, mut changed) = (format!("shardwise: job {} ", self.job), false);
        let mut line = Vec::new();
        while file.read_until(b'\n', &mut line).is_ok() && line.ends_with(b"\n") {
            self.offset += line.len() as u64;
            let text = String::from_utf8_lossy(&line);
            if let Some((_, news)) = text.trim_end().rsplit_once(&own_line) {
                self.status = news.strip_prefix("ends with status ").and_then(|n| n.parse().ok());
                changed = true;
            }
            if !self.quiet || text.contains("error") {
                _ = io::stderr().write_all(&line);
            }
            line.clear();
        }
        changed
    }
}
