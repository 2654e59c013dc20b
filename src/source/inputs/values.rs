//! Opening a job's arrays with the values that it has asked for.

use std::sync::Arc;

use log::Level;

use super::alignment::{ExpectedAxes, position_of, tie};
use super::beside::Beside;
use super::reads::{Applied, Notes};
use super::{Preference, Reading};
use crate::array::shape_text;
use crate::error::{Context, Error, Result};
use crate::option::names::{FLAGS, SELECT, SIGNAL_MASK};
use crate::source::description::values::{Declared, ElementMask, Invalid, Missing, Rules};
use crate::source::{Absent, ArrayPath, DeclaredMask, Selection, Source, ValueKind};

/// What an array is to the job.
#[derive(Clone, Copy)]
pub(super) enum Role<'a> {
    /// Only this one takes `--invalid`, `--signal-mask` and `--flags`.
    Main,
    /// It is read unit by unit beside this input.
    Aligned(&'a Selection),
    /// A stack of frames, of which the mean is taken.
    Frames,
    Side,
}

impl Reading<'_> {
    /// Gives a selection of stored values the ones that are wanted. `reopen` opens its array anew.
    pub(super) fn with_values(
        &self,
        mut selection: Selection,
        role: Role<'_>,
        reopen: impl FnOnce(Option<&[Invalid]>, &mut Notes) -> Result<Arc<dyn Source>>,
        notes: &mut Notes,
    ) -> Result<Selection> {
        let (options, is_main) = (&self.inputs.options, matches!(role, Role::Main));
        let stored = selection.source.clone();
        let (info, all) = (stored.info(), &stored.description().values);
        // A job of an older format has begun on the rows, and ends on them.
        let is_older = self.inputs.output.stored_format.is_some_and(|it| it < 3);
        if all.is_ragged && !is_older && matches!(role, Role::Main | Role::Aligned(_)) {
            return Err(ragged_input(&info.path));
        }
        let mut declared = match self.values() {
            Preference::Physical => all.clone(),
            Preference::BeyondAttributes => all.beyond_attributes(),
            Preference::Stored => Declared::default(),
        };
        let invalid = if is_main { &options.invalid[..] } else { &[] };
        let invalid = invalid.iter().map(|it| it.parse()).collect::<Result<Vec<Invalid>>>()?;
        let mut rules = Rules::new(&declared, info.dtype, &invalid).context(&info.path)?;
        let stored_rules = Rules::new(all, info.dtype, &invalid).ok();
        selection.stored_rules = stored_rules.map(|it| Arc::new((it, all.true_type(info.dtype))));
        let is_unpacked = declared.is_packed() || declared.odd_part.is_some();
        if is_unpacked || declared.true_type(info.dtype) != info.dtype {
            selection.source = reopen(Some(&invalid), notes)?;
        }
        if is_unpacked {
            let unpacked = &selection.source.description().values;
            rules = Rules::new(unpacked, selection.dtype(), &[])?;
            declared.masks.clone_from(&unpacked.masks);
        }

        // A position that was never computed is no data to any process.
        if self.values() == Preference::Stored && options.values != Some(ValueKind::Stored) {
            declared.masks.extend(all.masks.iter().filter(|it| it.is_of_positions).cloned());
        }
        if !matches!(role, Role::Side) {
            selection.tail = self.inputs.tail_of(&selection, notes);
            if let Some(tail) = &selection.tail
                && !self.copies_holes()
            {
                declared.masks.push(tail.mask(&selection));
            }
        }
        if matches!(role, Role::Main | Role::Aligned(_)) {
            declared.masks.extend(self.inputs.unwritten(&selection, is_main, notes)?);
        }
        declared.masks =
            declared.masks.iter().filter_map(|mask| selection.selected(mask)).collect();
        let has_holes_as_they_read = self.copies_holes() && is_main;
        declared.masks.retain(|it| !it.is_of_holes || !has_holes_as_they_read && self.minds(it));
        self.leave_out_positions(&selection, role, &mut declared.masks, notes);

        let (mut phrases, mut masks) = (declared.phrases(info.dtype), declared.masks);
        let mut asked: Vec<_> = invalid.iter().map(Invalid::to_string).collect();
        asked.sort_unstable();
        phrases.extend(asked);
        let mut flags = None;
        if let (Some(path), true) = (&options.signal_mask, is_main) {
            masks.push(self.signal_mask(&selection, path, notes).context(SIGNAL_MASK)?);
            phrases.push(Applied::SIGNAL_MASK.to_owned());
        }
        if is_main && let Some(array) = self.open_flags(&selection, notes)? {
            let is_of_signal = array.ties.is_some();
            let mask = nonzero_of(&FLAGS.to_string(), array, &selection);
            if is_of_signal {
                masks.push(mask)
            } else {
                flags = Some(mask)
            }
            phrases.push(Applied::FLAGS.to_owned());
        }
        let masks = masks.into_iter().map(|mask| self.read_mask(&mask).map(|read| (mask, read)));
        let missing = Missing { rules, masks: masks.collect::<Result<_>>()?, flags };
        note_applied(&info.path, phrases, &missing, notes);
        if missing.flags.is_some() || !missing.rules.is_empty() || !missing.masks.is_empty() {
            selection.missing = Some(Arc::new(missing));
            notes.has_missing_values = true;
        }
        Ok(selection)
    }

    /// Whether the selected holes of this mask are missing, and there are any.
    pub(super) fn minds(&self, holes: &DeclaredMask) -> bool {
        let options = &self.inputs.options;
        options.absent != Some(Absent::Fill)
            && options.values != Some(ValueKind::Stored)
            && !holes.is_clear().is_ok_and(|it| it)
    }

    /// Takes out of `masks` those that cover whole positions at which there is nothing, since the
    /// job need not compute those at all.
    fn leave_out_positions(
        &self,
        array: &Selection,
        role: Role<'_>,
        masks: &mut Vec<DeclaredMask>,
        notes: &mut Notes,
    ) {
        let main = match role {
            Role::Main => array,
            Role::Aligned(main) => main,
            Role::Frames | Role::Side => return,
        };
        if !self.has_blocks() {
            masks.retain(|mask| {
                let has_no_data = mask.is_of_positions || mask.is_of_holes;
                let of_positions = has_no_data.then(|| position_of(mask, array, main));
                of_positions.flatten().map(|mask| notes.left_out.push(mask)).is_none()
            });
        }
        notes.skipped.extend(self.inputs.skipped(array, main));
    }

    fn signal_mask(
        &self,
        main: &Selection,
        path: &ArrayPath,
        notes: &mut Notes,
    ) -> Result<DeclaredMask> {
        let source =
            Beside::new(self.inputs, path)?.meet_as_mask(main, ExpectedAxes::Signal, notes)?;
        let (whole, axes) = (&main.source.info().shape, main.stored_signal_axes());
        let wanted = Vec::from_iter(axes.iter().map(|&axis| whole[axis]));
        if source.info().shape != wanted {
            let (found, wanted) = (shape_text(&source.info().shape), shape_text(&wanted));
            return Err(Error::input(format!(
                "{path} has shape {found}, and must have {wanted}, as before {SELECT}"
            )));
        }
        let axes = Vec::from_iter(axes.into_iter().map(|axis| Some(axis as isize)));
        let zeros = DeclaredMask::zeros_of(&format!("the mask {path}"), tie(main, source, &axes)?)?;
        Ok(along_signal(&zeros, main))
    }

    fn read_mask(&self, mask: &DeclaredMask) -> Result<ElementMask> {
        let (budget, values) = (&self.inputs.budget, mask.open()?);
        budget.check(format_args!("decoding {}", mask.name), 0, values.scratch_bytes)?;
        let read = ElementMask::read(&mask.axes, &values)?;
        budget.check(&mask.name, read.bytes(), 0)?;
        budget.keep(read.bytes());
        Ok(read)
    }
}

/// `array` has the selected shape of `main`, or is tied to its signal axes.
fn nonzero_of(name: &str, array: Selection, main: &Selection) -> DeclaredMask {
    let (axes, is_of_signal) = ((0..array.shape.len()).collect(), array.ties.is_some());
    let mask = DeclaredMask::new(name.to_owned(), axes, move || Ok(array.clone().into()));
    if is_of_signal { along_signal(&mask, main) } else { mask }
}

fn along_signal(mask: &DeclaredMask, main: &Selection) -> DeclaredMask {
    let moved = mask.moved(main.shape.len(), |axis| main.signal_axes.binary_search(&axis).ok());
    moved.expect("it has only the signal axes")
}

fn note_applied(path: &ArrayPath, phrases: Vec<String>, missing: &Missing, notes: &mut Notes) {
    if phrases.is_empty() {
        return;
    }
    let masks = || missing.masks.iter().map(|(_, mask)| mask);
    let counts: Vec<_> = masks().map(|mask| mask.count().to_string()).collect();
    let masked = match counts[..] {
        [] => String::new(),
        _ => format!(" ({} elements masked)", counts.join(" and ")),
    };
    notes
        .remarks
        .push((Level::Info, format!("{path}: applying {}{masked}", Applied::shown(&phrases))));
    let masks = masks().map(|mask| mask.digest()).collect();
    notes.applied.push(Applied { rules: phrases, masks });
}

fn ragged_input(path: &ArrayPath) -> Error {
    Error::input(format!(
        "{path} is a ragged result, with any number of rows at each position, and a job cannot \
         take it position by position. To take all of its rows as one array, put [:] after its name"
    ))
}
