//! Between typed arrays and the bytes of a store's own type.

use ndarray::{ArrayD, ArrayRef, Dimension};

use crate::array::{Buffer, DType, Element, bytes_of, check_conversion, convert, elements};
use crate::error::Result;

pub(super) fn to_array<T: Element>(
    mut stored: Buffer,
    dtype: DType,
    shape: &[usize],
) -> Result<ArrayD<T>> {
    check_conversion(dtype, T::DTYPE)?;
    if dtype == DType::Bool {
        stored.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    if dtype != T::DTYPE {
        let mut converted = Buffer::zeroed(stored.len() / dtype.size() * size_of::<T>());
        convert(dtype, &stored, T::DTYPE, &mut converted)?;
        stored = converted;
    }
    Ok(ArrayD::from_shape_vec(shape, elements(&stored).to_vec())?)
}

pub(super) fn to_bytes<T: Element, D: Dimension>(
    values: &ArrayRef<T, D>,
    dtype: DType,
) -> Result<Buffer> {
    check_conversion(T::DTYPE, dtype).map_err(|error| error.within("the array to write"))?;
    let values = values.as_standard_layout();
    let values = values.as_slice().expect("the standard layout is contiguous");
    let mut stored = Buffer::zeroed(values.len() * dtype.size());
    convert(T::DTYPE, bytes_of(values), dtype, &mut stored).map(|()| stored)
}
