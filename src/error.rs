//! The crate's error type.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in words meant for the person who started the job.
///
/// A process makes one with [`Error::new`], or turns any other error into one with [`Context`].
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

    /// Whether the system could not do a call, which says nothing of the data in the file. The
    /// system's words are all that libhdf5 keeps of such an error.
    pub(crate) fn is_of_the_system(&self) -> bool {
        self.remedy().is_some() || self.is_caused_by(libc::EIO)
    }

    /// What helps, if the error is of the system and no fault of the disk, so that the file is sound.
    pub(crate) fn remedy(&self) -> Option<&'static str> {
        use libc::{
            EACCES, EAGAIN, ECONNABORTED, ECONNREFUSED, ECONNRESET, EHOSTDOWN, EHOSTUNREACH, EINTR,
            EMFILE, ENETDOWN, ENETUNREACH, ENFILE, ENOBUFS, ENOLCK, ENOMEM, ENOTCONN, EPERM,
            ESHUTDOWN, ESTALE, ETIMEDOUT,
        };
        const RETRY: &str = "That is no sign of damage, so try again later";
        let remedies: [(&[i32], _); 5] = [
            (&[EMFILE, ENFILE], "Close some files, or raise the limit with `ulimit -n`"),
            (&[EACCES, EPERM], "Ask its owner for permission to read it"),
            (&[EAGAIN, EINTR, ENOBUFS, ENOLCK, ENOMEM, ESHUTDOWN, ESTALE, ETIMEDOUT], RETRY),
            (&[ECONNABORTED, ECONNREFUSED, ECONNRESET, ENOTCONN], RETRY),
            (&[EHOSTDOWN, EHOSTUNREACH, ENETDOWN, ENETUNREACH], RETRY),
        ];
        let has_cause = |codes: &[i32]| codes.iter().any(|&code| self.is_caused_by(code));
        remedies.into_iter().find(|(codes, _)| has_cause(codes)).map(|(_, remedy)| remedy)
    }

    fn is_caused_by(&self, code: i32) -> bool {
        let words = std::io::Error::from_raw_os_error(code).to_string();
        self.kind == ErrorKind::Io
            && self.message.contains(words.split(" (os error").next().unwrap_or(&words))
    }

    /// Adds the [remedy](Self::remedy), if there is one.
    pub(crate) fn with_remedy(self) -> Self {
        match self.remedy() {
            Some(remedy) => Self::io(format!("{self}. {remedy}")),
            None => self,
        }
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
    std::num::ParseFloatError,
    std::num::ParseIntError,
    std::num::TryFromIntError
);

/// Keeps the messages of the error's causes.
impl From<Box<dyn std::error::Error>> for Error {
    fn from(error: Box<dyn std::error::Error>) -> Self {
        let kind = match error.downcast_ref::<Self>() {
            Some(own) => own.kind,
            None if error.is::<std::io::Error>() => ErrorKind::Io,
            None => ErrorKind::Process,
        };
        let chain = std::iter::successors(Some(&*error), |error| error.source());
        Self::of_kind(kind, chain.map(ToString::to_string).collect::<Vec<_>>().join(": "))
    }
}

impl From<Box<dyn std::error::Error + Send + Sync>> for Error {
    fn from(error: Box<dyn std::error::Error + Send + Sync>) -> Self {
        (error as Box<dyn std::error::Error>).into()
    }
}

/// Turns any error into an [`Error`] that starts with what was being done.
///
/// ```
/// use shardwise::prelude::*;
///
/// let address = "nowhere".parse::<std::net::IpAddr>().context("the detector's address");
/// let message = address.unwrap_err().to_string();
/// assert_eq!(message, "the detector's address: invalid IP address syntax");
/// ```
pub trait Context<T>: sealed::Fallible + Sized {
    /// As [`Context::context`], with words that are made only on failure.
    fn with_context<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T>;

    /// Puts `doing` before the error's message and those of its causes.
    fn context(self, doing: impl Display) -> Result<T> {
        self.with_context(|| doing)
    }
}

mod sealed {
    pub trait Fallible {}

    impl<T, E> Fallible for Result<T, E> {}
}

impl<T, E: Into<Box<dyn std::error::Error>>> Context<T> for Result<T, E> {
    fn with_context<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|error| Error::from(error.into()).within(doing()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug)]
    struct Calibration(std::num::ParseIntError);

    impl Display for Calibration {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("no calibration")
        }
    }

    impl std::error::Error for Calibration {
        fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
            Some(&self.0)
        }
    }

    #[test]
    fn context_keeps_causes_and_kinds() {
        let foreign = "x".parse::<u8>().map_err(Calibration).context("gain");
        assert_eq!(foreign, Err(Error::new("gain: no calibration: invalid digit found in string")));
        assert_eq!(Err::<(), _>(Error::usage("b")).context("a"), Err(Error::usage("a: b")));
        assert_eq!(std::fs::read("").context("a").unwrap_err().kind(), ErrorKind::Io);
    }
}
