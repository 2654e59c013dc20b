"""xarray's engine "shardwise". xarray imports this for any file, so it imports little itself."""

import os
from typing import Any

from ._xarray_opening import ResultsBackend


class ShardwiseBackend(ResultsBackend):
    """It never guesses, since an output is a netCDF or Zarr file too."""

    description = "Open the results of a shardwise job, finished or not"

    def _results(self, given: Any) -> Any:
        from . import _functions
        from ._errors import UsageError
        from ._results import Result

        if isinstance(given, str | os.PathLike):
            return _functions.open(os.path.expanduser(given))
        if not isinstance(given, Result):
            raise UsageError(f"an output is opened by its path, not as a {type(given).__name__}")
        return given
