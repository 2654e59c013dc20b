//! Telling the notes of one job from those of the many others.

use std::cell::RefCell;

use log::{Level, Record};

use crate::engine::following::GivenWarnings;
use crate::source::ArrayPath;

thread_local! {
    static INPUT: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// While it lives, this thread runs the job of one match.
pub(in crate::engine) struct CurrentInput(());

impl CurrentInput {
    pub(in crate::engine) fn new(input: &ArrayPath) -> Self {
        INPUT.set(Some(input.to_string()));
        Self(())
    }

    /// For a note of the launch's own.
    pub(super) fn apart(note: impl FnOnce()) {
        let input = INPUT.take();
        note();
        INPUT.set(input);
    }
}

impl Drop for CurrentInput {
    fn drop(&mut self) {
        INPUT.set(None);
    }
}

/// The match whose job this thread runs. A job's first `setup` is called on that thread.
pub(crate) fn current_input() -> Option<String> {
    INPUT.with_borrow(Clone::clone)
}

/// A job's warnings name its input, and its other notes are left out unless they are asked for.
pub(crate) fn text_of_note(record: &Record<'_>, is_verbose: bool) -> Option<String> {
    let text = record.args().to_string();
    match current_input() {
        _ if !GivenWarnings::is_news(record.level(), &text) => None,
        Some(_) if record.level() > Level::Warn && !is_verbose => None,
        Some(input) if !text.starts_with(&input) => Some(format!("{input}: {text}")),
        _ => Some(text),
    }
}
