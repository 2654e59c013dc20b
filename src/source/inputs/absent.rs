//! What a job does about values that were never written.

use std::sync::Arc;

use log::Level;

use super::Inputs;
use super::alignment::position_of;
use super::reads::Notes;
use super::tail::Tail;
use crate::array::{DType, LazyArray, c_strides};
use crate::error::{Error, Result};
use crate::source::description::values::Rules;
use crate::source::storage::window::Window;
use crate::source::{Absences, Absent, DeclaredMask, Selection, Span};

/// How chunks that were never written are treated, unless `--absent` decides.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Holes {
    /// It is read whole, so `--absent skip` cannot help it.
    Refused,
    /// The same, but in a mask a hole that reads as 0 leaves out what it should.
    RefusedUnlessZero,
    /// It is read unit by unit.
    RefusedOrSkipped,
    /// It is read unit by unit by a copy, which keeps the holes.
    Copied,
}

impl Selection {
    /// It knows which of its stored values are declared missing, as a fill value may be.
    pub(super) fn with_stored_rules(self) -> Self {
        let (declared, dtype) = (&self.source.description().values, self.dtype());
        let rules = Rules::new(declared, dtype, &[]).ok();
        Self { stored_rules: rules.map(|it| Arc::new((it, declared.true_type(dtype)))), ..self }
    }

    /// Along its stored position axes, where it lacks anything.
    pub(super) fn absent_positions(&self, look: fn() -> Absences) -> DeclaredMask {
        let (source, whole) = (self.source.clone(), self.all_spans());
        let axes = Vec::from_iter((0..whole.len()).filter(|&axis| !self.is_signal[axis]));
        let (shape, own) = (axes.iter().map(|&it| source.info().shape[it]).collect(), axes.clone());
        let marks = LazyArray::new(DType::Bool, shape, move |region, bytes| {
            let (mut spans, mut strides) = (whole.clone(), vec![0; whole.len()]);
            let wanted = Span::all_of(region).into_iter().zip(c_strides(&region.shape, 1));
            own.iter().zip(wanted).for_each(|(&axis, it)| (spans[axis], strides[axis]) = it);
            bytes.fill(0);
            source.find_absent(&spans, Window { bytes, strides: &strides }, &mut look())
        });
        DeclaredMask::new("what is absent".into(), axes, move || Ok(marks.clone()))
    }

    /// Only a `thorough` look fails on damage, which is otherwise left for the units that meet it.
    /// The end of a scan that stopped early does not count.
    pub(crate) fn absences(&self, thorough: bool) -> Result<Absences> {
        self.absences_by(if thorough { Absences::thorough } else { Absences::brief }, thorough)
    }

    pub(super) fn absences_by(
        &self,
        nothing: fn() -> Absences,
        thorough: bool,
    ) -> Result<Absences> {
        let count = |spans: Vec<Span>, found: &mut Absences| {
            let boxes = self.tail.as_ref().map_or(vec![spans.clone()], |tail| tail.before(&spans));
            boxes.iter().try_for_each(|spans| self.source.count_absent(spans, found))
        };
        let mut found = nothing();
        let mut counted = count(self.all_spans(), &mut found);
        let is_whole = counted.is_ok() && found.chunks == 0 && found.missing_text().is_none();
        // What is not taken may be absent. The look at each chunk is spared where nothing is.
        if self.taken.is_some() && !is_whole {
            found = nothing();
            counted = self.for_each_stored_box(|spans| count(spans, &mut found));
        }
        match counted {
            Err(error) if thorough => Err(error),
            _ => Ok(found),
        }
    }
}

impl Inputs {
    /// With `--absent skip`, the positions of `main` at which `array` lacks anything.
    pub(super) fn skipped(&self, array: &Selection, main: &Selection) -> Option<DeclaredMask> {
        if self.options.absent != Some(Absent::Skip) {
            return None;
        }
        position_of(&array.selected(&array.absent_positions(Absences::thorough))?, array, main)
    }

    /// The end of a scan that stopped early, if the selection reaches into that and nothing else
    /// says what it is.
    pub(super) fn tail_of(&self, array: &Selection, notes: &mut Notes) -> Option<Tail> {
        let absent = self.options.absent;
        let tail = matches!(absent, None | Some(Absent::Skip)).then(|| Tail::of(array))??;
        let path = &array.source.info().path;
        let text = format!("{path} stopped early: {}", tail.text(&array.source.info().shape));
        if absent.is_none() {
            notes.warn(format!("{text}, and that counts as missing"));
        }
        // The scan has stopped early also where `--absent skip` masks its end.
        notes.add_shortfall(text);
        absent.is_none().then_some(tail)
    }

    /// Refuses a selection in which something is absent, or says what is done about it.
    pub(crate) fn check_presence(
        &self,
        input: &Selection,
        holes: Holes,
    ) -> Result<Option<(Level, String)>> {
        let can_skip = matches!(holes, Holes::RefusedOrSkipped | Holes::Copied);
        let absent = self.options.absent.filter(|&absent| can_skip || absent != Absent::Skip);
        let path = &input.source.info().path;
        let found = input.absences(absent == Some(Absent::Error))?;
        let (missing, chunks) = (found.missing_text(), found.chunks_text());
        let Some(all) = missing.iter().chain(&chunks).cloned().reduce(|a, b| format!("{a}; {b}"))
        else {
            return Ok(None);
        };
        let are_zero = found.fills.iter().flatten().all(|&byte| byte == 0);
        let outcome = match absent {
            Some(Absent::Fill) if missing.is_some() => {
                "that reads as the fill value, which is 0 for a missing part or the end of a scan"
            }
            Some(Absent::Fill) => "that reads as the fill value",
            Some(Absent::Skip) => "those positions are masked",
            Some(Absent::Error) => return Err(refusal(all, input)),
            None if can_skip
                && self.masks_unwritten()
                && (missing.is_some() || !found.is_usual) =>
            {
                return Ok(None);
            }
            None if missing.is_some() => return Err(refusal(all, input)),
            None if found.is_usual || holes == Holes::Copied => "they read as the fill value",
            None if holes == Holes::RefusedUnlessZero && are_zero => "they read as 0",
            None if reads_as_missing(&found, input) => "their values are missing",
            None => return Err(refusal(all, input)),
        };
        Ok(Some((Level::Info, format!("{path}: {all}; {outcome}"))))
    }
}

fn refusal(cause: String, input: &Selection) -> Error {
    Absences::refusal(cause).within(format!("cannot read {}", input.source.info().path))
}

/// Whether the fill values of the absent chunks are declared missing.
fn reads_as_missing(found: &Absences, array: &Selection) -> bool {
    let rules = array.stored_rules.as_deref();
    rules.is_some_and(|(rules, dtype)| found.fills.iter().all(|fill| rules.leave_out(*dtype, fill)))
}
