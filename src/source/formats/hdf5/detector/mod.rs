//! Finding the detector that has taken a dataset's frames.

mod data_file;
mod fields;
mod masks;

use std::path::PathBuf;

use super::declared::dataset_at;
use super::listing::{name_attribute, text_attribute};
use super::master::part_number;
use super::resolve::{FoundDataset, FoundGroup, Node, ObjectId, Resolver};
use crate::array::DType;
use crate::h5;
use crate::source::description::values::Declared;
use crate::source::formats::catalog::{child, components};

pub(super) struct DetectorFrames<'a> {
    pub found: &'a FoundDataset,
    pub shape: &'a [usize],
    pub dtype: DType,
}

/// A group, with the path by which it was reached from the root of `file`.
#[derive(Clone)]
struct ReachedGroup {
    file: PathBuf,
    path: String,
    found: FoundGroup,
}

/// `name` leads from `root` to the frames, which have these `attributes`. Also returns the master
/// beside their file, if that is what declares it.
pub(super) fn declared(
    root: &FoundGroup,
    name: &str,
    frames: &DetectorFrames<'_>,
    attributes: &[String],
) -> (Declared, Option<PathBuf>) {
    if let Some(declared) = in_file(root, name, frames) {
        return (declared, None);
    }
    // A link may lead into a detector's group, or into a file that it has written.
    let found = frames.found;
    let own_name = h5::object_path(&found.dataset).unwrap_or_default();
    if found.file != root.file || !components(&own_name).eq(components(name)) {
        let own_root = found.dataset.file().and_then(|file| file.group("/"));
        let own_root = own_root.map(|group| FoundGroup::root(&found.file, group));
        if let Some(declared) = own_root.ok().and_then(|it| in_file(&it, &own_name, frames)) {
            return (declared, None);
        }
    }
    data_file::declared(&own_name, frames, attributes)
}

/// `None` unless the file declares something of them.
fn in_file(root: &FoundGroup, name: &str, frames: &DetectorFrames<'_>) -> Option<Declared> {
    let names: Vec<_> = components(name).collect();
    let [folders @ .., last] = &names[..] else { return None };
    let is_part = part_number(last).is_some();
    let is_data = *last == "data" || is_part;
    if frames.shape.len() < if is_data { 1 } else { 2 } || folders.is_empty() && !is_data {
        return None;
    }
    let root = ReachedGroup::root(root);
    let holder = root.group(&folders.join("/"))?;
    let entry = || root.group(&folders[..folders.len().checked_sub(1)?].join("/"));
    let is_signal =
        is_data || name_attribute(&holder.found.group, "signal").is_some_and(|it| it == *last);
    let detector = if holder.is("NXdetector") || is_data && fields::is_like_detector(&holder) {
        (is_signal || is_only_stack(&holder, last, frames)).then(|| holder.clone())
    } else if frames.shape.len() < 2 {
        None
    } else {
        let entry = entry()?;
        if entry.is("NXdetector") {
            (is_signal && holder.is("NXdata")).then_some(entry)
        } else {
            let is_main = is_signal && folders.last() == Some(&"data");
            of_instrument(&entry, frames, is_signal, is_main.then_some(is_data))
        }
    };
    let is_in_master = is_part && folders == ["entry", "data"] && frames.shape.len() > 1;
    let declared = match detector {
        Some(detector) => {
            let entry = detector.path.rsplitn(3, '/').nth(2).and_then(|it| root.group(it));
            fields::declared(&detector, entry.as_ref(), &holder, frames, is_in_master)
        }
        None if is_in_master => fields::of_unknown_dectris(frames.dtype),
        None => return None,
    };
    (!declared.phrases(frames.dtype).is_empty()).then_some(declared)
}

/// Some detectors call their frames `frames` or `images`, and then have no `data`.
fn is_only_stack(detector: &ReachedGroup, name: &str, frames: &DetectorFrames<'_>) -> bool {
    frames.shape.len() > 2 && !is_about_frames(name) && !detector.has("data")
}

/// Whether a detector's field of this name describes its frames, and so is none.
fn is_about_frames(name: &str) -> bool {
    let words = [
        "mask",
        "flatfield",
        "error",
        "offset",
        "pixel_size",
        "angle",
        "distance",
        "gain",
        "pedestal",
    ];
    words.iter().any(|word| name.contains(word))
}

/// The detector that holds the frames or links to them. Failing that, the signal of an entry's
/// `data` is from its usual or its only detector; `main` then says whether it is called `data`.
fn of_instrument(
    entry: &ReachedGroup,
    frames: &DetectorFrames<'_>,
    is_signal: bool,
    main: Option<bool>,
) -> Option<ReachedGroup> {
    let instrument = entry.group("instrument").or_else(|| {
        let may_have_one = is_signal && (entry.is("NXentry") || entry.is("NXsubentry"));
        may_have_one.then(|| entry.groups().find(|it| it.is("NXinstrument")))?
    })?;
    let is_usual = |it: &ReachedGroup| it.path.ends_with("/detector");
    // Looking for fields is quicker than reading a class, and most groups have none.
    let mut detectors: Vec<_> = instrument.groups().collect();
    if !detectors.iter().any(|it| is_usual(it) || fields::declares(it)) {
        return None;
    }
    detectors.retain(|it| is_usual(it) || it.is("NXdetector"));
    let own = ObjectId::of(&frames.found.file, &frames.found.dataset).ok();
    let is_own = |it: FoundDataset| ObjectId::of(&it.file, &it.dataset).ok() == own;
    let holds = |detector: &&ReachedGroup| {
        let mut names = detector.names().into_iter().filter(|it| !is_about_frames(it));
        if detector.has("data") || !is_signal {
            detector.dataset("data").is_some_and(is_own)
        } else {
            names.any(|name| detector.dataset(&name).is_some_and(is_own))
        }
    };
    if let Some(detector) = detectors.iter().find(holds) {
        return Some(detector.clone());
    }
    let is_data = main?;
    let only = if let [only] = &detectors[..] { Some(only) } else { None };
    let detector = detectors.iter().find(|it| is_usual(it)).or(only)?;
    // Beside frames of the detector's own, the signal is another view of them or a result.
    let is_view = |other: FoundDataset| {
        let frame = |shape: &[usize]| shape[shape.len().saturating_sub(2)..].to_vec();
        is_data && frame(&other.dataset.shape()) == frame(frames.shape)
    };
    detector.dataset("data").is_none_or(is_view).then(|| detector.clone())
}

impl ReachedGroup {
    fn root(root: &FoundGroup) -> Self {
        Self { file: root.file.clone(), path: "/".into(), found: root.clone() }
    }

    fn group(&self, path: &str) -> Option<Self> {
        let Node::Group(found) = Resolver::for_browsing().find(&self.found, path).ok()?? else {
            return None;
        };
        let path = components(path).fold(self.path.clone(), |path, name| child(&path, name));
        Some(Self { file: self.file.clone(), path, found })
    }

    fn dataset(&self, name: &str) -> Option<FoundDataset> {
        dataset_at(&self.found, name)
    }

    fn text(&self, name: &str) -> Option<String> {
        super::texts::list_of(&self.dataset(name)?.dataset).ok()?.pop()
    }

    fn has(&self, name: &str) -> bool {
        matches!(h5::link(&self.found.group, name), Ok(Some(_)))
    }

    fn is(&self, class: &str) -> bool {
        text_attribute(&self.found.group, "NX_class").is_some_and(|it| it == class)
    }

    fn names(&self) -> Vec<String> {
        h5::members(&self.found.group).into_iter().flatten().map(|it| it.name).collect()
    }

    fn groups(&self) -> impl Iterator<Item = Self> {
        h5::members(&self.found.group).into_iter().flatten().filter_map(|member| {
            if !member.is_hard_link {
                return self.group(&member.name);
            }
            let found = self.found.subgroup(&member.name)?;
            Some(Self { file: self.file.clone(), path: child(&self.path, &member.name), found })
        })
    }
}
