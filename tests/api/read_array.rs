//! `read_array` gives physical values.

use shardwise::prelude::*;
use shardwise::read_array;

use crate::{Folder, double};

#[test]
fn a_masked_position_is_nan_and_no_integer() {
    let folder = Folder::new();
    let file = hdf5::File::create(folder.path("mask.h5")).unwrap();
    let kept = Vec::from_iter((0..20).map(|position| u8::from(position != 4)));
    file.new_dataset::<u8>().shape([20]).create("kept").unwrap().write_raw(&kept).unwrap();
    drop(file);
    let mask = ArrayPath::new(folder.path("mask.h5"), "kept");
    folder.job(double(|_| Ok(()))).mask(mask).run().unwrap();

    let path = |name| ArrayPath::new(folder.path("out.h5"), name);
    let floats: Array2<f64> = read_array(path("results/doubled")).unwrap();
    for ((at, found), given) in floats.indexed_iter().zip(Folder::values()) {
        assert!(if at.0 == 4 { found.is_nan() } else { *found == 2.0 * given as f64 });
    }
    let error = read_array::<i64, Ix2>(path("results/doubled")).unwrap_err();
    assert!(error.to_string().contains("missing"), "{error}");
    assert_eq!(read_array(path("results/doubled[3]")), Ok(array![18_i64, 20, 22]));
}

#[test]
fn packed_values_are_unpacked() {
    let folder = Folder::new();
    let file = hdf5::File::open_rw(folder.path("in.h5")).unwrap();
    let scale = file.dataset("data").unwrap().new_attr::<f64>().create("scale_factor").unwrap();
    scale.write_scalar(&0.5).unwrap();
    drop((scale, file));
    let path = ArrayPath::new(folder.path("in.h5"), "data");
    assert_eq!(read_array(&path), Ok(Folder::values().mapv(|it| it as f32 / 2.0)));
    assert!(read_array::<i64, Ix2>(&path).is_err());
}
