"""Seeded random shapes, chunks, selections, masks and units, against NumPy."""

import os
import random

import h5py
import numpy as np
import pytest
from expected import DONE, FAILED, MASKED, expect_rows, expect_squares, mark
from job_files import check, save
from trial import computed, run, tool

SEEDS = range(int(os.environ.get("SHARDWISE_TEST_SEEDS", 40)))


def commas(items):
    return ",".join(map(str, items))


def random_shape(rng, least_axes=0):
    lengths = [0] + [1, 2, 3, 4, 5, 7, 9] * 5
    return [rng.choice(lengths) for _ in range(max(least_axes, rng.choice([0, 1, 2, 2, 3, 3, 4])))]


def save_random(rng, path, shape, low=-100, high=100):
    """Returns the values and the chunk shape."""
    data = np.random.default_rng(rng.getrandbits(32)).integers(low, high, shape)
    storage = {"dtype": rng.choice(["i1", ">i2", "i8"])}
    if shape and 0 not in shape and rng.random() < 0.7:
        storage["chunks"] = tuple(rng.randint(1, length) for length in shape)
        storage["compression"] = rng.choice([None, "gzip"])
    return save(path, np.asarray(data), **storage), storage.get("chunks")


def random_selection(rng, shape, indices=True):
    def pick(length):
        if rng.random() < 0.5:
            return slice(None)
        if indices and length and rng.random() < 0.25:
            return rng.randrange(-length, length)
        step = rng.choice([1, 1, 2, 3, -1, -2])
        ends = [rng.choice([None, 1, 2]), rng.choice([None, None, -1, length + 3])]
        return slice(*ends[:: 1 if step > 0 else -1], step)

    def spell(item):
        parts = [item] if isinstance(item, int) else [item.start, item.stop, item.step]
        return ":".join("" if part is None else str(part) for part in parts)

    selection = [pick(length) for length in shape]
    return selection, ["--select", commas(map(spell, selection))]


class Case:
    """An input with a selection, signal axes and perhaps a mask."""

    def __init__(self, rng, shape, indices=True):
        self.stored, self.chunks = save_random(rng, "in.h5", shape)
        self.selection, self.args = random_selection(rng, shape, indices)
        self.signal = [axis for axis in range(len(shape)) if rng.random() < 0.35]
        self.positions = [axis for axis in range(len(shape)) if axis not in self.signal]
        spelled = [axis - rng.choice([0, len(shape)]) for axis in self.signal]
        self.args += ["--signal-axes", commas(rng.sample(spelled, len(spelled))) or "none"]
        kept = [axis for axis, item in enumerate(self.selection) if isinstance(item, slice)]
        self.signal_after = [kept.index(axis) for axis in self.signal if axis in kept]
        self.data = self.cut(self.stored, range(len(shape)))
        self.mask = None
        if rng.random() < 0.5:
            lengths = [shape[axis] for axis in self.positions]
            mask, _ = save_random(rng, "mask.h5", lengths, rng.choice([0, -2]), 2)
            self.mask = self.cut(mask, self.positions)
            self.args += ["--mask", "mask.h5::/data"]

    def cut(self, array, axes):
        return array[(*(self.selection[axis] for axis in axes), ...)]


def run_in_two_goes(rng, args, indices, failed, expected):
    """The first go ends at an error, so the files mix shards of different kinds."""

    def settings():
        compression = rng.choice(["none", "gzip:1", "lzf"])
        return ["--compression", compression, "--threads", rng.randint(1, 3)]

    def ranks():
        return rng.choice([None] * 30 + [2, 3, 5])

    if indices and rng.random() < 0.5:
        run(*args, *settings(), error=[rng.choice(indices)], fail=failed, status=None)
    status = expected["status"]
    done = run(*args, *settings(), fail=failed, status=3 * (FAILED in status), ranks=ranks())
    check(expected)
    counts = [done.json[name] for name in ["positions", "done", "failed", "masked"]]
    assert counts == [status.size, *((status == value).sum() for value in [DONE, FAILED, MASKED])]
    assert len(computed()) == len(set(computed())) == done.json["computed"]
    assert set(computed()) <= set(indices)
    tool("verify")


@pytest.mark.parametrize("seed", SEEDS)
def test_positions(seed):
    rng = random.Random(seed)
    shape = random_shape(rng)
    case, extras = Case(rng, shape), {}
    args = ["rows", "in.h5::/data", "--gain", -1.5, *case.args]
    args += rng.choice([[], ["--unit-size", rng.choice([1, 2, 3, 5, 8, 20, 1000])]])
    if rng.random() < 0.4:
        dark, _ = save_random(rng, "dark.h5", [shape[axis] for axis in case.signal])
        extras["dark"] = case.cut(dark, case.signal)
        args += ["--dark", "dark.h5::/data"]
    if rng.random() < 0.3:
        other = case.cut(save_random(rng, "other.h5", shape)[0], range(len(shape)))
        extras["other"] = np.moveaxis(other, case.signal_after, range(-len(case.signal_after), 0))
    elif rng.random() < 0.3:
        lengths = [shape[axis] for axis in case.positions] + [11] * rng.randint(0, 1)
        extras["other"] = case.cut(save_random(rng, "other.h5", lengths)[0], case.positions)
    args += ["--other", "other.h5::/data"] * ("other" in extras)
    status = expect_rows(case.data, case.signal_after, case.mask)["status"]
    wanted = np.flatnonzero(status == DONE).tolist()
    failed = rng.sample(wanted, min(len(wanted), rng.choice([0, 0, 1, 4])))
    expected = expect_rows(case.data, case.signal_after, case.mask, failed, -1.5, **extras)
    run_in_two_goes(rng, args, wanted, failed, expected)


def expect_tiles(data, padded, mask, cuts):
    """`cuts` holds the edges of the blocks on each axis. Also returns the hook's indices."""
    grid = [len(edges) - 1 for edges in cuts]
    halo = (np.array(padded.shape) - data.shape) // 2
    status, digest = np.full(grid, MASKED, "u1"), np.zeros(grid, "i8")
    place, indices = np.zeros([*grid, 4, data.ndim], "u8"), []
    for cell in np.ndindex(*grid):
        start, stop = (
            np.array([c[i + end] for c, i in zip(cuts, cell, strict=True)]) for end in [0, 1]
        )
        if mask[tuple(map(slice, start, stop))].any():
            seen = padded[tuple(map(slice, start, stop + 2 * halo))].ravel()
            status[cell], digest[cell] = DONE, seen @ np.arange(1, seen.size + 1)
            place[cell] = [cell, start, stop - start, data.shape]
            indices.append(int(np.ravel_multi_index(start, data.shape)))
    digest[status != DONE], place[status != DONE] = mark("i8"), mark("u8")
    core, total = np.where(mask, data, mark("i8")), (data * mask).sum()
    return dict(status=status, digest=digest, place=place, core=core, total=total), indices


@pytest.mark.parametrize("seed", SEEDS)
def test_blocks_and_halos(seed):
    rng = random.Random(seed)
    shape = [length or 6 for length in random_shape(rng, least_axes=1)]
    while (case := Case(rng, shape, indices=False)).data.size == 0:
        pass
    args, data = ["tiles", "in.h5::/data", *case.args], case.data
    if case.chunks and rng.random() < 0.5:
        axes = zip(shape, case.selection, case.chunks, strict=True)
        owners = [np.arange(length)[item] // chunk for length, item, chunk in axes]
    else:
        block = [rng.randint(1, length + 1) for length in data.shape]
        args += ["--block", commas(block)]
        owners = [np.arange(length) // size for length, size in zip(data.shape, block, strict=True)]
    cuts = [[0, *np.flatnonzero(np.diff(owner)) + 1, len(owner)] for owner in owners]
    halo, (edge, padding) = [rng.choice([0, 1, 1, 2, 6]) for _ in shape], rng.choice(EDGES)
    args += ["--halo", commas(halo), "--edge", edge]
    padded = np.pad(data, [(width, width) for width in halo], **padding)
    if rng.random() < 0.3:
        other = case.cut(save_random(rng, "other.h5", shape)[0], range(len(shape)))
        data, padded = data + other, padded + np.pad(other, [(w, w) for w in halo], **padding)
        args += ["--other", "other.h5::/data"]
    mask = True if case.mask is None else np.expand_dims(case.mask != 0, case.signal)
    expected, indices = expect_tiles(data, padded, np.broadcast_to(mask, data.shape), cuts)
    run_in_two_goes(rng, args, indices, [], expected)


EDGES = [
    ("nearest", {"mode": "edge"}),
    ("reflect", {"mode": "symmetric"}),
    ("-7", {"mode": "constant", "constant_values": -7}),
]


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_index_ranges(seed):
    rng = random.Random(seed)
    shape = random_shape(rng, least_axes=1)
    indices = list(range(np.prod(shape)))
    failed = indices[3:5]
    args = ["squares", "--shape", commas(shape), "--unit-size", rng.choice([1, 3, 8, 50])]
    run_in_two_goes(rng, args, indices, failed, expect_squares(shape, failed))


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("shape", [(), (5,), (1, 5), (0, 5), (4, 0), (3, 0, 2)], ids=str)
def test_one_position_and_empty_arrays(shape, compression):
    data = save("in.h5", np.arange(np.prod(shape, dtype=int)).reshape(shape) + 3)
    run("rows", "in.h5::/data", "--compression", compression)
    check(expect_rows(data, [-1] if shape else []))
    tool("verify")


@pytest.mark.parametrize("select", [":", "3:"])
@pytest.mark.parametrize("compression", ["none", "lzf"])
def test_large_results_whose_units_are_short_runs(select, compression):
    """Past a few hundred KiB such a result is chunked, even with no compression."""
    data = save("in.h5", np.arange(30 * 40 * 50).reshape(30, 40, 50), chunks=(30, 8, 8))
    args = ["--signal-axes", 0, "--select", f":,{select}", "--compression", compression]
    run("rows", "in.h5::/data", "--unit-size", 64, *args)
    check(expect_rows(data[:, 3:] if select == "3:" else data, [0]))
    with h5py.File("out.h5") as file:
        assert file["results/scaled"].chunks
    tool("verify")


def test_a_failed_block_reads_as_fill_and_adds_nothing():
    data = save("in.h5", np.arange(35).reshape(5, 7), chunks=(2, 3))
    done = run("tiles", "in.h5::/data", "--keep-going", panic=[17], status=3)
    mask = np.ones(data.shape, bool)
    mask[2:4, 3:6] = False
    expected, _ = expect_tiles(data, data, mask, [[0, 2, 4, 5], [0, 3, 6, 7]])
    expected["status"][1, 1] = FAILED
    check(expected)
    assert done.json["failures"][0]["first"] == [1, 1]
