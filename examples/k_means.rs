//! Several passes over one input: `k_means run spectra.h5::/data -o clusters.h5 --clusters 4`

use shardwise::prelude::*;

/// Sorts spectra into clusters, until the clusters' centres stay where they are.
#[derive(clap::Args, serde::Serialize)]
struct KMeans {
    /// The number of clusters.
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    clusters: u16,
    /// Stop after this many passes, even if the centres still move.
    #[arg(long, default_value_t = 100)]
    max_passes: usize,
}

struct State {
    pass: usize,
    /// Where the pass before has left the centres.
    earlier: Option<ArcArray<f64, Ix2>>,
    spectra: Input<f64, Ix2>,
    labels: Output<u16, Ix1>,
    /// By cluster and channel. Missing values, which are NaN, are in neither.
    sums: Reduction<f64, Ix2>,
    counts: Reduction<u64, Ix2>,
    centres: Summary<f64, Ix2>,
}

/// A cluster that has lost all its spectra has NaN for a centre, and gets no more.
fn nearest(centres: &ArcArray<f64, Ix2>, spectrum: ArrayView1<'_, f64>) -> usize {
    let distances = centres.outer_iter().map(|centre| {
        let squares = centre.into_iter().zip(spectrum).map(|(a, b)| (a - b).powi(2));
        squares.filter(|it| !it.is_nan()).reduce(|a, b| a + b).unwrap_or(f64::INFINITY)
    });
    distances.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(cluster, _)| cluster)
}

impl Process for KMeans {
    const NAME: &'static str = "k-means";
    type State = State;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<State> {
        let spectra = plan.positions::<f64, Ix2>()?;
        let shape = [usize::from(self.clusters), spectra.signal_shape()[0]];
        let (sums, counts) = (plan.sum("sums", shape)?, plan.sum("counts", shape)?);
        plan.hide(&sums);
        plan.hide(&counts);
        let (labels, centres) = (plan.output("labels", [])?, plan.summary("centres", shape)?);
        plan.describe(&centres).axis_like_signal(1, 0)?.units_like_input();
        let (pass, earlier) = (plan.pass_number(), plan.handed_on("centres")?);
        Ok(State { pass, earlier, spectra, labels, sums, counts, centres })
    }

    fn unit_computation(&self, state: &mut State, unit: &mut Unit<'_>) -> Result<()> {
        let positions: usize = state.spectra.position_shape().iter().product();
        let mut sums = unit.contribution(&state.sums)?;
        let mut counts = unit.contribution(&state.counts)?;
        let mut labels = Vec::new();
        for (row, spectrum) in unit.get(&state.spectra).outer_iter().enumerate() {
            if spectrum.iter().all(|it| it.is_nan()) {
                unit.fail(row, "all values are missing");
            }
            let cluster = match &state.earlier {
                Some(centres) => nearest(centres, spectrum),
                // Neighbours in a scan tend to be alike, so the clusters begin as strips of it.
                None => unit.flat_index(row) * sums.nrows() / positions,
            };
            for (channel, value) in spectrum.iter().enumerate().filter(|it| !it.1.is_nan()) {
                sums[[cluster, channel]] += value;
                counts[[cluster, channel]] += 1;
            }
            labels.push(cluster as u16);
        }
        unit.put(&state.labels, labels)
    }

    fn finish(&self, state: &mut State, totals: &mut Totals<'_>) -> Result<()> {
        let centres = &totals.get(&state.sums) / totals.get(&state.counts).mapv(|it| it as f64);
        let have_stayed = state.earlier.as_ref().is_some_and(|earlier| {
            earlier.iter().zip(&centres).all(|(a, b)| a == b || a.is_nan() && b.is_nan())
        });
        if have_stayed || state.pass >= self.max_passes {
            return totals.put(&state.centres, centres);
        }
        totals.another_pass()?.hand_on("centres", centres);
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    shardwise::main::<KMeans>()
}
