//! Files that are compressed as a whole, with gzip or bzip2.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bzip2::bufread::MultiBzDecoder;
use flate2::bufread::GzDecoder;

use super::unpacking::{Ending, Stream, StreamFacts, Unpacking};
use crate::source::file_versions::FileVersion;

pub(super) const SIGNATURE_BYTES: usize = 10;
const BUFFER_BYTES: usize = 64 << 10;
pub(super) const DEFLATE_WORKING_BYTES: usize = 2 * BUFFER_BYTES;
pub(super) const BZIP2_WORKING_BYTES: usize = 4 << 20;
/// What starts a block of bzip2, and what ends its stream.
const BZIP2_MARKS: [&[u8; 6]; 2] = [b"1AY&SY", b"\x17\x72\x45\x38\x50\x90"];

#[derive(Clone, Copy)]
pub(super) enum Compressor {
    Gzip,
    Bzip2,
}

/// The name that a file has once it is unpacked, if it is named as a compressed one.
pub(in crate::source) fn unpacked_name(path: &Path) -> PathBuf {
    let is_suffix =
        |it: &std::ffi::OsStr| ["gz", "bz2"].iter().any(|to| it.eq_ignore_ascii_case(to));
    if path.extension().is_some_and(is_suffix) { path.with_extension("") } else { path.to_owned() }
}

impl Compressor {
    pub(super) fn of(start: &[u8]) -> Option<Self> {
        match start {
            // The highest three flags are never set.
            [0x1f, 0x8b, 8, ..32, ..] => Some(Self::Gzip),
            [b'B', b'Z', b'h', b'1'..=b'9', rest @ ..] => {
                BZIP2_MARKS.iter().any(|mark| rest.starts_with(*mark)).then_some(Self::Bzip2)
            }
            _ => None,
        }
    }

    /// `file` has not been read from its cursor.
    pub(super) fn unpacking(self, file: File, found: &Metadata) -> Unpacking {
        let (version, packed_len) = (FileVersion::of(found), found.len());
        let mut last = [0; 16];
        let has_last = file.read_exact_at(&mut last, packed_len.saturating_sub(16)).is_ok();
        let packed = BufReader::with_capacity(BUFFER_BYTES, file);
        let (stream, ending, working_bytes): (Stream, _, _) = match self {
            Self::Gzip => {
                let len = (u128::from_le_bytes(last) >> 96) as u64;
                let members = GzipMembers(Some(GzDecoder::new(packed)));
                (Box::new(members), Ending::Length(len), DEFLATE_WORKING_BYTES)
            }
            Self::Bzip2 => {
                // After the mark come a checksum, and up to seven bits that fill the last byte.
                let before = |bits: u32| (u128::from_be_bytes(last) >> bits).to_be_bytes();
                let is_whole = (32..40).any(|bits| before(bits).ends_with(BZIP2_MARKS[1]));
                let ending = if is_whole { Ending::Proper } else { Ending::Unknown };
                (Box::new(MultiBzDecoder::new(packed)), ending, BZIP2_WORKING_BYTES)
            }
        };
        let ending = if has_last { ending } else { Ending::Unknown };
        Unpacking::new(stream, StreamFacts { version, packed_len, ending, working_bytes })
    }
}

/// One member after another. Unlike flate2's own, it allows the zeros that fill a tape's last block.
struct GzipMembers(Option<GzDecoder<BufReader<File>>>);

impl Read for GzipMembers {
    fn read(&mut self, target: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let count = member.read(target)?;
            if count > 0 || target.is_empty() {
                return Ok(count);
            }
            let mut rest = self.0.take().expect("it was just read").into_inner();
            while let zeros @ 1.. = rest.fill_buf()?.iter().take_while(|&&it| it == 0).count() {
                rest.consume(zeros);
            }
            if !rest.fill_buf()?.is_empty() {
                self.0 = Some(GzDecoder::new(rest));
            }
        }
        Ok(0)
    }
}
