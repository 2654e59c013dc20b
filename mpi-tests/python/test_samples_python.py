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
    return float(os.readlink("setting"))


def mapped(hook, value, **options):
    """Nothing opens the link, so only samples can show a change."""
    Path("setting").unlink(missing_ok=True)
    os.symlink(str(value), "setting")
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
def test_a_change_that_no_digest_shows_is_noticed(hook, words):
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


def test_a_rerun_says_once_which_numbers_are_not_new(workers, capfd):
    numbered(20, 3)

    def said(hook, seed, **options):
        np.random.seed(seed)
        mapped(hook, 0, workers=workers, **options)
        return capfd.readouterr().err.splitlines()

    def seeded(row):
        return np.random.rand()

    assert said(seeded, 0) == said(seeded, 0) == []
    [line] = said(seeded, 1)
    assert "keeps the random numbers of the seed that it began with" in line
    assert said(np.sum, 0, overwrite=True) == said(np.sum, 1) == []

    def free(row):
        return np.random.default_rng().random()

    assert said(free, 0, overwrite=True) == []
    [line] = said(free, 0)
    assert "other values at each call" in line and "overwrite=True" in line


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


def test_a_job_that_gives_way_leaves_no_seed():
    numbered(12, 1)
    np.random.seed(7)
    sw.map(lambda row: 0.0, "scan.h5", "out.h5", workers=0)
    Path("out.h5").unlink()
    assert_array_equal(noisy("out.h5"), noisy("fresh.h5"))


TORCH = """
import random, types

class Generator(random.Random):
    manual_seed, get_state = random.Random.seed, random.Random.getstate
    set_state = random.Random.setstate

default_generator, on_device = Generator(), Generator()
cuda = types.SimpleNamespace(is_initialized=lambda: True, default_generators=(on_device,))
randint = lambda end, shape, device: default_generator.randrange(end)
"""


def test_torchs_generators_are_seeded_and_put_back():
    Path("site-packages").mkdir()
    Path("site-packages/torch.py").write_text(TORCH)
    script = """
    sys.path.append(os.path.abspath("site-packages"))
    import torch
    hook, drawn = lambda _: [torch.default_generator.random(), torch.on_device.random()], []
    for workers, seed in [(0, 1), (1, 1), (0, 2)]:
        torch.default_generator.manual_seed(seed)
        r = sw.map(hook, np.ones((6, 1)), "out.h5", workers=workers, unit_size=1, overwrite=True)
        drawn.append([*r["result"][...].T.tolist(), [torch.default_generator.random()]])
    assert drawn[0] == drawn[1] and len({*drawn[0][0], *drawn[2][0]}) == len(drawn[0][1]) * 2 == 12
    """
    run(script)


def test_each_task_has_numbers_of_its_own_and_the_results_that_were_returned():
    def draw(_):
        import numpy

        numbers = numpy.random.rand(), random.random()
        numpy.random.seed(1), random.seed(1)
        return numbers

    drawn = []
    with sw.Runner(2) as runner:
        for _ in range(2):
            np.random.seed(0), random.seed(0)
            drawn.append(runner.gather([*runner.map(draw, range(5)), runner.submit(draw, 0)]))
        ones = runner.submit(np.ones, 3)
        ones.result()[:] = 7
        assert runner.submit(np.sum, ones).result() == 3
    assert drawn[0] == drawn[1] and len(np.unique(drawn[0])) == 12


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
