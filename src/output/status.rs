//! How far a job has got, from its files alone.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::HumanCount;
use serde::{Deserialize, Serialize};

use super::claim::Claim;
use super::last_round::LastRound;
use super::merge::{merged_bytes, virtual_is_current};
use super::slabs::SlabScratch;
use super::{
    Counts, Damage, Failure, Manifest, MergedFile, OutputPaths, Record, StoredJob, Survey, Suspect,
};
use crate::error::Result;

/// A call of the hook that a live job has been in for this long is worth a mention.
const LONG_CALL: Duration = Duration::from_secs(10);

/// Whether a job is finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum JobState {
    /// Every position is done or masked.
    Complete,
    /// Work remains. Running the job again resumes it.
    Partial,
    /// No work remains, but some positions failed.
    CompleteWithFailures,
}

impl JobState {
    /// The command line's exit status for a job in this state: 0, 3, or 75 for "run it again".
    pub const fn exit_status(self) -> u8 {
        match self {
            Self::Complete => 0,
            Self::CompleteWithFailures => 3,
            Self::Partial => 75,
        }
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Complete => "complete",
            Self::Partial => "partial",
            Self::CompleteWithFailures => "complete with failures",
        })
    }
}

/// How far a job has got. Only committed work counts, and a block counts as one position.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// Whether it is finished.
    pub state: JobState,
    /// The process's name.
    pub process: String,
    /// All positions: the sum of the next four.
    pub positions: usize,
    /// Positions computed.
    pub done: usize,
    /// Positions that failed.
    pub failed: usize,
    /// Positions that the mask excludes.
    pub masked: usize,
    /// Positions still to compute.
    pub pending: usize,
    /// These counts are of whole [series](crate::Plan::series), and not of positions.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub counts_series: bool,
    /// The pass that these counts are of, from 1, if the process can take several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pass_number: Option<usize>,
    /// Positions that failed in earlier stages of a chain, and are missing values to this one, or
    /// that failed in an earlier pass otherwise than in this one.
    #[serde(default)]
    pub failed_earlier: usize,
    /// Why positions failed, in any stage.
    pub failures: Vec<Failure>,
    /// Where the hook was when a run died, or where it has long been, while that is unsettled.
    pub suspects: Vec<Suspect>,
    /// How often the hook has crashed or overrun its time limit.
    pub deaths: usize,
    /// What has changed in the input since the job read it, as far as it can be seen from here.
    pub input_changed: Option<String>,
    /// What the inputs lack because their scans stopped early, and the job has left out.
    #[serde(default)]
    pub stopped_early: Vec<String>,
    /// The job follows a scan that has not ended, and the counts are of what there is so far.
    #[serde(default)]
    pub following: bool,
    /// The monolithic file, if it holds the current results.
    pub monolithic_file: Option<PathBuf>,
    /// How far an unfinished merge has got: the bytes of results that it need not copy again,
    /// before compression or, in Zarr, after it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merged_bytes: Option<u64>,
    /// How many slabs of the input are in scratch space, while the job is re-slicing or using them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resliced_slabs: Option<usize>,
    /// The virtual file, if it maps the current results.
    pub virtual_file: Option<PathBuf>,
    /// The merged files that are known to be damaged, which the next run makes again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) damaged_files: Vec<PathBuf>,
    /// Stands for the inputs of the last update, if there was one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) revision: Option<String>,
    /// What each shard holds.
    pub shards: Vec<ShardStatus>,
}

/// What one shard holds, in positions.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ShardStatus {
    /// The file's name.
    pub name: String,
    /// Computed, and taken from this shard.
    pub done: usize,
    /// Failed, and taken from this shard.
    pub failed: usize,
    /// Masked, and taken from this shard.
    pub masked: usize,
    /// With a slot in this shard, and not yet complete in any.
    pub pending: usize,
    /// Why the shard cannot be read, if it cannot.
    pub error: Option<String>,
}

/// Such as `sum partial: 90 of 100 positions done, 2 failed, 8 pending`.
impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = |number| HumanCount(number as u64);
        let (done, positions) = (count(self.done), count(self.positions));
        let what = if self.counts_series { "series" } else { "positions" };
        write!(f, "{} {}: {done} of {positions} {what} done", self.process, self.state)?;
        let others = [(self.failed, "failed"), (self.masked, "masked"), (self.pending, "pending")];
        for (number, what) in others.into_iter().filter(|&(number, _)| number > 0) {
            write!(f, ", {} {what}", count(number))?;
        }
        self.pass_number.iter().try_for_each(|pass| write!(f, ", in pass {pass}"))?;
        if self.failed_earlier > 0 {
            let is_of_stage = self.failures.iter().any(|failure| failure.stage.is_some());
            let part = if is_of_stage { "stage" } else { "pass" };
            write!(f, "; {} failed in an earlier {part}", count(self.failed_earlier))?;
        }
        if !self.stopped_early.is_empty() {
            f.write_str("; the scan stopped early")?;
        }
        if self.following {
            f.write_str("; it follows a scan that has not ended")?;
        } else if self.state == JobState::Partial && self.pending == 0 {
            f.write_str(match self.merged_bytes {
                Some(_) => "; the merge is not finished",
                None => "; a run has yet to finish and merge it",
            })?;
        }
        Ok(())
    }
}

impl Status {
    /// Reads the state of the job whose output is `output`, also while it runs or after a crash.
    pub fn of(output: impl AsRef<Path>) -> Result<Self> {
        Self::with_named_input(output.as_ref()).map(|(status, _)| status)
    }

    /// With the name of the job's input.
    pub(super) fn with_named_input(output: &Path) -> Result<(Self, Option<String>)> {
        let paths = OutputPaths::of_existing(output)?;
        if let Some(found) = Self::of_follower(&paths) {
            return Ok(found);
        }
        if let Some((number, stage)) = paths.stage_at_work() {
            let (status, input) = Self::with_named_input(&stage.monolithic)?;
            return Ok((status.of_stage(number), input));
        }
        let job = StoredJob::open(&paths)?;
        let is_live = job.manifest().follows_a_scan();
        let damaged = Damage::load(&paths).files.into_iter().map(|file| file.path(&paths));
        let status = Self {
            input_changed: if is_live { None } else { job.manifest().changed_input() },
            damaged_files: damaged.filter(|path| path.exists()).collect(),
            ..Self::of_job(&paths, &job)?
        };
        Ok((status, job.manifest().provenance.input.clone()))
    }

    /// For polling, since a look at every file of the input may take long.
    pub(crate) fn without_input(output: &Path) -> Result<Self> {
        let paths = OutputPaths::of_existing(output)?;
        if let Some((status, _)) = Self::of_follower(&paths) {
            return Ok(status);
        }
        if let Some((number, stage)) = paths.stage_at_work() {
            return Self::without_input(&stage.monolithic).map(|status| status.of_stage(number));
        }
        Self::of_job(&paths, &StoredJob::open(&paths)?)
    }

    /// While a run follows a scan, the last round speaks for one that has yet to get further.
    fn of_follower(paths: &OutputPaths) -> Option<(Self, Option<String>)> {
        let last = LastRound::record(paths).filter(|_| Claim::is_held(paths))?;
        let under_way = || {
            let manifest = || std::fs::read(paths.manifest()).ok();
            let before = manifest();
            let status = Self::of_job(paths, &StoredJob::open(paths).ok()?).ok()?;
            let is_further = status.positions - status.pending >= last.counts.all();
            (is_further && manifest() == before).then_some(status)
        };
        let status = under_way().or_else(|| {
            let Record { manifest, counts, failures, .. } = LastRound::record(paths)?;
            Some(Self::new(&manifest, counts, false, failures))
        })?;
        Some((status, last.manifest.provenance.input))
    }

    /// Of a follower that has found nothing to compute yet.
    pub(crate) fn before_a_scan(process: String) -> Self {
        Self { following: true, ..Self::empty(process) }
    }

    fn empty(process: String) -> Self {
        Self {
            state: JobState::Partial,
            process,
            positions: 0,
            done: 0,
            failed: 0,
            masked: 0,
            pending: 0,
            counts_series: false,
            pass_number: None,
            failed_earlier: 0,
            failures: Vec::new(),
            suspects: Vec::new(),
            deaths: 0,
            input_changed: None,
            stopped_early: Vec::new(),
            following: false,
            monolithic_file: None,
            merged_bytes: None,
            resliced_slabs: None,
            virtual_file: None,
            damaged_files: Vec::new(),
            revision: None,
            shards: Vec::new(),
        }
    }

    pub(super) fn of_job(paths: &OutputPaths, job: &StoredJob) -> Result<Self> {
        Ok(match job {
            StoredJob::Sharded(manifest) => {
                let survey = Survey::take(paths, manifest, false)?;
                if !survey.lost.is_empty() {
                    log::warn!(
                        "the job's results were in {}, or in a draft among its shards, and neither is \
                         there. If you have moved them, put them back, or a run computes them again",
                        paths.monolithic.display()
                    );
                }
                let shortest = if Claim::is_held(paths) { LONG_CALL } else { Duration::ZERO };
                Self { suspects: survey.suspects(shortest), ..Self::of_survey(&survey) }
            }
            StoredJob::Monolithic(record) => Self::of_record(paths, record),
        })
    }

    fn new(
        manifest: &Manifest,
        counts: Counts,
        is_finished: bool,
        mut failures: Vec<Failure>,
    ) -> Self {
        let in_passes = manifest.passes.iter().flat_map(|it| it.failures_besides(&failures));
        let in_passes = Vec::from_iter(in_passes);
        let failed_earlier =
            manifest.failed_earlier() + in_passes.iter().map(|it| it.positions).sum::<usize>();
        failures.splice(..0, in_passes);
        for failure in &mut failures {
            let in_input = manifest.input_positions().of(&failure.first);
            failure.first_in_input = (in_input != failure.first).then_some(in_input);
        }
        let (positions, masked) = (manifest.layout.positions(), counts.masked.max(manifest.masked));
        let earlier = manifest.earlier_stages.iter().flat_map(|stage| stage.failures.clone());
        Self {
            state: match counts.failed + failed_earlier {
                _ if !is_finished || manifest.is_live() => JobState::Partial,
                0 => JobState::Complete,
                _ => JobState::CompleteWithFailures,
            },
            positions,
            done: counts.done,
            failed: counts.failed,
            masked,
            // The counts overlap if the mask changed while the job ran.
            pending: (positions - counts.done - counts.failed).saturating_sub(masked),
            counts_series: manifest.identity.is_of_series(),
            pass_number: manifest.passes.as_ref().map(|passes| passes.finished + 1),
            failed_earlier,
            failures: earlier.chain(failures).collect(),
            stopped_early: manifest.provenance.stopped_early.clone(),
            revision: manifest.revision().map(str::to_owned),
            following: manifest.follows_a_scan(),
            ..Self::empty(manifest.provenance.process.clone())
        }
    }

    pub(crate) fn of_record(paths: &OutputPaths, record: &Record) -> Self {
        let status = Self::new(&record.manifest, record.counts, true, record.failures.clone());
        Self { monolithic_file: Some(paths.monolithic.clone()), ..status }
    }

    /// Of a job that was stopped, which may have yet to merge though no unit is pending.
    pub(crate) fn of_stopped(survey: &Survey<'_>) -> Self {
        Self { state: JobState::Partial, ..Self::of_survey(survey) }
    }

    pub(crate) fn of_survey(survey: &Survey<'_>) -> Self {
        let is_complete = survey.is_complete();
        let is_current = |file| is_complete && Record::if_current(survey, file).is_some();
        let mut supplied = vec![Counts::default(); survey.shards.len()];
        survey.results.iter().for_each(|stored| supplied[stored.shard] += Counts::of(stored));
        // For each unit, the pending positions of all units before it.
        let mut pending_before = vec![0];
        if !is_complete {
            let layout = &survey.manifest.layout;
            let has_blocks = layout.has_blocks();
            for (unit, len) in layout.grid.lengths(0..layout.grid.unit_count()).enumerate() {
                let pending = match survey.results.get(unit) {
                    Some(_) => 0,
                    None if has_blocks => 1,
                    None => len,
                };
                pending_before.push(pending_before[unit] + pending);
            }
        }
        let pending_in = |shard: usize| -> usize {
            if is_complete {
                return 0;
            }
            let units = survey.units_of(shard).unwrap_or_default();
            units.runs().iter().map(|run| pending_before[run.end] - pending_before[run.start]).sum()
        };
        let readable =
            supplied.into_iter().enumerate().map(|(shard, Counts { done, failed, masked })| {
                let (name, pending) = (survey.shards[shard].name.clone(), pending_in(shard));
                ShardStatus { name, done, failed, masked, pending, error: None }
            });
        let unreadable = survey.unreadable.iter().map(|(name, error)| ShardStatus {
            name: name.clone(),
            done: 0,
            failed: 0,
            masked: 0,
            pending: 0,
            error: Some(error.to_string()),
        });
        Self {
            monolithic_file: is_current(MergedFile::Monolithic)
                .then(|| survey.paths.monolithic.clone()),
            merged_bytes: merged_bytes(survey.paths, survey.content_digest()),
            resliced_slabs: SlabScratch::load(survey.paths)
                .and_then(|scratch| Some(scratch.stored(survey.paths).ok()?.len())),
            virtual_file: virtual_is_current(survey).then(|| survey.paths.virtual_file()),
            suspects: survey.suspects(Duration::ZERO),
            deaths: survey.deaths(),
            shards: readable.chain(unreadable).collect(),
            ..Self::new(
                survey.manifest,
                survey.counts(),
                is_current(MergedFile::Reduced),
                survey.failures().to_vec(),
            )
        }
    }
}
