//! A process without its types, so that the engine compiles once. Panics stop here.

use serde_json::{Map, Value};

use super::observed::Observer;
use super::{
    Declaration, Finishing, Plan, Process, Summarised, Totals, Unit, catch_panic, parameters,
};
use crate::array::Buffer;
use crate::error::{Context, Error, Result};
use crate::option::axis::{GivenAxes, GivenAxis};
use crate::source::{ArrayPath, Inputs, Seen};

pub(crate) trait AnyProcess: Sync {
    fn name(&self) -> &str;
    fn version(&self) -> u32;
    fn signal_axes(&self) -> GivenAxes;
    fn parameters(&self) -> Result<Map<String, Value>>;
    fn setup(&self, inputs: &Inputs) -> Result<(Declaration, Box<dyn Kernel + '_>)>;

    /// The arrays that the parameters name.
    fn arrays(&self) -> Vec<ArrayPath> {
        Vec::new()
    }

    /// The parameters as a job of format 1 or 2 has stored them, if that is otherwise.
    fn old_parameters(&self) -> Option<Map<String, Value>> {
        None
    }

    /// What a new job is to seed the global random generators of another language from.
    fn seed(&self) -> Option<&str> {
        None
    }

    /// What knows the files that a hook in another language has opened.
    fn observer(&self) -> Option<&Observer> {
        None
    }

    /// What such a hook gives at a position may depend on those that it has had before.
    fn keeps_state(&self) -> bool {
        false
    }

    /// Such a hook depends on nothing but its build, its parameters and its inputs.
    fn is_built_in(&self) -> bool {
        false
    }
}

/// One of a job's processes.
#[derive(Clone, Copy)]
pub(crate) struct Step<'p> {
    /// How it is joined to the step before.
    pub link: Option<&'p Link>,
    pub process: &'p dyn AnyProcess,
}

/// What a step of a chain computes on.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Link {
    /// The first output of the step before, with these signal axes or with that output's own.
    Then(Option<GivenAxes>),
    /// The input of the step before.
    Also,
}

impl std::fmt::Display for Link {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Self::Also { "also" } else { "then" })
    }
}

/// A process with one thread's state.
pub(crate) trait Kernel: Send {
    fn compute(&mut self, unit: &mut Unit<'_>) -> Result<()>;

    fn finish(
        &mut self,
        declared: &Declaration,
        reductions: &[Buffer],
        done: usize,
    ) -> Result<Finishing>;
}

impl<P: Process> AnyProcess for P {
    fn name(&self) -> &str {
        P::NAME
    }

    fn version(&self) -> u32 {
        P::VERSION
    }

    fn arrays(&self) -> Vec<ArrayPath> {
        ArrayPath::all_in(self)
    }

    fn is_built_in(&self) -> bool {
        std::any::type_name::<P>().split("::").take(2).eq(["shardwise", "builtin"])
    }

    fn signal_axes(&self) -> GivenAxes {
        GivenAxis::numbers(P::SIGNAL_AXES)
    }

    fn parameters(&self) -> Result<Map<String, Value>> {
        catch_panic(|| parameters::parameters(self))
    }

    fn setup(&self, inputs: &Inputs) -> Result<(Declaration, Box<dyn Kernel + '_>)> {
        let mut plan = Plan::new(inputs);
        let setup = || Seen::setting_up(|| Process::setup(self, &mut plan));
        let state = catch_panic(setup).context(P::NAME)?;
        plan.conclude(P::NAME, Box::new(WithState { process: self, state }))
    }
}

struct WithState<'p, P: Process> {
    process: &'p P,
    state: P::State,
}

impl<P: Process> Kernel for WithState<'_, P> {
    fn compute(&mut self, unit: &mut Unit<'_>) -> Result<()> {
        catch_panic(|| self.process.unit_computation(&mut self.state, unit))
    }

    fn finish(
        &mut self,
        declared: &Declaration,
        reductions: &[Buffer],
        done: usize,
    ) -> Result<Finishing> {
        summaries_from(declared, reductions, done, |it| self.process.finish(&mut self.state, it))
    }
}

pub(super) fn summaries_from(
    declared: &Declaration,
    reductions: &[Buffer],
    done: usize,
    finish: impl FnOnce(&mut Totals<'_>) -> Result<()>,
) -> Result<Finishing> {
    let count = declared.summaries.len();
    let mut totals = Totals {
        reductions,
        summaries: vec![None; count],
        large: vec![None; count],
        missing: vec![None; count],
        done,
        step_with_passes: declared.step_with_passes,
        next_pass: None,
    };
    // An update runs `finish` again.
    catch_panic(|| Seen::glancing(|| finish(&mut totals))).context("finish")?;
    if let Some(next) = totals.next_pass {
        return Ok(Finishing { summaries: Vec::new(), next_passes: vec![next] });
    }
    let summaries = totals.summaries.into_iter().zip(totals.large).zip(totals.missing);
    let summaries =
        summaries.zip(&declared.summaries).map(|(((values, large), missing), spec)| match values {
            Some(_) if large.is_some() && missing.is_some() => Err(Error::new(format!(
                "'{}' is on disk, and cannot be marked as missing",
                spec.name
            ))),
            Some(values) => Ok(Summarised { values, large, missing }),
            None => Err(Error::new(format!("finish did not set '{}'", spec.name))),
        });
    Ok(Finishing { summaries: summaries.collect::<Result<_>>()?, next_passes: Vec::new() })
}
