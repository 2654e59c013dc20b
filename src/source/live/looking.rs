//! One look at a scan: how much of it is whole, and whether it has ended.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::progress::{GRACE, Progress, Stamps};
use super::series::Series;
use super::single::Single;
use super::written::first_marked;
use super::{Keys, Live, Phase};
use crate::error::{Error, ErrorKind, Result};
use crate::source::opening::without_slice;
use crate::source::storage::cache::Shared;
use crate::source::views::check_scan;
use crate::source::{ArrayPath, InputOptions, Opening};

/// A look that finds nothing new is followed by a rest of so many times its cost.
const REST: u32 = 80;
/// So many files are checked for changes during a rest.
const MOST_WATCHED: usize = 16;

/// What a look at a scan has found.
#[derive(Clone, Default)]
pub(crate) struct Look {
    /// So many indices of the growing axis are whole. It is the first after `--scan-shape`.
    pub whole: usize,
    pub has_ended: bool,
    /// Something has changed since the look before.
    pub has_moved: bool,
    /// What the look before has called whole is no longer the same.
    pub is_rewritten: bool,
    /// Why the scan cannot be read yet.
    pub obstacle: Option<Error>,
    memory: Memory,
}

/// What spares the next look some work.
#[derive(Clone, Default)]
struct Memory {
    /// Files and folders whose change calls for a look at once, with their stamps.
    watched: (Vec<PathBuf>, u64),
    /// The further files of a scan that has too many to watch, with their stamps.
    unwatched: (Vec<PathBuf>, u64),
    rests_until: Option<Instant>,
    /// Of all that shows the writer at work, with the time since which it has been the same.
    version: Option<(u64, Instant)>,
    single: Single,
    series: Series,
}

/// Of this thread.
pub(crate) fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only fills `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Looks at the input again. A scan that is not there yet is no error.
///
/// Nothing in this process may have the scan's files open, since libhdf5 would share its cache.
pub(crate) fn look(options: &InputOptions, before: &Look) -> Result<Look> {
    let input =
        options.input.as_ref().ok_or_else(|| Error::usage("there is no input to follow"))?;
    options.scan_shape.iter().try_for_each(|scan| check_scan(scan))?;
    let mut look = Look { has_moved: false, is_rewritten: false, ..before.clone() };
    let (watched, stamps) = &before.memory.watched;
    let now = Stamps::of(watched).digest;
    if now == *stamps && before.memory.rests_until.is_some_and(|it| Instant::now() < it) {
        return Ok(look);
    }
    let began = cpu_time();
    look.memory.watched.1 = now;
    let scan_shape = options.stated_scan(&[]).shape.or_else(|| options.scan_shape.clone());
    look.renew(&InputOptions { scan_shape, ..options.clone() }, input)?;
    let rest = cpu_time().saturating_sub(began) * REST;
    look.memory.rests_until = (!look.has_moved).then(|| Instant::now() + rest);
    Ok(look)
}

impl Look {
    /// Of an input that could not be looked at, so that only its own file is watched.
    pub(crate) fn of_file(options: &InputOptions) -> Self {
        let file = options.input.iter().map(|it| without_slice(it).0.file().to_owned());
        Self {
            memory: Memory { watched: (file.collect(), 0), ..Memory::default() },
            ..Self::default()
        }
    }

    /// Stands for the scan's files as they are now, and costs far less than a look.
    pub(crate) fn stamps(&self) -> u64 {
        Stamps::of(&self.memory.watched.0).digest
    }

    /// Whether a file has changed that [`Look::stamps`] leaves out, as one that is mended has.
    pub(crate) fn has_changed_earlier_files(&self) -> bool {
        let (files, stamps) = &self.memory.unwatched;
        !files.is_empty() && Stamps::of(files).digest != *stamps
            || self.memory.series.has_changed_parts()
    }

    /// When the scan last changed, which may be before the first look.
    pub(crate) fn changed_at(&self) -> Instant {
        self.memory.version.map_or_else(Instant::now, |it| it.1)
    }

    fn renew(&mut self, options: &InputOptions, input: &ArrayPath) -> Result<()> {
        let (name, slice) = without_slice(input);
        let live = Live { phase: Phase::Looking, ..Live::default() };
        let opening = Opening { join: options.join, live, ..Opening::default() };
        let quiet = self.memory.version.map_or(Duration::ZERO, |it| it.1.elapsed());
        let found = match self.memory.series.look(&name, (options, &opening), quiet) {
            Some(found) => found,
            None => self.memory.single.look(&name, (options, &opening), quiet),
        };
        let mut progress = match found {
            Err(error) if error.kind() == ErrorKind::Usage => return Err(error),
            Err(error) => {
                let files = vec![name.file().to_owned()];
                Progress { obstacle: Some(error), files, ..Progress::default() }
            }
            Ok(progress) => progress,
        };
        self.is_rewritten = progress.is_rewritten;
        let (before, mut is_full, mut lacks) = (self.whole, false, true);
        if !progress.shape.is_empty() {
            lacks =
                progress.frames.min(progress.held_back.unwrap_or(usize::MAX)) < progress.shape[0];
            let (shape, planned) =
                progress.as_input(slice.as_deref(), options.scan_shape.as_deref());
            let known = if self.is_rewritten { 0 } else { before.min(shape[0]) };
            self.whole = ready_len(options, &opening, (&shape, known), &mut progress)?;
            lacks |= self.whole < shape[0];
            is_full = planned.is_some_and(|it| self.whole >= it);
        }

        let stamps = Stamps::of(&progress.files);
        let version = Shared::id_of((stamps.digest, self.whole, &progress.shape));
        self.has_moved = self.memory.version.is_none_or(|it| it.0 != version);
        let quiet = match self.memory.version {
            Some((_, since)) if !self.has_moved => since.elapsed(),
            Some(_) => Duration::ZERO,
            None => stamps.age,
        };
        let since = Instant::now().checked_sub(quiet).unwrap_or_else(Instant::now);
        self.memory.version = Some((version, since));
        let grace = GRACE[usize::from(lacks)];
        let is_said = progress.says_it_has_ended == Some(true) && quiet >= grace;
        // A file may be made and closed before its scan begins.
        let has_begun = options.ready.is_none() || self.whole > 0 || progress.has_seen_swmr;
        let is_closed = has_begun && progress.ends_after.is_some_and(|it| quiet >= it);
        self.has_ended = progress.obstacle.is_none() && (is_full || is_said || is_closed);
        self.obstacle = progress.obstacle;
        let unwatched = progress.files.split_off(MOST_WATCHED.min(progress.files.len()));
        self.memory.unwatched.1 = Stamps::of(&unwatched).digest;
        self.memory.unwatched.0 = unwatched;
        self.memory.watched.0 = [progress.files, progress.folders].concat();
        Ok(())
    }
}

/// How many of the whole indices of an input of `shape` are ready too. So many are `known` to be.
fn ready_len(
    options: &InputOptions,
    opening: &Opening,
    (shape, known): (&[usize], usize),
    progress: &mut Progress,
) -> Result<usize> {
    let Some(ready) = &options.ready else { return Ok(shape[0]) };
    let path = options.resolve(ready)?;
    let live = Live { phase: Phase::Running, ..Live::default() };
    let keys = match Keys::open(&path, live, |path, options| opening.open(path, options)) {
        Ok(keys) => keys,
        // A SWMR writer makes all its datasets before it begins.
        Err(error) if ready.is_in_own_file() && error.to_string().contains("no such dataset") => {
            return Err(error);
        }
        Err(error) => {
            progress.obstacle = Some(error);
            return Ok(known);
        }
    };
    progress.files.insert(0, path.file().to_owned());
    if keys.0.iter().any(|key| key.about().growth.is_being_written) {
        progress.ends_after = None;
    }
    let masks = match keys.masks(shape, options.scan_shape.as_ref().map_or(1, Vec::len)) {
        // During a scan's first row, its second axis may grow too.
        Err(_) if shape[0] <= 1 => return Ok(0),
        masks => masks?,
    };
    // A chunk that is being written may not decode.
    let ready = masks.iter().map(|it| it.open().and_then(|it| first_marked(&it, known)));
    Ok(ready.map(|it| it.unwrap_or(known)).min().unwrap_or(0))
}
