use std::ops::Range;

use ndarray::{Array, ArrayD, ArrayViewMutD, Axis, IxDyn, Slice};
use num_complex::Complex32;

use super::*;
use crate::{Absent, Compression, DType, ErrorKind};

fn slice_of<'a>(array: &'a mut ArrayD<i32>, slice: &[Range<usize>]) -> ArrayViewMutD<'a, i32> {
    array.slice_each_axis_mut(|axis| Slice::from(slice[axis.axis.index()].clone()))
}

/// Random reads and writes of the store agree with the same on `model`.
fn exercise(store: &Store, model: &mut ArrayD<i32>, random: &mut fastrand::Rng) {
    for _ in 0..8 {
        let mut slice = || -> Vec<_> {
            let range = |&len: &usize| {
                let (a, b) = (random.usize(..=len), random.usize(..=len));
                a.min(b)..a.max(b)
            };
            store.shape().iter().map(range).collect()
        };
        let (written, read) = (slice(), slice());
        let mut view = slice_of(model, &written);
        view.map_inplace(|value| *value = random.i32(..9));
        store.write(&written.iter().map(|range| range.start).collect::<Vec<_>>(), &view).unwrap();
        assert_eq!(store.read::<i32>(&read).unwrap(), slice_of(model, &read));
    }
    let whole: Vec<_> = store.shape().iter().map(|&len| 0..len).collect();
    assert_eq!(store.read::<f64>(&whole).unwrap(), model.mapv(f64::from));
}

#[test]
fn any_slice_is_read_and_written_before_and_after_a_merge() {
    let mut random = fastrand::Rng::with_seed(6);
    for case in 0..36 {
        let folder = tempfile::tempdir().unwrap();
        let pattern = folder.path().join("100%_{}.h5");
        let shape: Vec<_> = (0..random.usize(1..4)).map(|_| random.usize(1..8)).collect();
        let layouts = [NewStore::along_last_axis, NewStore::along_first_axis, NewStore::of_rows];
        let new = layouts[case % 3](pattern, &shape, random.usize(1..5), DType::I32);
        let compression = [Compression::None, Compression::Lzf, Compression::Gzip(1)][case / 3 % 3];
        let created = new.compression(compression).create().unwrap();
        let store = Store::open(created.path()).unwrap();
        assert_eq!(store.part(0).unwrap().shape(), created.part(0).unwrap().shape());

        let mut model = ArrayD::zeros(store.shape());
        exercise(&store, &mut model, &mut random);
        let mut flags = store.flags().unwrap();
        let start = random.usize(..flags.len());
        store.set_flags(start..flags.len(), "gut ✓").unwrap();
        flags[start..].fill("gut ✓".to_owned());

        let deletion = [Deletion::Afterwards, Deletion::AsItGoes][case % 2];
        let merged =
            Merger::new(store.path()).absent(Absent::Fill).deletion(deletion).run().unwrap();
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
        exercise(&merged, &mut model, &mut random);
        merged.set_flags(0..1, "first").unwrap();
        flags[0] = "first".to_owned();
        assert_eq!(merged.flags().unwrap(), flags);
    }
}

fn three_parts(folder: &tempfile::TempDir) -> Store {
    let pattern = folder.path().join("{}.h5");
    NewStore::along_last_axis(pattern, &[2, 3], 3, DType::ComplexF32).create().unwrap()
}

#[test]
fn a_part_keeps_its_data_when_its_flag_changes() {
    let folder = tempfile::tempdir().unwrap();
    let store = three_parts(&folder);
    let values = Array::from_shape_fn((3, 2), |(a, b)| Complex32::new(a as f32, b as f32));
    store.part(1).unwrap().write(&values.t(), "half").unwrap();

    let part = Part::open(folder.path().join("0000000001.h5")).unwrap();
    part.set_flag("done").unwrap();
    assert_eq!(part.read::<Complex32>().unwrap(), values.t().into_dyn());
    assert_eq!(store.flags().unwrap(), [INITIAL_FLAG, "done", INITIAL_FLAG]);
    let whole = store.read::<Complex32>(&[0..2, 0..3, 0..3]).unwrap();
    assert_eq!(whole.index_axis(Axis(2), 1), values.t().into_dyn());
}

#[test]
fn what_does_not_fit_is_refused_and_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let store = three_parts(&folder);
    let (part, ones) =
        (store.part(0).unwrap(), |shape: &[usize]| Array::<f32, _>::ones(IxDyn(shape)));
    let message = |result: crate::Result<()>| result.unwrap_err().to_string();

    assert!(message(part.write(&ones(&[3, 2]), "done")).contains("has shape (2, 3), not (3, 2)"));
    assert!(message(part.write(&ones(&[2, 3]), "a\0b")).contains("NUL"));
    assert!(message(part.set_flag("a\0b")).contains("NUL"));
    assert!(message(part.read::<f32>().map(drop)).contains("imaginary"));
    assert!(message(store.part(3).map(drop)).contains("parts 0 to 2"));
    assert!(message(store.write(&[1, 0, 0], &ones(&[2, 3, 1]))).contains("not a slice"));
    assert!(message(Part::open(store.path()).map(drop)).contains("is an index"));

    std::fs::remove_file(store.part(2).unwrap().path()).unwrap();
    assert!(message(store.write(&[0, 0, 0], &ones(&[2, 3, 3]))).contains("part 2"));
    let missing = store.read::<Complex32>(&[0..1, 0..1, 0..3]).unwrap_err();
    assert!(missing.kind() == ErrorKind::Input && missing.to_string().contains("missing"));
    assert!(part.is_blank());
    assert_eq!(folder.path().read_dir().unwrap().count(), 3);
}
