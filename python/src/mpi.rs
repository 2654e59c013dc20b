//! The engine's messages, through mpi4py.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use shardwise::embed::{HostMpi, Messenger};

const MODULE: &str = "shardwise._mpi";

static HAS_JOINED: AtomicBool = AtomicBool::new(false);

pub(crate) struct Mpi4py;

impl HostMpi for Mpi4py {
    fn name(&self) -> &str {
        "mpi4py"
    }

    fn library(&self) -> Option<String> {
        Python::attach(|py| py.import(MODULE).ok()?.call_method0("library").ok()?.extract().ok())
    }

    fn world(&self) -> Result<Box<dyn Messenger>, String> {
        Python::attach(|py| {
            let link = py.import(MODULE).and_then(|module| module.call_method0("world"));
            link.and_then(Link::over).map_err(|error| error.value(py).to_string())
        })
    }

    fn leave(&self, status: u8) -> ! {
        if HAS_JOINED.load(Relaxed) {
            _ = Python::attach(|py| py.import(MODULE)?.call_method0("finalize").map(drop));
        }
        crate::worker::exit_at_once(status)
    }
}

/// A `Link` of the package.
pub(crate) struct Link {
    link: Py<PyAny>,
    rank: usize,
    size: usize,
}

impl Link {
    pub(crate) fn over(link: Bound<'_, PyAny>) -> PyResult<Box<dyn Messenger>> {
        HAS_JOINED.store(true, Relaxed);
        let (rank, size) = (link.getattr("rank")?.extract()?, link.getattr("size")?.extract()?);
        Ok(Box::new(Self { link: link.unbind(), rank, size }))
    }

    /// After a failure of MPI the other ranks would wait for ever, so it ends them.
    fn with<T>(&self, call: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>) -> T {
        Python::attach(|py| {
            call(self.link.bind(py)).unwrap_or_else(|error| {
                error.display(py);
                self.abort(1)
            })
        })
    }
}

impl Messenger for Link {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn send(&self, to: usize, message: &[u8]) {
        self.with(|link| {
            link.call_method1("send", (to, PyBytes::new(link.py(), message))).map(drop)
        });
    }

    fn poll(&self) -> Option<(usize, Vec<u8>)> {
        self.with(|link| link.call_method0("poll")?.extract())
    }

    fn abort(&self, status: u8) -> ! {
        _ = Python::attach(|py| self.link.call_method1(py, "abort", (status,)));
        crate::worker::exit_at_once(status)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.with(|link| link.call_method0("close").map(drop));
    }
}
