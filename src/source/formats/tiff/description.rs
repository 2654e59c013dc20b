//! The shape that a page claims for the stack that it begins, in the words of tifffile or ImageJ.

use super::page::PageKind;
use crate::array::checked_bytes;
use crate::source::views::Split;

#[derive(Clone)]
pub(super) struct StatedShape {
    /// With the axes of a page.
    pub shape: Vec<usize>,
    /// Whether it is usual for such a stack to have a directory for its first page alone.
    pub may_lack_directories: bool,
}

impl StatedShape {
    /// `lengths` are those of the axes above a page, of which any that is 1 is left out.
    pub(super) fn above(lengths: &[usize], kind: &PageKind) -> Self {
        let lengths = lengths.iter().copied().filter(|&len| len != 1);
        Self { shape: lengths.chain(kind.axes()).collect(), may_lack_directories: true }
    }

    /// How many pages make up its shape, if any number does.
    pub(super) fn pages(&self, kind: &PageKind) -> Option<usize> {
        let page = kind.axes();
        let count = checked_bytes(&self.shape, 1)?.checked_div(checked_bytes(&page, 1)?)?;
        (count > 0 && Split::can_match(&[&[count], &page[..]].concat(), &self.shape))
            .then_some(count)
    }

    pub(super) fn of_tifffile(text: &str) -> Option<Self> {
        if let Some(tuple) = text.strip_prefix("shape=(") {
            let lengths = tuple.trim_end().strip_suffix(')')?.split_terminator(',');
            let shape = lengths.map(|it| it.trim().parse().ok()).collect::<Option<_>>()?;
            return Some(Self { shape, may_lack_directories: false });
        }
        if !text.starts_with('{') {
            return None;
        }
        // Python writes these words for floats, though JSON has none. No shape holds them.
        let text = text.replace("NaN", "0").replace("Infinity", "0");
        let fields: serde_json::Value = serde_json::from_str(&text).ok()?;
        let shape = serde_json::from_value(fields["shape"].clone()).ok()?;
        Some(Self { shape, may_lack_directories: fields["truncated"] == true })
    }
}

/// Lines of `key=value`.
pub(super) struct ImageJ<'t>(&'t str);

impl<'t> ImageJ<'t> {
    pub(super) fn among(texts: &'t [String]) -> Option<Self> {
        let is_own = |text: &&String| text.starts_with("ImageJ=") || text.starts_with("SCIFIO=");
        texts.iter().find(is_own).map(|text| Self(text))
    }

    pub(super) fn get(&self, key: &str) -> Option<&'t str> {
        self.0.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix('=')?.trim()))
    }

    pub(super) fn claim(&self, kind: &PageKind) -> Option<StatedShape> {
        Some(StatedShape::above(&self.axes(kind)?.map(|(_, len)| len), kind))
    }

    /// The letter and length of each axis above a page, slowest first.
    pub(super) fn axes(&self, kind: &PageKind) -> Option<[(char, usize); 3]> {
        let count = |key| self.get(key)?.parse().ok();
        let [frames, slices, mut channels] =
            ["frames", "slices", "channels"].map(|key| count(key).unwrap_or(1));
        // Bio-Formats counts a pixel's samples as channels.
        if channels == kind.samples() && count("images") == frames.checked_mul(slices) {
            channels = 1;
        }
        let (frames, slices, channels) = (('t', frames), ('z', slices), ('c', channels));
        // The order names the fastest axis first.
        let axes = match &*self.get("order").unwrap_or_default().to_lowercase() {
            "ctz" => [slices, frames, channels],
            "zct" => [frames, channels, slices],
            "ztc" => [channels, frames, slices],
            "tcz" => [slices, channels, frames],
            "tzc" => [channels, slices, frames],
            _ => [frames, slices, channels],
        };
        let named = checked_bytes(&axes.map(|(_, len)| len), 1)?;
        Some(match count("images") {
            // ImageJ takes the images of a plain stack for slices.
            Some(images) if named == 1 => [('t', 1), ('z', images), ('c', 1)],
            Some(images) if images != named => [('?', images), ('?', 1), ('?', 1)],
            _ => axes,
        })
    }
}
