//! Knowing an input's files again, by their names, sizes and modification times.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use xxhash_rust::xxh3::Xxh3;

use super::{Fingerprint, Manifest, OtherInput, digest_of};
use crate::error::{Context, Result};
use crate::source::{self, ArrayPath, OpenOptions, Opening, Source};

/// An input of more files than this is recorded by one hash, and a change cannot name the file.
pub(crate) const MAX_NAMED_FILES: usize = 16;

/// What a fingerprint calls the main input.
const MAIN: &str = "the input";

/// The fingerprint's entries for the files of `source`, which it calls `name`.
pub(crate) fn file_entries(name: &str, source: &dyn Source) -> Result<Fingerprint> {
    let (mut named, mut hasher, mut count) = (Vec::new(), Xxh3::new(), 0);
    source.for_each_file(&mut |file, path| {
        let stamp = stamp(&path.metadata().with_context(|| path.display())?);
        hasher.update(format!("{file}\0{stamp}\0").as_bytes());
        count += 1;
        if count <= MAX_NAMED_FILES {
            named.push((file.to_owned(), stamp));
        }
        Ok(())
    })?;
    let mut entries = Fingerprint::default();
    if count > MAX_NAMED_FILES {
        let all = format!("{count} files with hash {:016x}", hasher.digest());
        entries.0.insert(set_of_files(name), all);
        return Ok(entries);
    }
    for (file, stamp) in named {
        // Files in different folders may share a name.
        let entry = entries.0.entry(format!("{}{file}'", file_prefix(name)));
        entry.and_modify(|known| *known += &format!(", {stamp}")).or_insert(stamp);
    }
    Ok(entries)
}

pub(crate) fn set_of_files(input: &str) -> String {
    format!("{input}'s set of files")
}

pub(crate) fn file_prefix(input: &str) -> String {
    format!("{input}'s file '")
}

fn stamp(file: &std::fs::Metadata) -> String {
    const YEAR_9999: i64 = 253_402_300_799;
    let time = match (file.mtime(), file.mtime_nsec()) {
        (seconds @ 0..YEAR_9999, nanoseconds) => {
            let since_epoch = Duration::new(seconds as u64, nanoseconds as u32);
            humantime::format_rfc3339_nanos(UNIX_EPOCH + since_epoch).to_string()
        }
        (seconds, nanoseconds) => format!("at {seconds}.{nanoseconds:09} s"),
    };
    format!("{} bytes modified {time}", file.len())
}

impl Fingerprint {
    /// Its entries for the files of the input that it calls `name`.
    fn files_of(&self, name: &str) -> Self {
        let kinds = [file_prefix(name), set_of_files(name)];
        let entries =
            self.0.iter().filter(|(entry, _)| kinds.iter().any(|it| entry.starts_with(it)));
        Self(entries.map(|(entry, value)| (entry.clone(), value.clone())).collect())
    }
}

impl OtherInput {
    pub(crate) fn of(source: &dyn Source) -> Result<Self> {
        let path = source.info().path.absolute().to_string();
        Ok(Self { path, files: digest_of(&file_entries("", source)?) })
    }
}

/// The files that a job has read, to be known again by any name.
pub(crate) struct FilesRead<'a> {
    /// The device and the inode of each.
    identities: HashSet<(u64, u64)>,
    /// With the stamps of the files that it names, which a move or a new name does not change.
    fingerprint: &'a Fingerprint,
}

impl FilesRead<'_> {
    pub(crate) fn holds(&self, file: &std::fs::Metadata) -> bool {
        let stamp = stamp(file);
        self.identities.contains(&(file.dev(), file.ino()))
            || self.fingerprint.0.values().any(|known| known.split(", ").any(|it| it == stamp))
    }

    fn add(&mut self, file: &Path) {
        self.identities.extend(file.metadata().map(|found| (found.dev(), found.ino())));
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
        let mut read = FilesRead { identities: HashSet::new(), fingerprint: &self.fingerprint };
        let opening = Opening { fills_absent: true, ..Opening::default() };
        let main = self
            .provenance
            .input
            .iter()
            .map(|path| (path, MAIN, digest_of(&self.fingerprint.files_of(MAIN))));
        let others = self.provenance.other_inputs.iter().map(|it| (&it.path, "", it.files.clone()));
        for (path, name, files) in main.chain(others) {
            let path = ArrayPath::from(path);
            read.add_array(&path, opening.open(&path, OpenOptions::default()).ok().as_deref());
            let moved = path.without_folder().within(folder);
            if let Ok(source) = opening.open(&moved, OpenOptions::default())
                && file_entries(name, &*source).is_ok_and(|now| digest_of(&now) == files)
            {
                read.add_array(&moved, Some(&*source));
            }
        }
        read
    }

    /// What has changed in the inputs since the job began. An input that is not here, as after a
    /// move or on another machine, has not changed.
    pub(crate) fn changed_input(&self) -> Option<String> {
        let of_main = self.provenance.input.as_ref().and_then(|path| {
            let (path, stored) = (ArrayPath::from(path), self.fingerprint.files_of(MAIN));
            match source::open(&path).and_then(|source| file_entries(MAIN, &*source)) {
                Ok(now) => stored.differences(&now).into_iter().next(),
                Err(error) => {
                    let found = path.file().metadata().ok()?;
                    let is_same = stored.0.values().any(|known| known.contains(&stamp(&found)));
                    (found.is_file() && !is_same).then(|| format!("{MAIN} was replaced: {error}"))
                }
            }
        });
        of_main.or_else(|| {
            self.provenance.other_inputs.iter().find_map(|OtherInput { path, files }| {
                let now = OtherInput::of(&*source::open(&path.into()).ok()?).ok()?;
                (now.files != *files).then(|| format!("{path} has been modified"))
            })
        })
    }
}
