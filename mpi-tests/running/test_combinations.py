"""Jobs that are drawn from all features at once, each with a kill on drawn ranks or without.

SHARDWISE_COMBINATIONS asks for more seeds: `500` for so many, or `200:500` for those.
"""

import itertools
import pickle
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import hdf5plugin  # noqa: F401 (registers zstd and bitshuffle)
import numpy as np
import pytest
import shardwise as sw
from combinations import calls, seeds
from combinations.files import NEW_FORMATS
from combinations.jobs import FEATURES, draw_features, draw_job
from combinations.scans import DIMS, pick
from faults.journal import Outcome
from faults.shim import Command, attempt
from job_files import read, read_with_nan
from launch import ROOT, run

# They have every pair of features, in few of the jobs that start Python, which are slow.
USUAL_SEEDS = [0, 1, 2, 4, 6, 7, 11, 12, 13, 14, 15, 17, 18, 19, 20, 21, 25, 58, 65, 81]


@pytest.fixture(scope="module", autouse=True)
def workers_end():
    yield
    sw.end_workers()


def workers_for(ranks):
    """Each takes a second to import xarray and dask."""
    return 0 if ranks == 1 else 2


def command_for(job, ranks):
    if "lazy" not in job.features:
        return Command(tuple(job.words()), ranks=ranks if ranks > 1 else None)
    Path("call.pickle").write_bytes(pickle.dumps(job.python_arguments()))
    script = f"import sys; sys.path.append({str(ROOT / 'mpi-tests/support')!r})\n"
    script += "from combinations.calls import main; main()"
    arguments = "-c", script, "../call.pickle", workers_for(ranks)
    return Command(arguments, sys.executable, has_workers=True)


def finish(job, folder, ranks=1):
    """Returns the calls that it has made on its files, where the shim can see them."""
    if "lazy" in job.features:
        with chdir(folder):
            return calls.call(*job.python_arguments(), workers=workers_for(ranks))
    ended = attempt(command_for(job, ranks), folder)
    assert ended.status == 0, ended.stderr
    return ended.calls


def kill(job, folder, ranks, rng, call_count=None):
    """Kills the job at a drawn call. If it has made too few, it is put back and tried again."""
    before, share = shutil.copytree(folder, "before"), rng.uniform(0.1, 1)
    guess = 120 if "checkpoint_interval" in job.options else 40
    call_count, mode = call_count or guess, pick(rng, ["kill", "tear"])
    while True:
        number = int(share * call_count) + 1
        ended = attempt(command_for(job, ranks), folder, mode, number)
        if len(ended.calls) >= number:
            break
        assert ended.status == 0, ended.stderr
        call_count = len(ended.calls)
        assert call_count, "it had nothing to do"
        shutil.rmtree(folder)
        shutil.copytree(before, folder)
    shutil.rmtree(before)
    assert ended.status != 0 and len(ended.calls) == number
    assert mode == "tear" or ended.calls[-1].outcome == Outcome.STRUCK


def assert_right(job, output):
    labelled = sw.open(output).to_xarray()
    # Without --values, a copy keeps the input's packing.
    is_packed = job.storage.attributes and "values" not in job.options
    for found in [labelled, *[read_with_nan(output)] * (not is_packed)]:
        for name, expected in job.expected.items():
            assert found[name].shape == expected.shape, name
            np.testing.assert_allclose(found[name], expected, 1e-6, 1e-6, err_msg=name)
    # The axis of the groups takes the name of their coordinate.
    inherited = {*DIMS, "station"} - {job.labels}
    for name, expected in job.expected.items():
        axes = dict(zip(expected.dims, labelled[name].dims, strict=True))
        for label, values in expected.coords.items():
            is_of_input = label.removesuffix("_in_input") in inherited and values.ndim
            if label.startswith("group") or (is_of_input and "labels" in job.features):
                found = labelled[name][axes.get(label, label)]
                np.testing.assert_array_equal(found, values, f"{label} of {name}")


def assert_has_its_features(job):
    """Those that its command shows. The test itself sees to the others."""
    options = job.options
    shown = {
        "labels": isinstance(options.get("select"), dict),
        "lazy": job.lazy_way,
        "missing": job.storage.attributes
        or {*options} & {"invalid", "flags", "mask", "signal_mask"},
        "groups": "by" in options,
        "taking": "take" in options,
        "stages": any("signal_axes" in it.flags for it in job.steps),
        "passes": any(it.takes_passes for it in job.steps),
        "update": "update" in options,
        "new format": job.storage.kind in NEW_FORMATS,
    }
    assert {name for name, it in shown.items() if it} == job.features & {*shown}


def bits(output):
    return {name: (it.dtype, it.shape, it.tobytes()) for name, it in read(output).items()}


@pytest.mark.parametrize("seed", seeds(USUAL_SEEDS))
def test_a_drawn_job_gives_the_right_numbers_and_the_same_bits(seed, monkeypatch):
    # Workers stay only while the environment does, and take long to import xarray.
    monkeypatch.delenv("PYTEST_CURRENT_TEST")
    rng, features = np.random.default_rng(seed), draw_features(seed)
    # An update cuts its units where the earlier ones end, which an earlier kill can change.
    is_killed_early = {"kill", "update"} <= features and rng.random() < 0.3
    job = draw_job(seed, has_exact_sums=is_killed_early)
    assert_has_its_features(job)
    first, last = pick(rng, [(2, 1), (1, 2), (3, 2), (2, 3)]) if "ranks" in features else (1, 1)
    print(sorted(features), first, last, is_killed_early, job.lazy_way, job.loaded, *job.words())
    calm, disturbed, output = Path("calm").resolve(), Path("job").resolve(), job.options["output"]
    calm.mkdir()
    disturbed.mkdir()

    if "update" in features:
        job.save(job.earlier)
        call_count = len(finish(job, calm) or [])
        if is_killed_early:
            kill(job, disturbed, first, rng, call_count)
        else:
            finish(job, disturbed, last)
    job.save(job.scan, job.earlier)
    made = finish(job, calm)
    assert_right(job, calm / output)
    # An update takes what it keeps from the shards, so it writes them.
    if "writing once" in features and "update" not in features:
        assert made is None or any(".results" in str(it.path) and it.data for it in made)
        assert not (calm / f"{output}.shards/virtual.h5").exists()

    if "kill" in features:
        kill(job, disturbed, first, rng, len(made or []))
    finish(job, disturbed, last if "kill" in features else max(first, last))
    assert bits(disturbed / output) == bits(calm / output)
    run("verify", disturbed / output)


def test_the_usual_seeds_draw_every_pair_of_features():
    drawn = [draw_features(seed) for seed in USUAL_SEEDS]
    pairs = itertools.combinations(FEATURES, 2)
    assert not [pair for pair in pairs if not any({*pair} <= it for it in drawn)]
