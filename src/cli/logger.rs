//! The crate's notes and warnings, on standard error.

use log::{Level, LevelFilter, Log, Metadata, Record};

use super::{Global, log_line};
use crate::engine::each::text_of_note;

struct Logger {
    is_verbose: bool,
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &Record<'_>) {
        if let Some(text) = text_of_note(record, self.is_verbose) {
            log_line(if record.level() <= Level::Warn { "warning: " } else { "" }, text);
        }
    }

    fn flush(&self) {}
}

/// A logger that the program has set itself stays.
pub(super) fn install(global: Global) {
    let logger =
        if global.verbose { &Logger { is_verbose: true } } else { &Logger { is_verbose: false } };
    if log::set_logger(logger).is_ok() {
        log::set_max_level(if global.quiet { LevelFilter::Warn } else { LevelFilter::Info });
    }
}
