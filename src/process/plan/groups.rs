//! The groups of `--by`, for a process that needs to know them.

use std::fmt;
use std::sync::Arc;

use ndarray::Dimension;

use super::Plan;
use crate::array::{Element, Region};
use crate::error::Result;
use crate::process::Input;
use crate::source::{self, ArrayPath, NO_GROUP, Sight};

/// The groups that the user's labels make of the positions, numbered as the labels are sorted.
#[derive(Clone)]
pub struct Groups(pub(crate) Arc<source::Groups>);

impl Groups {
    /// How many labels there are, which is at least 1.
    pub fn count(&self) -> usize {
        self.0.count()
    }

    /// The group of a position, which has an index for each position axis. `None` if it has no label.
    pub fn of(&self, position: &[usize]) -> Option<usize> {
        let alone = Region { start: position.to_vec(), shape: vec![1; position.len()] };
        Some(self.0.of_positions(&alone)[0]).filter(|&it| it != NO_GROUP).map(|it| it as usize)
    }

    /// A group's label as a message would name it, such as `month 3`.
    pub fn label(&self, group: usize) -> String {
        self.0.label_text(group)
    }
}

impl fmt::Debug for Groups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} groups by {}", self.count(), self.0.name())
    }
}

impl Plan<'_> {
    /// The groups of `--by`, if the job has labels over this process's positions. Few processes
    /// need them, since the engine keeps every reduction and summary for each group.
    pub fn groups(&mut self) -> Result<Option<Groups>> {
        self.declared.knows_groups = true;
        let groups = self.reading.groups()?;
        // It can tell every position's label, and those may change while the shape stays.
        if let (Some(_), Some(labels)) = (&groups, self.reading.labels()) {
            self.seen().note(Sight::Extent);
            self.seen().note_values("the labels", format!("{labels:?}").as_bytes());
        }
        Ok(groups.map(Groups))
    }

    /// As [`Plan::aligned`], for an array with a row for each label, such as a climatology. The hook
    /// gets at each position the row of its label. `labels` is anything that `--by` takes.
    ///
    /// The rows lie along the axis that is named as the labels are, or else the first, and its
    /// coordinate says whose each is. Without one they are those of the labels that occur, sorted.
    ///
    /// ```
    /// # use shardwise::prelude::*;
    /// # fn setup(plan: &mut Plan<'_>, path: &ArrayPath) -> Result<()> {
    /// let days: Input<f32, Ix3> = plan.positions()?; // (time, lat, lon)
    /// let usual: Input<f32, Ix3> = plan.aligned_by(path, &"time.month".into())?; // of (12, lat, lon)
    /// # Ok(())
    /// # }
    /// ```
    pub fn aligned_by<T: Element, D: Dimension>(
        &mut self,
        path: &ArrayPath,
        labels: &ArrayPath,
    ) -> Result<Input<T, D>> {
        self.domain()?;
        self.add_input(self.reading.aligned_by(path, labels)?)
    }
}
