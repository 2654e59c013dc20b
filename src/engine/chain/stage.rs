//! The steps of a chain that run in one pass over one input.

use serde_json::{Map, Value};

use super::sample::Sampler;
use crate::error::{Context, Error, Result};
use crate::process::{
    AnyProcess, Declaration, Domain, Kernel, Link, NextStage, SetUpStep, StepResults, fuse,
};
use crate::source::{Inputs, IntermediateResult, signal_flags};

#[derive(Clone, Copy)]
struct Step<'c> {
    process: &'c dyn AnyProcess,
    /// The chain that ends with this step.
    chain: &'c dyn AnyProcess,
    link: Option<&'c Link>,
    /// The step whose first output it takes, unless it reads the chain's input.
    takes: Option<usize>,
    /// It comes of an `also`.
    is_branch: bool,
}

/// It goes by the name and the parameters of all steps up to its end, since its results depend on those.
#[derive(Clone)]
pub(super) struct Stage<'c> {
    steps: Vec<Step<'c>>,
    /// The steps before this one belong to earlier stages.
    first: usize,
}

/// A step that has been set up, or the signal axes with which it has to begin a new stage.
enum Joined<'c> {
    Fused(Box<SetUpStep<'c>>),
    Later(Vec<isize>),
}

impl<'c> Stage<'c> {
    /// All steps. `setup` finds out how many of them one pass can do.
    pub(super) fn of(chain: &'c dyn AnyProcess) -> Self {
        let Some((before, link, process)) = chain.split_last() else {
            let only = Step { process: chain, chain, link: None, takes: None, is_branch: false };
            return Self { steps: vec![only], first: 0 };
        };
        let mut stage = Self::of(before);
        let (number, last) = (stage.steps.len() - 1, stage.last());
        let (takes, is_branch) = match link {
            Link::Then(_) => (Some(number), last.is_branch),
            Link::Also => (last.takes, true),
        };
        stage.steps.push(Step { process, chain, link: Some(link), takes, is_branch });
        stage
    }

    pub(super) fn starting_at(&self, first: usize) -> Self {
        Self { first, ..self.clone() }
    }

    pub(super) fn ending_before(&self, step: usize) -> Self {
        Self { steps: self.steps[..step].to_vec(), first: self.first }
    }

    fn last(&self) -> Step<'c> {
        self.steps[self.steps.len() - 1]
    }

    /// Such as `bin then stats`, without the steps of earlier stages.
    pub(super) fn own_name(&self) -> String {
        let later = self.steps[self.first + 1..].iter();
        let later = later.filter_map(|it| Some(format!(" {} {}", it.link?, it.process.name())));
        self.steps[self.first].process.name().to_owned() + &later.collect::<String>()
    }

    fn takes(&self, number: usize) -> Option<usize> {
        self.steps[number].takes.filter(|&step| step >= self.first)
    }

    /// The steps that lead to this one's outputs, itself last.
    pub(super) fn line_to(&self, number: usize) -> Vec<usize> {
        let mut line = Vec::from_iter(std::iter::successors(Some(number), |&it| self.takes(it)));
        line.reverse();
        line
    }

    pub(super) fn set_up(&self, inputs: &Inputs) -> Result<(Declaration, Box<dyn Kernel + 'c>)> {
        let numbers = Vec::from_iter(self.first..self.steps.len());
        let (mut steps, next_stage) = self.set_up_steps(inputs, &numbers)?;
        let plain = (0..steps.len()).rfind(|at| !self.steps[self.first + at].is_branch);
        plain.into_iter().for_each(|at| steps[at].is_prefixed = false);
        let (declared, kernel) = fuse(steps)?;
        let next_stage = next_stage.map(|next| self.with_results(next, &declared.steps));
        Ok((Declaration { next_stage, ..declared }, kernel))
    }

    /// Tells the result that `next` reads, by its name in this stage, from those that are kept.
    fn with_results(&self, next: NextStage, steps: &[StepResults]) -> NextStage {
        let mut kept = steps.to_vec();
        if !self.steps[next.step].is_branch {
            kept.iter_mut().for_each(|step| step.is_plain = false);
        }
        let last = kept.last_mut().expect("a stage has a step");
        last.names.retain(|name| *name != next.result);
        NextStage { result: format!("{}{}", last.prefix, next.result), kept, ..next }
    }

    /// Stops at a step that needs a new stage.
    pub(super) fn set_up_steps(
        &self,
        inputs: &Inputs,
        numbers: &[usize],
    ) -> Result<(Vec<SetUpStep<'c>>, Option<NextStage>)> {
        let mut steps: Vec<SetUpStep<'c>> = Vec::new();
        for &number in numbers {
            let takes = self.takes(number).and_then(|it| numbers.iter().position(|&own| own == it));
            let joined = match takes {
                Some(at) => self.join_to(inputs, number, (at, &steps))?,
                None => {
                    let step = self.set_up_step(&inputs.of_step(number, None)?.0, number, None)?;
                    steps.first().map_or(Ok(()), |first| check_same_units(first, &step))?;
                    Joined::Fused(Box::new(step))
                }
            };
            match joined {
                Joined::Fused(step) => steps.push(*step),
                Joined::Later(signal_axes) => {
                    let next = self.next_stage(number, &steps, signal_axes)?;
                    return Ok((steps, Some(next)));
                }
            }
        }
        Ok((steps, None))
    }

    fn set_up_step(
        &self,
        own: &Inputs,
        number: usize,
        takes: Option<usize>,
    ) -> Result<SetUpStep<'c>> {
        let process = self.steps[number].process;
        let (declared, kernel) = process.setup(own)?;
        Ok(SetUpStep { name: process.name(), declared, kernel, takes, is_prefixed: true })
    }

    /// Sets a step up on the first output of one of `steps`.
    fn join_to(
        &self,
        inputs: &Inputs,
        number: usize,
        (at, steps): (usize, &[SetUpStep<'c>]),
    ) -> Result<Joined<'c>> {
        let (Step { process, link, takes, .. }, given) = (self.steps[number], &steps[at]);
        let Some(output) = given.declared.first_output().map(|it| &given.declared.outputs[it])
        else {
            return Err(Error::usage(format!(
                "{} cannot follow {}, which has no result for each position; --also gives both the same input",
                process.name(),
                given.name
            )));
        };
        let (shape, is_signal) = given.declared.shape_of(output);
        let name = format!("the result '{}' of {}", output.name, given.name);
        let description = given.declared.handed_on(output);
        // Between fused steps there are only values, so anything else must be stored with them.
        let is_in_values = description.values.at_most_marks_missing(output.dtype);
        let between = IntermediateResult::new(
            name.clone(),
            (output.dtype, shape.clone(), is_signal),
            description,
        );
        if let Some(Link::Then(Some(axes))) = link
            && signal_flags(axes, shape.len()).context(&name)? != between.is_signal
        {
            return Ok(Joined::Later(axes.clone()));
        }
        let later = Joined::Later(between.signal_axes());
        if given.declared.has_blocks() || !is_in_values {
            return Ok(later);
        }
        let (own, between) = inputs.of_step(number, Some((between, &given.declared.reads.mask)))?;
        let mut sampler = Sampler::new(self, inputs, takes.expect("it takes an output"));
        let step = between.expect("it was just given").supplied_by(
            move |position| sampler.measure(position),
            || self.set_up_step(&own, number, Some(at)),
        )?;
        let keeps_positions =
            !step.declared.has_blocks() && step.declared.main().is_some_and(|it| it.shape == shape);
        // Aligned inputs are read beside the job's own.
        let can_be_read = step.declared.inputs.len() == 1 || steps[0].declared.main().is_some();
        Ok(if keeps_positions && can_be_read { Joined::Fused(Box::new(step)) } else { later })
    }

    fn next_stage(
        &self,
        step: usize,
        steps: &[SetUpStep<'c>],
        signal_axes: Vec<isize>,
    ) -> Result<NextStage> {
        if let Some(Link::Also) = self.steps[step].link {
            let [before, own] = [step - 1, step].map(|it| self.steps[it].process.name());
            return Err(Error::usage(format!(
                "{before} and {own} cannot share a pass (--also), since {own} has other positions \
                 or blocks"
            )));
        }
        let last = &steps[steps.len() - 1].declared;
        let result = last.outputs[last.first_output().expect("it was taken")].name.clone();
        Ok(NextStage { step, result, signal_axes, kept: Vec::new() })
    }
}

fn check_same_units(first: &SetUpStep<'_>, other: &SetUpStep<'_>) -> Result<()> {
    let slices = |step: &SetUpStep<'_>| step.declared.main().map(|main| main.slices.clone());
    let obstacle = match (&first.declared.domain, &other.declared.domain) {
        (Domain::Positions, Domain::Positions) if slices(first) == slices(other) => return Ok(()),
        (Domain::Indices(first), Domain::Indices(other)) if first == other => return Ok(()),
        (Domain::Blocks(_), _) | (_, Domain::Blocks(_)) => "one of them works on blocks",
        _ => "they have different positions",
    };
    let (first, other) = (first.name, other.name);
    Err(Error::usage(format!("{first} and {other} cannot share a pass (--also), since {obstacle}")))
}

impl AnyProcess for Stage<'_> {
    fn name(&self) -> &str {
        self.last().chain.name()
    }

    fn version(&self) -> u32 {
        1
    }

    fn signal_axes(&self) -> &[isize] {
        self.steps[self.first].process.signal_axes()
    }

    fn whole_chain(&self) -> Option<&dyn AnyProcess> {
        Some(self.last().chain)
    }

    /// Such as `2.bin.factor`. A step's version and signal axes count as parameters.
    fn parameters(&self) -> Result<Map<String, Value>> {
        let mut all = Map::new();
        for (number, Step { process, link, .. }) in (1..).zip(&self.steps) {
            let step = format!("{number}.{}", process.name());
            let own = process.parameters()?.into_iter();
            all.extend(own.map(|(name, value)| (format!("{step}.{name}"), value)));
            if process.version() != 1 {
                all.insert(format!("{step} version"), process.version().into());
            }
            if let Some(Link::Then(Some(axes))) = link {
                all.insert(format!("{step} --signal-axes"), axes.clone().into());
            }
        }
        Ok(all)
    }

    fn setup(&self, inputs: &Inputs) -> Result<(Declaration, Box<dyn Kernel + '_>)> {
        self.set_up(inputs)
    }
}
