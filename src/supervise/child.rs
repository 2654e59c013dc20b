//! A program that runs its job in a child, which is the same program with the same arguments.
//!
//! The child is started and not forked, since the program or its libraries may have threads. It
//! shares the standard streams and the process group, so a terminal treats the two as one.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt, parent_id};
use std::process::{Command, ExitStatus};
use std::sync::LazyLock;
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::{Deserialize, Serialize};

use super::{Decision, EarlierAttempts, Ending, Reason, SupervisedJob, Supervisor};
use crate::cluster::{self, Backoff, SignalTrap};
use crate::engine::{Job, Report, say_nothing_of_crashes};
use crate::error::{Context, Error, Result};
use crate::option::names::{KEEP_GOING, UNIT_TIME_LIMIT};
use crate::output::{JobState, signal_name};

/// The variable that holds a child's [`ParentMessage`].
const MESSAGE_VARIABLE: &str = "SHARDWISE_SUPERVISOR";
const STOPPED: u8 = JobState::Partial.exit_status();
/// How soon a signal is passed on, and an end is noticed, at the latest.
const TICK: Duration = Duration::from_millis(10);
/// Any other signal that ends a child was sent to end the job.
const DEADLY: [libc::c_int; 7] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGABRT,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGTRAP,
    libc::SIGKILL,
];

/// A child's last word. Its exit status cannot say this, since a hook may exit with any.
const CONCLUDED: u8 = b'c';
const OVERRAN: u8 = b'o';

#[derive(Serialize, Deserialize)]
struct ParentMessage {
    parent: u32,
    /// An open file for the last word.
    descriptor: RawFd,
    earlier: Option<EarlierAttempts>,
}

struct Parent {
    last_word: File,
    earlier: Option<EarlierAttempts>,
}

static PARENT: LazyLock<Option<Parent>> = LazyLock::new(|| {
    let message: ParentMessage =
        serde_json::from_str(&std::env::var(MESSAGE_VARIABLE).ok()?).ok()?;
    // The programs that a hook starts inherit the variable too.
    if message.parent != parent_id() {
        return None;
    }
    // SAFETY: the parent has opened it for this process, in which nothing else knows of it.
    let last_word = unsafe { File::from_raw_fd(message.descriptor) };
    _ = fcntl_setfd(&last_word, FdFlags::CLOEXEC);
    Some(Parent { last_word, earlier: message.earlier })
});

/// Whether this process is one attempt of a supervisor.
pub(crate) fn is_child() -> bool {
    PARENT.is_some()
}

/// The job as this attempt has to run it.
pub(crate) fn adopt(job: Job<'_>) -> Job<'_> {
    let Some(parent) = &*PARENT else { return job };
    say_nothing_of_crashes();
    // Ctrl-C comes both from the terminal and from the parent, which a second one ends.
    SignalTrap::survive_repeated_interrupts();
    // Otherwise `top` would show this process as "exe".
    if let Ok(name) = std::fs::read_to_string(format!("/proc/{}/comm", parent_id())) {
        _ = std::fs::write("/proc/self/comm", name.trim_end());
    }
    parent.earlier.iter().fold(job, |job, earlier| earlier.resume(job))
}

pub(crate) fn with_earlier_attempts(report: Report) -> Report {
    match &*PARENT {
        Some(Parent { earlier: Some(earlier), .. }) => earlier.add_to(report),
        _ => report,
    }
}

/// Tells the parent, if there is one, that this attempt has shown its outcome.
pub(crate) fn conclude() {
    PARENT.iter().for_each(|parent| _ = parent.last_word.write_at(&[CONCLUDED], 0));
}

/// In a child, leaves the rest of the job and its report to the next attempt.
pub(crate) fn leave_after_overrun() {
    if let Some(parent) = &*PARENT {
        _ = parent.last_word.write_at(&[OVERRAN], 0);
        cluster::leave(STOPPED);
    }
}

/// Starts attempts for as long as the policy says, and returns the program's exit status.
pub(crate) fn supervise(job: SupervisedJob, resume_command: &str) -> Result<u8> {
    let mut supervisor = Supervisor::of(job);
    let trap = std::mem::ManuallyDrop::new(SignalTrap::set());
    // SAFETY: it takes no pointers. Were the signal ignored, a child's status would be lost.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    loop {
        let (status, last_word) = run_attempt(supervisor.earlier_attempts(), &trap)
            .with_context(|| format!("cannot run the job in a child process, for {KEEP_GOING}"))?;
        let ending = match (last_word, status.signal()) {
            (OVERRAN, _) => Ending::Died,
            (CONCLUDED, _) => Ending::Concluded,
            (_, Some(signal)) if !DEADLY.contains(&signal) => Ending::Stopped,
            // It has left a step that cannot be interrupted, after a stop or after an overrun.
            _ if status.code() == Some(STOPPED.into()) && !supervisor.sees_new_death() => {
                Ending::Stopped
            }
            _ => Ending::Died,
        };
        supervisor.note_exit(
            status.code().is_some_and(|code| code != i32::from(STOPPED)) && last_word == 0,
        );
        let mut decision = supervisor.after(ending, trap.caught().is_some(), false);
        let death = |supervisor: &Supervisor| {
            let place = supervisor.place_of_death().map(|place| format!("{place}: "));
            place.unwrap_or_default() + &cause_of_death(status, last_word)
        };
        if decision == Decision::StartAgain {
            log::warn!("{}; starting again", death(&supervisor));
        }
        // The signal has come between two attempts, or before the child could catch it.
        let is_unreported = decision == Decision::StartAgain
            || (ending == Ending::Stopped && status.signal().is_some());
        if is_unreported && trap.caught().is_some() {
            decision = Decision::GiveUp(Reason::Cancelled);
        }
        match decision {
            Decision::StartAgain | Decision::Requeue => {}
            Decision::End => {
                return Ok(status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8);
            }
            Decision::GiveUp(Reason::Cancelled) => {
                let signal = trap.caught().unwrap_or_default();
                let overwrites = supervisor.has_yet_to_overwrite();
                let command = if overwrites { "the same command" } else { resume_command };
                log::warn!("stopped by {signal}. To resume, on any number of ranks: {command}");
                return Ok(STOPPED);
            }
            Decision::GiveUp(reason) => {
                return Err(Error::new(format!("{}, and {reason}", death(&supervisor))));
            }
        }
    }
}

/// Returns how the child has ended, and its last word or 0.
fn run_attempt(
    earlier: Option<EarlierAttempts>,
    trap: &SignalTrap,
) -> std::io::Result<(ExitStatus, u8)> {
    let file = File::from(memfd_create("shardwise-attempt", MemfdFlags::empty())?);
    let parent = std::process::id();
    let message = ParentMessage { parent, descriptor: file.as_raw_fd(), earlier };
    // This name stays with the running build, even if the program is rebuilt meanwhile.
    let (mut command, mut words) = (Command::new("/proc/self/exe"), std::env::args_os());
    command.arg0(words.next().unwrap_or_default()).args(words);
    command.env(MESSAGE_VARIABLE, serde_json::to_string(&message)?);
    let end_with_parent = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if parent_id() == parent { Ok(()) } else { Err(std::io::ErrorKind::NotFound.into()) }
    };
    // SAFETY: the closure makes only system calls, and allocates nothing.
    let mut child = unsafe { command.pre_exec(end_with_parent) }.spawn()?;
    let (mut is_told, backoff) = (false, Backoff::new(TICK / 20, TICK));
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if let Some(signal) = trap.caught_number()
            && !std::mem::replace(&mut is_told, true)
        {
            // SAFETY: it takes no pointers, and the id is the child's until that is waited for.
            unsafe { libc::kill(child.id() as libc::pid_t, signal) };
        }
        backoff.sleep();
    };
    let mut last_word = [0];
    file.read_at(&mut last_word, 0)?;
    Ok((status, last_word[0]))
}

fn cause_of_death(status: ExitStatus, last_word: u8) -> String {
    match (status.signal(), status.code().unwrap_or_default()) {
        (Some(libc::SIGKILL), _) => "the program was killed, perhaps for want of memory".into(),
        (Some(signal), _) => format!("the program crashed with {}", signal_name(signal as u8)),
        (None, code) if last_word == OVERRAN || code == i32::from(STOPPED) => {
            format!("the hook ran for longer than {UNIT_TIME_LIMIT}")
        }
        (None, _) => "the program exited in the middle of the job".into(),
    }
}
