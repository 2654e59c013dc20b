//! Messages of any size over MPI, polled because its blocking calls spin.

use std::cell::RefCell;
use std::collections::HashMap;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicUsize, Ordering};

use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Destination, Equivalence, Source};

use super::Backoff;
use super::world::Inbox;

/// Keeps counts within MPI's `int`, and each blocking receive brief.
const PIECE_BYTES: usize = 1 << 20;
const MORE_FOLLOWS: i32 = 0;
const LAST_PIECE: i32 = 1;
const PANIC_STATUS: u8 = 101;

static OPEN_LINKS: AtomicUsize = AtomicUsize::new(0);

pub(super) fn any_link_is_open() -> bool {
    OPEN_LINKS.load(Ordering::Relaxed) > 0
}

pub(super) struct Link {
    communicator: ManuallyDrop<SimpleCommunicator>,
    /// The first pieces of messages that are on their way, by sender.
    unfinished: RefCell<HashMap<usize, Vec<u8>>>,
}

impl Link {
    pub(super) fn new(communicator: SimpleCommunicator) -> Self {
        OPEN_LINKS.fetch_add(1, Ordering::Relaxed);
        Self { communicator: ManuallyDrop::new(communicator), unfinished: RefCell::default() }
    }

    /// Receives while it waits, or two ranks that send to each other would wait for ever.
    pub(super) fn send(&self, to: usize, bytes: &[u8], inbox: &mut Inbox) {
        let receiver = self.communicator.process_at_rank(to as i32);
        let mut rest = bytes;
        loop {
            let piece;
            (piece, rest) = rest.split_at(rest.len().min(PIECE_BYTES));
            let tag = if rest.is_empty() { LAST_PIECE } else { MORE_FOLLOWS };
            mpi::request::scope(|scope| {
                let mut request = receiver.immediate_send_with_tag(scope, piece, tag);
                let backoff = Backoff::for_messages();
                while let Err(unsent) = request.test() {
                    request = unsent;
                    if !self.take_piece(inbox) {
                        backoff.sleep();
                    }
                }
            });
            if rest.is_empty() {
                return;
            }
        }
    }

    /// Puts a message in the empty `inbox`, if one has begun to arrive.
    pub(super) fn collect(&self, inbox: &mut Inbox) {
        let mut backoff = Backoff::for_messages();
        while inbox.is_empty() {
            if self.take_piece(inbox) {
                backoff = Backoff::for_messages();
            } else if self.unfinished.borrow().is_empty() {
                return;
            } else {
                backoff.sleep();
            }
        }
    }

    fn take_piece(&self, inbox: &mut Inbox) -> bool {
        // Open MPI looks at the network only after a probe has failed, so the second one sees more.
        let probe = || self.communicator.any_process().immediate_matched_probe();
        let Some((matched, status)) = probe().or_else(probe) else { return false };
        let mut piece = vec![0_u8; status.count(u8::equivalent_datatype()) as usize];
        matched.matched_receive_into(piece.as_mut_slice());
        let from = status.source_rank() as usize;
        let mut unfinished = self.unfinished.borrow_mut();
        let mut message = unfinished.remove(&from).unwrap_or_default();
        message.extend_from_slice(&piece);
        if status.tag() == LAST_PIECE {
            inbox.push_back((from, message));
        } else {
            unfinished.insert(from, message);
        }
        true
    }

    pub(super) fn abort(&self, status: u8) -> ! {
        self.communicator.abort(status.into())
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        OPEN_LINKS.fetch_sub(1, Ordering::Relaxed);
        if mpi::environment::is_finalized() {
            return;
        }
        // The other ranks would wait for this one for ever.
        if std::thread::panicking() && self.communicator.size() > 1 {
            self.abort(PANIC_STATUS);
        }
        let own = ManuallyDrop::new(SimpleCommunicator::self_comm());
        drop(ManuallyDrop::into_inner(std::mem::replace(&mut self.communicator, own)));
    }
}
