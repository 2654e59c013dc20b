//! What the XML of an OME-TIFF says: its images, and the file and page of each of their planes.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use roxmltree::{Document, Node};

use super::axes::StackAxes;
use super::chain::MAX_PAGES;
use super::directory::{MAX_VALUE_BYTES, TiffFile};
use super::page::{PageKind, tag};
use crate::array::checked_bytes;
use crate::error::{Context, Error, Result};
use crate::source::description::axes::Spacing;

pub(super) struct Ome {
    /// The first is the one that was named.
    pub files: Vec<PathBuf>,
    /// The file that holds the XML, if that is another.
    pub companion: Option<PathBuf>,
    pub images: Vec<Image>,
}

pub(super) struct Image {
    /// The letter and length of each axis above a page, slowest first. That of the channels also
    /// counts the samples of a pixel.
    above: [(char, usize); 3],
    spacings: Vec<Spacing>,
    pub runs: Vec<PlaneRun>,
}

/// Pages in a row that are planes in a row.
pub(super) struct PlaneRun {
    pub file: usize,
    pub page: usize,
    /// The index of its first plane.
    pub start: [usize; 3],
    /// `None` for all the pages of the file.
    pub len: Option<usize>,
}

/// The error for XML that cannot be followed.
pub(super) fn unusable(problem: impl std::fmt::Display) -> Error {
    Error::input(format!(
        "its OME description {problem}; FILE::/pages reads the pages of the one file as they lie"
    ))
}

impl Ome {
    /// `texts` are the descriptions of the first page of the file at `path`.
    pub(super) fn of(path: &Path, texts: &[String]) -> Result<Option<Self>> {
        let Some(document) = texts.iter().find_map(|text| parse(text)) else { return Ok(None) };
        let root = document.root_element();
        let Some(name) = child(root, "BinaryOnly").and_then(|it| it.attribute("MetadataFile"))
        else {
            return Self::read(path, root, root.attribute("UUID"), None);
        };
        let companion = path.with_file_name(name);
        let text = read_companion(&companion)
            .with_context(|| format!("lies in {name}, which cannot be read"))
            .map_err(unusable)?;
        let whole =
            parse(&text).ok_or_else(|| unusable(format!("is not in {name}, as it says")))?;
        Self::read(path, whole.root_element(), root.attribute("UUID"), Some(companion))
    }

    fn read(
        path: &Path,
        root: Node<'_, '_>,
        own_id: Option<&str>,
        companion: Option<PathBuf>,
    ) -> Result<Option<Self>> {
        let mut ome = Self { files: vec![path.to_owned()], companion, images: Vec::new() };
        let all = root.children().filter_map(|image| child(image, "Pixels"));
        let has_lists = all.clone().any(|pixels| child(pixels, "TiffData").is_some());
        let (mut places, mut planes) = (HashMap::from([(path.to_owned(), 0)]), 0_usize);
        for pixels in all.filter(|&it| !has_lists || child(it, "TiffData").is_some()) {
            let Some((axes, lengths)) = axes_of(pixels) else { return Ok(None) };
            let above = [0, 1, 2].map(|axis| (axes[axis].to_ascii_lowercase(), lengths[axis]));
            let mut image = Image { above, spacings: spacings_of(pixels), runs: Vec::new() };
            let count = checked_bytes(&lengths, 1).unwrap_or(usize::MAX);
            if !has_lists {
                let samples = child(pixels, "Channel").and_then(|it| number(it, "SamplesPerPixel"));
                let len = count / samples.unwrap_or(1).max(1);
                let before = ome.images.last().map(|it| &it.runs[0]);
                let page = before.map_or(0, |run| run.page + run.len.unwrap_or(0));
                image.runs.push(PlaneRun { file: 0, page, start: [0; 3], len: Some(len) });
            }
            planes = planes.saturating_add(count);
            if planes > MAX_PAGES {
                return Err(unusable(format!("is past the limit of {MAX_PAGES} planes")));
            }
            for data in pixels.children().filter(|it| it.has_tag_name("TiffData")) {
                let file = match other_file(data, own_id) {
                    Some(name) => {
                        *places.entry(path.with_file_name(name)).or_insert_with_key(|file| {
                            ome.files.push(file.clone());
                            ome.files.len() - 1
                        })
                    }
                    None => 0,
                };
                let (page, len) = (number(data, "IFD"), number(data, "PlaneCount"));
                let len = len.or(number(data, "NumPlanes")).or(page.map(|_| 1));
                let start = axes.map(|axis| number(data, &format!("First{axis}")).unwrap_or(0));
                image.runs.push(PlaneRun { file, page: page.unwrap_or(0), start, len });
            }
            ome.images.push(image);
        }
        if ome.images.is_empty() {
            return Ok(None);
        }
        if !ome.images.iter().any(|image| image.files().any(|file| file == 0)) {
            // A file that stands alone may have been renamed or copied.
            if ome.files.len() > 2 || ome.companion.is_some() {
                return Err(unusable("names only other files, so it may have been renamed"));
            }
            ome.files.truncate(1);
            ome.images.iter_mut().flat_map(|it| &mut it.runs).for_each(|run| run.file = 0);
        }
        Ok(Some(ome))
    }

    /// The images that have planes in the named file, and those that share a file with any of
    /// these. So every file of such a group means the same.
    pub(super) fn own_images(&self) -> Vec<usize> {
        let mut users = vec![Vec::new(); self.files.len()];
        for (number, image) in self.images.iter().enumerate() {
            image.files().for_each(|file| users[file].push(number));
        }
        let (mut own, mut files) = (BTreeSet::new(), vec![0]);
        while let Some(file) = files.pop() {
            for number in std::mem::take(&mut users[file]) {
                if own.insert(number) {
                    files.extend(self.images[number].files());
                }
            }
        }
        Vec::from_iter(own)
    }

    /// The numbers of the files that hold these images.
    pub(super) fn files_of(&self, images: &[usize]) -> BTreeSet<usize> {
        images.iter().filter_map(|&it| self.images.get(it)).flat_map(Image::files).collect()
    }
}

impl Image {
    /// Of the axes above its pages, which are of this kind.
    pub(super) fn lengths(&self, kind: &PageKind) -> [usize; 3] {
        self.above.map(|(letter, len)| match kind.samples() {
            samples if letter == 'c' && len.is_multiple_of(samples) => len / samples,
            _ => len,
        })
    }

    pub(super) fn axes(&self, kind: &PageKind) -> StackAxes {
        let above = self.above.iter().map(|it| it.0).zip(self.lengths(kind)).collect();
        StackAxes { above, spacings: self.spacings.clone() }
    }

    pub(super) fn files(&self) -> impl Iterator<Item = usize> {
        self.runs.iter().map(|run| run.file)
    }
}

fn parse(text: &str) -> Option<Document<'_>> {
    Document::parse(text).ok().filter(|it| it.root_element().has_tag_name("OME"))
}

fn child<'a, 't>(node: Node<'a, 't>, name: &str) -> Option<Node<'a, 't>> {
    node.children().find(|it| it.has_tag_name(name))
}

fn number(node: Node<'_, '_>, name: &str) -> Option<usize> {
    node.attribute(name)?.trim().parse().ok()
}

/// The names and lengths of the axes above a page, slowest first.
fn axes_of(pixels: Node<'_, '_>) -> Option<([char; 3], [usize; 3])> {
    let &[b'X', b'Y', fastest, middle, slowest] = pixels.attribute("DimensionOrder")?.as_bytes()
    else {
        return None;
    };
    let axes = [slowest, middle, fastest].map(char::from);
    let lengths = axes.map(|axis| number(pixels, &format!("Size{axis}")).unwrap_or(0));
    (axes.contains(&'C') && !lengths.contains(&0)).then_some((axes, lengths))
}

fn spacings_of(pixels: Node<'_, '_>) -> Vec<Spacing> {
    let stated = [
        ('t', "TimeIncrement", "s"),
        ('z', "PhysicalSizeZ", "um"),
        ('y', "PhysicalSizeY", "um"),
        ('x', "PhysicalSizeX", "um"),
    ];
    let spacing = |(letter, name, usual): (char, &str, &str)| {
        let unit = pixels.attribute(&*format!("{name}Unit")).unwrap_or(usual);
        let step = pixels.attribute(name)?.trim().parse().ok()?;
        if ["pixel", "reference frame"].contains(&unit) {
            None
        } else {
            Spacing::new(letter, step, unit)
        }
    };
    stated.into_iter().filter_map(spacing).collect()
}

/// The name of the file that holds a run, unless the run says that this is the file with `own_id`.
fn other_file<'a>(data: Node<'a, '_>, own_id: Option<&str>) -> Option<&'a str> {
    let element = child(data, "UUID")?;
    let id = element.text().map(str::trim);
    match (element.attribute("FileName"), id.zip(own_id)) {
        (_, Some((id, own))) if id == own => None,
        // It cannot be found, and so it is reported as lacking under its id.
        (None, Some((id, _))) => Some(id),
        (name, _) => name,
    }
}

/// The XML stands in a file of its own, or in another TIFF of the set.
fn read_companion(path: &Path) -> Result<String> {
    if !path.metadata()?.is_file() {
        return Err(Error::input("it is no ordinary file"));
    }
    if let Ok(file) = TiffFile::open(path) {
        let texts = file.directory(file.first)?.texts(tag::DESCRIPTION)?;
        return Ok(texts.into_iter().next().unwrap_or_default());
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_VALUE_BYTES as u64).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Leaves one of those matches of a pattern that are files of the same OME images, and so all mean
/// the same. `name` is what follows `::`. A file that cannot be read stays, to be reported later.
pub(in crate::source) fn without_repeats(
    files: Vec<PathBuf>,
    name: Option<&str>,
) -> Result<Vec<PathBuf>> {
    let read = |path: &Path| {
        let file = TiffFile::open(path).ok()?;
        Ome::of(path, &file.directory(file.first).ok()?.texts(tag::DESCRIPTION).ok()?).ok()?
    };
    let has_suffix = |path: &PathBuf| path.to_string_lossy().to_lowercase().contains(".ome.");
    // Any other series of files is spared a look at each.
    if name == Some(super::PLAIN_PAGES)
        || files.len() < 2
        || !files.iter().any(has_suffix) && read(&files[0]).is_none()
    {
        return Ok(files);
    }
    let (matched, mut repeats) = (BTreeSet::from_iter(&files), BTreeSet::new());
    let mut kept = Vec::new();
    for file in &files {
        if repeats.contains(file) {
            continue;
        }
        kept.push(file.clone());
        let Some(ome) = read(file) else { continue };
        // A number means the same image in every file that has this description.
        if name.is_some_and(|name| name != "/") {
            repeats.extend(ome.files);
            continue;
        }
        let group = ome.files_of(&ome.own_images()).into_iter().map(|it| &ome.files[it]);
        let (inside, outside): (Vec<_>, Vec<_>) = group.partition(|it| matched.contains(it));
        if let (2.., Some(other)) = (inside.len(), outside.iter().find(|it| it.exists())) {
            return Err(Error::input(format!(
                "it matches {} files of one OME image, but not {}. Name one file for the whole \
                 image, or add ::/pages to join the pages of the matches as they lie",
                inside.len(),
                other.display()
            )));
        }
        repeats.extend(inside.into_iter().cloned());
    }
    Ok(kept)
}
