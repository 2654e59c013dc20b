//! Names that promise another format than the one that would be written under them.

use std::path::Path;

use super::publish::cannot_write;
use crate::error::{Error, Result};

/// Some of these formats are built on HDF5, but their readers need a layout of their own.
const FOREIGN: &str = "\
    tif tiff btf tf8 lsm stk svs ndpi czi nd2 lif ims dcm nii nrrd mha \
    png jpg jpeg jp2 gif bmp webp exr pgm ppm svg pdf avi mp4 \
    npy npz pkl pickle pt safetensors mat rds \
    mrc mrcs ccp4 dm3 dm4 ser emi emd mib blo eer hspy zspy bcf msa \
    cbf edf cxi mca fits fit fts asdf grib grib2 grb grb2 h5ad loom n5 zarr \
    csv tsv txt json xml yaml yml xls xlsx parquet feather arrow sqlite \
    zip tar tgz gz bz2 xz zst 7z";

/// In lower case, if it is that of a well-known format other than plain HDF5.
pub(crate) fn foreign_extension(file: &Path) -> Option<String> {
    let extension = file.extension()?.to_str()?.to_lowercase();
    FOREIGN.split(' ').any(|known| known == extension).then_some(extension)
}

/// For a new file that would be HDF5.
pub(crate) fn check_name_of_hdf5(file: &Path) -> Result<()> {
    check_name(file, |_| "")
}

/// As [`check_name_of_hdf5`], for a job, whose results other commands can convert.
pub(super) fn check_name_of_output(file: &Path) -> Result<()> {
    check_name(file, |extension| match extension {
        "tif" | "tiff" | "btf" | "tf8" => "; `export` then writes a result as TIFF",
        "npy" | "npz" => "; `export` then writes a result as NPY",
        "png" | "jpg" | "jpeg" => "; `preview` then draws a result as PNG",
        "zarr" | "zspy" | "n5" => ", or for Zarr in .zarr",
        _ => "; `export` then writes a result as TIFF or NPY",
    })
}

fn check_name(file: &Path, advice: fn(&str) -> &'static str) -> Result<()> {
    let Some(extension) = foreign_extension(file) else { return Ok(()) };
    Err(Error::usage(format!(
        "{}: it would be plain HDF5, which a reader of .{extension} files cannot open. Choose a \
         name that ends in .h5{}",
        cannot_write(file),
        advice(&extension)
    )))
}
