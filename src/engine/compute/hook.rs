//! One thread's state of the process, and one call of its hook.

use super::ragged_rows::write_counts;
use super::unit_geometry::UnitGeometry;
use crate::array::Buffer;
use crate::engine::Prepared;
use crate::error::{Error, Result};
use crate::option::names::{BY, MASK};
use crate::output::ResultLayout;
use crate::process::{Appended, Declaration, HookEffects, Kernel, OutputForm, Parts, Unit};
use crate::reduce::Contribution;

/// For each reduction that the hook adds to.
pub(super) type Contributions = Vec<Option<Contribution>>;

pub(super) struct Hook<'a, 'p> {
    pub job: &'a Prepared<'p>,
    pub layout: &'a ResultLayout,
    pub keep_going: bool,
    /// With the group that it is for, which is 0 unless groups have states of their own.
    kernel: Option<(usize, Box<dyn Kernel + 'p>)>,
    /// The place in its unit that the last error was about, if that is known.
    pub place_at_fault: Option<usize>,
}

impl<'a, 'p> Hook<'a, 'p> {
    pub(super) fn new(job: &'a Prepared<'p>, layout: &'a ResultLayout, keep_going: bool) -> Self {
        Self { job, layout, keep_going, kernel: None, place_at_fault: None }
    }

    pub(super) fn new_contributions(&self) -> Contributions {
        let specs = self.layout.reductions.iter().enumerate();
        let is_of_hook = |index| !self.job.declared.row_sources.contains_key(&index);
        specs.map(|(index, spec)| is_of_hook(index).then(|| Contribution::new(spec))).collect()
    }

    /// Runs `setup` if that is due. Returns `false` for a group that rests in this pass.
    pub(super) fn set_up_for(&mut self, group: usize) -> Result<bool> {
        let group = if self.job.has_group_states() { group } else { 0 };
        if self.kernel.as_ref().is_none_or(|(own, _)| *own != group) {
            self.return_kernel();
            self.kernel = self.job.take_kernel_for(group)?.map(|kernel| (group, kernel));
        }
        Ok(self.kernel.is_some())
    }

    fn return_kernel(&mut self) {
        if let Some((group, kernel)) = self.kernel.take() {
            self.job.return_kernel(group, kernel);
        }
    }

    /// An error or a panic may have left the state half changed, so it is kept only on success.
    ///
    /// `outputs` have room for all of the unit's positions. `kept_bytes` are those of the ragged
    /// rows that the unit has already.
    pub(super) fn call(
        &mut self,
        unit: (&UnitGeometry, Vec<&[u8]>),
        (outputs, contributions): (&mut [Buffer], &mut Contributions),
        kept_bytes: usize,
    ) -> Result<HookEffects> {
        self.call_for(None, unit, (outputs, std::slice::from_mut(contributions)), kept_bytes)
    }

    /// As [`Hook::call`], with contributions for each of the `parts`, if there are any. What it has
    /// added to is then listed by reduction, and then by part.
    pub(super) fn call_for(
        &mut self,
        parts: Option<Parts<'_>>,
        (geometry, inputs): (&UnitGeometry, Vec<&[u8]>),
        (outputs, contributions): (&mut [Buffer], &mut [Contributions]),
        kept_bytes: usize,
    ) -> Result<HookEffects> {
        let ((group, mut kernel), job) = (self.kernel.take().expect("it is set up"), self.job);
        let rows = outputs.iter_mut().map(|bytes| {
            let len = bytes.len() / geometry.positions * geometry.rows;
            &mut bytes[..len]
        });
        let mut by_part = Vec::from_iter(contributions.iter_mut().map(|it| it.iter_mut()));
        let count = by_part.len();
        let lent = (0..count * self.layout.reductions.len())
            .map(|slot| by_part[slot % count].next()?.as_mut().map(Contribution::lend));
        let mut unit = Unit::new((geometry.place(job), &job.inputs.seen), inputs, rows, lent);
        unit.parts = parts;
        (unit.keeps_going, unit.is_repeat) = (self.keep_going, geometry.is_repeat);
        let (results, limit) = (job.declared.ragged.len(), job.declared.ragged_limit);
        unit.appended = Appended::new(results, geometry.rows, limit, kept_bytes);
        let outcome = kernel.compute(&mut unit);
        self.place_at_fault = unit.row_at_fault.map(|row| geometry.place_of(row));
        outcome?;
        let mut touched = unit.into_touched();
        write_counts(self.layout, &mut touched, outputs);
        if touched.failures.len() < geometry.rows && !touched.is_cut_short {
            check_results(&job.declared, geometry, &touched)?;
        }
        self.kernel = Some((group, kernel));
        if job.declared.is_interpreted {
            // The threads take turns, so one state serves them all.
            self.return_kernel();
        }
        Ok(touched)
    }
}

impl Drop for Hook<'_, '_> {
    fn drop(&mut self) {
        self.return_kernel();
    }
}

/// Refuses results that the hook left unwritten, or made with no regard to the mask.
fn check_results(
    declared: &Declaration,
    geometry: &UnitGeometry,
    touched: &HookEffects,
) -> Result<()> {
    if let Some(index) = touched.outputs.iter().position(|&written| !written) {
        let name = &declared.outputs[index].name;
        return Err(Error::new(format!("the hook did not write the output '{name}'")));
    }
    let items = declared.outputs.iter().filter(|it| matches!(it.form, OutputForm::Item(_)));
    let added = declared.reductions.iter().zip(&touched.contributions).filter(|(_, added)| **added);
    let mut unmasked = items.map(|it| &it.name).chain(added.map(|(it, _)| &it.name));
    match unmasked.next() {
        Some(name) if !touched.mask && geometry.is_partly_masked_block() => {
            let option = if geometry.is_of_one_group { BY } else { MASK };
            Err(Error::new(format!(
                "{option} excludes a part of this block, and '{name}' would count it, since the \
                 hook does not read Unit::mask"
            )))
        }
        _ => Ok(()),
    }
}
