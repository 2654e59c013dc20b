//! The crate's notes and warnings, on standard error.

use log::{Level, LevelFilter, Log, Metadata, Record};

use super::{Global, log_line};

struct Logger;

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &Record<'_>) {
        log_line(if record.level() <= Level::Warn { "warning: " } else { "" }, record.args());
    }

    fn flush(&self) {}
}

/// A logger that the program has set itself stays.
pub(super) fn install(global: Global) {
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(if global.quiet { LevelFilter::Warn } else { LevelFilter::Info });
    }
}
