"""The stand-alone store, against h5py and skerch."""

import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from launch import run
from skerch.hdf5 import DistributedHDF5Tensor as Skerch

INDEX = "s_ALL.h5"
DTYPES = "bool int8 uint16 int64 float16 float32 float64 complex64 complex128".split()
FEW_FILES = ["prlimit", "--nofile=64"]
PRINTING_PEAK_KILOBYTES = [
    sys.executable,
    "-c",
    "import resource, subprocess, sys; subprocess.check_call(sys.argv[1:]);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)",
]


def part(number):
    return f"s_{number:010}.h5"


def create(*options, dtype="float32", **how):
    return run("store", "create", "s_{}.h5", "--dtype", dtype, *options, **how)


def merge(*options, **how):
    return run("store", "merge", INDEX, *options, **how)


def survey(*options):
    return run("store", "status", INDEX, "--json", *options).json


def noise(shape, dtype="float32"):
    counts = np.random.default_rng(6).poisson(1, (2, *shape))
    return (counts[0] + 1j * counts[1] if "complex" in dtype else counts[0]).astype(dtype)


def fill(path, values, flag="done"):
    data, flags, file = Skerch.load(path)
    with file:
        data[...] = values
        flags[:] = flag


def filled_stack(*options):
    values = noise((20, 30, 4))
    create("--parts=4", "--part-shape=20,30", *options)
    for number in range(4):
        fill(part(number), values[..., number])
    return values


def assert_holds(path, values, flags, *, virtual):
    with h5py.File(path) as file:
        assert sorted(file) == ["data", "flags"]
        assert file["data"].is_virtual == file["flags"].is_virtual == virtual
        np.testing.assert_array_equal(file["data"][...], values, strict=True)
        assert h5py.check_string_dtype(file["flags"].dtype) == ("utf-8", None)
        assert list(file["flags"].asstr()) == flags


def snapshot():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def replace_part(number, data, flags=("done",), **storage):
    with h5py.File(part(number), "w") as file:
        file.create_dataset("data", data=data, **storage)
        file["flags"] = flags


@pytest.mark.parametrize(("compression", "name"), [(None, "lzf"), ("gzip", "gzip"), ("none", None)])
def test_a_new_store_has_the_agreed_format(compression, name):
    options = ["--compression", compression] if compression else []
    create("--parts=3", "--part-shape=4,5", *options)
    assert sorted(os.listdir()) == [part(0), part(1), part(2), INDEX]
    assert_holds(INDEX, np.zeros((4, 5, 3), "f4"), ["initialized"] * 3, virtual=True)
    assert_holds(part(2), np.zeros((4, 5), "f4"), ["initialized"], virtual=False)
    with h5py.File(part(2)) as file, h5py.File(INDEX) as index:
        assert (file["data"].chunks, file["data"].compression) == ((4, 5), name)
        assert [s.file_name for s in index["data"].virtual_sources()] == [*map(part, range(3))]


@pytest.mark.parametrize("dtype", DTYPES)
def test_skerch_fills_and_merges_ours(dtype):
    values = noise((11, 3, 2), dtype)
    create("--shape=11,3,2", "--rows-per-part=4", dtype=dtype)
    for start, end in [(0, 4), (4, 8), (8, 11)]:
        fill(f"s_{start:03}-{end:03}.h5", values[start:end])
    assert_holds(INDEX, values, ["done"] * 11, virtual=True)
    Skerch.merge(INDEX, check_success_flag="done", delete_subfiles_while_merging=True)
    assert_holds(INDEX, values, ["done"] * 11, virtual=False)
    assert survey()["flags"] == {"done": 3}


@pytest.mark.parametrize("dtype", [*DTYPES, ">f4"])
def test_we_merge_what_skerch_filled(dtype):
    values = noise((11, 300), dtype)
    _, paths, bounds = Skerch.create("s_{}.h5", values.shape, 4, dtype)
    for path, (start, end) in zip(paths, bounds, strict=True):
        fill(path, values[start:end])
    merge("--check-flag=done", "--delete-parts")
    assert os.listdir() == [INDEX]
    assert_holds(INDEX, values.astype(dtype.lstrip(">")), ["done"] * 11, virtual=False)


@pytest.mark.parametrize("rows", [1, 2, 5, 9])
@pytest.mark.parametrize("merger", [merge, lambda: Skerch.merge(INDEX)], ids=["ours", "skerch"])
def test_we_fill_what_skerch_created(rows, merger):
    _, _, bounds = Skerch.create("s_{}.h5", (5, 3), rows, "float32")
    for number in range(len(bounds)):
        run(INDEX, number, program="store_worker")
    merger()
    parts = [1000 * n + np.arange((end - start) * 3) for n, (start, end) in enumerate(bounds)]
    expected = np.concatenate(parts).reshape(5, 3).astype("f4")
    assert_holds(INDEX, expected, ["done"] * 5, virtual=False)
    assert run("sum", INDEX, program="store_access").json == expected.sum()


@pytest.mark.parametrize(("axis", "place"), [("first", 0), ("last", -1)])
@pytest.mark.parametrize("parts", [1, 3])
def test_the_example_fills_a_stack(axis, place, parts):
    create("--parts", parts, "--part-shape=1,4,1", "--axis", axis, dtype="complex128")
    for number in range(parts):
        run(INDEX, number, program="store_worker")
    stack = [1000 * n + np.arange(4, dtype="complex128").reshape(1, 4, 1) for n in range(parts)]
    assert_holds(INDEX, np.stack(stack, place), ["done"] * parts, virtual=True)
    merge("--check-flag=done")
    assert_holds(INDEX, np.stack(stack, place), ["done"] * parts, virtual=False)


def test_parts_are_found_from_the_mappings_wherever_the_folder_moves():
    values, names = noise((5, 3)), ["zeta 'é'.h5", "alpha.h5"]
    data, flags = h5py.VirtualLayout((5, 3), "f4"), h5py.VirtualLayout((5,), h5py.string_dtype())
    os.mkdir("old")
    for name, rows in [(names[1], slice(3, 5)), (names[0], slice(0, 3))]:
        with h5py.File(f"old/{name}", "w") as file:
            file["data"], file["flags"] = values[rows], ["ok"] * len(values[rows])
        data[rows] = h5py.VirtualSource(name, "data", values[rows].shape)
        flags[rows] = h5py.VirtualSource(name, "flags", (len(values[rows]),))
    with h5py.File("old/index.h5", "w") as file:
        file.create_virtual_dataset("data", data)
        file.create_virtual_dataset("flags", flags)
    os.rename("old", "new")
    run("store", "merge", "new/index.h5", "-o", "out.h5", "--delete-parts")
    assert_holds("out.h5", values, ["ok"] * 5, virtual=False)
    assert os.listdir("new") == []


def test_odd_names_and_new_folders_work():
    folder, index = "a b/100% 'ü'", "a b/100% 'ü'/%b ALL.h5"
    run("store", "create", f"{folder}/%b {{}}.h5", "--dtype=float64", "--parts=1", "--part-shape=2")
    run(index, 0, program="store_worker")
    assert_holds(index, np.array([[0.0], [1.0]]), ["done"], virtual=True)
    run("store", "merge", index, "--delete-parts")
    assert os.listdir(folder) == ["%b ALL.h5"]


def test_create_replaces_a_store_only_when_told_to():
    filled_stack()
    for _ in ["with its index", "without"]:
        before = snapshot()
        assert "--overwrite" in create("--parts=2", "--part-shape=3", status=1).stderr
        assert snapshot() == before
        os.rename(*sorted([INDEX, "aside"], key=os.path.exists, reverse=True))
    create("--parts=2", "--part-shape=3", "--overwrite")
    assert sorted(os.listdir()) == [part(0), part(1), INDEX]
    assert_holds(INDEX, np.zeros((3, 2), "f4"), ["initialized"] * 2, virtual=True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("s.h5 --parts=2 --part-shape=3", "must hold {}"),
        ("{}/s.h5 --parts=2 --part-shape=3", "must hold {}"),
        ("{} --parts=0 --part-shape=3", "none of them empty"),
        ("{} --parts=2 --part-shape=65536,16384", "4 GiB"),
        ("{} --parts=2 --part-shape=4294967296,4294967296", "too large"),
        ("{} --parts=99999999999 --part-shape=3", "at most"),
        ("{} --shape=4,4 --rows-per-part=0", "one row"),
        ("{} --shape=4,4", "--rows-per-part"),
        ("{} --parts=2", "--part-shape"),
    ],
)
def test_create_refuses_nonsense(arguments, words):
    assert words in run("store", "create", "--dtype=float32", *arguments.split(), status=2).stderr
    assert os.listdir() == []


def test_status_counts_flags_and_lists_what_is_left():
    create("--parts=9", "--part-shape=3")
    for number, flag in [(0, "done"), (1, "error"), (3, "done"), (7, "done")]:
        fill(part(number), 1, flag)
    os.remove(part(5))
    os.truncate(part(6), 700)
    status = survey()
    assert (status["state"], status["parts"]) == ("partial", 9)
    assert status["flags"] == {"done": 3, "error": 1, "initialized": 3}
    assert (status["unfinished"], status["unreadable"]) == ([2, 4, 8], [5, 6])
    assert status["sbatch_array"] == "2,4-6,8"
    text = run("store", "status", INDEX).stdout
    assert "--array=2,4-6,8" in text and f"{part(5)}): the file is missing" in text
    assert run("store", "status", INDEX, "--array", "--check-flag=done").stdout == "1-2,4-6,8\n"
    for number in [1, 2, 4, 5, 6, 8]:
        run(INDEX, number, program="store_worker")
    assert survey("--check-flag=done")["state"] == "complete"


def test_one_unfinished_row_makes_a_part_unfinished():
    _, paths, _ = Skerch.create("s_{}.h5", (4, 3), 2, "float32")
    fill(paths[0], 1)
    with h5py.File(paths[1], "r+") as file:
        file["flags"][0] = "done"
    assert survey()["unfinished"] == [1]
    assert paths[1] in merge("--check-flag=done", status=1).stderr
    merge()
    expected = np.repeat(np.float32([1, 1, 0, 0]), 3).reshape(4, 3)
    assert_holds(INDEX, expected, ["done"] * 3 + ["initialized"], virtual=False)


def damage_chunk(path):
    with h5py.File(path) as file:
        chunk = file["data"].id.get_chunk_info(0)
    with open(path, "r+b") as file:
        file.seek(chunk.byte_offset + chunk.size // 2)
        file.write(b"\xff" * 16)


FAULTS = {
    "flag": (lambda: fill(part(2), 0, "error"), 'the flag "error"'),
    "missing": (lambda: os.remove(part(2)), "missing"),
    "truncated": (lambda: os.truncate(part(2), os.path.getsize(part(2)) - 1), "unreadable"),
    "not-hdf5": (lambda: Path(part(2)).write_text("oops"), "unreadable"),
    "empty": (lambda: h5py.File(part(2), "w").close(), "'data'"),
    "chunk": (lambda: damage_chunk(part(2)), "damaged"),
    "shape": (lambda: replace_part(2, noise((30, 20))), "shape is (30, 20)"),
    "type": (lambda: replace_part(2, noise((20, 30), "int32")), "type is int32"),
    "flags": (lambda: replace_part(2, noise((20, 30)), ["done"] * 2), "number of flags"),
}


@pytest.mark.parametrize("deletion", ["--delete-parts", "--delete-as-it-goes"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_part_is_named_and_nothing_changes(fault, deletion):
    filled_stack()
    spoil, words = FAULTS[fault]
    spoil()
    before = snapshot()
    message = merge("--check-flag=done", deletion, status=1).stderr
    assert f"part 2 ({part(2)})" in message and words in message
    assert snapshot() == before
    assert survey("--check-flag=done", "--check-data")["sbatch_array"] == "2"


def test_a_damaged_gzip_chunk_is_not_copied():
    filled_stack("--compression=gzip")
    damage_chunk(part(1))
    assert part(1) in merge(status=1).stderr


def test_a_part_that_h5py_is_writing_is_not_merged():
    filled_stack()
    with h5py.File(part(3), "r+", locking=True):
        assert f"{part(3)}) is open for writing" in merge("--delete-parts", status=1).stderr
        assert survey()["state"] == "complete"


@pytest.mark.parametrize("compression", ["lzf", "gzip:1", "none"])
def test_chunks_are_copied_as_they_are(compression):
    filled_stack("--compression", compression)
    merge("-o", "out.h5")
    with h5py.File("out.h5") as merged, h5py.File(part(3)) as last:
        assert merged["data"].compression == last["data"].compression
        stored = last["data"].id.read_direct_chunk((0, 0))
        assert merged["data"].id.read_direct_chunk((0, 0, 3)) == stored


@pytest.mark.parametrize(("asked", "name"), [("none", None), ("gzip:9", "gzip"), ("lzf", "lzf")])
def test_parts_saved_in_any_way_merge_to_the_compression_asked_for(asked, name):
    values = filled_stack()
    values[..., 0] = np.random.default_rng(6).integers(0, 0x7F000000, (20, 30), "u4").view("f4")
    fill(part(0), values[..., 0])
    replace_part(1, values[..., 1], np.array([b"done"], "S9"))
    replace_part(2, values[..., 2], "done", chunks=(7, 7), compression="gzip", shuffle=True)
    replace_part(3, values[..., 3].astype(">f4"), [b"done"], chunks=(20, 30), fletcher32=True)
    merge("--compression", asked, "--check-flag=done", "--delete-parts")
    assert_holds(INDEX, values, ["done"] * 4, virtual=False)
    with h5py.File(INDEX) as merged:
        assert merged["data"].compression == name


def test_h5dump_reads_the_index_and_the_merged_file():
    create("--parts=2", "--part-shape=1", "--compression=gzip")
    run(INDEX, 1, program="store_worker")
    merge("-o", "out.h5")
    for path in [INDEX, "out.h5"]:
        dump = subprocess.run(["h5dump", path], capture_output=True, text=True, check=True).stdout
        assert "0, 1000" in dump and '"initialized", "done"' in dump


def test_an_output_that_holds_something_else_is_kept():
    values = filled_stack()
    Path("out.h5").write_text("precious")
    before = snapshot()
    assert "--overwrite" in merge("-o", "out.h5", status=1).stderr
    assert "cannot be the output" in merge("-o", part(1), "--overwrite", status=1).stderr
    assert snapshot() == before
    merge("-o", "out.h5", "--overwrite")
    assert_holds("out.h5", values, ["done"] * 4, virtual=False)
    assert_holds(INDEX, values, ["done"] * 4, virtual=True)


@pytest.mark.parametrize("output", [INDEX, f"./{INDEX}", "out.h5"])
def test_a_part_written_after_the_merge_is_neither_ignored_nor_deleted(output):
    values = filled_stack()
    merge("-o", output)
    values[..., 2] = 7
    fill(part(2), 7)
    before = snapshot()
    for options in [[], ["--delete-parts"]]:
        assert "--overwrite" in merge("-o", output, *options, status=1).stderr
    assert snapshot() == before
    merge("-o", output, "--delete-parts", "--overwrite")
    assert_holds(output, values, ["done"] * 4, virtual=False)
    assert os.listdir() == [Path(output).name]


def test_a_merged_file_can_be_merged_again():
    values = filled_stack()
    merge()
    os.remove(part(0))
    merge("--delete-parts")
    assert os.listdir() == [INDEX]
    assert "the flag" in merge("--check-flag=other", status=1).stderr
    merge("-o", "plain.h5", "--compression=none")
    assert_holds("plain.h5", values, ["done"] * 4, virtual=False)


def test_what_is_no_store_is_refused():
    assert "missing" in merge(status=1).stderr
    with h5py.File(INDEX, "w") as file:
        file["data"], file["flags"] = np.zeros((3, 4)), ["done"] * 5
    assert "not those of a store" in merge(status=1).stderr


@pytest.mark.parametrize("rows", [slice(0, 2), slice(0, 4, 2), slice(1, 4)])
def test_an_index_that_the_parts_do_not_tile_is_refused(rows):
    layout = h5py.VirtualLayout((4, 3), "f4")
    layout[rows] = h5py.VirtualSource(part(0), "data", (len(range(4)[rows]), 3))
    with h5py.File(INDEX, "w") as file:
        file.create_virtual_dataset("data", layout)
        file["flags"] = ["done"] * 4
    assert "mapping" in merge(status=1).stderr


def test_memory_stays_within_a_few_parts():
    def peak_megabytes(parts):
        create("--parts", parts, "--part-shape=1000,1000", "--compression=none", "--overwrite")
        return int(merge(prefix=PRINTING_PEAK_KILOBYTES).stdout.split()[-1]) / 1000

    assert peak_megabytes(48) - peak_megabytes(1) < 16 * 4


def test_many_parts_need_few_open_files():
    parts = 600
    create("--parts", parts, "--part-shape=2", prefix=FEW_FILES)
    expected, flags = np.zeros((2, parts), "f4"), ["initialized"] * parts
    for number in range(0, parts, 7):
        expected[:, number], flags[number] = number, "done"
        fill(part(number), number)
    assert run("sum", INDEX, program="store_access", prefix=FEW_FILES).json == expected.sum()
    merge("--delete-parts", prefix=FEW_FILES)
    assert os.listdir() == [INDEX]
    assert_holds(INDEX, expected, flags, virtual=False)
