//! The shape that a TIFF's first page claims for its stack, in the words of tifffile, ImageJ or OME.

use crate::array::checked_bytes;

pub(super) const MAX_PAGES: usize = 1 << 22;

#[derive(Default)]
pub(super) struct Claim {
    /// With the axes of a page.
    pub shape: Vec<usize>,
    /// Whether all the pages' values may follow the first's, with no directories of their own.
    pub may_lack_directories: bool,
    /// The page of each plane, unless they are in order.
    pub pages: Option<Vec<usize>>,
}

/// `page` is a page's shape, and `samples` its samples per pixel.
pub(super) fn claim(text: &str, page: &[usize], samples: usize) -> Option<Claim> {
    let above =
        |lengths: &[usize]| lengths.iter().filter(|&&len| len != 1).chain(page).copied().collect();
    if text.starts_with("ImageJ=") {
        let count = |key| text.lines().find_map(|it| it.strip_prefix(key)?.trim().parse().ok());
        let mut lengths = ["frames=", "slices=", "channels="].map(|key| count(key).unwrap_or(1));
        let named = checked_bytes(&lengths, 1)?;
        if let Some(images) = count("images=").filter(|&images| images != named) {
            lengths = [images, 1, 1];
        }
        return Some(Claim { shape: above(&lengths), may_lack_directories: true, pages: None });
    }
    if text.starts_with('{') {
        let fields: serde_json::Value = serde_json::from_str(text).ok()?;
        let shape = serde_json::from_value(fields["shape"].clone()).ok()?;
        return Some(Claim {
            shape,
            may_lack_directories: fields["truncated"] == true,
            pages: None,
        });
    }
    let (lengths, pages) = ome(text, samples)?;
    Some(Claim { shape: above(&lengths), may_lack_directories: false, pages })
}

/// Of the first image: the lengths of the axes above a page, and its pages.
fn ome(text: &str, samples: usize) -> Option<([usize; 3], Option<Vec<usize>>)> {
    let document = roxmltree::Document::parse(text).ok()?;
    let root = Some(document.root_element()).filter(|it| it.has_tag_name("OME"))?;
    let pixels = root.descendants().find(|it| it.has_tag_name("Pixels"))?;
    let &[b'X', b'Y', fastest, middle, slowest] = pixels.attribute("DimensionOrder")?.as_bytes()
    else {
        return None;
    };
    let axes = [slowest, middle, fastest].map(char::from);
    let number =
        |node: roxmltree::Node<'_, '_>, name: &str| node.attribute(name)?.parse::<usize>().ok();
    let mut lengths = [0; 3];
    for (len, axis) in lengths.iter_mut().zip(axes) {
        *len = number(pixels, &format!("Size{axis}"))? / if axis == 'C' { samples } else { 1 };
    }
    let count = checked_bytes(&lengths, 1).filter(|&count| count <= MAX_PAGES)?;
    let (mut pages, mut listed) = (vec![usize::MAX; count], 0);
    for data in pixels.children().filter(|it| it.has_tag_name("TiffData")) {
        let file = data.children().find(|it| it.has_tag_name("UUID")).and_then(|it| it.text());
        if file.zip(root.attribute("UUID")).is_some_and(|(file, own)| file.trim() != own) {
            return None;
        }
        let firsts = axes.map(|axis| number(data, &format!("First{axis}")).unwrap_or(0));
        let mut places = firsts.into_iter().zip(lengths);
        let plane = places.try_fold(0, |flat, (at, len)| (at < len).then(|| flat * len + at))?;
        let first = number(data, "IFD");
        let len = number(data, "PlaneCount").unwrap_or(if first.is_some() { 1 } else { count });
        listed += len.min(count);
        if listed > count {
            return None;
        }
        for (page, step) in pages[plane..].iter_mut().zip(0..len) {
            *page = first.unwrap_or(0).saturating_add(step);
        }
    }
    Some((lengths, (listed > 0).then_some(pages)))
}
