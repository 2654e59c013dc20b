//! A row whose pixels lie together, as those of a disc do. It is cut into blocks of one length.

use num_traits::AsPrimitive;

use super::{Pixel, TERMS, total};

/// The pixels in a block. Each adds to a partial sum of its own.
pub(super) const LANES: usize = 16;
/// With fewer pixels than this in its average block, a row is better kept as a list.
const LEAST_FILL: usize = 6;

/// A shorter run of pixels is not worth a loop of its own.
const LEAST_SPAN: usize = 8 * LANES;

pub(super) enum BlockRow {
    /// All have this weight, so integers add as integers.
    Even(f64, Vec<BlockGroup>),
    /// Each block's first pixel, and its weights.
    Weighted(Vec<(u32, [f64; LANES])>),
}

/// Up to [`TERMS`] blocks.
#[derive(Default)]
pub(super) struct BlockGroup {
    /// Runs of full blocks: the first pixel, and the number of pixels.
    spans: Vec<(u32, u32)>,
    /// The other blocks: the first pixel, and which ones count.
    edges: Vec<(u32, [i8; LANES])>,
}

/// Each block's first pixel, and its entries. No block reaches past the frame.
fn blocks(mut entries: &[(u32, f64)], pixels: usize) -> impl Iterator<Item = (u32, &[(u32, f64)])> {
    std::iter::from_fn(move || {
        let start = entries.first()?.0.min((pixels - LANES) as u32);
        let count = entries.iter().take_while(|it| it.0 - start < LANES as u32).count();
        Some((start, entries.split_off(..count)?))
    })
}

impl BlockRow {
    pub(super) fn of(entries: &[(u32, f64)], pixels: usize) -> Option<Self> {
        let is_suited = pixels >= LANES
            && entries.is_sorted_by(|a, b| a.0 < b.0)
            && blocks(entries, pixels).count() * LEAST_FILL <= entries.len();
        if !is_suited {
            return None;
        }
        let weight = entries.first()?.1;
        if entries.iter().any(|entry| entry.1 != weight) {
            let weighted =
                blocks(entries, pixels).map(|(start, own)| (start, spread(start, own, |it| it)));
            return Some(Self::Weighted(weighted.collect()));
        }
        let mut parts: Vec<BlockGroup> = Vec::new();
        let mut rest = entries;
        for (number, (start, own)) in blocks(entries, pixels).enumerate() {
            let is_long =
                rest.get(LEAST_SPAN - 1).is_some_and(|it| it.0 == start + LEAST_SPAN as u32 - 1)
                    && rest[0].0 == start;
            rest = &rest[own.len()..];
            parts.extend((number % TERMS == 0).then(BlockGroup::default));
            let BlockGroup { spans, edges } = parts.last_mut()?;
            match spans.last_mut() {
                Some((first, len)) if *first + *len == start && own.len() == LANES => {
                    *len += LANES as u32
                }
                _ if is_long => spans.push((start, LANES as u32)),
                _ => edges.push((start, spread(start, own, |_| -1))),
            }
        }
        Some(Self::Even(weight, parts))
    }

    /// With what its lists and its place among the rows may have to spare.
    pub(super) fn bytes(&self) -> usize {
        let of_part = |it: &BlockGroup| {
            size_of::<BlockGroup>() + size_of_val(&*it.spans) + size_of_val(&*it.edges)
        };
        let own = match self {
            Self::Even(_, parts) => parts.iter().map(of_part).sum(),
            Self::Weighted(blocks) => size_of_val(&**blocks),
        };
        2 * (own + size_of::<(usize, Self)>())
    }

    #[inline(always)]
    pub(super) fn times<P: Pixel>(&self, frame: &[P]) -> f64 {
        match self {
            Self::Even(weight, parts) => {
                let mut sum = 0.0;
                for part in parts {
                    sum += part.sum_of_spans(frame) + part.sum_of_edges(frame);
                }
                weight * sum
            }
            Self::Weighted(blocks) => {
                let mut lanes = [0.0; LANES];
                for (start, weights) in blocks {
                    let values = block_at(frame, *start);
                    for lane in 0..LANES {
                        let term = AsPrimitive::<f64>::as_(values[lane]) * weights[lane];
                        // A NaN beside the mask must not reach its sum.
                        lanes[lane] += if P::IS_FLOAT && weights[lane] == 0.0 { 0.0 } else { term };
                    }
                }
                total(lanes)
            }
        }
    }
}

impl BlockGroup {
    #[inline(always)]
    fn sum_of_spans<P: Pixel>(&self, frame: &[P]) -> f64 {
        let mut lanes = [P::Sum::default(); LANES];
        for &(start, len) in &self.spans {
            for values in frame[start as usize..][..len as usize].as_chunks::<LANES>().0 {
                for lane in 0..LANES {
                    lanes[lane] += values[lane].as_();
                }
            }
        }
        total(lanes)
    }

    #[inline(always)]
    fn sum_of_edges<P: Pixel>(&self, frame: &[P]) -> f64 {
        let mut lanes = [P::Sum::default(); LANES];
        for (start, counts) in &self.edges {
            let values = *block_at(frame, *start);
            for lane in 0..LANES {
                lanes[lane] += values[lane].masked(counts[lane]);
            }
        }
        total(lanes)
    }
}

#[inline(always)]
fn block_at<P>(frame: &[P], start: u32) -> &[P; LANES] {
    frame[start as usize..].first_chunk().expect("no block reaches past the frame")
}

fn spread<T: Copy + Default>(start: u32, entries: &[(u32, f64)], of: fn(f64) -> T) -> [T; LANES] {
    let mut lanes = [T::default(); LANES];
    entries.iter().for_each(|&(pixel, weight)| lanes[(pixel - start) as usize] = of(weight));
    lanes
}
