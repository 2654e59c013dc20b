//! Names that every reader accepts, and that do not collide.

use std::collections::HashSet;

use crate::output::ResultLayout;
use crate::output::zarr::LEVELS;

/// The NeXus group at the root.
pub(super) const ENTRY: &str = "entry";
/// netCDF's limit is 256 bytes, and a number may be added.
const MAX_NAME_BYTES: usize = 200;

/// The names that are taken in one group.
pub(crate) struct Names(HashSet<String>);

impl Names {
    pub(crate) fn new<'a>(taken: impl IntoIterator<Item = &'a str>) -> Self {
        Self(taken.into_iter().map(str::to_owned).collect())
    }

    /// For axes, which lie at the root and are linked beside the results.
    pub(crate) fn at_root(layout: &ResultLayout) -> Self {
        let ragged = layout.ragged.iter().map(|result| &result.path[..]);
        let paths = layout.fields().map(|(path, _)| path).chain(ragged);
        let results = paths.filter_map(|path| path.rsplit('/').next());
        Self::new(results.chain(["results", "shardwise", ENTRY, LEVELS]))
    }

    pub(crate) fn reserve(&mut self, name: &str) {
        self.0.insert(name.to_owned());
    }

    /// Takes `wanted`, or the nearest that is free. Lists of names are split at spaces, colons
    /// and commas, so those become underscores.
    pub(crate) fn unique(&mut self, wanted: &str) -> String {
        let is_unfit = |c: char| c.is_whitespace() || c.is_control() || "/:,".contains(c);
        let wanted = wanted[..wanted.floor_char_boundary(MAX_NAME_BYTES)].replace(is_unfit, "_");
        let base = if wanted.trim_matches('.').is_empty() { "unnamed" } else { &wanted };
        let numbered = (2..).map(|number| format!("{base}_{number}"));
        let mut candidates = std::iter::once(base.to_owned()).chain(numbered);
        candidates.find(|name| self.0.insert(name.clone())).expect("the numbers never end")
    }
}
