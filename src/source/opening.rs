//! From an array's name to an open array: patterns, masters, slices and formats.

use std::path::Path;
use std::sync::Arc;

use super::description::values::Invalid;
use super::formats::catalog::{Description, ListedArray, Listing, normalised};
use super::formats::detect::{Detected, Format};
use super::formats::hdf5::Master;
use super::formats::headers::Header;
use super::formats::text_arrays::TextNumbers;
use super::formats::{dm, netcdf};
use super::input::OpenArray;
use super::live::Live;
use super::storage::cache::Shared;
use super::storage::input_file::{InputFile, SeriesLengths};
use super::views::as_physical;
use super::views::{self, Join, LookUp, PartTable, Surveys, Turn, has_wildcards};
use super::{ArrayPath, BoxLog, Source, formats::hdf5, formats::tiff, formats::zarr};
use crate::error::{Context, Error, Result};

/// After a name, and after its slice if it has one, this says to meet other arrays index by index.
const BY_INDEX: &str = "[...]";

/// How all the arrays of a job are opened.
#[derive(Clone, Default)]
pub(crate) struct Opening {
    pub join: Option<Join>,
    /// What was never recorded reads as the fill value, and is no error.
    pub fills_absent: bool,
    pub surveys: Arc<Surveys>,
    /// Where reads of lazy arrays are noted.
    pub boxes: Option<Arc<BoxLog>>,
    /// With this, strings are read as their numbers in it.
    pub texts: Option<Arc<TextNumbers>>,
    /// That of the array which is being opened.
    pub live: Live,
}

/// What is asked of one array.
#[derive(Clone, Copy, Default)]
pub(crate) struct OpenOptions<'a> {
    pub scan_shape: Option<&'a [isize]>,
    /// It is to have the type of its physical values. If that unpacks it, these are missing too.
    pub physical: Option<&'a [Invalid]>,
    /// Its positions are skipped where it is absent, so it is read there without an error.
    pub skips_absent: bool,
    /// What makes it fit the input, after all the rest.
    pub turn: Option<&'a Turn>,
    /// What then chooses its rows by labels.
    pub look_up: Option<&'a LookUp>,
    /// It may hold strings, which are then read as their numbers in this.
    pub texts: Option<&'a Arc<TextNumbers>>,
    pub live: Live,
}

impl Opening {
    /// Opens an array, read-only.
    pub(crate) fn open(
        &self,
        path: &ArrayPath,
        options: OpenOptions<'_>,
    ) -> Result<Arc<dyn Source>> {
        let fills_absent = self.fills_absent || options.skips_absent;
        // A slice after the name comes before the cut, so all parts may be needed for that.
        let cut = options.live.cut.filter(|it| it.axis == 0 && path.split_suffix().is_none());
        let live = Live { cut, ..options.live };
        let own = Self { fills_absent, live, texts: options.texts.cloned(), ..self.clone() };
        Ok(Arc::new(own.open_input(path, options).with_context(|| format!("cannot read {path}"))?))
    }

    fn open_input(&self, path: &ArrayPath, options: OpenOptions<'_>) -> Result<OpenArray> {
        let (shared, (name, slice)) =
            (&Arc::new(Shared::new(self.boxes.clone())), without_slice(path));
        let is_by_index = slice.as_ref().is_some_and(|it| it.ends_with(BY_INDEX));
        let mut input = if name.is_list() || is_pattern(&name) {
            let key = if is_by_index { name.with_suffix(BY_INDEX) } else { name.clone() };
            let survey = if name.is_list() { PartTable::of_list } else { PartTable::of_pattern };
            let table =
                self.surveys.table((&key, self.live.phase), || survey(&name, is_by_index, self))?;
            views::join(&name, table, (self, shared), options.physical)?
        } else {
            self.open_file(&name, shared, options.physical, None)?
        };
        if let Some(invalid) = options.physical {
            input = as_physical(input, invalid)?;
        }
        if let Some(slice) = slice {
            let cut = slice.strip_suffix(BY_INDEX).filter(|it| !it.is_empty());
            input = views::slice(input, cut.unwrap_or(&slice))?;
            input.about.is_by_index = is_by_index;
            if slice != BY_INDEX {
                // The user has said which frames make up the scan.
                (input.about.hole, input.about.gaps) = (None, None);
            }
            // The array is named by the indices that labels stand for.
            let suffix = match &input.about.slice {
                Some(indices) if slice.contains('=') && is_by_index => {
                    format!("[{indices}]{BY_INDEX}")
                }
                Some(indices) if slice.contains('=') => format!("[{indices}]"),
                _ => slice,
            };
            input.info.path = input.info.path.with_suffix(&suffix);
            let own = input.info.path.dataset().map(str::to_owned);
            input.is_named = Box::new(move |other| own.as_deref() == Some(other));
        }
        if let Some(cut) = options.live.cut {
            input = cut.apply(input)?;
        }
        if let Some(scan) = options.scan_shape {
            input = views::split_scan(input, scan, self.fills_absent)?;
        }
        views::look_up(views::turn(input, options.turn), options.look_up)
    }

    /// What one name means, with no pattern and no slice.
    pub(super) fn open_part(&self, path: &ArrayPath, shared: &Arc<Shared>) -> Result<OpenArray> {
        self.open_file(path, shared, None, None)
    }

    /// The same, for a part whose values are not read. Of a compressed file that is like those
    /// before it, only the header is unpacked.
    pub(super) fn survey_part(
        &self,
        path: &ArrayPath,
        series: Option<&mut SeriesLengths>,
    ) -> Result<OpenArray> {
        self.open_file(path, &Arc::default(), None, series)
    }

    /// `physical` is for a master, as in [`views::join`].
    fn open_file(
        &self,
        path: &ArrayPath,
        shared: &Arc<Shared>,
        physical: Option<&[Invalid]>,
        series: Option<&mut SeriesLengths>,
    ) -> Result<OpenArray> {
        let detected = Detected::of(path.file(), path.dataset())?;
        if let Some(texts) = &self.texts
            && let Some(numbered) = texts.open(&detected, path, shared)?
        {
            return Ok(numbered);
        }
        let open = |file| self.open_as(detected.format, path, file, shared, physical);
        let Some(file) = detected.file.as_ref().filter(|it| it.unpacking_bytes().is_some()) else {
            return open(detected.file.clone());
        };
        // The header comes first, so that a file which is too large is refused at once.
        let guessed = file.with_guessed_len();
        let mut opened = open(Some(guessed.clone()));
        if opened.is_err() || !series.as_ref().is_some_and(|it| it.trusts(file)) {
            let info = |opened: &Result<OpenArray>| opened.as_ref().ok().map(|it| it.info.clone());
            let by_guess = info(&opened);
            if file.len()? != guessed.len()? {
                opened = open(Some(file.clone()));
            }
            if let Some(series) = series.filter(|_| by_guess == info(&opened)) {
                series.learn(file);
            }
        }
        let mut opened = opened?;
        opened.about.unpacking_bytes = file.unpacking_bytes();
        Ok(opened)
    }

    fn open_as(
        &self,
        format: Format,
        path: &ArrayPath,
        file: Option<InputFile>,
        shared: &Arc<Shared>,
        unpacking: Option<&[Invalid]>,
    ) -> Result<OpenArray> {
        let file = || file.ok_or_else(|| Error::input("it is no file"));
        let _kept = (format == Format::Hdf5 && path.dataset().is_none())
            .then(|| hdf5::keep_open(path.file()));
        let check_name = || match &*normalised(path.dataset()) {
            "/" => Ok(()),
            _ => Err(Error::input(
                "such a file is one array, with no datasets inside; name it alone",
            )),
        };
        let unfinished = (self.fills_absent, self.live);
        match format {
            Format::Hdf5 => match Master::at(path) {
                Some(master) => {
                    let path = master.path.clone();
                    views::join(
                        &path,
                        self.surveys.table((&path, self.live.phase), || master.survey(self))?,
                        (self, shared),
                        unpacking,
                    )
                }
                None => hdf5::open(path, shared, unfinished),
            },
            Format::Zarr => zarr::open(path, shared, self.live),
            Format::Tiff => tiff::open(path, file()?, shared, self.fills_absent),
            Format::Fits => super::formats::fits::open(path, file()?, shared),
            Format::Dm => dm::open(path, file()?, shared),
            Format::Netcdf => netcdf::open(path, file()?, shared),
            Format::Flat(header) if header.has_blocks() => {
                header.open(path, file()?, shared, unfinished)
            }
            Format::Flat(Header::Npz) => Header::Npz.open(path, file()?, shared, unfinished),
            Format::Flat(header)
                if path.dataset().is_some_and(super::formats::headers::describes_raw) =>
            {
                header.open(path, file()?, shared, unfinished)
            }
            Format::Flat(header) => {
                check_name().and_then(|()| header.open(path, file()?, shared, unfinished))
            }
        }
    }

    /// Lists the arrays of a file or store, or of one group in it. Any other name is one array.
    pub(crate) fn list(&self, path: &ArrayPath) -> Result<Listing> {
        let (name, slice) = without_slice(path);
        let detected = Detected::of(name.file(), name.dataset());
        let format = detected.as_ref().map(|it| it.format);
        if slice.is_none()
            && !name.is_list()
            && !is_pattern(&name)
            && !matches!(format, Ok(Format::Tiff | Format::Flat(_)))
        {
            let mut listing = list_file(path).with_context(|| format!("cannot read {path}"))?;
            if let Some(master) =
                format.is_ok_and(|it| it == Format::Hdf5).then(|| Master::at(path)).flatten()
            {
                listing.default = master.path.dataset().map(str::to_owned);
            }
            return Ok(listing);
        }
        if slice.is_none()
            && format == Ok(Format::Tiff)
            && normalised(path.dataset()) == "/"
            && let Some(listing) =
                tiff::list_if_several(path.file()).with_context(|| format!("cannot read {path}"))?
        {
            return Ok(listing);
        }
        if let (None, Ok(Format::Flat(header))) = (&slice, &format)
            && let Some(listing) =
                header.list_if_several(path).with_context(|| format!("cannot read {path}"))?
        {
            return Ok(listing);
        }
        let source = self.open(path, OpenOptions::default())?;
        let (info, about) = (source.info(), source.about());
        let array = Ok(Description {
            shape: info.shape.clone(),
            dtype: info.dtype.to_string(),
            numeric: true,
            layout: if about.parts > 0 { "joined" } else { about.layout },
            chunks: if source.has_encoded_chunks() { info.chunk.clone() } else { None },
            ..Description::default()
        });
        let path = info.path.dataset().unwrap_or("/").to_owned();
        Ok(Listing { entries: vec![ListedArray { path, array }], default: None })
    }
}

/// The arrays that a list names. Any other name has none.
pub(crate) fn listed_items(path: &ArrayPath) -> Vec<ArrayPath> {
    let name = without_slice(path).0;
    if name.is_list() { views::listed::items(&name).unwrap_or_default() } else { Vec::new() }
}

pub(super) fn list_file(path: &ArrayPath) -> Result<Listing> {
    match Format::of(path.file(), None)? {
        Format::Hdf5 => hdf5::list(path),
        Format::Zarr => zarr::list(path),
        Format::Tiff => tiff::list(path.file()),
        Format::Fits => super::formats::fits::list(path),
        Format::Dm => dm::list(path),
        Format::Netcdf => netcdf::list(path),
        Format::Flat(header) if header.has_blocks() => header.list_blocks(path),
        _ => Err(Error::input("such a file is one array, with no datasets inside")),
    }
}

/// Whether a file or store has a dataset or group of this very name.
pub(super) fn has_name(file: &Path, name: &str) -> bool {
    match Detected::of(file, None) {
        Ok(Detected { format: Format::Zarr, .. }) => zarr::has_name(file, name),
        Ok(Detected { format: Format::Netcdf, .. }) => netcdf::has_name(file, name),
        _ => hdf5::has_name(file, name),
    }
}

pub(super) fn is_pattern(path: &ArrayPath) -> bool {
    has_wildcards(path.file()) && !path.file().exists()
        || path.dataset().is_some_and(|name| has_wildcards(name) && !has_name(path.file(), name))
}

/// A file or dataset that really has such a name is not sliced.
pub(super) fn without_slice(path: &ArrayPath) -> (ArrayPath, Option<String>) {
    let exists = || path.dataset().map_or(path.file().exists(), |name| has_name(path.file(), name));
    match path.split_suffix() {
        Some((name, last)) if last == BY_INDEX && !exists() => {
            let (name, slice) = without_slice(&name);
            (name, Some(slice.unwrap_or_default() + BY_INDEX))
        }
        Some((name, slice)) if !exists() => (name, Some(slice)),
        _ => (path.clone(), None),
    }
}
