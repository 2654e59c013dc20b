"""A hook as a whole program, with every command of `shardwise`."""

import inspect
import json
import os
import signal
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from . import _errors, _fields, _native, _shipping, _workers
from ._display import Display
from ._hook import Hook
from ._in_process import one_thread
from ._process_base import ProcessBase, adopt, bare_hook
from ._stops import STOPPED_STATUS, Stops

# The prefix makes it one of the framework's flags, which gives way to a field of that name.
_WORKERS = "sw-workers"
_WORKERS_HELP = "Processes to run it in, without a launcher; 0 for this one [default: the cores]"


def main_of(kind: type[ProcessBase], arguments: Sequence[str] | None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    hook = bare_hook(kind)
    hook.about, hook.flags = inspect.cleandoc(vars(kind)["__doc__"] or ""), _fields.flags_of(kind)
    hook.flags.append(_fields.flag(_WORKERS, _WORKERS_HELP))
    script = sys.modules["__main__"].__spec__
    program = [sys.executable, *(["-m", script.name] if script else [os.path.abspath(sys.argv[0])])]
    named = [sys.argv[0], *words]
    # A queued run is checked before it is submitted, so its flags count too.
    is_queued = "submit" in words and "--" in words[words.index("submit") :]
    facts = _read([hook], words[words.index("--") + 1 :] if is_queued else words)
    if facts is None:
        return _in_this_process([hook], program, named)
    try:
        given = facts["flags"].pop(_WORKERS, None)
        workers = None if given is None else _fields.parsed("workers", int, given)
        fingerprint = adopt(hook, kind(**_fields.values_for(kind, facts["flags"])))
        payloads = _shipping.ways_to_pack([hook], fingerprint)
        return _carry_out([hook], payloads, program, named, None if is_queued else facts, workers)
    except _errors.Error as error:
        return _fail([hook], program, named, error)


def main_of_packed(payload: bytes, program: list[str], words: list[str]) -> int:
    hooks, named = _shipping.unpack(payload), ["shardwise", *words]
    try:
        return _carry_out(hooks, [payload], program, named, _read(hooks, words), None)
    except _errors.Error as error:
        return _fail(hooks, program, named, error)


def _read(hooks: list[Hook], words: list[str]) -> Any:
    """`None` for other commands than a run or a plan, and for mistakes, which `main` reports."""
    with suppress(_errors.Error):
        return json.loads(_native.Commands(hooks).read(words))
    return None


def _carry_out(
    hooks: list[Hook],
    payloads: Iterable[bytes],
    program: list[str],
    named: list[str],
    facts: Any,
    workers: int | None,
) -> int:
    if facts is None or workers == 0 or _native.launcher_rank() is not None:
        return _in_this_process(hooks, program, named)
    commands = _native.Commands(hooks)
    with Display(facts["quiet"], names_flags=True) as display, Stops() as stops:
        ending = _workers.carry_out(commands, payloads, named[1:], facts, workers, display, stops)
    if ending is None:
        display.note(True, "stopped while starting. Nothing committed is lost; run it again")
        return STOPPED_STATUS
    return commands.conclude(program, named, json.dumps(ending["outcome"]))


def _in_this_process(hooks: list[Hook], program: list[str], named: list[str]) -> int:
    # Python's own handler would hold an interrupt back until the command had ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _native.keep_freed_memory()
    with one_thread():
        return _native.Commands(hooks).main(program, named)


def _fail(hooks: list[Hook], program: list[str], named: list[str], error: _errors.Error) -> int:
    # The other ranks leave with success, or the launcher might kill the first before it has spoken.
    if _native.launcher_rank():
        return 0
    outcome = {"error": {"kind": _errors.for_engine(error, True)[0], "message": str(error)}}
    return _native.Commands(hooks).conclude(program, named, json.dumps(outcome))
