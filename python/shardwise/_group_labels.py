"""The labels of `by`, as an array of numbers that the engine can read."""

import json
import math
import os
import sys
from dataclasses import replace
from typing import Any

import numpy as np

from ._described import STATED_LABELS, Described, as_numpy, describe, is_a
from ._errors import UsageError
from ._values import Array, is_masked_constant, masked_class


def names_files(labels: object) -> bool:
    """A list of strings is one of labels, unless all of them name a dataset in a file."""
    if not isinstance(labels, list | tuple) or not labels:
        return False
    return all(isinstance(it, os.PathLike) or isinstance(it, str) and "::" in it for it in labels)


def described_labels(labels: Any) -> Described:
    """Strings become indices into a list. That goes with their name in an attribute."""
    if is_a(labels, "pandas", "MultiIndex"):
        raise UsageError("by takes one label for each position; pick a level of the MultiIndex")
    is_of_xarray = is_a(labels, "xarray", "DataArray", "Variable")
    values, attributes = _values(labels), dict[str, str]()
    if is_of_xarray or values.dtype.kind in "mM":
        values, attributes = _with_times_encoded(values)
    numbers, texts = _numbered(values)
    name = getattr(labels, "name", None)
    name = name.rsplit("/", 1)[-1] if isinstance(name, str) else None
    stated = {"name": name or "group", "attributes": attributes, "texts": texts}
    if not is_of_xarray:
        described = describe(numbers)
    else:
        blank = labels.copy(deep=False, data=np.broadcast_to(np.uint8(0), labels.shape))
        axes = describe(blank)
        further = {key: it for key, it in axes.attributes.items() if key == "coordinates"}
        described = replace(
            describe(numbers), dims=axes.dims, coordinates=axes.coordinates, attributes=further
        )
    return replace(
        described, attributes={**described.attributes, STATED_LABELS: json.dumps(stated)}
    )


def _values(labels: Any) -> Array:
    """What is missing is masked, or still `None` or NaN."""
    if type(labels).__module__.partition(".")[0] == "pandas":
        dtype = getattr(labels, "dtype", None)
        if isinstance(dtype, np.dtype) and dtype.kind != "O":
            return np.asarray(labels)
        return np.ma.MaskedArray(np.asarray(labels.astype(object)), np.asarray(labels.isna()))
    if isinstance(labels, list | tuple):
        return np.array(labels, object)
    if is_a(labels, "xarray", "DataArray", "Variable"):
        is_encoded = not {"_FillValue", "missing_value"}.isdisjoint(labels.attrs)
        values = np.asarray(labels.values)
        marks = [labels.attrs.get(it, ()) for it in ("_FillValue", "missing_value")]
        return (
            np.ma.MaskedArray(values, np.isin(values, np.hstack(marks))) if is_encoded else values
        )
    if not hasattr(labels, "shape"):
        raise UsageError(f"by is an array of labels or a name, not a {type(labels).__name__}")
    return as_numpy(describe(labels).read(...))


def _with_times_encoded(values: Array) -> tuple[Array, dict[str, str]]:
    """Times become counts, with the attributes that say of what."""
    if values.size and is_a(values.flat[0], "cftime", "datetime"):
        times = sys.modules["xarray.coding.times"]
        numbers, units, calendar = times.encode_cf_datetime(values)
        return numbers, {"units": units, "calendar": calendar}
    if values.dtype.kind not in "mM":
        return values, {}
    is_whole = np.isnat(values) | (values == values.astype(f"{values.dtype.kind}8[s]"))
    code, units = ("s", "seconds") if is_whole.all() else ("ns", "nanoseconds")
    counts = values.astype(f"{values.dtype.kind}8[{code}]").astype(np.int64)
    since = {"units": f"{units} since 1970-01-01", "calendar": "proleptic_gregorian"}
    attributes = since if values.dtype.kind == "M" else {"units": units}
    return np.ma.MaskedArray(counts, np.isnat(values)), attributes


def _numbered(values: Array) -> tuple[Array, list[str] | None]:
    if values.dtype.kind not in "OUST":
        return values, None
    items = values.ravel().tolist()
    try:
        distinct = {it for it in set(items) if not _is_missing(it)}
    except TypeError:
        items = [None if is_masked_constant(it) else it for it in items]
        if any(isinstance(it, list | tuple | np.ndarray | dict | set) for it in items):
            raise UsageError("the labels of by must form an array of one shape") from None
        return _numbered(np.array(items, object).reshape(values.shape))
    texts: list[str] | None = None
    if all(isinstance(it, str | bytes) for it in distinct):
        spelled = {it: _text(it) for it in distinct}
        texts = sorted(set(spelled.values()))
        places = {text: place for place, text in enumerate(texts)}
        numbers, dtype = {it: places[text] for it, text in spelled.items()}, np.dtype("u4")
    elif all(isinstance(it, int | float | np.number | np.bool_) for it in distinct):
        whole = {
            it: int(it) if isinstance(it, float) and it.is_integer() else it for it in distinct
        }
        numbers, dtype = whole, np.array([*whole.values()]).dtype
    else:
        kinds = " and ".join(sorted({type(it).__name__ for it in distinct}))
        raise UsageError(
            f"the labels of by must be all integers or all strings, not {kinds}; "
            "astype(str) makes strings of them"
        )
    found = np.array([numbers.get(it, 0) for it in items], dtype).reshape(values.shape)
    missing = np.array([it not in numbers for it in items], bool).reshape(values.shape)
    return (np.ma.MaskedArray(found, missing) if missing.any() else found), texts


def _text(label: str | bytes) -> str:
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    if "\0" in text:
        raise UsageError(f"the label {text!r} holds a NUL")
    return text.encode(errors="replace").decode()


def _is_missing(label: object) -> bool:
    if isinstance(label, str | bytes):
        return not label
    is_nan = isinstance(label, float | np.floating) and math.isnan(label)
    is_of_pandas = type(label).__name__ in ("NAType", "NaTType")
    return label is None or is_nan or is_of_pandas or isinstance(label, masked_class())
