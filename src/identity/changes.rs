//! How one identity differs from another, in plain words.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::{
    Computation, Identity, InputReading, InputVersion, Mask, MaskCause, ResultKind, ResultType,
    Stage, Step, Ties, Units, input_name,
};
use crate::array::{DType, shape_text};
use crate::option::names::{ABSENT_SKIP, BY, MASK, SELECT, SIGNAL_AXES, TAKE, VALUES};
use crate::source::{Applied, AxisSlice};

const MOST_SHOWN: usize = 120;
const DIGEST_DIGITS: usize = 16;

/// The differences between two identities. There are none if they are of one job.
#[derive(Default)]
pub(crate) struct Changes {
    found: Vec<(Kind, String)>,
    /// Goes before what is noted.
    stage: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// What a retry of failed positions may have otherwise.
    Setting,
    /// What often follows from a setting.
    Results,
    /// Which values lie at which positions. An update may keep the others' results.
    Input,
    Other,
}

impl Identity {
    pub(crate) fn changes(&self, now: &Self) -> Changes {
        self.compare(now, false)
    }

    /// For a chain whose stages were set up with none of them stored. `now` lacks those that could
    /// not be set up, and knows nothing of what a later stage takes from the one before.
    /// If the job `is_complete`, no stage will look for itself, so their arrays are compared here.
    pub(crate) fn changes_beforehand(&self, now: &Self, is_complete: bool) -> Changes {
        let mut changes = self.compare(now, true);
        if changes.is_empty() && is_complete && now.stages.len() < self.stages.len() {
            changes.stage.clear();
            self.steps.iter().zip(&now.steps).for_each(|(was, now)| changes.of_arrays(was, now));
        }
        changes
    }

    fn compare(&self, now: &Self, is_beforehand: bool) -> Changes {
        let old = self.phrases.is_some().then(|| now.clone().in_old_format());
        let (now, mut changes) = (old.as_ref().unwrap_or(now), Changes::default());
        // Another process differs in everything else too.
        changes.compare(Kind::Other, "the process", [self, now].map(Self::process));
        if !changes.is_empty() {
            return changes;
        }
        for (number, (was, is)) in (1..).zip(self.steps.iter().zip(&now.steps)) {
            let prefix = format!("{number}.{}.", was.process);
            changes.of_step(if self.steps.len() > 1 { &prefix } else { "" }, [was, is]);
        }
        let counts = [self, now].map(|it| it.stages.len());
        if !is_beforehand || counts[0] < counts[1] {
            changes.compare(Kind::Other, "the number of stages", counts);
        }
        for (number, (was, is)) in (1..).zip(self.stages.iter().zip(&now.stages)) {
            if counts[0] > 1 {
                changes.stage = format!("in stage {number}, ");
            }
            let is_last = number == counts[0];
            changes.of_further_inputs([was, is], if is_last { Kind::Setting } else { Kind::Other });
            changes.of_step_types([&was.computation, &is.computation]);
            if number == 1 || !is_beforehand {
                changes.of_input(0, [was, is]);
                changes.of_computation([was, is]);
            }
        }
        changes
    }

    /// Such as `bin then stats`.
    pub(super) fn process(&self) -> String {
        let name = |step: &Step| match &step.link {
            Some(link) => format!(" {link} {}", step.process),
            None => step.process.clone(),
        };
        self.steps.iter().map(name).collect()
    }
}

impl Changes {
    pub(crate) fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    /// Whether it is the same work on the same input, but for the process's own settings.
    pub(crate) fn allow_a_retry(&self) -> bool {
        self.found.iter().all(|(kind, _)| *kind == Kind::Setting)
    }

    /// Whether it is the same work, on other values or positions.
    pub(crate) fn are_of_inputs(&self) -> bool {
        self.found.iter().all(|(kind, _)| *kind == Kind::Input)
    }

    fn note(&mut self, kind: Kind, text: impl fmt::Display) {
        self.found.push((kind, format!("{}{text}", self.stage)));
    }

    fn compare(&mut self, kind: Kind, what: &str, both: [impl ToString; 2]) {
        self.compare_set(kind, what, both.map(Some));
    }

    fn compare_set(&mut self, kind: Kind, what: &str, both: [Option<impl ToString>; 2]) {
        let [was, now] = both.map(|it| it.map(|it| it.to_string()));
        if was == now {
            return;
        }
        if was.iter().chain(&now).any(|it| ends_in_digest(it)) {
            return self.note(kind, format_args!("{what} has changed"));
        }
        let [was, now] = [was, now].map(|it| it.map_or("not set".to_owned(), shortened));
        self.note(kind, format_args!("{what} was {was} and is now {now}"));
    }

    fn of_step(&mut self, prefix: &str, both: [&Step; 2]) {
        let process = &both[0].process;
        self.compare(
            Kind::Setting,
            &format!("the version of {process}"),
            both.map(|it| it.version),
        );
        let [old_code, code] = both.map(|it| it.parameters.get("the code"));
        for name in names_in(both.map(|it| &it.parameters)) {
            let values = both.map(|it| it.parameters.get(name));
            // An edit to a Python hook may name other globals, which are as they were.
            if old_code != code && name.starts_with("global ") && values.contains(&None) {
                continue;
            }
            self.compare_set(Kind::Setting, &format!("parameter '{prefix}{name}'"), values);
        }
        if both[0].resolved_axes() != both[1].resolved_axes() {
            let axes = both.map(|it| it.given_axes().map(|axes| format!("{axes:?}")));
            self.compare_set(Kind::Other, &format!("{SIGNAL_AXES} of {process}"), axes);
        }
    }

    fn of_arrays(&mut self, was: &Step, now: &Step) {
        let mut unmatched = Vec::from_iter(&was.arrays);
        for array in &now.arrays {
            let Some(at) = unmatched.iter().position(|it| it.name == array.name) else { continue };
            let (old, process) = (unmatched.remove(at), &was.process);
            if let Some((what, how)) = old.files.first_change(&array.files) {
                self.note(Kind::Other, format_args!("for {process}, the {what} {how}"));
            } else if let Some(how) = array.origin.other_than(&old.origin) {
                self.note(Kind::Other, format_args!("for {process}, {} {how}", array.name));
            }
        }
    }

    fn of_step_types(&mut self, [was, now]: [&Computation; 2]) {
        let text = |types: &[DType]| listed(types.iter());
        for (was, now) in was.step_types.iter().zip(&now.step_types) {
            let (process, both) = (&was.process, [was, now]);
            let (reads, gives) = (both.map(|it| text(&it.reads)), both.map(|it| text(&it.gives)));
            self.compare(Kind::Other, &format!("the type that {process} reads as"), reads);
            self.compare(Kind::Results, &format!("the type that {process} gives"), gives);
        }
    }

    /// Aligned inputs, side inputs and lists of strings. The last two are changes of this `kind`.
    fn of_further_inputs(&mut self, both: [&Stage; 2], kind: Kind) {
        let [was, now] = both.map(|it| &it.versions);
        let aligned = [was, now].map(|it| it.inputs.len().saturating_sub(1));
        self.compare(Kind::Other, "the number of aligned inputs", aligned);
        (1..was.inputs.len()).for_each(|index| self.of_input(index, both));
        self.compare(kind, "the number of side inputs", [was, now].map(|it| it.sides.len()));
        for (number, (was, now)) in (1..).zip(was.sides.iter().zip(&now.sides)) {
            let shapes = [was, now].map(|it| shape_text(&it.shape));
            let name = match &*now.name {
                "" => format!("side input {number}"),
                name => format!("side input {number} ({name})"),
            };
            self.compare(kind, &format!("the shape of {name}"), shapes);
            if was.shape == now.shape && was.digest != now.digest {
                self.note(kind, format_args!("{name} has other values"));
            }
            let ties = both.map(|it| it.computation.side_ties.get(number - 1)?.as_ref());
            let what = format!("the list of axes that {name} is tied to");
            self.compare_set(Kind::Other, &what, ties.map(|it| it.map(ties_text)));
        }
        if was.string_lists != now.string_lists {
            self.note(kind, "a list of strings that the process reads has changed");
        }
    }

    fn of_input(&mut self, index: usize, both: [&Stage; 2]) {
        let [Some(was), Some(now)] = both.map(|it| it.input(index)) else { return };
        let (name, readings, (was, now)) = (input_name(index), [was.0, now.0], (was.1, now.1));
        let (own, found_before) = (|what: &str| format!("{name}'s {what}"), self.found.len());
        if let [Some(before), Some(after)] = [was, now].map(|it| it.origin.as_ref()?.copied_array())
            && before != after
        {
            self.compare(Kind::Input, &own("shape"), [was, now].map(|it| shape_text(&it.shape)));
            return self.note(Kind::Input, format_args!("{name} is an array with other contents"));
        }
        self.compare(Kind::Input, &own("dataset"), readings.map(|it| &it.dataset));
        self.compare_set(Kind::Input, &own("slice"), readings.map(|it| it.slice.as_ref()));
        let arrangements = readings.map(|it| it.arrangement.as_ref());
        self.compare_set(Kind::Input, &own("arrangement"), arrangements);
        self.compare(Kind::Input, &own("shape"), [was, now].map(|it| shape_text(&it.shape)));
        let types = readings.map(|it| format!("{} read as {}", it.dtype, it.read_as));
        self.compare(Kind::Other, &own("type"), types);
        let ties = readings.map(|it| it.ties.as_ref().map(ties_text));
        self.compare_set(Kind::Other, &format!("the list of axes that {name} is tied to"), ties);
        if let Some((what, how)) = was.files.first_change(&now.files) {
            self.note(Kind::Input, format_args!("{} {how}", own(&what)));
        }
        // Any of those explains other values, as does another selection or reading.
        let [before, after] = both.map(|it| &it.computation);
        if self.found.len() > found_before
            || before.selection_text() != after.selection_text()
            || before.take != after.take
            || before.rules() != after.rules()
        {
            return;
        }
        let origins = now.origin.as_ref().zip(was.origin.as_ref());
        if was.first_values.zip(now.first_values).is_some_and(|(was, now)| was != now) {
            self.note(Kind::Input, format_args!("{} have changed", own("first values")));
        } else if let Some(how) = origins.and_then(|(now, was)| now.other_than(was)) {
            self.note(Kind::Input, format_args!("{name} {how}"));
        }
    }

    fn of_computation(&mut self, stages: [&Stage; 2]) {
        let both @ [was, now] = stages.map(|it| &it.computation);
        self.compare(Kind::Other, "the kind of unit", both.map(|it| &it.units));
        self.of_results(&was.results, &now.results);
        self.compare(
            Kind::Other,
            &SIGNAL_AXES.to_string(),
            stages.map(|it| shape_text(&it.given_signal_axes())),
        );
        // The selection is spelt out even where none was given, so it changes with the shape.
        let [old_shape, shape] = stages.map(|it| it.versions.inputs.first().map(|it| &it.shape));
        if old_shape == shape {
            self.compare(Kind::Input, &SELECT.to_string(), both.map(Computation::selection_text));
        }
        if was.take != now.take {
            let count = |it: &Computation| it.take.as_ref().map(|take| take.picks.count());
            let how = match both.map(|it| count(it).map_or("all".into(), |it| it.to_string())) {
                [was, now] if was == now => "are now others".to_owned(),
                [was, now] => format!("were {was} and are now {now}"),
            };
            self.note(Kind::Input, format_args!("the positions that are taken ({TAKE}) {how}"));
        }
        for what in names_in(both.map(|it| &it.methods)) {
            self.compare_set(Kind::Other, what, both.map(|it| it.methods.get(what)));
        }
        let what = "the reference that replaces an unreadable or missing first measurement";
        self.compare_set(Kind::Other, what, both.map(|it| it.other_reference.as_ref()));
        let nothing = Applied::default();
        for index in 0..was.values.len().max(now.values.len()) {
            self.of_values(both.map(|it| it.values.get(index).unwrap_or(&nothing)));
        }
        let groups = both.map(|it| it.labels.as_ref());
        let texts = groups.map(|it| it.map(|it| format!("{} ({} labels)", it.name, it.count)));
        if texts[0] != texts[1] {
            return self.compare_set(Kind::Input, &BY.to_string(), texts);
        } else if groups[0] != groups[1] && was.take == now.take {
            return self.note(Kind::Input, format_args!("the labels of {BY} have changed"));
        }
        if let Some(mask) = Mask::changed(was.mask, now.mask) {
            let how = match both.map(|it| it.mask.map_or(0, |mask| mask.masked)) {
                [was, now] if was == now => "now excludes other positions".to_owned(),
                [was, now] => format!("excluded {was} position(s) and now excludes {now}"),
            };
            self.note(Kind::Input, format_args!("{mask} {how}"));
        }
    }

    fn of_results(&mut self, was: &[ResultType], now: &[ResultType]) {
        let [old_names, names] = [was, now].map(|all| listed(all.iter().map(|it| &it.name)));
        if old_names != names {
            return self.compare(Kind::Results, "the list of results", [old_names, names]);
        }
        for (was, now) in was.iter().zip(now) {
            self.compare(Kind::Results, &format!("the result '{}'", was.name), [was, now]);
        }
    }

    /// Names only what one side applies to the values and the other does not.
    fn of_values(&mut self, [was, now]: [&Applied; 2]) {
        if listed(was.rules.iter()) == listed(now.rules.iter()) {
            if was.masks != now.masks {
                let rules = shortened(Applied::shown(&now.rules));
                self.note(Kind::Input, format_args!("a mask of values has changed ({rules})"));
            }
            return;
        }
        let only = |own: &Applied, other: &Applied| {
            let own = Applied::shown(own.rules.iter().filter(|it| !other.rules.contains(it)));
            (!own.is_empty()).then(|| shortened(own))
        };
        // `--values` turns all that a file declares on or off. Other options name themselves.
        let is_declared = |it: &Applied| it.rules.first().is_some_and(|it| !it.starts_with("--"));
        let hint = if is_declared(was) == is_declared(now) {
            String::new()
        } else {
            format!(" (see {VALUES})")
        };
        let change = match (only(was, now), only(now, was)) {
            (Some(was), Some(now)) => format!("were read with {was}, and now with {now}"),
            (Some(was), None) => format!("were read with {was}, and now are not"),
            (None, Some(now)) => format!("are now read with {now}, and were not before"),
            (None, None) => "are read in another way".to_owned(),
        };
        self.note(Kind::Other, format_args!("the values {change}{hint}"));
    }
}

impl fmt::Display for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // What follows from other settings would only hide them.
        let has_settings = self.found.iter().any(|(kind, _)| *kind == Kind::Setting);
        let shown = self.found.iter().filter(|(kind, _)| !has_settings || *kind != Kind::Results);
        f.write_str(&Vec::from_iter(shown.map(|(_, text)| &**text)).join("; "))
    }
}

impl Stage {
    pub(super) fn input(&self, index: usize) -> Option<(&InputReading, &InputVersion)> {
        self.computation.inputs.get(index).zip(self.versions.inputs.get(index))
    }
}

impl Computation {
    fn selection_text(&self) -> String {
        AxisSlice::text_of(&self.selection)
    }

    fn rules(&self) -> String {
        listed(self.values.iter().flat_map(|it| &it.rules))
    }
}

impl Mask {
    /// Its name, if it excludes other positions now. Why it excludes them does not matter.
    pub(super) fn changed(was: Option<Self>, now: Option<Self>) -> Option<String> {
        if was.map(|it| it.digest) == now.map(|it| it.digest) {
            return None;
        }
        let given = was.filter(|it| it.cause == MaskCause::Given);
        Some(match given.or(now).or(was)?.cause {
            MaskCause::Given => format!("the mask ({MASK})"),
            MaskCause::AbsentSkipped => format!("the mask that {ABSENT_SKIP} makes"),
            MaskCause::Lacking => "the mask of the positions that the inputs lack".into(),
        })
    }
}

impl fmt::Display for Units {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Positions => f.write_str("positions"),
            Self::Series => f.write_str("whole series"),
            Self::Indices(shape) => write!(f, "indices of shape {}", shape_text(shape)),
            Self::Blocks { shape, halo } => {
                write!(f, "blocks {}", shape.as_deref().map_or("as stored".into(), shape_text))?;
                halo.iter().try_for_each(|(widths, edge)| {
                    write!(f, " with a halo of {} and the edge {edge}", shape_text(widths))
                })
            }
        }
    }
}

impl fmt::Display for ResultType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let array = format!("{} {}", self.dtype, shape_text(&self.shape));
        let valid = |skips_missing| if skips_missing { " over the valid values" } else { "" };
        match self.kind {
            ResultKind::Item => write!(f, "{array} for each position"),
            ResultKind::OfSeries => write!(f, "{array} for each series"),
            ResultKind::LikeInput => write!(f, "{} in the input's shape", self.dtype),
            ResultKind::Ragged => write!(f, "ragged rows of {array}"),
            ResultKind::Reduction { operation, skips_missing, is_hidden } => {
                let hidden = if is_hidden { "hidden " } else { "" };
                write!(f, "a {hidden}{operation:?} of {array}{}", valid(skips_missing))
            }
            ResultKind::Location { operation, skips_missing } => {
                write!(f, "the place of a {operation:?} of {array}{}", valid(skips_missing))
            }
            ResultKind::Summary => write!(f, "a summary of {array}"),
        }
    }
}

fn names_in<T>(both: [&BTreeMap<String, T>; 2]) -> BTreeSet<&String> {
    both.into_iter().flat_map(BTreeMap::keys).collect()
}

fn listed(items: impl Iterator<Item = impl ToString>) -> String {
    Vec::from_iter(items.map(|it| it.to_string())).join(", ")
}

fn ties_text(ties: &Ties) -> String {
    format!("[{}]", listed(ties.iter().map(|it| it.map_or("none".into(), |it| it.to_string()))))
}

/// Code and large values are known by a digest, which tells a reader nothing.
fn ends_in_digest(text: &str) -> bool {
    let word = text.trim_end_matches('"').rsplit([' ', '"']).next().unwrap_or_default();
    word.len() >= DIGEST_DIGITS && word.bytes().all(|it| it.is_ascii_hexdigit())
}

fn shortened(text: String) -> String {
    match text.chars().count() > MOST_SHOWN {
        true => text.chars().take(MOST_SHOWN - 3).chain("...".chars()).collect(),
        false => text,
    }
}

impl Stage {
    fn given_signal_axes(&self) -> Vec<usize> {
        let (own, is_crosswise) = (&self.computation, self.computation.units == Units::Series);
        match is_crosswise {
            true => (0..own.selection.len()).filter(|it| !own.signal_axes.contains(it)).collect(),
            false => own.signal_axes.clone(),
        }
    }
}
