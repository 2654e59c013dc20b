//! Single measurements that `setup` reads, to serve as a reference.

use ndarray::{ArcArray1, Array1};

use super::Reading;
use super::converting::{read_converted, read_missing, working_bytes};
use crate::array::{Element, Region, check_conversion, unravel};
use crate::error::{Error, Result};
use crate::source::Selection;

/// A passing error should not change the reference, so a read that fails is repeated.
const TRIES: usize = 3;

/// The first measurement that could be read, of those that were tried.
#[derive(Clone)]
pub(crate) struct Reference<T> {
    /// Its position and its values.
    pub found: Option<(Vec<usize>, ArcArray1<T>)>,
    /// Why it is not the first measurement.
    pub first_error: Option<Error>,
}

impl Reading<'_> {
    /// The signal of the first position that is not masked.
    pub(crate) fn first_measurement<T: Element>(&self) -> Result<Option<Vec<T>>> {
        let (main, mut first) = (self.main()?, None);
        self.check_measurement_fits::<T>()?;
        self.visit_sparse_positions(|position| {
            first = Some(position);
            false
        })?;
        first.map(|position| read_converted(main, &measurement_at(main, &position))).transpose()
    }

    /// It is looked for once, so all threads get the same.
    pub(crate) fn reference<T: Element>(&self) -> Result<Reference<T>> {
        self.inputs.cache.once("reference", || self.find_reference())
    }

    fn find_reference<T: Element>(&self) -> Result<Reference<T>> {
        let main = self.main()?;
        self.check_measurement_fits::<T>()?;
        let mut reference = Reference { found: None, first_error: None };
        self.visit_sparse_positions(|position| {
            let read = || read_converted::<T>(main, &measurement_at(main, &position));
            match (1..TRIES).fold(read(), |result, _| result.or_else(|_| read())) {
                Ok(values) => {
                    self.inputs.budget.keep(size_of_val(&values[..]));
                    reference.found = Some((position, Array1::from(values).into_shared()));
                }
                Err(error) => _ = reference.first_error.get_or_insert(error),
            }
            reference.found.is_none()
        })?;
        Ok(reference)
    }

    /// The position of this number among the 1st, 2nd, 4th, ... and the last that are not masked.
    pub(crate) fn sparse_position(&self, number: usize) -> Result<Option<Vec<usize>>> {
        let mut found = Vec::new();
        self.visit_sparse_positions(|position| {
            found.push(position);
            found.len() <= number
        })?;
        Ok(found.into_iter().nth(number))
    }

    /// What the input, or an array that is aligned with it, has at one position.
    pub(crate) fn measurement<T: Element>(
        &self,
        of: &Selection,
        position: &[usize],
    ) -> Result<Vec<T>> {
        read_converted(of, &self.region_at(of, position)?)
    }

    /// Which elements of that measurement are missing, unless none can be.
    pub(crate) fn missing_in_measurement(
        &self,
        of: &Selection,
        position: &[usize],
    ) -> Result<Option<Vec<bool>>> {
        read_missing(of, &self.region_at(of, position)?)
    }

    fn region_at(&self, of: &Selection, position: &[usize]) -> Result<Region> {
        Ok(match of.ties {
            Some(_) => of.beside(measurement_at(self.main()?, position)),
            None => measurement_at(of, position),
        })
    }

    fn check_measurement_fits<T: Element>(&self) -> Result<()> {
        let main = self.main()?;
        check_conversion(main.dtype(), T::DTYPE)?;
        let region = measurement_at(main, &vec![0; main.position_axes.len()]);
        let what = format_args!("reading one measurement of {}", main.source.info().path);
        let bytes = region.len().saturating_mul(size_of::<T>());
        self.inputs.budget.check(what, bytes, working_bytes::<T>(main, &region))
    }

    /// Visits the 1st, 2nd, 4th, 8th, ... and the last of the positions that are not masked, for as
    /// long as `visit` returns `true`. That gets past damage of any length in a few steps.
    fn visit_sparse_positions(&self, mut visit: impl FnMut(Vec<usize>) -> bool) -> Result<()> {
        let shape = self.main()?.position_shape();
        let Some(mask) = self.mask()? else {
            let count: usize = shape.iter().product();
            let powers = (0..usize::BITS).map(|power| 1 << power).take_while(|&nth| nth < count);
            for nth in powers.chain((count > 0).then_some(count)) {
                if !visit(unravel(nth - 1, &shape)) {
                    break;
                }
            }
            return Ok(());
        };
        let (mut passed, mut wanted, mut unvisited_last) = (0, 0_usize, None);
        self.inputs.budget.scan_mask(&mask, |flags| {
            for (flat, _) in (passed..).zip(flags).filter(|(_, is_wanted)| **is_wanted) {
                wanted += 1;
                unvisited_last = (!wanted.is_power_of_two()).then_some(flat);
                if wanted.is_power_of_two() && !visit(unravel(flat, &shape)) {
                    return false;
                }
            }
            passed += flags.len();
            true
        })?;
        if let Some(flat) = unvisited_last {
            visit(unravel(flat, &shape));
        }
        Ok(())
    }
}

fn measurement_at(main: &Selection, position: &[usize]) -> Region {
    main.around_positions(&Region { start: position.to_vec(), shape: vec![1; position.len()] })
}
