"""The table of how shardwise scales with ranks, data, positions and shards."""

import json
import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from inputs import Inputs
from numpy.typing import NDArray
from shards import make_pending, shards_of, split_shard
from timing import Bench, Contestant, execute, identical, measured, read, shown, verdict

HEADINGS = ["Work", "Measured", "Target", "Reached"]

SPIN_POSITIONS = 20_000
TENFOLD_MEMORY = "256M"
# What "the same", "in proportion" and "linear" allow.
SLACK = 1.25


def spin(bench: Bench, positions: int, rounds: int) -> list[object]:
    return [bench.workloads, "run", "--positions", positions, "--rounds", rounds]


def spun(positions: int, rounds: int) -> NDArray[np.uint64]:
    values = np.arange(positions, dtype=np.uint64)
    for _ in range(rounds):
        values ^= values << np.uint64(13)
        values ^= values >> np.uint64(7)
        values ^= values << np.uint64(17)
    return values


def rounds_for(bench: Bench, seconds: float) -> int:
    """The rounds that keep one thread busy for so long over `SPIN_POSITIONS`."""
    trial = 2000
    words = [*spin(bench, SPIN_POSITIONS, trial), "--threads", 1, "--json"]
    reports = [execute(*words, "-o", bench.fresh("trial")).json for _ in range(3)]
    taken = min(report["ranks"][0]["compute_seconds"] for report in reports)
    return int(1 + trial * seconds * bench.inputs.scale / taken)


def two_ranks(imbalance: int, target: float, bench: Bench) -> list[str]:
    rounds = round(rounds_for(bench, 21) / (0.75 + imbalance / 4))
    words = [*spin(bench, SPIN_POSITIONS, rounds), "--imbalance", imbalance, "--threads", 1]
    times = bench.race({f"{n}": bench.ours(f"{n}", *words, ranks=n) for n in (1, 2)})
    identical("1 and 2 ranks", *(read(bench.output(name), "results/value") for name in times))
    ratio = times["1"] / times["2"]
    work = "2 ranks against 1, one thread each, bound by the CPU"
    if imbalance > 1:
        work += f", the first quarter {imbalance} times as costly"
    found = f"{shown(times['1'])} and {shown(times['2'])}: {ratio:.2f}×"
    return [work, found, f"{target}×", verdict(ratio >= target)]


def tenfold_command(name: str, inputs: Inputs, copies: int) -> list[object]:
    if name == "store-merge":
        return ["store", "merge", inputs.store(copies)]
    process, _, storage = name.partition("-")
    if process == "sum":
        source = inputs.vis(copies) if storage == "vis" else inputs.stem(storage, copies)
        words = ["sum", source, "--signal-axes", "2,3"]
    else:
        words = [name, f"{inputs.xrf(copies)}::data"]
    return ["run", *words, "--max-memory", TENFOLD_MEMORY]


def tenfold(name: str, dataset: str, bench: Bench) -> list[str]:
    commands = {copies: tenfold_command(name, bench.inputs, copies) for copies in (1, 10)}
    peaks = dict.fromkeys(commands, 0)

    def turn(copies: int) -> float:
        output = bench.fresh(f"{copies}")
        finished, peak = measured(bench, bench.shardwise, *commands[copies], "-o", output)
        peaks[copies] = max(peaks[copies], peak)
        return finished.seconds

    times = bench.race({f"{copies}": partial(turn, copies) for copies in commands})
    once = read(bench.output("1"), dataset)
    with h5py.File(bench.output("10")) as file:
        for copy in (0, 9):
            rows = slice(copy * len(once), (copy + 1) * len(once))
            identical(f"copy {copy} of the input", file[dataset][rows], once)
    ratio = times["10"] / times["1"]
    found = f"{shown(times['1'])} and {shown(times['10'])}: {ratio:.1f}×"
    return [
        f"Ten times the input: {name}",
        f"{found}; {peaks[1]} and {peaks[10]} MiB",
        f"at most 11× the time and {SLACK}× the memory",
        verdict(ratio <= 11 and peaks[10] <= SLACK * peaks[1]),
    ]


def sparse(bench: Bench) -> list[str]:
    source, output = bench.inputs.sparse_vis(), bench.fresh("sum")
    words = ["run", "sum", source, "--signal-axes", "2,3", "--max-memory", "1G", "-o", output]
    finished, peak = measured(bench, bench.shardwise, *words)
    for name in ("total", "map"):
        expected = read(source.with_name("expected.h5"), name)
        identical(name, read(output, f"results/{name}"), expected)
    gigabytes = expected.size * 512 * 4 * 8 / 1e9
    return [
        f"`sum` of a sparse Zarr of {gigabytes:.0f} GB, one turn",
        f"right, in {shown(finished.seconds)} and {peak} MiB",
        "right, under `--max-memory 1G`",
        verdict(peak <= 1024),
    ]


def many_positions(bench: Bench) -> list[str]:
    source, output = bench.inputs.single_bytes(), bench.fresh("copy")
    words = ["run", "copy", source, "--signal-axes", "none", "-o", output]
    finished, peak = measured(bench, bench.shardwise, *words)
    data = read(source, "data")
    identical("the copy", read(output, "results/data"), data)
    status = bench.race({"status": lambda: execute(bench.shardwise, "status", output).seconds})
    # The results are a byte of the copy and a byte of /status for each position.
    books = sum(shard.stat().st_size for shard in shards_of(output)) - 2 * data.size
    return [
        f"{data.size:,} one-byte positions",
        f"`copy` {shown(finished.seconds)} in {peak} MiB; {books:,} bytes of bookkeeping; "
        f"`status` {shown(status['status'])}",
        "under 0.01 byte of bookkeeping a position; `status` under 1 s",
        verdict(books < data.size / 100 and status["status"] < 1),
    ]


def resume(bench: Bench) -> list[str]:
    words = [*spin(bench, SPIN_POSITIONS, rounds_for(bench, 4)), "--unit-size", 4]
    output = bench.output("job")

    def quarter() -> float:
        for shard in shards_of(output):
            make_pending(shard, lambda units: units % 4 == 0)
        finished = execute(*words, "--merge", "none", "--json", "-o", output)
        identical("the positions computed", finished.json["computed"], SPIN_POSITIONS // 4)
        return finished.seconds

    times = bench.race({"all": bench.ours("job", *words, "--merge", "none"), "quarter": quarter})
    execute(*words, "-o", output)
    bench.ours("unbroken", *words)()
    answers = (read(bench.output(name), "results/value") for name in ("job", "unbroken"))
    identical("resumed and unbroken", *answers)
    share = times["quarter"] / times["all"]
    return [
        f"A resume with every fourth of {SPIN_POSITIONS // 4:,} units pending, the merge aside",
        f"{shown(times['quarter'])} of {shown(times['all'])}: {share:.0%}",
        f"at most {SLACK / 4:.0%}",
        verdict(share <= SLACK / 4),
    ]


def many_ranks(bench: Bench) -> list[str]:
    ranks = bench.inputs.scaled(64, least=4)
    seconds = bench.ours("job", *spin(bench, SPIN_POSITIONS, 100), ranks=ranks)()
    identical("NumPy's", read(bench.output("job"), "results/value"), spun(SPIN_POSITIONS, 100))
    return [f"{ranks} ranks, one turn", f"exact, in {shown(seconds)}", "exact", verdict(True)]


def sharded_job(bench: Bench, shards: int, units_each: int) -> tuple[list[object], Path]:
    """The flags of a job that has run on so many ranks, and a fresh copy of its output."""
    flags: list[object] = [
        "--positions",
        16 * shards * units_each,
        "--rounds",
        3,
        "--unit-size",
        16,
    ]

    def make(output: Path) -> None:
        command = [bench.workloads, "run", *flags, "--merge", "none", "-o", output]
        execute(*command)
        [whole] = shards_of(output)
        split_shard(whole, shards)
        identical("the positions left", execute(*command, "--json").json["computed"], 0)

    job = bench.inputs.cached(f"shards-{shards}-of-{units_each}", "out.h5", make)
    output = bench.fresh("job")
    shutil.copytree(job.parent, output.parent, dirs_exist_ok=True, copy_function=os.link)
    identical("the number of shards", len(shards_of(output)), shards)
    return flags, output


def many_shards(bench: Bench) -> list[str]:
    def merge(count: int) -> float:
        _, output = sharded_job(bench, count, 1)
        finished = execute("prlimit", "--nofile=64", bench.shardwise, "merge", output)
        identical("NumPy's", read(output, "results/value"), spun(16 * count, 3))
        return finished.seconds

    few = bench.inputs.scaled(500)
    short, long = bench.race({f"{n}": partial(merge, n) for n in (few, 4 * few)}).values()
    return [
        f"Merges of {few:,} and {4 * few:,} shards under `ulimit -n 64`",
        f"exact, in {shown(short)} and {shown(long)}: {long / short:.1f}×",
        f"exact; at most {4 * SLACK:g}×",
        verdict(long / short <= 4 * SLACK),
    ]


def simulated_ranks(ranks: int, bench: Bench) -> list[str]:
    """A whole run that checks its results. Its ranks take turns, so each is timed alone."""
    ranks, manifest = bench.inputs.scaled(ranks), Path(__file__).parents[2] / "Cargo.toml"
    settings = {"SIMULATED_RANKS": str(ranks), "SIMULATED_OUTPUT": str(bench.fresh("job"))}
    test = ["cargo", "test", "--manifest-path", manifest, "--locked", "--release", "--lib"]
    printed = execute(*test, "--", "--ignored", "--nocapture", "a_default_run", settings=settings)
    busy = json.loads(printed.stdout[printed.stdout.index("{") : printed.stdout.rindex("}") + 1])
    return [
        f"A default run on {ranks:,} simulated ranks, one turn",
        f"rank 0 {shown(busy['rank_0'])}; the busiest other {shown(busy['busiest_other'])}",
        "rank 0 under 10 s",
        verdict(busy["rank_0"] < 10),
    ]


def one_process(ranks: int, bench: Bench) -> list[str]:
    """Times commands with no launcher, on the files that so many ranks would leave."""
    ranks, units_each = bench.inputs.scaled(ranks), 100
    flags, output = sharded_job(bench, ranks, units_each)
    steps: dict[str, list[object]] = {
        "planning": ["plan", *flags, "--for-ranks", ranks, "--for-nodes", -(-ranks // 32)],
        "status": ["status", output],
        "virtual file": ["merge", output, "--merge", "virtual"],
        "monolithic file": ["merge", output],
    }
    found = {name: measured(bench, bench.workloads, *words) for name, words in steps.items()}
    identical("NumPy's", read(output, "results/value"), spun(16 * ranks * units_each, 3))
    figures = (f"{name} {shown(run.seconds)}, {peak} MiB" for name, (run, peak) in found.items())
    work = f"One process on the shards of {ranks:,} ranks, one turn"
    return [work, "; ".join(figures), "exact", verdict(True)]


def fixed_cost(bench: Bench) -> list[str]:
    source, plain = bench.inputs.stem("raw"), bench.inputs.stem_npy()
    offset = np.load(plain, mmap_mode="r").offset
    words = [bench.shardwise, "run", "sum", f"{source}::data", "--signal-axes", "2,3"]

    def bare() -> float:
        seconds, total = execute(bench.workloads, "bare", plain, offset).stdout.split()
        identical("the sum", int(total), read(bench.output("whole"), "results/map").sum())
        return float(seconds)

    contestants = {
        "start": lambda: execute(bench.shardwise, "--version").seconds,
        "tiny": bench.ours("tiny", *words, "--select", "0:1,0:4"),
        "whole": bench.ours("whole", *words),
        "bare": bare,
    }
    times = replace(bench, turns=7 * bench.turns).race(contestants)
    rest = times["whole"] - times["tiny"]
    found = (
        f"{shown(times['tiny'])}, of which `--version` takes {shown(times['start'])}; the whole sum"
        f" takes {shown(rest)} more, {rest / times['bare']:.2f}× a bare loop"
    )
    work = "The fixed cost: `sum` of four frames of stem, uncompressed"
    return [work, found, "1.15× the loop", verdict(rest <= 1.15 * times["bare"])]


def masks(bench: Bench) -> list[str]:
    def plan(rows: int) -> Contestant:
        source = bench.inputs.chunked_mask(rows)
        words = ["plan", "sum", f"{source}::data", "--mask", f"{source}::mask"]
        return lambda: execute(bench.shardwise, *words).seconds

    times = bench.race({"small": plan(1000), "large": plan(10_000)})
    ratio = times["large"] / times["small"]
    work = "`plan` with a mask of 20 and of 200 million positions, in chunks of whole columns"
    found = f"{shown(times['small'])} and {shown(times['large'])}: {ratio:.1f}× the time"
    return [work, found, "in proportion", verdict(ratio <= 10 * SLACK)]


ROWS: dict[str, Callable[[Bench], list[str]]] = {
    "fixed-cost": fixed_cost,
    "tenfold-mask": masks,
    "ranks-even": partial(two_ranks, 1, 1.9),
    "ranks-uneven": partial(two_ranks, 20, 1.8),
    "tenfold-xrf": partial(tenfold, "snip", "results/background"),
    "tenfold-stem": partial(tenfold, "sum-gzip", "results/map"),
    "tenfold-vis": partial(tenfold, "sum-vis", "results/map"),
    "tenfold-store": partial(tenfold, "store-merge", "data"),
    "sparse": sparse,
    "many-positions": many_positions,
    "resume": resume,
    "many-ranks": many_ranks,
    "many-shards": many_shards,
    "one-process": partial(one_process, 10_000),
    "simulated-1000": partial(simulated_ranks, 1000),
    "simulated-10000": partial(simulated_ranks, 10_000),
}
