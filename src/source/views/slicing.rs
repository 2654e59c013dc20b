//! NumPy-style slices, such as `0:10,:,::2`.

use std::fmt;
use std::ops::Range;

use crate::error::{Error, Result};
use crate::option::names::SELECT;
use crate::source::Span;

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

/// Applies `text` to `shape` by NumPy's rules, and returns a slice for every axis.
pub(crate) fn resolve(text: &str, shape: &[usize]) -> Result<Vec<AxisSlice>> {
    resolve_as(&SELECT.to_string(), text, shape)
}

/// Errors call the slice `what`.
pub(in crate::source) fn resolve_as(
    what: &str,
    text: &str,
    shape: &[usize],
) -> Result<Vec<AxisSlice>> {
    let bare = text.trim();
    let bare = bare.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(bare);
    let items = bare.trim().split_terminator(',').map(|item| {
        parse_item(item).ok_or_else(|| {
            let forms = "INDEX, START:STOP, START:STOP:STEP with a step other than 0, or ...";
            Error::usage(format!("{what}: '{item}' is not {forms}"))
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
            SliceItem::Range(range) => slices.push(resolve_range(range, shape[axis] as isize)),
            SliceItem::Index(index) => {
                let len = shape[axis];
                let first = wrap_index(index, len).ok_or_else(|| {
                    Error::input(format!(
                        "{what}: index {index} is outside axis {axis}, of length {len}"
                    ))
                })?;
                slices.push(AxisSlice { first, step: 1, len: 1, dropped: true });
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

fn resolve_range([start, stop, step]: [Option<isize>; 3], len: isize) -> AxisSlice {
    let step = step.unwrap_or(1);
    let (low, high) = if step > 0 { (0, len) } else { (-1, len - 1) };
    let bound = |index: isize| if index < 0 { index + len } else { index }.clamp(low, high);
    let (from, to) = if step > 0 { (low, high) } else { (high, low) };
    let (start, stop) = (start.map_or(from, bound), stop.map_or(to, bound));
    match (((stop - start) * step.signum()).max(0) as usize).div_ceil(step.unsigned_abs()) {
        0 => AxisSlice::all(0),
        len => AxisSlice {
            first: start as usize,
            step: if len == 1 { 1 } else { step },
            len,
            dropped: false,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelled(text: &str, shape: &[usize]) -> String {
        let slices = resolve(text, shape).unwrap();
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
        let error = |text| resolve(text, &[5, 4]).unwrap_err().to_string();
        assert!(error("1:2:0").contains("'1:2:0'"));
        assert!(error("1,,2").contains("''"));
        assert!(error("1,2,3").contains("3 axes"));
        assert!(error(":,-5").contains("index -5 is outside axis 1"));
    }
}
