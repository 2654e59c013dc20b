"""The table of `-o NAME.ome.zarr`. `pyramid.py PEER INPUT OUTPUT` times the peer."""

import sys
from collections.abc import Callable

import zarr
from large_frames import TOMO
from peers import clock
from rechunking import MEMORY_MIB, Frames, our_copy
from timing import Bench, identical, read, shown, verdict

HEADINGS = ["Work", "shardwise", "Memory", "ome-zarr with dask", "Ratio", "Target", "Reached"]
TARGET = 2


def with_ome_zarr(frames: Frames, output: str) -> None:
    import dask.array
    from ome_zarr.scale import Methods
    from ome_zarr.writer import write_image

    with clock():
        # Fewer and larger tasks than the file's chunks would give, which is its faster way.
        volume = dask.array.from_array(frames, (16, -1, -1))
        factors = [dict.fromkeys("zyx", factor) for factor in (2, 4, 8)]
        write_image(volume, output, factors, method=Methods.LOCAL_MEAN, axes="zyx")


def pyramid(bench: Bench) -> list[str]:
    """Both compress with zstd, which is what the peer does by default."""
    source, output = TOMO.path(bench.inputs), bench.output("ours").with_suffix(".ome.zarr")
    ours, peaks = our_copy(bench, source, output)
    peer = bench.peer("ome-zarr", source=source, script="pyramid.py")
    times = bench.race({"ours": ours} | ({} if bench.ours_only else {"peer": peer}))
    identical("the image", zarr.open_array(output / "results/data")[...], read(source, "data"))
    title = f"`copy` of tomo to OME-Zarr, under `{MEMORY_MIB}M`"
    cells = [title, shown(times["ours"]), f"{max(peaks)} MiB"]
    if bench.ours_only:
        return [*cells, *[""] * 4]
    ratio = times["peer"] / times["ours"]
    return [*cells, shown(times["peer"]), f"{ratio:.1f}×", f"{TARGET}×", verdict(ratio >= TARGET)]


ROWS: dict[str, Callable[[Bench], list[str]]] = {"pyramid": pyramid}

if __name__ == "__main__":
    with_ome_zarr(Frames(sys.argv[2]), sys.argv[3])
