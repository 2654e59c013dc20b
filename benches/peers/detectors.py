"""The table of `masks` and `com`. `detectors.py PEER INPUT OUTPUT` times a peer."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from inputs import Inputs
from large_frames import POWDER
from peers import Array, clock, mpi_world, save, share
from timing import Bench, agree, execute, identical, read, shown, verdict

HEADINGS = ["Work", "shardwise", "Peer", "Ratio", "Target", "Reached"]
CENTRE, RINGS, BINS = 64, [(-1, 20), (20, 40), (40, 63)], 1000
FRAMES_PER_CHUNK = 16
FLAGS = [f"--ring={CENTRE},{CENTRE},{inner},{outer}" for inner, outer in RINGS]


def ring_masks() -> Array:
    radius = np.hypot(*(np.indices((128, 128)) - CENTRE))
    return np.array([(inner < radius) & (radius <= outer) for inner, outer in RINGS], np.float32)


def with_libertem(work: str, source: Path, output: Path) -> None:
    from libertem.api import Context
    from libertem.udf.com import CoMUDF
    from libertem.udf.masks import ApplyMasksUDF

    with Context.make_with("dask", cpus=2, gpus=0) as context:

        def run() -> None:
            data = context.load("npy", path=str(source))
            if work == "com":
                save(output, centre=context.run_udf(data, CoMUDF.with_params())["raw_com"].data)
            else:
                found = context.run_udf(data, ApplyMasksUDF(ring_masks))
                save(output, intensity=found["intensity"].data)

        run()  # Its workers import and compile on first use.
        with clock():
            run()


def on_ranks(source: Path, output: Path, of_item: Callable[[Array], Array]) -> None:
    world = mpi_world()
    with clock(world), h5py.File(source) as file:
        own = [of_item(file["data"][at]) for at in share(world, len(file["data"]))]
        if parts := world.gather(own):
            save(output, intensity=np.concatenate(parts))


def with_mpi4py(source: Path, output: Path) -> None:
    matrix = ring_masks().reshape(len(RINGS), -1).T
    on_ranks(source, output, lambda row: row.reshape(len(row), -1).astype(np.float32) @ matrix)


def integrator() -> Any:
    from pyFAI.detectors import Detector
    from pyFAI.integrator.azimuthal import AzimuthalIntegrator

    detector = Detector(75e-6, 75e-6, max_shape=(1024, 1024))
    return AzimuthalIntegrator(0.1, 0.04, 0.037, 0.02, detector=detector, wavelength=1e-10)


def with_pyfai(source: Path, output: Path) -> None:
    integrate = partial(integrator().integrate1d, npt=BINS, method=("bbox", "csr", "cython"))
    integrate(np.zeros((1024, 1024)))
    on_ranks(source, output, lambda frame: integrate(frame).intensity)


def pyfai_matrix(inputs: Inputs) -> str:
    def make(path: Path) -> None:
        from scipy import sparse

        geometry, shape = integrator(), (1024, 1024)
        engine = geometry.setup_sparse_integrator(shape, BINS, unit="q_nm^-1")
        matrix = sparse.csr_array((engine.data, engine.indices, engine.indptr), (BINS, 1 << 20))
        norm = matrix @ geometry.solidAngleArray(shape).ravel()
        sparse.save_npz(path, sparse.diags_array(1 / norm) @ matrix)

    return f"--masks={inputs.cached('pyfai', 'rings.npz', make)}"


PEERS: dict[str, tuple[str, int, Callable[[Path, Path], None]]] = {
    "libertem-masks": ("LiberTEM", 0, partial(with_libertem, "masks")),
    "libertem-com": ("LiberTEM", 0, partial(with_libertem, "com")),
    "mpi4py": ("mpi4py", 2, with_mpi4py),
    "pyfai": ("pyFAI under mpi4py", 2, with_pyfai),
}


def contest(
    title: str, peer: str, target: float, words: Callable[[Inputs], list[object]], bench: Bench
) -> list[str]:
    process, source, *flags = words(bench.inputs)
    array = f"{source}::data" if str(source).endswith(".h5") else source
    ours = {"ours": bench.ours("ours", bench.shardwise, "run", process, array, *flags)}
    if bench.ours_only:
        return [title, shown(bench.race(ours)["ours"]), *[""] * 4]
    name, ranks, _ = PEERS[peer]
    times = bench.race(ours | {peer: bench.peer(peer, source, ranks, "detectors.py")})
    result = "results/centre" if process == "com" else "results/intensity"
    # The peers add in float32.
    agree(name, read(bench.output("ours"), result), read(bench.output(peer), result), 1e-4)
    ratio = times[peer] / times["ours"]
    cells = [title, shown(times["ours"]), f"{name}, {shown(times[peer])}"]
    return [*cells, f"{ratio:.1f}×", f"{target:g}×", verdict(ratio >= target)]


def one_read(bench: Bench) -> list[str]:
    source = f"{bench.inputs.stem('bitshuffle')}::data"
    each = {"masks": FLAGS, "com": [], "sum": ["--signal-axes=2,3"]}
    chain = [bench.shardwise, "run", "masks", source, *FLAGS, "--also=com", "--also=sum"]
    apart = {
        name: bench.ours(name, bench.shardwise, "run", name, source, *flags)
        for name, flags in each.items()
    }
    times = bench.race({"ours": bench.ours("ours", *chain)} | apart)
    for name, result in [("masks", "intensity"), ("com", "centre"), ("sum", "total")]:
        in_chain = result if name == "masks" else f"{name}_{result}"
        found = read(bench.output("ours"), f"results/{in_chain}")
        identical(name, found, read(bench.output(name), f"results/{result}"))
    report = execute(*chain, "--json", "-o", bench.fresh("ours")).json
    decodes = report["chunks_decoded"] / (report["positions"] / FRAMES_PER_CHUNK)
    title = f"`masks --also com --also sum` on the same, with {decodes:.2f} decodes of a chunk"
    ours, together = times.pop("ours"), sum(times[name] for name in each)
    cells = [title, shown(ours), f"the three apart, {shown(together)}", f"{together / ours:.1f}×"]
    return [*cells, "1 decode", verdict(decodes <= 1)]


ROWS: dict[str, Callable[[Bench], list[str]]] = {
    "detector-masks": partial(
        contest,
        *("`masks` on stem.npy: a disc and two rings", "libertem-masks", 5),
        lambda it: ["masks", it.stem_npy(), *FLAGS],
    ),
    "detector-compressed": partial(
        contest,
        *("The same on stem, bitshuffle-LZ4", "mpi4py", 2.5),
        lambda it: ["masks", it.stem("bitshuffle"), *FLAGS],
    ),
    "detector-chain": one_read,
    "detector-com": partial(
        contest, "`com` on stem.npy", "libertem-com", 5, lambda it: ["com", it.stem_npy()]
    ),
    "detector-pyfai": partial(
        contest,
        *("pyFAI's matrix on powder, 1,000 bins", "pyfai", 2),
        lambda it: ["masks", POWDER.path(it), pyfai_matrix(it)],
    ),
}

if __name__ == "__main__":
    PEERS[sys.argv[1]][2](Path(sys.argv[2]), Path(sys.argv[3]))
