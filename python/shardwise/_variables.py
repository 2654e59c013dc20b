"""The data variables of an xarray Dataset, as a job's arrays."""

from typing import Any

import numpy as np

from ._described import is_a
from ._errors import UsageError
from ._markers import FromEngine, aligned
from ._values import is_storable

# With these attributes a variable names others that only describe it.
_NAMING_HELPERS = ("bounds", "climatology", "grid_mapping")


def is_dataset(array: object) -> bool:
    return is_a(array, "xarray", "Dataset")


def only_variable(dataset: Any) -> Any:
    variables = _measured(dataset)
    if len(variables) > 1:
        raise UsageError(
            f"this takes one array, and the Dataset has several; pick one of {list(variables)} by "
            "its name"
        )
    return next(iter(variables.values()))


def input_and_aligned(dataset: Any) -> tuple[Any, dict[Any, FromEngine | None] | None]:
    """The first variable with the most axes is the input. If there are several, all follow by
    their names, with `None` for that one."""
    variables = _measured(dataset)
    input = max(variables.values(), key=lambda it: it.ndim)
    if len(variables) == 1:
        return input, None

    def beside(variable: Any) -> FromEngine:
        shared = [dim for dim in input.dims if dim in variable.dims]
        if shared != [dim for dim in variable.dims if dim in shared]:
            variable = variable.transpose(*shared, ...)
        axes = [input.dims.index(dim) if dim in shared else None for dim in variable.dims]
        return aligned(variable, axes)

    return input, {name: None if it is input else beside(it) for name, it in variables.items()}


def _measured(dataset: Any) -> dict[Any, Any]:
    """Without single numbers, texts, dates, and the bounds of cells."""
    helpers = {
        word.removesuffix(":")
        for variable in dataset.variables.values()
        for name in _NAMING_HELPERS
        for word in str(variable.attrs.get(name) or variable.encoding.get(name) or "").split()
    }
    # Many operations drop those attributes.
    helpers |= {f"{name}_{end}" for name in dataset.coords for end in ("bnds", "bounds")}
    numbers = {
        name: it
        for name, it in dataset.data_vars.items()
        if it.ndim and isinstance(it.dtype, np.dtype) and is_storable(it.dtype)
    }
    if not numbers:
        raise UsageError(f"the Dataset has no array of numbers among {list(dataset.data_vars)}")
    return {name: it for name, it in numbers.items() if name not in helpers} or numbers
