//! The layout of a file of sums: packed stripes in any order, an index in CBOR, and then the
//! index's length and CRC-32 as two little-endian `u64`.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use super::pieces::{Page, PieceWriter};
use crate::array::{Ranges, in_parallel};
use crate::error::{Context, Error, Result};
use crate::output::Manifest;
use crate::output::format::{NEWEST_FORMAT, check_format};
use crate::output::publish::{Draft, cannot_write};
use crate::output::shard::UnitClass;
use crate::output::syncing::start_write_back;
use crate::reduce::Accumulator;

const FOOTER_BYTES: u64 = 16;

/// What a file of sums says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SumsLabel {
    format: u64,
    generation: String,
    /// Stands for the job and its set of parameters, as in a shard.
    digest: String,
    pub class: UnitClass,
    pub units: Ranges,
    /// The file has no stripes. The sums went from memory to `reduced.h5`, or else were lost.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_hollow: bool,
}

impl SumsLabel {
    pub(crate) fn new(manifest: &Manifest, parameter_set: usize, class: UnitClass) -> Self {
        let (generation, digest) =
            (manifest.generation.clone(), manifest.digest_of_set(parameter_set));
        Self {
            format: NEWEST_FORMAT,
            generation,
            digest,
            class,
            units: Ranges::default(),
            is_hollow: false,
        }
    }

    pub(crate) fn parameter_set(&self, manifest: &Manifest) -> Result<usize> {
        manifest.set_with(&self.generation, &self.digest)
    }
}

#[derive(Serialize, Deserialize)]
struct Index {
    #[serde(flatten)]
    label: SumsLabel,
    /// Each stripe's offset, length and CRC-32.
    stripes: Vec<Place>,
    /// In place of the stripes, in a job with groups.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pages: Vec<Page>,
}

type Place = (u64, usize, u32);

pub(crate) struct SumsFile {
    file: File,
    index: Index,
}

impl SumsFile {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let cut_short = || Error::io("it is cut short");
        let end = file.metadata()?.len().checked_sub(FOOTER_BYTES).ok_or_else(cut_short)?;
        let mut footer = [[0; 8]; 2];
        file.read_exact_at(footer.as_flattened_mut(), end)?;
        let [len, checksum] = footer.map(u64::from_le_bytes);
        let start = end.checked_sub(len).ok_or_else(cut_short)?;
        let mut bytes = Vec::new();
        read_checked(&file, (start, len as usize, checksum as u32), &mut bytes)?;
        let index: Index = ciborium::from_reader(&bytes[..]).map_err(Error::io)?;
        check_format(index.label.format)?;
        Ok(Self { file, index })
    }

    /// Makes a draft of `path`, with the stripes that `pack` gives. `is_final` sends them to the disk at once.
    pub(super) fn write(
        path: &Path,
        label: SumsLabel,
        (stripes, threads, is_final): (usize, usize, bool),
        pack: impl Fn(usize, &mut Vec<u8>) -> Result<()> + Sync,
    ) -> Result<(Draft, Self)> {
        let (draft, placed) = (Draft::new(path)?, Mutex::new((0, vec![(0, 0, 0); stripes])));
        let file = draft.file();
        let write =
            |bytes: &[u8], at| file.write_all_at(bytes, at).with_context(|| cannot_write(path));
        in_parallel(threads, 0..stripes, |packed: &mut Vec<u8>, stripe| {
            pack(stripe, packed)?;
            let checksum = crc32fast::hash(packed);
            let offset = {
                let (end, places) = &mut *placed.lock().expect("never poisoned");
                places[stripe] = (*end, packed.len(), checksum);
                std::mem::replace(end, *end + packed.len() as u64)
            };
            write(packed, offset)?;
            if is_final {
                start_write_back(file, offset, packed.len());
            }
            Ok::<_, Error>(())
        })?;
        let (end, stripes) = placed.into_inner().expect("never poisoned");
        write_index(&draft, end, (label.clone(), stripes.clone(), Vec::new()))?;
        let index = Index { label, stripes, pages: Vec::new() };
        let file = File::open(draft.path()).with_context(|| cannot_write(path))?;
        Ok((draft, Self { file, index }))
    }

    /// Makes a final draft of `path`, with all that `sums` has, or else with no stripes.
    pub(super) fn write_all(
        path: &Path,
        label: SumsLabel,
        sums: Option<&Accumulator>,
        threads: usize,
    ) -> Result<Draft> {
        let how = (sums.map_or(0, Accumulator::stripe_count), threads, true);
        let pack = |stripe, packed: &mut _| {
            sums.expect("it has stripes").pack(stripe, packed);
            Ok(())
        };
        Self::write(path, label, how, pack).map(|(draft, _)| draft)
    }

    pub(crate) fn label(&self) -> &SumsLabel {
        &self.index.label
    }

    pub(super) fn read(&self, stripe: usize, packed: &mut Vec<u8>) -> Result<()> {
        let place = self.index.stripes.get(stripe).ok_or_else(|| Error::io("it lacks a stripe"))?;
        read_checked(&self.file, *place, packed)
    }

    /// Makes a draft of `path` with the same sums. `groups` has the new number of each, if there are any.
    pub(crate) fn copy(
        &self,
        path: &Path,
        label: SumsLabel,
        groups: &[Option<usize>],
    ) -> Result<Draft> {
        if groups.is_empty() {
            let how = (self.index.stripes.len(), 1, true);
            return Ok(Self::write(path, label, how, |stripe, packed| self.read(stripe, packed))?.0);
        }
        let (writer, mut bytes) = (PieceWriter::new(path)?, Vec::new());
        for page in &self.index.pages {
            page.read(&self.file, &(0..usize::MAX), (1, &mut bytes), |group, piece| {
                let lost = || Error::io("stored sums are of a label that their units lack");
                writer.add_piece(groups.get(group).copied().flatten().ok_or_else(lost)?, piece)
            })?;
        }
        writer.finish(label, None, 1)
    }

    /// Reads all of it against its checksums.
    pub(crate) fn check(&self, threads: usize) -> Result<()> {
        let check = |bytes: &mut _, page: &Page| {
            page.read(&self.file, &(0..usize::MAX), (1, bytes), |_, _| Ok(()))
        };
        in_parallel(threads, self.index.pages.iter(), check)?;
        in_parallel(threads, 0..self.index.stripes.len(), |packed, at| self.read(at, packed))
    }

    pub(super) fn into_pages(self) -> Result<Vec<Page>> {
        if self.index.label.is_hollow {
            Err(Error::io("it is hollow"))
        } else {
            Ok(self.index.pages)
        }
    }

    /// After an error, a part of it may have been added.
    pub(crate) fn add_to(&self, all: &Accumulator, threads: usize) -> Result<()> {
        in_parallel(threads, 0..all.stripe_count(), |packed, stripe| {
            self.read(stripe, packed)?;
            all.add_packed(stripe, packed)
        })
    }
}

/// Ends a draft that has so many bytes so far.
pub(super) fn write_index(
    draft: &Draft,
    end: u64,
    (label, stripes, pages): (SumsLabel, Vec<Place>, Vec<Page>),
) -> Result<()> {
    let mut bytes = Vec::new();
    ciborium::into_writer(&Index { label, stripes, pages }, &mut bytes).expect("plain data");
    let footer = [bytes.len() as u64, crc32fast::hash(&bytes).into()].map(u64::to_le_bytes);
    bytes.extend(footer.as_flattened());
    draft.file().write_all_at(&bytes, end).with_context(|| cannot_write(draft.target()))
}

pub(super) fn read_checked(
    file: &File,
    (offset, len, checksum): Place,
    bytes: &mut Vec<u8>,
) -> Result<()> {
    bytes.resize(len, 0);
    file.read_exact_at(bytes, offset)?;
    if crc32fast::hash(bytes) == checksum { Ok(()) } else { Err(Error::io("wrong checksum")) }
}
