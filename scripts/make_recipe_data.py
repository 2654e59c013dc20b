"""Makes up the raw files that docs/recipes.md starts from, in the current folder."""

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


def nxtomo(rng: np.random.Generator) -> None:
    """The same ball, with darks at the start, and flats before every 30 projections."""
    key = np.array([2, 2, *[1, 1, *[0] * 30] * 3])
    transmission, angles = np.ones((len(key), 32, 64)), np.zeros(len(key))
    transmission[key == 0], transmission[key == 2] = np.exp(-absorbance()), 0
    angles[key == 0] = np.linspace(0, 180, 90)
    frames = rng.poisson(100 + rng.uniform(3000, 4000, (32, 64)) * transmission)
    with h5py.File("tomo.nxs", "w") as file:
        entry = file.create_group("entry")
        entry.attrs.update(NX_class="NXentry", default="data")
        entry["definition"] = "NXtomo"
        data = entry.create_group("data")
        data.attrs.update(NX_class="NXdata", signal="data", axes=["rotation_angle", ".", "."])
        data["data"], data["image_key"], data["rotation_angle"] = frames.astype("u2"), key, angles
        data["rotation_angle"].attrs["units"] = "degree"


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
    """Two years of monthly temperatures around an island, packed into integers."""
    latitudes, longitudes = np.linspace(-60, 60, 25), np.linspace(0, 90, 31)
    for year in range(2):
        days = 365.0 * year + 15 + 30 * np.arange(12)
        kelvins = 300 - latitudes[:, None] ** 2 / 200 + 3 * np.sin(days / 58)[:, None, None]
        packed = (100 * (kelvins + rng.normal(0, 0.3, (12, 25, 31)) - 290)).astype("i2")
        packed[:, 15:19, 10:16] = -32768
        with h5py.File(f"sst_{2000 + year}.nc", "w") as file:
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


def main() -> None:
    for make in (stem, tomography, nxtomo, powder, pump_probe, climate):
        make(np.random.default_rng(0))


if __name__ == "__main__":
    main()
