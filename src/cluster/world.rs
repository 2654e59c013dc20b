//! The ranks of a job, and the messages between them.

use std::cell::RefCell;
use std::collections::VecDeque;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::launcher::Launch;
#[cfg(feature = "mpi")]
use super::{mpi_link::Link, mpi_session};
use crate::Result;

/// Whole messages, each with its sender, in order of arrival.
pub(super) type Inbox = VecDeque<(usize, Vec<u8>)>;

/// One rank's view of a job. Only the thread that made it may use it.
pub(crate) struct World {
    rank: usize,
    size: usize,
    inbox: RefCell<Inbox>,
    #[cfg(feature = "mpi")]
    link: Option<Link>,
}

impl World {
    /// A job of one rank, without MPI.
    pub(crate) fn solo() -> Self {
        Self {
            rank: 0,
            size: 1,
            inbox: RefCell::default(),
            #[cfg(feature = "mpi")]
            link: None,
        }
    }

    /// All the tasks that the launcher started, each of which must call this.
    pub(crate) fn from_launcher() -> Result<Self> {
        match Launch::detect() {
            None => Ok(Self::solo()),
            #[cfg(feature = "mpi")]
            Some(launch) => Ok(Self::on(&mpi_session::join(&launch)?)),
            #[cfg(not(feature = "mpi"))]
            Some(launch) => Err(launch.refusal(if launch.connected {
                "this program was built without MPI: rebuild it with the `mpi` feature"
            } else {
                "this program was built without MPI: start one task, with several threads"
            })),
        }
    }

    /// The ranks of `communicator`, each of which must call this. Their own messages stay apart.
    #[cfg(feature = "mpi")]
    pub(crate) fn on(communicator: &impl mpi::topology::Communicator) -> Self {
        Self {
            rank: communicator.rank() as usize,
            size: communicator.size() as usize,
            inbox: RefCell::default(),
            link: Some(Link::new(communicator.duplicate())),
        }
    }

    pub(crate) fn rank(&self) -> usize {
        self.rank
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// Messages to one rank arrive in order. A large one waits here until that rank sends or receives.
    pub(crate) fn send<T: Serialize>(&self, to: usize, message: &T) {
        let mut bytes = Vec::new();
        ciborium::into_writer(message, &mut bytes).expect("a message between ranks serialises");
        self.send_bytes(to, bytes);
    }

    pub(crate) fn send_bytes(&self, to: usize, bytes: Vec<u8>) {
        assert!(to < self.size, "there is no rank {to} among {}", self.size);
        #[cfg(feature = "mpi")]
        if let Some(link) = self.link.as_ref().filter(|_| to != self.rank) {
            return link.send(to, &bytes, &mut self.inbox.borrow_mut());
        }
        self.inbox.borrow_mut().push_back((to, bytes));
    }

    /// The next message and its sender, if one has arrived.
    pub(crate) fn try_receive<T: DeserializeOwned>(&self) -> Option<(usize, T)> {
        let (from, bytes) = self.try_receive_bytes()?;
        let message = ciborium::from_reader(bytes.as_slice()).unwrap_or_else(|error| {
            panic!("rank {from} sent an unreadable message; is it the same program? {error}")
        });
        Some((from, message))
    }

    pub(crate) fn try_receive_bytes(&self) -> Option<(usize, Vec<u8>)> {
        let mut inbox = self.inbox.borrow_mut();
        #[cfg(feature = "mpi")]
        if let Some(link) = self.link.as_ref().filter(|_| inbox.is_empty()) {
            link.collect(&mut inbox);
        }
        inbox.pop_front()
    }

    /// Ends every rank now.
    pub(crate) fn abort(&self, status: u8) -> ! {
        #[cfg(feature = "mpi")]
        if let Some(link) = &self.link {
            link.abort(status);
        }
        std::process::exit(status.into())
    }
}

/// Ends MPI, if this crate started it, once every rank has called this. Otherwise that happens at exit.
pub(crate) fn finalize() {
    #[cfg(feature = "mpi")]
    mpi_session::finalize();
}

/// Declares that this rank may end whenever the others do, and tells whether they all have.
pub(crate) fn ready_to_leave() -> bool {
    #[cfg(feature = "mpi")]
    return mpi_session::ready_to_leave();
    #[cfg(not(feature = "mpi"))]
    false
}

/// The name and version of the MPI library. Does not start it.
pub(crate) fn mpi_version() -> Option<String> {
    #[cfg(feature = "mpi")]
    return mpi_session::library();
    #[cfg(not(feature = "mpi"))]
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lone_rank_gets_its_own_messages_in_order() {
        let world = World::solo();
        world.send(0, &"first");
        world.send(0, &f64::INFINITY);
        assert_eq!(world.try_receive(), Some((0, "first".to_owned())));
        assert_eq!(world.try_receive(), Some((0, f64::INFINITY)));
        assert_eq!(world.try_receive::<u8>(), None);
    }
}
