"""Runs a Python function over an array too large for memory, on a laptop or across a cluster.

    import shardwise as sw
    result = sw.map(numpy.mean, "scan.h5::/data", "mean.h5", signal_axes=(-2, -1))

It stays inside a memory bound, gives the same bits on any number of workers, and resumes from
wherever it was killed. Start with `map`, or with `run` for a built-in process.
"""

import importlib
from typing import TYPE_CHECKING

from . import _native

__version__: str = _native.VERSION

# The names are imported on first use, so that the command starts without NumPy.
_HOMES = {
    "_call": "Step",
    "_errors": "BudgetError ClusterError Error FileError HookError InputError RefusedError "
    "UsageError",
    "_functions": "map open plan run status submit",
    "_handles": "Block Input Location Output RaggedOutput Reduction Summary",
    "_markers": "ArgMax ArgMin Max Mean Min Ragged Sum aligned missing side",
    "_overview": "JobSummary Overview",
    "_plan": "Description Plan",
    "_pool": "end_workers",
    "_process": "Process",
    "_result_arrays": "RaggedArray ResultArray",
    "_results": "FailedPosition Result RunPlan",
    "_runner": "Runner",
    "_store": "Part Store StoreStatus",
    "_unit": "NextPass Totals Unit",
}

if TYPE_CHECKING:
    from ._call import Step as Step
    from ._errors import BudgetError as BudgetError
    from ._errors import ClusterError as ClusterError
    from ._errors import Error as Error
    from ._errors import FileError as FileError
    from ._errors import HookError as HookError
    from ._errors import InputError as InputError
    from ._errors import RefusedError as RefusedError
    from ._errors import UsageError as UsageError
    from ._functions import map as map
    from ._functions import open as open
    from ._functions import plan as plan
    from ._functions import run as run
    from ._functions import status as status
    from ._functions import submit as submit
    from ._handles import Block as Block
    from ._handles import Input as Input
    from ._handles import Location as Location
    from ._handles import Output as Output
    from ._handles import RaggedOutput as RaggedOutput
    from ._handles import Reduction as Reduction
    from ._handles import Summary as Summary
    from ._markers import ArgMax as ArgMax
    from ._markers import ArgMin as ArgMin
    from ._markers import Max as Max
    from ._markers import Mean as Mean
    from ._markers import Min as Min
    from ._markers import Ragged as Ragged
    from ._markers import Sum as Sum
    from ._markers import aligned as aligned
    from ._markers import missing as missing
    from ._markers import side as side
    from ._overview import JobSummary as JobSummary
    from ._overview import Overview as Overview
    from ._plan import Description as Description
    from ._plan import Plan as Plan
    from ._pool import end_workers as end_workers
    from ._process import Process as Process
    from ._result_arrays import RaggedArray as RaggedArray
    from ._result_arrays import ResultArray as ResultArray
    from ._results import FailedPosition as FailedPosition
    from ._results import Result as Result
    from ._results import RunPlan as RunPlan
    from ._runner import Runner as Runner
    from ._store import Part as Part
    from ._store import Store as Store
    from ._store import StoreStatus as StoreStatus
    from ._unit import NextPass as NextPass
    from ._unit import Totals as Totals
    from ._unit import Unit as Unit
else:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names.split():
                globals()[name] = getattr(importlib.import_module(f".{home}", __name__), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return ["__version__", *" ".join(_HOMES.values()).split()]
