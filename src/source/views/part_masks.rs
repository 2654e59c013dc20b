//! The masks that the parts of a joined array declare.
//!
//! Those along the joined axis are laid end to end. The others hold for the whole if all parts have
//! the same. If not, each part applies its own as it is read, since one mask of all their frames
//! would be as large as the array.

use ndarray::{ArrayD, ArrayViewMutD, Slice};
use serde::{Deserialize, Serialize};

use crate::array::{Buffer, LazyArray, Region, elements_mut, nonzero};
use crate::error::Result;
use crate::source::input::{OpenArray, Reader};
use crate::source::storage::absence::Absences;
use crate::source::storage::window::Window;
use crate::source::{ArrayPath, DeclaredMask, Source, Span};

#[derive(Default, Serialize, Deserialize)]
pub(in crate::source) struct PartMasks {
    /// The kinds of mask that lie along the joined axis.
    pub joined: Vec<MaskKind>,
    /// The most that decoding one of those takes.
    pub scratch_bytes: usize,
    /// The others are not the same in all parts.
    pub differ: bool,
    /// The most that a part holds if it applies those itself.
    pub held_bytes: usize,
    #[serde(skip)]
    first: Option<Others>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(in crate::source) struct MaskKind {
    /// Of the joined array.
    pub axes: Vec<usize>,
    pub is_of_positions: bool,
    pub is_of_holes: bool,
}

/// A part's masks that do not lie along the joined axis.
struct Others {
    /// The group that the part lies in. Within one, a name means one mask.
    group: ArrayPath,
    names: Vec<(MaskKind, String)>,
    /// They are read only once a part in another group comes.
    digests: Option<Vec<(MaskKind, u64)>>,
}

impl MaskKind {
    pub(super) fn of(mask: &DeclaredMask, is_stacked: bool) -> Self {
        let DeclaredMask { is_of_positions, is_of_holes, .. } = *mask;
        let new_axis = (is_stacked && is_of_positions).then_some(0);
        let axes =
            new_axis.into_iter().chain(mask.axes.iter().map(|it| it + usize::from(is_stacked)));
        Self { axes: axes.collect(), is_of_positions, is_of_holes }
    }

    pub(super) fn is_joined(&self) -> bool {
        self.axes.first() == Some(&0)
    }
}

fn others(part: &OpenArray, is_stacked: bool) -> impl Iterator<Item = (MaskKind, &DeclaredMask)> {
    let masks = part.description().values.masks.iter();
    masks.map(move |it| (MaskKind::of(it, is_stacked), it)).filter(|it| !it.0.is_joined())
}

fn digests(part: &OpenArray, is_stacked: bool) -> Result<Vec<(MaskKind, u64)>> {
    let digest = |(kind, mask): (_, &DeclaredMask)| Ok((kind, mask.digest()?));
    let mut all = others(part, is_stacked).map(digest).collect::<Result<Vec<_>>>()?;
    all.sort_unstable();
    Ok(all)
}

impl PartMasks {
    /// Returns whether the part has any along the joined axis. Each part comes with whether it is stacked.
    pub(super) fn add(
        &mut self,
        (part, is_stacked): (&OpenArray, bool),
        first: (&OpenArray, bool),
    ) -> bool {
        let mut has_joined = false;
        for mask in &part.description().values.masks {
            let kind = MaskKind::of(mask, is_stacked);
            if kind.is_joined() {
                // A mask that cannot be read fails the job that applies it.
                self.scratch_bytes =
                    self.scratch_bytes.max(mask.open().map_or(0, |it| it.scratch_bytes));
                has_joined = true;
                if !self.joined.contains(&kind) {
                    self.joined.push(kind);
                }
            }
        }
        let len = |(_, mask): (_, &DeclaredMask)| {
            mask.axes.iter().map(|&it| part.info.shape[it]).product::<usize>()
        };
        self.held_bytes = self.held_bytes.max(others(part, is_stacked).map(len).sum());
        let names =
            Vec::from_iter(others(part, is_stacked).map(|(kind, it)| (kind, it.name.clone())));
        let path = &part.info.path;
        let folder = path.dataset().and_then(|it| it.rsplit_once('/')).unwrap_or_default().0;
        let group = ArrayPath::new(path.file(), folder);
        let known = self.first.get_or_insert_with(|| Others {
            group: group.clone(),
            names: names.clone(),
            digests: None,
        });
        let is_same = known.names == names && (names.is_empty() || known.group == group);
        if !is_same && !self.differ {
            if known.digests.is_none() {
                known.digests = digests(first.0, first.1).ok();
            }
            self.differ =
                known.digests.is_none() || known.digests != digests(part, is_stacked).ok();
        }
        has_joined
    }
}

/// Sets to 1 the marks of a box at which `mask` is not 0.
pub(super) fn add_marks(mask: &LazyArray, region: &Region, marks: &mut [u8]) -> Result<()> {
    let (mut stored, mut flags) = (Buffer::zeroed(region.len() * mask.dtype.size()), Vec::new());
    mask.read(region, &mut stored)?;
    nonzero(mask.dtype, &stored, &mut flags);
    marks.iter_mut().zip(flags).for_each(|(mark, is_set)| *mark |= u8::from(is_set));
    Ok(())
}

/// The reader of an unpacked part, with NaN under its masks that do not lie along the joined axis.
pub(super) fn masked(part: OpenArray, is_stacked: bool) -> Result<Box<dyn Reader>> {
    let read = |(_, mask): (_, &DeclaredMask)| {
        let (values, mut all, mut flags) = (mask.open()?, Vec::new(), Vec::new());
        all.reserve_exact(values.shape.iter().product());
        values.for_each_piece(|_, stored| {
            nonzero(values.dtype, stored, &mut flags);
            all.extend(&flags);
            Ok(())
        })?;
        let len = |(axis, &len): (usize, &usize)| if mask.axes.contains(&axis) { len } else { 1 };
        Ok(ArrayD::from_shape_vec(
            Vec::from_iter(part.info.shape.iter().enumerate().map(len)),
            all,
        )?)
    };
    let masks = others(&part, is_stacked).map(read).collect::<Result<_>>()?;
    Ok(Box::new(Masked { inner: part.reader, masks }))
}

struct Masked {
    inner: Box<dyn Reader>,
    /// Each has the length 1 on the axes that it lacks.
    masks: Vec<ArrayD<bool>>,
}

impl Reader for Masked {
    /// An unpacked array is always read into a dense target.
    fn read(&self, spans: &[Span], mut target: Window<'_>, threads: usize) -> Result<()> {
        self.inner.read(spans, target.at(0), threads)?;
        let lens = Vec::from_iter(spans.iter().map(|span| span.len));
        let bytes = &mut target.bytes[..lens.iter().product::<usize>() * size_of::<f64>()];
        let mut values = ArrayViewMutD::from_shape(lens, elements_mut::<f64>(bytes))?;
        for mask in &self.masks {
            let flags = mask.slice_each_axis(|axis| match spans[axis.axis.index()] {
                _ if axis.len == 1 => Slice::from(..),
                span => Slice::from(span.start..=span.last()).step_by(span.step as isize),
            });
            values.zip_mut_with(&flags, |it, &is_missing| {
                *it = if is_missing { f64::NAN } else { *it }
            });
        }
        Ok(())
    }

    fn find_absent(&self, spans: &[Span], marks: Window<'_>, found: &mut Absences) -> Result<()> {
        self.inner.find_absent(spans, marks, found)
    }

    fn prefetch(&self, spans: &[Span]) {
        self.inner.prefetch(spans);
    }

    fn scratch_bytes(&self) -> usize {
        self.inner.scratch_bytes()
    }
}
