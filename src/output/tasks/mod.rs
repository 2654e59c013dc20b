//! The parts of a survey, a merge or a verification that any rank can do.
//!
//! Whoever decides what is to be done hands these to its [`Workers`], and need not know whether
//! those are ranks or its own thread.

mod carry;
mod check;
mod chunk_values;
mod column_sums;
mod context;
mod fill;
mod gaps;
mod levels;
mod scan;
mod zarr_files;

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub(crate) use carry::{CarriedUnit, Carry};
pub(super) use column_sums::expected_sums;
use context::TaskContext;
pub(super) use fill::{ChunkRun, EncodedSize, Fill, Span};
pub(super) use gaps::{Gap, Gaps};
pub(super) use levels::LevelFiles;
pub(crate) use scan::Shard;
pub(super) use scan::{Scan, ScannedShard};
pub(super) use zarr_files::ZarrFiles;

use super::placed::StoredChunk;
use super::shard::{ShardReader, seal};
use super::sums::{SumsFile, SumsPlace};
use super::{Compression, Damage, LocatedUnits, Manifest, MergePool, OutputPaths, StopCheck};
use crate::error::{Context, Error, Result};
use crate::reduce::Accumulator;

/// What a program that is not a job may use to read a job's files.
const UNPLANNED_BUDGET_BYTES: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
pub(crate) enum FileTask {
    /// Read these shards' bookkeeping, after syncing them if `sync` is set.
    Scan {
        names: Vec<String>,
        parameter_set: usize,
        sync: bool,
    },
    /// Read these units from their shards, and unless `skips_placed` is set, from their draft.
    Check {
        units: LocatedUnits,
        skips_placed: bool,
    },
    /// Read these files of sums.
    CheckSums(Vec<SumsPlace>),
    /// Read these units of these columns from the monolithic file.
    ReadBack {
        units: Range<usize>,
        columns: Vec<usize>,
    },
    /// Read one of so many parts of the monolithic file's chunks.
    SumColumns {
        part: usize,
        parts: usize,
        columns: Vec<usize>,
    },
    /// Say whether this node can write to the draft of this name while others do.
    TrySharing(String),
    /// Make these chunks, and keep them for the next `Fill`.
    Encode(Vec<ChunkRun>, LocatedUnits),
    Fill(Fill),
    WriteZarr(ZarrFiles),
    Level(Box<LevelFiles>),
    FillGaps(Box<Gaps>),
    /// Replace each of these shards by a copy that has all its results.
    Seal(Vec<(String, Compression)>),
    Carry(Box<Carry>),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Outcome {
    Done,
    Stopped,
    Scanned(Vec<Scan>),
    Checked(Damage),
    Encoded(Vec<EncodedSize>),
    Summed(Vec<u32>),
    /// Each with the number of its placed column.
    Placed(Vec<(usize, StoredChunk)>),
    /// The task has met damage, or cannot share the draft.
    Failed(Error),
}

/// Where a worker runs, and what it may use.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Capacity {
    pub host: String,
    pub threads: usize,
    pub budget_bytes: u64,
}

pub(crate) trait Workers {
    /// One for each worker. The first is the caller's.
    fn capacities(&self) -> &[Capacity];

    /// Whether they are several ranks of a launcher, and so may be very many.
    fn are_launched(&self) -> bool {
        false
    }

    /// Names the job that later tasks are about.
    fn open(&mut self, paths: &OutputPaths, manifest: &Manifest);

    /// Gives each of some workers one task, in rising order, and returns their outcomes.
    fn run(&mut self, tasks: Vec<(usize, FileTask)>) -> Result<Vec<Outcome>>;

    fn is_stopped(&mut self) -> bool;
}

/// Does one worker's tasks for one job.
#[derive(Serialize, Deserialize)]
pub(crate) struct TaskRunner {
    pub paths: OutputPaths,
    pub manifest: Manifest,
    capacity: Capacity,
    #[serde(skip)]
    encoded: Vec<Vec<u8>>,
}

impl TaskRunner {
    pub(crate) fn new(paths: &OutputPaths, manifest: &Manifest, capacity: &Capacity) -> Self {
        let (paths, manifest, capacity) = (paths.clone(), manifest.clone(), capacity.clone());
        Self { paths, manifest, capacity, encoded: Vec::new() }
    }

    /// Adds stored sums to `all`, or only checks them. `false` if their file is damaged or gone.
    pub(crate) fn read_sums(
        &self,
        SumsPlace { name, record }: &SumsPlace,
        all: Option<&Accumulator>,
        damage: &mut Damage,
    ) -> Result<bool> {
        let (path, mut units) = (self.paths.folder.join(name), Default::default());
        // The survey has checked such a record.
        if let Some(record) = *record {
            let add = |all| ShardReader::open(&path, &self.manifest)?.add_old_sums(record, all);
            all.map_or(Ok(()), add).with_context(|| format!("cannot read {name}"))?;
            return Ok(true);
        }
        let read = SumsFile::open(&path).and_then(|file| {
            units = file.label().units.clone();
            let threads = self.packing_threads();
            all.map_or_else(|| file.check(threads), |all| file.add_to(all, threads))
        });
        let Err(error) = read else { return Ok(true) };
        damage.add(Damage::of_sums(&self.paths, (name, &units), &error)?);
        Ok(false)
    }

    /// How many threads can work on stripes of the reductions, in what the budget has beside those.
    pub(crate) fn packing_threads(&self) -> usize {
        let (specs, budget) =
            (&self.manifest.layout.reductions, self.capacity.budget_bytes as usize);
        let spare = budget.saturating_sub(Accumulator::memory_bytes(specs));
        self.capacity.threads.min(spare / 2 / Accumulator::packing_bytes(specs).max(1)).max(1)
    }

    pub(crate) fn run(&mut self, task: FileTask, is_stopped: StopCheck<'_>) -> Result<Outcome> {
        let encoded = std::mem::take(&mut self.encoded);
        let (paths, manifest) = (&self.paths, &self.manifest);
        // The other half is for bookkeeping and encoded chunks.
        let budget_bytes = self.capacity.budget_bytes / 2;
        let pool =
            MergePool::new(&manifest.layout, self.capacity.threads, budget_bytes, is_stopped);
        let context = TaskContext::new(paths, manifest, pool);
        let mut done = Outcome::Done;
        let is_finished = match task {
            FileTask::Scan { names, parameter_set, sync } => {
                let scan = |name: String| scan::scan(&context, name, parameter_set, sync);
                done = Outcome::Scanned(names.into_iter().map(scan).collect::<Result<_>>()?);
                true
            }
            FileTask::Check { units, skips_placed } => {
                let damage = check::in_shards(&context, &units, skips_placed)?;
                return Ok(damage.map_or(Outcome::Stopped, Outcome::Checked));
            }
            FileTask::CheckSums(places) => {
                let mut damage = Damage::default();
                for place in places {
                    self.read_sums(&place, None, &mut damage)?;
                }
                return Ok(Outcome::Checked(damage));
            }
            FileTask::ReadBack { units, columns } => {
                check::in_monolithic(&context, units, &columns)
            }
            FileTask::SumColumns { part, parts, columns } => {
                return Ok(match column_sums::of_part(&context, (part, parts), &columns) {
                    Ok(sums) => sums.map_or(Outcome::Stopped, Outcome::Summed),
                    Err(error) => Outcome::Failed(error),
                });
            }
            FileTask::WriteZarr(files) => files.run(&context)?,
            FileTask::Level(files) => match files.run(&context) {
                Err(error) if files.draft.is_none() => return Ok(Outcome::Failed(error)),
                is_finished => is_finished?,
            },
            FileTask::FillGaps(gaps) => {
                done = gaps.run(&context)?.map_or(Outcome::Stopped, Outcome::Placed);
                true
            }
            FileTask::Seal(shards) => {
                for (name, compression) in shards {
                    seal(&paths.folder.join(name), manifest, compression, pool)?;
                }
                !is_stopped()
            }
            FileTask::Carry(carry) => carry.run(&context)?,
            FileTask::TrySharing(draft) => fill::try_sharing(&context, &draft),
            FileTask::Encode(runs, units) => {
                let (sizes, is_finished);
                (sizes, self.encoded, is_finished) = fill::encode(&context, &runs, &units)?;
                done = Outcome::Encoded(sizes);
                is_finished
            }
            FileTask::Fill(fill) => fill.run(&context, encoded)?,
        };
        Ok(match context.into_failure() {
            Some(error) => Outcome::Failed(error),
            None if is_finished => done,
            None => Outcome::Stopped,
        })
    }
}

/// The calling thread as the only worker, which nothing stops.
pub(crate) struct OwnThread {
    capacity: [Capacity; 1],
    runner: Option<TaskRunner>,
}

impl OwnThread {
    pub(crate) fn new() -> Self {
        Self::with_threads(std::thread::available_parallelism().map_or(1, usize::from))
    }

    pub(crate) fn with_threads(threads: usize) -> Self {
        let own = Capacity { host: String::new(), threads, budget_bytes: UNPLANNED_BUDGET_BYTES };
        Self { capacity: [own], runner: None }
    }
}

impl Workers for OwnThread {
    fn capacities(&self) -> &[Capacity] {
        &self.capacity
    }

    fn open(&mut self, paths: &OutputPaths, manifest: &Manifest) {
        self.runner = Some(TaskRunner::new(paths, manifest, &self.capacity[0]));
    }

    fn run(&mut self, tasks: Vec<(usize, FileTask)>) -> Result<Vec<Outcome>> {
        let runner = self.runner.as_mut().expect("a job is opened first");
        tasks.into_iter().map(|(_, task)| runner.run(task, &|| false)).collect()
    }

    fn is_stopped(&mut self) -> bool {
        false
    }
}

/// Cuts `all` into at most `most` parts that are not empty and differ by at most 1, longest first.
pub(crate) fn even_parts(all: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> {
    let count = most.min(all.len());
    let edge =
        move |part: usize| all.start + part * (all.len() / count) + part.min(all.len() % count);
    (0..count).map(move |part| edge(part)..edge(part + 1))
}
