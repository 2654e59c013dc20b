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

/// A box taken `count` times along the first axis, with its starts `stride` apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Repeat {
    pub count: usize,
    pub stride: usize,
}

/// A dataspace of `shape` with `region` selected.
pub(super) fn selection(shape: &[usize], region: &Region) -> Result<Dataspace> {
    repeated_selection(shape, region, None)
}

pub(super) fn repeated_selection(
    shape: &[usize],
    region: &Region,
    repeat: Option<Repeat>,
) -> Result<Dataspace> {
    let (mut reach, ones) = (region.clone(), vec![1; shape.len()]);
    let (mut stride, mut count, mut block) = (ones.clone(), region.shape.clone(), ones);
    if let Some(repeat) = repeat {
        (stride[0], count[0], block[0]) = (repeat.stride, repeat.count, region.shape[0]);
        reach.shape[0] += (repeat.count - 1) * repeat.stride;
    }
    if reach.shape.len() != shape.len() || reach.ranges().zip(shape).any(|(r, &len)| r.end > len) {
        return Err(Error::io(format!("{reach} lies outside a dataset of shape {shape:?}")));
    }
    let space = Dataspace::try_new(shape).plain()?;
    if !shape.is_empty() {
        let lists = [&region.start, &stride, &count, &block].map(|list| sizes(list));
        let [start, stride, count, block] = lists.each_ref().map(|list| list.as_ptr());
        let set = H5S_seloper_t::H5S_SELECT_SET;
        // SAFETY: each list has one entry per axis, and the library's lock is held.
        sync(|| unsafe {
            h5check(H5Sselect_hyperslab(space.id(), set, start, stride, count, block)).plain()
        })?;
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

/// Writes a box through the library's own filters.
pub(crate) fn write_region(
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
