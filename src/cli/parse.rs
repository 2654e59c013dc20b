//! From the words of `run` and `plan` to their matches, with each process's flags among ours.

use std::ffi::OsString;

use clap::builder::Resettable;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, ArgMatches, Args, Command};

use super::spelling::{PREFIX, Taken, flag_in, with_help};
use super::steps::{self, BUILT_IN};
use super::{Global, Offered, Program, help};
use crate::cluster::own_command;
use crate::error::{Error, Result};
use crate::spec::{ImaginedRanks, JobSpec};

/// The command `run` or `plan`, with a subcommand for each process.
pub(super) fn command_for_jobs<'p>(
    name: &'static str,
    processes: impl IntoIterator<Item = &'p Offered>,
) -> Command {
    let (about, output) = match name {
        "run" => ("Run a process, or resume it", "-o OUT.h5"),
        _ => (
            "Show what a run would do: units, memory, slices and disk space. Writes nothing",
            "[-o OUT.h5]",
        ),
    };
    Command::new(name)
        .about(about)
        .help_template(help::layout_for_jobs(output))
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommand_value_name("PROCESS")
        .subcommand_help_heading("Processes")
        .disable_help_subcommand(true)
        .subcommands(processes.into_iter().map(|process| process_command(name, process)))
}

/// A process's own flags and ours, under the command `run` or `plan`.
pub(super) fn process_command(parent: &str, process: &Offered) -> Command {
    let bare = Command::new(&process.name).allow_negative_numbers(true).args_override_self(true);
    let own = (process.add_flags)(bare.next_help_heading("Process"));
    let (about, long_about) = (own.get_about().cloned(), own.get_long_about().cloned());
    let taken = Taken::by(&own);
    let shared =
        JobSpec::augment_args(own.next_help_heading(help::USUAL_HEADING)).args(steps::flags());
    let shared = shared.mut_arg("job-output", |output| output.required(parent == "run"));
    let shared = if parent == "plan" { ImaginedRanks::augment_args(shared) } else { shared };
    let axes = process.signal_axes.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    let with_default = |flag: Arg| {
        let help = flag.get_help().map(ToString::to_string).unwrap_or_default();
        flag.help(format!("{help} [default: {}]", if axes.is_empty() { "none" } else { &axes }))
    };
    let shared = shared.mut_arg("job-signal-axes", with_default);
    // clap hands a global flag down only where there is none of its id, so these can give way too.
    taken
        .give_way_in(help::with_usual_flags_first(Global::augment_args(with_help(shared))))
        .about(about.unwrap_or_default())
        .long_about(long_about.map_or(Resettable::Reset, Resettable::Value))
}

/// Our flags that hold for a whole job, wherever they stand in a chain.
pub(super) fn job_flags() -> Command {
    Global::augment_args(ImaginedRanks::augment_args(JobSpec::augment_args(Command::new("run"))))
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
    pub(super) fn parse(&self, mut arguments: Vec<OsString>) -> Result<ArgMatches, clap::Error> {
        let (mut program, mut only) = (self, None);
        if let Some(command) = job_command(&arguments) {
            let end = arguments.iter().position(|word| word == "--").unwrap_or(arguments.len());
            let first_link = (0..end).find(|&at| self.is_link(&arguments[at])).unwrap_or(end);
            let (after, chain) = (arguments.split_off(end), arguments.split_off(first_link));
            let has_first = |program: &Self| {
                arguments.get(command + 1).is_some_and(|word| program.process_named(word).is_some())
            };
            // Any program's chain may begin with a built-in.
            if !chain.is_empty() && !has_first(self) && has_first(&BUILT_IN) {
                program = &BUILT_IN;
            }
            let first = program.put_process_first(&mut arguments, command);
            if let (Some(first), 1) = (first, command) {
                only = Some((if arguments[1] == "run" { "run" } else { "plan" }, first));
            }
            let taken = first.map(Offered::taken).unwrap_or_default();
            arguments.extend(self.words_of_chain(&chain, &taken)?.into_iter().chain(after));
        }
        let arguments = program.with_negative_lists_joined(arguments);
        // Building every other command would take as long as a small job.
        let command = match only {
            Some((name, first)) => program.root_command([command_for_jobs(name, [first])]),
            None => program.command(),
        };
        let command =
            if help::may_ask_for_whole(&arguments) { help::whole(command) } else { command };
        command.try_get_matches_from(arguments).map_err(|error| self.with_tip(error))
    }

    /// Replaces clap's tip, for the mistakes whose cause is known.
    fn with_tip(&self, mut error: clap::Error) -> clap::Error {
        let command = error.get(ContextKind::InvalidSubcommand).map(ToString::to_string);
        if let Some(name) = command.filter(|it| self.process_named(&it.into()).is_some()) {
            let tip = format!("a process follows a command, as in 'run {name}'");
            error.remove(ContextKind::SuggestedSubcommand);
            error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
        } else if error.kind() == ErrorKind::UnknownArgument {
            // It would advise passing an unknown flag as the input.
            error.remove(ContextKind::Suggested);
        }
        error
    }

    fn process_named(&self, word: &OsString) -> Option<&Offered> {
        self.processes.iter().find(|process| *word == *process.name)
    }

    /// Options may come before the process's name, and a program with one process may leave it out.
    fn put_process_first(&self, arguments: &mut Vec<OsString>, command: usize) -> Option<&Offered> {
        let takes_value = |word: &OsString, process: &Offered| {
            let word = word.to_string_lossy();
            let is_alone =
                if word.starts_with("--") { !word.contains('=') } else { word.len() == 2 };
            is_alone
                && flag_in(&process_command("plan", process), &word).is_some_and(|flag| {
                    flag.get_action().takes_values() && !flag.is_require_equals_set()
                })
        };
        let named = (command + 1..arguments.len())
            .filter_map(|at| Some((at, self.process_named(&arguments[at])?)))
            .find(|&(at, process)| !takes_value(&arguments[at - 1], process));
        match (named, self.processes.as_slice()) {
            (Some((at, process)), _) if at == command + 1 || is_option(&arguments[command + 1]) => {
                arguments[command + 1..=at].rotate_right(1);
                Some(process)
            }
            (_, [only]) => {
                arguments.insert(command + 1, (&only.name).into());
                Some(only)
            }
            _ => None,
        }
    }

    /// clap takes `-1` for a number, but the value in `--centre -1,2` for flags.
    fn with_negative_lists_joined(&self, arguments: Vec<OsString>) -> Vec<OsString> {
        let is_negative_list = |word: &str| {
            word.split_once([',', ':'])
                .is_some_and(|(first, _)| first.starts_with('-') && first.parse::<f64>().is_ok())
        };
        let is_process_flag = |word: &OsString| {
            self.processes.iter().any(|process| process.taken().has(&word.to_string_lossy()))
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

    /// As [`Program::parse`], for words without the program's name.
    pub(crate) fn parse_run(&self, run: &[OsString]) -> Result<ArgMatches, clap::Error> {
        self.parse(own_command::words().into_iter().take(1).chain(run.iter().cloned()).collect())
    }

    /// The process whose flags may follow `run[..at]`: the first, or that of the last link.
    fn process_at(&self, run: &[OsString], at: usize) -> Option<&Offered> {
        let matches = self.parse_run(run).ok()?;
        let (first, flags) = matches.subcommand()?.1.subcommand()?;
        let words = run[..at].iter().take_while(|&word| word != "--");
        match words.filter(|word| self.is_link(word)).count().checked_sub(1) {
            None => self.offered(first),
            Some(step) => Some(self.steps(flags).ok()?.get(step)?.process),
        }
    }

    /// Keeps the word where it is a process's own flag, or the value of another option.
    pub(super) fn without_overwrite(&self, run: &[OsString]) -> Vec<OsString> {
        let is_ours = |at: usize| {
            let word = run[at].to_string_lossy();
            let name = word.strip_prefix("--").map(|long| long.trim_start_matches(PREFIX));
            // A value could be any other word, and a switch could not.
            let is_switch = || {
                let mut changed = run.to_vec();
                changed[at].push("=value");
                self.parse_run(&changed).is_err()
            };
            name == Some("overwrite")
                && self.process_at(run, at).is_some_and(|process| !process.taken().has(&word))
                && is_switch()
        };
        (0..run.len()).filter(|&at| !is_ours(at)).map(|at| run[at].clone()).collect()
    }

    /// This command, without the flag that would throw away what it has done.
    pub(super) fn resume_command(&self) -> String {
        let words = own_command::words();
        let words = words[..1].iter().cloned().chain(self.without_overwrite(&words[1..]));
        let quoted = words.map(|word| {
            shlex::try_quote(&word.to_string_lossy()).map_or(String::new(), String::from)
        });
        quoted.collect::<Vec<_>>().join(" ")
    }
}

#[cfg(test)]
mod tests {
    use clap::FromArgMatches;

    use super::*;
    use crate::builtin::Sum;
    use crate::cli::spelling::our_name;
    use crate::{Plan, Process, Unit};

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

    /// Takes every spelling that we have, each for a value of its own.
    struct Greedy;

    impl FromArgMatches for Greedy {
        fn from_arg_matches(_: &ArgMatches) -> Result<Self, clap::Error> {
            Ok(Self)
        }

        fn update_from_arg_matches(&mut self, _: &ArgMatches) -> Result<(), clap::Error> {
            Ok(())
        }
    }

    impl Args for Greedy {
        fn augment_args(command: Command) -> Command {
            let ours = with_help(job_flags()).args(steps::flags());
            command.args(ours.get_arguments().filter_map(|flag| {
                let long = flag.get_long()?.to_owned();
                Some(Arg::new(long.clone()).long(long).short(flag.get_short()))
            }))
        }

        fn augment_args_for_update(command: Command) -> Command {
            Self::augment_args(command)
        }
    }

    #[derive(clap::Args)]
    struct Switches {
        #[arg(long = "overwrite")]
        _own: bool,
        #[arg(long = "sw-overwrite")]
        _prefixed: bool,
    }

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(Into::into).collect()
    }

    #[derive(clap::Args)]
    struct Centre {
        #[arg(long = "centre", id = "verbose", value_delimiter = ',')]
        _centre: Vec<f32>,
    }

    #[test]
    fn every_flag_gives_way_and_keeps_a_prefixed_name() {
        let program = Program::new().process::<Flags<Greedy>>().process::<Sum>();
        check_names(&program.processes).unwrap();
        program.command().debug_assert();
        let line =
            "plan -o a flags -v b -h c --json d --mask e --sw-mask f --sw-verbose --sw-output g";
        let matches = program.parse_run(&words(line)).unwrap();
        let global = Global::from_arg_matches(&matches).unwrap();
        assert!(global.verbose && !global.json);
        let (_, flags) = matches.subcommand().unwrap().1.subcommand().unwrap();
        let own = ["output", "verbose", "help", "json", "mask"];
        assert_eq!(own.map(|id| flags.get_one::<String>(id).unwrap()), ["a", "b", "c", "d", "e"]);
        let ours = ["job-mask", "job-output"].map(|id| flags.get_raw(id).unwrap().next().unwrap());
        assert_eq!(ours, ["f", "g"]);
        let help = program.parse_run(&words("run flags --sw-help")).unwrap_err();
        assert_eq!(help.kind(), clap::error::ErrorKind::DisplayHelp);
    }

    #[test]
    fn each_flag_is_named_by_its_id_and_has_the_prefix_without_a_clash() {
        let program = Program::new().process::<Sum>();
        let command = process_command("plan", &program.processes[0]);
        for flag in command.get_arguments().filter(|flag| !flag.is_positional()) {
            let name = our_name(flag).unwrap();
            assert_eq!(flag.get_long(), Some(name));
            assert_eq!(flag_in(&command, &format!("--sw-{name}")), Some(flag));
        }
        for line in ["--sw-json plan sum", "plan --sw-threads 2 --sw-json sum", "man --sw-json"] {
            let matches = program.parse_run(&words(line)).unwrap();
            assert!(Global::from_arg_matches(&matches).unwrap().json);
        }
    }

    #[test]
    fn in_a_chain_a_flag_gives_way_only_to_the_step_that_it_follows() {
        let program = Program::new().process::<Flags<Greedy>>();
        let line = "run -o a --sw-then sum -vob --threads 2 --sw-then flags --signal-axes c -o d \
                    --sw-signal-axes 0 --sw-unit-size 3";
        let matches = program.parse_run(&words(line)).unwrap();
        assert!(Global::from_arg_matches(&matches).unwrap().verbose);
        let (_, first) = matches.subcommand().unwrap().1.subcommand().unwrap();
        let last = &program.steps(first).unwrap()[1].flags;
        let of_first = ["output", "job-output", "job-threads", "job-unit-size"];
        assert_eq!(
            of_first.map(|id| first.get_raw(id).unwrap().next().unwrap()),
            ["a", "b", "2", "3"]
        );
        let of_last = ["signal-axes", "output", "job-signal-axes"];
        assert_eq!(of_last.map(|id| last.get_raw(id).unwrap().next().unwrap()), ["c", "d", "0"]);
    }

    #[test]
    fn a_resume_drops_our_overwrite_in_any_spelling_and_no_other_word() {
        let program = Program::new().process::<Flags<Switches>>().process::<Sum>();
        for (line, resumed) in [
            ("sum --overwrite --sw-overwrite", "sum"),
            ("sum --invalid --overwrite", "sum --invalid --overwrite"),
            (
                "flags --overwrite --sw-overwrite --sw-sw-overwrite",
                "flags --overwrite --sw-overwrite",
            ),
            ("flags --overwrite --then sum --overwrite", "flags --overwrite --then sum"),
            ("sum --overwrite --then flags --overwrite", "sum --then flags --overwrite"),
        ] {
            let [line, resumed] = [line, resumed].map(|it| words(&format!("plan {it}")));
            assert_eq!(program.without_overwrite(&line), resumed);
        }
    }

    #[test]
    fn names_that_clap_would_confuse_are_refused() {
        let refusal =
            |program: Program| super::check_names(&program.processes).unwrap_err().to_string();
        assert!(refusal(Program::new().process::<Sum>().process::<Sum>()).contains("named 'sum'"));
        assert!(refusal(Program::new().process::<Flags<Positional>>()).contains("#[arg(long)]"));
    }

    #[test]
    fn a_list_may_start_with_a_negative_number() {
        let words = ["mine", "plan", "-v", "--centre", "-1.5,2", "in.h5"].map(Into::into);
        let mut matches = Program::new().process::<Flags<Centre>>().parse(words.into()).unwrap();
        let (_, mut flags) = matches.remove_subcommand().unwrap().1.remove_subcommand().unwrap();
        assert!(flags.remove_many::<f32>("verbose").unwrap().eq([-1.5, 2.0]));
    }
}
