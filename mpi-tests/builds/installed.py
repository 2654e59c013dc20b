"""The main job, with the binary that `cargo install` made. scripts/test-builds runs this."""

import subprocess
import sys

import h5py
import numpy as np
from launch import ROOT, run


def test_the_map_is_fitted_alike_alone_and_under_mpirun():
    make_map = [sys.executable, ROOT / "scripts" / "make_xrf_map.py", "map.nxs"]
    subprocess.run(make_map, check=True, timeout=120)
    found = []
    for ranks in [None, 2]:
        # Four rows, since the build is not optimised.
        job = ["map.nxs::/entry/data/counts", "--select", "::16", "--overwrite", "--json"]
        model = ["--model", "map.nxs::/entry/model/matrix"]
        for process, options in [("snip", []), ("xrf-fit", model)]:
            report = run("run", process, *job, *options, "-o", f"{process}.h5", ranks=ranks).json
            assert len(report["ranks"]) == (ranks or 1)
        with h5py.File("snip.h5") as snip, h5py.File("xrf-fit.h5") as fit:
            found.append((snip["results/background"][()], fit["results/weights"][()]))
    np.testing.assert_equal(*found)
    background, weights = found[0]
    with h5py.File("map.nxs") as source:
        counts, truth = source["entry/data/counts"][::16], source["entry/truth/weights"][::16]
    assert 0 < background.sum() < counts.sum()
    assert np.corrcoef(truth.ravel(), weights.ravel())[0, 1] > 0.95
