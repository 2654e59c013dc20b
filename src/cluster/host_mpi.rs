//! An MPI that the interpreter around this crate has loaded, so that the crate need link none.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use super::launcher::Launch;
use super::transport::{Event, Transport};
use super::{Backoff, World};
use crate::error::Result;

/// An interpreter's binding of MPI.
pub trait HostMpi: Sync {
    /// The binding's own name.
    fn name(&self) -> &str;
    /// The name and version of the MPI library, if the binding can be loaded. Does not start it.
    fn library(&self) -> Option<String>;
    /// Starts MPI, and joins all the launcher's tasks.
    ///
    /// # Errors
    /// What is missing, and how to get it.
    fn world(&self) -> Result<Box<dyn Messenger>, String>;
    /// Ends MPI if it was started, and then the program, with no exit handlers.
    fn leave(&self, status: u8) -> !;
}

/// A communicator that has no other messages.
pub trait Messenger {
    /// This rank's number.
    fn rank(&self) -> usize;
    /// The number of ranks.
    fn size(&self) -> usize;
    /// It takes in messages while it waits, or two ranks that send to each other would never end.
    fn send(&self, to: usize, message: &[u8]);
    /// The next message that has arrived, with its sender.
    fn poll(&self) -> Option<(usize, Vec<u8>)>;
    /// Ends every rank now.
    fn abort(&self, status: u8) -> !;
}

static INSTALLED: OnceLock<&dyn HostMpi> = OnceLock::new();

/// From now on, jobs under a launcher use `mpi`.
#[cfg_attr(not(feature = "embed"), allow(dead_code))]
pub fn use_host_mpi(mpi: &'static dyn HostMpi) {
    INSTALLED.get_or_init(|| mpi);
}

pub(crate) fn installed() -> Option<&'static dyn HostMpi> {
    INSTALLED.get().copied()
}

pub(super) fn join(mpi: &dyn HostMpi, launch: &Launch) -> Result<World> {
    let library = mpi.library().unwrap_or_else(|| "MPI".to_owned());
    if launch.would_abort(&library) {
        return Err(launch.unconnected(&library));
    }
    let messenger = mpi.world().map_err(|cause| launch.refusal(&cause))?;
    if launch.is_missed_by(messenger.size()) {
        return Err(launch.unconnected(&library));
    }
    Ok(world_of(messenger))
}

pub(crate) fn world_of(messenger: Box<dyn Messenger>) -> World {
    let quiet = RefCell::new(Backoff::for_messages());
    World::over(Polled { messenger, own: RefCell::default(), quiet, polled: Instant::now().into() })
}

/// A poll takes the interpreter away from the hook, so a rank that has long heard nothing, and has
/// other work, polls no more often than this.
const BUSY_GAP: Duration = Duration::from_millis(25);

struct Polled {
    messenger: Box<dyn Messenger>,
    /// Messages from this rank to itself.
    own: RefCell<VecDeque<Vec<u8>>>,
    /// Started anew by every message, since one is often followed by another.
    quiet: RefCell<Backoff>,
    polled: std::cell::Cell<Instant>,
}

impl Transport for Polled {
    fn rank(&self) -> usize {
        self.messenger.rank()
    }

    fn size(&self) -> usize {
        self.messenger.size()
    }

    fn send(&self, to: usize, message: Vec<u8>) {
        if to == self.rank() {
            return self.own.borrow_mut().push_back(message);
        }
        self.messenger.send(to, &message);
        self.quiet.replace(Backoff::for_messages());
    }

    fn receive(&self, patience: Duration) -> Option<Event> {
        if let Some(message) = self.own.borrow_mut().pop_front() {
            return Some(Event::Message(self.rank(), message));
        }
        let is_quiet = self.quiet.borrow().waited() > 8 * BUSY_GAP;
        if patience.is_zero() && is_quiet && self.polled.get().elapsed() < BUSY_GAP {
            return None;
        }
        let began = Instant::now();
        loop {
            let found = self.messenger.poll();
            self.polled.set(Instant::now());
            if let Some((from, message)) = found {
                self.quiet.replace(Backoff::for_messages());
                return Some(Event::Message(from, message));
            }
            if began.elapsed() >= patience {
                return None;
            }
            self.quiet.borrow().sleep();
        }
    }

    fn abort(&self, status: u8) -> ! {
        self.messenger.abort(status)
    }
}
