"""Writes a made-up X-ray fluorescence map of a rock section as a NeXus file.

/entry/data/counts     rows × columns × channels of Poisson counts, with the axes beside it
/entry/model/matrix    channels × lines: each element's K lines, summing to one
/entry/model/lines     the names of those columns
/entry/truth/weights   rows × columns × lines: the expected counts, which a fit should find
"""

import argparse
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

ROWS, COLUMNS, CHANNELS = 64, 96, 2048
STEP_MICRONS = 2.0
# The default calibration of `shardwise run snip`.
KEV_PER_CHANNEL = 0.01
BEAM_KEV = 18.0

# The energies of Kα and Kβ, in keV.
LINES = {
    "K_K": (3.314, 3.590),
    "Ca_K": (3.692, 4.013),
    "Ti_K": (4.511, 4.932),
    "Fe_K": (6.404, 7.058),
    "Cu_K": (8.048, 8.905),
    "Zn_K": (8.639, 9.572),
}
K_BETA_SHARE = 0.12


def peak(energy: Floats, centre: float, broadening: float = 1.0) -> Floats:
    """A silicon detector's response to one line, summing to one."""
    electronic_noise, fano_factor, kev_per_pair = 0.04, 0.115, 0.00365
    sigma = broadening * np.sqrt(electronic_noise**2 + fano_factor * kev_per_pair * centre)
    shape: Floats = np.exp(-0.5 * ((energy - centre) / sigma) ** 2)
    return shape / float(shape.sum())


def model_matrix(energy: Floats) -> Floats:
    columns = [
        (1 - K_BETA_SHARE) * peak(energy, alpha) + K_BETA_SHARE * peak(energy, beta)
        for alpha, beta in LINES.values()
    ]
    return np.stack(columns, axis=-1)


def scatter(energy: Floats) -> Floats:
    """What is not fluorescence: a continuum, and the beam's Compton and elastic peaks."""
    above_window = 1 - np.exp(-((energy / 2.5) ** 3))
    below_beam = 1 / (1 + np.exp((energy - BEAM_KEV) / 0.3))
    continuum = above_window * below_beam * (2 + 8 * np.exp(-energy / 6))
    compton = BEAM_KEV / (1 + BEAM_KEV / 511)  # at right angles to the beam
    total: Floats = continuum + 1500 * peak(energy, compton, 2.5) + 700 * peak(energy, BEAM_KEV)
    return total


def specimen(rng: np.random.Generator) -> Floats:
    """Each element's counts: feldspar, a zoned iron nodule, a calcite vein and ore grains."""
    y, x = np.mgrid[:ROWS, :COLUMNS].astype(np.float64)

    def inside(distance: Floats, radius: float) -> Floats:
        return 0.5 - 0.5 * np.tanh(distance - radius)

    def grains(count: int, radius: float) -> Floats:
        centres = rng.uniform((0, 0), (ROWS, COLUMNS), (count, 2))
        each = [inside(np.hypot(y - row, x - column), radius) for row, column in centres]
        return np.asarray(np.max(each, axis=0))

    from_nodule = np.hypot(y - 30, (x - 30) / 1.2)
    nodule = inside(from_nodule, 17)
    vein = inside(np.abs(x - 62 - 0.3 * y - 4 * np.sin(y / 7)), 4)
    feldspar = (1 - nodule) * (1 - vein)
    counts = {
        "K_K": 1500 * feldspar * (1 + 0.4 * np.sin((x + 2 * y) / 5)),
        "Ca_K": 6000 * vein + 300 * feldspar,
        "Ti_K": 2500 * grains(25, 1.5) * feldspar,
        "Fe_K": 7000 * nodule * (1 + 0.5 * np.cos(from_nodule)) + 400 * feldspar,
        "Cu_K": 5000 * grains(7, 3.5),
        "Zn_K": 3000 * inside(np.abs(from_nodule - 19), 1.5),
    }
    return np.stack([counts[name] for name in LINES], axis=-1)


def nexus_group(parent: h5py.Group, name: str, nexus_class: str) -> h5py.Group:
    group = parent.create_group(name)
    group.attrs["NX_class"] = nexus_class
    return group


def write_map(path: Path, seed: int) -> None:
    rng = np.random.default_rng(seed)
    energy = KEV_PER_CHANNEL * np.arange(CHANNELS, dtype=np.float64)
    matrix, weights, background = model_matrix(energy), specimen(rng), scatter(energy)
    axes = {
        "y": (STEP_MICRONS * np.arange(ROWS), "um"),
        "x": (STEP_MICRONS * np.arange(COLUMNS), "um"),
        "energy": (energy, "keV"),
    }

    with h5py.File(path, "w") as file:
        file.attrs["default"] = "entry"
        entry = nexus_group(file, "entry", "NXentry")
        entry.attrs["default"] = "data"
        entry["title"] = "Simulated X-ray fluorescence map of a rock section"

        data = nexus_group(entry, "data", "NXdata")
        data.attrs.update(signal="counts", axes=list(axes))
        for index, (name, (values, units)) in enumerate(axes.items()):
            data.create_dataset(name, data=values).attrs["units"] = units
            data.attrs[f"{name}_indices"] = index
        counts = data.create_dataset(
            "counts",
            (ROWS, COLUMNS, CHANNELS),
            np.uint16,
            chunks=(1, COLUMNS, CHANNELS),
            shuffle=True,
            compression="gzip",
            compression_opts=1,
        )
        counts.attrs["units"] = "counts"
        for row in range(ROWS):
            counts[row] = rng.poisson(weights[row] @ matrix.T + background)

        model = nexus_group(entry, "model", "NXcollection")
        model["matrix"] = matrix
        model["lines"] = list(LINES)
        nexus_group(entry, "truth", "NXcollection")["weights"] = weights


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("path", type=Path, help="the file to write")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    write_map(arguments.path, arguments.seed)
    print(f"{arguments.path}: {ROWS} × {COLUMNS} spectra of {CHANNELS} channels")


if __name__ == "__main__":
    main()
