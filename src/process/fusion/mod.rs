//! Several steps on the same positions, made into one process.

mod feeds;
mod kernel;

use self::feeds::feeds_of;
use self::kernel::{Fused, Member};
use super::declaration::{OutputSpec, RaggedSpec, RowSource, StepResults, StepTypes, SummarySpec};
use super::{Declaration, Kernel, OutputForm};
use crate::error::{Context, Result};
use crate::reduce::ReductionSpec;

/// A step whose `setup` has run.
pub(crate) struct SetUpStep<'p> {
    pub name: &'p str,
    pub declared: Declaration,
    pub kernel: Box<dyn Kernel + 'p>,
    /// The step whose first output it takes, unless it reads the job's input.
    pub takes: Option<usize>,
    /// Its results have the step's name before their own.
    pub is_prefixed: bool,
}

/// An output that another of the steps takes is no result. Only a single step may have blocks.
pub(crate) fn fuse<'p>(steps: Vec<SetUpStep<'p>>) -> Result<(Declaration, Box<dyn Kernel + 'p>)> {
    let taken = Vec::from_iter(steps.iter().filter_map(|step| step.takes));
    let first = &steps[0].declared;
    let mut all = Declaration {
        domain: first.domain.clone(),
        budget_bytes: first.budget_bytes,
        groups: first.groups.clone(),
        knows_groups: steps.iter().any(|step| step.declared.knows_groups),
        series: first.series.clone(),
        serves_groups_at_once: true,
        status: first.status.clone(),
        ragged_limit: 0,
        is_quick: steps.iter().all(|step| step.declared.is_quick),
        ..Declaration::default()
    };
    let plain = steps.iter().filter(|step| !step.is_prefixed);
    let plain = Vec::from_iter(plain.flat_map(|step| step.declared.result_names().cloned()));
    // By step, whether its first output has the shape and the axis order of the job's input.
    let mut is_like_input: Vec<bool> = Vec::new();
    let (mut members, first_values) = (Vec::new(), steps[0].declared.reads.values);
    let summing = steps.iter().filter(|step| step.declared.depends_on_units());
    let summing = summing.min_by_key(|step| step.is_prefixed).map(|step| step.declared.clone());
    for (number, step) in steps.into_iter().enumerate() {
        let takes_like_input = step.takes.is_none_or(|step| is_like_input[step]);
        let mut results = named_results(&step, &all, &plain);
        let feeds = feeds_of(&step, first_values, &mut all).context(step.name)?;
        let kept_back = if taken.contains(&number) { step.declared.first_output() } else { None };
        let taken_name = kept_back.map(|it| &step.declared.outputs[it].name);
        results.names.retain(|it| Some(it) != taken_name && !step.declared.hidden.contains(it));
        let first = step.declared.first_output().map(|it| &step.declared.outputs[it].form);
        is_like_input.push(takes_like_input && matches!(first, Some(OutputForm::LikeInput)));
        let mut member = Member::new(step, feeds, kept_back, &all);
        add_results(&mut all, &mut member, takes_like_input, &results.prefix);
        all.steps.push(results);
        add_needs(&mut all, &member);
        members.push(member);
    }
    all.combine_masks()?;
    if !all.has_blocks() {
        all.units_like = summing.map(Box::new);
        return Ok((all, Box::new(Fused(members))));
    }
    // Blocks have halos, so the engine itself must convert their inputs.
    let Member { declared, kernel, .. } = members.remove(0);
    let Declaration { inputs, row_sources, .. } = declared;
    all = Declaration { inputs, row_sources, between_bytes: 0, ..all };
    Ok((all, kernel))
}

/// Names all of a step's results, also those that will not be in the output.
fn named_results(step: &SetUpStep<'_>, all: &Declaration, plain: &[String]) -> StepResults {
    let mut results = StepResults {
        process: step.name.to_owned(),
        names: step.declared.result_names().cloned().collect(),
        prefix: String::new(),
        is_plain: !step.is_prefixed,
    };
    if step.is_prefixed {
        let is_taken = |name: &str| all.result_names().chain(plain).any(|taken| taken == name);
        results.prefix = results.free_prefix(is_taken);
    }
    results
}

fn add_results(
    all: &mut Declaration,
    member: &mut Member<'_>,
    takes_like_input: bool,
    prefix: &str,
) {
    let (own, named) = (&member.declared, |name: &String| format!("{prefix}{name}"));
    let place_of = |output: usize| {
        member.first_output + output - usize::from(member.kept_back.is_some_and(|it| it < output))
    };
    let kept_back = member.kept_back.map(|index| &own.outputs[index].name);
    for name in own.result_names().filter(|&name| Some(name) != kept_back) {
        all.results.insert(named(name), own.results[name].clone());
    }
    for spec in own.outputs.iter().filter(|spec| Some(&spec.name) != kept_back) {
        let form = match (&spec.form, own.main()) {
            (OutputForm::LikeInput, Some(taken)) if !takes_like_input => {
                OutputForm::Item(taken.signal_shape())
            }
            (form, _) => form.clone(),
        };
        let name = named(&spec.name);
        all.outputs.push(OutputSpec { name, dtype: spec.dtype, form });
    }
    all.ragged.extend(own.ragged.iter().map(|spec| RaggedSpec {
        name: named(&spec.name),
        counts: place_of(spec.counts),
        ..spec.clone()
    }));
    let reductions = own.reductions.iter();
    all.reductions
        .extend(reductions.map(|it| ReductionSpec { name: named(&it.name), ..it.clone() }));
    let summaries = own.summaries.iter();
    all.summaries.extend(summaries.map(|it| SummarySpec { name: named(&it.name), ..it.clone() }));
    all.hidden.extend(own.hidden.iter().map(named));
    let first = member.first_reduction;
    all.locations.extend(own.locations.iter().map(|(index, it)| (first + index, it.clone())));
    let extremes = own.extremes.iter();
    all.extremes.extend(extremes.map(|(index, seen)| (first + index, seen.map(|it| first + it))));
    for (&index, &source) in &own.row_sources {
        match member.feeds[source.input].as_read() {
            Some(input) => _ = all.row_sources.insert(first + index, RowSource { input, ..source }),
            None => member.own_rows.push((index, source)),
        }
    }
}

fn add_needs(all: &mut Declaration, member: &Member<'_>) {
    let (own, name) = (&member.declared, member.name);
    all.between_bytes += member.bytes_per_position();
    all.state_bytes = all.state_bytes.saturating_add(own.state_bytes);
    all.finish_bytes = all.finish_bytes.saturating_add(own.finish_bytes);
    all.ragged_limit += if own.ragged.is_empty() { 0 } else { own.ragged_limit };
    all.unit_size = all.unit_size.into_iter().chain(own.unit_size).min();
    // A NaN or a number below 1 stays, for the engine to refuse.
    if all.memory_multiplier >= 1.0
        && !(1.0..=all.memory_multiplier).contains(&own.memory_multiplier)
    {
        all.memory_multiplier = own.memory_multiplier;
    }
    let adds_nothing = own.reductions.len() == own.row_sources.len();
    all.serves_groups_at_once &=
        member.own_rows.is_empty() && (own.serves_groups_at_once || adds_nothing);
    all.is_interpreted |= own.is_interpreted;
    all.has_own_finish |= own.has_own_finish;
    all.step_with_passes = own.step_with_passes.or(all.step_with_passes);
    all.warnings.extend(own.warnings.iter().cloned());
    all.reads.extend(own.reads.clone());
    all.step_types.push(StepTypes {
        process: name.to_owned(),
        reads: own.read_inputs().map(|input| input.dtype).collect(),
        gives: own.outputs.iter().map(|output| output.dtype).collect(),
    });
    all.methods
        .extend(own.methods.iter().map(|(what, how)| (format!("{what} in {name}"), how.clone())));
    if let Some(choice) = &own.other_reference {
        all.other_reference.get_or_insert_default().push_str(&format!("{choice} for {name};"));
    }
}
