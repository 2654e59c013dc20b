//! What passes between Rust and the interpreter.

use pyo3::buffer::{Element, PyBuffer};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// Runs `work` while other threads may use the interpreter. It must touch no Python object.
pub(crate) fn detached<T>(py: Python<'_>, work: impl FnOnce() -> T) -> T {
    struct SameThread<T>(T);
    // SAFETY: `detach` runs its closure on this thread. It asks for `Send` only to keep out
    // references to Python objects, and the callers capture none.
    unsafe impl<T> Send for SameThread<T> {}
    impl<T> SameThread<T> {
        fn into_inner(self) -> T {
            self.0
        }
    }
    let work = SameThread(work);
    py.detach(|| SameThread(work.into_inner()())).0
}

fn check<T: Element>(buffer: &PyBuffer<T>, is_usable: bool) -> PyResult<()> {
    match is_usable && buffer.is_c_contiguous() {
        true => Ok(()),
        false => Err(PyValueError::new_err("the engine cannot use this buffer")),
    }
}

/// The elements of an array that no other thread is changing.
pub(crate) fn elements_of<T: Element>(buffer: &PyBuffer<T>) -> PyResult<&[T]> {
    check(buffer, true)?;
    Ok(match buffer.item_count() {
        0 => &[],
        // SAFETY: the buffer is contiguous, and keeps its memory for as long as it is borrowed.
        len => unsafe { std::slice::from_raw_parts(buffer.buf_ptr().cast(), len) },
    })
}

/// The elements of an array of the package's own, which nothing else is using.
pub(crate) fn elements_of_own<T: Element>(buffer: &mut PyBuffer<T>) -> PyResult<&mut [T]> {
    check(buffer, !buffer.readonly())?;
    Ok(match buffer.item_count() {
        0 => &mut [],
        // SAFETY: as in `elements_of`, and the buffer may be written to.
        len => unsafe { std::slice::from_raw_parts_mut(buffer.buf_ptr().cast(), len) },
    })
}

pub(crate) fn to_json(value: &impl serde::Serialize) -> PyResult<String> {
    serde_json::to_string(value).map_err(|error| PyValueError::new_err(error.to_string()))
}

pub(crate) fn from_json<T: serde::de::DeserializeOwned>(text: &str) -> PyResult<T> {
    serde_json::from_str(text).map_err(|error| PyValueError::new_err(error.to_string()))
}
