"""What running a job needs to know of a `Process`, whose own methods run jobs."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from ._hook import Hook

if TYPE_CHECKING:
    from ._fingerprint import Fingerprint


class ProcessBase:
    """Derive from `Process`, which is the only class that derives from this."""

    NAME: ClassVar[str]
    VERSION: ClassVar[int]
    SIGNAL_AXES: ClassVar[Sequence[int | str]]


def bare_hook(kind: type[ProcessBase]) -> Hook:
    return Hook(kind.NAME, kind.VERSION, kind.SIGNAL_AXES)


def adopt(hook: Hook, process: ProcessBase, may_be_old: bool = True) -> "Fingerprint":
    fields: Any = dataclasses.fields(process)  # type: ignore[arg-type]
    parameters = dict(vars(process))
    for field in fields:
        # A float that was given as 3 is the same parameter as the flag's 3.0.
        if field.type in (float, "float") and type(parameters.get(field.name)) is int:
            parameters[field.name] = float(parameters[field.name])
    copied = object.__new__(type(process))
    vars(copied).update(parameters)
    return hook.adopt(copied, type(process), parameters, may_be_old)
