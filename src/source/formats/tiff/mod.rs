//! TIFF inputs: one image, or a stack of pages that are alike.

mod chunks;
mod description;
mod directory;
mod page;
mod samples;

use std::collections::HashSet;
use std::fs::File;
use std::sync::Arc;

use chunks::TiffChunks;
use description::{Claim, MAX_PAGES};
use directory::{TiffFile, damaged};
use page::{PageKind, tag};

use crate::array::{checked_bytes, shape_text};
use crate::error::{Context, Error, Result};
use crate::source::ArrayPath;
use crate::source::codecs::NumberType;
use crate::source::formats::headers::Flat;
use crate::source::input::{About, Input, check_chunk, check_shape};
use crate::source::storage::cache::Shared;
use crate::source::storage::chunked::Chunked;
use crate::source::views::Split;

/// The bits of a page's type that mark a thumbnail or a transparency mask.
const ANCILLARY: usize = 0b101;

/// The pages that are like the first that is no thumbnail.
struct Stack {
    kind: PageKind,
    directories: Vec<u64>,
    warnings: Vec<String>,
    shortfall: Option<String>,
}

pub(in crate::source) fn open(path: &ArrayPath, shared: &Arc<Shared>) -> Result<Input> {
    let file = TiffFile::open(File::open(path.file())?)?;
    let mut stack = Stack::of(&file)?;
    let (kind, (dtype, _)) = (stack.kind, stack.kind.check()?);
    check_shape(&kind.shape, 8 * dtype.size())?;
    check_shape(&[kind.segment[0], kind.segment[1], kind.shape[3]], 8 * dtype.size())?;
    let page = page_shape(&kind);
    let claim = claim_of(&file, &stack, &page)?;
    let page_len: usize = page.iter().product();
    let claimed = checked_bytes(&claim.shape, 1).filter(|len| len % page_len == 0);
    let claimed = claimed.map_or(0, |len| len / page_len);

    if let (&[only], true) = (&stack.directories[..], claimed > 1 && claim.may_lack_directories) {
        let (offset, bytes) = (kind.page(&file, only)?.offsets[0], page_len * dtype.size());
        // One image that was cut from a stack often keeps the stack's description.
        if kind.is_plain(dtype)
            && file.len / 2 >= bytes as u64
            && file.len - offset >= 2 * bytes as u64
        {
            let number = NumberType { dtype, big_endian: file.big_endian };
            return Flat::new("tiff", number, claim.shape, offset).open(path, file.file, shared);
        }
    }
    let shape = stack.arrange(claim, claimed, &page);
    let pages = [&[stack.directories.len()], &kind.shape[..]].concat();
    check_shape(&shape, dtype.size())?;
    let store = TiffChunks::new(file, kind, stack.directories)?;
    let chunk = store.chunk();
    check_chunk(&chunk, dtype.size())?;
    store.page(0).and_then(|_| store.page(pages[0] - 1))?;
    let inner = Chunked::of_file(path, store, (pages.clone(), chunk), dtype, shared);
    let reader = Box::new(Split::matching(Box::new(inner), &pages, &shape));
    let about = About {
        layout: "tiff",
        is_image: shape == page,
        warnings: stack.warnings,
        shortfall: stack.shortfall,
        ..About::default()
    };
    Input::of_file(path, (shape, dtype), reader, about, shared)
}

/// Samples have an axis only if there are several.
fn page_shape(kind: &PageKind) -> Vec<usize> {
    let axes = kind.shape.into_iter().enumerate();
    axes.filter(|&(axis, len)| len > 1 || (1..=2).contains(&axis)).map(|(_, len)| len).collect()
}

fn claim_of(file: &TiffFile, stack: &Stack, page: &[usize]) -> Result<Claim> {
    let first = file.directory(stack.directories[0])?;
    if let planes @ 2.. = first.count(tag::STACK_PLANES) {
        return Ok(Claim {
            shape: [&[planes], page].concat(),
            may_lack_directories: true,
            pages: None,
        });
    }
    let samples = stack.kind.shape[0] * stack.kind.shape[3];
    let claim = description::claim(&first.text(tag::DESCRIPTION)?, page, samples);
    Ok(claim.unwrap_or_else(|| Claim { shape: page.to_vec(), ..Claim::default() }))
}

impl Stack {
    fn of(file: &TiffFile) -> Result<Self> {
        let (mut seen, mut offset) = (HashSet::new(), file.first);
        let (mut first, mut thumbnail) = (None, None);
        let (mut directories, mut others) = (Vec::new(), 0);
        while offset != 0 {
            if !seen.insert(offset) {
                return Err(damaged("its pages form a loop"));
            }
            if seen.len() > MAX_PAGES {
                return Err(Error::input(format!("it is past the limit of {MAX_PAGES} pages")));
            }
            let place = || format!("page {}", seen.len() - 1);
            let directory = file.directory(offset).with_context(place)?;
            let kind = || PageKind::of(&directory).with_context(place);
            if directory.number(tag::SUBFILE_TYPE, 0)? & ANCILLARY != 0 {
                thumbnail.get_or_insert(offset);
            } else if Some(kind()?) == *first.get_or_insert_with(|| kind().ok()) {
                directories.push(offset);
            } else {
                others += 1;
            }
            offset = directory.next;
        }
        if directories.is_empty() {
            directories.push(thumbnail.ok_or_else(|| damaged("it has no pages"))?);
        }
        let warning =
            format!("{others} of its pages are stored otherwise than the first, and are left out");
        Ok(Self {
            kind: PageKind::of(&file.directory(directories[0])?)?,
            directories,
            warnings: Vec::from_iter((others > 0).then_some(warning)),
            shortfall: None,
        })
    }

    /// Puts the pages in the order of the array, and returns its shape. The claim is of so many pages.
    fn arrange(&mut self, claim: Claim, claimed: usize, page: &[usize]) -> Vec<usize> {
        let count = self.directories.len();
        let fits = claimed > 0
            && Split::can_match(&[&[claimed], page].concat(), &claim.shape)
            && count.is_multiple_of(claimed);
        let in_order = claim.pages.filter(|_| fits && claimed == count).map(|pages| {
            pages.into_iter().map(|it| self.directories.get(it).copied()).collect::<Option<_>>()
        });
        if fits && in_order != Some(None) {
            if let Some(directories) = in_order.flatten() {
                self.directories = directories;
            }
            // A writer that is called for each image describes only that one.
            return Some(count / claimed)
                .filter(|&it| it > 1)
                .into_iter()
                .chain(claim.shape)
                .collect();
        }
        let warning = format!(
            "its description gives the shape {}, which its {count} page(s) do not fit",
            shape_text(&claim.shape)
        );
        self.shortfall = (count < claimed).then(|| warning.clone());
        self.warnings.push(warning);
        Some(count).filter(|&it| it > 1).into_iter().chain(page.iter().copied()).collect()
    }
}
