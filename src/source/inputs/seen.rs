//! What user code has learned of the input besides its own units. An update keeps a unit only if
//! all of that is as it was.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fmt;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::array::{bytes_of, lock};

/// How much a unit's results may depend on. Each includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Sight {
    /// The unit's own values.
    #[default]
    Values,
    /// Where it lies: its coordinates, and its number among the selected and the stored positions.
    Place,
    /// The shape of the scan, and what is selected of it.
    Extent,
}

/// What the user's code on this thread is doing.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Computing,
    SettingUp,
    /// Nothing that a unit's results depend on.
    Glancing,
}

thread_local! {
    static PHASE: Cell<Phase> = const { Cell::new(Phase::Computing) };
}

/// All `setup`s and hooks of a pass on one rank share it, and it only ever grows.
#[derive(Default)]
pub(crate) struct Seen {
    sight: AtomicU8,
    /// A digest of each thing that `setup` has been given.
    values: Mutex<BTreeSet<u64>>,
    /// Those of the steps that take another's result.
    steps: Mutex<Vec<Arc<Self>>>,
}

impl Seen {
    pub(crate) fn sight(&self) -> Sight {
        let own = [Sight::Values, Sight::Place, Sight::Extent][self.sight.load(Relaxed) as usize];
        lock(&self.steps).iter().map(|step| step.sight()).fold(own, Sight::max)
    }

    /// Stands for what `setup` has been given of the input. It is final once `setup` has run.
    pub(crate) fn values_digest(&self) -> u64 {
        let mut digests = Vec::from_iter(lock(&self.values).iter().copied());
        digests.extend(lock(&self.steps).iter().map(|step| step.values_digest()));
        xxh3_64(bytes_of(&digests))
    }

    #[inline]
    pub(crate) fn note(&self, sight: Sight) {
        // The threads would contend for it if each call wrote.
        if self.sight.load(Relaxed) < sight as u8 && PHASE.get() != Phase::Glancing {
            self.sight.fetch_max(sight as u8, Relaxed);
        }
    }

    /// An update runs no hook before it decides, so what only a hook asks for counts as the extent.
    pub(crate) fn note_values(&self, what: &str, values: &[u8]) {
        match PHASE.get() {
            Phase::SettingUp => {
                let digest = xxh3_64_with_seed(values, xxh3_64(what.as_bytes()));
                lock(&self.values).insert(digest);
            }
            _ => self.note(Sight::Extent),
        }
    }

    /// Such a step is set up on trial, and counts only if it then stays in this pass.
    pub(crate) fn include(&self, step: &Arc<Self>) {
        let mut steps = lock(&self.steps);
        if !steps.iter().any(|known| Arc::ptr_eq(known, step)) {
            steps.push(step.clone());
        }
    }

    pub(crate) fn setting_up<T>(setup: impl FnOnce() -> T) -> T {
        in_phase(Phase::SettingUp, setup)
    }

    /// Nothing is noted of what this thread learns meanwhile.
    pub(crate) fn glancing<T>(look: impl FnOnce() -> T) -> T {
        in_phase(Phase::Glancing, look)
    }
}

/// The handles derive `Debug`, which shows all that they know.
impl fmt::Debug for Seen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.note(Sight::Extent);
        f.write_str("..")
    }
}

fn in_phase<T>(phase: Phase, run: impl FnOnce() -> T) -> T {
    struct Reset(Phase);
    impl Drop for Reset {
        fn drop(&mut self) {
            PHASE.set(self.0);
        }
    }
    let _reset = Reset(PHASE.replace(phase));
    run()
}
