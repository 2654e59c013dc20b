"""The masked arrays that hooks and results give."""

from collections.abc import Callable
from typing import Any

import numpy as np


def _ranking(skipping_nan: Callable[..., Any]) -> Callable[..., Any]:
    def call(values: Any, *args: Any, **options: Any) -> Any:
        return skipping_nan(np.ma.filled(np.ma.asarray(values, float), np.nan), *args, **options)

    return call


def _counting(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(values: Any, *args: Any, **options: Any) -> Any:
        is_valid = ~np.ma.getmaskarray(values)
        if options.get("weights") is not None:
            options["weights"] = np.ma.filled(options["weights"], 0)[is_valid]
        return function(np.ma.getdata(values)[is_valid], *args, **options)

    return call


def _masking(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(first: Any, *args: Any, **options: Any) -> Any:
        # `numpy.ma` calls NumPy's function in turn, which must not lead back here.
        plain = [_plain(it) for it in first] if isinstance(first, list | tuple) else _plain(first)
        result = function(plain, *args, **options)
        return result.view(MaskedValues) if type(result) is np.ma.MaskedArray else result

    return call


def _plain(value: Any) -> Any:
    return value.view(np.ma.MaskedArray) if isinstance(value, MaskedValues) else value


_HEEDING_MASKS: dict[Callable[..., Any], Callable[..., Any]] = {
    **dict.fromkeys([np.median, np.nanmedian], _ranking(np.nanmedian)),
    **dict.fromkeys([np.percentile, np.nanpercentile], _ranking(np.nanpercentile)),
    **dict.fromkeys([np.quantile, np.nanquantile], _ranking(np.nanquantile)),
    np.histogram: _counting(np.histogram),
    np.bincount: _counting(np.bincount),
    np.ptp: _masking(np.ma.ptp),
    np.average: _masking(np.ma.average),
    np.concatenate: _masking(np.ma.concatenate),
    np.stack: _masking(np.ma.stack),
    np.hstack: _masking(np.ma.hstack),
    np.vstack: _masking(np.ma.vstack),
}


class MaskedValues(np.ma.MaskedArray[Any, Any]):
    """A masked array whose mask also holds in those of NumPy's statistics that ignore masks."""

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        heeding = _HEEDING_MASKS.get(func)
        if heeding is None or not args or not _has_masks(args[0]):
            return super().__array_function__(func, types, args, kwargs)
        return heeding(*args, **kwargs)


def _has_masks(first: Any) -> bool:
    arrays = first if isinstance(first, list | tuple) else [first]
    return any(isinstance(it, MaskedValues) for it in arrays)
