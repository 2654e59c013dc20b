"""An error shows the user's frames and none of the package's."""

import re

import numpy as np
import pytest
import shardwise as sw
from user_scripts import run

CELLS = """
def inner(row):
    return row["gain"]

def call(hook, output="out.h5"):
    return sw.map(hook, np.ones((2, 2)), output, workers=WORKERS, quiet=True)
"""
IN_IPYTHON = """
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
shell.run_cell(f"import numpy as np, shardwise as sw\\nWORKERS = 0\\n{CELLS}\\n_ = call(np.sum)")
shell.run_cell("sw.map(np.max, np.ones((2, 2)), 'out.h5', workers=0)")
print("NEXT")
shell.run_cell("call(lambda row: inner(row), 'other.h5')")
"""


def test_a_refusal_in_a_script_is_the_users_frames_and_the_message():
    ended = run(f"WORKERS = 0{CELLS}call(np.sum)\ncall(np.max)", status=1)
    assert re.findall(r'File ".*/(.*)", line \d+, in (.*)', ended.stderr) == [
        ("script.py", "<module>"),
        ("script.py", "call"),
    ]
    assert re.search(r"\nshardwise.RefusedError: .* overwrite=True .*\n$", ended.stderr)


def test_a_hooks_exception_keeps_its_frames(workers):
    ended = run(f"WORKERS = {workers}{CELLS}call(lambda row: inner(row))", status=1)
    frames = re.findall(r'File ".*/(.*)", line \d+, in (.*)', ended.stderr)
    assert sorted(frames) == [("script.py", it) for it in ("<lambda>", "<module>", "call", "inner")]


def test_ipython_shows_a_refusal_in_one_line(monkeypatch, tmp_path):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shown = run(f"CELLS = {CELLS!r}{IN_IPYTHON}").stdout
    refusal, failure = re.sub(r"\x1b\[\d+m", "", shown).split("NEXT\n")
    assert re.fullmatch(r"RefusedError: out.h5 holds another job: .* overwrite=True .*\n", refusal)
    frames = re.findall(r'File ".*", line \d+, in (.*)', failure)
    assert frames == ["<lambda>", "inner", "call"]
    assert 'return row["gain"]' in failure and "HookError: position" in failure


def test_the_store_and_results_raise_as_briefly():
    result = sw.map(np.sum, np.ones((2, 2)), "out.h5", workers=0)["result"]
    for call in [lambda: sw.Store("none.h5"), lambda: sw.open("none"), lambda: result.export("x")]:
        with pytest.raises(sw.Error) as raised:
            call()
        assert {it.path.name for it in raised.traceback} == {"test_short_errors.py"}
