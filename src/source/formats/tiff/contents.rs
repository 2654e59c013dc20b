//! The series of a TIFF, and which of them a name means.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::chain::PageChain;
use super::description::StatedShape;
use super::directory::TiffFile;
use super::ome::{Image, Ome, unusable};
use super::page::{PageKind, tag};
use super::series::{self, Plane, Series};
use crate::error::{Context, Error, Result};
use crate::source::storage::absence::is_absent;
use crate::source::storage::input_file::InputFile;
use crate::source::views::Gap;

/// An OME-TIFF's images have the first numbers, and its other pages follow.
pub(super) struct TiffContents {
    pub file: TiffFile,
    /// The descriptions of its first page.
    pub texts: Vec<String>,
    pub ome: Ome,
    /// Of each of its files that has been needed. `None` if that does not exist.
    chains: Vec<OnceCell<Result<Option<PageChain>>>>,
    images: Vec<OnceCell<Result<Series>>>,
    others: Vec<Series>,
}

impl TiffContents {
    /// With `is_plain`, no description counts.
    pub(super) fn of(path: &Path, file: InputFile, is_plain: bool) -> Result<Self> {
        let (file, path) = (TiffFile::of(file)?, std::path::absolute(path)?);
        let chain = PageChain::of(&file)?;
        let texts = file.directory(file.first)?.texts(tag::DESCRIPTION)?;
        let ome = if is_plain { Ok(None) } else { Ome::of(&path, &texts) };
        // An array that tifffile wrote may carry the XML of the image that it was computed from.
        let is_shaped =
            !is_plain && texts.iter().any(|text| StatedShape::of_tifffile(text).is_some());
        let ome = match ome {
            Ok(Some(ome)) if is_shaped && ome.files.len() > 1 => None,
            Err(_) if is_shaped => None,
            ome => ome?,
        };
        let ome = ome.unwrap_or(Ome { files: vec![path], companion: None, images: Vec::new() });
        let mut chains = vec![OnceCell::from(Ok(Some(chain)))];
        chains.resize_with(ome.files.len(), OnceCell::new);
        let images = vec![OnceCell::new(); ome.images.len()];
        let mut contents = Self { file, texts, ome, chains, images, others: Vec::new() };
        if !contents.images.is_empty() {
            contents.others = contents.unlisted_pages();
            let is_whole = |number| contents.series(number).is_ok_and(|it| it.gaps.is_empty());
            if !is_shaped || contents.others.is_empty() && (0..contents.len()).all(is_whole) {
                return Ok(contents);
            }
            (contents.images, contents.ome.images) = (Vec::new(), Vec::new());
        }
        let chain = contents.own_chain();
        contents.others = match is_plain {
            true => series::by_kind(chain, &chain.pages),
            false => series::of_file(&contents.file, chain, &contents.texts)?,
        };
        Ok(contents)
    }

    pub(super) fn len(&self) -> usize {
        self.images.len() + self.others.len()
    }

    pub(super) fn series(&self, number: usize) -> Result<&Series> {
        let Some(image) = self.images.get(number) else {
            return Ok(&self.others[number - self.images.len()]);
        };
        let found = image.get_or_init(|| self.find_planes(&self.ome.images[number]));
        found.as_ref().map_err(Clone::clone)
    }

    /// The numbers of the series that the file's bare name stands for.
    pub(super) fn main(&self) -> Vec<usize> {
        let others = (self.images.len()..).zip(&self.others).filter(|(_, it)| !it.is_ancillary);
        self.ome.own_images().into_iter().chain(others.map(|(number, _)| number)).collect()
    }

    /// These series as one array, unless they are unlike.
    pub(super) fn as_one(&self, numbers: &[usize]) -> Result<Option<Cow<'_, Series>>> {
        Ok(match &numbers.iter().map(|&it| self.series(it)).collect::<Result<Vec<_>>>()?[..] {
            &[only] => Some(Cow::Borrowed(only)),
            several => Series::stack(several).map(Cow::Owned),
        })
    }

    /// The named file, and the others that exist of those that these series come from.
    pub(super) fn files_of(&self, numbers: &[usize]) -> Vec<PathBuf> {
        let exists = |&file: &usize| file > 0 && matches!(self.chain(file), Ok(Some(_)));
        let others = self.ome.files_of(numbers).into_iter().filter(exists);
        let mut files: Vec<_> =
            [0].into_iter().chain(others).map(|it| self.ome.files[it].clone()).collect();
        files.extend(self.ome.companion.clone().filter(|it| !files.contains(it)));
        files
    }

    /// Whether a series' planes are pages of the named file in their own order.
    pub(super) fn is_in_stored_order(&self, series: &Series) -> bool {
        let mut pages = self.own_chain().pages.iter();
        series.planes.iter().all(|plane| pages.any(|it| it.directory == plane.page.directory))
    }

    fn own_chain(&self) -> &PageChain {
        self.chain(0).ok().flatten().expect("it was read first")
    }

    fn chain(&self, file: usize) -> Result<Option<&PageChain>> {
        let path = &self.ome.files[file];
        let read = || match is_absent(path) {
            true => Ok(None),
            false => (TiffFile::open(path).and_then(|file| PageChain::of(&file)).map(Some))
                .with_context(|| format!("its file {}", self.name(file))),
        };
        self.chains[file].get_or_init(read).as_ref().map(Option::as_ref).map_err(Clone::clone)
    }

    fn name(&self, file: usize) -> Cow<'_, str> {
        self.ome.files[file].file_name().unwrap_or_default().to_string_lossy()
    }

    /// The pages of the named file that are in no OME image.
    fn unlisted_pages(&self) -> Vec<Series> {
        let is_here = |&number: &usize| self.ome.images[number].files().any(|file| file == 0);
        let here = (0..self.images.len()).filter(is_here).filter_map(|it| self.series(it).ok());
        let planes = here.flat_map(|series| &series.planes).filter(|plane| plane.file == 0);
        let listed: HashSet<_> = planes.map(|plane| plane.page.directory).collect();
        let chain = self.own_chain();
        let pages = chain.pages.iter().filter(|page| !listed.contains(&page.directory));
        let mut others = series::by_kind(chain, &Vec::from_iter(pages.copied()));
        for series in &mut others {
            series.is_ancillary =
                series.planes.iter().all(|it| it.page.is_reduced || it.page.is_mask);
        }
        others
    }

    /// That of the first page of an image that exists.
    fn kind_of(&self, image: &Image) -> Result<PageKind> {
        for run in &image.runs {
            if let Some(chain) = self.chain(run.file)?
                && let Some(page) = chain.pages.get(run.page)
            {
                return Ok(chain.kind(page));
            }
        }
        let file = self.name(image.runs[0].file);
        Err(unusable(format!("has an image of which no page exists, in {file} or elsewhere")))
    }

    fn find_planes(&self, image: &Image) -> Result<Series> {
        let kind = self.kind_of(image)?;
        let lengths = image.lengths(&kind);
        let mut series = Series::new(kind, StatedShape::above(&lengths, &kind).shape, Vec::new());
        let mut gaps: Vec<(std::ops::Range<usize>, Option<usize>)> = Vec::new();
        for (index, place) in self.places(image, lengths)?.into_iter().enumerate() {
            let file = place.map(|(file, _)| file);
            if let Some((file, number)) = place
                && let Some(chain) = self.chain(file)?
                && let Some(&page) = chain.pages.get(number)
            {
                if chain.kind(&page) != kind {
                    let place = format!("page {number} of {}", self.name(file));
                    return Err(unusable(format!("puts {place} among pages of another kind")));
                }
                series.planes.push(Plane { file, page });
            } else {
                match gaps.last_mut() {
                    Some((gap, own)) if (gap.end, *own) == (index, file) => gap.end += 1,
                    _ => gaps.push((index..index + 1, file)),
                }
            }
        }
        if series.planes.is_empty() {
            return Err(unusable("has an image with no planes"));
        }
        let gap = |(indices, file)| Gap { indices, cause: self.why_lacking(file) };
        series.gaps = gaps.into_iter().map(gap).collect();
        Ok(series)
    }

    /// The file and the page that the XML gives for each plane of an image.
    fn places(&self, image: &Image, lengths: [usize; 3]) -> Result<Vec<Option<(usize, usize)>>> {
        let (mut places, mut listed) = (vec![None; lengths.iter().product()], 0);
        for run in &image.runs {
            let mut index = run.start.into_iter().zip(lengths);
            let start = index.try_fold(0, |flat, (at, len)| (at < len).then(|| flat * len + at));
            let start = start.ok_or_else(|| unusable("puts a plane outside its image"))?;
            let len = match run.len {
                Some(len) => len,
                None => self.chain(run.file)?.map_or(1, |chain| chain.pages.len()),
            };
            listed += len.min(places.len() - start);
            if listed > 2 * places.len() {
                return Err(unusable("lists far more planes than its image has"));
            }
            for (place, step) in places[start..].iter_mut().zip(0..len) {
                *place = Some((run.file, run.page.saturating_add(step)));
            }
        }
        Ok(places)
    }

    fn why_lacking(&self, file: Option<usize>) -> Error {
        let why = match file {
            None => "has planes for which no page is listed".to_owned(),
            Some(file) if matches!(self.chain(file), Ok(None)) => {
                format!("has planes in {}, which does not exist", self.name(file))
            }
            Some(file) => format!("has planes past the last page of {}", self.name(file)),
        };
        Error::input(format!("its OME image {why} (FILE::/pages reads just the file's own pages)"))
    }
}
