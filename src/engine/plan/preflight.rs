//! All that rank 0 works out and checks before anything is written.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use bytesize::ByteSize;

use crate::array::Ranges;
use crate::cluster::{Probe, Share, shares};
use crate::engine::Prepared;
use crate::engine::metadata::{KeptStage, image_of};
use crate::engine::reslice::{DirectWork, Reslicing};
use crate::error::{Error, ErrorKind, Result};
use crate::identity::{Identity, InputMap};
use crate::option::names::{MERGE_VIRTUAL, OVERWRITE, SCRATCH, SELECT, UNIT_SIZE};
use crate::option::use_fewer_ranks;
use crate::output::Wanted;
use crate::output::format::NEWEST_FORMAT;
use crate::output::passes::Passes;
use crate::output::placed::{PlacementPlan, draft_names};
use crate::output::publish::{file_names, files_below, folder_of};
use crate::output::resume::{Found, find};
use crate::output::scratch::parent_for;
use crate::output::shard::overhead_bytes;
use crate::output::syncing::is_temporary;
use crate::output::updates::Updates;
use crate::output::{
    Build, Column, Compression, Form, Image, Manifest, Merge, OtherInput, OutputPaths, Provenance,
    ResultLayout, Total, free_bytes_in, random_id, share_a_disk, slabs,
};
use crate::process::Declaration;
use crate::schedule::{MemoryNeeds, MemoryPlan, cut_at_parts, group_sums_bytes, result_layout};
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

/// The bytes that a run will add to the disk, before any compression.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub(in crate::engine) struct DiskNeeds {
    pub shards: u64,
    /// The part of the monolithic file that is written with the shards, as units are computed.
    pub placed: u64,
    /// The rest of that file.
    pub monolithic: u64,
    /// It is given back before the monolithic file is begun.
    pub scratch: u64,
    /// What a commit of groups' sums takes for a moment, beyond the room that their totals get later.
    pub commit: u64,
}

impl DiskNeeds {
    pub(in crate::engine) fn while_computing(self) -> u64 {
        self.shards + self.placed + self.commit
    }

    fn while_merging(self) -> u64 {
        self.shards + self.placed + self.monolithic
    }

    pub(in crate::engine) fn at_most(self) -> u64 {
        self.while_merging().max(self.while_computing() + self.scratch)
    }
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
        let input = job.declared.main().map(|main| &main.source.info().path);
        let masks = job.inputs.signal_mask_and_flags()?;
        let masks = Vec::from_iter(masks.iter().filter_map(|path| source::open(path).ok()));
        let others = notes.sides.iter().map(|side| &side.source).chain(&masks);
        let others = job.sources().skip(1).chain(others.map(|source| &**source));
        let others = Vec::from_iter(others);
        let arrays = input.into_iter().chain(others.iter().map(|it| &it.info().path));
        let listed = arrays.flat_map(OtherInput::items_of).collect();
        let provenance = Provenance {
            process: job.stage.name(),
            process_version: job.stage.version(),
            parameters: serde_json::Value::from(job.stage.parameters()?).to_string(),
            input: input.map(|path| path.absolute().to_string()),
            time: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            machine: probes[0].host.clone(),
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
        };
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

    /// Rank 0 keeps books on all units, and the others on their share.
    fn units_kept(&self, layout: &ResultLayout, rank: usize) -> usize {
        layout.grid.unit_count() / if rank == 0 { 1 } else { self.shares.len() }
    }

    /// Each rank's use of its memory.
    pub(in crate::engine) fn memory(
        &self,
        layout: &ResultLayout,
    ) -> Result<(MemoryNeeds, Vec<MemoryPlan>)> {
        let needs = memory_needs(self.job, self.options, layout)?;
        let needs = self.placement.iter().fold(needs, MemoryNeeds::with_placement);
        let plans = (0..self.shares.len()).map(|rank| {
            plan_memory(&needs, (&self.shares, self.is_fresh), rank, self.units_kept(layout, rank))
        });
        let plans = plans.collect::<Result<_>>()?;
        Ok((needs, plans))
    }

    /// What the ranks have for checking and merging, during which the bookkeeping stays in memory.
    pub(in crate::engine) fn shares_for_tasks(&self, layout: &ResultLayout) -> Result<Vec<Share>> {
        let needs = memory_needs(self.job, self.options, layout)?;
        let mut shares = self.shares.clone();
        for (rank, Share { budget_bytes, .. }) in shares.iter_mut().enumerate() {
            *budget_bytes = needs.without_bookkeeping(*budget_bytes, self.units_kept(layout, rank));
        }
        Ok(shares)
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

    pub(in crate::engine) fn disk(
        &self,
        layout: &ResultLayout,
        pending: &Ranges,
        needs_monolithic: bool,
        reslicing: Option<&Reslicing>,
    ) -> DiskNeeds {
        let indices = layout.grid.lengths(pending.iter()).sum();
        let columns = || layout.columns.iter();
        let bytes = |column: &Column| column.elements(pending.len(), indices) * column.dtype.size();
        let placed = self.placement.iter().flat_map(|it| &it.placement.columns);
        let placed: usize = placed.map(|it| bytes(&layout.columns[it.index])).sum();
        let results = columns().map(bytes).sum::<usize>() - placed;
        let totals: usize = layout.totals.iter().map(Total::bytes).sum();
        let whole = columns().map(|column| column.bytes(&layout.grid)).sum::<usize>() + totals;
        let books = overhead_bytes(layout, pending.len(), self.shares.len().min(pending.len()));
        let plans = layout.groups.and_then(|_| self.memory(layout).ok());
        let slots = plans.and_then(|(_, plans)| plans.iter().map(|it| it.group_slots).min());
        let room = (slots.unwrap_or(1), self.shares.len());
        let [sums, replaced] = group_sums_bytes((&self.job.declared, layout), pending, room);
        DiskNeeds {
            scratch: reslicing.map_or(0, Reslicing::disk_bytes),
            shards: if pending.is_empty() { 0 } else { (results + totals) as u64 + books + sums },
            commit: replaced.saturating_sub(totals as u64),
            placed: placed as u64,
            monolithic: if needs_monolithic && self.options.merge == Merge::Both {
                whole as u64 - self.placement.as_ref().map_or(0, |it| it.placement.bytes(layout))
            } else {
                0
            },
        }
    }

    /// How well results will compress is unknown, so then only the unsealed shards must fit.
    pub(in crate::engine) fn check_space(
        &self,
        paths: &OutputPaths,
        needs: DiskNeeds,
        reslicing: Option<&Reslicing>,
        freed: u64,
    ) -> Result<()> {
        let computing = needs.while_computing();
        if let Some(Reslicing { scratch, is_in_memory: false, .. }) = reslicing {
            scratch.check_space(paths, needs.scratch, computing as i128 - freed as i128)?;
        }
        let monolithic =
            if self.options.compression == Compression::None { needs.monolithic } else { 0 };
        // Through symbolic links the two may lie on different disks.
        let folders = [paths.folder_or_parent(), folder_of(&paths.monolithic)];
        let parts = match share_a_disk(folders[0], folders[1]) {
            true => {
                vec![(folders[0], computing.max(DiskNeeds { monolithic, ..needs }.while_merging()))]
            }
            false => vec![(folders[0], computing), (folders[1], monolithic)],
        };
        let shortfall = |(folder, needed): (&Path, u64)| {
            Some((needed, free_bytes_in(folder)? + freed)).filter(|(needed, free)| free < needed)
        };
        let Some((needed, free)) = parts.into_iter().find_map(shortfall) else { return Ok(()) };
        if is_temporary(&paths.folder) {
            let place = paths.folder.ancestors().take_while(|it| is_temporary(it)).last();
            return Err(Error::io(format!(
                "not enough disk space in {}, where a job with no output keeps its results: it needs {}, and {} is free. Give it an output, or another folder with {SCRATCH}",
                folder_of(place.unwrap_or(&paths.folder)).display(),
                ByteSize(needed),
                ByteSize(free),
            )));
        }
        let hint = if computing <= free {
            &*format!("; {MERGE_VIRTUAL} needs only the shards")
        } else {
            ""
        };
        Err(Error::io(format!(
            "not enough disk space for {}: the job needs {} ({} for shards, {} for the monolithic file), and {} is free{hint}",
            paths.monolithic.display(),
            ByteSize(needed),
            ByteSize(needs.shards),
            ByteSize(needs.placed + monolithic),
            ByteSize(free),
        )))
    }

    /// Refuses an output that would replace or delete a file that the job reads, by any name.
    pub(in crate::engine) fn check_inputs_are_safe(&self, paths: &OutputPaths) -> Result<()> {
        let ours: Vec<_> =
            existing_files(paths)?.iter().map(|found| (found.dev(), found.ino())).collect();
        if ours.is_empty() {
            return Ok(());
        }
        // An earlier output that was moved away may still have `reduced.h5` as a second name.
        let is_moved_output = |path: &Path, found: &std::fs::Metadata| {
            let reduced = paths.reduced();
            !paths.monolithic.exists()
                && reduced.metadata().is_ok_and(|it| it.ino() == found.ino())
                && reduced.canonicalize().ok() != path.canonicalize().ok()
        };
        let mut check = |_: &str, path: &Path| match path.metadata() {
            Ok(found)
                if ours.contains(&(found.dev(), found.ino())) && !is_moved_output(path, &found) =>
            {
                Err(Error::refused(format!(
                    "the output {} would replace {}, which the job reads as an input. Choose another output",
                    paths.monolithic.display(),
                    path.display()
                )))
            }
            _ => Ok(()),
        };
        let notes = &self.job.declared.reads.notes;
        notes.string_lists.iter().try_for_each(|(path, _)| check("", path.file()))?;
        self.job
            .inputs
            .signal_mask_and_flags()?
            .iter()
            .try_for_each(|path| check("", path.file()))?;
        let others = notes.sides.iter().map(|side| &side.source).chain(&notes.label_arrays);
        let mut sources = self.job.sources().chain(others.map(|source| &**source));
        sources.try_for_each(|source| source.for_each_file(&mut check))
    }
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

fn memory_needs(
    job: &Prepared<'_>,
    options: &JobOptions,
    layout: &ResultLayout,
) -> Result<MemoryNeeds> {
    let multiplier = options.memory_multiplier.unwrap_or(job.declared.memory_multiplier);
    crate::spec::check_multiplier(multiplier)?;
    Ok(MemoryNeeds::new(
        &job.declared,
        job.declared.mask.as_ref(),
        layout,
        multiplier,
        options.compression,
    ))
}

/// Ranks that exchange large sums are larger after a pass than before it. A job should not get
/// through its first pass, only to be refused in the next.
fn check_room_to_grow(needs: &MemoryNeeds, share: &Share, units: usize) -> Result<()> {
    const MOST_GROWTH_BYTES: u64 = 12 << 20;
    let growth = needs.all_sums_bytes().min(MOST_GROWTH_BYTES);
    let grown = Share {
        margin_bytes: share.margin_bytes + growth,
        budget_bytes: share.budget_bytes.saturating_sub(growth),
        ..share.clone()
    };
    plan_memory(needs, (&[grown], true), 0, units).map(drop)
}

fn plan_memory(
    needs: &MemoryNeeds,
    (shares, is_fresh): (&[Share], bool),
    rank: usize,
    units: usize,
) -> Result<MemoryPlan> {
    let share = &shares[rank];
    needs.plan(share.budget_bytes, share.threads, units).map_err(|error| {
        let cause = share.origin().map_or(String::new(), |origin| format!(" {origin}"));
        let fewer = use_fewer_ranks();
        let advice = match needs.is_mostly_bookkeeping(units) {
            _ if needs.is_mostly_decoding(share.budget_bytes) => {
                "store the input in smaller chunks"
            }
            _ if needs.is_mostly_ragged(units) => "lower the process's ragged_limit",
            true if is_fresh => &*format!("{fewer} or a larger {UNIT_SIZE}"),
            false if is_fresh && !needs.is_mostly_finishing() => {
                &*format!("{fewer} or a smaller {UNIT_SIZE}")
            }
            _ if is_fresh => fewer,
            _ => &*format!(
                "{fewer}. A job keeps its {UNIT_SIZE}, unless {OVERWRITE} starts it again"
            ),
        };
        let enough = share
            .mebibytes_for(needs.least_bytes(units))
            .map_or(String::new(), |it| format!(" ({it}M will do)"));
        Error::of_kind(
            ErrorKind::Memory,
            format!(
                "rank {rank} on {}: {error}.{cause} Allow more memory{enough}, or {advice}",
                share.host
            ),
        )
    })
}

fn existing_files(paths: &OutputPaths) -> Result<Vec<std::fs::Metadata>> {
    let inside = file_names(&paths.folder)?.into_iter().map(|name| paths.folder.join(name));
    let found = inside.chain([paths.monolithic.clone()]).filter_map(|path| path.metadata().ok());
    Ok(found.chain(files_below(&paths.monolithic)).collect())
}

/// The space that `--overwrite` will free.
pub(in crate::engine) fn occupied_bytes(paths: &OutputPaths) -> Result<u64> {
    let mut files = existing_files(paths)?;
    files.extend(draft_names(paths)?.iter().flat_map(|it| files_below(&paths.folder.join(it))));
    Ok(files.iter().map(|found| found.blocks() * 512).sum())
}

pub(in crate::engine) fn free_bytes(paths: &OutputPaths) -> Option<u64> {
    free_bytes_in(paths.folder_or_parent())
}
