//! The bytes of a compressed stream, unpacked as far as they have been asked for.
//!
//! A short stream stays in memory. A longer one goes to a file that has no name, so that a kill
//! leaves nothing behind, and that is on a disk, so that it takes none of the job's memory.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::RwLock;

use crate::error::{Error, Result};
use crate::source::file_versions::FileVersion;

/// Each rank unpacks a file for itself, from its start, which does not suit more than this.
pub(super) const MAX_UNPACKED_BYTES: u64 = 4 << 30;
/// So much is kept in memory, and later unpacked at once.
pub(super) const PIECE_BYTES: usize = 256 << 10;
const LEAST_PIECE_BYTES: u64 = 4 << 10;
/// tmpfs and ramfs, by their numbers in `statfs`.
const IN_MEMORY: [u32; 2] = [0x0102_1994, 0x8584_58f6];

/// It ends only once its checksums have been verified.
pub(super) type Stream = Box<dyn Read + Send + Sync>;

/// What is known of a stream before it is unpacked.
#[derive(Clone, Copy)]
pub(super) struct StreamFacts {
    /// Of the file that it is in.
    pub version: FileVersion,
    pub packed_len: u64,
    pub ending: Ending,
    /// What its decoder allocates.
    pub working_bytes: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    /// It gives a length, which may be only that of its last member, or any number if it is cut off.
    Length(u64),
    /// It ends as a whole stream does.
    Proper,
    Unknown,
}

pub(super) struct Unpacking {
    pub facts: StreamFacts,
    progress: RwLock<Progress>,
}

struct Progress {
    /// `None` once it has ended.
    stream: Option<Stream>,
    /// What has been unpacked and is not in the file.
    piece: Vec<u8>,
    file: Option<(File, PathBuf)>,
    len: u64,
    failure: Option<Error>,
}

impl Unpacking {
    pub(super) fn new(stream: Stream, facts: StreamFacts) -> Self {
        let progress =
            Progress { stream: Some(stream), piece: Vec::new(), file: None, len: 0, failure: None };
        Self { facts, progress: RwLock::new(progress) }
    }

    /// Its length, if all of it has been unpacked.
    pub(super) fn known_len(&self) -> Option<u64> {
        let progress = self.progress.read().expect("never poisoned");
        (progress.stream.is_none() && progress.failure.is_none()).then_some(progress.len)
    }

    /// Unpacks up to `end` or a little more. Returns how much there is then.
    pub(super) fn advance(&self, end: u64) -> Result<u64> {
        let mut progress = self.progress.write().expect("never poisoned");
        while progress.len < end && progress.stream.is_some() {
            if let Err(error) = progress.add_piece(end) {
                progress.fail(error);
            }
        }
        progress.failure.clone().map_or(Ok(progress.len), Err)
    }

    /// For a stream that is said to have `len` bytes. Past the limit, no more of it is unpacked.
    pub(super) fn check_limit(&self, len: u64) -> Result<()> {
        if len <= MAX_UNPACKED_BYTES || self.known_len().is_some() {
            return Ok(());
        }
        let error = past_limit().within(format!("it is said to have at least {len} bytes"));
        self.progress.write().expect("never poisoned").fail(error.clone());
        Err(error)
    }

    /// As `pread`.
    pub(super) fn read_at(&self, target: &mut [u8], offset: u64) -> Result<usize> {
        if self.known_len().is_none() {
            self.advance(offset.saturating_add(target.len() as u64))?;
        }
        let progress = self.progress.read().expect("never poisoned");
        match &progress.file {
            _ if offset >= progress.len => Ok(0),
            Some((file, _)) => Ok(file.read_at(target, offset)?),
            None => Ok((&progress.piece[offset as usize..]).read(target)?),
        }
    }
}

impl Progress {
    fn add_piece(&mut self, end: u64) -> Result<()> {
        let stream = self.stream.as_mut().expect("it has not ended");
        let wanted = (end - self.len).clamp(LEAST_PIECE_BYTES, PIECE_BYTES as u64);
        self.piece.reserve_exact(wanted as usize);
        let count = stream.take(wanted).read_to_end(&mut self.piece).map_err(stream_error)? as u64;
        self.len += count;
        if self.len > MAX_UNPACKED_BYTES {
            return Err(past_limit());
        }
        if self.file.is_none() && self.piece.len() > PIECE_BYTES {
            self.file = Some(file_on_a_disk()?);
        }
        if let Some((file, folder)) = &self.file {
            let written = file.write_all_at(&self.piece, self.len - self.piece.len() as u64);
            written.map_err(|error| no_room(format!("{}: {error}", folder.display())))?;
            self.piece.clear();
        }
        if count < wanted {
            self.stream = None;
            self.piece.shrink_to_fit();
        }
        Ok(())
    }

    fn fail(&mut self, error: Error) {
        *self = Self { stream: None, piece: Vec::new(), file: None, len: 0, failure: Some(error) };
    }
}

pub(super) fn stream_error(error: io::Error) -> Error {
    match error.kind() {
        _ if error.raw_os_error().is_some() => error.into(),
        ErrorKind::UnexpectedEof => Error::input("it is truncated: its compressed data ends early"),
        _ => Error::input(format!("its compressed data is damaged ({error})")),
    }
}

fn past_limit() -> Error {
    Error::input(
        "it unpacks to more than the limit of 4 GiB for a compressed file; unpack it first",
    )
}

fn no_room(reason: String) -> Error {
    Error::io(format!(
        "cannot unpack it ({reason}); set TMPDIR to a folder on a disk that has room, or unpack it \
         first"
    ))
}

fn file_on_a_disk() -> Result<(File, PathBuf)> {
    first_on_a_disk(&[&std::env::temp_dir(), "/var/tmp".as_ref(), ".".as_ref()])
}

fn first_on_a_disk(folders: &[&Path]) -> Result<(File, PathBuf)> {
    let mut reasons = Vec::new();
    for &folder in folders {
        let kind = rustix::fs::statfs(folder).map(|it| it.f_type as u32);
        if kind.is_ok_and(|it| IN_MEMORY.contains(&it)) {
            reasons.push(format!("{} is in memory", folder.display()));
            continue;
        }
        match tempfile::tempfile_in(folder) {
            Ok(file) => return Ok((file, folder.to_owned())),
            Err(error) => reasons.push(format!("{}: {error}", folder.display())),
        }
    }
    Err(no_room(reasons.join("; ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unpacking(stream: impl Read + Send + Sync + 'static) -> Unpacking {
        let version = FileVersion::of(&Path::new("/").metadata().unwrap());
        let facts =
            StreamFacts { version, packed_len: 0, ending: Ending::Unknown, working_bytes: 0 };
        Unpacking::new(Box::new(stream), facts)
    }

    #[test]
    fn any_piece_is_read_before_and_after_the_bytes_leave_memory() {
        let mut random = fastrand::Rng::with_seed(1);
        for len in [0, 1, 4096, PIECE_BYTES, PIECE_BYTES + 1, 3 * PIECE_BYTES] {
            let mut bytes = vec![0; len];
            random.fill(&mut bytes);
            let stream = unpacking(io::Cursor::new(bytes.clone()));
            for reach in (0..22).map(|power| 1 << power) {
                let (start, mut found) = (random.usize(..reach), vec![0; random.usize(..reach)]);
                let count = stream.read_at(&mut found, start as u64).unwrap();
                assert_eq!(found[..count], bytes[start.min(len)..len.min(start + found.len())]);
            }
            assert_eq!(stream.advance(u64::MAX), Ok(len as u64));
        }
    }

    #[test]
    fn a_stream_without_an_end_is_cut_off_at_the_limit() {
        let stream = unpacking(io::repeat(0));
        stream.advance(2 * PIECE_BYTES as u64).unwrap();
        // The file gets a hole, so that the test takes no room.
        stream.progress.write().unwrap().len = MAX_UNPACKED_BYTES - 1;
        assert_eq!(stream.advance(u64::MAX), Err(past_limit()));
        assert_eq!(stream.read_at(&mut [0], 0), Err(past_limit()));
    }

    #[test]
    fn a_folder_in_memory_is_never_used() {
        let error = first_on_a_disk(&["/dev/shm".as_ref(), "/no/such".as_ref()]).unwrap_err();
        let words = ["/dev/shm is in memory", "/no/such", "TMPDIR"];
        assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
    }
}
