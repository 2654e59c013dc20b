//! What groups mean for the size of the units, for their order, and for memory and disk.

use super::slices::slices_in_order;
use crate::array::{Grid, Ranges};
use crate::output::sums::slot_of;
use crate::output::{ResultLayout, Total};
use crate::process::Declaration;
use crate::reduce::{Accumulator, GroupSums};
use crate::source::NO_GROUP;

/// A unit keeps a contribution for each of its groups. By default it has so many bytes of those.
const CONTRIBUTED_BYTES: usize = 16 << 20;
/// Groups are finished together while their states and results take no more than this.
pub(super) const WINDOW_BYTES: usize = 1 << 20;

/// What a thread holds for each group in its unit.
pub(super) fn bytes_per_group(declared: &Declaration) -> usize {
    declared.contribution_bytes() + GroupSums::overhead_bytes(&declared.reductions)
}

/// With fewer than two, no unit could reach across the edge of a group.
pub(super) fn modest_groups(declared: &Declaration) -> usize {
    (CONTRIBUTED_BYTES / bytes_per_group(declared)).max(2)
}

/// Distinct and rising. A mask may leave fewer.
fn groups_in(declared: &Declaration, grid: &Grid, unit: usize) -> Vec<u32> {
    let labels = declared.groups.as_ref().expect("the job has groups");
    let mut groups = labels.of_positions(&declared.positions_of(&grid.region(unit)));
    groups.dedup();
    groups.sort_unstable();
    groups.dedup();
    groups.pop_if(|last| *last == NO_GROUP);
    groups
}

/// No unit has more. The labels are only looked at where that could be many.
pub(super) fn most_groups_in_a_unit(declared: &Declaration, grid: &Grid) -> usize {
    let Some(count) = declared.group_count() else { return 1 };
    let possible = count.min(grid.unit_shape().iter().product());
    if possible <= modest_groups(declared) {
        return possible.max(1);
    }
    let mut most = 1;
    for unit in 0..grid.unit_count() {
        most = most.max(groups_in(declared, grid, unit).len());
        if most == possible {
            break;
        }
    }
    most
}

/// How many groups are finished together.
pub(crate) fn groups_in_a_window(layout: &ResultLayout) -> usize {
    let totals = layout.totals.iter().map(Total::bytes).sum::<usize>() / layout.groups.unwrap_or(1);
    (WINDOW_BYTES / (GroupSums::memory_bytes(&layout.reductions) + totals)).max(1)
}

/// Whether ranks with so many `slots` for groups should take the units [`in_group_order`].
pub(crate) fn wants_group_order(layout: &ResultLayout, slots: usize, ranks: usize) -> bool {
    let are_costly_to_share = ranks > 1 && Accumulator::is_large(&layout.reductions);
    layout.groups.is_some_and(|count| count > slots || are_costly_to_share)
}

/// The units by the first group in their tile, so that a group is in few ranks' memory, and there
/// only for a while. A tile's units stay together, since they are read together.
pub(crate) fn in_group_order(declared: &Declaration, grid: &Grid, units: &Ranges) -> Vec<usize> {
    let labels = declared.groups.as_ref().expect("the job has groups");
    let (mut tile, mut key) = (0..0, 0);
    let keyed = units.iter().map(|unit| {
        if !tile.contains(&unit) {
            let groups = labels.of_positions(&declared.positions_of(&grid.region(unit)));
            (tile, key) = (grid.tile_of(unit), groups.into_iter().min().unwrap_or(NO_GROUP));
        }
        (key, unit)
    });
    let mut keyed = Vec::from_iter(keyed);
    keyed.sort_unstable();
    keyed.into_iter().map(|(_, unit)| unit).collect()
}

/// About the most that the groups' sums take on disk, with all that is spilled, and what a commit takes
/// besides: a file with no spilled groups lies beside the one that replaces it for a moment.
pub(crate) fn group_sums_bytes(
    (declared, layout): (&Declaration, &ResultLayout),
    pending: &Ranges,
    (slots, ranks): (usize, usize),
) -> [u64; 2] {
    let (Some(count), grid) = (layout.groups, &layout.grid) else { return [0, 0] };
    let pieces = if wants_group_order(layout, slots, ranks) {
        let order = in_group_order(declared, grid, pending);
        let of_rank = |units: &[usize]| {
            let mut held = vec![NO_GROUP; slots];
            let groups = units.iter().flat_map(|&unit| groups_in(declared, grid, unit));
            let is_new =
                |&it: &u32| std::mem::replace(&mut held[slot_of(it as usize, slots)], it) != it;
            groups.filter(is_new).count()
        };
        slices_in_order(grid, &order, ranks).map(of_rank).sum()
    } else {
        count * ranks.min(pending.len())
    };
    let replaced = pieces.min(count.min(slots) * ranks);
    [pieces, replaced]
        .map(|it| it as u64 * Accumulator::usual_packed_bytes(&layout.reductions) as u64)
}
