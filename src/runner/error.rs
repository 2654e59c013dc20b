//! What can go wrong with a runner, and with one task.

use std::fmt::{self, Display};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind};

/// Why a runner could not start or close.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RunnerError {
    /// No back end has this name.
    UnknownBackend(String),
    /// There is no configuration file at this path.
    ConfigNotFound(PathBuf),
    /// A setting makes no sense, or its file cannot be read.
    InvalidConfig(String),
    /// `sbatch` is not on the path.
    SbatchNotFound,
    /// Slurm refused a request, in these words.
    Rejected(String),
    /// MPI cannot connect the launcher's tasks.
    Launcher(String),
    /// A scratch file or a thread could not be made, or a file removed.
    Io(String),
}

impl Display for RunnerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownBackend(name) => {
                write!(f, "there is no back end {name:?}; choose local or slurm")
            }
            Self::ConfigNotFound(path) => {
                write!(f, "the configuration file {} does not exist", path.display())
            }
            Self::SbatchNotFound => f.write_str(
                "sbatch is not on the PATH; load the site's Slurm module, or use the local back end",
            ),
            Self::Rejected(words) => write!(f, "Slurm refused: {words}"),
            Self::InvalidConfig(message) | Self::Launcher(message) | Self::Io(message) => {
                f.write_str(message)
            }
        }
    }
}

impl std::error::Error for RunnerError {}

impl From<RunnerError> for Error {
    fn from(error: RunnerError) -> Self {
        use RunnerError::*;
        let kind = match error {
            UnknownBackend(_) | ConfigNotFound(_) | InvalidConfig(_) => ErrorKind::Usage,
            SbatchNotFound | Rejected(_) | Launcher(_) => ErrorKind::Cluster,
            Io(_) => ErrorKind::Io,
        };
        Self::of_kind(kind, error)
    }
}

/// Why one task has no result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum TaskError {
    /// The task returned this error.
    Failed(Error),
    /// The task panicked with this message.
    Panicked(String),
    /// Its workers died or never started, as often as the configuration allows, or it outlasted
    /// [`task_timeout`](super::Config::task_timeout). Says how.
    Lost(String),
    /// This type is not among the [`Tasks`](super::Tasks) of the program's first runner.
    Unregistered(String),
    /// The task or its output would not survive serialisation.
    Encoding(String),
}

impl Display for TaskError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(error) => write!(f, "the task failed: {error}"),
            Self::Panicked(message) => write!(f, "the task panicked: {message}"),
            Self::Lost(how) => write!(f, "the task was given up: {how}"),
            Self::Unregistered(name) => {
                write!(f, "the workers do not know {name}; add it with Tasks::with")
            }
            Self::Encoding(cause) => write!(f, "the task or its output cannot be sent: {cause}"),
        }
    }
}

impl std::error::Error for TaskError {}

impl From<TaskError> for Error {
    fn from(error: TaskError) -> Self {
        match error {
            TaskError::Failed(error) => error,
            TaskError::Lost(_) => Self::of_kind(ErrorKind::Cluster, error),
            _ => Self::new(error),
        }
    }
}
