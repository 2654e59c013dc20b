"""`shardwise preview`: the pictures' pixels against NumPy and Matplotlib's viridis."""

import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from job_files import snapshot
from launch import Started, run, wait_until
from oracles import matplotlib
from PIL import Image

MASKED, DONE, NOT_FINITE = (130, 130, 130), (66, 133, 200), (255, 160, 225)
PENDING, FAILED = (226, 226, 226), (228, 44, 28)


def random(*shape):
    return np.random.default_rng(0).random(shape)


def job(process, data, *options, mask=None, **launch):
    with h5py.File("in.h5", "w") as file:
        file["data"] = data
        if mask is not None:
            file["mask"] = mask
            options = (*options, "--mask", "in.h5::mask")
    run("run", process, "in.h5::data", "-o", "out.h5", *options, **launch)


def preview(*options):
    return run("preview", "out.h5", "-o", "out.png", "--json", *options).json


def pixels(panel):
    box, image = panel["pixels"], np.asarray(Image.open("out.png")).astype(int)
    return image[box["y"] :, box["x"] :][: box["height"], : box["width"]]


def colours(panel, shape):
    """The colour in the middle of each point."""
    image = pixels(panel)
    middles = [
        ((np.arange(count) + 0.5) * size / count).astype(int)
        for count, size in zip(shape, image.shape[:2], strict=True)
    ]
    return image[np.ix_(*middles)]


def assert_shows(panel, expected):
    low, high = np.nanmin(expected), np.nanmax(expected)
    assert panel["range"] == pytest.approx([low, high])
    wanted = 255 * matplotlib.colormaps["viridis"]((expected - low) / (high - low))[..., :3]
    assert np.abs(colours(panel, expected.shape) - wanted)[np.isfinite(expected)].max() < 6


@pytest.mark.parametrize("options", [[], ["--compression", "gzip"], ["--delete-shards"]])
def test_a_map_has_the_colours_of_its_values(options):
    data = random(9, 14, 5)
    job("sum", data, *options, ranks=2)
    shown = preview()
    assert_shows(shown["panels"][0], data.sum(axis=2))
    assert shown["result"] == "map"
    assert Image.open("out.png").text["Title"] == shown["title"]


def test_a_few_values_at_each_position_make_a_sheet():
    data = random(3, 6, 7)
    job("copy", data, "--signal-axes", 0)
    for panel, expected in zip(preview()["panels"], data, strict=True):
        assert_shows(panel, expected)


@pytest.mark.parametrize("options", [[], ["--delete-shards"]])
def test_panels_bear_their_regions_names(options):
    regions = ["--roi", "Fe Kα=0:0.2", "--roi", "Cu=0.2:0.3"]
    job("xrf-roi", random(4, 5, 40), "--no-snip", *regions, *options)
    assert [panel["label"] for panel in preview()["panels"]] == ["Fe Kα", "Cu"]


def test_a_spectrum_is_a_line_with_its_peak_in_place():
    data = np.ones((4, 3000))
    data[:, 750] = 9
    job("sum", data)
    [panel] = preview("--result", "total")["panels"]
    assert panel["range"] == [4, 36]
    is_line = pixels(panel)[..., 0] < 150
    assert is_line[-20:].any(axis=0).all()
    peak = np.flatnonzero(is_line[:20].any(axis=0)) / is_line.shape[1]
    assert peak.size and np.abs(peak - 0.25).max() < 0.005


def test_other_axes_are_averaged_and_the_picture_says_so():
    data = random(4, 5, 6, 7) - 1j * random(7)
    job("copy", data, "--signal-axes", "2,3")
    shown = preview()
    assert_shows(shown["panels"][0], np.abs(data).mean(axis=(2, 3)))
    assert "magnitude" in shown["notes"][0] and "mean over" in shown["notes"][1]
    assert_shows(preview("--axes", "-1,2")["panels"][0], np.abs(data).mean(axis=(0, 1)).T)


def test_a_long_map_is_averaged_down():
    data = random(6, 2400)
    job("copy", data, "--signal-axes", "none")
    shown = preview()
    assert_shows(shown["panels"][0], data.reshape(6, 800, 3).mean(axis=2))
    assert "mean of 1 × 3" in shown["notes"][0]


def test_a_hot_pixel_does_not_flatten_the_map():
    data = random(20, 30)
    data[3, 4] = 1e9
    job("copy", data, "--signal-axes", "none")
    assert len(np.unique(colours(preview()["panels"][0], data.shape)[..., 1])) > 100


@pytest.mark.parametrize("value", [0, np.nan, 1.7e308, 5e-324])
@pytest.mark.parametrize("shape", [(1,), (5,), (2, 3)])
def test_a_constant_result_can_be_drawn(value, shape):
    job("copy", np.full(shape, value), "--signal-axes", "none")
    for options in [], ["--log"]:
        assert preview(*options)["panels"][0]["range"] == (None if np.isnan(value) else [value] * 2)


def test_nan_is_not_drawn_as_a_value():
    data = random(4, 5)
    data[1, 2] = np.nan
    job("copy", data, "--signal-axes", "none")
    [panel] = preview()["panels"]
    assert_shows(panel, data)
    assert tuple(colours(panel, data.shape)[1, 2]) == NOT_FINITE


def test_failed_and_masked_positions_have_their_own_colours():
    data, mask = random(4, 5, 40), np.ones((4, 5), np.uint8)
    data[1, 2, 3], mask[3, 0] = np.nan, 0
    job(
        "xrf-roi",
        data,
        "--no-snip",
        "--roi",
        "Fe=0:0.2",
        "--roi",
        "Cu=0.2:0.3",
        mask=mask,
        status=3,
    )
    for options in [], ["--status"]:
        found = colours(preview(*options)["panels"][0], mask.shape)
        assert (tuple(found[1, 2]), tuple(found[3, 0])) == (FAILED, MASKED)
    assert (found == DONE).all(axis=-1).sum() == 18


def test_a_running_job_shows_what_it_has_committed():
    data = random(20, 30, 1).astype(np.float32)
    with h5py.File("in.h5", "w") as file:
        file["data"] = data
    slowly = ["--slow-allocations", 1, "--seconds", 0.5, "--unit-size", 1, "--threads", 1]
    words = ["run", "in.h5", "-o", "out.h5", "--checkpoint-interval", 0, *slowly]
    running = Started(*words, program="dawdle")
    try:
        wait_until(Path("out.h5.shards/manifest.json").exists)
        wait_until(lambda: run("status", "out.h5", "--json").json["done"] >= 3)
        [panel] = preview()["panels"]
        is_pending = (colours(panel, (20, 30)) == PENDING).all(axis=-1)
        assert 3 <= (~is_pending).sum() < 600
        assert_shows(panel, np.where(is_pending, np.nan, (data[..., 0] + 1000).astype(float)))
        found = colours(preview("--status")["panels"][0], (20, 30))
        assert (found[~is_pending] == DONE).all() and (found == PENDING).all(axis=-1).any()
        assert running.process.poll() is None
    finally:
        running.kill()


def test_only_an_earlier_picture_is_replaced():
    job("sum", random(3, 4, 5))
    Path("notes.png").write_text("not a picture")
    os.symlink("out.h5.shards", "link")
    before = snapshot()
    for target in "out.h5", "in.h5", "notes.png", "link/new.png", "out.h5.shards", "no/new.png":
        assert target in run("preview", "out.h5", "-o", target, status=1).stderr
    preview()
    first = Path("out.png").read_bytes()
    preview("--status")
    after = snapshot()
    assert after.pop(Path("out.png"))[0] != first and after == before


def test_mistakes_are_explained():
    job("sum", random(3, 4, 5))
    draw = ["preview", "out.h5", "-o", "out.png"]
    assert "map, total" in run(*draw, "--result", "mop", status=2).stderr
    assert "--axes" in run(*draw, "--axes", "0,2", status=2).stderr
    os.remove("out.h5")
    shutil.rmtree("out.h5.shards")
    assert "no job" in run(*draw, status=1).stderr
    assert not Path("out.png").exists()


@pytest.mark.parametrize("options", [[], ["--chunks=9,2,7", "--delete-shards"]])
def test_select_shows_a_slice_or_one_positions_spectrum(options):
    data = random(9, 14, 50)
    job("copy", data, *options)
    shown = preview("--select", "::-2,1:,7")
    assert_shows(shown["panels"][0], data[::-2, 1:, 7])
    assert shown["title"] == "copy: data[::-2,1:,7]"
    assert_shows(preview("--select", "4", "--axes", "2,1")["panels"][0], data[4].T)
    [line] = preview("--select", "3,4,10:")["panels"]
    assert line["range"] == [data[3, 4, 10:].min(), data[3, 4, 10:].max()]
    for text, status, words in [("9", 1, "outside axis 0"), ("2:2", 2, "takes nothing")]:
        assert (
            words in run("preview", "out.h5", "-o", "x.png", "--select", text, status=status).stderr
        )
