//! Reading and writing slices of a store's data and flags.

use std::ops::Range;
use std::path::Path;

use ndarray::{ArrayD, ArrayRef, Dimension};

use super::part::publish_edited;
use super::reader::StoreReader;
use super::values::{to_array, to_bytes};
use super::{DATA, FLAGS, Store};
use crate::array::{Buffer, Element, Region, copy_region, shape_text};
use crate::error::{Context, Error, Result};
use crate::h5;
use crate::output::publish::cannot_write;

impl Store {
    /// Reads a slice, given as one range per axis.
    /// A conversion that would drop fractions or imaginary parts is refused, and so is a part
    /// that another program has open for writing.
    pub fn read<T: Element>(&self, slice: &[Range<usize>]) -> Result<ArrayD<T>> {
        let region = self.region(slice.to_vec())?;
        let (reader, size) = (StoreReader::new(self)?, self.dtype().size());
        let mut stored = Buffer::zeroed(region.len() * size);
        for (number, shared) in self.geometry.split(&region) {
            self.check_no_writer(number)?;
            let values = reader.with_part(number, |part| part.read(&shared))?;
            copy_region(&shared, (&values, &shared), (&mut stored, &region), size);
        }
        to_array(stored, self.dtype(), &region.shape).with_context(|| self.path.display())
    }

    /// Writes `data` with its first element at `start`, and leaves the flags as they are.
    ///
    /// Each file that it touches is copied, changed and replaced atomically. A merged file is one
    /// file, so write to it in few, large slices.
    pub fn write<T: Element, D: Dimension>(
        &self,
        start: &[usize],
        data: &ArrayRef<T, D>,
    ) -> Result<()> {
        if start.len() != data.ndim() {
            let (start, shape) = (shape_text(start), shape_text(data.shape()));
            return Err(Error::input(format!("an array of shape {shape} cannot start at {start}")));
        }
        let ranges = start.iter().zip(data.shape()).map(|(&at, &len)| at..at.saturating_add(len));
        let (region, dtype) = (self.region(ranges.collect())?, self.dtype());
        let stored = to_bytes(data, dtype).with_context(|| cannot_write(&self.path))?;
        let publish = |path: &Path, region: &Region, values: &[u8]| {
            self.leftovers.remove_for(path)?;
            publish_edited(path, DATA, |data| h5::overwrite_region(data, dtype, region, values))
        };
        if self.is_merged {
            return publish(&self.path, &region, &stored);
        }
        // Bad parts are found before any is changed.
        let reader = StoreReader::new(self)?;
        for (number, _) in self.geometry.split(&region) {
            self.check_no_writer(number)?;
            reader.with_part(number, |part| part.check())?;
        }
        self.geometry.split(&region).try_for_each(|(number, shared)| {
            let mut values = Buffer::zeroed(shared.len() * dtype.size());
            copy_region(&shared, (&stored, &region), (&mut values, &shared), dtype.size());
            let local = self.geometry.within_part(number, &shared);
            publish(&self.part_file(number).path, &local, &values)
        })
    }

    /// Reads all the flags: one per part if the parts are stacked, and otherwise one per row.
    pub fn flags(&self) -> Result<Vec<String>> {
        let (reader, mut flags) = (StoreReader::new(self)?, Vec::new());
        for number in 0..self.part_count() {
            flags.extend(reader.with_part(number, |part| part.flags())?);
        }
        Ok(flags)
    }

    /// Sets a range of the flags. Each file is replaced as by [`Store::write`].
    pub fn set_flags(&self, range: Range<usize>, flag: &str) -> Result<()> {
        let mut slice: Vec<_> = self.shape().iter().map(|&len| 0..len).collect();
        slice[self.geometry.axis()] = range.clone();
        let region = self.region(slice)?;
        let publish = |path: &Path, start, count| {
            let flags = vec![flag.to_owned(); count];
            self.leftovers.remove_for(path)?;
            publish_edited(path, FLAGS, |dataset| h5::write_strings(dataset, start, &flags))
        };
        if self.is_merged {
            return publish(&self.path, range.start, range.len());
        }
        let reader = StoreReader::new(self)?;
        for (number, _) in self.geometry.split(&region) {
            self.check_no_writer(number)?;
            reader.with_part(number, |_| Ok(()))?;
        }
        self.geometry.split(&region).try_for_each(|(number, shared)| {
            let rows = shared.range(self.geometry.axis());
            let start = rows.start - self.geometry.flags_of(number).start;
            publish(&self.part_file(number).path, start, rows.len())
        })
    }

    /// For the file that holds this part.
    fn check_no_writer(&self, number: usize) -> Result<()> {
        let path = if self.is_merged { self.path.clone() } else { self.part_file(number).path };
        h5::check_no_writer(&path).with_context(|| format!("part {number} ({})", path.display()))
    }

    fn region(&self, slice: Vec<Range<usize>>) -> Result<Region> {
        let fits = |(range, &len): (&Range<usize>, _)| range.start <= range.end && range.end <= len;
        if slice.len() == self.shape().len() && slice.iter().zip(self.shape()).all(fits) {
            return Ok(slice.into_iter().collect());
        }
        let (path, shape) = (self.path.display(), shape_text(self.shape()));
        Err(Error::input(format!("{slice:?} is not a slice of {path}, whose shape is {shape}")))
    }
}
