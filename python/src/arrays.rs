//! The caller's arrays on their way to the engine and to workers.

use std::io::Write;
use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, RawFd};

use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use shardwise::embed;

/// Fewer bytes are digested sooner than a thread starts.
const BYTES_FOR_A_THREAD: usize = 1 << 20;

/// Writes `values` to an open file, if there is one, and takes their digest meanwhile.
#[pyfunction]
pub(crate) fn append_and_digest(
    py: Python<'_>,
    descriptor: Option<RawFd>,
    values: PyBuffer<u8>,
) -> PyResult<String> {
    if !values.is_c_contiguous() {
        return Err(PyValueError::new_err("the bytes must lie side by side"));
    }
    let bytes: &[u8] = match values.len_bytes() {
        0 => &[],
        // SAFETY: the buffer keeps so many bytes in place until it is dropped.
        len => unsafe { std::slice::from_raw_parts(values.buf_ptr().cast(), len) },
    };
    let Some(descriptor) = descriptor else { return Ok(py.detach(|| embed::digest(bytes))) };
    // SAFETY: the caller keeps it open, and it is not closed here.
    let mut file = ManuallyDrop::new(unsafe { std::fs::File::from_raw_fd(descriptor) });
    let written = py.detach(|| {
        if bytes.len() < BYTES_FOR_A_THREAD {
            return file.write_all(bytes).map(|()| embed::digest(bytes));
        }
        std::thread::scope(|scope| {
            let digest =
                std::thread::Builder::new().spawn_scoped(scope, || embed::digest(bytes))?;
            file.write_all(bytes).map(|()| digest.join().expect("a digest cannot fail"))
        })
    });
    Ok(written?)
}

#[pyfunction]
pub(crate) fn count_mapped(bytes: i64) {
    embed::count_mapped(bytes);
}
