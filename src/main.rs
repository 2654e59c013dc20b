//! The `shardwise` command, with the built-in processes.

use shardwise::builtin::{CopyArray, Snip, Stats, Sum, XrfFit, XrfRoi};

fn main() -> std::process::ExitCode {
    shardwise::Program::new()
        .process::<CopyArray>()
        .process::<Sum>()
        .process::<Stats>()
        .process::<Snip>()
        .process::<XrfRoi>()
        .process::<XrfFit>()
        .main()
}
