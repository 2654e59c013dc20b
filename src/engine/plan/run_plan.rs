//! What a run would do, worked out without writing anything.

use std::fmt;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::preflight::{DiskNeeds, Preflight, free_bytes, occupied_bytes};
use crate::array::{DType, Ranges, Region, shape_text};
use crate::cluster::Share;
use crate::engine::reslice::Reslicing;
use crate::engine::updating::Update;
use crate::error::Result;
use crate::output::resume::Found;
use crate::output::{Manifest, MergedFile, OutputPaths, Record, Survey};
use crate::process::Declaration;
use crate::schedule::{MemoryNeeds, MemoryPlan, chunk_decodes, least_decodes, slices};

/// More ranks than this are shown only where their memory differs.
const RANKS_SHOWN: usize = 8;

/// The outcome of [`Job::plan`](crate::Job::plan). `Display` shows the whole calculation.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RunPlan {
    /// All positions, where a block counts as one.
    pub positions: usize,
    /// Those that are not yet committed at the output.
    pub pending: usize,
    /// The number of units.
    pub units: usize,
    /// The shape of the largest unit.
    pub unit_shape: Vec<usize>,
    /// The number of ranks.
    pub ranks: usize,
    /// The fewest threads of any rank.
    pub threads: usize,
    /// The least memory budget of any rank.
    pub memory_budget_bytes: u64,
    /// The fewest positions that any rank may hold at once.
    pub max_positions_per_batch: u64,
    /// The disk space that the run would take, before any compression.
    pub disk_bytes: u64,
    /// How often each storage chunk of the input would be decoded, on average, if it has chunks.
    pub decodes_per_chunk: Option<f64>,
    /// The scratch space that re-slicing the input would take, or 0.
    pub scratch_bytes: u64,
    reslicing: Option<PlannedReslicing>,
    process: String,
    input: Option<String>,
    remarks: Vec<String>,
    results: Vec<PlannedResult>,
    /// Each with the shape of one row.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    ragged_results: Vec<PlannedResult>,
    /// A line on each stage of a chain that comes after this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    later_stages: Vec<String>,
    memory: MemoryNeeds,
    disk: DiskNeeds,
    free_disk_bytes: Option<u64>,
    slices: Vec<PlannedSlice>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct PlannedReslicing {
    /// Set if the ranks hold the slabs between them.
    memory_bytes: Option<u64>,
    folder: Option<String>,
    decodes_without: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct PlannedResult {
    path: String,
    dtype: DType,
    shape: Vec<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct PlannedSlice {
    rank: usize,
    share: Share,
    memory: MemoryPlan,
    units: usize,
    first_and_last_unit: Option<(usize, usize)>,
    positions: usize,
}

/// Shows at a glance whether the signal axes are the ones that were meant.
pub(in crate::engine) fn shapes_text(declared: &Declaration) -> String {
    let Some(input) = declared.main_as_given() else { return String::new() };
    let [positions, signal] =
        [input.position_shape(), input.signal_shape()].map(|it| shape_text(&it));
    let series = if declared.series.is_some() { ", taken as whole series" } else { "" };
    match input.source.about().parts {
        0 => format!("positions {positions}, signal {signal}{series}"),
        parts => format!("positions {positions}, signal {signal}{series}, from {parts} part(s)"),
    }
}

/// The job's manifest, its pending units, and whether the monolithic file is still to be made.
fn remaining(
    preflight: &Preflight<'_, '_>,
    paths: Option<&OutputPaths>,
) -> Result<(Manifest, Ranges, bool)> {
    let wanted = &preflight.wanted;
    Ok(match (paths, preflight.find()?) {
        (_, Found::Monolithic(record)) => (record.manifest, Ranges::default(), false),
        (Some(paths), Found::Job { manifest, .. }) => {
            let survey = Survey::take(paths, &manifest, wanted.retry_failed)?;
            let (pending, merged) =
                (survey.pending(), Record::if_current(&survey, MergedFile::Monolithic));
            (*manifest, pending, merged.is_none())
        }
        _ => {
            (wanted.manifest.clone(), (0..wanted.manifest.layout.grid.unit_count()).collect(), true)
        }
    })
}

impl RunPlan {
    pub(in crate::engine) fn new(
        preflight: &Preflight<'_, '_>,
        update: Option<&Update>,
    ) -> Result<Self> {
        let paths = preflight.options.output.as_deref().map(OutputPaths::new).transpose()?;
        paths.iter().try_for_each(|paths| {
            paths.check_usable().and_then(|()| preflight.check_inputs_are_safe(paths))
        })?;
        let (manifest, pending, needs_monolithic) = match update {
            Some(update) => (update.manifest.clone(), update.pending(), true),
            None => remaining(preflight, paths.as_ref())?,
        };
        let (layout, declared) = (&manifest.layout, &preflight.job.declared);
        let (memory, plans) = preflight.memory(layout)?;
        let reslicing = preflight.reslicing(&manifest, &pending, paths.as_ref())?;
        let disk = preflight.disk(layout, &pending, needs_monolithic, reslicing.as_ref());
        let freed = match &paths {
            Some(paths) if preflight.options.overwrite => occupied_bytes(paths)?,
            _ => 0,
        };
        let units = slices(&layout.grid, &pending, plans.len());
        let chunked = declared.main().filter(|main| main.source.info().chunk.is_some());
        let direct_decodes = chunked.map(|main| {
            let decodes = match main.source.has_encoded_chunks() {
                true => {
                    chunk_decodes(declared, &layout.grid, &Vec::from_iter(units.iter().zip(&plans)))
                }
                false => least_decodes(declared, &layout.grid, &pending) as f64,
            };
            decodes / main.chunks_touching(&Region::whole(&main.shape)).max(1) as f64
        });
        let (plans, reslicing) = match reslicing.zip(direct_decodes) {
            Some((
                Reslicing { scratch, memory, missing_bytes, is_in_memory, .. },
                decodes_without,
            )) => {
                let folder = scratch.parent.or(paths.as_ref().map(|it| it.folder.clone()));
                let folder = folder.map(|it| it.display().to_string());
                let memory_bytes = is_in_memory.then_some(missing_bytes);
                (memory, Some(PlannedReslicing { folder, memory_bytes, decodes_without }))
            }
            None => (plans, None),
        };
        let slices = (0..).zip(&preflight.shares).zip(plans).zip(&units).map(
            |(((rank, share), memory), units)| PlannedSlice {
                rank,
                share: share.clone(),
                memory,
                units: units.len(),
                first_and_last_unit: units.iter().next().zip(units.iter().next_back()),
                positions: units.iter().map(|unit| layout.positions_in(unit)).sum(),
            },
        );
        let slices: Vec<_> = slices.collect();
        let columns = layout
            .columns
            .iter()
            .map(|column| (&column.path, column.dtype, column.shape(&layout.grid)));
        let results = columns.chain(
            layout.totals.iter().map(|total| (&total.path, total.dtype, total.shape.clone())),
        );
        let pass = manifest.passes.as_ref().map(|passes| {
            format!("this is pass {}, and the process may ask for another", passes.finished + 1)
        });
        Ok(Self {
            positions: layout.positions(),
            pending: slices.iter().map(|slice| slice.positions).sum(),
            units: layout.grid.unit_count(),
            unit_shape: layout.grid.unit_shape(),
            ranks: slices.len(),
            threads: slices.iter().map(|slice| slice.memory.threads).min().unwrap_or(1),
            memory_budget_bytes: slices
                .iter()
                .map(|slice| slice.share.budget_bytes)
                .min()
                .unwrap_or(0),
            max_positions_per_batch: slices
                .iter()
                .map(|slice| slice.memory.max_positions)
                .min()
                .unwrap_or(0),
            disk_bytes: disk.at_most(),
            scratch_bytes: disk.scratch,
            decodes_per_chunk: if reslicing.is_some() { Some(1.0) } else { direct_decodes },
            reslicing,
            process: format!("{} {}", manifest.provenance.process, manifest.provenance.parameters),
            remarks: preflight
                .remarks
                .iter()
                .map(|(_, text)| text.clone())
                .chain(pass)
                .chain(update.map(|it| it.remark.clone()))
                .collect(),
            input: declared.main().map(|main| {
                let info = main.source.info();
                let chunks = info
                    .chunk
                    .as_deref()
                    .map_or("not chunked".into(), |chunk| format!("chunks {}", shape_text(chunk)));
                let (shape, seen) = (shape_text(&info.shape), shapes_text(declared));
                format!("{} {} {shape}, {chunks}; {seen}", info.path, info.dtype)
            }),
            results: results
                .map(|(path, dtype, shape)| PlannedResult {
                    path: format!("/{path}"),
                    dtype,
                    shape,
                })
                .collect(),
            ragged_results: (layout.ragged.iter())
                .map(|it| PlannedResult {
                    path: format!("/{}", it.path),
                    dtype: it.dtype,
                    shape: it.row_shape.clone(),
                })
                .collect(),
            later_stages: Vec::new(),
            memory,
            disk,
            free_disk_bytes: paths.as_ref().and_then(free_bytes).map(|free| free + freed),
            slices,
        })
    }

    pub(in crate::engine) fn with_later_stages(
        self,
        lines: Vec<String>,
        bytes: u64,
        free: Option<u64>,
    ) -> Self {
        let disk_bytes = self.disk_bytes + bytes;
        Self { later_stages: lines, disk_bytes, free_disk_bytes: free, ..self }
    }

    /// For the first stage of a chain of which nothing is left to do.
    pub(in crate::engine) fn of_complete_chain(mut self, later_stages: Vec<String>) -> Self {
        self.remarks.push("all stages are complete".into());
        let disk = DiskNeeds { shards: 0, placed: 0, monolithic: 0, scratch: 0, commit: 0 };
        Self {
            pending: 0,
            disk_bytes: 0,
            scratch_bytes: 0,
            disk,
            later_stages,
            reslicing: None,
            ..self.without_slices()
        }
    }

    /// The part that every rank is sent, which does not grow with their number.
    pub(in crate::engine) fn without_slices(&self) -> Self {
        Self { slices: Vec::new(), ..self.clone() }
    }
}

impl fmt::Display for RunPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "process    {}", self.process)?;
        self.input.iter().try_for_each(|input| writeln!(f, "input      {input}"))?;
        self.remarks.iter().try_for_each(|remark| writeln!(f, "note       {remark}"))?;
        for PlannedResult { path, dtype, shape } in &self.results {
            writeln!(f, "result     {path} {dtype} {}", shape_text(shape))?;
        }
        for PlannedResult { path, dtype, shape } in &self.ragged_results {
            let shape = shape_text(shape);
            writeln!(
                f,
                "result     {path} {dtype}, any number of rows of shape {shape}, whose disk space is not counted"
            )?;
        }
        self.later_stages.iter().try_for_each(|stage| writeln!(f, "next stage {stage}"))?;
        let Self { positions, pending, units, ranks, memory, .. } = self;
        writeln!(
            f,
            "positions  {positions} ({pending} pending), in {units} unit(s) of shape {}",
            shape_text(&self.unit_shape)
        )?;
        if let Some(PlannedReslicing { folder, memory_bytes, decodes_without }) = &self.reslicing {
            let folder = folder.as_deref().unwrap_or("the folder of the shards");
            let place = match *memory_bytes {
                Some(bytes) => format!("{} of the node's memory", ByteSize(bytes)),
                None => format!("{} of scratch space in {folder}", ByteSize(self.scratch_bytes)),
            };
            writeln!(
                f,
                "re-slicing first, through {place}, or each chunk would be decoded {decodes_without:.1} times"
            )?;
        }
        match self.decodes_per_chunk {
            Some(times) if times > 1.5 => writeln!(
                f,
                "decoding   each chunk {times:.1} times: {} positions share their chunks, and a rank needs {} to read them \
                 together. More memory, fewer ranks or other chunks would lower that",
                memory.tile_positions,
                ByteSize(memory.tile_positions * memory.batch_bytes_per_position()),
            )?,
            Some(_) => writeln!(f, "decoding   each chunk about once")?,
            None => {}
        }
        let DiskNeeds { shards, placed, monolithic, commit, .. } = self.disk;
        // The monolithic file takes the room that the commits have given back.
        let shards = shards + commit.saturating_sub(monolithic);
        let [total, shards, monolithic] =
            [self.disk_bytes, shards, placed + monolithic].map(ByteSize);
        write!(
            f,
            "disk       {total} before compression: {shards} of shards, {monolithic} of monolithic file"
        )?;
        if self.scratch_bytes > 0 {
            write!(f, ", and before that {} of scratch", ByteSize(self.scratch_bytes))?;
        }
        let later = self.disk_bytes - self.disk.at_most();
        if later > 0 {
            write!(f, ", and {} for the later stages", ByteSize(later))?;
        }
        match self.free_disk_bytes {
            Some(free) if free < self.disk_bytes => {
                writeln!(f, "; only {} is free", ByteSize(free))?
            }
            Some(free) => writeln!(f, "; {} is free", ByteSize(free))?,
            None => writeln!(f)?,
        }
        writeln!(
            f,
            "memory     {} bytes per position, multiplier {}",
            memory.bytes_per_position,
            (memory.multiplier * 100.0).round() / 100.0
        )?;
        writeln!(f, "ranks      {ranks}")?;
        let mut last_budget = 0;
        for slice in &self.slices {
            let budget = std::mem::replace(&mut last_budget, slice.share.budget_bytes);
            if slice.rank < RANKS_SHOWN || budget.abs_diff(last_budget) > budget / 10 {
                slice.show(f, memory)?;
            }
        }
        Ok(())
    }
}

impl PlannedSlice {
    fn show(&self, f: &mut fmt::Formatter<'_>, needs: &MemoryNeeds) -> fmt::Result {
        let Self { rank, share, memory, units, positions, .. } = self;
        writeln!(f, "\nrank {rank} on {}, {} thread(s)", share.host, memory.threads)?;
        match self.first_and_last_unit {
            Some((first, last)) => writeln!(
                f,
                "  slice    {positions} positions, in {units} unit(s) from {first} to {last}"
            )?,
            None => writeln!(f, "  slice    empty")?,
        }
        for limit in &share.limits {
            let each = ByteSize(limit.bytes / limit.ranks as u64);
            writeln!(
                f,
                "  limit    {}: {} / {} rank(s) = {each}",
                limit.name,
                ByteSize(limit.bytes),
                limit.ranks
            )?;
        }
        let [budget, margin, fixed] =
            [share.budget_bytes, share.margin_bytes, memory.fixed_bytes].map(ByteSize);
        writeln!(
            f,
            "  budget   {budget}: the least limit, less {margin} for the program and side inputs"
        )?;
        writeln!(f, "  fixed    {fixed} for decoding, accumulators and bookkeeping")?;
        let (ceiling, bytes, multiplier) =
            (memory.max_positions, needs.bytes_per_position, needs.multiplier);
        writeln!(
            f,
            "  ceiling  {ceiling} positions = (budget - fixed) / ({bytes} bytes x {multiplier})"
        )?;
        writeln!(
            f,
            "  batches  {} at once, of up to {} positions",
            memory.batches, memory.batch_positions
        )
    }
}
