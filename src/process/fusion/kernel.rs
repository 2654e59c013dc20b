//! Calling the hooks of the steps in turn, on one unit.

use std::collections::BTreeMap;

use super::SetUpStep;
use super::feeds::{Feed, Origin};
use crate::array::Buffer;
use crate::error::{Context, Error, Result};
use crate::process::declaration::RowSource;
use crate::process::{Appended, Declaration, Finishing, Kernel, Unit};
use crate::reduce::Rows;

pub(super) struct Fused<'p>(pub Vec<Member<'p>>);

pub(super) struct Member<'p> {
    pub name: &'p str,
    pub declared: Declaration,
    pub kernel: Box<dyn Kernel + 'p>,
    pub feeds: Vec<Feed>,
    /// The output that goes to later steps, and not to the results.
    pub kept_back: Option<usize>,
    handed_on: Buffer,
    /// Where its results begin among those of the chain.
    pub first_output: usize,
    pub first_reduction: usize,
    first_ragged: usize,
    /// The reductions that take rows which the engine does not have.
    pub own_rows: Vec<(usize, RowSource)>,
}

impl<'p> Member<'p> {
    /// `before` has the results of the steps before it.
    pub(super) fn new(
        SetUpStep { name, declared, kernel, .. }: SetUpStep<'p>,
        feeds: Vec<Feed>,
        kept_back: Option<usize>,
        before: &Declaration,
    ) -> Self {
        Self {
            name,
            declared,
            kernel,
            feeds,
            kept_back,
            handed_on: Buffer::default(),
            first_output: before.outputs.len(),
            first_reduction: before.reductions.len(),
            first_ragged: before.ragged.len(),
            own_rows: Vec::new(),
        }
    }

    fn handed_on_bytes(&self) -> usize {
        self.kept_back.map_or(0, |index| self.declared.item_bytes(index))
    }

    pub(super) fn bytes_per_position(&self) -> usize {
        let inputs = self.feeds.iter().zip(&self.declared.inputs);
        let copied = inputs.map(|(feed, input)| input.selection.signal_len() * feed.bytes());
        copied.sum::<usize>() + self.handed_on_bytes()
    }

    /// Returns the rows that the step has failed, and whether it must be called again without them.
    fn compute(
        &mut self,
        earlier: &[Self],
        unit: &mut Unit<'_>,
    ) -> Result<(BTreeMap<usize, String>, bool)> {
        let (rows, own, parts) = (unit.len(), &self.declared, unit.part_count());
        let handed_on_bytes = rows * self.handed_on_bytes();
        let inputs = self.feeds.iter_mut().map(|feed| match feed.origin {
            Origin::Read(input) => feed.pass(unit.inputs[input], &unit.inputs),
            Origin::Step(step) => feed.pass(&earlier[step].handed_on, &unit.inputs),
        });
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let stored = own.outputs.len() - usize::from(self.kept_back.is_some());
        let outputs = &mut unit.outputs[self.first_output..][..stored];
        let contributions =
            &mut unit.contributions[self.first_reduction * parts..][..own.reductions.len() * parts];
        let ragged = &mut unit.appended.bytes[self.first_ragged..][..own.ragged.len()];

        let lent =
            outputs.iter_mut().map(|slot| slot.bytes.as_deref_mut().expect("it is not lent"));
        let mut lent = Vec::from_iter(lent);
        if let Some(index) = self.kept_back {
            lent.insert(index, self.handed_on.reuse(handed_on_bytes));
        }
        let of_hook = contributions.iter_mut().enumerate().map(|(index, slot)| {
            if own.row_sources.contains_key(&(index / parts)) {
                return None;
            }
            Some((slot.bytes.as_deref_mut()?, slot.is_blank))
        });
        let place = (unit.place.again(), unit.seen);
        let mut part = Unit::new(place, inputs.clone(), lent.into_iter(), of_hook);
        (part.keeps_going, part.is_repeat) = (unit.keeps_going, unit.is_repeat);
        part.parts = unit.parts;
        let Appended { limit, room, .. } = unit.appended;
        part.appended =
            Appended { bytes: ragged.iter_mut().map(std::mem::take).collect(), limit, room };
        let outcome = self.kernel.compute(&mut part);
        (unit.row_at_fault, unit.appended.room) = (part.row_at_fault, part.appended.room);
        outcome?;

        let mut touched = part.into_touched();
        if let Some(index) = self.kept_back
            && !touched.outputs.remove(index)
            && touched.failures.len() < rows
        {
            let name = &own.outputs[index].name;
            return Err(Error::new(format!("the hook did not write the output '{name}'")));
        }
        ragged.swap_with_slice(&mut touched.appended);
        outputs.iter_mut().zip(touched.outputs).for_each(|(slot, it)| slot.touched = it);
        contributions
            .iter_mut()
            .zip(touched.contributions)
            .for_each(|(slot, it)| slot.touched = it);
        for &(index, RowSource { input, term }) in &self.own_rows {
            let (spec, slot) = (&own.reductions[index], &mut contributions[index]);
            let all = inputs[input].chunks((inputs[input].len() / rows).max(1)).enumerate();
            let done = all.filter(|(row, _)| !touched.failures.contains_key(row)).map(|it| it.1);
            let done = Rows { term, dtype: own.inputs[input].dtype, rows: done.collect() };
            slot.touched = !done.rows.is_empty();
            if let (Some(bytes), true) = (slot.bytes.as_deref_mut(), slot.touched) {
                done.reduce_all(spec, bytes);
            }
        }
        Ok((touched.failures, touched.is_cut_short))
    }
}

impl Kernel for Fused<'_> {
    fn compute(&mut self, unit: &mut Unit<'_>) -> Result<()> {
        unit.has_left_out_failures = true;
        for number in 0..self.0.len() {
            let (earlier, [member, later @ ..]) = self.0.split_at_mut(number) else { break };
            let (failures, is_cut_short) = member.compute(earlier, unit).context(member.name)?;
            // A failed position must reach no later step, and count in no other step's reductions.
            let earlier_slots = &unit.contributions[..member.first_reduction * unit.part_count()];
            let has_counted = earlier_slots.iter().any(|it| it.touched);
            unit.is_cut_short =
                is_cut_short || !failures.is_empty() && (has_counted || !later.is_empty());
            for (row, reason) in failures {
                unit.fail(row, format_args!("{}: {reason}", member.name));
            }
            if unit.is_cut_short {
                break;
            }
        }
        Ok(())
    }

    fn finish(&mut self, _: &Declaration, reductions: &[Buffer], done: usize) -> Result<Finishing> {
        let mut all = Finishing::default();
        for Member { name, declared, kernel, first_reduction, .. } in &mut self.0 {
            let own = &reductions[*first_reduction..][..declared.reductions.len()];
            let finished = kernel.finish(declared, own, done).context(name)?;
            all.summaries.extend(finished.summaries);
            all.next_passes.extend(finished.next_passes);
        }
        Ok(all)
    }
}
