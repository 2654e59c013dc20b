"""Queueing a job on Slurm, through the command."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import _each, _native, _trials
from ._call import Call
from ._errors import ClusterError, FileError, UsageError
from ._inputs import Arrays
from ._interpreters import command
from ._options import data_for

_FAILED_POSITIONS_STATUS = 3


def submit(
    process: object, input: object, output: str, slurm: Mapping[str, Any], options: dict[str, Any]
) -> int:
    quiet = options.pop("quiet", False)
    beside = _each.common_name(output, options)
    with Arrays(beside, is_queued=True) as arrays:
        call = Call("run", process, input, output, options, arrays)
    keywords = [it for it in _native.keywords("submit") if it[0] != "dry_run"]
    requested = list(data_for(slurm, keywords, os.fspath).items())
    words = call.commands.words_to_submit(json.dumps(requested), call.spec)
    program = [sys.executable, "-P", "-m", "shardwise"]
    if call.hooks or arrays.lazy:
        # With copies of the own modules, they may be edited while the job waits.
        *_, payload = call.payloads(is_queued=True)
        if _trials.is_named_in(payload):
            raise UsageError(
                "a submitted job would outlive the results of a trial that it reads; give that "
                "one an output"
            )
        packed = Path(f"{beside}.slurm.hook-{_native.digest(payload)[:12]}").absolute()
        try:
            if not packed.exists():
                packed.write_bytes(payload)
        except OSError as error:
            raise FileError(f"cannot write {packed}: {error.strerror}") from None
        program = [*command("_queued"), str(packed)]
    ended = subprocess.run([*program, *words], capture_output=True, text=True, check=False)
    if ended.returncode not in (0, _FAILED_POSITIONS_STATUS):
        cause = ended.stderr.rpartition("shardwise: error: ")[2].strip()
        raise (UsageError if ended.returncode == 2 else ClusterError)(cause)
    if not quiet:
        print(ended.stderr, end="", file=sys.stderr)
    return int(json.loads(ended.stdout.splitlines()[-1])["job_id"])
