//! Going through a result box by box, each with the states of its positions.

use super::ResultFiles;
use crate::array::{Buffer, Region, copy_region};
use crate::error::{Context, Result};
use crate::output::{MergedArray, Survey, position_status};

/// The most values of a merged file that are held at once, unless a chunk has more.
const PIECE_LEN: usize = 1 << 20;

pub(crate) struct StoredBox<'a> {
    pub region: &'a Region,
    pub bytes: &'a [u8],
    /// The box of the status that tells of it. A total has none, and one state.
    pub positions: Option<&'a Region>,
    pub states: &'a [u8],
}

impl ResultFiles<'_> {
    /// Visits all that is committed of `hull` in the array at `path`, and perhaps more. For the
    /// status it visits what is pending too.
    pub(crate) fn for_each_box(
        &self,
        path: &str,
        hull: &Region,
        mut visit: impl FnMut(StoredBox<'_>) -> Result<()>,
    ) -> Result<()> {
        let index = self.column_at(path);
        // The shards have these very boxes, whatever the chunks of the monolithic file.
        let has_own_results = self.survey.is_some_and(|survey| survey.placement().is_none());
        let shards = if has_own_results { self.survey } else { self.unmerged() };
        if let Some((survey, index)) = shards.zip(index) {
            return in_shards(survey, index, hull, visit);
        }
        let (layout, values) = (&self.manifest.layout, self.merged_array(path)?);
        let [mut stored, mut part, mut states] = <[Buffer; 3]>::default();
        let Some(column) = index.map(|index| &layout.columns[index]) else {
            return pieces(&values, hull).try_for_each(|ref region| {
                let (bytes, states) = (values.read(region, &mut stored)?, &[position_status::DONE]);
                visit(StoredBox { region, bytes, positions: None, states })
            });
        };
        let status = self.merged_array(&layout.status().path)?;
        status.0.set_cache_bytes(4 * PIECE_LEN);
        for held in pieces(&values, hull) {
            let stored = values.read(&held, &mut stored)?;
            for cell in column.cells_touching(&layout.grid, &held).pieces(1) {
                let region = column.region(&layout.grid, &cell.start).intersection(&held);
                let region = &region.expect("the cell touches the region");
                let bytes = part.reuse(region.len() * column.dtype.size());
                copy_region(region, (stored, &held), (bytes, region), column.dtype.size());
                let positions = layout.positions_under(column, region);
                let states = status.read(&positions, &mut states)?;
                visit(StoredBox { region, bytes, positions: Some(&positions), states })?;
            }
        }
        Ok(())
    }
}

fn in_shards(
    survey: &Survey<'_>,
    index: usize,
    hull: &Region,
    mut visit: impl FnMut(StoredBox<'_>) -> Result<()>,
) -> Result<()> {
    let (layout, mut reader) = (&survey.manifest.layout, survey.reader());
    let status = layout.columns.len() - 1;
    for stored in survey.by_shard() {
        let region = &layout.columns[index].region(&layout.grid, &layout.grid.cell_of(stored.unit));
        if region.intersection(hull).is_some() {
            let shard = &survey.shards[stored.shard].name;
            let cannot_read = || format!("cannot read {shard} (`verify` records damage)");
            let states = &reader.read(stored, status).with_context(cannot_read)?.to_vec();
            let bytes = reader.read(stored, index).with_context(cannot_read)?;
            let positions = Some(&layout.positions_of(stored.unit));
            visit(StoredBox { region, bytes, positions, states })?;
        }
    }
    if index == status {
        for region in survey.pending().iter().map(|unit| layout.positions_of(unit)) {
            let states = &vec![position_status::PENDING; region.len()];
            visit(StoredBox { region: &region, bytes: states, positions: Some(&region), states })?;
        }
    }
    Ok(())
}

/// The parts of `hull` in boxes of whole chunks, so that each chunk is decoded once.
fn pieces(array: &MergedArray, hull: &Region) -> impl Iterator<Item = Region> {
    array.chunking().grown(PIECE_LEN).regions().filter_map(|region| region.intersection(hull))
}
