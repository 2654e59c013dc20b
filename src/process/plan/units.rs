//! Declaring what the units are, and the memory that they need.

use std::sync::Arc;

use ndarray::Dimension;

use super::{MAX_RESULT_BYTES, Plan, check_size};
use crate::array::{Chunking, DType, Element, shape_text};
use crate::error::{Error, Result};
use crate::option::names::{MASK, TAKE};
use crate::process::panics::unwind_with;
use crate::process::{Blocks, Domain, Input};

/// The units.
impl Plan<'_> {
    /// Each unit is a box of positions. The hook's view has one row per position, followed by the
    /// signal axes, which `Ix2` flattens.
    ///
    /// The values are converted to `T`. Dropping imaginary parts or fractions is refused, and an
    /// integer out of `T`'s range is an error.
    pub fn positions<T: Element, D: Dimension>(&mut self) -> Result<Input<T, D>> {
        self.set_domain(Domain::Positions)?;
        self.add_input(self.reading.main()?.clone())
    }

    /// Each unit is one N-d block. The hook's view is the block with its halo.
    pub fn blocks<T: Element, D: Dimension>(&mut self, blocks: Blocks) -> Result<Input<T, D>> {
        self.reading.use_blocks();
        let main = self.reading.main()?.clone();
        let halo = blocks.halo.as_ref().map(|(widths, _)| widths);
        for (what, lengths) in [("block shape", blocks.shape.as_ref()), ("halo", halo)] {
            if let Some(lengths) = lengths.filter(|lengths| lengths.len() != main.shape.len()) {
                let (lengths, shape) = (shape_text(lengths), shape_text(&main.shape));
                return Err(Error::input(format!(
                    "the {what} {lengths} needs one length for each axis of the input, whose shape is {shape}"
                )));
            }
        }
        if blocks.shape.as_ref().is_some_and(|shape| shape.contains(&0)) {
            return Err(Error::usage("a block cannot have an axis of length 0"));
        }
        if let (Some(widths), Some(taken)) = (halo, &main.taken)
            && taken.take.axes.len() > 1
            && widths[taken.axis()] > 0
        {
            return Err(Error::usage(format!(
                "{TAKE} makes one axis of several, along which positions are no neighbours, so a \
                 halo has no meaning there. Use {MASK}, which leaves the positions where they are"
            )));
        }
        if let Some(widths) = halo {
            let padded = main
                .shape
                .iter()
                .zip(widths)
                .map(|(len, width)| width.saturating_mul(2).saturating_add(*len));
            check_size("the halo", &padded.collect::<Vec<_>>(), T::DTYPE)?;
        }
        self.set_domain(Domain::Blocks(blocks))?;
        self.add_input(main)
    }

    /// Blocks of whole chunks of a [result like the input](Plan::output_like_input), for a process
    /// that can work on any block. They are the fastest way to write other chunks than the input's.
    ///
    /// `None` unless the user has asked for `--chunks`, or if the user has chosen positions with
    /// `--mask` or `--absent skip`.
    pub fn blocks_of_output_chunks(&self) -> Result<Option<Blocks>> {
        const BLOCK_BYTES: usize = 1 << 20;
        let (main, inputs) = (self.reading.main()?, self.reading.inputs);
        if inputs.has_chosen_positions() {
            return Ok(None);
        }
        let chunking = Chunking::chosen(inputs.output.chunks.as_deref(), &main.shape)
            // The output refuses larger ones, in words that speak of chunks.
            .filter(|it| it.chunk_len() * main.dtype().size() <= u32::MAX as usize);
        Ok(chunking.map(|it| Blocks::of_shape(it.grown(BLOCK_BYTES / main.dtype().size()).chunk)))
    }

    /// The job has no input, and its positions are the indices of an array of `shape`.
    pub fn indices(&mut self, shape: impl AsRef<[usize]>) -> Result<()> {
        if let Some(main) = &self.reading.inputs.stored {
            let path = &main.source.info().path;
            return Err(Error::usage(format!("this process takes no input, but was given {path}")));
        }
        check_size("the index range", shape.as_ref(), DType::U8)?;
        self.set_domain(Domain::Indices(shape.as_ref().to_vec()))
    }

    /// Asks for units of up to `positions`: fewer where each is costly, and more where a reduction
    /// is large, since every unit adds to all of it. `--unit-size` overrides it.
    pub fn unit_size(&mut self, positions: usize) {
        self.declared.unit_size = Some(positions);
    }

    /// Says that the hook takes about as long as reading its input. A small input is then cut into
    /// few units, and not into hundreds that could spread a costly hook over many cores.
    pub fn quick_hook(&mut self) {
        self.declared.is_quick = true;
    }

    /// Says that the hook needs `multiplier` times the memory of its inputs and outputs, for
    /// temporaries. At least 1, the default. `--memory-multiplier` overrides it.
    pub fn memory_multiplier(&mut self, multiplier: f64) {
        self.declared.memory_multiplier = multiplier;
    }

    /// Counts `bytes` of scratch space in each thread's state against the memory budget.
    ///
    /// Call it before allocating them. If they can never fit it does not return: `setup` is
    /// unwound, and the job ends with an error of kind [`Memory`](crate::ErrorKind::Memory).
    pub fn reserve_memory(&mut self, bytes: usize) {
        self.declared.state_bytes =
            self.declared.state_bytes.saturating_add(bytes).min(MAX_RESULT_BYTES);
        if let Err(error) = self.check_memory() {
            unwind_with(error);
        }
    }

    /// Counts `bytes` that `finish` takes against the memory budget: once for a rank, and not for
    /// each of its threads. That includes the copy of what it [hands on](crate::NextPass::hand_on).
    pub fn reserve_memory_to_finish(&mut self, bytes: usize) {
        self.declared.finish_bytes =
            self.declared.finish_bytes.saturating_add(bytes).min(MAX_RESULT_BYTES);
    }

    /// Calls `make` once on each rank, and gives its threads the same value, such as a large table.
    /// `name` tells several such values apart.
    ///
    /// `make` may read side inputs, warn and reserve memory, and must declare nothing else. With
    /// `--by`, each group's later passes call it anew, since it may use what was handed on to them.
    pub fn shared<T: Send + Sync + 'static>(
        &mut self,
        name: &str,
        make: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Arc<T>> {
        if self.reading.inputs.has_passes_of_one_group() {
            return make(self).map(Arc::new);
        }
        self.reading.inputs.cache.once(&format!("shared {name}"), || {
            // The value counts in the rank's resident size, so it is not counted for each thread too.
            let state_bytes = self.declared.state_bytes;
            let made = Arc::new(make(self)?);
            self.declared.state_bytes = state_bytes;
            Ok(made)
        })
    }

    pub(super) fn set_domain(&mut self, domain: Domain) -> Result<()> {
        if std::mem::replace(&mut self.has_domain, true) {
            return Err(Error::new(
                "setup may call only one of Plan::positions, blocks and indices, once",
            ));
        }
        self.declared.domain = domain;
        Ok(())
    }
}
