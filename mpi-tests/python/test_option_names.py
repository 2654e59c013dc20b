"""A message names an option as its reader writes it, and leaves the user's own words alone."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import shardwise as sw
from launch import TIMEOUT

DATA = np.arange(12.0).reshape(4, 3)
OWN_WORDS = "try (--mask) or --overwrite, and another output with -o"
SCRIPT = """
import shardwise as sw

class Nothing(sw.Process):
    def setup(self, plan):
        plan.positions(), plan.output("zero", ())

    def unit_computation(self, unit):
        pass

if __name__ == "__main__":
    Nothing.main()
"""


@pytest.fixture(autouse=True)
def files():
    np.save("in.npy", DATA)


def command(*words, program=("-m", "shardwise")):
    words = [sys.executable, *program, *words]
    return subprocess.run(words, capture_output=True, text=True, timeout=TIMEOUT, check=False)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_file_named_as_a_flag_keeps_its_name(workers):
    sw.run("sum", "in.npy", "--overwrite")
    with pytest.raises(sw.RefusedError, match=r"^--overwrite holds .* pass overwrite=True to"):
        sw.run("stats", "in.npy", "--overwrite", workers=workers)
    refusal = command("run", "stats", "in.npy", "--output=--overwrite").stderr
    assert "error: --overwrite holds" in refusal and "pass --overwrite to" in refusal


@pytest.mark.parametrize("kind", [ValueError, sw.InputError])
def test_a_hooks_words_are_never_rewritten(kind, capfd):
    def hook(row):
        if row[0] == 3:
            raise kind(OWN_WORDS)
        return row[0]

    with pytest.raises(sw.Error) as raised:
        sw.map(hook, "in.npy", "out.h5", workers=1)
    assert OWN_WORDS in str(raised.value)
    sw.map(hook, "in.npy", "out.h5", workers=0, keep_going=True)
    assert OWN_WORDS in capfd.readouterr().err
    [failure] = json.loads(command("status", "out.h5", "--json").stdout)["failures"]
    assert OWN_WORDS in failure["reason"]


def test_notes_name_keywords_and_either_spelling_is_the_same_job(capfd):
    Path("in.npy").rename("a --flags b.npy")
    np.save("flags.npy", DATA == 4)
    sw.run("sum", "a --flags b.npy", "out.h5", invalid=7, flags="flags.npy")
    assert "a --flags b.npy: applying invalid 7, flags\n" in capfd.readouterr().err
    job = ["run", "sum", "a --flags b.npy", "-o", "out.h5", "--flags=flags.npy", "--json"]
    assert json.loads(command(*job, "--invalid=7").stdout)["computed"] == 0
    assert "--invalid 8" in command(*job, "--invalid=8").stderr


def test_a_scripts_workers_name_flags():
    Path("nothing.py").write_text(SCRIPT)
    refusal = command("run", "in.npy", "-o", "out.h5", "--signal-axes=5", program=["nothing.py"])
    assert "--signal-axes: axis 5" in refusal.stderr


def test_submit_names_keywords():
    with pytest.raises(sw.Error, match=" signal_axes: axis 5"):
        sw.submit("sum", "in.npy", "out.h5", signal_axes=5)
    with pytest.raises(sw.UsageError, match="'0' for 'max_attempts'"):
        sw.submit("sum", "in.npy", "out.h5", slurm={"max_attempts": 0})
