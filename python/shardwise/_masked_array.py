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
        result = function(_plain(first), *args, **options)
        return result.view(MaskedValues) if type(result) is np.ma.MaskedArray else result

    return call


def _concatenate(arrays: Any, axis: int | None = 0, *args: Any, **options: Any) -> Any:
    values = np.concatenate([_data(it) for it in arrays], axis, *args, **options)
    return MaskedValues(values, np.concatenate([np.ma.getmaskarray(it) for it in arrays], axis))


def _where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.ma.asarray(condition).nonzero()
    # `numpy.ma.where` would widen the type for a choice that is a plain number.
    plain = [0 if it is np.ma.masked else _data(it) for it in choices]
    values = np.where(_data(condition), *plain)
    hidden = np.where(_data(condition), *map(np.ma.getmask, choices)) | np.ma.getmask(condition)
    np.copyto(values, np.zeros((), values.dtype), where=hidden)
    return MaskedValues(values, np.broadcast_to(hidden, values.shape).copy())


def _data(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, np.ma.MaskedArray) else value


def _plain(value: Any) -> Any:
    return value.view(np.ma.MaskedArray) if isinstance(value, MaskedValues) else value


# These heed the mask of any argument. All of NumPy's stacking comes down to `concatenate`.
_JOINING: dict[Any, Callable[..., Any]] = {np.where: _where, np.concatenate: _concatenate}
_HEEDING_MASKS: dict[Callable[..., Any], Callable[..., Any]] = {
    **dict.fromkeys([np.median, np.nanmedian], _ranking(np.nanmedian)),
    **dict.fromkeys([np.percentile, np.nanpercentile], _ranking(np.nanpercentile)),
    **dict.fromkeys([np.quantile, np.nanquantile], _ranking(np.nanquantile)),
    np.histogram: _counting(np.histogram),
    np.bincount: _counting(np.bincount),
    np.ptp: _masking(np.ma.ptp),
    np.average: _masking(np.ma.average),
    **_JOINING,
}


class MaskedValues(np.ma.MaskedArray[Any, Any]):
    """A masked array whose mask also holds in those of NumPy's statistics that ignore masks."""

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        heeding = _HEEDING_MASKS.get(func)
        if heeding and args and (func in _JOINING or isinstance(args[0], MaskedValues)):
            return heeding(*args, **kwargs)
        return super().__array_function__(func, types, args, kwargs)
