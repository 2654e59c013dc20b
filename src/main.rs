//! The `shardwise` command, with the built-in processes.

fn main() -> std::process::ExitCode {
    shardwise::Program::of_builtins().main()
}
