//! Values by keyword, such as `factor: [2, 2]`, and the flags of a command that stand for them.

use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};
use serde_json::Value;

use crate::error::{Error, Result};
use crate::option::value::{data_of, text_of};

pub(super) fn keyword_of(flag: &Arg) -> Option<String> {
    flag.get_long().map(|long| long.replace('-', "_"))
}

/// How the help shows a flag's value, such as `LOW:HIGH`.
pub(super) fn form_of(flag: &Arg) -> String {
    flag.get_value_names().unwrap_or_default().join(" ")
}

/// What was typed for the flags of `command`, in its order.
pub(super) fn given_in(command: &Command, matches: &ArgMatches) -> Vec<(String, Value)> {
    let mut given = Vec::new();
    for flag in command.get_arguments() {
        let id = flag.get_id().as_str();
        if let (Some(keyword), Some(ValueSource::CommandLine)) =
            (keyword_of(flag), matches.value_source(id))
        {
            let places = matches.indices_of(id).into_iter().flatten();
            for (place, text) in places.zip(matches.get_raw(id).into_iter().flatten()) {
                let data =
                    if flag.get_action().takes_values() { data_of(text) } else { true.into() };
                given.push((place, (keyword.clone(), data)));
            }
        }
    }
    given.sort_by_key(|&(place, _)| place);
    given.into_iter().map(|(_, given)| given).collect()
}

pub(super) fn words_of(command: &Command, given: &[(String, Value)]) -> Result<Vec<OsString>> {
    let mut words = Vec::new();
    for (keyword, data) in given {
        let flag = command.get_arguments().find(|flag| keyword_of(flag).as_ref() == Some(keyword));
        let flag = flag.ok_or_else(|| Error::usage(format!("there is no option '{keyword}'")))?;
        let long = format!("--{}", flag.get_long().unwrap_or_default());
        if !flag.get_action().takes_values() {
            words.extend((*data == true).then(|| long.into()));
            continue;
        }
        let form = form_of(flag);
        let separator = if form.contains(':') && !form.contains(',') { ":" } else { "," };
        let is_one_value = |items: &[Value]| {
            !matches!(flag.get_action(), ArgAction::Append)
                || form.contains(separator)
                    && !items.is_empty()
                    && items.iter().all(Value::is_number)
        };
        let repeats = match data {
            Value::Array(items) if !is_one_value(items) => items,
            one => std::slice::from_ref(one),
        };
        for data in repeats {
            words.push([format!("{long}=").into(), text_of(data, separator)].into_iter().collect());
        }
    }
    Ok(words)
}

/// Parses the words that were made of keywords. An error names those, and has no usage.
pub(super) fn parse(command: Command, words: &[OsString]) -> Result<ArgMatches> {
    let mut command = command.no_binary_name(true);
    command.try_get_matches_from_mut(words).map_err(|mut error| {
        let keyword = |shown: &String| {
            let flag = command.get_arguments().find(|flag| flag.to_string() == *shown);
            flag.and_then(keyword_of).unwrap_or_else(|| shown.clone())
        };
        for kind in [ContextKind::InvalidArg, ContextKind::PriorArg] {
            let named = match error.get(kind) {
                Some(ContextValue::String(one)) => ContextValue::String(keyword(one)),
                Some(ContextValue::Strings(all)) => {
                    ContextValue::Strings(all.iter().map(keyword).collect())
                }
                _ => continue,
            };
            error.insert(kind, named);
        }
        let text = error.render().to_string();
        let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        Error::usage(Vec::from_iter(cause.lines().map(str::trim)).join(" "))
    })
}
