//! Turning SIGUSR1, SIGTERM and SIGINT into a request to stop.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering::SeqCst};

const SIGNALS: [(libc::c_int, &str); 3] =
    [(libc::SIGUSR1, "SIGUSR1"), (libc::SIGTERM, "SIGTERM"), (libc::SIGINT, "SIGINT")];

static LAST_SIGNAL: AtomicI32 = AtomicI32::new(0);
static SIGNALLED: AtomicBool = AtomicBool::new(false);
/// The process that has set the trap, whose forked children inherit the handler.
static OWNER: AtomicU32 = AtomicU32::new(0);
static SURVIVES_INTERRUPTS: AtomicBool = AtomicBool::new(false);
/// The number of live traps, and the handlers that the first one replaced.
static TRAPS: Mutex<(usize, Vec<libc::sigaction>)> = Mutex::new((0, Vec::new()));

extern "C" fn note_signal(signal: libc::c_int) {
    if std::process::id() != OWNER.load(SeqCst) {
        return pass_on(signal);
    }
    LAST_SIGNAL.store(signal, SeqCst);
    SIGNALLED.store(true, SeqCst);
}

/// A child that a hook has forked has no job to stop, so it takes the signal as without the trap.
fn pass_on(signal: libc::c_int) {
    // SAFETY: these calls take no pointers, and are safe in a handler.
    unsafe {
        match TRAPS.try_lock() {
            Ok(traps) => restore(&traps.1),
            Err(_) => _ = libc::signal(signal, libc::SIG_DFL),
        }
        libc::raise(signal);
    }
}

fn restore(replaced: &[libc::sigaction]) {
    for ((signal, _), action) in SIGNALS.iter().zip(replaced) {
        // SAFETY: this is the action that `sigaction` itself returned for the signal.
        unsafe { libc::sigaction(*signal, action, std::ptr::null_mut()) };
    }
}

/// Catches the signals while it lives, and then puts the program's own handlers back, which the
/// signal crates do not.
pub(crate) struct SignalTrap(());

impl SignalTrap {
    pub(crate) fn set() -> Self {
        let (count, replaced) = &mut *TRAPS.lock().expect("never poisoned");
        OWNER.store(std::process::id(), SeqCst);
        if *count == 0 {
            SIGNALLED.store(false, SeqCst);
            *replaced = SIGNALS.iter().map(|&(signal, _)| install(signal)).collect();
        }
        *count += 1;
        Self(())
    }

    /// From the next trap on, a second SIGINT does not end the program.
    pub(crate) fn survive_repeated_interrupts() {
        SURVIVES_INTERRUPTS.store(true, SeqCst);
    }

    pub(crate) fn caught_number(&self) -> Option<libc::c_int> {
        SIGNALLED.load(SeqCst).then(|| LAST_SIGNAL.load(SeqCst))
    }

    /// The name of the signal that has arrived, if one has.
    pub(crate) fn caught(&self) -> Option<&'static str> {
        let last = self.caught_number()?;
        SIGNALS.iter().find(|&&(signal, _)| signal == last).map(|&(_, name)| name)
    }
}

fn install(signal: libc::c_int) -> libc::sigaction {
    // SAFETY: zeros are a valid `sigaction` with an empty mask, and the handler never waits.
    unsafe {
        let [mut action, mut replaced]: [libc::sigaction; 2] = std::mem::zeroed();
        action.sa_sigaction = note_signal as extern "C" fn(libc::c_int) as usize;
        // A second Ctrl-C ends the program at once, which loses only uncommitted work.
        let is_caught_once = signal == libc::SIGINT && !SURVIVES_INTERRUPTS.load(SeqCst);
        action.sa_flags = libc::SA_RESTART | if is_caught_once { libc::SA_RESETHAND } else { 0 };
        libc::sigaction(signal, &action, &mut replaced);
        replaced
    }
}

impl Drop for SignalTrap {
    fn drop(&mut self) {
        let (count, replaced) = &mut *TRAPS.lock().expect("never poisoned");
        *count -= 1;
        if *count == 0 {
            restore(replaced);
        }
    }
}
