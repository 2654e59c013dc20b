//! Deciding what a run may do with what is already at its output: reuse, resume or refuse.

use std::fs::File;
use std::io::Read;

use super::passes;
use super::paths::metadata_if_present;
use super::retries::revise;
use super::shard::shard_identity;
use super::vacancy::{self, Vacancy};
use super::wanted::{WAYS_OUT, Wanted, another_job};
use super::{Build, Damage, Manifest, MergedFile, OutputPaths, Record};
use crate::error::{Error, ErrorKind, Result};
use crate::option::names::{CHUNKS, OVERWRITE, RETRY_FAILED, UNIT_SIZE};

const HDF5_SIGNATURE: &[u8] = b"\x89HDF\r\n\x1a\n";
/// A monolithic file has its generation within this many bytes of its start.
const GENERATION_WITHIN: u64 = 64 << 10;
/// An HDF5 file that is cut off before this may have lost its generation, and holds nothing of worth.
const STUMP_BYTES: usize = 4 << 10;

pub(crate) enum Found {
    /// Nothing to keep.
    Nothing,
    /// Another job, which gives way.
    Vacant(Vacancy),
    /// A job to resume. If its manifest is not `stored` as it is here, it has to be written.
    Job { manifest: Box<Manifest>, stored: bool },
    /// The same job in another of its passes, which gives way.
    OtherPass(Box<Manifest>),
    /// A finished job whose shards are gone or going.
    Monolithic(Box<Record>),
}

/// That of the job at `paths`. What cannot be read is left for [`find`] to report.
pub(crate) fn stored_manifest(paths: &OutputPaths) -> Option<Manifest> {
    let manifest = Manifest::load(paths).ok().flatten();
    // libhdf5 is slow to say that there is no such file.
    if manifest.is_some() || !paths.monolithic.exists() {
        return manifest;
    }
    Some(Record::read(&paths.monolithic).ok()?.manifest)
}

/// Looks, and refuses what must not be replaced. It writes nothing.
pub(crate) fn find(paths: &OutputPaths, wanted: &Wanted<'_>) -> Result<Found> {
    paths.check_usable()?;
    if wanted.overwrite {
        return Ok(Found::Nothing);
    }
    let loaded = Manifest::load(paths);
    let stored = match &loaded {
        Err(error) if error.kind() == ErrorKind::Refused => return Err(error.clone()),
        Err(error) if error.remedy().is_some() => return Err(error.clone().with_remedy()),
        loaded => loaded.clone().ok().flatten(),
    };
    if let Some(stored) = &stored
        && let Err(refusal) = check_same_job(paths, stored, wanted)
    {
        check_stages_give_way(paths, wanted).map_err(|_| refusal.clone())?;
        return vacancy::of(paths, stored).map(Found::Vacant).ok_or(refusal);
    }
    let record = own_monolithic(paths, stored.as_ref())?;
    match (&stored, &record) {
        (Some(stored), Some(record)) if stored.is_same_job_as(&record.manifest) => {}
        (_, Some(record)) => check_same_job(paths, &record.manifest, wanted)?,
        (_, None) => {}
    }
    let has_shards = !paths.shard_names()?.is_empty();
    let job = |mut manifest: Manifest, mut stored: bool| {
        stored &= !std::mem::take(&mut manifest.deleting);
        stored &= !manifest.end_like(&wanted.manifest);
        if manifest.passes.is_some() {
            return passes::take_up(paths, (manifest, stored), wanted);
        }
        let identity = wanted.identity_beside(&manifest);
        if (!manifest.retries.is_empty() || !manifest.changes(0, &identity).is_empty())
            && let Some(revised) = revise(paths, &manifest, wanted, &identity).transpose()
        {
            manifest = match revised {
                Ok(revised) => revised,
                Err(error) if error.kind() == ErrorKind::Refused && stored => {
                    return vacancy::if_empty(paths, &manifest).map(Found::Vacant).ok_or(error);
                }
                Err(error) => return Err(error),
            };
            stored = false;
        }
        Ok(Found::Job { manifest: Box::new(manifest), stored })
    };
    let is_final = |record: &Record| {
        let is_damaged = Damage::load(paths).files.contains(&MergedFile::Monolithic);
        let failed = record.counts.failed + record.manifest.failed_in_earlier_passes();
        !(is_damaged || wanted.retry_failed && failed > 0)
    };
    let finished = |record: Record| {
        let identity = wanted.identity_beside(&record.manifest);
        match record.manifest.knows(&identity) {
            true => Ok(Found::Monolithic(Box::new(record))),
            false => Err(another_job(paths, &record.manifest.changes(0, &identity), "")),
        }
    };
    match (stored, record) {
        (Some(stored), Some(record)) if stored.deleting && is_final(&record) => finished(record),
        (Some(stored), _) => job(stored, true),
        (None, Some(record)) if !has_shards && is_final(&record) => finished(record),
        (None, Some(record)) => job(record.manifest, false),
        (None, None) if has_shards => job(recover_manifest(paths, wanted)?, false),
        (None, None) => {
            check_stages_give_way(paths, wanted)?;
            loaded
                .map(|_| Found::Nothing)
                .map_err(|error| Error::refused(format!("{error}. {WAYS_OUT}")))
        }
    }
}

/// Refuses a job that ends before a stage in which a longer chain has results.
fn check_stages_give_way(paths: &OutputPaths, wanted: &Wanted<'_>) -> Result<()> {
    let earlier = wanted.manifest.identity.earlier_stage_count();
    if paths.begun_stages().skip(earlier).all(|it| it.1.is_vacant()) || paths.is_deleted() {
        return Ok(());
    }
    let output = paths.monolithic.display();
    Err(Error::refused(format!("{output} holds another job: an unfinished chain. {WAYS_OUT}")))
}

/// The monolithic file's record; `None` if there is no such file, or only one that may be replaced.
fn own_monolithic(paths: &OutputPaths, stored: Option<&Manifest>) -> Result<Option<Record>> {
    let path = &paths.monolithic;
    if metadata_if_present(path)?.is_none()
        || stored.map_or(Ok(false), |stored| stored.discards_monolithic(paths))?
    {
        return Ok(None);
    }
    match Record::read(path) {
        Ok(record) => Ok(Some(record)),
        Err(error) if error.kind() == ErrorKind::Refused => Err(error.within(path.display())),
        Err(error) if error.remedy().is_some() => Err(error.within(path.display()).with_remedy()),
        Err(_) if stored.is_some_and(|stored| is_remnant_of(stored, paths)) => Ok(None),
        Err(error) => Err(Error::refused(format!(
            "{} exists, and is not a result that shardwise can read ({error}). Move it away, choose \
             another output, or pass {OVERWRITE} to discard it and any shards",
            path.display()
        ))),
    }
}

/// Refuses a file at the output's name that no job has made.
pub(crate) fn check_monolithic_is_ours(paths: &OutputPaths) -> Result<()> {
    own_monolithic(paths, Manifest::load(paths).ok().flatten().as_ref()).map(drop)
}

/// Refuses a monolithic file that is neither this job's nor discarded.
pub(crate) fn check_monolithic_is_replaceable(
    paths: &OutputPaths,
    manifest: &Manifest,
) -> Result<()> {
    match own_monolithic(paths, Some(manifest))? {
        Some(record) => manifest.check_owns(paths, &record),
        None => Ok(()),
    }
}

/// Whether a monolithic file that cannot be read is what is left of this job's, or next to nothing.
fn is_remnant_of(manifest: &Manifest, paths: &OutputPaths) -> bool {
    let (mut start, generation) = (Vec::new(), manifest.generation.as_bytes());
    let read = File::open(super::zarr::head_of(&paths.monolithic))
        .and_then(|file| file.take(GENERATION_WITHIN).read_to_end(&mut start));
    let is_stump = || {
        start.len() < STUMP_BYTES
            && start.iter().zip(HDF5_SIGNATURE).all(|(found, expected)| found == expected)
            && crate::h5::open(&paths.monolithic).is_err()
    };
    read.is_ok() && (start.windows(generation.len()).any(|it| it == generation) || is_stump())
}

fn check_same_job(paths: &OutputPaths, stored: &Manifest, wanted: &Wanted<'_>) -> Result<()> {
    let identity = wanted.identity_beside(stored);
    let changes = stored.changes(0, &identity);
    let could_retry = changes.allow_a_retry();
    if !(stored.knows(&identity) || could_retry && wanted.retry_failed) {
        let has_failures = Record::read(&paths.reduced()).is_ok_and(|it| it.counts.failed > 0);
        let hint = match stored.passes {
            None => &*format!(
                "To redo only its failed positions with these parameters, pass {RETRY_FAILED}. "
            ),
            Some(_) => {
                &*format!("To redo all its passes with these parameters, pass {RETRY_FAILED}. ")
            }
        };
        let mut hint = if could_retry && has_failures { hint } else { "" }.to_owned();
        let chunks = |it: &Manifest| it.form.as_ref()?.chunks.clone();
        if let Some(began) =
            chunks(stored).filter(|it| Some(it) != chunks(&wanted.manifest).as_ref())
        {
            let lengths: Vec<_> = began.iter().map(isize::to_string).collect();
            hint += &format!("It began with {CHUNKS} {}. ", lengths.join(","));
        }
        return Err(another_job(paths, &changes, &hint));
    }
    if stored.pass_inputs() != wanted.manifest.pass_inputs() {
        return Ok(());
    }
    if stored.passes.iter().zip(&wanted.manifest.passes).any(|(was, is)| was.results != is.results)
    {
        return Err(Error::refused(format!(
            "{} holds another job: pass {} had other results. {WAYS_OUT}",
            paths.monolithic.display(),
            stored.finished_passes() + 1
        )));
    }
    let grids = [&stored.layout.grid, &wanted.manifest.layout.grid];
    // An update has compared them already, and its units follow the earlier ones.
    let has_own_units = wanted.manifest.updates.is_some()
        || stored.updates.as_ref().is_some_and(|it| it.unit_size == wanted.unit_size);
    if wanted.unit_size.is_some() && !has_own_units && grids[0] != grids[1] {
        let [was, is] = grids.map(|grid| grid.unit_shape().iter().product::<usize>());
        return Err(Error::refused(format!(
            "{} holds another job: the unit size ({UNIT_SIZE}) was {was} and is now {is}. {WAYS_OUT}",
            paths.monolithic.display()
        )));
    }
    Ok(())
}

/// The manifest is lost, but a shard of this very job gives its generation.
fn recover_manifest(paths: &OutputPaths, wanted: &Wanted<'_>) -> Result<Manifest> {
    let names = paths.shard_names()?;
    let identities = names.iter().filter_map(|it| shard_identity(&paths.folder.join(it)).ok());
    let mut candidates = identities.map(|found| (wanted.manifest.in_format(found.format), found));
    let Some((mut manifest, found)) = candidates.find(|(it, found)| found.digest == it.digest())
    else {
        let folder = paths.folder.display();
        let or_pass = if wanted.manifest.passes.is_some() { " or of a later pass" } else { "" };
        return Err(Error::refused(format!(
            "{folder} holds shards of another job{or_pass}, and no manifest. {WAYS_OUT}"
        )));
    };
    manifest.generation = found.generation;
    if found.build.as_deref() != Some(Build::this_id()) {
        manifest.provenance.builds.clear();
    }
    Ok(manifest)
}
