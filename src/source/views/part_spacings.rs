//! A joined array has the size of its parts' pixels only where they all agree on that.

use crate::source::input::OpenArray;
use crate::source::{ArrayLabels, AxisVariable, Source};

pub(super) struct PartSpacings {
    /// The first part's coordinates of that kind which all so far have, off the joined axis.
    common: Vec<AxisVariable>,
    /// The names of the others.
    pub unlike: Vec<String>,
}

impl PartSpacings {
    pub(super) fn like(first: &ArrayLabels, is_stacked: bool) -> Self {
        let others = first.coordinates.iter().filter(|(axes, _)| is_stacked || !axes.contains(&0));
        let common = others.map(|(_, it)| it).filter(|it| it.is_from_pixel_size());
        Self { common: common.cloned().collect(), unlike: Vec::new() }
    }

    /// Returns a warning if this part rules any out. Its labels are read only while there are some.
    pub(super) fn add(&mut self, part: &OpenArray) -> Option<String> {
        let is_lacking = |first: &mut AxisVariable| {
            let mut own = part.description().labels().coordinates.iter();
            !own.any(|(_, it)| it.name == first.name && first.is_spaced_like(it))
        };
        let lacking = Vec::from_iter(self.common.extract_if(.., is_lacking).map(|it| it.name));
        if lacking.is_empty() {
            return None;
        }
        let (names, path) = (lacking.join(" and "), &part.info.path);
        self.unlike.extend(lacking);
        Some(format!("ignoring the pixel size along {names}, since {path} has another or none"))
    }
}
