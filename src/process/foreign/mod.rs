//! A process that is written in another language, whose types are known only at run time.

mod means;
mod plan;
mod requests;
mod seen;
mod totals;
mod unit;
mod watch;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use plan::{Answer, ForeignPlan};
pub use seen::ForeignSeen;
use serde_json::{Map, Value};
pub use totals::ForeignTotals;
pub use unit::ForeignUnit;
pub(crate) use watch::HookWatch;
pub use watch::{note_drawn, note_opened};

use self::means::Mean;
use super::declaration::LocationSpec;
use super::erased::summaries_from;
use super::observed::Observer;
use super::{AnyProcess, Declaration, Finishing, Input, Kernel, Plan, Unit, catch_panic};
use crate::array::Buffer;
use crate::error::{Context, Result};
use crate::option::axis::GivenAxes;
use crate::source::{ArrayPath, Inputs, Seen};

/// What the constants and the fields of a [`Process`](super::Process) say.
#[derive(Clone, Debug, serde::Deserialize)]
pub struct Identity {
    pub(crate) name: String,
    version: u32,
    pub(crate) signal_axes: GivenAxes,
    parameters: Map<String, Value>,
    old_parameters: Option<Map<String, Value>>,
    #[serde(default)]
    arrays: Vec<String>,
    seed: Option<String>,
    #[serde(default)]
    keeps_state: bool,
}

/// The counterpart of [`Process::setup`](super::Process::setup).
pub trait ForeignProcess: Send + Sync {
    /// Returns the state. A rank makes one, and another after each error.
    fn setup(&self, plan: &mut ForeignPlan<'_, '_>) -> Result<Box<dyn ForeignState>>;
}

/// The other two hooks. Arrays are their bytes, in C order.
pub trait ForeignState: Send {
    /// Computes one unit.
    fn compute(&mut self, unit: &mut ForeignUnit<'_, '_>) -> Result<()>;

    /// Sets the summaries, or asks for another pass.
    fn finish(&mut self, totals: &mut ForeignTotals<'_, '_>) -> Result<()>;
}

#[derive(Clone)]
pub(crate) struct Foreign {
    pub identity: Identity,
    pub process: Arc<dyn ForeignProcess>,
    pub watch: Arc<HookWatch>,
}

impl AnyProcess for Foreign {
    fn name(&self) -> &str {
        &self.identity.name
    }

    fn version(&self) -> u32 {
        self.identity.version
    }

    fn signal_axes(&self) -> GivenAxes {
        self.identity.signal_axes.clone()
    }

    fn arrays(&self) -> Vec<ArrayPath> {
        self.identity.arrays.iter().map(Into::into).collect()
    }

    fn seed(&self) -> Option<&str> {
        self.identity.seed.as_deref()
    }

    fn observer(&self) -> Option<&Observer> {
        Some(&self.watch.observer)
    }

    fn keeps_state(&self) -> bool {
        self.identity.keeps_state
    }

    fn parameters(&self) -> Result<Map<String, Value>> {
        Ok(self.identity.parameters.clone())
    }

    fn old_parameters(&self) -> Option<Map<String, Value>> {
        self.identity.old_parameters.clone()
    }

    fn setup(&self, inputs: &Inputs) -> Result<(Declaration, Box<dyn Kernel + '_>)> {
        let mut plan = Plan::new(inputs);
        plan.declared.is_interpreted = true;
        let mut foreign = ForeignPlan::new(&mut plan);
        let watch = self.watch.clone();
        let state = watch
            .during(|| catch_panic(|| Seen::setting_up(|| self.process.setup(&mut foreign))))
            .context(self.name())?;
        let (inputs, means) = foreign.into_parts();
        let locations = plan.declared.locations.clone();
        plan.conclude(self.name(), Box::new(WithInputs { state, inputs, means, locations, watch }))
    }
}

struct WithInputs {
    state: Box<dyn ForeignState>,
    /// In the order of their declaration. The type of the elements means nothing.
    inputs: Vec<Input<u8>>,
    means: Vec<Mean>,
    locations: BTreeMap<usize, LocationSpec>,
    watch: Arc<HookWatch>,
}

impl Kernel for WithInputs {
    fn compute(&mut self, unit: &mut Unit<'_>) -> Result<()> {
        let Self { state, inputs, locations, watch, .. } = self;
        watch.during(|| catch_panic(|| state.compute(&mut ForeignUnit { unit, inputs, locations })))
    }

    fn finish(
        &mut self,
        declared: &Declaration,
        reductions: &[Buffer],
        done: usize,
    ) -> Result<Finishing> {
        self.watch.during(|| {
            summaries_from(declared, reductions, done, |totals| {
                self.means.iter().for_each(|mean| mean.finish(totals));
                self.state.finish(&mut ForeignTotals(totals))
            })
        })
    }
}
