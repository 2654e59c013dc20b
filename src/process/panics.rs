//! Turning a panic into an error, so that it is reported once and with its place.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crate::error::{Error, Result};

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
    static LOCATION: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Runs `work`. Panics elsewhere in the program still reach the hook that was set before.
pub(crate) fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| match CATCHING.get() {
            true => LOCATION.set(info.location().map(|location| format!(" at {location}"))),
            false => previous(info),
        }));
    });
    let outer = CATCHING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    CATCHING.set(outer);
    result.unwrap_or_else(|payload| {
        if let Some(Unwound(error)) = payload.downcast_ref() {
            return Err(error.clone());
        }
        let text = panic_message(&*payload);
        Err(Error::new(format!("panicked{}: {text}", LOCATION.take().unwrap_or_default())))
    })
}

struct Unwound(Error);

/// Makes the enclosing [`catch_panic`] return `error`, from a function that cannot return it. In
/// a program built to abort on a panic it does nothing, so a later check must find the same.
pub(super) fn unwind_with(error: Error) {
    if cfg!(panic = "unwind") {
        panic::resume_unwind(Box::new(Unwound(error)));
    }
}

pub(crate) fn panic_message(payload: &(dyn Any + Send)) -> &str {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message")
}
