//! What a job's shards say of its draft, and what rank 0 does about that.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;

use super::draft::{discard_unless, trial_link};
use super::{Place, PlacedDraft, Placement, PlacementPlan, Placing, Storage, StoredChunk};
use crate::error::{Context, Result};
use crate::output::publish::{cannot_write, file_names, remove_if_present, sync_folder};
use crate::output::syncing::sync_all;
use crate::output::tasks::{FileTask, Outcome, Shard, Workers, even_parts};
use crate::output::{MergedFile, Record, Survey};

impl Survey<'_> {
    fn placed_shards(&self) -> impl Iterator<Item = (&Shard, &PlacedDraft)> {
        let with_results = self.shards.iter().filter(|shard| shard.has_results);
        with_results.filter_map(|shard| Some((shard, shard.draft.as_ref()?)))
    }

    /// The placement of some results that are not in their shard, if there are any.
    pub(crate) fn placement(&self) -> Option<&Placement> {
        self.placed_shards().next().map(|(_, draft)| &draft.placement)
    }

    /// The draft that all complete units are placed in, unless it has been published.
    pub(crate) fn only_draft(&self) -> Option<&PlacedDraft> {
        let mut shards: Vec<_> = self.results.iter().map(|stored| stored.shard as u32).collect();
        shards.dedup();
        let mut drafts = shards.iter().map(|&shard| self.shards[shard as usize].draft.as_ref());
        let first = drafts.next()??;
        // A file that has another name may be an output already, which must not be written to.
        let found = first.path(self.paths).metadata().ok()?;
        let is_unpublished = found.is_dir() || found.nlink() == 1;
        (is_unpublished && drafts.all(|it| it == Some(first))).then_some(first)
    }

    /// Whether the pending units can be placed so. A retry must leave what it replaces until it has
    /// committed, and beside results that lie elsewhere the merge would copy them all the same.
    pub(crate) fn allows(&self, placement: &Placement) -> bool {
        let goes_on = || self.only_draft().is_some_and(|draft| draft.placement == *placement);
        !self.is_retrying
            && !self.paths.monolithic.exists()
            && (self.results.iter().next().is_none() || goes_on())
    }
}

/// Readies a draft for the pending units, which the survey [allows](Survey::allows). `None` if the
/// output could not be linked to it, or if some node cannot share it.
pub(crate) fn begin(
    survey: &Survey<'_>,
    plan: &PlacementPlan,
    workers: &mut dyn Workers,
) -> Result<Option<Placing>> {
    let (paths, generation) = (survey.paths, &survey.manifest.generation);
    if let Some(obstacle) = obstacle_to_placing(survey, plan, workers)? {
        log::info!("the results go to the shards first; {obstacle}");
        return discard_unused(survey).map(|()| None);
    }
    let is_new = survey.only_draft().is_none();
    let draft = match survey.only_draft() {
        Some(draft) => draft.clone(),
        None => {
            discard_unused(survey)?;
            PlacedDraft::create(paths, generation, plan.placement.clone())?
        }
    };
    let placing = Placing::take_over(paths, draft, Some(plan))?;
    if !is_new {
        ChunksInDraft::after_trimming(survey, &placing.draft)?;
    }
    Ok(Some(placing))
}

fn obstacle_to_placing(
    survey: &Survey<'_>,
    plan: &PlacementPlan,
    workers: &mut dyn Workers,
) -> Result<Option<String>> {
    let Some(link) = trial_link(survey.paths)? else {
        return Ok(Some("their folder can have no hard links to the output".into()));
    };
    let obstacle = match plan.placement.form.is_zarr {
        true => None,
        false => crate::output::merge::obstacle_to_sharing(workers, link.name())?,
    };
    link.discard().map(|()| obstacle)
}

/// Removes the drafts that no shard needs.
pub(crate) fn discard_unused(survey: &Survey<'_>) -> Result<()> {
    let is_published =
        || survey.is_complete() && Record::if_current(survey, MergedFile::Monolithic).is_some();
    discard_unless(survey.paths, |name| {
        survey.placed_shards().any(|(_, draft)| draft.name() == name) && !is_published()
    })
}

/// Removes the shards whose results are gone, which would count again beside a new output.
pub(crate) fn remove_lost(survey: &Survey<'_>) -> Result<()> {
    if survey.lost.is_empty() {
        return Ok(());
    }
    let output = survey.paths.monolithic.display();
    log::warn!("the results that were written for {output} are gone, so they are computed again");
    survey.lost.iter().try_for_each(|name| remove_if_present(&survey.paths.folder.join(name)))?;
    sync_folder(&survey.paths.folder)
}

/// Has the workers copy placed results into their shards. The survey is then out of date, and this
/// returns `false` if they were stopped first.
pub(crate) fn give_shards_back(survey: &Survey<'_>, workers: &mut dyn Workers) -> Result<bool> {
    log::info!("copying the results into the shards");
    let shards = survey.placed_shards();
    let shards: Vec<_> = shards
        .map(|(shard, draft)| (shard.name.clone(), draft.placement.form.compression))
        .collect();
    let parts = even_parts(0..shards.len(), workers.capacities().len());
    let tasks = parts.map(|part| FileTask::Seal(shards[part].to_vec()));
    let outcomes = workers.run(tasks.enumerate().collect())?;
    Ok(outcomes.iter().all(|outcome| matches!(outcome, Outcome::Done)))
}

/// What the complete units have of one placed column in the draft.
pub(crate) struct ChunksInDraft {
    /// By number, those that were made from the very units that count.
    pub chunks: Vec<Option<StoredChunk>>,
    /// By Zarr file, the end of all that a unit refers to.
    pub ends: HashMap<usize, u64>,
}

impl ChunksInDraft {
    /// By placed column. It also removes what a killed run has left in the draft beyond those.
    pub(crate) fn after_trimming(survey: &Survey<'_>, draft: &PlacedDraft) -> Result<Vec<Self>> {
        let (path, columns) = (draft.path(survey.paths), &draft.placement.columns);
        let found = (0..columns.len()).map(|number| Self::read(survey, draft, number));
        let found = found.collect::<Result<Vec<_>>>()?;
        for (column, Self { ends, .. }) in columns.iter().zip(&found) {
            let Storage::Zarr(array) = &column.storage else { continue };
            let folder = path.join(&array.path);
            std::fs::create_dir_all(&folder).with_context(|| cannot_write(&folder))?;
            let mut used: Vec<_> = ends.keys().map(|&file| array.key(file)).collect();
            used.sort_unstable();
            for name in file_names(&folder)?.iter().filter(|it| used.binary_search(it).is_err()) {
                remove_if_present(&folder.join(name))?;
            }
        }
        if !draft.placement.form.is_zarr {
            let end = found.iter().flat_map(|it| it.ends.values().copied()).max().unwrap_or(0);
            let trim = || {
                let file = File::options().write(true).open(&path)?;
                let len = file.metadata()?.len();
                match end.min(len).max(draft.placement.fixed_end) {
                    end if end == len => Ok(()),
                    end => file.set_len(end).and_then(|()| sync_all(&file)),
                }
            };
            trim().with_context(|| cannot_write(&survey.paths.monolithic))?;
        }
        Ok(found)
    }

    fn read(survey: &Survey<'_>, draft: &PlacedDraft, number: usize) -> Result<Self> {
        let (layout, column) = (&survey.manifest.layout, &draft.placement.columns[number]);
        let (mut found, mut reader) =
            (Self { chunks: Vec::new(), ends: HashMap::new() }, survey.reader());
        if matches!(column.storage, Storage::Contiguous { .. }) {
            return Ok(found);
        }
        found.chunks.resize(column.chunking.count(), None);
        for stored in survey.by_shard() {
            let chunks = match reader.shard(stored.shard).and_then(|it| it.place(stored, number)) {
                Ok(Place::Chunks(chunks)) => chunks,
                Ok(_) => continue,
                Err(error) => reader.check_is_damage(stored, &error).map(|()| Vec::new())?,
            };
            for chunk in chunks {
                let number = chunk.number as usize;
                if found.chunks[number] == Some(chunk) {
                    continue;
                }
                let file = if let Storage::Zarr(array) = &column.storage {
                    array.file_of(number)
                } else {
                    0
                };
                let end = found.ends.entry(file).or_default();
                *end = chunk.end().max(*end);
                // A unit that was computed again elsewhere may have other values there.
                let is_beside =
                    |unit| survey.results.get(unit).is_some_and(|it| it.shard == stored.shard);
                if column.units_of(layout, number).all(is_beside) {
                    found.chunks[number] = Some(chunk);
                }
            }
        }
        Ok(found)
    }
}
