//! Starts MPI once for the process, and ends it without hanging.

use std::ffi::{c_int, c_void};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use mpi::environment::{self, Threading, Universe};
use mpi::request::Request;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};
use rustix::thread::{Pid, gettid};

use super::Backoff;
use super::launcher::Launch;
use super::transport::mpi::any_link_is_open;
use crate::{Error, ErrorKind, Result};

/// How long a rank that exits with a failure waits for the others to exit too, before it ends them.
const GRACE: Duration = Duration::from_secs(10);

/// Present while MPI runs, if this crate started it.
static SESSION: Mutex<Option<MpiSession>> = Mutex::new(None);

struct MpiSession {
    universe: Universe,
    /// Used only to meet at the end, so that no other collective call can be mistaken for that.
    farewell: SimpleCommunicator,
    leaving: Option<Barrier>,
    thread: Pid,
}

impl MpiSession {
    fn leaving(&mut self) -> &mut Barrier {
        self.leaving.get_or_insert_with(|| Barrier::enter(&self.farewell))
    }
}

// SAFETY: communicators and requests are handles that are valid in the whole process. MPI is
// started at the serialised level, and `SESSION` lets one thread at a time use them.
unsafe impl Send for MpiSession {}

/// The communicator of all the launcher's tasks.
pub(super) fn join(launch: &Launch) -> Result<SimpleCommunicator> {
    if environment::is_finalized() {
        let message = "MPI has been finalised, and cannot be started again in this process";
        return Err(Error::of_kind(ErrorKind::Cluster, message));
    }
    let library = library().unwrap_or_else(|| "MPI".to_owned());
    if !environment::is_initialized() {
        if launch.would_abort(&library) {
            return Err(launch.unconnected(&library));
        }
        start();
    }
    let world = SimpleCommunicator::world();
    if launch.is_missed_by(world.size() as usize) {
        return Err(launch.unconnected(&library));
    }
    // The caller's next step is collective, and would spin until the last rank came.
    Barrier::enter(&world).wait(Duration::MAX);
    Ok(world)
}

fn start() {
    let Some((universe, _)) = mpi::initialize_with_threading(Threading::Serialized) else { return };
    let farewell = universe.world().duplicate();
    *SESSION.lock().unwrap_or_else(PoisonError::into_inner) =
        Some(MpiSession { universe, farewell, leaving: None, thread: gettid() });

    // Unlike `atexit`, it passes the exit status.
    unsafe extern "C" {
        fn on_exit(hook: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    // SAFETY: the hook is a static function that ignores its argument.
    unsafe { on_exit(at_exit, std::ptr::null_mut()) };
}

extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    end(status);
}

pub(super) fn finalize() {
    end(0);
}

pub(super) fn ready_to_leave() -> bool {
    let mut session = SESSION.lock().unwrap_or_else(PoisonError::into_inner);
    session.as_mut().is_some_and(|session| session.leaving().is_passed())
}

fn end(status: c_int) {
    let session = SESSION.lock().unwrap_or_else(PoisonError::into_inner).take();
    let Some(mut session) = session else { return };
    // Another thread may be inside MPI. The launcher ends a job that a rank leaves like this.
    if environment::is_finalized() || (session.thread != gettid() && any_link_is_open()) {
        return std::mem::forget(session);
    }
    if !session.leaving().wait(if status == 0 { Duration::MAX } else { GRACE }) {
        session.farewell.abort(status);
    }
    drop(session.farewell);
    drop(session.universe);
}

/// A barrier that this rank has entered. It must not be dropped before it is passed.
struct Barrier(Option<Request<'static, ()>>);

impl Barrier {
    fn enter(communicator: &SimpleCommunicator) -> Self {
        Self(Some(communicator.immediate_barrier()))
    }

    fn is_passed(&mut self) -> bool {
        self.0 = self.0.take().and_then(|request| request.test().err());
        self.0.is_none()
    }

    fn wait(&mut self, patience: Duration) -> bool {
        let backoff = Backoff::for_messages();
        while !self.is_passed() && backoff.waited() < patience {
            backoff.sleep();
        }
        self.is_passed()
    }
}

pub(super) fn library() -> Option<String> {
    let text = environment::library_version().ok()?;
    let name = text.split([',', '\n', '\0']).next()?;
    Some(name.split_whitespace().collect::<Vec<_>>().join(" "))
}
