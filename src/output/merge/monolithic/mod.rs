//! `OUT.h5`: one self-contained file. The caller lays it out and publishes it, and in between the
//! workers fill it from the shards.

mod journal;
mod rounds;
mod target;

use std::collections::BTreeMap;

use journal::{DraftLayout, UnfinishedFile};
pub(crate) use journal::{discard_unfinished, merged_bytes, unfinished_bytes};
use rounds::{Ending, Rounds};
use target::{PAGE_BYTES, Storage, Target, Writers};

use super::options::{MergeOptions, Merged};
use super::reduced::{read_total, write_metadata, write_piece};
use crate::array::{DType, bytes_of};
use crate::error::{Context, ErrorKind, Result};
use crate::h5::{self, Layout, NewFile};
use crate::output::Record;
use crate::output::publish::{Draft, cannot_write, remove_if_present};
use crate::output::retries::write_parameter_sets;
use crate::output::tasks::{CHECKSUMS, Outcome, Task, Workers};
use crate::output::{
    Damage, MergedFile, Survey, check_units, digest_of, failed_positions, random_id,
};

/// Results up to these sizes are written at once by the caller, if it is alone and if it is not.
/// The syncs of rounds would cost more than they could save.
const SMALL_ALONE_BYTES: u64 = 8 << 20;
const SMALL_BYTES: u64 = 1 << 20;

/// Publishes the file if every unit passes its checksum. `reduced` is the current record of `reduced.h5`.
pub(crate) fn publish_monolithic(
    survey: &Survey<'_>,
    reduced: &Record,
    options: MergeOptions,
    workers: &mut dyn Workers,
) -> Result<Merged> {
    let (paths, compression) = (survey.paths, options.compression);
    let (total_checksums, metadata) = (reduced.total_checksums.clone(), reduced.metadata.clone());
    let record = Record { compression, total_checksums, metadata, ..Record::of(survey) };
    let (digest, total) = (digest_of(&record), survey.manifest.layout.column_bytes());
    let small = if workers.capacities().len() == 1 { SMALL_ALONE_BYTES } else { SMALL_BYTES };

    let resumed = UnfinishedFile::resume(paths, &digest)?;
    let is_resumable = total > small || resumed.is_some();
    let is_shared = is_resumable && !options.single_writer;
    let (mut file, writers) = if let Some(file) = resumed {
        log::info!("resuming the merge: {}% is done already", file.filled.bytes * 100 / total);
        let has_pages_apart = |it: &Target| !matches!(it.storage, Storage::Units { .. });
        let may_span_nodes = file.layout.targets.iter().all(has_pages_apart);
        let writers = choose_writers(workers, &file.draft, is_shared, may_span_nodes)?;
        (file, writers)
    } else {
        discard_unfinished(paths, None)?;
        let draft = Draft::new(&paths.monolithic)?;
        let writers = choose_writers(workers, &draft, is_shared, true)?;
        let targets = match draft.write_hdf5(|file| lay_out(file, survey, &record, &writers)) {
            Ok(Some(targets)) => targets,
            Ok(None) => return find_damage(survey, workers, Some(MergedFile::Reduced)),
            // Laying out reads a little from the shards, so the cause may be damage.
            Err(error) if !error.is_of_the_system() => {
                return match find_damage(survey, workers, None)? {
                    Merged::Damaged(damage) if damage.is_empty() => Err(error),
                    merged => Ok(merged),
                };
            }
            Err(error) => return Err(error),
        };
        let (generation, id) = (survey.manifest.generation.clone(), random_id()[..12].to_owned());
        let layout = DraftLayout { generation, content: record.content, digest, id, targets };
        (UnfinishedFile::begin(paths, draft, layout, is_resumable)?, writers)
    };

    // The index of chunks must not start in a page that another node has written.
    let alignment = if writers.are_on_one_node { 1 } else { PAGE_BYTES };
    let ending =
        Rounds { survey, compression, writers, file: &mut file, is_resumable }.run(workers);
    match ending {
        Ok(Ending::Filled) => publish(survey, file, alignment).map(|()| Merged::Done),
        Ok(Ending::MetDamage) => find_damage(survey, workers, None),
        Ok(Ending::Stopped) => {
            file.keep();
            Ok(Merged::Stopped)
        }
        Err(lost_rank) if lost_rank.kind() == ErrorKind::Cluster => {
            file.keep();
            Err(lost_rank)
        }
        // The draft goes, since it may be what has filled the disk.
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
    let mut nodes = BTreeMap::<String, Vec<usize>>::new();
    let all = if is_shared { workers.capacities() } else { &workers.capacities()[..1] };
    for (rank, capacity) in all.iter().enumerate() {
        nodes.entry(capacity.host.clone()).or_default().push(rank);
    }
    let (count, near) = (all.len(), nodes[&all[0].host].clone());
    if nodes.len() > 1 && may_span_nodes {
        let firsts: BTreeMap<_, _> = nodes.iter().map(|(host, ranks)| (ranks[0], host)).collect();
        let tasks = firsts.keys().map(|&rank| (rank, Task::TrySharing(draft.name())));
        let mut answers = firsts.values().zip(workers.run(tasks.collect())?);
        match answers.find(|(_, outcome)| matches!(outcome, Outcome::Failed(_))) {
            Some((host, Outcome::Failed(error))) => {
                log::info!("only rank 0's node writes the monolithic file; on {host}: {error}")
            }
            _ => return Ok(Writers { ranks: (0..count).collect(), are_on_one_node: false }),
        }
    }
    Ok(Writers { ranks: near, are_on_one_node: true })
}

/// Writes all but the columns' values. `None` if the totals are damaged.
fn lay_out(
    file: &mut NewFile,
    survey: &Survey<'_>,
    record: &Record,
    writers: &Writers,
) -> Result<Option<Vec<Target>>> {
    let layout = &survey.manifest.layout;
    record.write(file)?;
    let checksums = survey.results.iter().flat_map(|stored| stored.entry.checksums);
    let checksums: Vec<u32> = checksums.copied().collect();
    let shape = [layout.grid.unit_count(), layout.columns.len()];
    file.write(CHECKSUMS, DType::U32, &shape, bytes_of(&checksums))?;
    let mut targets = Vec::new();
    for index in 0..layout.columns.len() {
        targets.extend(Target::create(file, layout, index, record.compression, writers)?);
    }
    if !copy_totals(survey, record, file)? {
        return Ok(None);
    }
    failed_positions::write_list(survey, file)?;
    write_parameter_sets(survey, file)?;
    write_metadata(survey, record, file).map(|()| Some(targets))
}

fn copy_totals(survey: &Survey<'_>, record: &Record, file: &mut NewFile) -> Result<bool> {
    let Ok(source) = h5::open(&survey.paths.reduced()) else { return Ok(false) };
    for (total, checksum) in record.totals() {
        let dataset = file.dataset(&total.path, total.dtype, &total.shape, Layout::Preallocated)?;
        let write = |piece: &_, bytes: &_| write_piece(&dataset, total.dtype, piece, bytes);
        if read_total(&source, total, checksum, write)?.is_err() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Reads every unit, so that one rerun can mend all that is damaged.
fn find_damage(
    survey: &Survey<'_>,
    workers: &mut dyn Workers,
    file: Option<MergedFile>,
) -> Result<Merged> {
    let Some(mut damage) = check_units(survey, workers, |_| true)? else {
        return Ok(Merged::Stopped);
    };
    survey.check_is_not_overwritten()?;
    damage.files.extend(file);
    if !damage.is_empty() {
        // It would hand out the damaged values with no error.
        remove_if_present(&survey.paths.virtual_file())?;
    }
    Ok(Merged::Damaged(damage))
}

fn publish(survey: &Survey<'_>, file: UnfinishedFile<'_>, alignment: u64) -> Result<()> {
    let (paths, layout) = (survey.paths, &survey.manifest.layout);
    let mut end = file.unused_from.next_multiple_of(alignment);
    for (target, chunks) in file.layout.targets.iter().zip(&file.filled.chunks) {
        let Storage::Chunks { header } = target.storage else { continue };
        let column = &layout.columns[target.column];
        let (shape, chunk) = (column.shape(&layout.grid), column.chunk(&layout.grid));
        let geometry = (&shape[..], &chunk[..], column.dtype.size());
        end = h5::write_chunk_index(file.draft.file(), header, geometry, chunks, end)
            .with_context(|| cannot_write(&paths.monolithic))?;
    }
    survey.check_is_not_overwritten()?;
    if paths.monolithic.exists() {
        log::info!("replacing {}", paths.monolithic.display());
    }
    file.draft.publish()?;
    discard_unfinished(paths, None)?;
    Damage::update(paths, |damage| _ = damage.files.remove(&MergedFile::Monolithic))
}
