//! The command `completions`.

use clap::builder::PossibleValuesParser;
use clap::{Arg, Command};
use clap_complete::Shell;

use super::{Program, exit, print};
use crate::error::{Error, Result};

#[derive(clap::Args)]
pub(super) struct CompletionsArgs {
    /// The shell that will read the script
    shell: Shell,
}

impl Program {
    pub(super) fn completions(&self, arguments: &CompletionsArgs) -> Result<u8> {
        let name = installed_name()?;
        let mut command = with_choices(self.command().name(&name));
        if self.processes.len() == 1 {
            command = command
                .mut_subcommand("run", with_flags_of_its_process)
                .mut_subcommand("plan", with_flags_of_its_process);
        }
        print(script(arguments.shell, command, &name)).map(|()| exit::SUCCESS)
    }
}

fn script(shell: Shell, mut command: Command, name: &str) -> String {
    // For a name with a hyphen, clap's script for bash completes nothing after the first word.
    let stand_in = if shell == Shell::Bash { name.replace('-', "_") } else { name.to_owned() };
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, &stand_in, &mut script);
    let registered = |name: &str| format!("-o default {name}\n");
    String::from_utf8_lossy(&script).replace(&registered(&stand_in), &registered(name))
}

/// The name that the program was started by. It goes unquoted into scripts, so it must be plain.
pub(super) fn installed_name() -> Result<String> {
    let path = std::path::PathBuf::from(
        crate::cluster::own_command::words().into_iter().next().unwrap_or_default(),
    );
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_plain = |letter: char| letter.is_alphanumeric() || "_-.+".contains(letter);
    if name.starts_with(char::is_alphanumeric) && name.chars().all(is_plain) {
        return Ok(name.into_owned());
    }
    Err(Error::new(format!(
        "this program is named '{name}'; for completions or a manual page, give it a name that \
         starts with a letter or digit and has only those and _ - . +"
    )))
}

/// Offers the choices that a value's name spells out, as `none|gzip[:LEVEL]|lzf` does.
fn with_choices(command: Command) -> Command {
    let offer = |flag: Arg| match flag.get_value_names() {
        Some([name]) if name.contains('|') => {
            let choices = name.split('|').filter_map(|choice| choice.split('[').next());
            let is_word = |choice: &&str| choice.chars().all(char::is_lowercase);
            let choices: Vec<_> = choices.filter(is_word).map(str::to_owned).collect();
            flag.value_parser(PossibleValuesParser::new(choices))
        }
        _ => flag,
    };
    command.mut_args(offer).mut_subcommands(with_choices)
}

/// A program with one process may leave out its name.
fn with_flags_of_its_process(command: Command) -> Command {
    let process = command.get_subcommands().next().expect("there is one").clone();
    // The process has a flag for help among those.
    command
        .disable_help_flag(true)
        .args(process.get_arguments().cloned())
        .groups(process.get_groups().cloned())
}
