//! Whether every task of a launch has this process's command line.
//!
//! A task cannot ask the others, since they may never call this program and MPI starts only once.
//! So it compares its own words with what the launcher was told to start.

use std::path::Path;

use super::{own_command, slurm};

/// `false` where that cannot be told, as when a script lies between the launcher and the program.
pub(crate) fn all_tasks_have_this_command() -> bool {
    let own: Vec<_> = own_command::words().iter().map(|word| word.display().to_string()).collect();
    let Some(program) = own.first().and_then(|path| Path::new(path).file_name()?.to_str()) else {
        return false;
    };
    let words: Vec<_> = [program].into_iter().chain(own[1..].iter().map(String::as_str)).collect();
    let variable = |name| std::env::var(name).ok();
    if let Some(command) = variable("OMPI_COMMAND") {
        let launched = format!("{command} {}", variable("OMPI_ARGV").unwrap_or_default());
        return variable("OMPI_NUM_APP_CTX").is_none_or(|count| count == "1")
            && launched.trim_end().ends_with(words.join(" ").trim_end());
    }
    if variable("SLURM_TASK_PID") == Some(std::process::id().to_string()) {
        return slurm::step_name().is_some_and(|name| name == program);
    }
    // MPICH's launcher is the parent of the proxy that is this process's parent.
    let launcher = slurm::parent_of(std::os::unix::process::parent_id());
    let command = launcher.and_then(|pid| std::fs::read(format!("/proc/{pid}/cmdline")).ok());
    command.is_some_and(|command| {
        let command = String::from_utf8_lossy(&command);
        variable("MPI_LOCALNRANKS").is_some()
            && !command.contains("\0:\0")
            && command.ends_with(&(words.join("\0") + "\0"))
    })
}
