"""From what a user gives as an array to a name that the engine can open."""

import json
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from . import _array_names, _copies, _loaded_arrays, _native
from ._copy_folders import (
    CopyFolder,
    KeptFolder,
    MemoryFolder,
    memory_domain,
    new_path_beside,
    new_path_in_memory,
)
from ._described import Described, describe, is_a, without_labels
from ._errors import Error, FileError, InputError, UsageError
from ._lazy_reads import reading
from ._lists import listed_names, save_list
from ._options import plain
from ._stored_names import stored_name

if TYPE_CHECKING:
    from ._lazy import Surveyed

# Copies as small as this are not worth a look at the machine's memory.
_ALWAYS_FITTING_BYTES = 4 << 20
_T = TypeVar("_T")
_Saving = Callable[[CopyFolder | None], str]


class Indexable(Protocol):
    @property
    def shape(self) -> Any: ...
    @property
    def dtype(self) -> Any: ...
    def __getitem__(self, key: Any, /) -> Any: ...


Source = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | Indexable


def _only_result(results: Any) -> Any:
    if len(results) != 1:
        raise UsageError(f"an input is one array; pick one of {list(results)} by its name")
    return next(iter(results.values()))


class Arrays(ExitStack):
    """Gives the engine the arrays that are in no file, for as long as a job runs.

    Those in memory go to shared memory, once on each node. A lazy one is only described there, and
    read by the workers. What neither suits is saved beside the output by the first rank, as all is
    that `is_queued`.
    """

    def __init__(
        self,
        output: str | None,
        comm: Any = None,
        is_queued: bool = False,
        max_memory: Any = None,
        may_share: bool = True,
        copies_lazy: bool = False,
    ) -> None:
        super().__init__()
        self._output, self._is_queued, self._max_memory = output, is_queued, max_memory
        self.comm, self._may_share, self._copies_lazy = comm, may_share, copies_lazy
        self.shared_bytes = 0
        """What the copies take of each node's memory."""
        self.lazy: list[Surveyed] = []
        """Those that the interpreter reads."""
        self.reads_in_place = False
        """Whether a lazy array was not copied."""
        self.has_labels = self.drops_labels = False

    def name(self, array: Any, is_input: bool = False, is_watched: bool = False) -> str:
        """With `is_watched`, all files that the array reads must be read now."""
        if is_a(array, "shardwise._results", "Result"):
            array = _only_result(array)
        if (name := stored_name(array)) is not None:
            return name
        with self._failing_together():
            names = listed_names(array)
        if names is not None:
            if self._is_queued:
                names = [os.path.join(os.getcwd(), it) for it in names]
            return self._note(partial(save_list, names))
        with self._failing_together():
            described = describe(array)
        name = self._name_of_values(array, described, is_input, is_watched)
        is_ragged = is_a(array, "shardwise._ragged_input", "PositionNumbers")
        _array_names.remember(name, array.ragged if is_ragged else array, described.shape)
        return name

    def name_of_labels(self, labels: Any) -> str:
        """For `by`, which may also be strings, and is read whole anyway."""
        from ._group_labels import described_labels, names_files

        if is_a(labels, "shardwise._results", "Result"):
            labels = _only_result(labels)
        if stored_name(labels) is not None or names_files(labels):
            return self.name(labels)
        with self._failing_together():
            described = described_labels(labels)
        name = self._name_of_values(labels, described, False, False)
        _array_names.remember(name, labels, described.shape)
        return name

    def _name_of_values(
        self, array: Any, described: Described, is_input: bool, is_watched: bool
    ) -> str:
        self.has_labels |= bool(described.dims)
        if self.drops_labels:
            described = without_labels(described)
        is_small = math.prod(described.shape) * described.dtype.itemsize <= _ALWAYS_FITTING_BYTES
        # Workers would take longer to import its library than to be given it.
        if described.lazy is not None and not self._copies_lazy and (is_input or not is_small):
            if name := self._name_of_lazy(described, is_input, is_watched):
                self.reads_in_place = True
                return name
        elif self._output and self.comm is None and described.dims and not self._copies_lazy:
            if before := _loaded_arrays.as_before(self._output, described):
                self.reads_in_place = True
                return self._note(partial(_copies.save_tiled, *before))
        if self._is_queued and is_a(array, "shardwise._ragged_input", "PositionNumbers"):
            array.check_outlives_call()
        elif self._is_queued and not is_small:
            raise UsageError("a submitted job needs a large array in a file; save it first")
        save = partial(_copies.save, described)
        if not self._is_queued and all(self._of_all_ranks(self._fits_in_memory(described))):
            with suppress(FileError):
                return self._share(save)
        return self._save(save, *self._on_disk)

    def _name_of_lazy(self, array: Described, is_input: bool, is_watched: bool) -> str | None:
        from ._lazy_tiles import stored_tiles

        # The engine cannot set up a later stage of a complete chain, to compare its files.
        tiles = stored_tiles(array, counts_files=not is_input)
        if all(self._of_all_ranks(tiles is not None)) and tiles is not None:
            if self._output:
                _loaded_arrays.remember(self._output, array, tiles)
            return self._note(partial(_copies.save_tiled, array, tiles))
        from ._lazy import survey

        with self._failing_together():
            found = survey(array, counts_files=not is_input)
            if found and found.has_own_code and is_watched:
                found.read_through()
        if not all(self._of_all_ranks(found is not None)) or found is None:
            return None
        twins = sum(it.digest == found.digest for it in self.lazy)
        name = self._note(partial(_copies.save_lazy, array, found, twins))
        self.lazy.append(found)
        self.enter_context(reading([found.array]))
        return name

    def _note(self, save: _Saving) -> str:
        """Saves what only describes an array, and so is small."""
        return self._save(save, *self._on_disk) if self._is_queued else self._share(save)

    def _fits_in_memory(self, array: Described) -> bool:
        if array.copy_bytes is None or not self._may_share:
            return False
        total = self.shared_bytes + array.copy_bytes
        return total <= _ALWAYS_FITTING_BYTES or total <= self._room

    @cached_property
    def _room(self) -> int:
        """The other half is for the job."""
        options = {"max_memory": plain(self._max_memory)}
        spec = {"goal": "run", "each": False, "steps": [], "options": options}
        return _native.Spec(json.dumps(spec)).memory_limit() // 2

    def _share(self, save: _Saving) -> str:
        folder, is_writer = self._in_memory
        try:
            return self._save(save, folder, is_writer)
        finally:
            self.shared_bytes = max(self._of_all_ranks(folder.settle() if is_writer else 0))

    @cached_property
    def _in_memory(self) -> tuple[MemoryFolder, bool]:
        """The folder has the same path on all nodes, and each node's first rank writes it."""
        folder = self.enter_context(MemoryFolder(self._of_all_ranks(new_path_in_memory())[0]))
        if self.comm is None:
            return folder, self._make(folder, True)
        domains = self._of_all_ranks(own := memory_domain())
        return folder, self._make(folder, domains.index(own) == self.comm.rank)

    @cached_property
    def _on_disk(self) -> tuple[CopyFolder, bool]:
        if self._is_queued:
            folder: CopyFolder = KeptFolder(os.path.abspath(f"{self._output}.slurm.arrays"))
        else:
            folder = CopyFolder(self._of_all_ranks(new_path_beside(self._output))[0])
        self.enter_context(folder)
        return folder, self._make(folder, self.comm is None or self.comm.rank == 0)

    def _make(self, folder: CopyFolder, is_writer: bool) -> bool:
        with self._failing_together(), _saving_in(folder):
            if is_writer:
                folder.make()
        return is_writer

    def _save(self, save: _Saving, folder: CopyFolder, is_writer: bool) -> str:
        with self._failing_together(), _saving_in(folder):
            name = save(folder if is_writer else None)
        if len(set(self._of_all_ranks(name))) > 1:
            raise InputError("the ranks have different values in an array of the job")
        return os.path.join(folder.path, name)

    def _of_all_ranks(self, own: _T) -> list[_T]:
        return [own] if self.comm is None else list(self.comm.allgather(own))

    @contextmanager
    def _failing_together(self) -> Iterator[None]:
        own = None
        try:
            yield
        except Error as error:
            own = error
        if first := next(filter(None, self._of_all_ranks(own)), None):
            raise first


@contextmanager
def _saving_in(folder: CopyFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(
            f"cannot save an array in {folder.path}: {error.strerror or error}"
        ) from None
