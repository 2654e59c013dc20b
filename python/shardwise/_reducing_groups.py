"""What one call adds to all the groups in its unit, where each row is added by itself."""

from collections.abc import Iterable

import numpy as np

from ._handles import Location, Reduction
from ._missing import Split, Validity
from ._reducing import NO_ROW, Contributions, identity
from ._values import Array


class GroupContributions(Contributions):
    """Its arrays have a first axis for the groups. `parts` has each row's index along that."""

    parts: Array

    def __init__(
        self, validity: Validity, skips_nan: bool, parts: Array, results: Iterable[object]
    ) -> None:
        super().__init__(validity, skips_nan)
        self.parts, self._count = parts, int(parts.max()) + 1
        for result in results:
            if isinstance(result, Location):
                shape = (self._count, 1, *result.shape)
                best = np.full(shape, identity(result._operation[3:], result.dtype))
                self.offers[result] = (best, np.full(shape, NO_ROW, np.int64))
            elif isinstance(result, Reduction):
                for it in filter(None, (result, validity.seen.get(result))):
                    start = identity(it._operation, it.dtype)
                    self.so_far[it] = np.full((self._count, *it.shape), start)

    def of_row(self, row: int) -> Contributions:
        own, part = Contributions(self._validity, self.skips_nan), self.parts[row]
        own.so_far = {it: values[part, ...] for it, values in self.so_far.items()}
        own.offers = {it: (best[part], rows[part]) for it, (best, rows) in self.offers.items()}
        own._has_had_absent = True
        return own

    def add_to_mean(self, mean: Reduction, by_row: Split, first_row: int = 0) -> None:
        values, absent = self._without_missing(mean, by_row)
        parts = self.parts[first_row : first_row + len(values)]
        order = np.argsort(parts, kind="stable")
        present, starts = np.unique(parts[order], return_index=True)
        self.so_far[mean][present] += np.add.reduceat(values[order], starts, 0, mean.dtype)
        if absent is not None:
            self.left_out(mean)[present] += np.add.reduceat(absent[order], starts, 0, np.int64)

    def count_done(self, failed: Iterable[int]) -> None:
        """Every other row has been one value of each mean."""
        done = np.bincount(np.delete(self.parts, list(failed)), minlength=self._count)
        for mean, count in self._validity.counts.items():
            each = done.reshape(-1, *[1] * len(count.shape)) - self._left_out.get(mean, 0)
            self.so_far[count] = np.broadcast_to(each, (self._count, *count.shape)).astype(np.int64)
