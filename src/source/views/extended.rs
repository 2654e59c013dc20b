//! An array of which the end along the first axis, or all, was never recorded.

use crate::error::{Error, Result};
use crate::source::Span;
use crate::source::input::Reader;
use crate::source::storage::absence::Absences;
use crate::source::storage::access::ChunkAccess;
use crate::source::storage::window::Window;

pub(in crate::source) struct Extended {
    /// What there is of it, and its length.
    pub recorded: Option<(Box<dyn Reader>, usize)>,
    /// Names what is missing.
    pub cause: Error,
    /// The element that stands for it, if the user has asked for one.
    pub fill: Option<Vec<u8>>,
}

impl Extended {
    /// Visits the part of `spans` that was recorded, with its reader, and the part that was not.
    fn divide(
        &self,
        spans: &[Span],
        mut target: Window<'_>,
        mut visit: impl FnMut(Option<&dyn Reader>, &[Span], Window<'_>) -> Result<()>,
    ) -> Result<()> {
        let (Some((reader, len)), Some(&first)) = (&self.recorded, spans.first()) else {
            return visit(None, spans, target);
        };
        let (count, mut own) = (first.within(0..*len).len(), spans.to_vec());
        if count > 0 {
            own[0].len = count;
            visit(Some(&**reader), &own, target.at(0))?;
        }
        if count < first.len {
            own[0].len = first.len - count;
            visit(None, &own, target.at(count * target.strides[0]))?;
        }
        Ok(())
    }
}

impl Reader for Extended {
    fn read(&self, spans: &[Span], target: Window<'_>, threads: usize) -> Result<()> {
        self.divide(spans, target, |reader, spans, mut target| match (reader, &self.fill) {
            (Some(reader), _) => reader.read(spans, target, threads),
            (None, Some(fill)) => {
                target.fill(spans, fill);
                Ok(())
            }
            (None, None) => Err(Absences::refusal(&self.cause)),
        })
    }

    fn find_absent(&self, spans: &[Span], marks: Window<'_>, found: &mut Absences) -> Result<()> {
        self.divide(spans, marks, |reader, spans, mut marks| match reader {
            Some(reader) => reader.find_absent(spans, marks, found),
            None => {
                marks.mark(spans);
                found.add_missing(&self.cause);
                Ok(())
            }
        })
    }

    fn prefetch(&self, spans: &[Span]) {
        if let Some((reader, len)) = &self.recorded
            && spans[0].last() < *len
        {
            reader.prefetch(spans);
        }
    }

    fn chunk(&self) -> Option<Vec<usize>> {
        self.recorded.as_ref()?.0.chunk()
    }

    fn access(&self) -> ChunkAccess {
        self.recorded.as_ref().map_or(ChunkAccess::PLAIN, |(reader, _)| reader.access())
    }

    fn scratch_bytes(&self) -> usize {
        self.recorded.as_ref().map_or(0, |(reader, _)| reader.scratch_bytes())
    }
}
