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

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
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
