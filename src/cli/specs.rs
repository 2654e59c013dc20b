//! From a command line to a spec and back, and from a spec to the job that it describes.

use std::ffi::OsString;
use std::path::Path;

use clap::{ArgMatches, Args, Command, FromArgMatches};
use serde_json::{Value, json};

use super::steps::step_command;
use super::{Offered, Program, keywords};
use crate::engine::Job;
use crate::error::{Error, Result};
use crate::option::OptionName;
use crate::option::names::{BY, SELECT, TAKE};
use crate::option::value::text_of;
use crate::process::{AnyProcess, Link};
use crate::spec::{Goal, ImaginedRanks, JobOptions, JobSpec, StepSpec};

/// Whoever repeats these means both, and would not notice that one is dropped. So clap keeps all
/// their values, to be refused.
pub(super) const GIVEN_ONCE: [(&str, OptionName); 2] = [("job-by", BY), ("job-take", TAKE)];

impl Program {
    /// `matches` are those of the command `run` or `plan`.
    pub(crate) fn read_spec(&self, command: &str, matches: &ArgMatches) -> Result<JobSpec> {
        let (name, flags) = matches.subcommand().expect("a process is required");
        let mut spec = JobSpec::from_arg_matches(flags).map_err(Error::usage)?;
        let selections = flags.get_many::<String>("job-select").into_iter().flatten().cloned();
        // A second slice replaces the first, as any flag does, but one by name adds an axis.
        spec.options.input.select = selections.reduce(|before, own| match own.split_once('=') {
            Some((name, _)) if !name.contains(',') && !before.trim().is_empty() => {
                format!("{},{own}", before.trim().trim_matches(['[', ']', ',']))
            }
            _ => own,
        });
        for (id, flag) in GIVEN_ONCE {
            if flags.get_raw(id).is_some_and(|values| values.len() > 1) {
                return Err(Error::usage(format!(
                    "{flag} is given twice, and a job has only one. Combine the two in one array"
                )));
            }
        }
        if command == "plan" {
            spec.goal = Goal::Plan(ImaginedRanks::from_arg_matches(flags).map_err(Error::usage)?);
        }
        let step_spec = |link, process: &Offered, flags: &ArgMatches| {
            let parameters = keywords::given_in(&process.own_flags(), flags);
            StepSpec { link, process: process.name.clone(), parameters }
        };
        spec.steps.push(step_spec(None, self.first_named(name)?, flags));
        for step in self.steps(flags)? {
            spec.steps.push(step_spec(Some(step.link), step.process, &step.flags));
        }
        spec.check().map(|()| spec)
    }

    /// The processes are made from the matches, since a program's own may use any feature of clap.
    pub(crate) fn read_job(
        &self,
        command: &str,
        matches: &ArgMatches,
    ) -> Result<(JobSpec, Job<'static>)> {
        let spec = self.read_spec(command, matches)?;
        let (name, flags) = matches.subcommand().expect("a process is required");
        let mut processes = vec![self.first_named(name)?.made_from(flags)?];
        for step in self.steps(flags)? {
            processes.push(step.process.made_from(&step.flags)?);
        }
        let job = self.assemble(&spec, processes)?;
        Ok((spec, job))
    }

    #[cfg_attr(not(feature = "embed"), allow(dead_code))]
    pub(crate) fn job(&self, spec: &JobSpec) -> Result<Job<'static>> {
        self.assemble(spec, self.processes_of(spec)?)
    }

    /// A process declares its parameters only as flags, so those read and check the values.
    pub(super) fn processes_of(&self, spec: &JobSpec) -> Result<Vec<Box<dyn AnyProcess>>> {
        let made = |step: &StepSpec| {
            let process = self.process_for(step)?;
            let command = step_command(process);
            let words = keywords::words_of(&command, &step.parameters)?;
            process.made_from(&keywords::parse(command, &words)?)
        };
        spec.steps.iter().map(made).collect()
    }

    fn assemble(
        &self,
        spec: &JobSpec,
        processes: Vec<Box<dyn AnyProcess>>,
    ) -> Result<Job<'static>> {
        let mut steps = spec.steps.iter().map(|step| step.link.clone()).zip(processes);
        let (_, first) = steps.next().ok_or_else(|| Error::usage("a job needs a process"))?;
        let mut job = Job::of(first).with_options(spec.options.clone());
        for (link, process) in steps {
            job = job.with_step(link.unwrap_or(Link::Then(None)), process);
        }
        if let Some((name, version)) = &self.named {
            job = job.named(name, version);
        }
        if spec.options.input.select.as_ref().is_some_and(|select| select.trim().is_empty()) {
            log::warn!("{SELECT} is empty, so all of the input is taken");
        }
        Ok(job)
    }

    /// The command line of a run, for Slurm. No process of `spec` may have taken one of our flags.
    #[cfg_attr(not(feature = "embed"), allow(dead_code))]
    pub(crate) fn words_of_run(&self, spec: &JobSpec) -> Result<Vec<OsString>> {
        let mut words = Vec::new();
        for step in &spec.steps {
            let start = step.link.as_ref().map_or("run".into(), |link| format!("--{link}"));
            words.extend([start, step.process.clone()].map(OsString::from));
            let mut parameters = step.parameters.clone();
            if let Some(Link::Then(Some(axes))) = &step.link {
                parameters.push(("signal_axes".into(), json!(axes)));
            }
            words.extend(keywords::words_of(&step_command(self.process_for(step)?), &parameters)?);
            if step.link.is_none() {
                words.extend(words_of_options(spec)?);
            }
        }
        Ok(words)
    }

    fn process_for(&self, step: &StepSpec) -> Result<&Offered> {
        match &step.link {
            Some(link) => self.step_named(&link.to_string(), &step.process),
            None => self.first_named(&step.process),
        }
    }

    fn first_named(&self, name: &str) -> Result<&Offered> {
        let unknown = || Error::usage(format!("there is no such process, only: {}", self.names()));
        self.offered(name).ok_or_else(unknown)
    }
}

impl Offered {
    fn made_from(&self, flags: &ArgMatches) -> Result<Box<dyn AnyProcess>> {
        (self.make)(flags).map_err(Error::usage)
    }
}

/// The input, and the options that differ from their defaults.
fn words_of_options(spec: &JobSpec) -> Result<Vec<OsString>> {
    let (options, defaults) = (json!(spec.options), json!(JobOptions::default()));
    let mut given = vec![("each".to_owned(), Value::from(spec.each))];
    for (name, data) in options.as_object().into_iter().flatten() {
        if name != "input" && *data != defaults[name] {
            given.push((name.clone(), data.clone()));
        }
    }
    let mut words = keywords::words_of(&JobSpec::augment_args(Command::new("run")), &given)?;
    if spec.options.input.input.is_some() {
        let input = text_of(&options["input"], ",");
        let is_like_a_flag = input.as_encoded_bytes().starts_with(b"-");
        words.push(if is_like_a_flag { Path::new(".").join(input).into() } else { input });
    }
    Ok(words)
}
