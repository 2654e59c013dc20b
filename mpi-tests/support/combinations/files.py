"""Stores a scan in any format, as one file, as parts in time, or as a long list of frames."""

import gzip
import shutil
import warnings
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import tifffile
import xarray
import zarr
from astropy.io import fits
from dm_files import image, save_dm
from fabio.cbfimage import CbfImage
from fabio.edfimage import EdfImage

FOLDER = Path("inputs")
LABELLED = ["nc", "labelled.zarr", "classic.nc", "zarr.zip"]
WITH_ATTRIBUTES = [*LABELLED, "h5", "chunked.h5", "zarr", "fits"]
OF_ONE_FRAME = ["cbf", "edf"]
# Those of the third release.
NEW_FORMATS = ["classic.nc", "zarr.zip", "fits", "tiled.fits", "dm4", "npy.gz", *OF_ONE_FRAME]
FORMATS = ["nc", "labelled.zarr", "h5", "chunked.h5", "zarr", "npy", "tif", *NEW_FORMATS]


def types_of(kind, attributes):
    if kind in ("cbf", "tiled.fits") or (kind == "fits" and attributes):
        return ["i2", "i4"]
    return ["i2", "i4", "f4", "f8", "f8", *["u1", "u2"] * (kind != "classic.nc")]


def from_job(name):
    """Each job runs in a folder of its own, beside that of the inputs."""
    return f"../{FOLDER}/{name}"


@dataclass
class Storage:
    kind: str
    form: str
    attributes: dict
    chunks: tuple
    zarr_format: int
    has_named_extras: bool

    def save(self, scan, earlier=None):
        """Leaves the files alone that `earlier` has the same."""
        FOLDER.mkdir(exist_ok=True)
        before, wanted = {} if earlier is None else self.contents(earlier), self.contents(scan)
        for name, array in before.items():
            if name not in wanted or not array.equals(wanted[name]):
                path = FOLDER / name
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        for name, array in wanted.items():
            if not (FOLDER / name).exists():
                save = self.save_part if name.startswith("in") else self.save_extra
                with warnings.catch_warnings(action="ignore"):
                    save(FOLDER / name, array)

    def contents(self, scan):
        data, days = scan["data"], scan.time.values.astype("M8[D]").astype(int)
        if self.form == "whole":
            parts = {"": data}
        elif self.kind in OF_ONE_FRAME:
            frames = data.values.reshape(-1, *data.shape[2:])
            first = days[0] // 11 * data.shape[1]
            parts = {f"_{n}": xarray.DataArray(it) for n, it in enumerate(frames, first)}
        else:
            numbers = (days - np.datetime64("2011-11-20").astype(int)) // 33
            parts = {f"_{n}": data[numbers == n] for n in np.unique(numbers)}
        extras = {self.name_of(it): scan[it] for it in scan.data_vars if it != "data"}
        return {f"in{number}.{self.kind}": it for number, it in parts.items()} | extras

    def name_of(self, extra):
        return f"{extra}.{'nc' if self.has_named_extras else 'npy'}"

    def source(self):
        return from_job(f"in{'' if self.form == 'whole' else '_*'}.{self.kind}")

    def options(self, scan):
        options = {} if self.form == "whole" or self.kind in OF_ONE_FRAME else {"join": "concat"}
        return options | ({"scan_shape": (-1, scan.sizes["site"])} if self.form == "frames" else {})

    def save_extra(self, path, array):
        if not self.has_named_extras:
            # Lengths of 1 show along which axes it lies.
            along = array.attrs.get("along", array.dims)
            return np.save(path, array.values.reshape([array.sizes.get(it, 1) for it in along]))
        # It has to meet the input by its names and coordinates.
        turned = array.reset_coords(drop=True).T.isel(y=np.s_[::-1], missing_dims="ignore")
        turned.drop_attrs().rename(f"the_{array.name}").to_netcdf(path)

    def save_part(self, path, array):
        values = array.values
        if self.form == "frames" and values.ndim == 4:
            values = values.reshape(-1, *values.shape[2:])
        chunks = tuple(np.minimum(self.chunks[-values.ndim :], values.shape).tolist())
        array = array.assign_attrs(self.attributes)
        match self.kind:
            case "nc":
                array.to_netcdf(path, encoding={"data": {"chunksizes": chunks, "zlib": True}})
            case "classic.nc":
                array.to_netcdf(path, format="NETCDF3_64BIT")
            case "labelled.zarr" | "zarr.zip":
                folder = path.with_suffix("") if self.kind == "zarr.zip" else path
                encoding = {"data": {"chunks": chunks}}
                array.to_zarr(folder, encoding=encoding, zarr_format=self.zarr_format)
                if self.kind == "zarr.zip":
                    shutil.make_archive(folder, "zip", folder)
                    shutil.rmtree(folder)
            case "zarr":
                stored = zarr.create_array(
                    path, data=values, chunks=chunks, zarr_format=self.zarr_format
                )
                names = {"_FillValue": "missing_value"}
                stored.attrs.update({names.get(it, it): array.attrs[it] for it in array.attrs})
            case "h5" | "chunked.h5":
                storage = {} if self.kind == "h5" else {"chunks": chunks, "compression": "gzip"}
                with h5py.File(path, "w") as file:
                    file.create_dataset("data", data=values, **storage).attrs.update(array.attrs)
            case "fits":
                hdu, names = fits.PrimaryHDU(values.copy()), {"_FillValue": "BLANK"}
                hdu.header.update({names.get(it, "BSCALE"): array.attrs[it] for it in array.attrs})
                hdu.writeto(path)
            case "tiled.fits":
                fits.CompImageHDU(values.copy(), tile_shape=chunks).writeto(path)
            case "npy" | "npy.gz":
                with open(path, "wb") if self.kind == "npy" else gzip.open(path, "wb", 1) as file:
                    np.save(file, values)
            case "tif":
                tifffile.imwrite(path, values, photometric="minisblack")
            case "dm4":
                save_dm(path, image(values))
            case "cbf" | "edf":
                (CbfImage if self.kind == "cbf" else EdfImage)(data=values).write(str(path))
