//! A look at a series of files: the matches of a pattern, or those that a Dectris master links to.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::progress::{Progress, SETTLED, Stamps, files_of, has_plain_writer};
use super::whole_len;
use crate::error::Result;
use crate::source::formats::hdf5::Master;
use crate::source::input::OpenArray;
use crate::source::opening::is_pattern;
use crate::source::views::{PartName, is_stacked, series_of};
use crate::source::{ArrayPath, InputOptions, Join, Opening};

/// A file counts only after so long where frames may yet come in between: after a gap in the
/// numbers, or in a short file.
const SETTLED_IN_DOUBT: Duration = Duration::from_secs(10);
/// So many files after the complete ones are watched.
const NEXT_FILES: usize = 4;

/// What is known of a series from the looks before.
#[derive(Clone, Default)]
pub(super) struct Series {
    /// The first parts, which are complete and have another after them.
    complete: Arc<Vec<CompletePart>>,
    /// The name and length of the part after those, if any of it has been called whole.
    begun: Option<(ArrayPath, usize)>,
    join: Option<Join>,
    /// The first part's dataset, and its shape without the joined axis.
    model: Option<(Option<String>, Vec<usize>)>,
}

#[derive(Clone)]
struct CompletePart {
    name: ArrayPath,
    /// Along the joined axis.
    end: usize,
    files: Vec<PathBuf>,
    stamps: u64,
}

/// The parts that there are or will be.
struct Names {
    parts: Vec<PartName>,
    has_gaps: bool,
    is_of_master: bool,
    /// The look before has called so many frames whole.
    counted: usize,
}

impl Series {
    /// `None` unless `name` is that of a series. Nothing has moved for as long as it is `quiet`.
    pub(super) fn look(
        &mut self,
        name: &ArrayPath,
        (options, opening): (&InputOptions, &Opening),
        quiet: Duration,
    ) -> Option<Result<Progress>> {
        let folder = Path::new(".").join(name.file().parent().unwrap_or(Path::new("")));
        let mut progress = Progress { folders: vec![folder], ..Progress::default() };
        let next = self.complete.len()..self.complete.len() + NEXT_FILES;
        let mut names = if is_pattern(name) {
            let (parts, has_gaps) = match series_of(name) {
                Ok(found) => found,
                Err(error) => return Some(Ok(Progress { obstacle: Some(error), ..progress })),
            };
            let watched = parts.iter().take(next.end).skip(next.start).chain(parts.last());
            progress.files.extend(watched.map(|it| PathBuf::from(&it.file)));
            self.join = self.join.or(opening.join);
            Names { parts, has_gaps, is_of_master: false, counted: 0 }
        } else {
            let master = name.file().is_file().then(|| Master::at(name))??;
            let parts = master.part_names();
            let watched = parts.iter().take(next.end).skip(next.start);
            progress.files.push(name.file().to_owned());
            progress.files.extend(watched.filter_map(|it| master.file_of(it)));
            (progress.planned, self.join) = (master.planned(), Some(Join::Concat));
            Names { parts, has_gaps: false, is_of_master: true, counted: 0 }
        };
        if !self.is_start_of(&names.parts) {
            (*self, progress.is_rewritten) = (
                Self {
                    join: names.is_of_master.then_some(Join::Concat).or(opening.join),
                    ..Self::default()
                },
                true,
            );
        }
        // Under `--scan-shape`, a file that is lacking moves all later frames.
        let waits_for_gaps = names.has_gaps && options.scan_shape.is_some();
        let begun = self.begun.take().map_or(0, |it| it.1);
        progress.frames = self.complete.last().map_or(0, |it| it.end);
        names.counted = progress.frames + begun;
        for (number, name) in names.parts.iter().enumerate().skip(self.complete.len()) {
            let is_last = number + 1 == names.parts.len();
            if waits_for_gaps && progress.frames >= names.counted {
                break;
            }
            match self.add(name, (&names, is_last), opening, quiet, &mut progress) {
                Ok(true) if is_last && names.is_of_master => {
                    progress.planned.get_or_insert(progress.frames);
                }
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => {
                    progress.obstacle = (number == 0).then(|| error.within(name.path()));
                    break;
                }
            }
        }
        progress.is_rewritten |= progress.frames < names.counted;
        if let Some((_, item)) = &self.model {
            progress.shape = [&[progress.frames], &item[..]].concat();
        }
        Some(Ok(progress))
    }

    fn is_start_of(&self, names: &[PartName]) -> bool {
        let own = self.complete.iter().map(|it| &it.name).chain(self.begun.iter().map(|it| &it.0));
        let mut names = names.iter().map(PartName::path);
        own.into_iter().all(|it| names.next().as_ref() == Some(it)) && !self.has_changed_parts()
    }

    pub(super) fn has_changed_parts(&self) -> bool {
        self.complete.iter().any(|it| Stamps::of(&it.files).digest != it.stamps)
    }

    fn open(&self, name: &PartName, opening: &Opening) -> Result<OpenArray> {
        let open = |path: &ArrayPath| opening.open_part(path, &Arc::default());
        match (&name.dataset, &self.model) {
            (None, Some((Some(dataset), ..))) => {
                open(&ArrayPath::new(&name.file, dataset)).or_else(|_| open(&name.path()))
            }
            _ => open(&name.path()),
        }
    }

    /// Counts what is whole of the next part, and returns whether that is complete.
    fn add(
        &mut self,
        name: &PartName,
        (names, is_last): (&Names, bool),
        opening: &Opening,
        quiet: Duration,
        progress: &mut Progress,
    ) -> Result<bool> {
        let part = self.open(name, opening)?;
        let (shape, growth, files) = (&part.info.shape, part.about.growth, files_of(&part)?);
        let stamps = Stamps::of(&files);
        let (mut join, item) = (self.join, self.model.as_ref().map(|it| &it.1[..]));
        let is_stacked = is_stacked(&mut join, &part, item);
        let len = if is_stacked { 1 } else { shape[0] };
        let first_len = self.complete.first().map_or(len, |it| it.end);
        let (whole, all) =
            if shape.is_empty() { (1, 1) } else { (whole_len(&part, 0, 0)?, shape[0]) };
        let is_hdf5 = part.about.layout == "hdf5";
        let may_be_short = !is_last && !is_hdf5 && len < first_len;
        let is_after_gap = names.has_gaps && progress.frames + len > names.counted;
        let wait = if is_after_gap || may_be_short { SETTLED_IN_DOUBT } else { SETTLED };
        let age = stamps.age_or(quiet);
        let is_open = growth.is_being_written || is_hdf5 && has_plain_writer(&files, age);
        let is_complete = !is_open && whole == all && part.about.shortfall.is_none() && age >= wait;
        let grows_in_order = growth.is_being_written || growth.can_grow && !is_hdf5;
        let counted = match is_complete {
            true => len,
            false if grows_in_order && !is_stacked && !is_after_gap => whole,
            false => 0,
        };
        progress.frames += counted;
        // A stack that is partly copied may look like a single image.
        if counted > 0 && self.model.is_none() {
            let dataset = part.info.path.dataset().map(str::to_owned);
            (self.join, self.model) =
                (join, Some((dataset, shape[usize::from(!is_stacked)..].to_vec())));
        }
        if is_complete && !is_last {
            let (name, end, stamps) = (name.path(), progress.frames, stamps.digest);
            Arc::make_mut(&mut self.complete).push(CompletePart { name, end, files, stamps });
        } else if counted > 0 {
            self.begun = Some((name.path(), counted));
        }
        Ok(is_complete)
    }
}
