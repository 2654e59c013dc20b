//! The end of an array that a scan never reached, since it stopped early.
//!
//! A scan fills its chunks in C order. So along the first axis, some indices are whole, then some
//! share a layer of chunks that was begun, and the rest are absent. The same holds within that
//! layer along the second axis, and so on.

use std::ops::Range;

use crate::array::{DType, LazyArray, shape_text, unravel};
use crate::source::{Absences, DeclaredMask, Selection, Span};

/// So many chunks of a tail are checked one by one to be absent.
const PATIENCE: usize = 1 << 20;

/// For each of the first axes, the indices that were begun and not finished. The last is empty.
#[derive(Clone)]
pub(crate) struct Tail(Vec<Range<usize>>);

impl Tail {
    /// `None` if the array's last element is there, if the selection ends before the tail, or if
    /// anything was written in what it takes of that.
    pub(super) fn of(array: &Selection) -> Option<Self> {
        let source = &*array.source;
        let shape = &source.info().shape;
        let is_absent = |index: &[usize]| {
            let spans = Vec::from_iter(index.iter().map(|&start| Span { start, step: 1, len: 1 }));
            let mut found = Absences::brief();
            source.count_absent(&spans, &mut found).is_ok() && found.chunks > 0 && !found.is_usual
        };
        let last: Vec<_> = shape.iter().map(|len| len.checked_sub(1)).collect::<Option<_>>()?;
        if shape.is_empty() || !is_absent(&last) {
            return None;
        }
        let mut begun: Vec<Range<usize>> = Vec::new();
        while begun.last().is_none_or(|it| !it.is_empty()) {
            let (axis, outer) = (begun.len(), Vec::from_iter(begun.iter().map(|it| it.start)));
            let first_absent = |corner: &[usize]| {
                first_where(shape[axis], |at| {
                    is_absent(&[&outer, &[at][..], &corner[axis + 1..]].concat())
                })
            };
            let start = first_absent(&last);
            begun.push(start..first_absent(&vec![0; shape.len()]).max(start));
        }
        let (tail, mut found) = (Self(begun), Absences::brief());
        found.patience = Some(PATIENCE);
        let selected = tail.after(&array.all_spans());
        selected.iter().try_for_each(|spans| source.count_absent(spans, &mut found)).ok()?;
        let is_tail = found.chunks > 0 && !found.has_written && found.missing_text().is_none();
        is_tail.then_some(tail)
    }

    /// The parts of `spans` that lie before it.
    pub(super) fn before(&self, spans: &[Span]) -> Vec<Vec<Span>> {
        self.boxes(spans, |begun| 0..begun.start)
    }

    fn after(&self, spans: &[Span]) -> Vec<Vec<Span>> {
        self.boxes(spans, |begun| begun.end..usize::MAX)
    }

    /// For each axis, the part of `spans` that lies in what was begun along the axes before it,
    /// and in `range` along itself.
    fn boxes(
        &self,
        spans: &[Span],
        range: impl Fn(&Range<usize>) -> Range<usize>,
    ) -> Vec<Vec<Span>> {
        let cut = |span: Span, range: Range<usize>| {
            let kept = span.within(range);
            Span { start: span.start + kept.start * span.step, len: kept.len(), ..span }
        };
        let (mut layer, mut boxes) = (spans.to_vec(), Vec::new());
        for (axis, begun) in self.0.iter().enumerate() {
            let mut own = layer.clone();
            (own[axis], layer[axis]) =
                (cut(layer[axis], range(begun)), cut(layer[axis], begun.clone()));
            boxes.push(own);
        }
        boxes.retain(|it| it.iter().all(|span| span.len > 0));
        boxes
    }

    pub(super) fn text(&self, shape: &[usize]) -> String {
        match &self.0[..] {
            [only] => format!("nothing was written from index {} on, of {}", only.start, shape[0]),
            all => {
                let first = shape_text(&Vec::from_iter(all.iter().map(|it| it.start)));
                format!(
                    "nothing was written from index {first} on, of {}",
                    shape_text(&shape[..all.len()])
                )
            }
        }
    }

    /// Along the stored axes of `array`. A measurement that was only begun is left out whole.
    pub(super) fn mask(&self, array: &Selection) -> DeclaredMask {
        let mut begun = self.0.clone();
        let leading = array.is_signal.iter().take_while(|&&is_signal| !is_signal).count();
        if leading > 0 && array.is_signal[leading..].iter().all(|&is_signal| is_signal) {
            begun.truncate(leading);
        }
        let (axes, shape) =
            ((0..begun.len()).collect(), array.source.info().shape[..begun.len()].to_vec());
        let marks = LazyArray::new(DType::Bool, shape, move |region, marks| {
            let (last, outer) = begun.split_last().expect("it has an axis");
            let (along, lines) = (region.range(outer.len()), &region.shape[..outer.len()]);
            for (number, line) in marks.chunks_mut(along.len()).enumerate() {
                let index =
                    unravel(number, lines).into_iter().zip(&region.start).map(|(a, b)| a + b);
                let there = match index.zip(outer).find(|(index, begun)| !begun.contains(index)) {
                    Some((index, begun)) if index < begun.start => along.len(),
                    Some(_) => 0,
                    None => last.start.clamp(along.start, along.end) - along.start,
                };
                line[..there].fill(0);
                line[there..].fill(1);
            }
            Ok(())
        });
        DeclaredMask::new("the unwritten end".into(), axes, move || Ok(marks.clone()))
            .of_positions()
    }
}

/// The first of `0..len` for which `holds`, which then holds for all the rest; or else `len`.
fn first_where(len: usize, holds: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, len);
    while low < high {
        let middle = low.midpoint(high);
        if holds(middle) { high = middle } else { low = middle + 1 }
    }
    low
}
