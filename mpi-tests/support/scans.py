"""Scans in several files."""

import h5py
import numpy as np
from inputs import sample

GAP = 2**32 - 1


def save_parts(parts, name="part_{}.h5", first=1, **storage):
    for number, part in enumerate(parts, first):
        with h5py.File(name.format(number), "w") as file:
            file.create_dataset("data", data=part, **storage)


def save_master(count=10, each=4, planned=None, signal="data_000001"):
    """Returns the frames as stored, and as a masked array."""
    frames, bad = sample((count, 6, 8), "u4"), np.zeros((6, 8), "u4")
    bad[2], bad[4, 5] = 1, 16
    frames[:, 2], frames[1, 0, 0] = GAP, GAP
    with h5py.File("scan_master.h5", "w") as master:
        master.create_group("entry").attrs["NX_class"] = "NXentry"
        settings = master.create_group("entry/instrument/detector/detectorSpecific")
        settings.update(pixel_mask=bad, nimages=(planned or count) // 2, ntrigger=2)
        data = master.create_group("entry/data")
        data.attrs.update({"NX_class": "NXdata"} | ({"signal": signal} if signal else {}))
        for number, start in enumerate(range(0, planned or count, each), 1):
            name = f"scan_data_{number:06}.h5"
            data[f"data_{number:06}"] = h5py.ExternalLink(name, "/entry/data/data")
            if start < count:
                with h5py.File(name, "w") as part:
                    own = frames[start : start + each]
                    part.create_dataset("entry/data/data", data=own, chunks=(1, 6, 8))
    return frames, np.ma.array(frames, mask=(frames == GAP) | (bad != 0))
