"""`map` on blocks with halos, against scipy.ndimage on the whole array."""

import numpy as np
import pytest
import shardwise as sw
import xarray
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from user_scripts import save

VOLUME = np.random.default_rng(1).integers(0, 100, (9, 14, 11)).astype(float)
NAMED = xarray.DataArray(VOLUME, {"z": np.arange(9) / 2}, ("z", "y", "x"))


def box(block, **edge):
    return ndimage.correlate(block, np.ones((5,) * block.ndim), **edge)


def mapped(function, input=VOLUME, output=None, **options):
    return sw.map(function, input, output, **{"workers": 0, "blocks": 4, "halo": 2} | options)


@pytest.mark.parametrize(
    ("edge", "mode"),
    [(None, {}), ("nearest", {"mode": "nearest"}), (7, {"mode": "constant", "cval": 7})],
)
def test_the_edges_are_those_of_ndimage_also_in_the_first_call(edge, mode):
    seen = []

    def function(block):
        seen.append(block.copy())
        return box(block)

    assert_array_equal(mapped(function, edge=edge, threads=1)["result"], box(VOLUME, **mode))
    assert_array_equal(seen[0], seen[1])


@pytest.mark.parametrize(
    ("blocks", "halo", "count"),
    [((3, 14, 6), (2, 2, 2), 6), ({"y": 7}, 2, 2), (None, 2, 1), ((5, -1, None), 12, 2)],
)
def test_the_forms_of_blocks_and_halo(blocks, halo, count):
    result = mapped(box, NAMED, "out.h5", blocks=blocks, halo=halo)
    assert result.positions == count
    xarray.testing.assert_equal(result.to_xarray()["result"], NAMED.copy(data=box(VOLUME)))


def test_a_halo_along_one_named_axis_of_a_selection():
    along_x = lambda block: ndimage.maximum_filter1d(block, 5)  # noqa: E731
    result = mapped(along_x, NAMED, halo={"x": 2}, select=np.s_[3, ::2, 1:], workers=2)
    assert_array_equal(result["result"], along_x(VOLUME[3, ::2, 1:]))


def test_a_halo_alone_makes_blocks_that_are_worth_it():
    frames = save(np.zeros((64, 256, 256), "u1"), chunks=(1, 256, 256))
    plan = sw.plan(lambda block: block, frames, halo=4, workers=0)
    assert plan.units >= 4 and np.prod(np.add(plan.unit_shape, 8) / plan.unit_shape) < 1.5


def test_a_process_takes_one_number_too():
    class Box(sw.Process):
        def setup(self, plan):
            self.block, self.out = plan.blocks(5, halo=2), plan.output_like_input("out")

        def unit_computation(self, unit):
            unit.put(self.out, box(unit.get(self.block))[unit.block().interior])

    assert_array_equal(Box().run(VOLUME, "out.h5", workers=0)["out"], box(VOLUME))


@pytest.mark.parametrize("is_masked", [False, True])
def test_reductions_count_each_wanted_element_once(is_masked):
    def function(block):
        smooth = box(block)
        ends = {"least": sw.Min(smooth), "top": sw.Max(smooth)}
        return {"smooth": smooth, "sum": sw.Sum(smooth), "high": sw.Sum(block > 50), **ends}

    wanted = VOLUME[..., 0] > 30 if is_masked else np.ones((9, 14), bool)
    result, smooth = mapped(function, mask=wanted if is_masked else None), box(VOLUME)[wanted]
    assert_array_equal(result["smooth"], np.where(wanted[..., None], box(VOLUME), np.nan))
    found = [result[name][()] for name in ("sum", "least", "top", "high")]
    assert found == [smooth.sum(), smooth.min(), smooth.max(), (VOLUME[wanted] > 50).sum()]


def test_without_a_halo_any_value_is_reduced():
    counted = lambda block: sw.Sum(np.bincount(block // 25, minlength=4))  # noqa: E731
    line = VOLUME.ravel()[:40].astype(int)
    for options in [{"blocks": 7}, {"blocks": 4, "shape": 4}]:
        assert_array_equal(mapped(counted, line, halo=0, **options)["result"], counted(line).value)


def test_aligned_inputs_have_the_halo_too():
    weights, depth = VOLUME[::-1].copy(), np.arange(9.0)
    kwargs = {"weights": sw.aligned(weights), "depth": sw.aligned(depth, axes=[0])}
    function = lambda block, weights, depth: box(block * weights + depth[:, None, None])  # noqa: E731
    assert_array_equal(mapped(function, kwargs=kwargs)["result"], function(VOLUME, weights, depth))


@pytest.mark.parametrize("edge", ["reflect", 3])
def test_missing_values(edge):
    counts = np.ma.masked_less(VOLUME.astype("i2"), 20)
    mode = {"mode": "constant", "cval": 3} if edge == 3 else {}

    def function(block, gaps):
        assert_array_equal(gaps, np.ma.getmaskarray(block))
        return {"twice": 2 * block, "box": box(block.filled(0)), "least": sw.Min(block)}

    result = mapped(function, counts, edge=edge, kwargs={"gaps": sw.missing()})
    assert result["twice"][...].tolist() == (2 * counts).tolist()
    assert_array_equal(result["box"], box(counts.filled(0), **mode))
    assert result["least"][()] == 20
    assert_array_equal(mapped(box, counts, fill=5)["result"], box(counts.filled(5)))
    assert mapped(sw.Sum, NAMED.where(NAMED >= 20))["result"][()] == counts.sum()


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda block: sw.Sum(block.sum()), {}, "would count the halo too"),
        (lambda block: sw.Ragged(np.argwhere(block > 90)), {}, "would count the halo too"),
        (lambda block: sw.ArgMax(block), {}, "locates positions"),
        (lambda block: block[2:-2], {}, r"shape of the block .* \(8, 8, 8\), not \(4, 8, 8\)"),
        (lambda block: np.zeros((8, 8, 8)), {}, r"not \(8, 8, 8\)"),
        (lambda it: sw.Sum(it.sum()), {"halo": 0, "mask": VOLUME[..., 0] > 30}, "mask excludes"),
        (box, {"halo": {"time": 1}}, "'time', but the axes are z, y, x"),
        (box, {"halo": (1, 1)}, "one length for each axis"),
        (box, {"halo": -1}, "not negative"),
        (box, {"blocks": 2.5}, "whole number"),
        (box, {"edge": "wrap"}, "nearest, reflect or a number"),
        (box, {"batch": True}, "each call gets one block"),
        (box, {"blocks": None, "halo": None, "edge": 0}, "needs halo"),
    ],
)
def test_refusals(function, options, message):
    with pytest.raises(sw.Error, match=message):
        mapped(function, NAMED, **options)


def test_a_block_that_cannot_fit_is_refused_before_it_is_tried():
    with pytest.raises(sw.BudgetError, match="blocks and halos"):
        mapped(box, halo=10_000)


def test_a_block_that_fails_is_left_out():
    def function(block):
        assert not np.isinf(block).any()
        return block

    result = mapped(function, np.r_[np.inf, 1:12], halo=1, keep_going=True)
    assert_array_equal(result["result"], np.r_[[np.nan] * 4, 4:12])


@pytest.mark.parametrize("is_later", [False, True])
def test_they_count_in_the_identity_of_a_job_and_of_a_step(is_later):
    def job(**options):
        options = {"blocks": 4, "halo": 2} | options
        if is_later:
            return sw.map(np.negative, -VOLUME, "out.h5", then=sw.Step(box, **options), workers=0)
        return mapped(box, VOLUME, "out.h5", **options)

    assert_allclose(job()["result"], box(VOLUME))
    assert job().computed == 0
    for other in [{"blocks": 5}, {"halo": 3}, {"edge": "nearest"}]:
        with pytest.raises(sw.RefusedError):
            job(**other)
