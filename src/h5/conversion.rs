//! Getting an [`ElementType`]'s numbers through the library, which holds its lock meanwhile.

use std::ffi::c_void;
use std::ptr::null_mut;

use hdf5::dataset::{FillTime, FillValue};
use hdf5::globals::H5P_DATASET_XFER;
use hdf5::plist::DatasetCreate;
use hdf5::{Dataset, PropertyList, from_id};
use hdf5_sys::h5d::H5Dread;
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5p::{H5Pcreate, H5Pget_fill_value, H5Pset_type_conv_cb};
use hdf5_sys::h5t::{H5T_conv_except_t as Exception, H5T_conv_ret_t as Verdict, H5Tconvert};

use super::raw::selection;
use super::{ElementType, Plain};
use crate::array::{Buffer, Region};
use crate::error::{Error, Result};

extern "C" fn refuse_overflow(
    exception: Exception,
    _: hid_t,
    _: hid_t,
    _: *mut c_void,
    _: *mut c_void,
    _: *mut c_void,
) -> Verdict {
    match exception {
        Exception::H5T_CONV_EXCEPT_PRECISION | Exception::H5T_CONV_EXCEPT_TRUNCATE => {
            Verdict::H5T_CONV_UNHANDLED
        }
        _ => Verdict::H5T_CONV_ABORT,
    }
}

impl ElementType {
    /// Runs a transfer in which an integer out of range is an error; the library would clamp it.
    fn transfer(&self, run: impl FnOnce(hid_t) -> Result<i32>) -> Result<()> {
        let class = *H5P_DATASET_XFER;
        // SAFETY: `options` owns the new identifier, and the callback touches no memory.
        let options = unsafe {
            let options: PropertyList = from_id(checked!(H5Pcreate(class))?).plain()?;
            if !self.dtype.part().is_float() {
                checked!(H5Pset_type_conv_cb(options.id(), Some(refuse_overflow), null_mut()))?;
            }
            options
        };
        run(options.id()).map(drop).map_err(|error| {
            if error.to_string().contains("conversion exception") {
                return Error::input(format!("a value does not fit in {}", self.dtype));
            }
            error
        })
    }

    /// The room that [`ElementType::convert`] needs for each of the dataset's elements.
    pub(crate) fn conversion_size(&self) -> usize {
        self.stored.size().max(self.memory.size())
    }

    /// Converts the stored elements at the start of `stored`, which it overwrites, to fill `target`.
    pub(crate) fn convert(&self, stored: &mut [u8], target: &mut [u8]) -> Result<()> {
        let count = target.len() / self.memory.size();
        assert!(stored.len() >= count * self.conversion_size() && self.stored_size()?.is_some());
        let (from, to) = (self.stored.id(), self.memory.id());
        let (bytes, background) = (stored.as_mut_ptr().cast(), target.as_mut_ptr().cast());
        // SAFETY: `bytes` has room for `count` elements of either type, none with pointers in it,
        // and `background` for `count` converted ones.
        self.transfer(|options| unsafe {
            checked!(H5Tconvert(from, to, count, bytes, background, options))
        })?;
        target.copy_from_slice(&stored[..target.len()]);
        Ok(())
    }

    /// Reads a box of the dataset into the leading corner of a `target` of shape `held`.
    pub(crate) fn read(
        &self,
        dataset: &Dataset,
        region: &Region,
        (target, held): (&mut [u8], &[usize]),
    ) -> Result<()> {
        assert_eq!(target.len(), held.iter().product::<usize>() * self.memory.size());
        // The library skips unwritten parts where the file asks for no fill.
        target.fill(0);
        let from = selection(&dataset.shape(), region)?;
        let to = selection(held, &Region::whole(&region.shape))?;
        let (memory, bytes) = (self.memory.id(), target.as_mut_ptr().cast());
        // SAFETY: `target` has room for all of the dataspace `to`.
        self.transfer(|options| unsafe {
            checked!(H5Dread(dataset.id(), memory, to.id(), from.id(), options, bytes))
        })
    }

    /// What one of the dataset's elements reads as if it was never written, or `None` for zeros.
    pub(crate) fn fill_value(&self, properties: &DatasetCreate) -> Result<Option<Vec<u8>>> {
        if properties.get_fill_value_defined().plain()? != FillValue::UserDefined
            || properties.get_fill_time().plain()? == FillTime::Never
        {
            return Ok(None);
        }
        let mut value = Buffer::zeroed(self.memory.size());
        let bytes = value.as_mut_ptr().cast();
        // SAFETY: `value` has the size of the type that is asked for.
        unsafe { checked!(H5Pget_fill_value(properties.id(), self.memory.id(), bytes))? };
        Ok(Some(value.to_vec()))
    }
}
