//! The `shardwise` command, with the built-in processes.

use shardwise::builtin::{CopyArray, Snip, Stats, Sum, XrfFit, XrfRoi};

fn main() -> std::process::ExitCode {
    shardwise::Program::new()
        .named(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"))
        .process::<CopyArray>()
        .process::<Sum>()
        .process::<Stats>()
        .process::<Snip>()
        .process::<XrfRoi>()
        .process::<XrfFit>()
        .main()
}
