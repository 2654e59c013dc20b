//! A result averaged down to the points of the picture, in memory that does not grow with it.

use super::results::ValueBox;
use super::view::{Drawn, View};
use crate::array::unravel;
use crate::output::position_status::{DONE, FAILED, MASKED, PENDING};

/// What a point shows in place of a value. Where several meet in a point, the last here wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mark {
    Masked,
    /// Only on the status map.
    Done,
    NotFinite,
    Pending,
    Failed,
}

#[derive(Clone, Copy, Default)]
struct Bin {
    sum: f64,
    count: u64,
    mark: Option<Mark>,
}

pub(super) struct Bins<'a> {
    view: &'a View<'a>,
    pub columns: usize,
    pub rows: usize,
    bins: Vec<Bin>,
    not_finite: u64,
}

impl<'a> Bins<'a> {
    pub(super) fn new(view: &'a View<'a>) -> Self {
        let [columns, rows] = [view.x, view.y].map(|drawn| drawn.map_or(1, Drawn::bins));
        let bins = vec![Bin::default(); view.panels * rows * columns];
        Self { view, columns, rows, bins, not_finite: 0 }
    }

    /// How far the stored `index` along `axis` moves in the bins. What is left out lies past the end.
    fn offset(&self, axis: usize, index: usize) -> usize {
        let Some(index) = self.view.shown.slices[axis].picked(index) else {
            return self.bins.len();
        };
        match (self.view.x, self.view.y) {
            (Some(x), _) if x.index == axis => index / x.step,
            (_, Some(y)) if y.index == axis => index / y.step * self.columns,
            _ if self.view.sheet == Some(axis) => index * self.rows * self.columns,
            _ => 0,
        }
    }

    pub(super) fn add(&mut self, ValueBox { region, values, status, status_steps }: ValueBox<'_>) {
        let (last, outer) = (region.shape.len().checked_sub(1), region.shape.len().max(1) - 1);
        let along_row: Vec<_> = match last {
            Some(axis) => region.range(axis).map(|index| self.offset(axis, index)).collect(),
            None => vec![0],
        };
        let status_step = last.map_or(0, |axis| status_steps[axis]);
        for (row, values) in values.chunks(along_row.len()).enumerate() {
            let (mut first_bin, mut first_status) = (0, 0);
            for (axis, index) in unravel(row, &region.shape[..outer]).into_iter().enumerate() {
                first_bin += self.offset(axis, region.start[axis] + index);
                first_status += index * status_steps[axis];
            }
            for (at, (&value, offset)) in values.iter().zip(&along_row).enumerate() {
                let Some(bin) = self.bins.get_mut(first_bin + offset) else { continue };
                let mark = match status[first_status + at * status_step] {
                    DONE if self.view.shown.is_status => Mark::Done,
                    DONE if value.is_finite() => {
                        (bin.sum, bin.count) = (bin.sum + value, bin.count + 1);
                        continue;
                    }
                    PENDING => Mark::Pending,
                    FAILED => Mark::Failed,
                    MASKED => Mark::Masked,
                    _ => Mark::NotFinite,
                };
                self.not_finite += u64::from(mark == Mark::NotFinite);
                bin.mark = bin.mark.max(Some(mark));
            }
        }
    }

    /// A panel's points in C order: the mean of the finite values, or why there are none.
    pub(super) fn points(&self, panel: usize) -> Vec<Result<f64, Mark>> {
        let point = |bin: &Bin| match bin.sum / bin.count as f64 {
            _ if bin.count == 0 => Err(bin.mark.unwrap_or(Mark::Pending)),
            mean if mean.is_finite() => Ok(mean),
            _ => Err(Mark::NotFinite),
        };
        let len = self.rows * self.columns;
        self.bins[panel * len..][..len].iter().map(point).collect()
    }

    pub(super) fn note(&self) -> Option<String> {
        let count = self.not_finite;
        (count > 0).then(|| format!("without {count} value(s) that are missing, NaN or infinite"))
    }
}
