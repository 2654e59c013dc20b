//! TIFF inputs. A file holds series of pages that are alike, and an OME image may span several files.

mod axes;
mod chain;
mod chunks;
mod contents;
mod description;
mod directory;
mod ome;
mod page;
mod samples;
mod series;
mod values;

use std::path::Path;
use std::sync::Arc;

use chunks::TiffChunks;
use contents::TiffContents;
pub(in crate::source) use ome::without_repeats;
use series::Series;
use values::{FileValues, PageValues};

use crate::array::{DType, constant_bytes};
use crate::error::{Error, Result};
use crate::source::codecs::NumberType;
use crate::source::formats::catalog::{Description, ListedArray, Listing, normalised};
use crate::source::formats::headers::Flat;
use crate::source::input::{OpenArray, SourceMetadata, check_chunk, check_shape};
use crate::source::storage::cache::Shared;
use crate::source::storage::chunked::Chunked;
use crate::source::storage::input_file::InputFile;
use crate::source::views::{self, Split};
use crate::source::{ArrayPath, Declared};

/// The name of a file's own pages in their stored order, whatever its description says.
const PLAIN_PAGES: &str = "/pages";
/// With a number from 1, the name of one sample of each pixel.
const BAND: &str = "/band";

pub(in crate::source) fn open(
    path: &ArrayPath,
    file: InputFile,
    shared: &Arc<Shared>,
    fills_absent: bool,
) -> Result<OpenArray> {
    let name = normalised(path.dataset());
    let contents = TiffContents::of(path.file(), file.clone(), name == PLAIN_PAGES)?;
    let band = name.strip_prefix(BAND).and_then(|it| it.parse::<usize>().ok()?.checked_sub(1));
    let numbers = match name[1..].parse() {
        Ok(number) if number < contents.len() => vec![number],
        _ if name == "/" || name == PLAIN_PAGES || band.is_some() => contents.main(),
        _ => return Err(listing(&contents).not_found(&name)),
    };
    let Some(series) = contents.as_one(&numbers)? else {
        let listing =
            Listing { default: None, ..listing(&TiffContents::of(path.file(), file, false)?) };
        return Err(listing.choice().expect_err("it has no default"));
    };
    let (kind, (dtype, _)) = (series.kind, series.kind.check()?);
    check_shape(&kind.shape, 8 * dtype.size())?;
    check_shape(&[kind.segment[0], kind.segment[1], kind.shape[3]], 8 * dtype.size())?;
    check_shape(&series.shape, dtype.size())?;
    let store = TiffChunks::new(&contents, &series)?;
    let band = band.map(|band| band_slice(&series, band).map(|slice| (band, slice))).transpose()?;
    let declared = declared(&contents, &series, &store, band.as_ref().map(|(band, _)| *band))?;
    let nodata = nodata(&declared, dtype);
    let first_file = store.file_of(0)?;
    let first_page = first_file.directory(series.planes[0].page.directory)?;
    let about = SourceMetadata {
        layout: "tiff",
        is_image: series.shape == kind.axes(),
        warnings: Vec::from_iter(series.misfit.clone()),
        shortfall: if series.is_short { series.misfit.clone() } else { None },
        rearranged: rearrangement(&contents, &series, nodata.is_some() && store.is_sparse()),
        description: axes::description(declared, &contents, (&numbers, &series), &first_page),
        ..SourceMetadata::default()
    };
    let mut input = if series.is_one_run {
        let number = NumberType { dtype, big_endian: contents.file.big_endian };
        let flat = Flat::new("tiff", number, series.shape.clone(), store.page(0)?.offsets[0]);
        Flat { about, ..flat }.open(path, file, shared, fills_absent)?
    } else {
        let (chunk, stored) = (store.chunk(), series.planes.len());
        check_chunk(&chunk, dtype.size())?;
        store.page(0).and_then(|_| store.page(stored - 1))?;
        let pages = |count| [&[count], &kind.shape[..]].concat();
        let mut chunked = Chunked::of_file(path, store, (pages(stored), chunk), dtype, shared);
        chunked.fill = nodata.unwrap_or(chunked.fill);
        let fill = fills_absent.then(|| chunked.fill.clone());
        let planes = views::with_gaps(Box::new(chunked), series.gaps.clone(), fill);
        let reader = Split::matching(planes, &pages(series.plane_count()), &series.shape);
        OpenArray::of_file(path, (series.shape.clone(), dtype), Box::new(reader), about, shared)?
    };
    let files = contents.files_of(&numbers);
    input.files = Box::new(move |visit| {
        let name = |file: &Path| file.file_name().unwrap_or_default().to_owned();
        files.iter().try_for_each(|file| visit(&name(file).to_string_lossy(), file))
    });
    if let Some((_, slice)) = band {
        input = views::slice(input, &slice)?;
        // A band is a stored array with a name of its own.
        input.about.slice = None;
    }
    Ok(input)
}

/// The slice that takes one sample of each pixel.
fn band_slice(series: &Series, band: usize) -> Result<String> {
    let (kind, bands) = (series.kind, series.kind.samples());
    if bands == 1 || band >= bands || !series.shape.ends_with(&kind.axes()) {
        return Err(Error::input(format!("it has no axis of bands with a band {}", band + 1)));
    }
    Ok(if kind.shape[0] > 1 { format!("[...,{band},:,:]") } else { format!("[...,{band}]") })
}

/// What the first plane declares. It also holds for those that declare nothing themselves.
fn declared(
    contents: &TiffContents,
    series: &Series,
    store: &TiffChunks,
    band: Option<usize>,
) -> Result<Declared> {
    let of_file = FileValues::of(&contents.texts, store.dtype);
    let of_plane = |number: usize| {
        let values = page_values(&of_file, series, store, number)?;
        Ok::<_, Error>(
            band.map_or_else(|| values.of_all(series.kind.samples()), |it| values.of_band(it)),
        )
    };
    let mut first = of_plane(0)?;
    for number in (1..series.planes.len()).filter(|&it| series.planes[it].page.has_gdal_tags) {
        let own = of_plane(number)?;
        let meaning = |it: &Declared| (it.phrases(store.dtype), it.problem.is_some());
        if meaning(&own) != meaning(&first) {
            first.problem = Some(Error::input(format!(
                "its plane {number} has another scale, offset or nodata value than its first"
            )));
            break;
        }
    }
    Ok(first)
}

fn page_values(
    of_file: &FileValues,
    series: &Series,
    store: &TiffChunks,
    number: usize,
) -> Result<PageValues> {
    let (plane, file) = (series.planes[number], store.file_of(number)?);
    PageValues::of(&file.directory(plane.page.directory)?, of_file)
}

/// The element that GDAL means by a tile that is not stored, unless that is 0.
fn nodata(declared: &Declared, dtype: DType) -> Option<Vec<u8>> {
    let value = declared.attributes.get("_FillValue")?.values()[0].float();
    if value == 0.0 {
        return None;
    }
    constant_bytes(value, dtype).ok().map(|bytes| bytes.to_vec())
}

/// See [`SourceMetadata::rearranged`]. Release 0.2.0 followed the list of planes only for a lone, whole image.
fn rearrangement(
    contents: &TiffContents,
    series: &Series,
    fills_with_nodata: bool,
) -> Option<String> {
    let is_elsewhere = series.planes.iter().any(|plane| plane.file > 0);
    let is_mixed = contents.ome.images.len() > 1 && !contents.is_in_stored_order(series);
    if is_elsewhere || is_mixed || !series.gaps.is_empty() {
        return Some("planes in the order of the OME description".into());
    }
    fills_with_nodata.then(|| "nodata for the tiles that are not stored".into())
}

/// Every series by its number, and every band if they are scaled differently.
pub(in crate::source) fn list(path: &Path) -> Result<Listing> {
    TiffContents::of(path, InputFile::open(path)?, false).map(|contents| listing(&contents))
}

/// As [`list`], but `None` if the bare name gives all that the file holds.
pub(in crate::source) fn list_if_several(path: &Path) -> Result<Option<Listing>> {
    let contents = TiffContents::of(path, InputFile::open(path)?, false)?;
    let listing = listing(&contents);
    let has_bands = listing.entries.iter().any(|entry| entry.path.starts_with(BAND));
    let is_stack = contents.ome.images.is_empty()
        && listing.default.is_some()
        && contents.main().len() == contents.len();
    let is_one = !has_bands && (contents.len() == 1 || is_stack);
    Ok((!is_one).then_some(listing))
}

fn listing(contents: &TiffContents) -> Listing {
    let describe = |series: &Series, shape: Vec<usize>| {
        let dtype = series.kind.check()?.0.to_string();
        Ok(Description { shape, dtype, numeric: true, layout: "tiff", ..Description::default() })
    };
    let entry = |number| ListedArray {
        path: format!("/{number}"),
        array: contents.series(number).and_then(|it| describe(it, it.shape.clone())),
    };
    let (mut entries, main) = (Vec::from_iter((0..contents.len()).map(entry)), contents.main());
    let Ok(Some(series)) = contents.as_one(&main) else {
        return Listing { entries, default: None };
    };
    let bands = series.kind.samples();
    let values = TiffChunks::new(contents, &series).and_then(|store| {
        page_values(&FileValues::of(&contents.texts, store.dtype), &series, &store, 0)
    });
    if band_slice(&series, 0).is_ok() && values.is_ok_and(|it| it.differs_by_band(bands)) {
        let mut shape = series.shape.clone();
        shape.remove(shape.len() - if series.kind.shape[0] > 1 { 3 } else { 1 });
        entries.extend((1..=bands).map(|band| ListedArray {
            path: format!("{BAND}{band}"),
            array: describe(&series, shape.clone()),
        }));
    }
    let default = match main[..] {
        [only] => format!("/{only}"),
        _ => {
            let array = describe(&series, series.shape.clone());
            entries.insert(0, ListedArray { path: "/".into(), array });
            "/".to_owned()
        }
    };
    Listing { entries, default: Some(default) }
}
