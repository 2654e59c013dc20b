//! Everything that a job reads: its input, the mask, aligned inputs and side inputs.

mod alignment;
mod budget;
mod mask;
mod mean;
mod presence;
mod reading;
mod reference;
mod side;
mod steps;
#[cfg(test)]
mod tests;
mod values;

use std::any::Any;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};

use log::Level;

use self::alignment::{align, align_mask, tie};
use self::budget::SetupBudget;
use self::presence::Presence;
use self::reference::AnyReference;
use self::side::Side;
use self::steps::OfStep;
use self::values::Applied;
use super::description::values::Invalid;
use super::{
    Absent, ArrayPath, AxisSlice, Join, Opening, Selection, Source, ValueKind, Wish,
    formats::texts, views::slicing,
};
use crate::array::shape_text;
use crate::error::{Context, Error, Result};

/// Opens a job's arrays.
pub(crate) struct Opener(pub OpenFunction);

type OpenFunction = Arc<dyn Fn(&ArrayPath, Wish<'_>) -> Result<Arc<dyn Source>> + Send + Sync>;

impl From<Opening> for Opener {
    fn from(opening: Opening) -> Self {
        Self(Arc::new(move |path, wish| opening.open(path, wish)))
    }
}

type StringReader = Arc<dyn Fn(&ArrayPath) -> Result<Vec<String>> + Send + Sync>;

/// What the user asked to read.
#[derive(Clone, Debug, Default)]
pub(crate) struct InputOptions {
    pub input: Option<ArrayPath>,
    pub signal_axes: Option<Vec<isize>>,
    pub select: Option<String>,
    pub mask: Option<ArrayPath>,
    pub join: Option<Join>,
    pub scan_shape: Option<Vec<isize>>,
    pub absent: Option<Absent>,
    pub values: Option<ValueKind>,
    pub signal_mask: Option<ArrayPath>,
    pub invalid: Vec<String>,
    pub flags: Option<ArrayPath>,
}

impl InputOptions {
    fn check_without_input(&self) -> Result<()> {
        if self.signal_axes.is_some() || self.select.is_some() || self.mask.is_some() {
            return Err(Error::usage("--signal-axes, --select and --mask need an input"));
        }
        if self.scan_shape.is_some()
            || self.signal_mask.is_some()
            || self.flags.is_some()
            || !self.invalid.is_empty()
        {
            return Err(Error::usage(
                "--scan-shape, --signal-mask, --invalid and --flags need an input",
            ));
        }
        Ok(())
    }
}

/// An array that a process asked for, and the input's axes that it tied it to.
#[derive(PartialEq)]
struct Request(ArrayPath, Option<Vec<Option<isize>>>);

impl Request {
    fn new(path: &ArrayPath, axes: Option<&[Option<isize>]>) -> Self {
        Self(path.clone(), axes.map(<[_]>::to_vec))
    }
}

pub(crate) struct Inputs {
    open: OpenFunction,
    options: InputOptions,
    /// The user's limit for all the ranks of a node.
    pub max_memory: Option<u64>,
    pub budget: Arc<SetupBudget>,
    /// The chunks that the user wants of the results.
    pub output_chunks: Option<Vec<isize>>,
    /// Not for a job that began in format 1.
    pub may_use_format_2: bool,
    /// Something was opened that format 1 would read otherwise.
    pub needs_format_2: AtomicBool,
    pub mask_scan_bytes: usize,
    /// The job's own input with its stored values, and with those that the job computes on.
    pub stored: Option<Selection>,
    main: OnceLock<Result<Selection>>,
    /// What the process has narrowed the selection of the first axis to.
    pub first_axis: OnceLock<AxisSlice>,
    /// The values that the process has asked for, once it can no longer ask.
    preferred: OnceLock<Option<ValueKind>>,
    flags: OnceLock<Result<Selection>>,
    presence: Option<Arc<Presence>>,
    applied: Mutex<Vec<Applied>>,
    remarks: Mutex<Vec<(Level, String)>>,
    /// All of its axes are position axes.
    pub mask: Option<Selection>,
    /// The mask before `--absent skip` adds to it.
    pub given_mask: Option<Selection>,
    aligned: Mutex<Vec<(Request, Selection)>>,
    references: Mutex<Vec<AnyReference>>,
    sides: Mutex<Vec<Arc<Side>>>,
    strings: Mutex<Vec<(ArrayPath, Vec<String>)>>,
    pub read_strings: StringReader,
    /// It is an earlier step's result, of a signal whose indices `--select` has moved.
    pub follows_a_cut: bool,
    /// What `setup` has made once for all threads.
    pub shared: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
    /// What each step of a chain reads.
    steps: Mutex<Vec<OfStep>>,
}

impl Inputs {
    fn unopened(options: &InputOptions, max_memory: Option<u64>, open: Opener) -> Self {
        Self {
            open: open.0,
            options: options.clone(),
            max_memory,
            budget: Arc::default(),
            output_chunks: None,
            may_use_format_2: true,
            needs_format_2: AtomicBool::default(),
            mask_scan_bytes: mask::LEAST_SCAN_BYTES,
            stored: None,
            main: OnceLock::new(),
            first_axis: OnceLock::new(),
            preferred: OnceLock::new(),
            flags: OnceLock::new(),
            mask: None,
            given_mask: None,
            presence: None,
            aligned: Mutex::default(),
            references: Mutex::default(),
            sides: Mutex::default(),
            strings: Mutex::default(),
            read_strings: Arc::new(texts::read),
            applied: Mutex::default(),
            remarks: Mutex::default(),
            follows_a_cut: false,
            shared: Mutex::default(),
            steps: Mutex::default(),
        }
    }

    pub(crate) fn open(
        options: &InputOptions,
        default_signal_axes: &[isize],
        max_memory: Option<u64>,
        open: Opener,
    ) -> Result<Self> {
        let mut inputs = Self::unopened(options, max_memory, open);
        let Some(path) = &options.input else {
            return options.check_without_input().map(|()| inputs);
        };
        let source = inputs.open_main(path, None)?;
        let info = source.info().clone();
        let described = || format!("{}, of shape {}", info.path, shape_text(&info.shape));
        // A scalar has no last axis for the default to name.
        let default = if info.shape.is_empty() { &[] } else { default_signal_axes };
        let signal_axes = options.signal_axes.as_deref().unwrap_or(default);
        let is_signal = signal_flags(signal_axes, info.shape.len()).with_context(described)?;
        let slices = slicing::resolve(options.select.as_deref().unwrap_or(""), &info.shape);
        let main = Selection::new(source, slices.with_context(described)?, is_signal);
        let open_mask =
            |path| align_mask(&main, inputs.open_beside(&main, path, (None, Wish::default()))?);
        inputs.mask = options.mask.as_ref().map(open_mask).transpose()?;
        inputs.given_mask = inputs.mask.clone();
        if options.absent == Some(Absent::Skip) {
            let presence = Arc::new(Presence::new(&main, inputs.mask.take().map(|it| it.source)));
            (inputs.mask, inputs.presence) =
                (Some(align_mask(&main, presence.clone())?), Some(presence));
        }
        inputs.mask.as_ref().map_or(Ok(()), mask::check_size)?;
        inputs.stored = Some(main);
        Ok(inputs)
    }

    fn open_main(&self, path: &ArrayPath, physical: Option<&[Invalid]>) -> Result<Arc<dyn Source>> {
        let scan_shape = self.options.scan_shape.as_deref();
        self.open_noting(path, Wish { scan_shape, physical, ..self.wish() })
    }

    /// The first call settles which values it has.
    pub(crate) fn main(&self) -> Result<&Selection> {
        let (Some(stored), Some(path)) = (&self.stored, &self.options.input) else {
            return Err(Error::usage("this process needs an input: FILE::/path/to/dataset"));
        };
        let settle = || {
            let Selection { source, mut slices, is_signal, .. } = stored.clone();
            slices.iter_mut().zip(self.first_axis.get()).for_each(|(slice, own)| *slice = *own);
            let stored = Selection::new(source, slices, is_signal);
            self.with_values(stored, true, |physical| self.open_main(path, physical))
        };
        self.main.get_or_init(settle).as_ref().map_err(Clone::clone)
    }

    /// What the user should be told of the arrays that have been opened.
    pub(crate) fn remarks(&self) -> Vec<(Level, String)> {
        self.with_steps(Vec::new(), Self::remarks)
            .into_iter()
            .for_each(|(level, text)| self.remark(level, text));
        self.remarks.lock().expect("never poisoned").clone()
    }

    /// For each array that has other values than its stored ones, in order, what was applied.
    pub(crate) fn applied(&self) -> Vec<String> {
        let text = |Applied { phrases, digests }: &Applied| {
            let masks = digests.iter().map(|digest| format!("a mask with hash {digest:016x}"));
            phrases.iter().cloned().chain(masks).collect::<Vec<_>>().join(", ")
        };
        let own = self.applied.lock().expect("never poisoned").iter().map(text).collect();
        self.with_steps(own, Self::applied)
    }

    /// Another array that is sliced as the input is: along `axes`, or else along its positions.
    pub(crate) fn aligned(
        &self,
        path: &ArrayPath,
        axes: Option<&[Option<isize>]>,
    ) -> Result<Selection> {
        let asked = Request::new(path, axes);
        let mut opened = self.aligned.lock().expect("never poisoned");
        if let Some((_, selection)) = opened.iter().find(|(known, _)| *known == asked) {
            return Ok(selection.clone());
        }
        let (main, count) = (self.main()?, axes.map(<[_]>::len));
        let open = |physical: Option<&[_]>| {
            self.open_beside(main, path, (count, Wish { physical, ..self.wish() }))
        };
        let selection = match axes {
            Some(axes) => tie(main, open(None)?, axes)?,
            None => align(main, open(None)?)?,
        };
        self.presence.iter().for_each(|presence| presence.add(main, &selection));
        let selection = self.with_values(selection, false, open)?;
        opened.push((asked, selection.clone()));
        Ok(selection)
    }

    pub(crate) fn side_strings(&self, path: &ArrayPath) -> Result<Vec<String>> {
        let mut lists = self.strings.lock().expect("never poisoned");
        if let Some((_, list)) = lists.iter().find(|(known, _)| known == path) {
            return Ok(list.clone());
        }
        let list = (self.read_strings)(path)?;
        lists.push((path.clone(), list.clone()));
        Ok(list)
    }

    /// The place and the hash of each list of strings that was read.
    pub(crate) fn string_lists(&self) -> Vec<(ArrayPath, u128)> {
        let digest = |list| xxhash_rust::xxh3::xxh3_128(&serde_json::to_vec(list).expect("text"));
        let lists = self.strings.lock().expect("never poisoned");
        let own = lists.iter().map(|(path, list)| (path.clone(), digest(list))).collect();
        self.with_steps(own, Self::string_lists)
    }
}

pub(crate) fn signal_flags(axes: &[isize], ndim: usize) -> Result<Vec<bool>> {
    let mut flags = vec![false; ndim];
    for &axis in axes {
        let Some(index) = slicing::wrap_index(axis, ndim) else {
            return Err(Error::input(format!(
                "--signal-axes: axis {axis} is out of range for {ndim} axes"
            )));
        };
        if std::mem::replace(&mut flags[index], true) {
            return Err(Error::usage(format!("--signal-axes names axis {index} twice")));
        }
    }
    Ok(flags)
}
