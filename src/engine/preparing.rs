//! Getting ready for a pass: each rank runs `setup`, and rank 0 checks that they agree.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Prepared;
use super::controls::Controls;
use super::input_copy::InputCopy;
use super::launch::OwnJob;
use super::metadata::KeptStage;
use super::plan::StageSpec;
use super::protocol::{Order, Readiness, Reply, ranks_disagree};
use super::ranks::Ranks;
use crate::cluster::{Probe, Share};
use crate::error::Result;
use crate::output::{BoxJournal, Build, OutputPaths, digest_of};
use crate::source::{Absent, EarlierPasses, Inputs, Opening, OutputFacts, StepPasses, Surveys};
use crate::spec::JobOptions;

/// One pass of a job over one input.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PassSpec {
    pub stage: StageSpec,
    /// By step, what earlier passes of the stage have handed on.
    pub earlier: Vec<StepPasses>,
    /// The names of the reductions of the job that is being resumed.
    pub stored_reductions: Vec<String>,
    pub stored_format: Option<u64>,
    pub is_updated: bool,
    pub seed: String,
}

/// A pass that all ranks have prepared, as rank 0 has it.
pub(super) struct Ready<'p> {
    pub job: Arc<Prepared<'p>>,
    pub options: JobOptions,
    /// The stored stages before its own.
    pub earlier_stages: Vec<KeptStage>,
    pub probes: Vec<Probe>,
    pub builds: Vec<Build>,
}

/// `options` are those of the pass's stage.
pub(super) fn on_this_rank<'a>(
    job: OwnJob<'a>,
    pass: &PassSpec,
    options: &JobOptions,
    share: &Share,
    surveys: &Arc<Surveys>,
) -> Result<(Prepared<'a>, Readiness)> {
    options.check()?;
    let paths = options.output.as_deref().map(OutputPaths::new).transpose()?;
    if options.input.stem.is_none() {
        paths.iter().try_for_each(OutputPaths::check_has_no_placeholder)?;
    }
    let boxes = BoxJournal::for_output(job.options.output.as_deref());
    let opening = Opening {
        texts: None,
        live: Default::default(),
        join: options.input.join,
        fills_absent: options.input.absent == Some(Absent::Fill),
        surveys: surveys.clone(),
        boxes: boxes.log.clone(),
    };
    let (stage, stored_reductions) = (pass.stage.of(job.steps), pass.stored_reductions.clone());
    let output = OutputFacts {
        shares_units: false,
        is_of_one_step: true,
        chunks: options.chunks.clone(),
        stored_reductions,
        stored_format: pass.stored_format,
        is_updated: pass.is_updated,
    };
    let mut inputs = Inputs::open(&options.input, &stage.signal_axes(), opening.into(), output)?;
    inputs.earlier_passes = paths.map(|paths| EarlierPasses {
        steps: pass.earlier.clone(),
        folder: Some(paths.folder.clone()),
        read: Arc::new(move |array, start, values| paths.read_handed_on(array, start, values)),
    });
    inputs.seed.clone_from(&pass.seed);
    let observers = job.steps.iter().filter_map(|step| step.process.observer());
    observers.for_each(|it| it.follow(options.input.stem.clone()));
    let ranks_on_node = share.limits.iter().map(|limit| limit.ranks).max().unwrap_or(1);
    inputs.setup_threads = options.threads.unwrap_or(share.threads) * ranks_on_node;
    inputs.surveys = surveys.clone();
    let mut prepared = Prepared::within(stage, inputs, share)?;
    prepared.boxes = boxes;
    readiness(&prepared, options, job.controls).map(|readiness| (prepared, readiness))
}

fn readiness(job: &Prepared<'_>, options: &JobOptions, controls: &Controls) -> Result<Readiness> {
    let JobOptions { input, output, .. } = options;
    let inputs: Vec<_> = job
        .sources()
        .map(|source| (&source.info().path, &source.info().shape, source.info().dtype))
        .collect();
    let notes = &job.declared.reads.notes;
    let mut sides: Vec<_> = notes.sides.iter().map(|side| side.digest).collect();
    sides.extend(notes.string_lists.iter().map(|(_, digest)| digest));
    sides.extend(job.declared.main().and_then(|main| Some(main.take()?.picks.digest())));
    let process = (job.stage.name(), job.stage.version(), job.stage.parameters()?);
    let sides = (sides, &notes.applied, input.absent.map(|it| it as u8));
    let digest = digest_of(&(process, job.declared.digest(), inputs, sides, &input.select, output));
    // The ranks meet a growing file at different moments.
    let copies =
        job.sources().filter(|_| !options.follow).map(|source| InputCopy::at(source.first_file()));
    let (probe, build) = (controls.probe(), Build::this(controls.program.as_ref()));
    let (copies, surveys) = (copies.collect::<Result<_>>()?, Default::default());
    Ok(Readiness { probe, digest, copies, build, surveys })
}

/// Returns the ranks' probes and their distinct builds. Ranks that need [`Surveys`] prepare again,
/// with those of rank 0.
pub(super) fn on_all_ranks(
    ranks: &mut Ranks<'_, '_>,
    pass: &PassSpec,
    shares: &[Share],
) -> Result<(Vec<Probe>, Vec<Build>)> {
    let round = ranks.round;
    let order = |rank: usize, surveys| Order::Prepare {
        pass: Box::new(pass.clone()),
        share: Box::new(shares[rank].clone()),
        round,
        surveys,
    };
    let mut replies = ranks.ask((0..ranks.count()).map(|rank| order(rank, None)))?;
    let Reply::Prepared(own) = &replies[0] else { unreachable!("rank 0 waits for nobody") };
    for rank in (0..replies.len()).filter(|&rank| matches!(replies[rank], Reply::NeedsSurveys)) {
        ranks.order(rank, order(rank, Some(own.surveys.clone())));
    }
    ranks.replies()?.into_iter().for_each(|(rank, reply)| replies[rank] = reply);
    agree(replies)
}

fn agree(replies: Vec<Reply>) -> Result<(Vec<Probe>, Vec<Build>)> {
    let mut ranks = replies.into_iter().map(|reply| match reply {
        Reply::Prepared(readiness) => *readiness,
        _ => unreachable!("the order was to prepare"),
    });
    let own = ranks.next().expect("there is a rank 0");
    let (mut probes, mut builds) = (vec![own.probe], vec![own.build]);
    for (rank, other) in (1..).zip(ranks) {
        let mut pairs = other.copies.iter().zip(&own.copies);
        let same = match other.digest == own.digest {
            true => pairs.try_for_each(|(copy, own)| copy.check_against(own)),
            false => Err(ranks_disagree()),
        };
        same.map_err(|error| error.within(format!("rank {rank}")))?;
        if !builds.contains(&other.build) {
            builds.push(other.build);
        }
        probes.push(other.probe);
    }
    Ok((probes, builds))
}
