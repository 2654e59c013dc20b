//! The form of the monolithic file: its format, its chunks and its compression.

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::format::FORMAT_OF_PLACES;
use super::{Column, Compression, Image, Manifest, Merge, ResultLayout, Total, result_path, zarr};
use crate::array::{Chunking, Grid, shape_text};
use crate::error::{Error, ErrorKind, Result};
use crate::option::names::CHUNKS;

/// Blosc and many readers count a chunk's bytes in 31 bits.
const MAX_CHUNK_BYTES: usize = (2 << 30) - (1 << 20);
/// A merge holds a chunk as read, assembled, padded and encoded, and leaves room for bookkeeping.
const CHUNKS_HELD: usize = 6;
/// A pyramid holds what it averages, a flag for each element, and the buffers of a chunk.
const SOURCES_HELD: usize = 4;
/// What rank 0 keeps of each chunk of an HDF5 file, and the most chunks that it keeps it of.
const BYTES_PER_CHUNK: usize = 128;
const MAX_CHUNKS: usize = 50_000_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Form {
    pub is_zarr: bool,
    /// For the results with that many axes; -1 is a whole axis.
    pub chunks: Option<Vec<isize>>,
    pub compression: Compression,
    /// With this, the Zarr group is OME-Zarr too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<Image>,
}

impl Form {
    /// Whether compressed shards have the very chunks of the monolithic file.
    pub(crate) fn has_chunks_of_shards(&self) -> bool {
        !self.is_zarr && self.chunks.is_none()
    }

    /// How the user wants the array at `path` chunked, if at all.
    pub(crate) fn chunking(&self, path: &str, shape: &[usize]) -> Option<Chunking> {
        if path.starts_with(&result_path("")) {
            Chunking::chosen(self.chunks.as_deref(), shape)
        } else {
            None
        }
    }

    /// How a column is chunked, if it is.
    pub(crate) fn chunking_of(&self, column: &Column, grid: &Grid) -> Chunking {
        let usual = || match self.is_zarr {
            true => {
                let is_image = self.has_as_image(&column.path);
                zarr::usual_chunking(
                    &column.shape(grid),
                    column.chunk(grid),
                    column.dtype,
                    is_image,
                )
            }
            false => column.unit_chunking(grid),
        };
        self.chunking(&column.path, &column.shape(grid)).unwrap_or_else(usual)
    }

    /// As [`Form::chunking`]. The axes of a ragged result's rows are not those that it speaks of.
    pub(crate) fn chunking_of_total(
        &self,
        total: &Total,
        layout: &ResultLayout,
    ) -> Option<Chunking> {
        if layout.totals.contains(total) { self.chunking(&total.path, &total.shape) } else { None }
    }

    pub(super) fn zarr_chunking_of_total(&self, total: &Total, layout: &ResultLayout) -> Chunking {
        let Total { path, dtype, shape } = total;
        let usual =
            || zarr::usual_chunking(shape, vec![1; shape.len()], *dtype, self.has_as_image(path));
        self.chunking_of_total(total, layout).unwrap_or_else(usual)
    }

    fn has_as_image(&self, path: &str) -> bool {
        self.image.as_ref().is_some_and(|image| image.path == path)
    }

    pub(crate) fn cuts_units(&self, layout: &ResultLayout) -> bool {
        let grid = &layout.grid;
        layout.columns.iter().any(|column| column.is_cut_by(&self.chunking_of(column, grid), grid))
    }

    /// Refuses what could not be written by a rank with `budget_bytes`.
    pub(crate) fn check(&self, layout: &ResultLayout, budget_bytes: u64) -> Result<()> {
        if self.is_zarr {
            zarr::check(layout, self.compression)?;
        }
        let is_invalid = |it: &Vec<_>| it.is_empty() || it.iter().any(|&len| len == 0 || len < -1);
        if self.chunks.as_ref().is_some_and(is_invalid) {
            return Err(Error::usage(format!(
                "{CHUNKS} takes lengths of at least 1, or -1 for a whole axis"
            )));
        }
        for result in layout.arrays() {
            let Some(chunking) = self.chunking(&result.path, &result.shape) else { continue };
            let name = result.path.trim_start_matches(&result_path(""));
            self.check_sizes(&chunking, result.dtype.size(), budget_bytes as usize)
                .map_err(|error| error.within(format!("{CHUNKS} for '{name}'")))?;
        }
        let source = self.image.as_ref().map_or(0, |image| image.source_bytes(self, layout));
        let held = (SOURCES_HELD * source) as u64;
        if held <= budget_bytes {
            return Ok(());
        }
        let [held, budget] = [held, budget_bytes].map(ByteSize);
        Err(Error::of_kind(
            ErrorKind::Memory,
            format!(
                "not enough memory in a rank's {budget}: the pyramid takes {held}. Choose smaller \
                 {CHUNKS}, or allow more memory"
            ),
        ))
    }

    /// Refuses chunks that fit no result. Of several passes, only the last can tell.
    pub(crate) fn check_chunks_apply(&self, layout: &ResultLayout) -> Result<()> {
        let Some(chunks) = &self.chunks else { return Ok(()) };
        if layout.arrays().any(|it| self.chunking(&it.path, &it.shape).is_some()) {
            return Ok(());
        }
        let shapes = layout.arrays().filter_map(|it| {
            let name = it.path.strip_prefix(&result_path(""))?;
            Some(format!("'{name}' has shape {}", shape_text(&it.shape)))
        });
        Err(Error::usage(format!(
            "{CHUNKS} has {} length(s), and no result has that many axes: {}",
            chunks.len(),
            Vec::from_iter(shapes).join(", ")
        )))
    }

    fn check_sizes(&self, chunking: &Chunking, element_size: usize, budget: usize) -> Result<()> {
        let (bytes, count) = (chunking.chunk_len() * element_size, chunking.count());
        let [size, budget_size] = [bytes, budget].map(|bytes| ByteSize(bytes as u64));
        if bytes > MAX_CHUNK_BYTES {
            return Err(Error::usage(format!("a chunk has {size}, and must stay under 2 GiB")));
        }
        if count > MAX_CHUNKS {
            return Err(Error::usage(format!(
                "that makes {count} chunks, and the limit is {MAX_CHUNKS}; choose larger ones"
            )));
        }
        let problem = if CHUNKS_HELD * bytes > budget {
            format!("a merge holds {CHUNKS_HELD} chunks of {size}. Choose smaller ones")
        } else if !self.is_zarr && count * BYTES_PER_CHUNK > budget {
            format!("a merge lists all {count} chunks. Choose larger ones")
        } else {
            return Ok(());
        };
        Err(Error::of_kind(
            ErrorKind::Memory,
            format!("not enough memory in a rank's {budget_size}: {problem}, or allow more memory"),
        ))
    }
}

impl Manifest {
    /// Whether the results must lie in the shards, and not only in the monolithic file. A retry with
    /// other parameters builds on earlier results, which its own would replace there, and so does an update.
    pub(crate) fn needs_shards(&self, merge: Merge, deletes_shards: bool) -> bool {
        let is_zarr = self.form.as_ref().is_some_and(|form| form.is_zarr);
        merge != Merge::Both
            || !(is_zarr || deletes_shards)
            || !self.retries.is_empty()
            || self.updates.is_some()
            || self.format < FORMAT_OF_PLACES
    }

    /// What is asked for now, and otherwise what the job began with. A job keeps its format.
    pub(crate) fn form_with(
        &self,
        chunks: Option<&[isize]>,
        compression: Option<Compression>,
    ) -> Form {
        let began = self.form.clone().unwrap_or_default();
        Form {
            is_zarr: began.is_zarr,
            chunks: chunks.map(<[_]>::to_vec).or(began.chunks),
            compression: compression.unwrap_or(began.compression),
            image: began.image,
        }
    }
}
