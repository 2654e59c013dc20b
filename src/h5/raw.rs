//! Reading and writing elements whose type is known only at run time.

use half::f16;
use hdf5::sync::sync;
use hdf5::types::{CompoundField, CompoundType, TypeDescriptor};
use hdf5::{Dataset, Dataspace, Datatype, H5Type, h5check};
use hdf5_sys::h5::hsize_t;
use hdf5_sys::h5d::{H5Dread, H5Dwrite};
use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::h5s::{H5S_seloper_t, H5Sselect_hyperslab};

use super::Plain;
use crate::array::{DType, Region};
use crate::error::{Error, Result};

/// The native HDF5 type, with h5py's conventions for bools and complex numbers.
pub(crate) fn datatype(dtype: DType) -> Result<Datatype> {
    Datatype::from_descriptor(&descriptor(dtype)).plain()
}

fn descriptor(dtype: DType) -> TypeDescriptor {
    match dtype {
        DType::Bool => bool::type_descriptor(),
        DType::I8 => i8::type_descriptor(),
        DType::I16 => i16::type_descriptor(),
        DType::I32 => i32::type_descriptor(),
        DType::I64 => i64::type_descriptor(),
        DType::U8 => u8::type_descriptor(),
        DType::U16 => u16::type_descriptor(),
        DType::U32 => u32::type_descriptor(),
        DType::U64 => u64::type_descriptor(),
        DType::F16 => f16::type_descriptor(),
        DType::F32 => f32::type_descriptor(),
        DType::F64 => f64::type_descriptor(),
        complex => {
            let part = complex.part();
            let field = |name, index| {
                CompoundField::new(name, descriptor(part), index * part.size(), index)
            };
            let fields = vec![field("r", 0), field("i", 1)];
            TypeDescriptor::Compound(CompoundType { fields, size: complex.size() })
        }
    }
}

pub(super) fn sizes(values: &[usize]) -> Vec<hsize_t> {
    values.iter().map(|&value| value as hsize_t).collect()
}

/// A dataspace of `shape` with `region` selected.
pub(super) fn selection(shape: &[usize], region: &Region) -> Result<Dataspace> {
    if region.shape.len() != shape.len() || region.ranges().zip(shape).any(|(r, &len)| r.end > len)
    {
        return Err(Error::io(format!("{region} lies outside a dataset of shape {shape:?}")));
    }
    let space = Dataspace::try_new(shape).plain()?;
    if !shape.is_empty() {
        let (start, count, ones) = (sizes(&region.start), sizes(&region.shape), std::ptr::null());
        let (set, start, count) = (H5S_seloper_t::H5S_SELECT_SET, start.as_ptr(), count.as_ptr());
        // SAFETY: each list has one entry per axis, and null stands for a list of ones.
        unsafe { checked!(H5Sselect_hyperslab(space.id(), set, start, ones, count, ones))? };
    }
    Ok(space)
}

/// The type, memory space and file space of a transfer of `bytes` bytes.
fn transfer(
    dataset: &Dataset,
    dtype: DType,
    region: &Region,
    bytes: usize,
) -> Result<(Datatype, Dataspace, Dataspace)> {
    assert_eq!(bytes, region.len() * dtype.size(), "the buffer must match the region");
    let memory = Dataspace::try_new(region.shape.as_slice()).plain()?;
    Ok((datatype(dtype)?, memory, selection(&dataset.shape(), region)?))
}

/// Reads a box through the library's own filters and type conversion.
pub(crate) fn read_region(
    dataset: &Dataset,
    dtype: DType,
    region: &Region,
    target: &mut [u8],
) -> Result<()> {
    if region.len() == 0 {
        return Ok(());
    }
    let (datatype, memory, file) = transfer(dataset, dtype, region, target.len())?;
    let bytes = target.as_mut_ptr().cast();
    // SAFETY: `transfer` checked that `target` has room for the selection, and the lock is held.
    sync(|| unsafe {
        h5check(H5Dread(dataset.id(), datatype.id(), memory.id(), file.id(), H5P_DEFAULT, bytes))
            .plain()
            .map(drop)
    })
}

/// Writes a box of an existing file, through the library's own filters.
pub(crate) fn overwrite_region(
    dataset: &Dataset,
    dtype: DType,
    region: &Region,
    source: &[u8],
) -> Result<()> {
    if region.len() == 0 {
        return Ok(());
    }
    let (datatype, memory, file) = transfer(dataset, dtype, region, source.len())?;
    let bytes = source.as_ptr().cast();
    // SAFETY: `transfer` checked that `source` holds the whole selection, and the lock is held.
    sync(|| unsafe {
        h5check(H5Dwrite(dataset.id(), datatype.id(), memory.id(), file.id(), H5P_DEFAULT, bytes))
            .plain()
            .map(drop)
    })
}
