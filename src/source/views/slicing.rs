//! NumPy-style slices, such as `0:10,:,::2`, and those by an axis's name, such as `lat=-30:30`.

use std::fmt;
use std::ops::Range;

use super::by_label;
use super::quoting::{self, unquoted};
use crate::error::{Context, Error, Result};
use crate::option::names::SELECT;
use crate::source::{ArrayDescription, ArrayLabels, Span};

/// After an axis's name, it says that indices follow and not labels.
const INDEX: &str = ".index";
const FORMS: &str = "INDEX, START:STOP, or START:STOP:STEP with a step other than 0";

/// The indices that a slice picks from one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct AxisSlice {
    pub first: usize,
    pub step: isize,
    pub len: usize,
    /// It was a bare index, which removes the axis.
    pub dropped: bool,
}

impl AxisSlice {
    pub(crate) fn all(len: usize) -> Self {
        Self { first: 0, step: 1, len, dropped: false }
    }

    /// Every `step`th of `indices`, from their end if that is negative.
    pub(super) fn stepping(indices: Range<usize>, step: isize) -> Self {
        let first = if step > 0 { indices.start } else { indices.end.saturating_sub(1) };
        match indices.len().div_ceil(step.unsigned_abs()) {
            0 => Self::all(0),
            len => Self { first, step: if len == 1 { 1 } else { step }, len, dropped: false },
        }
    }

    /// Several axes' slices, as they are written between brackets.
    pub(crate) fn text_of(slices: &[Self]) -> String {
        slices.iter().map(Self::to_string).collect::<Vec<_>>().join(",")
    }

    /// Which picked element the stored `index` is, if any.
    pub(crate) fn picked(&self, index: usize) -> Option<usize> {
        let distance = index as isize - self.first as isize;
        let place = usize::try_from(distance / self.step).ok()?;
        (distance % self.step == 0 && place < self.len).then_some(place)
    }

    /// The stored indices of some picked elements, rising. There is at least one.
    pub(crate) fn span(&self, picked: Range<usize>) -> Span {
        let start = self.stored(picked.start).min(self.stored(picked.end - 1));
        Span { start, step: self.step.unsigned_abs(), len: picked.len() }
    }

    /// The least range that holds all that it picks, which is not nothing.
    pub(crate) fn hull(&self) -> Range<usize> {
        let Span { start, step, len } = self.span(0..self.len);
        start..start + (len - 1) * step + 1
    }

    /// How many picked elements, from `index` on, lie in one stored chunk of this length.
    pub(super) fn left_in_chunk(&self, index: usize, chunk: usize) -> usize {
        let place = self.stored(index) % chunk;
        let room = if self.step > 0 { chunk - place } else { place + 1 };
        room.div_ceil(self.step.unsigned_abs()).min(self.len - index)
    }

    /// The stored index of picked element `index`.
    pub(crate) fn stored(&self, index: usize) -> usize {
        self.first.wrapping_add_signed(index as isize * self.step)
    }
}

/// One spelling for all slices that pick the same indices.
impl fmt::Display for AxisSlice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (first, step) = (self.first, self.step);
        let stop = first as isize + (self.len as isize - 1) * step + step.signum();
        match step {
            _ if self.dropped => write!(f, "{first}"),
            1 => write!(f, "{first}:{stop}"),
            _ if stop < 0 => write!(f, "{first}::{step}"),
            _ => write!(f, "{first}:{stop}:{step}"),
        }
    }
}

enum SliceItem {
    Ellipsis,
    Index(isize),
    Range([Option<isize>; 3]),
}

fn parse_item(text: &str) -> Option<SliceItem> {
    let number = |text: &str| match text.trim() {
        "" => Some(None),
        digits => digits.parse().ok().map(Some),
    };
    if text.trim() == "..." {
        return Some(SliceItem::Ellipsis);
    }
    match text.split(':').map(number).collect::<Option<Vec<_>>>()?[..] {
        [index] => index.map(SliceItem::Index),
        [start, stop] => Some(SliceItem::Range([start, stop, None])),
        [start, stop, step] if step != Some(0) => Some(SliceItem::Range([start, stop, step])),
        _ => None,
    }
}

/// Applies `text` to an array of `shape`, and returns a slice for every axis. Only a name in it has
/// the array's labels read.
pub(crate) fn resolve(
    text: &str,
    shape: &[usize],
    array: &ArrayDescription,
) -> Result<Vec<AxisSlice>> {
    resolve_as(&SELECT.to_string(), text, shape, array)
}

/// Errors call the slice `what`.
pub(in crate::source) fn resolve_as(
    what: &str,
    text: &str,
    shape: &[usize],
    array: &ArrayDescription,
) -> Result<Vec<AxisSlice>> {
    let bare = text.trim();
    let bare = bare.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(bare);
    let (by_place, named) = split_named(bare.trim());
    let mut slices = resolve_by_place(what, &by_place, shape)?;
    let mut is_taken =
        Vec::from_iter(slices.iter().zip(shape).map(|(it, &len)| *it != AxisSlice::all(len)));
    for (name, text) in named {
        let (axis, slice) = resolve_named(&name, &text, shape, array.labels()).context(what)?;
        if std::mem::replace(&mut is_taken[axis], true) {
            let name = array.labels().axis_name(axis);
            return Err(Error::usage(format!("{what} cuts the axis '{name}' twice")));
        }
        slices[axis] = slice;
    }
    Ok(slices)
}

/// The items before the first name, and then each name with what follows its `=`. A comma that no
/// name follows is part of a label.
fn split_named(text: &str) -> (Vec<&str>, Vec<(String, String)>) {
    let (mut by_place, mut named) = (Vec::new(), Vec::<(String, String)>::new());
    let mut items = quoting::split(text, ',');
    items.pop_if(|last| last.is_empty());
    for item in items {
        match (&quoting::split(item, '=')[..], named.last_mut()) {
            ([name, _, ..], _) => named.push((unquoted(name), item[name.len() + 1..].into())),
            (_, Some((_, label))) => *label += &format!(",{item}"),
            (_, None) => by_place.push(item),
        }
    }
    (by_place, named)
}

fn resolve_named(
    name: &str,
    text: &str,
    shape: &[usize],
    labels: &ArrayLabels,
) -> Result<(usize, AxisSlice)> {
    let found = labels.axis_named(name, shape.len());
    let (axis, coordinate, takes_indices) = match (found, name.strip_suffix(INDEX)) {
        (Err(_), Some(name)) => (labels.axis_named(name, shape.len())?.0, None, true),
        (found, _) => found.map(|(axis, coordinate)| (axis, coordinate, false))?,
    };
    let slice = match (coordinate, labels.warnings.first(), parse_item(text)) {
        (Some(coordinate), ..) => by_label::resolve(text, coordinate),
        // Labels must not pass for indices because their coordinate has been left out.
        (_, Some(warning), _) if !takes_indices => Err(Error::input(format!(
            "it has no labels that can be read ({warning}). For indices, name it '{name}{INDEX}'"
        ))),
        (.., Some(SliceItem::Index(index))) => resolve_index(index, axis, shape[axis]),
        (.., Some(SliceItem::Range(range))) => match resolve_range(range, shape[axis]) {
            AxisSlice { len: 0, .. } => {
                Err(Error::input(format!("{text} takes none of its {} indices", shape[axis])))
            }
            slice => Ok(slice),
        },
        _ if takes_indices => Err(Error::usage(format!("'{text}' is not {FORMS}"))),
        _ => Err(Error::input(format!("it has no labels, and '{text}' is not {FORMS}"))),
    };
    Ok((axis, slice.with_context(|| format!("along '{name}'"))?))
}

/// By NumPy's rules.
fn resolve_by_place(what: &str, items: &[&str], shape: &[usize]) -> Result<Vec<AxisSlice>> {
    let items = items.iter().map(|item| {
        parse_item(item).ok_or_else(|| {
            Error::usage(format!("{what}: '{item}' is not {FORMS}, nor ..., nor NAME=LABELS"))
        })
    });
    let items = items.collect::<Result<Vec<_>>>()?;
    let ellipses = items.iter().filter(|item| matches!(item, SliceItem::Ellipsis)).count();
    if ellipses > 1 {
        return Err(Error::usage(format!("{what}: only one '...' is allowed")));
    }
    let named = items.len() - ellipses;
    let Some(unnamed) = shape.len().checked_sub(named) else {
        return Err(Error::input(format!(
            "{what} names {named} axes, but there are {}",
            shape.len()
        )));
    };
    let mut slices = Vec::new();
    for item in items {
        let axis = slices.len();
        match item {
            SliceItem::Ellipsis => {
                slices.extend(shape[axis..][..unnamed].iter().copied().map(AxisSlice::all))
            }
            SliceItem::Range(range) => slices.push(resolve_range(range, shape[axis])),
            SliceItem::Index(index) => {
                slices.push(resolve_index(index, axis, shape[axis]).context(what)?)
            }
        }
    }
    slices.extend(shape[slices.len()..].iter().copied().map(AxisSlice::all));
    Ok(slices)
}

/// An index in `0..len`, where negative ones count from the end.
pub(crate) fn wrap_index(index: isize, len: usize) -> Option<usize> {
    (if index < 0 { len } else { 0 }).checked_add_signed(index).filter(|&index| index < len)
}

fn resolve_index(index: isize, axis: usize, len: usize) -> Result<AxisSlice> {
    let outside = || Error::input(format!("index {index} is outside axis {axis}, of length {len}"));
    Ok(AxisSlice {
        first: wrap_index(index, len).ok_or_else(outside)?,
        step: 1,
        len: 1,
        dropped: true,
    })
}

fn resolve_range([start, stop, step]: [Option<isize>; 3], len: usize) -> AxisSlice {
    let (step, len) = (step.unwrap_or(1), len as isize);
    let (low, high) = if step > 0 { (0, len) } else { (-1, len - 1) };
    let bound = |index: isize| if index < 0 { index + len } else { index }.clamp(low, high);
    let (from, to) = if step > 0 { (low, high) } else { (high, low) };
    let (start, stop) = (start.map_or(from, bound), stop.map_or(to, bound));
    let indices = if step > 0 { start..stop } else { stop + 1..start + 1 };
    AxisSlice::stepping(indices.start as usize..indices.end as usize, step)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelled(text: &str, shape: &[usize]) -> String {
        let slices = resolve(text, shape, &ArrayDescription::default()).unwrap();
        slices.iter().map(AxisSlice::to_string).collect::<Vec<_>>().join(",")
    }

    #[test]
    fn slices_follow_numpy() {
        assert_eq!(spelled("2:, -1", &[5, 4, 3]), "2:5,3,0:3");
        assert_eq!(spelled("[..., 1:100:2]", &[5, 4, 7]), "0:5,0:4,1:6:2");
        assert_eq!(spelled("::-1,8:2:-3,3:1,-100:1", &[5, 10, 4, 4]), "4::-1,8:4:-3,0:0,0:1");
    }

    #[test]
    fn nonsense_is_named() {
        let error =
            |text| resolve(text, &[5, 4], &ArrayDescription::default()).unwrap_err().to_string();
        assert!(error("1:2:0").contains("'1:2:0'"));
        assert!(error("1,,2").contains("''"));
        assert!(error("1,2,3").contains("3 axes"));
        assert!(error(":,-5").contains("index -5 is outside axis 1"));
    }
}
