//! From the words of `run` and `plan` to a job, with each process's flags among ours.

use std::ffi::OsString;

use clap::builder::Resettable;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

use super::arguments::{Imagined, JobArgs};
use super::steps::{self, BUILT_IN};
use super::{Global, Offered, Program};
use crate::engine::Job;
use crate::error::{Error, Result};

/// Each has a subcommand for every process.
pub(super) fn commands(processes: &[Offered]) -> [Command; 2] {
    let command = |name: &'static str, about: &'static str| {
        let subcommands = processes.iter().map(|process| {
            let bare =
                Command::new(&process.name).allow_negative_numbers(true).args_override_self(true);
            let own = (process.add_flags)(bare.next_help_heading("Process"));
            let (about, long_about) = (own.get_about().cloned(), own.get_long_about().cloned());
            let theirs = spellings(&own);
            let shared = JobArgs::augment_args(own.next_help_heading(None)).args(steps::flags());
            let shared = shared.mut_arg("job-output", |output| output.required(name == "run"));
            let shared = if name == "plan" { Imagined::augment_args(shared) } else { shared };
            let axes =
                process.signal_axes.iter().map(isize::to_string).collect::<Vec<_>>().join(",");
            let with_default = |flag: Arg| {
                let help = flag.get_help().map(ToString::to_string).unwrap_or_default();
                flag.help(format!(
                    "{help} [default: {}]",
                    if axes.is_empty() { "none" } else { &axes }
                ))
            };
            let shared = shared.mut_arg("job-signal-axes", with_default);
            let shared = shared.mut_args(|flag| give_way(flag, &theirs));
            shared
                .about(about.unwrap_or_default())
                .long_about(long_about.map_or(Resettable::Reset, Resettable::Value))
        });
        let command =
            Command::new(name).about(about).subcommand_required(true).arg_required_else_help(true);
        command
            .subcommand_value_name("PROCESS")
            .subcommand_help_heading("Processes")
            .disable_help_subcommand(true)
            .subcommands(subcommands)
    };
    [
        command("run", "Run a process, or resume it"),
        command(
            "plan",
            "Show what a run would do: units, memory, slices and disk space. Writes nothing",
        ),
    ]
}

/// The flags of the first release, which no process may have. Any later one gives way.
const RESERVED: [&str; 26] = [
    "-o",
    "--output",
    "--signal-axes",
    "--select",
    "--mask",
    "--unit-size",
    "--threads",
    "--max-memory",
    "--memory-multiplier",
    "--time-limit",
    "--checkpoint-interval",
    "--merge",
    "--compression",
    "--delete-shards",
    "--overwrite",
    "--keep-going",
    "--retry-failed",
    "--for-ranks",
    "--for-nodes",
    "--json",
    "-v",
    "--verbose",
    "-q",
    "--quiet",
    "-h",
    "--help",
];
/// With this before its name, a later flag can be given whatever flags the process has.
pub(super) const PREFIX: &str = "sw-";

pub(super) fn gives_way(long: &str) -> bool {
    !RESERVED.contains(&&*format!("--{long}"))
}

/// A program may have had a flag before we added one of that name, and must go on working.
fn give_way(flag: Arg, theirs: &[String]) -> Arg {
    let is_ours = flag.get_id().as_str().starts_with("job-");
    let Some(long) = flag.get_long().filter(|long| is_ours && gives_way(long)) else {
        return flag;
    };
    let is_free = |long: &str| !theirs.contains(&format!("--{long}"));
    let mut prefixed = format!("{PREFIX}{long}");
    while !is_free(&prefixed) {
        prefixed.insert_str(0, PREFIX);
    }
    if is_free(long) { flag.alias(prefixed) } else { flag.long(prefixed) }
}

/// Every flag that a process's own stand beside.
pub(super) fn own_flags() -> Command {
    let help = Arg::new("help").short('h').long("help").action(ArgAction::Help);
    Global::augment_args(Imagined::augment_args(JobArgs::augment_args(Command::new("run"))))
        .arg(help)
}

pub(super) fn spellings(command: &Command) -> Vec<String> {
    let of_flag = |flag: &Arg| {
        let longs = flag.get_long().into_iter().chain(flag.get_all_aliases().unwrap_or_default());
        let shorts = flag.get_all_short_aliases().unwrap_or_default();
        let shorts = flag.get_short().into_iter().chain(shorts).map(|short| format!("-{short}"));
        longs.map(|long| format!("--{long}")).chain(shorts).collect::<Vec<_>>()
    };
    command.get_arguments().flat_map(of_flag).collect()
}

/// A release build of clap would let one name silently shadow the other.
pub(super) fn check_names(processes: &[Offered]) -> Result<()> {
    for (index, Offered { name, add_flags, .. }) in processes.iter().enumerate() {
        if processes[..index].iter().any(|earlier| earlier.name == *name) {
            return Err(Error::new(format!("two processes are named '{name}'")));
        }
        let flags = add_flags(Command::new("run"));
        if let Some(field) = flags.get_positionals().next().map(Arg::get_id) {
            return Err(Error::new(format!(
                "the field `{field}` of the process '{name}' needs #[arg(long)], or #[arg(skip)]"
            )));
        }
        let theirs = spellings(&flags);
        if let Some(flag) = theirs.iter().find(|flag| RESERVED.contains(&flag.as_str())) {
            return Err(Error::new(format!(
                "the process '{name}' has a flag {flag}, which shardwise uses itself; rename it"
            )));
        }
    }
    Ok(())
}

fn is_option(argument: &OsString) -> bool {
    argument.as_encoded_bytes().starts_with(b"-")
}

/// The place of the command, if that is `run` or `plan`.
fn job_command(arguments: &[OsString]) -> Option<usize> {
    let command = (1..arguments.len()).find(|&at| !is_option(&arguments[at]));
    command.filter(|&at| arguments[at] == "run" || arguments[at] == "plan")
}

impl Program {
    /// Options may come before the process's name, and a program with one process may leave it out.
    pub(super) fn parse(&self, mut arguments: Vec<OsString>) -> Result<ArgMatches, clap::Error> {
        let Some(command) = job_command(&arguments) else { return self.parse_one(arguments) };
        let steps = self.take_steps(&mut arguments)?;
        let first = arguments.get(command + 1).and_then(|word| word.to_str()).unwrap_or_default();
        let has = |program: &Self| program.processes.iter().any(|process| process.name == first);
        // Any program's chain may begin with a built-in.
        let is_built_in = !steps.is_empty() && !has(self) && has(&BUILT_IN);
        let end = arguments.iter().position(|word| word == "--").unwrap_or(arguments.len());
        arguments.splice(end..end, steps);
        if is_built_in { &BUILT_IN } else { self }.parse_one(arguments)
    }

    fn parse_one(&self, mut arguments: Vec<OsString>) -> Result<ArgMatches, clap::Error> {
        if let Some(command) = job_command(&arguments) {
            let is_process =
                |&at: &usize| self.processes.iter().any(|process| arguments[at] == *process.name);
            let takes_value = |argument: &OsString| {
                let shared = own_flags();
                let spelled = |flag: &&Arg| {
                    let long = flag.get_long().unwrap_or("-");
                    [format!("--{long}"), format!("--{PREFIX}{long}")]
                        .iter()
                        .any(|it| *argument == **it)
                };
                argument == "-o"
                    || shared
                        .get_arguments()
                        .find(spelled)
                        .is_some_and(|flag| flag.get_action().takes_values())
            };
            let name = (command + 1..arguments.len())
                .filter(|&at| !takes_value(&arguments[at - 1]))
                .find(is_process);
            match (name, self.processes.as_slice()) {
                (Some(at), _) if at == command + 1 || is_option(&arguments[command + 1]) => {
                    arguments[command + 1..=at].rotate_right(1)
                }
                (_, [only]) => arguments.insert(command + 1, (&only.name).into()),
                _ => {}
            }
        }
        self.command().try_get_matches_from(self.with_negative_lists_joined(arguments))
    }

    /// clap takes `-1` for a number, but the value in `--centre -1,2` for flags.
    fn with_negative_lists_joined(&self, arguments: Vec<OsString>) -> Vec<OsString> {
        let is_negative_list = |word: &str| {
            word.split_once([',', ':'])
                .is_some_and(|(first, _)| first.starts_with('-') && first.parse::<f64>().is_ok())
        };
        let is_process_flag = |word: &OsString| {
            let mut flags = self.processes.iter().map(|it| (it.add_flags)(Command::new("run")));
            flags.any(|flags| spellings(&flags).iter().any(|flag| *word == **flag))
        };
        let mut joined: Vec<OsString> = Vec::new();
        for word in arguments {
            match joined.last_mut() {
                Some(flag)
                    if word.to_str().is_some_and(is_negative_list) && is_process_flag(flag) =>
                {
                    flag.push("=");
                    flag.push(word);
                }
                _ => joined.push(word),
            }
        }
        joined
    }

    /// This command, without the flag that would throw away what it has done.
    pub(super) fn resume_command(&self) -> String {
        let words = crate::cluster::own_command::words();
        let words = words[..1].iter().cloned().chain(self.without_overwrite(&words[1..]));
        let quoted = words.map(|word| {
            shlex::try_quote(&word.to_string_lossy()).map_or(String::new(), String::from)
        });
        quoted.collect::<Vec<_>>().join(" ")
    }

    /// The job that the matches of `run` or `plan` describe.
    pub(super) fn job(&self, matches: &ArgMatches) -> Result<Job<'static>> {
        let (name, matches) = matches.subcommand().expect("a process is required");
        let process = self.offered(name).expect("only these are offered");
        let first = (process.job)(matches).map_err(Error::usage)?;
        let mut job =
            self.steps(matches)?.into_iter().try_fold(first, |job, step| step.add_to(job))?;
        if let Some((name, version)) = &self.named {
            job = job.named(name, version);
        }
        Ok(JobArgs::from_arg_matches(matches).map_err(Error::usage)?.apply(job))
    }
}

#[cfg(test)]
mod tests {
    use crate::prelude::*;
    use crate::{Program, builtin::Sum};

    #[derive(clap::Args, serde::Serialize)]
    struct Flags<A: clap::Args> {
        #[command(flatten)]
        #[serde(skip)]
        _own: A,
    }

    impl<A: clap::Args + Sync> Process for Flags<A> {
        const NAME: &'static str = "flags";
        type State = ();

        fn setup(&self, _: &mut Plan<'_>) -> Result<()> {
            Ok(())
        }

        fn unit_computation(&self, (): &mut (), _: &mut Unit<'_>) -> Result<()> {
            Ok(())
        }
    }

    #[derive(clap::Args)]
    struct Positional {
        _gain: f32,
    }

    #[derive(clap::Args)]
    struct Height {
        #[arg(short = 'h')]
        _height: f32,
    }

    #[derive(clap::Args)]
    struct Centre {
        #[arg(long = "centre", id = "verbose", value_delimiter = ',')]
        _centre: Vec<f32>,
    }

    #[derive(clap::Args)]
    struct OwnLimit {
        #[arg(long = "unit-time-limit", id = "own")]
        _own: Option<String>,
    }

    #[test]
    fn a_later_flag_gives_way_and_keeps_a_prefixed_name() {
        let limits = |program: Program, flags: &[&str]| {
            super::check_names(&program.processes).unwrap();
            let words = ["mine", "plan"].iter().chain(flags).map(Into::into).collect();
            let (_, flags) = program.parse(words).unwrap().remove_subcommand().unwrap();
            let (_, flags) = flags.subcommand().unwrap();
            let ours = flags.get_one::<std::time::Duration>("job-unit-time-limit");
            (
                flags.try_get_one::<String>("own").ok().flatten().cloned(),
                ours.map(|it| it.as_secs()),
            )
        };
        let clashing = || Program::new().process::<Flags<OwnLimit>>();
        assert_eq!(limits(clashing(), &["--unit-time-limit", "soon"]), (Some("soon".into()), None));
        assert_eq!(limits(clashing(), &["--sw-unit-time-limit", "5"]), (None, Some(5)));
        for flag in ["--unit-time-limit", "--sw-unit-time-limit"] {
            assert_eq!(
                limits(Program::new().process::<Sum>(), &[flag, "5", "sum"]),
                (None, Some(5))
            );
        }
    }

    #[test]
    fn only_long_flags_of_a_job_can_give_way() {
        for flag in super::own_flags().get_arguments() {
            let short = flag.get_short().map(|short| format!("-{short}"));
            let long = flag.get_long().map(|long| format!("--{long}"));
            let can_give_way = flag.get_id().as_str().starts_with("job-");
            assert!(short.is_none_or(|short| super::RESERVED.contains(&&*short)));
            assert!(can_give_way || long.is_some_and(|long| super::RESERVED.contains(&&*long)));
        }
    }

    #[test]
    fn names_that_clap_would_confuse_are_refused() {
        let refusal =
            |program: Program| super::check_names(&program.processes).unwrap_err().to_string();
        assert!(refusal(Program::new().process::<Sum>().process::<Sum>()).contains("named 'sum'"));
        assert!(refusal(Program::new().process::<Flags<Positional>>()).contains("#[arg(long)]"));
        assert!(refusal(Program::new().process::<Flags<Height>>()).contains("flag -h,"));
    }

    #[test]
    fn a_list_may_start_with_a_negative_number() {
        let words = ["mine", "plan", "-v", "--centre", "-1.5,2", "in.h5"].map(Into::into);
        let mut matches = Program::new().process::<Flags<Centre>>().parse(words.into()).unwrap();
        let (_, mut flags) = matches.remove_subcommand().unwrap().1.remove_subcommand().unwrap();
        assert!(flags.remove_many::<f32>("verbose").unwrap().eq([-1.5, 2.0]));
    }
}
