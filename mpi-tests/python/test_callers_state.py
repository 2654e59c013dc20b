"""A worker computes with the caller's state as it is now, whatever it has computed before."""

import contextlib
import decimal
import importlib
import os
import pickle
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path

import numpy as np
import pytest
import shardwise as sw
from numpy.testing import assert_array_equal
from shardwise import _shipping
from shardwise._fingerprint import Fingerprint
from shardwise._settings import ThreadSettings
from user_scripts import run

WORKER = """
import pickle, sys
from shardwise import _interpreters, _shipping

_interpreters.use_one_thread()
while sys.stdin.buffer.peek():
    try:
        settings, function = _shipping.unpack(pickle.load(sys.stdin.buffer))
        answer = settings.run(function)
    except Exception as error:
        answer = error
    pickle.dump(answer, sys.stdout.buffer)
    sys.stdout.flush()
"""


@pytest.fixture(scope="module")
def warm():
    """Calls a function in the one process that all these tests share."""
    line = [sys.executable, "-c", WORKER]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:

        def call(function):
            fingerprint = Fingerprint()
            fingerprint.of(function)
            payloads = _shipping.ways_to_pack([ThreadSettings(), function], fingerprint)
            pickle.dump(next(payloads), worker.stdin)
            worker.stdin.flush()
            return pickle.load(worker.stdout)

        yield call


@pytest.fixture(autouse=True)
def own_folder(in_own_folder, monkeypatch):
    folder = str(Path.cwd())
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    yield
    for name, loaded in list(sys.modules.items()):
        if str(vars(loaded).get("__file__")).startswith(folder):
            del sys.modules[name]


def module(text, name="own"):
    Path(f"{name}.py").write_text(textwrap.dedent(text))
    importlib.invalidate_caches()
    return importlib.import_module(name)


def test_globals_are_the_callers_however_they_are_read(warm):
    own = module("""
    import functools
    gain_a, gain_b, table, seen, MISSING = 1, 1, {"x": [1]}, [], object()

    class Config:
        offset, unwanted = 0, 0

    @functools.cache
    def cached():
        return gain_a

    def look(default=MISSING):
        seen.append(1)
        globals()["left"] = globals().get("left", 0) + 1
        gains = [globals().get(f"gain_{it}") for it in "abc"]
        attributes = Config.offset, hasattr(Config, "unwanted")
        return gains, table, attributes, cached(), len(seen), left, default is MISSING
    """)
    assert warm(own.look) == ([1, 1, None], {"x": [1]}, (0, True), 1, 1, 1, True)
    own.gain_a, own.gain_c, own.Config.offset = 2, 3, 4
    own.table["x"].append(5)
    del own.gain_b, own.Config.unwanted
    for _ in range(2):
        assert warm(own.look) == ([2, None, 3], {"x": [1, 5]}, (4, False), 2, 1, 1, True)


def test_edits_count_once_the_caller_has_loaded_them(warm):
    text = """
    def twice(function):
        return lambda: 2 * function()

    @twice
    def fit_a():
        return {0}

    class Model:
        @staticmethod
        def fit():
            return {0}
    """
    own, kind = module(text.format(1)), "a"

    def hook():
        import own as found

        return getattr(found, f"fit_{kind}")(), found.Model.fit()

    assert warm(hook) == (2, 1)
    module(text.format(20))
    assert warm(hook) == hook() == (2, 1)
    importlib.reload(own)
    assert warm(hook) == (40, 20)
    own.fit_a = lambda: 7
    assert warm(hook) == (7, 20)
    del sys.modules["own"]
    Path("own.py").write_text(textwrap.dedent(text.format(300)))
    assert warm(hook) == hook() == (600, 300)


def test_an_ordinary_module_is_imported_once(warm):
    own = module("""
    import collections, contextlib, ctypes, dataclasses, enum, functools, logging, threading
    import numpy as np
    with open("imports", "a") as file:
        file.write("x")
    LOG, LOCK, LIBC = logging.getLogger("own"), threading.Lock(), ctypes.CDLL("libc.so.6")
    Point, Mode = collections.namedtuple("Point", "x y"), enum.Enum("Mode", "A B")
    FLAT, GAIN, BY_NAME = np.ones(200_000), 1, {"gain": lambda: GAIN}

    @dataclasses.dataclass
    class Model:
        terms: list = dataclasses.field(default_factory=list)

    @functools.singledispatch
    def kind(value):
        return 0

    @contextlib.contextmanager
    def locked():
        with LOCK:
            yield LOG.name

    def hook():
        with locked() as name:
            fixed = name, LIBC.abs(-1), Point(1, 2).y, Mode.B.value, Model().terms
        return fixed, FLAT.sum(), BY_NAME["gain"](), kind(1.0)
    """)
    assert own.hook() == warm(own.hook) == warm(own.hook) == (("own", 1, 2, 2, []), 200_000, 1, 0)
    assert Path("imports").read_text() == "xx"
    own.FLAT[0], own.GAIN = 2, 3
    own.kind.register(float, lambda _: 4)
    assert warm(own.hook)[1:] == (200_001, 3, 4)


def test_a_class_that_cannot_be_mended_is_not_used(warm):
    own, name = module("class Model(dict): pass"), "mod"
    module("class Model(list): pass")
    answer = warm(lambda: getattr(own, name.title() + "el")())
    assert isinstance(answer, sw.UsageError) and "own.Model is not the same" in str(answer)


def test_a_scripts_classes_and_computed_globals(warm):
    script = {"__name__": "__main__"}
    text = (
        "class Model: old = 1\ndef hook(): return hasattr(Model, 'old'), globals()['g' + 'a'[:1]]"
    )
    exec(text, script)
    script["ga"] = 2
    assert warm(script["hook"]) == (True, 2)
    del script["Model"].old
    assert warm(script["hook"]) == (False, 2)


def test_compiled_code_is_kept_until_a_global_in_it_changes(warm):
    text = """
    import numba
    GAIN = 1

    @numba.njit
    def scaled():
        return GAIN

    def hook():
        return len(scaled.signatures), scaled()
    """
    script = {"__name__": "__main__"}
    exec(textwrap.dedent(text), script)
    for namespace in (vars(module(text)), script):
        hook = namespace["hook"]
        assert [warm(hook), warm(hook)] == [(0, 1), (1, 1)]
        namespace["GAIN"] = 2
        assert [warm(hook), warm(hook)] == [(0, 2), (1, 2)]


def test_without_workers_nothing_is_remembered_either():
    own = module("""
    import functools, numba
    GAIN = 1
    cached = functools.cache(lambda: GAIN)
    inner = numba.njit(lambda: GAIN)
    outer = numba.njit(lambda: inner())
    hook = lambda _: [cached(), outer()]
    """)

    def mapped():
        return sw.map(own.hook, np.ones((1, 1)), "out.h5", workers=0, overwrite=True)["result"][0]

    assert own.hook(None) == [1, 1]
    own.GAIN = 2
    assert mapped().tolist() == [2, 2]
    [compiled] = own.outer.overloads.values()
    assert mapped().tolist() == [2, 2]
    assert next(iter(own.outer.overloads.values())) is compiled


def test_the_process_is_set_up_as_the_callers(warm, monkeypatch):
    def hook():
        mask, variables = os.umask(0), [os.getenv(it) for it in ("GAIN", "OMP_NUM_THREADS")]
        found = os.getcwd(), mask, variables, sys.path[0]
        os.environ["GAIN"] = "left behind"
        os.chdir("/")
        return found

    os.mkdir("inner")
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    before = os.umask(0o027)
    try:
        assert warm(hook) == (os.getcwd(), 0o027, [None, "1"], os.getcwd())
        monkeypatch.setenv("GAIN", "2")
        monkeypatch.chdir("inner")
        monkeypatch.syspath_prepend(os.getcwd())
        assert warm(hook) == (os.getcwd(), 0o027, ["2", "1"], os.getcwd())
    finally:
        os.umask(before)


def test_libraries_get_their_settings_also_if_the_hook_imports_them(warm):
    import pandas as pd
    import xarray as xr
    import zarr

    def hook():
        import pandas as pd
        import xarray as xr
        import zarr

        try:
            warnings.warn("slow", pd.errors.PerformanceWarning, stacklevel=1)
            has_raised = False
        except Warning:
            has_raised = True
        options = xr.get_options()["arithmetic_join"], pd.get_option("display.precision")
        of_zarr = zarr.config.get("array.order"), zarr.config.get("added", None)
        of_thread = np.geterr()["divide"], decimal.getcontext().prec, str(np.array([1 / 3]))
        return has_raised, options, of_zarr, of_thread

    warnings.simplefilter("ignore")
    with contextlib.ExitStack() as settings:
        for setting in [
            warnings.catch_warnings(action="error", category=pd.errors.PerformanceWarning),
            xr.set_options(arithmetic_join="outer"),
            pd.option_context("display.precision", 2),
            zarr.config.set({"array.order": "F", "added": 1}),
            np.errstate(divide="raise"),
            np.printoptions(precision=2),
            decimal.localcontext(prec=5),
        ]:
            settings.enter_context(setting)
        assert warm(hook) == (True, ("outer", 2), ("F", 1), ("raise", 5, "[0.33]"))
    assert warm(hook) == hook()


def test_a_library_that_the_caller_has_imported_warns_no_more(warm, monkeypatch):
    Path("noisy.py").write_text("import warnings; warnings.warn('old')")
    # Without a file it is nobody's own, so a worker imports it only when the hook does.
    monkeypatch.setitem(sys.modules, "noisy", type(sys)("noisy"))

    def hook():
        import noisy

        return noisy.__name__

    with warnings.catch_warnings(action="error"):
        assert warm(hook) == hook() == "noisy"


def test_no_library_is_imported_for_its_settings():
    script = """
    import warnings, scipy.special
    warnings.simplefilter("error", scipy.special.SpecialFunctionWarning)
    r = sw.map(lambda _: "scipy" in sys.modules, np.ones((1, 1)), "out.h5", workers=1)
    print(r["result"][0])
    """
    assert run(script).stdout == "False\n"


def test_a_module_may_be_found_by_a_computed_name():
    Path("gains_a.py").write_text("GAIN = 1")
    script = """
    import gains_a, importlib
    gains_a.GAIN, detector = 2, "a"
    gain = lambda _: importlib.import_module(f"gains_{detector}").GAIN
    print(sw.map(gain, np.ones((1, 1)), "out.h5", workers=1)["result"][0])
    """
    assert run(script).stdout == "2\n"


def test_a_hooks_threads_have_the_callers_settings_and_arrays_their_attributes(workers):
    import scipy.special

    class Dark(np.ndarray):
        exposure = 1

    class Flat(np.ma.MaskedArray):
        exposure = 1

    dark, flat = np.ones(2).view(Dark), Flat([1, 2], mask=[0, 1])
    dark.exposure, flat.exposure = 10, 20

    def hook(_):
        modes = np.geterr()["over"], scipy.special.geterr()["domain"]
        return [*(it == "raise" for it in modes), dark.exposure, flat.exposure, flat.sum()]

    with np.errstate(over="raise"), scipy.special.errstate(domain="raise"):
        result = sw.map(hook, np.ones((6, 1)), "out.h5", workers=workers, unit_size=1)
    assert_array_equal(result["result"], [[1, 1, 10, 20, 1]] * 6)


def test_each_task_of_a_runner_has_the_state_of_its_submission(monkeypatch):
    own = module("""
    import os, numpy as np
    GAIN = 0
    def look(_):
        return GAIN, os.getenv("MODE"), np.geterr()["over"]
    """)
    futures, expected = [], []
    with sw.Runner(3) as runner:
        for own.GAIN, mode, count in [(1, "raise", 200), (2, "ignore", 1), (3, "warn", 200)]:
            monkeypatch.setenv("MODE", mode)
            with np.errstate(over=mode):
                futures += runner.map(own.look, [futures[:1]] * count)
            expected += [(own.GAIN, mode, mode)] * count
        assert runner.gather(futures) == expected
        module("def look(_): return 'edited'")
        importlib.reload(own)
        assert runner.gather(runner.map(own.look, range(9))) == ["edited"] * 9
