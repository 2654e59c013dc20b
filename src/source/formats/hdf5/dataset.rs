//! Choosing the reader for a dataset.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use hdf5::dataset::{AllocTime, Layout};

use super::chunk_index::ChunkIndex;
use super::chunks::{LibraryChunks, StoredChunks};
use super::contiguous::{ConvertedRows, Unwritten, stored_bytes};
use super::declared::declared;
use super::facts::DatasetFacts;
use super::resolve::{FoundDataset, FoundGroup, Node, Resolver};
use super::virtual_gaps::VirtualGaps;
use super::virtual_reader::Virtual;
use super::{filters, virtual_declared, virtual_extent, virtual_plan};
use crate::array::DType;
use crate::error::{Context, Error, Result};
use crate::h5::{self, ElementType, Plain};
use crate::source::description::values::Declared;
use crate::source::formats::own_output::FORMAT_ATTRIBUTE;
use crate::source::input::{Reader, check_chunk, check_shape};
use crate::source::live::{Doubt, Growth, Live, Phase, doubted};
use crate::source::storage::cache::Shared;
use crate::source::storage::chunked::{ChunkStore, Chunked, Written};
use crate::source::storage::flat::Fixup;
use crate::source::storage::strided::Strided;

/// Of the input's own file, as stored; in memory it takes several times as much.
pub(super) const METADATA_CACHE_BYTES: usize = 512 << 10;
/// Of a virtual dataset's source, several of which are open at once.
pub(super) const SOURCE_METADATA_CACHE_BYTES: usize = 64 << 10;

pub(super) struct OpenDataset {
    pub shape: Vec<usize>,
    pub dtype: DType,
    pub reader: Box<dyn Reader>,
    pub files: Vec<PathBuf>,
    pub declared: Declared,
    /// The files that `declared` comes from, though nothing links to them.
    pub masters: Vec<PathBuf>,
    pub is_virtual: bool,
    /// They are not in `declared`, since a virtual dataset works out its own from its sources'.
    pub gaps: Option<VirtualGaps>,
    pub growth: Growth,
}

#[derive(Clone)]
pub(super) struct DatasetOpener {
    pub shared: Arc<Shared>,
    /// The type of the virtual dataset whose sources are being opened.
    pub wanted: Option<DType>,
    /// How many virtual datasets lead here.
    pub depth: usize,
    pub fills_absent: bool,
    /// Whether to find out what is declared of the values.
    pub declares: bool,
    pub live: Live,
}

impl DatasetOpener {
    fn metadata_cache_bytes(&self) -> usize {
        if self.depth == 0 { METADATA_CACHE_BYTES } else { SOURCE_METADATA_CACHE_BYTES }
    }

    pub(super) fn require(&self, file: &Path, name: &str) -> Result<OpenDataset> {
        self.open(file, name)?.ok_or_else(|| Error::input("there is no such dataset"))
    }

    /// `None` if `name` is a group or does not exist.
    pub(super) fn open(&self, file: &Path, name: &str) -> Result<Option<OpenDataset>> {
        let mut resolver = Resolver::new(self.metadata_cache_bytes());
        let root = resolver.root(file)?;
        let Some(Node::Dataset(found)) = resolver.find(&root, name)? else {
            return Ok(None);
        };
        let id = Shared::id_of((file, name, self.wanted));
        let opened = self.open_found(&found, id, resolver.files);
        let opened = opened.and_then(|opened| self.with_declared(opened, (&root, name), &found));
        if found.file == file {
            return opened.map(Some);
        }
        opened.map(Some).with_context(|| format!("in {}", found.file.display()))
    }

    /// What a virtual dataset declares itself takes the place of what its sources do.
    fn with_declared(
        &self,
        opened: OpenDataset,
        (root, name): (&FoundGroup, &str),
        found: &FoundDataset,
    ) -> Result<OpenDataset> {
        if !self.declares {
            return Ok(opened);
        }
        let stored = match self.wanted {
            Some(_) => ElementType::new(&found.dataset.dtype().plain()?, &found.field, None)?.dtype,
            None => opened.dtype,
        };
        let (own, master) = declared(root, name, found, (&opened.shape, stored));
        if opened.is_virtual && own.phrases(stored).is_empty() {
            let declared = Declared { units: own.units, ..opened.declared };
            return Ok(OpenDataset { declared, ..opened });
        }
        let declared = virtual_declared::converted(own, stored, opened.dtype);
        Ok(OpenDataset { declared, masters: Vec::from_iter(master), ..opened })
    }

    fn open_found(
        &self,
        found: &FoundDataset,
        id: u64,
        mut files: Vec<PathBuf>,
    ) -> Result<OpenDataset> {
        let dataset = found.dataset.clone();
        h5::flush_own_writes(&dataset)?;
        let element = ElementType::new(&dataset.dtype().plain()?, &found.field, self.wanted)?;
        let properties = dataset.dcpl().plain()?;
        virtual_extent::check(found, &properties)?;
        let space = dataset.space().plain()?;
        if space.is_null() {
            return Err(Error::input("it has no shape and holds no values"));
        }
        let facts = DatasetFacts { dataset, properties, element, shape: space.shape() };
        let (dtype, mut shape) = (facts.element.dtype, facts.with_element_axes(&facts.shape));
        check_shape(&shape, dtype.size())?;
        check_shape(&facts.shape, facts.element.conversion_size())?;
        check_chunk(&facts.element.axes, dtype.size())?;

        let layout = facts.properties.get_layout().plain()?;
        let (mut declared, mut masters, mut gaps) = Default::default();
        let limits = space.maxdims();
        let mut growth = Growth {
            is_being_written: h5::is_swmr(&facts.dataset.file().plain()?),
            can_grow: limits.first().is_some_and(|&it| it != Some(facts.shape[0])),
            planned: limits.first().copied().flatten(),
        };
        let is_doubted = growth.is_being_written && layout != Layout::Virtual;
        // A writer of any other kind that was killed has left the same kind of end.
        let was_left_open = || {
            matches!(self.live.phase, Phase::Unfollowed | Phase::Ended)
                && self.live.item_axes.is_some()
                && layout != Layout::Virtual
                && facts.dataset.file().is_ok_and(|file| file.is_read_only())
                && h5::writer_mark(&found.file) == h5::WriterMark::Plain
        };
        let doubt = if is_doubted || was_left_open() {
            self.doubt(&facts).zip(facts.fill().ok())
        } else if layout == Layout::Chunked {
            self.doubt_once_closed(&facts, &shape).zip(facts.fill().ok())
        } else {
            None
        };
        // During a scan's first row, its second axis may be what grows.
        let is_in_first_row = is_doubted
            && self.live.phase == Phase::Looking
            && facts.shape.first() == Some(&1)
            && limits.iter().zip(&facts.shape).skip(1).any(|(&it, &len)| it != Some(len));
        let reader: Box<dyn Reader> = match layout {
            Layout::Virtual => {
                // An output's record says all that there is to say of its shards.
                let is_own =
                    || found.dataset.file().is_ok_and(|it| it.attr(FORMAT_ATTRIBUTE).is_ok());
                let (declares, depth) = (self.declares && !is_own(), self.depth + 1);
                let mut sources = Self { wanted: Some(dtype), depth, declares, ..self.clone() };
                let mut plan = virtual_plan::plan(&facts, found, &sources, &mut files)?;
                (declared, masters) = virtual_declared::inherited(&mut plan, dtype);
                sources.declares = false;
                growth.is_being_written |= plan.is_being_written;
                shape.clone_from(&plan.shape);
                check_shape(&shape, dtype.size())?;
                let fill = facts.fill()?;
                if declares {
                    gaps = VirtualGaps::of(&mut plan, &fill);
                }
                Box::new(Virtual::new(plan, sources, fill))
            }
            _ if shape.contains(&0) || is_in_first_row => Box::new(Unwritten(facts.fill()?)),
            Layout::Chunked => self.open_chunked(facts, id)?,
            Layout::Compact => self.through_library(facts.piece(), facts, id)?,
            Layout::Contiguous => self.open_contiguous(facts, &found.file, id, &mut files)?,
        };
        let reader = match doubt {
            Some((doubt, fill)) => doubted(reader, (&shape, fill), doubt),
            None => reader,
        };
        Ok(OpenDataset {
            growth,
            shape,
            dtype,
            reader,
            files,
            declared,
            masters,
            is_virtual: layout == Layout::Virtual,
            gaps,
        })
    }

    /// For a dataset that has a SWMR writer, or whose writer never closed it.
    fn doubt(&self, facts: &DatasetFacts) -> Option<Doubt> {
        match self.live.phase {
            Phase::Looking => Some(Doubt::WhileWriting),
            Phase::Running => None,
            Phase::Unfollowed | Phase::Ended => Some(Doubt::Afterwards {
                item_axes: self.live.item_axes?,
                allocates_late: facts.properties.alloc_time() == AllocTime::Incr,
            }),
        }
    }

    /// A chunk of several positions exists before it is full, also where a writer has given up.
    fn doubt_once_closed(&self, facts: &DatasetFacts, shape: &[usize]) -> Option<Doubt> {
        let item_axes = self.live.item_axes?;
        let (chunk, positions) = (facts.properties.chunk()?, shape.len().saturating_sub(item_axes));
        let has_several = chunk.iter().take(positions).any(|&len| len > 1);
        (has_several && matches!(self.live.phase, Phase::Unfollowed | Phase::Ended))
            .then_some(Doubt::InBegunChunks { item_axes })
    }

    fn open_contiguous(
        &self,
        facts: DatasetFacts,
        file: &Path,
        id: u64,
        files: &mut Vec<PathBuf>,
    ) -> Result<Box<dyn Reader>> {
        let Some(stored_size) = facts.element.stored_size()? else {
            return self.through_library(facts.piece(), facts, id);
        };
        let bytes = facts.shape.iter().product::<usize>() * stored_size;
        let Some(extents) = stored_bytes(&facts, file, bytes, files)? else {
            return Ok(Box::new(Unwritten(facts.fill()?)));
        };
        let Some(swapped) = facts.element.swapped else {
            let piece = facts.piece();
            return self.chunked(facts, &piece, id, |facts| {
                Ok(Box::new(ConvertedRows { extents, facts, stored_size, piece: piece.clone() }))
            });
        };
        let (shape, dtype) = (facts.with_element_axes(&facts.shape), facts.element.dtype);
        let fixup = Fixup::new(dtype, swapped);
        Ok(Box::new(Strided::dense(extents, (&shape, dtype), fixup, &self.shared)))
    }

    fn open_chunked(&self, facts: DatasetFacts, id: u64) -> Result<Box<dyn Reader>> {
        let chunk = facts.properties.get_chunk().plain()?;
        let chunk = chunk.filter(|chunk| chunk.len() == facts.shape.len());
        let chunk =
            chunk.ok_or_else(|| Error::input("its description of its chunks is damaged"))?;
        let filters = h5::filters(&facts.properties)?;
        let codecs: Option<Vec<_>> = filters.iter().map(filters::codec).collect();
        let (Some(codecs), Some(stored_size)) = (codecs, facts.element.stored_size()?) else {
            filters::check_available(&filters)?;
            return self.through_library(chunk, facts, id);
        };
        self.chunked(facts, &chunk, id, |facts| {
            let cache = self.metadata_cache_bytes();
            Ok(Box::new(StoredChunks::new(facts, &chunk, stored_size, codecs, cache)?))
        })
    }

    fn through_library(
        &self,
        chunk: Vec<usize>,
        facts: DatasetFacts,
        id: u64,
    ) -> Result<Box<dyn Reader>> {
        self.chunked(facts, &chunk, id, |facts| {
            let is_chunked = facts.properties.get_layout().plain()? == Layout::Chunked;
            let index = if is_chunked { ChunkIndex::open(&facts)? } else { None };
            let written = if is_chunked { OnceLock::new() } else { Written::All.into() };
            Ok(Box::new(LibraryChunks { facts, chunk: chunk.clone(), index, written }))
        })
    }

    fn chunked(
        &self,
        facts: DatasetFacts,
        chunk: &[usize],
        id: u64,
        store: impl FnOnce(DatasetFacts) -> Result<Box<dyn ChunkStore>>,
    ) -> Result<Box<dyn Reader>> {
        check_chunk(chunk, facts.element.conversion_size())?;
        Ok(Box::new(Chunked {
            shape: facts.with_element_axes(&facts.shape),
            chunk: facts.with_element_axes(chunk),
            fill: facts.fill()?,
            id,
            shared: self.shared.clone(),
            store: store(facts)?,
        }))
    }
}
