//! DM3 and DM4, the files of Gatan's DigitalMicrograph: a tree of tags, some of which are images.

mod axes;
mod tags;

use std::collections::HashSet;
use std::sync::Arc;

use axes::{Calibration, ImageAxes};
pub(in crate::source) use tags::is_dm;
use tags::{Tag, damaged};

use crate::array::{DType, checked_bytes, shape_text};
use crate::error::{Error, Result};
use crate::source::codecs::NumberType;
use crate::source::formats::catalog::{Description, ListedArray, Listing, normalised, only};
use crate::source::formats::headers::Flat;
use crate::source::input::{OpenArray, check_shape};
use crate::source::storage::cache::Shared;
use crate::source::storage::input_file::InputFile;
use crate::source::{ArrayDescription, ArrayLabels, ArrayPath, Declared};

const LAYOUT: &str = "dm";

struct Image {
    number: NumberType,
    shape: Vec<usize>,
    offset: u64,
    axes: ImageAxes,
    /// The letters along a further, last axis.
    colours: &'static str,
    units: Option<String>,
    title: String,
}

pub(in crate::source) fn open(
    path: &ArrayPath,
    file: InputFile,
    shared: &Arc<Shared>,
) -> Result<OpenArray> {
    let mut images = read(&file)?;
    let (mut path, mut name) = (path.clone(), normalised(path.dataset()));
    if name == "/" && images.len() != 1 {
        name = listing(&images).choice()?;
        path = ArrayPath::new(path.file(), &name);
    }
    let image = match name[1..].parse() {
        Ok(number) if number < images.len() => images.swap_remove(number)?,
        _ if name == "/" => images.remove(0)?,
        _ => return Err(listing(&images).not_found(&name)),
    };
    let Image { number, shape, offset, axes, colours, units, .. } = image;
    let mut flat = Flat::new(LAYOUT, number, shape.clone(), offset);
    // Each file is a whole acquisition, unless it is a row of frames.
    flat.about.is_image = shape.len() != 3 || !colours.is_empty() || axes.signal.len() == 1;
    let signal_axes = if colours.is_empty() { axes.signal.clone().collect() } else { Vec::new() };
    let values = Declared { units: units.clone(), ..Declared::default() };
    let labels = move || ArrayLabels { units, ..axes.labels(&shape, colours) };
    flat.about.description = ArrayDescription::new(values, labels).with_signal_axes(signal_axes);
    flat.open(&path, file, shared, false)
}

/// Every image by its number.
pub(in crate::source) fn list(path: &ArrayPath) -> Result<Listing> {
    listing(&read(&InputFile::open(path.file())?)?).narrowed(path.dataset())
}

/// The images in their order, without the thumbnails.
fn read(file: &InputFile) -> Result<Vec<Result<Image>>> {
    let (root, big_endian) = tags::read(file)?;
    let thumbnails = root.list("Thumbnails").filter_map(|it| it.number("ImageIndex"));
    let thumbnails: HashSet<_> = thumbnails.map(|it| it as usize).collect();
    let images = root.list("ImageList").enumerate().filter(|it| !thumbnails.contains(&it.0));
    Ok(images.map(|(_, tag)| Image::of(tag, big_endian)).collect())
}

/// A survey and the detectors' images come with a scan, which is then the evident one.
fn listing(images: &[Result<Image>]) -> Listing {
    let entry = |(number, image): (usize, &Result<Image>)| ListedArray {
        path: format!("/{number}"),
        array: image.as_ref().map_err(Error::clone).map(|image| Description {
            shape: image.shape.clone(),
            dtype: image.number.dtype.to_string(),
            numeric: true,
            layout: LAYOUT,
            title: (!image.title.is_empty()).then(|| image.title.clone()),
            ..Description::default()
        }),
    };
    let may_be_scan = |&number: &usize| {
        let is_scan = |it: &Image| (1..it.shape.len()).contains(&it.axes.signal.len());
        images.len() == 1 || images[number].as_ref().map_or(true, is_scan)
    };
    let default = only((0..images.len()).filter(may_be_scan));
    let default = default.filter(|&it| images.len() == 1 || images[it].is_ok());
    let entries = images.iter().enumerate().map(entry).collect();
    Listing { entries, default: default.map(|number| format!("/{number}")) }
}

impl Image {
    fn of(tag: &Tag, big_endian: bool) -> Result<Self> {
        let data = tag.get("ImageData:Data").and_then(Tag::value);
        let data = data.ok_or_else(|| damaged("an image has no data"))?;
        let len = |it: &Tag| it.as_number().filter(|&len| len >= 0.0).map(|len| len as usize);
        let shape = tag.list("ImageData:Dimensions").map(len).collect::<Option<Vec<_>>>();
        let mut shape =
            shape.filter(|it| !it.is_empty()).ok_or_else(|| damaged("an image has no shape"))?;
        shape.reverse();
        let code =
            tag.number("ImageData:DataType").ok_or_else(|| damaged("an image has no type"))?;
        let (dtype, colours) = match code as u32 {
            8 | 23 => (DType::U8, if big_endian { "ARGB" } else { "BGRA" }),
            code => (element_type(code, data.dtype)?, ""),
        };
        check_shape(&shape, dtype.size())?;
        let mut axes = ImageAxes::of(tag, shape.len());
        // As in ncempy, a stack of one image is that image.
        while shape.len() > 2 && shape[0] == 1 {
            shape.remove(0);
            axes.drop_first();
        }
        shape.extend((!colours.is_empty()).then_some(colours.len()));
        if checked_bytes(&shape, dtype.size()) != Some(data.bytes as usize) {
            let (shape, bytes) = (shape_text(&shape), data.bytes);
            return Err(damaged(format!("an image of {shape} {dtype} has {bytes} bytes")));
        }
        let units =
            Calibration::of(tag.get("ImageData:Calibrations:Brightness")).of_stored_numbers();
        let number = NumberType { dtype, big_endian };
        Ok(Self {
            number,
            shape,
            offset: data.offset,
            axes,
            colours,
            units,
            title: tag.text("Name"),
        })
    }
}

/// `stored` is the type of the tag that holds the elements.
fn element_type(code: u32, stored: Option<DType>) -> Result<DType> {
    Ok(match (code, stored) {
        (1, _) => DType::I16,
        (2, _) => DType::F32,
        (3, _) => DType::ComplexF32,
        (6, _) => DType::U8,
        (7, _) => DType::I32,
        (9, _) => DType::I8,
        (10, _) => DType::U16,
        (11, _) => DType::U32,
        (12, _) => DType::F64,
        (13, _) => DType::ComplexF64,
        (14, _) => DType::Bool,
        (5 | 27 | 28, _) => {
            return Err(Error::input(
                "it is a DM image of packed complex numbers, half of a Fourier transform, which \
                 shardwise does not read. In Python, pass hyperspy.api.load(FILE).data as the input",
            ));
        }
        // Writers disagree on the codes of these two.
        (_, Some(wide @ (DType::I64 | DType::U64))) => wide,
        _ => {
            return Err(Error::input(format!(
                "it is a DM image of the type {code}, which shardwise does not read; if that is no \
                 damage, change its data type in DigitalMicrograph"
            )));
        }
    })
}
