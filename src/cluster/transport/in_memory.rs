//! Ranks that are threads of a test, with delays and faults that come from a seed.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::{Event, Transport};

pub(crate) enum Fault {
    /// Calls this, which may cancel a rank.
    Call(Box<dyn Fn() + Send>),
    /// Parts this rank from all the others. It runs on, which a killed rank would not.
    Cut(usize),
}

pub(crate) struct Network {
    state: Mutex<NetworkState>,
    arrivals: Vec<Condvar>,
    ranks_per_node: usize,
}

struct NetworkState {
    random: fastrand::Rng,
    longest_delay: Duration,
    /// It strikes just before the message of this number is sent.
    fault: Option<(usize, Fault)>,
    sent: usize,
    is_gone: Vec<bool>,
    /// For each rank, by time of arrival and then in the order of sending.
    inboxes: Vec<BTreeMap<(Instant, usize), Event>>,
    posted: usize,
    /// By sender and receiver. Nothing overtakes an earlier message between the same two.
    last_arrival: HashMap<(usize, usize), Instant>,
}

impl Network {
    pub(crate) fn new(
        seed: u64,
        (ranks, ranks_per_node): (usize, usize),
        longest_delay: Duration,
        fault: Option<(usize, Fault)>,
    ) -> Arc<Self> {
        let state = NetworkState {
            random: fastrand::Rng::with_seed(seed),
            longest_delay,
            fault,
            sent: 0,
            is_gone: vec![false; ranks],
            inboxes: (0..ranks).map(|_| BTreeMap::new()).collect(),
            posted: 0,
            last_arrival: HashMap::new(),
        };
        let arrivals = (0..ranks).map(|_| Condvar::new()).collect();
        Arc::new(Self { state: Mutex::new(state), arrivals, ranks_per_node })
    }

    pub(crate) fn endpoint(self: &Arc<Self>, rank: usize) -> Endpoint {
        Endpoint { network: self.clone(), rank }
    }

    pub(crate) fn messages_sent(&self) -> usize {
        self.lock().sent
    }

    pub(crate) fn messages_unread(&self) -> usize {
        let state = self.lock();
        let events = state.inboxes.iter().flat_map(BTreeMap::values);
        events.filter(|event| matches!(event, Event::Message(..))).count()
    }

    fn lock(&self) -> MutexGuard<'_, NetworkState> {
        self.state.lock().unwrap()
    }

    fn post(&self, state: &mut NetworkState, from: usize, to: usize, event: Event) {
        // Most messages are quick and a few are slow, which reorders more than even delays do.
        let delay = state.longest_delay.mul_f64(state.random.f64().powi(4));
        let last = state.last_arrival.entry((from, to)).or_insert_with(Instant::now);
        *last = (Instant::now() + delay).max(*last);
        state.posted += 1;
        state.inboxes[to].insert((*last, state.posted), event);
        self.arrivals[to].notify_one();
    }

    fn part(&self, state: &mut NetworkState, rank: usize) {
        if !std::mem::replace(&mut state.is_gone[rank], true) {
            for other in (0..self.arrivals.len()).filter(|&other| other != rank) {
                self.post(state, rank, other, Event::Lost(rank));
                self.post(state, other, rank, Event::Lost(other));
            }
        }
    }
}

/// The others lose a rank when this is dropped, as when a process closes its sockets.
pub(crate) struct Endpoint {
    network: Arc<Network>,
    rank: usize,
}

impl Transport for Endpoint {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.network.arrivals.len()
    }

    fn send(&self, to: usize, message: Vec<u8>) {
        let state = &mut *self.network.lock();
        match state.fault.take_if(|(at, _)| *at == state.sent) {
            Some((_, Fault::Call(call))) => call(),
            Some((_, Fault::Cut(rank))) => self.network.part(state, rank),
            None => {}
        }
        state.sent += 1;
        if !state.is_gone[self.rank] && !state.is_gone[to] {
            self.network.post(state, self.rank, to, Event::Message(self.rank, message));
        }
    }

    fn receive(&self, patience: Duration) -> Option<Event> {
        let (end, mut state) = (Instant::now() + patience, self.network.lock());
        loop {
            let (now, first) = (Instant::now(), state.inboxes[self.rank].first_entry());
            let wake = match first {
                Some(first) if first.key().0 <= now => return Some(first.remove()),
                _ if now >= end => return None,
                Some(first) => first.key().0.min(end),
                None => end,
            };
            state = self.network.arrivals[self.rank].wait_timeout(state, wake - now).unwrap().0;
        }
    }

    fn host(&self) -> Option<String> {
        Some(format!("node{}", self.rank / self.network.ranks_per_node))
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.network.part(&mut self.network.lock(), self.rank);
    }
}
