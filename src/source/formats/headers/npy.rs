//! NumPy's own format: a Python dictionary, as text, before the elements.

use super::{Flat, bytes_at};
use crate::error::{Error, Result};
use crate::source::codecs::{Cursor, NumberType};
use crate::source::formats::text_arrays::FixedText;
use crate::source::storage::input_file::InputFile;

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_HEADER_BYTES: usize = 1 << 20;

/// The text of the header, and where the elements start.
pub(super) fn header(file: &InputFile) -> Result<(String, u64)> {
    let start = bytes_at(file, 0, 12)?;
    let width = if start[6] == 1 { 2 } else { 4 };
    let len = Cursor::at(&start, 8)?.little_endian(width)?;
    if len > MAX_HEADER_BYTES {
        return Err(Error::input("its NPY header is past the limit of 1 MiB"));
    }
    let header = bytes_at(file, 8 + width as u64, len)?;
    Ok((String::from_utf8_lossy(&header).replace('"', "'"), (8 + width + len) as u64))
}

pub(super) fn read(file: &InputFile) -> Result<Flat> {
    read_as(file, NumberType::parse)
}

/// Its strings as bytes, with their own shape. `None` if it holds something else.
pub(super) fn read_texts(file: &InputFile) -> Result<Option<(Flat, FixedText, Vec<usize>)>> {
    let mut text = None;
    let flat = read_as(file, |name| {
        text = FixedText::parse(name);
        text.and(NumberType::parse("|u1"))
    });
    let Some(text) = text else { return Ok(None) };
    let mut flat = flat?;
    let shape = flat.shape.clone();
    if std::mem::take(&mut flat.is_fortran) && shape.len() > 1 {
        return Err(Error::input("its strings are not stored in C order"));
    }
    let last = flat.shape.pop().unwrap_or(1);
    flat.shape.push(last.saturating_mul(text.bytes));
    Ok(Some((flat, text, shape)))
}

/// `number` gives the type of the elements, from its name.
fn read_as(file: &InputFile, number: impl FnOnce(&str) -> Option<NumberType>) -> Result<Flat> {
    let (header, start) = header(file)?;
    let damaged = |key| Error::input(format!("its NPY header is damaged: it has no valid '{key}'"));
    let value = |key| {
        let rest = header.split_once(&format!("'{key}'")).map(|(_, rest)| rest.trim_start());
        rest.and_then(|it| it.strip_prefix(':')).map(str::trim_start).ok_or_else(|| damaged(key))
    };
    let inside =
        |text, [open, close]: [char; 2]| Some(str::strip_prefix(text, open)?.split_once(close)?.0);
    let number = match inside(value("descr")?, ['\''; 2]) {
        Some(name) => number(name).ok_or(format!("values of type '{name}'")),
        None => Err("records".to_owned()),
    };
    let number = number.map_err(|it| Error::input(format!("it holds {it}, not plain numbers")))?;
    let is_fortran = match value("fortran_order")? {
        order if order.starts_with("True") => true,
        order if order.starts_with("False") => false,
        _ => return Err(damaged("fortran_order")),
    };
    // Python 2 wrote an L after each length.
    let length = |text: &str| text.trim().trim_end_matches('L').parse().ok();
    let shape = inside(value("shape")?, ['(', ')'])
        .and_then(|list| list.trim().split_terminator(',').map(length).collect());
    let shape = shape.ok_or_else(|| damaged("shape"))?;
    Ok(Flat { is_fortran, ..Flat::new("npy", number, shape, start) })
}
