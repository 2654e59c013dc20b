"""Runs the commands in the pages of docs/, and follows their links.

The convention: a block fenced as ```console is run. In it, a line that starts with "$ " is a
command, which goes on over further lines while a line ends in a backslash. Other lines show output,
and are not checked. A block fenced as ```sh is for commands that cannot run here, and never runs.

A page's commands run in order in one bash, in a folder of their own that holds the demo's map at
a coarser step, xrf-map.nxs, with `shardwise`, the example programs and this `python` on PATH. Each
must exit with 0; one that is meant to fail ends in a comment with its status, such as "# exits 75".
$CHECKOUT is the repository. On the pages of WITH_PYTHON, the Python blocks then run as one script.
"""

import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import h5py
import numpy as np
import pytest
from launch import BUILD, OPEN_MPI_SETTINGS, ROOT
from oracles import xr

BLOCK = re.compile(r"^ *```console\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)", re.MULTILINE)
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [page for page in MANUAL if BLOCK.search(page.read_text())]
PYTHON = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
WITH_PYTHON = {"start.md", "climate.md", "eels.md", "4d-stem.md", "troubleshooting.md"}
FENCED = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)


def run_page(text):
    script = f"set -o pipefail\nCHECKOUT={shlex.quote(str(ROOT))}\n"
    for block in BLOCK.findall(text):
        commands = COMMAND.findall(textwrap.dedent(block))
        assert commands, f"a console block has no line that starts with '$ ':\n{block}"
        for command in commands:
            status = re.search(r"# exits (\d+)$", command)
            script += f"{command}\n[[ $? == {status[1] if status else 0} ]] || exit 1\n"
    folders = [BUILD, BUILD / "examples", Path(sys.executable).parent, os.environ["PATH"]]
    return subprocess.run(
        ["timeout", "--kill-after=5", "600", "bash", "--verbose", "-c", script],
        env={**OPEN_MPI_SETTINGS, **os.environ, "PATH": ":".join(map(str, folders))},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


@pytest.fixture
def coarse_map(in_own_folder, monkeypatch):
    """Every sixth row and column: a debug build takes most of a minute over the whole map."""
    monkeypatch.syspath_prepend(ROOT / "scripts")
    import make_xrf_map

    weights = make_xrf_map.specimen(np.random.default_rng(0))[::6, ::6]
    monkeypatch.setattr(make_xrf_map, "specimen", lambda _: weights)
    monkeypatch.setattr(make_xrf_map, "ROWS", weights.shape[0])
    monkeypatch.setattr(make_xrf_map, "COLUMNS", weights.shape[1])
    monkeypatch.setattr(sys, "argv", ["make_xrf_map.py", "xrf-map.nxs"])
    make_xrf_map.main()


def check_tutorial():
    with h5py.File("xrf-map.nxs") as source, h5py.File("elements.h5") as fit:
        truth, found = source["entry/truth/weights"][()], fit["results/weights"][()]
    for line in range(truth.shape[-1]):
        assert np.corrcoef(truth[..., line].ravel(), found[..., line].ravel())[0, 1] > 0.95
    assert Path("elements.png").read_bytes().startswith(b"\x89PNG")


def count(pattern):
    return len(list(Path().glob(pattern)))


def check_stem():
    with h5py.File("stem.h5") as file:
        (bright, dark), centre = file["results/intensity"][10, :].T, file["results/com_centre"][10]
    assert bright[12] < 0.6 * bright[0] and dark[12] > 50 * dark[0]
    assert centre[15, 1] - centre[9, 1] > 0.5
    with h5py.File("strain.h5") as file:
        found = np.array([file["results"][it] for it in ("exx", "eyy", "exy")])
    found[0, :, 8:] -= 0.02
    assert abs(found).max() < 0.004
    assert count("*.png") == 4


def check_tomography():
    from make_recipe_data import absorbance

    with h5py.File("absorbance.h5") as file:
        found = file["results/data"]
        assert found.chunks == (90, 1, 32)
        np.testing.assert_allclose(
            found, absorbance().reshape(90, 16, 2, 32, 2).sum((2, 4)), atol=0.3
        )
    assert (count("*.png"), count("sinogram_*")) == (1, 16)


def check_powder():
    with h5py.File("profiles_heating_3.h5") as file:
        profile = file["results/profile"][...]
    assert 20 + profile[[0, -1], 20:].argmax(1) + 0.5 == pytest.approx([25, 37], abs=0.5)
    assert profile.max() < 110
    assert count("*.png") == 1


def check_climate():
    with h5py.File("climate.h5") as file:
        mean, times = file["results/mean"][...], file["results/sum_map"].dims[0][0][...]
    assert np.isnan(mean).sum() == 24 and mean[12].mean() == pytest.approx(300, abs=0.1)
    assert times[[0, 12]].tolist() == [15, 380]
    sst = xr.concat([xr.load_dataarray(it) for it in sorted(Path().glob("sst_*.nc"))], "time")
    expected = sst.groupby("time.month") - sst.groupby("time.month").mean()
    with h5py.File("anomalies.h5") as file:
        np.testing.assert_allclose(file["results/result"], expected, atol=1e-9)
    assert (sst.sizes["time"], count("*.png")) == (36, 4)


def check_eels():
    from make_recipe_data import eels_spectra

    truth = np.moveaxis(eels_spectra(), 0, -1)
    with h5py.File("denoised.h5") as denoised, h5py.File("iron.h5") as iron:
        assert np.std(denoised["results/result"] - truth) < 0.2 * np.sqrt(truth.mean())
        # The noise in one position's counts limits this to about 0.95.
        assert np.corrcoef(np.ravel(iron["results/result"]), truth[..., 105].ravel())[0, 1] > 0.94
    assert count("*.png") == 3


def check_shift():
    from make_recipe_data import absorbance

    for number, done in [(1, 90), (2, 45), (3, 90)]:
        with h5py.File(f"out/scan_{number}.h5") as file:
            found = file["results/data"][...]
        np.testing.assert_allclose(found[:done], absorbance()[:done], atol=0.2)
        assert np.isnan(found[done:]).all()
    assert "stopped-early" in Path("shift.csv").read_text()


def check_start():
    with h5py.File("peaks.h5") as peaks, h5py.File("sums.h5") as sums:
        assert np.array_equal(peaks["results/result"], np.full((20, 30), 42))
        assert np.array_equal(sums["results/map"], np.load("counts.npy").sum(2))


def check_retry():
    with h5py.File("ratios.h5") as file:
        assert file["results/result"][...].tolist() == [2, 3, 3]


CHECKS = {
    "start.md": check_start,
    "tutorial.md": check_tutorial,
    "4d-stem.md": check_stem,
    "tomography.md": check_tomography,
    "recipes.md": check_powder,
    "climate.md": check_climate,
    "eels.md": check_eels,
    "shift.md": check_shift,
    "troubleshooting.md": check_retry,
}


@pytest.mark.timeout(700)
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_commands_work(page, coarse_map):
    text = page.read_text()
    if page.name in WITH_PYTHON:
        blocks = [it for it in PYTHON.findall(text) if not it.startswith("# Needs Slurm")]
        Path("page.py").write_text("\n".join(blocks))
        text += "\n```console\n$ python page.py\n```\n"
    finished = run_page(text)
    assert finished.returncode == 0, finished.stdout
    if page.name in CHECKS:
        CHECKS[page.name]()


@pytest.mark.parametrize(
    ("commands", "works"),
    [
        ("$ x=1\nsome output\n$ test $x = \\\n  1", True),
        ("$ false\n$ true", False),
        ("$ false | cat", False),
        ("$ shardwise status nothing.h5  # exits 1", True),
        ("$ true  # exits 1", False),
    ],
)
def test_the_convention(commands, works):
    page = f"```sh\n$ false\n```\n\n```console\n{commands}\n```\n"
    assert (run_page(page).returncode == 0) == works


def anchors(page):
    """Those of the headings, as GitHub spells them."""
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def broken_links(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCED.sub("", page.read_text()))
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL], ids=lambda page: page.name
)
def test_a_pages_links_resolve(page):
    assert list(broken_links(page)) == []


def test_broken_links_are_found():
    sound = "[a](a.md) [`b`](#the-b-flag) [c](https://example.org) `[d](d.md)`"
    Path("a.md").write_text(f"# The `b` flag\n{sound} [e](e.md) [f](a.md#f)")
    assert list(broken_links(Path("a.md"))) == ["e.md", "a.md#f"]


def test_the_readme_lists_every_page():
    rows = re.findall(r"^\| \[.*?\]\((docs/.*?)\)", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert sorted(ROOT / row for row in rows) == MANUAL
