"""HyperSpy's signals as inputs, and results as signals. All are here, since its import is slow."""

import hyperspy.api as hs
import matplotlib.pyplot as plt
import mrcfile
import numpy as np
import pytest
import shardwise as sw
from launch import ROOT
from numpy.testing import assert_allclose, assert_array_equal
from user_scripts import run

VALUES = np.arange(3 * 4 * 5, dtype="f4").reshape(3, 4, 5) % 11


def spectra():
    axes = [
        {"name": "y", "units": "nm", "size": 3, "offset": 7.0, "scale": -0.1, "navigate": True},
        {"name": "x", "units": "µm", "axis": np.array([1.0, 2, 4, 8]), "navigate": True},
        {"name": "Energy loss", "units": "eV", "size": 5, "offset": 99.9, "scale": 0.3},
    ]
    metadata = {"Signal": {"quantity": "Intensity (counts)"}}
    return hs.signals.Signal1D(VALUES.copy(), axes=axes, metadata=metadata)


def assert_same(found, expected):
    assert type(found) is type(expected)
    assert_allclose(np.asarray(found.data), np.asarray(expected.data))
    for own, other in zip(found.axes_manager._axes, expected.axes_manager._axes, strict=True):
        for name in ["name", "units", "navigate", "is_uniform"]:
            assert getattr(own, name) == getattr(other, name), name
        assert_allclose(own.axis, other.axis, rtol=1e-14)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_signal_comes_back_as_it_was(lazy):
    signal = spectra().as_lazy() if lazy else spectra()
    result = sw.run("copy", signal, "out.h5", workers=0)["data"]
    assert result.dims == ("y", "x", "Energy_loss")
    assert result._result.to_xarray().input.endswith("(in memory)")
    assert result.attrs == {"long_name": "Intensity", "units": "counts"}
    found = result.to_hyperspy(lazy=lazy)
    assert_same(found, signal)
    assert found.metadata.General.title == "Intensity"
    assert found.metadata.Signal.quantity == "Intensity (counts)"
    assert_same(sw.run("copy", found, "again.h5", workers=0)["data"].to_hyperspy(lazy=lazy), signal)


@pytest.mark.filterwarnings("ignore:You are summing")
def test_its_signal_axes_are_the_default():
    images = spectra().transpose(signal_axes=["x", "y"])
    result = sw.run("sum", images, "out.h5")
    assert_allclose(result["map"], images.sum(images.axes_manager.signal_axes).data)
    assert_same(result["total"].to_hyperspy(), images.sum())
    assert sw.run("sum", images, "own.h5", signal_axes=-1)["map"].shape == (5, 3)
    assert sw.run("sum", spectra().transpose(0), "none.h5").positions == 60
    turned = sw.run("copy", spectra(), "turned.h5", signal_axes=0)["data"].to_hyperspy()
    assert_array_equal(turned.data, VALUES.transpose(1, 2, 0))
    assert [it.name for it in turned.axes_manager.signal_axes] == ["y"]


def test_axes_with_no_name_the_same_name_or_a_formula():
    axes = [
        {"size": 3, "scale": 2.0},
        {"size": 1},
        {"size": 4, "name": "k", "units": "1/nm"},
        {"size": 5, "name": "k", "expression": "a * x**2", "a": 3},
    ]
    signal = hs.signals.Signal2D(VALUES[:, None], axes=axes)
    result = sw.run("copy", signal, "out.h5")["data"]
    assert result.dims == ("dim_0", "dim_1", "k", "k_2")
    assert_same(result.to_hyperspy(), signal)


@pytest.mark.parametrize("scale", [1, 0.5])
def test_axes_with_no_name_meet_by_their_places(scale):
    values = np.arange(27.0).reshape(3, 3, 3)
    signal = hs.signals.Signal2D(values, axes=[{"size": 3, "scale": scale} for _ in range(3)])
    kwargs = {"dark": sw.side(signal.mean()), "own": sw.aligned(signal.sum((1, 2)))}
    result = sw.map(lambda it, dark, own: it - dark + own, signal, kwargs=kwargs, workers=0)
    assert_array_equal(
        result["result"], values - values.mean(0) + values.sum((1, 2), keepdims=True)
    )


def test_a_map_is_ready_to_plot_and_has_nan_where_it_is_missing():
    plt.switch_backend("agg")
    kept = np.arange(12).reshape(3, 4) != 5
    signal = spectra()
    signal.axes_manager["x"].convert_to_uniform_axis()
    result = sw.map(lambda it: int(it.sum()), signal, "out.h5", mask=kept, workers=0)
    found, expected = result["result"].to_hyperspy(), signal.sum(-1)
    expected.data[~kept] = np.nan
    assert_same(found, expected)
    found.plot()
    shown = plt.gcf().axes[0].images[0].get_array()
    assert_array_equal(np.ma.filled(shown, np.nan), expected.data)
    plt.close("all")


def axes_of(array):
    """The lengths of its navigation axes and of its signal axes, in the order of the data."""
    signal = array.to_hyperspy()
    assert_array_equal(signal.data, array)
    return signal.axes_manager.navigation_shape[::-1], signal.axes_manager.signal_shape[::-1]


@pytest.mark.parametrize("is_named", [True, False])
def test_axes_before_the_signal_navigate_in_a_result_of_the_whole_job(is_named):
    given = spectra() if is_named else VALUES
    pca = sw.run("pca", given, "pca.h5", components=2)
    assert axes_of(pca["components"]) == ((2,), (5,))
    assert axes_of(pca["mean"]) == ((), (5,))
    assert axes_of(pca["singular_values"]) == ((), (2,))
    assert axes_of(pca["scores"]) == ((3, 4), (2,))
    assert axes_of(sw.run("quantile", given, q=[0.1, 0.9])["quantile"]) == ((2,), (5,))
    by = np.arange(12).reshape(3, 4) % 3
    assert axes_of(sw.run("quantile", given, by=by)["quantile"]) == ((3, 1), (5,))
    assert axes_of(sw.run("stats", given, by=by)["mean"]) == ((3,), (5,))
    assert axes_of(sw.run("histogram", given, by=by, bins=7, range=(0, 9))["counts"]) == (
        (3,),
        (7,),
    )
    images = sw.run("quantile", given, signal_axes=(0, 1), q=[0.1, 0.9])
    assert axes_of(images["quantile"]) == ((2,), (3, 4))
    chain = sw.run("pca", given, components=2, then=sw.Step("sum", signal_axes=(0, 1)))
    assert axes_of(chain["pca_components"]) == ((2,), (5,))


def test_one_number_and_complex_numbers():
    hook = lambda it: {"all": sw.Sum(it.sum()), "waves": np.fft.fft(it)}  # noqa: E731
    result = sw.map(hook, spectra(), "out.h5", workers=0)
    assert result["all"].to_hyperspy().data.tolist() == [VALUES.sum()]
    assert type(result["waves"].to_hyperspy()) is hs.signals.ComplexSignal1D


@pytest.mark.parametrize("lazy", [False, True])
def test_a_ragged_result_is_a_ragged_signal(lazy):
    hook = lambda it: sw.Ragged(np.argwhere(it > 8))  # noqa: E731
    found = sw.map(hook, spectra(), "out.h5", workers=0)["result"].to_hyperspy(lazy=lazy)
    assert found.ragged and found._lazy == lazy and found.axes_manager["y"].offset == 7
    lists = np.asarray(found.data)
    for place in np.ndindex(3, 4):
        assert_array_equal(lists[place], np.argwhere(VALUES[place] > 8), strict=True)
    with pytest.raises(sw.UsageError, match="ragged"):
        sw.run("sum", found, "refused.h5")


def test_a_job_on_the_bare_values_goes_on_with_those():
    """That is what 0.2.0 made of a signal."""
    signal = spectra()
    sw.run("sum", np.asarray(signal), "out.h5")
    with pytest.raises(sw.RefusedError, match="overwrite=True"):
        sw.run("sum", signal, "out.h5")
    assert sw.run("sum", signal.data, "out.h5").reused == 12


def test_lazy_signals_are_read_in_place_and_resume_in_a_new_interpreter():
    spectra().save("s.hspy")
    mrcfile.write("s.mrc", VALUES)
    np.save("s.npy", VALUES)
    script = """
        import hyperspy.api as hs
        signals = {name: hs.load(name, lazy=True) for name in ["s.hspy", "s.mrc"]}
        signals["s.npy"] = hs.signals.Signal1D(np.load("s.npy", mmap_mode="r")).as_lazy()
        for name, signal in signals.items():
            result = sw.run("sum", signal, f"{name}.h5", workers=1)
            assert result.to_xarray().input.endswith("(lazy)"), name
            assert result.computed == (result.positions if sys.argv[1] == "first" else 0), name
            expected = signal.sum(signal.axes_manager.signal_axes).data
            np.testing.assert_array_equal(result["map"], expected)
    """
    run(script, "first")
    run(script, "again")


def test_blocks_keep_the_navigation_axes_and_one_value_its_scale():
    signal = spectra()
    assert_same(sw.map(np.copy, signal, blocks=2, workers=0)["result"].to_hyperspy(), signal)
    for given, select in [(signal, np.s_[1:2]), (signal.inav[:, 1:2], None)]:
        found = sw.run("copy", given, select=select, workers=0)["data"].to_hyperspy()
        assert found.axes_manager["y"].scale == -0.1
        assert found.axes_manager["y"].offset == pytest.approx(6.9)


def test_pca_is_hyperspys_decomposition():
    signal = spectra()
    signal.data = np.random.default_rng(0).poisson(3 * VALUES + 1).astype("f8")
    r = sw.run("pca", signal, "pca.h5", components=2, poisson=True, no_centre=True)
    signal.decomposition(normalize_poissonian_noise=True, print_info=False)
    model = signal.get_decomposition_model(2).data
    assert_allclose(r["scores"][...] @ r["components"][...] + r["mean"][...], model)
    factors = signal.get_decomposition_factors().data[:2]
    assert_allclose(abs(r["components"][...]), abs(factors))
    ratios = signal.learning_results.explained_variance_ratio[:2]
    assert_allclose(r["explained_variance_ratio"][...], ratios)
    assert r["components"].dims == ("component", "Energy_loss")
    assert r["scores"].dims == ("y", "x", "component")


def test_the_manual_denoises_with_pca():
    names = {}
    exec((ROOT / "docs/pca.md").read_text().split("```python")[1].split("```")[0], names)
    errors = [np.std(names[it] - names["truth"]) for it in ["counts", "denoised"]]
    assert errors == pytest.approx([2.1, 0.4], abs=0.06)
