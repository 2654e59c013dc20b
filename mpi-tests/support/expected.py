"""Says with NumPy what programs/trial.rs should have written."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from job_files import Results

DONE, FAILED, MASKED = 1, 2, 3


def mark(dtype: Any) -> Any:
    """What a result of integers holds where nothing was computed."""
    return np.dtype(dtype).type(np.iinfo(dtype).max - 1)


def expect_rows(
    data: np.ndarray,
    signal_axes: Sequence[int] = (-1,),
    mask: np.ndarray | None = None,
    failed: Iterable[int] = (),
    gain: float = 1,
    dark: np.ndarray | float = 0,
    other: np.ndarray | None = None,
    has_marks: bool = True,
) -> Results:
    """`other` has its position axes first. Without marks, as before format 3, integers have 0."""
    last = range(data.ndim - len(signal_axes), data.ndim)
    rows = np.moveaxis(np.asarray(data, float), signal_axes, last)
    shape = rows.shape[: last.start]
    status = np.full(shape, DONE, "u1")
    status.reshape(-1)[list(failed)] = FAILED
    if mask is not None:
        status[mask == 0] = MASKED
    done = status == DONE
    kept = rows[done]

    def where_done(values: np.ndarray, fill: Any) -> np.ndarray:
        return np.where(done.reshape(shape + (1,) * (values.ndim - done.ndim)), values, fill)

    total, nothing = kept.sum(0), np.full(kept.shape[1:], np.nan)
    return {
        "status": status,
        "scaled": np.moveaxis(where_done((rows - dark) * gain, np.nan), last, signal_axes),
        "index": where_done(
            np.arange(status.size, dtype="u8").reshape(shape), mark("u8") * has_marks
        ),
        "coordinates": where_done(
            np.moveaxis(np.indices(shape, "u4"), 0, -1), mark("u4") * has_marks
        ),
        "total": total,
        "low": kept.min(0) if len(kept) else nothing,
        "high": kept.max(0) if len(kept) else nothing,
        "count": np.array(len(kept), "u8"),
        "turned": total - 2j * total,
        "mean": total / max(len(kept), 1),
    } | ({} if other is None else {"other": where_done(np.asarray(other, float), np.nan)})


def expect_lists(
    data: np.ndarray,
    above: np.ndarray | float = 700,
    repeats: int = 2,
    mask: np.ndarray | None = None,
    failed: Iterable[int] = (),
) -> Results:
    """The signal is the last axis."""
    data, shape = np.asarray(data, float), data.shape[:-1]
    status = np.full(shape, DONE, "u1")
    status.reshape(-1)[list(failed)] = FAILED
    if mask is not None:
        status[mask == 0] = MASKED
    done = status == DONE
    is_listed = (data > above) & done[..., None]
    numbers, channels = np.nonzero(is_listed.reshape(done.size, -1))
    return {
        "status": status,
        "found": np.stack([numbers, channels, data[is_listed]], 1),
        "found_count": is_listed.sum(-1),
        "repeated": np.repeat(channels.astype("u2"), repeats),
        "repeated_count": repeats * is_listed.sum(-1),
        "high_at": np.argwhere(done)[data[done].argmax(0)],
        "first_low_at": np.argwhere(done)[data[done][:, 0].argmin()],
    }


def expect_squares(
    shape: Sequence[int], failed: Iterable[int] = (), name: str = "square"
) -> Results:
    status = np.full(shape, DONE, "u1")
    status.reshape(-1)[list(failed)] = FAILED
    squares = np.arange(status.size, dtype="u8").reshape(shape) ** 2 * (status == DONE)
    marked = np.where(status == DONE, squares, mark("u8"))
    return {"status": status, name: marked, f"{name} summed": squares.sum()}
