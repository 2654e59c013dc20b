//! What is noted of a unit's input, so that an update can tell whether it is still the same.

use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::batch::{Batch, Origin};
use super::staging::{stage_all, staged_inputs};
use super::unit_geometry::UnitGeometry;
use crate::array::{Buffer, Grid, Ranges, bytes_of, in_parallel, lock};
use crate::engine::Prepared;
use crate::engine::stop::Stop;
use crate::error::Result;
use crate::output::digest_of;
use crate::process::{Declaration, InputSpec};
use crate::schedule::{Backlog, MemoryPlan};
use crate::source::Sight;

/// The checksum of a unit whose positions are all masked.
pub(super) const NO_VALUES: u64 = 2;

/// Of the inputs as the hook gets them. It is never 0.
pub(super) fn values_checksum(declared: &Declaration, inputs: &[&[u8]]) -> u64 {
    let mut hasher = Xxh3::new();
    for bytes in inputs {
        hasher.update(&bytes.len().to_le_bytes());
        hasher.update(bytes);
    }
    let has_blanks =
        declared.inputs.iter().zip(inputs).any(|(spec, bytes)| has_blanks(spec, bytes));
    hasher.digest().max(2) & !1 | u64::from(has_blanks)
}

fn has_blanks(input: &InputSpec, bytes: &[u8]) -> bool {
    let (size, len) = (input.dtype.size(), input.selection.signal_len());
    let is_blank = |row: &[u8]| match len {
        1 => row.iter().all(|&byte| byte == 0),
        _ => row[size..] == row[..row.len() - size],
    };
    input.flags_of().is_none() && len > 0 && bytes.chunks(len * size).any(is_blank)
}

/// What a unit's results depend on besides its values.
pub(in crate::engine) struct Contexts<'a, 'p> {
    job: &'a Prepared<'p>,
    grid: &'a Grid,
    /// Stands for what turns a unit's start into its numbers in the file.
    numbering: String,
    extent: String,
}

impl<'a, 'p> Contexts<'a, 'p> {
    pub(in crate::engine) fn new(job: &'a Prepared<'p>, grid: &'a Grid) -> Self {
        let (shape, main) = (grid.shape(), job.declared.main());
        let numbering = main.map(|main| {
            let starts = Vec::from_iter(main.slices.iter().map(|it| (it.first, it.step)));
            (starts, main.source.info().shape.get(1..), main.take())
        });
        let whole = main.map(|main| (&main.slices, &main.source.info().shape));
        Self {
            job,
            grid,
            numbering: digest_of(&(shape.get(1..), numbering)),
            extent: digest_of(&(&shape, whole, &job.declared.reads.notes.labels)),
        }
    }

    /// `mask` is over the unit's positions. It is never 0.
    pub(in crate::engine) fn of(&self, unit: usize, mask: Option<&[bool]>, sight: Sight) -> u64 {
        let (declared, mut hasher) = (&self.job.declared, Xxh3::new());
        hasher.update(&self.job.inputs.seen.values_digest().to_le_bytes());
        hasher.update(bytes_of(mask.filter(|it| it.contains(&false)).unwrap_or_default()));
        if let Some(groups) = &declared.groups {
            let numbers = groups.of_positions(&declared.positions_of(&self.grid.region(unit)));
            for run in numbers.chunk_by(|a, b| a == b) {
                hasher.update(bytes_of(&[groups.label_digest(run[0]), run.len() as u64]));
            }
        }
        if sight >= Sight::Place {
            let place = (self.grid.region(unit).start, self.grid.cell_of(unit), &self.numbering);
            let extent = (sight >= Sight::Extent).then_some(&self.extent);
            hasher.update(digest_of(&(place, extent)).as_bytes());
        }
        hasher.digest().max(1)
    }
}

/// One rank's part in reading stored units' inputs again.
#[derive(Serialize, Deserialize)]
pub(in crate::engine) struct InputCheck {
    pub grid: Grid,
    pub units: Ranges,
    pub memory: MemoryPlan,
    /// The generation for which what is read of lazy arrays is noted.
    pub generation: Option<String>,
}

impl InputCheck {
    /// Each unit with its checksum, unless it cannot be read or the job is stopped first.
    pub(in crate::engine) fn run(
        &self,
        job: &Prepared<'_>,
        stop: &Stop,
    ) -> Result<Vec<(usize, u64)>> {
        let Self { grid, units, memory, .. } = self;
        let mut backlog = Backlog::new(grid, units, memory.batch_indices);
        let batches = Vec::from_iter(std::iter::from_fn(|| backlog.pop()));
        let threads = memory.threads.min(memory.batches).min(batches.len()).max(1);
        let (found, unit_len) = (Mutex::new(Vec::new()), grid.unit_shape().iter().product());
        job.set_caches(Some(memory));
        type Buffers = (Batch, Batch, Vec<[Buffer; 2]>);
        let batches = batches.into_iter();
        let read = in_parallel(threads, batches, |buffers: &mut Buffers, (units, region)| {
            let (batch, own, staging) = buffers;
            if stop.is_set() {
                return Ok(());
            }
            staging.resize_with(job.declared.inputs.len(), Default::default);
            batch.is_raw = memory.has_raw_batches && region.len() > unit_len;
            batch.read(job, &region, memory.threads / threads)?;
            for unit in units {
                let origin = Origin::Inputs(1);
                let batch = batch.for_unit(own, origin, job, &grid.region(unit))?;
                let geometry = UnitGeometry::of(job, grid, batch, unit);
                if geometry.rows == 0 {
                    lock(&found).push((unit, NO_VALUES));
                } else if let Ok(in_batch) = stage_all(job, batch, &geometry, staging) {
                    let checksum =
                        values_checksum(&job.declared, &staged_inputs(&in_batch, staging));
                    lock(&found).push((unit, checksum));
                }
            }
            Ok(())
        });
        job.set_caches(None);
        read.map(|()| std::mem::take(&mut *lock(&found)))
    }
}
