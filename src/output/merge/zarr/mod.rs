//! `OUT.zarr`: the workers write the files of the outputs, and then the caller all the rest.

mod description;
mod levels;

use std::collections::{BTreeMap, HashSet};

use description::Description;
pub(super) use levels::for_each_level;

use super::find_damage;
use super::options::{MergeOptions, Merged};
use super::placed::CompleteDraft;
use super::reduced::check_totals;
use crate::array::{Ranges, Region};
use crate::error::{ErrorKind, Result};
use crate::h5;
use crate::output::publish::file_names;
use crate::output::tasks::{FileTask, Outcome, Workers, ZarrFiles, even_parts};
use crate::output::zarr::{Pyramid, ZarrArray, ZarrDraft, discard_drafts, undo_replacing};
use crate::output::{Damage, MergedFile, Record, Survey, digest_of};

/// Publishes the group if every unit passes its checksum.
pub(super) fn publish_zarr(
    survey: &Survey<'_>,
    (record, options): (&Record, &MergeOptions),
    placed: Option<&CompleteDraft>,
    workers: &mut dyn Workers,
) -> Result<Merged> {
    let paths = survey.paths;
    match write_and_publish(survey, (record, options), placed, workers) {
        Ok(Merged::Done) => {
            undo_replacing(paths, &survey.manifest.generation)?;
            discard_drafts(paths, None)?;
            Damage::update(paths, |damage| _ = damage.files.remove(&MergedFile::Monolithic))?;
            Ok(Merged::Done)
        }
        // The draft goes, since it may be what has filled the disk.
        Err(error) if error.kind() != ErrorKind::Cluster => {
            survey.check_is_not_overwritten()?;
            _ = discard_drafts(paths, None);
            Err(error)
        }
        unfinished => unfinished,
    }
}

fn write_and_publish(
    survey: &Survey<'_>,
    (record, options): (&Record, &MergeOptions),
    placed: Option<&CompleteDraft>,
    workers: &mut dyn Workers,
) -> Result<Merged> {
    let (paths, layout, form) = (survey.paths, &survey.manifest.layout, &options.form);
    let reduced =
        match h5::open(&paths.reduced()).and_then(|it| check_totals(&it, record).map(|()| it)) {
            Err(error) if error.is_of_the_system() => return Err(error),
            Err(_) => return find_damage(survey, workers, Some(MergedFile::Reduced)),
            Ok(file) => file,
        };
    let columns = layout.columns.iter().zip(layout.arrays());
    let arrays: Vec<_> = columns
        .map(|(column, array)| {
            ZarrArray::new(&array, form.chunking_of(column, &layout.grid), form.compression)
        })
        .collect();
    // A linked file may change with the placed one, so no later merge may take it on trust.
    let digest = digest_of(&(record, &arrays, placed.is_some()));
    let name = ZarrDraft::name(paths, [&survey.manifest.generation, &record.content, &digest]);
    discard_drafts(paths, Some(&name))?;
    let draft = ZarrDraft::named(paths, &name);

    let missing = arrays.iter().enumerate().map(|(index, array)| {
        let is_placed = placed.is_some_and(|it| it.has(index));
        if is_placed { Ok(Vec::new()) } else { missing_files(&draft, array) }
    });
    let missing = missing.collect::<Result<Vec<_>>>()?;
    let all: usize = arrays.iter().map(|array| array.files.count()).sum();
    if let (done @ 1.., None) = (all - missing.iter().map(Vec::len).sum::<usize>(), placed) {
        log::info!("resuming the merge: {}% is done already", done * 100 / all);
    }
    let writers = if options.single_writer { 1 } else { workers.capacities().len() };
    let tasks = share_out(&missing, writers).into_iter().map(|(rank, numbers)| {
        let files: Vec<_> = arrays.iter().cloned().zip(numbers).collect();
        let units = files.iter().zip(&layout.columns).map(|((array, numbers), column)| {
            let counts = array.files.counts();
            let boxes = numbers.runs().iter().flat_map(|run| Region::of_run(&counts, run.clone()));
            column.units_in(
                &layout.grid,
                boxes.map(|it| array.chunking.region(&array.files.region(&it))),
            )
        });
        let units = survey.locate(units);
        (rank, FileTask::WriteZarr(ZarrFiles { draft: name.clone(), files, units }))
    });
    let outcomes = workers.run(tasks.collect())?;
    if outcomes.iter().any(|outcome| matches!(outcome, Outcome::Failed(_))) {
        return find_damage(survey, workers, None);
    }
    if outcomes.iter().any(|outcome| matches!(outcome, Outcome::Stopped)) {
        return Ok(Merged::Stopped);
    }

    if let Some(placed) = placed {
        let source = placed.placing.draft.path(paths);
        placed.columns().iter().try_for_each(|it| draft.link_files(&source, &arrays[it.index]))?;
    }
    let pyramid = Pyramid::of(form, record, &paths.reduced())?;
    let description = Description::new(survey, record, form, &draft);
    let nodes = match description.write(&arrays, pyramid.as_ref(), &reduced) {
        // The lists of failures come from the shards, so the cause may be damage.
        Err(error) if !error.is_of_the_system() => {
            return super::blame_damage(survey, workers, error);
        }
        written => written?,
    };
    if let Some(pyramid) = &pyramid {
        draft.name_files()?;
        let missing = |array: &ZarrArray| missing_files(&draft, array);
        if !matches!(
            for_each_level(pyramid, Some(&name), (workers, writers), missing)?,
            Outcome::Done
        ) {
            return Ok(Merged::Stopped);
        }
    }
    survey.check_is_not_overwritten()?;
    placed.iter().try_for_each(|it| it.placing.check_is_held(paths))?;
    paths.check_usable()?;
    if paths.monolithic.exists() {
        log::info!("replacing {}", paths.monolithic.display());
    }
    draft.publish(nodes.iter().map(String::as_str)).map(|()| Merged::Done)
}

/// Makes the array's folder, and lists the numbers of the files that it lacks.
fn missing_files(draft: &ZarrDraft, array: &ZarrArray) -> Result<Vec<usize>> {
    draft.create_node(&array.path)?;
    let present: HashSet<_> = file_names(&draft.node(&array.path))?.into_iter().collect();
    Ok((0..array.files.count()).filter(|&file| !present.contains(&array.key(file))).collect())
}

/// For each writer that gets any, its files of each column. No file has two writers.
fn share_out(missing: &[Vec<usize>], writers: usize) -> BTreeMap<usize, Vec<Ranges>> {
    let (mut shares, mut turn) = (BTreeMap::new(), 0);
    for (column, files) in missing.iter().enumerate() {
        for part in even_parts(0..files.len(), writers) {
            let none = || vec![Ranges::default(); missing.len()];
            shares.entry(turn % writers).or_insert_with(none)[column] =
                Ranges::of_rising(&files[part]);
            turn += 1;
        }
    }
    shares
}
