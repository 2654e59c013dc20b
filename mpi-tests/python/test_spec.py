"""Keywords and a command line describe the same job."""

import json
import os
from datetime import timedelta
from pathlib import Path

import h5py
import numpy as np
import pytest
import shardwise as sw
from numpy.testing import assert_array_equal
from shardwise import _native
from shardwise._call import Call
from shardwise._inputs import Arrays

DATA = np.arange(48.0).reshape(3, 4, 4)
LINE = """run bin data/in.h5::/a -o out.h5 --factor 2 --signal-axes -2,-1 --select 0:4,...
    --mask masks/m.npy --join stack --scan-shape 2,-1 --absent skip --values stored
    --invalid max --invalid 0.1 --invalid nan --unit-size 5 --max-memory 4G --time-limit 1:30:00
    --memory-multiplier 1.5 --scratch tmp --no-reslice --compression zstd:7 --chunks 8 --each
    --keep-going --then stats --signal-axes none --also sum"""
KEYWORDS = {
    "factor": "2",
    "signal_axes": np.array([-2, -1]),
    "select": np.s_[0:4, ...],
    "mask": Path("masks/m.npy"),
    "join": "stack",
    "scan_shape": (2, -1),
    "absent": "skip",
    "values": "stored",
    "invalid": ["max", np.float32(0.1), np.nan],
    "unit_size": np.int64(5),
    "max_memory": 4.0 * 2**30,
    "time_limit": timedelta(minutes=90),
    "memory_multiplier": 1.5,
    "scratch": Path("tmp"),
    "reslice": False,
    "compression": "zstd:7",
    "chunks": 8,
    "each": True,
    "keep_going": np.True_,
    "overwrite": None,
    "then": sw.Step("stats", signal_axes=(), also="sum"),
}


def test_keywords_and_flags_give_the_same_spec():
    call = Call("run", "bin", "data/in.h5::/a", "out.h5", dict(KEYWORDS), Arrays("out.h5"))
    typed, _ = call.commands.read(LINE.split())
    assert json.loads(call.spec.json()) == json.loads(typed.json())
    assert _native.Spec(typed.json()).json() == typed.json()
    queued = call.commands.words_to_submit("[]", call.spec)
    assert call.commands.read(queued[queued.index("--") + 1 :])[0].json() == typed.json()


@pytest.mark.parametrize("name", ["a::b.h5", "-x.h5", os.fsdecode(b"caf\xe9.h5")])
def test_odd_names_reach_a_worker(name):
    with h5py.File(os.fsencode(name), "w") as file:
        file["c::d"] = DATA
    result = sw.map(np.sum, f"{name}::/c::d", "out.h5", workers=1)
    assert_array_equal(result["result"], DATA.sum(-1))


def test_the_forms_of_a_built_ins_options():
    np.save("in.npy", DATA)
    options = {"disc": [(0, 0, 0), "3,3,0"], "masks": np.ones((4, 4)), "ring": (1, 1, 2.5, 9)}
    [sums] = sw.run("masks", "in.npy", "masks.h5", **options).values()
    expected = [DATA[:, 0, 0], DATA[:, 3, 3], DATA.sum((1, 2)), DATA[:, 3, 3]]
    assert_array_equal(sums, np.transpose(expected))
    counted = sw.run("histogram", "in.npy", "counts.h5", bins=2, range=(-48, 48))
    assert_array_equal(counted["counts"], [0, 48])


@pytest.mark.parametrize(
    ("process", "options", "words"),
    [
        ("histogram", {"range": (0, 1)}, "not provided: bins$"),
        ("histogram", {"bins": "--x", "range": (0, 1)}, "invalid value '--x' for 'bins'"),
        ("xrf-fit", {"model": "m.npy", "fano": 1}, "'model' cannot be used with 'fano'"),
        ("sum", {"join": "glue"}, """'glue' for 'join': expected one of "concat", "stack\""""),
        ("sum", {"unit_size": 0}, "'0' for 'unit_size': expected a whole number of at least 1"),
        ("sum", {"for_ranks": 1.5}, "'1.5' for 'for_ranks'"),
        ("sum", {"for_nodes": 2}, "^for_nodes needs for_ranks$"),
        ("sum", {"also": sw.Step("sum", signal_axes=0)}, "so give signal_axes there"),
        ("bin", {"factors": 2}, "did you mean 'factor'"),
    ],
)
def test_a_mistake_is_refused_before_the_input_is_opened(process, options, words):
    with pytest.raises(sw.UsageError, match=words):
        sw.plan(process, "absent.npy", **options)
