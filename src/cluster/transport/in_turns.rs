//! Thousands of ranks on one machine, of which one runs at a time, so that each can be timed as if
//! it had a machine to itself. A rank's turn ends when it waits for a message.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::{Event, Transport};

/// A rank that would wait this long is idle, and sleeps until a message comes.
const IDLE: Duration = Duration::from_millis(20);

pub(crate) struct Turns {
    state: Mutex<TurnState>,
    called: Vec<Condvar>,
    ranks_per_node: usize,
}

struct TurnState {
    /// The first has the turn.
    line: VecDeque<usize>,
    turn_began: Instant,
    is_asleep: Vec<bool>,
    inboxes: Vec<VecDeque<Event>>,
    busy: Vec<Duration>,
}

impl Turns {
    pub(crate) fn new(ranks: usize, ranks_per_node: usize) -> Arc<Self> {
        let state = TurnState {
            line: (0..ranks).collect(),
            turn_began: Instant::now(),
            is_asleep: vec![false; ranks],
            inboxes: (0..ranks).map(|_| VecDeque::new()).collect(),
            busy: vec![Duration::ZERO; ranks],
        };
        let called = (0..ranks).map(|_| Condvar::new()).collect();
        Arc::new(Self { state: Mutex::new(state), called, ranks_per_node })
    }

    /// Waits for the rank's first turn.
    pub(crate) fn endpoint(self: &Arc<Self>, rank: usize) -> Endpoint {
        drop(self.await_turn(self.lock(), rank));
        Endpoint { turns: self.clone(), rank }
    }

    /// By rank, how long its turns have lasted.
    pub(crate) fn busy(&self) -> Vec<Duration> {
        self.lock().busy.clone()
    }

    fn lock(&self) -> MutexGuard<'_, TurnState> {
        self.state.lock().unwrap()
    }

    fn await_turn<'s>(
        &self,
        state: MutexGuard<'s, TurnState>,
        rank: usize,
    ) -> MutexGuard<'s, TurnState> {
        let is_others = |state: &mut TurnState| state.line.front() != Some(&rank);
        let mut state = self.called[rank].wait_while(state, is_others).unwrap();
        state.turn_began = Instant::now();
        state
    }

    fn end_turn(&self, state: &mut TurnState, rank: usize) {
        state.busy[rank] += state.turn_began.elapsed();
        state.line.pop_front();
        if let Some(&next) = state.line.front() {
            self.called[next].notify_one();
        }
    }
}

pub(crate) struct Endpoint {
    turns: Arc<Turns>,
    rank: usize,
}

impl Transport for Endpoint {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.turns.called.len()
    }

    fn send(&self, to: usize, message: Vec<u8>) {
        let mut state = self.turns.lock();
        state.inboxes[to].push_back(Event::Message(self.rank, message));
        if std::mem::take(&mut state.is_asleep[to]) {
            state.line.push_back(to);
        }
    }

    fn receive(&self, patience: Duration) -> Option<Event> {
        let mut state = self.turns.lock();
        if state.inboxes[self.rank].is_empty() && !patience.is_zero() {
            if patience < IDLE {
                state.line.push_back(self.rank);
            } else {
                state.is_asleep[self.rank] = true;
            }
            self.turns.end_turn(&mut state, self.rank);
            state = self.turns.await_turn(state, self.rank);
        }
        state.inboxes[self.rank].pop_front()
    }

    fn host(&self) -> Option<String> {
        Some(format!("node{}", self.rank / self.turns.ranks_per_node))
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.turns.end_turn(&mut self.turns.lock(), self.rank);
    }
}
