//! What the user has asked for: one description of a job, which can be sent to another process.

mod options;
#[cfg(test)]
mod tests;

use std::ffi::OsStr;

pub(crate) use options::{JobOptions, check_merge, check_multiplier};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::option::axis::GivenAxes;
use crate::option::names::{ALSO, FOR_NODES, FOR_RANKS, SIGNAL_AXES};
use crate::option::value::{self, OptionValue, parser, text_of};
use crate::process::Link;

/// A job, and what is to be done with it.
#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[group(skip)]
pub struct JobSpec {
    #[arg(skip)]
    pub(crate) goal: Goal,
    /// One job for each match of the pattern; {} in the output is its stem
    #[arg(id = "job-each", long = "each", display_order = 900)]
    pub(crate) each: bool,
    #[arg(skip)]
    pub(crate) steps: Vec<StepSpec>,
    #[command(flatten)]
    pub(crate) options: JobOptions,
    /// How much of each node's memory the inputs take that Python has put there.
    #[arg(skip)]
    #[serde(default)]
    pub(crate) shared_input_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Goal {
    #[default]
    Run,
    Plan(ImaginedRanks),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[group(skip)]
#[serde(default)]
pub(crate) struct ImaginedRanks {
    /// Plan for this many ranks, with no launcher
    #[arg(id = "job-for-ranks", long = "for-ranks", value_name = "N", value_parser = parser::<usize>())]
    #[serde(with = "value")]
    for_ranks: Option<usize>,
    /// Spread those ranks over this many nodes like this machine [default: 1]
    #[arg(id = "job-for-nodes", long = "for-nodes", value_name = "N", value_parser = parser::<usize>())]
    #[serde(with = "value")]
    for_nodes: Option<usize>,
}

impl ImaginedRanks {
    /// `None` for the ranks that were launched.
    pub(crate) fn and_nodes(self) -> Option<(usize, usize)> {
        Some((self.for_ranks?, self.for_nodes.unwrap_or(1)))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StepSpec {
    /// `None` for the first step.
    #[serde(with = "value")]
    pub link: Option<Link>,
    /// The name under which the program offers it.
    pub process: String,
    /// By keyword, and in the order given, which is that of the results of `masks`.
    pub parameters: Vec<(String, Value)>,
}

impl JobSpec {
    /// An option may be left out, or have any form that its flag takes, such as `"4G"`.
    #[cfg_attr(not(feature = "embed"), allow(dead_code))]
    pub fn from_json(json: &str) -> Result<Self> {
        let data: Value = serde_json::from_str(json).map_err(Error::usage)?;
        let spec = Self::deserialize(&data).map_err(|error| {
            let of_option = faulty_field::<JobOptions>(&data["options"]);
            let of_goal = || faulty_field::<ImaginedRanks>(&data["goal"]["plan"]);
            of_option.or_else(of_goal).unwrap_or_else(|| Error::usage(error))
        })?;
        spec.check().map(|()| spec)
    }

    /// Refuses what makes no sense, whatever the input and the processes.
    pub(crate) fn check(&self) -> Result<()> {
        if let Goal::Plan(ImaginedRanks { for_ranks: None, for_nodes: Some(_) }) = self.goal {
            return Err(Error::usage(format!("{FOR_NODES} needs {FOR_RANKS}")));
        }
        self.options.check()
    }
}

/// serde does not say in which field it has failed, so they are tried one by one.
fn faulty_field<T: DeserializeOwned>(fields: &Value) -> Option<Error> {
    fields.as_object()?.iter().find_map(|(name, data)| {
        let why = T::deserialize(json!({name: data})).err()?;
        let text = text_of(data, ",");
        Some(Error::usage(format!("invalid value '{}' for '{name}': {why}", text.display())))
    })
}

impl Link {
    /// `name` is `then` or `also`.
    pub(crate) fn named(name: &str, signal_axes: Option<GivenAxes>) -> Result<Self, String> {
        match (name, signal_axes) {
            ("then", axes) => Ok(Self::Then(axes)),
            ("also", None) => Ok(Self::Also),
            ("also", Some(_)) => Err(format!(
                "a step after {ALSO} has the signal axes of the step before, so give {SIGNAL_AXES} there"
            )),
            _ => Err("expected then or also".into()),
        }
    }
}

/// As data it is its name and its signal axes.
impl OptionValue for Link {
    fn from_text(text: &OsStr) -> Result<Self, String> {
        Self::named(&text.to_string_lossy(), None)
    }

    fn to_data(&self) -> Value {
        match self {
            Self::Then(axes) => json!(["then", axes]),
            Self::Also => json!(["also", null]),
        }
    }

    fn from_data(data: &Value) -> Result<Self, String> {
        let axes = OptionValue::from_data(&data[1]);
        let axes = axes.map_err(|why| format!("{SIGNAL_AXES} of a step: {why}"))?;
        Self::named(data[0].as_str().unwrap_or_default(), axes)
    }
}
