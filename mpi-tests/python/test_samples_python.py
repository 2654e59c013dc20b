"""What no digest of a hook can see, and the seeds of the global random generators."""

import os
import random
from pathlib import Path

import numpy as np
import pytest
import shardwise as sw
from numpy.testing import assert_array_equal
from user_scripts import assert_same_bits, numbered, run, stored


def setting():
    return float(Path("setting").read_text())


def mapped(hook, value, **options):
    Path("setting").write_text(str(value))
    return sw.map(hook, "scan.h5", "out.h5", **{"workers": 0, "quiet": True, **options})


def moved(row):
    return np.roll(np.arange(100) == 41, int(setting()))


@pytest.mark.parametrize(
    ("hook", "words"),
    [
        (lambda row: setting(), r"at position \[\d+\], 'result' was 2 and is now 3"),
        (lambda row: {"total": sw.Sum(row * setting())}, "the contribution to 'total' had"),
        (lambda row: {"at": sw.ArgMin(setting())}, "'at' was 2 and is now 3"),
        (lambda row: {"rows": sw.Ragged(row[: int(setting())])}, "was 2 and is now 3"),
        (lambda row: {"rows": sw.Ragged(row[:2] * setting())}, "'rows' had"),
        (lambda row: row * setting() if row[0] else row, "as its value 0"),
        (lambda row: np.random.rand() * setting(), "'result' was"),
        (moved, "a weighted mean"),
    ],
)
def test_a_file_that_the_hook_opens_is_noticed(hook, words):
    numbered(20, 3)
    assert [mapped(hook, 2).computed for _ in range(2)] == [20, 0]
    with pytest.raises(sw.Error, match=words):
        mapped(hook, 3)
    assert mapped(hook, 3, overwrite=True).computed == 20


def test_with_workers_a_mask_and_a_hook_of_batches():
    numbered(20, 3)
    options = {"workers": 2, "mask": np.arange(20) > 15, "batch": True, "unit_size": 3}

    def centred(rows):
        return (rows - rows.mean(0) + 1) * setting()

    assert [mapped(centred, 2, **options).computed for _ in range(2)] == [4, 0]
    with pytest.raises(sw.Error, match="holds another job"):
        mapped(centred, 3, **options)


@pytest.mark.parametrize(
    "hook", [lambda _: np.random.default_rng().random(), lambda _: os.urandom(1)[0] < 128]
)
def test_a_random_hook_is_known_by_its_digest(hook):
    numbered(20, 3)
    assert [mapped(hook, 0).computed for _ in range(4)] == [20, 0, 0, 0]


def test_another_processor_may_round_otherwise(monkeypatch):
    numbered(20, 3)

    def rounded(row):
        error = setting()
        tied = [1, 1 + error * (row[0] < 8), 0, 0, 0][::-1] + [1 - error / 2 * (row[0] < 8)]
        return {"fit": 5 + error, "residual": error * 1e-11, "best": 10 * np.argmax(tied)}

    mapped(rounded, 0)
    with pytest.raises(sw.Error, match="holds another job"):
        mapped(rounded, 1e-4)
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Nehalem")
    assert mapped(rounded, 1e-4).computed == 0
    with pytest.raises(sw.Error, match="'fit' was 5 and is now 6"):
        mapped(rounded, 1)


def noise(row):
    if row[0] == 7 and os.path.exists("stop"):
        raise ValueError
    return [np.random.rand(), random.random()]


def noisy(output, seed=0, **options):
    if seed is not None:
        np.random.seed(seed), random.seed(seed)
    options = {"workers": 0, "unit_size": 2, "quiet": True, **options}
    return sw.map(noise, "scan.h5", output, **options)["result"][...]


def test_seeded_numbers_differ_by_position_and_not_by_workers_or_a_resume():
    numbered(12, 1)
    first = noisy("first.h5")
    assert len(set(first.ravel())) == 24
    assert_array_equal(noisy("workers.h5", workers=2), first)
    Path("stop").touch()
    with pytest.raises(sw.HookError):
        noisy("resumed.h5", threads=1)
    Path("stop").unlink()
    assert_array_equal(noisy("resumed.h5", seed=5), first)
    assert not set(noisy("next.h5", seed=None).ravel()) & set(first.ravel())
    assert not set(noisy("other.h5", seed=1).ravel()) & set(first.ravel())


def test_the_callers_generators_do_not_depend_on_where_the_hook_ran():
    numbered(12, 1)
    after = []
    for workers in [0, 1]:
        noisy(f"{workers}.h5", workers=workers)
        after.append((np.random.rand(), random.random()))
    assert after[0] == after[1]


def test_steps_files_and_setup_have_numbers_of_their_own():
    numbered(4, 1, name="scan_1.h5"), numbered(4, 1, name="scan_2.h5")
    draw = lambda row: np.append(row, np.random.rand())  # noqa: E731
    results = sw.map(draw, "scan_*.h5", "{}.out.h5", each=True, then=draw, workers=0)
    assert len({x for it in results.values() for x in it["result"][:, 1:].ravel()}) == 16

    class Projection(sw.Process):
        def setup(self, plan):
            plan.indices(8)
            self.drawn, self.out = np.random.rand(), plan.output("drawn", (), float)

        def unit_computation(self, unit):
            unit.output(self.out)[...] = self.drawn

    drawn = Projection().run(None, "drawn.h5", workers=2, unit_size=1)["drawn"][...]
    assert len(set(drawn)) == 1
    assert Projection().run(None, "drawn.h5", workers=0).computed == 0


def test_one_seeded_generator_is_enough_and_ranks_agree():
    numbered(12, 1)
    script = """
    import random
    np.random.seed(3)
    hook = lambda _: {"seeded": np.random.rand(), "free": random.random()}
    sw.map(hook, "scan.h5", sys.argv[1], workers=0, unit_size=2)
    """
    run(script, "alone.h5"), run(script, "ranks.h5", ranks=2)
    alone, ranks = stored("alone.h5"), stored("ranks.h5")
    assert not set(alone.pop("free")) & set(ranks.pop("free"))
    assert_same_bits(alone, ranks)


def test_what_holds_a_global_generator_draws_from_the_seeded_one():
    from random import random

    import scipy.stats

    frozen, drawn = scipy.stats.norm(), []
    for workers in [0, 2]:
        np.random.seed(0)
        job = [lambda _: [frozen.rvs(), random()], np.ones((200, 1)), f"{workers}.h5"]
        drawn.append(sw.map(*job, workers=workers)["result"][...])
    assert len(np.unique(drawn[1])) == 400
    np.testing.assert_array_equal(drawn[0][:, 0], drawn[1][:, 0])
