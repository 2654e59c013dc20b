//! The command line as an interpreter's way to the engine. Its functions turn their keywords into
//! words, so that every option has one spelling and one check.

use std::ffi::OsString;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use clap::error::{ContextKind, ErrorKind as UsageKind};
use clap::{Arg, ArgAction, ArgMatches, Command, FromArgMatches};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::arguments::JobArgs;
use super::spelling::{OF_PROGRAM, PREFIX, Taken};
use super::steps::{BUILT_IN, step_command};
use super::{Global, Offered, Program, each, logger, parse, report_error, run, supervise};
use crate::cluster::own_command;
use crate::engine::{Each, Job, Report, RunPlan};
use crate::error::{Error, Result};
use crate::process::foreign::{Foreign, ForeignProcess, Identity};
use crate::supervise::Supervisor;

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
    /// Its plans, their table, and the text of each.
    PlanEach(Each<RunPlan>, String, Vec<Option<String>>),
    /// Any of these has failed.
    Error(Error),
}

pub(crate) enum Goal<'a> {
    Run,
    RunEach,
    /// With the way to make it.
    Plan(&'a dyn Fn(&Job<'_>) -> Result<Outcome>),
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
        let foreign = AssertUnwindSafe(Foreign { identity: identity.clone(), process });
        Offered {
            name: word,
            signal_axes: identity.signal_axes,
            add_flags: Box::new(move |command: Command| {
                let summary = about.split("\n\n").next().unwrap_or_default().to_owned();
                let (ours, own): (Vec<_>, Vec<_>) = flags.iter().partition(|flag| flag.is_ours());
                let command = command.args(own.into_iter().map(argument));
                let taken = Taken::by(&command);
                let ours = ours.into_iter().map(|flag| taken.give_way(argument(flag)));
                command.about(summary).long_about(&about).args(ours)
            }),
            job: Box::new(move |_| Ok(Job::of(Box::new(Foreign::clone(&foreign))))),
        }
    }

    /// The whole program. `program` starts it again, and `words` are its name and its arguments.
    pub fn main(&self, program: Vec<OsString>, words: Vec<OsString>) -> u8 {
        own_command::replace(program, words);
        self.program.exit_status(false)
    }

    fn matches(&self, words: &[OsString]) -> Result<ArgMatches> {
        parse::check_names(&self.program.processes)?;
        let words = ["shardwise".into()].into_iter().chain(words.iter().cloned());
        self.program.parse(words.collect()).map_err(|error| {
            let text = error.render().to_string();
            let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
            let mut cause = cause.split_whitespace().collect::<Vec<_>>().join(" ");
            if error.kind() == UsageKind::InvalidSubcommand {
                let names: Vec<_> = self.program.processes.iter().map(|it| &*it.name).collect();
                cause = format!("there is no such process, only: {}", names.join(", "));
            }
            cause.extend(
                error.get(ContextKind::SuggestedArg).map(|it| format!("; did you mean {it}?")),
            );
            Error::usage(cause)
        })
    }

    /// What the interpreter needs to know of the words of a run or a plan. `None` for other commands.
    pub fn read(&self, words: &[OsString]) -> Result<Option<Value>> {
        let matches = self.matches(words)?;
        let Some((command @ ("run" | "plan"), of_command)) = matches.subcommand() else {
            return Ok(None);
        };
        let (first, flags) = of_command.subcommand().expect("a process is required");
        let steps = self.program.steps(flags)?;
        let mut all = vec![(first, flags)];
        all.extend(steps.iter().map(|step| (&*step.process.name, &step.flags)));
        let is_repeated = |own: &&Offered| all.iter().filter(|it| it.0 == own.name).count() > 1;
        // Without a script, the processes are the built-in ones, which may well come twice.
        if self.is_of_script
            && let Some(Offered { name, .. }) = self.program.processes.iter().find(is_repeated)
        {
            return Err(Error::usage(format!(
                "a script's own process, {name}, can be only one of the steps"
            )));
        }
        let ids = all.iter().flat_map(|(_, flags)| flags.ids().map(move |id| (flags, id)));
        let own = ids.filter_map(|(flags, id)| {
            let name = id.as_str().strip_prefix("own-")?;
            Some((name.to_owned(), flags.get_many::<String>(id.as_str())?.cloned().collect()))
        });
        let seconds = |id| flags.get_one::<Duration>(id).map(Duration::as_secs_f64);
        Ok(Some(json!({
            "command": command,
            "flags": own.collect::<Map<_, _>>(),
            "output": JobArgs::from_arg_matches(flags).map_err(Error::usage)?.output.as_deref().map(|it| it.to_string_lossy()),
            "each": each::is_asked(of_command),
            "keep_going": flags.get_flag("job-keep-going"),
            "unit_time_limit": seconds("job-unit-time-limit"),
            "is_imagined": command == "plan" && flags.contains_id("job-for-ranks"),
            "quiet": Global::from_arg_matches(&matches).map_err(Error::usage)?.quiet,
        })))
    }

    /// For the attempts at the words of a run or a plan.
    pub fn supervisor(&self, words: &[OsString]) -> Result<Supervisor> {
        let matches = self.matches(words)?;
        let (_, of_command) = matches.subcommand().expect("a command is required");
        Ok(Supervisor::of(supervise::job_of(of_command)))
    }

    /// The long flags of a command such as `["run", "sum"]`, or of a step, `["--then", "sum"]`: each with the name of its value, if it
    /// takes one, and whether it may be repeated.
    pub fn flags(&self, names: &[String]) -> Option<Vec<(String, Option<String>, bool)>> {
        let of_program = |program: &Program| {
            let all = program.command();
            names.iter().try_fold(&all, |command, name| command.find_subcommand(name)).cloned()
        };
        let command = match names {
            [link, name] if link.starts_with("--") => step_command(self.program.offered(name)?),
            _ => of_program(&self.program).or_else(|| of_program(&BUILT_IN))?,
        };
        let facts = |flag: &Arg| {
            let value = flag.get_value_names().unwrap_or_default().join(" ");
            let (action, long) = (flag.get_action(), flag.get_long()?.to_owned());
            Some((
                long,
                action.takes_values().then_some(value),
                matches!(action, ArgAction::Append),
            ))
        };
        // The interpreter does the reporting in its own way.
        let is_offered =
            |flag: &&Arg| !flag.is_hide_set() && !flag.get_id().as_str().starts_with(OF_PROGRAM);
        Some(command.get_arguments().filter(is_offered).filter_map(facts).collect())
    }

    /// Gives `with` the job, and what is to be done with it.
    pub(crate) fn job<T>(
        &self,
        words: &[OsString],
        with: impl FnOnce(Job<'static>, Goal<'_>) -> T,
    ) -> Result<T> {
        let matches = self.matches(words)?;
        let (command, matches) = matches.subcommand().expect("a command is required");
        let plan = |job: &Job<'_>| {
            let plan = run::plan(job, matches)?;
            let text = plan.to_string();
            Ok(Outcome::Plan(Box::new(plan), text))
        };
        let plan_each = |job: &Job<'_>| {
            let each = each::plan(job, matches)?;
            let texts = each.jobs.iter().map(|job| job.result.as_ref().map(RunPlan::to_string));
            let (table, texts) = (each::plan_text(&each), texts.collect());
            Ok(Outcome::PlanEach(each, table, texts))
        };
        let goal = match (command, each::is_asked(matches)) {
            ("run", false) => Goal::Run,
            ("run", true) => Goal::RunEach,
            (_, false) => Goal::Plan(&plan),
            (_, true) => Goal::Plan(&plan_each),
        };
        Ok(with(self.program.job(matches)?, goal))
    }

    /// Shows the outcome of `words` as the program would, and returns its exit status.
    pub fn conclude(&self, program: Vec<OsString>, words: Vec<OsString>, outcome: Outcome) -> u8 {
        let matches = self.matches(&words[1..]);
        own_command::replace(program, words);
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
