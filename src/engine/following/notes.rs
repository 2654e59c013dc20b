//! Keeping the rounds from repeating each other's notes.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use log::Level;

use super::Round;
use crate::array::lock;

thread_local! {
    static CURRENT: RefCell<Option<(GivenWarnings, Round)>> = const { RefCell::new(None) };
}

/// The warnings of one follower's rounds.
#[derive(Clone, Default)]
pub(in crate::engine) struct GivenWarnings(Arc<Mutex<HashSet<String>>>);

impl GivenWarnings {
    /// Takes this thread's notes for those of `round` while `work` runs.
    pub(super) fn during<T>(&self, round: Round, work: impl FnOnce() -> T) -> T {
        CURRENT.set(Some((self.clone(), round)));
        let outcome = work();
        CURRENT.set(None);
        outcome
    }

    /// For work that another thread does for this one.
    pub(in crate::engine) fn handed_on<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
        let current = CURRENT.with_borrow(Clone::clone);
        move || match current {
            Some((said, round)) => said.during(round, work),
            None => work(),
        }
    }

    /// Only the first round makes remarks. A warning whose numbers change with each round comes
    /// again in the last, when they are final.
    pub(in crate::engine) fn is_news(level: Level, text: &str) -> bool {
        let Some((said, round)) = CURRENT.with_borrow(Clone::clone) else { return true };
        if level > Level::Warn {
            return round.is_first;
        }
        let mut said = lock(&said.0);
        let is_new_kind = said.insert(text.replace(|it: char| it.is_ascii_digit(), "") + "\n");
        (is_new_kind || round.is_first || round.so_far.is_last) && said.insert(text.to_owned())
    }
}
