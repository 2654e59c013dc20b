"""The class that users derive their processes from."""

import dataclasses
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NoReturn, dataclass_transform, overload

from ._errors import without_own_frames
from ._process_base import ProcessBase

if TYPE_CHECKING:
    from ._functions import PathLike
    from ._inputs import Source
    from ._plan import Plan
    from ._results import Result, RunPlan
    from ._unit import Totals, Unit


@dataclass_transform(kw_only_default=True, eq_default=False)
class Process(ProcessBase):
    """A computation to run on every unit of an array.

    A subclass is a dataclass: its annotated fields are its parameters, and the flags of `main`.
    `setup` runs on a copy of it, and keeps its handles and scratch space in further attributes.
    """

    NAME: ClassVar[str]
    """The name in the results. The default is that of the class, as in `centre-of-mass`."""
    VERSION: ClassVar[int] = 1
    """Raise it when something that the fingerprint cannot see has changed, such as a library."""
    SIGNAL_AXES: ClassVar[Sequence[int | str]] = (-1,)
    """The signal axes, by number or name, where the user gives none."""

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        if "NAME" not in vars(cls):
            cls.NAME = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", cls.__name__).lower()
        dataclasses.dataclass(kw_only=True, eq=False)(cls)

    def setup(self, plan: "Plan") -> None:
        """Declares what the process reads and writes. It runs on every rank, and again after an
        error, and must declare the same each time."""
        raise NotImplementedError(f"{type(self).__name__} must define setup")

    def unit_computation(self, unit: "Unit") -> None:
        """Computes one unit. After an exception nothing that it wrote or added counts. Units come
        in no fixed order, so the result must not depend on earlier calls."""
        raise NotImplementedError(f"{type(self).__name__} must define unit_computation")

    def finish(self, totals: "Totals") -> None:
        """Derives the summaries from the reductions, once all units are done. It may ask for
        another pass instead."""

    @overload
    def run(
        self,
        input: "Source | None",
        output: "PathLike | None" = None,
        *,
        each: Literal[True],
        **options: Any,
    ) -> dict[str, "Result"]: ...
    @overload
    def run(
        self,
        input: "Source | None",
        output: "PathLike | None" = None,
        *,
        each: Literal[False] = False,
        **options: Any,
    ) -> "Result": ...
    @without_own_frames
    def run(self, input: "Source | None", output: "PathLike | None" = None, **options: Any) -> Any:
        """Runs or resumes the process. The options are those of `shardwise.run`."""
        from ._functions import run

        return run(self, input, output, **options)

    @overload
    def plan(
        self,
        input: "Source | None" = None,
        output: "PathLike | None" = None,
        *,
        each: Literal[True],
        **options: Any,
    ) -> dict[str, "RunPlan"]: ...
    @overload
    def plan(
        self,
        input: "Source | None" = None,
        output: "PathLike | None" = None,
        *,
        each: Literal[False] = False,
        **options: Any,
    ) -> "RunPlan": ...
    @without_own_frames
    def plan(
        self, input: "Source | None" = None, output: "PathLike | None" = None, **options: Any
    ) -> Any:
        """Works out what `run` would do, and writes nothing."""
        from ._functions import plan

        return plan(self, input, output, **options)

    @classmethod
    def main(cls, arguments: Sequence[str] | None = None) -> NoReturn:
        """The whole command line of `shardwise`, with the fields as flags. It ends the program."""
        from ._program import main_of

        raise SystemExit(main_of(cls, arguments))
