//! How each rank will use its memory in a pass, and what to say where that is too little.

use super::Preflight;
use crate::cluster::Share;
use crate::engine::Prepared;
use crate::error::{Error, ErrorKind, Result};
use crate::option::names::{OVERWRITE, UNIT_SIZE};
use crate::option::use_fewer_ranks;
use crate::output::ResultLayout;
use crate::schedule::{MemoryNeeds, MemoryPlan};
use crate::spec::JobOptions;

impl Preflight<'_, '_> {
    /// Rank 0 keeps books on all units, and the others on their share.
    fn units_kept(&self, layout: &ResultLayout, rank: usize) -> usize {
        layout.grid.unit_count() / if rank == 0 { 1 } else { self.shares.len() }
    }

    /// Each rank's use of its memory.
    pub(in crate::engine) fn memory(
        &self,
        layout: &ResultLayout,
    ) -> Result<(MemoryNeeds, Vec<MemoryPlan>)> {
        let needs = memory_needs(self.job, self.options, layout)?;
        let needs = self.placement.iter().fold(needs, MemoryNeeds::with_placement);
        let plans = (0..self.shares.len()).map(|rank| {
            plan_memory(&needs, (&self.shares, self.is_fresh), rank, self.units_kept(layout, rank))
        });
        let plans = plans.collect::<Result<_>>()?;
        Ok((needs, plans))
    }

    /// What the ranks have for checking and merging, during which the bookkeeping stays in memory.
    pub(in crate::engine) fn shares_for_tasks(&self, layout: &ResultLayout) -> Result<Vec<Share>> {
        let needs = memory_needs(self.job, self.options, layout)?;
        let mut shares = self.shares.clone();
        for (rank, Share { budget_bytes, .. }) in shares.iter_mut().enumerate() {
            *budget_bytes = needs.without_bookkeeping(*budget_bytes, self.units_kept(layout, rank));
        }
        Ok(shares)
    }
}

pub(super) fn memory_needs(
    job: &Prepared<'_>,
    options: &JobOptions,
    layout: &ResultLayout,
) -> Result<MemoryNeeds> {
    let multiplier = options.memory_multiplier.unwrap_or(job.declared.memory_multiplier);
    crate::spec::check_multiplier(multiplier)?;
    Ok(MemoryNeeds::new(
        &job.declared,
        job.declared.mask.as_ref(),
        layout,
        multiplier,
        options.compression,
    ))
}

/// Ranks that exchange large sums are larger after a pass than before it. A job should not get
/// through its first pass, only to be refused in the next.
pub(super) fn check_room_to_grow(needs: &MemoryNeeds, share: &Share, units: usize) -> Result<()> {
    const MOST_GROWTH_BYTES: u64 = 12 << 20;
    let growth = needs.all_sums_bytes().min(MOST_GROWTH_BYTES);
    let grown = Share {
        margin_bytes: share.margin_bytes + growth,
        budget_bytes: share.budget_bytes.saturating_sub(growth),
        ..share.clone()
    };
    plan_memory(needs, (&[grown], true), 0, units).map(drop)
}

pub(super) fn plan_memory(
    needs: &MemoryNeeds,
    (shares, is_fresh): (&[Share], bool),
    rank: usize,
    units: usize,
) -> Result<MemoryPlan> {
    let share = &shares[rank];
    needs.plan(share.budget_bytes, share.threads, units).map_err(|error| {
        let cause = share.origin().map_or(String::new(), |origin| format!(" {origin}"));
        let fewer = use_fewer_ranks();
        let advice = match needs.is_mostly_bookkeeping(units) {
            _ if needs.is_mostly_decoding(share.budget_bytes) => {
                "store the input in smaller chunks"
            }
            _ if needs.is_mostly_ragged(units) => "lower the process's ragged_limit",
            true if is_fresh => &*format!("{fewer} or a larger {UNIT_SIZE}"),
            false if is_fresh && !needs.is_mostly_finishing() => {
                &*format!("{fewer} or a smaller {UNIT_SIZE}")
            }
            _ if is_fresh => fewer,
            _ => &*format!(
                "{fewer}. A job keeps its {UNIT_SIZE}, unless {OVERWRITE} starts it again"
            ),
        };
        let enough = share
            .mebibytes_for(needs.least_bytes(units))
            .map_or(String::new(), |it| format!(" ({it}M will do)"));
        Error::of_kind(
            ErrorKind::Memory,
            format!(
                "rank {rank} on {}: {error}.{cause} Allow more memory{enough}, or {advice}",
                share.host
            ),
        )
    })
}
