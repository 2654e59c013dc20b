"""The dimensions, coordinates and units of a DataArray that `map`'s function returns."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import _native
from ._errors import HookError
from ._values import bytes_to_store

if TYPE_CHECKING:
    from ._handles import Input
    from ._plan import Plan

_TEXTS = ("units", "long_name")


class Labels(NamedTuple):
    """Those of the first one, which hold for the whole result."""

    dims: tuple[Any, ...]
    # So many of the first dimensions count positions or rows, or lie along a block.
    leading: int
    texts: dict[str, str]
    # It has the other dimensions and their coordinates.
    item: Any

    @classmethod
    def of(cls, array: Any, leading: int) -> "Labels":
        kept = _coordinates(array, array.dims[:leading])
        blank = np.broadcast_to(np.uint8(0), array.shape[leading:])
        coordinates = {name: it.copy(deep=True) for name, it in kept.items()}
        item = type(array)(blank, coordinates, array.dims[leading:])
        return cls(array.dims, leading, _texts(array), item)

    def values_of(self, array: Any, what: str) -> Any:
        """In the first one's order. It is an error if these labels are not true of them."""
        if array.dims != self.dims:
            if sorted(map(str, array.dims)) != sorted(map(str, self.dims)):
                raise _unlike(what, f"the dimensions {array.dims}", str(self.dims))
            array = array.transpose(*self.dims)
        for name, text in _texts(array).items():
            if text != self.texts.get(name, text):
                raise _unlike(what, f"the {name} {text!r}", repr(self.texts[name]))
        own, first = _coordinates(array, self.dims[: self.leading]), self.item.coords.variables
        if own.keys() != first.keys():
            raise _unlike(what, f"the coordinates {list(own)}", str(list(first)))
        for name, it in own.items():
            if not it.equals(first[name]) or it.attrs.get("units") != first[name].attrs.get(
                "units"
            ):
                raise _unlike(what, f"another coordinate {name!r}", "its own")
        return array.values

    def declare(self, plan: "Plan", result: Any, input: "Input", has_values: bool) -> None:
        """Without `has_values` the result only locates them."""
        from ._described import describe

        description, item = plan.describe(result), describe(self.item)
        for name, text in self.texts.items() if has_values else ():
            getattr(description, name)(text)
        labelled = {dim for it in item.coordinates.values() for dim in it.dims}
        axes = plan._input_axes()
        signal = [(axes[it].name, axes[it].length) for it in input.signal_axes]
        for axis, (dim, length) in enumerate(zip(item.dims, item.shape, strict=True)):
            # That is what xarray calls a dimension which was given no name.
            if dim not in labelled and dim == f"dim_{axis + self.leading}":
                continue
            if dim not in labelled and (dim, length) in signal and not plan._has_blocks:
                description.axis_like_signal(axis, signal.index((str(dim), length)))
            else:
                description.axis(axis, str(dim))
        facts: list[object] = [item.dims, self.texts]
        for name, it in item.coordinates.items():
            values = np.asarray(it.read(...))
            is_text = values.dtype.kind == "O"
            if is_text and values.ndim > 1:
                plan.warn(f"the coordinate '{name}' is left out: it has text along several axes")
                continue
            numbers = np.empty(0) if is_text else values.astype(values.dtype.newbyteorder("="))
            # Another processor may round the last digits otherwise.
            shown = [f"{one:.6g}" if type(one) is float else one for one in values.ravel().tolist()]
            facts += [name, it.dims, it.attributes, shown]
            plan._request(
                "coordinate",
                result=result.name,
                name=name,
                axes=[item.dims.index(dim) for dim in it.dims],
                attributes={key: text for key, text in it.attributes.items() if type(text) is str},
                dtype=numbers.dtype.name,
                shape=numbers.shape,
                values=bytes_to_store(numbers).tolist(),
                labels=values.tolist() if is_text else None,
            )
        # What is stored must not come under other labels, as after a retry with a mended function.
        digest = _native.digest(repr(facts).encode())
        plan.depends_on(f"the labelling of '{result.name}'", digest)


def _coordinates(array: Any, left_out: tuple[Any, ...]) -> dict[Any, Any]:
    """A scalar one may differ by position, as may one along the dimensions that are left out."""
    return {
        name: it
        for name, it in array.coords.variables.items()
        # The levels of a MultiIndex are coordinates of their own.
        if it.dims and set(it.dims).isdisjoint(left_out) and not getattr(it, "level_names", None)
    }


def _texts(array: Any) -> dict[str, str]:
    return {name: str(array.attrs[name]) for name in _TEXTS if array.attrs.get(name) is not None}


def _unlike(what: str, has: str, had: str) -> HookError:
    return HookError(
        f"{what} has {has}, where the first position had {had}. All positions share one set of "
        "labels, so return what differs as a result of its own, or return the plain values"
    )
