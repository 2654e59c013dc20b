//! The whole array, behind an index or in a merged file.

use std::ops::Range;
use std::path::{Path, PathBuf};

use ndarray::{ArrayD, ArrayRef, Dimension};

use super::contents::Contents;
use super::geometry::Geometry;
use super::index::{Description, Listing, describe};
use super::leftovers::Leftovers;
use super::merge::unfinished_path;
use super::part::publish_edited;
use super::reader::Reader;
use super::values::{to_array, to_bytes};
use super::{DATA, FLAGS, Part};
use crate::array::{Buffer, DType, Element, Region, copy_region, shape_text};
use crate::error::{Context, Error, Result};
use crate::h5;
use crate::output::publish::{cannot_write, folder_of};

/// A whole store, virtual or merged.
///
/// It opens one part at a time, so it is right whatever the open-file limit, and a missing or
/// damaged part is an error, never a run of fill values.
#[derive(Clone, Debug)]
pub struct Store {
    pub(super) path: PathBuf,
    pub(super) geometry: Geometry,
    pub(super) listing: Listing,
    pub(super) is_merged: bool,
    pub(super) leftovers: Leftovers,
}

impl Store {
    /// Loads an index or a merged file. The parts are found from the index's mappings.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = follow_link(path.as_ref())?;
        if unfinished_path(&path).exists() {
            return Err(Error::refused(format!(
                "a merge of {} is deleting its parts, or was interrupted; \
                 run the same merge again to finish it",
                path.display()
            )));
        }
        Self::load(&path)
    }

    pub(super) fn load(path: &Path) -> Result<Self> {
        let Description { geometry, listing, is_merged } =
            describe(path).with_context(|| format!("cannot load the store {}", path.display()))?;
        if !is_merged {
            h5::release_spare_memory()?;
        }
        Ok(Self {
            path: path.to_owned(),
            geometry,
            listing,
            is_merged,
            leftovers: Leftovers::default(),
        })
    }

    /// The index or the merged file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The shape of the whole array.
    pub fn shape(&self) -> &[usize] {
        &self.geometry.shape
    }

    /// The type that the data is stored in.
    pub fn dtype(&self) -> DType {
        self.geometry.dtype
    }

    /// How many parts the array has, or had before it was merged.
    pub fn part_count(&self) -> usize {
        self.geometry.part_count()
    }

    /// Whether the data is in this one file.
    pub fn is_merged(&self) -> bool {
        self.is_merged
    }

    /// The part with this number, counted from 0. Its file need not be readable.
    pub fn part(&self, number: usize) -> Result<Part> {
        let (path, count) = (self.path.display(), self.part_count());
        if self.is_merged {
            Err(Error::refused(format!("{path} is merged, so it no longer reads from parts")))
        } else if number >= count {
            Err(Error::input(format!("{path} has parts 0 to {}, and no part {number}", count - 1)))
        } else {
            Ok(self.part_file(number))
        }
    }

    /// Reads a slice, given as one range per axis.
    /// A conversion that would drop fractions or imaginary parts is refused, and so is a part
    /// that another program has open for writing.
    pub fn read<T: Element>(&self, slice: &[Range<usize>]) -> Result<ArrayD<T>> {
        let region = self.region(slice.to_vec())?;
        let (reader, size) = (Reader::new(self)?, self.dtype().size());
        let mut stored = Buffer::zeroed(region.len() * size);
        for (number, shared) in self.geometry.split(&region) {
            self.check_no_writer(number)?;
            let values = reader.with_piece(number, |piece| piece.read(&shared))?;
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
            publish_edited(path, DATA, |data| h5::write_region(data, dtype, region, values))
        };
        if self.is_merged {
            return publish(&self.path, &region, &stored);
        }
        // Bad parts are found before any is changed.
        let reader = Reader::new(self)?;
        for (number, _) in self.geometry.split(&region) {
            self.check_no_writer(number)?;
            reader.with_piece(number, |piece| piece.check())?;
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
        let (reader, mut flags) = (Reader::new(self)?, Vec::new());
        for number in 0..self.part_count() {
            flags.extend(reader.with_piece(number, |piece| piece.flags())?);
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
        let reader = Reader::new(self)?;
        for (number, _) in self.geometry.split(&region) {
            self.check_no_writer(number)?;
            reader.with_piece(number, |_| Ok(()))?;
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

    pub(super) fn folder(&self) -> &Path {
        folder_of(&self.path)
    }

    pub(super) fn part_file(&self, number: usize) -> Part {
        Part {
            path: self.path.with_file_name(&self.listing.parts[number]),
            shape: self.geometry.part_shape(number),
            dtype: self.dtype(),
            flag_count: self.geometry.flags_of(number).len(),
            leftovers: self.leftovers.clone(),
        }
    }

    /// Opens a merged file, which another program may have replaced since it was loaded.
    pub(super) fn merged_contents(&self) -> Result<Contents> {
        let (path, shape, dtype) = (self.path.clone(), self.shape().to_vec(), self.dtype());
        let whole = Part {
            path,
            shape,
            dtype,
            flag_count: self.geometry.flag_count(),
            leftovers: self.leftovers.clone(),
        };
        whole.contents().with_context(|| self.path.display())
    }

    /// Removes what killed writers of the index and the parts left behind.
    pub(super) fn remove_drafts(&self) -> Result<()> {
        let leftovers = Leftovers::default();
        let mut names = self.listing.parts.iter().chain([&self.listing.index]);
        names.try_for_each(|name| leftovers.remove_for(&self.path.with_file_name(name)))
    }
}

/// The parts lie beside the index itself, not beside a link to it.
pub(super) fn follow_link(path: &Path) -> Result<PathBuf> {
    if path.is_symlink() && path.exists() {
        return path.canonicalize().with_context(|| path.display());
    }
    Ok(path.to_owned())
}
