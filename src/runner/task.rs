//! Tasks, and their passage through bytes.

use std::any::type_name;
use std::collections::BTreeMap;
use std::fmt;
use std::panic::catch_unwind;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{TaskError, nested_option};
use crate::process::panic_message;

/// A value that says what to compute, with the function that computes it.
pub trait Task: Serialize + DeserializeOwned + 'static {
    /// What the task gives back.
    type Output: Serialize + DeserializeOwned + 'static;

    /// Runs on a worker; a second time, if the first worker dies.
    ///
    /// # Errors
    ///
    /// An error, like a panic, costs only this task's result.
    fn run(self) -> crate::Result<Self::Output>;
}

/// A task on its way to a worker.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct TaskCall {
    pub(super) kind: String,
    pub(super) task: ByteBuf,
}

/// A task's encoded output, or why there is none.
pub(super) type Outcome = Result<ByteBuf, TaskError>;

/// The types of task that a program's workers can run.
#[derive(Clone, Debug, Default)]
pub struct Tasks {
    by_name: BTreeMap<&'static str, fn(&[u8]) -> Outcome>,
}

impl Tasks {
    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a type.
    #[must_use]
    pub fn with<T: Task>(mut self) -> Self {
        // Driver and workers are one executable, so they agree on the name.
        self.by_name.insert(type_name::<T>(), |task| {
            encode(&decode::<T>(task)?.run().map_err(TaskError::Failed)?)
        });
        self
    }

    pub(super) fn promise<T: Task>(&self, task: &T) -> Promise<T::Output> {
        let kind = type_name::<T>().to_owned();
        let call = if self.by_name.contains_key(kind.as_str()) {
            encode(task).map(|task| TaskCall { kind, task })
        } else {
            Err(TaskError::Unregistered(kind))
        };
        Promise { call, decode: Box::new(decode) }
    }

    pub(super) fn run(&self, call: &TaskCall) -> Outcome {
        let run = self.by_name.get(call.kind.as_str());
        let run = run.ok_or_else(|| TaskError::Unregistered(call.kind.clone()))?;
        catch_unwind(|| run(&call.task))
            .unwrap_or_else(|panic| Err(TaskError::Panicked(panic_message(&*panic).to_owned())))
    }
}

type Decoder<O> = Box<dyn FnOnce(&[u8]) -> Result<O, TaskError> + Send>;

/// A task that has not run yet, and will give an `O`.
#[must_use = "a promise does nothing until it is executed"]
pub struct Promise<O> {
    pub(super) call: Result<TaskCall, TaskError>,
    pub(super) decode: Decoder<O>,
}

impl<O: 'static> Promise<O> {
    /// Converts the result when it reaches the driver, so that tasks with different outputs can
    /// share a list: map each to its variant of an enum.
    pub fn map<P>(self, convert: impl FnOnce(O) -> P + Send + 'static) -> Promise<P> {
        let Self { call, decode } = self;
        Promise { call, decode: Box::new(|bytes| decode(bytes).map(convert)) }
    }
}

impl<O> fmt::Debug for Promise<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Promise").field(&self.call.as_ref().map(|call| &call.kind)).finish()
    }
}

// MessagePack stores floats of both widths as they are, where the CBOR crate would change a
// signalling NaN. Field names let serde's attributes work.
fn encode<T: Serialize>(value: &T) -> Outcome {
    nested_option::check(value).map_err(encoding_error::<T>)?;
    rmp_serde::to_vec_named(value).map(ByteBuf::from).map_err(encoding_error::<T>)
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, TaskError> {
    rmp_serde::from_slice(bytes).map_err(encoding_error::<T>)
}

fn encoding_error<T>(cause: impl fmt::Display) -> TaskError {
    TaskError::Encoding(format!("{}: {cause}", type_name::<T>()))
}
