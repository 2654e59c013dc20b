"""Which modules are the user's own, and so may be edited between two runs."""

import importlib.util
import json
import os
import site
import sys
import sysconfig
from functools import cache, lru_cache
from pathlib import Path


def is_own(name: str, file: str | None) -> bool:
    """Whether the module of this name and file is neither Python's nor an installed library."""
    top = name.partition(".")[0]
    if top == "__main__":
        return True
    if top == "shardwise":
        return False
    if file is None:
        return _is_own_by_name(top)
    return not is_installed(os.path.abspath(file)) or top in _locally_built()


def is_own_module(name: str | None) -> bool:
    return is_own(str(name), getattr(sys.modules.get(str(name)), "__file__", None))


def is_installed(path: str) -> bool:
    return (_real_path(path) + os.sep).startswith(_library_folders())


@lru_cache(8192)
def _real_path(path: str) -> str:
    """Thousands of modules share a few folders, each of which is looked at only once."""
    folder, _, name = path.rpartition(os.sep)
    if not folder or name in ("", os.curdir, os.pardir) or os.path.islink(path):
        return os.path.realpath(path)
    return _real_path(folder).rstrip(os.sep) + os.sep + name


def _is_own_by_name(top: str) -> bool:
    """Code that no module of that name holds was made while the program ran."""
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return True
    if spec is None:
        return True
    places = [spec.origin] if spec.has_location else spec.submodule_search_locations or []
    return any(is_own(top, place) for place in places if place)


@cache
def _library_folders() -> tuple[str, ...]:
    standard = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib")]
    return tuple(os.path.realpath(it) + os.sep for it in [*standard, *_package_folders()])


def _package_folders() -> list[str]:
    """A cluster's modules put further folders of libraries on the path."""
    named = [it for it in sys.path if os.path.basename(it) in ("site-packages", "dist-packages")]
    return [*site.getsitepackages(), site.getusersitepackages(), *named]


@cache
def _locally_built() -> frozenset[str]:
    """The packages that pip has installed from a folder or a repository, not from an index."""
    names: set[str] = set()
    for folder in set(_package_folders()):
        for origin in Path(folder).glob("*.dist-info/direct_url.json"):
            installer, record = origin.with_name("INSTALLER"), origin.with_name("RECORD")
            # conda's packages were all built from folders.
            if not (installer.is_file() and record.is_file()) or "conda" in installer.read_text():
                continue
            if json.loads(origin.read_text()).keys() & {"dir_info", "vcs_info"}:
                paths = (line.partition(",")[0] for line in record.read_text().splitlines())
                names |= {path.partition("/")[0].partition(".")[0] for path in paths}
    return frozenset(names)
