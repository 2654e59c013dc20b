//! The list of a TIFF's pages, from one walk along its directories.

use std::collections::{HashMap, HashSet};

use super::directory::{TagBudget, TiffFile, damaged};
use super::page::{PageKind, tag};
use crate::error::{Context, Error, Result};

pub(super) const MAX_PAGES: usize = 1 << 22;
// The bits of a page's type.
const REDUCED: usize = 1;
const MASK: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct ListedPage {
    /// The offset of its directory.
    pub directory: u64,
    /// Its place among the chain's kinds.
    pub kind: u32,
    /// It is marked as a smaller copy of another.
    pub is_reduced: bool,
    /// It is marked as the transparency of another.
    pub is_mask: bool,
    pub has_gdal_tags: bool,
}

#[derive(Default)]
pub(super) struct PageChain {
    /// There is at least one.
    pub pages: Vec<ListedPage>,
    kinds: Vec<PageKind>,
    places: HashMap<PageKind, u32>,
}

impl PageChain {
    pub(super) fn of(file: &TiffFile) -> Result<Self> {
        let (mut chain, mut seen, mut offset) = (Self::default(), HashSet::new(), file.first);
        let mut budget = TagBudget::of(file);
        while offset != 0 {
            if !seen.insert(offset) {
                return Err(damaged("its pages form a loop"));
            }
            offset = chain.add(file, offset, &mut budget)?;
        }
        if chain.pages.is_empty() {
            return Err(damaged("it has no pages"));
        }
        // Cameras put a thumbnail in the chain, and the picture itself below that.
        if let [ListedPage { is_reduced: true, directory, .. }] = chain.pages[..] {
            for offset in file.directory(directory)?.numbers(tag::SUBDIRECTORIES)? {
                chain.add(file, offset, &mut budget)?;
            }
        }
        Ok(chain)
    }

    /// Returns the offset of the next directory.
    fn add(&mut self, file: &TiffFile, offset: u64, budget: &mut TagBudget) -> Result<u64> {
        let number = self.pages.len();
        if number == MAX_PAGES {
            return Err(Error::input(format!("it is past the limit of {MAX_PAGES} pages")));
        }
        let place = || format!("page {number}");
        let directory = file.directory(offset).with_context(place)?;
        budget.spend(&directory, &tag::OF_EVERY_PAGE)?;
        let marks = directory.number(tag::SUBFILE_TYPE, 0)?;
        let kind = match PageKind::of(&directory) {
            // An odd thumbnail must not keep the other pages from being read.
            Err(_) if marks & (REDUCED | MASK) != 0 => PageKind::default(),
            kind => kind.with_context(place)?,
        };
        let kind = match self.pages.last() {
            Some(last) if self.kind(last) == kind => last.kind,
            _ => *self.places.entry(kind).or_insert_with(|| {
                self.kinds.push(kind);
                self.kinds.len() as u32 - 1
            }),
        };
        self.pages.push(ListedPage {
            directory: offset,
            kind,
            is_reduced: marks & REDUCED != 0,
            is_mask: marks & MASK != 0,
            has_gdal_tags: directory.count(tag::GDAL_METADATA) > 0
                || directory.count(tag::GDAL_NODATA) > 0,
        });
        Ok(directory.next)
    }

    pub(super) fn kind(&self, page: &ListedPage) -> PageKind {
        self.kinds[page.kind as usize]
    }
}
