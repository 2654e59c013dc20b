"""A runner's task, as a worker carries it out."""

import os
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from . import _errors
from ._reach import Reach, loads
from ._seeds import Seeds
from ._shipping import StaleWorker

# The answer of a worker that was sent only the key of a state which it does not have.
LACKS_STATE = b""

# The seed, and whether the task may import NumPy, which must then be seeded beforehand.
TaskSeed = tuple[str, bool]

# The key of the caller's state that this worker has, and the thread's settings in it.
_taken_over: list[Any] = [None, None]


@dataclass
class ResultOf:
    """Stands for a future among the arguments."""

    number: int


def carry_out(task: bytes) -> bytes:
    """The answer is the pickled value or exception, and for the latter its traceback."""
    key, state, *call = pickle.loads(task)
    try:
        if key != _taken_over[0]:
            if state is None:
                return LACKS_STATE
            _take_over(key, state)
        return pickle.dumps((Reach().dumps(_taken_over[1].run(_call, *call)), None))
    except BaseException as error:
        text = _errors.with_traceback(error)
        try:
            return pickle.dumps((Reach().dumps(error), text))
        except Exception:
            return pickle.dumps((None, text))


def _take_over(key: str, pickled: bytes) -> None:
    is_warm, _taken_over[0] = _taken_over[1] is not None, None
    state, of_thread = pickle.loads(pickled)
    try:
        with state.made():
            _taken_over[:] = None, of_thread
    except StaleWorker:
        if not is_warm:
            raise
        # The runner starts another worker, and tries the task again.
        os._exit(1)
    _taken_over[0] = key


def _call(call: bytes, results: list[bytes], seed: TaskSeed) -> Any:
    parts = loads(call)
    if values := list(map(loads, results)):
        parts = replaced(parts, ResultOf, lambda it: values[it.number])
    function, arguments, keywords = parts
    if seed[1]:
        import numpy  # noqa: F401
    with Seeds(seed[0]).at("task"):
        return function(*arguments, **keywords)


def replaced(argument: Any, kind: type, replacement: Callable[[Any], object]) -> Any:
    """With each value of `kind` replaced, also in lists, tuples and dicts."""
    if type(argument) is dict:
        return {name: replaced(item, kind, replacement) for name, item in argument.items()}
    if type(argument) in (list, tuple):
        return type(argument)(replaced(item, kind, replacement) for item in argument)
    return replacement(argument) if isinstance(argument, kind) else argument
