//! The header of a classic netCDF file: its dimensions, attributes and variables, and where those lie.

use crate::array::{DType, Numbers, c_strides, checked_bytes};
use crate::error::{Error, Result};
use crate::source::formats::header_reader::{HeaderReader, check_length};
use crate::source::storage::flat::Fixup;
use crate::source::storage::input_file::InputFile;

const MAX_HEADER_BYTES: u64 = 64 << 20;
/// Of dimensions, attributes, variables and their axes, all together.
const MAX_ENTRIES: u64 = 1 << 20;
// A dimension's name is copied for each axis along it. netCDF's own limits are 256 and 1024.
const MAX_NAME_BYTES: usize = 1024;
const MAX_VARIABLE_AXES: usize = 1024;

// The tags of the lists.
const DIMENSIONS: u64 = 10;
const VARIABLES: u64 = 11;
const ATTRIBUTES: u64 = 12;

/// `None` stands for characters.
type Element = Option<DType>;

pub(super) struct Header {
    pub dimensions: Vec<Dimension>,
    pub attributes: Vec<Attribute>,
    pub variables: Vec<Variable>,
    /// From one record to the next.
    record_bytes: usize,
}

pub(super) struct Dimension {
    pub name: String,
    len: usize,
    pub is_of_records: bool,
}

pub(super) struct Attribute {
    pub name: String,
    element: Element,
    /// In this machine's byte order.
    bytes: Vec<u8>,
}

pub(super) struct Variable {
    pub name: String,
    /// Their numbers in the header's list.
    pub dimensions: Vec<usize>,
    pub attributes: Vec<Attribute>,
    pub element: Element,
    pub offset: u64,
}

pub(in crate::source) fn is_netcdf(start: &[u8]) -> bool {
    matches!(start, [b'C', b'D', b'F', 1 | 2 | 5, ..])
}

fn damaged(problem: impl std::fmt::Display) -> Error {
    Error::input(format!("its netCDF header is damaged: {problem}"))
}

impl Header {
    pub(super) fn read(file: &InputFile) -> Result<Self> {
        let mut reader = HeaderReader::new(file)?;
        let version = reader.bytes(4)?[3];
        let (count_bytes, offset_bytes) =
            (if version == 5 { 8 } else { 4 }, if version == 1 { 4 } else { 8 });
        let mut parser = Parser { reader, count_bytes, offset_bytes, entries: 0 };
        let records = parser.count()?;
        // A writer that cannot go back in its stream leaves the count to the reader.
        let is_streamed = records == u64::MAX >> (64 - 8 * count_bytes);
        let dimensions = parser.list(DIMENSIONS, Parser::dimension)?;
        let attributes = parser.list(ATTRIBUTES, Parser::attribute)?;
        let variables = parser.list(VARIABLES, |it| it.variable(&dimensions))?;
        let mut header = Self { dimensions, attributes, variables, record_bytes: 0 };
        let (start, len) = (parser.reader.position(), parser.reader.file_len());
        header.lay_out((!is_streamed).then_some(records), start..len, file)?;
        Ok(header)
    }

    /// Sizes come from the shapes, since the stated ones overflow at 4 GiB.
    fn lay_out(
        &mut self,
        records: Option<u64>,
        body: std::ops::Range<u64>,
        file: &InputFile,
    ) -> Result<()> {
        let mut slabs = Vec::new();
        for variable in &self.variables {
            let skipped = usize::from(self.has_records(variable));
            let lengths = &self.shape(variable)[skipped..];
            let bytes = checked_bytes(lengths, variable.dtype().size());
            let bytes =
                bytes.ok_or_else(|| damaged(format!("'{}' is too large", variable.name)))?;
            slabs.push((variable.offset, bytes as u64, skipped == 1));
        }
        let in_records = Vec::from_iter(slabs.iter().filter(|it| it.2));
        let record_bytes = match in_records[..] {
            // Only records of several variables are padded.
            [only] => only.1,
            _ => in_records
                .iter()
                .fold(0_u64, |sum, it| sum.saturating_add(it.1.next_multiple_of(4))),
        };
        let first = in_records.iter().map(|it| it.0).min();
        let records = records.unwrap_or_else(|| {
            first.map_or(0, |first| body.end.saturating_sub(first).div_ceil(record_bytes))
        });
        let mut total = body.start;
        for (variable, &(offset, bytes, has_records)) in self.variables.iter().zip(&slabs) {
            let count = if has_records { records } else { 1 };
            let Some(last) = count.checked_sub(1) else { continue };
            if offset < body.start {
                return Err(damaged(format!("'{}' starts inside it", variable.name)));
            }
            let end =
                last.saturating_mul(record_bytes).saturating_add(offset).saturating_add(bytes);
            file.check_limit(end)?;
            check_length(body.end, end)?;
            total = total.saturating_add(count.saturating_mul(bytes));
        }
        // Otherwise a small file could give the same labels so often that they fill the memory.
        if total > body.end {
            return Err(damaged("its variables overlap"));
        }
        self.record_bytes = record_bytes as usize;
        let of_records = self.dimensions.iter_mut().filter(|it| it.is_of_records);
        of_records.for_each(|it| it.len = records as usize);
        Ok(())
    }

    fn has_records(&self, variable: &Variable) -> bool {
        variable.dimensions.first().is_some_and(|&it| self.dimensions[it].is_of_records)
    }

    pub(super) fn shape(&self, variable: &Variable) -> Vec<usize> {
        variable.dimensions.iter().map(|&it| self.dimensions[it].len).collect()
    }

    pub(super) fn strides(&self, variable: &Variable) -> Vec<usize> {
        let mut strides = c_strides(&self.shape(variable), variable.dtype().size());
        if self.has_records(variable) {
            strides[0] = self.record_bytes;
        }
        strides
    }
}

impl Variable {
    /// Characters are bytes.
    pub(super) fn dtype(&self) -> DType {
        self.element.unwrap_or(DType::U8)
    }

    pub(super) fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|it| it.name == name)
    }
}

impl Attribute {
    pub(super) fn text(&self) -> Option<String> {
        let text =
            || String::from_utf8_lossy(self.bytes.split(|&it| it == 0).next().unwrap_or(&[]));
        self.element.is_none().then(|| text().trim().to_owned())
    }

    pub(super) fn numbers(&self) -> Option<Numbers> {
        const MOST: usize = 256;
        let dtype = self.element.filter(|it| self.bytes.len() <= MOST * it.size())?;
        Some(Numbers::of_elements(dtype, &self.bytes))
    }
}

struct Parser<'a> {
    reader: HeaderReader<'a>,
    count_bytes: usize,
    offset_bytes: usize,
    entries: u64,
}

impl Parser<'_> {
    fn count(&mut self) -> Result<u64> {
        self.reader.number(self.count_bytes)
    }

    /// A count, and so many entries.
    fn several<T>(&mut self, mut entry: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let count = self.count()?;
        self.entries = self.entries.saturating_add(count);
        if self.entries > MAX_ENTRIES {
            return Err(Error::input(format!(
                "its netCDF header has more than the limit of {MAX_ENTRIES} entries"
            )));
        }
        (0..count).map(|_| entry(self)).collect()
    }

    fn list<T>(&mut self, tag: u64, entry: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let place = self.reader.position();
        match self.reader.number(4)? {
            found if found == tag => self.several(entry),
            0 if self.count()? == 0 => Ok(Vec::new()),
            _ => Err(damaged(format!("no list starts at byte {place}"))),
        }
    }

    /// A count, so many elements of `size` bytes, and padding.
    fn elements(&mut self, size: usize) -> Result<Vec<u8>> {
        let len = self.count()?.saturating_mul(size as u64);
        if self.reader.position().saturating_add(len) > MAX_HEADER_BYTES {
            return Err(Error::input("its netCDF header is past the limit of 64 MiB"));
        }
        Ok(self.reader.bytes(len.next_multiple_of(4) as usize)?[..len as usize].to_vec())
    }

    fn name(&mut self) -> Result<String> {
        let bytes = self.elements(1)?;
        if bytes.len() > MAX_NAME_BYTES {
            return Err(damaged(format!("a name is past the limit of {MAX_NAME_BYTES} bytes")));
        }
        Ok(String::from_utf8_lossy(&bytes).trim_end_matches('\0').to_owned())
    }

    fn element(&mut self) -> Result<Element> {
        Ok(Some(match self.reader.number(4)? {
            1 => DType::I8,
            2 => return Ok(None),
            3 => DType::I16,
            4 => DType::I32,
            5 => DType::F32,
            6 => DType::F64,
            7 => DType::U8,
            8 => DType::U16,
            9 => DType::U32,
            10 => DType::I64,
            11 => DType::U64,
            code => return Err(damaged(format!("there is no type {code}"))),
        }))
    }

    fn dimension(&mut self) -> Result<Dimension> {
        let (name, len) = (self.name()?, self.count()? as usize);
        Ok(Dimension { name, len, is_of_records: len == 0 })
    }

    fn attribute(&mut self) -> Result<Attribute> {
        let (name, element) = (self.name()?, self.element()?);
        let dtype = element.unwrap_or(DType::U8);
        let mut bytes = self.elements(dtype.size())?;
        Fixup::new(dtype, true).apply(&mut bytes);
        Ok(Attribute { name, element, bytes })
    }

    fn variable(&mut self, known: &[Dimension]) -> Result<Variable> {
        let (name, dimensions) = (self.name()?, self.several(|it| Ok(it.count()? as usize))?);
        if dimensions.len() > MAX_VARIABLE_AXES {
            return Err(damaged(format!("'{name}' is past the limit of {MAX_VARIABLE_AXES} axes")));
        }
        let is_sound = |(axis, &number): (usize, &usize)| {
            known.get(number).is_some_and(|it| axis == 0 || !it.is_of_records)
        };
        if !dimensions.iter().enumerate().all(is_sound) {
            return Err(damaged(format!("'{name}' has a dimension that it cannot have")));
        }
        let (attributes, element) = (self.list(ATTRIBUTES, Self::attribute)?, self.element()?);
        let (_size, offset) = (self.count()?, self.reader.number(self.offset_bytes)?);
        Ok(Variable { name, dimensions, attributes, element, offset })
    }
}
