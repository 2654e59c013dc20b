//! Random strided reads of every layout, against the library's own reading.

use std::path::Path;

use fastrand::Rng;
use hdf5::{Hyperslab, SliceOrIndex};
use ndarray::{ArrayD, Slice};

use crate::array::Buffer;
use crate::source::{ArrayPath, Source, Span, open};

fn random_shape(rng: &mut Rng) -> Vec<usize> {
    (0..rng.usize(1..5)).map(|_| rng.usize(1..9)).collect()
}

fn read(source: &dyn Source, spans: &[Span], threads: usize) -> Vec<u32> {
    let mut target = Buffer::zeroed(4 * spans.iter().map(|span| span.len).product::<usize>());
    target.fill(0xee);
    source.read(spans, &mut target, threads).unwrap();
    bytemuck::cast_slice(&target).to_vec()
}

fn check_against_library(rng: &mut Rng, file: &Path, name: &str) {
    let expected: ArrayD<u32> =
        hdf5::File::open(file).unwrap().dataset(name).unwrap().read_dyn().unwrap();
    let source = open(&ArrayPath::new(file, name)).unwrap();
    assert_eq!(source.info().shape, expected.shape());
    for _ in 0..12 {
        source.set_cache_bytes(rng.choice([0, 2000, 1 << 20]).unwrap());
        let span = |&len: &usize| {
            let (start, step) =
                if rng.bool() { (0, 1) } else { (rng.usize(..len), rng.usize(1..4)) };
            let most = (len - start).div_ceil(step);
            Span { start, step, len: if rng.bool() { most } else { rng.usize(1..=most) } }
        };
        let spans: Vec<_> = expected.shape().iter().map(span).collect();
        let view = expected.slice_each_axis(|axis| {
            let span = spans[axis.axis.index()];
            Slice::from(span.start..=span.last()).step_by(span.step as isize)
        });
        source.prefetch(&spans);
        let values = read(&*source, &spans, rng.usize(1..4));
        assert!(view.iter().eq(&values), "{spans:?} of {:?}", source.info());
    }
}

/// Stores random values in a random way, and sometimes leaves a part unwritten.
fn store(rng: &mut Rng, file: &hdf5::File, name: &str, shape: &[usize]) {
    let mut builder = file.new_dataset::<u32>().fill_value(7_u32);
    if rng.usize(..4) > 0 {
        builder = builder.chunk(shape.iter().map(|&len| rng.usize(1..=len)).collect::<Vec<_>>());
        if rng.bool() {
            builder = builder.shuffle().deflate(1);
        }
    }
    let written: Vec<_> =
        shape.iter().map(|&len| len - usize::from(rng.usize(..4) == 0) * len / 2).collect();
    let extent = |&len: &usize| hdf5::Extent::new(len, Some(len));
    let dataset = builder.shape(shape.iter().map(extent).collect::<Vec<_>>()).create(name).unwrap();
    let slab: Vec<SliceOrIndex> = written.iter().map(|&len| (0..len).into()).collect();
    let values = ArrayD::from_shape_simple_fn(written, || rng.u32(..));
    dataset.write_slice(&values, Hyperslab::from(slab)).unwrap();
}

#[test]
fn strided_reads_agree_with_the_library() {
    let (rng, folder) = (&mut Rng::with_seed(1), tempfile::tempdir().unwrap());
    let path = folder.path().join("a.h5");
    for round in 0..120 {
        // The last shapes are large enough for reads to go through the stage in several batches.
        let shape = if round < 116 { random_shape(rng) } else { vec![3, 130, 600] };
        let mut options = hdf5::File::with_options();
        options.fcpl().userblock(if rng.usize(..3) == 0 { 512 } else { 0 });
        store(rng, &options.create(&path).unwrap(), "a", &shape);
        check_against_library(rng, &path, "a");
    }
}

/// A selection of `lens` elements along each axis, with gaps, and the shape that holds it.
fn spread(rng: &mut Rng, lens: &[usize]) -> (Hyperslab, Vec<usize>) {
    let axis = |&len: &usize| {
        let block =
            rng.choice((1..=len).filter(|block| len % block == 0).collect::<Vec<_>>()).unwrap();
        let (start, step, count) = (rng.usize(..3), block + rng.usize(..3), len / block);
        (SliceOrIndex::SliceCount { start, step, block, count }, start + step * count)
    };
    let (slices, shape): (Vec<_>, Vec<_>) = lens.iter().map(axis).unzip();
    (slices.into(), shape)
}

#[test]
fn reshaped_and_interleaved_mappings_agree_with_the_library() {
    let (rng, folder) = (&mut Rng::with_seed(2), tempfile::tempdir().unwrap());
    let path = folder.path().join("virtual.h5");
    for _ in 0..120 {
        let factors: Vec<_> = (0..4).map(|_| rng.usize(1..4)).collect();
        let [from, to] = [(); 2].map(|()| {
            let lens: Vec<_> =
                factors.chunk_by(|_, _| rng.bool()).map(|f| f.iter().product()).collect();
            spread(rng, &lens)
        });
        let file = hdf5::File::create(&path).unwrap();
        store(rng, &file, "source", &from.1);
        let builder = file.new_dataset::<u32>().fill_value(9_u32).shape(&to.1);
        builder.virtual_map(".", "source", &from.1, from.0, &to.1, to.0).create("v").unwrap();
        drop(file);
        check_against_library(rng, &path, "v");
    }
}

#[test]
fn threads_that_share_chunks_decode_each_once_and_files_close() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.h5");
    let values =
        ndarray::Array2::from_shape_fn((64, 300), |(row, column)| (300 * row + column) as u32);
    let file = hdf5::File::create(&path).unwrap();
    file.new_dataset_builder().chunk((64, 100)).deflate(1).with_data(&values).create("a").unwrap();
    drop(file);
    let descriptors = || {
        let targets =
            std::fs::read_dir("/proc/self/fd").unwrap().flat_map(|fd| fd?.path().read_link());
        targets.filter(|target| *target == path.canonicalize().unwrap()).count()
    };

    let source = open(&path.as_path().into()).unwrap();
    source.set_cache_bytes(3 * 64 * 100 * 4);
    std::thread::scope(|scope| {
        for first in 0..4 {
            let (source, values) = (&*source, &values);
            scope.spawn(move || {
                for start in (first..64).step_by(4) {
                    let spans =
                        [Span { start, step: 1, len: 1 }, Span { start: 0, step: 1, len: 300 }];
                    assert_eq!(read(source, &spans, 1), values.row(start).to_vec());
                }
            });
        }
    });
    assert_eq!(source.chunks_decoded(), 3);
    assert!(descriptors() > 0);
    drop(source);
    assert_eq!(descriptors(), 0);
}

#[test]
fn an_array_knows_all_of_its_names() {
    #[derive(Clone, hdf5::H5Type)]
    #[repr(C)]
    struct Record {
        x: u32,
        y: u32,
    }
    let folder = tempfile::tempdir().unwrap();
    // The twin is a copy, so its objects lie at the same addresses.
    let [path, other, twin] = ["a.h5", "other.h5", "twin.h5"].map(|it| folder.path().join(it));
    let file = hdf5::File::create(&other).unwrap();
    file.new_dataset::<u32>().shape([3]).create("far").unwrap();
    drop(file);
    std::fs::copy(&other, &twin).unwrap();
    let file = hdf5::File::create(&path).unwrap();
    for name in ["scan/data", "dark"] {
        file.new_dataset::<u32>().shape([3]).create(name).unwrap();
    }
    file.new_dataset::<Record>().shape([3]).create("table").unwrap();
    file.link_hard("scan/data", "hard").unwrap();
    file.link_soft("/scan", "soft").unwrap();
    file.link_soft("/table", "records").unwrap();
    file.link_soft("/nowhere", "broken").unwrap();
    for (target, name) in [("other.h5", "one"), ("./other.h5", "two"), ("twin.h5", "twin")] {
        file.link_external(target, "/far", name).unwrap();
    }
    drop(file);

    let arrays: [&[&str]; 6] = [
        &["/scan/data", "scan//./data/", "/hard", "soft/data"],
        &["dark"],
        &["one", "/two"],
        &["twin"],
        &["table/x", "records/x"],
        &["table/y"],
    ];
    for own in arrays {
        let source = open(&ArrayPath::new(&path, own[0])).unwrap();
        for name in arrays.concat().into_iter().chain(["/", "scan", "table", "broken", "none"]) {
            assert_eq!(source.is_named(name), own.contains(&name), "{name} for {}", own[0]);
        }
    }
}

#[test]
fn what_the_calling_program_is_still_writing_is_read_whole() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.h5");
    let file = hdf5::File::create(&path).unwrap();
    let values: Vec<u32> = (1..=40).collect();
    let chunked = file.new_dataset_builder().chunk(4).with_data(&values).create("a").unwrap();
    let contiguous = file.new_dataset_builder().with_data(&values).create("b").unwrap();
    for dataset in [chunked, contiguous] {
        let source = open(&ArrayPath::new(&path, &dataset.name())).unwrap();
        assert_eq!(read(&*source, &[Span { start: 0, step: 1, len: 40 }], 1), values);
    }
}

#[test]
fn a_list_of_strings_that_claims_a_vast_size_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.h5");
    let cases: [(&[usize], &[usize], &str); 3] = [
        (&[1 << 40, 1 << 40], &[1, 1], "is no list's"),
        (&[1 << 40], &[1], "limit of a million"),
        (&[2], &[1 << 28], "its chunks"),
    ];
    for (shape, chunk, words) in cases {
        let extents = vec![hdf5::Extent::resizable(0); shape.len()];
        let file = hdf5::File::create(&path).unwrap();
        let builder = file.new_dataset::<hdf5::types::FixedAscii<8>>();
        builder.chunk(chunk.to_vec()).shape(extents).create("a").unwrap().resize(shape).unwrap();
        drop(file);
        let error = super::read_texts(&path, "a").unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
