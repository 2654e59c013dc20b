//! Opening a job's arrays with the values that it has asked for.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use log::Level;

use super::Inputs;
use super::alignment::tie;
use crate::array::shape_text;
use crate::error::{Context, Error, Result};
use crate::source::description::values::{Declared, ElementMask, Invalid, Missing, Rules};
use crate::source::opening::Wish;
use crate::source::storage::cache::lock;
use crate::source::{Absent, ArrayPath, Selection, Source, ValueKind};

/// What has been applied to one array.
pub(crate) struct Applied {
    pub phrases: Vec<String>,
    /// Of its masks.
    pub digests: Vec<u64>,
}

impl Inputs {
    /// Says which values the process wants, before it has read any. The user's choice outweighs it.
    pub(crate) fn prefer(&self, kind: ValueKind) -> Result<()> {
        if *self.preferred.get_or_init(|| Some(kind)) == Some(kind) {
            return Ok(());
        }
        Err(Error::new("setup must choose its values once, before it asks for any array or type"))
    }

    pub(crate) fn is_physical(&self) -> bool {
        let preferred = *self.preferred.get_or_init(|| None);
        self.options.values.or(preferred.filter(|_| self.may_use_format_2))
            == Some(ValueKind::Physical)
    }

    /// Opens an array that goes with the input's positions. If it still has them along one axis,
    /// `--scan-shape` splits that too. `axes` is how many it should have, where that is known.
    pub(super) fn open_beside(
        &self,
        main: &Selection,
        path: &ArrayPath,
        (axes, wish): (Option<usize>, Wish<'_>),
    ) -> Result<Arc<dyn Source>> {
        let (source, scan) = (self.open_noting(path, wish)?, self.options.scan_shape.as_ref());
        let (Some(len), Some(scan)) = (main.source.about().unsplit_len, scan) else {
            return Ok(source);
        };
        let (shape, scan) = (&source.info().shape, &main.source.info().shape[..scan.len()]);
        let is_flat = shape.first().is_some_and(|it| [len, scan.iter().product()].contains(it));
        if !is_flat || shape.starts_with(scan) || axes == Some(shape.len()) {
            return Ok(source);
        }
        let scan: Vec<_> = scan.iter().map(|&len| len as isize).collect();
        self.open_noting(path, Wish { scan_shape: Some(&scan), ..wish })
    }

    pub(super) fn open_noting(&self, path: &ArrayPath, wish: Wish<'_>) -> Result<Arc<dyn Source>> {
        let source = (self.open)(path, wish)?;
        let (about, path) = (source.about(), &source.info().path);
        if let (Some(shortfall), Some(Absent::Error)) = (&about.shortfall, self.options.absent) {
            return Err(Error::input(format!(
                "cannot read {path}: {shortfall}. To take what is there, leave out --absent error"
            )));
        }
        self.needs_format_2.fetch_or(about.parts > 0, Relaxed);
        about.warnings.iter().for_each(|it| self.remark(Level::Warn, format!("{path}: {it}")));
        Ok(source)
    }

    pub(super) fn remark(&self, level: Level, text: String) {
        let mut remarks = lock(&self.remarks);
        if !remarks.iter().any(|(_, known)| *known == text) {
            remarks.push((level, text));
        }
    }

    pub(super) fn wish(&self) -> Wish<'static> {
        Wish { skips_absent: self.options.absent == Some(Absent::Skip), ..Wish::default() }
    }

    /// Gives a selection of stored values the ones that are wanted. `reopen` opens its array anew.
    /// Only the job's own input takes `--invalid` and `--signal-mask`.
    pub(super) fn with_values(
        &self,
        mut selection: Selection,
        is_main: bool,
        reopen: impl FnOnce(Option<&[Invalid]>) -> Result<Arc<dyn Source>>,
    ) -> Result<Selection> {
        let stored = selection.source.clone();
        let (info, none) = (stored.info(), Declared::default());
        let declared = if self.is_physical() { &stored.about().declared } else { &none };
        if !self.is_physical() {
            self.warn_of_stored(&*stored);
        }
        let invalid = if is_main { &self.options.invalid[..] } else { &[] };
        let invalid = invalid.iter().map(|it| it.parse()).collect::<Result<Vec<Invalid>>>()?;
        let mut rules = Rules::new(declared, info.dtype, &invalid).context(&info.path)?;
        if declared.is_packed()
            || declared.odd_part.is_some()
            || declared.true_type(info.dtype) != info.dtype
        {
            selection.source = reopen(Some(&invalid))?;
        }
        if selection.source.about().is_unpacked
            && (!rules.is_empty() || declared.odd_part.is_some())
        {
            rules = Rules::of_nan();
        }
        declared
            .warning
            .iter()
            .for_each(|it| self.remark(Level::Warn, format!("{}: {it}", info.path)));

        let (mut phrases, mut masks) = (declared.phrases(info.dtype), Vec::new());
        let mut asked: Vec<_> = invalid.iter().map(Invalid::to_string).collect();
        asked.sort_unstable();
        phrases.extend(asked);
        if let Some(mask) = &declared.pixel_mask {
            let last = |axes: usize| (-(axes as isize)..0).map(Some).collect();
            masks.push(self.element_mask(&selection, &mask.path(), false, last)?);
        }
        if let (Some(path), true) = (&self.options.signal_mask, is_main) {
            let signal = (0..info.shape.len()).filter(|&it| selection.is_signal[it]);
            let signal: Vec<_> = signal.map(|it| Some(it as isize)).collect();
            masks.push(
                self.element_mask(&selection, path, true, |_| signal).context("--signal-mask")?,
            );
            phrases.push("--signal-mask".to_owned());
        }
        let has_flags = is_main && self.options.flags.is_some();
        phrases.extend(has_flags.then(|| "--flags".to_owned()));
        if !phrases.is_empty() {
            self.note_applied(&info.path, phrases, &masks);
        }
        if has_flags || !rules.is_empty() || !masks.is_empty() {
            selection.missing = Some(Arc::new(Missing { rules, masks }));
        }
        Ok(selection)
    }

    fn warn_of_stored(&self, source: &dyn Source) {
        let (info, preferred) = (source.info(), *self.preferred.get_or_init(|| None));
        let declared = source.about().declared.phrases(info.dtype).join(", ");
        let cause = match preferred {
            _ if declared.is_empty() || self.options.values.is_some() => return,
            Some(ValueKind::Stored) => return,
            // A NaN reads the same either way.
            None if info.dtype.is_float()
                && source.about().declared.only_marks_missing(info.dtype) =>
            {
                return;
            }
            Some(ValueKind::Physical) => {
                "this job began with stored values, and keeps to them; --overwrite starts it again"
            }
            None => {
                "this process gets stored values; if it does not apply that itself, pass --values physical"
            }
        };
        self.remark(Level::Warn, format!("{} declares {declared}, but {cause}", info.path));
    }

    fn note_applied(&self, path: &ArrayPath, phrases: Vec<String>, masks: &[ElementMask]) {
        let counts: Vec<_> = masks.iter().map(|mask| mask.count().to_string()).collect();
        let masked = if masks.is_empty() {
            String::new()
        } else {
            format!(" ({} elements masked)", counts.join(" and "))
        };
        self.remark(Level::Info, format!("{path}: applying {}{masked}", phrases.join(", ")));
        self.needs_format_2.store(true, Relaxed);
        let digests = masks.iter().map(ElementMask::digest).collect();
        lock(&self.applied).push(Applied { phrases, digests });
    }

    /// `axes` gives the array's stored axes that a mask of so many axes runs along.
    fn element_mask(
        &self,
        array: &Selection,
        path: &ArrayPath,
        zeros_are_missing: bool,
        axes: impl FnOnce(usize) -> Vec<Option<isize>>,
    ) -> Result<ElementMask> {
        let source = self.open_noting(path, Wish::default())?;
        let (found, whole) = (&source.info().shape, &array.source.info().shape);
        let axes = axes(found.len());
        let length = |axis: &Option<isize>| {
            whole.get(axis.unwrap_or(0).rem_euclid(whole.len().max(1) as isize) as usize)
        };
        let wanted: Vec<_> = axes.iter().filter_map(length).copied().collect();
        if *found != wanted {
            let (found, wanted) = (shape_text(found), shape_text(&wanted));
            return Err(Error::input(format!(
                "{path} has shape {found}, and must have {wanted}, as before --select"
            )));
        }
        self.budget.check(format_args!("decoding the mask {path}"), 0, source.scratch_bytes())?;
        let missing = Missing::of_mask(&*source).filter(|_| zeros_are_missing).map(Arc::new);
        let mut mask = tie(array, source, &axes)?;
        mask.missing = missing;
        let mask = ElementMask::read(&mask, zeros_are_missing)?;
        self.budget.check(format_args!("the mask {path}"), mask.bytes(), 0)?;
        self.budget.keep(mask.bytes());
        Ok(mask)
    }

    /// The array of `--flags`, sliced as the input is.
    pub(crate) fn flags(&self) -> Result<Option<Selection>> {
        let (Some(path), main) = (&self.options.flags, self.main()?) else { return Ok(None) };
        let open = || {
            let source = self.open_beside(main, path, (None, self.wish()))?;
            let [found, wanted] = [&source, &main.source].map(|it| shape_text(&it.info().shape));
            if found != wanted {
                return Err(Error::input(format!(
                    "--flags: {path} has shape {found}, but the input has {wanted}"
                )));
            }
            let flags = Selection::new(source, main.slices.clone(), main.is_signal.clone());
            self.presence.iter().for_each(|presence| presence.add(main, &flags));
            Ok(flags)
        };
        self.flags.get_or_init(open).clone().map(Some)
    }
}
