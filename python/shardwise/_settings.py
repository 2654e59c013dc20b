"""The settings of the process and of its libraries, read in the caller and made in a worker.

A worker imports no library for the sake of its settings. They are made once it is imported.
"""

import contextvars
import functools
import os
import pickle
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NamedTuple, TypeVar

from ._interpreters import environment, is_workers_own
from ._pickling import dumps
from ._reach import home_of, own_modules

T = TypeVar("T")


class _Options(NamedTuple):
    """How a group of settings is read, and how some of them are changed."""

    read: Callable[[], Mapping[str, Any]]
    change: Callable[[dict[str, Any]], object]
    is_per_thread: bool


def _pair(getter: str, setter: str, is_per_thread: bool) -> Callable[[Any], _Options]:
    def find(module: Any) -> _Options:
        read, change = vars(module)[getter], vars(module)[setter]
        return _Options(read, lambda values: change(**values), is_per_thread)

    return find


def _attributes(owner: Callable[[], object], names: str, is_per_thread: bool) -> _Options:
    def change(values: dict[str, object]) -> None:
        for name, value in values.items():
            setattr(owner(), name, value)

    return _Options(
        lambda: {it: getattr(owner(), it) for it in names.split()}, change, is_per_thread
    )


def _single(read: Callable[[], object], change: Callable[[Any], object]) -> _Options:
    return _Options(lambda: {"": read()}, lambda values: change(values[""]), False)


def _config(module: Any) -> _Options:
    """As in dask and Zarr."""
    config = vars(module)["config"]

    def read() -> dict[str, object]:
        # A worker has no client of the caller's cluster.
        return {key: it for key, it in vars(config)["config"].items() if key != "scheduler"}

    def change(values: dict[str, object]) -> None:
        config.config.clear()
        config.config.update(values)

    return _single(read, change)


def _of_pandas(module: Any) -> _Options:
    options = module._config.config._global_config
    return _Options(options.copy, lambda new: _set_nested(module.set_option, options, new), False)


def _set_nested(change: Callable[..., object], old: Any, new: Any, path: str = "") -> None:
    for name, value in new.items():
        if isinstance(value, dict):
            _set_nested(change, old[name], value, f"{path}{name}.")
        elif value != old[name]:
            change(path + name, value)


def _of_matplotlib(module: Any) -> _Options:
    """A worker has no screen, so it chooses its own backend."""
    shown = ("backend", "backend_fallback", "interactive")
    return _Options(
        lambda: {key: value for key, value in dict.items(module.rcParams) if key not in shown},
        module.rcParams.update,
        False,
    )


# Any package is searched for these.
_CONVENTIONS = [
    _pair("get_options", "set_options", False),
    _pair("get_config", "set_config", True),
    _pair("geterr", "seterr", True),
    _config,
]
_DECIMAL = "prec rounding Emin Emax capitals clamp"
_SPECIAL: dict[str, list[Callable[[Any], _Options]]] = {
    "decimal": [lambda it: _attributes(it.getcontext, _DECIMAL, True)],
    "matplotlib": [_of_matplotlib],
    "mpmath": [lambda it: _attributes(lambda: it.mp, "prec", False)],
    "numpy": [
        _pair("geterr", "seterr", True),
        lambda it: _single(it.geterrcall, it.seterrcall)._replace(is_per_thread=True),
    ],
    "pandas": [_of_pandas],
    "scipy.special": _CONVENTIONS,
    "sys": [lambda it: _single(it.getrecursionlimit, it.setrecursionlimit)],
}


@functools.cache
def _options_of(name: str) -> list[_Options]:
    found = []
    for find in _SPECIAL.get(name, _CONVENTIONS):
        # Most packages have none, and a function of such a name may be for something else.
        with suppress(Exception):
            options = find(sys.modules[name])
            dumps(dict(options.read()))
            found.append(options)
    return found


def _is_searched(name: str) -> bool:
    return name in _SPECIAL or not ("." in name or name in sys.stdlib_module_names)


def _version_of_modules() -> object:
    """A module that takes the place of another is the last."""
    return len(sys.modules), next(reversed(sys.modules))


@functools.lru_cache(1)
def _packages(modules: object) -> list[str]:
    return sorted(set(filter(_is_searched, list(sys.modules))) - own_modules() - {"__main__"})


@functools.lru_cache(1)
def _libraries(modules: object) -> list[str]:
    """Those that have settings."""
    return list(filter(_options_of, _packages(modules)))


def _read(name: str, is_per_thread: bool) -> list[bytes | None]:
    pickles: list[bytes | None] = []
    for options in _options_of(name):
        pickles.append(None)
        if options.is_per_thread == is_per_thread:
            with suppress(Exception):
                pickles[-1] = _pickled(dict(options.read()))
    return pickles


def _pickled(values: object) -> bytes:
    with suppress(Exception):
        if b"__main__" not in (pickled := pickle.dumps(values)):
            return pickled
    return dumps(values)


def _read_all(is_per_thread: bool) -> dict[str, list[bytes | None]]:
    each = ((name, _read(name, is_per_thread)) for name in _libraries(_version_of_modules()))
    return {name: pickles for name, pickles in each if any(pickles)}


def _change(name: str, pickles: list[bytes | None]) -> bool:
    """Whether any were otherwise."""
    has_changed = False
    for options, pickled in zip(_options_of(name), pickles, strict=False):
        if pickled and _pickled(now := dict(options.read())) != pickled:
            wanted = pickle.loads(pickled).items()
            if new := {key: it for key, it in wanted if key not in now or _differ(now[key], it)}:
                options.change(new)
                has_changed = True
    return has_changed


def _differ(first: object, second: object) -> bool:
    try:
        return bool(first != second)
    except Exception:
        return True


@functools.lru_cache(1)
def _errors_among(filters: tuple[Any, ...]) -> list[str]:
    """Libraries add filters as they are imported, so those count only if they make errors, or if
    they exempt all of one of Python's own kinds from that."""
    errors: list[str] = []
    exempt: list[Any] = []
    for action, message, kind, module, line in filters:
        only = [getattr(it, "pattern", it) for it in (message, module, line) if it]
        kinds = [it for it in (kind if isinstance(kind, tuple) else [kind]) if isinstance(it, type)]
        for it in (it for it in kinds if not issubclass(it, tuple(exempt))):
            if action == "error":
                but = sorted({f"but {other.__name__}" for other in exempt if issubclass(other, it)})
                errors.append(" ".join([it.__name__, *map(repr, only), *but]))
            elif not only and it.__module__ == "builtins":
                exempt.append(it)
    return errors


def what_raises() -> dict[str, str]:
    """The settings that decide whether a position fails. Few positions may show a change there."""
    errors = _errors_among(tuple[Any, ...](warnings.filters))
    modes = ("raise", "call", "warn") if errors else ("raise", "call")
    floats = [
        f"{name}={mode}" if library == "numpy" else f"{name}={mode} in {library}"
        for library in ("numpy", "scipy.special")
        for name, mode in getattr(sys.modules.get(library), "geterr", dict)().items()
        # SciPy raises for want of memory unasked.
        if mode in modes and name != "memory"
    ]
    found = {"the warnings that are errors": set(errors), "the floating-point errors": set(floats)}
    return {name: ", ".join(sorted(texts)) for name, texts in found.items() if texts}


class ThreadSettings:
    """What the thread that makes this has set for itself alone, such as `np.errstate`."""

    def __init__(self) -> None:
        self._libraries = _read_all(True)
        self._context: contextvars.Context | None = contextvars.copy_context()
        self._variables = []
        for variable, value in self._context.items():
            if home := _home_of_variable(variable):
                with suppress(Exception):
                    self._variables.append((*home, _pickled(value)))
        self._variables.sort()
        # By thread: the modules that were loaded, its context, and the libraries it had to set.
        self._made: dict[int, tuple[object, contextvars.Context, list[str]]] = {}

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_context": None, "_made": {}}

    def run(self, function: Callable[..., T], *arguments: object) -> T:
        if getattr(_thread, "settings", None) is not self:
            _thread.settings, _thread.context = self, self._new_context()
        result: T = _thread.context.run(function, *arguments)
        return result

    def _new_context(self) -> contextvars.Context:
        """Python forgets an engine's thread between calls, with all that is in no context."""
        thread, modules = threading.get_native_id(), _version_of_modules()
        made, context, changed = self._made.get(thread, (None, None, list[str]()))
        if context is None or made != modules:
            context = self._context.copy() if self._context else contextvars.Context()
            self._made[thread] = modules, context, sorted({*changed, *context.run(self._make)})
        else:
            for name in changed:
                context.run(_change, name, self._libraries[name])
        return context.copy()

    def _make(self, only: str | None = None) -> list[str]:
        """Returns the libraries whose settings were otherwise."""
        loaded = [it for it in self._libraries if only in (None, it) and it in sys.modules]
        changed = [name for name in loaded if _change(name, self._libraries[name])]
        for name, key, pickled in () if self._context else self._variables:
            if only in (None, name.partition(".")[0]) and name in sys.modules:
                with suppress(Exception):
                    vars(sys.modules[name])[key].set(pickle.loads(pickled))
        return changed


_thread = threading.local()
# The variables of these say what is running, such as which cell of a notebook.
_NOT_SENT = ("__main__", "ipykernel", "IPython", "shardwise")


@functools.lru_cache(256)
def _home_of_variable(variable: contextvars.ContextVar[Any]) -> tuple[str, str] | None:
    """The one with the longest name, since the others have probably imported it from there."""
    homes = []
    for name, module in sys.modules.copy().items():
        with suppress(AttributeError):
            items = list(object.__getattribute__(module, "__dict__").items())
            homes += [(name, key) for key, value in items if value is variable]
    homes = [it for it in homes if not it[0].startswith(_NOT_SENT)]
    return max(homes, key=lambda it: (it[0].count("."), it), default=None)


class ProcessSettings:
    """`variables` has `None` for a variable that is unset. Unless `is_whole`, others stay."""

    def __init__(self, variables: Mapping[str, str | None], is_whole: bool) -> None:
        self._environment, self._is_whole = variables, is_whole
        try:
            self._folder = os.getcwd()
        except FileNotFoundError:
            self._folder = f"/proc/{os.getpid()}/cwd"
        self._path = [os.path.join(self._folder, it).rstrip("/") or "/" for it in sys.path]
        self._umask = _umask()
        self._libraries, self._packages = _read_all(False), _packages(_version_of_modules())
        self._filters = _pickled_filters(tuple[Any, ...](warnings.filters))

    @contextmanager
    def made(self) -> Iterator[None]:
        """The block has those that imports depend on. What imports change is set right after it."""
        self._enter_folder()
        os.umask(self._umask)
        _watcher.settings = None
        self._make_environment()
        sys.path[:] = self._path
        # The caller has seen what the imports have to say.
        warnings.resetwarnings()
        warnings.simplefilter("ignore")
        _watcher.begin()
        try:
            yield
        finally:
            self._make_filters()
        self._enter_folder()
        self._make_environment()
        for name in _libraries(_version_of_modules()):
            self._make_library(name)
        _watcher.settings = self

    def _enter_folder(self) -> None:
        try:
            os.chdir(self._folder)
        except OSError:
            # Another node may not see it.
            if self._is_whole:
                raise

    def _make_environment(self) -> None:
        now = environment()
        if now == _environment_made[0] and self._environment == _environment_made[1]:
            return
        unset = dict.fromkeys(now if self._is_whole else ())
        for name, value in {**unset, **self._environment}.items():
            if value != now.get(name) and not is_workers_own(name):
                if value is None:
                    del os.environ[name]
                else:
                    os.environ[name] = value
        time.tzset()
        _environment_made[:] = environment(), self._environment

    def _make_filters(self) -> None:
        warnings.resetwarnings()
        warnings.filters[:] = _loaded_filters(self._filters)  # type: ignore[index]

    def _make_library(self, name: str) -> None:
        """One that the caller has not imported is as it was before any hook changed it."""
        if name not in _defaults:
            _defaults[name] = _read(name, False)
        _change(name, self._libraries.get(name) or _defaults[name])


def _umask() -> int:
    """Python can read it only by setting it, which other threads would see."""
    with suppress(OSError, IndexError), open("/proc/self/status", "rb", buffering=0) as status:
        return int(status.read(256).partition(b"Umask:")[2].split()[0], 8)
    os.umask(mask := os.umask(0o077))
    return mask


_environment_made: list[object] = [None, None]
_defaults: dict[str, list[bytes | None]] = {}


class _NamedCategory(type):
    """Matches a library's kind of warning by its name, so that the library need not be imported."""

    def __subclasscheck__(cls, other: type) -> bool:
        return cls.__name__ in [f"{it.__module__}.{it.__qualname__}" for it in other.__mro__]


@functools.lru_cache(1)
def _pickled_filters(filters: tuple[Any, ...]) -> bytes:
    def named(kind: Any) -> object:
        if isinstance(kind, tuple):
            return tuple(map(named, kind))
        is_pythons = kind.__module__ == "builtins" and home_of(kind)
        return kind if is_pythons else f"{kind.__module__}.{kind.__qualname__}"

    return pickle.dumps([(*it[:2], named(it[2]), *it[3:]) for it in filters])


@functools.lru_cache(1)
def _loaded_filters(pickled: bytes) -> list[Any]:
    def category(kind: Any) -> object:
        if isinstance(kind, tuple):
            return tuple(map(category, kind))
        return _NamedCategory(kind, (Warning,), {}) if isinstance(kind, str) else kind

    return [(*it[:2], category(it[2]), *it[3:]) for it in pickle.loads(pickled)]


class _ImportWatcher:
    """Gives a library that a running hook imports the caller's settings."""

    settings: ProcessSettings | None = None

    def begin(self) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if self.settings is None or not _is_searched(name):
            return None
        finders = (it for it in sys.meta_path if it is not self and hasattr(it, "find_spec"))
        spec = next(filter(None, (it.find_spec(name, path, target) for it in finders)), None)
        loader: Any = spec and spec.loader
        # Only a loader of files belongs to this one module.
        if getattr(loader, "name", None) == name:
            loader.exec_module = functools.partial(self._load, loader, name)
        return spec

    def _load(self, loader: Any, name: str, module: Any) -> None:
        del loader.exec_module
        # The caller has seen its warnings, and has its filters, if it has imported it.
        is_known = self.settings and name in self.settings._packages
        with warnings.catch_warnings(action="ignore") if is_known else nullcontext():
            loader.exec_module(module)
        if self.settings:
            self.settings._make_library(name)
        if of_thread := getattr(_thread, "settings", None):
            of_thread._make(only=name)


_watcher = _ImportWatcher()
