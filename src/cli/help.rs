//! The order and the length of the help. `-h` has the flags that most jobs need, and `--help` has
//! those first and then all others.

use std::ffi::OsString;

use clap::{Arg, Command};

use super::spelling::{PREFIX, our_name};

/// The heading of those of our flags that name no other.
pub(super) const USUAL_HEADING: &str = "Job";

/// What follows the options in clap's own layout comes before them.
pub(super) const EXAMPLES_FIRST: &str =
    "{about-with-newline}\n{usage-heading} {usage}{after-help}\n\n{all-args}\n";

/// For `run` and `plan`, whose usage would end at the process's name.
pub(super) fn layout_for_jobs(output: &str) -> String {
    format!(
        "{{about-with-newline}}\n{{usage-heading}} {{usage}} [INPUT] {output}\n\n\
         Put -h after a process for its flags.\n\n{{all-args}}\n"
    )
}

/// Keeps our rarer flags out of `-h`, and puts a process's own rare ones after our usual ones.
pub(super) fn with_usual_flags_first(command: Command) -> Command {
    let rare = command.get_arguments().filter(|flag| flag.is_hide_short_help_set());
    let rare = Vec::from_iter(rare.map(|flag| flag.get_id().clone()));
    let command = command.mut_args(|flag| match our_name(&flag) {
        Some("help") => flag.help("Print the usual flags with -h, and all with --help"),
        Some(_) if flag.get_help_heading() != Some(USUAL_HEADING) => flag.hide_short_help(true),
        _ => flag,
    });
    // clap orders headings by their first flags, and moves a flag that is changed to the end.
    rare.into_iter().fold(command, |command, id| command.mut_arg(id, |flag| flag))
}

pub(super) fn may_ask_for_whole(arguments: &[OsString]) -> bool {
    let mut words = arguments.iter().filter_map(|word| word.to_str());
    words.any(|word| word.trim_start_matches("--").trim_start_matches(PREFIX) == "help")
}

/// Shows every flag. Where `-h` leaves some out, clap would give each three lines in `--help`.
pub(super) fn whole(command: Command) -> Command {
    command.mut_args(|flag: Arg| flag.hide_short_help(false)).mut_subcommands(whole)
}
