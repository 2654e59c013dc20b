"""A job's target, steps and keywords, as a spec and the hooks that it names."""

import functools
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from . import _native, _shipping, _trials
from ._arguments import WorkerState
from ._described import is_a, own_signal_axes
from ._errors import UsageError
from ._fingerprint import Fingerprint
from ._hook import Hook
from ._inputs import Arrays
from ._lists import listed_names
from ._map import Blocking, Map, Trial
from ._markers import FromEngine
from ._missing import checked_fill
from ._old_digests import may_hold_old_job
from ._options import Keyword, data_for, plain
from ._overwrite import Guard
from ._process_base import ProcessBase, adopt, bare_hook
from ._ragged_input import PositionNumbers, RaggedRows
from ._stored_names import stored_name
from ._values import storable_type
from ._variables import input_and_aligned, is_dataset, only_variable

_keywords_of_command = functools.cache(_native.keywords)
_LINKS: list[Keyword] = [("then", "PROCESS", True), ("also", "PROCESS", True)]
# These speak of the elements of a measurement, which a ragged result has no fixed number of.
_NOT_FOR_RAGGED = ("signal_axes", "signal_mask", "flags", "invalid")


class Step:
    """A step for `then` or `also`, with its options: `Step("bin", factor=2)`.

    Those are a built-in's flags, or for a function the arguments of `map`, and `signal_axes`.
    A step may have a `then` and an `also` of its own.
    """

    def __init__(self, process: Callable[..., Any] | ProcessBase | str, /, **options: Any) -> None:
        self._process, self._options = process, options

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._options.items())
        return f"Step({self._process!r}{options})"


def _in_order(link: str, target: object, options: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """A step with its own options, and then the steps that those name."""
    later = {name: value for name, value in options.items() if name in ("then", "also")}
    yield link, target, {name: value for name, value in options.items() if name not in later}
    for name, steps in later.items():
        for step in steps if isinstance(steps, (list, tuple)) else [] if steps is None else [steps]:
            own = (step._process, step._options) if isinstance(step, Step) else (step, {})
            yield from _in_order(name, *own)


class Call:
    """A job in the engine's terms."""

    def __init__(
        self,
        command: str,
        target: object,
        input: object,
        output: str | None,
        options: dict[str, Any],
        arrays: Arrays,
    ) -> None:
        self.hooks: list[Hook] = []
        self.has_lazy_input = False
        self._arrays, self._fingerprint = arrays, Fingerprint()
        self._keeps_going = bool(options.get("keep_going"))
        self._may_be_old = may_hold_old_job(output, options)
        is_each = options.get("each")
        if is_each and (_is_ragged(input) or not (stored_name(input) or listed_names(input))):
            raise UsageError(
                "with each=True the input is a pattern, such as 'scan_*.h5', or a list of files"
            )
        is_in_files = isinstance(input, str | os.PathLike | None) or listed_names(input)
        if options.get("follow") and not is_in_files:
            raise UsageError(
                "with follow=True the input is a path or a pattern, such as 'scan.h5::/data'. "
                "An array or an open dataset does not grow with its scan"
            )
        self._guard = Guard(output, input, options, arrays.comm)
        self._guard.check(input, options, target)
        steps = list(_in_order(command, target, {"output": output, **options}))
        self._is_chain = len(steps) > 1
        are_also = (link == "also" for link, _, _ in steps[1:])
        self._take_input = list(accumulate(are_also, min, initial=True))
        self._variables: dict[Any, FromEngine | None] | None = None
        self._rows: RaggedRows | None = None
        self._unit_size = options.get("unit_size")
        takers = (it for (_, it, _), takes in zip(steps, self._take_input, strict=True) if takes)
        if all(callable(it) and not isinstance(it, ProcessBase) for it in takers):
            input = self._for_functions(input, steps[0][2])
        elif is_dataset(input):
            input = only_variable(input)
        names = [self._name(number, *step[1:]) for number, step in enumerate(steps)]
        self._guard.check(self._fingerprint.globals)
        self.commands = _native.Commands(self.hooks)
        job: dict[str, Any] = {}
        described = [
            self._described(name, link, own, job)
            for name, (link, _, own) in zip(names, steps, strict=True)
        ]
        if input is not None:
            before = len(arrays.lazy)
            job["input"] = plain(self._path(input, is_input=True))
            self.has_lazy_input = len(arrays.lazy) > before
            if (signal_axes := own_signal_axes(input)) is not None:
                job.setdefault("signal_axes", signal_axes)
        if _trials.is_of_trial(output):
            _trials.refuse_options_for_outputs(it for it in job if job[it] is not False)
            job["merge"] = "none"
        ranks = {name: job.pop(name, None) for name in ("for_ranks", "for_nodes")}
        goal = {"plan": ranks} if command == "plan" else command
        spec = {"goal": goal, "each": job.pop("each", False), "steps": described, "options": job}
        spec["shared_input_bytes"] = arrays.shared_bytes
        self.spec = _native.Spec(json.dumps(spec))
        self.commands.check(self.spec)

    def payloads(self, is_queued: bool = False) -> Iterable[bytes]:
        if not (self.hooks or self._arrays.lazy):
            return [b""]
        for found in self._arrays.lazy:
            self._fingerprint.globals |= found.globals
        lazy = [it.array for it in self._arrays.lazy]
        return _shipping.ways_to_pack(self.hooks, self._fingerprint, is_queued, lazy)

    def _for_functions(self, input: Any, options: dict[str, Any]) -> object:
        """The job's array, where they get a Dataset's variables or a ragged result's rows."""
        if is_dataset(input):
            input, self._variables = input_and_aligned(input)
        elif _is_ragged(input):
            for name in _NOT_FOR_RAGGED:
                if options.get(name) is not None:
                    raise UsageError(f"{name} is not for a ragged input, whose rows come whole")
            self._rows, options["signal_axes"] = RaggedRows.of(input), ()
            return PositionNumbers(input, self._rows)
        return input

    def _described(
        self, name: str, link: str, options: dict[str, Any], job: dict[str, Any]
    ) -> dict[str, Any]:
        """The step's part of the spec. The first one's options for the whole job go to `job`."""
        is_first = link not in ("then", "also")
        # The engine refuses a process that it does not know, whatever its options.
        if (own := self.commands.keywords(name)) is None:
            own, options = [], {}
        shared = _keywords_of_command(link) if is_first else [("signal_axes", "AXES", False)]
        advice = ". A step's own options go in sw.Step" if is_first and self._is_chain else ""
        for hook in self.hooks:
            if hook.word == name and isinstance(hook.process, Map):
                advice += ". The function's own arguments go in kwargs={...}"
            elif hook.word == name:
                advice += ". The process's own parameters go to its class"
        data = data_for(options, [*shared, *own, *_LINKS], self._path, advice, self._labels)
        own_names = {keyword for keyword, _, _ in own}
        parameters = [(key, data.pop(key)) for key in list(data) if key in own_names]
        if is_first:
            job |= data
        linked = None if is_first else (link, data.get("signal_axes"))
        return {"link": linked, "process": name, "parameters": parameters}

    def _path(self, array: Any, is_input: bool = False) -> str:
        if is_dataset(array):
            array = only_variable(array)
        if (name := stored_name(array)) is not None:
            return name
        with self._guard.watching(array):
            return self._arrays.name(array, is_input, self._guard.is_watching)

    def _labels(self, labels: Any) -> str:
        if is_dataset(labels):
            labels = only_variable(labels)
        with self._guard.watching(labels):
            return self._arrays.name_of_labels(labels)

    def _name(self, number: int, target: object, options: dict[str, Any]) -> str:
        """The name of a step. `options` loses those that are not the engine's."""
        if isinstance(target, str):
            return target
        if isinstance(target, ProcessBase):
            hook = bare_hook(type(target))
            fingerprint = adopt(hook, target, self._may_be_old)
        elif isinstance(target, type) and issubclass(target, ProcessBase):
            raise UsageError(f"give an instance of the process, such as {target.__name__}()")
        elif callable(target):
            hook, fingerprint = self._hook_of_function(number, target, options)
        else:
            raise UsageError(f"expected a function, a process or a built-in's name, not {target!r}")
        if self._is_chain:
            hook.word += f"#{number + 1}"
        self.hooks.append(hook)
        hook.seed = self.hooks[0].seed
        self._fingerprint.globals |= fingerprint.globals
        self._fingerprint.left_out += fingerprint.left_out
        self._fingerprint.late_imports |= fingerprint.late_imports
        return hook.word

    def _hook_of_function(
        self, number: int, function: Callable[..., Any], options: dict[str, Any]
    ) -> tuple[Hook, Fingerprint]:
        batch, kwargs = bool(options.pop("batch", False)), dict(options.pop("kwargs", None) or {})
        shape, dtype, read_as = (options.pop(name, None) for name in ("shape", "dtype", "read_as"))
        ragged_limit, fill = options.pop("ragged_limit", None), options.pop("fill", None)
        fill = checked_fill(fill)
        parameters = dict(kwargs)
        for name, value in sorted(kwargs.items()):
            if isinstance(value, FromEngine):
                kwargs[name] = self._with_path(name, value, number, parameters)
        if number > 0:
            parameters |= _options_of_step(shape, dtype, read_as)
        trial = Trial(keeps_going=self._keeps_going, step=number)
        process = Map(function, batch, kwargs, shape, dtype, read_as, ragged_limit, fill, trial)
        process.blocking = _blocking(options, batch, number, parameters)
        if (setup := options.pop("setup", None)) is not None:
            if not callable(setup):
                raise UsageError(f"setup is a function that returns a dict, not {setup!r}")
            process.state, parameters["the setup"] = WorkerState(setup), setup
        process.unit_size = self._unit_size
        if self._take_input[number]:
            self._give_input(process, number, parameters)
        name = str(
            getattr(getattr(function, "func", function), "__name__", type(function).__name__)
        )
        hook = Hook(name if self._is_chain and name.isidentifier() else "map")
        given = [*(it for _, it in sorted(kwargs.items())), *(process.variables or {}).values()]
        hook.arrays = [str(it.array) for it in given if isinstance(it, FromEngine) and it.array]
        hook.keeps_state = process.state is not None
        parameters |= {"the function": name, "in batches": batch}
        if fill is not None:
            parameters["the fill"] = str(fill).removesuffix(".0")
        return hook, hook.adopt(process, function, parameters, self._may_be_old)

    def _give_input(self, process: Map, number: int, parameters: dict[str, Any]) -> None:
        process.rows = self._rows
        if self._rows and process.read_as is not None:
            parameters["the type of the rows"] = str(storable_type(process.read_as))
        if self._variables:
            parameters["the variables"], process.variables = repr(list(self._variables)), {}
            for name, it in self._variables.items():
                if it is not None:
                    it = replace(it, dtype=process.read_as)
                    it = self._with_path(f"the variable {name}", it, number, parameters)
                process.variables[name] = it

    def _with_path(
        self, name: str, value: FromEngine, number: int, parameters: dict[str, Any]
    ) -> FromEngine:
        """As the engine can open it. `parameters` gets what the engine's fingerprint lacks."""
        read = "" if value.dtype is None else f" as {storable_type(value.dtype)}"
        parameters[name] = f"sw.{value.kind}{read}"
        if value.kind == "missing":
            return value
        array: Any = value.array
        rows = RaggedRows.of(array) if value.kind == "aligned" and _is_ragged(array) else None
        array = array if rows is None else PositionNumbers(array, rows)
        path = self._path(array)
        # The engine cannot set up a later stage of a complete chain, to compare contents.
        if number > 0:
            parameters[name] += f" of {stored_name(array) or os.path.basename(path)}"
            if value.axes is not None:
                parameters[f"the option axes of {name}"] = str(list(value.axes))
        if value.by is not None:
            by = self._labels(value.by)
            parameters[name] += " by labels"
            if number > 0:
                parameters[name] += f" of {stored_name(value.by) or os.path.basename(by)}"
            return replace(value, array=path, by=by)
        dims = tuple(map(str, array.dims)) if is_a(array, "xarray", "DataArray") else ()
        return replace(value, array=path, rows=rows, dims=dims)


def _is_ragged(array: object) -> bool:
    return is_a(array, "shardwise._result_arrays", "RaggedArray")


def _blocking(
    options: dict[str, Any], batch: bool, number: int, parameters: dict[str, Any]
) -> Blocking | None:
    given = {name: options.pop(name, None) for name in ("blocks", "halo", "edge")}
    shape, halo, edge = given.values()
    if shape is None and halo is None:
        if edge is not None:
            raise UsageError("edge says what a halo has beyond the array, so it needs halo")
        return None
    if batch:
        raise UsageError("batch=True is for positions; with blocks, each call gets one block")
    # The engine cannot set up a later stage of a complete chain.
    if number > 0:
        parameters |= {f"the option {n}": json.dumps(plain(it)) for n, it in given.items()}
    return Blocking(shape, halo, "reflect" if edge is None else edge)


def _options_of_step(shape: Any, dtype: Any, read_as: Any) -> dict[str, str]:
    """As parameters, since the engine cannot set up a later stage of a complete chain."""

    def text(option: Any, spell: Callable[[Any], object]) -> str:
        if isinstance(option, Mapping):
            return ", ".join(f"{name}: {spell(option[name])}" for name in sorted(option))
        return str(spell(option))

    options = {
        "shape": (shape, lambda it: tuple(np.ravel(it).tolist())),
        "dtype": (dtype, storable_type),
        "read_as": (read_as, storable_type),
    }
    return {f"the option {name}": text(*it) for name, it in options.items() if it[0] is not None}
