"""Changes around a hook that few positions show: to files that it opens, and to what raises."""

import os
import shutil
import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest
import shardwise as sw
from numpy.testing import assert_array_equal

NUMBERS = np.arange(40)[:, None]


def mapped(hook, **options):
    return sw.map(hook, NUMBERS, "out.h5", **{"workers": 0, "unit_size": 4, **options})


def save_hdf5(path, values):
    with h5py.File(path, "w") as file:
        file["gains"] = values


def load_hdf5(path):
    with h5py.File(path) as file:
        return file["gains"][...]


FORMATS = {
    "gains.txt": (np.savetxt, np.loadtxt),
    "gains.npy": (np.save, np.load),
    "gains.h5": (save_hdf5, load_hdf5),
}


@pytest.mark.parametrize("path", FORMATS)
def test_one_entry_of_a_file_counts_and_its_time_does_not(path, workers):
    (save, load), gains = FORMATS[path], np.ones(40)

    def hook(row):
        return load(path)[row[0]]

    save(path, gains)
    mapped(hook, workers=workers)
    os.utime(path, (0, 0))
    assert mapped(hook, workers=workers, delete_shards=True).computed == 0
    gains[17] = 5
    save(path, gains)
    with pytest.raises(sw.RefusedError, match=f"{path}, which the hook opens, has changed"):
        mapped(hook, workers=workers)
    assert_array_equal(mapped(hook, workers=workers, overwrite=True)["result"], gains)


def test_a_new_file_that_the_hook_finds_counts():
    def hook(row):
        return np.load(max(Path().glob("gains_*.npy")))[row[0]]

    gains = np.ones(40)
    np.save("gains_1.npy", gains)
    mapped(hook)
    np.save("gains_2.npy", gains)
    assert mapped(hook).computed == 0
    gains[17] = 5
    np.save("gains_3.npy", gains)
    with pytest.raises(sw.RefusedError, match="opens gains_3.npy, which is new"):
        mapped(hook)


def test_files_count_in_a_later_stage_and_in_finish():
    class Total(sw.Process):
        def setup(self, plan):
            plan.positions()
            self.scale = plan.summary("scale")

        def unit_computation(self, unit):
            pass

        def finish(self, totals):
            totals.put(self.scale, np.loadtxt("scale"))

    step = sw.Step(lambda column: column * np.loadtxt("scale"), signal_axes=0)
    for job in [
        lambda: Total().run(NUMBERS, "total.h5", workers=0),
        lambda: sw.run("copy", NUMBERS, "chain.h5", then=step, workers=0),
    ]:
        Path("scale").write_text("2")
        assert [job().computed > 0 for _ in range(2)] == [True, False]
        Path("scale").write_text("3")
        with pytest.raises(sw.RefusedError, match="scale, which the hook opens"):
            job()


def test_what_the_hook_writes_itself_does_not_count():
    def hook(row):
        seen = Path("seen").read_text()
        if row[0] == 30:
            Path("seen").write_text(seen + "x")
        Path("scratch").write_text(str(row[0]))
        return int(Path("scratch").read_text())

    Path("seen").touch()
    assert [mapped(hook).computed for _ in range(3)] == [40, 0, 0]


def test_a_file_may_be_mended_for_a_resume_or_a_retry():
    def hook(row):
        return int(Path(f"{row[0] // 4}.txt").read_text())

    for number in range(10):
        Path(f"{number}.txt").write_text("broken" if number in (5, 7) else "1")
    with pytest.raises(sw.HookError):
        mapped(hook, threads=1)
    Path("5.txt").write_text("1")
    assert mapped(hook, keep_going=True).failed == 4
    Path("7.txt").write_text("1")
    assert_array_equal(mapped(hook, retry_failed=True)["result"], np.ones(40))
    assert mapped(hook).computed == 0


def test_each_match_has_its_own_files():
    def hook(row):
        return np.loadtxt(f"{row[0]}.txt")

    for number in (1, 2):
        np.save(f"scan_{number}.npy", [[number]])
        np.savetxt(f"{number}.txt", [1])
    sw.map(hook, "scan_*.npy", "out/{}.h5", each=True, workers=0)
    np.savetxt("1.txt", [2])
    shutil.rmtree("out/scan_1.h5.shards"), os.remove("out/scan_1.h5")
    results = sw.map(hook, "scan_*.npy", "out/{}.h5", each=True, workers=0)
    assert [it.computed for it in results.values()] == [1, 0]


def test_what_raises_counts_and_what_is_only_shown_does_not():
    def hook(row):
        try:
            return 1 / (row[0] - 17)
        except (FloatingPointError, RuntimeWarning):
            return -1.0

    def at_the_pole(mode, *filters, **options):
        with np.errstate(all=mode), warnings.catch_warnings(record=True):
            warnings.resetwarnings()
            for action, kind in filters:
                warnings.simplefilter(action, kind)
            return mapped(hook, **options)["result"][17]

    errors = ("error", Warning)
    assert at_the_pole("ignore") == at_the_pole("warn", ("ignore", Warning)) == np.inf
    assert at_the_pole("warn", errors, ("ignore", Warning)) == np.inf
    with pytest.raises(sw.RefusedError, match="floating-point errors.*divide=raise"):
        at_the_pole("raise")
    with pytest.raises(sw.RefusedError, match="warnings that are errors"):
        at_the_pole("warn", errors)
    assert at_the_pole("warn", errors, overwrite=True) == -1
    assert at_the_pole("warn", errors, ("always", np.exceptions.RankWarning)) == -1
    for changed in [("ignore", errors), ("warn", errors, ("ignore", RuntimeWarning))]:
        with pytest.raises(sw.RefusedError):
            at_the_pole(*changed)
