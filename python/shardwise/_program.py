"""A hook as a whole program, with every command of `shardwise`."""

import inspect
import json
import os
import signal
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from . import _errors, _fields, _native, _shipping, _workers
from ._display import Display
from ._hook import Hook
from ._in_process import as_in_a_worker
from ._lazy_reads import reading
from ._process_base import ProcessBase, adopt, bare_hook
from ._shared_arguments import sharing_arguments
from ._stops import STOPPED_STATUS, Stops

# The prefix makes it one of the framework's flags, which gives way to a field of that name.
_WORKERS = "sw-workers"
_WORKERS_HELP = "Processes to run it in, without a launcher; 0 for this one [default: the cores]"


@contextmanager
def _naming_flags() -> Iterator[None]:
    _native.name_flags(True)
    try:
        yield
    finally:
        _native.name_flags(False)


@_naming_flags()
def main_of(kind: type[ProcessBase], arguments: Sequence[str] | None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    hook = bare_hook(kind)
    hook.about, hook.flags = inspect.cleandoc(kind.__doc__ or ""), _fields.flags_of(kind)
    hook.flags.append(_fields.flag(_WORKERS, _WORKERS_HELP))
    script = sys.modules["__main__"].__spec__
    program = [sys.executable, *(["-m", script.name] if script else [os.path.abspath(sys.argv[0])])]
    named = [sys.argv[0], *words]
    # A queued run is checked before it is submitted, so its flags count too.
    is_queued = "submit" in words and "--" in words[words.index("submit") :]
    commands = _native.Commands([hook])
    read = commands.read(words[words.index("--") + 1 :] if is_queued else words)
    if read is None:
        return _in_this_process([hook], program, named)
    try:
        commands.check(read[0])
        given = _given_flags(read[0], hook.word)
        keyword = "workers"
        while keyword in {flag["name"] for flag in hook.flags}:
            keyword = f"sw_{keyword}"
        texts = given.pop(keyword, None)
        workers = None if texts is None else _fields.parsed("workers", int, texts)
        fingerprint = adopt(hook, kind(**_fields.values_for(kind, given)))
        payloads = _shipping.ways_to_pack([hook], fingerprint)
        return _carry_out([hook], payloads, program, named, None if is_queued else read, workers)
    except _errors.Error as error:
        return _fail([hook], program, named, error)


@_naming_flags()
def main_of_packed(payload: bytes, program: list[str], words: list[str]) -> int:
    arrays: list[Any] = []
    hooks, named = _shipping.unpack(payload, arrays), ["shardwise", *words]
    try:
        for array in arrays:
            array.check_versions()
        read = _native.Commands(hooks).read(words)
        with reading(arrays):
            return _carry_out(hooks, [payload], program, named, read, None)
    except _errors.Error as error:
        return _fail(hooks, program, named, error)


def _given_flags(spec: _native.Spec, process: str) -> dict[str, list[str]]:
    given: dict[str, list[str]] = {}
    for step in json.loads(spec.json())["steps"]:
        if step["process"] == process:
            for name, text in step["parameters"]:
                given.setdefault(name, []).append(text)
    return given


def _carry_out(
    hooks: list[Hook],
    payloads: Iterable[bytes],
    program: list[str],
    named: list[str],
    read: tuple[_native.Spec, bool] | None,
    workers: int | None,
) -> int:
    if read is None or workers == 0 or _native.launcher_rank() is not None:
        return _in_this_process(hooks, program, named)
    spec, quiet = read
    with Display(quiet, names_flags=True) as display, Stops() as stops, sharing_arguments():
        ending = _workers.carry_out(spec, payloads, workers, display, stops)
    if ending is None:
        display.note(True, "stopped while starting. Nothing committed is lost; run it again")
        return STOPPED_STATUS
    return _native.Commands(hooks).conclude(program, named, json.dumps(ending["outcome"]))


def _in_this_process(hooks: list[Hook], program: list[str], named: list[str]) -> int:
    # Python's own handler would hold an interrupt back until the command had ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _native.keep_freed_memory()
    with as_in_a_worker(hooks):
        return _native.Commands(hooks).main(program, named)


def _fail(hooks: list[Hook], program: list[str], named: list[str], error: _errors.Error) -> int:
    # The other ranks leave with success, or the launcher might kill the first before it has spoken.
    if _native.launcher_rank():
        return 0
    outcome = {"error": {"kind": _errors.for_engine(error, True)[0], "message": str(error)}}
    return _native.Commands(hooks).conclude(program, named, json.dumps(outcome))
