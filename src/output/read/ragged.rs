//! Reading one position's rows of a ragged result.

use std::sync::Arc;

use super::{ResultArray, ResultFiles};
use crate::array::{Buffer, DType, Region, elements, ravel};
use crate::error::{Context, Error, Result};
use crate::output::{MergedArray, Survey, UnitIndex};
use crate::source::Span;

pub(crate) enum RaggedRows<'a> {
    /// The layout's ragged result of this number.
    InShards(&'a Survey<'a>, usize),
    Merged(Arc<MergedRows>),
}

/// A ragged result in a merged file, with where each position's rows end.
pub(crate) struct MergedRows {
    rows: MergedArray,
    position_shape: Vec<usize>,
    ends: Vec<u64>,
}

impl<'a> ResultFiles<'a> {
    /// The ragged one of this number among [`ResultFiles::results`].
    pub(crate) fn ragged(&self, index: usize) -> Result<RaggedRows<'a>> {
        if let Some(survey) = self.unmerged()
            && index < self.manifest.layout.ragged.len()
            && !self.has_totals()
        {
            return Ok(RaggedRows::InShards(survey, index));
        }
        let found = self.results().filter_map(|(rows, counts)| Some((rows, counts?))).nth(index);
        let (rows, counts) = found
            .ok_or_else(|| Error::refused("the results have changed since they were opened"))?;
        let rows = MergedRows::new(self.merged_array(&rows.path)?, &self.array(counts)?)?;
        Ok(RaggedRows::Merged(Arc::new(rows)))
    }
}

impl RaggedRows<'_> {
    /// The rows of a position within the results, as they are stored.
    pub(crate) fn at(&self, position: &[usize]) -> Result<(DType, Buffer)> {
        match self {
            Self::InShards(survey, index) => rows_in_shards(survey, *index, position),
            Self::Merged(rows) => rows.at(position),
        }
    }
}

impl MergedRows {
    fn new(rows: MergedArray, counts: &ResultArray) -> Result<Self> {
        // Neighbouring positions have their rows in one chunk.
        rows.0.set_cache_bytes(4 << 20);
        let whole = Region::whole(&counts.chunking().shape);
        let (mut ends, mut end) = (vec![0; whole.len()], 0);
        counts.read(&Span::all_of(&whole), bytemuck::cast_slice_mut(&mut ends))?;
        for count in &mut ends {
            end += *count;
            *count = end;
        }
        if rows.0.info().shape[0] as u64 != end {
            let path = &rows.0.info().path;
            return Err(Error::io(format!("{path} has not as many rows as its counts say")));
        }
        Ok(Self { rows, position_shape: whole.shape, ends })
    }

    fn at(&self, position: &[usize]) -> Result<(DType, Buffer)> {
        let number = ravel(position.iter().copied().zip(self.position_shape.iter().copied()));
        let start = number.checked_sub(1).map_or(0, |before| self.ends[before]);
        let (info, mut bytes) = (self.rows.0.info(), Buffer::default());
        let mut region = Region::whole(&info.shape);
        (region.start[0], region.shape[0]) = (start as usize, (self.ends[number] - start) as usize);
        self.rows.read(&region, &mut bytes)?;
        Ok((info.dtype, bytes))
    }
}

/// A pending position is an error, since no rows would pass for a result.
fn rows_in_shards(
    survey: &Survey<'_>,
    index: usize,
    position: &[usize],
) -> Result<(DType, Buffer)> {
    let layout = &survey.manifest.layout;
    let result = &layout.ragged[index];
    let wanted: Region = position.iter().map(|&at| at..at + 1).collect();
    let cell = layout.status().cells_touching(&layout.grid, &wanted).start;
    let Some(stored) = survey.unit(layout.grid.unit_at(&cell)) else {
        return Err(Error::input(format!("/{}{wanted} is not computed yet", result.path)));
    };
    let (place, mut reader) =
        (wanted.offset_in(&layout.positions_of(stored.unit)), survey.reader());
    let mut read = || {
        let counts = elements::<i64>(reader.read(stored, result.counts)?);
        let start = counts[..place].iter().sum::<i64>() as usize * result.row_bytes();
        let (len, mut all) = (counts[place] as usize * result.row_bytes(), Vec::new());
        reader.shard(stored.shard)?.read_rows(stored, index, &mut all)?;
        let mut own = Buffer::zeroed(len);
        own.copy_from_slice(&all[start..][..len]);
        Ok::<_, Error>((result.dtype, own))
    };
    read().with_context(|| format!("cannot read {}", survey.shard_name(stored.shard)))
}
