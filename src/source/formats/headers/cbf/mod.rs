//! The Crystallographic Binary File: a text in CIF, in which each image follows a header in MIME.

mod cif;

use cif::Cif;

use super::blocks::{Blocks, ImageKind, text_before};
use super::encoded::Coding;
use crate::array::{DType, checked_bytes};
use crate::error::{Error, Result};
use crate::source::codecs::NumberType;
use crate::source::storage::input_file::InputFile;

const MAGIC: &[u8] = b"###CBF";
const BOUNDARY: &str = "--CIF-BINARY-FORMAT-SECTION--";
const START_OF_IMAGE: &[u8] = b"\x0c\x1a\x04\xd5";
/// The end of one section and the header of another take more.
const MOST_CLOSING_BYTES: u64 = 64;
const DIMENSIONS: [&str; 3] = ["Third", "Second", "Fastest"];

/// The header of a binary section.
struct Mime<'t>(&'t str);

pub(super) fn is_cbf(start: &[u8]) -> bool {
    start.get(..MAGIC.len()).is_some_and(|it| it.eq_ignore_ascii_case(MAGIC))
}

pub(super) fn read(file: &InputFile, len: u64) -> Result<Blocks> {
    let first = text_before(&[START_OF_IMAGE], file, 0..len)?;
    let cif = Cif::of(first.0.split(BOUNDARY).next().unwrap_or_default());
    let (mut blocks, mut later) = (Blocks::new("cbf", len), None);
    loop {
        let (text, start) = later.as_ref().unwrap_or(&first);
        let end = add_section(text, *start, &cif, &mut blocks).map_err(|it| blocks.in_next(it))?;
        match end {
            _ if file.has_no_stated_len() => return Ok(blocks),
            Some((end, padding)) if len - end > padding.saturating_add(MOST_CLOSING_BYTES) => {
                later = Some(text_before(&[START_OF_IMAGE], file, end..len)?);
            }
            _ => return Ok(blocks),
        }
    }
}

/// Returns where its image ends and how much padding follows, unless the text is the file's end.
fn add_section(
    text: &str,
    start: Option<u64>,
    cif: &Cif<'_>,
    blocks: &mut Blocks,
) -> Result<Option<(u64, u64)>> {
    let Some(start) = start else {
        let whole = Mime(text);
        whole.check_is_binary()?;
        return match whole.get("Content-Type") {
            None if !blocks.is_empty() => Ok(None),
            _ => Err(Error::input("it is truncated, or a template: it ends before its image")),
        };
    };
    let mime = Mime(text.rsplit_once(BOUNDARY).ok_or_else(|| damaged("it has no boundary"))?.1);
    let len = mime.number("X-Binary-Size")?.ok_or_else(|| damaged("it has no X-Binary-Size"))?;
    let (kind, len) = (mime.image(cif)?, len as u64);
    if kind.coding == Coding::Plain && len != kind.bytes()? as u64 {
        return Err(damaged("its X-Binary-Size is not that of its shape and type"));
    }
    blocks.add(kind, start, len)?;
    Ok(Some((start + len, mime.number("X-Binary-Size-Padding")?.unwrap_or(0) as u64)))
}

fn damaged(reason: impl std::fmt::Display) -> Error {
    Error::input(format!("its CBF header is damaged: {reason}"))
}

impl Mime<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        let mut fields = self.0.lines().filter_map(|line| line.split_once([':', '=']));
        let (_, value) = fields.find(|(key, _)| key.trim().eq_ignore_ascii_case(name))?;
        Some(value.trim().trim_matches(['"', ';']))
    }

    fn number(&self, name: &str) -> Result<Option<usize>> {
        let parse = |it: &str| it.parse().map_err(|_| damaged(format!("its {name} is no count")));
        self.get(name).map(parse).transpose()
    }

    /// FabIO reads none of these.
    fn not_read(&self, what: impl std::fmt::Display) -> Error {
        let dtype = self.dtype().map_or("TYPE".into(), |it| format!("'{it}'"));
        let columns = self.get("X-Binary-Size-Fastest-Dimension").unwrap_or("COLUMNS");
        Error::input(format!(
            "it is a CBF file with {what}, which shardwise does not read; in Python, run h = \
             pycbf.cbf_handle_struct(); h.read_widefile(b'FILE', pycbf.MSG_DIGEST); \
             h.find_category(b'array_data'); h.find_column(b'data'), and pass \
             numpy.frombuffer(h.get_integerarray_as_string(), {dtype}).reshape(-1, {columns}) as \
             the input"
        ))
    }

    fn check_is_binary(&self) -> Result<()> {
        match self.get("Content-Transfer-Encoding") {
            // The text may have been cut off within the word.
            Some(name) if !"BINARY".starts_with(&name.to_uppercase()) => {
                Err(self.not_read(format!("the encoding '{name}'")))
            }
            _ => Ok(()),
        }
    }

    fn image(&self, cif: &Cif<'_>) -> Result<ImageKind> {
        self.check_is_binary()?;
        let unknown = || self.not_read(format!("values of the type '{}'", self.type_name()));
        let (dtype, shape) = (self.dtype().ok_or_else(unknown)?, self.shape(cif)?);
        // It may stand on the line of the content's type, or on one of its own.
        let text = self.0.to_lowercase();
        let conversion = text.split_once("conversions=").map(|(_, rest)| {
            rest.trim_start_matches(['"', ' ']).split(['"', ';', '\r', '\n']).next().unwrap_or("")
        });
        let coding = match conversion {
            None | Some("x-cbf_none") => Coding::Plain,
            Some("x-cbf_byte_offset") if !dtype.is_float() => Coding::ByteOffset(dtype.size()),
            Some(name) => return Err(self.not_read(format!("the compression '{name}' of {dtype}"))),
        };
        // Steps are little-endian on any machine.
        let big_endian = coding == Coding::Plain
            && self.get("X-Binary-Element-Byte-Order").is_some_and(|it| it.starts_with(['B', 'b']));
        Ok(ImageKind {
            number: NumberType { dtype, big_endian },
            spacings: if shape.len() > 1 { cif.spacings() } else { Vec::new() },
            shape,
            coding,
            values: cif.values(dtype),
            is_ancillary: false,
        })
    }

    fn type_name(&self) -> &str {
        self.get("X-Binary-Element-Type").unwrap_or("unsigned 32-bit integer")
    }

    fn dtype(&self) -> Option<DType> {
        let name = self.type_name().to_lowercase();
        let code = match Vec::from_iter(name.split([' ', '-']))[..] {
            ["signed", bits, "bit", "integer"] => format!("int{bits}"),
            ["unsigned", bits, "bit", "integer"] => format!("uint{bits}"),
            ["signed", bits, "bit", "real", "ieee"] => format!("float{bits}"),
            _ => return None,
        };
        code.parse().ok()
    }

    /// Early writers gave it only in the CIF.
    fn shape(&self, cif: &Cif<'_>) -> Result<Vec<usize>> {
        let lengths = DIMENSIONS.map(|it| self.number(&format!("X-Binary-Size-{it}-Dimension")));
        let count = self.number("X-Binary-Number-of-Elements")?;
        let mut shape =
            lengths.into_iter().filter_map(Result::transpose).collect::<Result<Vec<_>>>()?;
        // CBFlib writes 0 for an axis that there is not.
        shape.retain(|&len| len > 0);
        if shape.is_empty() {
            shape = cif
                .shape()
                .or(count.map(|it| vec![it]))
                .ok_or_else(|| damaged("it has no shape"))?;
        }
        if let [1, _, _] = shape[..] {
            shape.remove(0);
        }
        match count {
            Some(count) if checked_bytes(&shape, 1) != Some(count) => {
                Err(damaged(format!("its dimensions do not make its {count} elements")))
            }
            _ => Ok(shape),
        }
    }
}
