//! From the stored bytes of one tile to its values.

use hcompress::read::HCDecoder;

use super::hdu::Hdu;
use super::header::{Header, damaged};
use super::quantised::Quantisation;
use super::table::{Parameter, Storage, TileTable};
use super::{not_read, rice, values};
use crate::array::{Buffer, DType, bytes_of, constant_bytes, convert, elements, elements_mut};
use crate::error::{Error, Result};
use crate::source::codecs::{Codec, Workspace, unshuffle};
use crate::source::description::values::limits;
use crate::source::storage::flat::Fixup;

/// The standard has only 16 and 32.
const MAX_BLOCK_LEN: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
enum Compression {
    None,
    Gzip,
    ShuffledGzip,
    Rice { block_len: usize, dtype: DType },
    Hcompress { is_smoothed: bool },
}

pub(super) struct TileDecoder {
    compression: Compression,
    /// As `ZBITPIX` gives it.
    dtype: DType,
    quantisation: Option<Quantisation>,
    /// What marks undefined integers in each tile, and in the image, where those may differ.
    blanks: Option<(Parameter, Vec<u8>)>,
}

pub(super) struct StoredTile<'a> {
    pub number: usize,
    pub row: &'a [u8],
    pub storage: Storage,
    /// Its own are the first `len`.
    pub bytes: &'a [u8],
    pub len: usize,
}

/// A tile's numbers on their way, as they are stored and as 32-bit integers.
pub(super) type TileBuffers = [Buffer; 2];

impl Compression {
    fn of(hdu: &Hdu) -> Result<Self> {
        match hdu.header.text("ZCMPTYPE").ok_or_else(|| damaged("it lacks ZCMPTYPE"))? {
            "NOCOMPRESS" => Ok(Self::None),
            "GZIP_1" => Ok(Self::Gzip),
            "GZIP_2" => Ok(Self::ShuffledGzip),
            "RICE_1" | "RICE_ONE" => {
                let block_len = setting(&hdu.header, "BLOCKSIZE", 32)?;
                match (block_len, setting(&hdu.header, "BYTEPIX", 4)?) {
                    (1..=MAX_BLOCK_LEN, size @ (1 | 2 | 4)) => {
                        Ok(Self::Rice { block_len, dtype: integer_of(size) })
                    }
                    (_, size) => Err(damaged(format!(
                        "Rice's code has no blocks of {block_len} values of {size} bytes"
                    ))),
                }
            }
            "HCOMPRESS_1" => {
                Ok(Self::Hcompress { is_smoothed: setting(&hdu.header, "SMOOTH", 0)? > 0 })
            }
            other => Err(not_read(hdu, &format!("an image in tiles of {other}"))),
        }
    }
}

fn setting(header: &Header, name: &str, default: usize) -> Result<usize> {
    let mut names = (1..).map_while(|number| header.text(&format!("ZNAME{number}")));
    let Some(at) = names.position(|it| it.eq_ignore_ascii_case(name)) else { return Ok(default) };
    let keyword = format!("ZVAL{}", at + 1);
    match header.text(&keyword) {
        Some(flag @ ("T" | "F")) => Ok((flag == "T").into()),
        _ => header.count(&keyword, None),
    }
}

fn integer_of(size: usize) -> DType {
    match size {
        1 => DType::U8,
        2 => DType::I16,
        4 => DType::I32,
        _ => DType::I64,
    }
}

impl TileDecoder {
    pub(super) fn new(hdu: &Hdu, table: &TileTable) -> Result<Self> {
        let (compression, dtype) = (Compression::of(hdu)?, hdu.stored);
        let (mut quantisation, mut blanks) = (None, None);
        if dtype.is_float() {
            quantisation = Quantisation::of(&hdu.header, table)?;
        } else if table.scale.is_some() {
            return Err(not_read(hdu, "an image of integers whose tiles have scales of their own"));
        } else if let (Some(own), Ok(Some(blank))) = (table.blank, values::blank(hdu))
            && !matches!(own, Parameter::Keyword(it) if it == blank as f64)
        {
            let mut bytes = blank.to_be_bytes()[8 - dtype.size()..].to_vec();
            Fixup::new(dtype, true).apply(&mut bytes);
            blanks = Some((own, bytes));
        }
        Ok(Self { compression, dtype, quantisation, blanks })
    }

    /// The most bytes that a value has in a tile. Old writers widened small integers.
    pub(super) fn widest(&self) -> usize {
        self.dtype.size().max(size_of::<i32>())
    }

    /// What decoding puts in its buffers and the workspace, for each value of a tile.
    pub(super) fn scratch_per_value(&self) -> usize {
        match self.compression {
            Compression::Rice { dtype, .. } if dtype == self.dtype => 0,
            // The library copies the values once, and has room of its own for a part of them.
            Compression::Hcompress { .. } => 16 + self.widest(),
            _ => 2 * self.widest(),
        }
    }

    /// Fills `target` with native elements of the type that `ZBITPIX` gives.
    pub(super) fn decode(
        &self,
        tile: &StoredTile<'_>,
        target: &mut [u8],
        [numbers, levels]: &mut TileBuffers,
        work: &mut Workspace,
    ) -> Result<()> {
        let (count, source) = (target.len() / self.dtype.size(), (tile.bytes, tile.len));
        let (compression, quantisation) = match tile.storage {
            Storage::Compressed => (self.compression, self.quantisation.as_ref()),
            Storage::Gzipped => (Compression::Gzip, None),
            Storage::Plain(_) => (Compression::None, None),
        };
        let (dtype, numbers) = match compression {
            Compression::Rice { block_len, dtype } if dtype == self.dtype => {
                rice::decode(source, block_len, (dtype.size(), target))?;
                self.mark_blanks(tile.row, target);
                return Ok(());
            }
            Compression::Rice { block_len, dtype } => {
                rice::decode(
                    source,
                    block_len,
                    (dtype.size(), numbers.reuse(count * dtype.size())),
                )?;
                (dtype, &**numbers)
            }
            Compression::Hcompress { is_smoothed } => {
                let values = hcompress(&tile.bytes[..tile.len], is_smoothed, count, numbers)?;
                if !self.dtype.is_float() {
                    // What is lossy may overshoot the type's range.
                    let [least, most] = limits(self.dtype)
                        .map(|it| it.clamp(i32::MIN.into(), i32::MAX.into()) as i32);
                    values.iter_mut().for_each(|it| *it = (*it).clamp(least, most));
                }
                (DType::I32, bytes_of(values))
            }
            _ => {
                let room = numbers.reuse(count * self.widest());
                let size = unpack(compression, &tile.bytes[..tile.len], count, room, work)?;
                let dtype = match tile.storage {
                    Storage::Plain(dtype) if dtype.size() == size => dtype,
                    Storage::Plain(_) => return Err(wrong_length(size * count, count)),
                    _ if self.dtype.is_float() && quantisation.is_none() && size >= 4 => {
                        if size == 4 { DType::F32 } else { DType::F64 }
                    }
                    _ => integer_of(size),
                };
                Fixup::new(dtype, true).apply(&mut room[..count * size]);
                (dtype, &room[..count * size])
            }
        };
        let Some(quantisation) = quantisation else {
            convert(dtype, numbers, self.dtype, target)?;
            self.mark_blanks(tile.row, target);
            return Ok(());
        };
        if dtype != DType::I32 {
            convert(dtype, numbers, DType::I32, levels.reuse(count * size_of::<i32>()))?;
        }
        let levels = elements(if dtype == DType::I32 { numbers } else { levels });
        quantisation.restore((tile.number, tile.row), levels, (self.dtype, target));
        Ok(())
    }

    fn mark_blanks(&self, row: &[u8], values: &mut [u8]) {
        if let Some((own, blank)) = &self.blanks
            && let Ok(own) = constant_bytes(own.of_row(row), self.dtype)
        {
            let undefined = values.chunks_exact_mut(blank.len()).filter(|it| **it == *own);
            undefined.for_each(|it| it.copy_from_slice(blank));
        }
    }
}

fn hcompress<'a>(
    source: &[u8],
    is_smoothed: bool,
    count: usize,
    room: &'a mut Buffer,
) -> Result<&'a mut [i32]> {
    // The library works in 64 bits, and leaves values of 32 at the start.
    let wide = elements_mut(room.reuse(count * size_of::<i64>()));
    match HCDecoder::new().read64(source, is_smoothed.into(), wide) {
        Ok((rows, columns, _)) if rows * columns == count => Ok(&mut elements_mut(room)[..count]),
        _ => Err(Error::input("it is damaged (it is not valid HCOMPRESS)")),
    }
}

/// Puts `count` big-endian numbers at the start of `room`. Only their length tells their size, which
/// it returns.
fn unpack(
    compression: Compression,
    source: &[u8],
    count: usize,
    room: &mut [u8],
    work: &mut Workspace,
) -> Result<usize> {
    let copy = |stored: &mut [u8]| {
        stored.copy_from_slice(source);
        Ok(())
    };
    let codec = if compression == Compression::None { Codec::Identity } else { Codec::Gzip };
    let len = codec.decode_stored(source.len() as u64, copy, room, work)?;
    let size = len / count;
    if size * count != len || !size.is_power_of_two() {
        return Err(wrong_length(len, count));
    }
    if compression == Compression::ShuffledGzip {
        work.stored.reuse(len).copy_from_slice(&room[..len]);
        unshuffle(size, &work.stored, &mut room[..len]);
    }
    Ok(size)
}

fn wrong_length(bytes: usize, count: usize) -> Error {
    Error::input(format!("it is damaged (it gives {bytes} bytes for {count} values)"))
}
