"""These tests use the package as it is installed from its wheel, which scripts/test does."""

import os

import pytest
import shardwise as sw
from launch import OPEN_MPI_SETTINGS, descendants


@pytest.fixture(autouse=True)
def no_worker_is_left(monkeypatch):
    for name, value in OPEN_MPI_SETTINGS.items():
        monkeypatch.setenv(name, value)
    before = set(descendants(os.getpid()))
    yield
    # This ends only idle workers, so one that a call has lost track of is still found.
    sw.end_workers()
    assert set(descendants(os.getpid())) <= before


@pytest.fixture(params=[0, 2], ids=["in-the-caller", "two-workers"])
def workers(request):
    return request.param
