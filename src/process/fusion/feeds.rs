//! Where each input of a step comes from.
//!
//! The engine reads an array once, in its stored type and with 0 for what is missing. Each step
//! then gets it as it would alone.

use std::sync::Arc;

use super::SetUpStep;
use crate::array::{Buffer, DType, Region, convert};
use crate::error::{Context, Error, Result};
use crate::option::names::{VALUES_PHYSICAL, VALUES_STORED};
use crate::process::{Blank, Declaration, InputRole, InputSpec};
use crate::source::{Missing, Preference, Selection, set_nan};

#[derive(Clone, Copy)]
pub(super) enum Origin {
    /// This input of the whole chain.
    Read(usize),
    /// The output that this step hands on.
    Step(usize),
}

pub(super) struct Feed {
    pub origin: Origin,
    /// Set if the step cannot take the bytes as they are.
    change: Option<Change>,
    changed: Buffer,
    blanked: Buffer,
}

enum Change {
    Convert {
        name: String,
        from: DType,
        to: DType,
        gaps: Gaps,
    },
    /// Gives which elements of an earlier step's output, of this type, are missing.
    FindGaps(DType, Arc<Missing>),
}

enum Gaps {
    AsTheyAre,
    /// Where this input of the chain says so.
    BecomeNan(usize),
    /// An earlier step has marked them. They become NaN if this is set, and otherwise 0.
    AreMarked(Arc<Missing>, bool),
}

impl Feed {
    fn plain(origin: Origin) -> Self {
        Self { origin, change: None, changed: Buffer::default(), blanked: Buffer::default() }
    }

    /// The input of the chain that it passes on unchanged.
    pub(super) fn as_read(&self) -> Option<usize> {
        match (self.origin, &self.change) {
            (Origin::Read(input), None) => Some(input),
            _ => None,
        }
    }

    /// What it holds for each element.
    pub(super) fn bytes(&self) -> usize {
        match &self.change {
            None => 0,
            Some(Change::Convert { from, to, gaps: Gaps::AreMarked(..), .. }) => {
                from.size() + 1 + to.size()
            }
            Some(Change::Convert { to, .. }) => to.size(),
            Some(Change::FindGaps(dtype, _)) => dtype.size() + 1,
        }
    }

    /// `held` are the bytes at its origin, and `read` all inputs of the chain.
    pub(super) fn pass<'a>(&'a mut self, held: &'a [u8], read: &[&[u8]]) -> Result<&'a [u8]> {
        let (name, from, to, gaps) = match &self.change {
            None => return Ok(held),
            Some(Change::FindGaps(dtype, missing)) => {
                return Ok(without_markers(held, *dtype, missing, &mut self.blanked).1);
            }
            Some(Change::Convert { name, from, to, gaps }) => (name, *from, *to, gaps),
        };
        let (values, nans) = match gaps {
            Gaps::AsTheyAre => (held, None),
            Gaps::BecomeNan(flags) => (held, Some(read[*flags])),
            Gaps::AreMarked(missing, wants_nan) => {
                let (values, flags) = without_markers(held, from, missing, &mut self.blanked);
                (values, wants_nan.then_some(flags))
            }
        };
        let changed = self.changed.reuse(held.len() / from.size() * to.size());
        convert(from, values, to, changed).context(name)?;
        nans.into_iter().for_each(|flags| set_nan(to, changed, flags));
        Ok(changed)
    }
}

/// The values with 0 in their gaps, and a flag for each.
fn without_markers<'b>(
    marked: &[u8],
    dtype: DType,
    missing: &Missing,
    buffer: &'b mut Buffer,
) -> (&'b [u8], &'b [u8]) {
    let len = marked.len() / dtype.size();
    let (values, flags) = buffer.reuse(marked.len() + len).split_at_mut(marked.len());
    values.copy_from_slice(marked);
    flags.fill(0);
    missing.blank(&Region::whole(&[len]), (dtype, values), false, Some(flags));
    (values, flags)
}

/// Adds to `all` what must be read for the step.
pub(super) fn feeds_of(
    step: &SetUpStep<'_>,
    first_values: Preference,
    all: &mut Declaration,
) -> Result<Vec<Feed>> {
    let (own, is_first) = (&step.declared, all.inputs.is_empty());
    let mut feeds: Vec<Feed> = Vec::new();
    for (index, spec) in own.inputs.iter().enumerate() {
        if let Some(of) = spec.flags_of() {
            feeds.push(match feeds[of].origin {
                Origin::Read(input) => Feed::plain(Origin::Read(all.add_flags_of(input))),
                origin => {
                    let find = |missing| Change::FindGaps(spec.selection.dtype(), missing);
                    Feed { change: spec.selection.missing.clone().map(find), ..Feed::plain(origin) }
                }
            });
            continue;
        }
        let origin = match (index, step.takes) {
            (0, Some(step)) => Origin::Step(step),
            (0, None) if !is_first => check_values(step, first_values).map(|()| Origin::Read(0))?,
            _ if spec.role == InputRole::UserFlags => {
                Origin::Read(all.user_flags().unwrap_or_else(|| {
                    all.inputs.push(spec.clone());
                    all.inputs.len() - 1
                }))
            }
            (_, None) => Origin::Read(add_read(spec.selection.clone(), all)),
            (_, Some(_)) => Origin::Read(add_read(tied_to_the_job(&spec.selection, own, all), all)),
        };
        // What the engine reads has 0 in its gaps, and what a step hands on has markers.
        let wants_nan = spec.has_nan_for_missing();
        let gaps = match (origin, &spec.selection.missing) {
            (Origin::Read(input), Some(_)) if wants_nan => Gaps::BecomeNan(all.add_flags_of(input)),
            (Origin::Step(_), Some(missing))
                if !(wants_nan && spec.held_type().part().is_float()) =>
            {
                Gaps::AreMarked(missing.clone(), wants_nan)
            }
            _ => Gaps::AsTheyAre,
        };
        let (name, from, to) =
            (spec.selection.source.info().path.to_string(), spec.held_type(), spec.dtype);
        let is_changed = from != to || !matches!(gaps, Gaps::AsTheyAre);
        let change = is_changed.then_some(Change::Convert { name, from, to, gaps });
        feeds.push(Feed { change, ..Feed::plain(origin) });
    }
    Ok(feeds)
}

fn check_values(step: &SetUpStep<'_>, first_values: Preference) -> Result<()> {
    if step.declared.reads.values == first_values || step.declared.reads.is_input_plain {
        return Ok(());
    }
    Err(Error::usage(format!(
        "it shares its input with a step that wants other values; choose for both, with \
         {VALUES_PHYSICAL} or {VALUES_STORED}"
    )))
}

fn add_read(selection: Selection, all: &mut Declaration) -> usize {
    let role = InputRole::Values(Blank::Zero);
    all.inputs.push(InputSpec { dtype: selection.dtype(), selection, role });
    all.inputs.len() - 1
}

/// The step tied it to the result that it takes. A signal axis is read whole, so it needs no tie.
fn tied_to_the_job(selection: &Selection, own: &Declaration, all: &Declaration) -> Selection {
    let (mut selection, [taken, input]) = (selection.clone(), [own, all].map(|it| &it.inputs[0]));
    for tie in selection.ties.iter_mut().flat_map(|ties| &mut ties.selected) {
        let place = tie.and_then(|axis| taken.selection.position_axes.binary_search(&axis).ok());
        *tie = place.map(|place| input.selection.position_axes[place]);
    }
    selection
}
