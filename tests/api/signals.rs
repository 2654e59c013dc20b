//! One test, since handlers belong to the whole process.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use shardwise::{Error, JobState};

use crate::{Folder, double};

static HANDLED: AtomicUsize = AtomicUsize::new(0);
const SIGNALS: [libc::c_int; 3] = [libc::SIGUSR1, libc::SIGTERM, libc::SIGINT];

extern "C" fn count(_: libc::c_int) {
    HANDLED.fetch_add(1, SeqCst);
}

fn set_handler(signal: libc::c_int, handler: libc::sighandler_t) -> libc::sighandler_t {
    // SAFETY: the handler is `count`, which only touches an atomic, or what was there before.
    unsafe { libc::signal(signal, handler) }
}

/// Returns once the handler has run.
fn raise(signal: libc::c_int) {
    // SAFETY: the call takes no pointers.
    assert_eq!(unsafe { libc::raise(signal) }, 0);
}

#[test]
fn the_programs_handlers_are_left_alone_or_put_back() {
    let before = SIGNALS.map(|signal| set_handler(signal, count as extern "C" fn(_) as _));
    for signal in SIGNALS {
        let folder = Folder::new();
        let signalling = || {
            folder.job(double(move |unit| {
                (unit.flat_index(0) == 4).then(|| raise(signal));
                Ok(())
            }))
        };
        let stopped = signalling().stop_on_signals(true).run().unwrap();
        assert_eq!((stopped.status.state, stopped.computed), (JobState::Partial, 5));
        assert_eq!(HANDLED.load(SeqCst), 0);

        // An old signal must not stop a new job, and an error too puts the handlers back.
        let failing = folder.job(double(|_| Err(Error::new("no"))));
        assert!(failing.stop_on_signals(true).run().is_err());

        assert_eq!(signalling().overwrite(true).run().unwrap().status.state, JobState::Complete);
        assert_eq!(HANDLED.swap(0, SeqCst), 1);
    }
    SIGNALS.into_iter().zip(before).for_each(|(signal, handler)| _ = set_handler(signal, handler));
}
