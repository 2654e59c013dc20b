"""The digests that 0.2.0 has stored in jobs of format 2. The engine compares them with no others.

Each method here turns off a rule that came later, so a new rule needs one too.
"""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

from ._bytecode import cells_of
from ._code_walk import Namespaces
from ._fingerprint import Fingerprint
from ._ownership import is_own_module
from ._stand_ins import of_stored, wrapped_by
from ._value_walk import piece_digests
from ._values import Array


def may_hold_old_job(output: str | None, options: Mapping[str, Any]) -> bool:
    """A quick look, which spares most calls the second digest."""
    if output is None or options.get("overwrite"):
        return False
    shards = f"{output.rstrip('/')}.shards"
    with suppress(OSError, ValueError, LookupError, TypeError):
        with open(f"{shards}/manifest.json", "rb") as manifest:
            return bool(json.load(manifest)["format_version"] < 3)
    return bool(options.get("each")) or os.path.lexists(output) or os.path.lexists(shards)


class OldFingerprint(Fingerprint):
    def listed(
        self, code: object, parameters: Mapping[str, object], is_plain: Callable[[Any], bool]
    ) -> dict[str, object]:
        def shown(value: object) -> object:
            return (
                value if is_plain(value) else f"{type(value).__name__} with hash {self.of(value)}"
            )

        listed = {name: shown(value) for name, value in parameters.items()}
        self.of([value for value in parameters.values() if is_plain(value)])
        listed["the code"] = self.of(code)
        for key, value in sorted(self.globals.items()):
            if not issubclass(type(value), (ModuleType, FunctionType, type)):
                listed[f"global {key[1]}"] = shown(value)
        return listed

    def _sought(self) -> Namespaces:
        return []

    def _counts(self, name: str) -> bool:
        return not name.startswith("__")

    def _is_cache(self, name: str, namespace: dict[str, Any]) -> bool:
        return False

    def _without_addresses(self, text: str) -> str:
        return text

    def _of_sequence(self, values: Any) -> list[str]:
        return self._tokens(type(values).__name__, values)

    def _in_order(self, members: Iterable[object]) -> Iterable[object]:
        return members

    def _of_values(self, array: Array) -> list[str]:
        return piece_digests(array)

    def _members(self, kind: Any) -> dict[str, Any] | None:
        return dict(vars(kind)) if is_own_module(kind.__module__) else None

    def _held(self, function: FunctionType) -> list[object]:
        cells = list(cells_of(function).values())
        return [function.__defaults__, function.__kwdefaults__, cells, vars(function)]

    def _of_stand_in(self, value: Any) -> list[str] | None:
        library, inner = type(value).__module__.partition(".")[0], wrapped_by(value)
        if library in ("h5py", "zarr") and (stored := of_stored(value)):
            return self._tokens("stored", stored)
        if library in ("numba", "functools") and hasattr(value, "__wrapped__"):
            inner = [value.__wrapped__, getattr(value, "targetoptions", None)]
        return None if inner is None else self._tokens(type(value).__name__, inner)

    def _of_named(self, value: Any) -> list[str]:
        return []

    def _steady(self, value: object, reduced: list[Any]) -> list[Any]:
        return reduced

    def _of_opaque(self, value: object) -> list[str]:
        return self._tokens("opaque", [type(value)])

    def _defers(self, value: object) -> bool:
        # 0.2.0 refused what was deep enough to fill Python's stack.
        return self._depth > 150 and super()._defers(value)
