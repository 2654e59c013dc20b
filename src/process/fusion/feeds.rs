//! Where each input of a step comes from.
//!
//! The engine reads an array once, in its stored type and with 0 for what is missing. Each step
//! then gets it as it would alone.

use super::SetUpStep;
use crate::array::{Buffer, DType, convert};
use crate::error::{Context, Error, Result};
use crate::process::{Declaration, InputSpec};
use crate::source::{Selection, set_nan};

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
}

struct Change {
    name: String,
    from: DType,
    to: DType,
    /// The input of the chain that says which elements become NaN.
    gaps: Option<usize>,
}

impl Feed {
    fn plain(origin: Origin) -> Self {
        Self { origin, change: None, changed: Buffer::default() }
    }

    /// The input of the chain that it passes on unchanged.
    pub(super) fn as_read(&self) -> Option<usize> {
        match (self.origin, &self.change) {
            (Origin::Read(input), None) => Some(input),
            _ => None,
        }
    }

    pub(super) fn makes_a_copy(&self) -> bool {
        self.change.is_some()
    }

    /// `held` are the bytes at its origin, and `read` all inputs of the chain.
    pub(super) fn pass<'a>(&'a mut self, held: &'a [u8], read: &[&[u8]]) -> Result<&'a [u8]> {
        let Some(Change { name, from, to, gaps }) = &self.change else { return Ok(held) };
        let changed = self.changed.reuse(held.len() / from.size() * to.size());
        convert(*from, held, *to, changed).context(name)?;
        gaps.iter().for_each(|&gaps| set_nan(*to, changed, read[gaps]));
        Ok(changed)
    }
}

/// Adds to `all` what must be read for the step.
pub(super) fn feeds_of(
    step: &SetUpStep<'_>,
    first_is_physical: bool,
    all: &mut Declaration,
) -> Result<Vec<Feed>> {
    let (own, is_first) = (&step.declared, all.inputs.is_empty());
    let mut feeds: Vec<Feed> = Vec::new();
    for (index, spec) in own.inputs.iter().enumerate() {
        if let Some(of) = spec.flags_of {
            let Origin::Read(input) = feeds[of].origin else {
                unreachable!("a result lacks nothing")
            };
            feeds.push(Feed::plain(Origin::Read(gaps_of(input, all))));
            continue;
        }
        let origin = match (index, step.takes) {
            (0, Some(step)) => Origin::Step(step),
            (0, None) if !is_first => {
                check_values(step, first_is_physical).map(|()| Origin::Read(0))?
            }
            _ if own.user_flags == Some(index) => {
                let read = all.user_flags.unwrap_or_else(|| add_read(spec.selection.clone(), all));
                Origin::Read(*all.user_flags.insert(read))
            }
            (_, None) => Origin::Read(add_read(spec.selection.clone(), all)),
            (_, Some(_)) => Origin::Read(add_read(tied_to_the_job(&spec.selection, own, all), all)),
        };
        let wants_nan = spec.selection.missing.is_some()
            && !own.missing_is_zero
            && spec.dtype.part().is_float();
        let gaps = match origin {
            Origin::Read(input) if wants_nan => Some(gaps_of(input, all)),
            _ => None,
        };
        let (name, from, to) =
            (spec.selection.source.info().path.to_string(), spec.held_type(), spec.dtype);
        let change = (from != to || wants_nan).then_some(Change { name, from, to, gaps });
        feeds.push(Feed { change, ..Feed::plain(origin) });
    }
    Ok(feeds)
}

fn check_values(step: &SetUpStep<'_>, first_is_physical: bool) -> Result<()> {
    let source = &step.declared.inputs[0].selection.source;
    let is_plain = !source.about().is_unpacked
        && source.about().declared.phrases(source.info().dtype).is_empty();
    if step.is_physical == first_is_physical || is_plain {
        return Ok(());
    }
    Err(Error::usage(
        "it shares its input with a step that wants other values; choose for both, with --values \
         physical or --values stored",
    ))
}

fn add_read(selection: Selection, all: &mut Declaration) -> usize {
    all.inputs.push(InputSpec { dtype: selection.dtype(), selection, flags_of: None });
    all.inputs.len() - 1
}

fn gaps_of(input: usize, all: &mut Declaration) -> usize {
    all.flags_of(input).unwrap_or_else(|| {
        let selection = all.inputs[input].selection.clone();
        all.inputs.push(InputSpec { selection, dtype: DType::Bool, flags_of: Some(input) });
        all.inputs.len() - 1
    })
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
