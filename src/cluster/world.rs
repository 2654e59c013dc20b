//! The ranks of a job, and the messages between them.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::host_mpi;
use super::launcher::Launch;
use super::resources::Probe;
use super::transport::solo::Solo;
use super::transport::{Event, Transport};
#[cfg(feature = "mpi")]
use super::{mpi_session, transport::mpi::Link};
use crate::Result;

/// One rank's view of a job. Only the thread that made it may use it.
pub(crate) struct World {
    transport: Box<dyn Transport>,
}

impl World {
    pub(crate) fn over(transport: impl Transport + 'static) -> Self {
        Self { transport: Box::new(transport) }
    }

    /// A job of one rank, without MPI.
    pub(crate) fn solo() -> Self {
        Self::over(Solo::default())
    }

    /// All the tasks that the launcher started, each of which must call this.
    pub(crate) fn from_launcher() -> Result<Self> {
        match Launch::detect() {
            None => Ok(Self::solo()),
            Some(launch) if let Some(mpi) = host_mpi::installed() => host_mpi::join(mpi, &launch),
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
        Self::over(Link::new(communicator.duplicate()))
    }

    pub(crate) fn rank(&self) -> usize {
        self.transport.rank()
    }

    pub(crate) fn size(&self) -> usize {
        self.transport.size()
    }

    pub(crate) fn is_one_program(&self) -> bool {
        self.transport.is_one_program()
    }

    /// `probe` is this rank's, and gets the name that its node has here.
    pub(crate) fn place(&self, mut probe: Probe) -> Probe {
        probe.host = self.transport.host().unwrap_or(probe.host);
        probe
    }

    pub(crate) fn send(&self, to: usize, message: &impl Serialize) {
        self.send_bytes(to, encode(message));
    }

    pub(crate) fn send_bytes(&self, to: usize, bytes: Vec<u8>) {
        assert!(to < self.size(), "there is no rank {to} among {}", self.size());
        self.transport.send(to, bytes);
    }

    pub(crate) fn receive(&self, patience: Duration) -> Option<Event> {
        self.transport.receive(patience)
    }

    /// The next message and its sender, for ranks that a launcher ends when one is lost.
    pub(crate) fn try_receive_bytes(&self) -> Option<(usize, Vec<u8>)> {
        match self.receive(Duration::ZERO)? {
            Event::Message(from, bytes) => Some((from, bytes)),
            Event::Lost(_) => self.abort(1),
        }
    }

    pub(crate) fn abort(&self, status: u8) -> ! {
        self.transport.abort(status)
    }
}

pub(crate) fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    ciborium::into_writer(message, &mut bytes).expect("a message between ranks serialises");
    bytes
}

pub(crate) fn decode<T: DeserializeOwned>(from: usize, bytes: &[u8]) -> T {
    ciborium::from_reader(bytes).unwrap_or_else(|error| {
        panic!("rank {from} sent an unreadable message; is it the same program? {error}")
    })
}

/// Ends MPI, if this crate started it, once every rank has called this. Otherwise that happens at exit.
pub(crate) fn finalize() {
    #[cfg(feature = "mpi")]
    mpi_session::finalize();
}

/// Ends the program while a thread is still in the hook.
pub(crate) fn leave(status: u8) -> ! {
    finalize();
    host_mpi::installed().inspect(|mpi| mpi.leave(status));
    std::process::exit(status.into())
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
    if let Some(mpi) = host_mpi::installed() {
        return mpi.library();
    }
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
        let next = || world.try_receive_bytes().unwrap().1;
        assert_eq!(decode::<String>(0, &next()), "first");
        assert_eq!(decode::<f64>(0, &next()), f64::INFINITY);
        assert_eq!(world.try_receive_bytes(), None);
    }
}
