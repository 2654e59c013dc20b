//! The commands `run` and `plan`.

use std::ffi::OsString;

use clap::{ArgMatches, Args, Command, FromArgMatches};

use super::arguments::JobArgs;
use super::{
    Global, Offered, Program, exit, exit_status, print, print_json, report_error, speaks, summary,
};
use crate::cluster::{self, SignalTrap};
use crate::engine::Job;
use crate::error::{Error, Result};

/// Each has a subcommand for every process.
pub(super) fn commands(processes: &[Offered]) -> [Command; 2] {
    let command = |name: &'static str, about: &'static str| {
        let subcommands = processes.iter().map(|process| {
            let shared = JobArgs::augment_args(
                Command::new(process.name).allow_negative_numbers(true).args_override_self(true),
            );
            let shared =
                shared.about(None).mut_arg("job-output", |output| output.required(name == "run"));
            (process.add_flags)(shared.next_help_heading("Process"))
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

/// A release build of clap would let one flag silently shadow the other.
pub(super) fn check_flags(processes: &[Offered]) -> Result<()> {
    let flags = |command: Command| -> Vec<String> {
        let spellings = |flag: &clap::Arg| {
            [
                flag.get_long().map(|long| format!("--{long}")),
                flag.get_short().map(|short| format!("-{short}")),
            ]
        };
        command.get_arguments().flat_map(spellings).flatten().collect()
    };
    let ours = flags(Global::augment_args(JobArgs::augment_args(Command::new("run"))));
    for process in processes {
        if let Some(flag) =
            flags((process.add_flags)(Command::new("run"))).iter().find(|flag| ours.contains(flag))
        {
            return Err(Error::new(format!(
                "the process '{}' has a flag {flag}, which shardwise uses itself; rename it",
                process.name
            )));
        }
    }
    Ok(())
}

impl Program {
    /// Options may come before the process's name, and a program with one process may leave it out.
    pub(super) fn parse(&self, mut arguments: Vec<OsString>) -> Result<ArgMatches, clap::Error> {
        let is_option = |argument: &OsString| argument.as_encoded_bytes().starts_with(b"-");
        let command = (1..arguments.len()).find(|&at| !is_option(&arguments[at]));
        if let Some(command) =
            command.filter(|&at| arguments[at] == "run" || arguments[at] == "plan")
        {
            let is_process =
                |&at: &usize| self.processes.iter().any(|process| arguments[at] == process.name);
            let takes_value = |argument: &OsString| {
                let shared = JobArgs::augment_args(Command::new("run"));
                let spelled = |flag: &&clap::Arg| {
                    flag.get_long().is_some_and(|long| *argument == *format!("--{long}"))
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
                (_, [only]) => arguments.insert(command + 1, only.name.into()),
                _ => {}
            }
        }
        self.command().try_get_matches_from(arguments)
    }

    /// This command, without the flag that would throw away what it has done.
    pub(super) fn resume_command(&self) -> String {
        let words: Vec<_> = std::env::args_os().collect();
        let words = words[..1].iter().cloned().chain(self.without_overwrite(&words[1..]));
        let quoted = words.map(|word| {
            shlex::try_quote(&word.to_string_lossy()).map_or(String::new(), String::from)
        });
        quoted.collect::<Vec<_>>().join(" ")
    }

    /// The job that the matches of `run` or `plan` describe.
    pub(super) fn job(&self, matches: &ArgMatches) -> Result<Job<'static>> {
        let (name, matches) = matches.subcommand().expect("a process is required");
        let process = self
            .processes
            .iter()
            .find(|process| process.name == name)
            .expect("only these are offered");
        Ok(JobArgs::from_arg_matches(matches)
            .map_err(Error::usage)?
            .apply((process.job)(matches).map_err(Error::usage)?))
    }
}

pub(super) fn run(job: Job<'_>, global: Global, resume_command: &str) -> u8 {
    // Never lifted: a signal after the last commit must not change the exit status.
    std::mem::forget(SignalTrap::set());
    job.stop_on_signals(true).show_progress(!global.quiet).run_then(|report, has_stragglers| {
        let shown = report.and_then(|report| {
            if speaks() {
                summary::of_run(&report, global, resume_command);
                global.json.then(|| print_json(&report)).transpose()?;
            }
            Ok(exit_status(report.status.state))
        });
        let status = shown.unwrap_or_else(|error| report_error(&error));
        if has_stragglers {
            cluster::finalize();
            std::process::exit(status.into());
        }
        status
    })
}

pub(super) fn plan(job: &Job<'_>, global: Global) -> Result<u8> {
    let plan = job.plan()?;
    match speaks() {
        true if global.json => print_json(&plan)?,
        true => print(plan)?,
        false => {}
    }
    Ok(exit::SUCCESS)
}
