//! The engine's errors as exceptions, and a hook's exceptions as errors.

use pyo3::prelude::*;
use shardwise::{Error, embed};

use crate::crossing::from_json;

const MODULE: &str = "shardwise._errors";

pub(crate) trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T, E: Into<Error>> OrRaise<T> for Result<T, E> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| {
            let error = error.into();
            let facts = (format!("{:?}", error.kind()), error.to_string());
            Python::attach(|py| {
                let made = py.import(MODULE).and_then(|it| it.call_method1("of_engine", facts));
                made.map_or_else(|other| other, PyErr::from_value)
            })
        })
    }
}

/// With `is_brief` it is one line, to serve as the reason for a failure. Also returns the row of the
/// unit that it is about, if that is known.
pub(crate) fn explain(py: Python<'_>, exception: PyErr, is_brief: bool) -> (Error, Option<usize>) {
    let explained = || -> PyResult<_> {
        let value = exception.clone_ref(py).into_value(py);
        let facts = py.import(MODULE)?.call_method1("for_engine", (value, is_brief))?;
        let (kind, message, row): (String, String, Option<usize>) = facts.extract()?;
        Ok((embed::error_of_kind(from_json(&format!("\"{kind}\""))?, &message), row))
    };
    explained().unwrap_or_else(|_| (Error::new(&exception), None))
}
