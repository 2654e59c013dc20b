"""The wheel as a user gets it, and the code of the manual."""

import inspect
import os
import re
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest
import shardwise as sw
from launch import ROOT, TIMEOUT
from user_scripts import numbered, run, save, start, stored

BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def test_in_a_fresh_environment_with_no_hdf5_or_mpi():
    built = next((ROOT / "target" / "wheel-dev").glob("*.whl"), None)
    venv.create("fresh", with_pip=True)
    pip = ["fresh/bin/pip", "install", "--quiet", os.environ.get("SHARDWISE_WHEEL", built)]
    subprocess.run(pip, check=True, timeout=30 * TIMEOUT)
    [library] = Path("fresh").glob("lib/*/site-packages/shardwise/_native.abi3.so")
    needed = subprocess.check_output(["ldd", library], text=True)
    assert not re.search("hdf5|mpi|python", needed), needed
    # glibc ends a daemon thread with this unwinder, and a second one would crash it.
    assert "libgcc_s" in needed, needed
    assert library.with_name("py.typed").exists() and library.with_name("_native.pyi").exists()

    values = numbered(6, 3)
    options = {"env": {"PATH": ""}, "check": True, "timeout": TIMEOUT}
    script = (
        "import shardwise as sw; sw.map(lambda row: row * 2, 'scan.h5', 'twice.h5')['result'][0]"
    )
    subprocess.run(["fresh/bin/python", "-c", script], **options)
    command = ["fresh/bin/shardwise", "run", "copy", "twice.h5::/results/result", "-o", "out.h5"]
    subprocess.run(command, **options)
    np.testing.assert_array_equal(stored()["data"], values * 2)


def test_xarray_finds_the_engine_and_loads_little_for_it():
    sw.run("copy", np.arange(6).reshape(2, 3), "out.h5")
    script = """
        import xarray
        assert "shardwise" in xarray.backends.list_engines()
        loaded = {it for it in sys.modules if it.startswith("shardwise.")}
        names = ["_native", "_xarray_backend", "_xarray_opening"]
        assert loaded == {f"shardwise.{it}" for it in names}, loaded
        assert xarray.open_dataset("out.h5", engine="shardwise")["data"].sum() == 15
    """
    run(script)


def test_the_import_loads_no_library_and_every_name_is_documented():
    script = "import sys, shardwise; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], timeout=TIMEOUT) == b"False\n"
    for name in set(dir(sw)) - {"__version__"}:
        value = getattr(sw, name)
        methods = [it for n, it in vars(value).items() if inspect.isfunction(it) and n[0] != "_"]
        assert all(it.__doc__ for it in [value, *methods]), name


@pytest.mark.parametrize(
    ("page", "output", "done"),
    [
        ("README.md", "com.h5", 20),
        ("docs/python.md", "trend.h5", 24),
        ("docs/python-reference.md", "com.h5", 20),
    ],
)
def test_a_pages_python_runs(page, output, done):
    frames = np.random.default_rng(0).poisson(9, (4, 5, 16, 16)).astype("u2")
    save(frames)
    save(np.ones((16, 16)), "dark.h5")
    blocks = BLOCK.findall((ROOT / page).read_text())
    Path("page.py").write_text("\n".join(it for it in blocks if not it.startswith("# Needs Slurm")))
    start("page.py").wait()
    assert sw.open(output).done == done
