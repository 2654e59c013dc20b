//! Some of an array's indices, as a bit for each. They are numbered from 0, in C order.

use std::fmt;
use std::io::{Read, Write};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::{checked_bytes, unravel};

/// The words for which one count is kept.
const BLOCK: usize = 8;

/// An index is flat here: its number in the C order of the shape.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Stored", into = "Stored")]
pub(crate) struct Picks(Arc<Bits>);

struct Bits {
    shape: Vec<usize>,
    words: Vec<u64>,
    /// How many are picked before each block, and last in all.
    counts: Vec<usize>,
    digest: u128,
    text: OnceLock<String>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    shape: Vec<usize>,
    /// Base64 of a zlib stream of the bits, with the lowest bit of each byte first.
    bits: String,
}

/// Collects a flag for each index, in C order.
pub(crate) struct Picking {
    shape: Vec<usize>,
    words: Vec<u64>,
    len: usize,
}

impl Picking {
    pub(crate) fn new(shape: Vec<usize>) -> Self {
        Self { words: vec![0; shape.iter().product::<usize>().div_ceil(64)], shape, len: 0 }
    }

    pub(crate) fn extend(&mut self, flags: impl IntoIterator<Item = bool>) {
        for flag in flags {
            self.words[self.len / 64] |= u64::from(flag) << (self.len % 64);
            self.len += 1;
        }
    }

    pub(crate) fn finish(self) -> Picks {
        let (Self { shape, words, .. }, mut counts) = (self, vec![0]);
        words.chunks(BLOCK).for_each(|block| counts.push(counts[counts.len() - 1] + ones(block)));
        let digest = xxhash_rust::xxh3::xxh3_128(bytemuck::cast_slice(&words));
        Picks(Arc::new(Bits { shape, words, counts, digest, text: OnceLock::new() }))
    }
}

fn ones(words: &[u64]) -> usize {
    words.iter().map(|word| word.count_ones() as usize).sum()
}

impl Picks {
    /// What the picks among so many indices take in memory.
    pub(crate) fn bytes_for(len: usize) -> usize {
        len / 8 + len / (8 * BLOCK)
    }

    pub(crate) fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    pub(crate) fn count(&self) -> usize {
        self.0.counts[self.0.counts.len() - 1]
    }

    pub(crate) fn digest(&self) -> u128 {
        self.0.digest
    }

    pub(crate) fn contains(&self, flat: usize) -> bool {
        self.0.words[flat / 64] >> (flat % 64) & 1 == 1
    }

    /// How many are picked before this index, which may be the end.
    pub(crate) fn count_before(&self, flat: usize) -> usize {
        let (Bits { words, counts, .. }, word) = (&*self.0, flat / 64);
        let begun = words.get(word).map_or(0, |it| it & ((1 << (flat % 64)) - 1));
        counts[word / BLOCK] + ones(&words[word - word % BLOCK..word]) + ones(&[begun])
    }

    /// The index of the pick of this number.
    pub(crate) fn flat(&self, number: usize) -> usize {
        let Bits { words, counts, .. } = &*self.0;
        let block = counts.partition_point(|&count| count <= number) - 1;
        let (mut word, mut left) = (block * BLOCK, number - counts[block]);
        while let Some(later) = left.checked_sub(words[word].count_ones() as usize) {
            (word, left) = (word + 1, later);
        }
        let bits = (0..left).fold(words[word], |bits, _| bits & (bits - 1));
        64 * word + bits.trailing_zeros() as usize
    }

    /// The same, along each axis.
    pub(crate) fn index(&self, number: usize) -> Vec<usize> {
        unravel(self.flat(number), self.shape())
    }

    pub(crate) fn first_in(&self, range: Range<usize>) -> Option<usize> {
        if range.is_empty() {
            return None;
        }
        let first = match self.0.words[range.start / 64] >> (range.start % 64) {
            0 => self.flat(Some(self.count_before(range.start)).filter(|&it| it < self.count())?),
            bits => range.start + bits.trailing_zeros() as usize,
        };
        (first < range.end).then_some(first)
    }

    /// From the first pick in `range` to the last.
    pub(crate) fn hull_in(&self, range: Range<usize>) -> Option<Range<usize>> {
        let first = self.first_in(range.clone())?;
        Some(match self.contains(range.end - 1) {
            true => first..range.end,
            false => first..self.flat(self.count_before(range.end) - 1) + 1,
        })
    }

    /// Visits the neighbouring picks in `range`. A long run comes in several parts.
    pub(crate) fn for_each_run(&self, range: Range<usize>, mut visit: impl FnMut(Range<usize>)) {
        let mut at = range.start;
        while at < range.end {
            let bits = self.0.words[at / 64] >> (at % 64);
            if bits == 0 {
                at += 64 - at % 64;
                continue;
            }
            let start = at + bits.trailing_zeros() as usize;
            at = start + (bits >> (start - at)).trailing_ones() as usize;
            if start < range.end {
                visit(start..at.min(range.end));
            }
        }
    }
}

impl PartialEq for Picks {
    fn eq(&self, other: &Self) -> bool {
        (self.shape(), self.digest()) == (other.shape(), other.digest())
    }
}

impl fmt::Debug for Picks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} picks in {:?} ({:032x})", self.count(), self.shape(), self.digest())
    }
}

impl From<Picks> for Stored {
    fn from(Picks(bits): Picks) -> Self {
        let text = bits.text.get_or_init(|| {
            let mut stream = flate2::write::ZlibEncoder::new(vec![], flate2::Compression::fast());
            let written = stream.write_all(bytemuck::cast_slice(&bits.words));
            BASE64_STANDARD.encode(written.and(stream.finish()).expect("it writes to memory"))
        });
        Self { shape: bits.shape.clone(), bits: text.clone() }
    }
}

impl TryFrom<Stored> for Picks {
    type Error = &'static str;

    fn try_from(Stored { shape, bits }: Stored) -> Result<Self, Self::Error> {
        const DAMAGED: &str = "the list of taken positions is damaged";
        let len = checked_bytes(&shape, 1).ok_or(DAMAGED)?;
        let (stream, mut bytes) = (BASE64_STANDARD.decode(&bits).or(Err(DAMAGED))?, Vec::new());
        let wanted = 8 * len.div_ceil(64);
        let mut decoder = flate2::read::ZlibDecoder::new(&stream[..]).take(wanted as u64 + 1);
        if decoder.read_to_end(&mut bytes).ok() != Some(wanted) {
            return Err(DAMAGED);
        }
        let picks = Picking { shape, words: bytemuck::pod_collect_to_vec(&bytes), len }.finish();
        picks.0.text.get_or_init(|| bits);
        Ok(picks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn picks_are_those_of_a_plain_list() {
        let rng = &mut fastrand::Rng::with_seed(32);
        for round in 0..60 {
            let len = if round % 4 == 0 { 512 * rng.usize(1..4) } else { rng.usize(1..2000) };
            let share = [0.002, 0.3, 0.99][round % 3];
            let flags = Vec::from_iter((0..len).map(|_| rng.f64() < share));
            let mut picking = Picking::new(vec![len]);
            picking.extend(flags.iter().copied());
            let stored = serde_json::to_string(&picking.finish()).unwrap();
            let picks: Picks = serde_json::from_str(&stored).unwrap();
            let plain = |range: Range<usize>| Vec::from_iter(range.filter(|&it| flags[it]));
            assert!((0..picks.count()).map(|it| picks.flat(it)).eq(plain(0..len)));
            for end in (0..20).map(|_| rng.usize(..=len)).chain([len]).collect::<Vec<_>>() {
                let (range, mut found) = (rng.usize(..=end)..end, Vec::new());
                assert_eq!(picks.count_before(end), plain(0..end).len());
                picks.for_each_run(range.clone(), |run| found.extend(run));
                assert_eq!(found, plain(range.clone()));
                let hull = found.first().zip(found.last()).map(|(first, last)| *first..last + 1);
                assert_eq!(picks.hull_in(range), hull);
            }
        }
    }
}
