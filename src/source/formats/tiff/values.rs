//! What ImageJ, GDAL and Pilatus detectors say of a TIFF's values.

use std::collections::BTreeMap;

use super::description::ImageJ;
use super::directory::Directory;
use super::page::tag;
use crate::array::{DType, Numbers};
use crate::error::{Error, Result};
use crate::source::Declared;

/// ImageJ's number for a calibration that is a straight line.
const STRAIGHT_LINE: &str = "0";

/// GDAL's scales and offsets, by their band and their name in the CF conventions.
type Packings = BTreeMap<usize, BTreeMap<&'static str, Option<Numbers>>>;

/// What the descriptions of a file's first page say, which holds for all its pages.
pub(super) struct FileValues {
    dtype: DType,
    calibration: Declared,
    is_pilatus: bool,
}

impl FileValues {
    pub(super) fn of(texts: &[String], dtype: DType) -> Self {
        let mut calibration = Declared::default();
        if let Some(imagej) = ImageJ::among(texts) {
            calibration.problem = calibrate(&mut calibration, &imagej, dtype).err();
        }
        let is_pilatus = texts.iter().any(|it| it.contains("# Detector: PILATUS"));
        Self { dtype, calibration, is_pilatus }
    }
}

/// What a page declares of its samples, which GDAL calls bands.
pub(super) struct PageValues {
    common: Declared,
    packings: Packings,
}

impl PageValues {
    pub(super) fn of(page: &Directory<'_>, of_file: &FileValues) -> Result<Self> {
        let mut common = of_file.calibration.clone();
        // A model's name that cannot be read is no reason to refuse the values.
        let model = page.texts(tag::MODEL).unwrap_or_default();
        if of_file.is_pilatus || model.iter().any(|it| it.to_uppercase().contains("PILATUS")) {
            common.add_pilatus_marks(of_file.dtype)?;
        }
        if let Some(text) = page.texts(tag::GDAL_NODATA)?.first() {
            match Numbers::parse(&text.replace(',', ".")) {
                Some(number) => common.add("_FillValue", Some(number))?,
                None if text.trim().is_empty() => {}
                None => common.problem = Some(Error::input("its GDAL nodata value is no number")),
            }
        }
        let metadata = page.texts(tag::GDAL_METADATA)?;
        Ok(Self {
            common,
            packings: metadata.first().and_then(|it| packings(it)).unwrap_or_default(),
        })
    }

    pub(super) fn of_band(&self, band: usize) -> Declared {
        let mut declared = self.common.clone();
        for (name, number) in self.packings.get(&band).into_iter().flatten() {
            if let Err(problem) = declared.add(name, number.clone()) {
                declared.problem = Some(problem);
            }
        }
        declared
    }

    pub(super) fn differs_by_band(&self, bands: usize) -> bool {
        let meaning = |band| {
            let declared = self.of_band(band);
            (declared.packing(), declared.problem.is_some())
        };
        !self.packings.is_empty() && (1..bands).any(|band| meaning(band) != meaning(0))
    }

    pub(super) fn of_all(&self, bands: usize) -> Declared {
        if !self.differs_by_band(bands) {
            return self.of_band(0);
        }
        let problem = Error::input(
            "its bands have different scales or offsets, so name one as FILE::/band1, or all as \
             'FILE::/band*'",
        );
        Declared { problem: Some(problem), ..self.common.clone() }
    }
}

fn calibrate(declared: &mut Declared, imagej: &ImageJ<'_>, dtype: DType) -> Result<()> {
    let Some(function) = imagej.get("cf") else { return Ok(()) };
    if function != STRAIGHT_LINE || imagej.get("zeroclip") == Some("true") {
        return Err(Error::input(format!(
            "its ImageJ calibration (cf={function}) is no plain straight line, which is all that \
             shardwise applies"
        )));
    }
    let number = |key| imagej.get(key)?.parse::<f64>().ok();
    let (Some(mut offset), Some(factor)) = (number("c0"), number("c1")) else {
        return Err(Error::input("its ImageJ calibration lacks the number c0 or c1"));
    };
    // ImageJ holds signed 16-bit values as unsigned ones, and the calibration is of those.
    if dtype == DType::I16 {
        offset += 32_768.0 * factor;
    }
    if [factor, offset] != [1.0, 0.0] {
        declared.add("scale_factor", Some(Numbers::floats([factor])))?;
        declared.add("add_offset", Some(Numbers::floats([offset])))?;
    }
    Ok(())
}

fn packings(xml: &str) -> Option<Packings> {
    let (document, mut packings) = (roxmltree::Document::parse(xml).ok()?, Packings::new());
    for item in document.root_element().children() {
        let name = match item.attribute("role") {
            Some("scale") => "scale_factor",
            Some("offset") => "add_offset",
            _ => continue,
        };
        let band = item.attribute("sample").and_then(|it| it.parse().ok()).unwrap_or(0);
        let number = item.text().and_then(|it| it.trim().parse().ok());
        packings.entry(band).or_default().insert(name, number.map(|it| Numbers::floats([it])));
    }
    Some(packings)
}
