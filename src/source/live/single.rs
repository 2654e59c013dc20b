//! A look at an input that is one array: in HDF5, virtual or not, in Zarr, or in a flat file.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use super::ending::says_it_has_ended;
use super::progress::{GRACE, Progress, SETTLED, Stamps, files_of, has_plain_writer};
use super::whole_len;
use crate::error::{Error, Result};
use crate::source::formats::catalog::components;
use crate::source::formats::headers::Hdr;
use crate::source::formats::zarr;
use crate::source::{ArrayPath, InputOptions, OpenOptions, Opening, Selection, Source};

/// What is known of it from the looks before.
#[derive(Clone, Default)]
pub(super) struct Single {
    /// With its dataset, which can be slow to find.
    named: Option<ArrayPath>,
    /// Its inode and the shape of a frame, which tell it from another that has taken its name.
    form: Option<(u64, Vec<usize>)>,
    frames: usize,
    has_seen_swmr: bool,
    /// Its writer closes it between frames, so that is no sign of the end.
    has_grown_closed: bool,
}

impl Single {
    /// Nothing has moved for as long as it is `quiet`.
    pub(super) fn look(
        &mut self,
        name: &ArrayPath,
        (options, opening): (&InputOptions, &Opening),
        quiet: Duration,
    ) -> Result<Progress> {
        let how = OpenOptions { live: opening.live, ..OpenOptions::default() };
        let array = opening.open(self.named.take().as_ref().unwrap_or(name), how)?;
        let (info, about) = (array.info(), array.about());
        self.named = (about.parts == 0).then(|| info.path.clone());
        let Some((&len, item)) = info.shape.split_first() else {
            return Err(Error::usage(format!("{name} has no axis to follow")));
        };
        let inode = name.file().metadata().map_or(0, |it| it.ino());
        let form = self.form.replace((inode, item.to_vec()));
        let is_rewritten = self.frames > 0 && (form != self.form || len < self.frames);
        if is_rewritten {
            self.frames = 0;
        }
        let mut progress = Progress {
            shape: info.shape.clone(),
            frames: whole_len(&*array, 0, self.frames)?,
            planned: about.growth.planned,
            is_rewritten,
            files: files_of(&*array)?,
            says_it_has_ended: says_it_has_ended(options, &info.path),
            ..Progress::default()
        };
        match about.layout {
            _ if name.is_list() => progress.planned = Some(0),
            "hdf5" if about.growth.is_being_written => self.has_seen_swmr = true,
            "hdf5" => self.judge_closed(&array, quiet, &mut progress)?,
            "zarr" if about.growth.can_grow => {
                let folder = zarr::folder_of(name.file(), info.path.dataset().unwrap_or("/"))?;
                progress.folders = vec![folder.join("c"), folder];
            }
            "mib" => progress.planned = Hdr::beside(name.file()).and_then(|it| it.frames()),
            _ if about.growth.can_grow => {}
            // Such a file is written at once, and is of no use before.
            _ => {
                progress.frames = 0;
                progress.ends_after = about.shortfall.is_none().then_some(GRACE[0]);
            }
        }
        (self.frames, progress.has_seen_swmr) = (progress.frames, self.has_seen_swmr);
        if about.growth.is_being_written || about.layout == "zarr" {
            progress.held_back = labelled_len(&*array, options, |it| opening.open(it, how));
        }
        Ok(progress)
    }

    /// For an HDF5 dataset that has no SWMR writer now.
    fn judge_closed(
        &mut self,
        array: &Arc<dyn Source>,
        quiet: Duration,
        progress: &mut Progress,
    ) -> Result<()> {
        let (age, said) = (Stamps::of(&progress.files).age_or(quiet), progress.says_it_has_ended);
        let has_writer = match said {
            Some(true) => false,
            Some(false) => has_plain_writer(&progress.files, Duration::ZERO),
            None => has_plain_writer(&progress.files, age),
        };
        // A copy may have its full size before it has its values.
        if has_writer || age < SETTLED && !self.has_seen_swmr {
            progress.frames = self.frames;
            return Ok(());
        }
        let absent = Selection::whole(array.clone()).absences(false)?;
        self.has_grown_closed |= !self.has_seen_swmr && (1..progress.frames).contains(&self.frames);
        let is_awaited = progress.frames == 0 || self.has_grown_closed || said == Some(false);
        progress.ends_after = match self.has_seen_swmr {
            _ if absent.missing_text().is_some() => None,
            true if progress.files.len() == 1 => Some(Duration::ZERO),
            false if is_awaited => None,
            _ => Some(GRACE[usize::from(progress.frames < progress.shape[0])]),
        };
        Ok(())
    }
}

/// How far the coordinates reach that `--by` or `--select` names, if they name any that grows.
fn labelled_len(
    array: &dyn Source,
    options: &InputOptions,
    open: impl Fn(&ArrayPath) -> Result<Arc<dyn Source>>,
) -> Option<usize> {
    let by = options.by.iter().filter(|it| it.dataset().is_none()).map(ArrayPath::to_string);
    let select = options.select.clone().filter(|it| it.contains('='));
    let text = by.chain(select).reduce(|all, it| format!("{all},{it}"))?;
    let is_named = |path: &&ArrayPath| {
        let name = components(path.dataset().unwrap_or_default()).last();
        let name = name.or_else(|| path.file().file_name()?.to_str());
        text.split([',', '=', '.']).any(|word| Some(word.trim()) == name)
    };
    let named = array.description().labels().growing.iter().filter(is_named);
    named.map(|path| open(path).and_then(|it| whole_len(&*it, 0, 0)).unwrap_or(0)).min()
}
