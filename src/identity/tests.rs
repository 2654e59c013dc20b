use std::fs;
use std::path::{Path, PathBuf};

use super::files::MAX_NAMED_FILES;
use super::{Identity, changed_input};
use crate::prelude::*;
use crate::process::AnyProcess;
use crate::source::{self, InputOptions, Inputs};

const MASK: &str = "the mask (`mask`)";

#[derive(serde::Serialize)]
struct Pair(ArrayPath);

impl Process for Pair {
    const NAME: &'static str = "pair";
    type State = ();

    fn setup(&self, plan: &mut Plan<'_>) -> Result<()> {
        plan.positions::<u8, Ix2>()?;
        plan.aligned::<u8, Ix2>(&self.0).map(drop)
    }

    fn unit_computation(&self, (): &mut (), _: &mut Unit<'_>) -> Result<()> {
        Ok(())
    }
}

/// A Zarr array of 20 ones in chunks of one, of which the first `chunks` are written.
fn store(folder: &Path, name: &str, chunks: usize) -> PathBuf {
    let path = folder.join(name);
    fs::create_dir(&path).unwrap();
    let metadata = r#"{"zarr_format": 2, "shape": [20], "chunks": [1], "dtype": "|u1",
        "compressor": null, "filters": null, "fill_value": 0, "order": "C"}"#;
    fs::write(path.join(".zarray"), metadata).unwrap();
    for chunk in 0..chunks {
        fs::write(path.join(chunk.to_string()), [1]).unwrap();
    }
    path
}

/// The identity after `before`, and what `changed_input` says once `during` has happened too.
fn observe(
    chunks: usize,
    before: impl FnOnce(&Path),
    during: impl FnOnce(&Path),
) -> (Identity, Option<String>) {
    let folder = tempfile::tempdir().unwrap();
    let [input, other, mask] = ["input", "other", "mask"]
        .map(|name| ArrayPath::new(store(folder.path(), name, chunks), "/"));
    before(folder.path());
    let options = InputOptions { input: Some(input), mask: Some(mask), ..Default::default() };
    let inputs =
        Inputs::open(&options, &[], source::Opening::default().into(), Default::default()).unwrap();
    let process = Pair(other);
    let (declared, _) = AnyProcess::setup(&process, &inputs).unwrap();
    let began =
        Identity::of(&[crate::process::Step { link: None, process: &process }], &declared, &inputs)
            .unwrap();
    during(folder.path());
    let changed = changed_input(&declared, &inputs, &began).unwrap();
    (began, changed)
}

fn after_removing(chunks: usize, file: &str) -> Option<String> {
    observe(chunks, |_| (), |folder| fs::remove_file(folder.join(file)).unwrap()).1
}

fn after_writing(chunks: usize, file: &str, bytes: &[u8]) -> Option<String> {
    observe(chunks, |_| (), |folder| fs::write(folder.join(file), bytes).unwrap()).1
}

#[test]
fn a_file_that_is_gone_new_or_changed_is_named() {
    assert_eq!(observe(4, |_| (), |_| ()).1, None);
    assert_eq!(after_removing(4, "input/2").unwrap(), "the input's file '2'");
    assert_eq!(after_removing(4, "other/3").unwrap(), "aligned input 1's file '3'");
    assert_eq!(after_writing(4, "input/9", &[1]).unwrap(), "the input's file '9'");
    assert_eq!(after_writing(4, "other/1", &[1, 1]).unwrap(), "aligned input 1's file '1'");
    assert_eq!(after_removing(4, "mask/1").unwrap(), MASK);
    assert_eq!(after_writing(4, "mask/9", &[1]).unwrap(), MASK);
}

#[test]
fn among_many_files_the_set_is_named() {
    let set = Some("the input's set of files".to_owned());
    assert_eq!(observe(20, |_| (), |_| ()).1, None);
    assert_eq!(after_removing(20, "input/2"), set);
    // With the metadata file, these two cross the limit of named files.
    assert_eq!(after_removing(MAX_NAMED_FILES, "input/2"), set);
    assert_eq!(after_writing(MAX_NAMED_FILES - 1, "input/19", &[1]), set);
}

#[test]
fn first_values_that_cannot_be_read_leave_no_entry() {
    let (began, _) = observe(4, |folder| fs::write(folder.join("input/0"), []).unwrap(), |_| ());
    let inputs = &began.stages[0].versions.inputs;
    assert!(inputs[0].first_values.is_none() && inputs[1].first_values.is_some());
}
