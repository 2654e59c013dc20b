//! Reading a virtual dataset from its sources, with only a few of them open at once.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::dataset::DatasetOpener;
use super::mapping::{Indices, Mapping};
use super::virtual_plan::{Shortfall, VirtualPlan};
use crate::array::checked_bytes;
use crate::error::{Context, Error, Result};
use crate::source::input::Reader;
use crate::source::storage::absence::Absences;
use crate::source::storage::cache::Recent;
use crate::source::storage::flat::Fixup;
use crate::source::storage::strided::Strided;
use crate::source::storage::window::Window;
use crate::source::views::{Extended, PlainPart};
use crate::source::{ChunkAccess, Span};

const MAX_OPEN_SOURCES: usize = 8;
const MAX_OPEN_NESTED_SOURCES: usize = 2;
/// What the library holds for an open source.
const OPEN_SOURCE_BYTES: usize = 1 << 20;
/// The largest box that is offered as a chunk in order to take in several sources' own.
const MAX_JOINED_CHUNK_BYTES: usize = 64 << 20;

pub(super) struct Virtual {
    plan: VirtualPlan,
    opener: DatasetOpener,
    fill: Vec<u8>,
    open: Recent<usize, dyn Reader>,
    max_open: usize,
    access: OnceLock<ChunkAccess>,
    /// The mappings by where they start on the first axis.
    by_start: Vec<PlacedMapping>,
    /// Whether no two mappings share an index of the first axis.
    are_apart: bool,
}

struct PlacedMapping {
    start: usize,
    /// The furthest that this mapping or an earlier one in the list reaches.
    reach: usize,
    number: usize,
}

fn first_axis(mapping: &Mapping) -> Range<usize> {
    mapping.to.first().map_or(0..1, Indices::bounds)
}

impl Virtual {
    pub(super) fn new(plan: VirtualPlan, opener: DatasetOpener, fill: Vec<u8>) -> Self {
        let mut order: Vec<_> = plan.mappings.iter().map(|(_, m)| first_axis(m)).zip(0..).collect();
        order.sort_by_key(|(bounds, _)| bounds.start);
        let are_apart = order.windows(2).all(|pair| pair[0].0.end <= pair[1].0.start);
        let by_start = order.into_iter().scan(0, |reach, (bounds, number)| {
            *reach = bounds.end.max(*reach);
            Some(PlacedMapping { start: bounds.start, reach: *reach, number })
        });
        let max_open = if opener.depth > 1 { MAX_OPEN_NESTED_SOURCES } else { MAX_OPEN_SOURCES };
        Self {
            by_start: by_start.collect(),
            are_apart,
            open: Recent::new(max_open),
            max_open,
            access: OnceLock::new(),
            plan,
            opener,
            fill,
        }
    }

    /// The mappings whose bounds hold some of `spans`, in their own order.
    fn touching(&self, spans: &[Span]) -> Vec<usize> {
        let (first, last) = spans.first().map_or((0, 0), |span| (span.start, span.last()));
        let candidates = &self.by_start[..self.by_start.partition_point(|m| m.start <= last)];
        let candidates = &candidates[candidates.partition_point(|m| m.reach <= first)..];
        let mut numbers: Vec<_> = candidates.iter().map(|placed| placed.number).collect();
        numbers.retain(|&number| {
            let mut axes = self.plan.mappings[number].1.to.iter().zip(spans);
            axes.all(|(indices, span)| !span.within(indices.bounds()).is_empty())
        });
        numbers.sort_unstable();
        numbers
    }

    fn find_access(&self) -> ChunkAccess {
        let (VirtualPlan { sources, shape, access, .. }, chunk) = (&self.plan, self.chunk());
        let len =
            |chunk: &Option<Vec<usize>>| chunk.as_ref().map(|it| it.iter().product::<usize>());
        let has_their_chunks = sources.iter().all(|source| len(&source.chunk) == len(&chunk));
        let access = match access {
            Some(access) if has_their_chunks => *access,
            _ if chunk.is_some() => ChunkAccess::WHOLE,
            _ => ChunkAccess::PLAIN,
        };
        if sources.len() <= self.max_open {
            return access;
        }
        let is_plain = sources.iter().all(|source| source.plain.is_some());
        let rows = chunk.iter().flatten().next().unwrap_or(&1) * sources.len();
        access.reopening(
            shape.first().map_or(1, |len| len / rows),
            PlainPart::opening_bytes(is_plain),
        )
    }

    fn reader(&self, number: usize) -> Result<Arc<dyn Reader>> {
        self.open.get(number, || {
            let source = &self.plan.sources[number];
            if let Some(bytes) = source.plain.as_ref().and_then(|it| it.reopen(&source.file)) {
                let dtype = self.opener.wanted.expect("sources are opened in one type");
                let (array, shared) = ((&source.shape[..], dtype), &self.opener.shared);
                return Ok(Arc::new(Strided::dense(Box::new(bytes), array, Fixup::None, shared)));
            }
            let open = || match self.opener.require(&source.file, &source.name)? {
                opened if self.opener.live.phase.still_fits(&opened.shape, &source.shape) => {
                    Ok(opened.reader)
                }
                _ => Err(Error::input("it changed while it was being read")),
            };
            let Some(Shortfall { exists, cause }) = &source.shortfall else {
                return open().map(Arc::from);
            };
            let recorded = exists.then(open).transpose()?.map(|reader| (reader, source.shape[0]));
            let fill = self.opener.fills_absent.then(|| self.fill.clone());
            Ok(Arc::new(Extended { recorded, cause: cause.clone(), fill }))
        })
    }
}

impl Reader for Virtual {
    fn read(&self, spans: &[Span], mut target: Window<'_>, threads: usize) -> Result<()> {
        let count = |spans: &[Span]| spans.iter().map(|span| span.len).product::<usize>();
        let touching =
            Vec::from_iter(self.touching(spans).into_iter().map(|it| &self.plan.mappings[it]));
        let pieces = touching.iter().flat_map(|(_, it)| it.pieces(spans, target.strides));
        // Mappings that may overlap do not add up, so there only a first piece can show that all is covered.
        let counted = pieces.take(if self.are_apart { usize::MAX } else { 1 });
        if counted.map(|piece| count(&piece.spans)).sum::<usize>() < count(spans) {
            target.fill(spans, &self.fill);
        }
        for (source, mapping) in touching {
            for piece in mapping.pieces(spans, target.strides) {
                let window =
                    Window { bytes: &mut target.bytes[piece.offset..], strides: &piece.strides };
                self.reader(*source)
                    .and_then(|reader| reader.read(&piece.spans, window, threads))
                    .with_context(|| &self.plan.sources[*source])?;
            }
        }
        Ok(())
    }

    /// What no mapping covers is not absent, but declared missing.
    fn find_absent(&self, spans: &[Span], marks: Window<'_>, found: &mut Absences) -> Result<()> {
        for (source, mapping) in self.touching(spans).into_iter().map(|it| &self.plan.mappings[it])
        {
            for piece in mapping.pieces(spans, marks.strides) {
                if self.plan.sources[*source].plain.is_some() {
                    found.has_written = true;
                    continue;
                }
                let window =
                    Window { bytes: &mut marks.bytes[piece.offset..], strides: &piece.strides };
                self.reader(*source)
                    .and_then(|reader| reader.find_absent(&piece.spans, window, found))
                    .with_context(|| &self.plan.sources[*source])?;
            }
        }
        Ok(())
    }

    fn chunk(&self) -> Option<Vec<usize>> {
        let VirtualPlan { mappings, sources, shape, .. } = &self.plan;
        let chunks = mappings
            .iter()
            .filter_map(|(source, mapping)| Some(mapping.chunk(sources[*source].chunk.as_ref()?)));
        let mut chunk = chunks.max_by_key(|chunk| chunk.iter().product::<usize>())?;
        // A detector's modules lie side by side with gaps, off any grid, so a frame is one chunk.
        for axis in (1..chunk.len()).rev() {
            let mut joined = chunk.clone();
            joined[axis] = shape[axis];
            let small = checked_bytes(&joined, self.fill.len())
                .is_some_and(|bytes| bytes <= MAX_JOINED_CHUNK_BYTES);
            if small && mappings.iter().any(|(_, m)| m.to[axis].nth(0) % chunk[axis] != 0) {
                chunk = joined;
            }
        }
        Some(chunk)
    }

    fn access(&self) -> ChunkAccess {
        *self.access.get_or_init(|| self.find_access())
    }

    fn scratch_bytes(&self) -> usize {
        self.plan.scratch_bytes + self.plan.sources.len().min(self.max_open) * OPEN_SOURCE_BYTES
    }
}
