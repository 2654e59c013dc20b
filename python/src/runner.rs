//! The runner, with tasks that are pickles.

use std::cell::RefCell;
use std::ffi::OsString;
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use shardwise::embed::TaskStream;
use shardwise::runner::{Config, Task};
use shardwise::{Error, Result};

use crate::errors::OrRaise;

#[derive(Serialize, Deserialize)]
struct Pickled(ByteBuf);

impl Task for Pickled {
    type Output = ByteBuf;

    fn run(self) -> Result<ByteBuf> {
        Python::attach(|py| {
            let call = PyBytes::new(py, &self.0);
            py.import("shardwise._tasks")?.call_method1("carry_out", (call,))?.extract::<Vec<u8>>()
        })
        .map(ByteBuf::from)
        .map_err(Error::new)
    }
}

thread_local! {
    /// Not in `Tasks`, which Python may free on any thread.
    static STREAM: RefCell<Option<TaskStream<Pickled>>> = const { RefCell::new(None) };
}

/// A runner's workers. One thread makes it, uses it and closes it, and has no other.
#[pyclass(frozen, module = "shardwise._native")]
pub(crate) struct Tasks {
    #[pyo3(get)]
    workers: usize,
}

fn with_stream<T: Send>(
    py: Python<'_>,
    call: impl FnOnce(&mut TaskStream<Pickled>) -> T + Send,
) -> PyResult<T> {
    let called = py.detach(|| STREAM.with_borrow_mut(|stream| stream.as_mut().map(call)));
    called.ok_or_else(|| Error::usage("the runner is closed")).or_raise()
}

/// A task's number, and its pickled answer or why it has none.
type Ended = (usize, Option<Vec<u8>>, Option<String>);

#[pymethods]
impl Tasks {
    #[new]
    fn new(
        py: Python<'_>,
        file: Option<PathBuf>,
        settings: Vec<(String, String)>,
        command: Vec<OsString>,
    ) -> PyResult<Self> {
        crate::notes::listen();
        let mut config =
            file.map_or_else(|| Ok(Config::default()), Config::from_file).or_raise()?;
        settings.iter().try_for_each(|(name, value)| config.set(name, value)).or_raise()?;
        py.detach(|| TaskStream::start(&config, command).map(|it| STREAM.set(Some(it))))
            .or_raise()?;
        Ok(Self { workers: config.workers })
    }

    fn room(&self, py: Python<'_>) -> PyResult<usize> {
        with_stream(py, |stream| stream.room())
    }

    fn add(&self, py: Python<'_>, call: &[u8]) -> PyResult<usize> {
        with_stream(py, |stream| stream.add(&Pickled(call.to_vec().into())))?.or_raise()
    }

    fn advance(&self, py: Python<'_>, seconds: f64) -> PyResult<Vec<Ended>> {
        let ended = with_stream(py, |stream| stream.advance(Duration::from_secs_f64(seconds)))?;
        let plain = |(number, outcome): (usize, Result<ByteBuf, _>)| match outcome {
            Ok(answer) => (number, Some(answer.into_vec()), None),
            Err(error) => (number, None, Some(format!("{error}"))),
        };
        Ok(ended.into_iter().map(plain).collect())
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| STREAM.take().map_or(Ok(()), TaskStream::close)).or_raise()
    }
}

/// A worker's life. A local one has its socket, and the limit of a task in milliseconds.
#[pyfunction]
pub(crate) fn serve_tasks(py: Python<'_>, local: Option<(RawFd, u64)>) {
    let local = local.map(|(socket, limit)| (crate::worker::own_socket(socket), limit));
    py.detach(|| TaskStream::<Pickled>::serve(local));
}
