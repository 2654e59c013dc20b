"""The table of CBF series. `cbf_series.py fabio FOLDER OUTPUT` times the peer."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from inputs import Inputs
from peers import clock, mpi_world, save, share
from timing import Bench, identical, read, shown, verdict

HEADINGS = ["Work", "shardwise", "FabIO under mpi4py", "Ratio", "Target", "Reached"]
TARGET = 2
PILATUS_2M, PILATUS_300K = (1679, 1475), (619, 487)
MODULE_ROWS, GAP_ROWS = 195, 17
HEADER = {
    "_array_data.header_convention": "PILATUS_1.2",
    "_array_data.header_contents": "# Detector: PILATUS\r\n# Pixel_size 172e-6 m x 172e-6 m",
}
# The files repeat so many different frames, which take long to draw.
DISTINCT = 8


def series(inputs: Inputs, shape: tuple[int, int], count: int, mean: int) -> Path:
    """Counts about `mean`, a spot in one pixel of a thousand, and gaps and bad pixels."""

    def make(folder: Path) -> None:
        from fabio.cbfimage import CbfImage

        folder.mkdir()
        rng = np.random.default_rng(34)
        is_bad = rng.random(shape) < 1e-4
        for number in range(inputs.scaled(count)):
            path = folder / f"image_{number:05}.cbf"
            if number >= DISTINCT:
                path.write_bytes((folder / f"image_{number % DISTINCT:05}.cbf").read_bytes())
                continue
            spots = (rng.random(shape) < 1e-3) * rng.exponential(5000, shape)
            frame = rng.poisson(mean + spots).astype(np.int32)
            frame[is_bad] = -2
            frame[np.arange(shape[0]) % (MODULE_ROWS + GAP_ROWS) >= MODULE_ROWS] = -1
            CbfImage(frame, HEADER).write(str(path))

    return inputs.cached(f"cbf-{shape[0]}-{mean}", "images", make)


def with_fabio(folder: Path, output: Path) -> None:
    """It skips the check of Content-MD5, as shardwise does."""
    from fabio.cbfimage import CbfImage

    world = mpi_world()
    with clock(world):
        paths, total, sums = sorted(folder.iterdir()), None, []
        for number in share(world, len(paths)):
            frame = CbfImage().read(str(paths[number]), check_MD5=False).data
            np.maximum(frame, 0, out=frame)
            total = np.zeros(frame.shape, np.int64) if total is None else total
            total += frame
            sums.append(frame.sum())
        if parts := world.gather((total, sums)):
            totals, maps = zip(*parts, strict=True)
            save(output, total=np.add.reduce(totals), map=np.concatenate(maps))


def contest(title: str, shape: tuple[int, int], count: int, mean: int, bench: Bench) -> list[str]:
    folder = series(bench.inputs, shape, count, mean)
    words = [bench.shardwise, "run", "sum", folder / "image_*.cbf", "--signal-axes=1,2"]
    ours = {"ours": bench.ours("ours", *words)}
    if bench.ours_only:
        return [title, shown(bench.race(ours)["ours"]), *[""] * 4]
    times = bench.race(ours | {"fabio": bench.peer("fabio", folder, 2, "cbf_series.py")})
    for name in ["total", "map"]:
        identical(name, *(read(bench.output(it), f"results/{name}") for it in times))
    ratio = times["fabio"] / times["ours"]
    cells = [title, shown(times["ours"]), shown(times["fabio"]), f"{ratio:.1f}×"]
    return [*cells, f"{TARGET}×", verdict(ratio >= TARGET)]


ROWS: dict[str, Callable[[Bench], list[str]]] = {
    "cbf-large": partial(contest, "`sum` on 200 CBF files of a Pilatus 2M", PILATUS_2M, 200, 5),
    "cbf-small": partial(contest, "The same on 1,500 of a Pilatus 300K", PILATUS_300K, 1500, 5),
    "cbf-bright": partial(
        contest, "The same on 100 of a 2M, with 10,000 counts a pixel", PILATUS_2M, 100, 10_000
    ),
}

if __name__ == "__main__":
    with_fabio(Path(sys.argv[2]), Path(sys.argv[3]))
