//! The image key of NXtomo, which tells projections from flats and darks.

use super::identify;
use super::resolve::{Node, Resolver};
use crate::h5;
use crate::source::ArrayPath;
use crate::source::formats::catalog::{child, only};

const KEY: &str = "image_key";

/// The path of these frames' key, if their file has one.
///
/// NXtomo puts it beside the detector's `data`, and links both into the entry's NXdata group. Some
/// writers link only the frames, and give the instrument and the detector other names.
pub(in crate::source) fn image_key(frames: &ArrayPath) -> Option<String> {
    let (file, name) = (frames.file(), frames.dataset()?);
    let mut resolver = Resolver::for_browsing();
    let root = resolver.root(file).ok()?;
    let group = parent(name);
    // A broken link counts, so that reading it says what is wrong.
    let has_key = |resolver: &mut Resolver, group: &str| {
        !matches!(resolver.find(&root, &child(group, KEY)), Ok(None | Some(Node::Group(_))))
    };
    if has_key(&mut resolver, group) {
        return Some(child(group, KEY));
    }
    let mut subgroups = |path: &str| {
        let Ok(Some(Node::Group(found))) = resolver.find(&root, path) else { return Vec::new() };
        let members = h5::members(&found.group).unwrap_or_default().into_iter();
        let groups = members.filter(|it| it.is_hard_link && found.subgroup(&it.name).is_some());
        groups.map(|it| child(path, &it.name)).collect()
    };
    if group == "/" {
        return None;
    }
    let mut detectors =
        Vec::from_iter(subgroups(parent(group)).iter().flat_map(|it| subgroups(it)));
    detectors.retain(|detector| has_key(&mut resolver, detector));
    let own = identify(file, name)?;
    detectors.retain(|detector| identify(file, &child(detector, "data")).as_ref() == Some(&own));
    detectors.dedup_by_key(|detector| identify(file, &child(detector, KEY)));
    only(detectors).map(|detector| child(&detector, KEY))
}

fn parent(path: &str) -> &str {
    match path.rsplit_once('/') {
        Some((parent, _)) if !parent.is_empty() => parent,
        _ => "/",
    }
}
