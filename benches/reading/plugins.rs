//! Datasets as HDF5's plug-in filters would write them, made without the plug-ins.

use std::path::Path;

use hdf5::plist::DatasetCreate;
use hdf5::{Dataspace, Datatype, h5check};
use hdf5_sys::h5d::{H5Dcreate2, H5Dwrite_chunk};
use hdf5_sys::h5p::{H5P_DEFAULT, H5Pset_filter};
use hdf5_sys::h5z::H5Z_FLAG_OPTIONAL;
use shardwise::prelude::*;

const BLOCK_BYTES: usize = 8192;

pub struct Plugin {
    pub name: &'static str,
    id: i32,
    settings: &'static [u32],
    encode: fn(&[u8]) -> Vec<u8>,
}

pub const PLUGINS: [Plugin; 4] = [
    Plugin {
        name: "bitshuffle+lz4",
        id: 32008,
        settings: &[0, 4, 2, 0, 2],
        encode: |bytes| blocks(bytes, |block| lz4(&bitshuffled(block))),
    },
    Plugin { name: "lz4", id: 32004, settings: &[], encode: |bytes| blocks(bytes, lz4) },
    Plugin { name: "blosc-lz4", id: 32001, settings: &[2, 2, 2, 0, 5, 1, 1], encode: blosc },
    Plugin {
        name: "zstd",
        id: 32015,
        settings: &[3],
        encode: |bytes| zstd::bulk::compress(bytes, 3).expect("memory"),
    },
];

impl Plugin {
    pub fn save(&self, path: &Path, counts: &Array2<u16>, chunk_rows: usize) -> hdf5::Result<()> {
        let (file, space) = (hdf5::File::create(path)?, Dataspace::try_new(counts.dim())?);
        let options = DatasetCreate::build().chunk([chunk_rows, counts.ncols()]).finish()?;
        let (datatype, &Self { id, settings, .. }) = (Datatype::from_type::<u16>()?, self);
        // SAFETY: the identifiers are alive, each pointer comes with its length, and no other thread uses HDF5.
        unsafe {
            let (list, none) = (options.id(), H5P_DEFAULT);
            h5check(H5Pset_filter(list, id, H5Z_FLAG_OPTIONAL, settings.len(), settings.as_ptr()))?;
            let name = c"data".as_ptr();
            let made = H5Dcreate2(file.id(), name, datatype.id(), space.id(), none, list, none);
            let dataset: hdf5::Dataset = hdf5::from_id(h5check(made)?)?;
            for (number, chunk) in counts.axis_chunks_iter(Axis(0), chunk_rows).enumerate() {
                let stored = (self.encode)(bytemuck::cast_slice(chunk.as_slice().expect("rows")));
                let (start, bytes) = ([(number * chunk_rows) as u64, 0], stored.as_ptr().cast());
                h5check(H5Dwrite_chunk(
                    dataset.id(),
                    none,
                    0,
                    start.as_ptr(),
                    stored.len(),
                    bytes,
                ))?;
            }
        }
        Ok(())
    }
}

fn blocks(bytes: &[u8], encode: fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let mut stream = (bytes.len() as u64).to_be_bytes().to_vec();
    stream.extend((BLOCK_BYTES as u32).to_be_bytes());
    for block in bytes.chunks(BLOCK_BYTES).map(encode) {
        stream.extend((block.len() as u32).to_be_bytes().into_iter().chain(block));
    }
    stream
}

fn bitshuffled(block: &[u8]) -> Vec<u8> {
    let (groups, _) = bytemuck::cast_slice::<u8, u16>(block).as_chunks::<8>();
    let byte = |bit: u16, group: &[u16; 8]| {
        group.iter().rfold(0_u16, |byte, it| byte << 1 | it >> bit & 1)
    };
    (0..16).flat_map(|bit| groups.iter().map(move |group| byte(bit, group) as u8)).collect()
}

/// What `compress` makes of `bytes` in a target of the given size.
fn packed(bytes: &[u8], compress: impl FnOnce(*mut u8, usize) -> i32) -> Vec<u8> {
    let mut packed = vec![0; 2 * bytes.len()];
    let len = compress(packed.as_mut_ptr(), packed.len());
    packed.truncate(len.try_into().expect("it has room"));
    packed
}

fn lz4(bytes: &[u8]) -> Vec<u8> {
    let (source, len) = (bytes.as_ptr().cast(), bytes.len() as i32);
    // SAFETY: both buffers have the lengths that are given with them.
    packed(bytes, |to, room| unsafe {
        lz4_sys::LZ4_compress_default(source, to.cast(), len, room as i32)
    })
}

fn blosc(bytes: &[u8]) -> Vec<u8> {
    let (source, len, codec) = (bytes.as_ptr().cast(), bytes.len(), c"lz4".as_ptr());
    // SAFETY: both buffers have the lengths that are given with them.
    packed(bytes, |to, room| unsafe {
        blosc_src::blosc_compress_ctx(5, 1, 2, len, source, to.cast(), room, codec, 0, 1)
    })
}
