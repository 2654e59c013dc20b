"""A Python process as the engine sees it."""

import copy
import json
import math
import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native, _opened_files, _seeds
from ._errors import HookError
from ._late_imports import import_ahead
from ._map import Map
from ._missing import Validity
from ._options import axes_of
from ._own_arguments import OwnArguments
from ._plan import Plan
from ._seen import Seen
from ._settings import ThreadSettings, what_raises
from ._unit import Totals, Unit

if TYPE_CHECKING:
    from ._caches import Cache
    from ._fingerprint import Fingerprint
    from ._native import LentPlan, LentUnit

_LONGEST_SHOWN = 200
_MOST_SHOWN = 16


class Hook:
    """`process` has the methods of a `Process`. Its fingerprint is taken once, by the caller."""

    def __init__(
        self, name: str, version: int = 1, signal_axes: Sequence[int | str] = (-1,)
    ) -> None:
        self.name = name
        # Two steps of a chain may have one name.
        self.word = name
        self.process: Any = None
        self.about = ""
        self.keeps_state = False
        self.flags: list[dict[str, object]] = []
        # The paths of the arrays that it has the engine read.
        self.arrays: list[str] = []
        self._identity = {"name": name, "version": version, "signal_axes": axes_of(signal_axes)}
        self._parameters: dict[str, object] = {}
        self._for_old_jobs: dict[str, Any] = {}
        self._uses_masks = False
        self._settings = ThreadSettings()
        self.seed = ""
        # The functions that remember what they have worked out, as the caller has them.
        self.remembering: list[Any] = []
        self.caches: list[Cache] = []
        self._script = os.path.basename(getattr(sys.modules["__main__"], "__file__", "python"))

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "remembering": [], "caches": []}

    def adopt(
        self,
        process: object,
        code: object,
        parameters: Mapping[str, object],
        may_be_old: bool = True,
    ) -> "Fingerprint":
        """`code` and `parameters` are all that the results depend on, besides the files."""
        # Workers start sooner without these.
        from . import _display
        from ._fingerprint import Fingerprint
        from ._old_digests import OldFingerprint
        from ._own_modules import importing_for_hook

        self.process, fingerprint = process, Fingerprint(sets_apart=True)
        with importing_for_hook():
            # Before the newer walk, which may fill in what the older one would see.
            if may_be_old:
                self._for_old_jobs = {
                    "old_parameters": OldFingerprint().listed(code, parameters, _is_plain)
                }
            self._parameters = _listed(code, parameters, fingerprint) | what_raises()
        for name, value in parameters.items():
            # JSON tells neither a list from a tuple, nor NumPy's numbers from Python's.
            if _is_plain(number := _number_in(value)):
                self._parameters[name] = number
                if type(value) is list or number is not value:
                    self._parameters[f"the type of {name}"] = _type_of(value)
        self._uses_masks, self.remembering = fingerprint.uses_masks, fingerprint.remembering
        self.seed, self.caches = _seeds.draw(), fingerprint.left_out
        for cache in fingerprint.unlike_their_fillers:
            remedy = "clear it" if cache.is_table else "unset it"
            _display.note(
                True,
                f"{cache.name} is not what {cache.filler.__name__}() would fill in now, and is "
                f"used as it is. If it is out of date, {remedy}",
            )
        for kind in sorted(fingerprint.opaque):
            _display.note(True, f"the hook uses a {kind}, whose changes a rerun cannot notice")
        if fingerprint.has_generator:
            _display.note(
                True,
                "the hook uses a generator of random numbers, and each worker gets a copy that "
                "repeats the same ones. Call the functions of np.random or random, which are "
                "seeded for each unit",
            )
        return fingerprint

    def offer(self) -> str:
        facts: dict[str, object] = {"keeps_state": self.keeps_state}
        facts |= {"about": self.about, "flags": self.flags, "parameters": self._parameters}
        facts |= self._for_old_jobs
        facts |= {"word": self.word, "arrays": self.arrays, "seed": self.seed}
        return json.dumps({**self._identity, **facts, "program": [self._script, _native.VERSION]})

    def set_up(self, lent: "LentPlan", record: "_native.Seen") -> "State":
        # What `setup` assigns stays out of the user's own object, and so out of the next run.
        process = copy.copy(self.process)
        plan = Plan(lent, seen := Seen(record), self._uses_masks)
        seed, hook, is_updated = plan._request("seed")
        # To watch the generators takes longer than many a hook, so only an update pays for it.
        on_draw = seen.note_place if is_updated else None
        seeds = _seeds.Seeds(f"{seed or self.seed} {hook}", self.seed, on_draw)
        arguments = OwnArguments(process, isinstance(process, Map))
        _opened_files.watch()
        with seeds.at("setup"):
            self._settings.run(process.setup, plan)
            import_ahead(process)
        # The hook may have imported a library that opens files.
        _opened_files.watch()
        arguments.are_newly_written()
        finish = getattr(process, "finish", None)
        if finish is not None and getattr(finish, "__module__", "") != "shardwise._process":
            plan._request("own_finish")
        original = self.process if plan._takes_passes else None
        return State(process, plan._conclude(), original, self._settings, seeds, arguments, seen)


class State:
    """`original` is what the next pass will copy, if there can be one."""

    def __init__(
        self,
        process: Any,
        validity: Validity,
        original: object,
        settings: ThreadSettings,
        seeds: _seeds.Seeds,
        arguments: OwnArguments,
        seen: Seen,
    ) -> None:
        self._seeds, self._arguments, self._seen = seeds, arguments, seen
        self._process, self._validity, self._original = process, validity, original
        self._run = settings.run
        self.needs_totals = hasattr(process, "finish")

    def compute(self, *unit: Any) -> dict[str, object]:
        try:
            computed = self._compute(*unit)
        except BaseException:
            if not self._arguments.are_newly_written():
                raise
            return self._compute(*unit)
        return self._compute(*unit) if self._arguments.are_newly_written() else computed

    def _compute(self, place: str, mask: bytes | None, lent: "LentUnit") -> dict[str, object]:
        unit = Unit(place, mask, lent, self._validity, self._seen)
        with self._seeds.at(unit._coordinates(0)):
            self._run(unit._compute, self._process.unit_computation)
            if unit._has_lost_valid_values():
                unit = Unit(place, mask, lent, self._validity, self._seen)
                self._run(unit._compute_row_by_row, self._process.unit_computation)
        return unit._for_engine()

    def finish(self, done: int, reductions: list[bytearray]) -> dict[str, object]:
        totals = Totals(done, reductions, self._validity)
        before = self._digest_of_original()
        with self._seeds.at("finish"):
            self._run(self._process.finish, totals)
        # Only one rank runs `finish`, so neither the others nor a resume would see the change.
        if totals._next_pass and self._digest_of_original() != before:
            raise HookError(
                "finish has changed the value of a field, a class attribute or a global, and asks "
                "for another pass. Only what it hands on can reach that pass; see NextPass.hand_on"
            )
        return totals._for_engine()

    def _digest_of_original(self) -> str | None:
        if self._original is None:
            return None
        from ._fingerprint import Fingerprint

        return Fingerprint().of(self._original)


def _listed(
    code: object, parameters: Mapping[str, object], fingerprint: "Fingerprint"
) -> dict[str, object]:
    listed = {
        name: value if _is_plain(value) else _known_by(value, fingerprint.of(value))
        for name, value in parameters.items()
    }
    # Any value may name an attribute of an own module, so all count for the code.
    fingerprint.of([value for value in parameters.values() if _is_plain(value)])
    digests = [fingerprint.of(code), *fingerprint.of_caches()]
    for label, places in sorted(fingerprint.apart.items()):
        (value, _), *others = places.values()
        digest = _native.digest(" ".join(it for _, it in places.values()).encode())
        if not label.startswith("global "):
            digests.append(digest)
        elif _is_plain(value) and type(value) is not list and not others:
            listed[label] = value
        else:
            listed[label] = _known_by(value, digest)
    return {**listed, "the code": _native.digest(" ".join(digests).encode())}


def _known_by(value: object, digest: str) -> str:
    return f"{type(value).__name__} with hash {digest}"


def _number_in(value: Any) -> object:
    """NumPy's numbers as Python's, also in a list or a tuple. Anything else stays as it is."""
    if type(value) in (list, tuple) and len(value) <= _MOST_SHOWN:
        if any(issubclass(type(it), np.generic) for it in value):
            return [_number_in(it) if issubclass(type(it), np.generic) else it for it in value]
    elif issubclass(type(value), np.generic) and value.dtype.kind in "biufU":
        return value.item()
    return value


def _type_of(value: Any) -> str:
    name = type(value).__name__
    if type(value) in (list, tuple) and _number_in(value) is not value:
        return f"{name} of {', '.join(type(it).__name__ for it in value)}"
    return name


def _is_plain(value: Any) -> bool:
    """Whether JSON holds it exactly, and briefly."""
    kind = type(value)
    if kind in (list, tuple):
        return len(value) <= _MOST_SHOWN and all(
            type(it) not in (list, tuple) and _is_plain(it) for it in value
        )
    if kind is str:
        return len(value) <= _LONGEST_SHOWN and bool(value.isprintable())
    if kind is float:
        return math.isfinite(value)
    return value is None or kind is bool or (kind is int and abs(value) < 2**63)
