//! A list of arrays that the Python package has written down, to be joined in that order.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::numbering::{Numbering, natural_order};
use super::pattern::{PartName, check_count};
use super::ticks::Ticks;
use crate::error::{Error, Result};
use crate::source::ArrayPath;
use crate::source::formats::tiff;

/// NUL separates the names in the list's file. A dataset after the list's own name takes the place
/// of theirs.
pub(in crate::source) fn items(list: &ArrayPath) -> Result<Vec<ArrayPath>> {
    let text = std::fs::read(list.file())?;
    let names = text.split(|&byte| byte == 0).map(OsStr::from_bytes);
    check_count(names.clone().count())?;
    let mut items = Vec::from_iter(names.map(ArrayPath::of_text));
    if let Some(lacking) = items.iter().find(|it| !it.file().exists()) {
        return Err(Error::input(format!(
            "there is no file {}. An item of a list is a name, and never a pattern or a slice",
            lacking.file().display()
        )));
    }
    if let Some(dataset) = list.dataset() {
        items.dedup_by(|a, b| a.file() == b.file() && a.dataset() != b.dataset());
        items = items.iter().map(|it| ArrayPath::new(it.file(), dataset)).collect();
    }
    let dataset = items[0].dataset();
    if items.iter().any(|it| it.dataset() != dataset) {
        return Ok(items);
    }
    let files = items.iter().map(|it| it.file().to_owned()).collect();
    let files = tiff::without_repeats(files, dataset)?;
    Ok(files.into_iter().map(|file| ArrayPath::of_parts(file, dataset)).collect())
}

/// The parts, and the numbers that vary in their names.
pub(super) fn parts(list: &ArrayPath) -> Result<(Vec<PartName>, Vec<Ticks>)> {
    let items = items(list)?;
    let mut sorted = Vec::from_iter(items.iter().map(ArrayPath::to_string).zip(0..));
    sorted.sort_by(|a, b| natural_order(a.0.as_bytes(), b.0.as_bytes()));
    let (names, given): (Vec<String>, Vec<usize>) = sorted.into_iter().unzip();
    let numbering = Numbering::of(&names);
    let mut places = Vec::from_iter(0..items.len());
    places.sort_by_key(|&place| given[numbering.order[place]]);
    let numbers = numbering.numbers.iter().map(|it| it.picked(places.iter().copied()));
    let name = |it: &ArrayPath| PartName {
        file: it.file().into(),
        dataset: it.dataset().map(str::to_owned),
    };
    Ok((items.iter().map(name).collect(), numbers.collect()))
}
