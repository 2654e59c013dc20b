//! How bytes get from one rank to another.

#[cfg(test)]
pub(crate) mod in_memory;
#[cfg(test)]
pub(crate) mod in_turns;
#[cfg(feature = "mpi")]
pub(super) mod mpi;
#[cfg_attr(not(feature = "embed"), allow(dead_code))]
pub(crate) mod sockets;
pub(super) mod solo;

use std::time::Duration;

pub(crate) enum Event {
    /// With the rank that sent it.
    Message(usize, Vec<u8>),
    /// Nothing more will come from this rank, or reach it. MPI ends the whole job instead.
    Lost(usize),
}

/// Messages from one rank to another arrive whole and in order. Those of different senders may
/// arrive in any order.
pub(crate) trait Transport {
    fn rank(&self) -> usize;

    fn size(&self) -> usize;

    /// It may wait until the receiver next sends or receives.
    fn send(&self, to: usize, message: Vec<u8>);

    /// `None` if nothing has happened within `patience`.
    fn receive(&self, patience: Duration) -> Option<Event>;

    /// Whether the ranks are workers that one program has started in place of threads.
    fn is_one_program(&self) -> bool {
        false
    }

    /// Ends every rank now.
    fn abort(&self, status: u8) -> ! {
        std::process::exit(status.into())
    }

    /// The name of this rank's node, where that is not the machine's own.
    fn host(&self) -> Option<String> {
        None
    }
}
