"""Writes the archives that are missing. No test runs this.

    export PYTHONPATH=mpi-tests:mpi-tests/support
    SHARDWISE_BUILD=FOLDER_OF_THE_RELEASE .venv/bin/python -m stored.write

The Python jobs are those of the shardwise that Python imports.
It works in namespaces of its own, so that the files record no real path or host name.
"""

import os
import re
import shutil
import socket
import subprocess
import sys
import tarfile
from collections.abc import Callable
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path

import h5py
import mrcfile
import numpy as np
import tifffile
import trial
import zarr
from faults.disk import Disk, write_tree
from faults.shim import Command, attempt
from job_files import FOLDER, OUT, shards
from launch import run
from scans import save_master
from stores import INDEX, create, part
from writers import mib_bytes

from . import (
    ANALYSES,
    ANALYSES_ARCHIVE,
    ARCHIVE,
    FAILED,
    FILES,
    FILES_ARCHIVE,
    FIRST_STAGE,
    FORMAT_2,
    FORMAT_2_ARCHIVE,
    FORMAT_3,
    FORMAT_3_ARCHIVE,
    FORMAT_3_HOOKS_ARCHIVE,
    FRAMES,
    FRAMES_ARCHIVE,
    GRADUAL_MERGE,
    HALF_DONE,
    HOOKS_ARCHIVE,
    IN_STEPS,
    MASKED,
    MASKED_ARCHIVE,
    ROWS,
    SCANS,
    SCANS_ARCHIVE,
    STATES,
    hooks,
    save_part,
    set_times,
)

HOST, TOP = "example", Path("/mnt")


def write_inputs() -> None:
    rng = np.random.default_rng(1)
    with h5py.File("in.h5", "w") as file:
        file["data"] = rng.integers(1, 1000, (60, 5), "i2")
        file["mask"] = ~np.isin(np.arange(60), MASKED)
        file["dark"], file["other"] = np.arange(5), np.arange(60, dtype="f4")
        file["spectra"] = rng.poisson(30, (8, 24)).astype("u2")
        file["model"], file["lines"] = rng.random((24, 2)), ["Fe_K", "Ca_K"]
    # So many files are known by one hash.
    zarr.create_array("in.zarr", data=rng.random((20, 2), "f4"), chunks=(1, 2))


def write_inputs_with_frames() -> None:
    write_inputs()
    with h5py.File("in.h5", "a") as file:
        file["frames"] = file["spectra"][...].reshape(8, 4, 6)


def write_frames() -> None:
    """Regular values, which keep the archive small."""
    frame, row, column = np.ogrid[:32, :36, :1024]
    counts = ((frame * (1 + row % 3) + column % 4) % 11).astype("u2")
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("counts", data=counts, chunks=(1, 36, 1024))
        file["floats"] = counts[:, :8].astype("f4") / 4


def write_scans() -> None:
    save_master()
    with h5py.File("in.h5", "w") as file:
        file["packed"] = np.arange(-1, 23, dtype="i2").reshape(8, 3)
        file["packed"].attrs.update(scale_factor=0.5, _FillValue=np.int16(-1))


def write_files() -> None:
    frames = (np.arange(12 * 4 * 6) ** 2 % 101 + 100).astype("u2").reshape(12, 4, 6)
    key = np.array([2, 1, 0, 0, 0, 1, 1, 0, 0, 0, 0, 1])
    with h5py.File("tomo.h5", "w") as file:
        file["key"] = key
        group = file.create_group("entry/data")
        group.attrs.update(NX_class="NXdata", signal="data")
        group["data"] = frames + np.array([0, 200, -90])[key, None, None]
        group["rotation_angle"] = np.arange(12.0) * 15
    Path("scan.mib").write_bytes(mib_bytes(frames))
    Path("scan.hdr").write_text("HDR,\t\r\nScanX:\t4\r\nScanY:\t3\r\nEnd\t")
    sized = dict(imagej=True, resolution=(4, 4))
    tifffile.imwrite("sized.tif", frames, **sized, metadata=dict(axes="ZYX", unit="um", spacing=2))
    tifffile.imwrite(
        "channels.tif", frames.reshape(6, 2, 4, 6), **sized, metadata=dict(axes="TCYX")
    )
    mrcfile.write("map.mrc", frames, voxel_size=1.5)
    np.save("rows.npy", frames[:6, 0, :5])
    run(*"run lists rows.npy --above=160 -o lists.h5 --delete-shards".split(), program="trial")
    os.remove("rows.npy")


def write_parts() -> None:
    for number in [1, 2, 3]:
        save_part(number)
    # Only a result of over 1 MiB is written once. Regular values keep the archive small.
    frame, row, _ = np.ogrid[:8, :130, :128]
    with h5py.File("large.h5", "w") as file:
        file["data"] = np.broadcast_to(frame + row // 64 / 4, (8, 130, 128))


def in_state(program: str, arguments: str, output: str, state: str) -> None:
    """Runs the job to its end, or kills it at one of its calls to the file system."""
    command = Command(("run", *f"{arguments} {IN_STEPS}".split(), "-o", output), program)
    folder, start = Path.cwd(), TOP / "start"
    subprocess.run(["cp", "-a", folder, start], check=True)
    whole = attempt(command, folder)
    assert whole.status == 0, whole.stderr
    if state != "whole":
        calls = list(enumerate(whole.calls, 1))
        commits = [at for at, call in calls if re.fullmatch(r"SYNC of shard-.*\.h5", str(call))]
        published = [at for at, call in calls if call.target == folder / output]
        at = published[-1] if state == "merging" else commits[-3]
        for path in folder.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        subprocess.run(["cp", "-aT", start, folder], check=True)
        assert attempt(command, folder, "kill", at).status != 0
    shutil.rmtree(start)


def updated(state: str) -> None:
    Path("part_3.h5").rename("later")
    in_state(*FORMAT_3["updated"], "whole")
    Path("later").rename("part_3.h5")
    in_state(*FORMAT_3["updated"], state)


def drop_last_shard() -> None:
    """As if its rank had been killed at the start."""
    shards()[-1].unlink()
    (FOLDER / "reduced.h5").unlink(missing_ok=True)


def partial_job() -> None:
    """Positions 0 to 19 in an unsealed shard, and 20 to 39 in a sealed one."""
    trial.run(*ROWS, *trial.IN_ORDER, fail=FAILED, error=[20], status=1)
    trial.run(*ROWS, "--compression=gzip", "--merge=none", fail=FAILED, ranks=2, status=3)
    drop_last_shard()


def complete_job() -> None:
    trial.run(*ROWS, "--compression=lzf", ranks=2)


def half_done(program: str, arguments: str) -> None:
    run("run", *arguments.split(), "-o", OUT, "--merge=none", program=program, ranks=2)
    drop_last_shard()


def of_format_2(program: str, arguments: str, output: str, is_complete: bool) -> None:
    ending = "--delete-shards" if is_complete else "--merge=none"
    run("run", *arguments.split(), "-o", output, ending, program=program, ranks=2)
    if not is_complete:
        shards(Path(f"{output}.shards"))[-1].unlink()
        Path(f"{output}.shards/reduced.h5").unlink()


def store(*filled: int) -> None:
    create("--parts=3", "--part-shape=2,3")
    for number in filled:
        run(INDEX, number, program="store_worker")
    set_times(Path())


def merged_store() -> None:
    store(0, 1, 2)
    run("store", "merge", INDEX)


def half_merged_store() -> None:
    """The unfinished file holds the only copy of the first part."""
    store(0, 1, 2)
    command, folder = Command(GRADUAL_MERGE), Path.cwd()
    start = Disk(folder).tree()
    calls = [str(call) for call in attempt(command, folder).calls]
    write_tree(folder, start)
    set_times(folder)
    attempt(command, folder, "kill", 1 + calls.index(f"REMOVE of {part(1)}"))


def python_jobs(state: str, cell: str = hooks.CELL) -> None:
    import shardwise

    if state == "half":
        Path("stop").touch()
    for name, call in hooks.calls(cell=cell).items():
        with suppress(shardwise.HookError):
            call(f"{name}.h5", delete_shards=state == "merged")
    Path("stop").unlink(missing_ok=True)


def write_folder(name: str, write: Callable[[], None]) -> None:
    folder = TOP / name
    folder.mkdir()
    inputs = [] if name.startswith("store") else list((TOP / "inputs").iterdir())
    for source in inputs:
        (shutil.copytree if source.is_dir() else shutil.copy2)(source, folder / source.name)
    with chdir(folder):
        write()
        for path in [*(Path(source.name) for source in inputs), Path("calls")]:
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


def write_archive(
    path: Path, inputs: Callable[[], None], folders: dict[str, Callable[[], None]]
) -> None:
    if path.exists():
        return
    subprocess.run(["mount", "-t", "tmpfs", "none", TOP], check=True)
    write_folder("inputs", inputs)
    set_times(TOP)
    for name, write in folders.items():
        write_folder(name, write)
    with tarfile.open(path, "w:xz") as archive:
        for name in ["inputs", *folders]:
            archive.add(TOP / name, name, filter=anonymous)
    print(f"{path}: {path.stat().st_size} bytes")


def main() -> None:
    if "--inside" not in sys.argv:
        unshare = ["unshare", "--map-root-user", "--uts", "--mount"]
        os.execvp("unshare", [*unshare, sys.executable, "-m", "stored.write", "--inside"])
    socket.sethostname(HOST)
    folders: dict[str, Callable[[], None]] = {
        "partial": partial_job,
        "complete": complete_job,
        "store-partial": partial(store, 1),
        "store-merged": merged_store,
        "store-half-merged": half_merged_store,
        **{name: partial(half_done, *job) for name, job in HALF_DONE.items()},
    }
    write_archive(ARCHIVE, write_inputs, folders)
    for path, inputs, jobs in [
        (FRAMES_ARCHIVE, write_frames, FRAMES),
        (SCANS_ARCHIVE, write_scans, SCANS),
        (ANALYSES_ARCHIVE, write_inputs, ANALYSES),
    ]:
        folders = {name: partial(half_done, "shardwise", job) for name, job in jobs.items()}
        write_archive(path, inputs, folders)
    folders = {
        f"{name}-{state}": partial(of_format_2, *job, state == "complete")
        for name, job in FORMAT_2.items()
        for state in ["partial", "complete"]
    }
    folders["first-stage"] = partial(trial.run, *FIRST_STAGE, *trial.IN_ORDER, error=[20], status=1)
    write_archive(FORMAT_2_ARCHIVE, write_inputs_with_frames, folders)
    folders = {
        f"{name}-{state}": partial(in_state, "shardwise", *job, state)
        for name, job in FILES.items()
        for state in STATES
    }
    write_archive(FILES_ARCHIVE, write_files, folders)
    folders = {
        f"{name}-{state}": partial(updated if name == "updated" else partial(in_state, *job), state)
        for name, job in FORMAT_3.items()
        for state in STATES
    }
    write_archive(FORMAT_3_ARCHIVE, write_parts, folders)
    for path, cell in [
        (HOOKS_ARCHIVE, hooks.CELL),
        (MASKED_ARCHIVE, hooks.MASKED_CELL),
        (FORMAT_3_HOOKS_ARCHIVE, hooks.FORMAT_3_CELL),
    ]:
        folders = {it: partial(python_jobs, it, cell) for it in ["half", "whole", "merged"]}
        write_archive(path, partial(np.save, "in.npy", np.arange(12.0).reshape(6, 2)), folders)


if __name__ == "__main__":
    main()
