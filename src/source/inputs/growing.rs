//! Reading a scan that is unfinished: cutting it to what is whole, and masking what never came.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Inputs;
use super::alignment::ExpectedAxes;
use super::reads::Notes;
use crate::error::{Error, ErrorKind, Result};
use crate::option::names::{FOLLOW, READY};
use crate::source::live::{self, Cut, Keys, Live, Phase};
use crate::source::views::{Meeting, slicing};
use crate::source::{AxisSlice, DeclaredMask, Selection, Source};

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
            Phase::Unfollowed => self.options.ready.is_some(),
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

    /// Notes that the input has stopped early, if only its writer or the arrays beside it show that.
    pub(super) fn note_early_end(&self, input: &dyn Source, notes: &mut Notes) {
        let (about, info) = (input.about(), input.info());
        let Some(&len) = info.shape.first().filter(|_| self.options.first_input.is_none()) else {
            return;
        };
        let has_stated_size = about.growth.planned.is_some()
            || self.options.scan_shape.as_ref().is_some_and(|it| !it.contains(&-1));
        let why = match self.options.so_far {
            Some(so_far) if !so_far.is_last => return,
            Some(so_far) if so_far.whole.is_some() => "an array beside it ends",
            _ if !about.growth.is_being_written || has_stated_size => return,
            _ if live::says_it_has_ended(&self.options, &info.path) == Some(true) => return,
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
            let found = array.absences(false)?;
            let chunks = found.chunks_text().filter(|_| !found.is_usual);
            if let Some(why) = found.missing_text().or(chunks) {
                note(why);
                masks.push(array.absent_positions().of_positions());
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

    /// How to cut `array`, so that it ends where `main` does in this round. `look` opens it for a
    /// look. If it `may_lack` values, the job masks those positions.
    pub(super) fn cut_beside(
        &self,
        (array, layout): (&dyn Source, ExpectedAxes<'_>),
        main: &Selection,
        may_lack: bool,
        look: impl FnOnce() -> Result<Arc<dyn Source>>,
    ) -> Result<Option<Cut>> {
        let Some(axis) = growing_axis(array, layout, main) else { return Ok(None) };
        let (shape, about) = (&array.info().shape, array.about());
        let (input, of_input) = (&main.source.info().shape, main.source.about());
        let unsplit = of_input.unsplit.as_ref().filter(|it| {
            let is_like_frames =
                shape[1..] == input[it.scan.len()..] && !matches!(layout, ExpectedAxes::Positions);
            let has_rows = shape[1..].starts_with(&it.scan[1..]) && !is_like_frames;
            axis == 0 && !has_rows
        });
        let per_index = unsplit.map_or(1, |it| it.scan[1..].iter().product());
        let (len, wanted) = (shape[axis], input[0] * per_index);
        let is_zarr = about.layout == "zarr";
        // Zarr leaves out chunks of zeros, and shows no writer, so only the input tells of one.
        let is_live = about.growth.is_being_written || is_zarr && of_input.layout == "zarr";
        let may_grow = is_live || about.growth.can_grow || about.parts > 0;
        let cut = |len| Ok(Some(Cut { axis, len, per_index }));
        let whole = match self.phase() {
            Phase::Running if is_live => live::whole_len(&*look()?, axis, 0)?,
            // Labels cannot be masked, so the scan ends with them.
            Phase::Ended
                if may_grow
                    && !may_lack
                    && !is_zarr
                    && !matches!(layout, ExpectedAxes::Positions) =>
            {
                live::whole_len(array, axis, 0)?
            }
            _ => len,
        };
        let frames = unsplit.map_or(wanted, |it| it.len);
        let stored_len = of_input.unsplit.as_ref().map_or(input[0], |it| it.len);
        match self.phase() {
            Phase::Ended if whole > wanted && of_input.growth.planned == Some(stored_len) => {
                Ok(None)
            }
            _ if whole >= wanted => cut(wanted),
            _ if whole >= frames && may_lack => cut(frames),
            _ if may_grow || whole >= frames => {
                Err(live::behind(whole / per_index).within(&array.info().path))
            }
            _ => Ok(None),
        }
    }
}

/// The axis of `array` that lies along the input's first.
fn growing_axis(array: &dyn Source, layout: ExpectedAxes<'_>, main: &Selection) -> Option<usize> {
    let (shape, input) = (&array.info().shape, &main.source.info().shape);
    let is_position = !*main.is_signal.first()?;
    let meeting = Meeting::new(array, &*main.source, String::new());
    let namesake = |axis| meeting.as_ref()?.namesake(axis, 0..input.len());
    let named = (0..shape.len()).find(|&axis| namesake(axis) == Some(0));
    let axis = match layout {
        ExpectedAxes::Signal | ExpectedAxes::Named => return None,
        ExpectedAxes::Tied(ties) => {
            let is_first = |tie: &Option<isize>| {
                tie.is_some_and(|it| slicing::wrap_index(it, input.len()) == Some(0))
            };
            Some(named.unwrap_or(ties.iter().position(is_first)?))
        }
        _ if named.is_some() => named,
        _ if namesake(0).is_some() => None,
        ExpectedAxes::Whole => Some(0),
        _ => (is_position || shape.len() == input.len()).then_some(0),
    };
    axis.filter(|&it| it < shape.len())
}

/// Whether an array that may lie along any of the input's axes lies along the first, going by lengths.
pub(super) fn may_lie_along_first(shape: &[usize], main: &Selection) -> bool {
    let input = &main.source.info().shape;
    let mut later = input.iter().skip(1);
    let has_all_positions = shape.len() == main.stored_position_axes().len();
    let fits_later = shape.iter().all(|len| later.any(|it| it == len));
    !shape.is_empty() && (has_all_positions || !fits_later)
}
