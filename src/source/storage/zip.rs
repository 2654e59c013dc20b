//! The members of a zip archive, which threads read side by side.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use flate2::CrcReader;
use rawzip::{CompressionMethod, RangeReader, ZipArchive, ZipArchiveEntryWayfinder, ZipLocator};

use super::cache::InUse;
use super::compressed::{BZIP2_WORKING_BYTES, DEFLATE_WORKING_BYTES};
use super::flat::{read_exactly, will_need};
use super::input_file::InputFile;
use super::unpacking::{Ending, PIECE_BYTES, Stream, StreamFacts, Unpacking, stream_error};
use crate::error::{Error, Result};
use crate::h5::escape_name;
use crate::source::file_versions::FileVersion;

const MAX_MEMBERS: usize = 1 << 22;
const MAX_DIRECTORY_BYTES: u64 = 1 << 30;
const MAX_NAME_BYTES: usize = 4096;

static ARCHIVES: InUse<FileVersion, Archive> = InUse::new();

pub(in crate::source) struct Archive {
    zip: ZipArchive<InputFile>,
    version: FileVersion,
    /// Those of all entries, end to end.
    names: String,
    /// Sorted by name. Folders have none.
    entries: Vec<Entry>,
}

struct Entry {
    name: Range<u32>,
    place: ZipArchiveEntryWayfinder,
    crc: u32,
    method: CompressionMethod,
    is_encrypted: bool,
}

#[derive(Clone)]
pub(in crate::source) struct Member {
    archive: Arc<Archive>,
    number: usize,
}

impl rawzip::ReaderAt for InputFile {
    fn read_at(&self, target: &mut [u8], offset: u64) -> io::Result<usize> {
        FileExt::read_at(self, target, offset)
    }
}

fn zip_error(error: rawzip::Error) -> Error {
    match error.kind() {
        rawzip::ErrorKind::IO(cause) if cause.raw_os_error().is_some() => Error::io(cause),
        _ => Error::input(format!("it is a truncated or damaged zip archive ({error})")),
    }
}

impl Archive {
    /// All who have an archive open share its list of members.
    pub(in crate::source) fn open(path: &Path) -> Result<Arc<Self>> {
        let file = File::open(path)?;
        let found = file.metadata()?;
        let version = FileVersion::of(&found);
        ARCHIVES.get(version, || Self::read(file.into(), found.len(), version))
    }

    fn read(file: InputFile, len: u64, version: FileVersion) -> Result<Self> {
        let mut buffer = vec![0; rawzip::RECOMMENDED_BUFFER_SIZE];
        let zip = ZipLocator::new().locate_in_reader(file, &mut buffer, len);
        let zip = zip.map_err(|(_, error)| zip_error(error))?;
        let past_limit = || {
            Error::input(format!(
                "it is past the limits of a zip archive: {MAX_MEMBERS} members, with names of \
                 {MAX_NAME_BYTES} bytes, in a directory of 1 GiB; unpack it first"
            ))
        };
        if zip.entries_hint() > MAX_MEMBERS as u64
            || zip.eocd_offset().saturating_sub(zip.directory_offset()) > MAX_DIRECTORY_BYTES
        {
            return Err(past_limit());
        }
        let (mut names, mut entries, mut listed) = (String::new(), Vec::new(), 0);
        let mut directory = zip.entries(&mut buffer);
        while let Some(entry) = directory.next_entry().map_err(zip_error)? {
            let (start, path) = (names.len() as u32, escape_name(entry.file_path().as_ref()));
            listed += 1;
            if listed > MAX_MEMBERS || path.len() > MAX_NAME_BYTES {
                return Err(past_limit());
            }
            if entry.is_dir() {
                continue;
            }
            // Some programs on Windows write its separator.
            let path = std::str::from_utf8(entry.file_path().as_ref())
                .map_or(path, |plain| plain.replace('\\', "/"));
            names +=
                &Vec::from_iter(path.split('/').filter(|it| !["", "."].contains(it))).join("/");
            entries.push(Entry {
                name: start..names.len().try_into().map_err(|_| past_limit())?,
                place: entry.wayfinder(),
                crc: entry.crc32(),
                method: entry.compression_method(),
                is_encrypted: entry.flags().is_encrypted(),
            });
        }
        // A chunk that is not listed would read as the fill value. Old writers let the count wrap.
        if (listed as u64) < zip.entries_hint() {
            return Err(Error::input("it is a damaged zip archive (its directory lacks members)"));
        }
        // What is written again is appended, so the last of one name counts.
        entries.reverse();
        entries.sort_by_key(|entry| entry.name_in(&names));
        entries.dedup_by_key(|entry| entry.name_in(&names));
        entries.shrink_to_fit();
        names.shrink_to_fit();
        Ok(Self { zip, version, names, entries })
    }

    /// Those of all members, in order.
    pub(in crate::source) fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|entry| entry.name_in(&self.names))
    }

    /// The number of the first member whose name is not before this one, and its name.
    fn first_from(&self, name: &str) -> Option<(usize, &str)> {
        let number = self.entries.partition_point(|entry| entry.name_in(&self.names) < name);
        Some((number, self.entries.get(number)?.name_in(&self.names)))
    }

    pub(in crate::source) fn member(self: &Arc<Self>, name: &str) -> Option<Member> {
        let (number, found) = self.first_from(name)?;
        (found == name).then(|| Member { archive: self.clone(), number })
    }

    /// The files and folders in a folder, whose name is empty for the top.
    pub(in crate::source) fn names_in(&self, folder: &str) -> impl Iterator<Item = &str> + use<'_> {
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let mut next = prefix.clone();
        std::iter::from_fn(move || {
            let inside = self.first_from(&next)?.1.strip_prefix(&prefix)?;
            // The character after the slash passes all that a folder holds.
            let (name, past) = inside.split_once('/').map_or((inside, '\0'), |it| (it.0, '0'));
            next = format!("{prefix}{name}{past}");
            Some(name)
        })
    }

    /// The list of members, and what a thread needs to unpack one.
    pub(in crate::source) fn scratch_bytes(&self) -> usize {
        let unpacking = self.entries.iter().map(|entry| match entry.method {
            CompressionMethod::STORE => 0,
            _ => entry.working_bytes() + 2 * PIECE_BYTES,
        });
        self.names.len() + size_of_val(&self.entries[..]) + unpacking.max().unwrap_or(0)
    }
}

impl Entry {
    fn name_in<'a>(&self, names: &'a str) -> &'a str {
        &names[self.name.start as usize..self.name.end as usize]
    }

    fn working_bytes(&self) -> usize {
        match self.method {
            CompressionMethod::BZIP2 => BZIP2_WORKING_BYTES,
            _ => DEFLATE_WORKING_BYTES,
        }
    }
}

impl Member {
    fn entry(&self) -> &Entry {
        &self.archive.entries[self.number]
    }

    pub(in crate::source) fn len(&self) -> u64 {
        self.entry().place.uncompressed_size_hint()
    }

    pub(in crate::source) fn is_compressed(&self) -> bool {
        self.entry().method != CompressionMethod::STORE
    }

    /// Where its stored bytes are in the archive.
    fn range(&self) -> Result<Range<u64>> {
        if self.entry().is_encrypted {
            return Err(Error::input("it is encrypted; unpack the zip archive first"));
        }
        let found = self.archive.zip.get_entry(self.entry().place).map_err(zip_error)?;
        let (start, end) = found.compressed_data_range();
        Ok(start..end)
    }

    fn stream(&self) -> Result<Stream> {
        let stored = RangeReader::new(self.archive.zip.get_ref().clone(), self.range()?);
        let buffered = |stored| BufReader::with_capacity(DEFLATE_WORKING_BYTES / 2, stored);
        let plain: Stream = match self.entry().method {
            CompressionMethod::STORE => Box::new(stored),
            CompressionMethod::DEFLATE => {
                Box::new(flate2::bufread::DeflateDecoder::new(buffered(stored)))
            }
            CompressionMethod::BZIP2 => Box::new(bzip2::bufread::BzDecoder::new(buffered(stored))),
            method => {
                return Err(Error::input(format!(
                    "the zip archive has it compressed with {}, which shardwise does not read; \
                     unpack that first",
                    method.name().unwrap_or("an unknown method")
                )));
            }
        };
        Ok(Box::new(Verified {
            plain: CrcReader::new(plain),
            left: self.len(),
            crc: self.entry().crc,
        }))
    }

    /// A read of all of it is verified. Only one that is not compressed can be read in parts.
    pub(in crate::source) fn read(&self, offset: u64, target: &mut [u8]) -> Result<()> {
        if offset == 0 && target.len() as u64 == self.len() {
            let mut stream = self.stream()?;
            let end = stream.read_exact(target).and_then(|()| stream.read(&mut [0]));
            return end.map(drop).map_err(stream_error);
        }
        let range = self.range()?;
        if self.is_compressed()
            || offset.saturating_add(target.len() as u64) > range.end - range.start
        {
            return Err(Error::input("it is damaged (the zip archive has less of it)"));
        }
        read_exactly(self.archive.zip.get_ref(), range.start + offset, target)
    }

    pub(in crate::source) fn will_need(&self, offset: u64, len: u64) {
        let Ok(Range { start, end }) = self.range() else { return };
        let (offset, len) = if self.is_compressed() { (0, end - start) } else { (offset, len) };
        will_need(self.archive.zip.get_ref(), start.saturating_add(offset), len);
    }

    /// As a file of its own, which is unpacked as it is read.
    pub(in crate::source) fn unpacked(&self) -> Result<InputFile> {
        InputFile::packed((self.archive.version, Some(self.number)), || {
            let facts = StreamFacts {
                version: self.archive.version,
                packed_len: self.entry().place.compressed_size_hint(),
                ending: Ending::Length(self.len()),
                working_bytes: self.entry().working_bytes(),
            };
            let unpacking = Unpacking::new(self.stream()?, facts);
            unpacking.check_limit(self.len()).map(|()| unpacking)
        })
    }
}

/// A member's bytes, which must have the length and the checksum that the directory gives.
struct Verified {
    plain: CrcReader<Stream>,
    left: u64,
    crc: u32,
}

impl Read for Verified {
    fn read(&mut self, target: &mut [u8]) -> io::Result<usize> {
        let damaged = |reason| io::Error::new(ErrorKind::InvalidData, reason);
        let count = self.plain.read(target)?;
        self.left = self.left.checked_sub(count as u64).ok_or_else(|| damaged("it is too long"))?;
        match count {
            0 if target.is_empty() => Ok(0),
            0 if self.left > 0 => Err(ErrorKind::UnexpectedEof.into()),
            0 if self.plain.crc().sum() != self.crc => Err(damaged("its checksum is wrong")),
            _ => Ok(count),
        }
    }
}
