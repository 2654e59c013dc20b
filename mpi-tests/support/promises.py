"""Drives programs/promises.rs, which runs rounds of tasks given as JSON."""

import json
from pathlib import Path

from launch import TIMEOUT, Started


def start(rounds, *settings, cwd=Path(), **options):
    (cwd / "rounds.json").write_text(json.dumps(rounds))
    return Started("rounds.json", *settings, program="promises", cwd=cwd, **options)


def results(driver, timeout=TIMEOUT):
    """A list for each round of tasks."""
    return [json.loads(line) for line in driver.wait(0, timeout).stdout.splitlines()]


def tasks(*acts):
    return {"tasks": acts}


def echo(value):
    return {"echo": value}


def sign(path):
    return {"sign": str(path)}


def await_lines(path, count=1):
    return {"await": [str(path), count]}


def in_turn(*acts):
    return {"all": acts}


def meeting(path, count):
    """Tasks that end only if that many run at once, and say where they ran."""
    return tasks(*[in_turn(sign(path), await_lines(path, count), "whereabouts")] * count)


def values(round_results):
    return [result["Ok"] for result in round_results]


def lines(path):
    return Path(path).read_text().splitlines() if Path(path).exists() else []


def scratch_folders(folder=Path()):
    return list(folder.glob(".shardwise-runner-*"))


# Signalling and quiet NaNs with payloads, infinity, minus zero and the least subnormal.
ODD_FLOAT_BITS = [0x7FF0000000000001, 0xFFF8000000000ABC, 0x7FF << 52, 1 << 63, 1]
