//! Reads the bytes as a file. Its format is told by content, so the samples decide which parser runs.

#![no_main]

use shardwise::prelude::*;

/// A slice by name reads the axes, and `::1` a later image of a file that has several.
const NAMES: [&str; 4] = ["case[:2]", "case[...,::-2]", "case[dim_0.index=0:1]", "case::1[:1]"];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    std::fs::write("case", bytes).expect("the working folder is writable");
    // An error is the right answer to damage. A panic, a hang or a huge allocation is not.
    _ = shardwise::read_array::<Complex64, IxDyn>(NAMES[bytes.len() % NAMES.len()]);
});
