//! Running a process on arrays in memory, with no MPI and no files.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use ndarray::{Array, ArrayBase, ArrayD, Data, Dimension};

use crate::array::{Buffer, DType, Element, Region, copy_region, elements, shape_text};
use crate::engine::{Batch, Finished, Prepared, Stage, UnitRunner};
use crate::error::{Error, Result};
use crate::option::axis::GivenAxis;
use crate::output::{Failure, add_failure, result_path};
use crate::process::{Process, Step};
use crate::reduce::SumsByGroup;
use crate::schedule::result_layout;
use crate::source::{
    ArrayPath, EarlierPasses, HandedArray, InputOptions, Inputs, MemorySource, OpenOptions, Opener,
    Source, StepPasses,
};

const INPUT: &str = "<input>";

/// The name that the engine asks for, which for `::/path` has the input's file.
fn in_full(path: ArrayPath) -> ArrayPath {
    if path.is_in_own_file() { ArrayPath::of_parts(INPUT, path.dataset()) } else { path }
}

/// Runs a process on the calling thread, through the same units and conversions as a real job.
/// The options are those of [`Job`](crate::Job); see [`Process`] for an example.
#[must_use]
pub struct Harness<P> {
    process: P,
    options: InputOptions,
    arrays: HashMap<ArrayPath, Arc<dyn Source>>,
    strings: HashMap<ArrayPath, Vec<String>>,
    unit_size: Option<usize>,
    keep_going: bool,
}

impl<P: Process> Harness<P> {
    /// A job with no input yet.
    pub fn new(process: P) -> Self {
        Self {
            process,
            options: InputOptions::default(),
            arrays: HashMap::new(),
            strings: HashMap::new(),
            unit_size: None,
            keep_going: false,
        }
    }

    fn insert<T: Element>(
        &mut self,
        path: ArrayPath,
        values: ArrayD<T>,
        chunk: Option<Vec<usize>>,
    ) -> Option<ArrayPath> {
        self.arrays.insert(path.clone(), Arc::new(MemorySource::new(path.clone(), values, chunk)));
        Some(path)
    }

    /// The input.
    pub fn input<T: Element>(
        mut self,
        values: ArrayBase<impl Data<Elem = T>, impl Dimension>,
    ) -> Self {
        self.options.input = self.insert(INPUT.into(), values.into_owned().into_dyn(), None);
        self
    }

    /// The input, as if it were stored in chunks of this shape.
    ///
    /// # Panics
    /// Unless `chunk` has one length above 0 for each axis.
    pub fn chunked_input<T: Element>(
        mut self,
        values: ArrayBase<impl Data<Elem = T>, impl Dimension>,
        chunk: impl AsRef<[usize]>,
    ) -> Self {
        let chunk = chunk.as_ref().to_vec();
        assert!(
            chunk.len() == values.ndim() && !chunk.contains(&0),
            "the chunk shape does not fit the input"
        );
        self.options.input = self.insert(INPUT.into(), values.into_owned().into_dyn(), Some(chunk));
        self
    }

    /// The mask.
    pub fn mask<T: Element>(
        mut self,
        values: ArrayBase<impl Data<Elem = T>, impl Dimension>,
    ) -> Self {
        self.options.mask = self.insert("<mask>".into(), values.into_owned().into_dyn(), None);
        self
    }

    /// A label for each position, as with `--by`.
    pub fn by<T: Element>(
        mut self,
        labels: ArrayBase<impl Data<Elem = T>, impl Dimension>,
    ) -> Self {
        self.options.by =
            self.insert("<labels>::/group".into(), labels.into_owned().into_dyn(), None);
        self
    }

    /// Keeps only the positions where `values` is not 0, as `--take` does.
    pub fn take<T: Element>(
        mut self,
        values: ArrayBase<impl Data<Elem = T>, impl Dimension>,
    ) -> Self {
        self.options.take = self.insert("<take>".into(), values.into_owned().into_dyn(), None);
        self
    }

    /// Makes the input's elements of this value missing, as `--invalid` does.
    pub fn invalid(mut self, value: impl std::fmt::Display) -> Self {
        self.options.invalid.push(value.to_string());
        self
    }

    /// What the process gets when it asks for `path` as an aligned or side input.
    pub fn array<T: Element>(
        mut self,
        path: impl Into<ArrayPath>,
        values: ArrayBase<impl Data<Elem = T>, impl Dimension>,
    ) -> Self {
        self.insert(in_full(path.into()), values.into_owned().into_dyn(), None);
        self
    }

    /// What the process gets when it asks for `path` as a list of strings.
    pub fn strings(
        mut self,
        path: impl Into<ArrayPath>,
        list: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.strings.insert(in_full(path.into()), list.into_iter().map(Into::into).collect());
        self
    }

    /// The axes of one measurement.
    pub fn signal_axes(mut self, axes: impl AsRef<[isize]>) -> Self {
        self.options.signal_axes = Some(GivenAxis::numbers(axes.as_ref()));
        self
    }

    /// A NumPy-style slice of the input.
    pub fn select(mut self, slice: impl Into<String>) -> Self {
        self.options.select = Some(slice.into());
        self
    }

    /// The most positions in a unit. A small input otherwise has one position in each, so try
    /// more too.
    pub fn unit_size(mut self, positions: usize) -> Self {
        self.unit_size = Some(positions);
        self
    }

    /// Records a unit whose hook fails as failed, and goes on.
    pub fn keep_going(mut self, keep_going: bool) -> Self {
        self.keep_going = keep_going;
        self
    }

    /// Runs `setup`, every unit and `finish`, for as many passes as the process asks for.
    pub fn run(&self) -> Result<Results> {
        let (mut steps, mut handed_on) = (Vec::new(), HashMap::<String, Arc<Buffer>>::new());
        loop {
            let stored = handed_on.clone();
            let read = Arc::new(move |array: &HandedArray, start, values: &mut [u8]| {
                values.copy_from_slice(&stored[&array.digest][start..][..values.len()]);
                Ok(())
            });
            let (results, Finished { next_passes, group_passes, .. }) =
                self.run_pass(EarlierPasses { steps: steps.clone(), read, folder: None })?;
            if let Some((groups, spool)) = group_passes {
                let mut records = Buffer::zeroed(groups.records.bytes());
                spool.read(0, &mut records)?;
                handed_on = [(groups.records.digest.clone(), Arc::new(records))].into();
                steps =
                    StepPasses::of_groups(steps.first().map_or(0, |it| it.finished) + 1, groups);
                continue;
            }
            let Some(next) = next_passes.into_iter().next() else { return Ok(results) };
            next.add_to(&mut steps, |array, values| {
                handed_on.insert(array.digest.clone(), Arc::new(values.to_buffer()?));
                Ok(())
            })?;
        }
    }

    fn run_pass(&self, earlier: EarlierPasses) -> Result<(Results, Finished)> {
        let arrays = self.arrays.clone();
        let array = Arc::new(move |path: &ArrayPath, _: OpenOptions<'_>| {
            let missing = || Error::input(format!("the harness was given no array {path}"));
            arrays.get(path).cloned().ok_or_else(missing)
        });
        let strings = self.strings.clone();
        let strings = Arc::new(move |path: &ArrayPath| {
            let missing = || Error::input(format!("the harness was given no strings {path}"));
            strings.get(path).cloned().ok_or_else(missing)
        });
        let opener = Opener { array, strings };
        let mut inputs = Inputs::open(
            &self.options,
            &GivenAxis::numbers(P::SIGNAL_AXES),
            opener,
            Default::default(),
        )?;
        inputs.earlier_passes = Some(earlier);
        let steps = [Step { link: None, process: &self.process }];
        let job = Prepared::new(Stage::new(&steps, 0, None), inputs)?;
        let layout = result_layout(&job.declared, self.unit_size)?;
        let grid = &layout.grid;
        let mut columns: Vec<_> =
            layout.columns.iter().map(|column| Buffer::zeroed(column.bytes(grid))).collect();
        let (mut sums, mut failures) = (SumsByGroup::default(), Vec::new());
        let (mut batch, mut runner) =
            (Batch::default(), UnitRunner::new(&job, &layout, self.keep_going));
        // By result, and then by position.
        let mut ragged = vec![BTreeMap::new(); layout.ragged.len()];
        for unit in 0..grid.unit_count() {
            batch.read(&job, &grid.region(unit), 1)?;
            let mut computed = runner.compute(&batch, unit)?;
            for ((result, rows), all) in layout.ragged.iter().zip(&computed.ragged).zip(&mut ragged)
            {
                let mut rest = &rows[..];
                for (place, &count) in
                    elements::<i64>(computed.columns[result.counts]).iter().enumerate()
                {
                    let own = rest.split_off(..count as usize * result.row_bytes());
                    all.insert(
                        layout.index_of(unit, place),
                        own.expect("they were counted").to_vec(),
                    );
                }
            }
            for ((column, values), all) in
                layout.columns.iter().zip(computed.columns).zip(&mut columns)
            {
                let (part, whole) =
                    (column.region(grid, &grid.cell_of(unit)), Region::whole(&column.shape(grid)));
                copy_region(&part, (values, &part), (all, &whole), column.dtype.size());
            }
            sums.add(&layout.reductions, &mut computed.contributions);
            for failure in computed.failures {
                add_failure(&mut failures, failure);
            }
        }
        drop(runner);
        let mut finished = job.finish_in_memory(&layout, &sums)?;
        let totals = std::mem::take(&mut finished.totals);
        let described =
            layout.columns.iter().map(|column| (&column.path, column.dtype, column.shape(grid)));
        let described = described.chain(
            layout.totals.iter().map(|total| (&total.path, total.dtype, total.shape.clone())),
        );
        let arrays = described.zip(columns.into_iter().chain(totals));
        let mut arrays: BTreeMap<_, _> = arrays
            .map(|((path, dtype, shape), bytes)| (path.clone(), (dtype, shape, bytes)))
            .collect();
        for (result, by_position) in layout.ragged.iter().zip(ragged) {
            let rows: Vec<u8> = by_position.into_values().flatten().collect();
            let (array, mut bytes) =
                (result.array_of(rows.len() / result.row_bytes()), Buffer::default());
            bytes.reuse(rows.len()).copy_from_slice(&rows);
            arrays.insert(array.path, (array.dtype, array.shape, bytes));
        }
        Ok((Results { arrays, failures }, finished))
    }
}

/// What a [`Harness`] computed, as the merged files would hold it.
#[derive(Debug)]
pub struct Results {
    arrays: BTreeMap<String, (DType, Vec<usize>, Buffer)>,
    failures: Vec<Failure>,
}

impl Results {
    /// Any result, by its name. `T` and `D` must be those of the whole result.
    ///
    /// It has the stored values, so [`Results::status`] tells which integers were computed.
    pub fn get<T: Element, D: Dimension>(&self, name: &str) -> Result<Array<T, D>> {
        self.at(&result_path(name))
    }

    /// For each position or block: 1 done, 2 failed, 3 masked.
    pub fn status(&self) -> ArrayD<u8> {
        self.at("status").expect("every job has a status")
    }

    /// Why positions failed.
    pub fn failures(&self) -> &[Failure] {
        &self.failures
    }

    fn at<T: Element, D: Dimension>(&self, path: &str) -> Result<Array<T, D>> {
        let (dtype, shape, bytes) = self.arrays.get(path).ok_or_else(|| {
            let known: Vec<_> = self.arrays.keys().map(|path| format!("/{path}")).collect();
            Error::usage(format!("there is no /{path}, but {}", known.join(", ")))
        })?;
        if *dtype != T::DTYPE || D::NDIM.is_some_and(|ndim| ndim != shape.len()) {
            let (asked, axes) = (T::DTYPE, D::NDIM.unwrap_or(shape.len()));
            return Err(Error::usage(format!(
                "/{path} is {dtype} of shape {}, not {asked} with {axes} axes",
                shape_text(shape)
            )));
        }
        Ok(ArrayD::from_shape_vec(shape.as_slice(), elements(bytes).to_vec())?
            .into_dimensionality()?)
    }
}
