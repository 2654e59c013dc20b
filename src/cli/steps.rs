//! The steps of a chain: `--then PROCESS` and `--also PROCESS`, each with flags of its own.
//!
//! clap knows one process at a time. So the steps' words are taken out and checked apart, and
//! travel with the first process's matches as the values of a hidden flag.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use super::parse::job_flags;
use super::spelling::{PREFIX, Taken, flag_in, our_name, with_help};
use super::{Offered, Program, help};
use crate::error::{Error, Result};
use crate::option::axis::GivenAxes;
use crate::option::names::{ALSO, THEN};
use crate::option::value::parser;
use crate::process::Link;

/// Every program can have these as steps.
pub(super) static BUILT_IN: LazyLock<Program> = LazyLock::new(Program::of_builtins);

const LINKS: [&str; 2] = ["then", "also"];
const HIDDEN: &str = "sw-steps";
/// Comes before a link among the hidden flag's values. No word of a command line can have it.
const MARK: &str = "\0";
const STEPS: &str = "job-sw-steps";
const SIGNAL_AXES: &str = "job-signal-axes";

pub(super) fn flags() -> [Arg; 3] {
    let link = |name: &'static str, help: &'static str| {
        Arg::new(format!("job-{name}"))
            .long(name)
            .value_name("PROCESS")
            .help(help)
            .display_order(901)
    };
    let hidden = Arg::new(STEPS).long(HIDDEN).hide(true).action(ArgAction::Append);
    [
        link("then", "A further step, on the result of the one before; its flags follow"),
        link("also", "A further step, on the input of the one before").display_order(902),
        hidden.value_parser(value_parser!(OsString)),
    ]
}

/// A step as it was typed.
pub(super) struct Step<'p> {
    pub link: Link,
    pub process: &'p Offered,
    pub flags: ArgMatches,
}

impl Program {
    /// The program's own processes come before the built-in ones.
    pub(super) fn offered(&self, name: &str) -> Option<&Offered> {
        self.processes.iter().chain(&BUILT_IN.processes).find(|process| process.name == name)
    }

    /// The link that a word spells, and the process's name if that comes with it.
    fn link_in<'w>(&self, word: &'w OsString) -> Option<(&'static str, Option<&'w str>)> {
        let word = word.to_str()?;
        let (flag, name) =
            word.split_once('=').map_or((word, None), |(flag, name)| (flag, Some(name)));
        let long = flag.strip_prefix("--")?;
        let link = LINKS.into_iter().find(|&link| long.trim_start_matches(PREFIX) == link)?;
        let is_taken = self.processes.iter().any(|process| process.taken().has(flag));
        (!is_taken).then_some((link, name))
    }

    pub(super) fn is_link(&self, word: &OsString) -> bool {
        self.link_in(word).is_some()
    }

    /// The words from the first link on, as the first process's command takes them: the whole job's
    /// options, and the steps in the hidden flag.
    pub(super) fn words_of_chain(
        &self,
        chain: &[OsString],
        by_first: &Taken,
    ) -> Result<Vec<OsString>, clap::Error> {
        let (mut words, hidden) = (Vec::new(), format!("--{}", by_first.prefixed(HIDDEN)));
        for segment in chain.chunk_by(|_, word| !self.is_link(word)) {
            let (link, name) = self.link_in(&segment[0]).expect("a segment starts with one");
            let mut rest = segment[1..].iter().cloned();
            let name = name.map(OsString::from).or_else(|| rest.next()).unwrap_or_default();
            let mut own = vec![format!("{MARK}{link}").into(), name];
            let (of_step, of_job) = sort_words(self.process_of(&own)?, rest.collect(), by_first);
            own.extend(of_step);
            self.step(&own)?;
            words.extend(of_job);
            words.extend(own.iter().map(|word| joined(hidden.clone().into(), word)));
        }
        Ok(words)
    }

    /// `words` are a step's link, its name and its own flags.
    fn process_of(&self, words: &[OsString]) -> Result<&Offered, clap::Error> {
        let (link, name) = (words[0].to_string_lossy(), words[1].to_string_lossy());
        let link = link.trim_start_matches(MARK);
        self.step_named(link, &name)
            .map_err(|error| clap::Error::raw(ErrorKind::InvalidValue, format!("{error}\n")))
    }

    pub(super) fn step_named(&self, link: &str, name: &str) -> Result<&Offered> {
        self.offered(name).ok_or_else(|| {
            let names = self.names();
            let link = if link == "then" { THEN.to_string() } else { ALSO.to_string() };
            Error::usage(format!(
                "{link} needs the name of a process, not '{name}'; there are: {names}"
            ))
        })
    }

    /// Those of all that can be a step.
    pub(super) fn names(&self) -> String {
        let mut names = Vec::from_iter(self.processes.iter().map(|it| &*it.name));
        for Offered { name, .. } in &BUILT_IN.processes {
            if !names.contains(&&**name) {
                names.push(name);
            }
        }
        names.join(", ")
    }

    fn step(&self, words: &[OsString]) -> Result<Step<'_>, clap::Error> {
        let (process, link) =
            (self.process_of(words)?, words[0].to_string_lossy().replace(MARK, "--"));
        let command = step_command(process).bin_name(format!("... {link} {}", process.name));
        let flags = command.no_binary_name(true).try_get_matches_from(&words[2..])?;
        let link = Link::named(&link[2..], flags.get_one(SIGNAL_AXES).cloned())
            .map_err(|why| clap::Error::raw(ErrorKind::ArgumentConflict, why + "\n"))?;
        Ok(Step { link, process, flags })
    }

    /// The steps that follow the process whose matches these are.
    pub(super) fn steps(&self, first: &ArgMatches) -> Result<Vec<Step<'_>>> {
        if let Some(link) = LINKS.iter().find(|link| first.contains_id(&format!("job-{link}"))) {
            return Err(Error::usage(format!(
                "a process of this program has a flag --{link}, so write --{PREFIX}{link} for a step"
            )));
        }
        let words =
            Vec::from_iter(first.get_many::<OsString>(STEPS).into_iter().flatten().cloned());
        let is_link = |word: &OsString| word.as_encoded_bytes().starts_with(MARK.as_bytes());
        let steps = words.chunk_by(|_, word| !is_link(word)).map(|words| match words {
            [link, _, ..] if is_link(link) => self.step(words).map_err(Error::usage),
            _ => Err(Error::usage(format!("--{HIDDEN} is not for use by hand"))),
        });
        steps.collect()
    }
}

/// A step has its process's flags, and `--signal-axes`.
pub(super) fn step_command(process: &Offered) -> Command {
    let bare = Command::new(&process.name).allow_negative_numbers(true).args_override_self(true);
    let signal_axes = Arg::new(SIGNAL_AXES)
        .long("signal-axes")
        .value_name("AXES")
        .value_parser(parser::<GivenAxes>())
        .allow_hyphen_values(true)
        .help("Other signal axes than the step before gives, by name or number, which begin a new stage");
    let own = (process.add_flags)(bare);
    help::whole(Taken::by(&own).give_way_in(with_help(own.arg(signal_axes))))
}

fn joined(mut flag: OsString, value: &OsStr) -> OsString {
    flag.push("=");
    flag.push(value);
    flag
}

/// Tells a step's own flags, with their values, from the input and the options of the whole job.
/// Those are respelled, so that the first process cannot take them for its own.
fn sort_words(
    process: &Offered,
    mut words: VecDeque<OsString>,
    by_first: &Taken,
) -> (Vec<OsString>, Vec<OsString>) {
    let (mut step, mut job) = (step_command(process), process.taken().give_way_in(job_flags()));
    step.build();
    job.build();
    let (mut own, mut of_job) = (Vec::new(), Vec::new());
    while let Some(mut word) = words.pop_front() {
        let text = word.to_string_lossy().into_owned();
        let of_step = flag_in(&step, &text);
        let ours = if of_step.is_none() { flag_in(&job, &text) } else { None };
        let is_alone = attached(&word).is_none();
        if let Some((flag, name)) = ours.and_then(|flag| Some((flag, our_name(flag)?))) {
            let long = format!("--{}", by_first.prefixed(name)).into();
            word = match attached(&word) {
                None => long,
                // Further short flags follow, as in `-vo`.
                Some(rest) if !text.starts_with("--") && !flag.get_action().takes_values() => {
                    words.push_front([OsStr::new("-"), rest].into_iter().collect());
                    long
                }
                Some(value) => joined(long, value),
            };
        }
        let flag = of_step.or(ours).filter(|flag| is_alone && !flag.is_require_equals_set());
        let count = flag.and_then(Arg::get_num_args).unwrap_or(0.into());
        let is_value = |word: &mut OsString| {
            let text = word.to_string_lossy();
            let number = text
                .strip_prefix('-')
                .map(|it| it.starts_with(|c: char| c.is_ascii_digit() || c == '.'));
            number != Some(false) || flag.is_some_and(Arg::is_allow_hyphen_values_set)
        };
        let values = std::iter::from_fn(|| words.pop_front_if(is_value)).take(count.max_values());
        // A flag that is nobody's must be refused here, or the first process might take it.
        let is_own = ours.is_none() && text.starts_with('-') && text != "-";
        let target = if is_own { &mut own } else { &mut of_job };
        match &Vec::from_iter(values)[..] {
            // clap would take `-1,2` for flags.
            [value] if count.max_values() == 1 && word.as_bytes().starts_with(b"--") => {
                target.push(joined(word, value))
            }
            values => target.extend([word].iter().chain(values).cloned()),
        }
    }
    (own, of_job)
}

/// What follows a flag's name in the same word, as in `--output=x` and `-ox`.
fn attached(word: &OsStr) -> Option<&OsStr> {
    let rest = match word.as_bytes() {
        [b'-', b'-', long @ ..] => &long[long.iter().position(|&byte| byte == b'=')? + 1..],
        [b'-', _, b'=', value @ ..] => value,
        [b'-', _, rest @ ..] if !rest.is_empty() => rest,
        _ => return None,
    };
    Some(OsStr::from_bytes(rest))
}
