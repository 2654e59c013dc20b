"""Seeding the global random generators for each call of a hook, from the one seed of its job."""

import hashlib
import random
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def draw() -> str:
    """A seed for a new job. Each generator gives a word of its own, since a user may have seeded
    only one. That moves it on, so that the next job gets other numbers."""
    torch = _torch()
    of_torch = int(torch.randint(2**62, (), device="cpu")) if torch else secrets.randbits(62)
    return f"{np.random.bytes(8).hex()} {random.getrandbits(64):x} {of_torch:x}"


class Seeds:
    """`seed` is what `draw` gave, and then what tells this hook from the job's others."""

    def __init__(self, seed: str, is_in_caller: bool) -> None:
        *self._words, self._hook = seed.split(" ", 3)
        self._is_in_caller = is_in_caller

    @contextmanager
    def at(self, place: object) -> Iterator[None]:
        """The caller's own generators are put back afterwards."""
        of_numpy, of_python, of_torch = (
            hashlib.blake2b(f"{word} {self._hook} {place}".encode(), digest_size=16).digest()
            for word in self._words
        )
        torch = _torch()
        generators = [] if torch is None else [torch.default_generator]
        if torch and torch.cuda.is_initialized():
            generators += torch.cuda.default_generators
        if self._is_in_caller:
            numpy_state, python_state = np.random.get_state(legacy=False), random.getstate()
            torch_states = [generator.get_state() for generator in generators]
        np.random.seed(np.frombuffer(of_numpy, "<u4"))
        random.seed(int.from_bytes(of_python, "little"))
        for generator in generators:
            generator.manual_seed(int.from_bytes(of_torch[:8], "little"))
        try:
            yield
        finally:
            if self._is_in_caller:
                np.random.set_state(numpy_state)
                random.setstate(python_state)
                for generator, state in zip(generators, torch_states, strict=True):
                    generator.set_state(state)


def _torch() -> Any:
    torch = sys.modules.get("torch")
    return torch if hasattr(torch, "default_generator") else None
