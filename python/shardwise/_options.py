"""From keywords to the words of the command line, which alone knows and checks the options."""

import difflib
import os
from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from typing import Any

import numpy as np

from ._errors import UsageError

# A long flag, the name of its value if it takes one, and whether it may be repeated.
Flag = tuple[str, str | None, bool]


def words_for(
    options: Mapping[str, Any],
    flags: list[Flag],
    name_array: Callable[[Any], str],
    is_chain: bool = False,
) -> Iterator[str]:
    known = {flag[0].replace("-", "_"): flag for flag in flags}
    for keyword, value in options.items():
        if keyword not in known and f"no_{keyword}" in known:
            keyword, value = f"no_{keyword}", None if value is None else not value
        if keyword not in known:
            close = difflib.get_close_matches(keyword, known, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"there are {', '.join(known)}"
            hint += ". A step's own options go in sw.Step" * is_chain
            raise UsageError(f"there is no option {keyword!r}; {hint}")
        flag, form, is_repeatable = known[keyword]
        if value is None:
            continue
        if form is None:
            if value not in (True, False):
                raise UsageError(f"{keyword} is True or False, not {value!r}")
            yield from [f"--{flag}"] if value else []
        elif "FILE::" in form or "PATH" in form:
            each = value if is_repeatable and isinstance(value, list) else [value]
            yield from (f"--{flag}={name_array(array)}" for array in each)
        elif flag == "select":
            yield f"--select={slice_text(value)}"
        else:
            each = _repeats(value, form) if is_repeatable else [value]
            yield from (f"--{flag}={_text(one, form)}" for one in each)


def _is_sequence(value: object) -> bool:
    return isinstance(value, (list, tuple, range)) or getattr(value, "ndim", 0) > 0


def _repeats(value: Any, form: str) -> list[Any]:
    if isinstance(value, Mapping):
        return [f"{name}={_text(one, form)}" for name, one in value.items()]
    if not _is_sequence(value):
        return [value]
    takes_several_numbers = "," in form or ":" in form
    are_numbers = not any(isinstance(one, str) or _is_sequence(one) for one in value)
    return [value] if takes_several_numbers and are_numbers else list(value)


def _text(value: Any, form: str) -> str:
    if isinstance(value, os.PathLike):
        return str(os.fspath(value))
    if isinstance(value, timedelta):
        return str(value.total_seconds())
    if isinstance(value, slice):
        return slice_text(value)
    if _is_sequence(value):
        separator = ":" if ":" in form and "," not in form else ","
        return separator.join(_text(one, form) for one in value) or "none"
    return str(value)


def slice_text(key: Any) -> str:
    if isinstance(key, tuple):
        return ",".join(slice_text(part) for part in key)
    if isinstance(key, slice):
        ends = (key.start, key.stop) if key.step is None else (key.start, key.stop, key.step)
        return ":".join("" if end is None else str(end) for end in ends)
    if key is ...:
        return "..."
    if not isinstance(key, (str, int, np.integer)):
        raise UsageError("select takes numbers and slices, as in numpy.s_[0:10, 3]; see also mask")
    return str(key)
