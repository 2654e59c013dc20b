//! One look at a scan: how much of it is whole, and whether it has ended.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use xxhash_rust::xxh3::Xxh3;

use super::ending::{frames_in_header, says_it_has_ended};
use super::series::Series;
use super::written::first_marked;
use super::{Growth, Keys, Live, Phase, whole_len};
use crate::array::bytes_of;
use crate::error::{Error, ErrorKind, Result};
use crate::h5::{self, WriterMark};
use crate::source::formats::zarr;
use crate::source::opening::without_slice;
use crate::source::views::{check_scan, slicing};
use crate::source::{ArrayPath, InputOptions, OpenOptions, Opening, Selection, Source};

/// A look that finds nothing new is followed by a rest of so many times its cost.
const REST: u32 = 80;
/// So many files are checked for changes during a rest.
const MOST_WATCHED: usize = 16;
/// How long all must be quiet before a sign of the end counts, if nothing is lacking, and if
/// something is. A writer's flag can show before its last frames, and a file can be closed and reopened.
const GRACE: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(5)];
/// In HDF5's older formats, the mark of a writer may have been left long ago.
const STALE_MARK: Duration = Duration::from_secs(60);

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
    rests_until: Option<Instant>,
    /// Of all that shows the writer at work, with the time since which it has been the same.
    version: Option<(u64, Instant)>,
    /// With its dataset, which can be slow to find.
    named: Option<ArrayPath>,
    /// What tells the input from another that has taken its name.
    form: Option<(u64, Vec<usize>)>,
    frames: usize,
    has_seen_swmr: bool,
    /// Its writer closes it between frames, so that is no sign of the end.
    has_grown_closed: bool,
    series: Series,
}

/// The state of the input as it is stored, before a slice or `--scan-shape`.
#[derive(Default)]
pub(super) struct Progress {
    /// Empty if nothing is there.
    pub shape: Vec<usize>,
    /// So many indices of its first axis are whole.
    pub frames: usize,
    pub planned: Option<usize>,
    pub is_rewritten: bool,
    /// The files that its writer is at.
    pub files: Vec<PathBuf>,
    /// Those in which further files will appear.
    pub folders: Vec<PathBuf>,
    pub obstacle: Option<Error>,
    /// Its files are closed, and so it is over once they have been quiet for this long.
    pub ends_after: Option<Duration>,
    pub says_it_has_ended: Option<bool>,
}

/// The versions of some files.
pub(super) struct Stamps {
    pub digest: u64,
    /// Since the latest change.
    pub age: Duration,
}

impl Stamps {
    pub(super) fn of(files: &[PathBuf]) -> Self {
        let (mut hasher, mut latest) = (Xxh3::new(), UNIX_EPOCH);
        for file in files.iter().filter_map(|it| it.metadata().ok()) {
            let (seconds, nanoseconds) = (file.ctime().max(0) as u64, file.ctime_nsec() as u32);
            hasher.update(bytes_of(&[file.ino(), file.len(), seconds, nanoseconds.into()]));
            latest = latest.max(UNIX_EPOCH + Duration::new(seconds, nanoseconds));
        }
        let age = SystemTime::now().duration_since(latest).unwrap_or_default();
        Self { digest: hasher.digest(), age }
    }
}

fn cpu_time() -> Duration {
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
    look.renew(options, input)?;
    let rest = cpu_time().saturating_sub(began) * REST;
    look.memory.rests_until = (!look.has_moved).then(|| Instant::now() + rest);
    Ok(look)
}

impl Look {
    fn renew(&mut self, options: &InputOptions, input: &ArrayPath) -> Result<()> {
        let (name, slice) = without_slice(input);
        let live = Live { phase: Phase::Looking, ..Live::default() };
        let opening = Opening { join: options.join, live, ..Opening::default() };
        let quiet = self.memory.version.map_or(Duration::ZERO, |it| it.1.elapsed());
        let found = match self.memory.series.look(&name, (options, &opening), quiet) {
            Some(found) => found,
            None => self.memory.look_at_array(&name, options, &opening),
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
            lacks = progress.frames < progress.shape[0];
            let (shape, planned) =
                progress.as_input(slice.as_deref(), options.scan_shape.as_deref());
            let known = if self.is_rewritten { 0 } else { before.min(shape[0]) };
            self.whole = ready_len(options, &opening, (&shape, known), &mut progress)?;
            lacks |= self.whole < shape[0];
            is_full = planned.is_some_and(|it| self.whole >= it);
        }

        let stamps = Stamps::of(&progress.files);
        let version = crate::source::storage::cache::Shared::id_of((
            stamps.digest,
            self.whole,
            &progress.shape,
        ));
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
        let is_closed = progress.ends_after.is_some_and(|it| quiet >= it);
        self.has_ended = progress.obstacle.is_none() && (is_full || is_said || is_closed);
        self.obstacle = progress.obstacle;
        progress.files.truncate(MOST_WATCHED);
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

impl Progress {
    /// The shape of what is whole of it as the job's input, and its planned length.
    fn as_input(&self, slice: Option<&str>, scan: Option<&[isize]>) -> (Vec<usize>, Option<usize>) {
        const FAR: usize = 1 << 40;
        let (mut shape, mut planned) = (self.shape.clone(), self.planned);
        shape[0] = self.frames;
        if let Some(slice) = slice.map(|it| it.trim_end_matches("[...]")) {
            let of_len = |len| {
                let shape = [&[len], &self.shape[1..]].concat();
                slicing::resolve_as("", slice, &shape, &Default::default()).ok()
            };
            match (of_len(self.frames), of_len(FAR)) {
                (Some(now), Some(far))
                    if far[0].step > 0 && !far[0].dropped && far[0].first < FAR / 2 =>
                {
                    let last = planned.and_then(of_len).unwrap_or(far);
                    shape = now.iter().filter(|it| !it.dropped).map(|it| it.len).collect();
                    planned = Some(last[0].len);
                }
                // What it takes depends on where the scan ends.
                _ => return (vec![0], self.is_full().then_some(0)),
            }
        }
        let Some((&first, rest)) = scan.and_then(<[_]>::split_first) else {
            return (shape, planned);
        };
        let Ok(rest) = rest.iter().map(|&it| usize::try_from(it)).collect::<Result<Vec<_>, _>>()
        else {
            return (vec![0], self.is_full().then_some(0));
        };
        let row = rest.iter().fold(1, |row: usize, &len| row.saturating_mul(len));
        let (rows, stated) = (shape[0] / row, usize::try_from(first).ok());
        let planned = match planned {
            Some(planned) if shape[0] >= planned => Some(rows),
            _ => stated,
        };
        ([&[rows.min(stated.unwrap_or(rows))], &rest[..], &shape[1..]].concat(), planned)
    }

    fn is_full(&self) -> bool {
        self.planned.is_some_and(|it| self.frames >= it)
    }
}

/// Whether a program that is no SWMR writer may be at work on one of these HDF5 files.
pub(super) fn has_plain_writer(files: &[PathBuf], quiet: Duration) -> bool {
    quiet < STALE_MARK && files.iter().any(|it| h5::writer_mark(it) == WriterMark::Plain)
}

pub(super) fn files_of(array: &dyn Source) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    array.for_each_file(&mut |_, file| {
        files.push(file.to_owned());
        Ok(())
    })?;
    Ok(files)
}

impl Memory {
    /// For an input that is no series of files.
    fn look_at_array(
        &mut self,
        name: &ArrayPath,
        options: &InputOptions,
        opening: &Opening,
    ) -> Result<Progress> {
        let open =
            |path| opening.open(path, OpenOptions { live: opening.live, ..Default::default() });
        let named = self.named.take();
        let array: Arc<dyn Source> = open(named.as_ref().unwrap_or(name))?;
        let (info, about) = (array.info(), array.about());
        let Growth { is_being_written, can_grow, mut planned } = about.growth;
        self.named = (about.parts == 0).then(|| info.path.clone());
        let Some((&len, item)) = info.shape.split_first() else {
            return Err(Error::usage(format!("{name} has no axis to follow")));
        };
        let inode = Path::metadata(name.file()).map_or(0, |it| it.ino());
        let form = self.form.replace((inode, item.to_vec()));
        let is_rewritten = self.frames > 0 && (form != self.form || len < self.frames);
        let known = if is_rewritten { 0 } else { self.frames };
        let (files, mut folders) = (files_of(&*array)?, Vec::new());
        let mut frames = whole_len(&*array, 0, known)?;
        let says_it_has_ended = says_it_has_ended(options, &info.path);
        let age = Stamps::of(&files[..files.len().min(MOST_WATCHED)]).age;
        let mut ends_after = None;
        match about.layout {
            _ if name.is_list() => planned = Some(0),
            "zarr" => {
                let folder = zarr::folder_of(name.file(), info.path.dataset().unwrap_or("/"));
                folders = vec![folder.join("c"), folder];
            }
            "mib" => planned = frames_in_header(name.file()),
            "hdf5" if is_being_written => self.has_seen_swmr = true,
            "hdf5" if says_it_has_ended == Some(true) => {}
            "hdf5"
                if has_plain_writer(
                    &files,
                    if says_it_has_ended.is_some() { Duration::ZERO } else { age },
                ) =>
            {
                frames = known;
            }
            "hdf5" => {
                let lacks_sources =
                    Selection::whole(array.clone()).absences(false)?.missing_text().is_some();
                self.has_grown_closed |= !self.has_seen_swmr && known > 0 && frames > known;
                let is_awaited =
                    frames == 0 || self.has_grown_closed || says_it_has_ended.is_some();
                ends_after = match self.has_seen_swmr {
                    _ if lacks_sources => None,
                    true if files.len() == 1 => Some(Duration::ZERO),
                    false if is_awaited => None,
                    _ => Some(GRACE[usize::from(frames < len)]),
                };
            }
            _ if can_grow => {}
            // Such a file is written at once, and is of no use before.
            _ => (frames, ends_after) = (0, about.shortfall.is_none().then_some(GRACE[0])),
        }
        self.frames = frames;
        Ok(Progress {
            shape: info.shape.clone(),
            frames,
            planned,
            is_rewritten,
            files,
            folders,
            obstacle: None,
            ends_after,
            says_it_has_ended,
        })
    }
}
