//! The mappings of a virtual dataset, which are one object in a global heap.

use super::checksum::checksum;
use crate::array::Region;

/// One box of a virtual dataset, and the box of as many elements that it comes from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Mapping {
    /// Relative to the virtual file's folder, with no escaping.
    pub file: String,
    pub dataset: String,
    pub source_shape: Vec<usize>,
    pub source: Region,
    pub repeat: Option<Repeat>,
    pub target: Region,
}

/// A box taken `count` times along the first axis, with its starts `stride` apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Repeat {
    pub count: usize,
    pub stride: usize,
}

/// `None` if there are none.
pub(in crate::h5) fn encode_mappings(mappings: impl Iterator<Item = Mapping>) -> Option<Vec<u8>> {
    // The list's version, and room for its count.
    let (mut list, mut count) = (vec![0; 9], 0_u64);
    for Mapping { file, dataset, source_shape, source, repeat, target } in mappings {
        assert!(source.ranges().zip(source_shape).all(|(range, len)| range.end <= len));
        for name in [file, dataset] {
            // The library reads `%` in these names as a format.
            list.extend(name.replace('%', "%%").bytes().chain([0]));
        }
        push_selection(&mut list, &source, repeat);
        push_selection(&mut list, &target, None);
        count += 1;
    }
    list[1..9].copy_from_slice(&count.to_le_bytes());
    list.extend(checksum(&list).to_le_bytes());
    (count > 0).then_some(list)
}

fn push_selection(list: &mut Vec<u8>, region: &Region, repeat: Option<Repeat>) {
    let words = |words: [u32; 2]| words.into_iter().flat_map(u32::to_le_bytes);
    let axes = region.shape.len() as u32;
    if axes == 0 {
        // "All", version 1, a reserved word, and no further bytes.
        return list.extend(words([3, 1]).chain(words([0, 0])));
    }
    // A hyperslab, version 2, the flag "regular", the further bytes, and the number of axes.
    list.extend(words([2, 2]).chain([1]).chain(words([4 + 32 * axes, axes])));
    for (axis, range) in region.ranges().enumerate() {
        let (stride, count) = match repeat {
            Some(Repeat { stride, count }) if axis == 0 => (stride, count),
            _ => (1, 1),
        };
        let numbers = [range.start, stride, count, range.len()];
        list.extend(numbers.into_iter().flat_map(|number| (number as u64).to_le_bytes()));
    }
}
