//! The built-in processes on arrays in memory, on one core.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use shardwise::Element;
use shardwise::builtin::{Snip, Stats, Sum, XrfFit};
use shardwise::prelude::*;
use shardwise::testing::Harness;

const SPECTRA: usize = 1024;
const CHANNELS: usize = 4096;
const LINES: usize = 32;

/// The rate is in spectra per second.
fn measure(criterion: &mut Criterion, name: &str, job: &Harness<impl Process>) {
    let mut group = criterion.benchmark_group("builtin");
    group.throughput(Throughput::Elements(SPECTRA as u64)).sample_size(20);
    group.bench_function(name, |bencher| bencher.iter(|| job.run().expect("a valid job")));
    group.finish();
}

fn job<P: Process>(process: P, input: Array2<impl Element>) -> Harness<P> {
    // Units as large as those of a large file.
    Harness::new(process).input(input).unit_size(64)
}

fn builtin(criterion: &mut Criterion) {
    let mut random = fastrand::Rng::with_seed(0);
    let model = Array2::from_shape_fn((CHANNELS, LINES), |(channel, line)| {
        let from_centre = channel as f32 - (100 + 120 * line) as f32;
        (from_centre.powi(2) / -200.0).exp()
    });
    // A quarter of the lines are present, on a falling background.
    let heights = Array1::from_shape_fn(LINES, |line| if line % 4 == 0 { 500.0 } else { 0.0 });
    let background = Array1::from_shape_fn(CHANNELS, |at| 40.0 * (at as f32 / -1000.0).exp());
    let mean = model.dot(&heights) + background;
    let spectra = Array2::from_shape_fn((SPECTRA, CHANNELS), |(_, channel)| {
        (mean[channel] + mean[channel].sqrt() * (2.0 * random.f32() - 1.0)).round().abs()
    });

    measure(criterion, "snip/float32", &job(Snip::default(), spectra.clone()));
    measure(criterion, "snip/float64", &job(Snip::default(), spectra.mapv(f64::from)));
    let fit = job(XrfFit::new("model"), spectra.clone()).array("model", model);
    measure(criterion, "xrf-fit", &fit);
    measure(criterion, "sum/uint16", &job(Sum::default(), spectra.mapv(|count| count as u16)));
    measure(criterion, "sum/float32", &job(Sum::default(), spectra.clone()));
    measure(criterion, "stats/float32", &job(Stats::default(), spectra));
}

criterion_group!(benches, builtin);
criterion_main!(benches);
