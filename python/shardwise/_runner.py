"""Independent tasks, as futures."""

import atexit
import concurrent.futures
import functools
import os
import pickle
import queue
import re
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any, Self, TypeVar

from . import _native, _seeds
from ._errors import ClusterError, HookError, UsageError
from ._interpreters import command, starting_workers
from ._reach import Reach, loads
from ._settings import ProcessSettings, ThreadSettings
from ._shipping import State
from ._tasks import LACKS_STATE, ResultOf, TaskSeed, replaced

T = TypeVar("T")
# How long a new task may wait for the thread that is listening to the workers.
_PATIENCE = 0.01
# The engine names a task by its Rust type, which is the same for all of these.
_TASK_TYPE = re.compile(r"[\w:]+::Pickled(, at index \d+,)?")
_OF_NUMPY = ("numpy", "numpy.random")
_thread = threading.local()


class _TaskFuture(Future[Any]):
    # Later tasks get the result as it was returned, whatever its readers do to theirs.
    pickled: bytes | None = None


class _PackedTask:
    """A call as it was when it was submitted, and the caller's state with its key."""

    def __init__(self, call: bytes, state: tuple[str, bytes], seed: TaskSeed) -> None:
        self.call, (self.key, self.state), self.seed = call, state, seed
        # Those of the futures among its arguments, pickled.
        self.results: list[bytes] = []
        self.future = _TaskFuture()
        self.claim = threading.Lock()


class _Sender:
    """Sends a state with only a few tasks, since it may be large, and again to whoever lacks it."""

    def __init__(self, tasks: _native.Tasks) -> None:
        self._tasks = tasks
        self.running: dict[int, _PackedTask] = {}
        self._with_state: set[int] = set()
        self._returned: list[_PackedTask] = []
        self._key, self._times_sent = "", 0

    def send(self, task: _PackedTask) -> None:
        self._times_sent = self._times_sent + 1 if task.key == self._key else 1
        self._key = task.key
        self._add(task, self._times_sent <= self._tasks.workers)

    def advance(self) -> None:
        for number, answer, problem in self._tasks.advance(_PATIENCE):
            task = self.running.pop(number)
            self._with_state.discard(number)
            if answer == LACKS_STATE:
                self._returned.append(task)
            else:
                _settle(task.future, answer, problem)
        if len(self._with_state) < self._tasks.workers:
            for task in self._returned:
                self._add(task, len(self._with_state) < self._tasks.workers)
            self._returned.clear()

    def _add(self, task: _PackedTask, with_state: bool) -> None:
        state = task.state if with_state else None
        number = self._tasks.add(
            pickle.dumps((task.key, state, task.call, task.results, task.seed))
        )
        self.running[number] = task
        if with_state:
            self._with_state.add(number)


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
        self._waiting: queue.SimpleQueue[_PackedTask | None] = queue.SimpleQueue()
        # It grows over all tasks, so that those of different modules share one state.
        self._reach, self._packing = Reach(), threading.RLock()
        self._state = ("", b"")
        # A Slurm job has variables of its own, so only those that were changed here are sent.
        self._environment, self._changed_variables = os.environ.copy(), set[str]()
        self._unsettled: set[Future[Any]] = set()
        self._is_closed = False
        started, self._ended = Future[int](), Future[None]()
        arguments = (config and os.fspath(config), lines, started)
        with starting_workers():
            threading.Thread(target=self._serve, args=arguments, daemon=True).start()
        atexit.register(self.close)
        try:
            self.workers = started.result()
        except BaseException:
            self.close()
            raise

    def submit(self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        """Starts a call. A future, also in a list, tuple or dict, is replaced by its result."""
        return self._submit(function, arguments, keywords, {}, f"{_seeds.draw()} 0")

    def map(
        self, function: Callable[..., T], /, *iterables: Iterable[Any], **keywords: Any
    ) -> list[Future[T]]:
        """Submits a call for each item, as dask's client does, and returns the futures."""
        states: dict[object, tuple[str, bytes]] = {}
        seed, each = _seeds.draw(), enumerate(zip(*iterables, strict=False))
        return [self._submit(function, it, keywords, states, f"{seed} {n}") for n, it in each]

    def gather(self, futures: Any) -> Any:
        """The results in place of the futures, in order. The first exception is raised."""
        whole = futures if isinstance(futures, (Future, tuple, dict)) else list(futures)
        return replaced(whole, Future, Future.result)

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

    def _submit(
        self,
        function: object,
        arguments: object,
        keywords: object,
        states: dict[object, tuple[str, bytes]],
        seed: str,
    ) -> Future[Any]:
        """The tasks of one `map` share `states`."""
        numbers: dict[Future[Any], int] = {}
        call = replaced(
            (function, arguments, keywords),
            Future,
            lambda it: ResultOf(numbers.setdefault(it, len(numbers))),
        )
        with self._packing:
            pickled = _pickled(call, self._reach)
            if self._reach.extent not in states:
                state = self._present_state()
                states[self._reach.extent] = state
            imports_numpy = "numpy" in sys.modules and any(map(self._reach.spells, _OF_NUMPY))
            task = _PackedTask(pickled, states[self._reach.extent], (seed, imports_numpy))
        future = task.future
        self._unsettled.add(future)
        if self._is_closed:
            self._unsettled.discard(future)
            raise UsageError("the runner is closed")
        future.add_done_callback(self._unsettled.discard)
        # The future must not keep the task's bytes alive.
        begin = functools.partial(_begin, future, task.claim)
        future.add_done_callback(lambda it: it.cancelled() and begin())
        if numbers:
            _after(list(numbers), functools.partial(self._release, task))
        else:
            self._waiting.put(task)
        return future

    def _present_state(self) -> tuple[str, bytes]:
        now = os.environ.copy()
        self._changed_variables.update(name for name, _ in now.items() ^ self._environment.items())
        changed = {name: now.get(name) for name in sorted(self._changed_variables)}
        state = State(self._reach, ProcessSettings(changed, False), ())
        pickled = pickle.dumps((state, ThreadSettings()))
        # Tasks that wait share one copy.
        if pickled != self._state[1]:
            self._state = _native.digest(pickled), pickled
        return self._state

    def _release(self, task: _PackedTask, needed: list[Future[Any]]) -> None:
        for earlier in needed:
            error = CancelledError() if earlier.cancelled() else earlier.exception()
            if error is not None:
                return _fail(task.future, error)
        try:
            task.results = [
                getattr(it, "pickled", None) or _pickled(it.result(), Reach()) for it in needed
            ]
        except UsageError as error:
            return _fail(task.future, error)
        self._waiting.put(task)

    def _give_up(self, error: BaseException) -> None:
        for future in list(self._unsettled):
            _fail(future, error)

    def _serve(
        self, config: str | None, lines: list[tuple[str, str]], started: Future[int]
    ) -> None:
        """The workers belong to this thread, and end with it."""
        try:
            tasks = _native.Tasks(config, lines, command("_task_worker"))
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
        sender = _Sender(tasks)
        while not self._is_closed:
            with suppress(queue.Empty):
                for _ in range(max(tasks.room(), not sender.running)):
                    if (task := self._waiting.get(block=not sender.running)) is None:
                        return
                    if _begin(task.future, task.claim):
                        sender.send(task)
            if sender.running:
                sender.advance()


def _begin(future: Future[Any], claim: threading.Lock) -> bool:
    """`wait` sees a cancelled future only after this, which must happen only once."""
    return claim.acquire(blocking=False) and future.set_running_or_notify_cancel()


def _after(needed: list[Future[Any]], go_on: Callable[[list[Future[Any]]], None]) -> None:
    left, lock = set(needed), threading.Lock()
    # Futures keep their callbacks, and should not keep the task with them.
    steps = [functools.partial(go_on, needed)]

    def count(ended: Future[Any]) -> None:
        with lock:
            left.remove(ended)
            if left:
                return
        _in_turn(steps.pop())

    for earlier in needed:
        earlier.add_done_callback(count)


def _in_turn(step: Callable[[], None]) -> None:
    """A failure passes down a chain of any length, so one step must not call the next."""
    steps = vars(_thread).setdefault("steps", deque())
    steps.append(step)
    if len(steps) == 1:
        try:
            while steps:
                steps[0]()
                steps.popleft()
        finally:
            steps.clear()


def _pickled(call: object, reach: Reach) -> bytes:
    try:
        return reach.dumps(call)
    except Exception as error:
        raise UsageError(f"the task cannot be sent to a worker: {error}") from None


def _fail(future: Future[Any], error: BaseException) -> None:
    with suppress(concurrent.futures.InvalidStateError):
        future.set_exception(error)


def _settle(future: _TaskFuture, answer: bytes | None, problem: str | None) -> None:
    if answer is None:
        return _fail(future, ClusterError(_TASK_TYPE.sub("a task", problem or "")))
    pickled, traceback = pickle.loads(answer)
    try:
        value = loads(pickled)
    except Exception as error:
        return _fail(future, HookError(traceback) if traceback else error)
    if traceback is None:
        future.pickled = pickled
        return future.set_result(value)
    value.add_note(f"In the worker:\n{traceback}")
    _fail(future, value)
