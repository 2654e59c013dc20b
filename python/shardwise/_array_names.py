"""What messages call the arrays that the engine knows only by their digests."""

import re
from typing import Any

_MOST_REMEMBERED = 1024
_STORED = re.compile(
    r"(?:/[^\s:]*/)?array-([0-9a-f]{32})(?:-lazy[\w-]*)?(?:\.npy|\.zarr::/[\w-]+)?"
)

# By digest, in the order of their last use.
_names: dict[str, str] = {}


def remember(path: str, array: Any, shape: tuple[int, ...]) -> None:
    if found := _STORED.search(path):
        own, kind = getattr(array, "name", None), type(array).__name__
        # The name of a dask array is a digest too, and pandas may have a column of that name.
        is_named = isinstance(own, str) and own and not re.search("[0-9a-f]{32}", own)
        _names.pop(found[1], None)
        _names[found[1]] = f"the {kind} {own!r}" if is_named else f"the {kind} of shape {shape}"
        for digest in list(_names)[:-_MOST_REMEMBERED]:
            _names.pop(digest, None)


def spelled(message: str) -> str:
    """Digests stay where only they tell two arrays apart."""
    names = {digest: _names.get(digest) for digest in _STORED.findall(message)}
    given = list(names.values())
    telling = {digest: it for digest, it in names.items() if it and given.count(it) == 1}
    return _STORED.sub(lambda found: telling.get(found[1], found[0]), message)
