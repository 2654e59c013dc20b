//! Which axes of a result are drawn, which makes a sheet of panels, and which are averaged away.

use super::shown_array::{Axis, ShownArray};
use crate::error::{Error, Result};

/// An axis without labels makes a sheet only if it is this short.
const MAX_UNLABELLED_PANELS: usize = 32;
const MAX_PANELS: usize = 64;
/// Far more than a line has pixels, so that a spectrum's narrow peaks keep their heights.
const MAX_LINE_POINTS: usize = 1 << 14;

/// An axis of the picture, where each bin stands for `step` indices.
#[derive(Clone, Copy)]
pub(super) struct Drawn<'a> {
    pub index: usize,
    pub axis: &'a Axis,
    pub step: usize,
}

impl Drawn<'_> {
    pub(super) fn bins(self) -> usize {
        self.axis.len.div_ceil(self.step)
    }
}

pub(super) struct View<'a> {
    pub shown: &'a ShownArray,
    /// `None` for a single value.
    pub x: Option<Drawn<'a>>,
    /// `None` for a line too.
    pub y: Option<Drawn<'a>>,
    /// The axis that has a panel for each index.
    pub sheet: Option<usize>,
    pub panels: usize,
    /// The most pixels that a panel's data take, across or down.
    pub side: usize,
}

impl<'a> View<'a> {
    pub(super) fn new(shown: &'a ShownArray, asked: &[isize]) -> Result<Self> {
        let axes = &shown.axes;
        let (positions, items): (Vec<_>, Vec<_>) =
            (0..axes.len()).filter(|&at| axes[at].len > 1).partition(|&at| axes[at].is_position);
        let asked = resolve(shown, asked)?;
        let named =
            (0..axes.len()).rfind(|&at| !axes[at].is_position && !axes[at].labels.is_empty());
        // One line of each frame of a stack makes a picture, such as a sinogram.
        let is_cut_frame =
            positions.len() == 1 && axes.iter().filter(|it| !it.is_position).count() > 1;
        let short = match items[..] {
            _ if is_cut_frame && shown.selected.is_some() => None,
            [only] if axes[only].len <= MAX_UNLABELLED_PANELS => Some(only),
            _ => None,
        };
        let has_more = |sheet| positions.iter().chain(&items).any(|&at| at != sheet);
        let sheet = named.or(short).filter(|&at| has_more(at) && !asked.contains(&at));
        let items: Vec<_> = items.iter().copied().filter(|&at| Some(at) != sheet).collect();
        let drawn = match (&positions[..], &items[..]) {
            _ if !asked.is_empty() => asked,
            ([.., y, x], _) | (_, [.., y, x]) | ([y], [x]) => vec![*y, *x],
            ([x], []) | ([], [x]) => vec![*x],
            ([], []) => vec![],
        };

        let panels = sheet.map_or(1, |at| axes[at].len.min(MAX_PANELS));
        let side = match panels {
            1 => 800,
            2..=4 => 520,
            5..=9 => 400,
            10..=25 => 290,
            _ => 200,
        };
        let is_line = drawn.len() == 1 && !shown.is_status;
        let most = if is_line { MAX_LINE_POINTS } else { side };
        let mut drawn = drawn.into_iter().rev().map(|index| Drawn {
            index,
            axis: &axes[index],
            step: axes[index].len.div_ceil(most),
        });
        Ok(Self { shown, x: drawn.next(), y: drawn.next(), sheet, panels, side })
    }

    pub(super) fn label(&self, panel: usize) -> Option<String> {
        let axis = &self.shown.axes[self.sheet?];
        Some(axis.labels.get(panel).cloned().unwrap_or_else(|| format!("{}: {panel}", axis.name)))
    }

    /// How the picture differs from the array.
    pub(super) fn notes(&self) -> Vec<String> {
        let (shown, mut notes) = (self.shown, Vec::new());
        let how = if shown.is_status { "worst" } else { "mean" };
        if shown.dtype.is_complex() {
            notes.push("magnitude of the complex values".into());
        }
        let drawn: Vec<_> = [self.y, self.x].into_iter().flatten().collect();
        let is_shown = |at| self.sheet == Some(at) || drawn.iter().any(|it| it.index == at);
        let hidden = shown.axes.iter().enumerate();
        let hidden = hidden.filter(|&(at, axis)| axis.len > 1 && !is_shown(at));
        let hidden: Vec<_> = hidden.map(|(_, it)| format!("{} ({})", it.name, it.len)).collect();
        if !hidden.is_empty() {
            notes.push(format!("{how} over {}", hidden.join(" and ")));
        }
        if drawn.iter().any(|it| it.step > 1) {
            let steps: Vec<_> = drawn.iter().map(|it| it.step.to_string()).collect();
            notes.push(format!("each point is the {how} of {}", steps.join(" × ")));
        }
        if let Some(len) = self.sheet.map(|at| shown.axes[at].len).filter(|&n| n > self.panels) {
            notes.push(format!("the first {} of {len} panels", self.panels));
        }
        notes
    }
}

fn resolve(shown: &ShownArray, asked: &[isize]) -> Result<Vec<usize>> {
    let count = shown.axes.len();
    let index = |&axis: &isize| {
        (if axis < 0 { count } else { 0 }).checked_add_signed(axis).filter(|&at| at < count)
    };
    match asked.iter().map(index).collect::<Option<Vec<_>>>() {
        Some(axes) if axes.len() < 2 || axes.len() == 2 && axes[0] != axes[1] => Ok(axes),
        _ => Err(Error::usage(format!(
            "--axes takes one or two different axes of '{}', which has {count}",
            shown.name
        ))),
    }
}
