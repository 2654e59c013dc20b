//! Reading one position's rows of a ragged result.

use serde_json::{Value, json};

use crate::array::{Buffer, DType, Region, convert, elements, ravel};
use crate::error::{Context, Error, Result};
use crate::output::metadata::Metadata;
use crate::output::{MergedArray, ResultFiles, ResultLayout, Survey, Total, UnitIndex};
use crate::source::Span;

/// A ragged result in a monolithic file, with where each position's rows end.
pub(super) struct MergedRows {
    rows: MergedArray,
    position_shape: Vec<usize>,
    ends: Vec<u64>,
}

/// The job's own and then those of earlier stages, each with the path of its counts.
fn all<'a>(
    layout: &'a ResultLayout,
    metadata: &'a Metadata,
) -> impl Iterator<Item = (Total, &'a str)> {
    let own = layout.ragged.iter().map(|it| (it.array_of(0), &*layout.columns[it.counts].path));
    own.chain(metadata.kept(layout).filter_map(|(rows, counts)| Some((rows.clone(), counts?))))
}

/// By each ragged result's path: its number, its NumPy type, the shape of a row and its counts' path.
pub(super) fn describe(layout: &ResultLayout, metadata: &Metadata) -> Value {
    let results = all(layout, metadata).enumerate().map(|(index, (rows, counts))| {
        (rows.path, json!([index, rows.dtype.in_numpy(), rows.shape[1..], counts]))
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
    pub(super) fn open(files: &ResultFiles<'_>, index: usize) -> Result<Self> {
        let metadata = files.metadata();
        let found = files.merged.as_ref().zip(all(&files.manifest.layout, &metadata).nth(index));
        let Some(((file, _), (rows, counts))) = found else {
            return Err(Error::refused("the results have changed since they were opened"));
        };
        let open = |path: &str| MergedArray::open(file, path);
        let (rows, counts) = (open(&rows.path)?, open(counts)?);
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
