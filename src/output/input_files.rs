//! Looking at the inputs of a stored job, which has only their paths.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::{Manifest, OtherInput};
use crate::error::Result;
use crate::identity::{Files, Identity, Stamp, digest_of};
use crate::source::{self, ArrayPath, OpenOptions, Opening, Source};

impl OtherInput {
    pub(crate) fn of(source: &dyn Source) -> Result<Self> {
        let path = source.info().path.absolute().to_string();
        Ok(Self { path, files: Files::of(source)?.digest() })
    }

    /// Nothing, unless `array` is a list.
    pub(crate) fn items_of(array: &ArrayPath) -> Vec<Self> {
        let item = |it: ArrayPath| {
            Some(Self { files: version_of_item(&it)?, path: it.absolute().to_string() })
        };
        source::listed_items(array).into_iter().filter_map(item).collect()
    }
}

/// A list may have very many files, so only a store is opened.
fn version_of_item(item: &ArrayPath) -> Option<String> {
    let found = item.file().metadata().ok()?;
    match found.is_dir() {
        true => Some(Files::of(&*source::open(item).ok()?).ok()?.digest()),
        false => Some(digest_of(&Stamp::of(&found))[..16].to_owned()),
    }
}

/// The files that a job has read, to be known again by any name.
pub(crate) struct FilesRead<'a> {
    /// The device and the inode of each.
    inodes: HashSet<(u64, u64)>,
    /// With the stamps of the files that it names, which a move or a new name does not change.
    identity: &'a Identity,
}

impl FilesRead<'_> {
    pub(crate) fn holds(&self, file: &std::fs::Metadata) -> bool {
        self.inodes.contains(&(file.dev(), file.ino())) || self.identity.has_read(&Stamp::of(file))
    }

    fn add(&mut self, file: &Path) {
        self.inodes.extend(file.metadata().map(|found| (found.dev(), found.ino())));
    }

    fn add_array(&mut self, path: &ArrayPath, source: Option<&dyn Source>) {
        // An array that no longer opens still has the files that its name stands for.
        self.add(path.file());
        source::matching_files(path.file()).iter().flatten().for_each(|file| self.add(file));
        if let Some(source) = source {
            _ = source.for_each_file(&mut |_, file| {
                self.add(file);
                Ok(())
            });
        }
    }
}

impl Manifest {
    /// Looks where the inputs were, and also in `folder`, since they may have been moved there.
    pub(crate) fn files_read(&self, folder: &Path) -> FilesRead<'_> {
        let mut read = FilesRead { inodes: HashSet::new(), identity: &self.identity };
        let opening = Opening { fills_absent: true, ..Opening::default() };
        let main = self.provenance.input.iter().map(|path| (path, None));
        let others = self.provenance.other_inputs.iter().map(|it| (&it.path, Some(&it.files)));
        for (path, digest) in main.chain(others) {
            let is_same = |now: Files| match digest {
                Some(digest) => now.has_digest(digest),
                None => {
                    self.identity.input_files().is_some_and(|it| it.first_change(&now).is_none())
                }
            };
            let path = ArrayPath::from(path);
            read.add_array(&path, opening.open(&path, OpenOptions::default()).ok().as_deref());
            let moved = path.without_folder().within(folder);
            if let Ok(source) = opening.open(&moved, OpenOptions::default())
                && Files::of(&*source).is_ok_and(is_same)
            {
                read.add_array(&moved, Some(&*source));
            }
        }
        self.provenance.listed.iter().for_each(|it| read.add(ArrayPath::from(&it.path).file()));
        read
    }

    /// What has changed in the inputs since the job began. An input that is not here, as after a
    /// move or on another machine, has not changed.
    pub(crate) fn changed_input(&self) -> Option<String> {
        let of_main = self.provenance.input.as_ref().and_then(|path| {
            let (path, stored) = (ArrayPath::from(path), self.identity.input_files()?);
            match source::open(&path).and_then(|source| Files::of(&*source)) {
                Ok(now) => {
                    stored.first_change(&now).map(|(what, how)| format!("the input's {what} {how}"))
                }
                Err(error) => {
                    let found = path.file().metadata().ok()?;
                    let is_same = stored.holds(&Stamp::of(&found));
                    (found.is_file() && !is_same)
                        .then(|| format!("the input was replaced: {error}"))
                }
            }
        });
        let of_lists = || {
            self.provenance.listed.iter().find_map(|OtherInput { path, files }| {
                let is_changed = version_of_item(&path.into())? != *files;
                is_changed.then(|| format!("{path} has been modified"))
            })
        };
        of_main.or_else(of_lists).or_else(|| {
            self.provenance.other_inputs.iter().find_map(|OtherInput { path, files }| {
                let now = Files::of(&*source::open(&path.into()).ok()?).ok()?;
                (!now.has_digest(files)).then(|| format!("{path} has been modified"))
            })
        })
    }
}
