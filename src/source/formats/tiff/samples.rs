//! From the decompressed rows of a strip or tile to native values.

use bytemuck::{Pod, cast_slice_mut};
use num_traits::WrappingAdd;

/// Undoes predictor 2, which stores each value less that of the pixel before.
pub(super) fn add_up(row: &mut [u8], size: usize, samples: usize) {
    fn of<T: Pod + WrappingAdd>(row: &mut [u8], samples: usize) {
        let row = cast_slice_mut::<_, T>(row);
        (samples..row.len()).for_each(|at| row[at] = row[at].wrapping_add(&row[at - samples]));
    }
    match size {
        1 => of::<u8>(row, samples),
        2 => of::<u16>(row, samples),
        4 => of::<u32>(row, samples),
        _ => of::<u64>(row, samples),
    }
}

/// Undoes predictor 3, which does that to bytes, with all the floats' highest bytes first.
pub(super) fn join_floats(row: &mut [u8], size: usize, samples: usize, planes: &mut [u8]) {
    planes.copy_from_slice(row);
    add_up(planes, 1, samples);
    for (byte, plane) in planes.chunks(row.len() / size).rev().enumerate() {
        row[byte..].iter_mut().step_by(size).zip(plane).for_each(|(to, &from)| *to = from);
    }
}

/// Spreads values of so many bits, highest first, over elements of `size` bytes.
pub(super) fn widen(packed: &[u8], bits: usize, row: &mut [u8], size: usize) {
    let (mut bytes, mut held, mut count) = (packed.iter(), 0_u64, 0);
    for element in row.chunks_mut(size) {
        while count < bits {
            (held, count) = (held << 8 | bytes.next().map_or(0, |&it| u64::from(it)), count + 8);
        }
        count -= bits;
        element.copy_from_slice(&(held >> count & ((1 << bits) - 1)).to_le_bytes()[..size]);
    }
}
