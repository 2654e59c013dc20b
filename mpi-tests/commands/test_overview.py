"""`status` of many jobs."""

import csv
import io
import os
import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import trial
from launch import run, wait_until

OUT = "out/{}.h5"
ROWS = ["rows", "--each", "--unit-size=4", *trial.IN_ORDER]


def write(name, positions=8, written=None):
    with h5py.File(name, "w") as file:
        data = file.create_dataset("data", (positions, 3), "f8", chunks=(1, 3))
        data[:written] = 1


def jobs(*names, status=None):
    done = run("status", *(names or ["out/*.h5"]), "--json", status=status)
    assert done.json["exit_status"] == done.status
    return {job["output"]: job for job in done.json["jobs"]}


def states(*names, status=None):
    return [job["state"] for job in jobs(*names, status=status).values()]


def test_a_launch_is_seen_while_it_runs_after_a_kill_and_at_its_end():
    # The largest is taken first, and is held in its last unit.
    write("scan_1.h5", positions=12)
    write("scan_2.h5", written=4)
    write("scan_10.h5")
    Path("scan_3.h5").write_text("no HDF5")
    running = trial.start(*ROWS, "scan_*.h5", out=OUT, hold=[8])
    try:
        wait_until(lambda: any(8 in positions for _, positions in trial.calls()))
        assert states(status=75) == ["running", "waiting", "waiting", "waiting"]
        assert not list(Path("out").glob("*.h5"))
    finally:
        running.kill()
    assert states(status=75) == ["interrupted", "waiting", "waiting", "waiting"]
    assert "is waiting" in run("status", "out/scan_2.h5", status=1).stderr

    trial.run(*ROWS, "scan_*.h5", out=OUT, fail=[11], status=1)
    found = jobs(status=1)
    assert list(found) == [f"out/scan_{number}.h5" for number in (1, 2, 3, 10)]
    first, short, broken, whole = found.values()
    assert (first["state"], first["done"], first["failed"]) == ("complete-with-failures", 11, 1)
    assert (short["state"], short["done"], short["masked"]) == ("stopped-early", 4, 4)
    assert (broken["state"], broken["done"]) == ("failed", None) and "scan_3.h5" in broken["reason"]
    assert (whole["state"], whole["reason"]) == ("complete", None)
    assert all(Path(it["input"].split("::")[0]).is_file() for it in found.values())
    assert broken["reason"] in run("status", "out/scan_3.h5", status=1).stderr
    assert len(os.listdir("out/.shardwise-launches")) == 1

    *_, row, _, tally = run("status", OUT, status=1).stdout.splitlines()
    assert row.split()[:3] == ["out/scan_3.h5", "failed", "-"] and row.endswith(broken["reason"])
    assert tally == "4 job(s): 1 complete, 1 stopped early, 1 complete with failures, 1 failed"
    # A shell gives the folders of shards too, and whatever else is there.
    Path("out/picture.png").touch()
    shutil.copy("scan_1.h5", "out/raw.h5")
    expanded = [it for it in Path("out").iterdir() if not it.name.startswith(".")]
    assert states(*expanded, status=3) == [it["state"] for it in (first, short, whole)]
    os.rename("out", "moved")
    assert states("./moved/scan_?.h5", status=1)[2] == "failed"
    os.rename("moved", "out")

    # Any run that gets further ends the failure.
    write("scan_3.h5")
    run("run", "sum", "scan_3.h5", "-o", "out/scan_3.h5", "--delete-shards")
    assert states("out/scan_3*", "out/scan_2.h5", status=0) == ["stopped-early", "complete"]
    run("run", "sum", "scan_1?.h5", "--each", "-o", OUT, "--overwrite", "--time-limit=0", status=75)
    assert states("out/scan_1?.h5", status=75) == ["waiting"]
    trial.run(*ROWS, "scan_1?.h5", out=OUT)
    assert not Path("out/.shardwise-launches").exists()

    os.truncate("out/scan_3.h5", 100)
    assert states("out/scan_3*", status=1) == ["failed"]
    assert "no job matches" in run("status", "none/*.h5", status=1).stderr
    assert "is no output" in run("status", "scan_1*.h5", status=1).stderr


def test_a_refused_job_has_failed_in_a_folder_of_its_own():
    write("a.h5")
    write("b.h5")
    job = ["run", "sum", "?.h5", "--each", "-o", "out/{}/sum.zarr"]
    run(*job)
    write("b.h5", positions=9)
    assert "the input" in jobs("out/*/sum.zarr", status=0)["out/b/sum.zarr"]["reason"]
    run(*job, status=1)
    assert states("*/*/sum.zarr", status=1) == ["complete", "failed"]
    # A mistake in the command is no failure of any job.
    run(*job, "--threads=0", status=2)
    assert states("out/*/sum.zarr", status=1) == ["complete", "failed"]
    run(*job, "--update")
    assert [it["done"] for it in jobs("out/*/sum.zarr", status=0).values()] == [8, 9]


def test_names_stay_text():
    os.mkdir("in")
    names = [
        "=1+1",
        "+1",
        "-2",
        "@x",
        "a,b",
        'a"b',
        "a;=b",
        "a\nb",
        "\t=1",
        "a\x1b[2Jb",
        "a\u202eb",
    ]
    for name in names:
        Path(f"in/{name}.npy").write_text("no array")
    np.save("in/=1+1.npy", np.ones((2, 2)))
    launch = run("run", "sum", "in/*.npy", "--each", "-o", "{}.h5", status=1).stdout
    assert sorted(jobs("*.h5", status=1)) == sorted(f"{name}.h5" for name in names)

    table, text = (run("status", "*.h5", *it, status=1).stdout for it in ([], ["--csv"]))
    assert (len(launch.splitlines()), len(table.splitlines())) == (len(names) + 1, len(names) + 2)
    assert not re.search("[\t\x1b\u202e]", launch + table + text)
    rows = list(csv.DictReader(io.StringIO(text)))
    assert not any(re.match(r"\s*[-=+@]", cell) for row in rows for cell in row.values())
    by_name = {os.path.normpath(row["output"]): row for row in rows}
    assert len(rows) == len(names) and {f"{name}.h5" for name in names[:8]} < set(by_name)
    assert (by_name["=1+1.h5"]["state"], by_name["=1+1.h5"]["done"]) == ("complete", "2")
    assert '"a;=b.h5"' in text
