//! Every decoder written here, against a plain encoder and against damage.

use fastrand::Rng;

use super::*;

/// Noise with runs and repeats, so that compressors find something.
fn sample(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while bytes.len() < len {
        let motif: Vec<_> = (0..rng.usize(1..9)).map(|_| rng.u8(..)).collect();
        bytes.extend(motif.repeat(rng.usize(1..20)));
    }
    bytes.truncate(len);
    bytes
}

fn shuffled(size: usize, bytes: &[u8]) -> Vec<u8> {
    let count = bytes.len() / size;
    let planes = (0..count * size).map(|at| bytes[at % count * size + at / count]);
    planes.chain(bytes[count * size..].iter().copied()).collect()
}

fn bitshuffled(size: usize, bytes: &[u8]) -> Vec<u8> {
    let count = bytes.len() / size / 8 * 8;
    let mut rows = vec![0; count * size];
    for (element, bit) in
        (0..count).flat_map(|element| (0..8 * size).map(move |bit| (element, bit)))
    {
        let value = bytes[element * size + bit / 8] >> (bit % 8) & 1;
        rows[(bit * count + element) / 8] |= value << (element % 8);
    }
    [&rows, &bytes[count * size..]].concat()
}

fn lz4(bytes: &[u8]) -> Vec<u8> {
    let mut packed = vec![0_u8; 2 * bytes.len() + 64];
    let (len, room) = (bytes.len() as i32, packed.len() as i32);
    // SAFETY: both buffers have the lengths that are given with them.
    let written = unsafe {
        lz4_sys::LZ4_compress_default(bytes.as_ptr().cast(), packed.as_mut_ptr().cast(), len, room)
    };
    packed[..written as usize].to_vec()
}

fn framed(bytes: &[u8], block: usize, blocks: impl Iterator<Item = Vec<u8>>) -> Vec<u8> {
    let mut stream =
        [&(bytes.len() as u64).to_be_bytes()[..], &(block as u32).to_be_bytes()].concat();
    blocks.for_each(|block| {
        stream.extend([&(block.len() as u32).to_be_bytes()[..], &block].concat())
    });
    stream
}

/// Takes the longest match at one of a few distances, near and far.
fn blosclz(bytes: &[u8]) -> Vec<u8> {
    let (mut stream, mut at) = (Vec::new(), 0);
    while at < bytes.len() {
        let matched =
            |distance| (at..bytes.len()).take_while(|&k| bytes[k] == bytes[k - distance]).count();
        let distances = (1..9).chain([300, 8191, 8192, 9000]).filter(|&distance| distance <= at);
        match distances.map(|distance| (matched(distance), distance - 1)).max() {
            Some((len @ 3.., distance)) => {
                let near = distance.min(8191);
                stream.push(((len - 2).min(7) << 5 | near >> 8) as u8);
                if len >= 9 {
                    stream.extend(vec![255; (len - 9) / 255]);
                    stream.push(((len - 9) % 255) as u8);
                }
                stream.push(near as u8);
                if near == 8191 {
                    stream.extend(((distance - near) as u16).to_be_bytes());
                }
                at += len;
            }
            _ => {
                stream.extend([0, bytes[at]]);
                at += 1;
            }
        }
    }
    stream
}

/// A Blosc2 chunk of shuffled BloscLZ blocks, not split.
fn blosc2_chunk(size: usize, block: usize, bytes: &[u8]) -> Vec<u8> {
    let (mut starts, mut streams) = (Vec::new(), Vec::new());
    let first = 32 + 4 * bytes.len().div_ceil(block);
    for block in bytes.chunks(block).map(|block| shuffled(size, block)) {
        let stream = Some(blosclz(&block)).filter(|lz| lz.len() < block.len()).unwrap_or(block);
        starts.extend(((first + streams.len()) as u32).to_le_bytes());
        streams.extend([&(stream.len() as u32).to_le_bytes()[..], &stream].concat());
    }
    let mut header = vec![5, 1, 0b1_0101, size as u8];
    header.extend(
        [bytes.len(), block, first + streams.len()].map(|n| (n as u32).to_le_bytes()).concat(),
    );
    header.resize(32, 0);
    header[21] = 1;
    [header, starts, streams].concat()
}

fn blosc2_frame(size: usize, block: usize, bytes: &[u8]) -> Vec<u8> {
    let (mut header, chunk) = (vec![0; 97], blosc2_chunk(size, block, bytes));
    header[2..9].copy_from_slice(b"b2frame");
    header[14] = 97;
    header[30..38].copy_from_slice(&(bytes.len() as u64).to_be_bytes());
    header[39..47].copy_from_slice(&(chunk.len() as u64).to_be_bytes());
    header[51] = size as u8;
    [header, chunk, blosc2_chunk(8, 8, &[0; 8])].concat()
}

/// By the library, with shuffled LZ4.
fn blosc(size: usize, block: usize, bytes: &[u8]) -> Vec<u8> {
    let mut packed = vec![0; bytes.len() + 16];
    let (source, target, room) = (bytes.as_ptr().cast(), packed.as_mut_ptr().cast(), packed.len());
    let (len, lz4) = (bytes.len(), c"lz4".as_ptr());
    // SAFETY: both buffers have the lengths given.
    let written = unsafe {
        blosc_src::blosc_compress_ctx(5, 1, size, len, source, target, room, lz4, block, 1)
    };
    packed[..written as usize].to_vec()
}

/// Random data, and its encoding by each codec.
fn cases(rng: &mut Rng) -> (Vec<u8>, Vec<(Codec, Vec<u8>)>) {
    let size = rng.choice([1, 2, 3, 4, 8, 12, 16]).unwrap();
    let (len, block_len) = (rng.usize(1..300) * size, 8 * rng.usize(1..40));
    let (bytes, block) = (sample(rng, len), block_len * size);
    let (grouped, rest) = bytes.split_at(len - len % (8 * size));
    let bit_blocks = || grouped.chunks(block).map(|block| bitshuffled(size, block));
    let bitshuffle =
        |compression| Codec::Bitshuffle(Bitshuffle { element_size: size, block_len, compression });
    let smaller =
        |raw: &[u8]| Some(lz4(raw)).filter(|lz| lz.len() < raw.len()).unwrap_or(raw.into());
    let zstd = |block: Vec<u8>| zstd::bulk::compress(&block, 1).unwrap();
    let encodings = vec![
        (Codec::Shuffle(size), shuffled(size, &bytes)),
        (Codec::Lz4Blocks, framed(&bytes, block, bytes.chunks(block).map(smaller))),
        (Codec::Lz4Sized, [&(len as u32).to_le_bytes()[..], &lz4(&bytes)].concat()),
        (Codec::Blosc(0), blosc(size, block, &bytes)),
        (Codec::Blosc2, blosc2_frame(size, block, &bytes)),
        (bitshuffle(BlockCompression::None), bit_blocks().chain([rest.into()]).flatten().collect()),
        (
            bitshuffle(BlockCompression::Lz4),
            [&framed(&bytes, block, bit_blocks().map(|block| lz4(&block))), rest].concat(),
        ),
        (
            bitshuffle(BlockCompression::Zstd),
            [&framed(&bytes, block, bit_blocks().map(zstd)), rest].concat(),
        ),
    ];
    (bytes, encodings)
}

fn decode(codecs: &[Codec], skipped: u32, stored: &[u8], len: usize) -> Result<Vec<u8>> {
    let (pipeline, mut target) = (Pipeline::new(codecs.to_vec(), len), vec![0xaa; len]);
    let work = &mut Workspace::default();
    pipeline.landing(stored.len() as u64, &mut target, work)?.copy_from_slice(stored);
    pipeline.decode(skipped, &mut target, work).map(|()| target)
}

#[test]
fn decoders_invert_plain_encoders() {
    let rng = &mut Rng::with_seed(1);
    for _ in 0..150 {
        let (bytes, encodings) = cases(rng);
        for (codec, stored) in encodings {
            let codecs = [codec];
            assert_eq!(decode(&codecs, 0, &stored, bytes.len()).as_ref(), Ok(&bytes), "{codecs:?}");
            assert!(decode(&codecs, 0, &stored, bytes.len() + 1).is_err(), "{codecs:?}");
            assert!(
                decode(&codecs, 0, &stored[..stored.len() - 1], bytes.len()).is_err(),
                "{codecs:?}"
            );
        }
    }
}

#[test]
fn bit_rows_are_gathered_by_vectors_of_every_width() {
    let rng = &mut Rng::with_seed(9);
    for (size, columns) in [(1, 64), (2, 64 + 32 + 5), (4, 256), (8, 130)] {
        let bytes = Vec::from_iter((0..8 * columns * size).map(|_| rng.u8(..)));
        let compression = BlockCompression::None;
        let codec = Bitshuffle { element_size: size, block_len: 8 * columns, compression };
        let decoded =
            decode(&[Codec::Bitshuffle(codec)], 0, &bitshuffled(size, &bytes), bytes.len());
        assert_eq!(decoded, Ok(bytes));
    }
}

#[test]
fn blosc_of_several_blocks_and_constant_bytes() {
    let rng = &mut Rng::with_seed(9);
    for size in [1, 2, 3, 8, 16, 17] {
        let len = 150_000 * size.min(4) + rng.usize(..1000);
        let byte =
            |at: usize| if at.is_multiple_of(size) { rng.u8(..3) } else { (at % size) as u8 };
        let bytes: Vec<_> = (0..len).map(byte).collect();
        let stored = blosc(size, 256, &bytes);
        assert_eq!(decode(&[Codec::Blosc(0)], 0, &stored, len), Ok(bytes), "{size}");
    }
}

#[test]
fn damage_never_panics() {
    let (rng, mut refused) = (&mut Rng::with_seed(2), 0);
    for _ in 0..60 {
        let (bytes, encodings) = cases(rng);
        for (codec, stored) in encodings {
            for _ in 0..20 {
                let mut stored = stored.clone();
                let within = if rng.bool() { stored.len().min(140) } else { stored.len() };
                stored[rng.usize(..within)] = rng.choice([0, 1, 127, 128, 255]).unwrap();
                refused += usize::from(
                    decode(std::slice::from_ref(&codec), 0, &stored, bytes.len()).is_err(),
                );
            }
        }
    }
    assert!(refused > 1000, "only {refused} were refused");
}

#[test]
fn blosclz_reaches_far_back() {
    let rng = &mut Rng::with_seed(3);
    for period in [300, 8191, 8192, 9000] {
        let bytes = sample(rng, period).repeat(2);
        let mut target = vec![0; bytes.len()];
        assert_eq!(blosclz::decode(&blosclz(&bytes), &mut target), Ok(bytes.len()));
        assert_eq!(target, bytes);
    }
}

#[test]
fn a_filter_mask_skips_its_codecs() {
    let bytes = sample(&mut Rng::with_seed(4), 400);
    let codecs = [Codec::Shuffle(4), Codec::Zstd];
    let zstd = |bytes: &[u8]| zstd::bulk::compress(bytes, 1).unwrap();
    let by_mask = [zstd(&shuffled(4, &bytes)), zstd(&bytes), shuffled(4, &bytes), bytes.clone()];
    for (stored, mask) in by_mask.iter().zip(0..) {
        assert_eq!(decode(&codecs, mask, stored, 400).as_ref(), Ok(&bytes));
    }
}

#[test]
fn fletcher32_follows_its_definition_and_notices_a_flipped_bit() {
    let (rng, codecs) = (&mut Rng::with_seed(5), [Codec::Checksum(Checksum::Fletcher32)]);
    for len in [1, 2, 7, 360, 65_537, 140_000] {
        let bytes = sample(rng, len);
        let (low, high) = bytes.chunks(2).fold((0, 0), |(low, high), word| {
            let low =
                (low + u32::from(word[0]) * 256 + u32::from(*word.get(1).unwrap_or(&0))) % 65535;
            (low, (high + low) % 65535)
        });
        let mut stored = [&bytes[..], &(high << 16 | low).to_le_bytes()].concat();
        assert_eq!(decode(&codecs, 0, &stored, len), Ok(bytes));
        stored[rng.usize(..len)] ^= 1 << rng.u8(..8);
        assert!(decode(&codecs, 0, &stored, len).unwrap_err().to_string().contains("checksum"));
    }
}

#[test]
fn delta_wraps_and_bits_unpack() {
    let rng = &mut Rng::with_seed(6);
    let values: Vec<_> = (0..500).map(|_| rng.i16(..)).collect();
    let steps =
        values.iter().scan(0, |last, &value| Some(value.wrapping_sub(mem::replace(last, value))));
    let [stored, decoded] = [">i2", "<i2"].map(|name| NumberType::parse(name).unwrap());
    let delta = Codec::Numeric(Numeric { transform: Transform::Delta, stored, decoded });
    let steps: Vec<_> = steps.flat_map(i16::to_be_bytes).collect();
    let expected = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    assert_eq!(decode(&[delta], 0, &steps, 1000), Ok(expected));
    assert_eq!(decode(&[Codec::PackBits], 0, &[5, 0b1010_0000], 3), Ok(vec![1, 0, 1]));
}
