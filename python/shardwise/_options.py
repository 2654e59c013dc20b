"""From keywords to plain data. The engine says which there are, and checks their values."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any

import numpy as np

from ._errors import UsageError

# A keyword, the form of its value unless it is a switch, and whether it takes several.
Keyword = tuple[str, str | None, bool]


def data_for(
    options: Mapping[str, Any],
    keywords: Iterable[Keyword],
    name_array: Callable[[Any], str],
    advice: str = "",
    name_labels: Callable[[Any], str] = str,
) -> dict[str, Any]:
    known, data = {it[0]: it for it in keywords}, dict[str, Any]()
    for keyword, value in options.items():
        if keyword not in known and f"no_{keyword}" in known:
            keyword, value = f"no_{keyword}", None if value is None else not value
        if keyword not in known:
            import difflib

            close = difflib.get_close_matches(keyword, known, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"there are {', '.join(known)}"
            raise UsageError(f"there is no option {keyword!r}; {hint}{advice}")
        _, form, takes_several = known[keyword]
        if value is None:
            continue
        if form is None:
            if value not in (True, False):
                raise UsageError(f"{keyword} is True or False, not {value!r}")
            value = bool(value)
        elif "FILE::" in form:
            is_list = takes_several and isinstance(value, list)
            value = [name_array(it) for it in value] if is_list else name_array(value)
        elif keyword == "by" and form == "LABELS":
            value = name_labels(value)
        elif keyword == "select":
            value = slice_text(value)
        data[keyword] = plain(value)
    return data


def plain(value: Any) -> Any:
    """As JSON can hold it exactly. What it has no type for is given as text."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, Mapping):
        return [{"name": plain(name), "value": plain(one)} for name, one in value.items()]
    if isinstance(value, (list, tuple, range)) or getattr(value, "ndim", 0) > 0:
        return [plain(one) for one in value]
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, slice):
        return slice_text(value)
    if isinstance(value, os.PathLike):
        value = os.fsdecode(value)
    # By way of its text, a float32 of 0.1 is 0.1.
    text = str(value)
    if hasattr(value, "__float__"):
        with suppress(ValueError):
            number = int(text) if text.lstrip("-").isdigit() else float(text)
            if abs(number) < 2**63:
                return number
    try:
        text.encode()
    except UnicodeEncodeError:
        return {"bytes": list(os.fsencode(text))}
    return text


def axes_of(axes: Any) -> tuple[Any, ...]:
    """A single name or number stands for a list of one."""
    return (axes,) if isinstance(axes, (str, int, np.integer)) else tuple(axes)


def slice_text(key: Any) -> str:
    if isinstance(key, Mapping):
        from ._labels import selection_text

        return selection_text(key)
    if isinstance(key, tuple):
        return ",".join(slice_text(part) for part in key)
    if isinstance(key, slice):
        ends = (key.start, key.stop) if key.step is None else (key.start, key.stop, key.step)
        return ":".join("" if end is None else str(end) for end in ends)
    if key is ...:
        return "..."
    if not isinstance(key, (str, int, np.integer)):
        raise UsageError(
            "select takes numbers and slices, as in numpy.s_[0:10, 3], or labels by axis, as in "
            "{'lat': slice(-30, 30)}; see also mask and take"
        )
    return str(key)
