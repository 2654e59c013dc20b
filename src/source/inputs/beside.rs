//! Opening an array that goes with the input, so that it fits.

use std::collections::HashMap;
use std::sync::Arc;

use log::Level;

use super::alignment::{ExpectedAxes, fit};
use super::cutting::may_lie_along_first;
use super::reads::Notes;
use super::{Inputs, STEM};
use crate::error::{Error, Result};
use crate::option::names::EACH;
use crate::source::description::values::Invalid;
use crate::source::formats::text_arrays::TextNumbers;
use crate::source::live::{Cut, Live, Phase, may_pass, not_yet};
use crate::source::views::{LookUp, Turn};
use crate::source::{Absent, ArrayPath, OpenOptions, Selection, Source};

/// How such an array is opened.
pub(super) struct Beside<'a> {
    inputs: &'a Inputs,
    pub path: ArrayPath,
    /// The user has named it as `::/path`.
    is_in_own_file: bool,
    skips_absent: bool,
    scan_shape: Option<Vec<isize>>,
    turn: Option<Turn>,
    live: Live,
    /// It is read unit by unit.
    may_lack: bool,
    has_been_cut: bool,
    /// Says that the scan has ended before this array does.
    left_over: Option<String>,
    pub look_up: Option<LookUp>,
    pub texts: Option<Arc<TextNumbers>>,
}

impl<'a> Beside<'a> {
    /// It is opened as it is stored, until it has met the input.
    pub(super) fn new(inputs: &'a Inputs, name: &ArrayPath) -> Result<Self> {
        let beside = Self::at(inputs, inputs.options.resolve(name)?);
        Ok(Self { is_in_own_file: name.is_in_own_file(), ..beside })
    }

    /// For a path in which nothing is to be filled in, such as the input's.
    pub(super) fn at(inputs: &'a Inputs, path: ArrayPath) -> Self {
        Self {
            inputs,
            path,
            is_in_own_file: false,
            skips_absent: false,
            scan_shape: None,
            turn: None,
            live: Live { phase: inputs.phase(), ..Live::default() },
            may_lack: false,
            has_been_cut: false,
            left_over: None,
            look_up: None,
            texts: None,
        }
    }

    /// For an array that is read unit by unit, which `--absent skip` can help.
    pub(super) fn unit_by_unit(self) -> Self {
        Self { skips_absent: self.inputs.open_options().skips_absent, may_lack: true, ..self }
    }

    pub(super) fn open(
        &self,
        physical: Option<&[Invalid]>,
        notes: &mut Notes,
    ) -> Result<Arc<dyn Source>> {
        let (scan_shape, turn) = (self.scan_shape.as_deref(), self.turn.as_ref());
        let (look_up, texts) = (self.look_up.as_ref(), self.texts.as_ref());
        let (skips_absent, live) = (self.skips_absent, self.live);
        let options =
            OpenOptions { scan_shape, physical, skips_absent, turn, look_up, texts, live };
        self.inputs.open_noting(&self.path, options, notes).map_err(|error| {
            if may_pass(&error) && live.phase == Phase::Running {
                return not_yet(&error);
            }
            if self.inputs.options.stem.is_some() || !self.path.to_string().contains(STEM) {
                return error;
            }
            Error::of_kind(error.kind(), format!("{error}. {STEM} is filled in only with {EACH}"))
        })
    }

    /// In a follower's round, makes it end where `main` does. Returns the axis that is cut, if any.
    pub(super) fn cut_like(
        &mut self,
        main: &Selection,
        layout: ExpectedAxes<'_>,
    ) -> Result<Option<usize>> {
        if self.live.phase != Phase::Unfollowed && !std::mem::replace(&mut self.has_been_cut, true)
        {
            let array = self.open(None, &mut Notes::default())?;
            let look = || {
                let live = Live { phase: Phase::Looking, ..Live::default() };
                let options =
                    OpenOptions { live, texts: self.texts.as_ref(), ..Default::default() };
                (self.inputs.opener.array)(&self.path, options).map_err(|it| not_yet(&it))
            };
            self.live.cut = self.inputs.cut_beside((&*array, layout), main, self.may_lack, look)?;
            if let Some(Cut { axis, len, .. }) = self.live.cut
                && let own = array.info().shape[axis]
                && own > len
                && self.live.phase == Phase::Ended
            {
                let path = &self.path;
                self.left_over =
                    Some(format!("{path}: the scan has reached {len} of its {own} indices"));
            }
        }
        Ok(self.live.cut.map(|it| it.axis))
    }

    /// The same, for an array that may lie along any of the input's axes.
    pub(super) fn cut_if_along_first(&mut self, main: &Selection) -> Result<Option<usize>> {
        if self.live.phase == Phase::Unfollowed {
            return Ok(None);
        }
        let array = self.open(None, &mut Notes::default())?;
        let is_growing = array.about().growth.is_being_written && array.about().growth.can_grow;
        if is_growing || may_lie_along_first(&array.info().shape, main) {
            return self.cut_like(main, ExpectedAxes::Aligned);
        }
        Ok(None)
    }

    /// For a stack of frames with so many axes each: those that its writer has not reached are absent.
    pub(super) fn of_frames(mut self, axes: usize, main: &Selection) -> Self {
        let is_doubted = !self.inputs.is_said_to_be_written(&*main.source);
        self.live.item_axes = is_doubted.then_some(axes);
        self.skips_absent = self.inputs.options.absent == Some(Absent::Skip);
        self
    }

    /// For an aligned input: the end that its writer has not reached is absent.
    pub(super) fn doubt_its_end(&mut self, array: &Selection, main: &Selection) -> bool {
        let about = array.source.about();
        let is_doubted = about.growth.is_being_written
            && self.live.phase != Phase::Running
            && !self.inputs.is_said_to_be_written(&*main.source);
        self.live.item_axes = is_doubted.then(|| array.stored_signal_axes().len());
        is_doubted
    }

    /// Opens it with its stored values, and settles how it fits `main`.
    pub(super) fn meet(
        &mut self,
        main: &Selection,
        layout: ExpectedAxes<'_>,
        notes: &mut Notes,
    ) -> Result<Arc<dyn Source>> {
        self.cut_like(main, layout)?;
        self.left_over.iter().for_each(|it| notes.warn(it.clone()));
        let mut source = self.open(None, notes)?;
        self.scan_shape = layout.scan_shape(main, &source.info().shape);
        if self.scan_shape.is_some() {
            source = self.open(None, notes)?;
        }
        let path = &self.path;
        if self.is_in_own_file && main.source.about().parts > 0 {
            check_order_of_files(&*main.source, &*source)?;
        }
        self.turn = fit(main, &*source, layout).map_err(|error| {
            let advice = "To take it index by index, put [...] after its name";
            Error::of_kind(
                error.kind(),
                format!("{path} does not fit the input: {error}. {advice}"),
            )
        })?;
        let Some(turn) = &self.turn else { return Ok(source) };
        notes.remarks.push((Level::Info, format!("{path}: {turn}, to fit the input")));
        self.open(None, notes)
    }

    /// The same for a mask. Where its parts declare different values, each applies its own.
    pub(super) fn meet_as_mask(
        mut self,
        main: &Selection,
        layout: ExpectedAxes<'_>,
        notes: &mut Notes,
    ) -> Result<Arc<dyn Source>> {
        let source = self.meet(main, layout, notes)?;
        match source.description().values.odd_part {
            Some(_) => self.open(Some(&[]), notes),
            None => Ok(source),
        }
    }
}

/// A joined input may be ordered by a coordinate that the other array lacks.
fn check_order_of_files(input: &dyn Source, other: &dyn Source) -> Result<()> {
    let mut places = HashMap::new();
    input.for_each_file(&mut |_, file| {
        let next = places.len();
        places.entry(file.to_owned()).or_insert(next);
        Ok(())
    })?;
    let mut last = 0;
    other.for_each_file(&mut |_, file| match places.remove(file) {
        Some(place) if place < last => Err(Error::input(format!(
            "{} is joined in another order than the input, whose coordinate decides there. To order \
             the input by its files' names too, put [...] after its name",
            other.info().path
        ))),
        place => {
            last = place.unwrap_or(last);
            Ok(())
        }
    })
}
