//! Everything that a job reads: its input, the mask, aligned inputs and side inputs.
//!
//! [`Inputs`] is what the user has named, and never changes. A run of `setup` reads through a
//! [`Reading`] of its own, and ends with the [`Reads`] that it has made.

mod absent;
mod alignment;
mod beside;
mod budget;
mod cache;
mod converting;
mod cutting;
mod group_passes;
mod groups;
mod growing;
mod large;
mod mask;
mod mask_scan;
mod mean;
mod names;
mod options;
mod passes;
mod reading;
mod reads;
mod reference;
mod seen;
mod side;
mod signal_axes;
mod stated_scan;
mod tail;
mod take;
#[cfg(test)]
mod tests;
mod values;

use std::sync::Arc;

pub(crate) use self::absent::Holes;
use self::alignment::{ExpectedAxes, align_mask};
use self::beside::Beside;
use self::budget::SetupBudget;
use self::cache::SetupCache;
pub(crate) use self::group_passes::{GroupPasses, GroupRecord};
pub(crate) use self::groups::{Groups, LabelsRead, NO_GROUP};
pub(crate) use self::large::LargeBytes;
pub(crate) use self::mask::MaskParts;
pub(crate) use self::names::STEM;
pub(crate) use self::options::InputOptions;
pub(crate) use self::passes::{EarlierPasses, HandedArray, StepPasses};
pub(crate) use self::reading::{Preference, Reading};
use self::reads::Notes;
pub(crate) use self::reads::{Applied, Reads};
pub(crate) use self::seen::{Seen, Sight};
pub(super) use self::side::check_whole_size;
pub(crate) use self::signal_axes::signal_flags;
pub(super) use self::tail::Tail;
pub(crate) use self::take::Narrowing;
use super::description::values::Invalid;
use super::formats::{hdf5, texts};
use super::live::Live;
use super::opening::without_slice;
use super::{
    Absent, ArrayPath, IntermediateResult, OpenOptions, Opening, Selection, Source, Surveys,
};
use crate::array::shape_text;
use crate::error::{Context, Error, Result};
use crate::option::axis::{GivenAxes, GivenAxis};
use crate::option::names::ABSENT_ERROR;

/// Opens a job's arrays, and reads its lists of strings.
#[derive(Clone)]
pub(crate) struct Opener {
    pub array: OpenFunction,
    pub strings: StringReader,
}

type OpenFunction =
    Arc<dyn Fn(&ArrayPath, OpenOptions<'_>) -> Result<Arc<dyn Source>> + Send + Sync>;
type StringReader = Arc<dyn Fn(&ArrayPath) -> Result<Vec<String>> + Send + Sync>;

impl From<Opening> for Opener {
    fn from(opening: Opening) -> Self {
        let array = Arc::new(move |path: &_, options: OpenOptions<'_>| opening.open(path, options));
        Self { array, strings: Arc::new(texts::read) }
    }
}

/// What `setup` may need to know of the job's output.
#[derive(Clone, Default)]
pub(crate) struct OutputFacts {
    /// The process is all of the job, and no step of a chain.
    pub is_of_one_step: bool,
    /// Another step of a chain gets the same units.
    pub shares_units: bool,
    /// The chunks that the user wants of the results.
    pub chunks: Option<Vec<isize>>,
    /// The names of the reductions of the job that is being resumed.
    pub stored_reductions: Vec<String>,
    /// The format of that job.
    pub stored_format: Option<u64>,
    /// The job notes for each unit what its hook has seen.
    pub is_updated: bool,
}

pub(crate) struct Inputs {
    opener: Opener,
    options: InputOptions,
    /// The job's own input, with its stored values.
    pub stored: Option<Selection>,
    /// What leaves positions out before a process has read anything.
    mask: MaskParts,
    /// What opening those has found.
    notes: Notes,
    /// What the other steps on this input have left of it.
    narrowing: Narrowing,
    /// That of the stage's input, if this one is a result within the stage.
    narrowing_before: Option<Narrowing>,
    /// The labels of `--by` for each narrowing. The steps of a stage share them.
    labels: Arc<SetupCache>,
    /// The default signal axes of the job's first step.
    first_signal_axes: GivenAxes,
    pub output: OutputFacts,
    pub budget: Arc<SetupBudget>,
    pub cache: SetupCache,
    pub seen: Arc<Seen>,
    /// The number of the step that they are for, from 0.
    pub step: usize,
    pub earlier_passes: Option<EarlierPasses>,
    /// The job's, for a foreign hook.
    pub seed: String,
    pub surveys: Arc<Surveys>,
    /// So many may decode a measurement that lies in many chunks.
    pub setup_threads: usize,
}

impl Inputs {
    pub(crate) fn open(
        options: &InputOptions,
        default_signal_axes: &[GivenAxis],
        opener: Opener,
        output: OutputFacts,
    ) -> Result<Self> {
        let (stored, mask, notes, budget, cache, step, earlier_passes) = Default::default();
        let mut none = Self {
            opener,
            options: options.clone(),
            stored,
            mask,
            notes,
            narrowing: Narrowing::default(),
            narrowing_before: None,
            labels: Arc::default(),
            first_signal_axes: default_signal_axes.to_vec(),
            output,
            budget,
            cache,
            seen: Arc::default(),
            step,
            earlier_passes,
            seed: String::new(),
            surveys: Arc::default(),
            setup_threads: 1,
        };
        let Some(path) = &options.input else {
            return options.check_without_input().map(|()| none);
        };
        let mut notes = Notes::default();
        none.adopt_stated_scan(&mut notes);
        let source = none.open_main(path, None, &mut notes)?;
        let info = source.info().clone();
        let described = || format!("{}, of shape {}", info.path, shape_text(&info.shape));
        let signal_axes = match &options.signal_axes {
            Some(given) => given.clone(),
            None => signal_axes::by_default(default_signal_axes, &*source, &mut notes),
        };
        let is_signal = signal_flags(&signal_axes, source.description(), info.shape.len());
        let is_signal = is_signal.with_context(described)?;
        let slices = none.select(&*source);
        none.note_early_end(&*source, &mut notes);
        let main = Selection::new(source, slices.with_context(described)?, is_signal);
        let open_mask = |path| {
            align_mask(
                &main,
                Beside::new(&none, path)?.meet_as_mask(
                    &main,
                    ExpectedAxes::Positions,
                    &mut notes,
                )?,
            )
        };
        let mask = MaskParts::given(options.mask.as_ref().map(open_mask).transpose()?)?;
        Ok(Self { stored: Some(main), mask, notes, ..none })
    }

    /// The inputs of a step of a chain, which reads the result that it `takes`, or else the job's
    /// input. Each step chooses its own values and side inputs, and all share the memory budget.
    /// `mask` is what the steps before it leave out, and `narrowing` what they keep of the job's input.
    pub(crate) fn of_step(
        &self,
        number: usize,
        shares_units: bool,
        narrowing: &Narrowing,
        takes: Option<(IntermediateResult, &MaskParts)>,
    ) -> Result<(Arc<Self>, Option<Arc<IntermediateResult>>)> {
        let key = format!("step {number} on {}, {}", narrowing.key(), narrowing.unpacks_copies);
        self.cache.once(&key, || {
            let (budget, earlier_passes) = (self.budget.clone(), self.earlier_passes.clone());
            let seed = self.seed.clone();
            let OutputFacts { stored_format, is_updated, .. } = self.output;
            let output =
                OutputFacts { shares_units, stored_format, is_updated, ..OutputFacts::default() };
            let Some((between, mask)) = takes else {
                let own = Self {
                    opener: self.opener.clone(),
                    options: self.options.clone(),
                    stored: self.stored.clone(),
                    mask: self.mask.clone(),
                    notes: self.notes.clone(),
                    narrowing: narrowing.clone(),
                    narrowing_before: None,
                    labels: self.labels.clone(),
                    first_signal_axes: self.first_signal_axes.clone(),
                    output,
                    budget,
                    cache: SetupCache::default(),
                    seen: self.seen.clone(),
                    step: number,
                    earlier_passes,
                    seed,
                    surveys: self.surveys.clone(),
                    setup_threads: self.setup_threads,
                };
                return Ok((Arc::new(own), None));
            };
            let between = Arc::new(between);
            let own = self.after(&between, &between.signal_axes())?;
            Ok((
                Arc::new(Self {
                    mask: mask.clone(),
                    narrowing_before: Some(narrowing.clone()),
                    output,
                    labels: self.labels.clone(),
                    budget,
                    step: number,
                    earlier_passes,
                    seed,
                    ..own
                }),
                Some(between),
            ))
        })
    }

    /// The inputs of a job on a result of this one.
    pub(crate) fn after(
        &self,
        between: &Arc<IntermediateResult>,
        signal_axes: &[GivenAxis],
    ) -> Result<Self> {
        let options = self.options.for_result(between.info().path.clone(), signal_axes);
        let (between, Opener { array: others, strings }) = (between.clone(), self.opener.clone());
        let array: OpenFunction =
            Arc::new(move |path, options| match *path == between.info().path {
                true => between.opened(options),
                false => others(path, options),
            });
        Self::open(
            &options,
            &self.first_signal_axes,
            Opener { array, strings },
            OutputFacts::default(),
        )
    }

    /// The arrays of `--signal-mask`, `--flags`, `--take` and `--ready`.
    pub(crate) fn signal_mask_and_flags(&self) -> Result<Vec<ArrayPath>> {
        let InputOptions { signal_mask, flags, take, ready, .. } = &self.options;
        signal_mask
            .iter()
            .chain(flags)
            .chain(take)
            .chain(ready)
            .map(|name| self.options.resolve(name))
            .collect()
    }

    /// The NXtomo key of the input's frames, cut as the input's name cuts those. A pattern has
    /// none, since each of its scans has flats of its own.
    pub(crate) fn image_key(&self) -> Option<ArrayPath> {
        let source = &self.stored.as_ref()?.source;
        let (about, path) = (source.about(), &source.info().path);
        if self.options.first_input.is_some() || about.layout != "hdf5" || about.parts > 0 {
            return None;
        }
        let key = ArrayPath::new("", &hdf5::image_key(&without_slice(path).0)?);
        Some(match about.slice.as_ref().and_then(|slice| slice.split(',').next()) {
            Some(frames) => key.with_suffix(&format!("[{frames}]")),
            None => key,
        })
    }

    /// Whether the user has asked for positions to be left out.
    pub(crate) fn has_chosen_positions(&self) -> bool {
        let InputOptions { mask, by, absent, .. } = &self.options;
        mask.is_some() || by.is_some() || *absent == Some(Absent::Skip)
    }

    fn open_main(
        &self,
        path: &ArrayPath,
        physical: Option<&[Invalid]>,
        notes: &mut Notes,
    ) -> Result<Arc<dyn Source>> {
        let (live, scan_shape) = self.live_input();
        let scan_shape = scan_shape.as_deref();
        let options = OpenOptions { scan_shape, physical, live, ..self.open_options() };
        let input = self.open_noting(path, options, notes).map_err(|it| self.unless_early(it))?;
        if !self.is_said_to_be_written(&*input) {
            return Ok(input);
        }
        let live = Live { item_axes: None, ..live };
        self.open_noting(path, OpenOptions { live, ..options }, notes)
    }

    fn open_noting(
        &self,
        path: &ArrayPath,
        options: OpenOptions<'_>,
        notes: &mut Notes,
    ) -> Result<Arc<dyn Source>> {
        let source = (self.opener.array)(path, options)?;
        let (about, path) = (source.about(), &source.info().path);
        if let (Some(shortfall), Some(Absent::Error)) = (&about.shortfall, self.options.absent) {
            return Err(Error::input(format!(
                "cannot read {path}: {shortfall}. To take what is there, leave out {ABSENT_ERROR}"
            )));
        }
        self.check_writer(&*source, notes)?;
        about.warnings.iter().for_each(|it| notes.warn(format!("{path}: {it}")));
        about.shortfall.iter().for_each(|it| notes.add_shortfall(format!("{path}: {it}")));
        Ok(source)
    }

    fn open_options(&self) -> OpenOptions<'static> {
        OpenOptions {
            skips_absent: self.options.absent == Some(Absent::Skip) || self.masks_unwritten(),
            ..OpenOptions::default()
        }
    }
}
