//! Reads the bytes as a file. Its format is told by content, so the samples decide which parser runs.
//!
//! An error is the right answer to damage. A panic, a hang or a huge allocation is not.

#![no_main]

use shardwise::prelude::*;

/// The file's evident array, a later one, and all of them joined.
const NAMES: [&str; 3] = ["case", "case::1", "case::*"];
/// Of so many last axes a range is read, and of the others one index.
const WIDE_AXES: usize = 3;

fn read(name: &str, slice: &str) -> Result<ArrayD<Complex64>> {
    shardwise::read_array(format!("{name}[{slice}]"))
}

/// Reads two corners only, since a small file may rightly hold a huge array.
fn read_values(name: &str, axes: usize) {
    for (index, range) in [("0", ":12"), ("-1", ":-24:-2")] {
        let along = |axis| if axis + WIDE_AXES < axes { index } else { range };
        _ = read(name, &Vec::from_iter((0..axes).map(along)).join(","));
    }
}

/// The error about an unknown axis names the others. A search for a label reads all of an axis's.
fn read_labels(name: &str) {
    let Err(error) = read(name, "unknown=0") else { return };
    if let Some((_, axes)) = error.to_string().split_once("the axes are ") {
        axes.split(", ").take(WIDE_AXES).for_each(|axis| _ = read(name, &format!("{axis}=0.123")));
    }
}

/// Mends the checksum of a member that is not compressed, so that damage to it reaches the parsers
/// of Zarr and NPZ. `entry` is where the member is listed in a zip archive's directory.
fn mend_checksum(zip: &mut [u8], entry: usize) -> Option<()> {
    let number = |at: usize, len: usize| {
        Some(zip.get(at..at + len)?.iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte)))
    };
    if zip[entry..].starts_with(b"PK\x01\x02") && number(entry + 10, 2)? == 0 {
        let (len, header) = (number(entry + 20, 4)?, number(entry + 42, 4)?);
        let start = header + 30 + number(header + 26, 2)? + number(header + 28, 2)?;
        let checksum = crc32fast::hash(zip.get(start..start + len)?);
        zip[entry + 16..][..4].copy_from_slice(&checksum.to_le_bytes());
    }
    Some(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut bytes = bytes.to_vec();
    if bytes.starts_with(b"PK") {
        (0..bytes.len()).for_each(|at| _ = mend_checksum(&mut bytes, at));
    }
    // ext4 would write a file that is overwritten to the disk at once.
    _ = std::fs::remove_file("case");
    std::fs::write("case", bytes).expect("the working folder is writable");
    for name in NAMES {
        // An empty slice tells the number of axes.
        if let Ok(empty) = read(name, ":0") {
            read_values(name, empty.ndim());
            read_labels(name);
        }
    }
});
