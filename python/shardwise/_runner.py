"""Independent tasks, as futures."""

import atexit
import concurrent.futures
import os
import pickle
import queue
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Self, TypeVar

from . import _native
from ._errors import ClusterError, HookError, UsageError
from ._interpreters import command
from ._pickling import dumps

T = TypeVar("T")
# How long a new task may wait for the thread that is listening to the workers.
_PATIENCE = 0.01
# The engine names a task by its Rust type, which is the same for all of these.
_TASK_TYPE = re.compile(r"[\w:]+::Pickled(, at index \d+,)?")


class Runner:
    """Runs functions on local processes or in Slurm jobs, which stay up until it is closed.

        with sw.Runner(workers=4) as runner:
            squares = runner.gather(runner.map(pow, range(100), exp=2))

    Args:
        workers: How many tasks run at once. Locally the default is the cores.
        config: A runner's YAML file, or dask-jobqueue's `jobqueue.yaml`.
        **settings: Any other setting of that file, such as `backend="slurm"` or `memory="4G"`.
    """

    workers: int

    def __init__(
        self,
        workers: int | None = None,
        *,
        config: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        if _native.launcher_rank() is not None:
            raise UsageError(
                "a runner starts its own workers, so every task of this launcher would run all "
                "of its tasks. Start it alone, or set SHARDWISE_ALONE=1 if that is meant"
            )
        if workers is None and config is None and settings.get("backend", "local") == "local":
            workers = _native.cores()
        lines = [
            (name, str(line))
            for name, value in {"workers": workers, **settings}.items()
            for line in (value if isinstance(value, (list, tuple)) else [value])
            if line is not None
        ]
        # `None` wakes the thread to close.
        self._waiting: queue.SimpleQueue[tuple[Future[Any], bytes] | None] = queue.SimpleQueue()
        self._unsettled: set[Future[Any]] = set()
        self._is_closed = False
        started, self._ended = Future[int](), Future[None]()
        arguments = (config and os.fspath(config), lines, started)
        threading.Thread(target=self._serve, args=arguments, daemon=True).start()
        atexit.register(self.close)
        try:
            self.workers = started.result()
        except BaseException:
            self.close()
            raise

    def submit(self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        """Starts a call. A future, also in a list, tuple or dict, is replaced by its result."""
        if self._is_closed:
            raise UsageError("the runner is closed")
        future = Future[T]()
        needed = set(_futures_in((arguments, keywords)))
        lock = threading.Lock()

        def enqueue() -> None:
            self._waiting.put((future, _pickled((function, _value(arguments), _value(keywords)))))

        def go_on(ended: Future[Any]) -> None:
            with lock:
                needed.remove(ended)
                if needed:
                    return
            try:
                enqueue()
            except BaseException as error:
                _fail(future, error)

        self._unsettled.add(future)
        future.add_done_callback(self._unsettled.discard)
        if not needed:
            try:
                enqueue()
            except BaseException:
                future.cancel()
                raise
        for earlier in list(needed):
            earlier.add_done_callback(go_on)
        return future

    def map(
        self, function: Callable[..., T], /, *iterables: Iterable[Any], **keywords: Any
    ) -> list[Future[T]]:
        """Submits a call for each item, as dask's client does, and returns the futures."""
        return [
            self.submit(function, *items, **keywords) for items in zip(*iterables, strict=False)
        ]

    def gather(self, futures: Any) -> Any:
        """The results in place of the futures, in order. The first exception is raised."""
        return _value(futures if isinstance(futures, (Future, tuple, dict)) else list(futures))

    def close(self) -> None:
        """Ends the workers and cancels their jobs now. Futures that are not done get an error."""
        atexit.unregister(self.close)
        self._is_closed = True
        self._waiting.put(None)
        try:
            self._ended.result()
        finally:
            self._give_up(ClusterError("the runner was closed before the task had ended"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        """Waits for all tasks first, unless an exception ends the block."""
        try:
            while kind is None and (
                open_ones := [it for it in list(self._unsettled) if not it.done()]
            ):
                concurrent.futures.wait(open_ones, timeout=1)
        finally:
            self.close()

    def _give_up(self, error: BaseException) -> None:
        for future in list(self._unsettled):
            _fail(future, error)

    def _serve(
        self, config: str | None, lines: list[tuple[str, str]], started: Future[int]
    ) -> None:
        """The workers belong to this thread, and end with it."""
        try:
            tasks = _native.Tasks(config, lines, command("_tasks"))
        except BaseException as error:
            self._ended.set_result(None)
            return started.set_exception(error)
        started.set_result(tasks.workers)
        try:
            try:
                self._dispatch(tasks)
            finally:
                tasks.close()
        except BaseException as error:
            self._is_closed = True
            self._give_up(error)
            self._ended.set_exception(error)
        else:
            self._ended.set_result(None)

    def _dispatch(self, tasks: _native.Tasks) -> None:
        running: dict[int, Future[Any]] = {}
        while not self._is_closed:
            with suppress(queue.Empty):
                for _ in range(max(tasks.room(), not running)):
                    if (item := self._waiting.get(block=not running)) is None:
                        return
                    if item[0].set_running_or_notify_cancel():
                        running[tasks.add(item[1])] = item[0]
            for number, answer, problem in tasks.advance(_PATIENCE) if running else ():
                _settle(running.pop(number), answer, problem)


def _futures_in(argument: Any) -> Iterator[Future[Any]]:
    if isinstance(argument, Future):
        yield argument
    elif type(argument) in (list, tuple, dict):
        for item in argument.values() if type(argument) is dict else argument:
            yield from _futures_in(item)


def _value(argument: Any) -> Any:
    if type(argument) is dict:
        return {name: _value(item) for name, item in argument.items()}
    if type(argument) in (list, tuple):
        return type(argument)(_value(item) for item in argument)
    return argument.result() if isinstance(argument, Future) else argument


def _pickled(call: object) -> bytes:
    try:
        return dumps(call)
    except Exception as error:
        raise UsageError(f"the task cannot be sent to a worker: {error}") from None


def _fail(future: Future[Any], error: BaseException) -> None:
    with suppress(concurrent.futures.InvalidStateError):
        future.set_exception(error)


def _settle(future: Future[Any], answer: bytes | None, problem: str | None) -> None:
    if answer is None:
        return _fail(future, ClusterError(_TASK_TYPE.sub("a task", problem or "")))
    pickled, traceback = pickle.loads(answer)
    try:
        value = pickle.loads(pickled)
    except Exception as error:
        return _fail(future, HookError(traceback) if traceback else error)
    if traceback is None:
        return future.set_result(value)
    value.add_note(f"In the worker:\n{traceback}")
    _fail(future, value)
