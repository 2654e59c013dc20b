//! How the types of a new file's elements are spelled.

use crate::array::DType;

/// The bit of a number's type that says how this machine orders its bytes.
const BYTE_ORDER: u8 = cfg!(target_endian = "big") as u8;

#[derive(Clone, Copy)]
pub(in crate::h5) enum StoredType {
    /// With h5py's conventions for bools and complex numbers.
    Number(DType),
    /// Variable-length UTF-8, as h5py's `string_dtype()`.
    Text,
    /// ASCII of this length, padded with NULs.
    Tag(usize),
    /// ASCII of this length, which includes its NUL.
    CString(usize),
    Reference,
    ReferenceList,
    /// A reference to a dataset, and the number of one of its axes.
    ScaleUser,
}

impl StoredType {
    pub(in crate::h5) fn size(self) -> usize {
        match self {
            Self::Number(dtype) => dtype.size(),
            Self::Tag(len) | Self::CString(len) => len,
            Self::Reference => 8,
            Self::ScaleUser => 12,
            Self::Text | Self::ReferenceList => 16,
        }
    }

    pub(in crate::h5) fn encode(self) -> Vec<u8> {
        let number = |dtype| Self::Number(dtype).encode();
        // The first byte has the encoding's version and the class. Three bytes of flags follow.
        let (start, properties): ([u8; 4], Vec<u8>) = match self {
            Self::Number(DType::Bool) => {
                ([0x38, 2, 0, 0], [&number(DType::I8), &b"FALSE\0TRUE\0\x00\x01"[..]].concat())
            }
            Self::Number(dtype) if dtype.is_complex() => {
                let part = Self::Number(dtype.part());
                ([0x36, 2, 0, 0], fields([("r", part), ("i", part)]))
            }
            Self::Number(dtype) if dtype.is_float() => {
                let bits = 8 * dtype.size() as u8;
                let exponent = match dtype {
                    DType::F16 => 5,
                    DType::F32 => 8,
                    _ => 11,
                };
                let (mantissa, bias) = (bits - 1 - exponent, (1_u32 << (exponent - 1)) - 1);
                let places = [0, 0, bits, 0, mantissa, exponent, 0, mantissa];
                (
                    [0x11, 0x20 | BYTE_ORDER, bits - 1, 0],
                    [&places[..], &bias.to_le_bytes()].concat(),
                )
            }
            Self::Number(dtype) => {
                let sign = if dtype.is_signed_integer() { 8 } else { 0 };
                ([0x10, sign | BYTE_ORDER, 0, 0], vec![0, 0, 8 * dtype.size() as u8, 0])
            }
            Self::Text => ([0x19, 1, 1, 0], number(DType::U8)),
            Self::Tag(_) => ([0x13, 1, 0, 0], Vec::new()),
            Self::CString(_) => ([0x13, 0, 0, 0], Vec::new()),
            Self::Reference => ([0x17, 0, 0, 0], Vec::new()),
            Self::ReferenceList => ([0x19, 0, 0, 0], Self::Reference.encode()),
            Self::ScaleUser => {
                let axis = Self::Number(DType::I32);
                ([0x36, 2, 0, 0], fields([("dataset", Self::Reference), ("dimension", axis)]))
            }
        };
        [&start[..], &(self.size() as u32).to_le_bytes(), &properties].concat()
    }
}

/// Those of a compound type of under 256 bytes, with no padding.
fn fields(fields: [(&str, StoredType); 2]) -> Vec<u8> {
    let (mut bytes, mut offset) = (Vec::new(), 0);
    for (name, stored) in fields {
        bytes.extend(name.bytes().chain([0, offset]).chain(stored.encode()));
        offset += stored.size() as u8;
    }
    bytes
}
