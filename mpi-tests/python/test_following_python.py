"""`follow=True`, in lockstep with a writer."""

import base64
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import shardwise as sw
from followed import FRAMES, GrowingScan, ending, results_of_round
from jupyter_client.manager import start_new_kernel
from launch import TIMEOUT
from numpy.testing import assert_array_equal
from user_scripts import assert_same_bits, start, stored, write

SCRIPT = """
def survey(frame):
    return {"dose": frame.sum(), "top": sw.Max(frame), "hot": sw.Ragged(frame[frame > 900])}

r = sw.map(survey, "scan.h5::/data", sys.argv[1], signal_axes=(1, 2), **eval(sys.argv[2]))
print([r.computed, int(r.following)])
"""


def test_a_function_computes_each_frame_once_and_its_results_show_meanwhile(workers):
    options = {"follow": True, "idle": "5m", "workers": workers}
    with ending(start(write(SCRIPT), "out.h5", options)) as started:
        scan, rounds = GrowingScan(), {}
        for count in [3, 21]:
            scan.write_up_to(count)
            rounds[count] = results_of_round(started, count)
        scan.end()
        assert json.loads(started.wait().stdout) == [40, 0]
    for count, results in rounds.items():
        assert "it follows a scan" in repr(results)
        assert_array_equal(results["top"], FRAMES[:count].max(0))
        assert_array_equal(results.to_xarray()["dose"], FRAMES[:count].sum((1, 2)))
        assert_array_equal(results["hot"][2], FRAMES[2][FRAMES[2] > 900])
    start("script.py", "plain.h5", {"workers": 0}).wait()
    assert_same_bits(stored(), stored("plain.h5"))


def test_a_time_limit_before_the_scan_and_an_array_that_cannot_grow():
    early = sw.run("sum", "scan.h5", "out.h5", follow=True, time_limit=0)
    assert (early.state, early.following, early.positions, list(early)) == ("partial", True, 0, [])
    assert "it follows a scan" in early._repr_mimebundle_()["text/plain"]
    with pytest.raises(sw.UsageError, match="follow=True the input is a path"):
        sw.run("sum", np.ones((3, 4)), "out.h5", follow=True)
    assert os.listdir() == []


def test_a_notebooks_picture_refreshes(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("IPYTHONDIR", os.getcwd())
    manager, client = start_new_kernel()
    pictures = set()

    def await_new_picture():
        while True:
            message = client.get_iopub_msg(timeout=TIMEOUT)
            assert message["msg_type"] != "error", message
            picture = message["content"].get("data", {}).get("image/png")
            if message["msg_type"] == "update_display_data" and picture not in {None, *pictures}:
                assert base64.b64decode(picture).startswith(b"\x89PNG")
                return pictures.add(picture)

    try:
        scan = GrowingScan()
        call = "sw.run('sum', 'scan.h5::/data', 'out.h5', signal_axes=(1, 2), follow=True)"
        client.execute(f"import shardwise as sw\nassert {call}.done == 40")
        for count in [5, 15, 25]:
            scan.write_up_to(count)
            await_new_picture()
        scan.end()
        assert client.get_shell_msg(timeout=TIMEOUT)["content"]["status"] == "ok"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
