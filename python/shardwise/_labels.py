"""A selection by labels, as the engine spells it."""

import json
from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta
from numbers import Real
from typing import Any

import numpy as np

from ._errors import UsageError


def selection_text(selection: Mapping[Any, Any]) -> str:
    # An empty text would be warned of as a slip.
    return ",".join(f"{_quoted(name)}={_range(it)}" for name, it in selection.items()) or "..."


def _range(labels: Any) -> str:
    if _is_period(labels):
        labels = slice(labels, labels)
    if not isinstance(labels, slice):
        return _label(labels)
    first, last, step = labels.start, labels.stop, labels.step
    first = first.start_time if _is_period(first) else first
    last = last.end_time if _is_period(last) else last
    ends = (first, last) if step is None else (first, last, step)
    return ":".join("" if end is None else _label(end) for end in ends)


def _is_period(label: Any) -> bool:
    """As pandas has them."""
    return hasattr(type(label), "end_time")


def _label(label: Any) -> str:
    if getattr(label, "shape", None) == ():
        label = np.asarray(label)[()]
    if isinstance(label, bytes):
        label = label.decode(errors="replace")
    if isinstance(label, str):
        return _quoted(label)
    if isinstance(label, timedelta):
        label = getattr(label, "asm8", np.timedelta64(label))
    if isinstance(label, np.timedelta64):
        return f"{label.astype('m8[ns]').astype(int)}ns"
    if isinstance(label, Real | np.bool_):
        # By way of its text, a float32 of 0.1 is 0.1. The sign tells a number from a year.
        text = str(int(label) if isinstance(label, bool | np.bool_) else label)
        return text if text.startswith("-") else f"+{text}"
    return _quoted(_instant(label))


def _instant(label: Any) -> str:
    """With all its digits, since only a text stands for a whole period."""
    if isinstance(label, datetime) and label.tzinfo is not None:
        label = label.astimezone(UTC).replace(tzinfo=None)
    if isinstance(label, date):
        label = getattr(label, "asm8", np.datetime64(label))
    if isinstance(label, np.datetime64):
        return str(np.datetime_as_string(label, unit="ns"))
    if hasattr(label, "calendar") and hasattr(label, "isoformat"):
        return f"{label.isoformat(timespec='microseconds')}000"
    raise UsageError(
        f"select takes one label or a slice of labels for each axis, not {label!r}; see also mask"
    )


def _quoted(text: object) -> str:
    return json.dumps(str(text), ensure_ascii=False)
