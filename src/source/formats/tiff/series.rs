//! Sorting the pages of one file into series, in the order that tifffile numbers them.

use std::collections::{HashMap, HashSet};

use super::chain::{ListedPage, PageChain};
use super::description::{ImageJ, StatedShape};
use super::directory::{TagBudget, TiffFile};
use super::page::{PageKind, tag};
use crate::array::{checked_bytes, shape_text};
use crate::error::Result;
use crate::source::views::Gap;

/// Looking for the levels of pyramids compares every two series.
const MAX_SERIES_WITH_LEVELS: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Plane {
    /// The number of its file, where 0 is the one that was named.
    pub file: usize,
    pub page: ListedPage,
}

/// Pages that are stored alike and make one array.
#[derive(Clone)]
pub(super) struct Series {
    pub kind: PageKind,
    pub shape: Vec<usize>,
    /// Those that exist, in the array's order. There is at least one.
    pub planes: Vec<Plane>,
    /// The planes that do not.
    pub gaps: Vec<Gap>,
    /// Only the first plane has a directory, and the others' values follow its own.
    pub is_one_run: bool,
    /// It is a thumbnail, a transparency mask or a level of a pyramid.
    pub is_ancillary: bool,
    /// Why it does not have the shape that its description gives.
    pub misfit: Option<String>,
    /// It has fewer pages than its description gives.
    pub is_short: bool,
}

impl Series {
    pub(super) fn new(kind: PageKind, shape: Vec<usize>, planes: Vec<Plane>) -> Self {
        Self {
            kind,
            shape,
            planes,
            gaps: Vec::new(),
            is_one_run: false,
            is_ancillary: false,
            misfit: None,
            is_short: false,
        }
    }

    /// One axis of pages.
    fn plain(chain: &PageChain, pages: &[ListedPage]) -> Self {
        let (kind, planes) = (chain.kind(&pages[0]), pages.iter());
        let planes = planes.map(|&page| Plane { file: 0, page }).collect();
        Self::new(kind, StatedShape::above(&[pages.len()], &kind).shape, planes)
    }

    /// With those that are lacking.
    pub(super) fn plane_count(&self) -> usize {
        self.planes.len() + self.gaps.iter().map(|gap| gap.indices.len()).sum::<usize>()
    }

    /// Joins series along a new first axis, if there are several and they are alike.
    pub(super) fn stack(all: &[&Self]) -> Option<Self> {
        let (&first, rest) = all.split_first()?;
        let (mut stack, each) = (first.clone(), first.plane_count());
        for (number, next) in (1..).zip(rest) {
            let is_alike = (next.kind, &next.shape) == (first.kind, &first.shape);
            if !is_alike || first.is_one_run || next.is_one_run {
                return None;
            }
            stack.planes.extend(&next.planes);
            stack.gaps.extend(next.gaps.iter().cloned().map(|Gap { indices, cause }| Gap {
                indices: number * each + indices.start..number * each + indices.end,
                cause,
            }));
        }
        if !rest.is_empty() {
            stack.shape.insert(0, all.len());
        }
        Some(stack)
    }

    /// Gives a plain series the shape that is claimed for it, if its pages fit that.
    fn apply(&mut self, claim: StatedShape, file: &TiffFile) -> Result<()> {
        let (count, claimed) = (self.planes.len(), claim.pages(&self.kind));
        match claimed {
            // A writer that is called for each image may describe only that one.
            Some(claimed) if count.is_multiple_of(claimed) => {
                self.shape = claim.shape;
                if count > claimed {
                    self.shape.insert(0, count / claimed);
                }
            }
            Some(claimed) if count == 1 && self.holds_run(&claim, claimed, file)? => {
                (self.shape, self.is_one_run) = (claim.shape, true);
            }
            _ => {
                let shape = shape_text(&claim.shape);
                self.misfit = Some(format!(
                    "its description gives the shape {shape}, which its {count} page(s) do not fit"
                ));
                self.is_short = claimed.is_some_and(|claimed| count < claimed);
            }
        }
        Ok(())
    }

    /// Whether the values of `count` pages follow each other from the first plane's on.
    fn holds_run(&self, claim: &StatedShape, count: usize, file: &TiffFile) -> Result<bool> {
        let Some(bytes) = self.kind.plain_bytes() else { return Ok(false) };
        let page = self.kind.page(file, self.planes[0].page.directory)?;
        let directory = file.directory(self.planes[0].page.directory)?;
        let room = (file.len - page.offsets[0]) / bytes as u64;
        // One image that was cut from a stack often keeps the stack's description.
        Ok(match claim.may_lack_directories {
            true => room >= 2,
            false => room >= count as u64 && directory.next == 0,
        })
    }

    /// Whether it is `above`, made smaller by this factor.
    fn is_level_of(&self, above: &Self, factor: usize) -> bool {
        let is_shrunk = |axis: usize| {
            let (own, len) = (self.kind.shape[axis], above.kind.shape[axis]);
            len >= factor && (len / factor..=len.div_ceil(factor)).contains(&own)
        };
        let rest = |it: &Self| (it.planes.len(), it.kind.samples(), it.kind.dtype());
        is_shrunk(1) && is_shrunk(2) && rest(self) == rest(above)
    }
}

/// The series of a file that is no OME-TIFF. `texts` are its first page's descriptions.
pub(super) fn of_file(file: &TiffFile, chain: &PageChain, texts: &[String]) -> Result<Vec<Series>> {
    let is_shaped = texts.iter().any(|text| StatedShape::of_tifffile(text).is_some());
    if is_shaped && let Some(mut all) = as_tifffile_wrote(file, chain)? {
        mark_ancillary(&mut all);
        return Ok(with_levels_last(all, |level| level.planes[0].page.is_reduced));
    }
    let mut all = by_kind(chain, &chain.pages);
    let main = all.iter().position(|it| !it.is_ancillary).unwrap_or(0);
    let (directory, kind) = (file.directory(all[main].planes[0].page.directory)?, all[main].kind);
    let texts = directory.texts(tag::DESCRIPTION)?;
    let claim = match directory.count(tag::STACK_PLANES) {
        planes @ 2.. => Some(StatedShape::above(&[planes], &kind)),
        _ => texts.iter().find_map(|text| StatedShape::of_tifffile(text)),
    };
    if let Some(claim) = claim.or_else(|| ImageJ::among(&texts)?.claim(&kind)) {
        all[main].apply(claim, file)?;
    }
    Ok(with_levels_last(all, |_| true))
}

/// tifffile describes each series in its first page. Returns `None` unless that accounts for every page.
fn as_tifffile_wrote(file: &TiffFile, chain: &PageChain) -> Result<Option<Vec<Series>>> {
    let (mut all, mut rest) = (Vec::new(), &chain.pages[..]);
    let (mut known_texts, mut known_claim) = (Vec::new(), None);
    let mut budget = TagBudget::of(file);
    while let Some(first) = rest.first() {
        let directory = file.directory(first.directory)?;
        budget.spend(&directory, &[tag::DESCRIPTION])?;
        // Pages that were written one by one all say the same.
        let texts = directory.texts(tag::DESCRIPTION)?;
        if texts != known_texts {
            known_claim = texts.iter().find_map(|text| StatedShape::of_tifffile(text));
            known_texts = texts;
        }
        let Some(claim) = known_claim.clone() else { return Ok(None) };
        let count =
            if claim.may_lack_directories { Some(1) } else { claim.pages(&chain.kind(first)) };
        let own = count.and_then(|count| rest.split_off(..count));
        let Some(own) = own.filter(|own| own.iter().all(|page| page.kind == first.kind)) else {
            return Ok(None);
        };
        let mut series = Series::plain(chain, own);
        series.apply(claim, file)?;
        if series.misfit.is_some() {
            return Ok(None);
        }
        all.push(series);
    }
    Ok(Some(all))
}

/// A series for each way in which some of the pages are stored.
pub(super) fn by_kind(chain: &PageChain, pages: &[ListedPage]) -> Vec<Series> {
    let (mut groups, mut places) = (Vec::<Vec<_>>::new(), HashMap::new());
    for run in pages.chunk_by(|a, b| (a.kind, a.is_mask) == (b.kind, b.is_mask)) {
        let place = *places.entry((run[0].kind, run[0].is_mask)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].extend(run);
    }
    let mut all: Vec<_> = groups.iter().map(|pages| Series::plain(chain, pages)).collect();
    mark_ancillary(&mut all);
    all
}

/// A page that is marked as reduced is no thumbnail if it is as large as the image, as in a binned
/// stack whose pages all have the mark.
fn mark_ancillary(all: &mut [Series]) {
    let area = |it: &Series| checked_bytes(&it.kind.shape[1..3], 1).unwrap_or(usize::MAX);
    let is_mask = |it: &Series| it.planes[0].page.is_mask;
    let is_marked = |it: &Series| is_mask(it) || it.planes.iter().all(|it| it.page.is_reduced);
    let mut full: HashSet<_> = all.iter().filter(|it| !is_marked(it)).map(|it| it.kind).collect();
    if full.is_empty() {
        let largest = all.iter().map(area).max();
        full.extend(all.iter().filter(|it| Some(area(it)) == largest).map(|it| it.kind));
    }
    let has_images = !all.iter().all(is_mask);
    for series in all {
        series.is_ancillary = is_mask(series) && has_images || !full.contains(&series.kind);
    }
}

/// tifffile gives the levels of a pyramid no numbers, so here they get the last ones.
fn with_levels_last(mut all: Vec<Series>, may_be_level: impl Fn(&Series) -> bool) -> Vec<Series> {
    if all.len() > MAX_SERIES_WITH_LEVELS {
        return all;
    }
    let (mut levels, mut top) = (Vec::new(), 0);
    while top < all.len() {
        let (mut factors, first_level, mut next) = (2..=4, levels.len(), top + 1);
        while next < all.len() {
            let above = levels[first_level..].last().unwrap_or(&all[top]);
            match factors.clone().find(|&factor| all[next].is_level_of(above, factor)) {
                Some(factor) if may_be_level(&all[next]) => {
                    factors = factor..=factor;
                    levels.push(all.remove(next));
                }
                _ => next += 1,
            }
        }
        top += 1;
    }
    // Without the mark, a smaller page in strips may as well be a measurement of its own.
    levels.iter_mut().for_each(|level: &mut Series| level.is_ancillary |= level.kind.is_tiled);
    all.extend(levels);
    all
}
