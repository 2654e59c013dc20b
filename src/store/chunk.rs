//! A part's one chunk, still encoded.

use std::hint::select_unpredictable;

use crate::array::Buffer;
use crate::error::Result;
use crate::output::Compression;

/// None of the compressions of a store looks at the size of the elements.
pub(super) const ANY_SIZE: usize = 1;

/// A chunk as it is stored.
pub(super) struct EncodedChunk {
    pub compression: Compression,
    pub filter_mask: u32,
    pub bytes: Buffer,
    pub decoded_len: usize,
}

impl EncodedChunk {
    pub(super) fn encode(plain: Buffer, compression: Compression) -> Self {
        let (decoded_len, mut scratch) = (plain.len(), Buffer::default());
        let (filter_mask, encoded) = compression.encode(ANY_SIZE, &plain, &mut scratch);
        let len = encoded.len();
        let mut bytes = if encoded.as_ptr() == plain.as_ptr() { plain } else { scratch };
        // Shortening keeps the contents.
        bytes.reuse(len);
        Self { compression, filter_mask, bytes, decoded_len }
    }

    pub(super) fn decode(&self) -> Result<Buffer> {
        let mut plain = Buffer::zeroed(self.decoded_len);
        self.compression.decode(ANY_SIZE, self.filter_mask, &self.bytes, &mut plain).map(|()| plain)
    }

    /// Fails if the chunk would not decode.
    pub(super) fn check(&self) -> Result<()> {
        let len = match (self.compression, self.filter_mask) {
            (Compression::None, _) => Some(self.bytes.len()),
            (Compression::Lzf, 0) => lzf_decoded_len(&self.bytes),
            _ => None,
        };
        if len == Some(self.decoded_len) { Ok(()) } else { self.decode().map(drop) }
    }
}

/// The length of a sound LZF stream once decoded. The format has no checksum, so this walk over
/// its tokens finds all the damage that decoding would, and moves no bytes.
fn lzf_decoded_len(stream: &[u8]) -> Option<usize> {
    /// No match lies further back.
    const WINDOW: usize = 8192;
    const PARTS: usize = 4;
    let mut walk = LzfCursor::default();
    while walk.len < WINDOW && walk.at < stream.len() {
        let (before, token) = (walk.len, usize::from(stream[walk.at]));
        walk.step(stream);
        if token >= 32 && (token & 31) << 8 | usize::from(*stream.get(walk.at - 1)?) >= before {
            return None;
        }
    }
    // Each step waits for the one before, so several parts are walked at once, from guessed starts.
    let part_len = stream.len().saturating_sub(walk.at) / PARTS;
    let guesses: [_; PARTS] =
        std::array::from_fn(|part| LzfCursor { at: walk.at + part * part_len, len: 0 });
    let mut ends = guesses;
    while ends.iter().zip(&guesses).all(|(end, guess)| end.at < guess.at + part_len) {
        ends.iter_mut().for_each(|end| end.step(stream));
    }
    // A wrong guess soon falls in with the true walk, and what it counted from there on is right.
    for (mut guess, end) in guesses.into_iter().zip(ends) {
        let is_inside = |walk: &LzfCursor| walk.at < end.at.min(stream.len());
        while walk.at != guess.at && is_inside(&walk) {
            if walk.at < guess.at { walk.step(stream) } else { guess.step(stream) }
        }
        if is_inside(&walk) {
            walk = LzfCursor { at: end.at, len: walk.len + end.len - guess.len };
        }
    }
    while walk.at < stream.len() {
        walk.step(stream);
    }
    (walk.at == stream.len()).then_some(walk.len)
}

/// A place in an LZF stream, and how many bytes the tokens before it stand for.
#[derive(Clone, Copy, Default)]
struct LzfCursor {
    at: usize,
    len: usize,
}

impl LzfCursor {
    /// A token that is cut short leads past the end.
    #[inline(always)]
    fn step(&mut self, stream: &[u8]) {
        let Some(&[token, next]) = stream.get(self.at..self.at + 2) else { return self.at += 2 };
        let (token, next) = (usize::from(token), usize::from(next));
        let (is_literal, is_long) = (token < 32, token >= 7 << 5);
        // Literals and matches alternate at random, so branches on them would be mispredicted.
        self.at += select_unpredictable(is_literal, token + 2, 2 + usize::from(is_long));
        let matched = (token >> 5) + 2 + select_unpredictable(is_long, next, 0);
        self.len += select_unpredictable(is_literal, token + 1, matched);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lzf_walk_accepts_exactly_what_decodes() {
        let mut random = fastrand::Rng::with_seed(6);
        let mut verdicts = [0, 0];
        for round in 0..2000 {
            let longest = if round % 4 == 0 { 20_000 } else { 900 };
            let mut plain = Buffer::zeroed(random.usize(300..longest));
            let rarity = random.u8(2..100);
            plain.fill_with(|| if random.u8(..rarity) == 0 { random.u8(..) } else { 0 });
            let mut chunk = EncodedChunk::encode(plain, Compression::Lzf);
            if chunk.filter_mask != 0 {
                continue;
            }
            assert_eq!(lzf_decoded_len(&chunk.bytes), Some(chunk.decoded_len));
            let at = random.usize(..chunk.bytes.len());
            if random.bool() {
                chunk.bytes[at] = random.u8(..);
            } else {
                chunk.bytes.reuse(at);
            }
            let decodes = chunk.decode().is_ok();
            assert_eq!(lzf_decoded_len(&chunk.bytes) == Some(chunk.decoded_len), decodes);
            verdicts[usize::from(decodes)] += 1;
        }
        assert!(verdicts.iter().all(|&count| count > 100), "{verdicts:?}");
    }
}
