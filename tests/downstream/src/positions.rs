//! Processes on positions and on indices.

use shardwise::prelude::*;
use shardwise::{DType, Describable, Description, Element, ElementVisitor, Summable, Values};

/// Each spectrum's centre of mass, in the detector's channels.
#[derive(clap::Args, serde::Serialize, serde::Deserialize)]
pub struct Centre {
    #[arg(long)]
    pub dark: ArrayPath,
    #[arg(long)]
    pub monitor: ArrayPath,
    #[arg(long)]
    pub names: ArrayPath,
}

pub struct State {
    spectra: Input<f64, Ix2>,
    monitor: Input<f64, Ix1>,
    dark: ArcArray<f64, Ix1>,
    channels: Array1<f64>,
    centre: Output<f64, Ix1>,
    seed: Output<u64, Ix1>,
    net: Output<f64, Ix2>,
    count: Reduction<u64, Ix0>,
    total: Reduction<f64, Ix1>,
    range: [Reduction<f64, Ix0>; 2],
    mean: Summary<f64, Ix1>,
    bounds: Summary<f64, Ix1>,
}

fn hidden_sum<T: Summable, D: Dimension>(
    plan: &mut Plan<'_>,
    name: &str,
    shape: &[usize],
) -> Result<Reduction<T, D>> {
    plan.sum(name, shape).inspect(|sum| plan.hide(sum))
}

fn titled<'d>(plan: &'d mut Plan<'_>, result: &impl Describable) -> Description<'d> {
    plan.describe(result).long_name("Spectrum").units_like_input()
}

fn put(
    totals: &mut Totals<'_>,
    to: &Summary<f64, Ix1>,
    values: impl Values<f64, Ix1>,
) -> Result<()> {
    totals.put(to, values)
}

impl Process for Centre {
    const NAME: &'static str = "centre";
    const VERSION: u32 = 2;
    const SIGNAL_AXES: &'static [isize] = &[-1];
    type State = State;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<State> {
        let spectra = plan.positions()?;
        let (len, axis) = (spectra.signal_len(), spectra.signal_axes()[0]);
        assert_eq!(spectra.shape(), [spectra.position_shape(), spectra.signal_shape()].concat());
        plan.unit_size(4);
        plan.memory_multiplier(2.0);
        plan.quick_hook();
        plan.reserve_memory(8 * len);
        let _: Option<Array1<f64>> = plan.first_measurement()?;
        let _: ArcArray<f64, Ix1> = plan.side(&self.dark)?;
        let state = State {
            monitor: plan.aligned(&self.monitor)?,
            dark: plan.side_like_signal(&self.dark)?,
            channels: spectra.stored_indices(axis).map(|channel| channel as f64).collect(),
            centre: plan.output("centre", [])?,
            seed: plan.output("seed", [])?,
            net: plan.output_like_input("net")?,
            count: plan.sum("count", [])?,
            total: hidden_sum(plan, "total", &[len])?,
            range: [plan.min("least", [])?, plan.max("most", [])?],
            mean: plan.summary("mean", [len])?,
            bounds: plan.summary("bounds", [2])?,
            spectra,
        };
        let ends = Coordinate::new("end").labels(plan.side_strings(&self.names).context("names")?);
        plan.describe(&state.bounds).units("channels").axis(0, "end")?.axis(0, ends)?;
        let energy = Coordinate::new("energy").units("keV").values(&state.channels);
        titled(plan, &state.net).axis(0, energy)?.axes_like_signal()?;
        titled(plan, &state.mean).axis_like_signal(0, 0)?.axis_like_input(0, axis)?;
        Ok(state)
    }

    fn unit_computation(&self, state: &mut State, unit: &mut Unit<'_>) -> Result<()> {
        let (net, monitor) =
            (&unit.get(&state.spectra) - &state.dark, unit.get_slice(&state.monitor));
        let (mut centre, total) =
            (unit.output(&state.centre)?, unit.contribution_slice(&state.total)?);
        for (row, spectrum) in net.outer_iter().enumerate() {
            if monitor[row] == 0.0 {
                unit.fail(row, "no beam");
                continue;
            }
            centre[row] = spectrum.dot(&state.channels) / spectrum.sum();
            total.iter_mut().zip(spectrum).for_each(|(total, count)| *total += count);
            state.range.iter().try_for_each(|end| unit.add(end, centre[row]))?;
            unit.add(&state.count, 1)?;
        }
        let seed = |row| u64::try_from(state.spectra.stored_position(&unit.coordinates(row)));
        let seeds: Vec<_> = (0..unit.len()).map(seed).collect::<Result<_, _>>()?;
        unit.put(&state.seed, seeds)?;
        unit.put(&state.net, &net)
    }

    fn finish(&self, state: &mut State, totals: &mut Totals<'_>) -> Result<()> {
        put(totals, &state.mean, &totals.get(&state.total) / totals.done() as f64)?;
        put(totals, &state.bounds, state.range.each_ref().map(|end| totals.get(end)[()]))
    }
}

/// Adds to a sum, and then fails.
#[derive(serde::Serialize)]
pub struct Regret;

impl Process for Regret {
    const NAME: &'static str = "regret";
    type State = (Output<u8, Ix1>, Reduction<Complex64, Ix0>);

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        plan.indices([4])?;
        Ok((plan.output("flag", [])?, plan.sum("sum", [])?))
    }

    fn unit_computation(&self, (flag, sum): &mut Self::State, unit: &mut Unit<'_>) -> Result<()> {
        unit.output_slice(flag)?.fill(1);
        unit.contribution(sum)?[()] += 1.0;
        if unit.flat_index(0) == 2 {
            unit.fail(0, Error::new("too late"));
        }
        Ok(())
    }
}

struct Size;

impl ElementVisitor for Size {
    type Output = usize;

    fn visit<T: Element>(self) -> usize {
        T::DTYPE.size()
    }
}

pub fn element_bytes(plan: &Plan<'_>) -> Result<usize> {
    let stored: DType = plan.stored_type()?.to_string().parse()?;
    let is_integer = stored.is_signed_integer() || stored.is_unsigned_integer();
    match stored {
        DType::F16 => Ok(size_of::<shardwise::half::f16>()),
        DType::ComplexF32 => Ok(size_of::<shardwise::num_complex::Complex32>()),
        _ if is_integer || stored.is_complex() || stored.part().is_float() => {
            Ok(stored.dispatch(Size))
        }
        _ => Err(Error::input("bools")),
    }
}

#[cfg(test)]
mod tests {
    use shardwise::testing::Harness;

    use super::*;

    #[test]
    fn a_selection_knows_where_it_lies_in_the_file() -> Result<()> {
        let mut spectra = Array3::<u16>::ones((3, 4, 6));
        spectra.slice_mut(s![.., .., 3]).fill(9);
        let mut monitor = Array2::<u8>::ones((3, 4));
        monitor[[2, 0]] = 0;
        let centre = Centre { dark: "d".into(), monitor: "m".into(), names: "n".into() };
        let results = Harness::new(centre)
            .input(spectra.view())
            .array("d", array![0, 1, 0, 1, 0, 1])
            .array("m", monitor)
            .strings("n", ["low", "high"])
            .signal_axes([2])
            .select("2,::-2,1::2")
            .unit_size(2)
            .keep_going(false)
            .run()?;
        assert_eq!(results.get::<f64, Ix1>("centre")?, array![3.0, 3.0]);
        assert_eq!(results.get::<u64, Ix1>("seed")?, array![11, 9]);
        assert_eq!(results.get::<f64, Ix1>("mean")?, array![0.0, 8.0, 0.0]);
        assert_eq!(results.get::<f64, Ix1>("bounds")?, array![3.0, 3.0]);
        assert_eq!(results.get::<u64, Ix0>("count")?, arr0(2));
        Ok(())
    }

    #[test]
    fn a_unit_whose_rows_all_fail_adds_nothing() -> Result<()> {
        let results = Harness::new(Regret).run()?;
        assert_eq!(results.get("sum"), Ok(arr0(Complex64::from(3.0))));
        assert_eq!(results.status().as_slice(), Some(&[1, 1, 2, 1][..]));
        assert_eq!(results.failures()[0].reason, "too late");
        Ok(())
    }
}
