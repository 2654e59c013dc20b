//! Strings, which classic netCDF spells along a further axis of characters.

use super::header::Attribute;
use super::{NetcdfFile, VariableInFile, labels};
use crate::array::{Buffer, Region, shape_text};
use crate::error::{Error, Result};
use crate::source::description::axes::MAX_LABELS;
use crate::source::formats::catalog::normalised;
use crate::source::formats::text_arrays::{FixedText, ReadTexts, TextArray, check_width};
use crate::source::{ArrayDescription, ArrayPath};

/// `None` unless it is a variable of characters.
pub(in crate::source::formats) fn open_texts(path: &ArrayPath) -> Result<Option<TextArray>> {
    let file = NetcdfFile::open(path)?;
    let found = file.find(&normalised(path.dataset()));
    let Some(variable) = found.filter(|it| it.own.element.is_none()) else { return Ok(None) };
    let (shape, read) = (variable.shape(), variable.read_strings()?);
    let description = ArrayDescription::of_file(Default::default(), path, &shape, labels);
    Ok(Some(TextArray { shape, read, description, file: std::path::absolute(path.file())? }))
}

/// Those of a variable, or the one of `VARIABLE@ATTRIBUTE`.
pub(in crate::source::formats) fn read_texts(path: &ArrayPath) -> Result<Vec<String>> {
    let (file, name) = (NetcdfFile::open(path)?, normalised(path.dataset()));
    let (None, Some((owner, wanted))) = (file.find(&name), name.rsplit_once('@')) else {
        return file.named()?.list_of_strings();
    };
    let attributes = match file.find(owner) {
        Some(variable) => &variable.own.attributes,
        None if owner == "/" => &file.header.attributes,
        None => return Err(Error::input(format!("there is no {owner}"))),
    };
    let text = attributes.iter().find(|it| it.name == wanted).and_then(Attribute::text);
    Ok(vec![text.ok_or_else(|| Error::input("there is no such attribute of text"))?])
}

impl VariableInFile<'_> {
    /// As in xarray, characters along a dimension that numbers have too are each a string.
    pub(super) fn axis_count(&self) -> usize {
        let is_shared = |last: &usize| {
            let mut numeric = self.file.header.variables.iter().filter(|it| it.element.is_some());
            self.file.header.dimensions[*last].is_of_records
                || numeric.any(|it| it.dimensions.contains(last))
        };
        match self.own.dimensions.split_last() {
            Some((last, others)) if self.own.element.is_none() && !is_shared(last) => others.len(),
            _ => self.own.dimensions.len(),
        }
    }

    fn read_strings(&self) -> Result<ReadTexts> {
        let characters = self.elements()?;
        let width = characters.shape.get(self.axis_count()).copied();
        let text = FixedText { bytes: width.unwrap_or(1), wide: None };
        check_width(text.bytes)?;
        Ok(Box::new(move |region| {
            let spelt: Region = region.ranges().chain(width.map(|width| 0..width)).collect();
            let mut stored = Buffer::zeroed(spelt.len());
            characters.read(&spelt, &mut stored)?;
            Ok(stored.chunks(text.bytes).map(|one| text.decode(one)).collect())
        }))
    }

    pub(super) fn list_of_strings(&self) -> Result<Vec<String>> {
        if self.own.element.is_some() {
            return Err(Error::input("it is not a variable of characters"));
        }
        let shape = self.shape();
        if shape.len() > 1 || shape.iter().any(|&len| len > MAX_LABELS) {
            return Err(Error::input(format!(
                "its shape, {}, is not that of a list of at most {MAX_LABELS} strings",
                shape_text(&shape)
            )));
        }
        self.read_strings()?(&Region::whole(&shape))
    }
}
