//! The file that a format's reader gets. If it is compressed as a whole, reads give what it unpacks to.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use super::cache::InUse;
use super::compressed::{Compressor, SIGNATURE_BYTES};
use super::flat::StoredFile;
use super::unpacking::{Ending, MAX_UNPACKED_BYTES, PIECE_BYTES, Unpacking};
use crate::error::{Error, Result};
use crate::source::file_versions::FileVersion;

/// By the version of a file, and the number of a member if it is an archive.
static UNPACKINGS: InUse<(FileVersion, Option<usize>), Unpacking> = InUse::new();

#[derive(Clone)]
pub(in crate::source) struct InputFile(Contents);

#[derive(Clone)]
enum Contents {
    Plain(Arc<File>),
    /// With a guess, that is given as its length.
    Packed(Arc<Unpacking>, Option<u64>),
}

impl From<File> for InputFile {
    /// The bytes as they are stored.
    fn from(file: File) -> Self {
        Self(Contents::Plain(Arc::new(file)))
    }
}

impl InputFile {
    /// Nothing is unpacked yet, and all who have a file open share what is.
    pub(in crate::source) fn open(path: &Path) -> Result<Self> {
        let plain = File::open(path)?;
        let Some(compressor) = Compressor::of(&start_of(&plain, SIGNATURE_BYTES)?) else {
            return Ok(plain.into());
        };
        let found = plain.metadata()?;
        Self::packed((FileVersion::of(&found), None), || Ok(compressor.unpacking(plain, &found)))
    }

    pub(super) fn packed(
        key: (FileVersion, Option<usize>),
        begin: impl FnOnce() -> Result<Unpacking>,
    ) -> Result<Self> {
        let unpacking = UNPACKINGS.get(key, begin)?;
        // No compressor adds more than a hundredth.
        unpacking.check_limit(unpacking.facts.packed_len / 101 * 100)?;
        Ok(Self(Contents::Packed(unpacking, None)))
    }

    /// What a thread needs to unpack it, or `None` if it is not compressed.
    pub(in crate::source) fn unpacking_bytes(&self) -> Option<usize> {
        self.unpacking().map(|it| it.facts.working_bytes + 2 * PIECE_BYTES)
    }

    pub(in crate::source) fn version(&self) -> Result<FileVersion> {
        Ok(match &self.0 {
            Contents::Plain(file) => FileVersion::of(&file.metadata()?),
            Contents::Packed(unpacking, _) => unpacking.facts.version,
        })
    }

    fn unpacking(&self) -> Option<&Unpacking> {
        match &self.0 {
            Contents::Plain(_) => None,
            Contents::Packed(unpacking, _) => Some(unpacking),
        }
    }

    /// Unless it is [guessed](Self::with_guessed_len), this unpacks all and verifies the checksums.
    pub(in crate::source) fn len(&self) -> Result<u64> {
        match &self.0 {
            Contents::Plain(file) => Ok(file.metadata()?.len()),
            Contents::Packed(_, Some(guess)) => Ok(*guess),
            Contents::Packed(unpacking, None) => unpacking.advance(u64::MAX),
        }
    }

    /// Its length, if that can be known by unpacking no more than about `most` bytes.
    pub(in crate::source) fn len_if_within(&self, most: u64) -> Result<Option<u64>> {
        match self.unpacking() {
            Some(unpacking) => unpacking.advance(most).map(|_| unpacking.known_len()),
            None => self.len().map(Some),
        }
    }

    /// The same file, whose header can be parsed without unpacking the rest. What is made of it
    /// counts only if the guess proves right, or [`SeriesLengths`] trusts it.
    pub(in crate::source) fn with_guessed_len(&self) -> Self {
        let Contents::Packed(unpacking, _) = &self.0 else { return self.clone() };
        let guess = unpacking.known_len().unwrap_or(match unpacking.facts.ending {
            Ending::Length(len) => len,
            Ending::Proper | Ending::Unknown => MAX_UNPACKED_BYTES,
        });
        Self(Contents::Packed(unpacking.clone(), Some(guess)))
    }

    /// Whether its guessed length is merely the limit. A reader then guesses that it has one image.
    pub(in crate::source) fn has_no_stated_len(&self) -> bool {
        matches!(self.0, Contents::Packed(_, Some(MAX_UNPACKED_BYTES)))
    }

    /// Refuses a compressed file whose header says that it is too large, and unpacks no more of it.
    pub(in crate::source) fn check_limit(&self, needed: u64) -> Result<()> {
        self.unpacking().map_or(Ok(()), |it| it.check_limit(needed))
    }

    /// Refuses a file that has fewer bytes than its header says it needs.
    pub(in crate::source) fn check_holds(&self, needed: u64) -> Result<()> {
        self.check_limit(needed)?;
        match self.len()? {
            len if len < needed => {
                Err(Error::input(format!("it is truncated: it has {len} of {needed} bytes")))
            }
            _ => Ok(()),
        }
    }
}

/// The first `most` bytes, or all if there are fewer.
pub(in crate::source) fn start_of(file: &impl FileExt, most: usize) -> Result<Vec<u8>> {
    let (mut bytes, mut len) = (vec![0; most], 0);
    while len < most {
        match file.read_at(&mut bytes[len..], len as u64) {
            Ok(0) => break,
            Ok(count) => len += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error.downcast().unwrap_or_else(Error::from)),
        }
    }
    bytes.truncate(len);
    Ok(bytes)
}

impl FileExt for InputFile {
    fn read_at(&self, target: &mut [u8], offset: u64) -> io::Result<usize> {
        match &self.0 {
            Contents::Plain(file) => file.read_at(target, offset),
            Contents::Packed(unpacking, _) => {
                unpacking.read_at(target, offset).map_err(io::Error::other)
            }
        }
    }

    fn write_at(&self, _: &[u8], _: u64) -> io::Result<usize> {
        Err(ErrorKind::ReadOnlyFilesystem.into())
    }
}

impl StoredFile for InputFile {
    fn as_stored(&self) -> Option<&File> {
        match &self.0 {
            Contents::Plain(file) => Some(file),
            Contents::Packed(..) => None,
        }
    }
}

/// What the files of a series have shown that were unpacked in full, and for which the guess had
/// given the same array. A survey trusts the guess for a file that is like those, and so unpacks
/// only its header. Whoever reads its values unpacks it in full, and compares it with the survey.
#[derive(Default)]
pub(in crate::source) struct SeriesLengths {
    longest: u64,
    longest_packed: u64,
    /// The largest share of its length that a file was packed to.
    loosest: f64,
}

impl SeriesLengths {
    /// A file that is this much larger than the others may hold more than is guessed.
    const SLACK: f64 = 1.25;

    pub(in crate::source) fn learn(&mut self, file: &InputFile) {
        let Some(unpacking @ Unpacking { facts, .. }) = file.unpacking() else { return };
        match (facts.ending, unpacking.known_len()) {
            (Ending::Length(stated), Some(len @ 1..)) if stated == len => {
                self.longest = self.longest.max(len);
                self.loosest = self.loosest.max(facts.packed_len as f64 / len as f64);
            }
            (Ending::Proper, _) => self.longest_packed = self.longest_packed.max(facts.packed_len),
            _ => {}
        }
    }

    pub(in crate::source) fn trusts(&self, file: &InputFile) -> bool {
        let Some(Unpacking { facts, .. }) = file.unpacking() else { return false };
        let usual = match facts.ending {
            // A file that is cut off ends in any number, which is seldom so small.
            Ending::Length(len) if len <= 2 * self.longest => self.loosest * len as f64,
            Ending::Proper => self.longest_packed as f64,
            _ => return false,
        };
        facts.packed_len as f64 <= Self::SLACK * usual
    }
}
