"""Real writers of scans, each in a process of its own, which a test drives step by step.

    with Writer() as writer:
        writer.swmr("scan.h5", data=growing(frames))
        writer.write("data", frames[:3])            # Grows it, writes and flushes.
        writer.write("data", frames[3:5], start=3)
        writer.close()                              # Or writer.kill().

Every method of `Scan` can be called so, and returns once the writer has done it.
"""

import pickle
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np


def frames_of(count, shape=(4, 5), dtype="u2"):
    """No value is 0, so a frame that is read too early shows."""
    return np.random.default_rng(count).integers(1, 1000, (count, *shape)).astype(dtype)


def growing(like, per_chunk=1, **storage):
    """The keywords of a dataset that is empty at first."""
    item = like.shape[1:]
    shapes = {"shape": (0, *item), "maxshape": (None, *item), "chunks": (per_chunk, *item)}
    return shapes | {"dtype": like.dtype} | storage


def full_size(like, per_chunk=1, **storage):
    """The keywords of a dataset that is made at its final size."""
    chunks = (per_chunk, *like.shape[1:])
    return {"shape": like.shape, "chunks": chunks, "dtype": like.dtype} | storage


def mib_bytes(frames, first=1):
    """Frames of `u2` as a Merlin writes them."""
    count, height, width = frames.shape
    heads = (f"MQ1,{first + at:06},00384,01,{width:04},{height:04},U16," for at in range(count))
    pairs = zip(heads, frames.astype(">u2"), strict=True)
    return b"".join(head.encode().ljust(384) + frame.tobytes() for head, frame in pairs)


def raw_mib_bytes(frames, bits, chips=1):
    """Frames as a Merlin writes them in raw mode."""
    content = b""
    for number, image in enumerate(frames, 1):
        if chips == 4:
            upper, lower = np.vsplit(image, 2)
            image = np.hstack([lower[::-1, ::-1], *np.hsplit(upper, 2)[::-1]])
        height, width = image.shape
        if bits == 24:
            image, width = np.stack([image >> 12, image & 0xFFF]), 2 * width
        if bits == 1:
            image = np.packbits(image, bitorder="little")
        words = np.frombuffer(image.astype("u2" if bits > 8 else "u1").tobytes(), "<u8")
        size, layout = (768, "2x2,0F") if chips == 4 else (384, "1x1,01")
        head = f"MQ1,{number:06},{size:05},{chips:02},{width:04},{height:04},R64,   {layout},"
        head += f"2024-01-01 12:00:00.0,0.001,0,0,0,MQ1A,2024-01-01T12:00:00Z,1000000ns,{bits},"
        content += head.encode().ljust(size, b"\0") + words.astype(">u8").tobytes()
    return content


class Scan:
    """What a writer can do, to one HDF5 file or Zarr group at a time."""

    def swmr(self, path, attributes=None, **datasets):
        """Makes a file and starts SWMR mode. A dataset is an array, or keywords for h5py."""
        self.root = h5py.File(path, "w", libver=("v110", "v110"))
        for name, it in datasets.items():
            self.root.create_dataset(name, **(it if isinstance(it, dict) else {"data": it}))
        for name, own in (attributes or {}).items():
            self.root[name].attrs.update(own)
        self.arrays = {name: self.root[name] for name in datasets}
        self.root.swmr_mode = True

    def zarr(self, path, **arrays):
        """Makes a group. An array is the keywords of `growing` or `full_size`."""
        import zarr

        root = zarr.open_group(path, mode="w")
        self.arrays = {
            name: root.create_array(name, **{key: it[key] for key in it if key != "maxshape"})
            for name, it in arrays.items()
        }

    def grow(self, name, length):
        """Publishes a shape before its values."""
        array = self.arrays[name]
        if array.shape[0] < length:
            array.resize((length, *array.shape[1:]))
            self._flush(array)

    def write(self, name, values, start=0):
        self.grow(name, start + len(values))
        self.put(name, slice(start, start + len(values)), values)

    def put(self, name, index, values):
        self.arrays[name][index] = values
        self._flush(self.arrays[name])

    def append(self, path, data):
        """Adds bytes to any file, as a copy or a detector does."""
        with Path(path).open("ab") as file:
            file.write(data)

    def close(self):
        self.root.close()

    @staticmethod
    def _flush(array):
        if isinstance(array, h5py.Dataset):
            array.flush()


class Writer:
    """A `Scan` in another process. It is killed at the end of the `with` block."""

    def __init__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([sys.executable, __file__], **pipes)

    def __getattr__(self, name):
        def call(*args, **keywords):
            pickle.dump((name, args, keywords), self.process.stdin)
            self.process.stdin.flush()
            assert self.process.stdout.read(1), f"the writer has failed in {name}"

        return call

    def kill(self):
        if self.process.returncode is None:
            self.process.kill()
            self.process.communicate()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


if __name__ == "__main__":
    scan = Scan()
    while sys.stdin.buffer.peek(1):
        method, arguments, named = pickle.load(sys.stdin.buffer)
        getattr(scan, method)(*arguments, **named)
        print(end=".", flush=True)
