//! Sharing a few large pieces of work among threads.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning: the thread that has panicked reports that itself.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Works on `items` with up to `threads` threads, each with scratch space of its own. After an
/// error no further item is begun.
pub(crate) fn in_parallel<T, S: Default, E: Send>(
    threads: usize,
    items: impl ExactSizeIterator<Item = T> + Send,
    work: impl Fn(&mut S, T) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let (threads, items) = (threads.min(items.len()), Mutex::new(Some(items)));
    let left = || lock(&items);
    let run = || {
        let mut scratch = S::default();
        let mut own = std::iter::from_fn(|| left().as_mut()?.next());
        own.try_for_each(|item| work(&mut scratch, item)).inspect_err(|_| *left() = None)
    };
    on_threads(threads, run)
}

/// Runs `work` once on each of `threads` threads, of which this is always one. Its error comes first.
pub(crate) fn on_threads<E: Send>(
    threads: usize,
    work: impl Fn() -> Result<(), E> + Sync,
) -> Result<(), E> {
    std::thread::scope(|scope| {
        let helpers: Vec<_> = (1..threads).map(|_| scope.spawn(&work)).collect();
        helpers.into_iter().fold(work(), |result, helper| {
            result.and(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    })
}
