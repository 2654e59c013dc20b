//! The `quantile` process.

mod in_passes;
mod whole;

use half::f16;

use super::typed::State;
use crate::builtin::names::Q;
use crate::prelude::*;
use crate::quantiles::Selector;
use crate::{DType, Describable, Element};

/// A unit has at least one series, and a thread needs about five times its size.
const MOST_SERIES_BYTES: usize = 8 << 20;
/// From this length on, few series are counted sooner than they are gathered from all over a file.
const LONG_SERIES: usize = 1 << 17;
/// The counts of a pass, for one group and for all.
const MOST_COUNTS: usize = 1 << 20;
const MOST_COUNTS_OF_ALL_GROUPS: usize = 1 << 24;
/// Series are few if each has so many counts for a quantile.
const COUNTS_OF_FEW: usize = 512;

/// Finds exact quantiles over the positions, as `numpy.quantile` does.
#[derive(Clone, Debug, clap::Args, serde::Serialize)]
#[non_exhaustive]
pub struct Quantile {
    /// The quantiles, each from 0 to 1.
    #[arg(long, value_name = "Q,...", value_delimiter = ',', default_value = "0.5")]
    #[arg(allow_hyphen_values = true)]
    pub q: Vec<f64>,
}

impl Quantile {
    /// Finds these quantiles, each from 0 to 1.
    pub fn new(q: impl AsRef<[f64]>) -> Self {
        Self { q: q.as_ref().to_vec() }
    }

    /// The way depends on shapes and types alone, so that a job resumes under any memory bound.
    fn declare<T: Element>(&self, plan: &mut Plan<'_>) -> Result<State> {
        let shapes = plan.glance(Plan::input_shapes)?;
        let [positions, series] = shapes.map(|it| it.iter().product::<usize>());
        let groups = plan.groups()?.map_or(1, |groups| groups.count());
        let counts = MOST_COUNTS.min(MOST_COUNTS_OF_ALL_GROUPS / groups);
        let are_few = series.saturating_mul(self.q.len() * COUNTS_OF_FEW) <= counts;
        let is_whole = (1..=MOST_SERIES_BYTES / size_of::<T>()).contains(&positions)
            && !(are_few && positions / groups >= LONG_SERIES)
            && !plan.shares_units();
        match is_whole {
            true => whole::declare::<T>(plan, &self.q),
            false => in_passes::declare::<T>(plan, &self.q, counts),
        }
    }
}

/// The median.
impl Default for Quantile {
    fn default() -> Self {
        Self::new([0.5])
    }
}

impl Process for Quantile {
    const NAME: &'static str = "quantile";
    type State = State;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<State> {
        Selector::new(&self.q).context(Q)?;
        plan.quick_hook();
        plan.physical_values()?;
        plan.missing_as_zero();
        match plan.stored_type()? {
            DType::Bool | DType::U8 => self.declare::<u8>(plan),
            DType::I8 => self.declare::<i8>(plan),
            DType::I16 => self.declare::<i16>(plan),
            DType::I32 => self.declare::<i32>(plan),
            DType::I64 => self.declare::<i64>(plan),
            DType::U16 => self.declare::<u16>(plan),
            DType::U32 => self.declare::<u32>(plan),
            DType::U64 => self.declare::<u64>(plan),
            DType::F16 => self.declare::<f16>(plan),
            DType::F32 => self.declare::<f32>(plan),
            DType::F64 => self.declare::<f64>(plan),
            complex => Err(Error::input(format!("{complex} has no order, and so no quantiles"))),
        }
    }

    fn unit_computation(&self, state: &mut State, unit: &mut Unit<'_>) -> Result<()> {
        state.0.compute(unit)
    }

    fn finish(&self, state: &mut State, totals: &mut Totals<'_>) -> Result<()> {
        state.0.finish(totals)
    }
}

fn describe<'p>(
    plan: &'p mut Plan<'_>,
    result: &impl Describable,
    q: &[f64],
) -> Result<crate::Description<'p>> {
    let description = plan.describe(result).long_name("Quantile").units_like_input();
    description.axis(0, Coordinate::new("q").values(q))
}
