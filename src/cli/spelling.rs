//! How our flags are spelled beside a process's own.
//!
//! Any of ours gives way to a process's flag of that name, so a later release can add flags without
//! breaking a program. Ours can always be spelled `--sw-NAME`.

use clap::{Arg, ArgAction, Command};

pub(super) const PREFIX: &str = "sw-";
/// The ids of our flags are one of these and the long name.
const OF_JOB: &str = "job-";
const OF_PROGRAM: &str = "global-";

/// The name of one of our flags, whatever it has given way to. `None` for a process's own.
pub(super) fn our_name(flag: &Arg) -> Option<&str> {
    let id = flag.get_id().as_str();
    flag.get_long().and(id.strip_prefix(OF_JOB).or_else(|| id.strip_prefix(OF_PROGRAM)))
}

/// In place of the flag that clap adds, which could not give way.
pub(super) fn with_help(command: Command) -> Command {
    let help = Arg::new(format!("{OF_PROGRAM}help")).short('h').long("help");
    command
        .disable_help_flag(true)
        .arg(help.action(ArgAction::Help).help("Print help").display_order(903))
}

/// The flag of `command` that a word begins with.
pub(super) fn flag_in<'c>(command: &'c Command, word: &str) -> Option<&'c Arg> {
    let spelled = match word.split_once('=') {
        _ if !word.starts_with("--") => word.chars().take(2).collect(),
        Some((flag, _)) => flag.to_owned(),
        None => word.to_owned(),
    };
    command.get_arguments().find(|&flag| spellings_of(flag).contains(&spelled))
}

fn spellings_of(flag: &Arg) -> Vec<String> {
    let longs = flag.get_long().into_iter().chain(flag.get_all_aliases().unwrap_or_default());
    let shorts = flag.get_all_short_aliases().unwrap_or_default();
    let shorts = flag.get_short().into_iter().chain(shorts).map(|short| format!("-{short}"));
    longs.map(|long| format!("--{long}")).chain(shorts).collect()
}

/// The spellings of a process's own flags, with their hyphens.
#[derive(Default)]
pub(super) struct Taken(Vec<String>);

impl Taken {
    pub(super) fn by(own: &Command) -> Self {
        Self(own.get_arguments().flat_map(spellings_of).collect())
    }

    pub(super) fn has(&self, spelling: &str) -> bool {
        self.0.iter().any(|own| own == spelling)
    }

    /// The long name that surely means our flag. A process may have taken even `--sw-NAME`.
    pub(super) fn prefixed(&self, name: &str) -> String {
        let mut long = format!("{PREFIX}{name}");
        while self.has(&format!("--{long}")) {
            long.insert_str(0, PREFIX);
        }
        long
    }

    /// Respells all our flags in `command`.
    pub(super) fn give_way_in(&self, command: Command) -> Command {
        command.mut_args(|flag| if our_name(&flag).is_some() { self.give_way(flag) } else { flag })
    }

    /// One of our long flags, with those of its spellings that are free.
    pub(super) fn give_way(&self, mut flag: Arg) -> Arg {
        if flag.get_short().is_some_and(|short| self.has(&format!("-{short}"))) {
            flag = flag.short(None);
        }
        let name = flag.get_long().expect("each of our flags has a long name");
        let prefixed = self.prefixed(name);
        if self.has(&format!("--{name}")) { flag.long(prefixed) } else { flag.alias(prefixed) }
    }
}
