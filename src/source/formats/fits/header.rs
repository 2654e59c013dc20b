//! A header: cards of 80 characters, in blocks of 36.

use std::collections::HashMap;
use std::fmt::Display;

use crate::error::{Error, Result};
use crate::source::storage::flat::read_exactly;
use crate::source::storage::input_file::InputFile;

pub(super) const BLOCK_BYTES: u64 = 2880;
const CARD_BYTES: usize = 80;
const MAX_HEADER_BYTES: u64 = 16 << 20;

/// The values of a header's keywords. Of a repeated keyword, the first counts.
pub(super) struct Header {
    values: HashMap<String, String>,
    /// The offset of what follows it.
    pub end: u64,
}

pub(super) fn damaged(reason: impl Display) -> Error {
    Error::input(format!("its FITS header is damaged: {reason}"))
}

impl Header {
    pub(super) fn read(file: &InputFile, start: u64) -> Result<Self> {
        let (mut values, mut block) = (HashMap::new(), [0; BLOCK_BYTES as usize]);
        for offset in (start..start + MAX_HEADER_BYTES).step_by(block.len()) {
            read_exactly(file, offset, &mut block)?;
            for card in block.as_chunks::<CARD_BYTES>().0 {
                let (keyword, rest) = card.split_at(8);
                // Some writers pad with zeros in place of spaces.
                let keyword = String::from_utf8_lossy(keyword);
                match (keyword.trim_end_matches([' ', '\0']), rest) {
                    ("END", _) => return Ok(Self { values, end: offset + BLOCK_BYTES }),
                    ("" | "COMMENT" | "HISTORY", _) => {}
                    // The card that should have ended it is lost, and this one starts the next.
                    ("XTENSION", _) if offset > start => return Err(damaged("it has no END")),
                    (keyword, [b'=', field @ ..]) => {
                        if let Some(value) = value_of(&String::from_utf8_lossy(field)) {
                            values.entry(keyword.to_ascii_uppercase()).or_insert(value);
                        }
                    }
                    _ => {}
                }
            }
        }
        Err(Error::input("its FITS header has no END within the limit of 16 MiB"))
    }

    pub(super) fn keywords(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str)
    }

    pub(super) fn text(&self, keyword: &str) -> Option<&str> {
        self.values.get(keyword).map(String::as_str)
    }

    pub(super) fn is_true(&self, keyword: &str) -> bool {
        self.text(keyword) == Some("T")
    }

    pub(super) fn float(&self, keyword: &str) -> Result<Option<f64>> {
        self.parsed(keyword, "a number", float)
    }

    pub(super) fn integer(&self, keyword: &str) -> Result<Option<i64>> {
        let whole =
            |it: &f64| it.fract() == 0.0 && it.abs() < 2_f64.powi(f64::MANTISSA_DIGITS as i32);
        self.parsed(keyword, "a whole number", |text| {
            text.parse().ok().or_else(|| float(text).filter(whole).map(|it| it as i64))
        })
    }

    /// A number that cannot be negative. It is an error that it is lacking, unless it has a default.
    pub(super) fn count(&self, keyword: &str, default: Option<usize>) -> Result<usize> {
        match self.integer(keyword)? {
            Some(count) => count.try_into().map_err(|_| damaged(format!("{keyword} is {count}"))),
            None => default.ok_or_else(|| damaged(format!("it lacks {keyword}"))),
        }
    }

    /// The lengths that `NAXIS` or `ZNAXIS` counts, with the slowest axis first.
    pub(super) fn shape(&self, keyword: &str) -> Result<Vec<usize>> {
        let axes = 1..=self.count(keyword, None)?;
        axes.rev().map(|axis| self.count(&format!("{keyword}{axis}"), None)).collect()
    }

    fn parsed<T>(
        &self,
        keyword: &str,
        kind: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let wrong = |text| damaged(format!("{keyword} is {text:?}, and not {kind}"));
        self.text(keyword).map(|text| parse(text).ok_or_else(|| wrong(text))).transpose()
    }
}

/// Fortran writes the exponent of a double with a D.
fn float(text: &str) -> Option<f64> {
    text.replace(['D', 'd'], "e").parse().ok().filter(|it: &f64| it.is_finite())
}

/// What follows a card's equals sign, without quotes and comment. `None` if that is blank.
fn value_of(field: &str) -> Option<String> {
    let value = match field.trim_start().strip_prefix('\'') {
        // Inside a text, two quotes stand for one.
        Some(text) => text.replace("''", "\0").split('\'').next()?.replace('\0', "'"),
        None => field.split(['/', '\0']).next()?.to_owned(),
    };
    Some(value.trim().to_owned()).filter(|it| !it.is_empty())
}
