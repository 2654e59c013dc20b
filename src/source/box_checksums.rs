//! Checksums of the boxes that were read of arrays whose files do not vouch for their values.

use std::collections::{BTreeMap, HashSet};
use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::formats::zarr::lazy;
use crate::array::lock;
use crate::error::{Error, Result};

/// By array, a word for each box, in the order of reading. A job may have a million, and one text
/// takes a small part of the memory that they would as JSON's values.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct BoxChecksums(BTreeMap<String, String>);

impl BoxChecksums {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each box with its array's name.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().flat_map(|(array, all)| all.split_whitespace().map(move |it| (&**array, it)))
    }

    fn add(&mut self, array: &str, word: &str) {
        self.0.entry(array.to_owned()).or_default().extend([word, " "]);
    }

    /// Reads all again. Says how the first that has other values differs.
    pub(crate) fn first_change(&self) -> Result<Option<String>> {
        for (array, stored) in self.iter() {
            let spans = spans_of(stored)
                .ok_or_else(|| Error::io(format!("the checksum '{stored}' is damaged")))?;
            let read = |is_afresh| {
                let mut now = None;
                lazy::read(array, &spans, is_afresh, &mut |values| {
                    now = Some(word(&spans, values))
                })?;
                Ok::<_, Error>(now)
            };
            // Whether the job may do without one of its arrays is for its identity to say.
            let Some(now) = read(false)?.filter(|now| now != stored) else { continue };
            let (name, place) = (lazy::label(array), slices_text(&spans));
            return Ok(Some(match read(true)? == Some(now) {
                true => format!("{name} has changed within [{place}]"),
                false => format!(
                    "{name} gives other values each time that [{place}] is read, so no stored \
                     result can be known to be right. Seed it, or save it to a file"
                ),
            }));
        }
        Ok(None)
    }
}

/// It leaves out repeats, as of ranks and passes that read the same.
impl<'a> FromIterator<(&'a str, &'a str)> for BoxChecksums {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(boxes: I) -> Self {
        let (mut all, mut seen) = (Self::default(), HashSet::new());
        let new = boxes.into_iter().filter(|it| seen.insert(*it));
        new.for_each(|(array, word)| all.add(array, word));
        all
    }
}

/// A start, a step and a length for each axis, and then the checksum.
fn word(spans: &[[usize; 3]], values: &[u8]) -> String {
    let numbers = Vec::from_iter(spans.as_flattened().iter().map(usize::to_string));
    format!("{}={:016x}", numbers.join(","), xxh3_64(values))
}

fn spans_of(word: &str) -> Option<Vec<[usize; 3]>> {
    let numbers = word.split_once('=')?.0.split(',').map(|it| it.parse().ok());
    let numbers = numbers.collect::<Option<Vec<usize>>>()?;
    let (spans, rest) = numbers.as_chunks();
    (rest.is_empty() && spans.iter().all(|it| it[2] > 0)).then(|| spans.to_vec())
}

fn slices_text(spans: &[[usize; 3]]) -> String {
    let slice = |&[start, step, len]: &[usize; 3]| match step {
        1 => format!("{start}:{}", start + len),
        _ => format!("{start}:{}:{step}", start + (len - 1) * step + 1),
    };
    Vec::from_iter(spans.iter().map(slice)).join(", ")
}

/// What a rank has read for a job, and not yet stored. It is `None` until such an array is opened.
#[derive(Default)]
pub(crate) struct BoxLog(Mutex<Option<BoxChecksums>>);

impl BoxLog {
    pub(super) fn begin(&self) {
        lock(&self.0).get_or_insert_default();
    }

    pub(crate) fn has_begun(&self) -> bool {
        lock(&self.0).is_some()
    }

    pub(super) fn note(&self, array: &str, spans: &[[usize; 3]], values: &[u8]) {
        let word = word(spans, values);
        lock(&self.0).get_or_insert_default().add(array, &word);
    }

    pub(crate) fn take(&self) -> Option<BoxChecksums> {
        lock(&self.0).as_mut().map(std::mem::take)
    }
}
