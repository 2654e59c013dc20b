//! What `BSCALE`, `BZERO`, `BLANK` and `BUNIT` say of an image's values.

use super::hdu::{Hdu, Kind};
use super::table::has_column;
use crate::array::{DType, Numbers, Value};
use crate::error::Result;
use crate::source::Declared;
use crate::source::description::values::limits;

/// The type of an image's values.
#[derive(Clone, Copy)]
pub(super) struct Pixels {
    /// FITS has only unsigned bytes, and signed wider integers. It stores the other integers as
    /// those, with a `BZERO` of half their range, which inverts the highest bit.
    pub stored: DType,
    pub dtype: DType,
}

impl Pixels {
    pub(super) fn of(hdu: &Hdu) -> Self {
        let stored = hdu.stored;
        let dtype = match stored {
            DType::U8 => DType::I8,
            DType::I16 => DType::U16,
            DType::I32 => DType::U32,
            DType::I64 => DType::U64,
            float => return Self { stored, dtype: float },
        };
        let shifted = Self { stored, dtype };
        let is_shifted = packing(hdu) == Ok([1.0, shifted.shift() as f64]);
        if is_shifted { shifted } else { Self { stored, dtype: stored } }
    }

    pub(super) fn is_shifted(self) -> bool {
        self.stored != self.dtype
    }

    /// What is added to a stored integer.
    fn shift(self) -> i128 {
        limits(self.dtype)[0] - limits(self.stored)[0]
    }
}

fn packing(Hdu { header, .. }: &Hdu) -> Result<[f64; 2]> {
    Ok([header.float("BSCALE")?.unwrap_or(1.0), header.float("BZERO")?.unwrap_or(0.0)])
}

/// The stored integer that is undefined. Compressed tiles may each have their own, which become this.
pub(super) fn blank(hdu: &Hdu) -> Result<Option<i64>> {
    let ([least, most], is_tiled) = (limits(hdu.stored), hdu.kind == Kind::Tiled);
    let of_tiles = if is_tiled { hdu.header.integer("ZBLANK")? } else { None };
    let mut stated = hdu.header.integer("BLANK")?.into_iter().chain(of_tiles);
    let usual = (is_tiled && has_column(&hdu.header, "ZBLANK")).then_some(least as i64);
    Ok(stated.find(|&it| (least..=most).contains(&it.into())).or(usual))
}

pub(super) fn declared(hdu: &Hdu) -> Declared {
    let units = hdu.header.text("BUNIT").map(str::to_owned);
    let mut declared = Declared { units, ..Declared::default() };
    declared.problem = declare(hdu, &mut declared).err();
    declared
}

fn declare(hdu: &Hdu, declared: &mut Declared) -> Result<()> {
    let (pixels, [factor, offset]) = (Pixels::of(hdu), packing(hdu)?);
    if !pixels.is_shifted() && [factor, offset] != [1.0, 0.0] {
        declared.add("scale_factor", Some(Numbers::floats([factor])))?;
        declared.add("add_offset", Some(Numbers::floats([offset])))?;
    }
    let undefined = match pixels.dtype {
        dtype if dtype.is_float() => Some(Value::Float(f64::NAN)),
        dtype => blank(hdu)?.map(|blank| match i128::from(blank) + pixels.shift() {
            value if dtype.is_signed_integer() => Value::Signed(value as i64),
            value => Value::Unsigned(value as u64),
        }),
    };
    Numbers::of(pixels.dtype, undefined).map_or(Ok(()), |it| declared.add("_FillValue", Some(it)))
}
