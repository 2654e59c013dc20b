//! One unit's way through a thread: from a batch to the hook, and on to the order of the results.

use super::site::Site;
use super::staging::stage_input;
use super::{Batch, Prepared};
use crate::array::{Buffer, fill_with, permute};
use crate::error::{Error, Result};
use crate::output::{Failure, ResultLayout, add_failure, position_status};
use crate::process::{Declaration, Kernel, OutputForm, Touched, Unit};

/// A computed unit.
pub(crate) struct Computed<'w> {
    /// Its box of each column, in the result's axis order.
    pub columns: Vec<&'w [u8]>,
    /// What it adds to each reduction, if anything.
    pub contributions: Vec<Option<&'w [u8]>>,
    pub masked: usize,
    pub failures: Vec<Failure>,
}

/// A thread's state and buffers.
pub(crate) struct Workbench<'a, 'p> {
    job: &'a Prepared<'p>,
    layout: &'a ResultLayout,
    keep_going: bool,
    /// `None` after an error or a panic, which may have left the state half changed.
    kernel: Option<Box<dyn Kernel + 'p>>,
    /// For each input, two buffers that the steps towards the hook's view take in turn.
    staging: Vec<[Buffer; 2]>,
    outputs: Vec<Buffer>,
    contributions: Vec<Buffer>,
    transposed: Buffer,
    status: Vec<u8>,
}

impl<'a, 'p> Workbench<'a, 'p> {
    pub(crate) fn new(job: &'a Prepared<'p>, layout: &'a ResultLayout, keep_going: bool) -> Self {
        Self {
            job,
            layout,
            keep_going,
            kernel: None,
            staging: vec![Default::default(); job.declared.inputs.len()],
            outputs: vec![Buffer::default(); job.declared.outputs.len()],
            contributions: layout
                .reductions
                .iter()
                .map(|spec| Buffer::zeroed(spec.bytes()))
                .collect(),
            transposed: Buffer::default(),
            status: Vec::new(),
        }
    }

    pub(crate) fn compute(&mut self, batch: &Batch, unit: usize) -> Result<Computed<'_>> {
        let site = Site::of(self.job, &self.layout.grid, batch, unit);
        for (buffer, column) in self.outputs.iter_mut().zip(&self.layout.columns) {
            buffer.reuse(column.elements(1, site.region.len()) * column.dtype.size());
        }
        self.status.clear();
        self.status.resize(
            site.positions,
            if site.rows == site.positions {
                position_status::DONE
            } else {
                position_status::MASKED
            },
        );
        site.unmasked
            .iter()
            .flatten()
            .for_each(|&place| self.status[place] = position_status::DONE);

        let (mut failures, mut added) = (Vec::new(), Vec::new());
        if site.rows > 0 {
            let mut kernel = self.kernel.take().map_or_else(|| self.job.take_kernel(), Ok)?;
            match self.call_hook(kernel.as_mut(), batch, &site) {
                Ok(touched) => {
                    self.kernel = Some(kernel);
                    if touched.failures.len() < site.rows {
                        added = touched.contributions;
                    }
                    for (row, reason) in touched.failures {
                        self.status[site.place_of(row)] = position_status::FAILED;
                        add_failure(
                            &mut failures,
                            Failure {
                                reason,
                                positions: 1,
                                first: site.place(self.job).coordinates(row),
                            },
                        );
                    }
                }
                Err(error) if self.keep_going => {
                    (0..site.rows)
                        .for_each(|row| self.status[site.place_of(row)] = position_status::FAILED);
                    failures.push(Failure {
                        reason: error.to_string(),
                        positions: site.rows,
                        first: site.place(self.job).coordinates(0),
                    });
                }
                Err(error) => return Err(error.within(site.name())),
            }
        }
        (0..self.outputs.len())
            .for_each(|index| self.arrange_output(index, &site, !failures.is_empty()));
        let contribution = |(index, bytes): (usize, &'_ Buffer)| {
            added.get(index) == Some(&true) && !bytes.is_empty()
        };
        Ok(Computed {
            columns: self.outputs.iter().map(|bytes| &**bytes).chain([&self.status[..]]).collect(),
            contributions: self
                .contributions
                .iter()
                .enumerate()
                .map(|pair| contribution(pair).then_some(&**pair.1))
                .collect(),
            masked: site.positions - site.rows,
            failures,
        })
    }

    fn call_hook(
        &mut self,
        kernel: &mut dyn Kernel,
        batch: &Batch,
        site: &Site,
    ) -> Result<Touched> {
        batch.error.clone().map_or(Ok(()), Err)?;
        let job = self.job;
        let staging = self.staging.iter_mut().enumerate();
        let inputs = staging
            .map(|(index, buffers)| stage_input(job, index, batch, site, buffers))
            .collect::<Result<_>>()?;
        let outputs = self.outputs.iter_mut().map(|bytes| {
            let len = bytes.len() / site.positions * site.rows;
            &mut bytes[..len]
        });
        let mut unit = Unit::new(
            site.place(job),
            inputs,
            outputs,
            self.contributions.iter_mut().map(|bytes| &mut **bytes),
        );
        kernel.compute(&mut unit)?;
        let touched = unit.into_touched();
        if touched.failures.len() < site.rows {
            check_results(&job.declared, site, &touched)?;
        }
        Ok(touched)
    }

    /// Puts each row at its position, the fill where nothing was computed, and the axes in order.
    fn arrange_output(&mut self, index: usize, site: &Site, has_failures: bool) {
        let (spec, bytes) = (&self.job.declared.outputs[index], &mut self.outputs[index]);
        let row_bytes = bytes.len() / site.positions;
        if row_bytes == 0 {
            return;
        }
        for (row, &place) in site.unmasked.as_deref().unwrap_or_default().iter().enumerate().rev() {
            bytes.copy_within(row * row_bytes..(row + 1) * row_bytes, place * row_bytes);
        }
        let fill = spec.dtype.fill_bytes();
        if has_failures || site.unmasked.is_some() {
            let rows = bytes.chunks_mut(row_bytes).zip(&self.status);
            rows.filter(|&(_, &status)| status != position_status::DONE)
                .for_each(|(row, _)| fill_with(row, &fill));
        }
        let (OutputForm::LikeInput, Some(main)) = (&spec.form, self.job.declared.main()) else {
            return;
        };
        if let Some(mask) = site.block_mask(self.job) {
            let wanted = mask
                .broadcast(site.region.shape.as_slice())
                .expect("the signal axes have length 1");
            let elements = bytes.chunks_mut(fill.len()).zip(wanted);
            elements
                .filter(|(_, wanted)| !**wanted)
                .for_each(|(element, _)| element.copy_from_slice(&fill));
        } else if site.block.is_none() && !main.is_in_hook_order() {
            let (shape, hook_order) =
                ([&site.region.shape[..], &main.signal_shape()].concat(), main.hook_order());
            let mut stored_order: Vec<_> = (0..shape.len()).collect();
            stored_order.sort_by_key(|&axis| hook_order[axis]);
            permute(bytes, &shape, &stored_order, self.transposed.reuse(bytes.len()), fill.len());
            bytes.copy_from_slice(&self.transposed);
        }
    }
}

impl Drop for Workbench<'_, '_> {
    fn drop(&mut self) {
        self.kernel.take().into_iter().for_each(|kernel| self.job.return_kernel(kernel));
    }
}

/// Refuses results that the hook left unwritten, or made with no regard to the mask.
fn check_results(declared: &Declaration, site: &Site, touched: &Touched) -> Result<()> {
    if let Some(index) = touched.outputs.iter().position(|&written| !written) {
        let name = &declared.outputs[index].name;
        return Err(Error::new(format!("the hook did not write the output '{name}'")));
    }
    let items = declared.outputs.iter().filter(|it| matches!(it.form, OutputForm::Item(_)));
    let added = declared.reductions.iter().zip(&touched.contributions).filter(|(_, added)| **added);
    let mut unmasked = items.map(|it| &it.name).chain(added.map(|(it, _)| &it.name));
    match unmasked.next().filter(|_| !touched.mask && site.is_partly_masked_block()) {
        Some(name) => Err(Error::new(format!(
            "--mask excludes a part of this block, and '{name}' would count it, since the hook \
             does not read Unit::mask"
        ))),
        None => Ok(()),
    }
}
