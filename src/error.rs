//! The crate's error type.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in words meant for the person who started the job.
///
/// A process makes one with [`Error::new`], which takes any message or other error:
///
/// ```
/// # use shardwise::{Error, Result};
/// fn gain(text: &str) -> Result<f32> {
///     text.parse().map_err(Error::new)
/// }
/// assert!(gain("loud").is_err());
/// ```
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An option or parameter makes no sense, whatever the data.
    Usage,
    /// The input is missing, damaged or does not fit the request.
    Input,
    /// A file could not be read or written.
    Io,
    /// Going on would replace or mix up existing results.
    Refused,
    /// The work does not fit in the memory budget.
    Memory,
    /// A process's own code returned an error or panicked.
    Process,
    /// MPI, the launcher or Slurm failed.
    Cluster,
}

impl Error {
    /// An error raised by a process.
    pub fn new(message: impl Display) -> Self {
        Self::of_kind(ErrorKind::Process, message)
    }

    /// A parameter that makes no sense. The command line exits with status 2.
    pub fn usage(message: impl Display) -> Self {
        Self::of_kind(ErrorKind::Usage, message)
    }

    /// An input that does not fit the request.
    pub fn input(message: impl Display) -> Self {
        Self::of_kind(ErrorKind::Input, message)
    }

    pub(crate) fn io(message: impl Display) -> Self {
        Self::of_kind(ErrorKind::Io, message)
    }

    pub(crate) fn refused(message: impl Display) -> Self {
        Self::of_kind(ErrorKind::Refused, message)
    }

    pub(crate) fn of_kind(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Says where the error happened, keeping its kind.
    pub(crate) fn within(self, place: impl Display) -> Self {
        Self::of_kind(self.kind, format!("{place}: {}", self.message))
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

// `main` and `unwrap` print with `Debug`, so it shows the message unescaped.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.message)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::io(error)
    }
}

macro_rules! process_error_from {
    ($($source:ty),*) => {$(
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                Self::new(error)
            }
        }
    )*};
}
process_error_from!(
    &str,
    String,
    ndarray::ShapeError,
    Box<dyn std::error::Error>,
    Box<dyn std::error::Error + Send + Sync>
);

/// Prefixes an error with what was being done.
pub(crate) trait Context<T> {
    fn context<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|error| error.into().within(doing()))
    }
}
