"""Seeding the global random generators for each call of a hook or a task, from one seed."""

import os
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from typing import Any, NamedTuple

from . import _native

# How many calls are watched for a draw. A rerun begins with the trial and the samples.
_MOST_WATCHED = 8
_UNWATCHED = nullcontext()


class _Generator(NamedTuple):
    # Which word of a seed is for it.
    word: int
    # It takes 16 bytes.
    seed: Callable[[bytes], object]
    get_state: Callable[[], Any]
    set_state: Callable[[Any], object]


def draw() -> str:
    """A new seed. Each generator gives a word of its own, since a user may have seeded only one.
    That moves it on, so that the next job gets other numbers."""
    np, torch = sys.modules.get("numpy"), _torch()
    of_numpy = np.random.bytes(8) if np else os.urandom(8)
    of_torch = int(torch.randint(2**62, (), device="cpu")) if torch else os.urandom(8).hex()
    return f"{random.getrandbits(64):x} {of_numpy.hex()} {of_torch}"


class Seeds:
    """`seed` is what `draw` gave, and then what tells this hook from the job's others. It is not
    the `offered` one if the job is a stored one. `on_draw` is called once a unit has used any."""

    def __init__(
        self, seed: str, offered: str = "", on_draw: Callable[[], None] | None = None
    ) -> None:
        *self._words, self._hook = seed.split(" ", 3)
        pairs = enumerate(zip(self._words, offered.split(), strict=False))
        self._replaced = {number for number, (word, own) in pairs if word != own}
        self._calls, self._on_draw = 0, on_draw

    def at(self, place: object) -> AbstractContextManager[None]:
        """Seeds the generators for the block. The place of a unit is a tuple."""
        generators, ending = _generators(), f" {self._hook} {place}"
        for it in generators:
            it.seed(bytes.fromhex(_native.digest((self._words[it.word] + ending).encode())))
        self._calls += 1
        if self._on_draw and isinstance(place, tuple):
            return self._noting_draws(generators, is_unit=True)
        if not self._replaced or self._calls > _MOST_WATCHED:
            return _UNWATCHED
        return self._noting_draws([it for it in generators if it.word in self._replaced], False)

    @contextmanager
    def _noting_draws(self, watched: list[_Generator], is_unit: bool) -> Iterator[None]:
        before = _states(watched)
        try:
            yield
        finally:
            states = zip(watched, before, _states(watched), strict=True)
            used = {it.word for it, was, now in states if was != now}
            if used & self._replaced:
                _native.note_drawn()
            if used and is_unit and self._on_draw:
                self._on_draw()
                self._on_draw = None


@contextmanager
def kept() -> Iterator[None]:
    """The caller's own generators are put back afterwards."""
    states = [(it, it.get_state()) for it in _generators()]
    try:
        yield
    finally:
        for generator, state in states:
            generator.set_state(state)


def _states(generators: list[_Generator]) -> list[bytes]:
    # The pickle of a tensor holds its address.
    states = (it.get_state() for it in generators)
    return [pickle.dumps(it.tolist() if hasattr(it, "tolist") else it) for it in states]


def _generators() -> list[_Generator]:
    """Those of the libraries that are loaded."""
    found = [_OF_PYTHON]
    if np := sys.modules.get("numpy"):
        found.append(_of_numpy(np))
    if numba := sys.modules.get("numba._helperlib"):
        found.append(_of_numba(numba, 0, numba.rnd_get_py_state_ptr()))
        found.append(_of_numba(numba, 1, numba.rnd_get_np_state_ptr()))
    if torch := _torch():
        of_cuda = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
        found += map(_of_torch, [torch.default_generator, *of_cuda])
    return found


def _seed_python(seed: bytes) -> None:
    random.seed(int.from_bytes(seed))


_OF_PYTHON = _Generator(0, _seed_python, random.getstate, random.setstate)


@lru_cache(1)
def _of_numpy(np: Any) -> _Generator:
    def seed(seed: bytes) -> None:
        np.random.seed(np.frombuffer(seed, "<u4"))

    return _Generator(1, seed, lambda: np.random.get_state(legacy=False), np.random.set_state)


@lru_cache(8)
def _of_numba(numba: Any, word: int, state: int) -> _Generator:
    """Compiled code has its own on each thread. They must not repeat the others' numbers."""
    return _Generator(
        word,
        lambda seed: numba.rnd_seed(state, seed + b"numba..."),
        lambda: numba.rnd_get_state(state),
        lambda saved: numba.rnd_set_state(state, saved),
    )


def _of_torch(generator: Any) -> _Generator:
    def seed(seed: bytes) -> None:
        generator.manual_seed(int.from_bytes(seed[:8]))

    return _Generator(2, seed, generator.get_state, generator.set_state)


def _torch() -> Any:
    torch = sys.modules.get("torch")
    return torch if hasattr(torch, "default_generator") else None
