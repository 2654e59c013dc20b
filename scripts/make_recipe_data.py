"""Makes up the raw files that the manual's guides start from, in the current folder.

Name the samples that you want, such as `climate` or `eels`. With no name it makes all but `shift`,
which plays a detector and so takes a few seconds.
"""

import multiprocessing
import os
import struct
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import tifffile
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def stem(rng: np.random.Generator) -> None:
    """A 20 x 24 scan over a particle that scatters and deflects the beam, in a Dectris layout."""
    scan_y, scan_x = np.indices((20, 24)).reshape(2, -1, 1, 1)
    particle = np.exp(-((np.hypot(scan_y - 10, scan_x - 12) / 6) ** 4))
    y, x = np.indices((48, 48))
    radius = np.hypot(y - 24, x - 24 - particle * (scan_x - 12) / 3)
    frames = rng.poisson(np.where(radius < 8, 60 - 30 * particle, 3 * particle)).astype("u2")
    with h5py.File("scan_master.h5", "w") as master:
        for number, part in enumerate(np.split(frames, 3), 1):
            name = f"scan_data_{number:06}.h5"
            with h5py.File(name, "w") as file:
                chunks = (1, 48, 48)
                file.create_dataset("entry/data/data", data=part, chunks=chunks, compression="gzip")
            master[f"entry/data/data_{number:06}"] = h5py.ExternalLink(name, "entry/data/data")


def lattice(rng: np.random.Generator) -> None:
    """A 12 x 16 scan of a square lattice, whose right half is stretched by 2% along x."""
    stretch = np.where(np.arange(16) < 8, 1, 1.02)[:, None, None]
    y, x = np.indices((48, 48)) - 24
    spots = [(15 * row, 15 * column / stretch) for row in (-1, 0, 1) for column in (-1, 0, 1)]
    pattern = sum(np.exp(-((y - at_y) ** 2 + (x - at_x) ** 2) / 3) for at_y, at_x in spots)
    with h5py.File("lattice.h5", "w") as file:
        file["frames"] = rng.poisson(1 + 2000 * pattern, (12, 16, 48, 48)).astype("u2")


def eels_spectra() -> Floats:
    """Of an iron oxide particle, without noise. The channels are 2 eV apart, from 500 eV."""
    energy, y, x = np.ogrid[500:756:2, -12:12, -16:16]
    particle = np.exp(-((np.hypot(y, x) / 8) ** 4))
    edges = 12 * np.exp(-(((energy - 540) / 8) ** 2)) + 25 * np.exp(-(((energy - 710) / 5) ** 2))
    return np.asarray(60 * (energy / 500) ** -3 + particle * edges)


def dm4_tag(name: str, content: object) -> bytes:
    """A list is a group of unnamed tags."""
    if isinstance(content, dict | list):
        members = content.items() if isinstance(content, dict) else [("", it) for it in content]
        kind, head = 20, struct.pack(">HQ", 0, len(content))
        body = head + b"".join(dm4_tag(*it) for it in members)
    else:
        values = np.asarray(content)
        if isinstance(content, str):
            values = np.frombuffer(content.encode("utf-16-le"), "u2")
        code = {"uint16": 4, "uint32": 5, "float32": 6}[values.dtype.name]
        info = [20, code, values.size] if values.ndim else [code]
        kind, head = 21, struct.pack(f">4s{1 + len(info)}Q", b"%%%%", len(info), *info)
        body = head + values.tobytes()
    return struct.pack(f">BH{len(name)}sQ", kind, len(name), name.encode(), len(body)) + body


def eels(rng: np.random.Generator) -> None:
    counts = rng.poisson(eels_spectra()).astype("f4")
    axes = [
        {"Origin": np.float32(origin), "Scale": np.float32(scale), "Units": units}
        for origin, scale, units in [(0, 0.5, "nm"), (0, 0.5, "nm"), (-250, 2, "eV")]
    ]
    data = {
        "Calibrations": {"Dimension": axes},
        "Data": counts,
        "DataType": np.uint32(2),
        "Dimensions": [np.uint32(it) for it in reversed(counts.shape)],
        "PixelDepth": np.uint32(4),
    }
    root = struct.pack(">HQ", 0, 1) + dm4_tag("ImageList", [{"ImageData": data, "Name": "EELS"}])
    Path("eels.dm4").write_bytes(struct.pack(">IQI", 4, len(root), 1) + root + bytes(8))


def absorbance() -> Floats:
    """Of a ball off the axis, at 90 angles."""
    angle, y, x = np.ogrid[0 : np.pi : 90j, -16:16, -32:32]
    squared = 144 - y**2 - (x - 15 * np.cos(angle)) ** 2
    return np.asarray(np.sqrt(squared.clip(0)) / 12)


def tomography(rng: np.random.Generator) -> None:
    beam = rng.uniform(3000, 4000, (32, 64))
    stacks = {
        "dark": np.zeros((4, 1, 1)),
        "flat": np.ones((4, 1, 1)),
        "proj": np.exp(-absorbance()),
    }
    for kind, transmission in stacks.items():
        for number, frame in enumerate(rng.poisson(100 + beam * transmission)):
            tifffile.imwrite(f"{kind}_{number:03}.tif", frame.astype("u2"))


def nxtomo_fields(rng: np.random.Generator) -> dict[str, NDArray[np.generic]]:
    """The same ball, with darks at the start, and flats before every 30 projections."""
    key = np.array([2, 2, *[1, 1, *[0] * 30] * 3])
    transmission, angles = np.ones((len(key), 32, 64)), np.zeros(len(key))
    transmission[key == 0], transmission[key == 2] = np.exp(-absorbance()), 0
    angles[key == 0] = np.linspace(0, 180, 90)
    frames = rng.poisson(100 + rng.uniform(3000, 4000, (32, 64)) * transmission)
    return {"data": frames.astype("u2"), "image_key": key, "rotation_angle": angles}


def nxtomo_group(file: h5py.File, fields: dict[str, NDArray[np.generic]]) -> h5py.Group:
    """Writes all of a scan but its frames."""
    entry = file.create_group("entry")
    entry.attrs.update(NX_class="NXentry", default="data")
    entry["definition"] = "NXtomo"
    data = entry.create_group("data")
    data.attrs.update(NX_class="NXdata", signal="data", axes=["rotation_angle", ".", "."])
    data["image_key"], data["rotation_angle"] = fields["image_key"], fields["rotation_angle"]
    data["rotation_angle"].attrs["units"] = "degree"
    return data


def nxtomo(rng: np.random.Generator) -> None:
    fields = nxtomo_fields(rng)
    with h5py.File("tomo.nxs", "w") as file:
        nxtomo_group(file, fields)["data"] = fields["data"]


def acquire(name: str, fields: dict[str, NDArray[np.generic]], dies_at: int | None) -> None:
    """Writes a scan frame by frame, as a detector does with SWMR."""
    frames = fields["data"]
    with h5py.File(name, "w", libver=("v110", "v110")) as file:
        group = nxtomo_group(file, fields)
        data = group.create_dataset("data", frames.shape, "u2", chunks=(1, *frames.shape[1:]))
        file.swmr_mode = True
        for number, frame in enumerate(frames):
            if number == dies_at:
                os._exit(1)
            data[number] = frame
            data.flush()
            time.sleep(0.01)


def shift(rng: np.random.Generator) -> None:
    """Three scans, one after another. The writer of the second dies halfway."""
    Path("raw").mkdir(exist_ok=True)
    for number, dies_at in enumerate([None, 51, None], 1):
        scan = (f"raw/scan_{number}.nxs", nxtomo_fields(rng), dies_at)
        writer = multiprocessing.get_context("fork").Process(target=acquire, args=scan)
        writer.start()
        writer.join()


def powder(rng: np.random.Generator) -> None:
    """Three heating runs, in which one ring widens. The detector has a gap."""
    radius = np.hypot(*(np.indices((96, 96)) - np.array([40, 50])[:, None, None]))
    for run in range(1, 4):
        moving = np.linspace(25, 25 + 4 * run, 30)[:, None, None]
        rings = np.exp(-((radius - 15) ** 2)) + np.exp(-((radius - moving) ** 2))
        frames = rng.poisson(2 + 100 * rings).astype("u4")
        frames[:, 60:63] = 2**32 - 1
        with h5py.File(f"heating_{run}.h5", "w") as file:
            file["entry/data/data"] = frames


def pump_probe(rng: np.random.Generator) -> None:
    """A run in which one shot in five hits the sample, whose ring widens while the pump is on."""
    radius = np.hypot(*(np.indices((64, 64)) - 32))
    is_hit, is_pumped = rng.random(300) < 0.2, np.arange(300) % 2 == 1
    rings = np.exp(-((radius - (15 + 3 * is_pumped)[:, None, None]) ** 2))
    with h5py.File("shots.h5", "w") as file:
        file["frames"] = rng.poisson(0.1 + 20 * is_hit[:, None, None] * rings).astype("u2")
        file["pump"] = np.where(is_pumped, b"on", b"off")


def climate(rng: np.random.Generator) -> None:
    """Monthly temperatures around an island, packed into integers. The third year lies apart."""
    Path("incoming").mkdir(exist_ok=True)
    latitudes, longitudes = np.linspace(-60, 60, 25), np.linspace(0, 90, 31)
    for year, folder in enumerate([".", ".", "incoming"]):
        days = 365.0 * year + 15 + 30 * np.arange(12)
        kelvins = 300 - latitudes[:, None] ** 2 / 200 + 3 * np.sin(days / 58)[:, None, None]
        packed = (100 * (kelvins + rng.normal(0, 0.3, (12, 25, 31)) - 290)).astype("i2")
        packed[:, 15:19, 10:16] = -32768
        with h5py.File(f"{folder}/sst_{2000 + year}.nc", "w") as file:
            sst = file.create_dataset("sst", data=packed)
            sst.attrs.update(
                units="K", scale_factor=0.01, add_offset=290.0, _FillValue=np.int16(-32768)
            )
            axes = {"time": days, "lat": latitudes, "lon": longitudes}
            units = ["days since 2000-01-01", "degrees_north", "degrees_east"]
            for dimension, (name, values), unit in zip(sst.dims, axes.items(), units, strict=True):
                scale = file.create_dataset(name, data=values)
                scale.attrs["units"] = unit
                scale.make_scale(name)
                dimension.attach_scale(scale)


def main(names: list[str]) -> None:
    makers = (stem, lattice, eels, tomography, nxtomo, powder, pump_probe, climate, shift)
    samples = {it.__name__: it for it in makers}
    if unknown := sorted(set(names) - set(samples)):
        sys.exit(f"no sample is named {unknown[0]}; choose from {', '.join(samples)}")
    for name in names or [it for it in samples if it != "shift"]:
        samples[name](np.random.default_rng(0))


if __name__ == "__main__":
    main(sys.argv[1:])
