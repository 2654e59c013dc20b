//! Formats 1 and 2 store an identity as English phrases. Nothing else knows them.
//!
//! They are written too, since a job ends in the format that it began in, and since a job that has
//! lost its manifest is known by their digest.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    Files, Identity, InputReading, InputVersion, Mask, MaskCause, ResultKind, ResultType,
    SideVersion, Stage, Stamp, Step, Ties, Units, digest_of, input_name,
};
use crate::array::shape_text;
use crate::option::axis::GivenAxis;
use crate::process::Link;
use crate::reduce::Operation;
use crate::source::{Applied, AxisSlice};

const PROCESS: &str = "the process";
const UNITS: &str = "the kind of unit";
const RESULTS: &str = "the list of results";
const VALUES: &str = "the reading of values (--values), number";
const VALUE_MASK: &str = "a mask with hash ";
const REFERENCE: &str = "the reference that replaces an unreadable first measurement";
const VALID: &str = " of valid values";
const MASKS: [(MaskCause, &str); 3] = [
    (MaskCause::Given, "the mask (--mask)"),
    (MaskCause::AbsentSkipped, "the mask that --absent skip makes"),
    (MaskCause::Lacking, "the mask of the positions that the inputs lack"),
];
/// Python's parameters for the options of a later step begin so. These formats did not have them.
const STEP_OPTION: &str = "the option ";
/// Nor did they have the labels of what a Python function returns.
const LABELS: &str = "the labelling of ";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Phrases(BTreeMap<String, String>);

impl Identity {
    /// The same, with only what formats 1 and 2 can store, and with the places of the inputs.
    pub(crate) fn in_old_format(mut self) -> Self {
        let mut old = Phrases::of(&self).into_identity();
        for (old, own) in old.inputs_mut().zip(self.inputs_mut()) {
            old.origin = own.origin.take();
        }
        // Those formats have no word for it, and a job that takes positions is none of theirs.
        for (old, own) in old.stages.iter_mut().zip(self.stages) {
            old.computation.take = own.computation.take;
        }
        old
    }
}

impl Files {
    pub(super) fn old_digest(&self) -> String {
        let mut phrases = Phrases::default();
        phrases.put_files("", self);
        digest_of(&phrases)
    }
}

/// Reading.
impl Phrases {
    pub(super) fn into_identity(self) -> Identity {
        let mut rest = self.clone();
        let (steps, files) = (rest.take_steps(), rest.take_files(&input_name(0)));
        let earlier = (1..).map(|number| rest.take_all(&format!("in stage {number}, ")));
        let earlier = Vec::from_iter(earlier.take_while(|stage| !stage.0.is_empty()));
        let stages = earlier.into_iter().chain([rest]).map(Self::into_stage).collect();
        let mut identity = Identity { steps, stages, phrases: Some(self) };
        identity.inputs_mut().take(1).for_each(|input| input.files = files.clone());
        identity
    }

    /// An entry that cannot be read stays.
    fn take<T>(&mut self, name: &str, read: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let value = read(self.0.get(name)?)?;
        self.0.remove(name);
        Some(value)
    }

    /// The entries whose names begin with `prefix`, without it.
    fn take_all(&mut self, prefix: &str) -> Self {
        let taken = self.0.extract_if(.., |name, _| name.starts_with(prefix));
        Self(taken.map(|(name, value)| (name[prefix.len()..].to_owned(), value)).collect())
    }

    fn take_steps(&mut self) -> Vec<Step> {
        let process = self.0.remove(PROCESS).unwrap_or_default();
        let (names, version) = process.rsplit_once(" version ").unwrap_or((&process, ""));
        let mut steps = vec![Step { version: version.parse().unwrap_or(1), ..Step::default() }];
        for word in names.split(' ') {
            let last = &mut steps.last_mut().expect("there is one").process;
            let link = match word {
                "then" if !last.is_empty() => Link::Then(None),
                "also" if !last.is_empty() => Link::Also,
                word => {
                    *last += &format!("{}{word}", if last.is_empty() { "" } else { " " });
                    continue;
                }
            };
            steps.push(Step { link: Some(link), version: 1, ..Step::default() });
        }
        let parameters = |taken: Self| {
            taken.0.into_iter().map(|(name, text)| {
                let value = serde_json::from_str(&text).unwrap_or(text.into());
                (name.strip_suffix('\'').unwrap_or(&name).to_owned(), value)
            })
        };
        for (number, step) in (1..).zip(&mut steps) {
            let own = format!("parameter '{number}.{}", step.process);
            step.parameters.extend(parameters(self.take_all(&format!("{own}."))));
            let version = self.take(&format!("{own} version'"), |it| it.parse().ok());
            step.version = version.unwrap_or(step.version);
            let axes =
                self.take(&format!("{own} --signal-axes'"), |it| serde_json::from_str(it).ok());
            if axes.is_some() {
                step.link = Some(Link::Then(axes));
            }
        }
        steps[0].parameters.extend(parameters(self.take_all("parameter '")));
        steps
    }

    fn take_files(&mut self, input: &str) -> Files {
        let many = self.take(&format!("{input}'s set of files"), |text| {
            let (count, digest) = text.split_once(" files with hash ")?;
            Some(Files::Many {
                count: count.parse().ok()?,
                digest: hex(digest)?,
                groups: Vec::new(),
            })
        });
        let stamp = |text: &str| {
            let (bytes, modified) = text.split_once(" bytes modified ")?;
            Some(Stamp { bytes: bytes.parse().ok()?, modified: modified.to_owned() })
        };
        let named =
            self.take_all(&format!("{input}'s file '")).0.into_iter().map(|(name, text)| {
                let name = name.strip_suffix('\'').unwrap_or(&name).to_owned();
                (name, text.split(", ").filter_map(stamp).collect())
            });
        many.unwrap_or_else(|| Files::Named(named.collect()))
    }

    fn take_input(&mut self, name: &str) -> Option<(InputReading, InputVersion)> {
        let (dtype, read_as) = self.take(&format!("{name}'s type"), |text| {
            let (dtype, read_as) = text.split_once(" read as ")?;
            dtype.parse().ok().zip(read_as.parse().ok())
        })?;
        let reading = InputReading {
            dataset: self.0.remove(&format!("{name}'s dataset")).unwrap_or_default(),
            slice: self.0.remove(&format!("{name}'s slice")),
            arrangement: self.0.remove(&format!("{name}'s arrangement")),
            dtype,
            read_as,
            ties: self.take(&ties_name(name), read_ties),
        };
        let first_values = self.0.remove(&format!("the hash of {name}'s first values"));
        let version = InputVersion {
            shape: self.take(&format!("{name}'s shape"), read_shape).unwrap_or_default(),
            first_values: first_values.as_deref().and_then(hex),
            files: self.take_files(name),
            origin: None,
        };
        Some((reading, version))
    }

    fn into_stage(mut self) -> Stage {
        let Stage { mut computation, mut versions } = Stage::default();
        computation.units = self.take(UNITS, read_units).unwrap_or_default();
        computation.results = self.take(RESULTS, read_results).unwrap_or_default();
        (computation.inputs, versions.inputs) =
            (0..).map_while(|index| self.take_input(&input_name(index))).unzip();
        computation.signal_axes = self.take("--signal-axes", read_shape).unwrap_or_default();
        let slices = |text: &str| text.split_terminator(',').map(read_slice).collect();
        computation.selection = self.take("--select", slices).unwrap_or_default();
        let sides = (1..).map(|number| format!("side input {number}")).map_while(|name| {
            let side = self.take(&name, |text| {
                let (shape, digest) = text.split_once(" with hash ")?;
                Some(SideVersion {
                    name: String::new(),
                    shape: read_shape(shape)?,
                    digest: digest.to_owned(),
                })
            })?;
            Some((side, self.take(&ties_name(&name), read_ties)))
        });
        (versions.sides, computation.side_ties) = sides.unzip();
        let digest = |text: &str| Some(text.strip_prefix("one with hash ")?.to_owned());
        versions.string_lists =
            (1..).map_while(|at| self.take(&format!("list of strings {at}"), digest)).collect();
        computation.values =
            (1..).map_while(|at| self.take(&format!("{VALUES} {at}"), read_applied)).collect();
        computation.other_reference = self.0.remove(REFERENCE);
        let mask = MASKS.iter().find_map(|&(cause, name)| {
            self.take(name, |text| {
                let (masked, digest) =
                    text.strip_prefix("one of ")?.split_once(" zeros with hash ")?;
                Some(Mask { cause, masked: masked.parse().ok()?, digest: hex(digest)? })
            })
        });
        computation.mask = mask.filter(|mask| mask.masked > 0);
        // So whatever could not be read is still compared, word for word.
        computation.methods = self.0;
        Stage { computation, versions }
    }
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text, 16).ok()
}

fn ties_name(array: &str) -> String {
    format!("the axes that {array} is tied to")
}

fn read_shape(text: &str) -> Option<Vec<usize>> {
    let lengths = text.strip_prefix('(')?.strip_suffix(')')?.split_terminator(',');
    lengths.map(|len| len.trim().parse().ok()).collect()
}

fn read_ties(text: &str) -> Option<Ties> {
    serde_json::from_str(&text.replace("none", "null")).ok()
}

fn read_slice(text: &str) -> Option<AxisSlice> {
    let mut parts = text.split(':');
    let first: usize = parts.next()?.parse().ok()?;
    let Some(stop) = parts.next() else {
        return Some(AxisSlice { first, step: 1, len: 1, dropped: true });
    };
    let stop: isize = if stop.is_empty() { -1 } else { stop.parse().ok()? };
    let step: isize = parts.next().map_or(Some(1), |it| it.parse().ok().filter(|&it| it != 0))?;
    let len = stop.abs_diff(first as isize).div_ceil(step.unsigned_abs());
    Some(AxisSlice { first, step, len, dropped: false })
}

fn read_applied(text: &str) -> Option<Applied> {
    let mut applied = Applied::default();
    for phrase in text.split(", ") {
        match phrase.strip_prefix(VALUE_MASK) {
            Some(digest) => applied.masks.push(hex(digest)?),
            None => applied.rules.push(phrase.to_owned()),
        }
    }
    Some(applied)
}

fn read_units(text: &str) -> Option<Units> {
    if let Some(shape) = text.strip_prefix("indices ") {
        return read_shape(shape).map(Units::Indices);
    }
    let Some(blocks) = text.strip_prefix("blocks ") else {
        return (text == "positions").then_some(Units::Positions);
    };
    let (shape, halo) = match blocks.split_once(" with halo ") {
        None => (blocks, None),
        Some((shape, halo)) => {
            let (widths, edge) = halo.rsplit_once(' ')?;
            (shape, Some((read_shape(widths)?, edge.to_owned())))
        }
    };
    Some(Units::Blocks { shape: read_shape(shape), halo })
}

fn read_results(text: &str) -> Option<Vec<ResultType>> {
    // A comma ends a result only if what comes before it reads as one.
    let (mut results, mut start) = (Vec::new(), 0);
    for end in text.match_indices(", ").map(|(at, _)| at).chain([text.len()]) {
        if let Some(result) = read_result(&text[start..end]) {
            results.push(result);
            start = end + ", ".len();
        }
    }
    (start >= text.len()).then_some(results)
}

fn read_result(text: &str) -> Option<ResultType> {
    let (head, shape, kind) = match text.strip_suffix(" like the input") {
        Some(head) => (head, Vec::new(), ResultKind::LikeInput),
        None => {
            let (head, rest) = text.split_at(text.rfind(" (")?);
            let (shape, tail) = rest[1..].split_at(rest.find(')')?);
            match head.strip_suffix(" ragged rows of") {
                Some(head) => (head, read_shape(shape)?, ResultKind::Ragged),
                None => (head, read_shape(shape)?, read_kind(tail)?),
            }
        }
    };
    let (name, dtype) = head.rsplit_once(' ')?;
    Some(ResultType { name: name.to_owned(), dtype: dtype.parse().ok()?, shape, kind })
}

fn read_kind(tail: &str) -> Option<ResultKind> {
    let (skips_missing, is_hidden) = (tail.contains(VALID), tail.ends_with(" hidden"));
    let reduction = |operation| ResultKind::Reduction { operation, skips_missing, is_hidden };
    Some(match tail.split_whitespace().next() {
        None => ResultKind::Summary,
        Some("each") => ResultKind::Item,
        Some("Sum") => reduction(Operation::Sum),
        Some("Min") => reduction(Operation::Min),
        Some("Max") => reduction(Operation::Max),
        Some("ArgMin") => ResultKind::Location { operation: Operation::Min, skips_missing },
        Some("ArgMax") => ResultKind::Location { operation: Operation::Max, skips_missing },
        Some(_) => return None,
    })
}

/// Writing.
impl Phrases {
    fn of(identity: &Identity) -> Self {
        let mut all = Self::default();
        all.put_steps(identity);
        identity.input_files().into_iter().for_each(|it| all.put_files(&input_name(0), it));
        for (number, stage) in (1..).zip(&identity.stages) {
            let is_last = number == identity.stages.len();
            let prefix = if is_last { String::new() } else { format!("in stage {number}, ") };
            all.0.extend(
                Self::of_stage(stage).0.into_iter().map(|it| (prefix.clone() + &it.0, it.1)),
            );
        }
        all
    }

    fn put(&mut self, name: impl Into<String>, value: impl ToString) {
        self.0.insert(name.into(), value.to_string());
    }

    fn put_any(&mut self, name: impl Into<String>, value: Option<impl ToString>) {
        self.0.extend(value.map(|value| (name.into(), value.to_string())));
    }

    fn put_steps(&mut self, identity: &Identity) {
        let only = if let [only] = &identity.steps[..] { Some(only) } else { None };
        let version = only.map_or(1, |step| step.version);
        self.put(PROCESS, format!("{} version {version}", identity.process()));
        for (number, step) in (1..).zip(&identity.steps) {
            let own = format!("{number}.{}", step.process);
            let prefix = if only.is_some() { String::new() } else { format!("{own}.") };
            let parameters = step.old_parameters.as_ref().unwrap_or(&step.parameters);
            for (name, value) in parameters.iter().filter(|it| !it.0.starts_with(STEP_OPTION)) {
                self.put(format!("parameter '{prefix}{name}'"), value);
            }
            if only.is_none() && step.version != 1 {
                self.put(format!("parameter '{own} version'"), step.version);
            }
            if let Some(given) = step.given_axes() {
                let has_names = given.iter().any(GivenAxis::is_name);
                let axes = if has_names { step.resolved_axes() } else { Some(given) };
                self.put(format!("parameter '{own} --signal-axes'"), serde_json::json!(axes));
            }
        }
    }

    fn put_files(&mut self, input: &str, files: &Files) {
        match files {
            Files::Many { count, digest, .. } => self.put(
                format!("{input}'s set of files"),
                format!("{count} files with hash {digest:016x}"),
            ),
            Files::Named(files) => files.iter().for_each(|(name, stamps)| {
                self.put(format!("{input}'s file '{name}'"), joined(stamps.iter()));
            }),
        }
    }

    /// Without the files of its input.
    fn of_stage(Stage { computation, versions }: &Stage) -> Self {
        let mut all = Self(computation.methods.clone());
        all.0.retain(|what, _| !what.starts_with(LABELS));
        all.put(UNITS, write_units(&computation.units));
        all.put(RESULTS, joined(computation.results.iter().map(write_result)));
        for (index, (reading, version)) in
            computation.inputs.iter().zip(&versions.inputs).enumerate()
        {
            let name = input_name(index);
            all.put(format!("{name}'s dataset"), &reading.dataset);
            all.put_any(format!("{name}'s slice"), reading.slice.as_ref());
            all.put_any(format!("{name}'s arrangement"), reading.arrangement.as_ref());
            all.put(format!("{name}'s shape"), shape_text(&version.shape));
            all.put(
                format!("{name}'s type"),
                format!("{} read as {}", reading.dtype, reading.read_as),
            );
            let first_values = version.first_values.map(|digest| format!("{digest:016x}"));
            all.put_any(format!("the hash of {name}'s first values"), first_values);
            all.put_any(ties_name(&name), reading.ties.as_ref().map(write_ties));
            if index == 0 {
                all.put("--signal-axes", shape_text(&computation.signal_axes));
                all.put("--select", AxisSlice::text_of(&computation.selection));
            } else {
                all.put_files(&name, &version.files);
            }
        }
        for (number, (side, ties)) in (1..).zip(versions.sides.iter().zip(&computation.side_ties)) {
            let name = format!("side input {number}");
            all.put_any(ties_name(&name), ties.as_ref().map(write_ties));
            all.put(name, format!("{} with hash {}", shape_text(&side.shape), side.digest));
        }
        for (number, digest) in (1..).zip(&versions.string_lists) {
            all.put(format!("list of strings {number}"), format!("one with hash {digest}"));
        }
        for (number, Applied { rules, masks }) in (1..).zip(&computation.values) {
            let masks = masks.iter().map(|digest| format!("{VALUE_MASK}{digest:016x}"));
            all.put(format!("{VALUES} {number}"), joined(rules.iter().cloned().chain(masks)));
        }
        all.put_any(REFERENCE, computation.other_reference.as_ref());
        for (cause, name) in MASKS {
            let text =
                |it: Mask| format!("one of {} zeros with hash {:016x}", it.masked, it.digest);
            all.put_any(name, computation.mask.filter(|mask| mask.cause == cause).map(text));
        }
        all
    }
}

fn joined(items: impl Iterator<Item = impl ToString>) -> String {
    Vec::from_iter(items.map(|it| it.to_string())).join(", ")
}

fn write_ties(ties: &Ties) -> String {
    format!("[{}]", joined(ties.iter().map(|it| it.map_or("none".into(), |it| it.to_string()))))
}

fn write_units(units: &Units) -> String {
    match units {
        Units::Positions => "positions".into(),
        Units::Series => "series".into(),
        Units::Indices(shape) => format!("indices {}", shape_text(shape)),
        Units::Blocks { shape, halo } => {
            let shape = shape.as_deref().map_or("as stored".into(), shape_text);
            let halo =
                halo.iter().map(|(it, edge)| format!(" with halo {} {edge}", shape_text(it)));
            format!("blocks {shape}{}", halo.collect::<String>())
        }
    }
}

fn write_result(ResultType { name, dtype, shape, kind }: &ResultType) -> String {
    let (shape, valid) =
        (shape_text(shape), |skips_missing| if skips_missing { VALID } else { "" });
    let rest = match *kind {
        ResultKind::Item | ResultKind::OfSeries => format!("{shape} each"),
        ResultKind::LikeInput => "like the input".to_owned(),
        ResultKind::Ragged => format!("ragged rows of {shape}"),
        ResultKind::Reduction { operation, skips_missing, is_hidden } => {
            let hidden = if is_hidden { " hidden" } else { "" };
            format!("{shape} {operation:?}{}{hidden}", valid(skips_missing))
        }
        ResultKind::Location { operation, skips_missing } => {
            format!("{shape} Arg{operation:?}{}", valid(skips_missing))
        }
        ResultKind::Summary => shape,
    };
    format!("{name} {dtype} {rest}")
}
