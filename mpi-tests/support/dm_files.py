"""Writes DM3 and DM4 files, for which no oracle has a writer."""

import struct
from pathlib import Path

import numpy as np

# The codes of an image's type, and of a tag's.
IMAGE_TYPES = {"i2": 1, "f4": 2, "c8": 3, "u1": 6, "i4": 7, "i1": 9, "u2": 10, "u4": 11, "f8": 12}
IMAGE_TYPES |= {"c16": 13, "b1": 14, "i8": 39, "u8": 40}
TAG_TYPES = {"i2": 2, "i4": 3, "u2": 4, "u4": 5, "f4": 6, "f8": 7, "b1": 8, "i1": 9, "u1": 10}
TAG_TYPES |= {"i8": 11, "u8": 12}
STRUCT, ARRAY = 15, 20


def calibration(origin=0, scale=1, units=""):
    return {"Origin": np.float32(origin), "Scale": np.float32(scale), "Units": units}


def image(values, axes=None, meta=None, brightness=(), code=None, shape=None, name="image"):
    """`axes` has an origin, a scale and units for each axis, in NumPy's order."""
    shape = shape or values.shape
    dimensions = [calibration(*it) for it in reversed(axes or [()] * len(shape))]
    data = {
        "Calibrations": {"Brightness": calibration(*brightness), "Dimension": dimensions},
        "Data": values,
        "DataType": np.uint32(code or IMAGE_TYPES[values.dtype.str[1:]]),
        "Dimensions": [np.uint32(it) for it in reversed(shape)],
        "PixelDepth": np.uint32(values.itemsize),
    }
    return {"ImageData": data, "ImageTags": {"Meta Data": meta or {}}, "Name": name}


def save_dm(path, *images, version=4, order="<", has_thumbnail=True, more=None):
    def words(*numbers):
        return struct.pack(f">{len(numbers)}{'I' if version == 3 else 'Q'}", *numbers)

    def group(tags):
        members = tags.items() if isinstance(tags, dict) else [("", it) for it in tags]
        return b"\0\0" + words(len(tags)) + b"".join(tag(*it) for it in members)

    def value(content):
        if isinstance(content, str):
            content = np.frombuffer(content.encode("utf-16-le"), "<u2")
        info = [TAG_TYPES[content.real.dtype.str[1:]]]
        if content.dtype.kind == "c":
            info = [STRUCT, 0, 2, 0, *info, 0, *info]
        if content.ndim:
            info = [ARRAY, *info, content.size]
        stored = np.asarray(content, content.dtype.newbyteorder(order))
        return b"%%%%" + words(len(info), *info) + stored.tobytes()

    def tag(name, content):
        kind, body = (20, group(content)) if type(content) in (dict, list) else (21, value(content))
        length = words(len(body)) if version == 4 else b""
        return struct.pack(">BH", kind, len(name)) + name.encode() + length + body

    root = {"ApplicationBounds": np.complex64(1), "ImageList": list(images), **(more or {})}
    if has_thumbnail:
        root["ImageList"].insert(0, image(np.ones((2, 3), "i4"), code=23))
        root["Thumbnails"] = [{"ImageIndex": np.uint32(0)}]
    body = group(root)
    start = struct.pack(">I", version) + words(len(body)) + struct.pack(">I", order == "<")
    Path(path).write_bytes(start + body + bytes(8))
    return path
