//! What the text of a CBF says of its images: in CIF's own items, and in the comments of a Dectris.

use std::collections::HashMap;

use crate::array::{DType, Numbers};
use crate::error::{Error, Result};
use crate::source::Declared;
use crate::source::description::axes::Spacing;

/// Only the items whose names begin so are kept.
const PREFIX: &str = "_array_";
const DECTRIS_CONVENTIONS: [&str; 2] = ["PILATUS", "SLS_"];
const DECTRIS_MODELS: [&str; 3] = ["PILATUS", "EIGER", "DECTRIS"];
/// Real ones have a few for each panel of a detector.
const MAX_ROWS: usize = 1 << 12;
/// A name is looked up for each of its values, and a value for each image. No longer one has a
/// meaning here.
const MAX_WORD_BYTES: usize = 256;

/// What all the images of a file have in common.
pub(super) struct Cif<'t> {
    /// By their names in lower case, without [`PREFIX`].
    columns: HashMap<String, Vec<&'t str>>,
    is_dectris: bool,
    /// Across and down, in metres.
    dectris_pixel: Option<[f64; 2]>,
}

/// A word, or a value in quotes, which cannot be a name.
struct Token<'t> {
    text: &'t str,
    is_quoted: bool,
}

/// A text between two lines that begin with a semicolon is one value, and is given as empty.
fn for_each_token<'t>(text: &'t str, mut visit: impl FnMut(Token<'t>)) {
    let mut is_in_text = false;
    for line in text.lines() {
        if line.starts_with(';') {
            is_in_text = !is_in_text;
            if is_in_text {
                visit(Token { text: "", is_quoted: true });
            }
            continue;
        }
        let mut rest = line.trim_start();
        while !is_in_text && !rest.is_empty() && !rest.starts_with('#') {
            let is_quoted = rest.starts_with(['"', '\'']);
            let (text, after) = match is_quoted {
                true => rest[1..].split_once(&rest[..1]).unwrap_or((&rest[1..], "")),
                false => rest.split_once(char::is_whitespace).unwrap_or((rest, "")),
            };
            visit(Token { text, is_quoted });
            rest = after.trim_start();
        }
    }
}

/// The rest of a line such as `# Pixel_size 172e-6 m x 172e-6 m`.
fn comment<'t>(text: &'t str, key: &str) -> Option<&'t str> {
    text.lines().find_map(|line| line.strip_prefix('#')?.trim_start().strip_prefix(key))
}

impl<'t> Cif<'t> {
    pub(super) fn of(text: &'t str) -> Self {
        let mut columns = HashMap::<_, Vec<_>>::new();
        // The names of a loop, or a single one, and how many values have followed them.
        let (mut names, mut count) = (Vec::new(), 0);
        for_each_token(text, |Token { text, is_quoted }| {
            if !is_quoted && text.starts_with('_') {
                if std::mem::take(&mut count) > 0 {
                    names.clear();
                }
                let name = text.to_ascii_lowercase().strip_prefix(PREFIX).map(str::to_owned);
                names.push(name.filter(|it| it.len() <= MAX_WORD_BYTES));
            } else if !is_quoted
                && (text.eq_ignore_ascii_case("loop_") || text.starts_with("data_"))
            {
                (names, count) = (Vec::new(), 0);
            } else if !names.is_empty() {
                if let Some(name) = &names[count % names.len()] {
                    let column = columns.entry(name.clone()).or_default();
                    column.extend((column.len() < MAX_ROWS).then_some(text));
                }
                count += 1;
            }
        });
        let convention = columns.get("data.header_convention").map_or("", |it| it[0]);
        let model = comment(text, "Detector:").unwrap_or_default().to_uppercase();
        let is_dectris = DECTRIS_CONVENTIONS.iter().any(|it| convention.starts_with(it))
            || DECTRIS_MODELS.iter().any(|it| model.contains(it));
        let words = comment(text, "Pixel_size").unwrap_or_default().split([' ', ':', '=']);
        let sizes = Vec::from_iter(words.filter_map(|it| it.parse().ok()));
        Self { columns, is_dectris, dectris_pixel: sizes.try_into().ok() }
    }

    fn column(&self, name: &str) -> &[&'t str] {
        self.columns.get(name).map_or(&[], Vec::as_slice)
    }

    /// The numbers in a column with a row for each axis of the only image, slowest first.
    fn by_axis<T: std::str::FromStr>(&self, name: &str) -> Option<Vec<T>> {
        let (column, ranks) = (self.column(name), self.column("structure_list.precedence"));
        let is_long = |it: &&str| it.len() > MAX_WORD_BYTES;
        if !(1..=3).contains(&column.len())
            || column.iter().chain(ranks.iter().take(3)).any(is_long)
        {
            return None;
        }
        let mut rows = Vec::from_iter((0..column.len()).rev());
        rows.sort_by_key(|&row| std::cmp::Reverse(ranks.get(row)));
        rows.into_iter().map(|row| column[row].parse().ok()).collect()
    }

    pub(super) fn shape(&self) -> Option<Vec<usize>> {
        self.by_axis("structure_list.dimension")
    }

    pub(super) fn spacings(&self) -> Vec<Option<Spacing>> {
        let own = || self.by_axis("element_size.size")?.try_into().ok();
        let sizes = self.dectris_pixel.map(|[x, y]| [y, x]).or_else(own);
        sizes.map_or(Vec::new(), |it| Spacing::of_image(it, "m"))
    }

    /// An item of the images' intensities, unless it is unknown.
    fn intensity(&self, item: &str) -> Result<Option<&'t str>> {
        match self.column(&format!("intensities.{item}")) {
            [first, ..] if first.len() > MAX_WORD_BYTES => {
                Err(Error::input(format!("its {item} is past the limit of {MAX_WORD_BYTES} bytes")))
            }
            [first, rest @ ..] if rest.iter().any(|it| it != first) => {
                Err(Error::input(format!("its images differ in their {item}")))
            }
            [] | ["." | "?", ..] => Ok(None),
            [first, ..] => Ok(Some(first)),
        }
    }

    pub(super) fn values(&self, dtype: DType) -> Declared {
        let mut declared = Declared::default();
        declared.problem = self.declare(&mut declared, dtype).err();
        declared
    }

    fn declare(&self, declared: &mut Declared, dtype: DType) -> Result<()> {
        let undefined = self.intensity("undefined_value")?;
        if self.is_dectris {
            declared.add_pilatus_marks(dtype)?;
        }
        if let Some(text) = undefined {
            declared.add_text("_FillValue", text)?;
        }
        let (factor, offset) = (("scale_factor", "scaling"), ("add_offset", "offset"));
        let applied = match &*self.intensity("linearity")?.unwrap_or("raw").to_lowercase() {
            "raw" | "linear" => vec![],
            "scaling" => vec![factor],
            "offset" => vec![offset],
            "scaling_offset" => vec![factor, offset],
            other => {
                return Err(Error::input(format!(
                    "its linearity, '{other}', is no straight line, which is all that shardwise applies"
                )));
            }
        };
        for (name, item) in applied {
            declared.add(name, self.intensity(item)?.and_then(Numbers::parse))?;
        }
        Ok(())
    }
}
