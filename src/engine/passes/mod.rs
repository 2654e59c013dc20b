//! Rank 0 takes the ranks through a job: its stages in turn, and each of those pass by pass.
//!
//! The first `setup` shows whether the job has several stages. If it does, all are planned before
//! the first is written. A stage that was not known in advance is planned when its turn comes.

mod updates;

use std::time::Instant;

use self::updates::{Updated, is_updating};
use super::coordinator::Coordinator;
use super::plan::{JobPlan, Preflight, StageSpec, free_bytes};
use super::preparing::{self, PassSpec, Ready};
use super::progress::PassNumber;
use super::ranks::Ranks;
use super::rereading::Rereading;
use super::samples::{self, Verdict};
use super::{Merger, Prepared, Report, RunPlan};
use crate::cluster::{Probe, shares};
use crate::error::{Error, Result};
use crate::identity::Identity;
use crate::output::passes::{self, Passes};
use crate::output::publish::folder_of;
use crate::output::resume::{Found, stored_manifest};
use crate::output::stages::{self, StoredChain};
use crate::output::{
    Damage, JobState, Manifest, OutputPaths, Status, StoredJob, check_stored_stages, digest_of,
};
use crate::process::{Declaration, NextStage};
use crate::spec::JobOptions;

pub(super) struct PassRunner<'r, 'scope, 'a> {
    ranks: &'r mut Ranks<'scope, 'a>,
    /// Those of the whole job.
    options: &'r JobOptions,
    /// From before any `setup`.
    probes: Vec<Probe>,
    /// A number of ranks and one of nodes, to plan for in place of the real ones.
    imagined: Option<(usize, usize)>,
    stage: StageSpec,
    /// The stages after that one.
    later: JobPlan,
    /// Nothing that a chain finds at its output is kept.
    starts_afresh: bool,
    /// The job that is stored gives way, and so does its seed.
    has_own_seed: bool,
    /// The stage at hand is updated to one that keeps nothing, so `setup` is told of no stored job.
    keeps_nothing: bool,
    /// This launch has read the input before, and it is a scan that only grows.
    pub trusts_inputs: bool,
    rereading: Rereading,
    started: Instant,
}

/// What is next for a job.
enum Next<'a> {
    Stage(Ready<'a>),
    /// The output holds this chain, complete. With its first stage.
    Nothing(Ready<'a>),
}

/// A pass after a stage's first.
struct LaterPass {
    passes: Passes,
    /// The first pass's identity, and that of what it read by itself.
    first: (Identity, Identity),
}

impl<'r, 'scope, 'a> PassRunner<'r, 'scope, 'a> {
    pub(super) fn new(
        ranks: &'r mut Ranks<'scope, 'a>,
        options: &'r JobOptions,
        probes: Vec<Probe>,
    ) -> Self {
        let (imagined, stage, later, starts_afresh) = Default::default();
        Self {
            ranks,
            options,
            probes,
            imagined,
            stage,
            later,
            starts_afresh,
            has_own_seed: false,
            keeps_nothing: false,
            trusts_inputs: false,
            rereading: Rereading::default(),
            started: Instant::now(),
        }
    }

    pub(super) fn run(self) -> Result<Report> {
        Ok(self.run_round()?.expect("only a follower's round can be too early"))
    }

    /// `None` if a stage takes several passes, which a scan that goes on would only undo.
    pub(super) fn run_round(mut self) -> Result<Option<Report>> {
        let (paths, mut decoded) = (&OutputPaths::new(self.options.output_of_run()?)?, 0);
        let has_mended = !Damage::load(paths).files.is_empty();
        let report = loop {
            let ready = match self.next_stage(true)? {
                Next::Stage(ready) => ready,
                Next::Nothing(ready) => break self.conclude_complete(&ready, paths)?,
            };
            if self.options.is_interim && ready.job.declared.step_with_passes.is_some() {
                return Ok(None);
            }
            let (number, is_last) = (self.stage.number(), self.stage.end.is_none());
            if number > 1 || !is_last {
                log::info!("stage {number}: {}", ready.job.stage.own_name());
            }
            let (report, next) = self.run_passes(ready)?;
            decoded += report.chunks_decoded;
            match next {
                None => break report,
                Some(_) if report.status.state == JobState::Partial => {
                    break Report { status: report.status.of_stage(number), ..report };
                }
                Some(next) => self.go_on_to(next)?,
            }
        };
        if report.status.state == JobState::Complete && self.ranks.own.own_job().steps.len() > 1 {
            stages::remove(paths)?;
        }
        let seconds = self.started.elapsed().as_secs_f64();
        Ok(Some(Report { chunks_decoded: decoded, seconds, has_mended, ..report }))
    }

    /// The plan of the first pass that is not complete, with a line on each later stage.
    pub(super) fn plan(mut self, imagined: Option<(usize, usize)>) -> Result<RunPlan> {
        self.imagined = imagined;
        loop {
            let mut ready = match self.next_stage(false)? {
                Next::Stage(ready) => ready,
                Next::Nothing(mut ready) => {
                    ready.options = self.stage.options(self.options)?;
                    ready.options.output = None;
                    let plan = RunPlan::new(&preflight(&ready, None)?, None)?;
                    return Ok(plan.of_complete_chain(self.later.summaries()));
                }
            };
            if self.stage.end.is_some() {
                let is_stored = |stage: &_| !self.starts_afresh && folder_of(stage).is_dir();
                ready.options.output.take_if(|stage| !is_stored(stage));
            }
            let update = self.planned_update(&ready)?;
            let later_pass = match ready.job.declared.step_with_passes.filter(|_| update.is_none())
            {
                Some(_) => {
                    let first = preflight(&ready, None)?;
                    pass_to_resume(&first, &first.find())?
                }
                None => None,
            };
            if later_pass.is_some() {
                drop(ready);
                ready = self.prepare(later_pass.as_ref())?;
            }
            let plan = RunPlan::new(&preflight(&ready, later_pass.as_ref())?, update.as_deref())?;
            let Some(next) = ready.job.declared.next_stage.clone() else { return Ok(plan) };
            let status =
                ready.options.output.as_deref().and_then(|it| Status::without_input(it).ok());
            let is_done = |status: Status| {
                let has_failures = status.failed + status.failed_earlier > 0;
                status.state != JobState::Partial && !(self.options.retry_failed && has_failures)
            };
            if update.is_some() || !status.is_some_and(is_done) {
                let free = self.paths()?.as_ref().and_then(free_bytes);
                let (lines, bytes) = (self.later.summaries(), self.later.disk_bytes());
                return Ok(plan.with_later_stages(lines, bytes, free));
            }
            self.go_on_to(next)?;
        }
    }

    fn paths(&self) -> Result<Option<OutputPaths>> {
        self.options.output.as_deref().map(OutputPaths::new).transpose()
    }

    /// Prepares the first pass of the stage at hand. If that ends sooner than the plan has it, the
    /// rest of the job is planned from there.
    fn next_stage(&mut self, is_run: bool) -> Result<Next<'a>> {
        let ready = self.prepare(None)?;
        if self.ends_as_planned(&ready.job.declared) {
            return Ok(Next::Stage(ready));
        }
        let (steps, options) = (self.ranks.own.own_job().steps, self.options);
        let mut plan = JobPlan::of(steps, &ready, options)?;
        let mut stored = StoredChain::Unfinished;
        if let Some(paths) = self.paths()?
            && self.stage.number() == 1
        {
            stored = self.stored_chain((&ready, &plan), &paths, is_run)?;
            self.starts_afresh = stored == StoredChain::GivesWay;
            if is_run && stored != StoredChain::Finished {
                let (scratch, bytes) = (options.scratch.as_deref(), plan.bytes(&paths, options)?);
                stages::make_folder(&paths, scratch, bytes, self.starts_afresh)?;
                self.ranks.allow(&shares(&ready.probes, options.max_memory));
                check_stored_stages(self.ranks, &paths)?;
            }
        }
        (self.stage.end, self.later) = (plan.next_end(), plan);
        if stored == StoredChain::Finished {
            return Ok(Next::Nothing(ready));
        }
        drop(ready);
        self.prepare(None).map(Next::Stage)
    }

    fn ends_as_planned(&self, declared: &Declaration) -> bool {
        declared.next_stage.as_ref().map(|next| next.step) == self.stage.end
    }

    /// What the output holds, to a chain whose first stage is `ready`. A run also tries the hook.
    fn stored_chain(
        &mut self,
        (ready, plan): (&Ready<'a>, &JobPlan),
        paths: &OutputPaths,
        is_run: bool,
    ) -> Result<StoredChain> {
        paths.check_usable()?;
        if self.options.overwrite {
            return Ok(StoredChain::GivesWay);
        }
        let (name, identities) = (ready.job.stage.name(), plan.identities());
        let stored = stages::find(
            paths,
            &name,
            &identities,
            (self.options.retry_failed, self.options.update),
        )?;
        if !(is_run || self.options.update) || stored != StoredChain::Finished {
            return Ok(stored);
        }
        let job = StoredJob::open(paths)?;
        match self.compare((&*ready.job, &ready.options), (paths, job.manifest()), true)? {
            Verdict::Differs(_) if self.options.update => Ok(StoredChain::Unfinished),
            Verdict::Differs(_) if paths.is_deleted() => Ok(StoredChain::GivesWay),
            Verdict::Differs(how) => Err(paths.holds_another_hook(&how)),
            Verdict::Same | Verdict::Unknown => Ok(stored),
        }
    }

    fn go_on_to(&mut self, next: NextStage) -> Result<()> {
        if next.result.is_none() {
            return Err(self.stage.of(self.ranks.own.own_job().steps).nothing_to_take(next.step));
        }
        self.stage.earlier.push(next);
        self.keeps_nothing = false;
        self.stage.end = self.later.next_end();
        Ok(())
    }

    fn prepare(&mut self, later: Option<&LaterPass>) -> Result<Ready<'a>> {
        let mut options = self.stage.options(self.options)?;
        if let Some(LaterPass { passes, .. }) = later {
            (options.overwrite, options.update, options.unit_size) =
                (false, false, options.unit_size.or(passes.unit_size));
        }
        let is_new = options.overwrite || self.keeps_nothing && later.is_none();
        let stored = if is_new { None } else { options.output.as_deref() };
        let stored = stored.and_then(|output| OutputPaths::new(output).ok());
        let stored = stored.as_ref().and_then(stored_manifest);
        let stored_unit_size = stored.as_ref().and_then(|it| it.passes.as_ref()?.unit_size);
        let pass = PassSpec {
            seed: self.seed(stored.as_ref())?,
            stage: self.stage.clone(),
            earlier: later.map(|it| it.passes.steps.clone()).unwrap_or_default(),
            stored_format: stored.as_ref().map(|it| it.format),
            is_updated: options.update || stored.as_ref().is_some_and(Manifest::notes_inputs),
            stored_reductions: stored
                .into_iter()
                .flat_map(|it| it.layout.reductions)
                .map(|it| it.name)
                .collect(),
        };
        // Ranks on one node must know of each other before any of them reads a side input.
        let shares = shares(&self.as_allotted(self.probes.clone()), options.max_memory);
        let (probes, builds) = preparing::on_all_ranks(self.ranks, &pass, &shares)?;
        let mut probes = self.as_allotted(probes);
        if let Some((ranks, nodes)) = self.imagined {
            probes = probes[0].on_many(ranks, nodes)?;
        }
        let (job, earlier_stages) =
            (self.ranks.own.prepared().0, self.stage.earlier_stages(self.options)?);
        if later.is_none() && self.ends_as_planned(&job.declared) {
            job.show_warnings();
        }
        // A retry starts from the first pass, and its float sums should keep their bits.
        if job.declared.step_with_passes.is_some() && options.retry_failed {
            options.unit_size = options.unit_size.or(stored_unit_size);
        }
        Ok(Ready { job, options, earlier_stages, probes, builds })
    }

    /// All passes and stages have the seed that the job began with. `stored` is the stage's own.
    fn seed(&self, stored: Option<&Manifest>) -> Result<String> {
        let steps = self.ranks.own.own_job().steps;
        let Some(offered) = steps.iter().find_map(|step| step.process.seed()) else {
            return Ok(String::new());
        };
        let of_chain = match self.paths()? {
            Some(paths) if steps.len() > 1 && !self.options.overwrite && !self.starts_afresh => {
                let first = OutputPaths::new(&paths.stage(1)).ok();
                first.as_ref().and_then(stored_manifest).or_else(|| stored_manifest(&paths))
            }
            _ => None,
        };
        Ok(match stored.or(of_chain.as_ref()) {
            Some(stored) if !stored.seed.is_empty() && !self.has_own_seed => stored.seed.clone(),
            // Each of many jobs gets numbers of its own.
            _ => format!("{offered} {}", digest_of(&self.options.input.stem)),
        })
    }

    /// Whether the lazy arrays and the hook still give what they gave the stored job. A run meets
    /// each stage in its first pass, so that is when the arrays are read.
    fn compare(
        &mut self,
        job: (&Prepared<'_>, &JobOptions),
        stored: (&OutputPaths, &Manifest),
        is_first_pass: bool,
    ) -> Result<Verdict> {
        if is_first_pass && let Some(change) = self.rereading.first_change(self.ranks, stored)? {
            return Ok(Verdict::Differs(change));
        }
        samples::check(&mut self.ranks.own.mailbox, job, stored)
    }

    /// Refuses a hook that no longer gives what is stored. Returns `true` if that gives way.
    fn check_hook(
        &mut self,
        preflight: &mut Preflight<'_, '_>,
        found: &mut Result<Found>,
    ) -> Result<bool> {
        let Preflight { job, options, wanted, .. } = preflight;
        let paths = &OutputPaths::new(options.output.as_deref().expect("a run has one"))?;
        let stored = match &*found {
            Ok(Found::Job { manifest, .. } | Found::OtherPass(manifest)) => manifest,
            Ok(Found::Monolithic(record)) => &record.manifest,
            // The coordinator deals with these.
            Ok(Found::Vacant(_)) => return Ok(true),
            Ok(Found::Nothing) | Err(_) => return Ok(false),
        };
        let is_first_pass = wanted.manifest.finished_passes() == 0;
        match self.compare((job, options), (paths, stored), is_first_pass)? {
            Verdict::Differs(_) if is_first_pass && paths.is_vacant() => {
                (wanted.overwrite, *found) = (true, Ok(Found::Nothing));
                return Ok(true);
            }
            Verdict::Differs(how) => {
                return Err(self.paths()?.expect("a run has one").holds_another_hook(&how));
            }
            Verdict::Same => preflight.is_hook_unchanged = true,
            Verdict::Unknown => {}
        }
        Ok(false)
    }

    fn as_allotted(&self, probes: Vec<Probe>) -> Vec<Probe> {
        match &self.ranks.own.own_job().controls.allotted[..] {
            [] => probes,
            allotted => allotted.iter().map(|share| probes[0].held_to(share)).collect(),
        }
    }

    /// Runs or resumes the stage whose first pass is `ready`. Returns what its last hands on too.
    fn run_passes(&mut self, mut ready: Ready<'a>) -> Result<(Report, Option<NextStage>)> {
        let (mut later, mut decoded, mut claim) = (None, 0, None);
        loop {
            let mut preflight = preflight(&ready, later.as_ref())?;
            let updates = is_updating(preflight.options) && !preflight.is_fresh;
            let updated =
                if updates { self.update(&mut preflight, &mut claim)? } else { Updated::Not };
            if updated == Updated::NeedsSetup {
                drop(preflight);
                drop(ready);
                ready = self.prepare(None)?;
                continue;
            } else if updated == Updated::Stopped {
                let output = preflight.options.output.as_deref().expect("a run has one");
                let status = Status { state: JobState::Partial, ..Status::without_input(output)? };
                let stopped_by = self.ranks.own.mailbox.stop.reason().map(str::to_owned);
                let next = ready.job.declared.next_stage.clone();
                return Ok((Report { stopped_by, ..Report::of(status) }, next));
            }
            let mut found = preflight.find();
            let gives_way = !preflight.is_fresh
                && updated == Updated::Not
                && self.check_hook(&mut preflight, &mut found)?;
            if gives_way && later.is_none() && self.stage.number() == 1 && !self.has_own_seed {
                self.has_own_seed = true;
                if self.seed(None)? != ready.job.inputs.seed {
                    drop(preflight);
                    drop(ready);
                    ready = self.prepare(None)?;
                    continue;
                }
            }
            let resumed = if later.is_none() { pass_to_resume(&preflight, &found)? } else { None };
            later = match resumed {
                Some(resumed) => {
                    drop(preflight);
                    Some(resumed)
                }
                None => {
                    let first = later.map_or_else(|| identities(&preflight), |it| it.first);
                    let pass = preflight.wanted.manifest.passes.as_ref().map(|it| it.finished + 1);
                    let number = PassNumber {
                        earlier: self.stage.earlier.len(),
                        later: self.later.len(),
                        pass,
                    };
                    let (report, next_pass) =
                        Coordinator::run(self.ranks, (preflight, found), number, &mut claim)?;
                    decoded += report.chunks_decoded;
                    let Some(passes) = next_pass else {
                        let next = ready.job.declared.next_stage.clone();
                        return Ok((Report { chunks_decoded: decoded, ..report }, next));
                    };
                    Some(LaterPass { passes, first })
                }
            };
            drop(ready);
            ready = self.prepare(later.as_ref())?;
        }
    }

    /// The earlier stages are gone, and what is left to do needs no process.
    fn conclude_complete(&mut self, ready: &Ready<'_>, paths: &OutputPaths) -> Result<Report> {
        let JobOptions { merge, compression, ref chunks, delete_shards, single_writer, .. } =
            *self.options;
        let mut merger =
            Merger::new().merge(merge).delete_shards(delete_shards).single_writer(single_writer);
        if !paths.monolithic.exists() {
            merger = chunks.iter().fold(merger.compression(compression), Merger::chunks);
        }
        self.ranks.allow(&shares(&ready.probes, self.options.max_memory));
        let status = merger
            .coordinate(self.ranks, self.options.output.as_deref().expect("a run has one"))?;
        Ok(Report { reused: status.done, ..Report::of(status) })
    }
}

fn identities(preflight: &Preflight<'_, '_>) -> (Identity, Identity) {
    (preflight.wanted.manifest.identity.clone(), preflight.began.clone())
}

/// A later pass goes by the identity of the first, so that a rerun knows the job from that alone.
fn preflight<'r, 'p>(ready: &'r Ready<'p>, later: Option<&LaterPass>) -> Result<Preflight<'r, 'p>> {
    let Ready { job, options, earlier_stages, probes, builds } = ready;
    let mut preflight = Preflight::new(job, options, earlier_stages, probes, builds.clone())?;
    let Some(LaterPass { passes, first: (identity, began) }) = later else { return Ok(preflight) };
    let changes = began.changes_in_reading(&preflight.began);
    if !changes.is_empty() {
        return Err(Error::input(format!(
            "pass {} does not read what the first did: {changes}. Every pass of a process must \
             declare the same inputs, and those must not change while the job runs",
            passes.finished + 1
        )));
    }
    let (manifest, mut passes) = (&mut preflight.wanted.manifest, passes.clone());
    passes.results = preflight.began.results_digest();
    (manifest.identity, manifest.passes) = (identity.clone(), Some(passes));
    preflight.remarks.clear();
    Ok(preflight)
}

/// The later pass in which the stored job is, if `first` is of a process that takes several.
fn pass_to_resume(first: &Preflight<'_, '_>, found: &Result<Found>) -> Result<Option<LaterPass>> {
    let (Some(output), Some(_)) = (&first.options.output, &first.wanted.manifest.passes) else {
        return Ok(None);
    };
    let passes =
        passes::to_resume(&OutputPaths::new(output)?, found.as_ref().map_err(Error::clone)?)?;
    Ok(passes.map(|passes| LaterPass { passes, first: identities(first) }))
}
