"""A rerun calls the hook again at a few positions, and refuses it if it gives something else."""

import shutil

import pytest
from expected import expect_rows
from job_files import FOLDER, OUT, check, save_input
from trial import IN_ORDER, ROWS, calls, errors, run

PASSES = ["passes", *ROWS[1:]]
IN_REPEATS = {"in_repeats": [1]}


@pytest.mark.parametrize(
    ("job", "first"),
    [
        ([*ROWS, *IN_ORDER], {"sigkill": [9], "status": None}),
        (ROWS, {}),
        ([*ROWS, "--delete-shards"], {}),
        ([*PASSES, *IN_ORDER], {"sigusr1": ["2:9"], "status": 75}),
        ([*PASSES, "--delete-shards"], {}),
        ([*ROWS, "--then", "sum", "--signal-axes", 0, "--delete-shards"], {}),
    ],
    ids=["killed", "complete", "no-shards", "in-pass-2", "passes-no-shards", "stages"],
)
def test_other_results_are_refused_and_rounding_is_not(job, first):
    save_input()
    run(*job, **first)
    (error,) = errors(run(*job, drift=[0.5], status=1))
    assert "holds another job: at position [" in error and "--overwrite" in error
    assert run(*job, drift=[1e-12]).json["state"] == "complete"


def test_the_check_takes_a_few_single_positions_that_were_done():
    save_input()
    failed = [it for it in range(60) if it % 4 != 1]
    run(*ROWS, fail=failed, status=3)
    run(*ROWS, **IN_REPEATS, status=3)
    assert 2 <= len(calls()) <= 4
    assert all(len(positions) == 1 and positions[0] % 4 == 1 for _, positions in calls())
    assert (
        "had results and now fails (no peak)"
        in errors(run(*ROWS, **IN_REPEATS, fail=range(60), status=1))[0]
    )


def test_the_shards_of_a_deleted_output_give_way():
    data = save_input()
    run(*ROWS)
    OUT.unlink()
    assert run(*ROWS, drift=[2]).json["computed"] == 60
    check(expect_rows(data + 2.0))


def test_a_merged_file_has_the_samples_too():
    save_input()
    run(*ROWS)
    (FOLDER / "samples.jsonl").write_text("damaged")
    run(*ROWS, drift=[1], status=1)
    shutil.rmtree(FOLDER)
    run(*ROWS, drift=[1], status=1)


def test_a_retry_with_other_parameters_has_samples_of_its_own():
    save_input()
    run(*ROWS, fail=[5], status=3)
    run(*ROWS, "--gain", 2, "--retry-failed")
    for gain in [1, 2]:
        run(*ROWS, "--gain", gain)
        run(*ROWS, "--gain", gain, drift=[1], status=1)


@pytest.mark.parametrize("fault", ["segfault", "hang"])
def test_a_hook_that_dies_in_the_check_is_got_past(fault):
    data, job = save_input(), [*ROWS, *IN_ORDER, "--keep-going", "--unit-time-limit", "1s"]
    run(*job, sigusr1=[2], status=75)
    for _ in range(2):
        done = run(*job, **IN_REPEATS, **{fault: range(4)}, status=None)
        if done.status == 0:
            break
    assert done.status == 0 and "so that is left out" in done.stderr
    check(expect_rows(data))
