//! Extending a block past the edges of its array.

use crate::array::{Region, fill_with};
use crate::process::{Block, Edge};

/// Fills `target` with the block and its whole halo. `source` holds the box `held`, which is as
/// much of that as lies in the array, and `constant` is one element.
pub(super) fn pad(
    block: &Block,
    edge: Edge,
    constant: &[u8],
    (source, held): (&[u8], &Region),
    target: &mut [u8],
) {
    let origins = (0..held.shape.len()).map(|axis| {
        let (first, len) = (
            block.offset[axis] as isize - block.halo[axis] as isize,
            block.array_shape[axis] as isize,
        );
        let inside = |index: isize| match edge {
            Edge::Nearest => Some(index.clamp(0, len - 1)),
            Edge::Reflect => {
                Some(index.rem_euclid(2 * len)).map(|folded| folded.min(2 * len - 1 - folded))
            }
            Edge::Constant(_) => Some(index).filter(|index| (0..len).contains(index)),
        };
        let count = block.shape[axis] + 2 * block.halo[axis];
        (first..)
            .take(count)
            .map(|index| Some(inside(index)? as usize - held.start[axis]))
            .collect()
    });
    gather(&origins.collect::<Vec<_>>(), &held.shape, constant, source, target);
}

/// `origins[axis][i]` is the index in `source` that index `i` of `target` comes from.
fn gather(
    origins: &[Vec<Option<usize>>],
    source_shape: &[usize],
    constant: &[u8],
    source: &[u8],
    target: &mut [u8],
) {
    let Some((outermost, inner)) = origins.split_first() else {
        return target.copy_from_slice(source);
    };
    let (source_row, target_row) = (source.len() / source_shape[0], target.len() / outermost.len());
    let mut rest = target;
    // On the last axis, neighbours are copied together.
    for run in outermost.chunk_by(|a, b| inner.is_empty() && a.is_some() && a.map(|a| a + 1) == *b)
    {
        let rows = rest.split_off_mut(..run.len() * target_row).expect("one row per origin");
        match run[0] {
            Some(first) => gather(
                inner,
                &source_shape[1..],
                constant,
                &source[first * source_row..][..run.len() * source_row],
                rows,
            ),
            None => fill_with(rows, constant),
        }
    }
}
