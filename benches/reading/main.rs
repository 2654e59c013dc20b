//! The decoders and the accumulators, on one core.

mod plugins;

use std::path::Path;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use hdf5::filters::Filter;
use shardwise::builtin::{Stats, Sum};
use shardwise::prelude::*;
use shardwise::testing::Harness;
use shardwise::{Element, Job};

const SHAPE: (usize, usize) = (512, 16384);
const CHUNK_ROWS: usize = 16;

/// Reads an array as a side input, so that planning it decodes every chunk and writes nothing.
#[derive(serde::Serialize)]
struct Read(ArrayPath);

impl Process for Read {
    const NAME: &'static str = "read";
    type State = ();

    fn setup(&self, plan: &mut Plan<'_>) -> Result<()> {
        plan.indices([1])?;
        plan.side::<u16, Ix2>(&self.0).map(drop)
    }

    fn unit_computation(&self, _: &mut (), _: &mut Unit<'_>) -> Result<()> {
        Ok(())
    }
}

fn counts() -> Array2<u16> {
    let mut random = fastrand::Rng::with_seed(0);
    Array2::from_shape_simple_fn(SHAPE, || random.u16(1..).trailing_zeros() as u16)
}

fn save(path: &Path, counts: &Array2<u16>, filters: &[Filter]) -> hdf5::Result<()> {
    let file = hdf5::File::create(path)?;
    let builder = file.new_dataset_builder().chunk((CHUNK_ROWS, SHAPE.1)).set_filters(filters);
    builder.with_data(counts).create("data").map(drop)
}

fn decoders(criterion: &mut Criterion) {
    let (folder, counts) = (tempfile::tempdir().expect("a folder"), counts());
    let mut group = criterion.benchmark_group("decode");
    group.throughput(Throughput::Bytes(2 * counts.len() as u64)).sample_size(10);
    let mut measure = |name, save: &dyn Fn(&Path) -> hdf5::Result<()>| {
        let path = ArrayPath::new(folder.path().join(name), "data");
        save(path.file()).expect("a file");
        assert_eq!(shardwise::read_array(&path).as_ref(), Ok(&counts));
        let job = Job::new(Read(path));
        group.bench_function(name, |bencher| bencher.iter(|| job.plan().expect("a valid job")));
    };
    for plugin in plugins::PLUGINS {
        measure(plugin.name, &|path| plugin.save(path, &counts, CHUNK_ROWS));
    }
    for (name, filters) in [
        ("none", vec![]),
        ("shuffle", vec![Filter::Shuffle]),
        ("fletcher32", vec![Filter::Fletcher32]),
        ("lzf", vec![Filter::LZF]),
        ("shuffle+gzip", vec![Filter::Shuffle, Filter::Deflate(4)]),
    ] {
        measure(name, &|path| save(path, &counts, &filters));
    }
    group.finish();
}

/// With one position to a unit, every element goes through an accumulator.
fn accumulators(criterion: &mut Criterion) {
    fn job<P: Process>(process: P, input: Array2<impl Element>) -> Harness<P> {
        Harness::new(process).input(input).unit_size(1)
    }
    let counts = counts();
    let floats = counts.mapv(|count| f64::from(count) + 0.1);
    let mut group = criterion.benchmark_group("accumulate");
    group.throughput(Throughput::Elements(counts.len() as u64)).sample_size(10);
    let (exact, binned) = (job(Sum::default(), counts), job(Sum::default(), floats.clone()));
    let extremes = job(Stats::default(), floats);
    group.bench_function("integers", |bencher| bencher.iter(|| exact.run().expect("a valid job")));
    group.bench_function("floats", |bencher| bencher.iter(|| binned.run().expect("a valid job")));
    group.bench_function("stats", |bencher| bencher.iter(|| extremes.run().expect("a valid job")));
    group.finish();
}

criterion_group!(benches, decoders, accumulators);
criterion_main!(benches);
