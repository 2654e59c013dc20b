"""Zarr and HDF5 over HTTP, from a server on the loopback address that fails in several ways."""

import os
import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fsspec
import numpy as np
import pytest
import shardwise as sw
import xarray
import zarr
from numpy.testing import assert_array_equal

VALUES = np.arange(1, 8 * 6 + 1, dtype="i4").reshape(8, 6)
OPTIONS = {"quiet": True, "unit_size": 1, "workers": 2}


class Handler(SimpleHTTPRequestHandler):
    def do_HEAD(self):
        if self.server.fault == "head" and self.path.endswith("c/5/0"):
            return self.send_error(503)
        super().do_HEAD()

    def do_GET(self):
        self.server.asked.append(self.path)
        fault = self.server.fault if self.path.endswith("c/5/0") else None
        if fault == "once":
            self.server.fault = None
        if fault == "slow":
            time.sleep(1)
        if fault in ("once", "head", "500", "403", "429"):
            return self.send_error(int(fault) if fault.isdigit() else 503)
        if fault == "hung up":
            return None
        if fault in ("short", "empty"):
            self.send_response(200)
            self.send_header("Content-Length", "24" if fault == "short" else "0")
            return self.end_headers()
        if fault == "vanished":
            return self.send_error(404)
        if (wanted := self.headers["Range"]) and os.path.isfile(self.path[1:]):
            first, last = map(int, wanted.removeprefix("bytes=").split("-"))
            part = Path(self.path[1:]).read_bytes()[first : last + 1]
            self.send_response(206)
            self.send_header("Content-Length", str(len(part)))
            self.end_headers()
            return self.wfile.write(part)
        super().do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    array = xarray.DataArray(VALUES, {"t": np.arange(8) * 10}, ("t", "x"), name="v")
    array.to_zarr("v.zarr", encoding={"v": {"chunks": (1, 6), "compressors": None}})
    array.to_netcdf("v.nc")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.fault, server.asked = None, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def remote(server):
    return zarr.open_array(f"{server.url}/v.zarr", path="v", mode="r")


def test_no_failing_reply_reads_as_fill(server, monkeypatch):
    monkeypatch.setattr("shardwise._lazy._SECONDS_BEFORE_RETRIES", (0,))
    for fault in ["500", "403", "hung up", "short", "empty", "vanished"]:
        server.fault, options = fault, {**OPTIONS, "workers": 2 if fault == "vanished" else 0}
        result = sw.run("sum", remote(server), f"{fault}.h5", keep_going=True, **options)
        assert [it.position for it in result.failures] == [(5,)], fault
        assert result["map"][...].tolist() == [*VALUES[:5].sum(1), None, *VALUES[6:].sum(1)]
    server.fault, server.asked = None, []
    result = sw.run("sum", remote(server), "500.h5", retry_failed=True, **OPTIONS)
    assert_array_equal(result["map"], VALUES.sum(1))
    # What is done is read to be compared, and only then what has failed.
    asked = [it[-3:] for it in server.asked if "/v/c/" in it]
    assert asked.index("5/0") == len(asked) - 1 and len(set(asked)) == len(VALUES)


def test_an_error_names_the_reply_and_a_rerun_resumes(server):
    for fault, words in [("429", r"\[5:6, 0:6\].*429"), ("head", "c/5/0.*503")]:
        server.fault = fault
        with pytest.raises(sw.InputError, match=words):
            sw.run("sum", remote(server), "out.h5", **OPTIONS)
    server.fault = "slow"
    result = sw.run("sum", remote(server), "out.h5", **OPTIONS)
    assert result.reused > 0
    assert_array_equal(result["map"], VALUES.sum(1))
    assert list(result.to_xarray().t) == list(range(0, 80, 10))


def test_a_passing_failure_is_tried_again_and_a_changed_chunk_is_noticed(server):
    server.fault = "once"
    os.remove("v.zarr/v/c/2/0")
    expected = np.where(np.arange(8) == 2, 0, VALUES.sum(1))
    for computed in [8, 0]:
        result = sw.run("sum", xarray.open_zarr(f"{server.url}/v.zarr").v, "out.h5", **OPTIONS)
        assert result.computed == computed
        assert_array_equal(result["map"], expected)
    os.utime("v.zarr/v/c/6/0", (0, 0))
    with pytest.raises(sw.RefusedError, match="other contents"):
        sw.run("sum", xarray.open_zarr(f"{server.url}/v.zarr").v, "out.h5", **OPTIONS)


def test_hdf5_over_fsspec(server):
    for computed in [8, 0]:
        with fsspec.open(f"{server.url}/v.nc") as file:
            array = xarray.open_dataarray(file, engine="h5netcdf")
            result = sw.run("sum", array, "out.h5", **OPTIONS)
        assert result.computed == computed and result.to_xarray().input.endswith("(lazy)")
        assert_array_equal(result["map"], VALUES.sum(1))
