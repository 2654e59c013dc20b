//! One unit's way through a thread: from a batch to the hook, and on to the order of the results.

use std::collections::BTreeMap;

use super::batch::Batch;
use super::earlier::Earlier;
use super::group_calls::{GroupCalls, Part, WholeUnit};
use super::hook::{Contributions, Hook};
use super::input_notes::{Contexts, NO_VALUES, values_checksum};
use super::ragged_rows::join_rows;
use super::staging::{stage_all, staged_inputs};
use super::unit_geometry::UnitGeometry;
use crate::array::{Buffer, Region, fill_with, permute};
use crate::engine::Prepared;
use crate::error::Result;
use crate::output::updates::InputNote;
use crate::output::{
    Failure, InputPositions, PositionDetails, Precautions, ResultLayout, add_failure,
    position_status,
};
use crate::process::{Declaration, HookEffects, OutputForm};
use crate::reduce::{Addend, GroupAddends, Rows};

/// A summary has room for one reason of this length.
const SHORT_REASON_BYTES: usize = 120;

/// A computed unit.
pub(crate) struct Computed<'w> {
    /// Its box of each column, in the result's axis order.
    pub columns: Vec<&'w [u8]>,
    /// Its rows of each ragged result, in the C order of its positions.
    pub ragged: Vec<Vec<u8>>,
    /// What it adds to the reductions, for each group in which a position is done.
    pub contributions: Vec<GroupAddends<'w>>,
    pub masked: usize,
    /// The positions that were computed now or failed now.
    pub attempted: usize,
    pub failures: Vec<Failure>,
    /// Where there is more to say than `failures` and the status do.
    pub details: Option<PositionDetails>,
    /// Unknown, unless the runner [notes inputs](UnitRunner::note_inputs).
    pub input: InputNote,
}

impl Computed<'_> {
    /// By place.
    pub(crate) fn status(&self) -> &[u8] {
        self.columns.last().expect("the status is a column")
    }
}

/// Why the hook does not get all of a unit's positions.
#[derive(Clone, Copy, Default)]
pub(super) struct Exceptions<'e> {
    pub precautions: Option<&'e Precautions>,
    /// What a retry with other parameters keeps, and the number of its own set.
    pub earlier: Option<(&'e Earlier<'e>, u8)>,
}

impl Exceptions<'_> {
    fn is_kept(&self, place: usize) -> bool {
        self.earlier.is_some_and(|(earlier, _)| earlier.is_done(place))
    }

    fn known_failure(&self, place: usize) -> Option<&String> {
        let precautions = self.precautions?;
        precautions.at_fault.get(&place).or(precautions.whole_fails.as_ref())
    }
}

/// A thread's state and buffers.
pub(crate) struct UnitRunner<'a, 'p> {
    job: &'a Prepared<'p>,
    layout: &'a ResultLayout,
    hook: Hook<'a, 'p>,
    group_calls: GroupCalls,
    /// For each input, two buffers that the steps towards the hook's view take in turn.
    staging: Vec<[Buffer; 2]>,
    outputs: Vec<Buffer>,
    /// For each call on one unit.
    contributions: Vec<Contributions>,
    transposed: Buffer,
    status: Vec<u8>,
    contexts: Option<Contexts<'a, 'p>>,
    /// The rows of the unit at hand, until its checksum is taken. A call on fewer gives none.
    rows_to_note: Option<usize>,
    values_checksum: u64,
}

impl<'a, 'p> UnitRunner<'a, 'p> {
    pub(crate) fn new(job: &'a Prepared<'p>, layout: &'a ResultLayout, keep_going: bool) -> Self {
        let hook = Hook::new(job, layout, keep_going);
        Self {
            job,
            layout,
            group_calls: GroupCalls::default(),
            staging: vec![Default::default(); job.declared.inputs.len()],
            outputs: vec![Buffer::default(); job.declared.outputs.len()],
            contributions: vec![hook.new_contributions()],
            hook,
            transposed: Buffer::default(),
            status: Vec::new(),
            contexts: None,
            rows_to_note: None,
            values_checksum: 0,
        }
    }

    pub(super) fn note_inputs(&mut self) {
        self.contexts = Some(Contexts::new(self.job, &self.layout.grid));
    }

    /// Runs `setup` for this thread if that is due, so that it does not count as a unit's time.
    pub(crate) fn set_up(&mut self) -> Result<()> {
        if !self.job.has_group_states() {
            self.hook.set_up_for(0)?;
        }
        Ok(())
    }

    pub(crate) fn compute<'w>(&'w mut self, batch: &'w Batch, unit: usize) -> Result<Computed<'w>> {
        self.compute_except(batch, unit, Exceptions::default())
    }

    /// The places in a unit that the hook would get.
    pub(super) fn places(
        &self,
        batch: &Batch,
        unit: usize,
        exceptions: Exceptions<'_>,
    ) -> Vec<usize> {
        let geometry = UnitGeometry::of(self.job, &self.layout.grid, batch, unit);
        let is_wanted =
            |&at: &usize| !exceptions.is_kept(at) && exceptions.known_failure(at).is_none();
        geometry.places().filter(is_wanted).collect()
    }

    /// Gives the hook one position of a unit, only to see whether it returns.
    pub(super) fn try_alone(&mut self, batch: &Batch, unit: usize, place: usize) {
        let mut geometry = UnitGeometry::of(self.job, &self.layout.grid, batch, unit);
        geometry.narrow(|other| other == place);
        self.size_outputs(&geometry);
        _ = self.call_hook(batch, &geometry, 0);
    }

    pub(super) fn compute_except<'w>(
        &'w mut self,
        batch: &'w Batch,
        unit: usize,
        exceptions: Exceptions<'_>,
    ) -> Result<Computed<'w>> {
        let geometry = UnitGeometry::of(self.job, &self.layout.grid, batch, unit);
        self.compute_in(batch, (unit, geometry), exceptions)
    }

    /// Computes one position or block by itself, for a sample.
    pub(crate) fn repeat<'w>(&'w mut self, batch: &'w Batch, at: &Region) -> Result<Computed<'w>> {
        let unit = self.layout.place_of(at).0;
        let mut geometry =
            UnitGeometry::of_part(self.job, &self.layout.grid, batch, (unit, at.clone()));
        geometry.is_repeat = true;
        self.compute_in(batch, (unit, geometry), Exceptions::default())
    }

    fn compute_in<'w>(
        &'w mut self,
        batch: &'w Batch,
        (unit, mut geometry): (usize, UnitGeometry),
        exceptions: Exceptions<'_>,
    ) -> Result<Computed<'w>> {
        let masked = geometry.positions - geometry.rows;
        self.rows_to_note = self.contexts.as_ref().map(|_| geometry.rows);
        self.values_checksum = if geometry.rows == 0 { NO_VALUES } else { 0 };
        self.size_outputs(&geometry);
        self.status.clear();
        if masked == 0 {
            self.status.resize(geometry.positions, position_status::DONE);
        } else {
            self.status.resize(geometry.positions, position_status::MASKED);
            geometry.places().for_each(|place| self.status[place] = position_status::DONE);
        }

        let (mut reasons, mut details) = (BTreeMap::new(), PositionDetails::default());
        if let Some((earlier, own_set)) = exceptions.earlier {
            for place in geometry.places() {
                let set =
                    if earlier.is_done(place) { earlier.parameter_sets[place] } else { own_set };
                details.parameter_sets.push(place, set);
            }
            geometry.narrow(|place| !earlier.is_done(place));
        }
        let attempted = geometry.rows;
        if exceptions.precautions.is_some() {
            let known = geometry
                .places()
                .filter_map(|at| Some((at, exceptions.known_failure(at)?.clone())));
            reasons.extend(known);
            geometry.narrow(|place| !reasons.contains_key(&place));
        }
        let (mut call, mut of_all_rows) = (None, None);
        let earlier = exceptions.earlier.map(|(earlier, _)| earlier);
        while geometry.rows > 0 && call.is_none() && of_all_rows.is_none() {
            self.set_up()?;
            let kept_bytes = earlier.iter().flat_map(|it| &it.rows).map(Vec::len).sum();
            match self.call_hook(batch, &geometry, kept_bytes)? {
                Ok(returned) => {
                    let failed = returned.touched.failures.iter();
                    reasons.extend(
                        failed.map(|(&row, reason)| (geometry.place_of(row), reason.clone())),
                    );
                    match returned.touched.is_cut_short {
                        true => geometry.narrow(|place| !reasons.contains_key(&place)),
                        false => call = Some(returned),
                    }
                }
                Err(error) if self.hook.keep_going => of_all_rows = Some(error.to_string()),
                Err(error) => return Err(error.within(self.name(unit))),
            }
        }

        let mut failed: Vec<_> = reasons.iter().map(|(&place, reason)| (place, reason)).collect();
        if let Some(reason) = &of_all_rows {
            failed.extend(geometry.places().map(|place| (place, reason)));
            failed.sort_unstable();
        }
        let failures = self.record_failures(unit, &failed, &mut details);
        for index in 0..self.outputs.len() {
            self.arrange_output(index, &geometry, !failures.is_empty());
            if let Some(earlier) = earlier {
                earlier.copy_done(self.layout, unit, index, &mut self.outputs[index]);
            }
        }
        let appended = call.as_mut().map(|call| std::mem::take(&mut call.touched.appended));
        let columns = (&self.outputs[..], &self.status[..]);
        let ragged =
            join_rows(self.layout, &geometry, columns, appended.unwrap_or_default(), earlier);
        let needs_details = exceptions.earlier.is_some()
            || failures.len() > 1
            || failures.iter().any(|failure| failure.reason.len() > SHORT_REASON_BYTES);
        let (mask, sight) = (geometry.mask.as_deref(), || self.job.inputs.seen.sight());
        let context = self.contexts.as_ref().map_or(0, |it| it.of(unit, mask, sight()));
        Ok(Computed {
            input: InputNote { values: self.values_checksum, context },
            columns: self.outputs.iter().map(|bytes| &**bytes).chain([&self.status[..]]).collect(),
            ragged,
            contributions: addends(
                &self.job.declared,
                call,
                &self.staging,
                &mut self.contributions,
            ),
            masked,
            attempted,
            failures,
            details: needs_details.then_some(details),
        })
    }

    fn name(&self, unit: usize) -> String {
        let positions = InputPositions::of_input(self.job.declared.main(), self.layout);
        positions.name(unit, self.hook.place_at_fault)
    }

    fn size_outputs(&mut self, geometry: &UnitGeometry) {
        for (buffer, column) in self.outputs.iter_mut().zip(&self.layout.columns) {
            buffer.reuse(column.elements(1, geometry.region.len()) * column.dtype.size());
        }
    }

    /// Marks places, which come in rising order, as failed. Returns their summary.
    fn record_failures(
        &mut self,
        unit: usize,
        failed: &[(usize, &String)],
        details: &mut PositionDetails,
    ) -> Vec<Failure> {
        let mut failures = Vec::new();
        for run in failed.chunk_by(|a, b| a.1 == b.1) {
            let (first, reason) = run[0];
            let first = self.layout.index_of(unit, first);
            add_failure(&mut failures, Failure::new(reason.clone(), run.len(), first));
            for &(place, reason) in run {
                self.status[place] = position_status::FAILED;
                details.add_failure(place, reason);
            }
        }
        failures
    }

    /// `kept_bytes` are those of the ragged rows that the unit has from before a retry. The inner
    /// error is the unit's own, and the outer one ends the job in any case.
    fn call_hook<'b>(
        &mut self,
        batch: &'b Batch,
        geometry: &UnitGeometry,
        kept_bytes: usize,
    ) -> Result<Result<HookCall<'b>>> {
        self.hook.place_at_fault = None;
        let (job, in_batch) = match stage_all(self.job, batch, geometry, &mut self.staging) {
            Ok(in_batch) => (self.job, in_batch),
            Err(error) => return Ok(Err(error)),
        };
        let inputs = staged_inputs(&in_batch, &self.staging);
        if self.rows_to_note.take() == Some(geometry.rows) {
            self.values_checksum = values_checksum(&self.job.declared, &inputs);
        }
        let mut parts = self.layout.groups.map(|_| self.group_calls.split(job, geometry));
        let adds_itself = job.declared.row_sources.len() < job.declared.reductions.len();
        let touched = match &mut parts {
            Some(parts) if adds_itself && parts.len() > 1 || job.has_group_states() => {
                let calls = self.contributions.len().max(parts.len());
                self.contributions.resize_with(calls, || self.hook.new_contributions());
                let unit = WholeUnit { geometry, inputs, outputs: &mut self.outputs, kept_bytes };
                self.group_calls.call(&mut self.hook, unit, parts, &mut self.contributions)?
            }
            parts => {
                let results = (&mut self.outputs[..], &mut self.contributions[0]);
                self.hook.call((geometry, inputs), results, kept_bytes).inspect(|touched| {
                    for part in parts.iter_mut().flatten() {
                        part.rows.retain(|row| !touched.failures.contains_key(row));
                        part.added.clone_from(&touched.contributions);
                    }
                })
            }
        };
        Ok(touched.map(|touched| HookCall { touched, in_batch, rows: geometry.rows, parts }))
    }

    /// Puts each row at its position, the fill where nothing was computed, and the axes in order.
    fn arrange_output(&mut self, index: usize, geometry: &UnitGeometry, has_failures: bool) {
        let (spec, bytes) = (&self.job.declared.outputs[index], &mut self.outputs[index]);
        let row_bytes = bytes.len() / geometry.positions;
        if row_bytes == 0 {
            return;
        }
        for (row, &place) in
            geometry.unmasked.as_deref().unwrap_or_default().iter().enumerate().rev()
        {
            bytes.copy_within(row * row_bytes..(row + 1) * row_bytes, place * row_bytes);
        }
        let fill = self.layout.columns[index].fill_bytes();
        if has_failures || geometry.unmasked.is_some() {
            let rows = bytes.chunks_mut(row_bytes).zip(&self.status);
            rows.filter(|&(_, &status)| status != position_status::DONE)
                .for_each(|(row, _)| fill_with(row, &fill));
        }
        if let OutputForm::OfSeries { .. } = spec.form {
            let shape = [geometry.positions, row_bytes / fill.len()];
            permute(bytes, &shape, &[1, 0], self.transposed.reuse(bytes.len()), fill.len());
            return bytes.copy_from_slice(&self.transposed);
        }
        let (OutputForm::LikeInput, Some(main)) = (&spec.form, self.job.declared.main()) else {
            return;
        };
        if let Some(mask) = geometry.block_mask(self.job) {
            let wanted = mask
                .broadcast(geometry.region.shape.as_slice())
                .expect("the signal axes have length 1");
            let elements = bytes.chunks_mut(fill.len()).zip(wanted);
            elements
                .filter(|(_, wanted)| !**wanted)
                .for_each(|(element, _)| element.copy_from_slice(&fill));
        } else if geometry.block.is_none() && !main.is_in_hook_order() {
            let (shape, hook_order) =
                ([&geometry.region.shape[..], &main.signal_shape()].concat(), main.hook_order());
            let mut stored_order: Vec<_> = (0..shape.len()).collect();
            stored_order.sort_by_key(|&axis| hook_order[axis]);
            permute(bytes, &shape, &stored_order, self.transposed.reuse(bytes.len()), fill.len());
            bytes.copy_from_slice(&self.transposed);
        }
    }
}

/// A call of the hook that has returned.
struct HookCall<'b> {
    touched: HookEffects,
    /// Each input that it got straight from the batch.
    in_batch: Vec<Option<&'b [u8]>>,
    rows: usize,
    /// In a job with groups.
    parts: Option<Vec<Part>>,
}

/// A unit adds nothing unless some row of it is done.
fn addends<'w>(
    declared: &Declaration,
    call: Option<HookCall<'w>>,
    staging: &'w [[Buffer; 2]],
    contributions: &'w mut [Contributions],
) -> Vec<GroupAddends<'w>> {
    let Some(call) = call.filter(|call| call.touched.failures.len() < call.rows) else {
        return Vec::new();
    };
    let (inputs, failures) = (staged_inputs(&call.in_batch, staging), &call.touched.failures);
    // Where only the engine adds, one call serves all groups, and there is nothing to lend.
    let mut contributions = contributions.iter_mut();
    let mut of_group = |added: &[bool], rows: &dyn Fn() -> Vec<usize>| {
        let mut own = contributions.next().into_iter().flatten();
        let addend = |index: usize| {
            if let Some(Some(contribution)) = own.next() {
                let has_added = added.get(index) == Some(&true);
                return if has_added { Addend::FromHook(contribution) } else { Addend::Nothing };
            }
            let source = declared.row_sources[&index];
            let (bytes, dtype) = (inputs[source.input], declared.inputs[source.input].dtype);
            let len = bytes.len() / call.rows;
            let rows = rows().into_iter().map(|row| &bytes[row * len..][..len]).collect();
            Addend::FromInput(Rows { term: source.term, dtype, rows })
        };
        Vec::from_iter((0..declared.reductions.len()).map(addend))
    };
    let Some(parts) = &call.parts else {
        let rows = || (0..call.rows).filter(|row| !failures.contains_key(row)).collect();
        let addends = of_group(&call.touched.contributions, &rows);
        return vec![GroupAddends { group: 0, done: call.rows - failures.len(), addends }];
    };
    let parts = parts.iter().map(|Part { group, rows, added }| GroupAddends {
        group: *group,
        done: rows.len(),
        addends: of_group(added, &|| rows.clone()),
    });
    parts.filter(|part| part.done > 0).collect()
}
