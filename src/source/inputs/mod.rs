//! Everything that a job reads: its input, the mask, aligned inputs and side inputs.

mod alignment;
mod budget;
mod mask;
mod reading;
mod reference;
mod side;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};

use self::alignment::{align, align_mask, tie};
use self::budget::SetupBudget;
use self::reference::AnyReference;
use self::side::Side;
use super::{ArrayPath, Selection, Source, slicing, texts};
use crate::array::shape_text;
use crate::error::{Context, Error, Result};

pub(crate) type Opener = Box<dyn Fn(&ArrayPath) -> Result<Arc<dyn Source>> + Send + Sync>;

type StringReader = Box<dyn Fn(&ArrayPath) -> Result<Vec<String>> + Send + Sync>;

/// What the user asked to read.
#[derive(Clone, Debug, Default)]
pub(crate) struct InputOptions {
    pub input: Option<ArrayPath>,
    pub signal_axes: Option<Vec<isize>>,
    pub select: Option<String>,
    pub mask: Option<ArrayPath>,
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
    open: Opener,
    /// The user's limit for all the ranks of a node.
    pub max_memory: Option<u64>,
    pub budget: SetupBudget,
    /// Not for a job that began in format 1.
    pub may_use_format_2: bool,
    pub mask_scan_bytes: usize,
    pub main: Option<Selection>,
    /// All of its axes are position axes.
    pub mask: Option<Selection>,
    aligned: Mutex<Vec<(Request, Selection)>>,
    references: Mutex<Vec<AnyReference>>,
    sides: Mutex<Vec<Arc<Side>>>,
    strings: Mutex<Vec<(ArrayPath, Vec<String>)>>,
    pub read_strings: StringReader,
}

impl Inputs {
    pub(crate) fn open(
        options: &InputOptions,
        default_signal_axes: &[isize],
        max_memory: Option<u64>,
        open: Opener,
    ) -> Result<Self> {
        let (mut main, mut mask) = (None, None);
        if let Some(path) = &options.input {
            let source = open(path)?;
            let info = source.info().clone();
            let described = || format!("{}, of shape {}", info.path, shape_text(&info.shape));
            // A scalar has no last axis for the default to name.
            let default = if info.shape.is_empty() { &[] } else { default_signal_axes };
            let signal_axes = options.signal_axes.as_deref().unwrap_or(default);
            let is_signal = signal_flags(signal_axes, info.shape.len()).with_context(described)?;
            let slices = slicing::resolve(options.select.as_deref().unwrap_or(""), &info.shape);
            let selection = Selection::new(source, slices.with_context(described)?, is_signal);
            mask = options
                .mask
                .as_ref()
                .map(|path| align_mask(&selection, open(path)?))
                .transpose()?;
            mask.as_ref().map_or(Ok(()), mask::check_size)?;
            main = Some(selection);
        } else if options.signal_axes.is_some()
            || options.select.is_some()
            || options.mask.is_some()
        {
            return Err(Error::usage("--signal-axes, --select and --mask need an input"));
        }
        Ok(Self {
            open,
            max_memory,
            budget: SetupBudget::default(),
            may_use_format_2: true,
            mask_scan_bytes: mask::LEAST_SCAN_BYTES,
            main,
            mask,
            aligned: Mutex::default(),
            references: Mutex::default(),
            sides: Mutex::default(),
            strings: Mutex::default(),
            read_strings: Box::new(texts::read),
        })
    }

    pub(crate) fn main(&self) -> Result<&Selection> {
        self.main
            .as_ref()
            .ok_or_else(|| Error::usage("this process needs an input: FILE::/path/to/dataset"))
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
        let (main, other) = (self.main()?, (self.open)(path)?);
        let selection = match axes {
            Some(axes) => tie(main, other, axes)?,
            None => align(main, other)?,
        };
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
        lists.iter().map(|(path, list)| (path.clone(), digest(list))).collect()
    }
}

fn signal_flags(axes: &[isize], ndim: usize) -> Result<Vec<bool>> {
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
