import signal

import pytest
from launch import RANK_COUNTS

# A shell starts background jobs with SIGINT ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Most of the suite's time goes on starting thousands of tiny jobs. These save about a tenth.
QUICK_STARTS = {
    # Keep the memory that libhdf5 frees with each file, and needs again for the next.
    "GLIBC_TUNABLES": "glibc.malloc.trim_threshold=268435456:glibc.malloc.mmap_threshold=16777216",
    # Spare the launcher its survey of devices, and the ranks the plug-ins that they never use.
    "HWLOC_PLUGINS_PATH": "/nonexistent",
    "HWLOC_COMPONENTS": "-x86,-linuxio",
    "PMIX_MCA_gds": "hash",
    "OMPI_MCA_coll": "basic,libnbc,self",
    "OMPI_MCA_osc": "sm",
}


@pytest.fixture(autouse=True)
def quick_starts(request, monkeypatch):
    """Tests of memory or under Slurm get what a user gets."""
    if not request.node.get_closest_marker("measures_memory") and "slurm" not in request.path.name:
        for name, value in QUICK_STARTS.items():
            monkeypatch.setenv(name, value)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=[None, *RANK_COUNTS], ids=lambda n: f"{n}-ranks" if n else "alone")
def ranks(request):
    return request.param
