"""In a real Jupyter kernel."""

import base64
import os
import sys
from pathlib import Path

import nbformat
import pytest
import shardwise as sw
from jupyter_client.manager import start_new_kernel
from launch import ROOT, TIMEOUT, descendants, is_alive, wait_until
from nbclient import NotebookClient
from numpy.testing import assert_array_equal
from user_scripts import numbered, stored


@pytest.fixture(autouse=True)
def own_kernel(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("IPYTHONDIR", os.getcwd())


def test_the_example_shows_a_bar_and_a_picture():
    notebook = nbformat.read(ROOT / "examples" / "peaks.ipynb", as_version=4)
    NotebookClient(notebook, timeout=TIMEOUT).execute()
    _, fit, last = (cell.outputs for cell in notebook.cells if cell.cell_type == "code")
    bar, result = (output.data for output in fit if "data" in output)
    assert '<progress value="768" max="768">' in bar["text/html"]
    assert base64.b64decode(result["image/png"]).startswith(b"\x89PNG")
    assert "centre: float64" in result["text/plain"]
    assert float(last[0].text) < 0.05 and "image/png" in last[1].data


def printed_beside_pictures(name):
    """The last two cells each end in a picture, and the first of them prints some words."""
    notebook = nbformat.read(ROOT / "examples" / f"{name}.ipynb", as_version=4)
    NotebookClient(notebook, timeout=TIMEOUT).execute()
    cells = [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]
    for outputs in cells[-2:]:
        assert base64.b64decode(outputs[-1].data["image/png"]).startswith(b"\x89PNG")
    printed = "".join(it.text for it in cells[-2] if it.get("name") == "stdout")
    return printed.splitlines()[-1].split()


def test_ten_years_of_climate():
    error, on_land = printed_beside_pictures("climate")
    assert float(error) < 0.08 and int(on_land) == 44


def test_an_eels_map():
    error, units = printed_beside_pictures("eels")
    assert float(error) < 0.2 and units == "nm"


def test_an_interrupt_an_edit_and_a_traceback():
    numbered(400, 2)
    manager, client = start_new_kernel()

    def run(code):
        reply = client.execute_interactive(code, timeout=TIMEOUT, output_hook=lambda _: None)
        return reply["content"]

    call = "result = sw.map(hook, 'scan.h5', 'out.h5', workers=2, checkpoint_interval=0)"
    define = "def hook(row):\n    time.sleep(0 if os.path.exists('hurry') else 0.3)\n    return {}"
    try:
        run("import os, time, shardwise as sw\ngain = 2\n" + define.format("row * gain"))
        client.execute(call)
        wait_until(lambda: os.path.exists("out.h5.shards/manifest.json") and sw.open("out.h5").done)
        manager.interrupt_kernel()
        assert client.get_shell_msg(timeout=30)["content"]["ename"] == "KeyboardInterrupt"
        assert list(descendants(manager.provisioner.pid)) == []
        Path("hurry").touch()
        pending = sw.open("out.h5").pending
        assert run(f"{call}\nassert result.computed == {pending} < 400")["status"] == "ok"
        assert "'global gain' was 2 and is now 3" in run(f"gain = 3\n{call}")["evalue"]
        run(define.format("row['gain']"))
        assert "return row['gain']" in run(call.replace("out.h5", "other.h5"))["evalue"]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_warm_workers_through_an_edit_a_reload_an_interrupt_and_a_restart(monkeypatch):
    # The kernel shows what other processes print only if it does not see this.
    monkeypatch.delenv("PYTEST_CURRENT_TEST")
    values, shown = numbered(4, 2), []
    manager, client = start_new_kernel()

    def show(message):
        shown.append(message["content"].get("text", ""))

    def run(code):
        return client.execute_interactive(code, timeout=TIMEOUT, output_hook=show)["content"]

    def mapped(output, hook="helper.hook"):
        reply = run(f"r = sw.map({hook}, 'scan.h5', '{output}', workers=1)")
        assert reply["status"] == "ok", reply
        return stored(output)["result"]

    def workers():
        return list(descendants(manager.provisioner.pid))

    imports = "import importlib, helper, shardwise as sw"
    try:
        Path("helper.py").write_text("def hook(row):\n    return row * 2")
        run(imports)
        assert_array_equal(mapped("first.h5"), values * 2)
        [warm] = workers()
        manager.interrupt_kernel()
        mapped("printed.h5", "lambda row: print('from a hook') or 1")
        wait_until(lambda: run("") and "from a hook" in "".join(shown))
        assert workers() == [warm]

        Path("helper.py").write_text("def hook(row):\n    return row * 30")
        run("importlib.reload(helper)")
        assert run("sw.map(helper.hook, 'scan.h5', 'first.h5')")["ename"] == "RefusedError"
        assert_array_equal(mapped("second.h5"), values * 30)

        before = workers()
        manager.restart_kernel(now=True)
        wait_until(lambda: not any(map(is_alive, before)), 10)
        client.wait_for_ready(TIMEOUT)
        run(imports)
        assert_array_equal(mapped("second.h5"), values * 30)
        assert run("assert r.computed == 0")["status"] == "ok"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
