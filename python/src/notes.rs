//! Where the engine's notes and warnings go: to the package, or from a worker to its caller.

use log::{Level, LevelFilter, Log, Metadata, Record};
use pyo3::prelude::*;
use serde_json::json;

use crate::worker;

struct Notes;

impl Log for Notes {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level() <= Level::Info
    }

    fn log(&self, record: &Record<'_>) {
        let Some(text) = shardwise::embed::text_of_note(record) else { return };
        let note = (record.level() <= Level::Warn, text);
        if !worker::tell_caller(&json!({"note": note})) {
            Python::try_attach(|py| {
                _ = py.import("shardwise._display").and_then(|it| it.call_method1("note", note))
            });
        }
    }

    fn flush(&self) {}
}

pub(crate) fn listen() {
    if log::set_logger(&Notes).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}
