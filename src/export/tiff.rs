//! An uncompressed TIFF whose images lie end to end, so that values can be written in any order.
//! The directories follow them.

use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use serde_json::json;

use super::rescale::Scale;
use crate::array::{DType, Value, shape_text};
use crate::error::{Error, Result};
use crate::option::names::DTYPE;
use crate::output::metadata::LengthUnit;

const VALUES_START: u64 = 64;
/// More than any directory takes.
const DIRECTORY_BYTES: u64 = 512;

/// The types of a tag's value.
const ASCII: u16 = 2;
const SHORT: u16 = 3;
const LONG: u16 = 4;
const RATIONAL: u16 = 5;
const LONG8: u16 = 16;

pub(super) struct PixelSize {
    /// Across, and down.
    pub steps: [f64; 2],
    pub unit: String,
}

pub(super) fn check(shape: &[usize], dtype: DType) -> Result<()> {
    let problem = match shape {
        _ if dtype.is_complex() => format!("TIFF cannot hold {dtype}; write to .npy"),
        _ if dtype == DType::Bool => format!("TIFF cannot hold bool; pass {DTYPE} uint8"),
        [.., rows, columns] if !shape.contains(&0) && rows.max(columns) <= &(u32::MAX as usize) => {
            return Ok(());
        }
        _ => format!("an array of shape {} has no images; write to .npy", shape_text(shape)),
    };
    Err(Error::usage(problem))
}

pub(super) fn warning(dtype: DType) -> Option<String> {
    matches!(dtype, DType::I64 | DType::U64 | DType::F16)
        .then(|| format!("Fiji does not open a TIFF of {dtype}; for that, pass {DTYPE} float32"))
}

/// Writes all but the values, and returns where those start. `nodata` marks the missing ones.
pub(super) fn write_directories(
    mut file: &File,
    shape: &[usize],
    (dtype, nodata): (DType, Option<Value>),
    pixel_size: Option<&PixelSize>,
    scale: Option<&Scale>,
) -> io::Result<u64> {
    let (outer, &[rows, columns]) = shape.split_last_chunk().expect("the shape was checked");
    let (images, image_bytes) =
        (outer.iter().product::<usize>() as u64, (rows * columns * dtype.size()) as u64);
    // tifffile restores the shape from this.
    let mut description = json!({"shape": shape});
    if let Some(PixelSize { steps: [x, y], unit }) = pixel_size {
        (description["pixel_size"], description["unit"]) = (json!([y, x]), json!(unit));
    }
    if let Some(scale) = scale {
        description["rescale"] = json!(scale);
    }
    let description = format!("{description}\0").into_bytes();
    let mut at = (VALUES_START + images * image_bytes).next_multiple_of(8);
    let is_big = at + images * DIRECTORY_BYTES + description.len() as u64 > u32::MAX.into();
    let (width, address_type) = if is_big { (8, LONG8) } else { (4, LONG) };
    let sized = |number: u64| number.to_le_bytes()[..width].to_vec();
    let signature: &[u8] = if is_big { b"II+\0\x08\0\0\0" } else { b"II*\0" };
    file.write_all_at(&[signature, &sized(at)].concat(), 0)?;

    let short = |number: usize| (SHORT, 1, (number as u16).to_le_bytes().to_vec());
    let long = |number: usize| (LONG, 1, (number as u32).to_le_bytes().to_vec());
    let (unit, [across, down]) = pixel_size.and_then(resolution).unwrap_or((1, [[1, 1]; 2]));
    let ratio = |parts: [u32; 2]| (RATIONAL, 1, parts.map(u32::to_le_bytes).concat());
    let sample_format =
        if dtype.is_float() { 3 } else { 1 + usize::from(dtype.is_signed_integer()) };
    let nodata = nodata.map(|value| format!("{value}\0").to_lowercase().into_bytes());
    file.seek(SeekFrom::Start(at))?;
    let mut writer = BufWriter::new(file);
    for image in 0..images {
        let mut tags = vec![
            (256, long(columns)),
            (257, long(rows)),
            (258, short(8 * dtype.size())),
            // No compression, and 0 is black.
            (259, short(1)),
            (262, short(1)),
            // One strip, of one sample for each pixel.
            (273, (address_type, 1, sized(VALUES_START + image * image_bytes))),
            (277, short(1)),
            (278, long(rows)),
            (279, (address_type, 1, sized(image_bytes))),
            (282, ratio(across)),
            (283, ratio(down)),
            (296, short(unit)),
            (339, short(sample_format)),
        ];
        // GDAL_NODATA, which holds for one image only.
        tags.extend(nodata.clone().map(|text| (42113, (ASCII, text.len() as u64, text))));
        if image == 0 {
            tags.insert(5, (270, (ASCII, description.len() as u64, description.clone())));
        }
        let mut directory = sized(tags.len() as u64)[..if is_big { 8 } else { 2 }].to_vec();
        let end = at + (directory.len() + tags.len() * (4 + 2 * width) + width) as u64;
        // Values that do not fit in their entries follow the directory.
        let mut beyond = Vec::new();
        for (tag, (kind, count, mut value)) in tags {
            if value.len() > width {
                let place = end + beyond.len() as u64;
                beyond.extend(std::mem::replace(&mut value, sized(place)));
                beyond.resize(beyond.len().next_multiple_of(2), 0);
            }
            value.resize(width, 0);
            directory.extend(
                [&u16::to_le_bytes(tag)[..], &kind.to_le_bytes(), &sized(count), &value].concat(),
            );
        }
        at = end + beyond.len() as u64;
        directory.extend(sized(if image + 1 < images { at } else { 0 }));
        writer.write_all(&[directory, beyond].concat())?;
    }
    writer.flush().map(|()| VALUES_START)
}

/// TIFF's unit, and the pixels in one of it: in a centimetre, or else in the axes' own unit.
fn resolution(size: &PixelSize) -> Option<(usize, [[u32; 2]; 2])> {
    let metres = LengthUnit::of(&size.unit).map(|it| it.metres);
    let per =
        |length: f64| Some([fraction(length / size.steps[0])?, fraction(length / size.steps[1])?]);
    let in_centimetres = metres.and_then(|metres| per(1e-2 / metres));
    in_centimetres.map(|it| (3, it)).or_else(|| Some((1, per(1.0)?)))
}

/// `None` if no fraction of 32 bits has five digits of it.
fn fraction(value: f64) -> Option<[u32; 2]> {
    let denominator = 10_f64.powf((f64::from(u32::MAX) / value).log10().floor().min(9.0));
    let numerator = (value * denominator).round();
    (denominator >= 1.0 && numerator >= 1e4).then_some([numerator as u32, denominator as u32])
}
