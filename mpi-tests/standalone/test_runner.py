"""The runner on threads and on MPI ranks, and its refusals."""

import math
from pathlib import Path

import promises
import pytest
from launch import LACKS_MPI, run
from promises import (
    ODD_FLOAT_BITS,
    await_lines,
    echo,
    meeting,
    results,
    scratch_folders,
    tasks,
    values,
)


def test_results_come_in_order_and_failures_stay_their_own(ranks):
    acts = [echo(n) for n in range(3000)]
    acts[1000], acts[2000] = {"fail": "no luck"}, {"panic": "bad luck"}
    expected = [{"Ok": n} for n in range(3000)]
    expected[1000] = {"Err": {"Failed": {"kind": "Process", "message": "no luck"}}}
    expected[2000] = {"Err": {"Panicked": "bad luck"}}
    rounds = [tasks(*acts), tasks(), {"reverse": [ODD_FLOAT_BITS]}]

    got = results(promises.start(rounds, "workers=2", ranks=ranks))

    assert got == [expected, [], [{"Ok": ODD_FLOAT_BITS[::-1]}]]


def test_every_rank_is_a_worker_and_stays_up_whatever_the_configuration():
    rounds = [meeting("first", 3), meeting("second", 3)]
    first, second = results(promises.start(rounds, "backend=slurm", ranks=3))
    processes = {place["pid"] for place in values(first)}
    assert len(processes) == 3
    assert {place["pid"] for place in values(second)} == processes


def test_messages_of_several_megabytes_cross_in_both_directions():
    texts = [letter * 3_000_001 for letter in "abcd"]
    (got,) = results(promises.start([tasks(*map(echo, texts))], ranks=3))
    assert values(got) == texts


@pytest.mark.parametrize(
    "act, status", [({"exit": 0}, 0), ({"exit": 7}, 7), ({"panic": "oops"}, 101)]
)
def test_a_driver_that_leaves_without_closing_ends_every_rank(act, status):
    promises.start([tasks(echo(1)), {"driver": act}], ranks=3).wait(status)


def test_a_rank_that_dies_ends_the_job():
    crash = promises.in_turn(*meeting("met", 2)["tasks"][:1], {"exit": 3})
    promises.start([tasks(crash, crash)], ranks=2).wait(3)


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_task_that_hangs_is_given_up_after_its_timeout(ranks):
    hang = await_lines("never")
    rounds = [tasks(echo(0), hang, hang, echo(3)), tasks(echo(4))]
    got, after = results(promises.start(rounds, "task_timeout=1", "workers=2", ranks=ranks))
    assert values([got[0], got[3], *after]) == [0, 3, 4]
    for index in [1, 2]:
        assert f"Act, at index {index}, outlasted" in got[index]["Err"]["Lost"]


def test_copies_of_rank_zero_are_refused():
    driver = promises.start([], ranks=1, prefix=["env", "SLURM_STEP_NUM_TASKS=2"]).wait(1)
    assert driver.stdout.startswith("Launcher(")
    advice = "the `mpi` feature" if LACKS_MPI else "--mpi=pmix"
    assert "started 2 tasks" in driver.stderr and advice in driver.stderr


@pytest.mark.parametrize(
    "setting, error",
    [
        ("backend=pbs", 'UnknownBackend("pbs")'),
        ("file=absent.yaml", 'ConfigNotFound("absent.yaml")'),
        ("backend=slurm", "SbatchNotFound"),
    ],
)
def test_a_runner_that_cannot_start_says_why(setting, error):
    driver = promises.start([], setting, env={"PATH": str(Path.cwd())}).wait(1)
    assert driver.stdout.strip() == error
    assert not scratch_folders()


def test_the_example_solves_the_gamblers_ruin_alike_on_threads_and_ranks():
    estimates = [float(run(program="rare_events", ranks=n).stdout) for n in [None, 3]]
    odds = 0.6 / 0.4
    # Four standard deviations of the logarithm, for 39 levels of 4000 walks.
    assert abs(math.log(estimates[0] * (odds**40 - 1) / (odds - 1))) < 0.3
    assert estimates[0] == estimates[1]
