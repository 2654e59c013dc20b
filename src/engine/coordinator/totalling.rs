//! Getting a complete pass's sums to the `finish` hook, wherever they lie.

use super::Coordinator;
use crate::engine::finishing::{GroupFinishing, GroupSource};
use crate::engine::{Finished, Prepared};
use crate::error::Result;
use crate::output::merge::Merged;
use crate::output::sums::{HeldSums, StoredGroups};
use crate::output::{Damage, StopCheck, Survey};
use crate::reduce::Accumulator;

pub(super) enum Sums<'s> {
    Held(&'s HeldSums),
    Folded(Accumulator),
    /// Rank 0 adds them up as it finishes them.
    OfGroups(StoredGroups<'s>),
}

#[derive(Clone, Copy)]
pub(super) struct FinishingPlan {
    threads: usize,
    /// Of groups, side by side.
    windows: usize,
}

impl Coordinator<'_, '_, '_> {
    /// The inner error is what has kept the ranks from it.
    pub(super) fn sums<'s>(
        &mut self,
        survey: &'s Survey<'_>,
        held: Option<&'s HeldSums>,
    ) -> Result<Result<Sums<'s>, Merged>> {
        Ok(match (held, survey.manifest.layout.groups) {
            (Some(held), _) => Ok(Sums::Held(held)),
            (None, None) => self.ranks.fold(survey)?.map(Sums::Folded),
            (None, Some(_)) => {
                StoredGroups::open(survey)?.map(Sums::OfGroups).map_err(Merged::Damaged)
            }
        })
    }

    pub(super) fn finishing_plan(&self, survey: &Survey<'_>, holds: bool) -> Result<FinishingPlan> {
        let (layout, share) = (&survey.manifest.layout, &self.preflight.shares[0]);
        let (needs, plans) = self.preflight.memory(layout)?;
        let windows = needs.finishing_windows(share.budget_bytes, layout.grid.unit_count(), holds);
        Ok(FinishingPlan { threads: plans[0].threads, windows: windows.min(share.threads) })
    }
}

impl Sums<'_> {
    /// `None` if it was stopped.
    pub(super) fn finish(
        &self,
        job: &Prepared<'_>,
        survey: &Survey<'_>,
        FinishingPlan { threads, windows }: FinishingPlan,
        is_stopped: StopCheck<'_>,
    ) -> Result<Option<Finished>> {
        let (layout, paths) = (&survey.manifest.layout, Some(survey.paths));
        let reduced = survey.paths.reduced();
        let of_all = |sums| {
            job.finish((layout, Some(&reduced)), sums, survey.counts().done, threads).map(Some)
        };
        let source = match self {
            Self::Folded(sums) => return of_all((sums, false)),
            Self::Held(held) if layout.groups.is_none() => {
                return of_all((&held.sums.0[&0].sums, true));
            }
            Self::Held(held) => GroupSource::Memory(&held.sums),
            Self::OfGroups(stored) => GroupSource::Files(stored),
        };
        GroupFinishing { job, layout, source, paths, threads, windows, is_stopped }.run()
    }

    /// What an error in finishing came from, if that was damage.
    pub(super) fn take_damage(&self) -> Option<Damage> {
        if let Self::OfGroups(stored) = self { stored.take_damage() } else { None }
    }
}
