//! What no mapping of a virtual dataset covers. It reads as the fill value, and is no data.

use std::sync::Arc;

use super::coverage::{ElementCounter, Patch, covered};
use super::virtual_plan::VirtualPlan;
use crate::array::{DType, LazyArray};
use crate::error::{Error, Result};
use crate::source::description::values::{Declared, DeclaredMask, Rules};

/// Some seconds' work. Only thousands of mappings that overlap or have unlike strides come near it.
const MAX_STEPS: usize = 1 << 24;
const MAX_NESTED_PATCHES: usize = 1 << 20;

/// Of a dataset that may not be covered whole.
pub(super) struct VirtualGaps {
    pub covered: Result<Arc<[Patch]>>,
    /// What they all read as, unless some are those of a source that is virtual too.
    fill: Option<Vec<u8>>,
}

impl VirtualGaps {
    pub(super) fn of(plan: &mut VirtualPlan, fill: &[u8]) -> Option<Self> {
        let of_sources = std::mem::take(&mut plan.gaps);
        let patches = || {
            let mut patches = Vec::new();
            for (number, mapping) in &plan.mappings {
                let source = &plan.sources[*number];
                let Some(gaps) = of_sources.get(&(source.file.clone(), source.name.clone())) else {
                    patches.push(mapping.to.clone());
                    continue;
                };
                for patch in gaps.covered.clone()?.iter() {
                    let room = MAX_NESTED_PATCHES.saturating_sub(patches.len());
                    patches.extend(mapping.image(patch, room).ok_or_else(too_intricate)?);
                }
            }
            Ok(Arc::from(patches))
        };
        let (covered, shape) = (patches(), &plan.shape);
        let count = covered.as_ref().ok().and_then(|patches| {
            let axes = Vec::from_iter(0..shape.len());
            ElementCounter { steps_left: MAX_STEPS }.count(&Vec::from_iter(&**patches), &axes)
        });
        let fill = of_sources.is_empty().then(|| fill.to_vec());
        (count != Some(shape.iter().product())).then_some(Self { covered, fill })
    }

    pub(super) fn declare(&self, declared: &mut Declared, shape: &[usize], dtype: DType) {
        let masks = self.covered.clone().and_then(|patches| {
            let counter = ElementCounter { steps_left: 4 * MAX_STEPS };
            let mut finder = MaskFinder { patches, shape, counter, seen: vec![], masks: vec![] };
            finder.add_all().ok_or_else(too_intricate)?;
            Ok(finder.masks)
        });
        // A fill value that is declared missing needs no mask.
        let rules = Rules::new(declared, dtype, &[]).ok().zip(self.fill.as_ref());
        let is_marked =
            rules.is_some_and(|(it, fill)| it.leave_out(declared.true_type(dtype), fill));
        match masks {
            Ok(masks) => {
                declared
                    .masks
                    .extend(masks.into_iter().filter(|it| it.is_of_positions || !is_marked));
            }
            Err(_) if is_marked => {}
            Err(problem) => _ = declared.problem.get_or_insert(problem),
        }
    }
}

fn too_intricate() -> Error {
    Error::input("its mappings are too intricate to tell what they leave uncovered")
}

/// Splits the gaps into masks along as few axes as can be, such as one of the frames that are
/// lacking, one of the rows between modules and one of the columns.
struct MaskFinder<'a> {
    patches: Arc<[Patch]>,
    shape: &'a [usize],
    counter: ElementCounter,
    seen: Vec<Vec<usize>>,
    masks: Vec<DeclaredMask>,
}

impl MaskFinder<'_> {
    fn add_all(&mut self) -> Option<()> {
        let axes = Vec::from_iter(0..self.shape.len());
        if self.patches.is_empty() {
            self.push(&axes[..axes.len().min(1)]);
            return Some(());
        }
        self.add(&axes)
    }

    fn count(&mut self, axes: &[usize]) -> Option<usize> {
        self.counter.count(&Vec::from_iter(&*self.patches), axes)
    }

    /// Adds the masks for what is uncovered when the patches are projected on `axes`.
    fn add(&mut self, axes: &[usize]) -> Option<()> {
        if axes.is_empty() || self.seen.iter().any(|it| it == axes) {
            return Some(());
        }
        self.seen.push(axes.to_vec());
        let count = self.count(axes)?;
        for (at, &axis) in axes.iter().enumerate() {
            let others = [&axes[..at], &axes[at + 1..]].concat();
            if self.count(&others)? * self.shape[axis] == count {
                return self.add(&others);
            }
        }
        for (first, last) in (1..axes.len()).map(|at| axes.split_at(at)) {
            if self.count(first)? * self.count(last)? == count {
                return self.add(first).and_then(|()| self.add(last));
            }
        }
        self.add(&axes[..axes.len() - 1])?;
        self.add(&axes[1..])?;
        self.push(axes);
        Some(())
    }

    /// It has only what the masks without its first axis or without its last do not have.
    fn push(&mut self, axes: &[usize]) {
        let (patches, own) = (self.patches.clone(), axes.to_vec());
        let shape = axes.iter().map(|&axis| self.shape[axis]).collect();
        let marks = LazyArray::new(DType::Bool, shape, move |region, marks| {
            let along = |tested: &[usize]| covered(&patches, (&own, region), tested);
            marks.iter_mut().zip(along(&own)).for_each(|(mark, is)| *mark = u8::from(!is));
            if own.len() > 1 && marks.contains(&1) {
                for fewer in [&own[1..], &own[..own.len() - 1]] {
                    marks.iter_mut().zip(along(fewer)).for_each(|(mark, is)| *mark &= u8::from(is));
                }
            }
            Ok(())
        });
        let name = format!("what no mapping covers along axes {axes:?}");
        let mut mask = DeclaredMask::new(name, axes.to_vec(), move || Ok(marks.clone()));
        mask.is_of_holes = true;
        mask.is_of_positions =
            axes.first() == Some(&0) && !axes.contains(&(self.shape.len() - 1).max(1));
        self.masks.push(mask);
    }
}
