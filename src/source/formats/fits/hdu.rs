//! A file is a row of HDUs, each a header and its data.

use super::header::{BLOCK_BYTES, Header, damaged};
use crate::array::{DType, checked_bytes};
use crate::error::{Context, Error, Result};
use crate::source::storage::flat::read_exactly;
use crate::source::storage::input_file::InputFile;

const MAX_HDUS: usize = 1 << 16;
const FIRST_KEYWORDS: [&[u8; 8]; 2] = [b"XTENSION", b"SIMPLE  "];

#[derive(Clone, PartialEq)]
pub(super) enum Kind {
    Empty,
    Image,
    /// An image in compressed tiles, which are the rows of a table.
    Tiled,
    Table,
    RandomGroups,
    /// An extension of this type.
    Other(String),
}

impl Kind {
    pub(super) fn is_image(&self) -> bool {
        matches!(self, Self::Image | Self::Tiled)
    }
}

pub(super) struct Hdu {
    pub number: usize,
    pub start: u64,
    pub header: Header,
    pub kind: Kind,
    /// An image's, or else the count of rows or groups.
    pub shape: Vec<usize>,
    /// That of an image, as `BITPIX` gives it.
    pub stored: DType,
    pub data_bytes: u64,
}

impl Hdu {
    /// Checks that all its data is there, but for the padding, which some writers leave out.
    pub(super) fn read(file: &InputFile, number: usize, start: u64) -> Result<Self> {
        let header = Header::read(file, start)?;
        if header.text("SIMPLE") == Some("F") {
            return Err(Error::input(
                "it says that it departs from the FITS standard (SIMPLE = F); describe it as raw \
                 binary, as in 'FILE::type=>i2,shape=256x256,offset=2880'",
            ));
        }
        let (mut stored, mut shape) = (type_of(&header, "BITPIX")?, header.shape("NAXIS")?);
        let has_groups = header.is_true("GROUPS") && shape.pop_if(|len| *len == 0).is_some();
        let (further, groups) =
            (header.count("PCOUNT", Some(0))?, header.count("GCOUNT", Some(1))?);
        let data_bytes = checked_bytes(&shape, 1)
            .map(|len| if shape.is_empty() { 0 } else { len })
            .and_then(|len| len.checked_add(further)?.checked_mul(groups.max(1)))
            .and_then(|len| checked_bytes(&[len], stored.size()))
            .ok_or_else(|| damaged("its data would be past the limit of 8 EiB"))?
            as u64;
        file.check_holds(header.end.saturating_add(data_bytes))?;
        let kind = match header.text("XTENSION") {
            _ if has_groups => Kind::RandomGroups,
            None | Some("IMAGE" | "IUEIMAGE") => Kind::Image,
            Some("BINTABLE" | "A3DTABLE") if header.is_true("ZIMAGE") => Kind::Tiled,
            Some("BINTABLE" | "A3DTABLE" | "TABLE") => Kind::Table,
            Some(other) => Kind::Other(other.to_owned()),
        };
        match kind {
            Kind::Tiled => {
                (stored, shape) = (type_of(&header, "ZBITPIX")?, header.shape("ZNAXIS")?)
            }
            Kind::Table => shape.truncate(1),
            Kind::RandomGroups => shape = vec![groups],
            _ => {}
        }
        let is_empty = kind.is_image() && (shape.is_empty() || shape.contains(&0));
        let kind = if is_empty { Kind::Empty } else { kind };
        Ok(Self { number, start, header, kind, shape, stored, data_bytes })
    }

    fn end(&self) -> u64 {
        self.header.end + self.data_bytes.next_multiple_of(BLOCK_BYTES)
    }
}

fn type_of(header: &Header, keyword: &str) -> Result<DType> {
    match header.integer(keyword)? {
        Some(8) => Ok(DType::U8),
        Some(16) => Ok(DType::I16),
        Some(32) => Ok(DType::I32),
        Some(64) => Ok(DType::I64),
        Some(-32) => Ok(DType::F32),
        Some(-64) => Ok(DType::F64),
        Some(other) => Err(damaged(format!("{keyword} is {other}, which is no type"))),
        None => Err(damaged(format!("it lacks {keyword}"))),
    }
}

/// All HDUs in their order, up to the first that cannot be read.
pub(super) fn hdus(file: &InputFile) -> impl Iterator<Item = Result<Hdu>> {
    let mut next = Some(0);
    (0..).map_while(move |number| {
        let found = match next.take()? {
            0 => Hdu::read(file, 0, 0),
            start => extension(file, number, start)
                .with_context(|| format!("HDU {number}"))
                .transpose()?,
        };
        next = found.as_ref().ok().map(Hdu::end);
        Some(found)
    })
}

/// `None` at the end of the file, and where something else follows the last HDU, which is allowed.
fn extension(file: &InputFile, number: usize, start: u64) -> Result<Option<Hdu>> {
    let mut keyword = [0; 8];
    let keyword = &mut keyword[..file.len()?.saturating_sub(start).min(8) as usize];
    read_exactly(file, start, keyword)?;
    if keyword.is_empty() || !FIRST_KEYWORDS.iter().any(|it| it.starts_with(keyword)) {
        return Ok(None);
    }
    if number >= MAX_HDUS {
        return Err(Error::input(format!("it is past the limit of {MAX_HDUS} HDUs")));
    }
    Hdu::read(file, number, start).map(Some)
}
