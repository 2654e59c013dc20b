//! All that rank 0 works out and checks before anything is written.

mod disk;
mod memory;

use std::time::SystemTime;

pub(super) use self::disk::DiskNeeds;
pub(in crate::engine) use self::disk::{free_bytes, occupied_bytes};
use self::memory::{check_room_to_grow, memory_needs, plan_memory};
use crate::array::Ranges;
use crate::cluster::{Probe, Share, shares};
use crate::engine::Prepared;
use crate::engine::metadata::{KeptStage, image_of};
use crate::engine::reslice::{DirectWork, Reslicing};
use crate::error::Result;
use crate::identity::{Identity, InputMap};
use crate::option::names::SELECT;
use crate::output::Wanted;
use crate::output::format::NEWEST_FORMAT;
use crate::output::passes::Passes;
use crate::output::placed::PlacementPlan;
use crate::output::publish::folder_of;
use crate::output::resume::{Found, find};
use crate::output::scratch::parent_for;
use crate::output::updates::Updates;
use crate::output::{
    Build, Form, Image, Manifest, OtherInput, OutputPaths, Provenance, ResultLayout, random_id,
    share_a_disk, slabs,
};
use crate::process::Declaration;
use crate::schedule::{cut_at_parts, result_layout};
use crate::source::{self, Holes};
use crate::spec::JobOptions;

pub(in crate::engine) struct Preflight<'a, 'p> {
    pub job: &'a Prepared<'p>,
    pub options: &'a JobOptions,
    /// The stored stages before this one.
    pub earlier_stages: &'a [KeptStage],
    /// By rank.
    pub shares: Vec<Share>,
    pub wanted: Wanted<'a>,
    /// The identity of what this job itself reads, whatever stages came before it.
    pub began: Identity,
    /// What the user should know of the inputs.
    pub remarks: Vec<(log::Level, String)>,
    /// The hook has been seen to give what it gave for the stored results.
    pub is_hook_unchanged: bool,
    /// Nothing is stored yet, or all is to be discarded.
    pub is_fresh: bool,
    /// Set if results are to go straight to their place.
    pub placement: Option<PlacementPlan>,
}

impl<'a, 'p> Preflight<'a, 'p> {
    pub(in crate::engine) fn new(
        job: &'a Prepared<'p>,
        options: &'a JobOptions,
        earlier_stages: &'a [KeptStage],
        probes: &[Probe],
        builds: Vec<Build>,
    ) -> Result<Self> {
        let mut shares = shares(probes, options.max_memory);
        shares
            .iter_mut()
            .for_each(|share| share.threads = options.threads.unwrap_or(share.threads));
        let mut layout = result_layout(&job.declared, options.unit_size)?;
        // The identity decodes a chunk and scans the mask, so what cannot fit is refused first.
        let needs = memory_needs(job, options, &layout)?;
        // A resume may have larger units than these, so its bookkeeping is checked later.
        let is_fresh = options.overwrite
            || options.output.as_ref().is_none_or(|it| {
                OutputPaths::new(it).is_ok_and(|it| !it.folder.exists() && !it.monolithic.exists())
            });
        if is_fresh || needs.bytes_per_thread > shares[0].budget_bytes {
            plan_memory(&needs, (&shares, is_fresh), 0, layout.grid.unit_count())?;
        }
        if is_fresh && job.declared.step_with_passes.is_some() && shares.len() > 1 {
            check_room_to_grow(&needs, &shares[0], layout.grid.unit_count())?;
        }
        let paths = options.output.as_deref().map(OutputPaths::new).transpose()?;
        let form = wanted_form((&job.declared, &layout), options, paths.as_ref(), is_fresh)?;
        form.check(&layout, shares.iter().map(|it| it.budget_bytes).min().unwrap_or(0))?;
        if job.declared.step_with_passes.is_none() {
            form.check_chunks_apply(&layout)?;
        }
        let (declared, notes) = (&job.declared, &job.declared.reads.notes);
        let mut remarks = notes.remarks.clone();
        let holes =
            if declared.reads.copies_holes { Holes::Copied } else { Holes::RefusedOrSkipped };
        for input in declared.read_inputs() {
            remarks.extend(job.inputs.check_presence(&input.selection, holes)?);
        }
        if let Some(mask) = &declared.reads.mask.given {
            remarks.extend(job.inputs.check_presence(mask, Holes::RefusedUnlessZero)?);
        }
        let identity = Identity::of(job.stage.steps(), declared, &job.inputs)?;
        let updates =
            options.update.then(|| updates_of(declared, &identity, options)).transpose()?;
        // Later passes would have other units, and blocks are the process's own choice.
        if let Some(main) = updates.as_ref().and_then(|it| it.inputs.first())
            && !declared.has_blocks()
            && declared.step_with_passes.is_none()
        {
            layout.grid = cut_at_parts(layout.grid, main);
        }
        let masked =
            if declared.has_blocks() || declared.series.is_some() { 0 } else { identity.masked() };
        if masked > 0
            && declared.mask.as_ref().is_some_and(|it| masked == it.shape.iter().product::<usize>())
        {
            remarks.push((
                log::Level::Warn,
                "every position is masked, so nothing is computed".into(),
            ));
        }
        if layout.positions() == 0 && options.input.select.is_some() {
            remarks.push((
                log::Level::Warn,
                format!("{SELECT} leaves no position, so nothing is computed"),
            ));
        }
        let provenance = provenance_of(job, options, &probes[0], builds)?;
        let (generation, digest) = (random_id(), Default::default());
        let began = identity.clone();
        let passes = declared.step_with_passes.map(|_| Passes::first(&identity, options.unit_size));
        let mut manifest = Manifest {
            format: NEWEST_FORMAT,
            generation,
            identity,
            layout,
            provenance,
            masked,
            replaces: None,
            deleting: false,
            retries: Vec::new(),
            form: (!form.has_chunks_of_shards()).then_some(form),
            earlier_stages: Vec::new(),
            passes,
            seed: job.inputs.seed.clone(),
            samples: Vec::new(),
            boxes_read: None,
            updates,
            digest,
        };
        let (mut overwrite, retry_failed) = (options.overwrite, options.retry_failed);
        if let Some(earlier) = earlier_stages.last() {
            manifest.follow(&OutputPaths::new(&earlier.output)?, earlier_stages.len())?;
            if !options.update && paths.is_some_and(|paths| manifest.outdates(&paths)) {
                let remark = "what this stage reads has changed, so it starts again";
                remarks.push((log::Level::Info, remark.into()));
                overwrite = true;
            }
        }
        let wanted = Wanted {
            manifest,
            overwrite,
            retry_failed,
            unit_size: options.unit_size,
            adopt_names: Box::new(|now, stored| {
                if earlier_stages.is_empty() {
                    now.adopt_names(&job.declared, stored);
                }
            }),
        };
        let is_hook_unchanged = false;
        let mut this = Self {
            job,
            options,
            earlier_stages,
            shares,
            wanted,
            began,
            remarks,
            is_hook_unchanged,
            is_fresh,
            placement: None,
        };
        this.placement = this.placement_for(&this.wanted.manifest)?;
        Ok(this)
    }

    /// What is at the output now.
    pub(in crate::engine) fn find(&self) -> Result<Found> {
        let Some(output) = &self.options.output else { return Ok(Found::Nothing) };
        find(&OutputPaths::new(output)?, &self.wanted)
    }

    /// `None` if shards are wanted, or if no result gains or has the memory.
    pub(in crate::engine) fn placement_for(
        &self,
        manifest: &Manifest,
    ) -> Result<Option<PlacementPlan>> {
        let (options, shares, layout) = (self.options, &self.shares, &manifest.layout);
        if options.wants_shards(manifest) || options.single_writer && shares.len() > 1 {
            return Ok(None);
        }
        let is_on_one_node = shares.iter().all(|share| share.host == shares[0].host);
        let threads = shares.iter().map(|share| share.threads).max().unwrap_or(1);
        let budget = shares.iter().map(|share| share.budget_bytes).min().unwrap_or(0);
        let (job, room) = ((layout, &options.form_for(manifest)), (threads, budget as usize));
        let Some(plan) = PlacementPlan::new(job, is_on_one_node, room) else { return Ok(None) };
        let paths = options.output.as_deref().map(OutputPaths::new).transpose()?;
        if paths.is_some_and(|it| !share_a_disk(it.folder_or_parent(), folder_of(&it.monolithic))) {
            return Ok(None);
        }
        let needs = memory_needs(self.job, options, layout)?.with_placement(&plan);
        Ok((needs.least_bytes(layout.grid.unit_count()) <= budget).then_some(plan))
    }

    /// `paths` is where an earlier run may have begun the pass.
    pub(in crate::engine) fn reslicing(
        &self,
        manifest: &Manifest,
        pending: &Ranges,
        paths: Option<&OutputPaths>,
    ) -> Result<Option<Reslicing>> {
        let parent = parent_for(self.options.output.as_deref(), self.options.scratch.as_deref())?;
        if self.options.no_reslicing || pending.is_empty() {
            return Ok(None);
        }
        let begun = paths.and_then(|it| slabs::begun(it, &manifest.generation, parent.as_deref()));
        let (needs, memory) = &self.memory(&manifest.layout)?;
        let (declared, shares) = (&self.job.declared, &self.shares);
        Ok(Reslicing::plan(
            &DirectWork { declared, manifest, pending, shares, needs, memory },
            parent,
            begun,
        ))
    }
}

fn provenance_of(
    job: &Prepared<'_>,
    options: &JobOptions,
    probe: &Probe,
    builds: Vec<Build>,
) -> Result<Provenance> {
    let notes = &job.declared.reads.notes;
    let input = job.declared.main().map(|main| &main.source.info().path);
    let masks = job.inputs.signal_mask_and_flags()?;
    let masks = Vec::from_iter(masks.iter().filter_map(|path| source::open(path).ok()));
    let others = notes.sides.iter().map(|side| &side.source).chain(&masks);
    let others = job.sources().skip(1).chain(others.map(|source| &**source));
    let others = Vec::from_iter(others);
    let arrays = input.into_iter().chain(others.iter().map(|it| &it.info().path));
    let listed = arrays.flat_map(OtherInput::items_of).collect();
    Ok(Provenance {
        process: job.stage.name(),
        process_version: job.stage.version(),
        parameters: serde_json::Value::from(job.stage.parameters()?).to_string(),
        input: input.map(|path| path.absolute().to_string()),
        time: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        machine: probe.host.clone(),
        shardwise_version: env!("CARGO_PKG_VERSION").to_owned(),
        builds,
        stopped_early: notes.shortfalls.clone(),
        other_inputs: others.into_iter().map(OtherInput::of).collect::<Result<_>>()?,
        listed,
        is_signal: match job.declared.main() {
            Some(main)
                if job.declared.has_blocks()
                    && (options.input.signal_axes.is_some()
                        || !main.source.description().signal_axes.is_empty()) =>
            {
                (0..main.shape.len()).map(|it| main.signal_axes.contains(&it)).collect()
            }
            _ => Vec::new(),
        },
    })
}

fn updates_of(declared: &Declaration, own: &Identity, options: &JobOptions) -> Result<Updates> {
    let labels = declared
        .groups
        .iter()
        .flat_map(|groups| (0..groups.count() as u32).map(|group| groups.label_digest(group)));
    let updates =
        Updates::new(InputMap::all_of(declared, own)?, labels.collect(), options.unit_size);
    Ok(Updates {
        is_live: options.is_interim,
        is_handed_on: declared.next_stage.is_some(),
        ..updates
    })
}

fn wanted_form(
    (declared, layout): (&Declaration, &ResultLayout),
    options: &JobOptions,
    paths: Option<&OutputPaths>,
    is_fresh: bool,
) -> Result<Form> {
    let is_zarr = paths.is_some_and(OutputPaths::is_for_zarr);
    let is_asked_for = is_zarr && options.output.as_deref().is_some_and(Image::is_asked_for);
    let image = match is_asked_for.then(|| image_of(declared, layout)) {
        // A stored job keeps its form. Of several passes, only the last has the results.
        Some(Err(_)) if !(is_fresh || options.update) || declared.step_with_passes.is_some() => {
            None
        }
        image => image.transpose()?,
    };
    Ok(Form { is_zarr, chunks: options.chunks.clone(), compression: options.compression, image })
}
