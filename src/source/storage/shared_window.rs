//! A window that several threads fill side by side, each its own elements.

use std::marker::PhantomData;

use crate::simd::{LINE_BYTES, fetch_line};
use crate::source::Span;
use crate::source::storage::window::{CopyLoop, CopyLoops, Window};

const TURNS_AHEAD: usize = 3;

/// The threads' elements may lie between each other, so no thread can have a slice of it.
pub(in crate::source) struct SharedWindow<'a> {
    start: *mut u8,
    len: usize,
    bytes: PhantomData<&'a mut [u8]>,
}

// SAFETY: its methods leave it to their callers to keep the threads apart.
unsafe impl Sync for SharedWindow<'_> {}

impl<'a> SharedWindow<'a> {
    /// Panics if two of the elements that `spans` count would share a byte.
    pub(in crate::source) fn new(window: Window<'a>, spans: &[Span], element_size: usize) -> Self {
        let mut axes = Vec::from_iter(window.strides.iter().zip(spans.iter().map(|it| it.len)));
        axes.sort_unstable();
        let mut reach = element_size;
        for (&stride, len) in axes.into_iter().filter(|&(_, len)| len > 1) {
            assert!(stride >= reach, "the elements of a read lie apart");
            reach += (len - 1) * stride;
        }
        Self { start: window.bytes.as_mut_ptr(), len: window.bytes.len(), bytes: PhantomData }
    }

    /// # Safety
    /// Nothing else may use these bytes while the slice lives.
    #[expect(clippy::mut_from_ref, reason = "the threads share the window")]
    #[inline(always)]
    pub(in crate::source) unsafe fn run(&self, offset: usize, len: usize) -> &mut [u8] {
        assert!(len <= self.len && offset <= self.len - len);
        // SAFETY: the bytes are inside the window, and the caller has them to itself.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(offset), len) }
    }

    /// Lends each run of a walk that starts at `offset`, with its place in the walk's source.
    ///
    /// # Safety
    /// Nothing else may use those runs meanwhile.
    pub(in crate::source) unsafe fn for_each_run(
        &self,
        offset: usize,
        walk: &CopyLoops,
        visit: impl Fn(usize, &mut [u8]),
    ) {
        // With a run's length known, a copy is one instruction instead of a call.
        let runs = match walk.run {
            1 => Self::runs::<1>,
            2 => Self::runs::<2>,
            4 => Self::runs::<4>,
            8 => Self::runs::<8>,
            16 => Self::runs::<16>,
            32 => Self::runs::<32>,
            64 => Self::runs::<64>,
            _ => Self::runs::<0>,
        };
        // SAFETY: the caller has these runs to itself.
        unsafe { runs(self, &walk.axes, walk.run, [walk.start, offset], &visit) }
    }

    /// `RUN` is the length of a run, or 0 for any.
    unsafe fn runs<const RUN: usize>(
        &self,
        axes: &[CopyLoop],
        run: usize,
        [from, to]: [usize; 2],
        visit: &impl Fn(usize, &mut [u8]),
    ) {
        let run = if RUN == 0 { run } else { RUN };
        let (axis, inner) =
            axes.split_first().unwrap_or((&CopyLoop { len: 1, from: 0, to: 0 }, &[]));
        for turn in 0..axis.len {
            let [from, to] = [from + turn * axis.from, to + turn * axis.to];
            // Each short run lies in another cache line, and the processor does not foresee which.
            if let [last] = inner
                && RUN > 0
                && last.to >= LINE_BYTES
            {
                let ahead = self.start.wrapping_add(to + TURNS_AHEAD * axis.to);
                (0..last.len).for_each(|run| fetch_line(ahead.wrapping_add(run * last.to)));
            }
            // SAFETY: the caller has these runs to itself.
            unsafe {
                match inner {
                    [] => visit(from, self.run(to, run)),
                    _ => self.runs::<RUN>(inner, run, [from, to], visit),
                }
            }
        }
    }
}
