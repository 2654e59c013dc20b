//! Checking every source of a virtual dataset, and settling what each one gives.
//!
//! The library reads fill values, silently, from a source that it cannot open.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::dataset::DatasetOpener;
use super::facts::DatasetFacts;
use super::mapping::{Indices, Mapping};
use super::resolve::{FoundDataset, is_missing, locate, places};
use super::virtual_gaps::VirtualGaps;
use crate::array::{Region, checked_bytes, shape_text};
use crate::error::{Context, Error, Result};
use crate::h5::{self, Blocks, Selection, StoredMapping};
use crate::source::ChunkAccess;
use crate::source::description::values::Declared;
use crate::source::formats::catalog::child;
use crate::source::storage::absence::is_absent;
use crate::source::views::PlainPart;

const MAX_DEPTH: usize = 8;
const PREFIXES: &str = "HDF5_VDS_PREFIX";

pub(super) struct SourceDataset {
    pub file: PathBuf,
    pub name: String,
    pub shape: Vec<usize>,
    pub chunk: Option<Vec<usize>>,
    /// Set if its values can be read without parsing its file again.
    pub plain: Option<PlainPart>,
    /// Set if its mapping takes what it does not have.
    pub shortfall: Option<Shortfall>,
}

pub(super) struct Shortfall {
    /// `false` if it is not there at all. Otherwise it ends too soon along its first axis.
    pub exists: bool,
    pub cause: Error,
}

impl fmt::Display for SourceDataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "its source {}::{}", self.file.display(), self.name)
    }
}

#[derive(Default)]
pub(super) struct VirtualPlan {
    pub shape: Vec<usize>,
    pub sources: Vec<SourceDataset>,
    /// Each with the number of its source. A later one hides an earlier one.
    pub mappings: Vec<(usize, Mapping)>,
    pub scratch_bytes: usize,
    /// A source has a SWMR writer.
    pub is_being_written: bool,
    /// That of the sources, if they all have the same.
    pub access: Option<ChunkAccess>,
    /// What each source that is there declares, and the masters that this comes from.
    pub declared: Vec<(usize, Declared)>,
    pub masters: Vec<PathBuf>,
    /// Of the sources that are virtual too and have any, by their files and names.
    pub gaps: HashMap<(PathBuf, String), VirtualGaps>,
}

struct Planner<'a> {
    facts: &'a DatasetFacts,
    found: &'a FoundDataset,
    opener: &'a DatasetOpener,
    files: &'a mut Vec<PathBuf>,
    numbers: HashMap<(String, String), usize>,
    plan: VirtualPlan,
}

pub(super) fn plan(
    facts: &DatasetFacts,
    found: &FoundDataset,
    opener: &DatasetOpener,
    files: &mut Vec<PathBuf>,
) -> Result<VirtualPlan> {
    if opener.depth > MAX_DEPTH {
        return Err(Error::input(format!(
            "virtual datasets are nested more than {MAX_DEPTH} deep"
        )));
    }
    let plan =
        VirtualPlan { shape: facts.with_element_axes(&facts.shape), ..VirtualPlan::default() };
    let mut planner = Planner { facts, found, opener, files, numbers: HashMap::new(), plan };
    h5::mappings(&facts.properties)?.try_for_each(|mapping| planner.add(&mapping?))?;
    let mut plan = planner.plan;
    // The library's idea of an unlimited axis stops at the last source that it could open.
    for (_, mapping) in &plan.mappings {
        for (len, indices) in plan.shape.iter_mut().zip(&mapping.to) {
            *len = indices.bounds().end.max(*len);
        }
    }
    Ok(plan)
}

impl Planner<'_> {
    fn add(&mut self, stored: &StoredMapping) -> Result<()> {
        let Some((axis, growing)) = unlimited_axis(&stored.to) else {
            return self.add_source(stored, 0, |_| None);
        };
        if unlimited_axis(&stored.from).is_some() {
            return self.add_source(stored, 0, |from| {
                let (from_axis, _) = unlimited_axis(&stored.from)?;
                Some((axis, first_indices(growing, from[from_axis].len())))
            });
        }
        // Each block has a source of its own, and they end where two in a row are missing.
        let mut block = 0;
        while block == 0 || self.exists(stored, block) || self.exists(stored, block + 1) {
            let start = growing.start.saturating_add(growing.stride.saturating_mul(block));
            let taken = Indices::range(start..start.saturating_add(growing.len));
            self.add_source(stored, block, |_| Some((axis, taken)))?;
            block += 1;
        }
        Ok(())
    }

    /// A source that is there but out of reach counts too, so that opening it gives the reason.
    fn exists(&self, stored: &StoredMapping, block: usize) -> bool {
        let (file, name) = (expand(&stored.file, block), expand(&stored.dataset, block));
        let first = expand(&stored.file, 0);
        if file == first {
            let is_missing = |file: PathBuf| matches!(self.opener.open(&file, &name), Ok(None));
            return name != expand(&stored.dataset, 0)
                && !locate_source(self.found, &file).is_ok_and(is_missing);
        }
        let [own, first] = [file, first]
            .map(|file| places(&stored_name(self.found, &file), &self.found.file, PREFIXES));
        // A folder that is out of reach matters only if it is the one that the first source is in.
        own.iter()
            .zip(first)
            .any(|(own, first)| own.is_file() || first.is_file() && !is_absent(own))
    }

    /// `settle` gives the indices of the virtual axis that is unlimited, if there is one.
    fn add_source(
        &mut self,
        stored: &StoredMapping,
        block: usize,
        settle: impl FnOnce(&[Indices]) -> Option<(usize, Indices)>,
    ) -> Result<()> {
        let (file, name) = (expand(&stored.file, block), expand(&stored.dataset, block));
        let (shape, element_axes) = (&self.facts.shape, &self.facts.element.axes);
        let place = || {
            let to = if unlimited_axis(&stored.to).is_none() {
                indices(&stored.to, shape).ok()
            } else {
                None
            };
            let region = to.map(|to| to.iter().map(Indices::bounds).collect::<Region>());
            let part = region.map_or("a part".to_owned(), |region| region.to_string());
            format!("{part} of this virtual dataset comes from {file}::{name}")
        };
        let (number, source_shape) = match self.source(&file, &name) {
            Ok(number) => self.lengthened(number, stored, place),
            Err(error) => self.stand_in(stored, (&file, &name), error.within(place()))?,
        };
        let source_shape = &source_shape;
        let own_axes = source_shape.strip_suffix(element_axes.as_slice()).unwrap_or_default();
        let mut from = indices(&stored.from, own_axes).with_context(place)?;
        let mut to = indices(&stored.to, shape).with_context(place)?;
        if let Some((axis, taken)) = settle(&from) {
            if !taken.is_in_range() {
                return Err(Error::input("it reaches past the limit of 8 EiB").within(place()));
            }
            to[axis] = taken;
        }
        for selection in [&mut from, &mut to] {
            selection.extend(element_axes.iter().map(|&len| Indices::range(0..len)));
        }
        let inside = from.len() == source_shape.len()
            && from.iter().zip(source_shape).all(|(from, &len)| from.bounds().end <= len);
        match count(&to) {
            Some(0) => {}
            Some(len) if inside && count(&from) == Some(len) => {
                self.plan.mappings.push((number, Mapping { to, from }));
            }
            _ => return Err(misfit(source_shape).within(place())),
        }
        Ok(())
    }

    /// The shape that a mapping of fixed size expects of its source. `like` is one to go by if it
    /// takes all of that.
    fn expected_shape(&self, stored: &StoredMapping, like: Option<&[usize]>) -> Option<Vec<usize>> {
        if unlimited_axis(&stored.to).is_some() || unlimited_axis(&stored.from).is_some() {
            return None;
        }
        let to = indices(&stored.to, &self.facts.shape).ok()?;
        let axes = match (&stored.from, like) {
            (Selection::All, None) => return Some(to.iter().map(Indices::len).collect()),
            (Selection::All, Some(like)) => {
                let rest = like.get(1..like.len().checked_sub(self.facts.element.axes.len())?)?;
                return Some([&[count(&to)?.checked_div(rest.iter().product())?], rest].concat());
            }
            (Selection::Regular(axes), _) => axes.len(),
            (Selection::Boxes(boxes), _) => boxes.first()?.shape.len(),
        };
        let from = indices(&stored.from, &vec![0; axes]).ok()?;
        Some(from.iter().map(|it| it.bounds().end).collect())
    }

    /// The source's number and shape, or those of a stand-in if it ends before the mapping does.
    fn lengthened(
        &mut self,
        number: usize,
        stored: &StoredMapping,
        place: impl Fn() -> String,
    ) -> (usize, Vec<usize>) {
        let SourceDataset { file, name, shape, chunk, .. } = &self.plan.sources[number];
        let expected = self.expected_shape(stored, Some(shape)).and_then(|it| it.first().copied());
        let Some(len) = expected.filter(|len| shape.first().is_some_and(|own| own < len)) else {
            return (number, shape.clone());
        };
        let shortfall = Some(Shortfall { exists: true, cause: misfit(shape).within(place()) });
        let longer = [&[len], &shape[1..]].concat();
        let (file, name, shape, chunk) = (file.clone(), name.clone(), shape.clone(), chunk.clone());
        self.plan.sources.push(SourceDataset { file, name, shape, chunk, plain: None, shortfall });
        (self.plan.sources.len() - 1, longer)
    }

    /// For a source that is certainly not there. Any other `cause` is returned.
    fn stand_in(
        &mut self,
        stored: &StoredMapping,
        (file, name): (&str, &str),
        cause: Error,
    ) -> Result<(usize, Vec<usize>)> {
        let is_absent = match locate_source(self.found, file) {
            Ok(path) => matches!(self.opener.open(&path, name), Ok(None)),
            Err(_) => is_missing(&stored_name(self.found, file), &self.found.file, PREFIXES),
        };
        let expected = if is_absent { self.expected_shape(stored, None) } else { None };
        let Some(shape) = expected else {
            return Err(cause);
        };
        let (shape, shortfall) =
            (self.facts.with_element_axes(&shape), Some(Shortfall { exists: false, cause }));
        let (file, name) = (file.into(), name.to_owned());
        self.plan.sources.push(SourceDataset {
            file,
            name,
            shape: shape.clone(),
            chunk: None,
            plain: None,
            shortfall,
        });
        Ok((self.plan.sources.len() - 1, shape))
    }

    /// Opens a source the first time that it is named, and closes it again.
    fn source(&mut self, file: &str, name: &str) -> Result<usize> {
        let key = (file.to_owned(), name.to_owned());
        if let Some(&number) = self.numbers.get(&key) {
            return Ok(number);
        }
        let name = self.found.field.iter().fold(name.to_owned(), |name, field| child(&name, field));
        let file = locate_source(self.found, file)?;
        let (before, opened) = (file.metadata().ok(), self.opener.require(&file, &name)?);
        let offset =
            if opened.files.len() == 1 { opened.reader.plain_offset(&opened.shape) } else { None };
        self.files.extend(opened.files);
        self.plan.is_being_written |= opened.growth.is_being_written;
        let access = Some(opened.reader.access());
        let is_alike = self.numbers.is_empty() || self.plan.access == access;
        self.plan.access = if is_alike { access } else { None };
        let VirtualPlan { sources, scratch_bytes, declared, masters, gaps, .. } = &mut self.plan;
        if self.opener.declares {
            declared.push((sources.len(), opened.declared));
            masters.extend(opened.masters);
            gaps.extend(opened.gaps.map(|it| ((file.clone(), name.clone()), it)));
        }
        *scratch_bytes = opened.reader.scratch_bytes().max(*scratch_bytes);
        sources.push(SourceDataset {
            file,
            name,
            shape: opened.shape,
            chunk: opened.reader.chunk(),
            plain: before.zip(offset).map(|(file, offset)| PlainPart::new(&file, offset)),
            shortfall: None,
        });
        self.numbers.insert(key, sources.len() - 1);
        Ok(sources.len() - 1)
    }
}

pub(super) fn locate_source(found: &FoundDataset, file: &str) -> Result<PathBuf> {
    let path = match file {
        "." => found.file.clone(),
        _ => locate(&stored_name(found, file), &found.file, PREFIXES)?,
    };
    // Sources are opened again later, perhaps from another working directory.
    Ok(std::path::absolute(path)?)
}

/// The name of a source's file, with any bytes that are not UTF-8.
fn stored_name(found: &FoundDataset, file: &str) -> PathBuf {
    let unescaped = PathBuf::from(OsString::from_vec(h5::unescape_name(file)));
    let is_plain =
        unescaped == Path::new(file) || locate(Path::new(file), &found.file, PREFIXES).is_ok();
    if is_plain { file.into() } else { unescaped }
}

/// How many elements a selection has, or `None` if that is past the limit.
fn count(selection: &[Indices]) -> Option<usize> {
    checked_bytes(&selection.iter().map(Indices::len).collect::<Vec<_>>(), 1)
}

fn misfit(shape: &[usize]) -> Error {
    Error::input(format!("its shape, {}, does not fit what is taken from it", shape_text(shape)))
}

/// Fills in the block number in a source's name.
pub(super) fn expand(name: &str, block: usize) -> String {
    let parts = name.split("%%").map(|part| part.replace("%b", &block.to_string()));
    parts.collect::<Vec<_>>().join("%")
}

fn is_unlimited(blocks: &Blocks) -> bool {
    [blocks.count, blocks.len].contains(&Blocks::UNLIMITED)
}

pub(super) fn unlimited_axis(selection: &Selection) -> Option<(usize, Blocks)> {
    let Selection::Regular(axes) = selection else {
        return None;
    };
    axes.iter().copied().enumerate().find(|(_, blocks)| is_unlimited(blocks))
}

/// The first `count` indices of an unlimited axis.
fn first_indices(blocks: Blocks, count: usize) -> Indices {
    if blocks.len == Blocks::UNLIMITED || blocks.len >= blocks.stride {
        return Indices::range(blocks.start..blocks.start.saturating_add(count));
    }
    if count <= blocks.len {
        return Indices::range(blocks.start..blocks.start.saturating_add(count));
    }
    Indices::Regular(Blocks { count: count.div_ceil(blocks.len), ..blocks }, count)
}

/// A selection axis by axis. An unlimited axis stops at the end of `shape`.
pub(super) fn indices(selection: &Selection, shape: &[usize]) -> Result<Vec<Indices>> {
    match selection {
        Selection::All => Ok(shape.iter().map(|&len| Indices::range(0..len)).collect()),
        Selection::Regular(axes) if axes.len() == shape.len() => {
            let settle = |(&blocks, &len): (&Blocks, &usize)| {
                let room = len.saturating_sub(blocks.start);
                let stride = blocks.stride.max(1);
                match blocks.count {
                    _ if !is_unlimited(&blocks) => Indices::regular(blocks),
                    1 => first_indices(blocks, room),
                    _ => first_indices(
                        blocks,
                        room / stride * blocks.len + (room % stride).min(blocks.len),
                    ),
                }
            };
            Ok(axes.iter().zip(shape).map(settle).collect())
        }
        Selection::Boxes(boxes) if boxes.iter().all(|part| part.shape.len() == shape.len()) => {
            let along = |axis| Indices::union(boxes.iter().map(|part| part.range(axis)).collect());
            let axes: Vec<_> = (0..shape.len()).map(along).collect();
            let add = |sum: usize, part: &Region| sum.checked_add(checked_bytes(&part.shape, 1)?);
            if count(&axes) == boxes.iter().try_fold(0, add) {
                return Ok(axes);
            }
            Err(Error::input(
                "the selection is not a grid of boxes; map each of its boxes by itself",
            ))
        }
        _ => Err(misfit(shape)),
    }
}
