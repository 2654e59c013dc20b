"""Packages that take seconds to import. Each worker collects every test, but runs only some."""

import os
from importlib import import_module
from typing import Any


class OnFirstUse:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        # While it collects, pytest probes whatever a test file holds.
        if "PYTEST_CURRENT_TEST" not in os.environ:
            raise AttributeError(name)
        return getattr(import_module(self._module), name)


matplotlib = OnFirstUse("matplotlib")
nexusformat = OnFirstUse("nexusformat.nexus")
pyxrf = OnFirstUse("pyxrf.core.map_processing")
tensorstore = OnFirstUse("tensorstore")
usid = OnFirstUse("pyUSID")
xr = OnFirstUse("xarray")


def by_tensorstore(path: os.PathLike[str] | str) -> Any:
    """All of a Zarr array."""
    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(path)}}
    return tensorstore.open(spec).result().read().result()
