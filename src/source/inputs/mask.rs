//! Which positions a job computes: those of `--mask`, less those at which an input has nothing.

use std::path::Path;
use std::sync::Arc;

use ndarray::{ArrayViewD, ArrayViewMutD};

use super::mask_scan::check_size;
use crate::array::{Buffer, DType, LazyArray, Region, bytes_of, nonzero};
use crate::error::Result;
use crate::source::description::values::Missing;
use crate::source::input::{FileVisitor, SourceMetadata};
use crate::source::{ArrayInfo, DeclaredMask, Selection, Source, Span, View};

#[derive(Clone, Default)]
pub(crate) struct MaskParts {
    /// That of `--mask`, with what is missing in it.
    pub given: Option<Selection>,
    /// Along the position axes.
    left_out: Vec<DeclaredMask>,
}

impl MaskParts {
    pub(super) fn given(mut given: Option<Selection>) -> Result<Self> {
        if let Some(mask) = &mut given {
            check_size(mask)?;
            mask.missing = Missing::of_mask(mask)?.map(Arc::new);
            mask.stored_rules =
                mask.missing.as_ref().map(|it| Arc::new((it.rules.clone(), mask.dtype())));
        }
        Ok(Self { given, left_out: Vec::new() })
    }

    /// The same, at the positions that `main` takes.
    pub(super) fn taken_like(&self, main: &Selection) -> Result<Self> {
        let Some(View::Taken(take)) = main.take_view() else { return Ok(self.clone()) };
        let take = take.renumbered(|axis| {
            let stored = (0..main.slices.len()).filter(|&it| !main.slices[it].dropped);
            Some(stored.take(axis).filter(|&it| !main.is_signal[it]).count())
        });
        let (view, mut left_out) =
            (View::Taken(take.expect("it has an axis")), self.left_out.clone());
        let given = match self.given.clone() {
            // An earlier step of a chain has taken from it already.
            Some(mask) if mask.taken.is_some() => {
                left_out.push(DeclaredMask::zeros_of("the job's mask", mask)?.of_positions());
                None
            }
            mask => {
                mask.map(|it| Selection::new(it.source, it.slices, it.is_signal).taken_like(main))
            }
        };
        let left_out = left_out.iter().filter_map(|mask| mask.through(&view)).collect();
        Ok(Self::given(given)?.with_left_out(left_out))
    }

    pub(super) fn with_left_out(mut self, left_out: Vec<DeclaredMask>) -> Self {
        self.extend(Self { given: None, left_out });
        self
    }

    pub(super) fn extend(&mut self, other: Self) {
        self.given = self.given.take().or(other.given);
        for mask in other.left_out {
            if !self.left_out.iter().any(|known| known.is_same(&mask)) {
                self.left_out.push(mask);
            }
        }
    }

    /// Whether `--absent skip` has a part in it.
    pub(crate) fn skips_absent(&self) -> bool {
        self.left_out.iter().any(|mask| !mask.is_of_positions && !mask.is_of_holes)
    }

    /// An array in the position shape of `main` that is not 0 where the job computes, unless that
    /// is everywhere.
    pub(crate) fn combined(&self, main: &Selection) -> Result<Option<Selection>> {
        let given = self.given.clone();
        if self.left_out.is_empty() && given.as_ref().is_none_or(|it| it.missing.is_none()) {
            return Ok(given);
        }
        let (named, shape) = (given.as_ref().unwrap_or(main).source.clone(), main.position_shape());
        let chunk = given
            .as_ref()
            .and_then(|it| (0..shape.len()).map(|axis| it.chunk_extent(axis)).collect());
        let info = ArrayInfo { path: named.info().path.clone(), shape, dtype: DType::Bool, chunk };
        let open = |mask: &DeclaredMask| Ok((mask.axes.clone(), mask.open()?));
        let left_out = self.left_out.iter().map(open).collect::<Result<_>>()?;
        let combined = Selection::whole(Arc::new(Combined { info, named, given, left_out }));
        check_size(&combined).map(|()| Some(combined))
    }
}

struct Combined {
    info: ArrayInfo,
    /// The user's mask, or else the input, whose files this stands for.
    named: Arc<dyn Source>,
    given: Option<Selection>,
    /// Each with its axes.
    left_out: Vec<(Vec<usize>, LazyArray)>,
}

impl Source for Combined {
    fn info(&self) -> &ArrayInfo {
        &self.info
    }

    /// It is selected whole, so no span has a step.
    fn read(&self, spans: &[Span], target: &mut [u8], threads: usize) -> Result<()> {
        let region: Region = spans.iter().map(|span| span.start..span.start + span.len).collect();
        let (mut stored, mut flags) = (Buffer::default(), Vec::new());
        match &self.given {
            Some(mask) => {
                let (dtype, bytes) =
                    (mask.dtype(), stored.reuse(region.len() * mask.dtype().size()));
                mask.read(&region, bytes, threads)?;
                mask.missing.iter().for_each(|it| it.blank(&region, (dtype, bytes), false, None));
                nonzero(dtype, bytes, &mut flags);
                target.copy_from_slice(bytes_of(&flags));
            }
            None => target.fill(1),
        }
        let mut wanted = ArrayViewMutD::from_shape(&region.shape[..], target)?;
        for (axes, mask) in &self.left_out {
            let own: Region = axes.iter().map(|&axis| region.range(axis)).collect();
            mask.read(&own, stored.reuse(own.len() * mask.dtype.size()))?;
            nonzero(mask.dtype, &stored, &mut flags);
            // A mask that lacks an axis holds for all the positions along it.
            let len = |axis: usize| if axes.contains(&axis) { region.shape[axis] } else { 1 };
            let flags = ArrayViewD::from_shape(Vec::from_iter((0..spans.len()).map(len)), &flags)?;
            wanted.zip_mut_with(&flags, |it, &is_left_out| *it &= u8::from(!is_left_out));
        }
        Ok(())
    }

    fn scratch_bytes(&self) -> usize {
        let left_out = self.left_out.iter().map(|(_, mask)| mask.scratch_bytes);
        left_out.chain(self.given.iter().map(|it| it.scratch_bytes())).sum()
    }

    fn set_cache_bytes(&self, bytes: usize) {
        self.given.iter().for_each(|it| it.source.set_cache_bytes(bytes));
    }

    fn about(&self) -> &SourceMetadata {
        self.named.about()
    }

    fn first_file(&self) -> &Path {
        self.named.first_file()
    }

    fn for_each_file(&self, visit: FileVisitor<'_>) -> Result<()> {
        self.named.for_each_file(visit)
    }
}
