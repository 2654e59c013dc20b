//! Taking over units from busier ranks, and giving them away.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::compute::{Slice, SliceRun};
use super::mailbox::Mailbox;
use super::protocol::{Message, Offer};
use crate::cluster::Backoff;

/// Taking over less than this would cost more, in a new shard and its syncs, than it saves.
const WORTH_SHARING: Duration = Duration::from_millis(250);
/// For each rank that is asked.
const SHORTEST_PAUSE: Duration = Duration::from_micros(250);
const LONGEST_PAUSE: Duration = Duration::from_millis(16);

/// What a rank needs to answer others' requests for units.
#[derive(Default)]
pub(super) struct Stealing<'p> {
    /// The last attempt that this rank has started on.
    pub attempt: usize,
    pub running: Option<Arc<SliceRun<'p>>>,
    /// The slices that this rank has yet to begin.
    pub waiting: RefCell<VecDeque<Slice>>,
    /// While this rank looks for units itself, how far off the nearest are.
    hops_to_work: Option<u32>,
}

impl Stealing<'_> {
    pub(super) fn answer(&self, mailbox: &mut Mailbox<'_>) {
        for (rank, attempt) in std::mem::take(&mut mailbox.asks) {
            let offer = if mailbox.stop.is_set() { Offer::Nothing } else { self.offer(attempt) };
            mailbox.send(rank, Message::Offer(offer));
        }
    }

    fn offer(&self, attempt: usize) -> Offer {
        if attempt > self.attempt {
            // This rank's own order is still on its way.
            return Offer::AskLater { hops: 0 };
        }
        let Some(running) = &self.running else {
            return self.hops_to_work.map_or(Offer::Nothing, |hops| Offer::AskLater { hops });
        };
        if let Some(slice) = self.waiting.borrow_mut().pop_back() {
            return Offer::Take(slice);
        }
        match running.time_in_backlog() {
            None => Offer::Nothing,
            Some(time) if time < WORTH_SHARING => Offer::AskLater { hops: 0 },
            Some(_) => match running.give_away() {
                slice if slice.units.is_empty() => Offer::Nothing,
                slice => Offer::Take(slice),
            },
        }
    }

    /// `None` once no rank within reach has units to spare.
    pub(super) fn take_over(&mut self, mailbox: &mut Mailbox<'_>) -> Option<Slice> {
        self.hops_to_work = Some(1);
        let slice = self.ask_around(mailbox);
        self.hops_to_work = None;
        slice
    }

    /// Asks the ranks 1, 2, 4, ... places on, so that work spreads in few messages on any number.
    /// Any rank is within log2(ranks) such hops, so an offer that has travelled further is out of date.
    fn ask_around(&mut self, mailbox: &mut Mailbox<'_>) -> Option<Slice> {
        let (rank, size) = (mailbox.world.rank(), mailbox.world.size());
        let distances = (0..size.next_power_of_two().ilog2()).map(|power| 1 << power);
        // The job cannot end during a pause, so each is short beside the wait so far.
        let backoff = Backoff::new(SHORTEST_PAUSE * size.ilog2(), LONGEST_PAUSE);
        loop {
            let mut nearest = u32::MAX;
            for peer in distances.clone().map(|distance| (rank + distance) % size) {
                if mailbox.stop.is_set() {
                    return None;
                }
                mailbox.send(peer, Message::Ask { attempt: self.attempt });
                let offer = mailbox.wait_for_peer(peer, |mailbox| {
                    self.answer(mailbox);
                    mailbox.offer.take()
                });
                match offer {
                    Some(Offer::Take(slice)) => return Some(slice),
                    Some(Offer::AskLater { hops }) => nearest = nearest.min(hops),
                    Some(Offer::Nothing) | None => {}
                }
            }
            if nearest >= size.ilog2() {
                return None;
            }
            self.hops_to_work = Some(nearest + 1);
            let (began, pause) = (Instant::now(), backoff.pause());
            while let Some(left) = pause.checked_sub(began.elapsed()) {
                mailbox.receive(left);
                self.answer(mailbox);
            }
        }
    }
}
