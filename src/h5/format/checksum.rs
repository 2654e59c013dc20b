//! The checksum of HDF5's metadata, which is Bob Jenkins' lookup3 hash with a seed of 0.

pub(super) fn checksum(bytes: &[u8]) -> u32 {
    let mut state = [0xdead_beef_u32.wrapping_add(bytes.len() as u32); 3];
    let mut blocks = bytes.chunks(12).peekable();
    while let Some(block) = blocks.next() {
        let mut padded = [0; 12];
        padded[..block.len()].copy_from_slice(block);
        for (word, bytes) in state.iter_mut().zip(padded.as_chunks().0) {
            *word = word.wrapping_add(u32::from_le_bytes(*bytes));
        }
        if blocks.peek().is_some() { mix(&mut state) } else { finish(&mut state) }
    }
    state[2]
}

fn mix(state: &mut [u32; 3]) {
    for (step, bits) in [4, 6, 8, 16, 19, 4].into_iter().enumerate() {
        let [own, next, previous] = [step % 3, (step + 1) % 3, (step + 2) % 3];
        state[own] = state[own].wrapping_sub(state[previous]) ^ state[previous].rotate_left(bits);
        state[previous] = state[previous].wrapping_add(state[next]);
    }
}

fn finish(state: &mut [u32; 3]) {
    for (step, bits) in [14, 11, 25, 16, 4, 14, 24].into_iter().enumerate() {
        let (own, previous) = ((step + 2) % 3, state[(step + 1) % 3]);
        state[own] = (state[own] ^ previous).wrapping_sub(previous.rotate_left(bits));
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_gives_the_published_values() {
        assert_eq!(super::checksum(b""), 0xdead_beef);
        assert_eq!(super::checksum(b"Four score and seven years ago"), 0x1777_0551);
    }
}
