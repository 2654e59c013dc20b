//! An array that lacks some runs of its first axis, while the rest keeps its place.

use std::ops::Range;

use crate::error::{Error, Result};
use crate::source::Span;
use crate::source::input::Reader;
use crate::source::storage::absence::Absences;
use crate::source::storage::access::ChunkAccess;
use crate::source::storage::window::Window;

/// Indices that were never recorded.
#[derive(Clone)]
pub(in crate::source) struct Gap {
    pub indices: Range<usize>,
    /// Names what is missing.
    pub cause: Error,
}

struct GappedReader {
    /// What there is of it, closed up.
    recorded: Box<dyn Reader>,
    /// Rising, each with the count of the recorded indices before it.
    gaps: Vec<(Gap, usize)>,
    /// The element that stands for what is lacking, if the user has asked for one.
    fill: Option<Vec<u8>>,
}

/// The gaps must rise, and may not overlap.
pub(in crate::source) fn with_gaps(
    recorded: Box<dyn Reader>,
    gaps: Vec<Gap>,
    fill: Option<Vec<u8>>,
) -> Box<dyn Reader> {
    if gaps.is_empty() {
        return recorded;
    }
    let mut lacking = 0;
    let count = |gap: Gap| {
        let before = gap.indices.start - lacking;
        lacking += gap.indices.len();
        (gap, before)
    };
    Box::new(GappedReader { recorded, gaps: gaps.into_iter().map(count).collect(), fill })
}

impl GappedReader {
    /// Visits each run of `spans` that was recorded or lies in one gap, with the count of the
    /// indices before it. A recorded run comes with its place in the closed array.
    fn divide(
        &self,
        spans: &[Span],
        mut visit: impl FnMut(Option<&Gap>, &[Span], usize) -> Result<()>,
    ) -> Result<()> {
        let (along, mut own, mut done) = (spans[0], spans.to_vec(), 0);
        while done < along.len {
            let index = along.start + done * along.step;
            let passed = self.gaps.partition_point(|(gap, _)| gap.indices.end <= index);
            let (gap, end) = match self.gaps.get(passed) {
                Some((gap, _)) if gap.indices.start <= index => (Some(gap), gap.indices.end),
                Some((next, _)) => (None, next.indices.start),
                None => (None, along.last() + 1),
            };
            let last = self.gaps[..passed].last();
            let start = last.map_or(index, |(gap, before)| before + index - gap.indices.end);
            own[0] = Span { start, len: along.within(index..end).len(), ..along };
            visit(gap, &own, done)?;
            done += own[0].len;
        }
        Ok(())
    }
}

impl Reader for GappedReader {
    fn read(&self, spans: &[Span], mut target: Window<'_>, threads: usize) -> Result<()> {
        self.divide(spans, |gap, spans, done| {
            let mut target = target.at(done * target.strides[0]);
            match (gap, &self.fill) {
                (None, _) => self.recorded.read(spans, target, threads),
                (Some(_), Some(fill)) => {
                    target.fill(spans, fill);
                    Ok(())
                }
                (Some(gap), None) => Err(Absences::refusal(&gap.cause)),
            }
        })
    }

    fn find_absent(
        &self,
        spans: &[Span],
        mut marks: Window<'_>,
        found: &mut Absences,
    ) -> Result<()> {
        self.divide(spans, |gap, spans, done| {
            let mut marks = marks.at(done * marks.strides[0]);
            let Some(gap) = gap else { return self.recorded.find_absent(spans, marks, found) };
            marks.mark(spans);
            found.add_missing(&gap.cause);
            Ok(())
        })
    }

    fn prefetch(&self, spans: &[Span]) {
        _ = self.divide(spans, |gap, spans, _| {
            if gap.is_none() {
                self.recorded.prefetch(spans);
            }
            Ok(())
        });
    }

    fn chunk(&self) -> Option<Vec<usize>> {
        self.recorded.chunk()
    }

    fn access(&self) -> ChunkAccess {
        self.recorded.access()
    }

    fn scratch_bytes(&self) -> usize {
        self.recorded.scratch_bytes()
    }
}
