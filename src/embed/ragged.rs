//! Reading one position's rows of a ragged result.

use std::path::Path;

use serde_json::{Value, json};

use crate::array::{Buffer, DType, Region, convert, elements, ravel};
use crate::error::{Context, Error, Result};
use crate::output::{MergedArray, ResultLayout, Survey, UnitIndex};
use crate::source::Span;

/// A ragged result in a monolithic file, with where each position's rows end.
pub(super) struct MergedRows {
    rows: MergedArray,
    position_shape: Vec<usize>,
    ends: Vec<u64>,
}

/// By each ragged result's path: its number, its NumPy type, the shape of a row and its counts' path.
pub(super) fn describe(layout: &ResultLayout) -> Value {
    let results = layout.ragged.iter().enumerate().map(|(index, it)| {
        let counts = &layout.columns[it.counts].path;
        (it.path.clone(), json!([index, it.dtype.in_numpy(), it.row_shape, counts]))
    });
    results.collect::<serde_json::Map<_, _>>().into()
}

fn in_numpy_type(dtype: DType, stored: &Buffer) -> Result<Vec<u8>> {
    if dtype == dtype.in_numpy() || stored.is_empty() {
        return Ok(stored.to_vec());
    }
    let mut converted = Buffer::zeroed(stored.len() / dtype.size() * dtype.in_numpy().size());
    convert(dtype, stored, dtype.in_numpy(), &mut converted).map(|()| converted.to_vec())
}

impl MergedRows {
    pub(super) fn open(file: &Path, layout: &ResultLayout, index: usize) -> Result<Self> {
        let result = &layout.ragged[index];
        let open = |path: &str| MergedArray::open(file, path);
        let (rows, counts) = (open(&result.path)?, open(&layout.columns[result.counts].path)?);
        // Neighbouring positions have their rows in one chunk.
        rows.0.set_cache_bytes(4 << 20);
        let whole = Region::whole(&counts.0.info().shape);
        let (mut ends, mut end) = (vec![0; whole.len()], 0);
        counts.read_spans(&Span::all_of(&whole), bytemuck::cast_slice_mut(&mut ends))?;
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

    pub(super) fn at(&self, position: &[usize]) -> Result<Vec<u8>> {
        let number = ravel(position.iter().copied().zip(self.position_shape.iter().copied()));
        let start = number.checked_sub(1).map_or(0, |before| self.ends[before]);
        let (info, mut bytes) = (self.rows.0.info(), Buffer::default());
        let mut region = Region::whole(&info.shape);
        (region.start[0], region.shape[0]) = (start as usize, (self.ends[number] - start) as usize);
        self.rows.read(&region, &mut bytes)?;
        in_numpy_type(info.dtype, &bytes)
    }
}

/// A pending position is an error, since no rows would pass for a result.
pub(super) fn rows_in_shards(
    survey: &Survey<'_>,
    index: usize,
    position: &[usize],
) -> Result<Vec<u8>> {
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
        in_numpy_type(result.dtype, &own)
    };
    read().with_context(|| format!("cannot read {}", survey.shard_name(stored.shard)))
}
