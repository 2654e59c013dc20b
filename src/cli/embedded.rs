//! The processes that an interpreter offers: as the steps of a spec, and on a command line.

use std::ffi::OsString;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use clap::{Arg, ArgAction, Args, Command, FromArgMatches};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::keywords::{self, keyword_of};
use super::spelling::{PREFIX, Taken};
use super::submit::SubmitArgs;
use super::{Global, Offered, Program, each, logger, parse, report_error, run};
use crate::cluster::own_command;
use crate::engine::{Each, Job, Report, RunPlan};
use crate::error::{Error, Result};
use crate::process::foreign::{Foreign, ForeignProcess, HookWatch, Identity};
use crate::spec::{ImaginedRanks, JobSpec};

pub(crate) use run::give_up;

/// How a foreign process appears on the command line.
#[derive(Deserialize)]
pub struct Offer {
    #[serde(flatten)]
    identity: Identity,
    /// What stands for it on the command line.
    word: String,
    about: String,
    flags: Vec<Flag>,
    /// The name of the script, and the package's version.
    program: (String, String),
}

#[derive(Deserialize)]
struct Flag {
    /// A field's name, or `sw-NAME` for a flag that the interpreter adds to ours.
    name: String,
    help: String,
    is_switch: bool,
    is_required: bool,
}

impl Flag {
    fn is_ours(&self) -> bool {
        self.name.starts_with(PREFIX)
    }

    fn bare_name(&self) -> &str {
        self.name.trim_start_matches(PREFIX)
    }
}

/// How a run or a plan has ended.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// A run's report.
    Run(Box<Report>),
    /// A plan, and its text.
    Plan(Box<RunPlan>, String),
    /// The reports of `--each`.
    RunEach(Each<Report>),
    /// Its plans, and the text of each.
    PlanEach(Each<RunPlan>, Vec<Option<String>>),
    /// Any of these has failed.
    Error(Error),
}

/// The commands, with the built-in processes or with foreign ones.
pub struct Commands {
    program: Program,
    is_of_script: bool,
}

impl Commands {
    /// Those of a program with these processes, or with none, those of `shardwise` itself.
    pub fn of(offers: Vec<(Offer, Arc<dyn ForeignProcess>)>) -> Self {
        let Some(named) = offers.first().map(|(offer, _)| offer.program.clone()) else {
            return Self { program: Program::of_builtins(), is_of_script: false };
        };
        let processes = offers.into_iter().map(|(offer, process)| Self::offered(offer, process));
        let program = Program { processes: processes.collect(), named: Some(named) };
        Self { program, is_of_script: true }
    }

    /// The interpreter has read the process's flags already, so their values are passed over.
    fn offered(offer: Offer, process: Arc<dyn ForeignProcess>) -> Offered {
        let Offer { identity, word, about, flags, .. } = offer;
        let argument = |flag: &Flag| {
            let named = Arg::new(format!("own-{}", flag.name))
                .long(flag.bare_name().replace('_', "-"))
                .help(&flag.help);
            match flag.is_switch {
                true => named
                    .num_args(0..=1)
                    .require_equals(true)
                    .default_missing_value("true")
                    .value_name("true|false"),
                false => named.value_name(flag.bare_name().to_uppercase()),
            }
            .action(ArgAction::Append)
            .required(flag.is_required)
        };
        let watch = Arc::new(HookWatch::new());
        let foreign = AssertUnwindSafe(Foreign { identity: identity.clone(), process, watch });
        Offered {
            name: word,
            signal_axes: identity.signal_axes,
            add_flags: Box::new(move |command: Command| {
                let summary = about.split("\n\n").next().unwrap_or_default().to_owned();
                let (ours, own): (Vec<_>, Vec<_>) = flags.iter().partition(|flag| flag.is_ours());
                let command = command.args(own.into_iter().map(argument));
                let taken = Taken::by(&command);
                let ours = ours.into_iter().map(|flag| taken.give_way(argument(flag)));
                let command = if summary == about { command } else { command.long_about(&about) };
                command.about(summary).args(ours)
            }),
            make: Box::new(move |_| Ok(Box::new(Foreign::clone(&foreign)))),
        }
    }

    /// The whole program. `program` starts it again, and `words` are its name and its arguments.
    pub fn main(&self, program: Vec<OsString>, words: Vec<OsString>) -> u8 {
        own_command::replace(program, words);
        self.program.exit_status(false)
    }

    /// The spec in a script's words, and whether they ask for quiet. `None` for other commands than
    /// a run or a plan, and for mistakes, which [`Commands::main`] reports.
    pub fn read(&self, words: &[OsString]) -> Option<(JobSpec, bool)> {
        parse::check_names(&self.program.processes).ok()?;
        let matches = self.program.parse_run(words).ok()?;
        let (command @ ("run" | "plan"), of_command) = matches.subcommand()? else { return None };
        let spec = self.program.read_spec(command, of_command).ok()?;
        Some((spec, Global::from_arg_matches(&matches).ok()?.quiet))
    }

    /// Refuses a spec whose steps cannot be made.
    pub fn check(&self, spec: &JobSpec) -> Result<()> {
        let is_repeated =
            |own: &&Offered| spec.steps.iter().filter(|step| step.process == own.name).count() > 1;
        // Without a script, the processes are the built-in ones, which may well come twice.
        if self.is_of_script
            && let Some(Offered { name, .. }) = self.program.processes.iter().find(is_repeated)
        {
            return Err(Error::usage(format!(
                "a script's own process, {name}, can be only one of the steps"
            )));
        }
        self.program.processes_of(spec).map(drop)
    }

    pub(crate) fn job(&self, spec: &JobSpec) -> Result<Job<'static>> {
        self.program.job(spec)
    }

    /// The keywords of a process, or `None` if there is none of this name.
    pub fn keywords_of_process(&self, name: &str) -> Option<Vec<Keyword>> {
        Some(keywords_in(&self.program.offered(name)?.own_flags()))
    }

    /// The arguments that have this program queue the run of `spec` on Slurm.
    pub fn words_to_submit(
        &self,
        slurm: &[(String, Value)],
        spec: &JobSpec,
    ) -> Result<Vec<OsString>> {
        let command = SubmitArgs::augment_args(Command::new("submit"));
        let mut words = keywords::words_of(&command, slurm)?;
        words.push("--".into());
        words.extend(self.program.words_of_run(spec)?);
        keywords::parse(command, &words)?;
        Ok(["submit", "--json", "--name-keywords"]
            .map(Into::into)
            .into_iter()
            .chain(words)
            .collect())
    }

    /// Shows the outcome of `words` as the program would, and returns its exit status.
    pub fn conclude(&self, program: Vec<OsString>, words: Vec<OsString>, outcome: Outcome) -> u8 {
        own_command::replace(program, words.clone());
        let matches = self.program.parse(words).map_err(Error::usage);
        let shown = matches.and_then(|matches| {
            let global = Global::from_arg_matches(&matches).map_err(Error::usage)?;
            logger::install(global);
            match outcome {
                Outcome::Run(report) => {
                    run::show_run(&report, global, &self.program.resume_command())
                }
                Outcome::Plan(plan, _) => run::show_plan(&plan, global),
                Outcome::RunEach(runs) => {
                    each::show_run(&runs, global, &self.program.resume_command())
                }
                Outcome::PlanEach(plans, ..) => each::show_plan(&plans, global),
                Outcome::Error(error) => Err(error),
            }
        });
        shown.unwrap_or_else(|error| report_error(&error))
    }
}

/// A keyword, the form of its value unless it is a switch, and whether it takes several.
pub type Keyword = (String, Option<String>, bool);

/// The keywords of `run` and `plan` besides a process's own, and of `submit`.
pub fn keywords_of_command(name: &str) -> Vec<Keyword> {
    let command = Command::new("run");
    keywords_in(&match name {
        "submit" => SubmitArgs::augment_args(command),
        "plan" => ImaginedRanks::augment_args(JobSpec::augment_args(command)),
        _ => JobSpec::augment_args(command),
    })
}

fn keywords_in(command: &Command) -> Vec<Keyword> {
    let facts = |flag: &Arg| {
        let (action, form) = (flag.get_action(), keywords::form_of(flag));
        let form = action.takes_values().then_some(form);
        let is_single = super::specs::GIVEN_ONCE.iter().any(|(id, _)| flag.get_id() == id);
        Some((keyword_of(flag)?, form, matches!(action, ArgAction::Append) && !is_single))
    };
    command.get_arguments().filter(|flag| !flag.is_hide_set()).filter_map(facts).collect()
}
