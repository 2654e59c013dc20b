"""NumPy's functions take results, and never take a missing value for a number."""

import dask.array
import numpy as np
import pytest
import shardwise as sw
import xarray
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal

DATA = np.array([[5, 0, 7], [1, 2, 3], [4, 8, 6], [9, 1, 9]], "i2")
KEPT = np.array([1, 0, 1, 1], bool)
FLOATS = np.where(KEPT[:, None], DATA, np.nan)
OF_ONE = """
    abs negative sign sqrt square exp log1p sin cos tanh floor ceil rint isnan isfinite conj
    sum prod mean std var min max ptp median average argmin argmax cumsum cumprod nansum nanmean
    nanstd nanmin nanmax nanmedian nanargmax nancumsum sort argsort unique diff gradient round
    ravel squeeze transpose flip fliplr flipud rot90 diag diagonal trace triu atleast_3d copy array
    asarray asanyarray ascontiguousarray nan_to_num real imag cov corrcoef shape ndim size
    zeros_like ones_like stack vstack hstack concatenate linalg.norm fft.fft fft.fft2 trapezoid
""".split()
OF_TWO = """
    add subtract multiply maximum minimum fmax hypot arctan2 power outer kron inner append
    isclose allclose array_equal isin meshgrid broadcast_arrays cross
""".split()
OTHERS = """
    np.reshape(a, -1); np.moveaxis(a, 0, 1); np.expand_dims(a, 0); np.tile(a, 2); np.roll(a, 1)
    np.repeat(a, 2, 0); np.pad(a, 1); np.clip(a, 2, 6); np.take(a, [1, 3], 0); np.split(a, 2)
    np.percentile(a, 30); np.nanquantile(a, 0.3, axis=0); np.histogram(a, 3, (0, 9))[0]
    np.stack([a, a]); np.concatenate((a, DATA), 1); np.dstack([a, a]); np.column_stack([a, a])
    np.block([[a, a]]); np.where(DATA > 2, a, -1); np.where(DATA > 2, a * 2, -1); np.dot(a, a[0])
    np.einsum("ij->i", a); np.add.reduce(a); np.add.accumulate(a)
    np.average(DATA, 1, weights=a + 1.0)[0]; np.sum(a=a, axis=1); a.cumsum(1); a.prod(1)
    np.apply_along_axis(np.sum, 1, a); np.delete(a, 0, 0); np.insert(a, 0, 1, 0)
    np.count_nonzero(a < 5); np.argwhere(a < 5); np.where(a < 5); np.flatnonzero(a < 5); DATA[a < 5]
    a @ a[0]; -a; 2 * a; a / 2; a**2; a % 2; a // 2; divmod(a, 2); abs(a); DATA + a; a - a
    a.sum(); a.mean(0); a.std(ddof=1); a.var(1); a.min(1); a.max(); a.argmax(1)
    a.T; a.real; a.reshape(3, 4); a.ravel(); a.flatten(); a.transpose(1, 0); a.round()
    a.astype("f4"); a.clip(1, 5); a.squeeze(); a.item(3); a.size; a.ndim; len(a); list(a); 2 in a
    list(reversed(a)); sum(a)
"""
EXPRESSIONS = [
    *(f"np.{name}(a)" for name in OF_ONE if hasattr(np, name.partition(".")[0])),
    *(f"np.{name}(a, a)" for name in OF_TWO),
    *(it.strip() for line in OTHERS.strip().splitlines() for it in line.split(";")),
]


def with_nan(value):
    if isinstance(value, list | tuple):
        return [with_nan(it) for it in value]
    return np.ma.filled(np.ma.asarray(value).astype(complex), np.nan)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("dtype", "is_masked"), [("i8", False), ("i8", True), ("f8", True)])
def test_the_commonest_calls_give_what_they_give_for_an_array(dtype, is_masked):
    array = sw.run("copy", DATA.astype(dtype), "out.h5", mask=KEPT if is_masked else None)["data"]
    same = FLOATS if is_masked else DATA.astype(dtype)
    for expression in EXPRESSIONS:
        found, expected = (eval(expression, globals(), {"a": it}) for it in (array, same))
        np.testing.assert_allclose(with_nan(found), with_nan(expected), err_msg=expression)
        assert is_masked or type(found) is type(expected), expression


def test_what_is_missing_is_not_true():
    hits = sw.map(lambda row: row > 8, DATA, "out.h5", mask=KEPT, workers=0)["result"]
    assert np.count_nonzero(hits) == 2 and np.flatnonzero(hits).tolist() == [9, 11]
    assert np.argwhere(hits).tolist() == np.transpose(np.where(hits)).tolist() == [[3, 0], [3, 2]]
    assert np.any(hits, 1).tolist() == hits.any(1).tolist() == [False, None, False, True]
    assert np.where(hits, 1, 2)[:, 0].tolist() == [2, None, 2, 1]
    assert np.sum(DATA, where=hits) == np.extract(hits, DATA).sum() == 18
    assert np.add(DATA, 1, out=np.zeros_like(DATA), where=hits).sum() == 20
    assert np.count_nonzero(~hits) == 7


@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_a_conversion_keeps_what_is_missing(dtype):
    array = sw.run("copy", DATA.astype(dtype), "out.h5", mask=KEPT)["data"]
    assert array.astype("u1")[:, 0].tolist() == [5, None, 4, 9]
    assert_array_equal(xarray.DataArray(array).isnull(), np.isnan(FLOATS))
    assert_array_equal(np.asarray(array / 2), FLOATS / 2)
    assert np.where(array > 4, array[...], 0).dtype == dtype
    axes = Figure().subplots()
    assert_array_equal(np.ma.getmaskarray(axes.imshow(array).get_array()), np.isnan(FLOATS))
    assert_array_equal(with_nan(axes.plot(array)[0].get_xydata()[:, 1]), FLOATS[:, 0])
    assert axes.hist(array)[0].sum() == 9
    assert np.ma.count(axes.pcolormesh(array).get_array()) == 9


def test_one_number_is_a_number():
    total = sw.map(lambda row: sw.Sum(row[0]), DATA, "out.h5", workers=0)["result"]
    assert (float(total), int(total), complex(total), round(total), total.item()) == (19,) * 5
    assert (f"{total:.1f}", len(range(total)), bool(total > 18)) == ("19.0", 19, True)


def test_nothing_is_read_for_a_shape_or_for_dask_and_nothing_is_written():
    array = sw.run("copy", DATA, "out.h5")["data"]
    sw.run("copy", DATA + 1, "out.h5", overwrite=True)
    assert (np.shape(array), np.size(array), np.result_type(array)) == ((4, 3), 12, "i2")
    assert dask.array.from_array(array, 2).nbytes == array.nbytes == 24
    for write in [np.copyto, lambda it, values: np.cumsum(values, 0, out=it), np.fill_diagonal]:
        with pytest.raises(TypeError):
            write(array, DATA)
