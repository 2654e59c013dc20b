"""Runs the commands in the pages of docs/.

The convention: a block fenced as ```console is run. In it, a line that starts with "$ " is a
command, which goes on over further lines while a line ends in a backslash. Other lines show output,
and are not checked. A block fenced as ```sh is for commands that cannot run here, and never runs.

A page's commands run in order in one bash, in a folder of their own that holds the demo's map,
xrf-map.nxs, with `shardwise`, the example programs and this `python` on PATH. Each must exit with
0; one that is meant to fail ends in a comment that gives its status, such as "# exits 75".
"""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import h5py
import numpy as np
import pytest
from launch import BUILD, OPEN_MPI_SETTINGS, ROOT

BLOCK = re.compile(r"^ *```console\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)", re.MULTILINE)
PAGES = [page for page in sorted((ROOT / "docs").rglob("*.md")) if BLOCK.search(page.read_text())]


def run_page(text):
    script = "set -o pipefail\n"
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


def check_tutorial():
    with h5py.File("xrf-map.nxs") as source, h5py.File("elements.h5") as fit:
        truth, found = source["entry/truth/weights"][()], fit["results/weights"][()]
    for line in range(truth.shape[-1]):
        assert np.corrcoef(truth[..., line].ravel(), found[..., line].ravel())[0, 1] > 0.95
    assert Path("elements.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.timeout(700)
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_commands_work(page):
    make_map = [sys.executable, ROOT / "scripts" / "make_xrf_map.py", "xrf-map.nxs"]
    subprocess.run(make_map, check=True, timeout=120)
    finished = run_page(page.read_text())
    assert finished.returncode == 0, finished.stdout
    if page.name == "tutorial.md":
        check_tutorial()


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
