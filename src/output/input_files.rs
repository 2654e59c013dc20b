//! Knowing an input's files again, by their names, sizes and modification times.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, UNIX_EPOCH};

use xxhash_rust::xxh3::Xxh3;

use super::{Fingerprint, Manifest, OtherInput, digest_of};
use crate::error::{Context, Result};
use crate::source::{self, ArrayPath, Source};

/// An input of more files than this is recorded by one hash, and a change cannot name the file.
pub(crate) const MAX_NAMED_FILES: usize = 16;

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

impl Manifest {
    /// What has changed in the inputs since the job began. An input that is not here, as after a
    /// move or on another machine, has not changed.
    pub(crate) fn changed_input(&self) -> Option<String> {
        const NAME: &str = "the input";
        let of_main = self.provenance.input.as_ref().and_then(|path| {
            let (path, stored) = (ArrayPath::from(path), self.fingerprint.files_of(NAME));
            match source::open(&path).and_then(|source| file_entries(NAME, &*source)) {
                Ok(now) => stored.differences(&now).into_iter().next(),
                Err(error) => {
                    let found = path.file().metadata().ok()?;
                    let is_same = stored.0.values().any(|known| known.contains(&stamp(&found)));
                    (found.is_file() && !is_same).then(|| format!("{NAME} was replaced: {error}"))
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
