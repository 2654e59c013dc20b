//! The workers' side: the batch script that starts them, and what they do once started.

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::exit;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::mailbox::{self, FileMailbox};
use super::scratch::{self, ScratchFolder};
use crate::cluster::slurm::{Script, quote, quote_all};
use crate::runner::worker::{self, Batch, Port, WorkerReport};
use crate::runner::{Config, TaskError, Tasks};

const MAILBOX: &str = "SHARDWISE_WORKER";
const TIMEOUT: &str = "SHARDWISE_WORKER_TIMEOUT";
const TASK_MILLISECONDS: &str = "SHARDWISE_WORKER_TASK_MILLISECONDS";
const LAST_STATUS: &str = "SHARDWISE_WORKER_LAST_STATUS";

/// A job with a worker for each of `mailboxes`.
pub(super) fn script(
    config: &Config,
    scratch: &ScratchFolder,
    folder: &Path,
    log: &Path,
    mailboxes: &[PathBuf],
) -> Result<Script, String> {
    let workers = mailboxes.len();
    let mut script = Script::default();
    script.option("job-name", "shardwise-worker")?;
    script.option("nodes", 1)?;
    script.option("ntasks", 1)?;
    script.option("cpus-per-task", config.cores.saturating_mul(workers))?;
    script.option("time", config.walltime.as_secs().div_ceil(60))?;
    if let Some(bytes) = config.memory {
        script.option(
            "mem",
            format!("{}M", bytes.saturating_mul(workers as u64).div_ceil(1 << 20)),
        )?;
    }
    config.queue.iter().try_for_each(|queue| script.option("partition", queue))?;
    config.account.iter().try_for_each(|account| script.option("account", account))?;
    script.log_to(log)?;
    config.directives.iter().try_for_each(|directive| script.directive(directive))?;
    script.directive("--no-requeue")?;
    script.set_up(folder, &config.setup);

    // A worker that dies in a task is started again, without queueing. Any other exit ends the job.
    let program = quote_all(scratch.worker_command());
    let timeout = config.driver_timeout.as_secs();
    let limit = config.task_timeout.map_or(String::new(), |limit| limit.as_millis().to_string());
    script.command(format!("export {TASK_MILLISECONDS}={limit}"));
    script.command(format!(
        r#"work() {{
    local status=
    while true; do
        {MAILBOX}=$1 {TIMEOUT}={timeout} {LAST_STATUS}=$status {program}
        status=$?
        rm "$1.used" 2>/dev/null || return "$status"
    done
}}"#
    ));
    mailboxes.iter().for_each(|mailbox| script.command(format!("work {} &", quote(mailbox))));
    script.command("wait -n");
    Ok(script)
}

/// In a process that the script above started, serves the driver and never returns.
pub(in crate::runner) fn serve_if_worker(tasks: &Tasks) {
    serve_if(tasks, is_scratch_of_this_program);
}

/// As [`serve_if_worker`], for a worker whose scratch folder passes `is_own`.
pub(in crate::runner) fn serve_if(tasks: &Tasks, is_own: fn(&Path) -> bool) {
    // A task may start a runner of its own, or another program that does.
    static SERVING: AtomicBool = AtomicBool::new(false);
    let Some(stem) = env::var_os(MAILBOX).map(PathBuf::from) else { return };
    let Some(folder) = stem.parent().filter(|folder| is_own(folder)) else {
        return;
    };
    if SERVING.swap(true, Ordering::Relaxed) {
        return;
    }
    crate::cluster::work_alone();

    let number = |name| env::var(name).ok()?.parse::<u64>().ok();
    let timeout = number(TIMEOUT).map_or(Config::default().driver_timeout, Duration::from_secs);
    let folder = folder.to_owned();
    std::thread::spawn(move || {
        scratch::wait_for_silence(&folder, timeout);
        // Nobody else is left to do it, or to hear that it failed.
        let _ = scratch::remove(&folder);
        exit(0)
    });

    let mut port =
        MailboxPort { mailbox: FileMailbox::open(&stem), used: Some(stem.with_extension("used")) };
    match number(LAST_STATUS) {
        Some(status) => port.own_up(status),
        None => port.report(WorkerReport::Free(Vec::new())),
    }
    worker::serve(port, tasks, number(TASK_MILLISECONDS).map(Duration::from_millis));
    exit(0)
}

fn is_scratch_of_this_program(folder: &Path) -> bool {
    let is_scratch = |name: &std::ffi::OsStr| name.to_string_lossy().starts_with(scratch::PREFIX);
    let name = folder.file_name().filter(|name| is_scratch(name));
    let program = env::current_exe().unwrap_or_default();
    // By name, since a node may reach the folder through other links.
    name.is_some() && name == program.parent().and_then(Path::file_name)
}

struct MailboxPort {
    mailbox: FileMailbox,
    /// The file to make before the first task, which tells the script that a restart is worthwhile.
    used: Option<PathBuf>,
}

impl MailboxPort {
    /// Tells the driver how the previous process died, unless that had finished its batch.
    fn own_up(&mut self, status: u64) {
        self.mailbox.take_batch();
        let last = std::iter::from_fn(|| self.mailbox.take_report()).last();
        if !matches!(last, Some(WorkerReport::Free(_) | WorkerReport::Restarted(_))) {
            self.report(WorkerReport::Restarted(match status {
                129.. => format!("it was killed by signal {}", status - 128),
                _ => format!("it exited with status {status}"),
            }));
        }
    }
}

impl Port for MailboxPort {
    fn next_batch(&mut self) -> Option<Batch> {
        let backoff = mailbox::backoff();
        loop {
            if let Some(batch) = self.mailbox.take_batch() {
                // Without the file, a crash ends the job, and the driver submits another.
                let _ = self.used.take().map(File::create);
                return Some(batch);
            }
            backoff.sleep();
        }
    }

    fn report(&mut self, mut report: WorkerReport) {
        let Err(error) = self.mailbox.send_report(&report) else { return };
        // The results may be too large for the disk, where the reason is not.
        if let WorkerReport::Free(finished) | WorkerReport::Busy { finished, .. } = &mut report {
            let lost = TaskError::Lost(format!("cannot write its result to scratch: {error}"));
            finished.iter_mut().for_each(|(_, outcome)| *outcome = Err(lost.clone()));
        }
        if self.mailbox.send_report(&report).is_err() {
            eprintln!("shardwise: a worker cannot write to the scratch folder: {error}");
            exit(1);
        }
    }

    fn restart_if_possible(&mut self) {
        // SAFETY: it only ends the process. `exit` would run handlers that may need the task's locks.
        unsafe { libc::_exit(1) }
    }
}
