//! `OUT.h5`: one self-contained file. The caller lays it out and publishes it, and in between the
//! workers fill it from the shards.

mod journal;
mod rounds;
mod target;

use std::collections::BTreeMap;

use journal::{DraftLayout, UnfinishedFile};
pub(super) use journal::{discard_unfinished, merged_bytes, unfinished_bytes};
use rounds::{Ending, Rounds};
pub(in crate::output) use target::{PAGE_BYTES, is_contiguous};
use target::{Storage, Target, Writers};

use super::options::{MergeOptions, Merged};
use super::placed::CompleteDraft;
use super::reduced::{read_total, write_metadata, write_piece};
use super::{blame_damage, find_damage, write_bookkeeping};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::h5::{self, Layout, NewFile, PlacedChunk};
use crate::output::publish::{Draft, cannot_write};
use crate::output::tasks::{FileTask, Outcome, Workers};
use crate::output::{Damage, Form, MergedFile, Record, ResultLayout, Survey, digest_of, random_id};

/// Results up to this size are written at once by the caller. The syncs of rounds would cost more
/// than they could save.
const SMALL_BYTES: u64 = 8 << 20;
/// The same among a launcher's ranks, which may have left thousands of shards to open.
const SMALL_LAUNCHED_BYTES: u64 = 1 << 20;

/// Publishes the file if every unit passes its checksum.
pub(super) fn publish_hdf5(
    survey: &Survey<'_>,
    (record, options): (Record, &MergeOptions),
    placed: Option<&CompleteDraft>,
    workers: &mut dyn Workers,
) -> Result<Merged> {
    let (paths, form) = (survey.paths, &options.form);
    let (digest, layout) = (digest_of(&record), &survey.manifest.layout);
    let total =
        layout.column_bytes() - placed.map_or(0, |it| it.placing.draft.placement.bytes(layout));
    let small = if workers.are_launched() { SMALL_LAUNCHED_BYTES } else { SMALL_BYTES };

    let resumed = if placed.is_none() { UnfinishedFile::resume(paths, &digest)? } else { None };
    let is_large = total > small || resumed.is_some();
    // A placed draft is cut back to its units by each merge, so a journal would not hold.
    let (is_resumable, is_shared) =
        (is_large && placed.is_none(), is_large && !options.single_writer);
    let mut to_index = Vec::new();
    let (mut file, writers) = if let Some(file) = resumed {
        log::info!("resuming the merge: {}% is done already", file.filled.bytes * 100 / total);
        let has_pages_apart = |it: &Target| !matches!(it.storage, Storage::Units { .. });
        let may_span_nodes = file.layout.targets.iter().all(has_pages_apart);
        let writers = choose_writers(workers, &file.draft, is_shared, may_span_nodes)?;
        (file, writers)
    } else {
        discard_unfinished(paths, None)?;
        let draft = match placed {
            Some(it) => Draft::linked(&it.placing.draft.path(paths), &paths.monolithic)?
                .ok_or_else(|| Error::io("cannot link the draft to the output"))?,
            None => Draft::new(&paths.monolithic)?,
        };
        let writers = choose_writers(workers, &draft, is_shared, true)?;
        let laid_out = draft.write_hdf5(|file| {
            if let Some(placed) = placed {
                file.leave_out(PAGE_BYTES..draft.file().metadata()?.len());
                to_index = describe_placed(file, layout, placed)?;
            }
            lay_out(file, survey, (&record, form), (placed, &writers))
        });
        let targets = match laid_out {
            Ok(Some(targets)) => targets,
            Ok(None) => return find_damage(survey, workers, Some(MergedFile::Reduced)),
            // Laying out reads a little from the shards, so the cause may be damage.
            Err(error) if !error.is_of_the_system() => return blame_damage(survey, workers, error),
            Err(error) => return Err(error),
        };
        let (generation, id) = (survey.manifest.generation.clone(), random_id()[..12].to_owned());
        let layout =
            DraftLayout { generation, content: record.content.clone(), digest, id, targets };
        (UnfinishedFile::begin(paths, draft, layout, is_resumable)?, writers)
    };

    // The index of chunks must not start in a page that another node has written.
    let alignment = if writers.are_on_one_node { 1 } else { PAGE_BYTES };
    let ending = Rounds { survey, form, writers, file: &mut file, is_resumable }.run(workers);
    match ending {
        Ok(Ending::Filled) => {
            for (target, chunks) in to_index {
                file.layout.targets.push(target);
                file.filled.chunks.push(chunks);
            }
            placed.iter().try_for_each(|it| it.placing.check_is_held(paths))?;
            publish(survey, (record, form), file, alignment).map(|()| Merged::Done)
        }
        Ok(Ending::MetDamage) => find_damage(survey, workers, None),
        Ok(Ending::Stopped) => {
            file.keep();
            Ok(Merged::Stopped)
        }
        Err(lost_rank) if lost_rank.kind() == ErrorKind::Cluster => {
            file.keep();
            Err(lost_rank)
        }
        // A draft of copies goes, since it may be what has filled the disk.
        Err(error) => survey.check_is_not_overwritten().and(Err(error)),
    }
}

/// All workers, or those on the caller's node if some other node cannot share the draft.
fn choose_writers(
    workers: &mut dyn Workers,
    draft: &Draft,
    is_shared: bool,
    may_span_nodes: bool,
) -> Result<Writers> {
    let all = if is_shared { workers.capacities() } else { &workers.capacities()[..1] };
    let count = all.len();
    let near: Vec<_> = (0..count).filter(|&rank| all[rank].host == all[0].host).collect();
    if near.len() < count && may_span_nodes {
        match obstacle_to_sharing(workers, draft.name())? {
            Some(obstacle) => {
                log::info!("only rank 0's node writes the monolithic file; {obstacle}")
            }
            None => return Ok(Writers { ranks: (0..count).collect(), are_on_one_node: false }),
        }
    }
    Ok(Writers { ranks: near, are_on_one_node: true })
}

/// Why one of the workers' nodes cannot write to the draft of this name while others do.
pub(in crate::output) fn obstacle_to_sharing(
    workers: &mut dyn Workers,
    draft: String,
) -> Result<Option<String>> {
    let hosts = workers.capacities().iter().enumerate().rev();
    let nodes: BTreeMap<_, _> = hosts.map(|(rank, it)| (it.host.clone(), rank)).collect();
    if nodes.len() == 1 {
        return Ok(None);
    }
    let firsts: BTreeMap<_, _> = nodes.iter().map(|(host, &rank)| (rank, host)).collect();
    let tasks = firsts.keys().map(|&rank| (rank, FileTask::TrySharing(draft.clone())));
    let mut answers = firsts.values().zip(workers.run(tasks.collect())?);
    Ok(answers.find_map(|(host, outcome)| match outcome {
        Outcome::Failed(error) => Some(format!("on {host}: {error}")),
        _ => None,
    }))
}

/// Creates the datasets of the placed columns. Returns those that need an index, with their chunks.
fn describe_placed(
    file: &mut NewFile,
    layout: &ResultLayout,
    placed: &CompleteDraft,
) -> Result<Vec<(Target, Vec<PlacedChunk>)>> {
    let (form, mut to_index) = (&placed.placing.draft.placement.form, Vec::new());
    for (column, chunks) in placed.columns().iter().zip(&placed.chunks) {
        let chunks = chunks.iter().map(|it| PlacedChunk {
            address: it.offset,
            bytes: it.bytes,
            filter_mask: it.filter_mask,
        });
        to_index
            .extend(Target::describe(file, layout, column, form)?.map(|it| (it, chunks.collect())));
    }
    Ok(to_index)
}

/// Writes all but the columns' values. `None` if the totals are damaged.
fn lay_out(
    file: &mut NewFile,
    survey: &Survey<'_>,
    (record, form): (&Record, &Form),
    (placed, writers): (Option<&CompleteDraft>, &Writers),
) -> Result<Option<Vec<Target>>> {
    let layout = &survey.manifest.layout;
    record.write(file)?;
    write_bookkeeping(survey, file)?;
    let mut targets = Vec::new();
    for index in (0..layout.columns.len()).filter(|&index| !placed.is_some_and(|it| it.has(index)))
    {
        targets.extend(Target::create(file, layout, index, form, writers)?);
    }
    if !copy_totals(survey, (record, form), file)? {
        return Ok(None);
    }
    write_metadata(survey, record, file).map(|()| Some(targets))
}

fn copy_totals(
    survey: &Survey<'_>,
    (record, form): (&Record, &Form),
    file: &mut NewFile,
) -> Result<bool> {
    let source = std::cell::LazyCell::new(|| h5::open(&survey.paths.reduced()));
    for (total, checksum) in record.totals() {
        let Ok(source) = &*source else { return Ok(false) };
        let chosen =
            form.chunking_of_total(total, &survey.manifest.layout).filter(|it| it.count() > 0);
        let layout = chosen
            .as_ref()
            .map_or(Layout::Preallocated, |it| Layout::Chunked { chunk: &it.chunk, filters: &[] });
        let dataset = file.dataset(&total.path, total.dtype, &total.shape, layout)?;
        let write = |piece: &_, bytes: &_| match chosen {
            Some(_) => h5::write_region(&dataset, total.dtype, piece, bytes),
            None => write_piece(&dataset, total.dtype, piece, bytes),
        };
        if read_total(source, total, checksum, write)?.is_err() {
            return Ok(false);
        }
    }
    Ok(true)
}

fn publish(
    survey: &Survey<'_>,
    (record, form): (Record, &Form),
    file: UnfinishedFile<'_>,
    alignment: u64,
) -> Result<()> {
    let (paths, layout) = (survey.paths, &survey.manifest.layout);
    let mut end = file.unused_from.next_multiple_of(alignment);
    for (target, chunks) in file.layout.targets.iter().zip(&file.filled.chunks) {
        let Storage::Chunks { header } = target.storage else { continue };
        let column = &layout.columns[target.column];
        let chunking = form.chunking_of(column, &layout.grid);
        let geometry = (&chunking.shape[..], &chunking.chunk[..], column.dtype.size());
        end = h5::write_chunk_index(file.draft.file(), header, geometry, chunks, end)
            .with_context(|| cannot_write(&paths.monolithic))?;
    }
    survey.check_is_not_overwritten()?;
    if paths.monolithic.exists() {
        log::info!("replacing {}", paths.monolithic.display());
    }
    survey.records.note(&file.draft.publish()?, record);
    discard_unfinished(paths, None)?;
    Damage::update(paths, |damage| _ = damage.files.remove(&MergedFile::Monolithic))
}
