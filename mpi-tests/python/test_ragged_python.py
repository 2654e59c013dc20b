"""Ragged results and the locations of extremes, from Python."""

import numpy as np
import pytest
import shardwise as sw
from numpy.testing import assert_array_equal
from user_scripts import assert_same_bits, numbered, save, stored


def frames_with_spots():
    """The first positions have none."""
    frames = np.random.default_rng(5).integers(0, 10, (5, 6, 3, 4), "u1")
    frames[0, :3] = 0
    save(frames, chunks=(2, 4, 3, 4))
    return frames


def spots(frame):
    return [(y, x) for y in range(3) for x in range(4) if frame[y, x] > 7]


def located(values, find):
    """As `sw.ArgMin` and `sw.ArgMax` give it, over two position axes."""
    flat = find(values.reshape(-1, *values.shape[2:]), axis=0)
    return np.stack(np.unravel_index(flat, values.shape[:2]), -1)


def one_frame(frame):
    return {
        "spots": sw.Ragged(spots(frame)),
        "bright": sw.Ragged(frame[frame > 5]),
        "top_at": sw.ArgMax(frame),
        "darkest_at": sw.ArgMin(frame.sum()),
    }


def many_frames(frames):
    return {
        "spots": sw.Ragged([np.argwhere(frame > 7) for frame in frames]),
        "bright": sw.Ragged([frame[frame > 5] for frame in frames]),
        "top_at": sw.ArgMax(frames),
        "darkest_at": sw.ArgMin(frames.sum((1, 2))),
    }


@pytest.mark.parametrize("function", [one_frame, many_frames])
def test_map_with_no_rows_at_the_first_position(function, workers):
    frames = frames_with_spots()
    options = {"signal_axes": (2, 3), "unit_size": 8, "batch": function is many_frames}
    result = sw.map(function, "scan.h5", "out.h5", workers=workers, **options)
    expected = {
        "bright": frames[frames > 5],
        "bright_count": (frames > 5).sum((2, 3)),
        "darkest_at": located(frames.sum((2, 3)), np.argmin),
        "spots": np.argwhere(frames > 7)[:, 2:],
        "spots_count": (frames > 7).sum((2, 3)),
        "top_at": located(frames, np.argmax),
    }
    assert_same_bits(stored(), expected)
    assert sorted(result) == sorted(expected) and result["top_at"].shape == (3, 4, 2)
    assert_array_equal(result["spots"].rows, expected["spots"], strict=True)
    assert_array_equal(result.to_xarray()["bright"], expected["bright"])
    assert "spots: int64 (dim_0: 5, dim_1: 6), ragged with rows of shape (2,)" in repr(result)


@pytest.mark.parametrize("options", [{"merge": "none"}, {"delete_shards": True}])
def test_a_positions_rows_are_read_from_the_shards_or_the_merged_file(options):
    frames = frames_with_spots()
    sw.map(one_frame, "scan.h5", "out.h5", signal_axes=(2, 3), unit_size=8, workers=0, **options)
    found = sw.open("out.h5")["spots"]
    assert (found.shape, found.row_shape, found.counts.shape) == ((5, 6), (2,), (5, 6))
    for y, x in np.ndindex(5, 6):
        assert_array_equal(found[y, x - 6], np.argwhere(frames[y, x] > 7), strict=True)
    with pytest.raises(IndexError):
        found[5, 0]
    for misuse in [lambda: found[0], lambda: found[:, 1], lambda: np.asarray(found)]:
        with pytest.raises(TypeError, match="a position at a time"):
            misuse()


def counting(row):
    return sw.Ragged(np.arange(int(row[0])))


def test_a_pending_position_is_an_error_and_not_an_empty_list():
    numbered(6, 2)

    def stop_at_4(row):
        assert row[0] < 4
        return counting(row)

    with pytest.raises(sw.HookError):
        sw.map(stop_at_4, "scan.h5", "out.h5", workers=0, unit_size=2, threads=1)
    partial = sw.open("out.h5")
    assert partial["result"][3].tolist() == [0, 1, 2]
    with pytest.raises(sw.InputError, match=r"result\[4\] is not computed yet"):
        partial["result"][4]
    with pytest.raises(sw.InputError, match="once the job has finished"):
        _ = partial["result"].rows
    assert "result" not in partial.to_xarray()


@pytest.mark.parametrize("batch", [False, True])
def test_the_limit_names_the_position_and_a_retry_with_a_higher_one_mends_it(batch):
    numbered(8, 2)
    function = (lambda rows: sw.Ragged([counting(it).value for it in rows])) if batch else counting
    options = {"workers": 0, "unit_size": 4, "batch": batch}
    with pytest.raises(sw.HookError, match=r"position \[7\].*limit of 120 bytes.*ragged_limit"):
        sw.map(function, "scan.h5", "out.h5", ragged_limit=8 * (4 + 5 + 6), **options)
    old = sw.map(function, "scan.h5", "out.h5", ragged_limit=120, keep_going=True, **options)
    assert [it.index for it in old.failures] == [(7,)]
    assert stored()["result_count"].tolist() == [0, 1, 2, 3, 4, 5, 6, 0]
    new = sw.map(function, "scan.h5", "out.h5", retry_failed=True, **options)
    assert [rows.tolist() for rows in new["result"]] == [list(range(n)) for n in range(8)]
    with pytest.raises(sw.RefusedError, match="has changed since it was opened"):
        old["result"].rows[...]


def test_rows_that_no_trial_shows_need_their_shape_stated():
    numbered(8, 2)

    def rare(row):
        return {"pairs": sw.Ragged([(1, 2)] if row[0] == 5 else [])}

    with pytest.raises(sw.HookError, match=r"position \[5\].*shape=\{'pairs': \(None, 2\)\}"):
        sw.map(rare, "scan.h5", "first.h5", workers=0)
    for stated in [{}, {"dtype": "i2"}]:
        options = {"shape": {"pairs": (None, 2)}, "overwrite": True, **stated}
        rows = sw.map(rare, "scan.h5", "out.h5", workers=0, **options)["pairs"].rows
        assert_array_equal(rows, np.array([[1, 2]], stated.get("dtype", float)), strict=True)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda row: sw.Ragged(3), {}, "needs a first axis"),
        (lambda row: sw.Ragged(np.ones((1, 1 + int(row[0])))), {}, r"rows of shape \(1,\), not"),
        (lambda row: sw.Ragged([0.5] if row[0] else [1]), {}, "cannot hold"),
        (lambda row: row if row[0] else sw.Ragged(row), {}, "must be a sw.Ragged"),
        (lambda row: sw.ArgMin(1) if row[0] else sw.ArgMax(1), {}, "must be a sw.ArgMax"),
        (lambda rows: sw.Ragged([[1], [2]]), {"batch": True}, "the rows of each position"),
        (lambda rows: sw.ArgMax(rows.max()), {"batch": True}, "a row for each position"),
        (lambda row: sw.ArgMax(1j), {}, "cannot locate"),
        (lambda row: {"a": sw.Ragged(row), "a_count": 1}, {}, "two results are named 'a_count'"),
        (sw.Ragged, {"shape": 2}, "starts with None"),
        (sw.Ragged, {"ragged_limit": "1G"}, "a number of bytes"),
    ],
)
def test_misuse_is_named(function, options, message):
    numbered(4, 2)
    with pytest.raises(sw.Error, match=message):
        sw.map(function, "scan.h5", "out.h5", workers=0, **options)


class Backwards(sw.Process):
    def setup(self, plan):
        self.spectra = plan.positions()
        self.signs = plan.ragged("signs", dtype=bool)
        plan.describe(self.signs).long_name("Whether it is negative")
        self.low_at = plan.argmin("low_at", self.spectra.signal_shape, "f4")
        self.high_at = plan.argmax("high_at", self.spectra.signal_shape, "f4")
        self.apart = plan.summary("apart", (*self.spectra.signal_shape, 2), int)

    def unit_computation(self, unit):
        spectra = unit.get(self.spectra)
        for row in reversed(range(len(unit))):
            unit.offer(self.low_at, row, spectra[row])
            unit.offer(self.high_at, row, spectra[row])
            for value in spectra[row][spectra[row] != 0]:
                unit.append(self.signs, row, [value < 0])

    def finish(self, totals):
        totals.put(self.apart, totals.location(self.high_at) - totals.location(self.low_at))


def test_a_process_with_ties_nans_and_zeros_of_both_signs(workers):
    random = np.random.default_rng(6)
    pools = [[0.0, -0.0], [-np.inf], [np.inf], [1, 2, 3], [-1, 5, 7, np.nan], [np.nan]]
    values = np.stack([random.choice(pool, (6, 5)) for pool in pools * 4], -1).astype("f4")
    save(values, chunks=(3, 2, 24))
    result = Backwards().run("scan.h5", "out.h5", workers=workers, unit_size=6)
    low, high = located(values, np.argmin), located(values, np.argmax)
    expected = {"signs": values[values != 0] < 0, "signs_count": (values != 0).sum(2)}
    assert_same_bits(stored(), expected | {"low_at": low, "high_at": high, "apart": high - low})
    assert result["signs"].attrs["long_name"] == "Whether it is negative"
    assert_array_equal(result["signs"][2, 3], values[2, 3][values[2, 3] != 0] < 0, strict=True)


@pytest.mark.parametrize(
    ("method", "handle", "kind"),
    [("put", "signs", "Output"), ("add", "low_at", "Reduction"), ("append", "low_at", "Ragged")],
)
def test_a_handle_of_another_kind_is_refused(method, handle, kind):
    class Confused(Backwards):
        def unit_computation(self, unit):
            getattr(unit, method)(getattr(self, handle), *[0] * (method == "append"), [1])

    numbered(2, 2, 1)
    with pytest.raises(sw.UsageError, match=f"this takes a sw.{kind}"):
        Confused().run("scan.h5", "out.h5", workers=0)
