"""Files of each format version, as its first release wrote them. Later ones must take them up.

`write.py` made the archives. A test that fails on one shows a change that would strand users'
jobs, so mend the change, and leave the archive alone.
"""

import os
import tarfile
from pathlib import Path

import h5py
import numpy as np
from stores import INDEX

ARCHIVE = Path(__file__).with_name("format-1.tar.xz")
FRAMES_ARCHIVE = Path(__file__).with_name("format-1-frames.tar.xz")
# A fingerprint holds its inputs' times to the nanosecond, which neither git nor tarfile keeps.
MODIFIED_NS = 1_700_000_000_123_456_789

# Of programs/trial.rs: 60 positions in units of 4.
ROWS = [
    *["rows", "in.h5::/data", "--unit-size=4", "--gain=0.5", "--mask=in.h5::/mask"],
    *["--dark=in.h5::/dark", "--other=in.h5::/other"],
]
MASKED, FAILED = [2, 16, 17, 18, 19, 33, 50], [5, 29]

SNIP = (
    "--e-offset=0.25 --e-linear=0.02 --e-quadratic=1e-6 --width=0.75 --epsilon=3.5 --xmin=1"
    " --xmax=20 --smoothing=5 --iterations=2 --decrease-factor=1.5 --width-threshold=0.25"
    " --spectral-binning=2"
)
SPECTRA = "in.h5::/spectra --unit-size=2"
# The program and arguments of jobs that are stored half done. Between them they have every
# built-in process, with its defaults and with every flag, and each kind of entry in a fingerprint.
HALF_DONE = {
    "copy": ("shardwise", f"copy {SPECTRA}"),
    "copy-zarr": ("shardwise", "copy in.zarr --unit-size=2"),
    "sum": ("shardwise", f"sum {SPECTRA}"),
    "sum-cut": (
        "shardwise",
        "sum in.h5::/data --signal-axes=0 --select=::-7,1: --unit-size=1",
    ),
    "stats": ("shardwise", f"stats {SPECTRA}"),
    "snip": ("shardwise", f"snip {SPECTRA}"),
    "snip-flags": ("shardwise", f"snip {SPECTRA} {SNIP}"),
    "xrf-roi": ("shardwise", f"xrf-roi {SPECTRA} --roi=Fe=0.05:0.15"),
    "xrf-roi-flags": (
        "shardwise",
        f"xrf-roi {SPECTRA} {SNIP} --channels=2:22 --no-snip --roi=Fe=0.3:0.5 --roi=Ca=0.4:0.6",
    ),
    "xrf-fit": ("shardwise", f"xrf-fit {SPECTRA} --model=in.h5::/model"),
    "xrf-fit-flags": (
        "shardwise",
        f"xrf-fit {SPECTRA} {SNIP} --model=in.h5::/model --channels=0:24 --no-snip --lines=a,b",
    ),
    "blocks": ("trial", "tiles in.h5::/spectra --block=2,24 --halo=1,2 --edge=reflect"),
    "blocks-padded": ("trial", "tiles in.h5::/spectra --block=2,24 --halo=1,0 --edge=7"),
    "indices": ("trial", "squares --shape=4,2 --unit-size=2"),
}

SCANS_ARCHIVE = Path(__file__).with_name("format-1-scans.tar.xz")
# Half done, on a master's first part and on packed values as they are stored.
SCANS = {"master": "sum scan_master.h5 --signal-axes=1,2", "packed": "sum in.h5::/packed"}

# Half done too. Begun today, these would have other units or other reductions.
FRAMES = {
    "sum-counts": "sum in.h5::/counts --signal-axes=1,2",
    "stats-counts": "stats in.h5::/counts --signal-axes=1,2",
    "stats-rows": "stats in.h5::/counts --select=:,:9",
    "stats-floats": "stats in.h5::/floats --signal-axes=1,2",
}

SMALL_FRAMES = "in.h5::/frames --unit-size=2"
FORMAT_2_ARCHIVE = Path(__file__).with_name("format-2.tar.xz")
# The program, arguments and output of jobs that are stored half done, and also complete.
FORMAT_2 = {
    "zarr": (
        "trial",
        "rows in.h5::/data --unit-size=4 --chunks=7,2 --compression=zstd",
        "out.zarr",
    ),
    "ragged": ("trial", "lists in.h5::/data --unit-size=4 --compression=bitshuffle", "out.h5"),
    "ragged-zarr": ("trial", "lists in.h5::/data --unit-size=4", "out.zarr"),
    "chunks": ("shardwise", f"sum {SPECTRA} --chunks=3", "out.h5"),
    "missing": ("shardwise", f"stats {SPECTRA} --invalid=30", "out.h5"),
    "fused": ("shardwise", f"bin {SMALL_FRAMES} --factor=2 --then=stats --also=com", "out.h5"),
    "stages": ("shardwise", f"copy {SPECTRA} --then=sum --signal-axes=0", "out.h5"),
    "elements": (
        "shardwise",
        f"xrf-roi {SPECTRA} --elements=Fe_K --incident-energy=9 --e-offset=6 --e-linear=0.04",
        "out.h5",
    ),
    **{
        job.split()[0]: ("shardwise", f"{job} {SMALL_FRAMES}", "out.h5")
        for job in [
            "masks --disc=1,2,1 --ring=1,2,0,1.5",
            "com",
            "radial --centre=1,2 --bins=2",
            "flat-field --flats=in.h5::/frames --minus-log",
            "bin --factor=2,3",
            "histogram --bins=4 --range=20:40",
        ]
    },
}

FILES_ARCHIVE = Path(__file__).with_name("format-2-files.tar.xz")
# The arguments and output of jobs that would be read or written otherwise if they began today.
# Each is stored whole, killed while it computes, and killed just before its output appears.
FILES = {
    "flats-between": ("flat-field tomo.h5::/entry/data/data --image-key=tomo.h5::/key", "out.h5"),
    "mib": ("com scan.mib", "out.h5"),
    "tiff-sized": ("stats sized.tif --signal-axes=-2,-1", "out.h5"),
    "tiff-channels": ("stats channels.tif --signal-axes=-2,-1", "out.zarr"),
    "mrc": ("bin map.mrc --factor=2 --then=sum --signal-axes=0", "out.h5"),
    "rows": ("sum lists.h5::/results/found", "out.h5"),
    "ome-name": ("copy map.mrc", "out.ome.zarr"),
}
STATES = ["whole", "computing", "merging"]
# One unit after another, each with a commit, so that a kill finds some done.
IN_STEPS = "--unit-size=2 --threads=1 --checkpoint-interval=0"

FORMAT_3_ARCHIVE = Path(__file__).with_name("format-3.tar.xz")
PARTS = "part_*.h5::/frames --signal-axes=1,2"
LARGE = "large.h5::/data --signal-axes=1,2"
# The program, arguments and output of jobs that are stored in each of the STATES.
FORMAT_3 = {
    "groups": ("shardwise", f"stats {PARTS} --by=part_*.h5::/kind --update", "out.h5"),
    "taking": ("shardwise", f"sum {PARTS} --take=part_*.h5::/is_hit --update", "out.h5"),
    "passes": ("shardwise", f"pca {PARTS} --components=2", "out.h5"),
    "series": ("shardwise", f"quantile {PARTS} --q=0.5 --by=part_*.h5::/kind", "out.h5"),
    "stages": (
        "shardwise",
        f"bin {PARTS} --factor=2 --also=com --then=sum --signal-axes=0",
        "out.h5",
    ),
    "ragged": ("trial", "lists part_*.h5::/rows --above=50 --update", "out.h5"),
    "once": ("shardwise", f"copy {LARGE} --delete-shards --compression=gzip", "out.h5"),
    "once-image": ("shardwise", f"copy {LARGE} --compression=zstd", "out.ome.zarr"),
    # This one was complete on the first two parts, before the third came.
    "updated": ("shardwise", f"sum {PARTS} --update", "out.h5"),
}

ANALYSES_ARCHIVE = Path(__file__).with_name("format-3-analyses.tar.xz")
# Half done, in their last pass. Until a release has format 3, a change to it may write these anew.
ANALYSES = {
    "pca": f"pca {SPECTRA} --components=2",
    "pca-flags": f"pca {SPECTRA} --components=2 --poisson --no-centre",
    "quantile": f"quantile {SPECTRA} --q=0.25,0.5",
}

HOOKS_ARCHIVE = Path(__file__).with_name("python-hooks.tar.xz")
MASKED_ARCHIVE = Path(__file__).with_name("format-2-masked.tar.xz")
FORMAT_3_HOOKS_ARCHIVE = Path(__file__).with_name("format-3-python.tar.xz")

# A chain that is stored half way through its first stage.
FIRST_STAGE = ["rows", "in.h5::/data", "--unit-size=4", "--then=sum", "--signal-axes=0"]

# Each store has three parts of 2 × 3, which examples/store_worker.rs fills.
GRADUAL_MERGE = ("store", "merge", INDEX, "--delete-as-it-goes")


def save_part(number: int, shift: int = 0) -> None:
    """One file of PARTS. No random generator makes it, since those may change."""
    frames = ((np.arange(96) + 96 * number + shift) ** 2 % 101).astype("u2").reshape(4, 4, 6)
    with h5py.File(f"part_{number}.h5", "w") as file:
        file.update(frames=frames, rows=frames[:, 0, :5] + 1, is_hit=np.arange(4) != number % 4)
        file["kind"] = np.array([b"ore", b"glass", b"glass", b"ore"])


def set_times(folder: Path) -> None:
    for path in folder.rglob("*"):
        os.utime(path, ns=(MODIFIED_NS, MODIFIED_NS))


def unpack(name: str, path: Path = ARCHIVE) -> None:
    """Puts the inputs, and the contents of the archive's folder `name`, in the current folder."""
    with tarfile.open(path) as archive:
        for member in archive:
            folder, _, file = member.name.partition("/")
            if folder == name or (folder == "inputs" and not name.startswith("store")):
                if member.isdir():
                    Path(file).mkdir(exist_ok=True)
                elif member.islnk():
                    os.link(member.linkname.partition("/")[2], file)
                else:
                    Path(file).write_bytes(archive.extractfile(member).read())
    set_times(Path())
