"""Hooks that fail, positions that fail, and retries."""

import random
from pathlib import Path

import pytest
from expected import expect_rows, expect_squares
from inputs import spoil_chunk
from job_files import FOLDER, OUT, assert_same, check, read, save_input, shards
from launch import wait_until
from trial import IN_ORDER, ROWS, calls, computed, errors, run, start, tool

CAUSES = {"error": "the hook gave up", "panic": "the hook lost its head"}


@pytest.mark.parametrize(
    ("ranks", "how"), [(None, "error"), (1, "panic"), (2, "error"), (3, "panic"), (5, "error")]
)
def test_a_failing_hook_ends_the_job_with_one_message_and_keeps_what_is_finished(ranks, how):
    data = save_input()
    done = run(*ROWS, "--threads", 1, ranks=ranks, status=1, **{how: [57]})
    (message,) = errors(done)
    (culprit,) = [rank for rank, positions in calls() if 57 in positions]
    assert f"rank {culprit}: positions [56:60]" in message and CAUSES[how] in message
    assert done.stderr.count(CAUSES[how]) == 1 and not OUT.exists()
    finished = set(computed()) - set(range(56, 60))
    run(*ROWS)
    assert finished and set(computed()) == set(range(60)) - finished
    check(expect_rows(data))


def test_a_rank_that_is_stuck_in_the_hook_does_not_keep_a_failed_job_alive():
    save_input()
    job = start(*ROWS, *IN_ORDER, ranks=2, hold=[4], error=[59])
    assert len(errors(job.wait(1, timeout=60))) == 1


def test_an_unreadable_chunk_on_one_rank_ends_the_job_or_fails_its_positions():
    data = save_input(chunks=(12, 5), compression="gzip")
    spoil_chunk("in.h5", 4)
    (message,) = errors(run(*ROWS, ranks=3, status=1))
    assert all(word in message for word in ["rank ", "in.h5", "48"])
    (failure,) = run(*ROWS, "--keep-going", status=3).json["failures"]
    assert "in.h5" in failure["reason"]
    check(expect_rows(data, failed=range(48, 60)))


def test_keep_going_records_failures_and_a_retry_redoes_only_their_units(ranks):
    data = save_input()
    faults = dict(error=[5], panic=[30], fail=[42, 58])
    done = run(*ROWS, "--keep-going", "--delete-shards", ranks=ranks, status=3, **faults)
    check(expect_rows(data, failed=[*range(4, 8), *range(28, 32), 42, 58]))
    for report in [done.json, tool("status").json, run(*ROWS, status=3).json]:
        assert dict(state="complete-with-failures", done=50, failed=10).items() <= report.items()
        found = [
            (f["reason"].split(": ")[-1], f["positions"], f["first"]) for f in report["failures"]
        ]
        assert found == [
            (CAUSES["error"], 4, [4]),
            (CAUSES["panic"], 4, [28]),
            ("no peak", 2, [42]),
        ]
    assert calls() == []
    run(*ROWS, "--retry-failed", ranks=ranks)
    assert computed() == [*range(4, 8), *range(28, 32), *range(40, 44), *range(56, 60)]
    check(expect_rows(data))


def test_the_monolithic_file_keeps_the_reasons():
    data = save_input()
    run(*ROWS, fail=[7], status=3)
    FOLDER.rename("elsewhere")
    assert tool("status").json["failures"] == [dict(reason="no peak", positions=1, first=[7])]
    run(*ROWS, status=3)
    assert calls() == []
    run(*ROWS, "--retry-failed")
    check(expect_rows(data))


@pytest.mark.parametrize("merge", ["virtual", "none"])
def test_a_retry_leaves_no_merged_file_with_the_old_results(merge):
    data = save_input()
    run(*ROWS, fail=[7], status=3)
    run(*ROWS, "--retry-failed", "--merge", merge)
    check(expect_rows(data))


@pytest.mark.parametrize("has_sum", [True, False])
def test_a_retry_that_is_stopped_says_to_run_again(has_sum):
    job = ["squares", "--shape", 20, "--unit-size", 2, *IN_ORDER] + ["--no-sum"] * (not has_sum)
    run(*job, fail=[3, 9, 15], status=3)
    run(*job, "--retry-failed", "--time-limit", 0, status=75)
    run(*job, "--retry-failed", sigusr1=[9], status=75)
    run(*job, "--retry-failed")
    assert computed() == [14, 15]
    assert_same(read(), {k: v for k, v in expect_squares([20]).items() if has_sum or " " not in k})


def test_a_failing_finish_hook_loses_no_unit():
    data = save_input()
    (message,) = errors(run(*ROWS, panic=["finish"], ranks=2, status=1))
    assert "finish" in message and not OUT.exists()
    assert tool("status").json["state"] == "partial"
    run(*ROWS)
    assert calls() == []
    check(expect_rows(data))


def test_status_works_while_the_job_runs():
    save_input()
    job = start(*ROWS, "--threads", 1, "--checkpoint-interval", 0.05, fail=[2], hold=[20])
    wait_until(Path("held-20").exists)
    wait_until(lambda: tool("status").json["pending"] == 40)
    status, verification = tool("status").json, tool("verify").json
    Path("gate").touch()
    job.wait(3)
    counts = dict(done=19, failed=1, pending=40)
    assert (counts | {"state": "partial"}).items() <= status.items()
    assert (counts | {"name": shards()[0].name}).items() <= status["shards"][0].items()
    assert status["failures"][0]["reason"] == "no peak" and verification["problems"] == []


@pytest.mark.parametrize("seed", range(8))
def test_sums_match_the_status_after_any_history_of_flaky_runs(seed):
    rng, data = random.Random(seed), save_input()
    for _ in range(7):
        args = ["--threads", rng.randint(1, 2), "--compression", rng.choice(["none", "lzf"])]
        args += ["--checkpoint-interval", 0] + ["--retry-failed"] * (rng.random() < 0.7)
        faults = {
            "fail": rng.sample(range(60), 12),
            rng.choice(["sigkill", "error"]): rng.sample(range(90), 1),
        }
        if run(
            *ROWS, *args, *["--keep-going"] * rng.randint(0, 1), status=None, **faults
        ).status in [0, 3]:
            check(expect_rows(data, failed=(read()["status"] == 2).nonzero()[0]))
        if rng.random() < 0.3:
            rng.choice(shards()).unlink()
    run(*ROWS, "--retry-failed")
    check(expect_rows(data))
    tool("verify")
