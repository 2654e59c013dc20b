//! One unit's way through a thread: from a batch to the hook, and on to the order of the results.

use ndarray::ArrayViewD;

use super::{Batch, Prepared, halo};
use crate::array::{
    Buffer, Region, bytes_of, constant_bytes, convert, copy_region, fill_with, permute, unravel,
};
use crate::error::{Error, Result};
use crate::output::{Failure, ResultLayout, add_failure, position_status};
use crate::process::{Block, Edge, Kernel, OutputForm, Place, Touched, Unit};
use crate::schedule::input_region;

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

/// Where a unit lies, and which of its positions are wanted.
struct Site {
    region: Region,
    block: Option<Block>,
    /// Over the unit's positions, or a block's position axes.
    mask: Option<Vec<bool>>,
    /// For a box of positions of which some are masked, the places of the others.
    unmasked: Option<Vec<usize>>,
    positions: usize,
    rows: usize,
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
        let site = self.locate(batch, unit);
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
                    added = touched.contributions;
                    for (row, reason) in touched.failures {
                        self.status[site.place_of(row)] = position_status::FAILED;
                        add_failure(
                            &mut failures,
                            Failure { reason, positions: 1, first: site.coordinates(row) },
                        );
                    }
                }
                Err(error) if self.keep_going => {
                    (0..site.rows)
                        .for_each(|row| self.status[site.place_of(row)] = position_status::FAILED);
                    failures.push(Failure {
                        reason: error.to_string(),
                        positions: site.rows,
                        first: site.coordinates(0),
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

    fn locate(&self, batch: &Batch, unit: usize) -> Site {
        let (grid, declared) = (&self.layout.grid, &self.job.declared);
        let region = grid.region(unit);
        let block = declared.has_blocks().then(|| Block {
            index: grid.cell_of(unit),
            offset: region.start.clone(),
            shape: region.shape.clone(),
            halo: declared.halo(),
            array_shape: grid.shape(),
        });
        let mask = batch.mask.as_ref().map(|(held, flags)| {
            let mut mask = Vec::new();
            let Ok(()) = self.job.positions_of(&region).try_for_each_run(held, |run| {
                mask.extend_from_slice(&flags[run]);
                Ok::<_, std::convert::Infallible>(())
            });
            mask
        });
        let positions = if block.is_some() { 1 } else { region.len() };
        let unmasked: Option<Vec<_>> = match &mask {
            Some(mask) if block.is_some() => (!mask.contains(&true)).then(Vec::new),
            Some(mask) if mask.contains(&false) => {
                Some((0..mask.len()).filter(|&place| mask[place]).collect())
            }
            _ => None,
        };
        let rows = unmasked.as_ref().map_or(positions, Vec::len);
        Site { region, block, mask, unmasked, positions, rows }
    }

    fn call_hook(
        &mut self,
        kernel: &mut dyn Kernel,
        batch: &Batch,
        site: &Site,
    ) -> Result<Touched> {
        batch.error.clone().map_or(Ok(()), Err)?;
        let (job, shape) = (self.job, self.layout.grid.shape());
        let staging = self.staging.iter_mut().enumerate();
        let inputs = staging
            .map(|(index, buffers)| stage_input(job, index, batch, site, buffers))
            .collect::<Result<_>>()?;
        let place = match &site.block {
            Some(block) => Place::Block { block, mask: site.block_mask(job) },
            None => Place::Positions {
                region: &site.region,
                shape: &shape,
                unmasked: site.unmasked.as_deref(),
            },
        };
        let outputs = self.outputs.iter_mut().map(|bytes| {
            let len = bytes.len() / site.positions * site.rows;
            &mut bytes[..len]
        });
        let mut unit = Unit::new(
            place,
            inputs,
            outputs,
            self.contributions.iter_mut().map(|bytes| &mut **bytes),
        );
        kernel.compute(&mut unit)?;
        let touched = unit.into_touched();
        match touched.outputs.iter().position(|&written| !written) {
            Some(index) if touched.failures.len() < site.rows => Err(Error::new(format!(
                "the hook did not write the output '{}'",
                job.declared.outputs[index].name
            ))),
            _ => Ok(touched),
        }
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

impl Site {
    fn place_of(&self, row: usize) -> usize {
        self.unmasked.as_ref().map_or(row, |places| places[row])
    }

    fn coordinates(&self, row: usize) -> Vec<usize> {
        let of_position = || {
            let inside = unravel(self.place_of(row), &self.region.shape);
            inside.iter().zip(&self.region.start).map(|(inside, start)| inside + start).collect()
        };
        self.block.as_ref().map_or_else(of_position, |block| block.index.clone())
    }

    fn name(&self) -> String {
        match &self.block {
            Some(block) => format!("block {:?} at {}", block.index, self.region),
            None if self.positions == 1 => format!("position {}", self.region),
            None => format!("positions {}", self.region),
        }
    }

    fn block_mask(&self, job: &Prepared<'_>) -> Option<ArrayViewD<'_, bool>> {
        let mut shape = self.block.as_ref()?.shape.clone();
        job.declared.main()?.signal_axes.iter().for_each(|&axis| shape[axis] = 1);
        ArrayViewD::from_shape(shape, self.mask.as_ref()?).ok()
    }
}

/// Bytes on their way to the hook. They stay in the batch until a step has to change them.
struct Staged<'b> {
    in_batch: Option<&'b [u8]>,
    buffers: &'b mut [Buffer; 2],
}

impl Staged<'_> {
    fn step<T>(&mut self, len: usize, change: impl FnOnce(&[u8], &mut [u8]) -> T) -> T {
        if self.in_batch.is_none() {
            self.buffers.swap(0, 1);
        }
        let [current, previous] = &mut *self.buffers;
        change(self.in_batch.take().unwrap_or(previous), current.reuse(len))
    }
}

fn stage_input<'b>(
    job: &Prepared<'_>,
    index: usize,
    batch: &'b Batch,
    site: &Site,
    buffers: &'b mut [Buffer; 2],
) -> Result<&'b [u8]> {
    let (spec, (held, bytes)) = (&job.declared.inputs[index], &batch.inputs[index]);
    let (input, stored) = (&spec.selection, spec.selection.dtype());
    let part = input_region(&job.declared, input, &site.region);
    let (mut len, size) = (part.len(), stored.size());
    if len == 0 {
        return Ok(bytes_of::<u8>(&[]));
    }
    let mut staged = Staged { in_batch: Some(bytes), buffers };
    if part.run_len(held) == len {
        staged.in_batch = Some(&bytes[part.offset_in(held) * size..][..len * size]);
    } else {
        staged.step(len * size, |from, to| copy_region(&part, (from, held), (to, &part), size));
    }
    if site.block.is_none() && !input.is_in_hook_order() {
        staged
            .step(len * size, |from, to| permute(from, &part.shape, &input.hook_order(), to, size));
    }
    if let Some(places) = &site.unmasked {
        let row = input.signal_len() * size;
        len = places.len() * input.signal_len();
        staged.step(len * size, |from, to| {
            to.chunks_mut(row)
                .zip(places)
                .for_each(|(to, place)| to.copy_from_slice(&from[place * row..][..row]));
        });
    }
    if stored != spec.dtype {
        let converted =
            staged.step(len * spec.dtype.size(), |from, to| convert(stored, from, spec.dtype, to));
        converted.map_err(|error| error.within(&input.source.info().path))?;
    }
    if let (Some(block), Some(edge)) = (&site.block, job.declared.edge()) {
        let padded: usize = block.shape_with_halo().iter().product();
        let constant =
            constant_bytes(if let Edge::Constant(value) = edge { value } else { 0.0 }, spec.dtype)?;
        if padded > len {
            staged.step(padded * spec.dtype.size(), |from, to| {
                halo::pad(block, edge, &constant, (from, &part), to)
            });
        }
    }
    Ok(staged.in_batch.unwrap_or(&staged.buffers[0]))
}
