"""The first table: shardwise beside its peers and the physical limits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import h5py
from peers import SUBSET_ROWS
from timing import Bench, Contestant, agree, execute, identical, read, shown, verdict

HEADINGS = [
    *["Work", "shardwise", "`mpirun -n 2`", "Fastest peer", "Others", "Limit"],
    *["Ratio", "Target", "Reached"],
]

# By function of peers.py: its name in the table, and its ranks.
PEERS = {
    "pyxrf_kernel": ("PyXRF", 0),
    "pyxrf_snip": ("PyXRF's kernel under mpi4py", 2),
    "pyxrf_fit": ("PyXRF under mpi4py", 2),
    "mpi4py_sum": ("mpi4py", 2),
    "dask_sum": ("dask", 0),
    "libertem_sum": ("LiberTEM", 0),
    "dask_copy": ("dask `to_hdf5` + fsync", 0),
    "skerch_merge": ("skerch", 0),
    "dask_promises": ("dask.distributed", 0),
    "one_write": ("`dd conv=fdatasync`", 0),
    "two_writes": ("two synced writes", 0),
    "concatenating": ("`cat` + sync", 0),
    "reading": ("reading alone", 2),
    "inflating": ("inflating alone", 2),
    "decoding": ("decoding alone", 2),
}
NEAR_LIMIT = 1.25
SUBSET = f"PyXRF on {SUBSET_ROWS * 128} spectra"


@dataclass
class Contest:
    work: str
    peers: list[str]
    target: float
    limit: str | None = None
    # "and" or "or", where the target also speaks of the limit.
    near_limit: str | None = None

    def run(self, bench: Bench, source: object, ours: Mapping[str, Contestant]) -> list[str]:
        """`ours` has "alone", and may have "mpirun"."""
        if bench.ours_only:
            self.peers, self.limit = [], None
        others = [*self.peers, *filter(None, [self.limit])]
        times = bench.race(
            {**ours, **{name: bench.peer(name, source, PEERS[name][1]) for name in others}}
        )

        def named(name: str) -> str:
            return f"{PEERS[name][0]}, {shown(times[name])}"

        target = f"{self.target:g}×"
        if self.near_limit:
            target += f", {self.near_limit} within {NEAR_LIMIT}× of the limit"
        cells = [self.work, shown(times["alone"])]
        cells.append(shown(times["mpirun"]) if "mpirun" in times else "")
        if not self.peers:
            return [*cells, "", "", "", "", target, ""]

        fastest, *slower = sorted(self.peers, key=times.__getitem__)
        ratio = times[fastest] / times["alone"]
        reached, ratios = ratio >= self.target, f"{ratio:.1f}×"
        if self.limit and self.near_limit:
            over_limit = times["alone"] / times[self.limit]
            combine = all if self.near_limit == "and" else any
            reached = combine([reached, over_limit <= NEAR_LIMIT])
            ratios += f"; {over_limit:.2f}× the limit"
        cells += [named(fastest), "; ".join(map(named, slower))]
        return [*cells, named(self.limit) if self.limit else "", ratios, target, verdict(reached)]


def alone_and_launched(bench: Bench, *words: object) -> dict[str, Contestant]:
    return {
        "alone": bench.ours("alone", bench.shardwise, *words),
        "mpirun": bench.ours("mpirun", bench.shardwise, *words, ranks=2),
    }


def check(
    bench: Bench, contest: Contest, dataset: str, tolerance: float = 0, rows: int | None = None
) -> None:
    """`rows` is how many of the first rows the peers computed."""
    ours = read(bench.output("alone"), dataset)
    if bench.output("mpirun").exists():
        identical(f"{dataset} under mpirun", read(bench.output("mpirun"), dataset), ours)
    for name in contest.peers:
        # LiberTEM sums in float32.
        allowed = 1e-5 if name == "libertem_sum" else tolerance
        agree(f"{dataset} of {name}", ours[:rows], read(bench.output(name), dataset), allowed)


def spectra_in(source: Path) -> int:
    with h5py.File(source) as file:
        return int(file["data"].size // file["data"].shape[-1])


def snip_kernel(bench: Bench) -> list[str]:
    source = bench.inputs.xrf()

    def in_the_hook() -> float:
        words = ["run", "snip", f"{source}::data", "--threads", 1, "--json"]
        report = execute(bench.shardwise, *words, "-o", bench.fresh("alone")).json
        return float(report["ranks"][0]["compute_seconds"] / report["computed"])

    contest = Contest(f"SNIP kernel, one core, a spectrum ({SUBSET})", ["pyxrf_kernel"], 50)
    cells = contest.run(bench, source, {"alone": in_the_hook})
    check(bench, contest, "results/background", 1e-4, SUBSET_ROWS)
    return cells


def snip(bench: Bench) -> list[str]:
    source = bench.inputs.xrf()
    contest = Contest("`snip` on xrf, both merged files", ["pyxrf_snip"], 10, "two_writes", "or")
    cells = contest.run(bench, source, alone_and_launched(bench, "run", "snip", f"{source}::data"))
    check(bench, contest, "results/background", 1e-4)
    return cells


def xrf_fit(bench: Bench) -> list[str]:
    source = bench.inputs.xrf()
    words = ["run", "xrf-fit", f"{source}::data", "--model", f"{source}::model"]

    def per_spectrum(whole: Contestant) -> Contestant:
        return lambda: whole() / spectra_in(source)

    ours = {name: per_spectrum(run) for name, run in alone_and_launched(bench, *words).items()}
    contest = Contest(f"`xrf-fit` on xrf, 32 lines, a spectrum ({SUBSET})", ["pyxrf_fit"], 20)
    cells = contest.run(bench, source, ours)
    # A float32 input's background is float32, and a weight gathers its rounding over a whole line.
    check(bench, contest, "results/weights", 5e-3, SUBSET_ROWS)
    return cells


def sums(bench: Bench, source: Path, contest: Contest) -> list[str]:
    ours = alone_and_launched(bench, "run", "sum", source, "--signal-axes", "2,3")
    cells = contest.run(bench, source, ours)
    check(bench, contest, "results/total")
    check(bench, contest, "results/map")
    return cells


def sum_stem(storage: str, bench: Bench) -> list[str]:
    peers = ["mpi4py_sum", "dask_sum", "libertem_sum"]
    contests = {
        "gzip": Contest("`sum` on stem, gzip + shuffle", peers, 2.5, "inflating"),
        "bitshuffle": Contest("`sum` on stem, bitshuffle-LZ4", peers[:2], 2),
        "raw": Contest("`sum` on stem, uncompressed", peers, 2, "reading"),
    }
    return sums(bench, bench.inputs.stem(storage), contests[storage])


def sum_vis(bench: Bench) -> list[str]:
    contest = Contest("`sum` on vis", ["mpi4py_sum", "dask_sum"], 3, "decoding")
    return sums(bench, bench.inputs.vis(), contest)


def copy(bench: Bench) -> list[str]:
    source = bench.inputs.xrf()
    contest = Contest("`copy` of xrf, `--merge virtual`", ["dask_copy"], 1.2, "one_write", "and")
    ours = alone_and_launched(bench, "run", "copy", f"{source}::data", "--merge", "virtual")
    cells = contest.run(bench, source, ours)
    virtual_files = [Path(f"{bench.output(name)}.shards/virtual.h5") for name in ours]
    for file in [*virtual_files, *map(bench.output, contest.peers)]:
        identical(str(file), read(file, "results/data"), read(source, "data"))
    return cells


def store_merge(bench: Bench) -> list[str]:
    source = bench.inputs.store()
    contest = Contest("`store merge` of store", ["skerch_merge"], 10, "concatenating")
    ours = bench.ours("alone", bench.shardwise, "store", "merge", source, "--check-flag", "done")
    cells = contest.run(bench, source, {"alone": ours})
    check(bench, contest, "data")
    return cells


def promises(bench: Bench) -> list[str]:
    count = bench.inputs.scaled(10_000)
    expected = sum(number * number for number in range(count))

    def ours(ranks: int) -> float:
        finished = execute(bench.workloads, "promises", count, ranks=ranks)
        identical("the sum of the squares", int(finished.stdout), expected)
        return finished.seconds

    contest = Contest(f"{count:,} trivial promises, 2 workers", ["dask_promises"], 100)
    cells = contest.run(bench, count, {"alone": partial(ours, 0), "mpirun": partial(ours, 2)})
    for name in contest.peers:
        identical(name, read(bench.output(name), "results/total"), expected)
    return cells


ROWS: dict[str, Callable[[Bench], list[str]]] = {
    "kernel": snip_kernel,
    "snip": snip,
    "xrf-fit": xrf_fit,
    "sum-gzip": partial(sum_stem, "gzip"),
    "sum-bitshuffle": partial(sum_stem, "bitshuffle"),
    "sum-raw": partial(sum_stem, "raw"),
    "sum-vis": sum_vis,
    "copy": copy,
    "store-merge": store_merge,
    "promises": promises,
}
