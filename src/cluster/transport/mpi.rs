//! Messages of any size over MPI, polled because its blocking calls spin.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Destination, Equivalence, Source};

use super::{Event, Transport};
use crate::cluster::Backoff;

/// Keeps counts within MPI's `int`, and each blocking receive brief.
const PIECE_BYTES: usize = 1 << 20;
const MORE_FOLLOWS: i32 = 0;
const LAST_PIECE: i32 = 1;
const PANIC_STATUS: u8 = 101;

static OPEN_LINKS: AtomicUsize = AtomicUsize::new(0);

pub(in crate::cluster) fn any_link_is_open() -> bool {
    OPEN_LINKS.load(Ordering::Relaxed) > 0
}

pub(in crate::cluster) struct Link {
    communicator: ManuallyDrop<SimpleCommunicator>,
    /// The first pieces of messages that are on their way, by sender.
    unfinished: RefCell<HashMap<usize, Vec<u8>>>,
    /// Whole messages, in order of arrival.
    inbox: RefCell<VecDeque<Event>>,
    /// Started anew by every message, since one is often followed by another.
    quiet: RefCell<Backoff>,
    rank: usize,
    size: usize,
}

impl Link {
    pub(in crate::cluster) fn new(communicator: SimpleCommunicator) -> Self {
        OPEN_LINKS.fetch_add(1, Ordering::Relaxed);
        Self {
            rank: communicator.rank() as usize,
            size: communicator.size() as usize,
            communicator: ManuallyDrop::new(communicator),
            unfinished: RefCell::default(),
            inbox: RefCell::default(),
            quiet: RefCell::new(Backoff::for_messages()),
        }
    }

    /// Receives while it waits, or two ranks that send to each other would wait for ever.
    fn send_pieces(&self, to: usize, bytes: &[u8]) {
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
                    if !self.take_piece() {
                        backoff.sleep();
                    }
                }
            });
            if rest.is_empty() {
                return;
            }
        }
    }

    fn take_piece(&self) -> bool {
        // Open MPI looks at the network only after a probe has failed, so the second one sees more.
        let probe = || self.communicator.any_process().immediate_matched_probe();
        let Some((matched, status)) = probe().or_else(probe) else { return false };
        let mut piece = vec![0_u8; status.count(u8::equivalent_datatype()) as usize];
        matched.matched_receive_into(piece.as_mut_slice());
        self.quiet.replace(Backoff::for_messages());
        let from = status.source_rank() as usize;
        let mut unfinished = self.unfinished.borrow_mut();
        let mut message = unfinished.remove(&from).unwrap_or_default();
        message.extend_from_slice(&piece);
        if status.tag() == LAST_PIECE {
            self.inbox.borrow_mut().push_back(Event::Message(from, message));
        } else {
            unfinished.insert(from, message);
        }
        true
    }
}

impl Transport for Link {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn send(&self, to: usize, message: Vec<u8>) {
        if to == self.rank {
            return self.inbox.borrow_mut().push_back(Event::Message(to, message));
        }
        self.send_pieces(to, &message);
        self.quiet.replace(Backoff::for_messages());
    }

    /// A message that has begun to arrive is waited for, whatever the patience.
    fn receive(&self, patience: Duration) -> Option<Event> {
        let began = Instant::now();
        while self.inbox.borrow().is_empty() {
            if !self.take_piece() {
                if self.unfinished.borrow().is_empty() && began.elapsed() >= patience {
                    return None;
                }
                self.quiet.borrow().sleep();
            }
        }
        self.inbox.borrow_mut().pop_front()
    }

    fn abort(&self, status: u8) -> ! {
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
