"""The table of FITS inputs. `fits_files.py PEER INPUT OUTPUT` times astropy on two ranks."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from inputs import Inputs
from peers import Array, clock, mpi_world, save, share
from timing import Bench, agree, identical, read, shown, verdict

HEADINGS = ["Work", "shardwise", "Beside", "Ratio", "Target", "Reached"]
MOST_OF_NPY, LEAST_OF_ASTROPY = 1.25, 2
SKY = (2048, 2048)


def write(path: Path, values: Array, tile: tuple[int, ...] | None) -> None:
    from astropy.io import fits

    if tile is None:
        fits.PrimaryHDU(values).writeto(path)
    else:
        options = {"tile_shape": tile, "quantize_method": 1, "dither_seed": 1}
        fits.CompImageHDU(values, compression_type="RICE_1", **options).writeto(path)


def stem(tile: tuple[int, ...] | None, rows: int, inputs: Inputs) -> Path:
    def make(path: Path) -> None:
        write(path, np.array(np.load(inputs.stem_npy(), "r")[: inputs.scaled(rows)]), tile)

    return inputs.cached(f"stem-fits-{tile[-2] if tile else 'plain'}", "stem.fits", make)


def sky(dtype: str, tile: tuple[int, ...], inputs: Inputs) -> Path:
    """Frames of a noisy background, which takes some eight bits for each value."""

    def make(path: Path) -> None:
        noise = np.random.default_rng(34).standard_normal((inputs.scaled(16), *SKY), np.float32)
        write(path, (1000 + 30 * noise).astype(dtype), tile)

    return inputs.cached(f"sky-fits-{dtype}-{tile[-2]}", "sky.fits", make)


def with_astropy(source: Path, output: Path) -> None:
    from astropy.io import fits

    world = mpi_world()
    with clock(world), fits.open(source) as hdus:
        section, total = hdus[1].section, 0
        wide = np.float64 if section.dtype.kind == "f" else np.uint64
        for index in share(world, section.shape[0]):
            frames = section[index].reshape(-1, *section.shape[-2:])
            total = total + frames.sum(axis=0, dtype=wide)
        if (total := world.reduce(total)) is not None:
            save(output, total=total)


def summing(bench: Bench, name: str, source: Path) -> Callable[[], float]:
    return bench.ours(name, bench.shardwise, "run", "sum", source, "--signal-axes=-2,-1")


def total(bench: Bench, name: str) -> Array:
    return read(bench.output(name), "results/total")


def beside_npy(bench: Bench) -> list[str]:
    sources = {"ours": stem(None, 128, bench.inputs), "npy": bench.inputs.stem_npy()}
    times = bench.race({name: summing(bench, name, it) for name, it in sources.items()})
    identical("NPY", total(bench, "ours"), total(bench, "npy"))
    ratio = times["ours"] / times["npy"]
    cells = ["`sum` on stem as FITS", shown(times["ours"]), f"as NPY, {shown(times['npy'])}"]
    return [*cells, f"{ratio:.2f} times as long", str(MOST_OF_NPY), verdict(ratio <= MOST_OF_NPY)]


def beside_astropy(title: str, make: Callable[[Inputs], Path], bench: Bench) -> list[str]:
    source = make(bench.inputs)
    ours = {"ours": summing(bench, "ours", source)}
    if bench.ours_only:
        return [title, shown(bench.race(ours)["ours"]), *[""] * 4]
    times = bench.race(ours | {"astropy": bench.peer("astropy", source, 2, "fits_files.py")})
    agree("astropy", total(bench, "ours"), total(bench, "astropy"), 1e-12)
    ratio = times["astropy"] / times["ours"]
    cells = [title, shown(times["ours"]), f"astropy, {shown(times['astropy'])}", f"{ratio:.1f}×"]
    return [*cells, f"{LEAST_OF_ASTROPY}×", verdict(ratio >= LEAST_OF_ASTROPY)]


RICE: dict[str, tuple[str, Callable[[Inputs], Path]]] = {
    "stem-rows": ("`sum` on an eighth of stem, in Rice rows", partial(stem, (1, 1, 1, 128), 16)),
    "stem-frames": ("`sum` on stem, in Rice frames", partial(stem, (1, 1, 128, 128), 128)),
    "sky-rows": ("`sum` on 16 noisy frames, in Rice rows", partial(sky, "u2", (1, 1, SKY[1]))),
    "sky-squares": ("The same in tiles of 512 × 512", partial(sky, "u2", (1, 512, 512))),
    "sky-floats": ("The same as dithered floats, in rows", partial(sky, "f4", (1, 1, SKY[1]))),
}
ROWS: dict[str, Callable[[Bench], list[str]]] = {
    "fits-plain": beside_npy,
    **{f"fits-{name}": partial(beside_astropy, *row) for name, row in RICE.items()},
}

if __name__ == "__main__":
    with_astropy(Path(sys.argv[2]), Path(sys.argv[3]))
