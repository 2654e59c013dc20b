//! Runs Slurm's commands, with a time-out.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::process::Command;
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};

use crate::cluster::Backoff;

/// Why a command gave no answer.
#[derive(Debug)]
pub(crate) enum Failure {
    /// This program is not on the path.
    Missing(String),
    /// It failed, in these words.
    Said(String),
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(program) => write!(f, "{program} is not on the PATH"),
            Self::Said(words) => f.write_str(words),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Said(error.to_string())
    }
}

pub(super) fn new<const N: usize>(program: &str, arguments: [&str; N]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments);
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        // A user's default filters would hide the job, or spare it.
        if name.starts_with("SQUEUE_") || name.starts_with("SCANCEL_") {
            command.env_remove(name);
        }
    }
    command
}

/// The standard output of `command`, given `input`.
pub(super) fn run(
    mut command: Command,
    input: &[u8],
    patience: Duration,
) -> Result<String, Failure> {
    let program = command.get_program().display().to_string();
    // Unlike pipes, files in memory never fill up while nobody reads.
    let file = || io::Result::Ok(File::from(memfd_create(&program, MemfdFlags::CLOEXEC)?));
    let (mut stdin, stdout, stderr) = (file()?, file()?, file()?);
    stdin.write_all(input)?;
    stdin.rewind()?;

    command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let mut child = command.spawn().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Failure::Missing(program.clone()),
        _ => error.into(),
    })?;

    let backoff = Backoff::new(Duration::from_millis(1), Duration::from_millis(100));
    loop {
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(text(stdout)?),
            Some(status) => {
                let words = Some(text(stderr)?).filter(|words| !words.is_empty());
                return Err(Failure::Said(words.unwrap_or(format!("{program}: {status}"))));
            }
            None if backoff.waited() > patience => {
                child.kill()?;
                child.wait()?;
                let seconds = patience.as_secs();
                return Err(Failure::Said(format!("{program} did not answer in {seconds} s")));
            }
            None => backoff.sleep(),
        }
    }
}

fn text(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_hangs_is_given_up() {
        let outcome = run(new("sleep", ["600"]), b"", Duration::ZERO);
        assert!(matches!(outcome, Err(Failure::Said(words)) if words.contains("did not answer")));
    }
}
