//! What a job does about values that were never written.

use std::path::Path;
use std::sync::{Arc, Mutex};

use log::Level;

use super::Inputs;
use crate::array::{Buffer, DType, Region, bytes_of, c_strides, nonzero};
use crate::error::Result;
use crate::source::input::About;
use crate::source::storage::absence::{Absences, Absent};
use crate::source::storage::cache::lock;
use crate::source::storage::window::Window;
use crate::source::{ArrayInfo, Selection, Source, Span};

/// The mask of `--absent skip`: the user's own, less the positions at which any input lacks anything.
pub(super) struct Presence {
    info: ArrayInfo,
    /// The user's mask, or else the input, whose files this stands for.
    named: Arc<dyn Source>,
    has_mask: bool,
    /// Each with, for each of its stored axes, the mask's axis that it runs along.
    inputs: Mutex<Vec<(Selection, Vec<Option<usize>>)>>,
}

impl Presence {
    pub(super) fn new(main: &Selection, mask: Option<Arc<dyn Source>>) -> Self {
        let axes = main.source.info().shape.iter().zip(&main.is_signal);
        let shape = axes.filter(|(_, is_signal)| !**is_signal).map(|(&len, _)| len).collect();
        let chunk = mask.as_ref().and_then(|mask| mask.info().chunk.clone());
        let (has_mask, named) = (mask.is_some(), mask.unwrap_or(main.source.clone()));
        let info = ArrayInfo { path: named.info().path.clone(), shape, dtype: DType::Bool, chunk };
        let presence = Self { info, named, has_mask, inputs: Mutex::default() };
        presence.add(main, main);
        presence
    }

    pub(super) fn add(&self, main: &Selection, input: &Selection) {
        let among_positions = |of: &Selection, axis: usize| {
            (!of.is_signal[axis]).then(|| of.is_signal[..axis].iter().filter(|it| !**it).count())
        };
        let along = |axis| match &input.ties {
            Some(ties) => among_positions(main, ties.stored[axis]?),
            None => among_positions(input, axis),
        };
        lock(&self.inputs).push((input.clone(), (0..input.slices.len()).map(along).collect()));
    }
}

impl Source for Presence {
    fn info(&self) -> &ArrayInfo {
        &self.info
    }

    fn read(&self, spans: &[Span], target: &mut [u8], threads: usize) -> Result<()> {
        if self.has_mask {
            let (dtype, mut flags) = (self.named.info().dtype, Vec::new());
            let mut stored = Buffer::zeroed(target.len() * dtype.size());
            self.named.read(spans, &mut stored, threads)?;
            nonzero(dtype, &stored, &mut flags);
            target.copy_from_slice(bytes_of(&flags));
        } else {
            target.fill(1);
        }
        let lens: Vec<_> = spans.iter().map(|span| span.len).collect();
        let inputs = lock(&self.inputs).clone();
        for (input, axes) in inputs {
            // An input that lacks a position axis has one mark for all the positions along it.
            let own: Vec<_> = (0..lens.len())
                .map(|it| if axes.contains(&Some(it)) { lens[it] } else { 1 })
                .collect();
            let (mut marks, dense) = (vec![0; own.iter().product()], c_strides(&own, 1));
            let whole = input.spans(&Region::whole(&input.shape)).into_iter().zip(&axes);
            let (spans, strides): (Vec<_>, Vec<_>) =
                whole.map(|(all, axis)| axis.map_or((all, 0), |it| (spans[it], dense[it]))).unzip();
            let window = Window { bytes: &mut marks, strides: &strides };
            input.source.find_absent(&spans, window, &mut Absences::thorough())?;
            let mut wanted = ndarray::ArrayViewMutD::from_shape(&lens[..], &mut *target)?;
            wanted.zip_mut_with(&ndarray::ArrayD::from_shape_vec(own, marks)?, |it, mark| {
                *it &= !mark
            });
        }
        Ok(())
    }

    fn scratch_bytes(&self) -> usize {
        if self.has_mask { self.named.scratch_bytes() } else { 0 }
    }

    fn set_cache_bytes(&self, bytes: usize) {
        if self.has_mask {
            self.named.set_cache_bytes(bytes);
        }
    }

    fn find_absent(&self, spans: &[Span], marks: Window<'_>, found: &mut Absences) -> Result<()> {
        if self.has_mask { self.named.find_absent(spans, marks, found) } else { Ok(()) }
    }

    fn about(&self) -> &About {
        self.named.about()
    }

    fn for_each_file(&self, visit: &mut dyn FnMut(&str, &Path) -> Result<()>) -> Result<()> {
        self.named.for_each_file(visit)
    }
}

impl Selection {
    /// Only a `thorough` look fails on damage, which is otherwise left for the units that meet it.
    pub(crate) fn absences(&self, thorough: bool) -> Result<Absences> {
        let mut found = if thorough { Absences::thorough() } else { Absences::brief() };
        match self.source.count_absent(&self.spans(&Region::whole(&self.shape)), &mut found) {
            Err(error) if thorough => Err(error),
            _ => Ok(found),
        }
    }
}

impl Inputs {
    /// Refuses a selection in which something is absent, or says what is done about it.
    pub(crate) fn check_presence(
        &self,
        input: &Selection,
        can_skip: bool,
    ) -> Result<Option<(Level, String)>> {
        let absent = self.options.absent.filter(|&absent| can_skip || absent != Absent::Skip);
        let (found, path) =
            (input.absences(absent == Some(Absent::Error))?, &input.source.info().path);
        let (missing, chunks) = (found.missing_text(), found.chunks_text());
        let Some(all) = missing.iter().chain(&chunks).cloned().reduce(|a, b| format!("{a}; {b}"))
        else {
            return Ok(None);
        };
        let (level, outcome) = match absent {
            Some(Absent::Fill) if missing.is_some() => (
                Level::Info,
                "that reads as the fill value, which is 0 for a missing part or the end of a scan",
            ),
            Some(Absent::Fill) => (Level::Info, "that reads as the fill value"),
            Some(Absent::Skip) => (Level::Info, "those positions are masked"),
            None if missing.is_none() && found.is_usual => {
                (Level::Info, "they read as the fill value")
            }
            None if missing.is_none() => (
                Level::Warn,
                "they read as the fill value. --absent skip leaves their positions out, and --absent fill accepts them",
            ),
            _ => return Err(Absences::refusal(all).within(format!("cannot read {path}"))),
        };
        Ok(Some((level, format!("{path}: {all}; {outcome}"))))
    }
}
