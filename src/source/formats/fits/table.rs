//! The table of a compressed image. Each row says where in the heap one tile lies, and how it is scaled.

use std::ops::Range;

use super::hdu::Hdu;
use super::header::{Header, damaged};
use crate::array::DType;
use crate::error::{Error, Result};

const MAX_COLUMNS: usize = 999;
const MAX_ROW_BYTES: usize = 64 << 10;

pub(super) struct TileTable {
    /// The offset of the first row in the file.
    pub start: u64,
    pub rows: usize,
    pub row_bytes: usize,
    pub heap: Range<u64>,
    /// A tile is in the first of these that is not empty.
    lists: Vec<(Storage, ListColumn)>,
    pub scale: Option<Parameter>,
    pub zero: Option<Parameter>,
    pub blank: Option<Parameter>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Storage {
    /// As the header says.
    Compressed,
    /// Floats that could not be quantised.
    Gzipped,
    /// The same, in older files.
    Plain(DType),
}

/// Each row has the length of a list, and its place in the heap.
struct ListColumn {
    at: usize,
    /// Of each of those two numbers.
    width: usize,
    element_bytes: u64,
}

/// A number for each tile.
#[derive(Clone, Copy)]
pub(super) enum Parameter {
    Keyword(f64),
    Column { at: usize, dtype: DType },
}

/// Where a column starts in a row, and its `TFORM` without the count.
type Column<'a> = (usize, &'a [u8]);

/// No longer than the image. By default, a tile is a row.
pub(super) fn tile_shape(hdu: &Hdu) -> Result<Vec<usize>> {
    let along = |(&len, number): (&usize, usize)| match hdu
        .header
        .count(&format!("ZTILE{number}"), Some(if number == 1 { len } else { 1 }))?
    {
        0 => Err(damaged(format!("ZTILE{number} is 0"))),
        tile => Ok(tile.min(len)),
    };
    hdu.shape.iter().zip((1..=hdu.shape.len()).rev()).map(along).collect()
}

pub(super) fn has_column(header: &Header, name: &str) -> bool {
    column_number(header, name).is_some()
}

fn column_number(header: &Header, name: &str) -> Option<usize> {
    let is_named = |it: &usize| {
        header.text(&format!("TTYPE{}", it + 1)).is_some_and(|it| it.eq_ignore_ascii_case(name))
    };
    (0..header.count("TFIELDS", None).ok()?.min(MAX_COLUMNS)).find(is_named)
}

fn number_type(letter: u8) -> Option<DType> {
    let types = [DType::U8, DType::I16, DType::I32, DType::I64, DType::F32, DType::F64];
    b"BIJKED".iter().position(|&it| it == letter).map(|at| types[at])
}

fn columns(header: &Header, row_bytes: usize) -> Result<Vec<Column<'_>>> {
    let (mut columns, mut at) = (Vec::new(), 0);
    for number in 1..=header.count("TFIELDS", None)?.min(MAX_COLUMNS) {
        let full = header.text(&format!("TFORM{number}")).unwrap_or_default();
        let form = full.trim_start_matches(|it: char| it.is_ascii_digit());
        let wrong = || damaged(format!("TFORM{number} is {full:?}"));
        let count = match &full[..full.len() - form.len()] {
            "" => 1,
            digits => digits.parse::<u32>().map_err(|_| wrong())? as usize,
        };
        columns.push((at, if count == 1 { form.as_bytes() } else { &[] }));
        at += match form.bytes().next().ok_or_else(wrong)? {
            b'X' => count.div_ceil(8),
            b'L' | b'A' => count,
            b'C' | b'P' => 8 * count,
            b'M' | b'Q' => 16 * count,
            letter => number_type(letter).ok_or_else(wrong)?.size() * count,
        };
    }
    if at != row_bytes {
        return Err(damaged(format!("its columns have {at} bytes, and its rows {row_bytes}")));
    }
    Ok(columns)
}

impl TileTable {
    pub(super) fn of(Hdu { header, data_bytes, .. }: &Hdu) -> Result<Self> {
        let [rows, row_bytes @ 1..=MAX_ROW_BYTES] = header.shape("NAXIS")?[..] else {
            return Err(damaged("its table of tiles has no rows of 1 to 65536 bytes"));
        };
        let (start, columns) = (header.end, columns(header, row_bytes)?);
        let heap_start = header.count("THEAP", Some(rows * row_bytes))?;
        if heap_start < rows * row_bytes || heap_start as u64 > *data_bytes {
            return Err(damaged(format!("THEAP is {heap_start}")));
        }
        let column = |name| column_number(header, name).map(|number| columns[number]);
        let wrong = |name| damaged(format!("its column {name} has a wrong type"));
        let mut lists = Vec::new();
        type OfElements = fn(DType) -> Storage;
        let storages: [(_, OfElements); 3] = [
            ("COMPRESSED_DATA", |_| Storage::Compressed),
            ("GZIP_COMPRESSED_DATA", |_| Storage::Gzipped),
            ("UNCOMPRESSED_DATA", Storage::Plain),
        ];
        for (name, storage) in storages {
            let Some((at, form)) = column(name) else { continue };
            let &[size @ (b'P' | b'Q'), letter, ..] = form else { return Err(wrong(name)) };
            let dtype = number_type(letter).ok_or_else(|| wrong(name))?;
            let (width, element_bytes) = (if size == b'P' { 4 } else { 8 }, dtype.size() as u64);
            lists.push((storage(dtype), ListColumn { at, width, element_bytes }));
        }
        if lists.is_empty() {
            return Err(damaged("it lacks the column COMPRESSED_DATA"));
        }
        let parameter = |name| match column(name) {
            Some((at, form)) => match form.first().copied().and_then(number_type) {
                Some(dtype) => Ok(Some(Parameter::Column { at, dtype })),
                None => Err(wrong(name)),
            },
            None => Ok(header.float(name)?.map(Parameter::Keyword)),
        };
        let (scale, zero, blank) =
            (parameter("ZSCALE")?, parameter("ZZERO")?, parameter("ZBLANK")?);
        let heap = start + heap_start as u64..start + data_bytes;
        Ok(Self { start, rows, row_bytes, heap, lists, scale, zero, blank })
    }

    /// How the tile of this row is stored, and where in the file.
    pub(super) fn locate(&self, row: &[u8]) -> Result<(Storage, Range<u64>)> {
        for &(storage, ListColumn { at, width, element_bytes }) in &self.lists {
            let [len, offset] = [at, at + width].map(|at| unsigned(&row[at..][..width]));
            if len > 0 {
                let start = self.heap.start.saturating_add(offset);
                let end = start.saturating_add(len.saturating_mul(element_bytes));
                if end > self.heap.end {
                    return Err(Error::input("it is damaged (it lies outside its HDU)"));
                }
                return Ok((storage, start..end));
            }
        }
        Err(Error::input("it is damaged (it has no data)"))
    }
}

fn unsigned(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

impl Parameter {
    pub(super) fn of_row(self, row: &[u8]) -> f64 {
        match self {
            Self::Keyword(value) => value,
            Self::Column { at, dtype } => match (dtype, unsigned(&row[at..][..dtype.size()])) {
                (DType::F64, bits) => f64::from_bits(bits),
                (DType::F32, bits) => f32::from_bits(bits as u32).into(),
                (DType::I16, bits) => (bits as i16).into(),
                (DType::I32, bits) => (bits as i32).into(),
                (_, bits) => bits as i64 as f64,
            },
        }
    }
}
