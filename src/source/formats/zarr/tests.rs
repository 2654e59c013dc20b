//! What happens to a store after it was opened, which a test of the program cannot time.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::error::Result;
use crate::source::{ArrayPath, Source, Span, open};

/// Of shape (2, 1), with a 7 in the first chunk, and the second unwritten.
fn write_array(folder: &Path) {
    let description = r#"{"zarr_format": 2, "shape": [2, 1], "chunks": [1, 1], "dtype": "|u1",
        "order": "C", "fill_value": 9, "dimension_separator": "/"}"#;
    fs::create_dir_all(folder.join("0")).unwrap();
    fs::write(folder.join(".zarray"), description).unwrap();
    fs::write(folder.join("0/0"), [7]).unwrap();
}

fn read(source: &dyn Source) -> Result<[u8; 2]> {
    let mut values = [0; 2];
    let spans = [2, 1].map(|len| Span { start: 0, step: 1, len });
    source.read(&spans, &mut values, 1).map(|()| values)
}

#[test]
fn only_a_chunk_that_does_not_exist_reads_as_fill() {
    let folder = tempfile::tempdir().unwrap();
    let store = folder.path().join("a.zarr");
    write_array(&store);
    let source = open(&store.as_path().into()).unwrap();
    assert_eq!(read(&*source), Ok([7, 9]));

    for target in ["unmounted", "1", ".zarray"] {
        symlink(target, store.join("1")).unwrap();
        assert!(read(&*source).unwrap_err().to_string().contains("a.zarr/1/0"), "{target}");
        fs::remove_file(store.join("1")).unwrap();
    }
    fs::rename(&store, folder.path().join("moved.zarr")).unwrap();
    assert!(read(&*source).unwrap_err().to_string().contains("no longer there"));
}

#[test]
fn an_array_knows_all_of_its_names() {
    let folder = tempfile::tempdir().unwrap();
    write_array(&folder.path().join("scan/data"));
    write_array(&folder.path().join("dark"));
    symlink("scan", folder.path().join("link")).unwrap();
    let source = open(&ArrayPath::new(folder.path(), "scan/data")).unwrap();
    assert!(["/scan/data", "scan//./data/", "link/data"].iter().all(|name| source.is_named(name)));
    assert!(!["/", "scan", "dark", "none"].iter().any(|name| source.is_named(name)));
}
