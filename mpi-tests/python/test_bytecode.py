"""Every Python's bytecode is read and sent alike. scripts/test-builds runs this on others."""

import sys
from pathlib import Path

import numpy as np
import pytest
import shardwise as sw
from numpy.testing import assert_array_equal
from shardwise._bytecode import name_uses
from user_scripts import run


def uses_of(body):
    namespace = {}
    exec(f"def hook(self, key, value, memo, table, memo_key):\n global _dark\n {body}", namespace)
    return name_uses(namespace["hook"].__code__)


@pytest.mark.parametrize(
    ("body", "caches", "keys"),
    [
        ("if key not in memo: memo[key] = value", {"memo"}, {"key"}),
        ("if key not in memo: memo[key] = len(value)", {"memo"}, {"key"}),
        ("if key not in memo: memo[key, self] = value", {"memo"}, set()),
        ("if key not in memo: value = memo[key] = len(key)", {"memo"}, {"key"}),
        ("return max(value, memo.setdefault(key, value))", {"memo"}, set()),
        ("if key not in self.cache: self.cache[key] = value", {"cache"}, {"key"}),
        ("if key not in table: table[memo_key] = len(value)", set(), {"memo_key"}),
        ("if key not in table: table[key] = memo", set(), {"key"}),
        ("if key not in table: value = memo; table[0] = 1", set(), set()),
    ],
)
def test_tables(body, caches, keys):
    assert (uses_of(body).caches, uses_of(body).keys) == (caches, keys)


@pytest.mark.parametrize(
    ("body", "lazy"),
    [
        ("if _dark is None: _dark = 1", {"_dark": None}),
        ("if _dark is None: _dark = None", {}),
        ("if self.flat is False: self.flat = value", {"flat": False}),
        ("if self.flat is None: self.flat = False", {}),
        ("if not hasattr(self, 'flat'): self.flat = value", {"flat": ...}),
        ("if getattr(self, 'flat', None) is None: self.flat = value", {"flat": ...}),
    ],
)
def test_what_is_set_once(body, lazy):
    assert uses_of(body).lazy == lazy


def test_names_of_attributes_and_imports():
    assert not uses_of("return getattr(self, 'gain', 0)").computes_attribute_names
    assert uses_of("return getattr(self, key, 0)").computes_attribute_names
    assert uses_of("import a.b; from ..c import d").imports == [("a.b", 0, None), ("c", 2, ("d",))]


def test_constant_slices_reach_the_workers():
    def hook(frame):
        return (lambda it: it[1:, ::-1])(frame[:2])

    frames = np.arange(36).reshape(3, 3, 4)
    result = sw.map(hook, frames, "out.h5", signal_axes=(1, 2), workers=2)
    assert_array_equal(result["result"], frames[:, 1:2, ::-1])


def test_what_is_imported_lazily_counts_and_reaches_the_workers(workers):
    lazy = "lazy " if sys.version_info >= (3, 15) else ""
    script = f"""
        {lazy}import own, xml.dom.minidom
        {lazy}from gains import gain

        def hook(row):
            return own.offset() + gain + xml.dom.minidom.Node.TEXT_NODE if row[0] == 23 else 0

        print(sw.map(hook, np.arange(40)[:, None], "out.h5", workers={workers})["result"][23])
    """
    Path("own.py").write_text(f"{lazy}import darks, wave\noffset = lambda: darks.dark[1:][0]")

    def run_with(gain, dark, **options):
        Path("gains.py").write_text(f"gain = {gain}")
        Path("darks.py").write_text(f"dark = [0, {dark}]")
        return run(script, env={"PYTHONDONTWRITEBYTECODE": "1"}, **options)

    first = run_with(10, 100)
    assert first.stdout == "113\n" and "warning" not in first.stderr
    assert "RefusedError" in run_with(20, 100, status=1).stderr
    assert "RefusedError" in run_with(10, 200, status=1).stderr
