//! Reading a scan that is unfinished: cutting it to what is whole, and masking what never came.

use std::path::PathBuf;
use std::time::Duration;

use super::Inputs;
use super::reads::Notes;
use crate::error::{Error, ErrorKind, Result};
use crate::option::names::{FOLLOW, READY};
use crate::source::live::{self, Cut, Keys, Live, Phase};
use crate::source::views::slicing;
use crate::source::{Absences, AxisSlice, DeclaredMask, Selection, Source};

/// A job that does not follow takes a SWMR writer for alive if it has written this recently.
const RECENTLY: Duration = Duration::from_secs(5);

impl Inputs {
    pub(super) fn phase(&self) -> Phase {
        Phase::of(self.options.so_far)
    }

    /// Whether more of the input is to come.
    pub(crate) fn is_part_of_a_scan(&self) -> bool {
        self.phase() == Phase::Running
    }

    /// Whether positions that were never written are masked without a word from the user.
    pub(super) fn masks_unwritten(&self) -> bool {
        let is_unfinished = match self.phase() {
            Phase::Unfollowed => self.options.ready.is_some() || self.options.has_stopped_early,
            phase => phase == Phase::Ended,
        };
        is_unfinished && self.options.absent.is_none()
    }

    /// How the input is opened in this round, and its `--scan-shape` there.
    pub(super) fn live_input(&self) -> (Live, Option<Vec<isize>>) {
        let mut scan = self.options.scan_shape.clone();
        let item_axes = self.options.signal_axes.as_ref().unwrap_or(&self.first_signal_axes).len();
        let mut live = Live { phase: self.phase(), item_axes: Some(item_axes), cut: None };
        // A later step's input has come of what was cut already.
        if let Some(whole) = self.options.so_far.and_then(|it| it.whole)
            && self.options.first_input.is_none()
        {
            let mut per_index = 1;
            if let Some([first, rest @ ..]) = scan.as_deref_mut() {
                (*first, per_index) =
                    (whole as isize, rest.iter().product::<isize>().unsigned_abs());
            }
            live.cut = Some(Cut { axis: 0, len: whole * per_index, per_index });
        }
        (live, scan)
    }

    /// While a scan goes on, a failure of its input may pass. The last round reports one that does not.
    pub(super) fn unless_early(&self, error: Error) -> Error {
        let may_pass = self.phase() == Phase::Running && error.kind() == ErrorKind::Input;
        if may_pass { live::not_yet(&error) } else { error }
    }

    /// The slices of `--select`, which may lie after what there is so far.
    pub(super) fn select(&self, input: &dyn Source) -> Result<Vec<AxisSlice>> {
        let (text, shape) = (self.options.select.as_deref().unwrap_or(""), &input.info().shape);
        let slices = slicing::resolve(text, shape, input.description());
        if self.phase() != Phase::Running || shape.is_empty() {
            return slices;
        }
        let longer = [&[usize::MAX >> 16], &shape[1..]].concat();
        let fits_later = || slicing::resolve(text, &longer, input.description()).is_ok();
        match slices {
            Ok(slices) if slices[0].len == 0 => Err(live::behind(0)),
            Err(error) if error.to_string().contains("there is no label") || fits_later() => {
                Err(live::not_yet(&error))
            }
            slices => slices,
        }
    }

    /// A job that does not follow refuses a file whose writer is at work, and warns of one that has paused or died.
    pub(super) fn check_writer(&self, array: &dyn Source, notes: &mut Notes) -> Result<()> {
        if self.phase() != Phase::Unfollowed || !array.about().growth.is_being_written {
            return Ok(());
        }
        let (path, mut recent) = (&array.info().path, None::<PathBuf>);
        array.for_each_file(&mut |_, file| {
            if file.metadata()?.modified()?.elapsed().is_ok_and(|it| it >= RECENTLY) {
                return Ok(());
            }
            recent.get_or_insert_with(|| file.to_owned());
            Ok(())
        })?;
        if let Some(file) = recent {
            return Err(Error::input(format!(
                "cannot read {path}: {} is still being written. To compute as the scan goes on, \
                 pass {FOLLOW}",
                file.display()
            )));
        }
        notes.warn(format!(
            "{path}: its writer has not closed it, so it is read as far as it is flushed. If the \
             scan goes on, pass {FOLLOW}"
        ));
        Ok(())
    }

    /// Whether the input's files have no sign of a finished writer, but say that the scan is over.
    /// Its last values then count even if they are the fill value.
    pub(super) fn is_said_to_be_written(&self, input: &dyn Source) -> bool {
        let is_in_doubt = match self.phase() {
            Phase::Running => false,
            Phase::Ended if input.about().layout == "zarr" => true,
            _ => input.about().growth.is_being_written,
        };
        is_in_doubt && live::says_it_has_ended(&self.options, &input.info().path) == Some(true)
    }

    /// Notes that the input has stopped early, if only its writer or the arrays beside it show that.
    pub(super) fn note_early_end(&self, input: &dyn Source, notes: &mut Notes) {
        let (about, info) = (input.about(), input.info());
        let Some(&len) = info.shape.first().filter(|_| self.options.first_input.is_none()) else {
            return;
        };
        let has_stated_size = about.growth.planned
            == Some(about.unsplit.as_ref().map_or(len, |it| it.len))
            || self.options.scan_shape.as_ref().is_some_and(|it| !it.contains(&-1));
        let why = match self.options.so_far {
            Some(so_far) if !so_far.is_last => return,
            Some(so_far) if so_far.whole.is_some() => "an array beside it ends",
            _ if !about.growth.is_being_written || has_stated_size => return,
            _ if self.is_said_to_be_written(input) => return,
            _ => "its writer has left it unfinished",
        };
        let text = format!("{} stopped early: {why} after {len} indices", info.path);
        notes.warn(text.clone());
        notes.add_shortfall(text);
    }

    /// Along the stored axes of `array`, the positions that were never written or are not ready.
    pub(super) fn unwritten(
        &self,
        array: &Selection,
        is_main: bool,
        notes: &mut Notes,
    ) -> Result<Vec<DeclaredMask>> {
        let (source, mut masks) = (&array.source, Vec::new());
        if self.phase() == Phase::Running {
            return Ok(masks);
        }
        let mut note = |why: String| {
            let text = format!("{} stopped early: {why}", source.info().path);
            notes.warn(format!("{text}; those positions are masked"));
            notes.add_shortfall(text);
        };
        if self.masks_unwritten() {
            let found = array.absences_by(Absences::unwritten, false)?;
            if let Some(why) = found.missing_text().or(found.chunks_text()) {
                note(why);
                masks.push(array.absent_positions(Absences::unwritten).of_positions());
            }
        }
        if let Some(ready) = self.options.ready.as_ref().filter(|_| is_main) {
            let live = Live { phase: self.phase(), ..Live::default() };
            let keys = Keys::open(&self.options.resolve(ready)?, live, &*self.opener.array)?;
            let scan_axes = source.about().unsplit.as_ref().map_or(1, |it| it.scan.len());
            let before = masks.len();
            for mask in keys.masks(&source.info().shape, scan_axes)? {
                if mask.axes[1..].iter().any(|&axis| array.is_signal[axis]) {
                    return Err(Error::input(format!(
                        "{READY}: {ready} must lie along the first axes of the input, and not \
                         along a signal axis"
                    )));
                }
                if !array.selected(&mask).is_some_and(|it| it.is_clear() == Ok(true)) {
                    masks.push(mask);
                }
            }
            if masks.len() > before {
                note(format!("{READY} is 0 at some positions"));
            }
        }
        Ok(masks)
    }
}
