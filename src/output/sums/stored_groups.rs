//! Adding up a few groups at a time, from all the files of sums that count.

use std::fs::File;
use std::ops::Range;
use std::sync::Mutex;

use super::SumsFile;
use super::pieces::{Page, add_piece_to};
use crate::array::{Ranges, lock};
use crate::error::{Error, Result};
use crate::output::{Damage, OutputPaths, Survey};
use crate::reduce::GroupSums;

pub(crate) struct StoredGroups<'s> {
    paths: &'s OutputPaths,
    files: Vec<StoredFile<'s>>,
    /// Set once a file has turned out damaged or gone.
    damage: Mutex<Option<Damage>>,
}

struct StoredFile<'s> {
    name: &'s str,
    units: &'s Ranges,
    pages: Vec<Page>,
}

impl<'s> StoredGroups<'s> {
    /// Reads the files' indexes. The inner error is the damage that keeps it from that.
    pub(crate) fn open(survey: &'s Survey<'_>) -> Result<Result<Self, Damage>> {
        let mut all = Self { paths: survey.paths, files: Vec::new(), damage: Mutex::default() };
        for stored in survey.sums.iter().filter(|it| it.counts) {
            let (name, units) = (&*stored.place.name, &stored.label.units);
            let mut file = StoredFile { name, units, pages: Vec::new() };
            match SumsFile::open(&all.paths.folder.join(name)).and_then(SumsFile::into_pages) {
                Ok(pages) => file.pages = pages,
                Err(error) => {
                    let error = all.blame(&file, &error);
                    return all.take_damage().map(Err).ok_or(error);
                }
            }
            all.files.push(file);
        }
        Ok(Ok(all))
    }

    /// `sums` are those of the groups from `first` on.
    pub(crate) fn add_to(&self, first: usize, sums: &[GroupSums], threads: usize) -> Result<()> {
        let (groups, mut bytes) = (first..first + sums.len(), Vec::new());
        for file in &self.files {
            let add = |group: usize, piece: &[u8]| add_piece_to(&sums[group - first], piece);
            let read = self.read(file, &groups, (threads, &mut bytes), add);
            read.map_err(|error| self.blame(file, &error))?;
        }
        Ok(())
    }

    /// The files may be more than a process can have open.
    fn read(
        &self,
        stored: &StoredFile<'_>,
        groups: &Range<usize>,
        (threads, bytes): (usize, &mut Vec<u8>),
        visit: impl Fn(usize, &[u8]) -> Result<()> + Sync,
    ) -> Result<()> {
        let mut pages = stored.pages.iter().filter(|page| page.may_have(groups)).peekable();
        if pages.peek().is_none() {
            return Ok(());
        }
        let file = File::open(self.paths.folder.join(stored.name))?;
        pages.try_for_each(|page| page.read(&file, groups, (threads, bytes), &visit))
    }

    fn blame(&self, file: &StoredFile<'_>, error: &Error) -> Error {
        if let Ok(damage) = Damage::of_sums(self.paths, (file.name, file.units), error) {
            lock(&self.damage).get_or_insert_default().add(damage);
        }
        self.paths.cannot_read(file.name, error)
    }

    /// What an error of [`StoredGroups::add_to`] came from, if that was damage or a lost file.
    pub(crate) fn take_damage(&self) -> Option<Damage> {
        lock(&self.damage).take()
    }
}
