//! Units of whole series: each element of the signal, at all positions.

use std::sync::Arc;

use ndarray::{Ix1, Ix2};

use super::Plan;
use crate::array::{Buffer, Element, Region, bytes_of, nonzero};
use crate::error::{Error, Result};
use crate::option::names::ALSO;
use crate::process::{Domain, Input, Output, OutputForm, Summary};
use crate::source::{NO_GROUP, Sight};

/// What [`Plan::series`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Series<T> {
    /// A row for each series, with its value at every position in C order, masked or not.
    pub values: Input<T, Ix2>,
    /// For each group of `--by`, the rising indices in a row of its positions that are not masked.
    /// A job without labels has one group.
    pub groups: Arc<Vec<Vec<u32>>>,
}

/// Series.
impl Plan<'_> {
    /// The lengths of the input's position axes, and of its signal axes, for a process that chooses
    /// its units by those.
    pub fn input_shapes(&self) -> Result<[Vec<usize>; 2]> {
        self.seen().note(Sight::Extent);
        self.reading.main().map(|main| [main.position_shape(), main.signal_shape()])
    }

    /// Whether another step gets the same units, by `--also`. They must then be positions.
    pub fn shares_units(&self) -> bool {
        self.reading.inputs.output.shares_units
    }

    /// Each unit is some series, where a series is one element of the signal at all positions. It
    /// suits what cannot be added up from parts, such as a median. Chunks that lie the other way
    /// are re-sliced.
    ///
    /// From here on a series takes the part of a position: in the hook's rows, the input's handle,
    /// the status and the unit size. So the hook itself must keep to [`Series::groups`].
    /// It can have no aligned inputs.
    ///
    /// ```
    /// # use shardwise::prelude::*;
    /// # fn setup(plan: &mut Plan<'_>) -> Result<()> {
    /// let series = plan.series::<f32>()?;
    /// let quartiles: Output<f32, Ix2> = plan.series_output("quartiles", [3])?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn series<T: Element>(&mut self) -> Result<Series<T>> {
        if self.shares_units() {
            return Err(Error::usage(format!("whole series cannot share a pass ({ALSO})")));
        }
        self.set_domain(Domain::Positions)?;
        let main = self.reading.main()?.clone();
        let positions = Region::whole(&main.position_shape());
        if u32::try_from(positions.len()).is_err() {
            return Err(Error::input("a series of over 2³² positions is too long to take whole"));
        }
        let values = self.add_input(main.crosswise())?;
        for input in &mut self.declared.inputs {
            if input.selection.is_signal == main.is_signal {
                input.selection = input.selection.crosswise();
            }
        }
        self.declared.series = Some(Default::default());
        self.declared.knows_groups = true;
        let (groups, mask) = (self.reading.groups()?, self.reading.mask()?);
        let groups = self.shared("the positions of each group", |plan| {
            plan.reserve_memory(positions.len() * 3 * size_of::<u32>());
            let (mut stored, mut is_wanted) = (Buffer::default(), vec![true; positions.len()]);
            if let Some(mask) = mask {
                mask.read(&positions, stored.reuse(positions.len() * mask.dtype().size()), 1)?;
                nonzero(mask.dtype(), &stored, &mut is_wanted);
            }
            let mut members = vec![Vec::new(); groups.as_ref().map_or(1, |it| it.count())];
            let of_positions = groups.map(|it| it.of_positions(&positions));
            for at in (0..positions.len()).filter(|&at| is_wanted[at]) {
                match of_positions.as_ref().map_or(0, |groups| groups[at]) {
                    NO_GROUP => {}
                    group => members[group as usize].push(at as u32),
                }
            }
            for (group, members) in members.iter().enumerate() {
                plan.seen().note_values(&format!("group {group}"), bytes_of::<u32>(members));
            }
            Ok(members)
        })?;
        let counts = groups.iter().map(|members| members.len() as u64).collect();
        self.declared.series.get_or_insert_default().counts = counts;
        Ok(Series { values, groups })
    }

    /// A result with an array of shape `item` for each [series](Plan::series) and group. Its axes
    /// are the groups' if the job has labels, then the item's, and then the signal's.
    ///
    /// The hook's view has a row for each series, with one group's item after another.
    pub fn series_output<T: Element>(
        &mut self,
        name: &str,
        item: impl AsRef<[usize]>,
    ) -> Result<Output<T, Ix2>> {
        if self.declared.series.is_none() {
            return Err(Error::new(format!("'{name}' needs Plan::series")));
        }
        let (groups, item) = (self.reading.groups()?.map(|it| it.count()), item.as_ref().to_vec());
        let form = OutputForm::OfSeries { groups, item };
        let leading = form.leading_shape();
        self.add_output(name, form, Some(leading))
    }

    /// A [summary](Plan::summary) with the axes of a [`series_output`](Plan::series_output), for a
    /// process that adds its series up from units of positions. If the process has no result for
    /// each position, the next step of a chain takes the first of these.
    ///
    /// `finish` sees it flat, with all series for each element of `item` in turn.
    pub fn series_summary<T: Element>(
        &mut self,
        name: &str,
        item: impl AsRef<[usize]>,
    ) -> Result<Summary<T, Ix1>> {
        let signal = self.reading.main()?.signal_shape();
        let summary = self.summary(name, [item.as_ref(), &signal].concat())?;
        self.describe(&summary).axes_like_signal()?;
        self.declared.series_summary.get_or_insert(self.declared.summaries.len() - 1);
        Ok(summary)
    }
}
