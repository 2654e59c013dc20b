//! One unit's way through a thread: from a batch to the hook, and on to the order of the results.

use std::collections::BTreeMap;

use super::batch::Batch;
use super::earlier::Earlier;
use super::ragged_rows::{join_rows, write_counts};
use super::staging::{mark_missing, stage_input};
use super::unit_geometry::UnitGeometry;
use crate::array::{Buffer, Region, fill_with, permute};
use crate::engine::Prepared;
use crate::error::{Error, Result};
use crate::option::names::MASK;
use crate::output::{
    Failure, InputPositions, PositionDetails, Precautions, ResultLayout, add_failure,
    position_status,
};
use crate::process::{Appended, Declaration, Kernel, OutputForm, Touched, Unit};
use crate::reduce::{Addend, Contribution, Rows};

/// A summary has room for one reason of this length.
const SHORT_REASON_BYTES: usize = 120;

/// A computed unit.
pub(crate) struct Computed<'w> {
    /// Its box of each column, in the result's axis order.
    pub columns: Vec<&'w [u8]>,
    /// Its rows of each ragged result, in the C order of its positions.
    pub ragged: Vec<Vec<u8>>,
    /// What it adds to each reduction.
    pub contributions: Vec<Addend<'w>>,
    pub masked: usize,
    /// The positions that were computed now or failed now.
    pub attempted: usize,
    pub failures: Vec<Failure>,
    /// Where there is more to say than `failures` and the status do.
    pub details: Option<PositionDetails>,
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
    keep_going: bool,
    kernel: Option<Box<dyn Kernel + 'p>>,
    /// For each input, two buffers that the steps towards the hook's view take in turn.
    staging: Vec<[Buffer; 2]>,
    outputs: Vec<Buffer>,
    /// For each reduction that the hook adds to.
    contributions: Vec<Option<Contribution>>,
    transposed: Buffer,
    status: Vec<u8>,
    /// The place in its unit that the last error was about, if that is known.
    place_at_fault: Option<usize>,
}

impl<'a, 'p> UnitRunner<'a, 'p> {
    pub(crate) fn new(job: &'a Prepared<'p>, layout: &'a ResultLayout, keep_going: bool) -> Self {
        Self {
            job,
            layout,
            keep_going,
            kernel: None,
            staging: vec![Default::default(); job.declared.inputs.len()],
            outputs: vec![Buffer::default(); job.declared.outputs.len()],
            contributions: (layout.reductions.iter().enumerate())
                .map(|(index, spec)| {
                    (!job.declared.row_sources.contains_key(&index))
                        .then(|| Contribution::new(spec))
                })
                .collect(),
            transposed: Buffer::default(),
            status: Vec::new(),
            place_at_fault: None,
        }
    }

    /// Runs `setup` for this thread if that is due, so that it does not count as a unit's time.
    pub(crate) fn set_up(&mut self) -> Result<()> {
        if self.kernel.is_none() {
            self.kernel = Some(self.job.take_kernel()?);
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
        _ = self.call_kernel(batch, &geometry, 0);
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
            match self.call_kernel(batch, &geometry, kept_bytes) {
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
                Err(error) if self.keep_going => of_all_rows = Some(error.to_string()),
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
        Ok(Computed {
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
        positions.name(unit, self.place_at_fault)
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

    /// An error or a panic may have left the state half changed, so it is kept only on success.
    /// `kept_bytes` are those of the ragged rows that the unit has from before a retry.
    fn call_kernel<'b>(
        &mut self,
        batch: &'b Batch,
        geometry: &UnitGeometry,
        kept_bytes: usize,
    ) -> Result<HookCall<'b>> {
        let mut kernel = self.kernel.take().expect("the thread is set up");
        self.place_at_fault = None;
        let call = self.call_hook(kernel.as_mut(), batch, geometry, kept_bytes)?;
        match self.job.declared.is_interpreted {
            // The threads take turns, so one state serves them all.
            true => self.job.return_kernel(kernel),
            false => self.kernel = Some(kernel),
        }
        Ok(call)
    }

    fn call_hook<'b>(
        &mut self,
        kernel: &mut dyn Kernel,
        batch: &'b Batch,
        geometry: &UnitGeometry,
        kept_bytes: usize,
    ) -> Result<HookCall<'b>> {
        batch.error.clone().map_or(Ok(()), Err)?;
        let job = self.job;
        let staging = self.staging.iter_mut().enumerate();
        let in_batch: Vec<_> = staging
            .map(|(index, buffers)| stage_input(job, index, batch, geometry, buffers))
            .collect::<Result<_>>()?;
        mark_missing(job, &in_batch, &mut self.staging);
        let inputs = staged_inputs(&in_batch, &self.staging);
        let outputs = self.outputs.iter_mut().map(|bytes| {
            let len = bytes.len() / geometry.positions * geometry.rows;
            &mut bytes[..len]
        });
        let mut unit = Unit::new(
            geometry.place(job),
            inputs,
            outputs,
            self.contributions.iter_mut().map(|it| it.as_mut().map(Contribution::lend)),
        );
        (unit.keeps_going, unit.is_repeat) = (self.keep_going, geometry.is_repeat);
        let (results, limit) = (job.declared.ragged.len(), job.declared.ragged_limit);
        unit.appended = Appended::new(results, geometry.rows, limit, kept_bytes);
        let outcome = kernel.compute(&mut unit);
        self.place_at_fault = unit.row_at_fault.map(|row| geometry.place_of(row));
        outcome?;
        let mut touched = unit.into_touched();
        write_counts(self.layout, &mut touched, &mut self.outputs);
        if touched.failures.len() < geometry.rows && !touched.is_cut_short {
            check_results(&job.declared, geometry, &touched)?;
        }
        Ok(HookCall { touched, in_batch, rows: geometry.rows })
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

impl Drop for UnitRunner<'_, '_> {
    fn drop(&mut self) {
        if let Some(kernel) = self.kernel.take() {
            self.job.return_kernel(kernel);
        }
    }
}

/// A call of the hook that has returned.
struct HookCall<'b> {
    touched: Touched,
    /// Each input that it got straight from the batch.
    in_batch: Vec<Option<&'b [u8]>>,
    rows: usize,
}

fn staged_inputs<'w>(in_batch: &[Option<&'w [u8]>], staging: &'w [[Buffer; 2]]) -> Vec<&'w [u8]> {
    in_batch.iter().zip(staging).map(|(bytes, buffers)| bytes.unwrap_or(&buffers[0])).collect()
}

/// A unit adds nothing unless some row of it is done.
fn addends<'w>(
    declared: &Declaration,
    call: Option<HookCall<'w>>,
    staging: &'w [[Buffer; 2]],
    contributions: &'w mut [Option<Contribution>],
) -> Vec<Addend<'w>> {
    let call = call.filter(|call| call.touched.failures.len() < call.rows);
    let addend = |(index, contribution): (usize, &'w mut Option<Contribution>)| {
        let call = call.as_ref()?;
        if let Some(contribution) = contribution {
            return call.touched.contributions[index].then_some(Addend::FromHook(contribution));
        }
        let source = declared.row_sources[&index];
        let bytes = staged_inputs(&call.in_batch, staging)[source.input];
        let rows = bytes.chunks((bytes.len() / call.rows).max(1)).enumerate();
        let done = rows.filter(|(row, _)| !call.touched.failures.contains_key(row));
        let (dtype, rows) = (declared.inputs[source.input].dtype, done.map(|it| it.1).collect());
        Some(Addend::FromInput(Rows { term: source.term, dtype, rows }))
    };
    contributions.iter_mut().enumerate().map(|it| addend(it).unwrap_or(Addend::Nothing)).collect()
}

/// Refuses results that the hook left unwritten, or made with no regard to the mask.
fn check_results(declared: &Declaration, geometry: &UnitGeometry, touched: &Touched) -> Result<()> {
    if let Some(index) = touched.outputs.iter().position(|&written| !written) {
        let name = &declared.outputs[index].name;
        return Err(Error::new(format!("the hook did not write the output '{name}'")));
    }
    let items = declared.outputs.iter().filter(|it| matches!(it.form, OutputForm::Item(_)));
    let added = declared.reductions.iter().zip(&touched.contributions).filter(|(_, added)| **added);
    let mut unmasked = items.map(|it| &it.name).chain(added.map(|(it, _)| &it.name));
    match unmasked.next() {
        Some(name) if !touched.mask && geometry.is_partly_masked_block() => {
            Err(Error::new(format!(
                "{MASK} excludes a part of this block, and '{name}' would count it, since the hook \
             does not read Unit::mask"
            )))
        }
        _ => Ok(()),
    }
}
