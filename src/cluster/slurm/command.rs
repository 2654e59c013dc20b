//! Runs Slurm's commands, with a time-out.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::process::Command;
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};

use crate::cluster::Backoff;

/// Why a command gave no answer.
#[derive(Debug)]
pub(crate) enum Failure {
    /// It is not on the path.
    Missing,
    /// It failed, in these words.
    Said(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Said(error.to_string())
    }
}

/// The standard output of `program`, given `input`.
pub(super) fn run(
    program: &str,
    arguments: &[&str],
    input: &[u8],
    patience: Duration,
) -> Result<String, Failure> {
    // Unlike pipes, files in memory never fill up while nobody reads.
    let file =
        || memfd_create(program, MemfdFlags::CLOEXEC).map(File::from).map_err(io::Error::from);
    let (mut stdin, stdout, stderr) = (file()?, file()?, file()?);
    stdin.write_all(input)?;
    stdin.rewind()?;

    let mut command = Command::new(program);
    command.args(arguments).stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    for (name, _) in std::env::vars_os() {
        // A user's default filters would hide the job, or spare it.
        if ["SQUEUE_", "SCANCEL_"].iter().any(|p| name.as_encoded_bytes().starts_with(p.as_bytes()))
        {
            command.env_remove(name);
        }
    }
    let mut child = command.spawn().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Failure::Missing,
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
        let outcome = run("sleep", &["600"], b"", Duration::ZERO);
        assert!(matches!(outcome, Err(Failure::Said(words)) if words.contains("did not answer")));
    }
}
