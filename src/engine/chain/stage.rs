//! The steps of a chain that run in one pass over one input.

use serde_json::{Map, Value, json};

use super::sample::Sampler;
use crate::error::{Context, Error, Result};
use crate::option::axis::{GivenAxes, GivenAxis};
use crate::option::names::ALSO;
use crate::process::{
    AnyProcess, Declaration, Domain, Kernel, Link, NextStage, SetUpStep, Step, StepResults, fuse,
};
use crate::source::{Inputs, IntermediateResult, Narrowing, Preference, Selection, signal_flags};

/// It goes by the name and the parameters of all steps up to its end, since its results depend on those.
#[derive(Clone, Copy)]
pub(crate) struct Stage<'c> {
    /// Those of the whole job.
    steps: &'c [Step<'c>],
    /// The steps before this one belong to earlier stages.
    pub first: usize,
    /// It may end sooner, which `setup` finds out.
    end: usize,
}

impl<'c> Stage<'c> {
    /// From the step `first`, to `end` or as far as one pass can do them.
    pub(crate) fn new(steps: &'c [Step<'c>], first: usize, end: Option<usize>) -> Self {
        Self { steps, first, end: end.unwrap_or(steps.len()) }
    }

    /// Its own steps, after those of earlier stages.
    pub(crate) fn steps(&self) -> &'c [Step<'c>] {
        &self.steps[..self.end]
    }

    /// The process of a job that is no chain.
    fn only_process(&self) -> Option<&'c dyn AnyProcess> {
        if let [only] = self.steps { Some(only.process) } else { None }
    }

    pub(crate) fn name(&self) -> String {
        Self { first: 0, ..*self }.own_name()
    }

    /// Such as `bin then stats`, without the steps of earlier stages.
    pub(crate) fn own_name(&self) -> String {
        let later = self.steps[self.first + 1..self.end].iter();
        let later = later.filter_map(|it| Some(format!(" {} {}", it.link?, it.process.name())));
        self.steps[self.first].process.name().to_owned() + &later.collect::<String>()
    }

    pub(crate) fn version(&self) -> u32 {
        self.only_process().map_or(1, AnyProcess::version)
    }

    /// The default for the job's first input. Those of a later stage are always given.
    pub(crate) fn signal_axes(&self) -> GivenAxes {
        self.steps[0].process.signal_axes()
    }

    /// In a chain they are such as `2.bin.factor`, and a step's version and signal axes count too.
    pub(crate) fn parameters(&self) -> Result<Map<String, Value>> {
        if let Some(process) = self.only_process() {
            return process.parameters();
        }
        let mut all = Map::new();
        for (number, Step { process, link }) in (1..).zip(self.steps()) {
            let step = format!("{number}.{}", process.name());
            let own = process.parameters()?.into_iter();
            all.extend(own.map(|(name, value)| (format!("{step}.{name}"), value)));
            if process.version() != 1 {
                all.insert(format!("{step} version"), process.version().into());
            }
            if let Some(Link::Then(Some(axes))) = link {
                all.insert(format!("{step} --signal-axes"), json!(axes));
            }
        }
        Ok(all)
    }

    /// The step of this stage whose first output this one takes, unless it reads the stage's input.
    fn takes(&self, number: usize) -> Option<usize> {
        let is_then = |&step: &usize| matches!(self.steps[step].link, Some(Link::Then(_)));
        (self.first + 1..=number).rfind(is_then).map(|step| step - 1)
    }

    /// Whether the step comes of an `also`.
    fn is_branch(&self, number: usize) -> bool {
        self.steps[..=number].iter().any(|step| step.link == Some(&Link::Also))
    }

    fn shares_units(&self, number: usize) -> bool {
        self.steps[number..].iter().take(2).any(|step| step.link == Some(&Link::Also))
    }

    /// The steps that lead to this one's outputs, itself last.
    pub(super) fn line_to(&self, number: usize) -> Vec<usize> {
        let mut line = Vec::from_iter(std::iter::successors(Some(number), |&it| self.takes(it)));
        line.reverse();
        line
    }

    pub(crate) fn set_up(&self, inputs: &Inputs) -> Result<(Declaration, Box<dyn Kernel + 'c>)> {
        if let Some(process) = self.only_process() {
            return process.setup(inputs);
        }
        let mut steps = self.set_up_steps(
            inputs,
            &Vec::from_iter(self.first..self.end),
            &Narrowing::default(),
        )?;
        note_shared_positions(inputs, &mut steps);
        let end = self.first + steps.len();
        let last = &steps[steps.len() - 1].declared;
        let next_stage =
            (end < self.steps.len()).then(|| self.next_stage(end, last)).transpose()?;
        let own_axes = (self.first..).zip(&steps).filter_map(|(at, step)| {
            Some((at, GivenAxis::flagged(&step.declared.main_as_given()?.is_signal)))
        });
        let next_axes = next_stage.iter().map(|next| (next.step, next.signal_axes.clone()));
        let step_axes = own_axes.chain(next_axes).collect();
        let plain = (0..steps.len()).rfind(|at| !self.is_branch(self.first + at));
        plain.into_iter().for_each(|at| steps[at].is_prefixed = false);
        let (declared, kernel) = fuse(steps)?;
        let next_stage = next_stage.map(|next| self.with_results(next, &declared.steps));
        Ok((Declaration { next_stage, step_axes, ..declared }, kernel))
    }

    /// Tells the result that `next` reads, by its name in this stage, from those that are kept.
    fn with_results(&self, next: NextStage, steps: &[StepResults]) -> NextStage {
        let mut kept = steps.to_vec();
        if !self.is_branch(next.step) {
            kept.iter_mut().for_each(|step| step.is_plain = false);
        }
        let last = kept.last_mut().expect("a stage has a step");
        last.names.retain(|name| Some(name) != next.result.as_ref());
        let result = next.result.map(|name| format!("{}{name}", last.prefix));
        NextStage { result, kept, ..next }
    }

    /// Stops at a step that needs a new stage. Those that read the stage's input get what is left of
    /// it after `narrowing`, and after each other's.
    pub(super) fn set_up_steps(
        &self,
        inputs: &Inputs,
        numbers: &[usize],
        narrowing: &Narrowing,
    ) -> Result<Vec<SetUpStep<'c>>> {
        let mut steps: Vec<SetUpStep<'c>> = Vec::new();
        for &number in numbers {
            let takes = self.takes(number).and_then(|it| numbers.iter().position(|&own| own == it));
            if let Some(at) = takes {
                let Some(step) = self.join_to(inputs, number, (at, &steps))? else {
                    // The steps that take one result are in one stage.
                    steps.truncate(at + 1);
                    break;
                };
                steps.push(step);
                continue;
            }
            let so_far = steps.last().map_or(narrowing, |it| &it.declared.reads.narrowing);
            let own = inputs.of_step(number, self.shares_units(number), so_far, None)?.0;
            let step = self.set_up_step(&own, number, None)?;
            if let Some(Err(refusal)) = steps.first().map(|first| check_same_units(first, &step)) {
                let narrower = &step.declared.reads.narrowing;
                if narrower.key() == so_far.key() {
                    return Err(refusal);
                }
                return self.set_up_steps(inputs, numbers, narrower);
            }
            if steps.first().is_some_and(|first| must_unpack_a_copy(first, &step)) {
                let mut unpacking = so_far.clone();
                unpacking.unpacks_copies = true;
                return self.set_up_steps(inputs, numbers, &unpacking);
            }
            steps.push(step);
        }
        Ok(steps)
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

    /// Sets a step up on the first output of one of `steps`, unless it needs a new stage.
    fn join_to(
        &self,
        inputs: &Inputs,
        number: usize,
        (at, steps): (usize, &[SetUpStep<'c>]),
    ) -> Result<Option<SetUpStep<'c>>> {
        let given = &steps[at];
        // Only its last pass gives what the step is to take, and series are not its positions.
        if given.declared.step_with_passes.is_some() || given.declared.series.is_some() {
            return Ok(None);
        }
        let Some(output) = given.declared.first_output().map(|it| &given.declared.outputs[it])
        else {
            return match given.declared.series_summary {
                Some(_) => Ok(None),
                None => Err(self.nothing_to_take(number)),
            };
        };
        let (shape, is_signal) = given.declared.shape_of(output);
        let name = format!("the result '{}' of {}", output.name, given.name);
        let description = given.declared.handed_on(&output.name, &is_signal);
        if let Some(Link::Then(Some(axes))) = self.steps[number].link
            && signal_flags(axes, &description, shape.len()).context(&name)? != is_signal
        {
            return Ok(None);
        }
        // Between fused steps there are only values, so anything else must be stored with them.
        if given.declared.has_blocks() || !description.values.at_most_marks_missing(output.dtype) {
            return Ok(None);
        }
        let between =
            IntermediateResult::new(name, (output.dtype, shape.clone(), is_signal), description);
        let narrowing = &given.declared.reads.narrowing;
        let (own, between) = inputs.of_step(
            number,
            self.shares_units(number),
            narrowing,
            Some((between, &given.declared.reads.mask)),
        )?;
        let mut sampler = Sampler::new(
            self,
            (inputs, narrowing),
            self.takes(number).expect("it takes an output"),
        );
        let step = between.expect("it was just given").supplied_by(
            move |position| sampler.measure(position),
            || self.set_up_step(&own, number, Some(at)),
        )?;
        let keeps_positions = !step.declared.has_blocks()
            && step.declared.series.is_none()
            && step.declared.main().is_some_and(|it| it.shape == shape);
        // Aligned inputs are read beside the job's own.
        let can_be_read = step.declared.inputs.len() == 1 || steps[0].declared.main().is_some();
        if !(keeps_positions && can_be_read) {
            return Ok(None);
        }
        inputs.seen.include(&own.seen);
        Ok(Some(step))
    }

    /// The stage that begins with `step`, after one that has declared `last`.
    fn next_stage(&self, step: usize, last: &Declaration) -> Result<NextStage> {
        let Some(Link::Then(axes)) = self.steps[step].link else {
            unreachable!("a step that shares an input is in the stage of the one before")
        };
        let handed = last.result_for_next_stage();
        let signal_axes = match (axes, &handed) {
            // A pass before the last may give another result.
            (Some(axes), Some((name, is_signal))) if last.step_with_passes.is_none() => {
                let flags = signal_flags(axes, &last.handed_on(name, is_signal), is_signal.len());
                let before = self.steps[step - 1].process.name();
                GivenAxis::flagged(
                    &flags.with_context(|| format!("the result '{name}' of {before}"))?,
                )
            }
            (Some(axes), _) => axes.clone(),
            (None, Some((_, is_signal))) => GivenAxis::flagged(is_signal),
            (None, None) => GivenAxis::flagged(&[]),
        };
        let result = handed.map(|(name, _)| name.to_owned());
        Ok(NextStage { step, result, signal_axes, kept: Vec::new() })
    }

    pub(crate) fn nothing_to_take(&self, step: usize) -> Error {
        let taken = Self { first: 0, ..*self }.takes(step).expect("it follows a step");
        let [own, before] = [step, taken].map(|it| self.steps[it].process.name());
        Error::usage(format!(
            "{own} cannot follow {before}, which has no result for each position; {ALSO} gives both the same input"
        ))
    }
}

/// Says so if a step has fewer positions than it would have alone.
fn note_shared_positions(inputs: &Inputs, steps: &mut [SetUpStep<'_>]) {
    let ([first, SetUpStep { takes: None, .. }, ..], Some(stored)) = (steps, &inputs.stored) else {
        return;
    };
    let count = |input: &Selection| input.position_shape().iter().product::<usize>();
    let (kept, all) = (first.declared.main().map_or(usize::MAX, count), count(stored));
    if kept < all && first.declared.reads.narrowing.key() != Narrowing::default().key() {
        let text =
            format!("all steps on this input ({ALSO}) get only {kept} of its {all} positions");
        first.declared.reads.notes.remarks.push((log::Level::Info, text));
    }
}

fn check_same_units(first: &SetUpStep<'_>, other: &SetUpStep<'_>) -> Result<()> {
    let slices = |step: &SetUpStep<'_>| {
        step.declared.main().map(|main| (main.slices.clone(), main.take().cloned()))
    };
    let obstacle = match (&first.declared.domain, &other.declared.domain) {
        (Domain::Positions, Domain::Positions) if slices(first) == slices(other) => return Ok(()),
        (Domain::Indices(first), Domain::Indices(other)) if first == other => return Ok(()),
        (Domain::Blocks(_), _) | (_, Domain::Blocks(_)) => "one of them works on blocks",
        _ => "they have different positions",
    };
    let (first, other) = (first.name, other.name);
    Err(Error::usage(format!("{first} and {other} cannot share a pass ({ALSO}), since {obstacle}")))
}

/// A copy would keep its input's packing, but an input is read in one way for all its steps.
fn must_unpack_a_copy(first: &SetUpStep<'_>, other: &SetUpStep<'_>) -> bool {
    let wanted = [first, other].map(|step| step.declared.reads.values);
    wanted.contains(&Preference::BeyondAttributes)
        && wanted.contains(&Preference::Physical)
        && !other.declared.reads.is_input_plain
}
