//! Noting where the hook was when it crashes the program or makes it exit.
//!
//! Nothing is committed after a crash, since the hook may have written over any memory first.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering::SeqCst};

use crate::option::names::KEEP_GOING;
use crate::output::shard::{Event, ThreadActivity};

const SIGNALS: [c_int; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGABRT, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP];

/// It is made beforehand, since a handler must not allocate.
static MESSAGE: OnceLock<String> = OnceLock::new();
/// The handlers that were there before, in the order of `SIGNALS`.
static REPLACED: OnceLock<[libc::sigaction; SIGNALS.len()]> = OnceLock::new();
/// The rows of all threads that call a hook, for a crash on a thread that a hook has started.
static ROWS: [AtomicPtr<ThreadActivity>; 1024] = [const { AtomicPtr::new(null_mut()) }; 1024];

/// The process that has the rows. A child that a hook forks shares their memory.
static OWNER: AtomicU32 = AtomicU32::new(0);

static IS_SAID: AtomicBool = AtomicBool::new(false);

/// For a process whose supervisor tells of its death.
pub(crate) fn say_nothing_of_crashes() {
    IS_SAID.store(true, SeqCst);
}

thread_local! {
    static OWN_ROW: Cell<*const ThreadActivity> = const { Cell::new(std::ptr::null()) };
}

/// While it lives, a crash of this thread is noted in its row.
pub(super) struct CrashWatch<'a> {
    listed: Option<&'static AtomicPtr<ThreadActivity>>,
    row: PhantomData<&'a ThreadActivity>,
}

impl<'a> CrashWatch<'a> {
    pub(super) fn on(row: &'a ThreadActivity) -> Self {
        MESSAGE.get_or_init(|| {
            format!(
                "shardwise: error: the hook has ended the program. `status` names the position, \
                 and {KEEP_GOING} gets past it\n"
            )
        });
        REPLACED.get_or_init(install);
        OWNER.store(std::process::id(), SeqCst);
        OWN_ROW.set(row);
        let pointer = std::ptr::from_ref(row).cast_mut();
        let is_taken_now = |free: &&AtomicPtr<_>| {
            free.compare_exchange(null_mut(), pointer, SeqCst, SeqCst).is_ok()
        };
        let listed = ROWS.iter().enumerate().find(|(_, free)| is_taken_now(free));
        #[cfg(target_env = "gnu")]
        catch_exits(listed.map_or(ROWS.len(), |(index, _)| index) + 1);
        Self { listed: listed.map(|(_, it)| it), row: PhantomData }
    }
}

impl Drop for CrashWatch<'_> {
    fn drop(&mut self) {
        OWN_ROW.set(std::ptr::null());
        if let Some(listed) = self.listed {
            listed.store(null_mut(), SeqCst);
        }
    }
}

fn install() -> [libc::sigaction; SIGNALS.len()] {
    SIGNALS.map(|signal| {
        // SAFETY: zeros are a valid `sigaction` with an empty mask, and the handler makes only
        // calls that are safe in one.
        unsafe {
            let [mut action, mut replaced]: [libc::sigaction; 2] = std::mem::zeroed();
            action.sa_sigaction = at_signal as extern "C" fn(_, _, _) as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            libc::sigaction(signal, &action, &mut replaced);
            replaced
        }
    })
}

/// Returns whether any hook was running where `event` may have come from.
fn note(event: Event) -> bool {
    if std::process::id() != OWNER.load(SeqCst) {
        return false;
    }
    // SAFETY: a row is listed only while the `CrashWatch` that borrows it lives.
    let note_in =
        |row: *const ThreadActivity| unsafe { row.as_ref() }.is_some_and(|it| it.note(event));
    let own = OWN_ROW.get();
    let is_noted = match own.is_null() {
        true => ROWS.iter().filter(|row| note_in(row.load(SeqCst))).count() > 0,
        false => note_in(own),
    };
    if is_noted
        && !IS_SAID.swap(true, SeqCst)
        && let Some(message) = MESSAGE.get()
    {
        // SAFETY: the pointer and the length are those of a text that is never freed.
        unsafe { libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len()) };
    }
    is_noted
}

/// Passes the signal on to the earlier handler, so backtraces and core dumps are as without this.
extern "C" fn at_signal(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let is_noted = note(Event::Signal(signal as u8));
    let index = SIGNALS.iter().position(|&known| known == signal).unwrap_or(0);
    // SAFETY: the kernel passes a valid `info`, and these calls are safe in a handler.
    unsafe {
        // A fault comes again when its instruction is retried, but a signal that was sent does not.
        let comes_again = (*info).si_code > 0 && signal != libc::SIGTRAP;
        match REPLACED.get() {
            // Rust's own handler would swallow a SIGSEGV that the hook has raised.
            Some(replaced) if comes_again || !is_noted || signal == libc::SIGABRT => {
                libc::sigaction(signal, &replaced[index], null_mut());
            }
            _ => _ = libc::signal(signal, libc::SIG_DFL),
        }
        if !comes_again {
            libc::raise(signal);
        }
    }
}

/// `exit` calls each handler only once, so threads that exit together need one each.
#[cfg(target_env = "gnu")]
fn catch_exits(threads: usize) {
    use std::sync::{Mutex, PoisonError};

    static HANDLERS: Mutex<usize> = Mutex::new(0);
    unsafe extern "C" {
        fn on_exit(hook: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    let mut handlers = HANDLERS.lock().unwrap_or_else(PoisonError::into_inner);
    while *handlers < threads {
        // SAFETY: the hook is a static function that ignores its argument.
        unsafe { on_exit(at_exit, null_mut()) };
        *handlers += 1;
    }
}

/// Fortran's `STOP` exits with status 0, which would pass for a finished job.
#[cfg(target_env = "gnu")]
extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    if !OWN_ROW.get().is_null() && note(Event::Exit) {
        let means_something_else = matches!(status, 0 | 3 | 75);
        // SAFETY: it takes no pointers. Other threads still use what the later handlers would free.
        unsafe { libc::_exit(if means_something_else { 1 } else { status }) };
    }
}
