//! Labels that are an array of their own, and which of the input's axes that lies along.

use std::sync::Arc;

use serde::Deserialize;

use super::Labelling;
use super::numbering::{Numbered, Stored, whole_number};
use crate::array::{Region, Value, shape_text};
use crate::error::{Error, Result};
use crate::option::names::SELECT;
use crate::source::description::axes::Attributes;
use crate::source::formats::text_arrays::{TEXT_LAYOUT, TextNumbers};
use crate::source::inputs::alignment::{ExpectedAxes, tie};
use crate::source::inputs::beside::Beside;
use crate::source::inputs::converting::whole_chunks;
use crate::source::inputs::reads::Notes;
use crate::source::inputs::{Holes, Inputs};
use crate::source::opening::without_slice;
use crate::source::views::Meeting;
use crate::source::{ArrayPath, Missing, Selection, Source};

const PIECE_LEN: usize = 64 << 10;

/// What the Python package says of labels that it has saved, in this attribute.
const STATED: &str = "@shardwise_labels";

#[derive(Deserialize)]
struct Stated {
    name: String,
    attributes: Attributes,
    /// If the labels are strings: those that the array's numbers are the indices of.
    texts: Option<Vec<String>>,
}

impl Inputs {
    pub(super) fn labels_of_array(
        &self,
        name: &ArrayPath,
        main: &Selection,
        notes: &mut Notes,
    ) -> Result<Labelling> {
        let (mut beside, texts) = (Beside::new(self, name)?, Arc::new(TextNumbers::default()));
        beside.texts = Some(texts.clone());
        let is_cut = beside.cut_if_along_first(main)?.is_some();
        let labels = beside.open(None, notes)?;
        let axes = match axes_of(&*labels, main) {
            // For a while, the growing axis may be as long as another.
            Err(_) if is_cut && labels.info().shape == main.source.info().shape[..1] => vec![0],
            axes => axes?,
        };
        drop(labels);
        let ties = Vec::from_iter(axes.iter().map(|&axis| Some(axis as isize)));
        let mut source = beside.meet(main, ExpectedAxes::Tied(&ties), notes)?;
        let declared = &source.description().values;
        if declared.odd_part.is_some() || declared.is_packed() || declared.is_unsigned {
            source = beside.open(Some(&[]), notes)?;
        }
        let (own, whole) = (source.info().shape.clone(), &main.source.info().shape);
        let fits = |(&len, &axis): (&usize, &usize)| len == whole[axis] || len == 1;
        if own.len() != axes.len() || !own.iter().zip(&axes).all(fits) {
            return Err(misfit(&own, main));
        }
        let tied = |(&len, &axis): (&usize, &usize)| (len == whole[axis]).then_some(axis as isize);
        let is_text = source.about().layout == TEXT_LAYOUT;
        let selection = tie(main, source, &Vec::from_iter(own.iter().zip(&axes).map(tied)))?;
        let selection = selection.with_stored_rules();
        notes.remarks.extend(self.check_presence(&selection, Holes::Refused)?);
        // A source that has been read keeps its last decoded chunk, so a new one is kept.
        notes.label_arrays.push(beside.open(None, &mut Notes::default())?);
        let Stated { name, attributes, texts: listed } =
            self.stated(&*selection.source, &beside.path);
        let selected = &selection.ties.as_ref().expect("it is tied").selected;
        let (axes, dtype) = (selected.iter().flatten().copied().collect(), selection.dtype());
        let tile = Some(whole_chunks(&selection, &Region::whole(&selection.shape), PIECE_LEN));
        let missing = Missing::of_mask(&selection)?;
        let stored = Stored { values: &selection.into(), missing: missing.as_ref(), tile };
        let found = if is_text {
            let label = |number: Value| Ok(number.integer().filter(|&it| it != 0));
            Numbered::of_texts(stored.number(&self.budget, label)?, |it| texts.text(it as u64))?
        } else if let Some(listed) = listed {
            let text = |index| listed.get(usize::try_from(index).ok()?).cloned();
            Numbered::of_texts(stored.number(&self.budget, whole_number)?, text)?
        } else {
            Numbered::of_numbers(stored.number(&self.budget, whole_number)?, dtype)
        };
        Ok(Labelling { name, attributes, axes, found })
    }

    fn stated(&self, labels: &dyn Source, path: &ArrayPath) -> Stated {
        let is_zarr = labels.about().layout == "zarr";
        let text = is_zarr.then(|| (self.opener.strings)(&path.with_suffix(STATED)).ok()?.pop());
        text.flatten().and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_else(|| Stated {
            name: own_name(path),
            attributes: Attributes::new(),
            texts: None,
        })
    }
}

/// The stored axes of the input that the labels lie along, rising. Names decide, or else lengths.
fn axes_of(labels: &dyn Source, main: &Selection) -> Result<Vec<usize>> {
    let (shape, whole) = (&labels.info().shape, &main.source.info().shape);
    let positions = Vec::from_iter((0..whole.len()).filter(|&axis| !main.is_signal[axis]));
    let meeting = Meeting::new(labels, &*main.source, String::new());
    let namesake = |axis| meeting.as_ref()?.namesake(axis, 0..whole.len());
    if let Some(mut axes) = (0..shape.len()).map(namesake).collect::<Option<Vec<_>>>() {
        axes.sort_unstable();
        return Ok(axes);
    }
    let fits = |(&len, &axis): (&usize, &usize)| len == whole[axis] || len == 1;
    let has_names = (0..shape.len()).any(|axis| namesake(axis).is_some());
    if shape.len() == positions.len() && (has_names || shape.iter().zip(&positions).all(fits)) {
        return Ok(positions);
    }
    if let Some(scan) = ExpectedAxes::Positions.scan_shape(main, shape) {
        return Ok(positions.into_iter().take(scan.len() + shape.len() - 1).collect());
    }
    // A signal axis may be a position axis of a later step.
    for axes in [positions, Vec::from_iter(0..whole.len())] {
        let earliest = first_of_lengths(axes.iter(), shape.iter(), whole);
        let latest = first_of_lengths(axes.iter().rev(), shape.iter().rev(), whole);
        let Some((earliest, latest)) = earliest.zip(latest) else { continue };
        // Those are the same only if there is no choice.
        if earliest.iter().eq(latest.iter().rev()) {
            return Ok(earliest);
        }
        return Err(Error::input(format!(
            "the labels have shape {}, which fits the input, {}, in several ways. Name their axes, \
             or give them a length of 1 along the other position axes",
            shape_text(shape),
            shape_text(whole)
        )));
    }
    Err(misfit(shape, main))
}

/// For each length in turn, the next of `axes` that has it in the shape `whole`.
fn first_of_lengths<'a>(
    mut axes: impl Iterator<Item = &'a usize>,
    lengths: impl Iterator<Item = &'a usize>,
    whole: &[usize],
) -> Option<Vec<usize>> {
    lengths.map(|&len| axes.find(|&&axis| whole[axis] == len).copied()).collect()
}

fn misfit(shape: &[usize], main: &Selection) -> Error {
    let axes = main.source.info().shape.iter().zip(&main.is_signal);
    let positions = Vec::from_iter(axes.filter(|(_, is_signal)| !**is_signal).map(|(&len, _)| len));
    Error::input(format!(
        "the labels have shape {}, but must have the input's position shape before {SELECT}, {}, \
         or some of its axes",
        shape_text(shape),
        shape_text(&positions)
    ))
}

/// The last part of the dataset's path.
fn own_name(path: &ArrayPath) -> String {
    let path = without_slice(path).0;
    let last = path.dataset().and_then(|it| it.rsplit(['/', '@']).find(|it| !it.is_empty()));
    last.filter(|it| !it.contains(['*', '?', '[', '='])).unwrap_or("group").to_owned()
}
