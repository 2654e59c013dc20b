//! Gathering the rows of a ragged result from the shards, into the C order of their positions.
//!
//! A unit is a box, so its rows go to several places. The positions are taken a window at a time:
//! their counts give each one's place, and each unit's rows are then copied there.

use std::collections::VecDeque;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crc32fast::Hasher;

use crate::array::{Region, copy_region, elements};
use crate::error::{Context, Error, Result};
use crate::output::shard::{ROWS_PIECE_BYTES, StoredUnit};
use crate::output::{RaggedResult, StopCheck, Survey, Total, UnitIndex, UnitReader};

const WINDOW_POSITIONS: usize = 1 << 17;
/// A window's places, runs and units, and a piece of rows.
pub(crate) const GATHERING_BYTES: usize =
    WINDOW_POSITIONS * (8 + size_of::<WrittenBytes>() + size_of::<Move>() + 4) + ROWS_PIECE_BYTES;

/// The array that each ragged result of a complete job makes. `None` if it was stopped.
pub(crate) fn ragged_arrays(
    survey: &Survey<'_>,
    is_stopped: StopCheck<'_>,
) -> Result<Option<Vec<Total>>> {
    let (mut reader, mut arrays) = (survey.reader(), Vec::new());
    for result in &survey.manifest.layout.ragged {
        let mut rows = 0;
        for stored in survey.by_shard() {
            if is_stopped() {
                return Ok(None);
            }
            let counts =
                reader.read(stored, result.counts).with_context(|| name(survey, stored))?;
            rows += elements::<i64>(counts).iter().sum::<i64>() as usize;
        }
        arrays.push(result.array_of(rows));
    }
    Ok(Some(arrays))
}

fn name(survey: &Survey<'_>, stored: StoredUnit<'_>) -> String {
    format!("cannot read {}", survey.shard_name(stored.shard))
}

/// Writes all rows of ragged result `index` from `offset` on, and returns their CRC-32. `None` if
/// it was stopped.
pub(super) fn gather_rows(
    survey: &Survey<'_>,
    index: usize,
    (file, offset): (&File, u64),
    is_stopped: StopCheck<'_>,
) -> Result<Option<u32>> {
    let layout = &survey.manifest.layout;
    let result = &layout.ragged[index];
    let mut gatherer = Gatherer { survey, reader: survey.reader(), index, result, file };
    let (mut end, mut checksum) = (offset, Hasher::new());
    for window in Region::whole(&layout.status().shape(&layout.grid)).pieces(WINDOW_POSITIONS) {
        let (units, mut places) = (units_in(survey, &window), vec![0; window.len()]);
        let stored = || units.iter().filter_map(|&unit| survey.unit(unit as usize));
        for stored in stored().take_while(|_| !is_stopped()) {
            gatherer.copy_counts(stored, &window, &mut places)?;
        }
        for place in &mut places {
            end += std::mem::replace(place, end) * result.row_bytes() as u64;
        }
        let mut runs = Vec::new();
        for stored in stored().take_while(|_| !is_stopped()) {
            gatherer.copy_rows(stored, &window, &places, &mut runs)?;
        }
        if is_stopped() {
            return Ok(None);
        }
        runs.sort_unstable_by_key(|run| run.offset);
        for run in runs {
            checksum.combine(&Hasher::new_with_initial_len(run.checksum, run.len));
        }
    }
    Ok(Some(checksum.finalize()))
}

/// Shard by shard, so that the reader opens each shard once.
fn units_in(survey: &Survey<'_>, window: &Region) -> Vec<u32> {
    let layout = &survey.manifest.layout;
    let cells = layout.status().cells_touching(&layout.grid, window).pieces(1);
    let mut units: Vec<_> = cells.map(|cell| layout.grid.unit_at(&cell.start) as u32).collect();
    units.sort_unstable_by_key(|&unit| (survey.unit(unit as usize).map(|it| it.shard), unit));
    units
}

/// Bytes that have been written side by side.
struct WrittenBytes {
    offset: u64,
    len: u64,
    checksum: u32,
}

/// Some bytes of a unit's rows, and the offset that they go to.
struct Move {
    from: Range<u64>,
    to: u64,
}

struct Gatherer<'a> {
    survey: &'a Survey<'a>,
    reader: UnitReader<'a>,
    index: usize,
    result: &'a RaggedResult,
    file: &'a File,
}

impl Gatherer<'_> {
    /// The unit's positions, those of them that are in the window, and the counts of the former.
    fn counts(
        &mut self,
        stored: StoredUnit<'_>,
        window: &Region,
    ) -> Result<(Region, Region, &[u8])> {
        let held = self.survey.manifest.layout.positions_of(stored.unit);
        let part = held.intersection(window).expect("the unit touches the window");
        let counts = self.reader.read(stored, self.result.counts);
        Ok((held, part, counts.with_context(|| name(self.survey, stored))?))
    }

    fn copy_counts(
        &mut self,
        stored: StoredUnit<'_>,
        window: &Region,
        to: &mut [u64],
    ) -> Result<()> {
        let (held, part, counts) = self.counts(stored, window)?;
        copy_region(&part, (counts, &held), (bytemuck::cast_slice_mut(to), window), 8);
        Ok(())
    }

    /// Also returns the bytes of all the unit's rows. A window is a run of the C order, so its
    /// part of a unit is a run of the unit's.
    fn moves(
        &mut self,
        stored: StoredUnit<'_>,
        window: &Region,
        places: &[u64],
    ) -> Result<(VecDeque<Move>, u64)> {
        let row_bytes = self.result.row_bytes() as u64;
        let bytes = |counts: &[i64]| counts.iter().sum::<i64>() as u64 * row_bytes;
        let (held, part, counts) = self.counts(stored, window)?;
        let counts = elements::<i64>(counts);
        let (before, mut rest) = counts.split_at(part.offset_in(&held));
        let (mut moves, mut start) = (VecDeque::new(), bytes(before));
        part.try_for_each_run(window, |run| {
            let end = start + bytes(rest.split_off(..run.len()).expect("runs fill the box"));
            if start < end {
                moves.push_back(Move { from: start..end, to: places[run.start] });
            }
            start = end;
            Ok::<_, Error>(())
        })?;
        Ok((moves, bytes(counts)))
    }

    fn copy_rows(
        &mut self,
        stored: StoredUnit<'_>,
        window: &Region,
        places: &[u64],
        runs: &mut Vec<WrittenBytes>,
    ) -> Result<()> {
        let (mut moves, expected) = self.moves(stored, window, places)?;
        let (file, mut found) = (self.file, 0);
        let write = |start: u64, piece: &[u8]| {
            found = start + piece.len() as u64;
            while let Some(Move { from, to }) = moves.front_mut().filter(|it| it.from.start < found)
            {
                let end = from.end.min(found);
                let bytes = &piece[(from.start - start) as usize..(end - start) as usize];
                file.write_all_at(bytes, *to)?;
                let len = bytes.len() as u64;
                runs.push(WrittenBytes { offset: *to, len, checksum: crc32fast::hash(bytes) });
                (from.start, *to) = (end, *to + len);
                if from.is_empty() {
                    moves.pop_front();
                }
            }
            Ok(())
        };
        let mut read = self.reader.shard(stored.shard)?.visit_rows(stored, self.index, write)?;
        if read.is_ok() && found != expected {
            read = Err(Error::io("a unit's rows are not as many as its counts say"));
        }
        read.with_context(|| name(self.survey, stored))
    }
}
