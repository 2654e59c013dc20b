//! NumPy's file format, version 1.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::array::{DType, shape_text};
use crate::error::{Error, Result};
use crate::option::names::DTYPE;

const SIGNATURE: &[u8] = b"\x93NUMPY\x01\x00";
const ALIGNMENT: usize = 64;

pub(super) fn check(dtype: DType) -> Result<()> {
    match dtype.in_numpy() {
        same if same == dtype => Ok(()),
        wider => Err(Error::usage(format!("NumPy has no {dtype}; pass {DTYPE} {wider}"))),
    }
}

/// Returns where the values start.
pub(super) fn write_header(file: &File, shape: &[usize], dtype: DType) -> io::Result<u64> {
    let kind = match dtype {
        DType::Bool => 'b',
        _ if dtype.is_complex() => 'c',
        _ if dtype.is_float() => 'f',
        _ if dtype.is_signed_integer() => 'i',
        _ => 'u',
    };
    let (size, shape) = (dtype.size(), shape_text(shape));
    let text = format!("{{'descr': '<{kind}{size}', 'fortran_order': False, 'shape': {shape}, }}");
    let before = SIGNATURE.len() + size_of::<u16>();
    let len = (before + text.len() + 1).next_multiple_of(ALIGNMENT) - before;
    let text = format!("{text:0$}\n", len - 1);
    file.write_all_at(&[SIGNATURE, &(len as u16).to_le_bytes(), text.as_bytes()].concat(), 0)?;
    Ok((before + len) as u64)
}
