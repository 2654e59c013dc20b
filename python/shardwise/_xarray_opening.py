"""How xarray opens results that are open already."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import xarray
from xarray.backends import BackendEntrypoint


class ResultsBackend(BackendEntrypoint):
    def _results(self, given: Any) -> Any:
        return given

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        mask_and_scale: bool | Mapping[str, bool] = True,
        decode_times: Any = True,
        decode_timedelta: Any = None,
        use_cftime: Any = None,
        concat_characters: bool = True,
        decode_coords: Any = True,
    ) -> xarray.Dataset:
        from ._xarray import dataset_of

        result = self._results(filename_or_obj)
        stored = dataset_of(result, mask_and_scale)
        dataset = xarray.decode_cf(
            stored if decode_coords else stored.reset_coords(),
            mask_and_scale=False,
            decode_times=decode_times,
            # Seconds of exposure are numbers, unless the user says otherwise.
            decode_timedelta=False if decode_timedelta is None else decode_timedelta,
            use_cftime=use_cftime,
            concat_characters=concat_characters,
            drop_variables=drop_variables,
        )
        dataset.set_close(result._close)
        return dataset

    # xarray finds these by itself only for an engine that is given by its name.
    open_dataset_parameters = tuple(inspect.signature(open_dataset).parameters)[1:]
