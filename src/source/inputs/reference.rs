//! Single measurements that `setup` reads, to serve as a reference.

use std::sync::Arc;

use ndarray::{ArcArray1, Array1};

use super::converting::{ON_ONE_THREAD, read_converted, read_missing, working_bytes};
use super::{Inputs, Reading};
use crate::array::{Element, Region, check_conversion, is_nan, unravel};
use crate::error::{Error, Result};
use crate::source::Selection;

/// A passing error should not change the reference, so a read that fails is repeated.
const TRIES: usize = 3;
/// Decoding less is over before ranks could share it.
const COSTLY_BYTES: usize = 16 << 20;
/// The elements that are read at a time in search of a valid one.
const SEARCHED_RUN: usize = 64 << 10;

/// The first measurement that could be read, of those that were tried.
#[derive(Clone)]
pub(crate) struct Reference<T> {
    /// Its position and its values.
    pub found: Option<(Vec<usize>, ArcArray1<T>)>,
    /// Why it is not the first measurement.
    pub first_error: Option<Error>,
    /// If all of it is missing: where the value lies that it holds throughout instead.
    pub filled_from: Option<Region>,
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
        first.map(|position| self.measurement(main, &position)).transpose()
    }

    /// It is looked for once, so all threads get the same.
    pub(crate) fn reference<T: Element>(&self) -> Result<Reference<T>> {
        self.inputs.cache.once("reference", || self.find_reference())
    }

    fn find_reference<T: Element>(&self) -> Result<Reference<T>> {
        let main = self.main()?;
        self.check_measurement_fits::<T>()?;
        let mut reference = Reference { found: None, first_error: None, filled_from: None };
        self.visit_sparse_positions(|position| {
            let read = || self.measurement::<T>(main, &position);
            match (1..TRIES).fold(read(), |result, _| result.or_else(|_| read())) {
                Ok(values) => {
                    self.inputs.budget.keep(size_of_val(&values[..]));
                    reference.found = Some((position, Array1::from(values).into_shared()));
                }
                Err(error) => _ = reference.first_error.get_or_insert(error),
            }
            reference.found.is_none()
        })?;
        if let Some((position, values)) = &mut reference.found
            && values.iter().all(|&it| is_nan(it) || it == T::default())
            && self.missing_in_measurement(main, position)?.is_some_and(|it| !it.contains(&false))
            && let Some((region, value)) = self.valid_value()?
        {
            values.fill(value);
            reference.filled_from = Some(region);
        }
        Ok(reference)
    }

    /// Any valid value, and the box in which it was found. Runs of the array are searched where
    /// no position is masked, since a series across the chunks would take all of them.
    fn valid_value<T: Element>(&self) -> Result<Option<(Region, T)>> {
        let (main, mut boxes) = (self.main()?, Vec::new());
        if self.mask()?.is_some() {
            self.visit_sparse_positions(|position| {
                boxes.push(measurement_at(main, &position));
                true
            })?;
        } else {
            let len: usize = main.shape.iter().product();
            for nth in sparse_numbers(len.div_ceil(SEARCHED_RUN)) {
                let run = (nth - 1) * SEARCHED_RUN..len.min(nth * SEARCHED_RUN);
                boxes.extend(Region::of_run(&main.shape, run));
            }
        }
        Ok(boxes.into_iter().find_map(|region| {
            // What cannot be read is for the units to report.
            let values = read_converted::<T>(main, &region, ON_ONE_THREAD).ok()?;
            let missing = read_missing(main, &region, ON_ONE_THREAD).ok()??;
            let mut all = values.into_iter().zip(missing);
            let (value, _) = all.find(|&(value, is_missing)| !is_missing && !is_nan(value))?;
            Some((region, value))
        }))
    }

    /// The position of this number among the 1st, 2nd, 4th, ... and the last that are not masked.
    #[cfg_attr(not(feature = "embed"), allow(dead_code))]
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
        read_converted(of, &self.region_at(of, position)?, &|of, at, to| self.read_box(of, at, to))
    }

    /// Which elements of that measurement are missing, unless none can be.
    pub(crate) fn missing_in_measurement(
        &self,
        of: &Selection,
        position: &[usize],
    ) -> Result<Option<Vec<bool>>> {
        read_missing(of, &self.region_at(of, position)?, &|of, at, to| self.read_box(of, at, to))
    }

    /// What such an array has beside a box of the input, with its shape.
    #[cfg_attr(not(feature = "embed"), allow(dead_code))]
    pub(crate) fn beside_box<T: Element>(
        &self,
        of: &Selection,
        region: Region,
    ) -> Result<(Vec<usize>, Vec<T>)> {
        let region = own_box(of, region);
        read_converted(of, &region, ON_ONE_THREAD).map(|values| (region.shape, values))
    }

    /// Which elements of that are missing, unless none can be.
    #[cfg_attr(not(feature = "embed"), allow(dead_code))]
    pub(crate) fn missing_beside_box(
        &self,
        of: &Selection,
        region: Region,
    ) -> Result<Option<(Vec<usize>, Vec<bool>)>> {
        let region = own_box(of, region);
        Ok(read_missing(of, &region, ON_ONE_THREAD)?.map(|flags| (region.shape, flags)))
    }

    /// A series across the chunks may need all of them decoded. That is done once for all ranks, on
    /// the cores that the others leave idle meanwhile.
    fn read_box(&self, of: &Selection, region: &Region, target: &mut [u8]) -> Result<()> {
        let (info, Inputs { surveys, setup_threads, budget, .. }) = (of.source.info(), self.inputs);
        let chunk_bytes = info.chunk.iter().flatten().product::<usize>() * of.stored_size();
        let decoded = of.chunks_touching(region).saturating_mul(chunk_bytes);
        let is_costly =
            of.source.has_encoded_chunks() && decoded >= COSTLY_BYTES + 8 * target.len();
        if !is_costly || !Arc::ptr_eq(&of.source, &self.main()?.source) {
            return of.read(region, target, 1);
        }
        let room = budget.limit().unwrap_or(0) as usize / 4;
        let threads = (*setup_threads).min(room / of.scratch_bytes().max(1)).max(1);
        let key = format!("{region} of {:?} {} {:?}", self.values(), info.dtype, of.take());
        surveys.values(key, target, |target| of.read(region, target, threads))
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

    /// How many positions are not masked. It stops counting at `enough`.
    pub(crate) fn count_unmasked(&self, enough: usize) -> Result<usize> {
        let Some(mask) = self.mask()? else {
            return Ok(enough.min(self.main()?.position_shape().iter().product()));
        };
        self.inputs.cache.once(&format!("unmasked up to {enough}"), || {
            let mut count = 0;
            self.inputs.budget.scan_mask(&mask, |flags| {
                count += flags.iter().filter(|&&is_wanted| is_wanted).count();
                count < enough
            })?;
            Ok(count.min(enough))
        })
    }

    /// Visits the 1st, 2nd, 4th, 8th, ... and the last of the positions that are not masked, for as
    /// long as `visit` returns `true`. That gets past damage of any length in a few steps.
    fn visit_sparse_positions(&self, mut visit: impl FnMut(Vec<usize>) -> bool) -> Result<()> {
        let shape = self.main()?.position_shape();
        let Some(mask) = self.mask()? else {
            for nth in sparse_numbers(shape.iter().product()) {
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

/// 1, 2, 4, 8, ... and `count`.
fn sparse_numbers(count: usize) -> impl Iterator<Item = usize> {
    let powers = (0..usize::BITS).map(|power| 1 << power).take_while(move |&nth| nth < count);
    powers.chain((count > 0).then_some(count))
}

fn own_box(of: &Selection, region: Region) -> Region {
    if of.ties.is_some() { of.beside(region) } else { region }
}

fn measurement_at(main: &Selection, position: &[usize]) -> Region {
    main.around_positions(&Region { start: position.to_vec(), shape: vec![1; position.len()] })
}
