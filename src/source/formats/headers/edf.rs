//! The ESRF's data format: each image after a text, `{ Key = value ; ... }`.

use std::collections::HashMap;

use super::blocks::{Blocks, ImageKind, text_before};
use super::encoded::Coding;
use crate::array::{DType, MAX_AXES, Numbers};
use crate::error::{Error, Result};
use crate::source::Declared;
use crate::source::codecs::NumberType;
use crate::source::description::axes::Spacing;
use crate::source::storage::input_file::InputFile;

const ENDS_OF_TEXT: [&[u8]; 2] = [b"}\n", b"}\r\n"];
/// The format's own programs take a `Dummy` that is this near to 0 for none.
const LEAST_DUMMY: f64 = 0.1;

/// A header's values by their keys, which are in lower case.
#[derive(Default)]
struct Keys(HashMap<String, String>);

/// JSON and d*TREK's headers begin with a brace too.
pub(super) fn is_edf(start: &[u8]) -> bool {
    let Some(text) = start.trim_ascii_start().strip_prefix(b"{") else { return false };
    let keys = Keys::of(&String::from_utf8_lossy(text));
    let is_usual = |key: &String| {
        key.starts_with("edf_") || ["headerid", "byteorder", "datatype", "dim_1"].contains(&&**key)
    };
    keys.0.keys().any(is_usual)
}

pub(super) fn read(file: &InputFile, len: u64) -> Result<Blocks> {
    let (mut blocks, mut general, mut offset) = (Blocks::new("edf", len), None, 0);
    while offset < len && (blocks.is_empty() || !file.has_no_stated_len()) {
        let next = add_block(file, offset..len, &mut general, &mut blocks);
        offset = next.map_err(|it| blocks.in_next(it))?;
    }
    if blocks.is_empty() {
        return Err(Error::input("it is truncated: it has no image after its general header"));
    }
    Ok(blocks)
}

/// Returns where the block ends. A file may begin with a `general` header, which holds for all images.
fn add_block(
    file: &InputFile,
    rest: std::ops::Range<u64>,
    general: &mut Option<Keys>,
    blocks: &mut Blocks,
) -> Result<u64> {
    let (text, start) = text_before(&ENDS_OF_TEXT, file, rest.clone())?;
    let (mut keys, start) = match (text.trim_start_matches(is_padding).strip_prefix('{'), start) {
        (Some(text), Some(start)) => (Keys::of(text), start),
        (Some(_), None) => return Err(Error::input("it is truncated: it ends within a header")),
        (None, None) if text.chars().all(is_padding) => return Ok(rest.end),
        (None, _) => return Err(damaged(format!("none begins at byte {}", rest.start))),
    };
    let stated = keys.number("edf_binarysize")?.or(keys.number("size")?);
    if rest.start == 0 && keys.get("edf_dataformatversion").is_some() && stated.unwrap_or(0) == 0 {
        *general = Some(keys.that_matter_for_all());
        return Ok(start);
    }
    for (key, value) in general.iter().flat_map(|it| &it.0) {
        keys.0.entry(key.clone()).or_insert_with(|| value.clone());
    }
    let kind = keys.image(stated)?;
    let len = match stated {
        Some(len) => len,
        None if kind.coding == Coding::Plain => kind.bytes()? as u64,
        None => return Err(damaged("it has no Size")),
    };
    blocks.add(kind, start, len).map(|()| start.saturating_add(len))
}

fn is_padding(letter: char) -> bool {
    letter.is_whitespace() || letter == '\0'
}

fn damaged(reason: impl std::fmt::Display) -> Error {
    Error::input(format!("its EDF header is damaged: {reason}"))
}

fn not_read(what: impl std::fmt::Display) -> Error {
    Error::input(format!(
        "it is an EDF file with {what}, which shardwise does not read; in Python, pass \
         fabio.open(FILE).data as the input"
    ))
}

impl Keys {
    fn of(text: &str) -> Self {
        let pairs = text.split(';').filter_map(|line| line.split_once('='));
        let own = |(key, value): (&str, &str)| {
            // A line before the key may lack its semicolon.
            let key = key.trim_matches(is_padding).lines().next_back().unwrap_or_default();
            (key.trim().to_ascii_lowercase(), value.trim_matches(is_padding).to_owned())
        };
        Self(pairs.map(own).collect())
    }

    /// Each image gets a copy of these, so they are few and short.
    fn that_matter_for_all(mut self) -> Self {
        const LONGEST: usize = 64;
        let named = ["byteorder", "datatype", "compression", "dummy", "ddummy", "datavalueoffset"];
        let numbered = (1..=MAX_AXES).flat_map(|it| [format!("dim_{it}"), format!("psize_{it}")]);
        let keys = named.map(str::to_owned).into_iter().chain(numbered);
        Self(
            keys.filter_map(|it| self.0.remove_entry(&it))
                .filter(|it| it.1.len() <= LONGEST)
                .collect(),
        )
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|it| !it.is_empty())
    }

    fn number(&self, key: &str) -> Result<Option<u64>> {
        // Some programs write a whole number as a float.
        let whole = |text: &str| Numbers::parse(text)?.values()[0].integer()?.try_into().ok();
        let parse = |text| whole(text).ok_or_else(|| damaged(format!("its {key} is no count")));
        self.get(key).map(parse).transpose()
    }

    /// A unit may follow it.
    fn float(&self, key: &str) -> Option<f64> {
        self.get(key)?.split_whitespace().next()?.parse().ok()
    }

    /// `stated` is the count of its bytes.
    fn image(&self, stated: Option<u64>) -> Result<ImageKind> {
        if self.get("edf_binaryfilename").is_some() {
            return Err(not_read("its values in another file"));
        }
        let mut shape = Vec::new();
        while let Some(len) = self.number(&format!("dim_{}", shape.len() + 1))? {
            shape.insert(0, len as usize);
            crate::source::input::check_shape(&shape, 8)?;
        }
        if shape.is_empty() {
            return Err(damaged("it has no Dim_1"));
        }
        let coding = match &*self.get("compression").unwrap_or("none").to_lowercase() {
            name if name.starts_with("no") || name == "uncompressed" => Coding::Plain,
            name if name.starts_with("gzip") => Coding::Gzip,
            "z" | "zlib" | "zcompression" => Coding::Zlib,
            name => return Err(not_read(format!("the compression '{name}'"))),
        };
        let count = shape.iter().product::<usize>() as u64;
        let dtype = self.dtype(coding == Coding::Plain && stated == Some(8 * count))?;
        let big_endian = match &*self.get("byteorder").unwrap_or_default().to_lowercase() {
            order if order.starts_with("low") || dtype.size() == 1 => false,
            order if order.starts_with("high") => true,
            _ => return Err(damaged("its ByteOrder is neither LowByteFirst nor HighByteFirst")),
        };
        let spacing = |(name, key)| Spacing::new(name, self.float(key)?, "m");
        let spacings = [('y', "psize_2"), ('x', "psize_1")].map(spacing);
        Ok(ImageKind {
            number: NumberType { dtype, big_endian },
            spacings: spacings[2 - shape.len().min(2)..].to_vec(),
            shape,
            coding,
            values: self.values(dtype)?,
            is_ancillary: self.get("edf_datablockid").is_some_and(|it| it.contains(".Error")),
        })
    }

    fn dtype(&self, has_eight_bytes_each: bool) -> Result<DType> {
        let name = self.get("datatype").ok_or_else(|| damaged("it has no DataType"))?;
        Ok(match &*name.to_lowercase() {
            "signedbyte" | "signed8" => DType::I8,
            "unsignedbyte" | "unsigned8" => DType::U8,
            "signedshort" | "signed16" => DType::I16,
            "unsignedshort" | "unsignedshortinteger" | "unsigned16" => DType::U16,
            // Some writers mean the `long` of their own machine.
            "signedlong" if has_eight_bytes_each => DType::I64,
            "unsignedlong" if has_eight_bytes_each => DType::U64,
            "signedinteger" | "signedlong" | "signed32" => DType::I32,
            "unsignedinteger" | "unsignedlong" | "unsigned32" => DType::U32,
            "signed64" => DType::I64,
            "unsigned64" => DType::U64,
            "floatvalue" | "float" | "floatieee32" | "float32" => DType::F32,
            "doublevalue" | "double" | "floatieee64" | "doubleieee64" => DType::F64,
            _ => return Err(not_read(format!("values of the type '{name}'"))),
        })
    }

    /// A value is missing if it lies within `DDummy` of `Dummy`, once the offset has been added.
    fn values(&self, dtype: DType) -> Result<Declared> {
        let mut declared = Declared::default();
        let offset = self.float("datavalueoffset").unwrap_or(0.0);
        if offset != 0.0 {
            declared.problem = declared.add("add_offset", Some(Numbers::floats([offset]))).err();
        }
        let reach = self.float("ddummy").filter(|&it| it > 0.0).unwrap_or(0.0);
        let is_in_use = |dummy: &f64| dummy.is_nan() || dummy.abs() > reach.max(LEAST_DUMMY);
        let Some(dummy) = self.float("dummy").filter(is_in_use).map(|it| it - offset) else {
            return Ok(declared);
        };
        let (mut mark, mut band) = (dummy, [dummy - reach, dummy + reach]);
        if !dtype.is_float() {
            (mark, band) = (dummy.round(), [band[0].ceil(), band[1].floor()]);
        }
        if mark.is_nan() || (band[0]..=band[1]).contains(&mark) {
            // The text has all the digits of an integer that a float would round.
            let exact = self.get("dummy").filter(|_| offset == 0.0 && mark == dummy);
            let mark = exact.and_then(Numbers::parse).unwrap_or(Numbers::floats([mark]));
            declared.add("_FillValue", Some(mark))?;
            declared.missing_range = (band[0] < band[1]).then_some(band);
        }
        Ok(declared)
    }
}
