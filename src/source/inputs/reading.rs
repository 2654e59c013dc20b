//! One run of `setup` at its reading: which values it has chosen, and what it has opened.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use super::alignment::{ExpectedAxes, align, tie};
use super::beside::Beside;
use super::groups::{Groups, LabelsRead, Placed};
use super::reads::Notes;
use super::values::Role;
use super::{Inputs, MaskParts, Narrowing, Reads};
use crate::array::{DType, bytes_of, lock, shape_text};
use crate::error::{Context, Error, Result};
use crate::option::names::{BY, FLAGS, VALUES_PHYSICAL, VALUES_STORED};
use crate::source::{ArrayPath, AxisSlice, DeclaredMask, Selection, ValueKind};

/// The values that a process would have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Preference {
    #[default]
    Physical,
    Stored,
    /// The stored ones, for a copy that has the same attributes. What is missing for any other
    /// reason is applied.
    BeyondAttributes,
}

pub(crate) struct Reading<'i> {
    pub inputs: &'i Inputs,
    /// The values that the process has asked for. The first read settles them.
    preference: OnceLock<Option<Preference>>,
    /// By the process, and by the steps that share its input.
    narrowing: Narrowing,
    has_taken: bool,
    /// Something has been laid over the positions, so they cannot change any more.
    has_positions: AtomicBool,
    /// Its units are blocks, so it gets every position.
    has_blocks: bool,
    copies_holes: bool,
    main: OnceLock<Selection>,
    /// With the keys of all that has been noted.
    notes: Mutex<(Notes, Vec<String>)>,
}

fn no_input() -> Error {
    Error::usage("this process needs an input: FILE::/path/to/dataset")
}

impl<'i> Reading<'i> {
    pub(crate) fn new(inputs: &'i Inputs) -> Self {
        let (preference, main) = Default::default();
        let notes = Mutex::new((inputs.notes.clone(), Vec::new()));
        Self {
            inputs,
            preference,
            narrowing: inputs.narrowing.clone(),
            has_taken: false,
            has_positions: AtomicBool::new(false),
            has_blocks: false,
            copies_holes: false,
            main,
            notes,
        }
    }

    /// Says which values the process wants, before it has read any. The user's choice outweighs it.
    pub(crate) fn prefer(&self, values: Preference) -> Result<()> {
        if *self.preference.get_or_init(|| Some(values)) == Some(values) {
            return Ok(());
        }
        Err(Error::new("setup must choose its values once, before it asks for any array or type"))
    }

    pub(crate) fn values(&self) -> Preference {
        let preference = *self.preference.get_or_init(|| None);
        match self.inputs.options.values {
            Some(ValueKind::Physical) => Preference::Physical,
            Some(ValueKind::Stored) => Preference::Stored,
            None => match preference.unwrap_or_default() {
                Preference::BeyondAttributes if self.narrowing.unpacks_copies => {
                    Preference::Physical
                }
                own => own,
            },
        }
    }

    pub(crate) fn narrow_first_axis(&mut self, slice: AxisSlice) -> Result<()> {
        if self.main.get().is_some() {
            return Err(Error::new("setup must trim the input before it asks for it or its type"));
        }
        self.narrowing.first_axis = Some(slice);
        Ok(())
    }

    /// `wanted` has a flag for each position in the file.
    pub(crate) fn take(&mut self, wanted: &[bool]) -> Result<()> {
        if self.has_positions.load(Relaxed) || self.has_taken {
            return Err(Error::new(
                "setup must take positions once, before it asks for the input, its type or its groups",
            ));
        }
        let stored = self.stored()?;
        let lengths = stored.stored_position_axes().into_iter();
        let count: usize = lengths.map(|axis| stored.source.info().shape[axis]).product();
        if wanted.len() != count {
            return Err(Error::input(format!(
                "the input has {count} positions, and there are flags for {}",
                wanted.len()
            )));
        }
        let both: Vec<bool>;
        let mut wanted = wanted;
        if let Some((of_others, _)) = &self.narrowing.wanted {
            both = wanted.iter().zip(&**of_others).map(|(own, other)| own & other).collect();
            wanted = &both;
        }
        let digest = xxhash_rust::xxh3::xxh3_128(bytes_of(wanted));
        let flags = self.inputs.cache.once(&format!("wanted {digest}"), || Ok(wanted.into()))?;
        (self.narrowing.wanted, self.has_taken) = (Some((flags, digest)), true);
        Ok(())
    }

    /// A halo reaches into the positions that an input lacks, so those become missing values.
    pub(crate) fn use_blocks(&mut self) {
        self.has_blocks = true;
        let (notes, _) = &mut *lock(&self.notes);
        if !std::mem::take(&mut notes.left_out).is_empty() {
            self.main.take();
        }
    }

    /// Lets a copy keep unwritten chunks as their fill value. This is done only if no other step
    /// shares its input or takes its result.
    pub(crate) fn copy_holes(&mut self) {
        self.copies_holes = self.inputs.output.is_of_one_step;
    }

    pub(super) fn copies_holes(&self) -> bool {
        self.copies_holes
    }

    /// The input's unwritten end and its other known holes, if the process gets their fill values.
    pub(crate) fn copied_holes(&self) -> Result<Vec<DeclaredMask>> {
        if !self.copies_holes {
            return Ok(Vec::new());
        }
        let main = self.main()?;
        let tail = main.tail.as_ref().and_then(|tail| main.selected(&tail.mask(main)));
        let holes = main.source.description().values.masks.iter().filter(|it| it.is_of_holes);
        let holes = holes.filter_map(|it| main.selected(it)).filter(|it| self.minds(it));
        Ok(tail.into_iter().chain(holes).collect())
    }

    pub(super) fn has_blocks(&self) -> bool {
        self.has_blocks
    }

    /// What `make` gives, which the threads share. What it has noted is noted here too, once.
    pub(super) fn once<T: Clone + Send + Sync + 'static>(
        &self,
        key: String,
        make: impl FnOnce(&mut Notes) -> Result<T>,
    ) -> Result<T> {
        let (value, found) = self.inputs.cache.once(&key, || {
            let mut notes = Notes::default();
            make(&mut notes).map(|value| (value, notes))
        })?;
        let (notes, keys) = &mut *lock(&self.notes);
        if !keys.contains(&key) {
            keys.push(key);
            notes.extend(found);
        }
        Ok(value)
    }

    /// The job's own input, as the user has selected it.
    pub(crate) fn stored(&self) -> Result<&Selection> {
        self.inputs.stored.as_ref().ok_or_else(no_input)
    }

    /// What the process gets of each stored axis.
    pub(crate) fn slices(&self) -> Result<Vec<AxisSlice>> {
        let mut slices = self.stored()?.slices.clone();
        slices.iter_mut().zip(self.narrowing.first_axis).for_each(|(slice, own)| *slice = own);
        Ok(slices)
    }

    /// What the process gets of the job's own input, with its stored values.
    pub(crate) fn selected(&self) -> Result<Selection> {
        let (Selection { source, is_signal, .. }, slices) =
            (self.stored()?.clone(), self.slices()?);
        let selected = Selection::new(source, slices, is_signal);
        self.has_positions.store(true, Relaxed);
        self.once(format!("take {}", self.narrowing.key()), |notes| {
            let wanted = self.narrowing.wanted.as_ref().map(|(flags, _)| &**flags);
            let take = self.inputs.take_of(&selected, wanted, notes)?;
            Ok(selected.taking(take))
        })
    }

    /// The job's own input, with the values that the process gets. The first call settles those.
    pub(crate) fn main(&self) -> Result<&Selection> {
        let path = self.inputs.options.input.as_ref().ok_or_else(no_input)?;
        if let Some(main) = self.main.get() {
            return Ok(main);
        }
        let selected = self.selected()?;
        let main = self.once(format!("input for blocks: {}", self.has_blocks), |notes| {
            let open = |physical: Option<&[_]>, notes: &mut _| {
                self.inputs.open_main(path, physical, notes)
            };
            self.with_values(selected, Role::Main, open, notes)
        })?;
        Ok(self.main.get_or_init(|| main))
    }

    /// Another array that is sliced as the input is: along `axes`, or else along its positions.
    pub(crate) fn aligned(
        &self,
        path: &ArrayPath,
        axes: Option<&[Option<isize>]>,
    ) -> Result<Selection> {
        let main = self.main()?;
        self.once(format!("aligned {path:?} along {axes:?}"), |notes| {
            let mut beside = Beside::new(self.inputs, path)?.unit_by_unit();
            let source =
                beside.meet(main, axes.map_or(ExpectedAxes::Aligned, ExpectedAxes::Tied), notes)?;
            let mut selection = match axes {
                Some(axes) => tie(main, source, axes)?,
                None => align(main, source)?,
            };
            if beside.doubt_its_end(&selection, main) {
                selection.source = beside.open(None, notes)?;
            }
            let open = |physical: Option<&[_]>, notes: &mut _| beside.open(physical, notes);
            self.with_values(selection, Role::Aligned(main), open, notes)
        })
    }

    /// The array of `--flags`, sliced as the input is, unless it is a mask in the signal's shape.
    pub(crate) fn flags(&self) -> Result<Option<Selection>> {
        let main = self.main()?;
        self.once("flags".to_owned(), |notes| {
            let flags = self.open_flags(main, notes)?.filter(|it| it.ties.is_none());
            notes.skipped.extend(flags.iter().filter_map(|it| self.inputs.skipped(it, main)));
            Ok(flags)
        })
    }

    /// It is tied to the signal axes if it has only those.
    pub(super) fn open_flags(
        &self,
        main: &Selection,
        notes: &mut Notes,
    ) -> Result<Option<Selection>> {
        let Some(path) = &self.inputs.options.flags else { return Ok(None) };
        let (whole, signal_axes) = (&main.source.info().shape, main.stored_signal_axes());
        let mut beside = Beside::new(self.inputs, path)?.unit_by_unit();
        let signal = Vec::from_iter(signal_axes.iter().map(|&axis| whole[axis]));
        if beside.open(None, notes)?.info().shape.len() == whole.len() {
            beside.cut_like(main, ExpectedAxes::Whole)?;
        }
        let mut lengths = [beside.open(None, notes)?.info().shape.clone(), signal.clone()];
        lengths.iter_mut().for_each(|it| it.sort_unstable());
        let is_of_signal = lengths[0] == lengths[1] && signal != *whole;
        let source = beside.meet(
            main,
            if is_of_signal { ExpectedAxes::Signal } else { ExpectedAxes::Whole },
            notes,
        )?;
        if is_of_signal && source.info().shape == signal {
            let axes = Vec::from_iter(signal_axes.iter().map(|&axis| Some(axis as isize)));
            return tie(main, source, &axes).map(Some);
        }
        if source.info().shape != *whole {
            let [found, whole, signal] =
                [&source.info().shape, whole, &signal].map(|it| shape_text(it));
            return Err(Error::input(format!(
                "{FLAGS}: {path} has shape {found}, but the input has {whole}, and its signal {signal}"
            )));
        }
        Ok(Some(
            Selection::new(source, main.slices.clone(), main.is_signal.clone()).taken_like(main),
        ))
    }

    /// The process gets this array as `dtype`.
    pub(crate) fn note_type(&self, array: &Selection, dtype: DType) {
        lock(&self.notes).0.note_type(array, dtype);
    }

    /// Notes that the process has asked which values are missing, so it will not mistake one for 0.
    pub(crate) fn note_missing_are_known(&self, array: &Selection) {
        lock(&self.notes).0.read_as_integers.retain(|it| it.0 != array.source.info().path);
    }

    /// Whether any value can be missing in the arrays that have been opened so far.
    #[cfg_attr(not(feature = "embed"), allow(dead_code))]
    pub(crate) fn has_missing_values(&self) -> bool {
        lock(&self.notes).0.has_missing_values
    }

    /// Adds a phrase to the rules that were applied to the values, and so to the fingerprint.
    pub(crate) fn note_applied(&self, phrase: String) {
        lock(&self.notes).0.applied.push(super::Applied { rules: vec![phrase], masks: Vec::new() });
    }

    /// Those of `--by`, if its labels are over the positions.
    pub(crate) fn groups(&self) -> Result<Option<Arc<Groups>>> {
        let inputs = self.inputs;
        let Some(by) = &inputs.options.by else { return Ok(None) };
        let read = inputs.labels.once(&self.narrowing_of_stage().key(), || {
            let mut notes = Notes::default();
            let placed = inputs.place_labels(by, &self.selected()?, &mut notes);
            Ok((placed.with_context(|| format!("{BY} {by}"))?, notes))
        })?;
        self.once("groups".to_owned(), |notes| {
            let (placed, found) = read;
            notes.extend(found);
            Ok(if let Placed::Over(groups) = placed { Some(groups) } else { None })
        })
    }

    /// Those of [`Reading::groups`], once that has been called.
    pub(crate) fn labels(&self) -> Option<LabelsRead> {
        lock(&self.notes).0.labels.clone()
    }

    /// How the input of the stage has been narrowed, which this step reads or comes after.
    fn narrowing_of_stage(&self) -> &Narrowing {
        self.inputs.narrowing_before.as_ref().unwrap_or(&self.narrowing)
    }

    fn mask_parts(&self) -> Result<MaskParts> {
        let unlabelled = Vec::from_iter(self.groups()?.and_then(|it| it.unlabelled().cloned()));
        let Inputs { mask, cache, .. } = self.inputs;
        let mask = match self.main.get().filter(|main| main.taken.is_some()) {
            Some(main) => cache.once("taken mask", || mask.taken_like(main))?,
            None => mask.clone(),
        };
        let Notes { left_out, skipped, .. } = &lock(&self.notes).0;
        Ok(mask.with_left_out([&left_out[..], skipped, &unlabelled].concat()))
    }

    /// The positions to compute, judging by the arrays opened so far. `None` if all are computed.
    pub(crate) fn mask(&self) -> Result<Option<Selection>> {
        let main = self.main()?;
        self.mask_parts()?.combined(main)
    }

    /// Refuses a process that would take a missing value for the number 0, and does not know it.
    pub(crate) fn finish(self) -> Result<Reads> {
        let has_chosen = self.inputs.options.values.is_some()
            || self.preference.get().is_some_and(Option::is_some);
        let (mask, notes) = (self.mask_parts()?, std::mem::take(&mut lock(&self.notes).0));
        let is_plain =
            |it: &Selection| it.source.description().values.phrases(it.dtype()).is_empty();
        let is_input_plain = self.inputs.stored.as_ref().is_none_or(is_plain);
        match notes.read_as_integers.first() {
            Some((path, dtype)) if !has_chosen => Err(Error::input(format!(
                "{path} can have missing values, and the process reads it as {dtype}, which cannot \
                 show them. Pass {VALUES_PHYSICAL} to read them as 0, or {VALUES_STORED} for the \
                 numbers in the file; or have setup read floats, or call Plan::missing"
            ))),
            _ => Ok(Reads {
                notes,
                mask,
                narrowing: self.narrowing_of_stage().clone(),
                values: self.values(),
                is_input_plain,
                copies_holes: self.copies_holes,
            }),
        }
    }
}
