"""`--follow`, in lockstep with a writer. What each format shows of its scan is for reading/."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
import shardwise as sw
from followed import FRAMES, SCAN, GrowingScan, check_equals_plain_run, follower, results_of_round
from job_files import OUT, read, save
from launch import TIMEOUT, run
from numpy.testing import assert_array_equal
from writers import Writer, growing

SUM = ["sum", *SCAN]


def status():
    return run("status", OUT, "--json").json


def check_sums(results, count):
    assert (results.state, results.following, results.positions) == ("partial", True, count)
    assert_array_equal(results["total"], FRAMES[:count].sum(0))
    assert_array_equal(results["map"], FRAMES[:count].sum((1, 2)))


@pytest.mark.parametrize("ranks", [None, 3])
def test_readers_see_each_round_and_the_end_is_a_plain_runs(ranks):
    with follower(*SUM, "--compression=gzip", ranks=ranks) as started:
        assert "waiting for the scan" in started.process.stderr.readline()
        assert "waits for a scan" in run("status", OUT, status=1).stderr
        scan, rounds = GrowingScan(), {}
        for count in [1, 12, 31]:
            scan.write_up_to(count)
            rounds[count] = results_of_round(started, count)
        found = status()
        assert (found["state"], found["following"], found["done"]) == ("partial", True, 31)
        assert found["input_changed"] is None and not OUT.exists()
        assert "it follows a scan" in run("status", OUT).stdout
        picture = run("preview", OUT, "--result=total", "-o", "total.png", "--json").json
        total = FRAMES[:31].sum(0)
        assert picture["panels"][0]["range"] == [total.min(), total.max()]
        assert "another run is writing" in run("run", *SUM, "-o", OUT, "--follow", status=1).stderr
        assert "is merged when" in run("merge", OUT, status=1).stderr
        scan.end()
        report = started.wait().json
    # Each has kept the round in which it was opened.
    for count, results in rounds.items():
        check_sums(results, count)
    assert (report["state"], report["following"], report["stopped_early"]) == (
        "complete",
        False,
        [],
    )
    assert (report["computed"], report["reused"]) == (40, 0) and report["rounds"] >= 4
    assert sum(rank["computed"] for rank in report["ranks"]) == 40
    assert started.stderr.count("scan.h5") == 1 and "warning" not in started.stderr
    check_equals_plain_run(*SUM)
    run("verify", OUT)
    assert run("run", *SUM, "-o", OUT, "--follow", "--json").json["computed"] == 0


def test_frames_that_are_filled_in_late_count_in_the_end():
    with Writer() as writer, follower(*SUM) as started:
        writer.swmr("scan.h5", data=growing(FRAMES, per_chunk=4))
        writer.write("data", FRAMES[:5])
        writer.write("data", FRAMES[7:8], 7)
        results_of_round(started, 8)
        writer.write("data", FRAMES[5:20], 5)
        results_of_round(started, 20)
        writer.close()
        started.wait()
    assert_array_equal(read()["total"], FRAMES[:20].sum(0))
    assert_array_equal(read()["map"], FRAMES[:20].sum((1, 2)))


def test_a_reader_never_meets_half_a_round():
    scan, seen = GrowingScan(), set()
    scan.write_up_to(2)
    with follower(*SUM) as started:
        results_of_round(started, 2)
        for count in [9, 17, 30]:
            scan.write_up_to(count)
            while count not in seen:
                assert started.process.poll() is None
                results = sw.open(OUT)
                assert results.done >= max(seen, default=0)
                check_sums(results, results.done)
                seen.add(results.done)
        scan.end()
        started.wait()


def test_it_goes_on_after_a_signal_a_kill_and_a_time_limit_and_overwrites_once():
    save(OUT, FRAMES)
    assert "Move it away" in run("run", *SUM, "-o", OUT, "--follow", status=1).stderr
    scan = GrowingScan()
    scan.write_up_to(5)
    with follower(*SUM, "--overwrite") as started:
        results_of_round(started, 5)
        scan.write_up_to(10)
        results_of_round(started, 10)
        started.process.send_signal(signal.SIGTERM)
        report = started.wait(75).json
    assert (report["stopped_by"], report["computed"], report["following"]) == ("SIGTERM", 10, True)
    assert "no run follows it now" in run("status", OUT).stdout
    check_sums(sw.open(OUT), 10)
    scan.write_up_to(20)
    with follower(*SUM, ranks=2) as started:
        results_of_round(started, 20)
        started.kill()
    report = run("run", *SUM, "-o", OUT, "--follow", "--time-limit=0", "--json", status=75).json
    assert (report["stopped_by"], report["done"]) == ("the time limit", 20)
    scan.end()
    report = run("run", *SUM, "-o", OUT, "--follow", "--delete-shards", "--json").json
    assert (report["computed"], report["reused"]) == (20, 20)
    assert sorted(Path().glob("out*")) == [OUT]
    check_equals_plain_run(*SUM)


def test_a_writer_that_dies_ends_as_a_scan_that_stopped_early():
    code = (
        "import followed; s = followed.GrowingScan(); s.write_up_to(7); print(flush=True); input()"
    )
    paths = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], env=paths, **pipes) as writer:
        writer.stdout.readline()
        writer.kill()
        writer.wait(TIMEOUT)
    finished = run("run", *SUM, "-o", OUT, "--follow", "--idle=0.5", "--json")
    assert (finished.json["state"], finished.json["computed"]) == ("complete", 7)
    assert finished.json["stopped_early"] and "nothing new has come for 500ms" in finished.stderr
    assert_array_equal(read()["total"], FRAMES[:7].sum(0))
    with h5py.File(OUT) as file:
        assert file.attrs["stopped_early"]
    assert status()["stopped_early"] == finished.json["stopped_early"]


def test_a_chain_of_two_stages_with_groups_that_appear_late():
    labels = np.arange(40) // 9 + 1
    job = ["bin", *SCAN, "--factor=2", "--by=::/labels", "--then", "sum", "--signal-axes=-1"]
    scan = GrowingScan(labels=labels)
    with follower(*job) as started:
        for count in [8, 20, 26]:
            scan.write_up_to(count)
            results = results_of_round(started, 2 * count)
            binned = FRAMES[:count].reshape(count, 4, 3, 2).sum((1, 3))
            by_label = [binned[labels[:count] == it].sum(0) for it in np.unique(labels[:count])]
            assert_array_equal(results["total"], by_label)
        scan.end()
        started.wait()
    check_equals_plain_run(*job)


def test_flat_field_waits_for_the_first_projection():
    job = ["flat-field", *SCAN, "--image-key=::/key"]
    scan = GrowingScan(key=(np.arange(len(FRAMES)) < 6).astype("i4"))
    scan.write_up_to(2)
    with follower(*job) as started:
        assert any("may still be too short" in line for line in started.process.stderr)
        scan.write_up_to(5)
        # Nothing shows when it has tried again.
        time.sleep(1)
        scan.end()
        started.wait()
    check_equals_plain_run(*job)


def test_a_process_waits_for_enough_positions_and_with_several_passes_for_the_end():
    job, scan = ["pca", *SCAN, "--components=3"], GrowingScan()
    scan.write_up_to(1)
    with follower(*job) as started:
        assert "may still be too short" in started.process.stderr.readline()
        scan.write_up_to(9)
        assert any("waits for the end" in line for line in started.process.stderr)
        scan.end()
        started.wait()
    check_equals_plain_run(*job)


def test_mistakes_are_named_early_and_leave_nothing():
    assert "--idle needs --follow" in run("run", *SUM, "-o", OUT, "--idle=1", status=2).stderr
    assert "no folder" in run("run", *SUM, "-o", "no/out.h5", "--follow", status=1).stderr
    never = run("run", *SUM, "-o", OUT, "--follow", "--idle=0", status=1).stderr
    assert "nothing new has come" in never and "scan.h5" in never
    scan = GrowingScan()
    scan.write_up_to(3)
    assert run("plan", *SUM, "--follow", "--json").json["positions"] == 3
    wrong = run("run", "sum", SCAN[0], "--signal-axes=7", "-o", OUT, "--follow", status=1)
    assert "axis 7 is out of range" in wrong.stderr
    with follower(*SUM, "--mask=typo.npy") as started:
        assert "typo.npy" in started.process.stderr.readline()
        scan.write_up_to(4)
        assert "too short" not in started.wait(1).stderr
    scan.end()
    assert os.listdir() == ["scan.h5"]
